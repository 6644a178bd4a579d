"""A closed loop as graphs that can be enclosed, over the unit states and the uncertain parameters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Algebra, Node, may_jump, walk
from workbench.certify.enclose.interval import Interval
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.reader import Reader
from workbench.certify.obstacles import Unprovable
from workbench.certify.sampled.linear import LinearStep
from workbench.certify.sampled.taylor import TaylorStep
from workbench.model import ClosedLoop
from workbench.numerics.boxes import spread

_SLOPE_BOX = 2.0**-30  # the radius over which slopes at rest are read off a Taylor model
_SPEED_SAMPLES = 24
_SPEED_QUANTILE = 0.75  # the step is sized for most of the domain, so that one stiff corner does not slow every proof


class Dynamics:
    """The loop under its state feedback, without hardware. With `ranged`, each range becomes a variable on [-1, 1].

    For a plant from `sample`, everything here is about its continuous source with the input held, never about the
    formula that stands in for a step elsewhere.
    """

    def __init__(self, loop: ClosedLoop, ranged: bool = True) -> None:
        self.loop = ClosedLoop(loop.plant, loop.policy) if loop.hardware else loop
        self.plant = plant = loop.plant
        self.ranges = plant.parameter_ranges if ranged else {}
        self.moving_parameters = plant.moving_parameters if ranged else []
        self.algebra = algebra = Algebra(len(plant.x), len(self.ranges))
        self.states = algebra.coordinates[: algebra.states]
        self._declared = plant.source or plant
        # A sampled plant that is linear and known steps by its matrix exponential. Any other is integrated.
        self.is_integrated = bool(plant.source and (self.ranges or not plant.source.is_linear))
        self._is_exponential = bool(plant.source) and not self.is_integrated
        assert (self._declared.x_rest, self._declared.u_rest) == (plant.x_rest, plant.u_rest)
        self._symbols = {p: algebra.number(value) for p, value in plant.parameters.items()}
        for (p, (low, high)), share in zip(self.ranges.items(), algebra.coordinates[algebra.states :]):
            self._symbols[p] = algebra.sum([algebra.number((low + high) / 2), algebra.times((high - low) / 2, share)])
        for x, z, rest, scale, node in zip(plant.x, plant.unit.z, plant.x_rest, plant.unit.scale, self.states):
            self._symbols[z] = node
            self._symbols[x] = algebra.sum([algebra.number(rest), algebra.times(scale, node)])
        self._reader = Reader(algebra, self._symbols)

    def read(self, expression: sp.Expr) -> Node:
        """An inner expression of the states."""
        # An irrational equilibrium must cancel symbolically, because the graph holds it only as an interval.
        rational = all(rest.is_Rational for rest in self.plant.x_rest)
        return self._reader(expression if rational else self.plant.unit.to_unit(expression))

    @cached_property
    def efforts(self) -> list[Node]:
        """v: what each actuator applies, less its resting value."""
        return [self.algebra.resting(self.read(law - rest)) for law, rest in zip(self.loop.policy, self.plant.u_rest)]

    @cached_property
    def rates(self) -> list[Node]:
        """z' under the policy, or the next z."""
        return self.rates_under(self.efforts)

    def rates_under(self, inputs: Sequence[Node]) -> list[Node]:
        """z', or the next z, for a v that is zero at the equilibrium."""
        if self.is_integrated:
            return self._at_rest(self._integrate(self._taylor_step, [*self.states, *inputs])[-1])
        return self._at_rest(self._equations(self.states, inputs))

    @cached_property
    def drift(self) -> list[Node]:
        """The declared equations when every input is at its resting value."""
        return self._at_rest(self._equations(self.states, [self.algebra.zero] * len(self.plant.u)))

    @cached_property
    def gains(self) -> list[list[Node]]:
        """For each input, what one unit of it adds to the declared equations, which must be affine in it."""
        plant = self._declared
        if self._is_exponential:
            columns = self._linear_step.matrix
            ends = zip(columns.low.T[len(plant.x) :], columns.high.T[len(plant.x) :])
            return [list(map(self.algebra.between, low, high)) for low, high in ends]
        scales = list(map(sp.Rational, plant.unit.scale))
        return [[self.read(g / scale) for g, scale in zip(column, scales)] for column in plant.g.T.tolist()]

    @property
    def is_affine(self) -> bool:
        """Whether `rates` are `drift` plus `gains` times v."""
        return self._declared.is_affine and not self.is_integrated

    def mean_gains(self, inputs: Sequence[Node], reach: float) -> list[list[Node]]:
        """Columns G such that adding any e with every |e_k| <= reach to these inputs adds G e to the rates.

        By the mean value theorem, G lies among the slopes in v at those inputs. For an integrated step they solve the
        variational equation G' = (df/dz) G + df/dv from G = 0.
        """
        if self.is_affine:
            return self.gains
        algebra = self.algebra
        count = algebra.states
        inputs = self._widened(inputs, reach)
        extended = count * (1 + len(inputs))
        arguments = algebra.arguments(extended + len(inputs))
        states = arguments[:count] if self.is_integrated else self.states
        inputs_read = arguments[extended:] if self.is_integrated else inputs
        rates = self._equations(states, inputs_read)
        if may_jump(rates, [*states, *inputs_read]):
            raise Unprovable(
                "The equations may jump, and are not affine in the inputs, so an input's effect has no bound."
            )
        columns = []
        for k, one_input in enumerate(inputs_read, 1):
            slopes = dict(zip(states, arguments[k * count :])) if self.is_integrated else {}
            slopes |= {each: algebra.number(int(each is one_input)) for each in inputs_read}
            columns.append(algebra.derivatives(rates, slopes))
        if not self.is_integrated:
            return columns
        step = self._new_step(arguments, rates + sp.flatten(columns), resting=False)
        end = self._integrate(step, [*self.states, *[algebra.zero] * (extended - count), *inputs])[-1]
        return [end[start : start + count] for start in range(count, extended, count)]

    def path(self, probing: float = 0.0) -> list[list[Node]]:
        """For a sampled plant, points whose convex hull with the start holds its path until the next sample.

        That is so for anything up to `probing` that is added to each input.
        """
        start = [*self.states, *(self._widened(self.efforts, probing) if probing else self.efforts)]
        if self.is_integrated:
            return self._integrate(self._held_step(resting=False) if probing else self._taylor_step, start)
        input_sizes = abs(np.nan_to_num(self.loop.gain)).sum(1) + probing
        return [self._mapped(matrix, start) for matrix in self._linear_step.path(input_sizes)]

    def change(self, function: Node, gradient: Sequence[Node]) -> Node:
        """grad V . z', or V(next z) - V(z)."""
        algebra = self.algebra
        if self.plant.dt:
            return algebra.difference(algebra.substitute(function, self.rates), function)
        return algebra.dot(gradient, self.rates)

    @cached_property
    def nonlinear_states(self) -> np.ndarray:
        """Which unit states enter the declared equations other than linearly."""
        count = self.algebra.states
        found = np.zeros(self.algebra.variables, bool)
        for node in walk(self.drift + (sp.flatten(self.gains) if self._declared.is_affine else [])):
            inner = [] if node.kind in ("sum", "resting") else walk(node.arguments)
            terms = [powers for part in inner for powers in part.polynomial or ()]
            terms += [powers for powers in node.polynomial or () if sum(powers[:count]) > 1]
            for powers in terms:
                found |= np.array(powers) > 0
        return found[:count]

    @cached_property
    def is_linear(self) -> bool:
        """Whether the loop is linear in the states at every state, whatever the parameters. No input is limited."""
        # A held input cancels nothing after the sample, so the plant and the policy must each be linear.
        if self.is_integrated and not self._declared.is_linear:
            return False
        return all(self.algebra.degree(node) <= 1 for node in (self.efforts if self.is_integrated else self.rates))

    @cached_property
    def may_jump(self) -> bool:
        """Whether the equations under the policy may be discontinuous."""
        return may_jump(self._open_loop + self.efforts if self.is_integrated else self.rates)

    @cached_property
    def matrix(self) -> np.ndarray:
        """The `jacobian` of the rates."""
        return self.jacobian(self.rates)

    @cached_property
    def undamped_modes(self) -> int:
        """How many modes at rest are undamped to within rounding, if none grows. No proof may rest on their decay.

        Exact arithmetic would prove that a rotation comes to rest, when only the last digit of its cosine damps it.
        """
        time = self.loop.time
        if not np.isfinite(self.matrix).all() or time.is_unstable(self.matrix):
            return 0
        return int((~time.decays(np.linalg.eigvals(self.matrix), self.matrix)).sum())

    def jacobian(self, functions: Sequence[Node]) -> np.ndarray:
        """Approximate slopes at the equilibrium, for the middle of the parameter ranges. At a kink they are means."""
        radius = np.full((self.algebra.variables, 1), _SLOPE_BOX)
        models = Program(Frame(self.algebra), functions).over(Boxes(0 * radius, radius, 2))
        return np.array([model.coefficients[1 : self.algebra.states + 1, 0] for model in models]) / _SLOPE_BOX

    def parameters(self, shares: np.ndarray) -> dict[sp.Symbol, float]:
        """The values that the parameter variables stand for, under the user's own symbols."""
        rows = zip(self.ranges.items(), shares)
        return {self.plant.present(p): float((low + high + (high - low) * s) / 2) for (p, (low, high)), s in rows}

    def _equations(self, states: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
        """The declared rates, or for a sampled linear plant its step."""
        if self._is_exponential:
            return self._mapped(self._linear_step.matrix, [*states, *inputs])
        unit = self._declared.unit
        reader = Reader(self.algebra, self._symbols | dict(zip(unit.z + unit.v, [*states, *inputs])))
        return [reader(rate) for rate in unit.rates]

    def _at_rest(self, rates: list[Node]) -> list[Node]:
        return rates if self.moving_parameters else list(map(self.algebra.resting, rates))

    def _mapped(self, matrix: Interval, vector: Sequence[Node]) -> list[Node]:
        rows = zip(matrix.low, matrix.high)
        return [self.algebra.dot(list(map(self.algebra.between, low, high)), vector) for low, high in rows]

    def _widened(self, inputs: Sequence[Node], reach: float) -> list[Node]:
        return [self.algebra.sum([each, self.algebra.between(-reach, reach)]) for each in inputs]

    @cached_property
    def _taylor_step(self) -> TaylorStep:
        return self._held_step(resting=not self.moving_parameters)

    def _held_step(self, resting: bool) -> TaylorStep:
        return self._new_step(self._arguments, self._open_loop, resting)

    @cached_property
    def _linear_step(self) -> LinearStep:
        assert self.plant.dt
        return LinearStep(self._declared, self.plant.dt)

    @cached_property
    def _arguments(self) -> list[Node]:
        return self.algebra.arguments(len(self.plant.x) + len(self.plant.u))

    @cached_property
    def _open_loop(self) -> list[Node]:
        count = self.algebra.states
        return self._equations(self._arguments[:count], self._arguments[count:])

    def _new_step(self, arguments: Sequence[Node], rates: Sequence[Node], resting: bool) -> TaylorStep:
        assert self.plant.dt
        decay = 1 - abs(self.loop.poles).max()
        return TaylorStep(self.algebra, arguments, rates, self.plant.dt, self._speed, decay, resting)

    @cached_property
    def _speed(self) -> float:
        """The spectral radius of |df/dz|, which is the rate at which bounds on each state feed one another."""
        algebra = self.algebra
        ends = np.ones(len(self.ranges))
        points = spread(np.append(self.plant.unit.low, -ends), np.append(self.plant.unit.high, ends), _SPEED_SAMPLES)
        slopes = Program(Frame(algebra), [slope for rate in self.drift for slope in algebra.gradient(rate)])
        jacobians = slopes.at(np.vstack([0 * points[0], points]).T).T.reshape(-1, algebra.states, algebra.states)
        speeds = abs(np.linalg.eigvals(abs(np.nan_to_num(jacobians, posinf=0, neginf=0)))).max(1)
        return float(max(speeds[0], np.quantile(speeds, _SPEED_QUANTILE)))

    def _integrate(self, step: TaylorStep, start: Sequence[Node]) -> list[list[Node]]:
        results = self.algebra.apply(step, start, step.points * step.states)
        return [results[k : k + step.states] for k in range(0, len(results), step.states)]
