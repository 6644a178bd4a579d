"""The wanted columns of a file or of data in memory, as cells that are not yet checked."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TextIO

import numpy as np

from workbench.errors import InputError
from workbench.experiment.table.cells import EMPTY
from workbench.experiment.table.columns import Column, Wanted
from workbench.experiment.table.layout import Layout, find_layout
from workbench.model.limits import check_size
from workbench.model.names import listing, name_of

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 100_000_000
_CHUNK = 2_000_000  # cells that are parsed at a time, so that columns which are not wanted take no memory
_UNPACK: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True, eq=False)
class Cells:
    """For each wanted name its cells, or None for an absent optional one, and its declared unit.

    The first cell is in row `first_row` of the file. A file that `ends_mid_line` may have been cut off.
    """

    columns: list[pd.Series | None]
    units: list[str]
    headings: tuple[str, ...]
    first_row: int = 1
    decimal: str = "."
    ends_mid_line: bool = False


def check_count(values: int, source: str) -> None:
    """Refuse a log that is too large to hold."""
    check_size(values, MAX_VALUES, f"or more numbers in {source}", "Use a part of it, or every few rows.")


def file_cells(path: str, wanted: Wanted) -> Cells:
    """The reader is chosen by the extension. Any that is not known is taken for text."""
    suffix = Path(path).suffix.lower()
    try:
        with _UNPACK.get(suffix, open)(path, "rb") as file:
            if suffix in (".xlsx", ".xlsm"):
                return _text_cells(_sheet_as_text(file, wanted), wanted, path)
            if suffix in _BINARY:
                return memory_cells(_BINARY[suffix](file), wanted, path)
            encoding = json.detect_encoding(file.peek(4)[:4])  # UTF-8, or what a byte-order mark says
            return _text_cells(io.TextIOWrapper(file, encoding, errors="replace"), wanted, path)
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Use a part of it, or every few rows.") from None
    except Exception as error:  # each library has errors of its own for a damaged file
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        raise InputError(f"{path} cannot be read as a {suffix or 'text'} file: {error}. Save it as CSV.") from None


def memory_cells(source: Any, wanted: Wanted, what: str) -> Cells:
    """From a data frame, a dict of arrays, or an array whose columns are in the wanted order."""
    import pandas as pd

    if isinstance(source, Mapping):
        source = _series_only(source, wanted, what)
    try:
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a file, a data frame or a dict of equally long arrays: {error}") from None
    check_count(len(frame) * len(wanted.names), what)
    if isinstance(frame.columns, pd.RangeIndex):
        lacks_time = wanted.names[0] in wanted.optional and frame.shape[1] == len(wanted.names) - 1
        names = wanted.names[1:] if lacks_time else wanted.names
        if frame.shape[1] != len(names):
            raise InputError(f"{what} has shape {frame.shape}, and needs a column for each of {listing(names)}.")
        frame = frame.set_axis([request.heading for request in wanted.requests[-len(names) :]], axis=1)
    if frame.index.name is None and frame.index.dtype.kind in "mM":
        frame = frame.rename_axis("timestamp")
    if frame.index.name not in (None, *frame.columns):
        frame = frame.reset_index()
    headings = [name_of(heading) or str(heading) for heading in frame.columns]
    columns = wanted.match(headings, what)
    cells = [None if column is None else frame.iloc[:, column.index] for column in columns]
    return Cells(cells, _units(columns), tuple(headings))


def _series_only(entries: Mapping[Any, Any], wanted: Wanted, what: str) -> dict[str, Any]:
    """The wanted entries, and blanks for the others, since those may have any shape, as a sample rate does."""
    named = {name_of(key) or str(key): entry for key, entry in entries.items()}
    used = {column.index for column in wanted.match(list(named), what) if column}
    return {
        name: (np.ravel(entry) if np.ndim(entry) > 1 else entry) if k in used else np.nan
        for k, (name, entry) in enumerate(named.items())
    }


def _units(columns: list[Column | None]) -> list[str]:
    return [column.unit if column else "" for column in columns]


def _parquet(file: IO[bytes]) -> Any:
    import pandas as pd

    return pd.read_parquet(file)


def _numpy(file: IO[bytes]) -> Any:
    loaded = np.load(file)
    return loaded if isinstance(loaded, np.ndarray) else _variables(loaded)


def _matlab(file: IO[bytes]) -> Any:
    from scipy.io import loadmat

    return _variables({name: entry for name, entry in loadmat(file, simplify_cells=True).items() if name[:2] != "__"})


def _variables(stored: Mapping[str, Any]) -> Any:
    """A file's named arrays, or else its one matrix or structure."""
    return next(iter(stored.values())) if len(stored) == 1 else stored


