"""How much a proof may do. It stops on counted work, so that results repeat however busy the machine is."""

import copy
import math
import sys
import time

import numpy as np

from workbench import deadline
from workbench.errors import InputError, positive

# What numpy takes for each element of an array, and for each call, doubled.
_SECONDS_AN_ELEMENT = 1.0e-9
_SECONDS_AN_OPERATION = 2.0e-6
_OVERRUN = 1.5  # on the clock, a part may take this multiple of its share, as counted work is only an estimate

# It holds whether the limit is a default or the user's own.
OUT_OF_WORK = "The proof needs more work than it is allowed. Set time_budget to allow more."


class Work(float):
    """Seconds of counted work that the clock never cuts short. Every default budget is one."""

    def __truediv__(self, parts: float) -> "Work":
        return Work(float(self) / parts)


class Budget:
    """Seconds to spend. Work is charged at about twice what it takes on one idle core.

    A plain number of seconds is one that a user asked to be held to, so the clock ends it too. So does a `time_limit`.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = deadline.allowed(positive(seconds, "time_budget"))
        self.charged = 0.0
        self._began = time.perf_counter()
        self._deadline = self._began + (deadline.seconds_left() if isinstance(seconds, Work) else self.seconds)
        self._whole: Budget | None = None
        _check_arithmetic()

    @classmethod
    def of(cls, time_budget: float | None, default: float) -> "Budget":
        """What the caller gave, or else the default as counted work."""
        return cls(Work(default) if time_budget is None else time_budget)

    def part(self, seconds: float) -> "Budget":
        """Up to this much of what is left. Its work is charged here too, and its deadline leaves time for the rest."""
        part = copy.copy(self)
        part.seconds = min(seconds, self.left)
        part.charged = 0.0
        part._whole = self
        if math.isfinite(self._deadline) and 0 <= _OVERRUN * part.seconds < self.left:
            part._deadline -= max(self.clock_left, 0) * (1 - _OVERRUN * part.seconds / self.left)
        return part

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    @property
    def left(self) -> float:
        """The seconds of counted work that remain."""
        return self.seconds - self.charged

    @property
    def clock_left(self) -> float:
        """The seconds until the deadline, or infinity if there is none."""
        return self._deadline - time.perf_counter()

    @property
    def spent(self) -> bool:
        return self.left <= 0 or self.clock_left <= 0

    def charge(self, elements: float, operations: float) -> None:
        """Count array elements and array operations."""
        self.spend(elements * _SECONDS_AN_ELEMENT + operations * _SECONDS_AN_OPERATION)

    def spend(self, seconds: float) -> None:
        """Count work whose cost is estimated in seconds."""
        self.charged += seconds
        if self._whole is not None:
            self._whole.spend(seconds)


def share(value: float, what: str) -> float:
    """Return `value` as a float, or refuse it unless it is between zero and one."""
    if positive(value, what) >= 1:
        raise InputError(f"{what} must be a share below 1, such as 0.001, and it is {value!r}.")
    return float(value)


def _check_arithmetic() -> None:
    smallest = np.full(4, sys.float_info.min)
    if not (smallest / 4 * 4 == smallest).all():
        raise InputError(
            "This process flushes tiny numbers to zero, so rounding errors cannot be bounded. A library linked with "
            "-ffast-math does that when it is loaded: run the proof in a process that does not import it."
        )
