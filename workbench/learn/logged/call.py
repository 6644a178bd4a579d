"""Learn from a log. Of the problem, only the cost, the domain, the equilibrium, the limits and the bases are used."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from workbench.errors import InputError
from workbench.learn.handover import safeguard
from workbench.learn.judge import Judge
from workbench.learn.learner import Iterative, Method, learn
from workbench.learn.logged.diagnosis import diagnose
from workbench.learn.logged.error_bars import BAR, ModelGains, Weight, listed_weights
from workbench.learn.logged.rest_gain import RestGain, measure_rest_gain, with_gain
from workbench.learn.logged.source import LogSource, not_from_logs
from workbench.learn.loop import Attempt
from workbench.learn.regression import LearningError
from workbench.learn.result import Learning
from workbench.learn.search import Search
from workbench.logs.log import Log
from workbench.logs.prepared import PreparedLog, prepare
from workbench.logs.problems import polynomial_problem
from workbench.logs.reading import read_log
from workbench.logs.unusable import MOST_UNEXPLAINED, UnusableLog
from workbench.model import Problem

_WORTH = 0.005  # the share of the cost that learning again must save


@dataclass(frozen=True, eq=False)
class LogLearning:
    """What was learned from the `prepared` log.

    Attributes:
        problem: the same on the log's polynomial model.
        K, K_error: u - u_rest = -K (x - x_rest) near rest, and the half-width of each entry's 95% error bar.
        relearned: whether the policy was learned again on that model, as that did clearly better.
        is_measured: whether K is that of `measure_rest_gain`.
    """

    problem: Problem
    prepared: PreparedLog
    learning: Learning
    weights: tuple[Weight, ...]
    K: np.ndarray
    K_error: np.ndarray
    relearned: bool
    is_measured: bool


def check_reads_logs(learner: Method, problem: Problem) -> Iterative:
    """Refuse a learner that needs the rig, or a cost that the equations on a log cannot take."""
    if not (learner.reads_logs and isinstance(learner, Iterative)):
        raise not_from_logs(learner.label)
    problem.plant.require_affine("Learning from a log", "Use --fit.")
    if problem.plant.dt:
        problem.input_cost.require_quadratic("Learning from a discrete log", "Use --fit.")
    return learner


def learn_from_data(problem: Problem, data: Any, learner: Method, seed: int) -> LogLearning:
    """From a Log, or whatever `read_log` takes. It raises LearningError if they cannot support a controller."""
    iterative = check_reads_logs(learner, problem)
    log = data if isinstance(data, Log) else read_log(problem.plant, data)
    try:
        return learn_from_log(
            problem, prepare(problem.plant, log, iterative.window), iterative, seed, problem.plant.is_linear
        )
    except UnusableLog as error:
        raise LearningError(str(error)) from None


def measured_gain(problem: Problem, log: Log, seed: int) -> np.ndarray | None:
    """The K that `learn_from_data` gives if it `is_measured`, at a fraction of the cost. None if there is none."""
    try:
        prepared = prepare(problem.plant, log)
        found = _rest_gain(problem, prepared, ModelGains.of(problem, prepared, seed), seed)
    except (UnusableLog, InputError):
        return None
    return found.k / problem.plant.unit.scale if found else None


def learn_from_log(
    problem: Problem, prepared: PreparedLog, learner: Iterative, seed: int, is_linear: bool
) -> LogLearning:
    """Where the log is too noisy or too quiet for its windows, wider ones are tried. It may raise UnusableLog.

    Unless the plant is known to be linear, the error bars allow for curvature that is too faint to be detected.
    """
    try:
        return _learned(problem, prepared, learner, seed, is_linear)
    except UnusableLog as first:
        if prepared.wider is None or first.blame in ("offset", "basis"):
            raise
        try:
            return _learned(problem, prepared.widened(prepared.wider), learner, seed, is_linear)
        except UnusableLog:
            raise first from None


def chooses_basis(problem: Problem, learner: Iterative) -> bool:
    """Whether the user left the basis open. Only then may anything but the log's equations on it shape the policy."""
    return not (learner.degree or problem.value_basis or problem.policy_basis)


