"""What a design must achieve for its verdict to be `verified`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from workbench.errors import InputError, positive
from workbench.model.names import interval
from workbench.model.plant import Plant

Box = tuple[tuple[sp.Expr, sp.Expr], ...]


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """Claims that must be proved.

    Args:
        starts: state -> (low, high). This box must lie in the region of attraction. States left out are at rest.
        suboptimality: the controller may cost at most this share more than the best possible, such as 0.05. It must
            hold from all of `starts` or, without them, on some set around the equilibrium.
    """

    starts: Mapping[Any, Any] | None = None
    suboptimality: float | None = None

    def __post_init__(self) -> None:
        if self.suboptimality is not None:
            positive(self.suboptimality, "The required suboptimality")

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
