"""A probing signal: what is added to the policy's input, as a function of time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.errors import InputError
from workbench.model import Plant, t
from workbench.model.expressions import substitute


@dataclass(frozen=True, eq=False)
class Signal:
    """e(t) = formulas(t) + levels[k], where `levels[k]` is held from `switches[k]` to the next switch.

    There is one formula and one column of levels for each input. The held part is zero before the first switch, and
    repeats every `period` if there is one.
    """

    formulas: tuple[sp.Expr, ...]
    switches: np.ndarray = field(default_factory=lambda: np.zeros(0))
    levels: np.ndarray = field(default_factory=lambda: np.zeros((0, 1)))
    period: float | None = None

    @classmethod
    def held(cls, switches: Sequence[float] | np.ndarray, levels: Any, period: float | None = None) -> Signal:
        """A piecewise constant signal, with a row of `levels` for each switch."""
        table = np.array(levels, float).reshape(len(switches), -1)
        return cls((sp.S.Zero,) * table.shape[1], np.array(switches, float), table, period)

    @classmethod
    def read(cls, plant: Plant, signal: Any, what: str = "exploration") -> Signal:
        """From a Signal, or from input -> expression in `wb.t`, where an input that is left out is not probed."""
        if isinstance(signal, Signal):
            if len(signal.formulas) != len(plant.u):
                raise InputError(f"{what} drives {len(signal.formulas)} inputs, and the plant has {len(plant.u)}.")
            return signal
        table, allowed = plant.names.table(signal, what, plant.u), (*plant.parameters, t)
        formulas = (plant.names.adopt(table.get(u, 0), f"{what} for {u}", allowed) for u in plant.u)
        return cls(tuple(substitute(e, {p: v for p, v in plant.parameters.items() if p != t}) for e in formulas))

    @cached_property
    def law(self) -> Law:
        """The formulas as a function of time."""
        return Law.of([t], self.formulas)

    def breaks(self, start: float, end: float) -> np.ndarray:
        """The switching times strictly between two times."""
        times = self.switches
        if self.period:
            cycles = np.arange(np.floor(start / self.period), np.floor(end / self.period) + 1)
            times = (self.period * cycles[:, None] + times).ravel()
        return times[(start < times) & (times < end)]

    def level(self, times: np.ndarray) -> np.ndarray:
        """The held part, of shape (..., inputs)."""
        rows = np.searchsorted(self.switches, times % self.period if self.period else times, side="right")
        table = np.zeros((len(self.switches) + 1, len(self.formulas)))
        table[1:] = self.levels if len(self.switches) else 0
        return table[rows]

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """The values, of shape (..., inputs)."""
        times = np.asarray(times, float)
        return np.asarray(self.law(times[..., None]) + self.level(times))
