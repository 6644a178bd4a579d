"""One limit on the clock for a whole study. Work that can stop early with what it has asks `passed()`."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from workbench.errors import positive

_STAGE_SHARE = 0.5  # of the time that is left, so that however many stages follow, each gets some
_SHORTEST = 1e-3  # seconds


@dataclass
class Deadline:
    """A time on the monotonic clock, and whether any work has stopped for it."""

    end: float
    has_cut_work: bool = False


_CURRENT: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Have the studies in this block share about this many seconds. Learning and proofs stop with what they have.

    What is claimed stays true, but how much is claimed then depends on the speed of the machine.
    """
    with _within(min(positive(seconds, "The time limit"), seconds_left())):
        yield


@contextmanager
def stage_deadline() -> Iterator[Deadline]:
    """Give one stage of a study its share of the time."""
    with _within(_STAGE_SHARE * seconds_left()) as deadline:
        yield deadline


@contextmanager
def lifted() -> Iterator[None]:
    """For work that must not depend on the clock, since it is saved for later calls."""
    with _within(math.inf):
        yield


def passed() -> bool:
    """Whether the caller is to stop now. Ask only where there is work left to do."""
    deadline = _CURRENT.get()
    if deadline is None or time.monotonic() < deadline.end:
        return False
    deadline.has_cut_work = True
    return True


def allowed(seconds: float) -> float:
    """As many of these seconds as are left, for work that plans its own time. It is never zero."""
    deadline = _CURRENT.get()
    if deadline is None or seconds <= seconds_left():
        return seconds
    deadline.has_cut_work = True
    return max(seconds_left(), _SHORTEST)


def seconds_left() -> float:
    """Infinite without a limit."""
    deadline = _CURRENT.get()
    return math.inf if deadline is None else deadline.end - time.monotonic()


@contextmanager
def _within(seconds: float) -> Iterator[Deadline]:
    deadline = Deadline(time.monotonic() + seconds)
    token = _CURRENT.set(deadline)
    try:
        yield deadline
    finally:
        _CURRENT.reset(token)
