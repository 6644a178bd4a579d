"""Keep an online run inside proved sets, by the loop of Figs. 2 and 3 of Lee, Park and Choi.

Each new policy gets its own invariant set and amplitude before it runs. The old policy is held, with no probing, until
the state is inside that set, and the signal is rescaled to that amplitude. A policy with no such set is not applied.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import sympy as sp

from workbench.certify.budget import Work
from workbench.errors import InputError
from workbench.experiment import Signal
from workbench.experiment.laws import policy_law
from workbench.explore.loop import ProbedLoop
from workbench.explore.peak import peak_bound
from workbench.explore.safety import SafeSet, reproved, safe_set
from workbench.learn.functions import Function
from workbench.learn.recorders import WINDOWS_PER_WEIGHT, Continuing, Decision, Stretch
from workbench.learn.regression import LearningError
from workbench.learn.task import Task
from workbench.learn.windows import Windows
from workbench.model import ClosedLoop, Plant
from workbench.numerics.boxes import spread

Certifier = Callable[[Function, SafeSet | None], SafeSet]

_TIME_BUDGET = Work(2.0)  # for each policy, of which a run has dozens
_SMALL_STEP = 0.01  # a policy that moved less than this share tries the last set first
_NEARLY_AS_GOOD = 0.95  # of the last amplitude: a new search would not gain more than it costs
_SAME_POLICY = 1e-7  # of an input's size, which allows for the rounding of an expression's coefficients
_COMPARED_POINTS = 100
_INSIDE = 1 - 1e-12  # so that rounding cannot take the scaled signal past the amplitude
_LEVELS = 997  # of the usual signal: a prime, so that its repeats do not fall in step with the recordings
_SHORTEST_HOLD = 2  # windows
_LONGEST_HOLD = 60  # windows: a longer one would leave a recording with too few pushes
_SLOW_HOLD = 0.02  # of the horizon, which makes two of the slowest time constants
_LEAST_PUSH = 0.6  # of the amplitude. Pushes of one size would leave a discrete plant's curvature in the input open
_LOOKS = 200  # at the state, in one stretch of holding


def far_reaching_signal(task: Task, window: float, rng: np.random.Generator) -> Signal:
    """For a supervised run whose signal was left open. Only its shape counts, as it is rescaled.

    The proved amplitude is safe for the worst signal, so a quick one would keep the run near rest, where there is
    nothing to learn beyond LQR. So its pushes are nearly full, and their lengths span the loop's time scales.
    """
    longest = np.clip(_SLOW_HOLD * task.scales.horizon / window, 2 * _SHORTEST_HOLD, _LONGEST_HOLD)
    holds = np.exp(rng.uniform(np.log(_SHORTEST_HOLD), np.log(longest), _LEVELS)).round()
    ends = window * np.cumsum(holds)
    shape = (_LEVELS, len(task.r))
    levels = rng.choice([-1, 1], shape) * rng.uniform(_LEAST_PUSH, 1, shape)
    return Signal.held(np.append(0, ends[:-1]), levels, period=float(ends[-1]))


def certifier(plant: Plant, start: np.ndarray) -> Certifier:
    """From a policy and the set in force to that policy's own set. It keeps the model out of the learner's reach."""
    unit = plant.unit
    first: dict[Function, SafeSet] = {}
    points = spread(unit.low, unit.high, _COMPARED_POINTS)

    def inputs(policy: tuple[sp.Expr, ...]) -> np.ndarray:
        return policy_law(plant, policy)(points)

    def certify(policy: Function, earlier: SafeSet | None) -> SafeSet:
        if policy in first:
            return first[policy]
        closed = ClosedLoop(plant, policy.express())
        running = policy(points).clip(unit.input_low, unit.input_high)
        size = abs(running).max(0)
        if not (abs(inputs(closed.policy) - running) <= _SAME_POLICY * size).all():
            return SafeSet(closed, reason="The policy that would run differs from its expression.")
        loop = ProbedLoop(closed)
        if earlier is None:
            return first.setdefault(policy, safe_set(loop, _TIME_BUDGET, start))
        if (abs(inputs(earlier.loop.policy) - running) <= _SMALL_STEP * size).all():
            kept = reproved(loop, earlier, _TIME_BUDGET / 2)
            if kept.amplitude >= _NEARLY_AS_GOOD * earlier.amplitude:
                return kept
        return safe_set(loop, _TIME_BUDGET)

    return certify


class Supervised(Continuing):
    """A continuing trajectory under the supervisor. `decisions` holds one for each policy that it was asked to run."""

    def __init__(
        self, task: Task, state: np.ndarray, signal: Signal, window: float, windows: int | None, certify: Certifier
    ) -> None:
        super().__init__(task, state, signal, window, windows)
        self._certify = certify
        self._shape = signal
        self._running = task.start
        self._safe = certify(task.start, None)
        self._asked: Function | None = None
        if not self._safe.amplitude:
            raise InputError(
                f"The supervisor can prove no probing safe under the starting policy. {self._safe.reason} "
                "Give a better initial_policy, or run without it by setting supervised=False on the learner."
            )

    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        """Where the policy is not applied, the windows come from the last one that was, and show its inputs."""
        with self._supervising(policy, self.windows or WINDOWS_PER_WEIGHT * unknowns, probing):
            return super().record(self._running, unknowns, probing)

    def steps(self, policy: Function, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Likewise for a discrete plant."""
        with self._supervising(policy, count, probing=True):
            return super().steps(self._running, count)

    @contextmanager
    def _supervising(self, policy: Function, windows: int, probing: bool) -> Iterator[None]:
        """Around one recording. Any holding and the recording itself become one stretch of the trace."""
        stretches = len(self.trace)
        if policy is not self._asked:
            self._asked = policy
            self.decisions += (self._decide(policy),)
        if not (probing or self.decisions[-1].applied):
            raise LearningError(f"The supervisor did not apply an update. {self.decisions[-1].reason}")
        if probing:
            self._rescale(self._window * windows)
        yield
        self.trace = (*self.trace[:stretches], Stretch.joined(self.trace[stretches:]))

    def _decide(self, policy: Function) -> Decision:
        began = self.time
        inside = bool(self._safe.holds(self.state))
        if not self._hold_until(self._safe):
            raise LearningError("The policy in force did not bring the state into its proved set. Start nearer rest.")
        safe = self._safe if policy is self._running else self._certify(policy, self._safe)
        if not safe.amplitude:
            reason = safe.reason
        elif self._hold_until(safe):
            self._running = policy
            self._safe = safe
            reason = ""
        else:
            reason = "The old policy did not bring the state into the new set."
        return Decision(self._safe, self._running is policy, reason, self.time - began, inside)

    def _hold_until(self, safe: SafeSet) -> bool:
        """Run the policy in force with no probing, for whole windows, until the state is in the set."""
        rig = self.task.rig
        end = self.time + self.task.scales.horizon
        stride = self._window
        while not safe.holds(self.state):
            if self.time > end:
                return False
            times = self.time + stride * np.arange(_LOOKS + 1)
            seconds = rig.seconds
            states = rig.run(self._running.law, self.state[None], times).states[0, :, : rig.states]
            inside = safe.holds(states)
            count = 1 + (int(inside.argmax()) if inside.any() else _LOOKS)
            rig.seconds = seconds + stride * (count - 1)
            self._advance(times[:count], states[:count], 1)
            stride *= 2
        return True

    def _rescale(self, duration: float) -> None:
        peak = peak_bound(self._shape, self.time + duration, self.time)
        if not np.isfinite(peak):
            raise LearningError("The supervisor cannot bound the signal's formula. Give it as held levels.")
        self.signal = self._shape.scaled(self._safe.amplitude / peak * _INSIDE) if peak else self._shape
