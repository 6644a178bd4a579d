"""A continuous plant whose input is held from one sample to the next."""

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model.expressions import decimal
from workbench.model.plant import Plant
from workbench.model.time_base import flow_and_integral

_MOST_GROWTH = 1e6  # within one step. Beyond it, rounding the state is a disturbance that the controller cannot reject


class SampledPlant(Plant):
    """The discrete plant whose step is the flow of its `source` under a held input.

    Its `rates` are the step model, whose numbers are rounded. So no proof about this plant may read them, even if it
    is linear: a proof encloses the flow of the source.
    """

    source: Plant

    def __init__(self, source: Plant, dt: float) -> None:
        drift = [rate - residual for rate, residual in zip(source.rates, source.residual)]
        integral = _flow_integral(source, dt)
        steps = [x + sp.Add(*map(sp.Mul, map(decimal, row), drift)) for x, row in zip(source.x, integral)]
        super().__init__(**source.arguments(dynamics=dict(zip(source.states, steps)), dt=dt))
        self.source = source
        self.typed_rest = source.typed_rest
        self.constant_parameters = source.constant_parameters

    @property
    def approximate(self) -> bool:
        return bool(self.parameter_ranges) or not self.source.is_linear


def _flow_integral(plant: Plant, dt: float) -> np.ndarray:
    """M, the integral of exp(A s) from 0 to dt, in the user's units."""
    unit = plant.unit
    with np.errstate(all="ignore"):
        flow, integral = flow_and_integral(unit.linearisation.a, dt)
    if not abs(flow).max() < _MOST_GROWTH:
        raise InputError(f"The plant grows a millionfold within dt = {dt:g} s. Sample it faster.")
    return np.asarray(integral * np.outer(unit.scale, 1 / unit.scale))


def sample(plant: Plant, dt: float) -> Plant:
    """The discrete plant that a controller sees when it reads the state every `dt` seconds and holds its input.

    Simulation and learning integrate the continuous equations over each step. Derivations need a formula, and use the
    step model x+ = x + M x', where M is the integral of exp(A s) over the step and A is the Jacobian at rest. To
    rounding, it is exact for a linear plant and has the exact linearisation for any other.
    """
    if not isinstance(plant, Plant) or plant.dt:
        raise InputError("sample needs a continuous Plant: one that is declared without dt.")
    return SampledPlant(plant, positive(dt, "dt"))


def step_model(plant: Plant) -> Plant:
    """The discrete plant that follows a sampled plant's step model exactly. Any plant with a formula is its own."""
    if not plant.approximate:
        return plant
    model = Plant(**plant.arguments())
    model.typed_rest = plant.typed_rest
    model.constant_parameters = plant.constant_parameters
    return model
