"""What the proofs by flows return. Everything here is in the user's symbols and units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from workbench.model import ClosedLoop

Ranges = Mapping[sp.Symbol, tuple[float, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Tube:
    """Bounds on every run from a box of starts, for all that the loop leaves uncertain, between samples too.

    Attributes:
        starts: state -> (low, high).
        times: rising from 0. Row k of the bounds holds from `times[k]` to `times[k + 1]`. Empty if nothing is proved.
        low, high: of shape (len(times) - 1, states). They lie in the domain.
        input_low, input_high: with a signal, the same for what the policy and the signal ask for together.
        reason: in plain words, why nothing is proved. Empty otherwise.
    """

    loop: ClosedLoop
    starts: Ranges
    times: np.ndarray
    low: np.ndarray
    high: np.ndarray
    input_low: np.ndarray
    input_high: np.ndarray
    reason: str = ""

    @property
    def proved(self) -> bool:
        return bool(len(self.times))

    def at(self, time: float) -> dict[sp.Symbol, tuple[float, float]]:
        """State -> (low, high) at one time. Past the tube's end they are infinite."""
        states = self.loop.plant.states
        if not (self.proved and 0 <= time <= self.times[-1]):
            return dict.fromkeys(states, (-math.inf, math.inf))
        row = min(int(np.searchsorted(self.times, time, "right")), len(self.low)) - 1
        return {x: (float(low), float(high)) for x, low, high in zip(states, self.low[row], self.high[row])}

    def __repr__(self) -> str:
        return f"Tube(until={self.times[-1]:.4g} s)" if self.proved else f"Tube(reason={self.reason!r})"


@dataclass(frozen=True, repr=False)
class Settling:
    """From every start in a box, the state always stays in the domain, and from `after` on it is within `accuracy`.

    That holds between samples too, and for every parameter value, disturbance, sensor error and set point declared.

    Attributes:
        starts: state -> (low, high), or None if nothing is proved.
        after: in seconds.
        accuracy: state -> its largest distance from its set point, or else from its declared resting value.
        band: the same in the long run. For a state that comes to rest, it is where the proof stopped.
        comes_to_rest: whether every run is also proved to tend to the equilibrium.
        tube: bounds over time. There are none if the claim comes from a region.
        widest: the widest box of the domain's shape whose samples settle in simulation, if a box was searched for.
        share: how wide `starts` is beside `widest`, by the geometric mean of their sides.
        pieces: into how many pieces the starts and the ranges were cut.
        out_of_work: whether the budget ended the proof or the search, so that a larger one may prove more.
        reason: in plain words, why nothing is proved, or why the box is well short of `widest`. Empty otherwise.
        seconds: how long the proof took.
    """

    loop: ClosedLoop
    starts: Ranges | None = None
    after: float = math.inf
    accuracy: Mapping[sp.Symbol, float] = field(default_factory=dict)
    band: Mapping[sp.Symbol, float] = field(default_factory=dict)
    comes_to_rest: bool = False
    tube: Tube | None = field(default=None, compare=False)
    widest: Ranges | None = None
    share: float | None = None
    pieces: int = 0
    out_of_work: bool = False
    reason: str = ""
    seconds: float = field(default=0.0, compare=False)

    @property
    def proved(self) -> bool:
        return self.starts is not None

    def record(self) -> dict[str, Any] | None:
        """The claim as result.json holds it."""
        if self.starts is None:
            return None
        names = dict(zip(self.loop.plant.states, (x.name for x in self.loop.plant.x)))
        return {
            "starts": {names[x]: list(ends) for x, ends in self.starts.items()},
            "after": self.after,
            "accuracy": {names[x]: distance for x, distance in self.accuracy.items()},
            "band": {names[x]: distance for x, distance in self.band.items()},
            "comes_to_rest": self.comes_to_rest,
        }

    def __repr__(self) -> str:
        if self.starts is None:
            return f"Settling(reason={self.reason!r})"
        return f"Settling(starts={dict(self.starts)}, after={self.after:g}, accuracy={dict(self.accuracy)})"
