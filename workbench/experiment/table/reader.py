"""Read a time column and named columns of numbers, in SI units and with rising times."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import InputError
from workbench.experiment.table.cells import clock_seconds, numbers
from workbench.experiment.table.columns import Wanted
from workbench.experiment.table.sources import Cells, file_cells, memory_cells
from workbench.experiment.table.units import CUSTOMARY, SECONDS, size_in_si
from workbench.model.names import listing

_MOST_FOOTER = 10  # rows of totals or closing words after the data
_SAME_READING = 1e-4  # of a column's range: rows at one time that differ by less hold one reading, written twice
_SERIAL_DATES = (36_526, 58_440)  # the years 2000 to 2060
_SERIAL_SPAN = 2  # days, and rows up to `_SERIAL_STEP` apart, which is a little over a minute
_SERIAL_STEP = 8e-4
_AROUND_REST = 0.4  # of the resting value, which tells even centimetres from inches
_LEAST_FILL = 0.02  # of a declared range: values that fill less may be in a unit that is far too large


class Range(NamedTuple):
    """Where a column's values belong, in the model's unit."""

    low: float
    high: float
    rest: float = 0.0

    def suits(self, column: np.ndarray) -> bool:
        """Whether most values are within it, and not tiny beside it."""
        inside = np.mean((self.low <= column) & (column <= self.high)) > np.mean(~np.isnan(column)) / 2
        return bool(inside and np.nanmax(abs(column)) > _LEAST_FILL * (self.high - self.low))

    def centres(self, column: np.ndarray) -> bool:
        """Whether the values lie around rest, as they can in only one unit unless that is zero."""
        return bool(abs(np.nanmedian(column) - self.rest) < _AROUND_REST * abs(self.rest))


@dataclass(frozen=True, eq=False)
class Table:
    """Rows whose times rise. An empty cell is NaN, and wholly empty rows are left out.

    Attributes:
        source: the file's name, or what to call the data in messages.
        names: of the time, and then of each column of `values`.
        rows: each row's number in the file, or its position in the arrays counting from 1.
        notes: what a reader of the results should know about how it was read.
        headings: of all the source's columns.
    """

    source: str
    names: tuple[str, ...]
    times: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    notes: tuple[str, ...]
    headings: tuple[str, ...]

    def place(self, row: int, column: int = 0) -> str:
        """Such as `log.csv, row 12, column theta`, where column 0 is the time."""
        return f"{self.source}, row {self.rows[row]}, column {self.names[column]}"

    def empty_cells(self) -> np.ndarray:
        """The (row, column) of each empty cell, as `place` takes them."""
        return np.argwhere(np.isnan(np.column_stack([self.times, self.values])))


def read_table(
    source: Any,
    names: Sequence[str],
    columns: Mapping[Any, Any] | None = None,
    what: str = "data",
    *,
    states: Collection[str] = (),
    optional: Collection[str] = (),
    ranges: Mapping[str, Range] | None = None,
    step: float | None = None,
) -> Table:
    """Read `t` and the named columns, in any order and letter case, and ignore the others.

    Args:
        source: a path, a data frame, a dict of arrays, or an array whose columns are the time and then `names`.
        columns: name -> the heading of its column, where they differ, which may end in `[unit]` or `*factor`.
        what: what to call a source that is not a file.
        states: the names that cannot jump. The others may have two rows at one time, of which the later counts.
        optional: the names that may have no column. They are then left out of the table.
        ranges: name -> where its values belong, which shows whether a declared unit is the model's own.
        step: the time from row to row, for a source with no time column.
    """
    time = "time" if "t" in names else "t"
    wanted = Wanted((time, *names), columns, [*optional, time] if step else optional)
    is_file = isinstance(source, str | os.PathLike)
    label = os.fspath(source) if is_file else what
    cells = file_cells(label, wanted) if is_file else memory_cells(source, wanted, label)
    table, present, is_clock = _parsed(cells, wanted, label, step)
    notes = list(table.notes)
    for k, column in zip(present, [table.times, *table.values.T]):
        name = wanted.names[k]
        unit = "" if cells.units[k] == "-" else cells.units[k]
        request = wanted.requests[k]
        place = f"{label}, column {name}"
        if np.isnan(column).all():
            raise InputError(f"{place}: it is empty from row {table.rows[0]} on. Record it too.")
        if request.factor is not None or (k == 0 and is_clock):
            column *= request.factor or 1
        elif unit:
            if k == 0:
                done = _to_seconds(unit, column, place)
            else:
                done = _to_model_unit(unit, column, (ranges or {}).get(name), place, f"{name}={request.heading}")
            notes += [f"{name} in {label} was {done}."] if done else []
        elif k == 0:
            _check_not_days(column, place)
    return _with_rising_times(replace(table, notes=tuple(notes)), states)


def _parsed(cells: Cells, wanted: Wanted, label: str, step: float | None) -> tuple[Table, list[int], bool]:
    """The table in the source's own units, which of the wanted names it has, and whether its times carried a unit."""
    found = {k: column for k, column in enumerate(cells.columns) if column is not None}
    present = sorted({0, *found})
    count = len(next(iter(found.values())))
    values = np.full((count, len(present)), np.nan, order="F")
    unread = np.zeros(values.shape, bool)
    clock = clock_seconds(found[0]) if 0 in found else None
    for position, k in enumerate(present):
        if k in found:
            values[:, position], unread[:, position] = clock if clock and k == 0 else numbers(found[k], cells.decimal)
    filled = np.flatnonzero((~np.isnan(values) | unread).any(1))
    kept = filled[: len(filled) - _footer(values[filled[-_MOST_FOOTER:]], unread[filled[-_MOST_FOOTER:]], cells)]
    if not len(kept):
        raise InputError(f"{label} has a header and no data. It needs rows of {listing(wanted.names)}.")
    for row, position in np.argwhere(unread[: kept[-1] + 1])[:1]:
        k = present[position]
        raise InputError(
            f"{label}, row {row + cells.first_row}, column {wanted.names[k]}: {str(found[k].iloc[row])[:40]!r} is not "
            f"a number. Write it as in -1234{cells.decimal}5, without thousands marks, or leave the cell empty to mark "
            "a gap."
        )
    if 0 not in found:
        values[:, 0] = np.arange(count) * (step or 0)
    ending = f"{label} was read up to row {kept[-1] + cells.first_row}, where its numbers end."
    notes = (ending,) if len(kept) < len(filled) else ()
    values = values[kept] if len(kept) < count else values
    names = tuple(wanted.names[k] for k in present)
    rows = kept + cells.first_row
    table = Table(label, names, values[:, 0], values[:, 1:], rows, notes, cells.headings)
    return table, present, clock is not None


