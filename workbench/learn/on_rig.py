"""Iterative learning on the simulated rig, from the search over degree to the controller that is returned."""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from workbench import deadline
from workbench.errors import InputError
from workbench.learn.growth import Growth
from workbench.learn.handover import Safeguard
from workbench.learn.judge import Judge
from workbench.learn.loop import Attempt
from workbench.learn.result import Learning
from workbench.learn.search import Search
from workbench.learn.selection import select
from workbench.learn.sources import OnlineSource, RigSource
from workbench.learn.task import Task
from workbench.model import Problem
from workbench.symbolic.bases import LINEAR

if TYPE_CHECKING:
    from workbench.learn.learner import Iterative

_FIRST_RADIUS = 0.1  # with no stabilising start, the first data lie this near rest
_FALLBACK_RADIUS = 0.2  # where the plainest basis usually fits, and the data still show some curvature
_LINEAR_RADIUS = 0.001  # so near rest that the last fallback finds LQR
_TRUSTED_VALUE = 0.1  # a value this near to the simulated cost from the required starts leaves little to grow


def learn_on_rig(learner: Iterative, problem: Problem, task: Task, rng: np.random.Generator) -> Learning:
    """Search over degree, and return the best converged policy with its hand-over, or else the starting one."""
    began = perf_counter()
    clock = task.rig.seconds
    source = (OnlineSource if learner.is_online else RigSource)(problem, task, learner, rng)
    search = Search(learner, source)
    plainest = learner.degrees(task)[0]
    has_stable_start = source.judge_by_start()
    if not has_stable_start:
        if learner.needs_stable_start:
            raise InputError(
                "The starting policy stabilises too little of the domain to learn on: starts 1000 times nearer than "
                "its edge did not come to rest. Shrink the domain, or give a better initial_policy."
            )
        search.attempt(source.trial_within(_FIRST_RADIUS, plainest, None))
    search.climb()
    if task.required and learner.grows_region and not (learner.is_online or learner.iterations):
        _grow(search, source)
    guard = Safeguard(task, source.judge, rng) if source.judge and has_stable_start else None
    outcome = select(task, search.attempts, source.judge, guard)
    linear = LINEAR if plainest == 2 and not problem.policy_basis else plainest
    fallbacks = [] if learner.is_online else [(_FALLBACK_RADIUS, plainest), (_LINEAR_RADIUS, linear)]
    for radius, degree in fallbacks:
        if not outcome.failure or deadline.passed():
            break
        attempt = search.attempt(source.trial_within(radius, degree, None if has_stable_start else search.best))
        nearer = select(task, [attempt], source.judge, guard)
        outcome = outcome if nearer.failure else nearer
    data_seconds = sum(attempt.plant_seconds for attempt in search.attempts)
    return Learning(
        learner=learner,
        task=task,
        policy=outcome.controller,
        value=outcome.attempt.last.value if outcome.attempt else None,
        failure=outcome.failure,
        attempts=tuple(search.attempts),
        chosen=outcome.attempt,
        comparison=outcome.comparison,
        value_error=outcome.value_error(source.judge),
        starts=source.judge.starts if source.judge else np.zeros((0, len(task.low))),
        plant_seconds=data_seconds,
        judging_seconds=task.rig.seconds - clock - data_seconds,
        seconds=perf_counter() - began,
    )


def _grow(search: Search, source: RigSource) -> None:
    """Go on along trajectories from the required starts, until the learned value foretells their cost."""
    task = source.task
    degrees = search.learner.degrees(task)
    reached = search.best.degree if search.best else 0
    if len(degrees) == 1 or reached > 2:
        degrees = [reached or degrees[0]]
    else:  # cubic terms are the fewest that can tell one way home from the other
        has_cubic_terms = task.features(3).phi.size > task.features(2).phi.size
        degrees = list(dict.fromkeys([3, degrees[1]] if has_cubic_terms else [degrees[1]]))
    for degree in degrees:
        best = search.best
        if deadline.passed() or source.judge is None or (best and (best.exact or _foretells(source.judge, best))):
            return
        growth = Growth(search.learner, source.judge, partial(source.trial_under, degree))
        search.attempt(source.trial_within(1.0, degree, best), growth)


def _foretells(judge: Judge, attempt: Attempt) -> bool:
    score = attempt.score
    if score is None or score.missed or attempt.failure:
        return False
    return judge.value_error(attempt.last.value, score) < _TRUSTED_VALUE
