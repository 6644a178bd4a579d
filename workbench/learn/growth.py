"""Grow a model-free learner's region step by step, along its own trajectories from the required starts.

Iterating on one set of data fails where the first policy is far from the best: later policies leave the data, and
their values are then fitted to nothing. So each step here has new data around the present policy's paths, and goes
only as far toward the improved policy as pays in closed loop.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from workbench.learn.functions import Features, Function
from workbench.learn.judge import Judge
from workbench.learn.regression import LearningError
from workbench.learn.task import Task
from workbench.learn.trial import Trial, Update

if TYPE_CHECKING:
    from workbench.learn.learner import Iterative

_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1)
_LEAST_SAVING = 0.005  # a step that saves less has stalled
_STALLS = 3  # in a row, as each step's data are random and the next may do better
_MORE_LOST = 12  # judged starts that a step may lose: few enough for a hand-over to win back


class Growth:
    """Takes a learner's place in the loop. It has converged when several steps in a row save next to nothing.

    Args:
        renewed: gives a trial with new data, around the paths of a policy.
    """

    iterations: int | None = None

    def __init__(self, learner: Iterative, judge: Judge, renewed: Callable[[Function], Trial]) -> None:
        self.label = learner.label
        self.tolerance = learner.tolerance
        self._learner = learner
        self._judge = judge
        self._renewed = renewed
        self._stalls = 0
        self._has_moved = False

    def basis(self, task: Task, features: Features) -> str:
        """What its value and policy are made of, for people."""
        return f"{self._learner.basis(task, features)}, grown from the required starts"

    def step(self, trial: Trial, policy: Function) -> Update:
        """One step of the learner on new data, cut short or dropped unless it pays."""
        with trial.judging():
            policy, score = trial.memory.get("present") or (policy, self._judge.score(policy))
            fresh = self._renewed(policy) if trial.memory else trial
        weights = trial.once("weights", lambda: _actor_weights(trial, policy))
        update = self._learner.step(replace(fresh, memory={}), policy)
        saving = length = 0.0
        for tried in _STEP_LENGTHS:
            proposal = trial.features.policy(weights + tried * (update.policy.weights - weights))
            with trial.judging():
                new = self._judge.score(proposal)
            if new.saving_over(score) > 0 and new.lost <= score.lost + _MORE_LOST:
                saving = min(new.saving_over(score), 1.0)
                length = tried
                trial.memory.update(present=(proposal, new), weights=proposal.weights)
                policy = proposal
                self._has_moved = True
                break
        self._stalls = self._stalls + 1 if saving < _LEAST_SAVING else 0
        finished = self._stalls >= _STALLS
        if finished and not self._has_moved:
            raise LearningError("No step along its own trajectories lowered the cost.")
        change = 0.0 if finished else max(saving, _LEAST_SAVING)
        return replace(update, policy=policy, final=finished, change=change, notes={"step length": length})


def _actor_weights(trial: Trial, policy: Function) -> np.ndarray:
    """Weights that imitate a policy on another basis, where its inputs are within their limits."""
    features = trial.features
    rig = trial.task.rig
    points = trial.sites.points
    inputs = policy(points)
    free = ((inputs > rig.input_low) & (inputs < rig.input_high)).all(1)
    rows = 1 / np.linalg.norm(points[free], axis=1, keepdims=True)
    psi = rows * features.psi(points[free])
    pull = rows * inputs[free] @ trial.task.r
    weights = np.zeros(features.psi.size)
    for j in np.unique(features.owner):
        own = features.owner == j
        sizes = np.linalg.norm(psi[:, own], axis=0) + np.finfo(float).tiny
        weights[own] = np.linalg.lstsq(psi[:, own] / sizes, pull[:, j])[0] / sizes
    return weights
