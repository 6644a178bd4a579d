"""What a sweep varies. Every run follows from the design and its own number."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.sweep.criterion import Criterion
from workbench.codegen import Law
from workbench.errors import InputError
from workbench.learn import Method
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.expressions import exact_number
from workbench.model.hardware import CheckedHardware
from workbench.model.names import interval
from workbench.model.requirements import Requirements

_MOST_NOISE_LEVELS = 20  # each gets a point on a chart


@dataclass(frozen=True)
class Draw:
    """One run's conditions, and its own random numbers for all the rest."""

    parameters: dict[sp.Symbol, float]
    noise: float
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class SweepDesign:
    """With a `learner`, each run learns again. Without one, each run tests `law`.

    With hardware, `deployed` is the declared loop on it. Each run tests that, or deploys what it learned likewise.
    """

    model: Plant | Problem
    law: Law | None
    learner: Method | None
    ranges: dict[sp.Symbol, tuple[float, float]]
    noise: tuple[float, ...]
    criterion: Criterion
    seed: int
    requirements: Requirements
    deployed: ClosedLoop | None

    @property
    def problem(self) -> Problem | None:
        """None if no cost was declared."""
        return self.model if isinstance(self.model, Problem) else None

    @property
    def plant(self) -> Plant:
        """As declared."""
        return self.model.plant if isinstance(self.model, Problem) else self.model

    def draw(self, number: int) -> Draw:
        """Parameters are uniform and independent, and the noise levels take turns."""
        rng = np.random.default_rng([self.seed, number])
        parameters = {p: float(rng.uniform(*ends)) for p, ends in self.ranges.items()}
        return Draw(parameters, self.noise[number % len(self.noise)], rng)


def read_ranges(
    plant: Plant, parameters: Mapping[Any, Any] | None, hardware: CheckedHardware | None
) -> dict[sp.Symbol, tuple[float, float]]:
    """Each parameter's (low, high) in the declared order, with equal ends for a single value."""
    if parameters and not plant.parameters:
        raise InputError("The plant has no parameters to vary. Declare them with parameters={...} in wb.Plant.")
    given = (plant.source or plant).parameter_ranges if parameters is None else parameters
    table = plant.names.table(given, "parameters", list(plant.parameters))
    for p in table.keys() & (hardware.disturbances if hardware else set()):
        raise InputError(f"{p} is a disturbance of the hardware, so it varies within each run already. Leave it out.")
    return {p: _read_range(table[p], f"The range of {p}") for p in plant.parameters if p in table}


def _read_range(given: Any, what: str) -> tuple[float, float]:
    low, high = interval(given, what) if hasattr(given, "__len__") else [exact_number(given, what)] * 2
    return float(low), float(high)


def read_noise(noise: Any) -> tuple[float, ...]:
    """One level or several, in rising order."""
    try:
        levels = np.unique(np.array(noise, float))
    except (TypeError, ValueError):
        levels = np.zeros(0)
    if not (0 < len(levels) <= _MOST_NOISE_LEVELS and levels[0] >= 0 and levels[-1] < 1):
        raise InputError(
            f"noise must be 1 to {_MOST_NOISE_LEVELS} shares of the domain, each below 1, and it is {noise!r}. "
            "For 1%, write 0.01."
        )
    return tuple(levels.tolist())
