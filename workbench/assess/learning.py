"""What can be claimed of learning, and its part of result.json."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from workbench.assess.exact import ExactSolution
from workbench.claims import Claim
from workbench.experiment.laws import policy_law
from workbench.learn import Learning, Method
from workbench.learn.handover import Comparison
from workbench.learn.judge import Score
from workbench.learn.loop import Attempt, Iteration
from workbench.model import Problem
from workbench.numerics.boxes import spread
from workbench.symbolic.lqr import is_linear_quadratic, lqr

_SAME_POLICY = 1e-3  # relative distance from LQR, of the gain at rest or of the inputs over the domain
_VALUE_AGREES = 0.25  # a fit that misses the simulated cost by more does not describe the controller
_SAMPLES = 500


def learning_claims(learning: Learning, problem: Problem | None = None) -> list[Claim]:
    """First that learning converged, which the verdict follows, and then what it gained.

    With the `problem` that the rig simulated, the controller is also held against its LQR.
    """
    claims = [_converged(learning)]
    if learning.kept_start and learning.converged:
        claims.append(Claim("learning.kept_start", "tested"))
    if learning.chosen and learning.chosen.radius < 1 and not learning.kept_start:
        claims.append(Claim("learning.fallback", "tested", {"radius": learning.chosen.radius}))
    if learning.comparison:
        claims.append(_no_worse(learning.comparison))
    if problem:
        claims += _beside_lqr(learning, problem)
    if learning.value_error is not None:
        figures = {"error": learning.value_error, "from_required_starts": learning.task.required is not None}
        claims.append(
            Claim("learning.value", "tested" if learning.value_error <= _VALUE_AGREES else "refuted", figures)
        )
    return claims


def _converged(learning: Learning) -> Claim:
    iterations = learning.shown.iterations if learning.shown else ()
    figures = {
        "learner": learning.learner.label,
        "basis": learning.shown_basis,
        "iterations": len(iterations),
        "change": iterations[-1].change if iterations else None,
        "failure": learning.failure,
        "kept_start": learning.kept_start,
        "plant_seconds": learning.plant_seconds,
        "total_plant_seconds": learning.total_plant_seconds,
    }
    return Claim("learning.converged", "tested" if learning.converged else "undecided", figures, required=True)


def _no_worse(comparison: Comparison) -> Claim:
    figures = {
        "cost_ratio": comparison.score.ratio,
        "mean_cost_ratio": comparison.score.mean,
        "judged": comparison.judged,
        "settled": comparison.settled + comparison.judged,
        "lost": comparison.losses,
        "hands_over": comparison.trusted is not None,
        "learned_share": comparison.share,
    }
    return Claim("learning.no_worse", "tested" if comparison.no_worse else "refuted", figures)


def _beside_lqr(learning: Learning, problem: Problem) -> list[Claim]:
    """Whether the controller is LQR and nothing more, or else whether it has LQR's gain at rest, as the optimum has."""
    regulator = lqr(problem)
    task = learning.task
    points = spread(task.low, task.high, _SAMPLES)
    inputs = policy_law(problem.plant, regulator.policy)(points)
    if _distance(task.rig.clip(learning.policy(points)), inputs, task.scales.push) <= _SAME_POLICY:
        unlimited = bool(np.isinf([task.rig.input_low, task.rig.input_high]).all())
        # An online run covers a part of the domain, and a fit that is exact there says nothing of the rest.
        exact = learning.chosen is not None and learning.chosen.exact and not learning.chosen.trace
        optimal = exact or (unlimited and is_linear_quadratic(problem))
        return [Claim("learning.recovered_lqr", "tested", {"optimal": optimal})]
    if learning.kept_start:
        return []
    gain = -np.nan_to_num(learning.policy.law.jacobian()(0 * task.low)).reshape(regulator.k.shape)
    error = _distance(gain.T, regulator.k.T, task.scales.push)
    return [Claim("learning.gain_at_rest", "tested" if error <= _SAME_POLICY else "refuted", {"error": error})]


def _distance(ours: np.ndarray, theirs: np.ndarray, push: np.ndarray) -> float:
    """Relative, with a column for each input in units of its push. If LQR does nothing, it is in those units."""
    size = np.linalg.norm(theirs / push)
    return float(np.linalg.norm((ours - theirs) / push) / (size if size > _SAME_POLICY**3 else 1))


def learner_settings(learner: Method) -> dict[str, Any]:
    """A learner's name and settings as plain values."""
    settings = {field.name: getattr(learner, field.name) for field in fields(learner)}
    plain = {
        key: value if isinstance(value, int | float | str | None) else str(value) for key, value in settings.items()
    }
    return {"learner": learner.label, **plain}


def learning_record(learning: Learning, exact: ExactSolution | None) -> dict[str, Any]:
    """How learning went, with the iterations of the attempt that is shown."""
    iterations = learning.shown.iterations if learning.shown else ()
    return {
        "learner": learning.learner.label,
        "converged": learning.converged,
        "kept_starting_policy": learning.kept_start,
        "compiled": learning.task.rig.is_compiled(learning.task.start.law),
        "plant_seconds": learning.plant_seconds,
        "survey_seconds": learning.judging_seconds,
        "total_plant_seconds": learning.total_plant_seconds,
        "error": asdict(exact.errors(learning.value, learning.policy)) if exact else None,
        "attempts": [_attempt_record(attempt, attempt is learning.chosen) for attempt in learning.attempts],
        "iterations": [_iteration_record(iteration, exact) for iteration in iterations],
        "network": learning.details.record() if learning.details else None,
    }


def _attempt_record(attempt: Attempt, chosen: bool) -> dict[str, Any]:
    return {
        "basis": attempt.basis,
        "degree": attempt.features.bases.degree,
        "iterations": len(attempt.iterations),
        "failure": attempt.failure,
        "score": _score_record(attempt.score) if attempt.score else None,
        "chosen": chosen,
    }


def _score_record(score: Score) -> dict[str, Any]:
    return {"ratio": score.ratio, "mean": score.mean, "lost": score.lost, "missed_required": score.missed}


def _iteration_record(iteration: Iteration, exact: ExactSolution | None) -> dict[str, Any]:
    update = iteration.update
    errors = asdict(exact.errors_on_data(update)) if exact else {}
    return {
        "change": iteration.change,
        "condition": update.fit.condition,
        "residual": update.fit.residual,
        "plant_seconds": iteration.plant_seconds,
        **update.notes,
        **{f"{key}_error": error for key, error in errors.items()},
    }
