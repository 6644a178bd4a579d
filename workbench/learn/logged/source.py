"""A log as the source of data: a richer basis is kept only if the log can tell its policy from the one before."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.errors import InputError
from workbench.learn.functions import Features, Function
from workbench.learn.logged.equations import LogEquations
from workbench.learn.loop import Attempt
from workbench.learn.recorders import Recorder
from workbench.learn.sites import Sites
from workbench.learn.source import Source
from workbench.learn.task import make_task
from workbench.learn.trial import Trial
from workbench.learn.windows import Windows
from workbench.logs.prepared import PreparedLog
from workbench.logs.windows import Segment, count_windows
from workbench.model import Problem
from workbench.symbolic.lqr import is_linear_quadratic, lqr

_MOST_DEGREE = 10  # no log covers enough of the domain for more
_MOST_VALUES = 40_000_000  # basis values that are kept for all samples
_WINDOWS_PER_WEIGHT = 2  # at least, or the residuals say nothing of the errors
_POINTS = 1500  # of the log, on which policies are compared
_WORTH = 2e-3  # the least change of the policy that calls for a richer basis
_CLEAR_CHANGE = 2.5  # times the policy's own standard error
_COMPARED_DRAWS = 40  # they give that standard error to a tenth
_JUDGED_DRAWS = 100  # of the gain, enough to see `_FAILING_SHARE` of them fail
_MOST_COST = 2.0  # times LQR's: a gain that costs more is no estimate of the optimal one
_FAILING_COST = 1.25  # times its own, which at most `_FAILING_SHARE` of the gains within its error bars may cost
_FAILING_SHARE = 0.05
_SATURATED = 0.01  # the share of rows on which LQR may meet a limit, and the value still be taken as quadratic


@dataclass(frozen=True, eq=False)
class Draws:
    """Weights within an attempt's error bars, a row for each, and the `gains` at rest that they give."""

    value: np.ndarray
    actor: np.ndarray
    gains: np.ndarray


class _Recorded(Recorder):
    equations: LogEquations

    def __init__(self, equations: LogEquations) -> None:
        self.equations = equations

    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        raise not_from_logs("The learner records data of its own, so it")


def not_from_logs(subject: str) -> InputError:
    """The refusal of a learner that needs the rig."""
    return InputError(
        f"{subject} cannot learn from a log. Use off-policy, or lspi for a discrete plant. With --fit any learner will "
        "do, as it then runs on the fitted plant."
    )


