"""The stages of a study: announced, timed, and run on one BLAS thread."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from time import perf_counter

from threadpoolctl import ThreadpoolController

from workbench import deadline, progress
from workbench.interrupt import interruptible


def one_blas_thread() -> AbstractContextManager[object]:
    """One BLAS thread keeps results from depending on the number of cores."""
    limit: AbstractContextManager[object] = _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")
    return limit


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding the libraries takes as long as ten runs of a sweep, so it is repeated only for more `modules`."""
    return ThreadpoolController()


class Stages:
    """`seconds` by activity."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        progress.report(activity)
        began = perf_counter()
        with one_blas_thread(), interruptible(), deadline.stage_deadline() as limit:
            yield
        if limit.has_cut_work:
            progress.notice(f"The time limit cut short: {activity}. More time may establish more.")
            activity += " (cut short by the time limit)"
        self.seconds[activity] = self.seconds.get(activity, 0) + perf_counter() - began
