"""Run a discrete learner on one continuing trajectory, in stages between which the plant may change."""

from dataclasses import replace

import numpy as np

from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.learner import Trial
from workbench.learn.loop import Attempt, iterate
from workbench.learn.recorders import Stretch
from workbench.learn.start import check_suits, trajectories
from workbench.learn.survey import Sites, draw
from workbench.learn.task import make_task
from workbench.model import Problem

_RENEWALS = 4  # in one length of the window


class Online:
    """The learner works on its smallest basis, since the data stay near rest. It never stops for having converged."""

    def __init__(self, problem: Problem, learner: DiscreteLearner, seed: int) -> None:
        if learner.batch:
            raise InputError("Online learning gathers its own transitions. Leave out batch.")
        problem, rng = learner.posed(problem), np.random.default_rng(seed)
        check_suits(problem, learner)
        self.task = task = make_task(problem, learner.needs)
        features = task.features(learner.degrees(task)[0])
        window = learner.transitions or max(learner.site_count(features), learner.renew or 0)
        self.learner = replace(learner, transitions=window, renew=learner.renew or window // _RENEWALS)
        self._recorder = trajectories(problem, task, learner, rng)()
        sites = Sites.at(draw(task.low, task.high, 400, rng))
        self._trial, self._policy = Trial(task, features, sites, self._recorder, rng), task.start

    @property
    def trace(self) -> tuple[Stretch, ...]:
        """The trajectory so far."""
        return self._recorder.trace

    def go_on(self, rig: Rig, updates: int) -> Attempt:
        """Make this many more updates on a rig. The attempt has a `failure` only if an update could not be made."""
        self._trial.task = self._recorder.task = replace(self.task, rig=rig)
        attempt = iterate(replace(self.learner, iterations=updates, tolerance=1e300), self._trial, self._policy)
        if attempt.iterations:
            self._policy = attempt.last.policy
        return replace(attempt, failure=None) if len(attempt.iterations) == updates else attempt