def _rest_gain(problem: Problem, prepared: PreparedLog, models: ModelGains, seed: int) -> RestGain | None:
    """The gain at rest by its own equations, unless the polynomial models agree on it more closely."""
    found = measure_rest_gain(problem, prepared, seed)
    scale = problem.plant.unit.scale
    return found if found and np.linalg.norm(found.error / scale) <= np.linalg.norm(models.deviation / scale) else None


def _learned(declared: Problem, prepared: PreparedLog, learner: Iterative, seed: int, is_linear: bool) -> LogLearning:
    began = perf_counter()
    if prepared.model.unexplained.max() > MOST_UNEXPLAINED:
        raise diagnose(prepared, "No polynomial model explains the motion.")
    try:
        problem = polynomial_problem(declared, prepared.model)
        source = LogSource(problem, prepared, seed)
    except InputError:
        raise diagnose(prepared, "No input is seen to reach a mode that does not decay.") from None
    best, attempts = _searched(learner, source)
    error = BAR * best.evidence.gains.std(0)
    is_exact = is_linear and source.is_quadratic and prepared.model.is_linear
    models = None if is_exact else ModelGains.of(problem, prepared, seed)
    is_open = chooses_basis(problem, learner)
    may_relearn = is_open and not prepared.model.is_linear
    measured = _rest_gain(problem, prepared, models, seed) if models and is_open else None
    if measured:
        place = attempts.index(best)
        best = attempts[place] = source.with_gain(best, measured.k)
        error = BAR * measured.error
        if may_relearn:
            problem = polynomial_problem(declared, with_gain(problem, prepared, measured.k))
    last = best.last
    learning = Learning(
        learner=learner, task=source.task, policy=last.policy, value=last.value, attempts=tuple(attempts), chosen=best
    )
    again = _relearned(problem, learning, learner, seed) if may_relearn else None
    gain = source.gain((again or learning).policy)
    if models:
        error = models.bars(gain) if again and not measured else np.maximum(error, models.bars(gain))
    if again and again.chosen:
        learning = again
        best = again.chosen
    elif best.degree > 2:  # a polynomial strays soon beyond its data
        visited = prepared.log.states.min(0), prepared.log.states.max(0)
        controller, _ = safeguard(source.task, last.policy, np.random.default_rng([seed, 3]), visited)
        learning = replace(learning, policy=controller)
    weights = listed_weights(best, learning.attempts, source.task.r, error)
    learning = replace(learning, seconds=perf_counter() - began)
    scale = problem.plant.unit.scale
    return LogLearning(problem, prepared, learning, weights, gain / scale, error / scale, bool(again), bool(measured))


def _searched(learner: Iterative, source: LogSource) -> tuple[Attempt, list[Attempt]]:
    """The best attempt on the whole log, and all that were made."""
    search = Search(learner, source)
    search.climb()
    best = search.best
    if best and (trial := source.trial_on_all(best)):
        best = search.attempt(trial)
    if best is None or best.failure:
        raise diagnose(source.prepared, (best or search.attempts[0]).failure or "", search.attempts)
    return best, search.attempts


def _relearned(problem: Problem, direct: Learning, learner: Iterative, seed: int) -> Learning | None:
    """Learning on simulated runs of the polynomial model, if it clearly beats the `direct` policy there.

    A log visits a thin part of the domain, and a rich value basis strays beyond it far sooner than the dynamics do.
    """
    try:
        again = learn(problem, replace(learner, initial_policy=None, signal=None, initial_state=None), seed)
    except InputError:  # the polynomial model is not a problem that can be solved
        return None
    if again.failure or again.kept_start:
        return None
    judge = Judge(again.task, again.policy, np.random.default_rng([seed, 2]))
    if not judge.usable or judge.score(direct.policy).ratio < 1 + _WORTH:
        return None
    return replace(again, comparison=None, value_error=None)  # they hold on that model, and would be read as of the rig
