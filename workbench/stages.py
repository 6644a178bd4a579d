"""The stages of a study: announced, timed, and run on one BLAS thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from threadpoolctl import threadpool_limits

from workbench import deadline, progress
from workbench.interrupt import interruptible


class Stages:
    """`seconds` by activity. One BLAS thread keeps results from depending on the number of cores."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        progress.report(activity)
        began = perf_counter()
        with threadpool_limits(1, "blas"), interruptible(), deadline.stage_deadline() as limit:
            yield
        if limit.has_cut_work:
            progress.notice(f"The time limit cut short: {activity}. More time may establish more.")
            activity += " (cut short by the time limit)"
        self.seconds[activity] = self.seconds.get(activity, 0) + perf_counter() - began
