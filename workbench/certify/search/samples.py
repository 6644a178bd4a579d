"""A closed loop in doubles, for the search to try shapes on. Nothing here is part of a proof."""

from __future__ import annotations

import functools

import numpy as np
import scipy.linalg

from workbench.certify.enclose.graph import walk
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.loop import Loop
from workbench.numerics.boxes import corners, spread

_MOST_CORNERS = 16


class SampledLoop:
    """z' = f(z), or the next z, on a box around the origin, at the middle and the corners of the parameter ranges.

    `decay` is the best rate -V'/V, or share lost in a step, that the linearisation allows for the worst parameters.
    It is zero if the linearisation is marginal or does not exist. V must fall at the share `margin` of that rate, which
    leaves a prover some room, and its set must lie where `walls` z <= 1.

    With `cautious`, the aim is a set that can be proved without boxes. No input clips in it, and unless sums of squares
    apply the margin is wide.
    """

    def __init__(self, loop: Loop, cautious: bool = False) -> None:
        plant, ends = loop.plant, np.ones(len(loop.ranges))
        self.size, self.low, self.high, self.discrete = len(plant.x), plant.unit.low, plant.unit.high, bool(plant.dt)
        self._settings = np.vstack([0 * ends, *(corners(-ends, ends, _MOST_CORNERS) if loop.ranges else ())])
        self._rates = Program(Frame(loop.algebra), loop.rates)
        polynomial = all(node.kind != "function" for node in walk(loop.rates))
        self.margin = 0.3 if cautious and not polynomial else 0.02
        self.walls = np.vstack([np.diag(1 / self.low), np.diag(1 / self.high), *(_clips(loop) if cautious else ())])
        self.jacobians = self._slopes(1e-6)
        decays = list(map(self._decay, self.jacobians))
        # A rate that depends on the step of the differences comes from terms of higher order.
        coarser = min(map(self._decay, self._slopes(1e-5)))
        self.decay = min(decays) if abs(min(decays) - coarser) < abs(min(decays)) else 0.0
        self.worst_parameters = loop.parameters(self._settings[np.argmin(decays)])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """f at points of shape (count, states), with shape (settings, count, states)."""
        rows = np.array([np.hstack([points, np.tile(setting, (len(points), 1))]) for setting in self._settings])
        return np.moveaxis(self._rates.at(np.moveaxis(rows, -1, 0)), 0, -1)

    @functools.cached_property
    def cost(self) -> float:
        """Roughly the seconds of counted work in one call on a few hundred points."""
        elements, operations = self._rates.cost(2)
        return len(self._settings) * elements * 4e-9 + operations * 4e-7

    def _slopes(self, step: float) -> np.ndarray:
        steps = step * np.eye(self.size)
        return np.asarray((self(steps) - self(-steps)).transpose(0, 2, 1) / (2 * step))

    def _decay(self, a: np.ndarray) -> float:
        if not np.isfinite(a).all():
            return 0.0
        poles = np.linalg.eigvals(a)
        rate = 1 - abs(poles).max() ** 2 if self.discrete else -2 * poles.real.max()
        return float(rate) if abs(rate) > 1e-9 * abs(poles).max() else 0.0

    def lyapunov_matrix(self, weight: np.ndarray) -> np.ndarray:
        """The P for which z'Pz falls by `z' weight z` along the stable linearisation."""
        a = self.jacobians[0].T
        if self.discrete:
            return np.asarray(scipy.linalg.solve_discrete_lyapunov(a, weight))
        return np.asarray(scipy.linalg.solve_continuous_lyapunov(a, -weight))

    def linear_change(self, form: np.ndarray) -> np.ndarray:
        """For each setting, the matrix of the change of `z' form z` along the linearisation."""
        a, transposed = self.jacobians, self.jacobians.transpose(0, 2, 1)
        return np.asarray(transposed @ form @ a - form if self.discrete else transposed @ form + form @ a)

    def share(self, form: np.ndarray) -> float:
        """The share of `decay` at which a positive definite `z' form z` falls along the worst linearisation."""
        root = np.linalg.inv(np.linalg.cholesky(form))
        return float(-np.linalg.eigvalsh(root @ self.linear_change(form) @ root.T).max() / self.decay)

    def reach(self, points: np.ndarray) -> np.ndarray:
        """How far toward a wall each point lies, where 1 is on it."""
        return np.asarray((points @ self.walls.T).max(-1))

    def is_odd(self) -> bool:
        """Whether the box and the sampled f are symmetric about the origin, so that an even V is enough."""
        points = spread(self.low, self.high, 40)
        return bool(np.allclose(self.low, -self.high) and np.allclose(self(points), -self(-points), equal_nan=True))


def _clips(loop: Loop) -> list[np.ndarray]:
    """The walls at which the linearised policy meets the input limits."""
    unit = loop.plant.unit
    rows = zip(np.nan_to_num(loop.jacobian(loop.efforts)), unit.input_low, unit.input_high) if loop.policy else ()
    return [gain / limit for gain, *limits in rows for limit in limits if np.isfinite(limit) and gain.any()]


@functools.cache
def directions(size: int) -> np.ndarray:
    """Unit vectors spread over the sphere. They come in orthonormal sets, so quadratic forms average exactly."""
    if size == 1:
        return np.tile([[1.0], [-1.0]], (14, 1))
    if size == 2:
        angles = np.linspace(0, 2 * np.pi, 240, endpoint=False)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    rotations = np.linalg.qr(np.random.default_rng(0).normal(size=(600 // size, size, size)))[0].reshape(-1, size)
    return np.vstack([rotations, -rotations])
