"""Spread lanes of compiled work over the cores, while the calling thread stays free to hear Ctrl-C."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

_BLOCK = 8  # lanes in the widest vector, so that no share splits one
_TIMED_LANES = 4 * _BLOCK  # run first, to predict how long the rest will take
_SHARES_PER_THREAD = 4  # lanes differ in cost, and a thread that is done early takes another share
_WORTH_SHARING = 0.002  # seconds: about ten times what starting the threads costs
_UNNOTICED = 0.05  # seconds for which Ctrl-C may go unheard
_COUNTING_CORES = 0.1  # seconds to import what counts them. A process shares nothing until it has worked that long
_seconds_worked = 0.0


def cores() -> int:
    """The cores that this process may use, or `OMP_NUM_THREADS` if that is fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(_allowed_cores(), int(limit)) if limit.isdecimal() and int(limit) else _allowed_cores()


@cache
def _allowed_cores() -> int:
    """With the affinity and a container's quota counted."""
    from joblib import cpu_count

    return int(cpu_count())


def spread(work: Callable[[int, int], None], lanes: int, halt: np.ndarray, brief: bool) -> None:
    """Call `work(first, end)` on ranges that cover the lanes. It must return soon once `halt[0]` is set.

    With `brief`, a few lanes are known to take little time, so small jobs need no thread.
    """
    global _seconds_worked
    done = 0
    if brief:
        began = time.thread_time()
        done = min(lanes, _TIMED_LANES)
        work(0, done)
        if done == lanes:
            return
        seconds_left = (time.thread_time() - began) * (lanes / done - 1)
        _seconds_worked += seconds_left
        too_short = seconds_left < _WORTH_SHARING or _seconds_worked < _COUNTING_CORES
        if seconds_left < _UNNOTICED and (too_short or cores() == 1):
            work(done, lanes)
            return
    threads = cores()
    share = _BLOCK * (1 + (lanes - done) // (_BLOCK * _SHARES_PER_THREAD * threads))
    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(lambda first: work(first, min(first + share, lanes)), range(done, lanes, share)))
        except BaseException:
            halt[0] = 1
            raise
