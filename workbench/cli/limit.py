"""Hold a command to `--time-limit`, also where its work cannot stop early."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from workbench.deadline import time_limit

_REPEAT_SECONDS = 0.5  # a solver may swallow the first alarm
_LONGEST_ALARM = 1e8  # seconds: some systems refuse more


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it must pass every `except Exception`."""


@contextmanager
def limited(seconds: float | None) -> Iterator[None]:
    """Ask the study to fit into the time, and raise OutOfTime if it is still running then."""
    if seconds is None:
        yield
    else:
        with time_limit(seconds), _alarm(seconds) if hasattr(signal, "SIGALRM") else nullcontext():
            yield


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    has_rung = False

    def ring(*_: object) -> None:
        nonlocal has_rung
        has_rung = True
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM), _REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        if has_rung:  # whatever a library made of it, the result is not to be trusted
            raise OutOfTime from None
