"""The experiment on a grid of steps: from held levels to the trajectory and the regressor, and gradients back again."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from workbench.codegen import Law
from workbench.experiment import Rig, Signal
from workbench.explore.loop import ProbedLoop
from workbench.explore.regressor import Regressor

_TOLERANCE = 1e-9  # of the integration: far below any gain that a line search could see
_SAMPLES_A_STEP = 8  # enough to tell whether a level stands for its step
_ESCAPE = 4.0  # times the unit box's diagonal, where a run is given up


@dataclass(frozen=True)
class Path:
    """`levels[k]` is held from `states[k]` to `states[k + 1]`, and `means[k]` is the mean state on the way.

    The states are NaN from where a run escaped.
    """

    levels: np.ndarray
    states: np.ndarray
    means: np.ndarray

    @property
    def escaped(self) -> bool:
        """Whether the state ran away."""
        return not np.isfinite(self.states[-1]).all()


@dataclass(frozen=True)
class Slopes:
    """The gradient of some measure by each part of a Path, with the others fixed."""

    levels: np.ndarray
    states: np.ndarray
    means: np.ndarray

    @classmethod
    def zero(cls, path: Path) -> "Slopes":
        """Of a measure that does not depend on the path."""
        return cls(np.zeros_like(path.levels), np.zeros_like(path.states), np.zeros_like(path.means))

    def plus(self, weight: float, other: "Slopes") -> "Slopes":
        """This gradient plus a multiple of another."""
        pairs = zip((self.levels, self.states, self.means), (other.levels, other.states, other.means))
        return Slopes(*(ours + weight * theirs for ours, theirs in pairs))


class GridModel:
    """The nominal plant under `policy` from `start`, in unit coordinates. A window has `per_window` steps.

    The sum of the policy and the probing is not clipped, so that a search sees how far it is past a limit.
    For a discrete plant a window is one step, an integral is a sum, and a step's mean state is its first.
    """

    def __init__(
        self, loop: ProbedLoop, rig: Rig, policy: Law, start: np.ndarray, window: float, per_window: int
    ) -> None:
        self.loop = loop
        self.policy = policy
        self.start = start
        self.window = window
        self.per_window = per_window
        self.step = window / per_window
        self.is_discrete = bool(rig.dt)
        self.length = self.step / loop.plant.time.tick  # of a step, in an integral
        self._rig = rig.fresh()
        self._rig.input_high = np.full(rig.inputs, np.inf)
        self._rig.input_low = -self._rig.input_high
        self._share = np.zeros((loop.states, loop.states)) if rig.dt else self._share_of_move()

    def _share_of_move(self) -> np.ndarray:
        """The matrix from a step's move to its mean state, less its first. It is exact for a linear loop."""
        n = self.loop.states
        block = np.eye(3 * n, k=n)
        block[:n, :n] = self.step * self.loop.linearisations[0].a
        _, once, twice = np.hsplit(scipy.linalg.expm(block)[:n], 3)
        return np.asarray(twice @ np.linalg.pinv(once))

    def refined(self, factor: int) -> "GridModel":
        """With this many times as many steps."""
        return GridModel(self.loop, self._rig, self.policy, self.start, self.window, factor * self.per_window)

    def sampled(self, signal: Signal, steps: int) -> np.ndarray:
        """Its values throughout each step, of shape (steps, samples, inputs)."""
        return signal(self.step * (np.arange(steps)[:, None] + np.arange(0.5, _SAMPLES_A_STEP) / _SAMPLES_A_STEP))

    def run(self, levels: np.ndarray) -> Path:
        """Under levels of shape (steps, inputs)."""
        n = self.loop.states
        times = self.step * np.arange(len(levels) + 1)
        pushes = np.vstack([levels[:1], levels])[None]
        flow = self._rig.run(
            self.policy, self.start[None], times, pushes=pushes, tolerance=_TOLERANCE, escape=_ESCAPE * np.sqrt(n)
        )
        states = flow.states[0, :, :n]
        return Path(levels, states, states[:-1] + np.diff(states, axis=0) @ self._share.T)

    def inputs(self, path: Path) -> np.ndarray:
        """The policy's input and the probing together, at each step's mean state."""
        return np.asarray(self.policy(path.means) + path.levels)

    def through_inputs(self, path: Path, by_points: np.ndarray) -> Slopes:
        """From a gradient by each step's mean state and its `inputs`."""
        by_means, by_inputs = np.hsplit(by_points, [self.loop.states])
        return Slopes(by_inputs, np.zeros_like(path.states), by_means + self.through_policy(path.means, by_inputs))

    def through_policy(self, states: np.ndarray, by_inputs: np.ndarray) -> np.ndarray:
        """A gradient by the policy's inputs at these states, as one by the states."""
        gains = np.nan_to_num(self._policy_slopes(states)).reshape(*by_inputs.shape, -1)
        return np.asarray((by_inputs[:, None] @ gains)[:, 0])

    @cached_property
    def _policy_slopes(self) -> Law:
        return self.policy.jacobian()

    def increments(self, regressor: Regressor, path: Path) -> np.ndarray:
        """What each step adds to its window's row."""
        driven = regressor.driven(np.hstack([path.means, path.levels]))
        return np.asarray(np.diff(regressor.stored(path.states), axis=0) + self.length * driven)

    def rows(self, regressor: Regressor, path: Path) -> np.ndarray:
        """The regressor, with a row for each window."""
        driven = regressor.driven(np.hstack([path.means, path.levels])).reshape(-1, self.per_window, regressor.size)
        return np.asarray(
            np.diff(regressor.stored(path.states[:: self.per_window]), axis=0) + self.length * driven.sum(1)
        )

    def slopes(self, regressor: Regressor, path: Path, weights: np.ndarray) -> Slopes:
        """The gradient of the sum of `weights` times the increments."""
        stored, driven = regressor.pulled_back
        by_states = stored(np.hstack([path.states, -np.diff(weights, axis=0, prepend=0, append=0)]))
        by_means, by_levels = np.hsplit(driven(np.hstack([path.means, path.levels, weights])), [self.loop.states])
        return Slopes(self.length * by_levels, by_states, self.length * by_means)

    def gradient(self, path: Path, slopes: Slopes) -> np.ndarray:
        """The whole gradient by the levels, from the adjoint of the loop linearised along the path."""
        by_states = slopes.states.copy()
        by_states[1:] += slopes.means @ self._share
        by_states[:-1] += slopes.means - slopes.means @ self._share
        moves, pushes = self.linearised(path)
        adjoint = LinearRecurrence(moves).backward(by_states[1:, :, None])
        return np.nan_to_num(slopes.levels + (adjoint.transpose(0, 2, 1) @ pushes)[:, 0])

    def linearised(self, path: Path) -> list[np.ndarray]:
        """Each next state's slopes in the state and the level, by a Padé form that stays stable for stiff loops."""
        loop = self.loop
        rows = slice(1 if loop.is_linear else None)
        means = path.means[rows]
        rates, gains, _ = loop.slopes(means, loop.cases[0])
        a = self.length * (rates + np.einsum("kijl,kj->kil", gains, path.levels[rows]))
        b = self.length * loop(means, loop.cases[0])[1]
        if self.is_discrete:
            both = np.concatenate([a, b], axis=2)
        else:
            one = np.eye(loop.states)
            numerator = np.concatenate([one + a / 3, b - a @ b / 6], axis=2)
            both = np.linalg.solve(one - a * (2 / 3) + a @ a / 6, numerator)
        return np.split(np.broadcast_to(both, (len(path.means), *both.shape[1:])), [loop.states], axis=2)


class LinearRecurrence:
    """s[k+1] = moves[k] s[k] + d[k] from s[0] = 0, as one banded triangular system.

    `d` has the shape (steps, states, columns).
    """

    def __init__(self, moves: np.ndarray) -> None:
        count, n, _ = moves.shape
        i, j = np.indices((n, n))
        bands = np.zeros((count, n, 2 * n))
        bands[:-1, j, n + i - j] = -moves[1:]
        self._bands = bands.reshape(-1, 2 * n).T

    def forward(self, d: np.ndarray) -> np.ndarray:
        """s[1], s[2] and so on."""
        return self._solved(d, "N")

    def backward(self, weights: np.ndarray) -> np.ndarray:
        """The gradient by d of the sum of `weights` times those."""
        return self._solved(weights, "T")

    def _solved(self, table: np.ndarray, transposed: str) -> np.ndarray:
        right = table.reshape(-1, table.shape[2])
        solution = scipy.linalg.lapack.dtbtrs(self._bands, right, uplo="L", trans=transposed, diag="U")[0]
        return np.asarray(solution).reshape(table.shape)
