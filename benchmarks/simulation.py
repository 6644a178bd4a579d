"""Batch simulation beside heyoka, scipy, CVODES and python-control: 1000 starts for 10 s, at an error of 1e-9.

    pip install -e ".[bench]"
    python benchmarks/simulation.py [--loops ...] [--peers ...] [--outputs 401 11]

Each row is a fresh process on one core, and its time is the least CPU time of several calls after the first, so that
nobody's compilation counts. workbench runs at its default tolerance. Each peer gets the loosest power of ten that
meets the error, and heyoka the fastest of three batch widths. The slow peers run a few starts, and their time is
scaled to 1000. The error is the largest over all starts that ran, against DOP853 at its tightest tolerance. Peak
memory is the whole process's, imports included.

A last table runs each loop with input limits that a fifth of the starts reach, beside its smooth twin. It then runs
the loop on hardware: every state read with an error, one period of delay, and the probing held for a period. The twin
takes about 50 steps in all, and the firmware must step at every period, so that ratio grows as the period shrinks.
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
PERIODS = (0.025, 0.005)  # about the longest at which all the loops work, and one that an engineer might choose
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


def twins(name: str) -> list[float]:
    """Seconds at 401 outputs: for the smooth loop, with input limits, and on hardware at each of the `PERIODS`."""
    loop = LOOPS[name]
    simulate = partial(
        wb.simulate,
        policy=loop.policy,
        initial_states=loop.starts(STARTS),
        times=np.linspace(0, DURATION, 401),
        exploration=loop.probing,
    )
    smooth = simulate(loop.plant)
    peaks = abs(smooth.inputs).max(1)
    limits = {u: (-limit, limit) for u, limit in zip(loop.plant.inputs, np.quantile(peaks, 0.8, axis=0))}
    limited = wb.Plant(**loop.plant.arguments(input_limits=limits))
    runs = [partial(simulate, loop.plant), partial(simulate, limited)]
    # The firmware stops controlling outside the domain, so the domain must hold the runs.
    room = {x: (-2 * most, 2 * most) for x, most in zip(loop.x, abs(smooth.states).max((0, 1)))}
    roomy = wb.Plant(**loop.plant.arguments(domain=room))
    for period in PERIODS:
        hardware = wb.Hardware(period, delay=period, sensors=dict.fromkeys(loop.x, 1e-3))
        runs.append(partial(simulate, roomy, policy=wb.Controller(roomy, loop.policy, hardware=hardware)))
        if runs[-1]().controller_status.any():
            raise RuntimeError(f"{name} does not work at a period of {period} s.")
    return [least_time(run) for run in runs]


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
        clocks = " | ".join(f"On hardware at {1e3 * period:g} ms" for period in PERIODS)
        print(f"\n| Loop | Smooth | With input limits | {clocks} |\n{'|---' * (len(PERIODS) + 3)}|")
        for name in options.loops:
            seconds = fresh.submit(twins, name).result()
            cells = [f"{1e3 * each:.1f} ms, {each / seconds[0]:.1f}x" for each in seconds]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
