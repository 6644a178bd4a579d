"""The two sources of data on the simulated rig: restarting it all over the domain, and following one online run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from workbench import progress
from workbench.experiment import Signal
from workbench.experiment.arrays import read_states
from workbench.learn.blend import Blend, Trusted
from workbench.learn.functions import Function
from workbench.learn.judge import NO_LOSS, Judge, Score
from workbench.learn.loop import Attempt
from workbench.learn.recorders import Continuing, Recorder, Restarts, usual_signal
from workbench.learn.sites import Sites, draw, find_sites
from workbench.learn.source import Source
from workbench.learn.supervisor import Supervised, certifier, far_reaching_signal
from workbench.learn.task import Task, instability
from workbench.learn.trial import Trial
from workbench.model import Problem

if TYPE_CHECKING:
    from workbench.learn.learner import Iterative

_WORTH_GOING_ON = 1e-3  # the saving for which the next degree is tried. Beyond _MODEST_DEGREE it must be more.
_MODEST_DEGREE = 8
_AIMED_SHARE = 0.5  # of the sites, which lie around the paths from the required starts

_GOOD_FIT = 1e-3  # a residual below which a richer basis is of use only if it is exact
_FAIR_FIT = 1e-2  # below this, one degree that saves nothing ends the search
_PATIENCE_WITH_POOR_FITS = 3  # their cost is erratic from one degree to the next
_SHARPENING = 3.0  # a residual that falls by this factor with one degree may be about to vanish
_CHEAP_BASIS = 100  # value weights, up to which that hope is worth a degree

_WORK = 4e9  # iterations times the cube of the number of weights: about five seconds
_WORK_FOR_SECOND_BASIS = 5 * _WORK  # as the first gives little more than LQR
_USUAL_ITERATIONS = 10
_EXTRAPOLATIONS = (1, 2, 3)  # times the box of a run's data: an accurate fit holds some way beyond it
_COVERED = (1e-3, 0.5)  # the radius of data that did not speak for the domain: never none, and never all of it
_ONLINE_WINDOW = 0.5  # in units of the quickest time constant


class RigSource(Source):
    """Data from restarts where the best policy so far works. Policies are judged by their cost in closed loop.

    The judge's reference is the starting policy or, if that does not stabilise the plant, the first one that does.
    """

    def __init__(self, problem: Problem, task: Task, learner: Iterative, rng: np.random.Generator) -> None:
        self.task = task
        self.learner = learner
        self.rng = rng
        self._problem = problem
        self._best: Attempt | None = None
        self._work = 0.0
        self._idle = 0
        self.judge: Judge | None = None

    def judge_by_start(self) -> bool:
        """Make the starting policy the reference, if it stabilises the plant."""
        progress.report("running the starting policy")
        if not instability(self._problem):
            self._judge_by(self.task.start)
        return self.judge is not None

    def _judge_by(self, reference: Function) -> None:
        judge = Judge(self.task, reference, self.rng)
        self.judge = judge if judge.usable else None

    def trial(self, degree: int | None, best: Attempt | None) -> Trial | None:
        degrees = self.learner.degrees(self.task)
        position = degrees.index(degree)
        allowed = _WORK if position > 1 else _WORK_FOR_SECOND_BASIS
        # A large basis takes seconds to build, which is spared where the one before it is already too large.
        for each in degrees[position - 1 : position + 1] if position else ():
            if self._work + _USUAL_ITERATIONS * self.task.features(each).size ** 3 > allowed:
                return None
        return self.trial_within(1.0, degree, best)

    def trial_within(self, radius: float, degree: int | None, best: Attempt | None) -> Trial:
        """With the data pulled toward rest, to `radius` times where the best policy works."""
        trial = self.trial_under(degree, best.policy if best else self.task.start, radius)
        return replace(trial, value=best.last.value if best else None)

    def trial_under(self, degree: int | None, policy: Function, radius: float = 1.0) -> Trial:
        """With the data where this policy works."""
        features = self.task.features(degree)
        sites = self._sites(policy, self.learner.site_count(features), radius)
        return Trial(self.task, features, sites, self._recorder(sites), self.rng, start=policy)

    def _sites(self, policy: Function, count: int, radius: float) -> Sites:
        aimed = _AIMED_SHARE if self.task.required and radius == 1 else 0.0
        return find_sites(self.task, policy, count, self.rng, radius, aimed)

    def _recorder(self, sites: Sites) -> Recorder:
        return Restarts(self.task, sites, self.rng, self.learner.window)

    def judged(self, attempt: Attempt, trial: Trial) -> Attempt:
        self._work += len(attempt.iterations) * attempt.features.size**3
        needless = attempt.radius == 1 and self._fits_within(_GOOD_FIT, self._best) and not attempt.exact
        if needless or not attempt.iterations:
            return attempt
        if self.judge and attempt.policy is self.judge.reference:
            return replace(attempt, score=self.judge.par)
        progress.report("judging the policy on fresh starts")
        if self.judge is None:
            self._judge_by(attempt.last.policy)
        return replace(attempt, score=self.judge.score(attempt.last.policy)) if self.judge else attempt

    def improves(self, attempt: Attempt, best: Attempt | None) -> bool:
        """The best need not have converged, and may lose a few starts: it only has to lead the way."""
        standard = self._score_of(best)
        saving = attempt.score.saving_over(standard) if attempt.score and standard else -np.inf
        paid = saving > _WORTH_GOING_ON * max(1, attempt.degree / _MODEST_DEGREE)
        self._idle = 0 if paid else self._idle + 1
        if saving >= -NO_LOSS:
            self._best = attempt
        return self._best is attempt

    def goes_on(self, attempts: Sequence[Attempt], best: Attempt | None) -> bool:
        last = attempts[-1]
        if not last.iterations or last.exact or (last.failure and self._fits_within(_GOOD_FIT, best)):
            return False
        earlier = attempts[-2].residual if len(attempts) > 1 else np.inf
        cheap = earlier == np.inf or (last.features.phi.size < _CHEAP_BASIS and last.degree < _MODEST_DEGREE)
        if cheap and last.residual < earlier / _SHARPENING:
            self._idle = 0
        return self._idle < (1 if self._fits_within(_FAIR_FIT, last) else _PATIENCE_WITH_POOR_FITS)

    def _score_of(self, attempt: Attempt | None) -> Score | None:
        if attempt is None:
            return self.judge.par if self.judge else None
        return attempt.score

    def _fits_within(self, residual: float, attempt: Attempt | None) -> bool:
        """Whether an attempt fits its data this well. That says little while the best misses required starts."""
        standard = self._score_of(self._best)
        return attempt is not None and attempt.residual < residual and not (standard and standard.missed)


class OnlineSource(RigSource):
    """Data from one continuing trajectory for each basis, from the learner's `initial_state` under its `signal`."""

    def __init__(self, problem: Problem, task: Task, learner: Iterative, rng: np.random.Generator) -> None:
        super().__init__(problem, task, learner, rng)
        plant = problem.plant
        state = plant.x_rest if learner.initial_state is None else learner.initial_state
        self._state = plant.unit.points(read_states(plant, state, "initial_state")[0])
        self._signal = None if learner.signal is None else Signal.read(plant, learner.signal, "signal")
        self._window = learner.window or plant.time.whole_steps(_ONLINE_WINDOW / task.scales.rate, up=True)
        self._certify = certifier(plant, self._state)

    def _sites(self, policy: Function, count: int, radius: float) -> Sites:
        return Sites.at(draw(self.task.low, self.task.high, count, self.rng))

    def _recorder(self, sites: Sites) -> Recorder:
        return self.recorder()

    def judged(self, attempt: Attempt, trial: Trial) -> Attempt:
        """One run covers only part of the domain. A policy that strays beyond it is judged with a hand-over there."""
        attempt = super().judged(attempt, trial)
        if attempt.failure or not (self.judge and attempt.score) or attempt.score.no_worse:
            return attempt
        data = attempt.last.points
        blend = Blend(self.task, attempt.last.policy)
        par = self.judge.par
        low = np.minimum(data.min(0), 0)
        high = np.maximum(data.max(0), 0)
        boxes = [Trusted(factor * low, factor * high) for factor in _EXTRAPOLATIONS]
        scored = [(self.judge.score(blend.on(box)), box) for box in boxes]
        score, trusted = max(scored, key=lambda pair: (pair[0].no_worse, pair[0].saving_over(par)))
        if score.saving_over(attempt.score) <= 0:
            return attempt
        covered = min((high / self.task.high).min(), (low / self.task.low).min())
        return replace(attempt, score=score, radius=float(np.clip(covered, *_COVERED)), trusted=trusted)

    def recorder(self) -> Continuing:
        """A new run from the initial state."""
        usual = far_reaching_signal if self.learner.supervised else usual_signal
        signal = self._signal or usual(self.task, self._window, self.rng)
        run = self.task, self._state, signal, self._window, self.learner.windows
        return Supervised(*run, self._certify) if self.learner.supervised else Continuing(*run)
