"""Where the table is in a CSV file, how it is punctuated, and which column holds which quantity."""

import csv
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

from workbench.errors import InputError
from workbench.model.names import listing

_SEPARATORS = ",;\t| "
_PREAMBLE = 200  # lines that are searched for the header
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")  # says nothing of which mark is the decimal one
_UNIT = re.compile(r"(.+?)\s*(?:\[(.*)\]|\((.*)\)|/(.+))")


@dataclass(frozen=True)
class Wanted:
    """The names of the columns to find, the time first, and name -> heading for those that go by another."""

    names: Sequence[str]
    renamed: Mapping[str, str]

    def candidates(self, headings: Sequence[str]) -> list[list[int]]:
        """For each name, the columns that match it best: as written, then without a unit, then in any letter case."""
        whole = [heading.strip().lstrip("#%").strip() for heading in headings]
        bare = [split_unit(heading)[0] for heading in whole]
        sought = [self.renamed.get(name, name).strip() for name in self.names]
        found = []
        for index, name in enumerate(sought):
            free = [k for k in range(len(whole)) if not {whole[k], bare[k]} & set(sought[:index] + sought[index + 1 :])]
            spellings = [name, "time", "timestamp"] if index == 0 and name in ("t", "time") else [name]
            tiers = [[k for k, heading in enumerate(form) if heading == name] for form in (whole, bare)]
            for spelling in map(str.casefold, spellings):
                tiers.append([k for k in free if spelling in (whole[k].casefold(), bare[k].casefold())])
            found.append(next((tier for tier in tiers if tier), []))
        return found

    def match(self, headings: Sequence[str], place: str) -> list[int]:
        """The one column of each name. `place` names the header in messages."""
        found = self.candidates(headings)
        for name, columns in zip(self.names, found):
            if not columns:
                spare = [heading.strip() for k, heading in enumerate(headings) if heading.strip() and [k] not in found]
                guess = next(iter(difflib.get_close_matches(name, spare, 1, 0)), "HEADING")
                raise InputError(
                    f"{place}: there is no column {self.renamed.get(name, name)}. The columns are "
                    f"{listing(heading.strip()[:40] for heading in headings[:40])}. Add it, or say which column holds "
                    f'it, as in --column "{name}={guess}" or columns={{"{name}": "{guess}"}}.'
                )
            if len(columns) > 1:
                raise InputError(
                    f"{place}: columns {listing(k + 1 for k in columns)} could each be {name}. Rename all but one."
                )
            if len(rivals := [other for other, its in zip(self.names, found) if its == columns]) > 1:
                raise InputError(
                    f"{place}: column {columns[0] + 1} could be any of {listing(rivals)}. Give each its own."
                )
        return [columns[0] for columns in found]


def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit in `theta [rad]`, `theta (rad)` or `theta/rad`."""
    parts = _UNIT.fullmatch(heading.strip())
    return (parts[1], (parts[2] or parts[3] or parts[4] or "").strip()) if parts else (heading.strip(), "")


@dataclass(frozen=True)
class Layout:
    """The data begin after `skipped` lines. `columns` and `units` are those of the wanted names."""

    separator: str
    decimal: str
    skipped: int
    width: int
    columns: list[int]
    units: list[str]


def find_layout(file: TextIO, wanted: Wanted, source: str) -> Layout:
    """The header is the line, and the separator is the one, that show the most wanted names."""
    lines = list(islice(file, _PREAMBLE))
    if not any(line.strip() for line in lines):
        raise InputError(
            f"{source} is empty. It needs a header with {listing(wanted.names)}, and then rows of numbers."
        )
    if any("\0" in line for line in lines):
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV in the UTF-8 encoding.")

    def score(choice: tuple[int, str]) -> int:
        return sum(map(bool, wanted.candidates(_headings(lines[choice[0]], choice[1]))))

    worded = [k for k, line in enumerate(lines) if re.search(r"[^\W\d_eE]", line) or k == 0]
    row, separator = max(((k, mark) for k in worded for mark in _SEPARATORS), key=score)
    if not score((row, separator)):
        raise InputError(
            f"{source} has no header that names any of {listing(wanted.names)}. Put those names above the columns, "
            f'or say which column holds each, as in --column "{wanted.names[0]}=HEADING".'
        )
    headings = _headings(lines[row], separator)
    columns = wanted.match(headings, f"{source}, row {row + 1}")
    units = [split_unit(headings[k])[1] for k in columns]
    rows = _wanted_cells(chain(lines[row + 1 :], file), separator, columns)
    first = next(rows, [])
    if any(first) and not any(re.match(r"\W*\d(?!/)|nan", cell, re.IGNORECASE) for cell in first):
        row, units, first = row + 1, [cell.strip("[]() ") or unit for cell, unit in zip(first, units)], []
    telling = (cell for cells in chain([first], rows) for cell in cells if not _THOUSANDS.fullmatch(cell))
    marks = (mark for cell in telling for mark in re.findall("[.,]", cell)[-1:])
    decimal = "." if separator == "," else next(marks, ".")
    return Layout(separator, decimal, row + 1, len(headings), columns, units)


def _cells(line: str, separator: str) -> list[str]:
    return (
        line.split() if separator == " " else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    )


def _headings(line: str, separator: str) -> list[str]:
    line = line[:100_000].lstrip("#% ")
    return re.findall(r"\S+(?:\s+[\[(].*?[\])])?", line) if separator == " " else _cells(line, separator)


def _wanted_cells(lines: Iterator[str], separator: str, columns: list[int]) -> Iterator[list[str]]:
    for line in lines:
        cells = _cells(line[:100_000], separator)
        yield [cells[k].strip() if k < len(cells) else "" for k in columns]