class LogSource(Source):
    """`problem` is on the log's polynomial model, which gives the starting policy, the scales and the symmetries."""

    def __init__(self, problem: Problem, prepared: PreparedLog, seed: int) -> None:
        self.task = make_task(problem)
        self.prepared = prepared
        self._problem = problem
        self._seed = seed
        self._regulator = lqr(problem)
        self._points = prepared.rows[:_POINTS, : len(problem.plant.x)]
        self._segments = prepared.sample
        self._has_begun = False

    @property
    def is_quadratic(self) -> bool:
        """Whether the optimal value is quadratic where the log lies."""
        inputs = -self._points @ self._regulator.k.T
        saturated = np.mean((self.task.rig.clip(inputs) != inputs).any(1))
        return bool(is_linear_quadratic(self._problem) and saturated <= _SATURATED)

    def degrees(self, wanted: list[int | None]) -> list[int | None]:
        if len(wanted) > 1:
            wanted = [2] if self.is_quadratic else [degree for degree in wanted if (degree or 0) <= _MOST_DEGREE]
        if len(wanted) == 1:  # with nothing to choose, no sample is needed
            self._segments = self.prepared.segments
        return wanted

    def trial(self, degree: int | None, best: Attempt | None) -> Trial | None:
        features = self._features(degree)
        samples = self.prepared.log.steps * (1 + len(self._segments[0].nodes))
        too_few = count_windows(self._segments) < _WINDOWS_PER_WEIGHT * features.size
        if self._has_begun and (too_few or samples * features.psi.size > _MOST_VALUES):
            return None
        self._has_begun = True
        return self._trial(features, self._segments, best)

    def trial_on_all(self, best: Attempt) -> Trial | None:
        """The best basis on the whole log, or None if it has had that already."""
        segments = self.prepared.segments
        return self._trial(best.features, segments, best) if len(self._segments) < len(segments) else None

    def _trial(self, features: Features, segments: list[Segment], best: Attempt | None) -> Trial:
        rng = np.random.default_rng(self._seed)
        equations = LogEquations(
            self.task, features, segments, self.prepared.model, self._regulator.p, self._points, rng
        )
        sites = Sites(self._points, np.ones(len(self._points)))
        return Trial(self.task, features, sites, _Recorded(equations), rng, start=best.last.policy if best else None)

    def _features(self, degree: int | None) -> Features:
        """In discrete time the curvature mixes the inputs, so they all share one actor basis."""
        features = self.task.features(degree)
        inputs = len(self.task.r)
        if not self.prepared.log.discrete or inputs == 1:
            return features
        shared = tuple(dict.fromkeys(features.bases.actor))
        owner = tuple(j for j in range(inputs) for _ in shared)
        return Features(self._problem, replace(features.bases, actor=shared * inputs, owner=owner))

    def judged(self, attempt: Attempt, trial: Trial) -> Attempt:
        """Judge the gain at rest, and others within its error bars, on the linear motion that the log shows."""
        assert isinstance(trial.recorder, _Recorded)
        equations = trial.recorder.equations
        if not equations.was_used:
            raise not_from_logs("The learner's step does not use the log's equations, so it")
        if attempt.failure or equations.fit is None:
            return attempt
        value, actor = equations.draws(equations.fit)
        draws = Draws(value, actor, self._gains(attempt.features, actor))
        cost = self._cost(self.gain(attempt.last.policy))
        if not cost <= _MOST_COST * np.trace(self._regulator.p) + 1e-12:
            return replace(
                attempt,
                failure="The learned gain does not stabilise the motion in the log, or costs twice what it should.",
            )
        costs = np.array([self._cost(gain) for gain in draws.gains[:_JUDGED_DRAWS]])
        if np.mean(costs > _FAILING_COST * cost + 1e-12) > _FAILING_SHARE:
            return replace(attempt, failure="The error bars are so wide that gains within them would fail.")
        return replace(attempt, evidence=draws)

    def improves(self, attempt: Attempt, best: Attempt | None) -> bool:
        """Whether it fits better, and on the data its policy is farther from the best than its error bars explain."""
        if attempt.failure or best is None:
            return not attempt.failure
        inputs = attempt.last.policy(self._points)
        change = np.linalg.norm(inputs - best.last.policy(self._points))
        others = (
            attempt.features.policy(weights)(self._points) for weights in attempt.evidence.actor[:_COMPARED_DRAWS]
        )
        doubt = np.sqrt(np.mean([np.sum((other - inputs) ** 2) for other in others]))
        is_clear = change > max(_CLEAR_CHANGE * doubt, _WORTH * np.linalg.norm(inputs))
        return bool(is_clear and attempt.last.fit.residual < best.last.fit.residual)

    def gain(self, policy: Function) -> np.ndarray:
        """k in v = -k z near rest."""
        return np.asarray(-np.nan_to_num(policy.law.jacobian()(0 * self.task.low)).reshape(self._regulator.k.shape))

    def with_gain(self, attempt: Attempt, gain: np.ndarray) -> Attempt:
        """With the least change of its last actor weights that gives them this gain at rest."""
        features = attempt.features
        last = attempt.iterations[-1]
        weights = last.update.policy.weights
        gains = self._gains(features, np.vstack([weights, weights + np.eye(len(weights))]))
        slopes = (gains[1:] - gains[0]).reshape(len(weights), -1).T
        policy = features.policy(weights + np.linalg.lstsq(slopes, (gain - gains[0]).ravel())[0])
        last = replace(last, update=replace(last.update, policy=policy))
        return replace(attempt, iterations=(*attempt.iterations[:-1], last))

    def _gains(self, features: Features, actors: np.ndarray) -> np.ndarray:
        """The same for rows of actor weights, from R v = pull - N' z."""
        inverse = np.linalg.inv(self.task.r)
        pulls = (inverse[:, features.owner] * actors[:, None, :]) @ slopes_at_rest(features)
        return np.asarray(inverse @ self.task.input_cost.n.T - pulls)

    def _cost(self, gain: np.ndarray) -> float:
        """The trace of the cost matrix on the linearisation."""
        linear = self.prepared.linearisation()
        time = self._problem.plant.time
        loop = linear.a - linear.b @ gain
        cross = self.task.input_cost.n @ gain
        charge = self._problem.q + gain.T @ self.task.r @ gain - cross - cross.T
        return float(np.trace(time.lyapunov(loop, charge))) if time.is_stable(loop) else np.inf


def slopes_at_rest(features: Features) -> np.ndarray:
    """Of the actor basis, of shape (functions, states)."""
    origin = np.zeros(features.psi.function.numel_in(0))
    return np.asarray(np.nan_to_num(features.psi.jacobian()(origin)).reshape(features.psi.size, -1))
