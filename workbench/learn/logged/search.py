"""Learn from a log on bases of rising degree, and keep the richest that the log can tell from the one before."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from workbench.codegen import Law
from workbench.errors import InputError
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Learner, Trial
from workbench.learn.logged.diagnosis import diagnose
from workbench.learn.logged.evidence import Evidence
from workbench.learn.logged.learner import FromLog, LogEquations
from workbench.learn.logged.pieces import Piece
from workbench.learn.logged.sketch import Sketch, fuller_sketch
from workbench.learn.loop import Attempt, iterate
from workbench.learn.recorders import Recorder
from workbench.learn.regression import LearningError
from workbench.learn.survey import Sites
from workbench.learn.task import Task
from workbench.learn.windows import Windows
from workbench.model import Problem
from workbench.model.unit import Linearisation
from workbench.symbolic.bases import Bases, BasisFamily
from workbench.symbolic.lqr import is_linear_quadratic, lqr

_MOST_DEGREE = 10
_MOST_VALUES = 40_000_000  # basis values that are kept for all samples
_WORTH = 2e-3  # the least change of the policy that calls for a richer basis
BAR = 1.96  # standard errors in the half-width of a 95% error bar


@dataclass(frozen=True)
class Candidate:
    """An attempt on one basis. The draws are weights within its error bars, and `gains` are their slopes at rest."""

    attempt: Attempt
    equations: LogEquations
    value_draws: np.ndarray
    actor_draws: np.ndarray
    gains: np.ndarray

    def weights(self) -> dict[str, tuple[float, float]]:
        """By label, each weight and the half-width of its error bar on this basis."""
        last, errors = self.attempt.last, BAR * np.hstack([self.value_draws, self.actor_draws]).std(0)
        found = np.append(last.value.weights, last.policy.weights)
        return dict(zip(self.attempt.features.labels(), zip(found.tolist(), errors.tolist())))


class _Recorded(Recorder):
    def record(self, policy: Function, unknowns: int, probing: bool = True) -> Windows:
        raise LearningError("A log cannot be recorded again.")


class LogSearch:
    """Of the problem it uses the cost, the limits and the bases. With `symmetric`, the bases keep its symmetries."""

    def __init__(
        self, problem: Problem, task: Task, evidence: Evidence, settings: Learner, seed: int, symmetric: bool
    ) -> None:
        self._problem, self._evidence, self._settings, self._seed = problem, evidence, settings, seed
        unit, sketch = problem.plant.unit, evidence.sketch
        self._linear = self._linearised(sketch)
        self._points, self._family = evidence.samples[:1500, : len(unit.z)], BasisFamily(problem)
        if not symmetric:
            self._family.symmetries = np.zeros((0, len(unit.z)), bool)
        self.attempts: list[Attempt] = []
        self._candidates: list[Candidate] = []
        self._misfits: list[tuple[float, float]] = []
        try:
            self._regulator = regulator = lqr(problem, self._linear)
        except InputError:
            raise diagnose(evidence, "No input is seen to reach a mode that does not decay.") from None
        self.task = replace(
            task, start=Function(Law.of(unit.z, unit.policy(regulator.policy)), lambda: regulator.policy)
        )

    def _linearised(self, sketch: Sketch) -> Linearisation:
        return Linearisation(sketch.a + np.eye(len(sketch.a)) * self._evidence.log.discrete, sketch.b)

    def run(self) -> Candidate:
        """The chosen attempt, on the whole log. It raises Unusable if there is none."""
        evidence, best, idle, degrees = self._evidence, None, 0, self._degrees()
        pieces = evidence.survey if len(degrees) > 1 else evidence.pieces
        for degree in degrees:
            features = Features(self._problem, self._bases(degree))
            if self.attempts and not self._fits(features):
                break
            found = self._attempt(features, pieces, best)
            self._candidates += [found] if found else []
            best, idle = (found, 0) if found and (best is None or self._differs(found, best)) else (best, idle + 1)
            if idle >= (2 if best else 3):
                break
        if best and len(pieces) < len(evidence.pieces):
            best = self._attempt(best.attempt.features, evidence.pieces, best)
        if best is None:
            raise diagnose(evidence, self.attempts[0].failure or "", self._misfits)
        return best

    def _is_linear_quadratic(self) -> bool:
        unit = self._problem.plant.unit
        unlimited = bool(np.isinf([unit.input_low, unit.input_high]).all())
        return unlimited and self._evidence.sketch.is_linear and is_linear_quadratic(self._problem)

    def _degrees(self) -> list[int | None]:
        if self._settings.degree or self._problem.value_basis:
            return [self._settings.degree]
        if self._is_linear_quadratic():
            return [2]
        return [degree for degree in self._family.degrees() if (degree or 0) <= _MOST_DEGREE]

    def _bases(self, degree: int | None) -> Bases:
        """In discrete time the curvature mixes the inputs, so they all share one actor basis."""
        bases, inputs = self._family[degree], len(self._problem.r)
        if not self._evidence.log.discrete:
            return bases
        shared = tuple(dict.fromkeys(bases.actor))
        return replace(bases, actor=shared * inputs, owner=tuple(j for j in range(inputs) for _ in shared))

    def _fits(self, features: Features) -> bool:
        pieces, windows = self._evidence.pieces, sum(piece.hats.shape[0] for piece in self._evidence.survey)
        samples = self._evidence.log.steps * (1 + len(pieces[0].shares))
        return 2 * features.size <= windows and samples * features.psi.size <= _MOST_VALUES

    def _attempt(self, features: Features, pieces: list[Piece], guide: Candidate | None) -> Candidate | None:
        task, settings = self.task, self._settings
        equations = LogEquations(task, features, pieces, self._evidence.sketch, self._regulator.p, self._seed)
        learner = FromLog(equations=equations, iterations=settings.iterations, tolerance=settings.tolerance)
        sites = Sites(self._points, np.ones(len(self._points)))
        trial = Trial(task, features, sites, _Recorded(), np.random.default_rng(self._seed))
        attempt, found = iterate(learner, trial, guide.attempt.last.policy if guide else task.start), None
        if attempt.iterations:
            self._misfits.append((equations.last.residual, equations.last.noise_residual))
        if not attempt.failure:
            values, actors = equations.draws()
            found = Candidate(attempt, equations, values, actors, self.gains(features, actors))
            attempt = replace(
                attempt, failure=self._fault(self.gains(features, attempt.last.policy.weights), found.gains)
            )
        self.attempts.append(attempt)
        return None if attempt.failure or found is None else replace(found, attempt=attempt)

    def gains(self, features: Features, actors: np.ndarray) -> np.ndarray:
        """k in v = -k z near rest, for actor weights of shape (..., weights)."""
        slopes = np.nan_to_num(features.psi.jacobian()(np.zeros(self._points.shape[1]))).reshape(features.psi.size, -1)
        return np.asarray(-(np.linalg.inv(self._problem.r)[:, features.owner] * actors[..., None, :]) @ slopes)

    def _rival(self, best: Candidate) -> Candidate:
        """The next richer basis that gave a controller, or else the next plainer, or else the same."""
        others = [other for other in self._candidates if other.attempt.features is not best.attempt.features]
        richer = (other for other in others if other.attempt.features.size > best.attempt.features.size)
        return next(richer, others[-1] if others else best)

    def weights(self, best: Candidate) -> dict[str, tuple[float, float]]:
        """The weights, with bars that also span the rival basis's bars, to allow for a basis that is too poor."""
        rival = self._rival(best).weights()
        return {
            label: (weight, max(error, abs(weight - other) + its_error))
            for label, (weight, error) in best.weights().items()
            for other, its_error in [rival.get(label, (weight, error))]
        }

    def gain_error(self, best: Candidate) -> np.ndarray:
        """Bars on the gain at rest. Unless the basis is exact, they span those of `reference_error` too."""
        own, gain = BAR * best.gains.std(0), self.gains(best.attempt.features, best.attempt.last.policy.weights)
        return np.asarray(own if self._is_linear_quadratic() else np.maximum(own, self.reference_error(gain)))

    def reference_error(self, gain: np.ndarray) -> np.ndarray:
        """Bars that span those of LQR on a fuller sketch, as the optimal gain at rest is LQR's on any plant."""
        evidence, rng = self._evidence, np.random.default_rng(self._seed)
        fuller = fuller_sketch(evidence.survey, evidence.sketch, evidence.names)
        try:
            drawn = [lqr(self._problem, self._linearised(fuller.drawn(rng))).k for _ in range(30)]
        except InputError:
            return np.full(gain.shape, np.inf)
        return np.asarray(abs(gain - np.mean(drawn, axis=0)) + BAR * np.std(drawn, axis=0))

    def _fault(self, gain: np.ndarray, plausible: np.ndarray) -> str | None:
        """Judge the gain at rest, and others within its error bars, on the linear motion that the log shows."""
        cost = self._cost(gain)
        if not cost < np.inf or cost > 2 * np.trace(self._regulator.p) + 1e-12:
            return "The learned gain does not stabilise the motion in the log, or costs twice what it should."
        if np.mean([self._cost(other) > 1.25 * cost + 1e-12 for other in plausible[:100]]) > 0.05:
            return "The error bars are so wide that gains within them would fail."
        return None

    def _cost(self, gain: np.ndarray) -> float:
        loop, charge = self._linear.a - self._linear.b @ gain, self._problem.q + gain.T @ self._problem.r @ gain
        poles = np.linalg.eigvals(loop)
        if self._evidence.log.discrete:
            return np.trace(scipy.linalg.solve_discrete_lyapunov(loop.T, charge)) if abs(poles).max() < 1 else np.inf
        return np.trace(scipy.linalg.solve_continuous_lyapunov(loop.T, -charge)) if poles.real.max() < 0 else np.inf

    def _differs(self, richer: Candidate, plainer: Candidate) -> bool:
        """Whether, on the data, the richer policy is farther from the plainer than its own error bars explain."""
        features, new = richer.attempt.features, richer.attempt.last.policy(self._points)
        change = np.linalg.norm(new - plainer.attempt.last.policy(self._points))
        doubt = np.mean([np.sum((features.policy(w)(self._points) - new) ** 2) for w in richer.actor_draws[:40]]) ** 0.5
        sharper = richer.equations.last.residual < plainer.equations.last.residual
        return bool(sharper and change > max(2.5 * doubt, _WORTH * np.linalg.norm(new)))
