"""The limits on a designed signal: how much of them a path uses, and how to bring a table of levels within them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from workbench.explore.grid import GridModel, Path, Slopes

IN_BAND = 0.99  # the share of a signal's energy that lies below its bandwidth
LONGEST_JUMP = 0.2  # of a window: for its rate, a jump counts as taking one row, and no longer than this
_BAND_EDGE = 0.97  # of the bandwidth: clipping and ramps spread a little energy beyond where it is cut
_ROWS_A_CYCLE = 30  # holding a sine for this many rows puts 0.4% of its energy into harmonics
_ROWS_A_RAMP = 10  # from one peak to the opposite one, so that a ramp looks like one
_INSIDE = 1 - 1e-9  # so that rounding cannot put a level past its limit
_FITTING_ROUNDS = 8  # a linear loop needs two
_FITTED = 0.98  # of the room: a signal that uses this much is not enlarged further
_MOST_RESCALING = 3.0  # in one round, as a nonlinear plant may answer out of all proportion
_BLOCK_END = 0.05  # of the room: a block that is repeated must end this near to rest
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class Limits:
    """`peak` bounds the Euclidean norm, `rate` its change per second from row to row, and `bandwidth` is in Hz.

    `room` is the share of the way to the domain's edge and to the input limits that the run may go. It is None where
    the peak alone keeps the run safe. `tighter` lowers that share for each state and then each input, where the loop
    that will run goes farther than the nominal one.
    """

    peak: float = np.inf
    rate: float | None = None
    bandwidth: float | None = None
    room: float | None = None
    tighter: tuple[float, ...] = ()

    def finest_step(self, peak: float, window: float) -> float:
        """The longest step at which held levels up to this peak still look smooth enough for these limits."""
        ramp = min(2 * peak / self.rate / _ROWS_A_RAMP, LONGEST_JUMP * window) if self.rate else np.inf
        return min(ramp, 1 / (_ROWS_A_CYCLE * self.bandwidth) if self.bandwidth else np.inf)

    def in_band(self, steps: int, step: float) -> np.ndarray:
        """Which terms of the cosine transform of this many levels may be used."""
        highest = _BAND_EDGE * (self.bandwidth or np.inf) * 2 * step * steps
        return np.arange(steps) < max(1, highest)

    def is_in_band(self, levels: np.ndarray, step: float) -> bool:
        """Whether these levels keep to any bandwidth."""
        return not self.bandwidth or bandwidth_of(levels, step) <= self.bandwidth

    def enforced(self, levels: np.ndarray, step: float) -> np.ndarray:
        """Clipped to the peak and then slewed to the rate, from zero at the start and back to zero at the end."""
        levels = _clipped(levels, _INSIDE * self.peak)
        if not self.rate:
            return levels
        most = _INSIDE * self.rate * step
        return _slewed(_slewed(levels[::-1], most)[::-1], most)


def _clipped(rows: np.ndarray, most: float) -> np.ndarray:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True) / most, 1))


def _slewed(levels: np.ndarray, most: float) -> np.ndarray:
    if np.linalg.norm(np.diff(levels, axis=0, prepend=0), axis=1).max() <= most:
        return levels
    slewed = np.empty_like(levels)
    last = np.zeros(levels.shape[1])
    for k, level in enumerate(levels):
        change = level - last
        last = slewed[k] = last + change * (most / max(np.sqrt(change @ change), most))
    return slewed


def allowed_share(room: float, unprobed: np.ndarray | float) -> np.ndarray:
    """The room or, where the run takes most of that with no probing, half of what it leaves."""
    return np.asarray(np.maximum(room, (1 + np.asarray(unprobed)) / 2))


class Constraints:
    """The limits along paths of `steps` steps. With `repeats`, the path must also end near rest."""

    def __init__(self, grid: GridModel, limits: Limits, steps: int, repeats: bool) -> None:
        unit = grid.loop.plant.unit
        self.grid = grid
        self.limits = limits
        # What is bounded at each step: the state and the policy's own input at its end, and the total input at its
        # start and at its end. A policy that is at its limit has no feedback left to give.
        self._low = np.minimum(np.concatenate([unit.low, *[unit.input_low] * 3]), -_TINY)
        self._high = np.maximum(np.concatenate([unit.high, *[unit.input_high] * 3]), _TINY)
        self._allowed = np.full((steps, len(self._low)), np.inf)
        if limits.room:
            unprobed = np.nan_to_num(self._shares(grid.run(np.zeros((steps, grid.loop.inputs))))[0])
            self._allowed = allowed_share(limits.room, unprobed)
            if limits.tighter:
                states, inputs = np.split(np.array(limits.tighter), [grid.loop.states])
                self._allowed = np.minimum(self._allowed, unprobed + np.concatenate([states, *[inputs] * 3]))
        self._aimed = self._allowed.copy()
        if limits.room and repeats:
            self._aimed[-1, : grid.loop.states] *= _BLOCK_END

    def _shares(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """How far each bounded quantity is toward its limit, and that share's slope in the quantity."""
        efforts = self.grid.policy(path.states)
        values = np.hstack([path.states[1:], efforts[1:], efforts[:-1] + path.levels, efforts[1:] + path.levels])
        slopes = 1 / np.where(values < 0, self._low, self._high)
        return values * slopes, slopes

    def reaches(self, levels: np.ndarray) -> np.ndarray:
        """For each state and then each input, the largest share of the way to its limit under these levels."""
        n = self.grid.loop.states
        m = self.grid.loop.inputs
        shares = np.nan_to_num(self._shares(self.grid.run(levels))[0]).max(0)
        return np.append(shares[:n], shares[n + m :].reshape(2, m).max(0))

    def use(self, path: Path) -> float:
        """The largest share of its room that any state or input takes."""
        return np.inf if path.escaped else float((self._shares(path)[0] / self._allowed[: len(path.levels)]).max())

    def fitted(self, levels: np.ndarray, most_scale: float) -> Path:
        """The path of the largest multiple of these levels, up to `most_scale`, that keeps to the limits."""
        scale = min(1.0, most_scale)
        for _ in range(_FITTING_ROUNDS):
            path = self.grid.run(self.limits.enforced(scale * levels, self.grid.step))
            use = self.use(path)
            if use <= 1 and (use >= _FITTED or scale >= most_scale):
                break
            change = np.clip((1 + _FITTED) / 2 / max(use, _TINY), 1 / _MOST_RESCALING, _MOST_RESCALING)
            if use > 1:
                most_scale = scale * _FITTED
            scale = min(scale * change, most_scale)
        return path

    def penalty(self, path: Path) -> tuple[float, Slopes]:
        """The mean over the steps of the squared shares by which limits are passed, and its gradient."""
        limits = self.limits
        steps = len(path.levels)
        total, by_levels = _outside_ball(path.levels, limits.peak)
        by_states = np.zeros_like(path.states)
        if limits.rate:
            changes = np.diff(path.levels, axis=0, prepend=0, append=0)
            excess, by_changes = _outside_ball(changes, limits.rate * self.grid.step)
            total += excess
            by_levels -= np.diff(by_changes, axis=0)
        if limits.room:
            shares, slopes = self._shares(path)
            beyond = np.maximum(shares - self._aimed, 0)
            total += (beyond**2).sum()
            n = self.grid.loop.states
            m = self.grid.loop.inputs
            by_states[1:], by_own, by_first, by_last = np.hsplit(2 * beyond * slopes, n + m * np.arange(3))
            by_levels += by_first + by_last
            by_efforts = np.pad(by_first, ((0, 1), (0, 0))) + np.pad(by_own + by_last, ((1, 0), (0, 0)))
            by_states += self.grid.through_policy(path.states, by_efforts)
        return float(total / steps), Slopes(by_levels / steps, by_states / steps, np.zeros_like(path.means))

    @cached_property
    def spectrum(self) -> np.ndarray:
        """For each term of the cosine transform and each input, about the size at which a wave meets its first limit.

        A search that moves in these units finds slow waves, which the states limit, no stiffer than quick ones.
        """
        grid = self.grid
        limits = self.limits
        steps = len(self._allowed)
        angles = np.pi * np.arange(steps) / steps
        squares = np.full((steps, grid.loop.inputs), limits.peak**-2.0)
        if limits.rate:
            squares += (2 * np.sin(angles[:, None] / 2) / (limits.rate * grid.step)) ** 2
        if limits.room:
            n = grid.loop.states
            m = grid.loop.inputs
            (move,), (push,) = grid.linearised(Path(np.zeros((1, m)), np.zeros((2, n)), np.zeros((1, n))))
            states = np.linalg.solve(np.exp(1j * angles)[:, None, None] * np.eye(n) - move, push[None])
            efforts = -grid.loop.gain @ states
            responses = np.concatenate([states, efforts, np.eye(m) + efforts], axis=1)
            nearest = (np.minimum(self._high, -self._low) * self._allowed[-1])[: n + 2 * m, None]
            squares += (abs(responses / nearest) ** 2).sum(1)
        return np.asarray(limits.in_band(steps, grid.step)[:, None] / np.sqrt(squares))


def _outside_ball(rows: np.ndarray, radius: float) -> tuple[float, np.ndarray]:
    """The sum of the squared shares by which the rows' norms pass the radius, and its gradient."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    beyond = np.maximum(norms / radius - 1, 0)
    return float((beyond**2).sum()), 2 * beyond * rows / (radius * np.maximum(norms, 1e-150))


def cosine_terms(levels: np.ndarray) -> np.ndarray:
    """The orthonormal cosine transform of each column. Term k is a wave of k / 2 cycles in the whole table."""
    return np.asarray(scipy.fft.dct(levels, axis=0, norm="ortho"))


def from_cosine_terms(terms: np.ndarray) -> np.ndarray:
    """The inverse of `cosine_terms`, which is also its transpose."""
    return np.asarray(scipy.fft.idct(terms, axis=0, norm="ortho"))


def bandwidth_of(samples: np.ndarray, step: float) -> float:
    """The frequency in Hz below which `IN_BAND` of the energy lies, for samples of shape (times, inputs)."""
    energy = np.cumsum((cosine_terms(samples) ** 2).sum(1))
    return float(np.searchsorted(energy, IN_BAND * energy[-1]) / (2 * step * len(samples)))
