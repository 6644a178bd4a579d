"""Read a time column and named columns of numbers from a CSV file, a data frame or arrays."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import InputError
from workbench.logs.layout import Layout, Wanted, find_layout, split_unit
from workbench.model.names import listing, name_of

if TYPE_CHECKING:
    import pandas as pd

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3, "min": 60.0, "h": 3600.0}
_DEGREES = re.compile(r"deg|°|rpm", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows whose times rise. An empty cell is NaN, and wholly empty rows are left out.

    Attributes:
        source: the file's name, or what to call the data in messages.
        names: of the time, and then of each column of `values`.
        rows: each row's number in the file, or its position in the arrays counting from 1.
        notes: what a reader of the results should know about how it was read.
    """

    source: str
    names: tuple[str, ...]
    times: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    notes: tuple[str, ...]

    def place(self, row: int, column: int = 0) -> str:
        """Such as `log.csv, row 12, column theta`, where column 0 is the time."""
        return f"{self.source}, row {self.rows[row]}, column {self.names[column]}"

    def empty_cells(self) -> np.ndarray:
        """The (row, column) of each empty cell, as `place` takes them."""
        return np.argwhere(np.isnan(np.column_stack([self.times, self.values])))


def read_table(
    source: Any, names: Sequence[str], columns: Mapping[Any, str] | None = None, what: str = "data"
) -> Table:
    """Read `t` and the named columns, in any order and letter case, and ignore the others.

    Args:
        source: a path, a data frame, a dict of arrays, or an array whose columns are the time and then `names`.
        columns: name -> the heading of its column, where they differ.
        what: what to call a source that is not a file.
    """
    everything = ("time" if "t" in names else "t", *names)
    wanted = Wanted(everything, _read_renaming(columns, everything))
    if isinstance(source, str | os.PathLike):
        label = os.fspath(source)
        frame, layout = _read_file(label, wanted)
    else:
        label, frame = what, _as_frame(source, everything, what)
        headings = [name_of(heading) or str(heading) for heading in frame.columns]
        found = wanted.match(headings, what)
        layout = Layout(",", ".", 0, len(headings), found, [split_unit(headings[k])[1] for k in found])
    rows = np.arange(len(frame)) + layout.skipped + 1
    numbers = np.empty((len(frame), len(everything)), order="F")
    for k, (name, column) in enumerate(zip(everything, layout.columns)):
        cells = frame.iloc[:, column]
        numbers[:, k], bad = _numbers(_seconds(cells) if k == 0 else cells, layout.decimal)
        for row in np.flatnonzero(bad)[:1]:
            raise InputError(
                f"{label}, row {rows[row]}, column {name}: {str(cells.iloc[row])[:40]!r} is not a number. Write it as "
                f"in -1234{layout.decimal}5, without thousands marks, or leave the cell empty to mark a gap."
            )
    if not (filled := ~np.isnan(numbers).all(1)).all():
        numbers, rows = numbers[filled], rows[filled]
    times = numbers[:, 0] * _SECONDS.get(layout.units[0], 1.0)
    return _checked(Table(label, everything, times, numbers[:, 1:], rows, _unit_notes(label, everything, layout.units)))


def _read_renaming(columns: Any, names: Sequence[str]) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        raise InputError(f'columns must be a dict from each name to its heading, such as {{"{names[0]}": "Seconds"}}.')
    renamed = {name_of(key) or str(key): str(heading) for key, heading in (columns or {}).items()}
    for name in renamed.keys() - set(names):
        raise InputError(f"A column is given for {name}, and the names are {listing(names)}. Write NAME=HEADING.")
    return renamed


