"""Hand a sweep's runs to local processes or to a Dask cluster, and outlive the death of a worker."""

import itertools
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from workbench import progress
from workbench.errors import InputError
from workbench.studies.sweep.plan import Plan
from workbench.studies.sweep.runner import ERROR, Record, Runner

# Gives each chunk's records as it finishes. It raises BrokenExecutor when it loses work with a worker.
_Pool = Callable[[Iterator[range]], Iterator[list[Record]]]
_ONE_AT_A_TIME = threading.Lock()  # CasADi cannot build graphs in several threads at once


def finished(plan: Plan, chunks: Iterable[range], workers: int, scheduler: Any) -> Iterator[list[Record]]:
    """The records of all chunks, as they come. A run that kills its worker even when alone is recorded as an error."""
    waiting, under_way = iter(chunks), {}

    def issued() -> Iterator[range]:
        for chunk in waiting:
            under_way[chunk.start] = chunk
            yield chunk

    with _pool(plan, workers, scheduler) as pool:
        while True:
            try:
                for records in pool(issued()):
                    del under_way[records[0].number]
                    yield records
                return
            except BrokenExecutor:
                progress.notice("A worker died, so its runs are repeated.")
            while under_way:
                yield from _alone(plan, pool, under_way.pop(min(under_way)))


def _alone(plan: Plan, pool: _Pool, chunk: range) -> Iterator[list[Record]]:
    try:
        yield from pool(iter([chunk]))
    except BrokenExecutor:
        if len(chunk) == 1:
            yield [Record.blank(plan, chunk[0], ERROR, "The worker process died.")]
        else:
            for half in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]):
                yield from _alone(plan, pool, half)


def pack(plan: Plan) -> bytes:
    """Every run starts from these bytes, in this process too, so that all see the very same expressions."""
    try:
        return bytes(cloudpickle.dumps(plan))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"The learner cannot be sent to a worker: {error}. Keep such objects out of it.") from None


@lru_cache(maxsize=1)
def unpack(packed: bytes) -> Runner:
    """The runner of a packed plan."""
    try:
        return Runner(pickle.loads(packed))
    except ImportError as error:
        raise InputError(f"A worker cannot load the sweep: {error}. Install the same packages there.") from None


def _work(packed: bytes, chunk: range) -> list[Record]:
    with _ONE_AT_A_TIME, threadpool_limits(1, "blas"):
        runner = unpack(packed)
        return [runner(number).record for number in chunk]


@contextmanager
def _pool(plan: Plan, workers: int, scheduler: Any) -> Iterator[_Pool]:
    if scheduler is None:
        yield partial(_locally, pack(plan), workers)
    elif isinstance(scheduler, str):
        with _connect(scheduler) as client:
            yield partial(_on_cluster, pack(plan), client)
    else:
        yield partial(_on_cluster, pack(plan), scheduler)


def _locally(packed: bytes, workers: int, chunks: Iterator[range]) -> Iterator[list[Record]]:
    from joblib import Parallel, delayed

    parallel = Parallel(workers, "loky", return_as="generator_unordered", batch_size=1, idle_worker_timeout=10)
    yield from parallel(delayed(_work)(packed, chunk) for chunk in chunks)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A scheduler needs Dask. Install it with: pip install "adp-workbench[dask]"') from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use the scheduler {address!r}: {error}. Give it as tcp://HOST:PORT.") from None


def _on_cluster(packed: bytes, client: Any, chunks: Iterator[range]) -> Iterator[list[Record]]:
    """Keeps a few chunks queued for each thread of the cluster. Dask itself repeats the work of a lost worker."""
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        progress.notice("The scheduler has no workers yet. Waiting for one.")
    running = as_completed(loop=client.loop)
    while True:
        room = max(0, 3 * max(1, sum(client.nthreads().values())) - running.count())
        running.update([client.submit(_work, packed, chunk, pure=False) for chunk in itertools.islice(chunks, room)])
        if running.is_empty():
            return
        try:
            yield from [future.result() for future in running.next_batch()]
        except KilledWorker:
            raise BrokenExecutor from None
