"""Spread lanes of compiled work over the cores, while the calling thread stays free to hear Ctrl-C."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_SAMPLE = 32  # lanes that are timed first: whole blocks at every vector width
_WORTH_SHARING = 0.002  # seconds
_UNNOTICED = 0.05  # seconds


def cores() -> int:
    """The cores that this process may use, or `OMP_NUM_THREADS` if that is fewer."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, int(limit) or count) if limit.isdecimal() else count


def spread(work: Callable[[int, int], None], lanes: int, halt: np.ndarray, brief: bool) -> None:
    """Call `work(first, end)` on ranges that cover the lanes. It must return soon once `halt[0]` is set.

    With `brief`, a few lanes are known to take little time, so small jobs need no thread.
    """
    done, threads = 0, cores()
    if brief:
        began, done = time.thread_time(), min(lanes, _SAMPLE)
        work(0, done)
        if done == lanes:
            return
        if (time.thread_time() - began) * (lanes / done - 1) < (_WORTH_SHARING if threads > 1 else _UNNOTICED):
            work(done, lanes)
            return
    share = 8 * (1 + (lanes - done) // (32 * threads))
    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(lambda first: work(first, min(first + share, lanes)), range(done, lanes, share)))
        except BaseException:
            halt[0] = 1
            raise
