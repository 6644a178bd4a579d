"""What a run of a sweep must achieve."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import InputError, positive, whole
from workbench.model import Plant

FINAL_SHARE = 0.2  # of the duration, for which a run must stay in the band
_MAX_STARTS = 100_000


@dataclass(frozen=True)
class Criterion:
    """Each run draws `starts` starts from a box, and samples each at `samples` even times up to `duration`.

    Attributes:
        low, high: offsets from rest, in the user's units.
        band: how near to rest the state must end, as a share of the way to the domain's edge.
        accuracy: in place of the band, each state's largest distance from rest or from its set point, in the user's
            units. It is infinite for a state that may rest anywhere.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    starts: int
    duration: float
    samples: int
    band: float
    accuracy: tuple[float, ...] | None = None

    def figures(self) -> dict[str, Any]:
        """The fields that are in use."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def excess(self, plant: Plant, errors: np.ndarray) -> np.ndarray:
        """Errors in unit coordinates, of shape (..., states), as multiples of what is allowed at the end of a run."""
        if self.accuracy is None:
            return np.asarray(plant.unit.reach(errors) / self.band)
        return np.asarray((abs(errors) * plant.unit.scale / self.accuracy).max(-1))

    @cached_property
    def times(self) -> np.ndarray:
        """The sample times, from zero."""
        return np.linspace(0, self.duration, self.samples + 1)


def check_criterion(starts: int, duration: float | None, band: float | None) -> None:
    """Refuse bad settings before any long work."""
    whole(starts, "starts", 1, _MAX_STARTS)
    if duration is not None:
        positive(duration, "duration")
    if band is not None and positive(band, "band") >= 1:
        raise InputError(f"band is a share of the way to the domain's edge, such as 0.05, and it is {band}.")
