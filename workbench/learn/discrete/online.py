"""Run a discrete learner on one continuing trajectory, in stages between which the plant may change."""

from dataclasses import replace

import numpy as np

from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.loop import Attempt, iterate
from workbench.learn.recorders import Decision, Stretch
from workbench.learn.sources import OnlineSource
from workbench.learn.supervisor import Supervised, certifier
from workbench.learn.task import make_task
from workbench.model import Plant, Problem

_RENEWALS = 4  # in one length of the window


class Online:
    """The learner works on its smallest basis, since the data stay near rest. It never stops for having converged.

    A supervisor proves its sets on `covering`, a plant whose ranges hold every stage's parameters. If it can prove none
    under the starting policy, the run has no supervisor, and `unsupervised` says why.
    """

    def __init__(self, problem: Problem, learner: DiscreteLearner, seed: int, covering: Plant | None) -> None:
        if learner.batch:
            raise InputError("Online learning gathers its own transitions. Leave out batch.")
        problem = learner.posed(problem)
        learner.check_suits(problem)
        self.task = task = make_task(problem, learner.needs)
        degree = learner.degrees(task)[0]
        window = learner.transitions or max(learner.site_count(task.features(degree)), learner.renew or 0)
        self.learner = replace(learner, transitions=window, renew=learner.renew or window // _RENEWALS)
        source = OnlineSource(problem, task, replace(self.learner, supervised=False), np.random.default_rng(seed))
        self._recorder = run = source.recorder()
        self.unsupervised = ""
        if covering:
            certify = certifier(covering, run.state)
            first = certify(task.start, None)
            if first.amplitude:
                self._recorder = Supervised(task, run.state, run.signal, covering.time.tick, None, certify)
            else:
                self.unsupervised = first.reason
        self._trial = replace(source.trial_within(1.0, degree, None), recorder=self._recorder)
        self._policy = task.start

    @property
    def trace(self) -> tuple[Stretch, ...]:
        """The trajectory so far."""
        return self._recorder.trace

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What the supervisor has done so far."""
        return self._recorder.decisions

    def go_on(self, rig: Rig, updates: int) -> Attempt:
        """Make this many more updates on a rig. The attempt has a `failure` only if an update could not be made."""
        self._trial.task = self._recorder.task = replace(self.task, rig=rig)
        attempt = iterate(
            replace(self.learner, iterations=updates, tolerance=np.finfo(float).max), self._trial, self._policy
        )
        if attempt.iterations:
            self._policy = attempt.last.policy
        return replace(attempt, failure=None) if len(attempt.iterations) == updates else attempt