def _read_file(path: str, wanted: Wanted) -> tuple[pd.DataFrame, Layout]:
    import pandas as pd

    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file, warnings.catch_warnings():
            layout = find_layout(file, wanted, path)
            file.seek(0)
            for _ in range(layout.skipped):
                file.readline()
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # a column with text in it is checked cell by cell
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                names=range(layout.width + 1),  # one spare, which shows a row that has too many cells
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=["", "nan", "NaN"],
            )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except pd.errors.ParserError as error:
        line = re.search(r"fields in line (\d+)", str(error))
        if line is None:
            raise InputError(f"{path} is not a valid CSV file: {str(error).strip()}. Look for a stray quote.") from None
        raise _too_wide(path, int(line[1]), layout) from None
    if not isinstance(frame.index, pd.RangeIndex):
        raise _too_wide(path, 1, layout)
    for row in np.flatnonzero(frame[layout.width].notna())[:1]:
        raise _too_wide(path, row + 1, layout)
    return frame, layout


def _too_wide(path: str, row: int, layout: Layout) -> InputError:
    return InputError(
        f"{path}, row {layout.skipped + row}, column {layout.width + 1}: the row has more cells than the header's "
        f"{layout.width}. Name every column, and keep the separator {layout.separator!r} out of the numbers."
    )


def _as_frame(source: Any, names: Sequence[str], what: str) -> pd.DataFrame:
    import pandas as pd

    try:
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a CSV file, a data frame or a dict of equally long arrays: {error}") from None
    if isinstance(frame.columns, pd.RangeIndex):
        if frame.shape[1] != len(names):
            raise InputError(f"{what} has shape {frame.shape}, and needs a column for each of {listing(names)}.")
        return frame.set_axis(list(names), axis=1)
    if frame.index.name is None and frame.index.dtype.kind in "mM":
        frame = frame.rename_axis("timestamp")
    return frame if frame.index.name in (None, *frame.columns) else frame.reset_index()


def _seconds(cells: pd.Series) -> pd.Series:
    """Clock times, as seconds from the first. Anything else is left as it is."""
    import pandas as pd

    if cells.dtype.kind == "O" and re.match(r"\d{4}-\d\d-\d\d[ T]", str(next(iter(cells.dropna()), ""))):
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        return _seconds(dates).astype(object).where(dates.notna(), cells)
    return (cells - cells.min()).dt.total_seconds() if cells.dtype.kind in "mM" else cells


def _numbers(cells: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """A column as floats, and which of its cells are neither finite numbers nor empty."""
    import pandas as pd

    if cells.dtype.kind in "fiu":
        values = cells.to_numpy(float, na_value=np.nan)
        return values, np.isinf(values)
    words = cells.map(lambda cell: cell if isinstance(cell, str) else str(cell).replace(".", decimal), "ignore")
    words = words.fillna("").astype(str).str.strip().str.replace("−", "-")
    plain = words
    if decimal == ",":  # a point may then mark thousands
        plain = words.mask(words.str.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}"), "ambiguous").str.replace(",", ".")
    values = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
    return values, ~np.isfinite(values) & (words != "").to_numpy()


def _unit_notes(source: str, names: Sequence[str], units: Sequence[str]) -> tuple[str, ...]:
    notes = [f"The times in {source} were converted from {units[0]} to seconds."] if units[0] in _SECONDS else []
    marked = (f"{name} [{unit}]" for name, unit in zip(names, units) if _DEGREES.search(unit))
    return (
        *notes,
        *(f"{name} in {source} was read as it stands. Check that the model has that unit." for name in marked),
    )


def _checked(table: Table) -> Table:
    if not len(table.rows):
        raise InputError(f"{table.source} has a header and no data. It needs rows of {listing(table.names)}.")
    for name, column in zip(table.names, [table.times, *table.values.T]):
        if np.isnan(column).all():
            raise InputError(f"{table.source}, column {name}: it is empty from row {table.rows[0]} on. Record it too.")
    timed = np.flatnonzero(~np.isnan(table.times))
    for k in np.flatnonzero(np.diff(table.times[timed]) <= 0)[:1]:
        before, after = table.times[timed[k : k + 2]]
        fault = f"runs backwards, from {before:.12g} to {after:.12g}" if after < before else f"stays at {after:.12g}"
        remedy = (
            "Sort the rows, or give each run its own file" if after < before else "Save more digits, or drop the row"
        )
        raise InputError(f"{table.place(timed[k + 1])}: time {fault}. {remedy}.")
    return table
