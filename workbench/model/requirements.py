"""What a design must achieve for its verdict to be `verified`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model.names import interval
from workbench.model.plant import Plant

Box = tuple[tuple[sp.Expr, sp.Expr], ...]

# For a settling time that comes with no accuracy: the usual 2% band, here of half the domain's width.
_SETTLED_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """Claims that must be proved.

    Args:
        starts: state -> (low, high), anywhere in the domain. From every start in this box the state must settle
            without leaving the domain. States left out start at rest.
        accuracy: state -> its largest distance from rest, or from its set point, once it has settled.
        settling_time: the seconds after which `accuracy` must hold. Without one, each state with a set point, or
            else every state, must then be within 2% of half its domain's width.
        suboptimality: the controller may cost at most this share more than the best possible, such as 0.05. It must
            hold from all of `starts` or, without them, on some set around the equilibrium.
    """

    starts: Mapping[Any, Any] | None = None
    accuracy: Mapping[Any, float] | None = None
    settling_time: float | None = None
    suboptimality: float | None = None

    def __post_init__(self) -> None:
        for name in ("settling_time", "suboptimality"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, positive(value, f"The required {name}"))

    @property
    def asks_settling(self) -> bool:
        """Whether anything is required of how the state settles."""
        return self.starts is not None or bool(self.accuracy or self.settling_time)

    def distances(self, plant: Plant) -> dict[sp.Symbol, float]:
        """The required accuracy, for the inner states that have one."""
        table = plant.names.table(self.accuracy, "The required accuracy", plant.x)
        if self.settling_time and not table:
            return {x: _SETTLED_SHARE * float(high - low) / 2 for x, (low, high) in zip(plant.x, plant.domain)}
        return {x: positive(distance, f"The required accuracy of {x}") for x, distance in table.items()}

    def tracking(self, plant: Plant, setpoints: Collection[sp.Symbol]) -> "Requirements":
        """With set points, a settling time alone is about their states, since the others must move to hold them."""
        if self.accuracy or not setpoints:
            return self
        return replace(self, accuracy={x: most for x, most in self.distances(plant).items() if x in setpoints})

    def unit_box(self, plant: Plant) -> tuple[np.ndarray, np.ndarray] | None:
        """The low and the high corner of any required starts, in unit coordinates."""
        if (box := self.box(plant)) is None:
            return None
        low, high = plant.unit.points(np.array(box, float).T)
        return low, high

    def box(self, plant: Plant) -> Box | None:
        """The exact (low, high) of each state, if starts are required."""
        if self.starts is None:
            return None
        table = plant.names.table(self.starts, "The required starts", plant.x)
        given = {x: interval(pair, f"The required starts of {x}") for x, pair in table.items()}
        for x, (low, high) in zip(plant.x, plant.domain):
            if x in given and not (low <= given[x][0] and given[x][1] <= high):
                raise InputError(
                    f"The required starts of {x} reach outside its domain. Narrow them, or widen the domain."
                )
        return tuple(given.get(x, (rest, rest)) for x, rest in zip(plant.x, plant.x_rest))
