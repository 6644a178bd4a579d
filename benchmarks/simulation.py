"""Batch simulation beside heyoka, scipy, CVODES and python-control: 1000 starts for 10 s, at an error of 1e-9.

    pip install -e ".[bench]"
    python benchmarks/simulation.py [--loops ...] [--peers ...] [--outputs 401 11]

Each row is a fresh process on one core, and its time is the least CPU time of several calls after the first, so that
nobody's compilation counts. workbench runs at its default tolerance. Each peer gets the loosest power of ten that
meets the error, and heyoka the fastest of three batch widths. The slow peers run a few starts, and their time is
scaled to 1000. The error is the largest over all starts that ran, against DOP853 at its tightest tolerance. Peak
memory is the whole process's, imports included.

A last table runs each loop with input limits that a fifth of the starts reach, beside its smooth twin.
"""

import argparse
import importlib.util
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from _loops import LOOPS
from _peers import PEERS, scipy_stacked

import workbench as wb

STARTS, DURATION, ERROR = 1000, 10.0, 1e-9
TOLERANCES = 10.0 ** -np.arange(7, 14)


@dataclass(frozen=True)
class Row:
    milliseconds: float
    error: float
    megabytes: float


def save_reference(name: str, times: np.ndarray, path: Path) -> None:
    np.save(path, scipy_stacked(LOOPS[name], 3e-14)(LOOPS[name].starts(STARTS), times))


def least_time(run, *arguments) -> float:
    spent: list[float] = []
    while len(spent) < 3 or (sum(spent) < 0.25 and len(spent) < 30):
        began = time.process_time()
        run(*arguments)
        spent.append(time.process_time() - began)
    return min(spent)


def measure(name: str, tool: str, times: np.ndarray, reference: Path) -> Row:
    loop, peer, rows = LOOPS[name], PEERS[tool], []
    starts, peak = loop.starts(STARTS)[: peer.timed], 0.0
    for variant in peer.variants:
        for tolerance in TOLERANCES:
            run = peer.setup(loop, tolerance, variant)
            states = run(starts, times)
            peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
                1e6 if sys.platform == "darwin" else 1e3
            )
            error = abs(states - np.load(reference, mmap_mode="r")[: len(starts)]).max()
            if error <= ERROR:
                break
        rows.append(Row(least_time(run, starts, times), error, peak))
    best = min(rows, key=lambda row: row.milliseconds)
    return replace(best, milliseconds=1e3 * best.milliseconds * STARTS / len(starts))


def with_limits(name: str) -> tuple[float, float]:
    """Milliseconds for the smooth loop and for its twin with input limits, at 401 outputs."""
    loop = LOOPS[name]
    options = {
        "initial_states": loop.starts(STARTS),
        "times": np.linspace(0, DURATION, 401),
        "exploration": loop.probing,
    }
    peaks = abs(wb.simulate(loop.plant, loop.policy, **options).inputs).max(1)
    limits = {u: (-limit, limit) for u, limit in zip(loop.plant.inputs, np.quantile(peaks, 0.8, axis=0))}
    limited = wb.Plant(**loop.plant.arguments(input_limits=limits))
    smooth, clipped = (
        least_time(partial(wb.simulate, plant, loop.policy, **options)) for plant in (loop.plant, limited)
    )
    return 1e3 * smooth, 1e3 * clipped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--loops", nargs="+", choices=list(LOOPS), default=list(LOOPS))
    parser.add_argument("--peers", nargs="+", choices=list(PEERS)[1:], default=list(PEERS)[1:])
    parser.add_argument("--outputs", nargs="+", type=int, default=[401, 11], help="numbers of output times")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    tools = ["workbench", *(tool for tool in options.peers if importlib.util.find_spec(PEERS[tool].module))]
    if missing := [tool for tool in options.peers if tool not in tools]:
        print(f"Not installed: {', '.join(missing)}")
    print("Each cell: time, its ratio to workbench's, error, peak memory. * marks a loop used in tuning workbench.")
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        for outputs in options.outputs:
            times, reference = np.linspace(0, DURATION, outputs), Path(folder, "reference.npy")
            print(f"\n| {outputs} outputs | States | {' | '.join(tools)} |\n{'|---' * (len(tools) + 2)}|")
            for name in options.loops:
                fresh.submit(save_reference, name, times, reference).result()
                rows = [fresh.submit(measure, name, tool, times, reference).result() for tool in tools]
                cells = [
                    f"{row.milliseconds:.1f} ms, {row.milliseconds / rows[0].milliseconds:.1f}x, "
                    f"{row.error:.0e}, {row.megabytes:.0f} MB"
                    for row in rows
                ]
                print(f"| {name}{'*' * LOOPS[name].tuned} | {len(LOOPS[name].x)} | {' | '.join(cells)} |", flush=True)
        print("\n| Loop | Smooth | With input limits | Ratio |\n|---|---|---|---|")
        for name in options.loops:
            smooth, clipped = fresh.submit(with_limits, name).result()
            print(f"| {name} | {smooth:.1f} ms | {clipped:.1f} ms | {clipped / smooth:.1f} |", flush=True)


if __name__ == "__main__":
    main()
