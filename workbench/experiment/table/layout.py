"""Where the table is in a text file, and how it is punctuated."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

from workbench.errors import InputError
from workbench.experiment.table.columns import Column, Wanted
from workbench.model.names import listing

_SEPARATORS = ",;\t| "
_PREAMBLE = 200  # lines that are searched for the header
_LONGEST_LINE = 100_000  # characters of a line that are looked at, which keeps within the csv module's limit
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")  # says nothing of which mark is the decimal one
_VALUE = re.compile(r"\W*(\d(?!/[a-z])|nan?$|null$|n/a$)", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """The data begin after `skipped` lines. The first rows have up to `widest` cells."""

    separator: str
    decimal: str
    skipped: int
    headings: tuple[str, ...]
    widest: int
    columns: list[Column | None]

    @property
    def width(self) -> int:
        """How many cells the header has."""
        return len(self.headings)


def find_layout(file: TextIO, wanted: Wanted, source: str) -> Layout:
    """The header is the line, and the separator is the one, that show the most wanted names."""
    lines = list(islice(file, _PREAMBLE))
    row, separator = _find_header(lines, wanted, source)
    headings = _headings(lines[row], separator)
    columns = wanted.match(headings, f"{source}, row {row + 1}")
    widest = max((len(_cells(line, separator)) for line in lines[row + 1 :]), default=0)
    rows = _wanted_cells(chain(lines[row + 1 :], file), separator, columns)
    first = next(rows, [])
    if any(first) and not any(_VALUE.match(cell) for cell in first):  # a row of units
        units = (cell.strip("[]() ") for cell in first)
        columns = [column and Column(column.index, column.unit or unit) for column, unit in zip(columns, units)]
        row += 1
    decimal = "." if separator == "," else _decimal_mark(chain([first], rows))
    return Layout(separator, decimal, row + 1, tuple(headings), widest, columns)


def _find_header(lines: list[str], wanted: Wanted, source: str) -> tuple[int, str]:
    names = listing(wanted.names)
    if not any(line.strip() for line in lines):
        raise InputError(f"{source} is empty. It needs a header with {names}, and then rows of numbers.")
    if any("\0" in line for line in lines):
        raise InputError(f"{source} is not text. Save it as CSV, or end its name in .xlsx, .parquet, .npz or .mat.")

    def score(choice: tuple[int, str]) -> int:
        return sum(map(bool, wanted.candidates(_headings(lines[choice[0]], choice[1]))))

    worded = [k for k, line in enumerate(lines) if re.search(r"[^\W\d_eE]", line) or k == 0]
    best = max(((k, mark) for k in worded for mark in _SEPARATORS), key=score)
    if not score(best):
        raise InputError(
            f"{source} has no header that names any of {names}. Put those names above the columns, "
            f'or say which column holds each, as in --column "{wanted.names[0]}=HEADING".'
        )
    return best


def _decimal_mark(rows: Iterator[list[str]]) -> str:
    """That of the first number that shows one. The points of a date such as 2.1.2024 do not."""
    cells = (cell for cells in rows for cell in cells if ":" not in cell and not _THOUSANDS.fullmatch(cell))
    return next((mark for cell in cells for mark in re.findall(r"([.,])\d", cell)[-1:]), ".")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    return next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])


def _headings(line: str, separator: str) -> list[str]:
    line = line[:_LONGEST_LINE].lstrip("#% ")
    return re.findall(r"\S+(?:\s+[\[(].*?[\])])?", line) if separator == " " else _cells(line, separator)


def _wanted_cells(lines: Iterator[str], separator: str, columns: list[Column | None]) -> Iterator[list[str]]:
    for line in lines:
        cells = _cells(line, separator)
        yield [cells[column.index].strip() if column and column.index < len(cells) else "" for column in columns]
