"""How a study tells of learning: its claims, and its part of result.json."""

from dataclasses import asdict, fields
from typing import Any

from workbench.assess.truth import Truth
from workbench.learn import Learner, Learning
from workbench.report.page import number, percentage
from workbench.studies.study import Claim


def learning_claims(learning: Learning) -> list[Claim]:
    """That learning converged, and what it gained."""
    attempt, label = learning.shown, learning.learner.label
    if learning.failure:
        remedy = "Look at the table of bases under Learning. A smaller domain or another learner often converges."
        kept = " The starting policy is kept." if learning.kept_start else " The best policy seen is kept."
        return [Claim("Learning converged", "undecided", learning.failure + kept, True, remedy)]
    last, basis = attempt.iterations[-1], learning.learner.basis(learning.task, attempt.features)
    evidence = f"{label}, {basis}: the change was {number(last.change, 1)} after {len(attempt.iterations)} iterations."
    claims = [Claim("Learning converged", "tested", evidence, True)]
    if learning.kept_start:
        return [
            *claims,
            Claim("The starting policy is kept", "tested", "What was learned did no better on fresh starts."),
        ]
    if attempt.score and learning.judged_by_start:
        saving = max(1 - attempt.score.ratio, 0)
        evidence = f"Its cost is {percentage(saving)} lower on average, over {len(learning.starts)} fresh starts."
        claims.append(Claim("The controller is no worse than the starting policy", "tested", evidence))
    return claims


def learner_settings(learner: Learner) -> dict[str, Any]:
    """A learner's name and settings as plain values."""
    settings = {field.name: getattr(learner, field.name) for field in fields(learner)}
    plain = {
        key: value if isinstance(value, int | float | str | None) else str(value) for key, value in settings.items()
    }
    return {"learner": learner.label, **plain}


def learning_record(learning: Learning, truth: Truth | None) -> dict[str, Any]:
    """How learning went, with the iterations of the attempt that is shown."""
    iterations = []
    for step in learning.shown.iterations:
        update = step.update
        iterations.append({"change": step.change, "condition": update.fit.condition, "residual": update.fit.residual})
        iterations[-1] |= {"plant_seconds": step.plant_seconds, **update.notes}
        if truth:
            iterations[-1] |= {f"{key}_error": error for key, error in asdict(truth.errors_on_data(update)).items()}
    attempts = [
        {
            "basis": learning.learner.basis(learning.task, attempt.features),
            "degree": attempt.features.bases.degree,
            "iterations": len(attempt.iterations),
            "failure": attempt.failure,
            "score": asdict(attempt.score) if attempt.score else None,
            "chosen": attempt is learning.chosen,
        }
        for attempt in learning.attempts
    ]
    return {
        "learner": learning.learner.label,
        "converged": learning.converged,
        "kept_starting_policy": learning.kept_start,
        "compiled": learning.task.rig.is_compiled(learning.task.start.law),
        "plant_seconds": learning.plant_seconds,
        "survey_seconds": learning.survey_seconds,
        "error": asdict(truth.errors(learning.value, learning.policy)) if truth else None,
        "attempts": attempts,
        "iterations": iterations,
    }
