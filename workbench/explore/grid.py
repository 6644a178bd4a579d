"""The experiment on a grid of steps: from held levels to the trajectory and the regressor, and gradients back again."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from workbench.codegen import Law
from workbench.experiment import Rig
from workbench.explore.loop import ProbedLoop
from workbench.explore.regressor import Regressor


@dataclass(frozen=True)
class Path:
    """`levels[k]` is held from `states[k]` to `states[k + 1]`, and `means[k]` is the mean state on the way."""

    levels: np.ndarray
    states: np.ndarray
    means: np.ndarray


@dataclass(frozen=True)
class Slopes:
    """The gradient of some measure by each part of a Path, with the others fixed."""

    levels: np.ndarray
    states: np.ndarray
    means: np.ndarray

    def plus(self, weight: float, other: "Slopes") -> "Slopes":
        """This gradient plus a multiple of another."""
        pairs = zip((self.levels, self.states, self.means), (other.levels, other.states, other.means))
        return Slopes(*(ours + weight * theirs for ours, theirs in pairs))


class GridModel:
    """The nominal plant under `policy` from `start`, in unit coordinates. A window has `per_window` steps.

    For a discrete plant a window is one step, an integral is a sum, and a step's mean state is its first.
    """

    def __init__(
        self, loop: ProbedLoop, rig: Rig, policy: Law, start: np.ndarray, window: float, per_window: int
    ) -> None:
        self.loop, self.rig, self.policy, self.start = loop, rig, policy, start
        self.window, self.per_window, self.step = window, per_window, window / per_window
        n, self._length = loop.states, 1.0 if rig.dt else self.step
        block = np.eye(3 * n, k=n)
        block[:n, :n] = 0 if rig.dt else self.step * loop.linearisations[0].a
        _, once, twice = np.hsplit(scipy.linalg.expm(block)[:n], 3)
        self._share = twice @ np.linalg.pinv(once)  # of a step's move, in its mean: exact for a linear loop
        self._share *= not rig.dt

    def run(self, levels: np.ndarray) -> list[Path]:
        """One path for each table of levels, of shape (tables, steps, inputs)."""
        times, starts = self.step * np.arange(levels.shape[1] + 1), np.tile(self.start, (len(levels), 1))
        pushes = np.concatenate([levels[:, :1], levels], axis=1)
        states = self.rig.run(self.policy, starts, times, pushes=pushes, tolerance=1e-9).states
        states = np.nan_to_num(states[..., : self.loop.states])
        means = states[:, :-1] + np.diff(states, axis=1) @ self._share.T
        return [Path(*parts) for parts in zip(levels, states, means)]

    def increments(self, regressor: Regressor, path: Path) -> np.ndarray:
        """What each step adds to its window's row."""
        driven = regressor.driven(np.hstack([path.means, path.levels]))
        return np.asarray(np.diff(regressor.stored(path.states), axis=0) + self._length * driven)

    def rows(self, regressor: Regressor, path: Path) -> np.ndarray:
        """The regressor, with a row for each window."""
        return np.asarray(self.increments(regressor, path).reshape(-1, self.per_window, regressor.size).sum(1))

    def slopes(self, regressor: Regressor, path: Path, weights: np.ndarray) -> Slopes:
        """The gradient of the sum of `weights` times the increments."""
        stored, driven = regressor.pulled_back
        by_states = stored(np.hstack([path.states, -np.diff(weights, axis=0, prepend=0, append=0)]))
        by_means, by_levels = np.hsplit(driven(np.hstack([path.means, path.levels, weights])), [self.loop.states])
        return Slopes(self._length * by_levels, by_states, self._length * by_means)

    def gradient(self, path: Path, slopes: Slopes) -> np.ndarray:
        """The whole gradient by the levels, from the adjoint of the loop linearised along the path."""
        (count, n), by_states = path.means.shape, slopes.states.copy()
        by_states[1:] += slopes.means @ self._share
        by_states[:-1] += slopes.means - slopes.means @ self._share
        moves, pushes = self._linearised(path)
        bands, (i, j) = np.zeros((count, n, 2 * n)), np.indices((n, n))
        bands[:-1, j, n + i - j] = -moves[1:]
        adjoint = scipy.linalg.lapack.dtbtrs(
            bands.reshape(-1, 2 * n).T, by_states[1:].reshape(-1, 1), uplo="L", trans="T", diag="U"
        )[0]
        return np.nan_to_num(slopes.levels + (adjoint.reshape(count, 1, n) @ pushes)[:, 0])

    def _linearised(self, path: Path) -> list[np.ndarray]:
        """Each next state's slopes in the state and the level, by a Padé form that stays stable for stiff loops."""
        loop, rows = self.loop, slice(1 if self.loop.is_linear else None)
        means, one = path.means[rows], np.eye(loop.states)
        rates, gains, _ = loop.slopes(means, loop.cases[0])
        a = self._length * (rates + np.einsum("kijl,kj->kil", gains, path.levels[rows]))
        b = self._length * loop(means, loop.cases[0])[1]
        if self.rig.dt:
            both = np.concatenate([a, b], axis=2)
        else:
            both = np.linalg.solve(one - a * (2 / 3) + a @ a / 6, np.concatenate([one + a / 3, b - a @ b / 6], axis=2))
        return np.split(np.broadcast_to(both, (len(path.means), *both.shape[1:])), [loop.states], axis=2)
