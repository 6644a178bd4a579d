"""Which column holds which quantity, and in what unit."""

import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from workbench.errors import InputError
from workbench.experiment.table.units import SECONDS, SUFFIXES
from workbench.model.names import listing, name_of

_TIME_HEADINGS = ("time", "timestamp", "__time", "datetime", "elapsed", "elapsed time", "seconds", "millis", "micros")
_UNIT = re.compile(r"(.*?)\s*(?:\[([^\[]*)\]|\(([^(]*)\)|\{([^{]*)\})")
_LAST_WORD = re.compile(r"(.*)[_/ ](.+)|(.*[a-z])([A-Z][A-Za-z]*)")
_NUMBER = r"(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|pi)"
_FACTOR = re.compile(rf"(.*?)\s*\*\s*([+-]?)({_NUMBER}(?:\s*[*/]\s*{_NUMBER})*)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """The heading to look for. A `factor` converts the column, whatever unit it declares."""

    heading: str
    factor: float | None = None


@dataclass(frozen=True)
class Column:
    """A column's position in the file, and its declared unit or ""."""

    index: int
    unit: str


class Wanted:
    """The columns to find, the time first. `columns` maps a name to `HEADING`, `HEADING [unit]` or `HEADING*factor`."""

    def __init__(self, names: Sequence[str], columns: Any, optional: Collection[str]) -> None:
        if not isinstance(columns, Mapping | None):
            raise InputError(f'columns must be a dict from each name to its heading, such as {{"{names[0]}": "Secs"}}.')
        given = {name_of(key) or str(key): value for key, value in (columns or {}).items()}
        for name in given.keys() - set(names):
            raise InputError(f"A column is given for {name}, and the names are {listing(names)}. Write NAME=HEADING.")
        self.names = tuple(names)
        self.requests = [_request(name, given.get(name, name)) for name in names]
        self.optional = set(optional) - given.keys()

    def candidates(self, headings: Sequence[str]) -> list[list[Column]]:
        """For each name, the columns that match it best: as written, then without a unit, then in any letter case."""
        written = [heading.strip().lstrip("#%").strip() for heading in headings]
        sought = [request.heading for request in self.requests]
        found = []
        for position, heading in enumerate(sought):
            is_time = position == 0
            readings = [(k, *split) for k, each in enumerate(written) for split in _readings(each, is_time)]
            others = set(sought) - {heading}
            taken = {k for k, bare, _ in readings if bare in others}
            free = [reading for reading in readings if reading[0] not in taken]
            name, unit = split_unit(heading)
            spellings = [heading, *_TIME_HEADINGS] if is_time and name in ("t", "time") else [heading]
            tiers = [[(k, "") for k, each in enumerate(written) if each == heading]]
            tiers.append([(k, declared) for k, bare, declared in readings if bare == heading])
            for spelling in map(str.casefold, spellings):
                tiers.append([(k, declared) for k, bare, declared in free if bare.casefold() == spelling])
            if unit:  # the request supplies the unit
                tiers.append([(k, unit) for k, bare, _ in free if bare.casefold() == name.casefold()])
            best = dict(next((tier for tier in tiers if tier), []))
            is_own_name = heading == self.names[position] and tiers[0]
            found.append(
                [Column(k, "" if is_own_name else best[k] or unit or _unit(written[k], is_time)) for k in best]
            )
        return found

    def match(self, headings: Sequence[str], place: str) -> list[Column | None]:
        """The one column of each name, or None for an absent optional one. `place` names the header in messages."""
        found = [[column.index for column in columns] for columns in self.candidates(headings)]
        for name, request, indices in zip(self.names, self.requests, found):
            if not indices and name not in self.optional:
                spare = [heading.strip() for k, heading in enumerate(headings) if heading.strip() and [k] not in found]
                guess = next(iter(difflib.get_close_matches(name, spare, 1, 0)), "HEADING")
                raise InputError(
                    f"{place}: there is no column {request.heading}. The columns are "
                    f"{listing(heading.strip()[:40] for heading in headings[:40])}. Add it, or say which column holds "
                    f'it, as in --column "{name}={guess}" or columns={{"{name}": "{guess}"}}.'
                )
            if len(indices) > 1:
                raise InputError(
                    f"{place}: columns {listing(k + 1 for k in indices)} could each be {name}. Rename all but one."
                )
            rivals = [other for other, its in zip(self.names, found) if its == indices]
            if indices and len(rivals) > 1:
                raise InputError(
                    f"{place}: column {indices[0] + 1} could be any of {listing(rivals)}. Give each its own."
                )
        return [columns[0] if columns else None for columns in self.candidates(headings)]


def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit in `theta [rad]` or `theta (rad)`. The index in `x[0]` is no unit."""
    parts = _UNIT.fullmatch(heading.strip())
    unit = (parts[2] or parts[3] or parts[4] or "").strip() if parts else ""
    return (parts[1], unit) if parts and not unit.isdigit() else (heading.strip(), "")


def _split_last_word(heading: str) -> tuple[str, str]:
    parts = _LAST_WORD.fullmatch(heading)
    return (parts[1] or parts[3] or "", parts[2] or parts[4]) if parts else (heading, "")


def _readings(heading: str, is_time: bool) -> list[tuple[str, str]]:
    """The ways to take a heading as a name and a unit, as in `theta [deg]`, `theta_deg`, `thetaDeg` or `theta/deg`."""
    readings = [(heading, ""), split_unit(heading)]
    name, suffix = _split_last_word(heading)
    if suffix.casefold() in (SECONDS if is_time else SUFFIXES):
        readings.append((name, suffix))
    name, slash, unit = heading.partition("/")
    return [*readings, (name.strip(), unit.strip())] if slash else readings


def _unit(heading: str, is_time: bool) -> str:
    """The unit of a heading that was asked for whole. After a slash comes part of a path, unless it is a known unit."""
    known = SECONDS if is_time else SUFFIXES
    last_word = _split_last_word(heading)[1] or heading
    is_unit = last_word.casefold() in known and (is_time or last_word != heading)
    return split_unit(heading)[1] or (last_word if is_unit else "")


def _request(name: str, given: Any) -> Request:
    if isinstance(given, Real):
        given = f"*{given}"
    text = (name_of(given) or str(given)).strip()
    parts = _FACTOR.fullmatch(text) if text != name else None
    if parts is None:
        return Request(f"{name} {text}" if text.startswith("[") else text or name)
    factor = -1.0 if parts[2] == "-" else 1.0
    for operator, word in re.findall(rf"([*/]?)\s*({_NUMBER})", parts[3].casefold()):
        number = math.pi if word == "pi" else float(word)
        factor = factor * number if operator != "/" else factor / number if number else math.inf
    if not 0 < abs(factor) < math.inf:
        raise InputError(f"The factor of the column {name} is {factor:g}. Give a finite one other than zero.")
    return Request(parts[1] or name, factor)
