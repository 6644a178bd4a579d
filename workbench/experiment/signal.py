"""A probing signal: what is added to the policy's input, as a function of time."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.errors import InputError, check_seed, positive
from workbench.experiment.arrays import finite
from workbench.experiment.table import read_table
from workbench.model import Plant, t
from workbench.model.expressions import decimal, parts, substitute
from workbench.model.limits import check_size
from workbench.model.names import listing, name_of
from workbench.model.text import text

MAX_ROWS = 5_000_000
_SCANNED = 100_001  # times at which a formula's switching conditions are looked at
_HALVINGS = 30  # of a cell of that grid, which bring it down to rounding
_BESIDE_JUMP = 1e-11  # of the last time: well clear of that rounding


@dataclass(frozen=True, eq=False, repr=False)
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
        times = finite(switches, "switches").ravel()
        table = finite(levels, "levels")
        if (np.diff(times) <= 0).any():
            raise InputError("The switches of a signal must rise strictly. Sort them, and drop any that repeats.")
        if table.ndim > 2 or len(np.atleast_1d(table)) != len(times) > 1:
            raise InputError(f"levels needs a row for each of the {len(times)} switches, and has shape {table.shape}.")
        if period is not None and not 0 <= times[0] <= times[-1] < positive(period, "period"):
            raise InputError(f"The switches of a signal that repeats must lie from 0 up to its period, {period}.")
        table = table.reshape(len(times), -1)
        return cls((sp.S.Zero,) * table.shape[1], times, table, period)

    @classmethod
    def constant(cls, level: Any) -> Signal:
        """One level, or a list with one for each input. This is (48) of Lee, Park and Choi."""
        return cls(tuple(map(decimal, finite(level, "level").ravel())))

    @classmethod
    def square(cls, amplitude: Any, period: float) -> Signal:
        """`amplitude` for half of each period and its negative for the other half: (47) of Lee, Park and Choi."""
        level = finite(amplitude, "amplitude").ravel()
        period = positive(period, "period")
        return cls.held([0, period / 2], [level, -level], period)

    @classmethod
    def binary_noise(cls, amplitude: Any, hold: float, duration: float, seed: int = 0) -> Signal:
        """Plus or minus `amplitude`, drawn for each input every `hold` seconds. It repeats after `duration`."""
        level = finite(amplitude, "amplitude").ravel()
        hold = positive(hold, "hold")
        count = int(np.ceil(positive(duration, "duration") / hold))
        check_size(count, MAX_ROWS, "levels in the signal", "Hold each for longer, or shorten the duration.")
        signs = np.random.default_rng(check_seed(seed)).choice([-1.0, 1.0], (count, len(level)))
        return cls.held(hold * np.arange(count), level * signs, hold * count)

    @classmethod
    def sines(cls, amplitude: Any, frequencies: Any) -> Signal:
        """The mean of sines at `frequencies` in Hz, times `amplitude`. Several inputs take the frequencies in turn."""
        sizes = finite(amplitude, "amplitude").ravel()
        tones = finite(frequencies, "frequencies").ravel()
        if len(tones) < len(sizes):
            raise InputError(f"{len(sizes)} inputs need at least as many frequencies, and there are {len(tones)}.")
        shares = (tones[k :: len(sizes)] for k in range(len(sizes)))
        sums = (sp.Add(*(sp.sin(decimal(2 * np.pi * f) * t) for f in own)) / len(own) for own in shares)
        return cls(tuple(decimal(size) * total for size, total in zip(sizes, sums)))

    @classmethod
    def chirp(cls, amplitude: Any, low: float, high: float, duration: float) -> Signal:
        """A sine whose frequency moves evenly from `low` to `high` Hz in `duration`. Input k sweeps 1/k as far."""
        sizes = finite(amplitude, "amplitude").ravel()
        low = positive(low, "low")
        sweep = (positive(high, "high") - low) / positive(duration, "duration")
        phases = (decimal(2 * np.pi * low) * t + decimal(np.pi * sweep / (k + 1)) * t**2 for k in range(len(sizes)))
        return cls(tuple(decimal(size) * sp.sin(phase) for size, phase in zip(sizes, phases)))

    @classmethod
    def from_csv(cls, source: Any, inputs: Sequence[Any], columns: Mapping[Any, str] | None = None) -> Signal:
        """From a file or data frame with `t` and a column for each input. Time counts from its first row."""
        table = read_table(source, [name_of(u) or str(u) for u in inputs], columns, "signal")
        for row, column in table.empty_cells()[:1]:
            raise InputError(f"{table.place(row, column)}: the cell is empty. Write 0 where an input is not probed.")
        return cls.held(table.times - table.times[0], table.values)

    @classmethod
    def read(cls, plant: Plant, signal: Any, what: str = "exploration") -> Signal:
        """From a Signal, a CSV file, or input -> expression in `wb.t`, where an input left out is not probed."""
        if isinstance(signal, str | os.PathLike) or hasattr(signal, "columns"):
            return cls.from_csv(signal, plant.u)
        if isinstance(signal, Signal):
            if len(signal.formulas) != len(plant.u):
                raise InputError(f"{what} drives {len(signal.formulas)} inputs, and the plant has {len(plant.u)}.")
            return signal
        table = plant.names.table(signal, what, plant.u)
        allowed = (*plant.parameters, t)
        formulas = (plant.names.adopt(table.get(u, 0), f"{what} for {u}", allowed) for u in plant.u)
        return cls(tuple(substitute(e, {p: v for p, v in plant.parameters.items() if p != t}) for e in formulas))

    def csv(self, inputs: Sequence[Any], duration: float, step: float | None = None) -> str:
        """A file's text, with a row every `step` or at each switch. Its last row ends the probing at `duration`."""
        duration = positive(duration, "duration")
        if len(inputs) != len(self.formulas):
            raise InputError(f"The signal drives {len(self.formulas)} inputs, and {len(inputs)} are named.")
        if step is None and not self.is_held:
            raise InputError("A signal with formulas needs a step to be sampled at, as in step=0.001.")
        times = np.append(0, self.breaks(0, duration))
        if step is not None:
            count = int(np.ceil(duration / positive(step, "step") - 1e-9))
            check_size(count, MAX_ROWS, "rows in the signal", "Use a longer step.")
            times = step * np.arange(count)
        values = self.law(times[:, None]) + self.level((times + np.append(times[1:], duration)) / 2)
        file = io.StringIO()
        rows = [*zip(times, values.tolist()), (duration, [0.0] * len(inputs))]
        names = [name_of(u) or str(u) for u in inputs]
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["time" if "t" in names else "t", *names])
        writer.writerows([f"{time:.14g}", *row] for time, row in rows)
        return file.getvalue()

    def scaled(self, factor: float) -> Signal:
        """The same signal times a number."""
        formulas = tuple(decimal(factor) * formula for formula in self.formulas)
        return replace(self, formulas=formulas, levels=factor * self.levels)

    @property
    def is_held(self) -> bool:
        """Whether it is constant between its switches."""
        return all(formula.is_number for formula in self.formulas)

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

    def jumps(self, start: float, end: float) -> np.ndarray:
        """Times just before and after each jump of a sign or a Piecewise in the formulas.

        Each argument's zeros are sought on a grid, with its turning points added, as a narrow pulse lies at one.
        """
        nodes = [node for formula in self.formulas for node in parts(formula)]
        arguments = [node.args[0] for node in nodes if isinstance(node, sp.sign)]
        arguments += [node.lhs - node.rhs for node in nodes if node.is_Relational]
        if not arguments:
            return np.zeros(0)
        law = Law.of([t], arguments)
        grid = np.linspace(start, end, _SCANNED)
        grid = np.union1d(grid, _sign_changes(law.jacobian(), grid))
        times = (np.unique(_sign_changes(law, grid))[:, None] + _BESIDE_JUMP * end * np.array([-1, 1])).ravel()
        return np.asarray(times[(start < times) & (times < end)])

    def level(self, times: np.ndarray) -> np.ndarray:
        """The held part, of shape (..., inputs)."""
        rows = np.searchsorted(self.switches, times % self.period if self.period else times, side="right")
        table = np.zeros((len(self.switches) + 1, len(self.formulas)))
        table[1:] = self.levels if len(self.switches) else 0
        return table[rows]

    def at_steps(self, times: np.ndarray, dt: float) -> np.ndarray:
        """The values for steps that begin at these times. A switch that rounding puts just after one counts."""
        return np.asarray(self.law(times[:, None]) + self.level(times + 1e-6 * dt))

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """The values, of shape (..., inputs)."""
        times = np.asarray(times, float)
        return np.asarray(self.law(times[..., None]) + self.level(times))

    def __repr__(self) -> str:
        shown = [listing(text(formula, 4) for formula in self.formulas)] * any(f != 0 for f in self.formulas)
        shown += [f"{len(self.switches)} held levels up to {abs(self.levels).max():.4g}"] if len(self.switches) else []
        return f"Signal({' + '.join(shown) or 0}{f', period={self.period:g}' if self.period else ''})"


def _sign_changes(law: Law, grid: np.ndarray) -> np.ndarray:
    """By bisection, for each of the law's values and each cell of the grid over which it changes sign."""
    signs = np.sign(np.nan_to_num(law(grid[:, None])))
    cells, columns = np.nonzero(np.diff(signs, axis=0))
    before = grid[cells]
    after = grid[cells + 1]
    for _ in range(_HALVINGS if len(cells) else 0):
        middle = (before + after) / 2
        same = np.sign(law(middle[:, None])[np.arange(len(cells)), columns]) == signs[cells, columns]
        before = np.where(same, middle, before)
        after = np.where(same, after, middle)
    return np.asarray(before)
