"""Learn from a log on bases of rising degree, and keep the richest that the log can tell from the one before."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from workbench.codegen import Law
from workbench.errors import InputError
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Learner, Trial
from workbench.learn.logged.evidence import Evidence, Unusable, check_probed
from workbench.learn.logged.learner import FromLog, LogEquations
from workbench.learn.logged.pieces import Piece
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


@dataclass(frozen=True)
class Candidate:
    """An attempt on one basis. The draws are weights within its error bars, and `gains` are their slopes at rest."""

    attempt: Attempt
    equations: LogEquations
    value_draws: np.ndarray
    actor_draws: np.ndarray
    gains: np.ndarray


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
        self._linear = Linearisation(sketch.a + np.eye(len(sketch.a)) * evidence.log.discrete, sketch.b)
        self._points, self._family = evidence.samples[:1500, : len(unit.z)], BasisFamily(problem)
        if not symmetric:
            self._family.symmetries = np.zeros((0, len(unit.z)), bool)
        self.attempts: list[Attempt] = []
        self._misfits: list[tuple[float, float]] = []
        try:
            self._regulator = regulator = lqr(problem, self._linear)
        except InputError:
            raise self._diagnosis("No input is seen to reach a mode that does not decay.") from None
        self.task = replace(
            task, start=Function(Law.of(unit.z, unit.policy(regulator.policy)), lambda: regulator.policy)
        )

    def run(self) -> Candidate:
        """The chosen attempt, on the whole log. It raises Unusable if there is none."""
        evidence, best, idle, degrees = self._evidence, None, 0, self._degrees()
        pieces = evidence.survey if len(degrees) > 1 else evidence.pieces
        for degree in degrees:
            features = Features(self._problem, self._bases(degree))
            if self.attempts and not self._fits(features):
                break
            found = self._attempt(features, pieces, best)
            best, idle = (found, 0) if found and (best is None or self._differs(found, best)) else (best, idle + 1)
            if idle >= (2 if best else 3):
                break
        if best and len(pieces) < len(evidence.pieces):
            best = self._attempt(best.attempt.features, evidence.pieces, best)
        if best is None:
            raise self._diagnosis(self.attempts[0].failure or "")
        return best

    def _degrees(self) -> list[int | None]:
        problem, sketch = self._problem, self._evidence.sketch
        if self._settings.degree or problem.value_basis:
            return [self._settings.degree]
        unlimited = np.isinf([problem.plant.unit.input_low, problem.plant.unit.input_high]).all()
        if is_linear_quadratic(problem) and unlimited and len(sketch.terms[-1]) < 2:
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

    def basis_error(self, gain: np.ndarray) -> np.ndarray:
        """A guess at the gain's error from the basis: on a nonlinear plant, its distance from the sketch's LQR."""
        return np.asarray(abs(gain - self._regulator.k) * (len(self._evidence.sketch.terms[-1]) > 1))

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

    def _diagnosis(self, symptom: str) -> Unusable:
        """Name the likeliest cause, from the plainest to the most subtle."""
        evidence, sketch, n = self._evidence, self._evidence.sketch, self._points.shape[1]
        check_probed(evidence.samples, evidence.names, n, 0.05)
        spread, symptom = self._points.std(0), symptom.split(". ")[0].rstrip(".") + "."
        noise, aside = sketch.noise / spread, np.maximum(abs(self._points.mean(0)), abs(evidence.offsets[:n])) / spread
        if aside.max() > 3:
            return Unusable(
                "offset",
                f"{symptom} {evidence.names[aside.argmax()]} stays {aside.max():.0f} times its spread away from its "
                "resting value. Zero the sensors, or declare the equilibrium around which the log was recorded.",
            )
        misfit, expected = min(self._misfits, default=(0.0, 0.0))
        if misfit > max(3 * expected, 3 * (sketch.misfit / sketch.motion).max(), 0.01):
            return Unusable(
                "basis",
                f"{symptom} The best basis leaves {misfit:.0%} of the cost unexplained, where noise would leave "
                f"{expected:.1%}. Give a richer value_basis and policy_basis, or record nearer to the equilibrium.",
            )
        if evidence.coarseness > 0.5:
            return Unusable("sample rate", f"{symptom} The plant moves too far between rows. Log five times as often.")
        if noise.max() > 0.03:
            return Unusable(
                "noise",
                f"{symptom} The noise on {evidence.names[noise.argmax()]} is {noise.max():.0%} of its spread. Probe "
                "harder, record for longer, or use a better sensor.",
            )
        if (unexplained := sketch.misfit / sketch.motion).max() > 0.1:
            return Unusable(
                "noise",
                f"{symptom} Disturbances, or states that are not logged, make up {unexplained.max():.0%} of the motion "
                f"of {evidence.names[unexplained.argmax()]}. Probe harder, record for longer, or log more states.",
            )
        return Unusable(
            "excitation",
            f"{symptom} Record for longer, under a signal with more frequencies, such as the one that "
            "`workbench explore` designs.",
        )