_BINARY = {".parquet": _parquet, ".npz": _numpy, ".npy": _numpy, ".mat": _matlab}


def _sheet_as_text(file: IO[bytes], wanted: Wanted) -> TextIO:
    """The sheet that names the most columns, as CSV, since like a text file it may have titles and a row of units."""
    import pandas as pd

    def names_found(sheet: pd.DataFrame) -> int:
        rows = sheet.head(50).astype(str).fillna("").to_numpy().tolist()
        return max((sum(map(bool, wanted.candidates(row))) for row in rows), default=0)

    sheet = max(pd.read_excel(file, sheet_name=None, header=None, engine="openpyxl").values(), key=names_found)
    return io.StringIO(sheet.to_csv(header=False, index=False, lineterminator="\n"))


def _text_cells(file: TextIO, wanted: Wanted, path: str) -> Cells:
    import pandas as pd

    layout = find_layout(file, wanted, path)
    file.seek(0)
    lines = -layout.skipped
    ending = ""
    while block := file.read(1 << 22):  # counting is far quicker than parsing, so a huge file is refused early
        lines += block.count("\n")
        ending = block[-1]
        check_count(lines * len(wanted.names), path)
    file.seek(0)
    for _ in range(layout.skipped):
        file.readline()
    frame = pd.concat(_chunks(file, layout, path))
    columns = [None if column is None else frame[column.index] for column in layout.columns]
    return Cells(columns, _units(layout.columns), layout.headings, layout.skipped + 1, layout.decimal, ending != "\n")


def _chunks(file: TextIO, layout: Layout, path: str) -> Iterator[pd.DataFrame]:
    import pandas as pd

    width = max(layout.width + 1, layout.widest)  # the spare columns show a row that has too many cells
    options: dict[str, Any] = {
        "sep": r"\s+" if layout.separator == " " else layout.separator,
        "decimal": layout.decimal,
    }
    options |= {"skipinitialspace": True, "skip_blank_lines": False, "keep_default_na": False}
    empty = [*EMPTY, *map(str.upper, EMPTY), "NaN"]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # a column with text in it is checked cell by cell
            for chunk in pd.read_csv(file, names=range(width), na_values=empty, chunksize=_CHUNK // width, **options):
                for row in chunk.index[chunk.iloc[:, layout.width :].notna().any(axis=1)][:1]:
                    raise _too_wide(path, row + 1, layout)
                yield chunk[[column.index for column in layout.columns if column]]
    except pd.errors.ParserError as error:
        line = re.search(r"fields in line (\d+)", str(error))
        if line is None:
            raise InputError(f"{path} is not a valid CSV file: {str(error).strip()}. Look for a stray quote.") from None
        raise _too_wide(path, int(line[1]), layout) from None


def _too_wide(path: str, row: int, layout: Layout) -> InputError:
    return InputError(
        f"{path}, row {layout.skipped + row}, column {layout.width + 1}: the row has more cells than the header's "
        f"{layout.width}. Name every column, and keep the separator {layout.separator!r} out of the numbers."
    )