def _footer(values: np.ndarray, unread: np.ndarray, cells: Cells) -> int:
    """How many of these last rows are no data: closing words, totals, or a line that the logger did not finish."""
    first = 0 if cells.columns[0] is not None else 1
    is_data = ~unread[:, first]
    if cells.ends_mid_line and len(values):
        is_data[-1] &= np.isfinite(values[-1, first:]).all()
    return int(np.argmax(is_data[::-1])) if is_data.any() else 0


def _check_not_days(times: np.ndarray, place: str) -> None:
    """A spreadsheet writes a date as days since 1900, and as seconds those would be a few instants of a day."""
    first = np.nanmin(times)
    span = np.nanmax(times) - first
    if _SERIAL_DATES[0] < first < _SERIAL_DATES[1] and span < min(_SERIAL_SPAN, _SERIAL_STEP * len(times)):
        raise InputError(
            f"{place}: {first:.11g} may be a spreadsheet's date, which counts days. Give the unit, as in "
            '--column "t=HEADING [d]" or "t=HEADING [s]".'
        )


def _to_seconds(unit: str, times: np.ndarray, place: str) -> str:
    """Convert in place, and say what was done, if anything."""
    if unit.casefold() not in SECONDS and unit not in SECONDS:
        raise InputError(
            f"{place}: {unit[:40]!r} is not a known unit of time. Write s, ms, us, ns, min or h, or give the seconds "
            'in one unit, as in --column "t=HEADING*0.001".'
        )
    size = SECONDS.get(unit) or SECONDS[unit.casefold()]
    times *= size
    return f"converted from {unit} to SI units" if size != 1 else ""


def _to_model_unit(unit: str, column: np.ndarray, expected: Range | None, place: str, request: str) -> str:
    """Likewise. The model is taken to be in SI or in a customary unit, unless its range and rest show otherwise."""
    size, shift = CUSTOMARY.get(unit.casefold()) or (size_in_si(unit), 0.0)
    remedy = f'Give the factor to the model\'s unit, as in --column "{request}*1" to read it as it stands.'
    if size is None:
        raise InputError(f"{place}: the unit {unit[:40]!r} is not known. {remedy}")
    stands = unit.casefold() in CUSTOMARY
    converted = column * size + shift
    usual, other = (column, converted) if stands else (converted, column)
    if expected and expected.suits(other) and not expected.suits(usual):
        if not expected.centres(other):
            raise InputError(
                f"{place}: the unit is {unit}, and the declared range, {expected.low:g} to {expected.high:g}, suggests "
                f"that the model has {'another' if stands else 'no SI'} unit. "
                + (f"Add {shift:g} to the column, and drop its unit." if shift else remedy)
            )
        if not stands:
            return f"left in {unit}, as only then does it lie around the declared equilibrium"
    elif stands:
        return ""
    column[:] = converted
    return f"converted from {unit} to SI units" if size != 1 or shift else ""


def _with_rising_times(table: Table, states: Collection[str]) -> Table:
    """Rows at one time become one: a row written twice, both sides of a switch, or a row for each signal."""
    timed = np.flatnonzero(~np.isnan(table.times))
    gaps = np.diff(table.times[timed])
    for k in np.flatnonzero(gaps < 0)[:1]:
        before, after = table.times[timed[k : k + 2]]
        raise InputError(
            f"{table.place(timed[k + 1])}: time runs backwards, from {before:.12g} to {after:.12g}. Sort the rows, or "
            "give each run its own file."
        )
    if gaps.all():
        return table
    import pandas as pd

    begins = np.ones(len(table.times), bool)
    begins[timed[1:]] = gaps > 0
    groups = pd.DataFrame(table.values).groupby(np.cumsum(begins))
    sizes = np.nanmax(table.values, axis=0) - np.nanmin(table.values, axis=0)
    differs = (groups.max() - groups.min()).to_numpy() > _SAME_READING * sizes
    clashes = differs & (np.isin(table.names[1:], list(states)) | (groups.nunique().to_numpy() > 2))
    for row in np.flatnonzero(begins)[clashes.any(1)][:1]:
        raise InputError(
            f"{table.place(row + 1)}: time stays at {table.times[row]:.12g} while the readings change. Save more "
            "digits, or drop the row."
        )
    return replace(table, times=table.times[begins], values=groups.last().to_numpy(float), rows=table.rows[begins])
