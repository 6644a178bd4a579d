"""Fitting a model to a log, beside scipy.optimize.least_squares on solve_ivp, and beside `verify` with no log.

    python benchmarks/fit.py [--rows 3000] [--long 100000 400000]

The first table fits three parameters of a hanging pendulum to its angle, under steps of torque. The plant is stable,
since the peer simulates the whole run. The peer is told that there is no delay and no load, starts from the true state,
and integrates from one switch of the torque to the next. Errors are root mean squares over five logs.

The second table fits long logs of the cart-pole, taken in closed loop, and declares the fitted plant.
Each row is a fresh process, and its peak memory includes the imports.
All times are CPU times, with compiled code in the cache.
"""

import argparse
import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

import workbench as wb
from workbench.logs.fit import fit_log
from workbench.logs.reading import read_log

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from recordings import binary, cart_pole, cart_pole_log, examined, noisy

TRUE = np.array([12.0, 3.0, 0.8])
SHEET = np.array([11.0, 3.4, 0.6])
STEP = 0.01
HOLD = 30  # rows
NOISE = 2e-3
LOGS = 5


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.process_time()
    result = job(*arguments, **options)
    return time.process_time() - began, result


def angles(parameters: np.ndarray, torques: np.ndarray, tolerance: float) -> np.ndarray:
    gravity, drive, damping = parameters

    def rates(_: float, state: np.ndarray, torque: float) -> tuple[float, float]:
        return state[1], -gravity * math.sin(state[0]) + drive * torque - damping * state[1]

    path = [np.zeros((2, 1))]
    for start, stop in pairwise([0, *(1 + np.flatnonzero(np.diff(torques))), len(torques)]):
        times = STEP * np.arange(start, stop + 1)
        options = {"args": (torques[start],), "rtol": tolerance, "atol": tolerance / 100}
        path.append(solve_ivp(rates, times[[0, -1]], path[-1][:, -1], t_eval=times[1:], **options).y)
    return np.hstack(path)[0, :-1]


def peer(log: dict[str, np.ndarray]) -> np.ndarray:
    """At this tolerance the integration's error is a tenth of the noise's."""
    return least_squares(lambda p: angles(p, log["u"], 1e-5) - log["x"], SHEET, diff_step=1e-4, xtol=1e-6).x


def ours(problem: wb.Problem, log: dict[str, np.ndarray]) -> np.ndarray:
    plant = problem.plant
    fit = fit_log(plant, read_log(plant, log, every_state=False), tuple(plant.parameters))
    return np.array([each.fitted for each in fit.parameters])


def beside_peer(rows: int) -> None:
    x, v, u, *parameters = sp.symbols("x v u gravity drive damping")
    gravity, drive, damping = parameters
    rates = {x: v, v: -gravity * sp.sin(x) + drive * u - damping * v}
    plant = wb.Plant(rates, [u], domain={x: (-2, 2), v: (-8, 8)}, parameters=dict(zip(parameters, SHEET)))
    problem = wb.Problem(plant, x**2 + v**2 + u**2)
    logs = []
    for seed in range(LOGS):
        torques = binary(rows, 1, HOLD, seed)[:, 0]
        noise = NOISE * np.random.default_rng(seed).normal(size=rows)
        logs.append({"t": STEP * np.arange(rows), "x": angles(TRUE, torques, 1e-10) + noise, "u": torques})
    ours(problem, logs[0])
    print("| Rows | Fit (s) | Error | least_squares (s) | Error | Speed-up |\n" + "|---" * 6 + "|")
    cells = []
    for runs in ([timed(ours, problem, log) for log in logs], [timed(peer, log) for log in logs]):
        seconds, found = map(np.array, zip(*runs))
        cells.append((seconds.mean(), np.sqrt(np.mean((found / TRUE - 1) ** 2))))
    shown = " | ".join(f"{seconds:.3f} | {error:.1e}" for seconds, error in cells)
    print(f"| {rows} | {shown} | {cells[1][0] / cells[0][0]:.0f} |\n", flush=True)


def beside_verify(rows: int) -> str:
    log = noisy(cart_pole_log(rows, 0.002, cart=1.3, length=0.4), 0.01, 4)
    examined(cart_pole(), log[:2000], fit=True)
    fit, found = timed(examined, cart_pole(), log, fit=True)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    wb.verify(cart_pole(1.1))
    verify, _ = timed(wb.verify, cart_pole())
    error = abs(np.array(list(found.fitted_parameters.values())) / [1.3, 0.4] - 1).max()
    return f"| {rows} | {fit:.2f} | {verify:.2f} | {fit / verify:.2f} | {error:.0e} | {megabytes:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--long", type=int, nargs="*", default=[100_000, 400_000])
    options = parser.parse_args()
    with threadpool_limits(1):  # as in `verify`
        beside_peer(options.rows)
    print("| Rows | Fit (s) | verify, no log (s) | Fit / verify | Error | Peak MB |\n" + "|---" * 6 + "|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(beside_verify, options.long):
            print(line, flush=True)


if __name__ == "__main__":
    main()
