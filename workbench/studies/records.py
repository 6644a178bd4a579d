"""The model and a policy as result.json holds them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from workbench.model import Plant, Problem
from workbench.model.text import text


def model_record(plant: Plant, problem: Problem | None) -> dict[str, Any]:
    """The declared model, its refined equilibrium, and the residual that was removed there."""

    def table(symbols: Any, values: Any) -> dict[str, Any]:
        return {symbol.name: np.array(value, float) for symbol, value in zip(symbols, values)}

    return {
        "dynamics": {x.name: text(rate) for x, rate in zip(plant.x, plant.rates)},
        "dt": plant.dt,
        "sampled_from": {x.name: text(rate) for x, rate in zip(plant.x, plant.source.rates)} if plant.source else None,
        "cost": text(problem.cost) if problem else None,
        "domain": table(plant.x, plant.domain),
        "input_limits": table(plant.u, plant.input_limits),
        "parameters": table(plant.parameters, plant.parameters.values()),
        "parameter_ranges": table(plant.parameter_ranges, plant.parameter_ranges.values()),
        "equilibrium": table(plant.x + plant.u, plant.x_rest + plant.u_rest),
        "equilibrium_residual": table(plant.x, plant.residual),
    }


def policy_record(plant: Plant, policy: Sequence[sp.Expr]) -> dict[str, str]:
    """Input name -> the text of its inner expression."""
    return {u.name: text(law) for u, law in zip(plant.u, policy)}
