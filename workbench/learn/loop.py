"""The one iteration loop."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from workbench import deadline, progress
from workbench.codegen import Law
from workbench.learn.blend import Trusted
from workbench.learn.functions import Features, Function
from workbench.learn.judge import Score
from workbench.learn.recorders import Decision, Stretch
from workbench.learn.regression import LearningError
from workbench.learn.task import Task
from workbench.learn.trial import Trial, Update

MAX_ITERATIONS = 80
_NEGLIGIBLE = 1e-3  # a change this far below the fit's own residual has converged
_EXACT = 1e-9  # a residual that the integrator's error alone explains
_UNMOVED = 1e-5  # a relative change of the policy that moves its cost by less than the judge can tell
_KEPT_POINTS = 1500  # of each step's data, enough for the report to show what they covered
_COMPARED_POINTS = 128  # on which the change is measured, which needs only one digit
_SMALLEST_INPUT = 1e-6  # as a share of a push: a policy that is truly zero would never converge in relative terms

# Policy iteration is Newton's method, so it contracts fast after a few steps. One that instead swings back and forth
# between two fits has its steps halved, down to a share that still converges within MAX_ITERATIONS.
_UNDAMPED_STEPS = 4
_SLOW_CONTRACTION = 0.7
_SHORTEST_STEP = 1 / 8

# The loop gives up once this many more steps, after a first few, have failed to halve the change.
_FIRST_STEPS = 8
_STUCK_STEPS = 12


class Stepper(Protocol):
    """What the loop asks of a learner. `Iterative` describes each part."""

    @property
    def label(self) -> str: ...
    @property
    def iterations(self) -> int | None: ...
    @property
    def tolerance(self) -> float: ...
    def basis(self, task: Task, features: Features) -> str: ...
    def step(self, trial: Trial, policy: Function) -> Update: ...


@dataclass(frozen=True)
class Iteration:
    """One update, the relative change that it made, and the plant time that it used."""

    update: Update
    change: float
    plant_seconds: float


@dataclass(frozen=True, eq=False)
class Attempt:
    """A run of the loop on one basis.

    Attributes:
        start: the policy that it began with.
        basis: what its value and policy are made of, for people.
        failure: why it did not converge, or None.
        radius: how far the data were pulled toward rest, where 1 is not at all.
        trace, decisions: of an online run, the trajectory and what its supervisor did.
        score: how its last policy did in closed loop, if it was tried.
        trusted: where its policy acted alone for that score, if it needed a hand-over.
        evidence: whatever else the source of data found out about it.
    """

    features: Features
    start: Function
    basis: str
    iterations: tuple[Iteration, ...]
    failure: str | None
    radius: float = 1.0
    trace: tuple[Stretch, ...] = ()
    decisions: tuple[Decision, ...] = ()
    score: Score | None = None
    trusted: Trusted | None = None
    evidence: Any = None

    @property
    def policies(self) -> list[Function]:
        """The policy that it began with, and then that of each iteration."""
        return [self.start, *(iteration.update.policy for iteration in self.iterations)]

    @property
    def degree(self) -> int:
        """Of its value basis, or zero for a declared one."""
        return self.features.bases.degree or 0

    @property
    def last(self) -> Update:
        """The final update."""
        return self.iterations[-1].update

    @property
    def policy(self) -> Function:
        """The one to go on from. A fit that only confirms its start, as a quadratic one does LQR, compiles no loop."""
        confirms = len(self.iterations) == 1 and self.iterations[0].change < _UNMOVED and not self.exact
        return self.start if confirms else self.last.policy

    @property
    def residual(self) -> float:
        """The share of the cost that the last fit left unexplained, or infinity unless it converged on the domain."""
        return np.inf if self.failure or self.radius < 1 else self.last.fit.residual

    @property
    def exact(self) -> bool:
        """Whether the basis holds the solution, as far as the data can tell."""
        return self.residual < _EXACT

    @property
    def plant_seconds(self) -> float:
        """Plant time in its data."""
        return sum(iteration.plant_seconds for iteration in self.iterations)


def iterate(learner: Stepper, trial: Trial, start: Function) -> Attempt:
    """Step until policy and value stop changing."""
    basis = learner.basis(trial.task, trial.features)
    history: list[Iteration] = []
    earlier = policy = start
    step_length = 1.0
    failure = None
    for count in range(1, (learner.iterations or MAX_ITERATIONS) + 1):
        if history and deadline.passed():
            failure = f"The time limit ran out after {len(history)} iterations."
            break
        progress.report(f"learning with {learner.label}: {basis}, iteration {count}")
        began = trial.data_seconds
        try:
            with np.errstate(all="ignore"):
                update = learner.step(trial, policy)
        except LearningError as error:
            failure = str(error)
            break
        points = _thinned(update.points, _COMPARED_POINTS)
        change = _change(trial, update, policy, history, points)
        kept = replace(update, points=_thinned(update.points, _KEPT_POINTS))
        history.append(Iteration(kept, change, trial.data_seconds - began))
        settled = update.final and change <= max(learner.tolerance, _NEGLIGIBLE * update.fit.residual)
        failure = f"It did not converge: the change was still {change:.1g} after {count} iterations."
        if settled:
            failure = None
        if learner.iterations is None and (settled or _is_stuck(history, points)):
            break
        # A damped policy has no expression for a supervisor to prove anything about.
        if not (settled or trial.recorder.decisions) and _swings(history, [earlier, policy, update.policy], points):
            step_length = max(step_length / 2, _SHORTEST_STEP)
        earlier = policy
        policy = _toward(policy, update.policy, step_length)
    recorder = trial.recorder
    return Attempt(
        trial.features, start, basis, tuple(history), failure, trial.sites.radius, recorder.trace, recorder.decisions
    )


def _thinned(points: np.ndarray, most: int) -> np.ndarray:
    return points[:: 1 + len(points) // most].copy()


def _change(trial: Trial, update: Update, policy: Function, history: list[Iteration], points: np.ndarray) -> float:
    """The larger of the relative changes of policy and value, unless the learner has its own measure."""
    if update.change is not None:
        return update.change
    floor = _SMALLEST_INPUT * trial.task.scales.push * abs(points).max()
    change = _relative(update.policy(points), policy(points), floor)
    if history:
        change = max(change, _relative(update.value(points), history[-1].update.value(points)))
    return change


def _relative(new: np.ndarray, old: np.ndarray, floor: np.ndarray | float = 0.0) -> float:
    with np.errstate(all="ignore"):
        change = np.linalg.norm(new - old) / (np.linalg.norm(abs(new) + floor) + np.finfo(float).tiny)
    return float(change) if np.isfinite(change) else np.inf


def _swings(history: list[Iteration], policies: list[Function], points: np.ndarray) -> bool:
    """Whether the change has stopped contracting, and the last of three policies turns back toward the first."""
    if len(history) <= _UNDAMPED_STEPS or history[-1].change <= _SLOW_CONTRACTION * history[-2].change:
        return False
    first, second, third = (policy(points) for policy in policies)
    return bool(np.vdot(third - second, second - first) < 0)


def _is_stuck(history: list[Iteration], points: np.ndarray) -> bool:
    """From a poor start each step only halves the gain, so a large change is still progress while the value falls."""
    changes = [iteration.change for iteration in history if iteration.update.final]
    if len(changes) <= _FIRST_STEPS + _STUCK_STEPS:
        return False
    if min(changes[-_STUCK_STEPS:]) <= min(changes[:-_STUCK_STEPS]) / 2:
        return False
    values = np.array([iteration.update.value(points).mean() for iteration in history[-_STUCK_STEPS:]])
    return not ((np.diff(values) < 0).all() and values[-1] > 0)


def _toward(old: Function, new: Function, share: float) -> Function:
    """A share of the way from one policy to the next, if they have the same form."""
    if share == 1 or old.law.function is not new.law.function:
        return new
    weights = old.law.weights + share * (new.law.weights - old.law.weights)
    return replace(new, law=Law(new.law.function, weights))
