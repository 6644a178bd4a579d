"""A continuous plant whose input is held from one sample to the next."""

import copy
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model.expressions import decimal
from workbench.model.plant import Plant


def sample(plant: Plant, dt: float) -> Plant:
    """The discrete plant that a controller sees when it reads the state every `dt` seconds and holds its input.

    Simulation and learning integrate the continuous equations over each step. Derivations and proofs need a formula,
    and use the step model x+ = x + M (f + g u), where M is the integral of exp(A s) over the step and A is the Jacobian
    at rest. It is exact for a linear plant, and has the exact linearisation for any other.
    """
    from scipy.linalg import expm

    if not isinstance(plant, Plant) or plant.dt:
        raise InputError("sample needs a continuous Plant: one that is declared without dt.")
    dt, unit, n = positive(dt, "dt"), plant.unit, len(plant.x)
    with np.errstate(all="ignore"):
        flow = expm(dt * np.block([[unit.linearisation.a, np.eye(n)], [np.zeros((n, 2 * n))]]))
    if not abs(flow[:n, :n]).max() < 1e6:
        raise InputError(f"The plant grows a millionfold within dt = {dt:g} s. Sample it faster.")
    mean = flow[:n, n:] * np.outer(unit.scale, 1 / unit.scale)
    rates = [plant.present(rate - residual) for rate, residual in zip(plant.rates, plant.residual)]

    def shown(symbols: Any, values: Any) -> dict[Any, Any]:
        return dict(zip(map(plant.present, symbols), values))

    sampled = Plant(
        {x: x + sp.Add(*(decimal(m) * rate for m, rate in zip(row, rates))) for x, row in zip(plant.states, mean)},
        plant.inputs,
        domain=shown(plant.x, plant.domain),
        parameters=shown(plant.parameters, plant.parameters.values()),
        parameter_ranges=shown(plant.parameter_ranges, plant.parameter_ranges.values()),
        dt=dt,
        equilibrium=shown(plant.x + plant.u, plant.x_rest + plant.u_rest),
        input_limits=shown(plant.u, plant.input_limits),
    )
    sampled.source, sampled.typed_rest = plant, plant.typed_rest
    sampled.approximate = bool(plant.parameter_ranges) or not plant.is_linear
    return sampled


def step_model(plant: Plant) -> Plant:
    """The discrete plant that follows a sampled plant's step model exactly, and about which proofs can be made."""
    if not plant.approximate:
        return plant
    model = copy.copy(plant)
    model.source, model.approximate = None, False
    return model
