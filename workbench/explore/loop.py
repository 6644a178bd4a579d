"""A closed loop as numbers: z', or the next z, is F(z) + G(z) e while no input is at its limit.

That is exact for a plant that is affine in its inputs, and of first order in e for any other. It only guides searches.
"""

from functools import cached_property

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.model import ClosedLoop
from workbench.model.expressions import substitute_all
from workbench.model.unit import Linearisation

_MOST_CORNERS = 32  # all of five ranges. They only steer the choice of a set, which the proof then checks
_DIFFERENCE = 1e-6  # of the domain: central differences then leave errors near 1e-10, from rounding and curvature alike
_LINEARITY_SAMPLES = 200  # a miss costs only a poorer set
_LINEARITY_TOLERANCE = 1e-8  # of the largest rate, which is well above the error of those differences


class ProbedLoop:
    """The state feedback of `closed` under a probing input e.

    `cases` are rows of the parameters that have a range: their declared values first, and then corners of the ranges.
    """

    def __init__(self, closed: ClosedLoop) -> None:
        self.closed = closed
        self.plant = plant = closed.plant
        self.policy = closed.policy
        self.states = len(plant.x)
        self.inputs = len(plant.u)
        unit = plant.unit
        ranges = plant.parameter_ranges
        known = {p: value for p, value in plant.parameters.items() if p not in ranges}
        rows = zip(plant.input_jacobian.tolist(), unit.scale)
        gains = [entry / sp.Rational(scale) for row, scale in rows for entry in row]
        gains = substitute_all(substitute_all(gains, dict(zip(plant.u, self.policy))), unit.substitution | known)
        self._law = Law.of([*unit.z, *ranges], [*closed.rates(ranged=True), *gains, *unit.policy(self.policy)])
        self.cases = np.array([list(case.values()) for case in plant.range_corners(_MOST_CORNERS)], float)

    def __call__(self, z: np.ndarray, cases: np.ndarray) -> list[np.ndarray]:
        """F, G and the policy's input, at points and cases that broadcast against each other."""
        return self._parts(self._law(self._points(z, cases))[..., None], 0)

    def slopes(self, z: np.ndarray, cases: np.ndarray) -> list[np.ndarray]:
        """The same three, differentiated by z along a further last axis."""
        points = self._points(z, cases)
        slopes = np.nan_to_num(self._jacobian(points)).reshape(*points.shape[:-1], -1, points.shape[-1])
        return self._parts(slopes, slice(self.states))

    @cached_property
    def _jacobian(self) -> Law:
        return self._law.jacobian()

    def _points(self, z: np.ndarray, cases: np.ndarray) -> np.ndarray:
        shape = np.broadcast_shapes(z.shape[:-1], cases.shape[:-1])
        return np.concatenate([np.broadcast_to(part, (*shape, part.shape[-1])) for part in (z, cases)], axis=-1)

    def _parts(self, table: np.ndarray, last: int | slice) -> list[np.ndarray]:
        rates, gains, efforts = np.split(table, [self.states, self.states * (1 + self.inputs)], axis=-2)
        gains = gains.reshape(*table.shape[:-2], self.states, self.inputs, -1)
        return [part[..., last] for part in (rates, gains, efforts)]

    @cached_property
    def linearisations(self) -> list[Linearisation]:
        """Of the closed loop at rest, for each case."""
        rest = np.zeros(self.states)
        return [Linearisation(self._slope_at_rest(0, case), self(rest, case)[1]) for case in self.cases]

    @cached_property
    def gain(self) -> np.ndarray:
        """k such that the policy is -k z near rest. Where the policy jumps there, it is merely very large."""
        return -self._slope_at_rest(2, self.cases[0])

    def _slope_at_rest(self, part: int, case: np.ndarray) -> np.ndarray:
        steps = _DIFFERENCE * np.eye(self.states)
        return np.asarray((self(steps, case)[part] - self(-steps, case)[part]).T / (2 * _DIFFERENCE))

    @cached_property
    def decay(self) -> float:
        """The rate at which the slowest mode dies out, in the worst case. It is zero if one does not."""
        time = self.closed.time
        matrices = [linear.a for linear in self.linearisations]
        if self.closed.is_unstable or not all(map(time.is_stable, matrices)):
            return 0.0
        slowest = -time.growth(np.linalg.eigvals(matrices)).max()
        return time.capped(float(slowest))

    @cached_property
    def is_linear(self) -> bool:
        """Whether F is linear and G constant over the domain, to judge by samples."""
        unit = self.plant.unit
        linear = self.linearisations[0]
        z = np.random.default_rng(0).uniform(unit.low, unit.high, (_LINEARITY_SAMPLES, self.states))
        rates, gains, _ = self(z, self.cases[0])
        pairs = ((rates, z @ linear.a.T), (gains, linear.b))
        return all(abs(true - model).max() <= _LINEARITY_TOLERANCE * abs(true).max() for true, model in pairs)
