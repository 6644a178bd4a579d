"""Run the loop on bases of rising degree, and keep the policy that does best in closed loop."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from workbench import progress
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn.functions import Function
from workbench.learn.learner import Learner, Trial
from workbench.learn.loop import Attempt, iterate
from workbench.learn.recorders import Recorder, Restarts
from workbench.learn.result import Learning
from workbench.learn.start import check_suits, instability, trajectories
from workbench.learn.survey import Judge, Score, Sites, draw, find_sites
from workbench.learn.task import Task, make_task
from workbench.model import Problem
from workbench.symbolic.bases import LINEAR

_SAME_COST = 2e-4  # a richer basis must save this share of the cost, more at high degrees, or else fit far better
_WORTH_GOING_ON = 1e-3
_GOOD_FIT = 1e-3
_CHEAP_BASIS = 100
_WORK = 4e9  # iterations times the cube of the number of weights: about five seconds


def learn(problem: Problem, learner: Learner, seed: int = 0, rig: Rig | None = None) -> Learning:
    """Learn on a simulated rig. The policy is never worse than the starting one on the judged starts."""
    began, problem = perf_counter(), learner.posed(problem)
    check_suits(problem, learner)
    search = _Search(problem, learner, make_task(problem, learner.needs, rig), np.random.default_rng(seed))
    task, clock = search.task, search.clock
    degrees = learner.degrees(task)
    if not (judged_by_start := search.judge is not None):
        search.attempt(degrees[0], 0.1)
    search.climb(degrees)
    plainest = LINEAR if degrees[0] == 2 and not problem.policy_basis else degrees[0]
    nearer_rest = [] if search.is_online else [(degrees[0], 0.3), (degrees[0], 0.05), (plainest, 0.001)]
    for degree, radius in nearer_rest:
        if search.best is None or search.best.failure:
            search.attempt(degree, radius)
    chosen, policy, failure = search.outcome()
    data = sum(iteration.plant_seconds for attempt in search.attempts for iteration in attempt.iterations)
    return Learning(
        learner=learner,
        task=task,
        policy=policy,
        value=chosen.last.value if chosen else None,
        failure=failure,
        attempts=tuple(search.attempts),
        chosen=chosen,
        starts=search.judge.starts if search.judge else np.zeros((0, len(task.low))),
        judged_by_start=judged_by_start,
        survey_seconds=task.rig.seconds - clock - data,
        seconds=perf_counter() - began,
    )


class _Search:
    """`best` is the best attempt that is no worse than the start. `guide` may lose starts, and leads the next."""

    def __init__(self, problem: Problem, learner: Learner, task: Task, rng: np.random.Generator) -> None:
        self.learner, self.task, self.rng, self.clock = learner, task, rng, task.rig.seconds
        self.attempts: list[Attempt] = []
        self.best: Attempt | None = None
        self.guide: Attempt | None = None
        self.is_online, self._trajectory = learner.is_online, trajectories(problem, task, learner, rng)
        progress.report("running the starting policy")
        self.judge = None if instability(problem) else self._judge_by(task.start)
        if self.judge is None and learner.needs_stable_start:
            raise InputError(
                "The starting policy stabilises too little of the domain to learn on: starts 1000 times nearer than "
                "its edge did not come to rest. Shrink the domain, or give a better initial_policy."
            )

    def _judge_by(self, reference: Function) -> Judge | None:
        judge = Judge(self.task, reference, self.rng)
        return judge if judge.usable else None

    def climb(self, degrees: list[int | None]) -> None:
        """Raise the degree while it pays, or while the fit sharpens so fast that it may be about to become exact."""
        idle, residual = 0, np.inf
        for degree, following in zip(degrees, [*degrees[1:], None]):
            ratio, lead = _ratio(self.best), _ratio(self.guide)
            attempt = self.attempt(degree, 1.0)
            mendable = attempt.score and attempt.score.ratio_if_mended < ratio * (1 - _WORTH_GOING_ON)
            if mendable and not self.is_online and self._affords(degree):
                attempt = self.attempt(degree, 1.0, plenty=2)
            if following is None or not attempt.iterations or (self.best and self.best.exact):
                return
            cheap = following <= 8 and self.task.features(following).phi.size <= _CHEAP_BASIS
            sharpening = attempt.residual < residual / 3 and (cheap or residual == np.inf)
            saving = max(1 - _ratio(self.best) / ratio, 1 - _ratio(self.guide) / lead)
            paid = saving > _WORTH_GOING_ON * max(1, following / 8)
            idle = 0 if sharpening or paid else idle + 1
            residual = attempt.residual
            patience = 1 if residual < 10 * _GOOD_FIT else 3 if self.best else 6
            if idle >= patience or (degree != degrees[0] and not self._affords(following)):
                return

    def _affords(self, degree: int | None) -> bool:
        """Whether ten more iterations at this degree fit the budget, which doubles while nothing is acceptable."""
        spent = sum(len(attempt.iterations) * attempt.features.size**3 for attempt in self.attempts)
        return spent + 10 * self.task.features(degree).size ** 3 <= _WORK * (1 if self.best else 2)

    def attempt(self, degree: int | None, radius: float, plenty: int = 1) -> Attempt:
        """Learn on one basis, with data from `radius` times where the guide works, and judge the outcome."""
        task, guide = self.task, self.guide
        features, policy = task.features(degree), guide.last.policy if guide else task.start
        count = plenty * self.learner.site_count(features)
        if self.is_online:
            sites = Sites.at(draw(task.low, task.high, count, self.rng))
        else:
            sites = find_sites(task, policy, count, radius, self.rng)
        trial = Trial(task, features, sites, self._recorder(sites), self.rng, guide.last.value if guide else None)
        attempt = replace(iterate(self.learner, trial, policy), radius=radius)
        needless = self.best is not None and self.best.residual < _GOOD_FIT and not attempt.exact
        if attempt.iterations and not needless:
            progress.report("judging the policy on fresh starts")
            self.judge = self.judge or self._judge_by(attempt.last.policy)
            attempt = replace(attempt, score=self.judge.score(attempt.last.policy) if self.judge else None)
        if attempt.score:
            if _ratio(attempt) <= _ratio(guide) * (1 + 1e-5):
                self.guide = attempt
            if attempt.score.no_worse and _is_better(attempt, self.best):
                self.best = attempt
        self.attempts.append(attempt)
        return attempt

    def _recorder(self, sites: Sites) -> Recorder:
        task, learner = self.task, self.learner
        if not self.is_online:
            return Restarts(task, sites, self.rng, learner.window)
        return self._trajectory()

    def outcome(self) -> tuple[Attempt | None, Function, str | None]:
        """The chosen attempt, the policy, and why learning failed, if it did."""
        if self.best and not self.best.failure:
            return self.best, self.best.last.policy, None
        converged = [attempt for attempt in self.attempts if not attempt.failure]
        closest = min(converged, key=_ratio, default=None)
        if self.best is None and closest and closest.score and not closest.score.lost and _ratio(closest) < 1.001:
            return closest, self.task.start, None
        if self.best:
            return self.best, self.best.last.policy, self.best.failure
        if closest is None:
            return None, self.task.start, self.attempts[0].failure
        failure = f"It converged, but {_shortfall(closest.score)}. Try a richer basis or a smaller domain."
        return None, self.task.start, failure


def _ratio(attempt: Attempt | None) -> float:
    if attempt is None:
        return 1.0
    return attempt.score.ratio if attempt.score else np.inf


def _is_better(attempt: Attempt, best: Attempt | None) -> bool:
    """Convergence first, then cost, and between equal costs the far better fit."""
    if best is None or bool(attempt.failure) != bool(best.failure):
        return best is None or not attempt.failure
    gain = 1 - _ratio(attempt) / _ratio(best)
    return gain > _SAME_COST * max(1, (attempt.features.bases.degree or 0) / 4) or (
        gain > -_SAME_COST / 10 and attempt.residual < best.residual / 3
    )


def _shortfall(score: Score | None) -> str:
    if score is None:
        return "its policy does not stabilise the plant"
    if score.lost:
        return f"its policy fails from {score.lost} starts that the starting policy brings to rest"
    return f"its policy costs {max(score.ratio, score.mean) - 1:.2%} more than the starting one"
