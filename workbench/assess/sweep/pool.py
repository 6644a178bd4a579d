"""Hand a sweep's runs to local processes or to a Dask cluster, and outlive the death of a worker."""

import itertools
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import cloudpickle

from workbench import progress
from workbench.assess.sweep.design import SweepDesign
from workbench.assess.sweep.runner import ERROR, Record, Runner
from workbench.assess.sweep.store import Store
from workbench.codegen.threads import cores
from workbench.errors import InputError, whole
from workbench.interrupt import interruptible
from workbench.stages import one_blas_thread

# Gives each chunk's records as it finishes. It raises BrokenExecutor when it loses work with a worker.
_Pool = Callable[[Iterator[range]], Iterator[list[Record]]]
_ONE_AT_A_TIME = threading.Lock()  # CasADi cannot build graphs in several threads at once

_MOST_WORKERS = 512
_CHUNK_SAMPLES = 2_500_000  # of a fixed controller in one chunk: a fifth of a second, or ten times what saving it takes
_OVERHEAD_SAMPLES = 400  # a start costs at least as much as this many samples
_WORTH_WORKERS = 10  # such chunks, as a worker takes about a second to start
_IDLE_SECONDS = 10  # after which local workers end, so that they do not outlive a script for long
_CONNECT_SECONDS = 10
_QUEUED_PER_THREAD = 3  # chunks, so that no thread of a cluster waits for the network


def check_workers(workers: int | None, scheduler: Any) -> None:
    """Refuse bad settings before any long work."""
    if workers is not None:
        whole(workers, "workers", 1, _MOST_WORKERS)
    if scheduler is None:
        return
    if not (hasattr(scheduler, "nthreads") or (isinstance(scheduler, str) and scheduler.strip())):
        raise InputError(f"scheduler must be an address such as tcp://HOST:8786 or a Client, and it is {scheduler!r}.")
    if workers is not None:
        raise InputError("A scheduler has its own workers. Leave out workers, or the scheduler.")


def fill(store: Store, design: SweepDesign, workers: int | None, scheduler: Any) -> int:
    """Do the runs that the store lacks, and return how many it had."""
    gaps = store.gaps()
    missing = sum(map(len, gaps))
    if not missing:
        return store.count
    samples = design.criterion.starts * max(design.criterion.samples, _OVERHEAD_SAMPLES)
    is_slow = bool(design.learner or design.deployed)  # a run then takes a tenth of a second or more
    size = 1 if is_slow else max(1, _CHUNK_SAMPLES // samples)
    is_short = missing < (2 if design.learner else _WORTH_WORKERS * size)
    chunks = (gap[k : k + size] for gap in gaps for k in range(0, len(gap), size))
    done = store.count - missing
    for records in _finished(design, chunks, workers or (1 if is_short else cores()), scheduler):
        store.add(records)
        done += len(records)
        progress.report(f"sweeping: {done} of {store.count} runs done")
    return store.count - missing


def _finished(design: SweepDesign, chunks: Iterable[range], workers: int, scheduler: Any) -> Iterator[list[Record]]:
    """The records of all chunks, as they come. A run that kills its worker even when alone is recorded as an error."""
    waiting = iter(chunks)
    under_way = {}

    def issued() -> Iterator[range]:
        for chunk in waiting:
            under_way[chunk.start] = chunk
            yield chunk

    with _pool(design, workers, scheduler) as pool:
        while True:
            try:
                for records in pool(issued()):
                    del under_way[records[0].number]
                    yield records
                return
            except BrokenExecutor:
                progress.notice("A worker died, so its runs are repeated.")
            while under_way:
                yield from _alone(design, pool, under_way.pop(min(under_way)))


def _alone(design: SweepDesign, pool: _Pool, chunk: range) -> Iterator[list[Record]]:
    try:
        yield from pool(iter([chunk]))
    except BrokenExecutor:
        if len(chunk) == 1:
            yield [Record.blank(design, chunk[0], ERROR, "The worker process died.")]
        else:
            for half in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]):
                yield from _alone(design, pool, half)


def pack(design: SweepDesign) -> bytes:
    """Every run starts from these bytes, in this process too, so that all see the very same expressions."""
    try:
        return bytes(cloudpickle.dumps(design))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"The learner cannot be sent to a worker: {error}. Keep such objects out of it.") from None


@lru_cache(maxsize=1)
def unpack(packed: bytes) -> Runner:
    """The runner of a packed design."""
    try:
        return Runner(pickle.loads(packed))
    except ImportError as error:
        raise InputError(f"A worker cannot load the sweep: {error}. Install the same packages there.") from None


def _work(packed: bytes, chunk: range) -> list[Record]:
    with _ONE_AT_A_TIME, interruptible():  # or Ctrl-C is saved as a run's error
        runner = unpack(packed)
        with one_blas_thread():
            return [runner(number).record for number in chunk]


@contextmanager
def _pool(design: SweepDesign, workers: int, scheduler: Any) -> Iterator[_Pool]:
    if scheduler is None:
        yield partial(_locally, pack(design), workers)
    elif isinstance(scheduler, str):
        with _connect(scheduler) as client:
            yield partial(_while_connected, pack(design), client)
    else:
        yield partial(_while_connected, pack(design), scheduler)


def _locally(packed: bytes, workers: int, chunks: Iterator[range]) -> Iterator[list[Record]]:
    from joblib import Parallel, delayed

    parallel = Parallel(
        workers, "loky", return_as="generator_unordered", batch_size=1, idle_worker_timeout=_IDLE_SECONDS
    )
    yield from parallel(delayed(_work)(packed, chunk) for chunk in chunks)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A scheduler needs Dask. Install it with: pip install "adp-workbench[dask]"') from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use the scheduler {address!r}: {error}. Give it as tcp://HOST:PORT.") from None


def _while_connected(packed: bytes, client: Any, chunks: Iterator[range]) -> Iterator[list[Record]]:
    try:
        yield from _on_cluster(packed, client, chunks)
    except Exception as error:
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise InputError(
            "The connection to the Dask scheduler was lost. Start it again, or leave it out to run here. "
            "The same sweep then carries on from the runs that were saved in its folder."
        ) from None


def _on_cluster(packed: bytes, client: Any, chunks: Iterator[range]) -> Iterator[list[Record]]:
    """Keeps a few chunks queued for each thread of the cluster. Dask itself repeats the work of a lost worker."""
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        progress.notice("The scheduler has no workers yet. Waiting for one.")
    running = as_completed(loop=client.loop)
    while True:
        room = max(0, _QUEUED_PER_THREAD * max(1, sum(client.nthreads().values())) - running.count())
        running.update([client.submit(_work, packed, chunk, pure=False) for chunk in itertools.islice(chunks, room)])
        if running.is_empty():
            return
        try:
            yield from [future.result() for future in running.next_batch()]
        except KilledWorker:
            raise BrokenExecutor from None
