"""The model and a policy as result.json holds them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sympy as sp

from workbench.assess.paths import by_name
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.adjustments import Adjustment
from workbench.model.text import shared_text, text


def adjustments(plant: Plant, problem: Problem | None, loop: ClosedLoop | None = None) -> tuple[Adjustment, ...]:
    """Every number that is not used as it was declared."""
    return tuple(move for declared in (plant, problem, loop) if declared for move in declared.adjustments)


def model_record(plant: Plant, problem: Problem | None, loop: ClosedLoop | None = None) -> dict[str, Any]:
    """The declared model, its refined equilibrium, the residual that was removed there, and what else was moved."""
    return {
        "dynamics": {x.name: shared_text(rate) for x, rate in zip(plant.x, plant.rates)},
        "dt": plant.dt,
        "sampled_from": {x.name: shared_text(rate) for x, rate in zip(plant.x, plant.source.rates)}
        if plant.source
        else None,
        "cost": text(problem.written_cost) if problem else None,
        "domain": by_name(plant.x, plant.domain),
        "input_limits": by_name(plant.u, plant.input_limits),
        "parameters": by_name(plant.parameters, plant.parameters.values()),
        "parameter_ranges": by_name(plant.parameter_ranges, plant.parameter_ranges.values()),
        "equilibrium": by_name(plant.x + plant.u, plant.x_rest + plant.u_rest),
        "equilibrium_residual": by_name(plant.x, plant.residual),
        "adjustments": [asdict(move) for move in adjustments(plant, problem, loop)],
    }


def policy_record(plant: Plant, policy: Sequence[sp.Expr]) -> dict[str, str]:
    """Input name -> the text of its inner expression."""
    return {u.name: text(law) for u, law in zip(plant.u, policy)}
