"""A closed loop in doubles, for the search to try shapes on. Points are rows of unit states."""

from __future__ import annotations

import functools

import numpy as np

from workbench.certify.dynamics import Dynamics
from workbench.certify.enclose.graph import walk
from workbench.certify.enclose.program import Frame, Program
from workbench.numerics.boxes import corners, spread

_MOST_CORNERS = 16  # of the parameter ranges. Each multiplies the cost of a round
_THIN_MARGIN = 0.02  # boxes and sums of squares can prove this
_WIDE_MARGIN = 0.3  # one ball can prove this
_DIFFERENCE = 1e-6  # the step of central differences
_DIRECTIONS = 1200  # beyond two states. In two, a fifth as many are 1.5 degrees apart


class VectorField:
    """z' = f(z), or the next z, for several settings: the middle of the parameter ranges, and then corners of them.

    With `cautious`, the aim is a set that can be proved without boxes. No input clips in it, and unless sums of squares
    apply the margin is wide.

    Attributes:
        decay: the best rate -V'/V, or share lost in a step, that the linearisation allows for the worst setting. It is
            zero if the linearisation is marginal or does not exist, and negative if it is unstable.
        margin: V must fall at this share of `decay`, which leaves a prover some room.
        walls: the set must lie where walls z <= 1.
    """

    def __init__(self, dynamics: Dynamics, cautious: bool = False) -> None:
        unit = dynamics.plant.unit
        self.time = dynamics.loop.time
        self.size = len(unit.z)
        self._low = unit.low
        self._high = unit.high
        ends = np.ones(len(dynamics.ranges))
        self._settings = np.vstack([0 * ends, *(corners(-ends, ends, _MOST_CORNERS) if len(ends) else ())])
        self._rates = Program(Frame(dynamics.algebra), dynamics.rates)
        polynomial = all(node.kind not in ("function", "operation") for node in walk(dynamics.rates))
        self.margin = _WIDE_MARGIN if cautious and not polynomial else _THIN_MARGIN
        self.walls = np.vstack([np.diag(1 / unit.low), np.diag(1 / unit.high), *(_clips(dynamics) if cautious else ())])
        self.jacobians = self._slopes(_DIFFERENCE)
        decays = list(map(self._decay, self.jacobians))
        # A rate that depends on the step of the differences comes from terms of higher order.
        coarser = min(map(self._decay, self._slopes(10 * _DIFFERENCE)))
        self.decay = min(decays) if abs(min(decays) - coarser) < abs(min(decays)) else 0.0
        self.worst_parameters = dynamics.parameters(self._settings[np.argmin(decays)])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """f at points of shape (count, states), with shape (settings, count, states)."""
        rows = np.array([np.hstack([points, np.tile(setting, (len(points), 1))]) for setting in self._settings])
        return np.moveaxis(self._rates.at(np.moveaxis(rows, -1, 0)), 0, -1)

    @functools.cached_property
    def cost(self) -> float:
        """Roughly the seconds of counted work in one call on a few hundred points."""
        elements, operations = self._rates.cost(2)
        return len(self._settings) * elements * 4e-9 + operations * 4e-7

    def widen_margin(self, form: np.ndarray) -> None:
        """Ask for half of what this form achieves. A thin margin would need very many boxes of parameters."""
        self.margin = float(np.clip(self.share(form) / 2, _THIN_MARGIN, _WIDE_MARGIN))

    def linear_change(self, form: np.ndarray) -> np.ndarray:
        """For each setting, the matrix of the change of `z' form z` along the linearisation."""
        return np.array([self.time.form_change(a, form) for a in self.jacobians])

    def share(self, form: np.ndarray) -> float:
        """The share of `decay` at which a positive definite `z' form z` falls along the worst linearisation."""
        root = np.linalg.inv(np.linalg.cholesky(form))
        return float(-np.linalg.eigvalsh(root @ self.linear_change(form) @ root.T).max() / self.decay)

    def reach(self, points: np.ndarray) -> np.ndarray:
        """How far toward a wall each point lies, where 1 is on it."""
        return np.asarray((points @ self.walls.T).max(-1))

    def is_odd(self) -> bool:
        """Whether the box and the sampled f are symmetric about the origin, so that an even V is enough."""
        points = spread(self._low, self._high, 40)
        return bool(np.allclose(self._low, -self._high) and np.allclose(self(points), -self(-points), equal_nan=True))

    def _slopes(self, step: float) -> np.ndarray:
        steps = step * np.eye(self.size)
        return np.asarray((self(steps) - self(-steps)).mT / (2 * step))

    def _decay(self, a: np.ndarray) -> float:
        if not (self.time.is_stable(a) or self.time.is_unstable(a)):
            return 0.0
        growth = 2 * self.time.growth(np.linalg.eigvals(a)).max()  # V is the square of the slowest mode
        return self.time.decay_share(growth)


def _clips(dynamics: Dynamics) -> list[np.ndarray]:
    """The walls at which the linearised policy meets the input limits."""
    unit = dynamics.plant.unit
    rows = zip(-np.nan_to_num(dynamics.loop.gain), unit.input_low, unit.input_high) if unit.v else ()
    return [slope / limit for slope, *limits in rows for limit in limits if np.isfinite(limit) and slope.any()]


@functools.cache
def directions(size: int) -> np.ndarray:
    """Unit vectors spread over the sphere. They come in orthonormal sets, so quadratic forms average exactly."""
    if size == 1:
        return np.tile([[1.0], [-1.0]], (14, 1))  # repeated, as each copy is probed at other radii
    if size == 2:
        angles = np.linspace(0, 2 * np.pi, _DIRECTIONS // 5, endpoint=False)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    drawn = np.random.default_rng(0).normal(size=(_DIRECTIONS // (2 * size), size, size))
    axes = np.linalg.qr(drawn)[0].reshape(-1, size)
    return np.vstack([axes, -axes])
