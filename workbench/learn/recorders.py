"""The two ways to gather windows on the rig: restarting it at many points, or following one continuing trajectory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse

from workbench.experiment import Signal
from workbench.explore.safety import SafeSet
from workbench.learn.functions import Function
from workbench.learn.regression import LearningError
from workbench.learn.survey import Sites
from workbench.learn.task import Task
from workbench.learn.windows import Windows, by_piece, sample_times
from workbench.model.limits import check_size

_PIECE = 0.08  # the longest smooth piece, in units of the plant's quickest time constant
_CONTRAST = 5.0  # how much more the difference of two opposite pushes counts than their sum
_TOLERANCE = 1e-14  # the regressor's condition number multiplies any error of the data
_JUMP_TOLERANCE = 1e-10  # a tighter one would need steps across a jump that are shorter than rounding
_MAX_PIECES = 500_000


@dataclass(frozen=True)
class Stretch:
    """A part of a continuing trajectory, in unit coordinates."""

    times: np.ndarray
    states: np.ndarray

    @classmethod
    def joined(cls, stretches: Sequence["Stretch"]) -> "Stretch":
        """One after the other."""
        return cls(np.concatenate([each.times for each in stretches]), np.vstack([each.states for each in stretches]))


@dataclass(frozen=True)
class Decision:
    """What the supervisor did with one policy.

    Attributes:
        safe: the set and the amplitude in force afterwards.
        applied: whether the policy ran. If not, `reason` says why.
        held: the seconds for which the old policy was held with no probing.
        inside: whether the state was in the set in force beforehand. Only a start can lie outside, on the true model.
    """

    safe: SafeSet
    applied: bool
    reason: str
    held: float
    inside: bool


class Recorder(ABC):
    """A source of data for a learner. `trace` is the trajectory so far, if it follows one."""

    trace: tuple[Stretch, ...] = ()
    decisions: tuple[Decision, ...] = ()

    @abstractmethod
    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        """Run the policy, with or without probing, for enough windows to determine this many weights."""


def _subdivided(edges: np.ndarray, task: Task, runs: int) -> np.ndarray:
    """The same edges, with more between them where a piece would be too long to integrate exactly."""
    counts = np.ceil(np.diff(edges) * task.scales.rate / _PIECE).astype(int)
    check_size(runs * counts.sum(), _MAX_PIECES, "pieces of trajectory to record", "Use fewer or shorter windows.")
    return np.interp(np.arange(counts.sum() + 1), np.append(0, counts.cumsum()), edges)


class Restarts(Recorder):
    """One short window from each site or, with probing, two under opposite pushes.

    The difference of such a pair holds the actor alone, so what the value basis cannot fit does not leak into it.
    """

    def __init__(self, task: Task, sites: Sites, rng: np.random.Generator, window: float | None) -> None:
        self._task, self._sites = task, sites
        self._edges = _subdivided(np.array([0, window or 0.03 / task.scales.rate]), task, 2 * len(sites.points))
        self._pushes = sites.pushes(task, rng)

    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        rig, points, edges = self._task.rig, self._sites.points, self._edges
        pushes = np.stack([self._pushes, -self._pushes] if probing else [0 * self._pushes])
        starts, held = np.tile(points, (len(pushes), 1)), pushes.reshape(-1, 1, rig.inputs)
        flow = rig.run(policy.law, starts, sample_times(edges), pushes=held, tolerance=_TOLERANCE)
        states = flow.states[..., : rig.states]
        good = np.isfinite(states).reshape(len(pushes), len(points), -1).all((0, 2))
        if good.mean() < 0.5:
            raise LearningError(
                "The state ran away within one window. Use shorter windows or a better starting policy."
            )
        kept = np.tile(good, len(pushes))
        states, inputs = by_piece(states[kept]), by_piece(rig.clip(policy(states[kept]) + held[kept]))
        window = np.repeat(np.arange(kept.sum()), len(edges) - 1)
        windows = Windows.of_pieces(states, inputs, np.tile(np.diff(edges), kept.sum()), window)
        pairing = [[1, 1], [_CONTRAST, -_CONTRAST]] if probing else [[1.0]]
        return windows.mixed(sparse.kron(pairing, sparse.diags_array(self._sites.weights[good])))


class Continuing(Recorder):
    """One trajectory that goes on from each recording to the next, as in Lee, Park and Choi."""

    def __init__(self, task: Task, state: np.ndarray, signal: Signal, window: float, windows: int | None) -> None:
        self.task, self._window, self.windows = task, window, windows
        self.time, self.state, self.signal = 0.0, state, signal

    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        rig, signal = self.task.rig, self.signal if probing else None
        borders = self.time + self._window * np.arange((self.windows or 10 * unknowns) + 1)
        breaks = signal.breaks(borders[0], borders[-1]) if signal else np.zeros(0)
        share = (breaks - self.time) / self._window
        jumps = signal.jumps(borders[0], borders[-1]) if signal else np.zeros(0)
        corners = np.concatenate([borders, breaks[abs(share - share.round()) > 1e-9], jumps])
        edges, tolerance = _subdivided(np.unique(corners), self.task, 1), _JUMP_TOLERANCE if len(jumps) else _TOLERANCE
        times, middles = sample_times(edges), (edges[:-1] + edges[1:]) / 2
        states = rig.run(policy.law, self.state[None], times, signal, tolerance=tolerance).states[..., : rig.states]
        self._advance(times, states[0], 4)
        asked = by_piece(policy(states))
        if signal:
            asked = asked + by_piece(signal.law(times[None, :, None])) + signal.level(middles)[:, None]
        return Windows.of_pieces(
            by_piece(states), rig.clip(asked), np.diff(edges), np.searchsorted(borders, middles) - 1
        )

    def steps(self, policy: Function, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Probe a discrete plant for this many steps: their states, applied inputs and next states."""
        rig = self.task.rig
        times = self.time + self._window * np.arange(count + 1)
        probing = self.signal.at_steps(times, self._window)
        pushes, escape = np.roll(probing, 1, axis=0)[None], 10 * np.sqrt(rig.states)
        states = rig.run(policy.law, self.state[None], times, pushes=pushes, escape=escape).states[0, :, : rig.states]
        self._advance(times, states, 1)
        return states[:-1], rig.clip(policy(states) + probing)[:-1], states[1:]

    def _advance(self, times: np.ndarray, states: np.ndarray, stride: int) -> None:
        if not np.isfinite(states).all():
            raise LearningError("The state ran away during the experiment. Use a smaller signal.")
        self.time, self.state = float(times[-1]), states[-1]
        self.trace += (Stretch(times[::stride], states[::stride]),)


def usual_signal(task: Task, window: float, rng: np.random.Generator) -> Signal:
    """Random levels, each held for one to four windows, for a trajectory whose signal was left open."""
    ends = window * np.cumsum(rng.integers(1, 5, 997))
    levels = 0.2 * task.scales.push * rng.uniform(-1, 1, (len(ends), len(task.r)))
    return Signal.held(np.append(0, ends[:-1]), levels, period=float(ends[-1]))
