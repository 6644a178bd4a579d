"""The one iteration loop."""

from dataclasses import dataclass, replace

import numpy as np

from workbench import progress
from workbench.codegen import Law
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Learner, Trial, Update
from workbench.learn.recorders import Decision, Stretch
from workbench.learn.regression import LearningError
from workbench.learn.survey import Score

MAX_ITERATIONS = 80
_NEGLIGIBLE = 1e-3  # a change this far below the fit's own residual has converged
_EXACT = 1e-9
_KEPT, _COMPARED = 1500, 128  # points of the data to keep for the report, and to measure the change on


@dataclass(frozen=True)
class Iteration:
    """One update, the relative change that it made, and the plant time that it used."""

    update: Update
    change: float
    plant_seconds: float


@dataclass(frozen=True)
class Attempt:
    """A run of the loop on one basis. `failure` says why it did not converge, and `score` how its last policy did."""

    features: Features
    iterations: tuple[Iteration, ...]
    failure: str | None
    trace: tuple[Stretch, ...] = ()
    decisions: tuple[Decision, ...] = ()
    score: Score | None = None
    radius: float = 1.0  # how far the data were pulled toward rest, where 1 is not at all
    start: Function | None = None

    @property
    def policies(self) -> list[Function]:
        """The policy that it began with, and then that of each iteration."""
        return [*filter(None, [self.start]), *(iteration.update.policy for iteration in self.iterations)]

    @property
    def last(self) -> Update:
        """The final update."""
        return self.iterations[-1].update

    @property
    def residual(self) -> float:
        """The share of the cost that the last fit left unexplained, or infinity unless it converged on the domain."""
        return np.inf if self.failure or self.radius < 1 else self.last.fit.residual

    @property
    def exact(self) -> bool:
        """Whether the basis holds the solution, as far as the data can tell."""
        return self.residual < _EXACT


def iterate(learner: Learner, trial: Trial, policy: Function) -> Attempt:
    """Step until policy and value stop changing. Steps that swing back and forth are damped.

    Under a supervisor they are not, since a damped policy has no expression to prove anything about.
    """
    history: list[Iteration] = []
    start, earlier, share = policy, policy, 1.0
    basis = learner.basis(trial.task, trial.features)
    failure = None
    for count in range(1, (learner.iterations or MAX_ITERATIONS) + 1):
        progress.report(f"learning with {learner.label}: {basis}, iteration {count}")
        began = trial.data_seconds
        try:
            with np.errstate(all="ignore"):
                update = learner.step(trial, policy)
        except LearningError as error:
            failure = str(error)
            break
        kept, points = (update.points[:: 1 + len(update.points) // most].copy() for most in (_KEPT, _COMPARED))
        before, after = policy(points), update.policy(points)
        change = _relative(after, before, 1e-6 * trial.task.scales.push * abs(points).max())
        if history:
            change = max(change, _relative(update.value(points), history[-1].update.value(points)))
        change = change if update.change is None else update.change
        stalling = (
            count > 4 and not trial.recorder.decisions and change > max(0.7 * history[-1].change, learner.tolerance)
        )
        if stalling and np.vdot(after - before, before - earlier(points)) < 0:
            share = max(share / 2, 0.125)
        history.append(Iteration(replace(update, points=kept), change, trial.data_seconds - began))
        settled = update.final and change <= max(learner.tolerance, _NEGLIGIBLE * update.fit.residual)
        failure = (
            None if settled else f"It did not converge: the change was still {change:.1g} after {count} iterations."
        )
        if learner.iterations is None and (settled or _is_stuck(history)):
            break
        earlier, policy = policy, _toward(policy, update.policy, share)
    return Attempt(trial.features, tuple(history), failure, trial.recorder.trace, trial.recorder.decisions, start=start)


def _relative(new: np.ndarray, old: np.ndarray, floor: np.ndarray | float = 0.0) -> float:
    with np.errstate(all="ignore"):
        change = np.linalg.norm(new - old) / (np.linalg.norm(abs(new) + floor) + 1e-300)
    return float(np.nan_to_num(change, nan=np.inf, posinf=np.inf))


def _is_stuck(history: list[Iteration]) -> bool:
    """Whether a dozen more iterations have failed to halve the change."""
    changes = [iteration.change for iteration in history if iteration.update.final]
    return len(changes) > 20 and min(changes[-12:]) > 0.5 * min(changes[:-12])


def _toward(old: Function, new: Function, share: float) -> Function:
    if share == 1 or old.law.function is not new.law.function:
        return new
    return replace(new, law=Law(new.law.function, old.law.weights + share * (new.law.weights - old.law.weights)))
