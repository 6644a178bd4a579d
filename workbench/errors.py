"""The error for input that cannot be used, the checks of plain numeric settings, and how a command ends."""

import math
from enum import IntEnum
from typing import Any


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class ExitStatus(IntEnum):
    """Only a verdict gives 0 or 1."""

    VERIFIED = 0
    NOT_VERIFIED = 1
    UNUSABLE_INPUT = 2
    CRASHED = 3
    OUT_OF_TIME = 124  # as the timeout command has it
    INTERRUPTED = 130


def positive(value: Any, what: str) -> float:
    """Return `value` as a float, or refuse it unless it is a finite number above zero."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{what} must be a number above zero, and it is {value!r}.")
    return number


def whole(value: Any, what: str, low: int, high: int) -> int:
    """Return `value` as an int, or refuse it unless it is a whole number from `low` to `high`."""
    if not (hasattr(value, "__index__") and low <= value <= high):
        raise InputError(f"{what} must be a whole number from {low} to {high}, and it is {value!r}.")
    return int(value)


def check_seed(seed: Any) -> int:
    """Return `seed` as an int, or refuse one that numpy would not take."""
    return whole(seed, "seed", 0, 2**63 - 1)


def printable(name: str) -> str:
    """A file's name with nothing in it that a terminal would act on, whatever the locale that it was read in."""
    decoded = name.encode(errors="surrogateescape").decode(errors="replace")
    return "".join(mark if mark.isprintable() else "\N{REPLACEMENT CHARACTER}" for mark in decoded)
