"""The two ways to gather windows on the rig: restarting it at many points, or following one continuing trajectory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sparse

from workbench.codegen import Status
from workbench.experiment import Signal
from workbench.explore.safety import SafeSet
from workbench.learn.equations import Regression
from workbench.learn.functions import Function
from workbench.learn.regression import LearningError
from workbench.learn.sites import Sites
from workbench.learn.task import Task
from workbench.learn.windows import NODES, Windows, by_piece, sample_times
from workbench.model.limits import check_size

_PIECE = 0.08  # the longest smooth piece, in units of the plant's quickest time constant
_CONTRAST = 5.0  # how much more the difference of two opposite pushes counts than their sum
_TOLERANCE = 1e-14  # the regressor's condition number multiplies any error of the data
_JUMP_TOLERANCE = 1e-10  # a tighter one would need steps across a jump that are shorter than rounding
_STEPS_PER_SAMPLE = 100  # a smooth run takes one, and a kink a few dozen
_MAX_PIECES = 500_000  # about a gigabyte of basis values
_SHORT_WINDOW = 0.03  # in the same units as _PIECE: a restart's window stays near its site
WINDOWS_PER_WEIGHT = 10  # along one trajectory, whose neighbouring windows say much the same
_ON_BORDER = 1e-9  # of a window: a switch of the signal this near to a border is on it
_TRACE_STRIDE = len(NODES) - 1  # the trace keeps the ends of the pieces
_RUNAWAY = 10.0  # times the unit box's diagonal, for an online run of a discrete plant

# The usual signal: a fifth of a full push, so that the state stays well inside the domain, and a prime number of
# levels, so that its repeats do not fall in step with the recordings.
_USUAL_AMPLITUDE = 0.2
_USUAL_LEVELS = 997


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
    """What gathers the data of one trial.

    Attributes:
        equations: on data that were recorded beforehand, for a learner that can take them in place of its own.
        trace, decisions: the trajectory so far, if it follows one, and what its supervisor did.
    """

    equations: Regression | None = None
    trace: tuple[Stretch, ...] = ()
    decisions: tuple[Decision, ...] = ()

    @abstractmethod
    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        """Run the policy, with or without probing, for enough windows to determine this many weights."""

    def steps(self, policy: Function, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Probe a discrete plant for this many steps of one run: their states, applied inputs and next states."""
        raise LearningError("These data do not come from an online run. Leave out renew, signal and initial_state.")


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
        self._task = task
        self._sites = sites
        window = window or _SHORT_WINDOW / task.scales.rate
        self._edges = _subdivided(np.array([0, window]), task, 2 * len(sites.points))
        self._pushes = sites.pushes(task, rng)

    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        rig = self._task.rig
        points = self._sites.points
        edges = self._edges
        pushes = np.stack([self._pushes, -self._pushes] if probing else [0 * self._pushes])
        starts = np.tile(points, (len(pushes), 1))
        pushed = pushes.reshape(-1, 1, rig.inputs)
        states = self._run(policy, starts, pushed)
        good = np.isfinite(states).reshape(len(pushes), len(points), -1).all((0, 2))
        if good.mean() < 0.5:
            raise LearningError(
                "The state ran away within one window. Use shorter windows or a better starting policy."
            )
        kept = np.tile(good, len(pushes))
        mu = by_piece(policy(states[kept]))
        inputs = rig.clip(mu + pushed[kept, None])
        window = np.repeat(np.arange(kept.sum()), len(edges) - 1)
        windows = Windows.of_pieces(by_piece(states[kept]), inputs, np.tile(np.diff(edges), kept.sum()), window)
        pairing = [[1, 1], [_CONTRAST, -_CONTRAST]] if probing else [[1.0]]
        mixing = sparse.kron(pairing, sparse.diags_array(self._sites.weights[good]))
        return windows.under(policy, mu).mixed(mixing, np.tile(self._sites.emphasis[good], len(pushes)))

    def _run(self, policy: Function, starts: np.ndarray, pushes: np.ndarray) -> np.ndarray:
        """The states at the samples. Runs that rounding keeps from the full accuracy are repeated with less."""
        rig = self._task.rig
        times = sample_times(self._edges)
        steps = _STEPS_PER_SAMPLE * len(times)
        flow = rig.run(policy.law, starts, times, pushes=pushes, tolerance=_TOLERANCE, max_steps=steps)
        states = flow.states
        if (rough := flow.status == Status.STALLED).any():
            states[rough] = rig.run(
                policy.law, starts[rough], times, pushes=pushes[rough], tolerance=_JUMP_TOLERANCE, max_steps=steps
            ).states
        return states[..., : rig.states]


class Continuing(Recorder):
    """One trajectory that goes on from each recording to the next, as in Lee, Park and Choi."""

    def __init__(self, task: Task, state: np.ndarray, signal: Signal, window: float, windows: int | None) -> None:
        self.task = task
        self.state = state
        self.signal = signal
        self.windows = windows
        self.time = 0.0
        self._window = window

    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        rig = self.task.rig
        signal = self.signal if probing else None
        borders = self.time + self._window * np.arange((self.windows or WINDOWS_PER_WEIGHT * unknowns) + 1)
        breaks = signal.breaks(borders[0], borders[-1]) if signal else np.zeros(0)
        share = (breaks - self.time) / self._window
        jumps = signal.jumps(borders[0], borders[-1]) if signal else np.zeros(0)
        corners = np.concatenate([borders, breaks[abs(share - share.round()) > _ON_BORDER], jumps])
        edges = _subdivided(np.unique(corners), self.task, 1)
        tolerance = _JUMP_TOLERANCE if len(jumps) else _TOLERANCE
        times = sample_times(edges)
        middles = (edges[:-1] + edges[1:]) / 2
        states = rig.run(policy.law, self.state[None], times, signal, tolerance=tolerance).states[..., : rig.states]
        self._advance(times, states[0], _TRACE_STRIDE)
        asked = mu = by_piece(policy(states))
        if signal:
            formulas = signal.law(times[:1, None]) if signal.is_held else by_piece(signal.law(times[None, :, None]))
            asked = mu + formulas + signal.level(middles)[:, None]
        window = np.searchsorted(borders, middles) - 1
        return Windows.of_pieces(by_piece(states), rig.clip(asked), np.diff(edges), window).under(policy, mu)

    def steps(self, policy: Function, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rig = self.task.rig
        times = self.time + self._window * np.arange(count + 1)
        probing = self.signal.at_steps(times, self._window)
        pushes = np.roll(probing, 1, axis=0)[None]
        escape = _RUNAWAY * np.sqrt(rig.states)
        states = rig.run(policy.law, self.state[None], times, pushes=pushes, escape=escape).states[0, :, : rig.states]
        self._advance(times, states, 1)
        return states[:-1], rig.clip(policy(states) + probing)[:-1], states[1:]

    def _advance(self, times: np.ndarray, states: np.ndarray, stride: int) -> None:
        if not np.isfinite(states).all():
            raise LearningError("The state ran away during the experiment. Use a smaller signal.")
        self.time = float(times[-1])
        self.state = states[-1]
        self.trace += (Stretch(times[::stride], states[::stride]),)


def usual_signal(task: Task, window: float, rng: np.random.Generator) -> Signal:
    """Random levels, each held for one to four windows, for a trajectory whose signal was left open."""
    ends = window * np.cumsum(rng.integers(1, 5, _USUAL_LEVELS))
    levels = _USUAL_AMPLITUDE * task.scales.push * rng.uniform(-1, 1, (len(ends), len(task.r)))
    return Signal.held(np.append(0, ends[:-1]), levels, period=float(ends[-1]))
