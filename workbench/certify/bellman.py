"""The two inequalities that bracket a policy's cost. Each holds for every factor from zero up to some largest one.

The running cost is r = S(z) + N(z) . v + v' R v. A policy along which V falls at least as fast as `a` r costs at most
V / a. Where min over v of (r + s V') is never negative, every control that reaches the equilibrium costs at least s V.
A control may leave that set and come back, so r must also be proved never to be negative, at any state.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate
from workbench.certify.enclose.graph import Node, degree, may_jump
from workbench.certify.enclose.program import Program
from workbench.certify.levels import Level, largest_level
from workbench.certify.obstacles import Unprovable
from workbench.certify.running_cost import RunningCost
from workbench.model.expressions import decimal
from workbench.numerics.rays import first_crossing

LARGEST_FACTOR = 4.0  # samples look no higher. A value function that far off gives no useful bound
_FACTOR_HALVINGS = 22  # which find a factor to 1e-6, below any margin
_TOLERANCE = 1e-4
_ROUNDING = 1e-12  # covers the few floating-point operations that combine factors and levels
_RATIO_MARGIN = 0.999  # of a floating-point eigenvalue, so that the exact test passes
_TOP_MARGIN = 0.98  # of the largest level whose stretched set fits the domain, so that its proof can finish


class Bellman:
    """The terms of both inequalities, for a continuous plant. No level above `top` can be proved."""

    def __init__(self, cost: RunningCost, candidate: Candidate) -> None:
        self.candidate = candidate
        self.dynamics = dynamics = candidate.dynamics
        self.algebra = algebra = dynamics.algebra
        self.top = np.inf
        self._weight = cost.weight
        state_cost = dynamics.read(cost.state_cost)
        self._state_cost = state_cost if may_jump([state_cost]) else algebra.flat(state_cost)
        self._couplings = [algebra.resting(dynamics.read(coupling)) for coupling in cost.couplings]
        efforts = dynamics.efforts
        input_cost = [self._form(cost.weight, efforts), algebra.dot(self._couplings, efforts)]
        self._cost = algebra.sum([self._state_cost, *input_cost])
        self._change = candidate.change()
        self._drift, self._pulls = self._linear_change()
        self._upper = Program(candidate.frame, [self._change, self._cost])
        self._lower = Program(candidate.frame, [self._state_cost, self._drift, *self._pulls, *self._couplings])

    def factors(self, points: np.ndarray) -> list[np.ndarray]:
        """The largest a and s that each point allows, approximately."""
        change, cost = self._upper.at(points)
        return [-change / cost, self._largest_s(points)]

    def level(self, factors: np.ndarray, aim: float, budget: Budget) -> float:
        """The level, up to `aim`, on which the policy is proved to cost at most 1 / product(factors) of the best."""
        return _proved(self.candidate, self._conditions(*factors), aim, budget).level

    def claimed(self, factors: np.ndarray) -> float:
        """The level of the value function that each unit of proved level is good for."""
        return 1.0

    def _linear_change(self) -> tuple[Node, list[Node]]:
        """The lower function changes by at least the first result plus the second times v."""
        return self._along_the_plant(self.candidate.gradient)

    def _along_the_plant(self, gradient: Sequence[Node]) -> tuple[Node, list[Node]]:
        if not self.dynamics.is_affine:
            raise Unprovable("In continuous time the bound needs a plant that is affine in its inputs.")
        pulls = [self.algebra.dot(gradient, column) for column in self.dynamics.gains]
        return self.algebra.dot(gradient, self.dynamics.drift), pulls

    def _mapped(self, matrix: sp.Matrix, vector: Sequence[Node]) -> list[Node]:
        return [self.algebra.sum(map(self.algebra.times, row, vector)) for row in matrix.tolist()]

    def _form(self, matrix: sp.Matrix, vector: Sequence[Node]) -> Node:
        return self.algebra.dot(vector, self._mapped(matrix, vector))

    def _conditions(self, a: float, s: float) -> list[Node]:
        """What must be negative for these factors."""
        algebra = self.algebra
        slopes = [algebra.sum([algebra.times(s, pull), n]) for pull, n in zip(self._pulls, self._couplings)]
        least = algebra.sum([self._state_cost, algebra.times(s, self._drift), self._least_input_term(slopes)])
        return [algebra.sum([self._change, algebra.times(a, self._cost)]), algebra.times(-1, least)]

    def _least_input_term(self, slopes: Sequence[Node]) -> Node:
        """A lower bound on v' R v + slopes . v within the limits, exact unless R couples limited inputs.

        The free minimum is at v = -R^-1 slopes / 2. Moving input k by d from there adds at least d^2 / (R^-1)_kk.
        """
        algebra = self.algebra
        plant = self.dynamics.plant
        inverse = self._weight.inv()
        free = self._mapped(-inverse / 2, slopes)
        penalties = []
        for k, (wanted, limits, rest) in enumerate(zip(free, plant.input_limits, plant.u_rest)):
            beyond = [
                algebra.times(sign, algebra.difference(wanted, algebra.number(limit - rest)))
                for sign, limit in zip((-1, 1), limits)
                if limit.is_finite
            ]
            excess = algebra.maximum([algebra.zero, *beyond])
            penalties.append(algebra.times(1 / inverse[k, k], algebra.product(excess, excess)))
        penalty = algebra.sum(penalties) if self._weight.is_diagonal() else algebra.maximum(penalties)
        return algebra.sum([algebra.times(sp.S.Half, algebra.dot(slopes, free)), penalty])

    def _largest_s(self, points: np.ndarray) -> np.ndarray:
        """The lower condition in doubles, bisected in s."""
        state_cost, drift, *rest = self._lower.at(points)
        pulls, couplings = np.split(np.stack(rest, -1), 2, axis=-1)
        unit = self.dynamics.plant.unit
        inverse = np.linalg.inv(np.array(self._weight, float))
        together = np.sum if self._weight.is_diagonal() else np.max

        def holds(s: np.ndarray) -> np.ndarray:
            slopes = s[..., None] * pulls + couplings
            free = -slopes @ inverse / 2
            penalties = (free - free.clip(unit.input_low, unit.input_high)) ** 2 / inverse.diagonal()
            return np.asarray(state_cost + s * drift + (slopes * free).sum(-1) / 2 + together(penalties, -1) >= 0)

        return first_crossing(holds, np.full((1, *drift.shape), LARGEST_FACTOR), _FACTOR_HALVINGS, sections=2).inner


class PaddedBellman(Bellman):
    """For a cost that is zero at some states, where V alone leaves the inequalities no margin.

    With W a quadratic Lyapunov function no larger than V, the upper function and the candidate are U = V + padding W,
    the lower one is L = V - padding W, and a third factor k has k U < L. Then {V <= k d} lies in {U <= d}.
    """

    def __init__(self, cost: RunningCost, plain: Candidate, padding: float) -> None:
        dynamics = plain.dynamics
        self.algebra = algebra = dynamics.algebra
        to_round = np.linalg.inv(plain.matrix)
        slopes = to_round @ dynamics.matrix @ plain.matrix
        if not dynamics.loop.time.is_stable(slopes):
            raise Unprovable("The linearised loop is not exponentially stable, which this proof needs.")
        sizes, axes = np.linalg.eigh(dynamics.loop.time.lyapunov(slopes, np.eye(len(slopes))))
        root = np.sqrt(padding * plain.curvature * abs(sizes) / sizes[-1])[:, None] * axes.T @ to_round
        sides = self._mapped(sp.Matrix(root).applyfunc(decimal), dynamics.states)
        pad = algebra.dot(sides, sides)
        self._below = algebra.flat(algebra.difference(plain.function, pad))
        super().__init__(cost, Candidate(dynamics, algebra.sum([plain.function, pad])))
        self._heights = self.candidate.program(self._below)

    def factors(self, points: np.ndarray) -> list[np.ndarray]:
        upper, lower = self._heights.at(points)
        return [*super().factors(points), lower / upper]

    def level(self, factors: np.ndarray, aim: float, budget: Budget) -> float:
        a, s, k = factors
        ordered = self.algebra.difference(self.algebra.times(k, self.candidate.function), self._below)
        return _proved(self.candidate, [*self._conditions(a, s), ordered], aim, budget).level

    def claimed(self, factors: np.ndarray) -> float:
        return float(factors[2]) * (1 - _ROUNDING)

    def _linear_change(self) -> tuple[Node, list[Node]]:
        return self._along_the_plant([self.algebra.resting(slope) for slope in self.algebra.gradient(self._below)])


class DiscreteBellman(Bellman):
    """A discrete plant can jump out of a set and back, so its lower function must hold everywhere.

    That function is min(s L, c), where L is V's quadratic part and r >= c outside the set where the inequality is
    proved. As L is convex, it lies above its tangent at the next state of the best linear feedback. A third factor k
    has k V <= L.

    A step that is not affine in v is F(z, 0) + G v, with G enclosed over the inputs that cost less than c. Any larger
    input costs c at once, and so meets the inequality.
    """

    def __init__(self, cost: RunningCost, candidate: Candidate) -> None:
        dynamics = candidate.dynamics
        hessian = dynamics.jacobian(candidate.gradient)
        form = (hessian + hessian.T) / 4
        linear = dynamics.plant.unit.linearisation
        gain = dynamics.loop.time.gain(linear.a, linear.b, form, cost.input_cost.r, cost.input_cost.n)
        self._matrix = sp.Matrix(form).applyfunc(decimal)
        self._feedback = sp.Matrix(-gain).applyfunc(decimal)
        self._cost_ratio = _least_cost_ratio(dynamics.read(cost.least), self._matrix)
        self._largest_cap = candidate.curvature * candidate.room**2 * self._cost_ratio
        if cost.input_cost.has_cross_terms and not dynamics.is_affine:
            raise Unprovable("With state-input cross terms, the bound needs a step that is affine in the inputs.")
        super().__init__(cost, candidate)
        self._below = self._form(self._matrix, dynamics.states)
        self._heights = candidate.program(self._below)
        # A quadratic form that is negative near the equilibrium is negative everywhere.
        self._is_form = dynamics.is_affine and self.algebra.degree(self._conditions(1, 1)[1]) <= 2
        if not self._is_form:
            self.top = _TOP_MARGIN * self._largest_cap

    def factors(self, points: np.ndarray) -> list[np.ndarray]:
        """A claim about a point needs s to hold out to where the cost is as large as L is there."""
        height, lower = self._heights.at(points)
        change, cost = self._upper.at(points)
        farther = points.copy()
        farther[: self.candidate.states] /= np.sqrt(self._cost_ratio)
        return [-change / cost, self._largest_s(farther), lower / height]

    def level(self, factors: np.ndarray, aim: float, budget: Budget) -> float:
        a, s, k = factors
        upper, lower = self._conditions(a, s)
        stretch = s * k / self._cost_ratio * (1 + _ROUNDING)
        if not self.dynamics.is_affine:
            aim = min(aim, self._largest_cap / (s * k))
        wide = _proved(Candidate(self.dynamics, self._below), [lower], aim * stretch, budget.part(budget.left / 2))
        if not (self._is_form and wide.core.radius) and wide.level < aim * stretch:
            aim = wide.level / stretch
        ordered = self.algebra.difference(self.algebra.times(k, self.candidate.function), self._below)
        return _proved(self.candidate, [upper, ordered], aim, budget).level if aim > 0 else 0.0

    def _linear_change(self) -> tuple[Node, list[Node]]:
        algebra = self.algebra
        dynamics = self.dynamics
        no_input = [algebra.zero] * self._weight.rows
        largest_input = float(np.sqrt(self._largest_cap * float(max(self._weight.inv().diagonal())))) * (1 + 1e-9)
        drift = dynamics.rates_under(no_input)
        feedback = self._mapped(self._feedback, dynamics.states)
        rows = zip(*dynamics.mean_gains(no_input, 0.0))
        tangent_point = [algebra.sum([rate, algebra.dot(row, feedback)]) for rate, row in zip(drift, rows)]
        costate = self._mapped(2 * self._matrix, tangent_point)
        heights = algebra.sum([self._form(self._matrix, tangent_point), self._form(self._matrix, dynamics.states)])
        pulls = [algebra.dot(costate, column) for column in dynamics.mean_gains(no_input, largest_input)]
        return algebra.difference(algebra.dot(costate, drift), heights), pulls


def _least_cost_ratio(least_cost: Node, matrix: sp.Matrix) -> float:
    """A proved ratio with r >= ratio z' matrix z at every state, in the domain or not, and for every input."""
    least = least_cost.polynomial
    if least is not None and degree(least) == 2 and matrix.is_positive_definite:
        exact = sp.hessian(least.as_expr(), least.ring.symbols[: matrix.rows]) / 2
        ratios = np.linalg.eigvals(np.linalg.solve(np.array(matrix, float), np.array(exact, float)))
        ratio = _RATIO_MARGIN * float(ratios.real.min())
        if ratio > 0 and (exact - sp.Rational(ratio) * matrix).is_positive_definite:
            return ratio
    raise Unprovable("In discrete time the bound needs a cost that is a positive definite quadratic in the states.")


def _proved(candidate: Candidate, conditions: Sequence[Node], aim: float, budget: Budget) -> Level:
    return largest_level(candidate, conditions, budget, _TOLERANCE, aim, thin=True)
