"""A plant under the running policy, as numbers: z', or the next z, is F(z) + G(z) e while no input is at its limit."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.model import Plant
from workbench.model.expressions import substitute
from workbench.model.modes import growth
from workbench.model.unit import Linearisation
from workbench.numerics.boxes import corners

_MOST_CORNERS = 32


class ProbedLoop:
    """`policy` comes from `Plant.adopt_policy`. A point is z followed by the parameters that have a range.

    `cases` are rows of those parameters: their declared values first, and then corners of their ranges.
    """

    def __init__(self, plant: Plant, policy: Sequence[sp.Expr]) -> None:
        unit, ranges = plant.unit, plant.parameter_ranges
        self.plant, self.policy, self.states, self.inputs = plant, tuple(policy), len(plant.x), len(plant.u)
        fixed = {p: value for p, value in plant.parameters.items() if p not in ranges}
        rows = zip(plant.g.tolist(), unit.scale)
        self._gains = [substitute(unit.to_unit(entry), fixed) / sp.Rational(s) for row, s in rows for entry in row]
        self._rates = unit.closed_loop(policy, ranged=True)
        self._law = Law.of([*unit.z, *ranges], [*self._rates, *self._gains, *unit.policy(policy)])
        ends = np.array(list(ranges.values()), float).reshape(-1, 2).T
        declared = np.array([[plant.parameters[p] for p in ranges]], float)
        self.cases = np.vstack([declared, corners(*ends, _MOST_CORNERS)]) if ranges else declared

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
        n, m = self.states, self.inputs
        rates, gains, efforts = np.split(table, [n, n + n * m], axis=-2)
        return [part[..., last] for part in (rates, gains.reshape(*table.shape[:-2], n, m, -1), efforts)]

    @cached_property
    def linearisations(self) -> list[Linearisation]:
        """Of the closed loop at rest, for each case."""
        return [
            Linearisation(self._slope_at_rest(0, case), self(np.zeros(self.states), case)[1]) for case in self.cases
        ]

    @cached_property
    def gain(self) -> np.ndarray:
        """k such that the policy is -k z near rest."""
        return -self._slope_at_rest(2, self.cases[0])

    def _slope_at_rest(self, part: int, case: np.ndarray) -> np.ndarray:
        steps = 1e-6 * np.eye(self.states)
        return np.asarray((self(steps, case)[part] - self(-steps, case)[part]).T / 2e-6)

    @cached_property
    def decay(self) -> float:
        """The rate at which the slowest mode dies out, in the worst case. It is not positive if one does not."""
        poles = np.array([np.linalg.eigvals(np.nan_to_num(linear.a)) for linear in self.linearisations])
        if dt := self.plant.dt:
            return float(min(-growth(poles, dt).max(), 1 / dt) - 1e-9 / dt)
        return float(-poles.real.max() - 1e-9 * abs(poles).max())

    @cached_property
    def is_linear(self) -> bool:
        """Whether F is linear and G constant over the domain, to judge by samples."""
        unit, linear = self.plant.unit, self.linearisations[0]
        z = np.random.default_rng(0).uniform(unit.low, unit.high, (200, self.states))
        rates, gains, _ = self(z, self.cases[0])
        pairs = ((rates, z @ linear.a.T), (gains, linear.b))
        return all(abs(true - model).max() <= 1e-8 * abs(true).max() for true, model in pairs)

    def parameters(self, case: np.ndarray) -> dict[sp.Symbol, sp.Expr]:
        """A case as exact values of the inner symbols."""
        return {p: sp.Rational(value) for p, value in zip(self.plant.parameter_ranges, case)}
