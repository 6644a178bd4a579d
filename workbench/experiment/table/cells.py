"""Cells as numbers, and clock times and durations as seconds."""

from __future__ import annotations

import re
import warnings
from typing import TYPE_CHECKING

import numpy as np

from workbench.experiment.table.units import SECONDS

if TYPE_CHECKING:
    import pandas as pd

EMPTY = ("", "nan", "-nan", "nan(ind)", "-nan(ind)", "na", "n/a", "#n/a", "<na>", "null", "none", "nat")
_DAY = 86400.0
_DATE = re.compile(r"\w{1,9}[-/. ]\w{1,9}[-/., ]+\d{1,4}[ T,]+\d+:")
_CLOCK = re.compile(r"(\d+ days?,? )?\d+:\d\d")
_WITH_UNIT = r"^([-+\d.eE]+)\s*([^\W\d]+)$"


def numbers(cells: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """A column as floats, and which of its cells are neither finite numbers nor empty."""
    import pandas as pd

    if cells.dtype.kind in "fiub":
        values = cells.to_numpy(float, na_value=np.nan)
        return values, np.isinf(values)
    words = _words(cells.map(lambda cell: cell if isinstance(cell, str) else str(cell).replace(".", decimal), "ignore"))
    plain = words
    if decimal == ",":  # a point may then mark thousands
        plain = words.mask(words.str.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}"), "ambiguous").str.replace(",", ".")
    values = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
    return values, _unread(values, words)


def clock_seconds(cells: pd.Series) -> tuple[np.ndarray, np.ndarray] | None:
    """As `numbers`, for dates, clock times and durations that carry their unit. None for plain numbers."""
    if cells.dtype.kind in "mM":
        return _from_first(cells), np.zeros(len(cells), bool)
    if cells.dtype.kind in "fiub":
        return None
    words = _words(cells).str.replace(r"(?<=\d),(?=\d)", ".", regex=True)
    first = next((word for word in words if word), "")
    if _DATE.match(first):
        seconds = _from_first(_dates(words, first))
    elif _CLOCK.match(first):
        seconds = _clock_times(words)
    elif re.match(_WITH_UNIT, first):
        parts = words.str.extract(_WITH_UNIT)
        seconds = numbers(parts[0], ".")[0] * parts[1].str.lower().map(SECONDS).to_numpy(float, na_value=np.nan)
    else:
        return None
    return seconds, _unread(seconds, words)


def _words(cells: pd.Series) -> pd.Series:
    return cells.astype(object).fillna("").astype(str).str.strip().str.replace("−", "-")


def _unread(values: np.ndarray, words: pd.Series) -> np.ndarray:
    return np.asarray(~np.isfinite(values) & ~words.str.lower().isin(EMPTY).to_numpy())


def _from_first(moments: pd.Series) -> np.ndarray:
    return np.asarray((moments - moments.min()).dt.total_seconds().to_numpy(float, na_value=np.nan))


def _dates(words: pd.Series, first: str) -> pd.Series:
    """Where 01/02 could be either way round, a log is taken in the order that makes it shorter."""
    import pandas as pd

    if re.match(r"\d{4}-", first):
        return pd.to_datetime(words, format="ISO8601", errors="coerce", utc=True)
    parts = words.str.extract(r"^(.+?)[ ,]+(\d+:.*)$")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks on each date that has to be read the other way round
        days = [pd.to_datetime(parts[0], format="mixed", errors="coerce", dayfirst=order) for order in (False, True)]
    return min(days, key=lambda day: day.max() - day.min()) + pd.to_timedelta(_time_of_day(parts[1]), unit="s")


def _time_of_day(words: pd.Series) -> np.ndarray:
    """Seconds in `1 days 12:00:00.5`, `12:00:00.5`, `1:00:00 PM` or `00:00.5`, which is minutes and seconds."""
    parts = words.str.extract(r"^(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d+\.?\d*) ?([AP]M)?$", re.IGNORECASE)
    days, hours, minutes, seconds = (parts[k].to_numpy(float, na_value=np.nan) for k in range(4))
    hours = np.where(parts[4].notna(), hours % 12 + 12 * parts[4].isin(["PM", "pm"]), hours)
    return np.asarray(_DAY * np.nan_to_num(days) + 3600 * np.nan_to_num(hours) + 60 * minutes + seconds)


def _clock_times(words: pd.Series) -> np.ndarray:
    """Seconds from the first, also across midnight."""
    seconds = _time_of_day(words)
    known = ~np.isnan(seconds)
    if known.any():
        midnights = np.cumsum(np.diff(seconds[known], prepend=0) < -_DAY / 2)
        seconds[known] += _DAY * midnights - seconds[known][0]
    return seconds
