"""Regions of attraction beside Drake and codac: time to 99% of the true level, peak memory, and the largest area.

    pip install -e ".[bench]"
    python benchmarks/provers.py [--cap SECONDS] [--tools ...] [--cases ...]

Each run is a fresh process with an empty cache and one thread. Its clock starts once the equations exist in sympy, so
it counts the tool's imports and compilation. The peers are asked for less than workbench proves: Drake's answer is a
solver's, with no recheck, and codac is told the level and may leave out the states where V is under 1% of it.
"""

import argparse
import functools
import json
import math
import operator
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import sympy as sp

SHARE = 0.99
BASIN_AREA = 13.72


@dataclass(frozen=True)
class Case:
    """A closed loop on a symmetric box. With no Lyapunov function the tool finds one, and `truth` is an area."""

    states: tuple
    rates: list
    reach: list
    lyapunov: sp.Expr | None
    truth: float


def under_lqr(states, inputs, rates, reach, truth):
    """The loop under LQR with unit weights, with the Riccati form as its Lyapunov function."""
    rest = dict.fromkeys([*states, *inputs], 0)
    a, b = (np.array(sp.Matrix(rates).jacobian(v).subs(rest), float) for v in (states, inputs))
    p = scipy.linalg.solve_continuous_are(a, b, np.eye(len(states)), np.eye(len(inputs)))
    x = sp.Matrix(states)
    policy = dict(zip(inputs, -b.T @ p @ x))
    return Case(tuple(states), [r.xreplace(policy) for r in rates], reach, sp.expand((x.T @ p @ x)[0]), truth)


def van_der_pol(search=False):
    x, y = sp.symbols("x y")
    lyapunov, truth = (None, BASIN_AREA) if search else (3 * x**2 / 2 - x * y + y**2, 2.3044776)
    return Case((x, y), [-y, x + (x**2 - 1) * y], [3, 3], lyapunov, truth)


def cart_pole():
    p, v, th, w, u = sp.symbols("p v th w u")
    push = (u + 0.1 * sp.sin(th) * (0.5 * w**2 - 9.81 * sp.cos(th))) / (1 + 0.1 * sp.sin(th) ** 2)
    rates = [v, push, w, 2 * (9.81 * sp.sin(th) - sp.cos(th) * push)]
    return under_lqr([p, v, th, w], [u], rates, [10, 10, 3, 10], 3.4033339)


def ring(count, stiffness, coupling, damping, truth):
    q, v, u = (sp.symbols(f"{name}:{count}") for name in "qvu")
    rates = []
    for k in range(count):
        pull = coupling * (q[k - 1] + q[(k + 1) % count]) - stiffness * q[k]
        rates += [v[k], pull + (1 + damping * q[k] ** 2) * v[k] + u[k]]
    return under_lqr(sp.flatten(zip(q, v)), u, rates, [30] * (2 * count), truth)


CASES = {
    "van-der-pol": van_der_pol,
    "cart-pole": cart_pole,
    "ring-6": lambda: ring(3, 2, 0.5, -1, 315.29155),
    "ring-12": lambda: ring(6, 3, 1, 1, 13.429322),
    "van-der-pol-area": lambda: van_der_pol(search=True),
}


def area(case, lyapunov, level):
    """The area inside the first crossings of the level along rays from the origin."""
    angles, radii = np.linspace(0, 2 * np.pi, 360, endpoint=False)[:, None], np.linspace(0, 4.5, 4501)
    outside = sp.lambdify(case.states, lyapunov)(radii * np.cos(angles), radii * np.sin(angles)) > level
    return float(np.pi * np.mean(radii[outside.argmax(1) - 1] ** 2))


def translate(expression, variables, library):
    """A sympy expression in a peer's own symbolic type."""
    if expression.is_number:
        return float(expression)
    if expression.is_Symbol:
        return variables[expression]
    if expression.is_Pow:
        power = translate(expression.base, variables, library) ** abs(int(expression.exp))
        return power if expression.exp > 0 else 1.0 / power
    arguments = [translate(argument, variables, library) for argument in expression.args]
    if expression.is_Function:
        return getattr(library, type(expression).__name__)(*arguments)
    return functools.reduce(operator.add if expression.is_Add else operator.mul, arguments)


def run_workbench(case, cap):
    import workbench as wb

    domain = {x: (-reach, reach) for x, reach in zip(case.states, case.reach)}
    plant = wb.Plant(dict(zip(case.states, case.rates)), domain=domain)
    seconds = min(30, cap) if case.lyapunov is None else cap
    region = wb.certify_region(plant, lyapunov=case.lyapunov, time_budget=seconds)
    return region.lyapunov, region.level


def run_drake(case, cap):
    from pydrake import symbolic
    from pydrake.systems.analysis import RegionOfAttraction, RegionOfAttractionOptions
    from pydrake.systems.primitives import SymbolicVectorSystem

    variables = {x: symbolic.Variable(x.name) for x in case.states}
    states = list(variables.values())
    rates = [symbolic.Expression(0) + translate(rate, variables, symbolic) for rate in case.rates]
    system = SymbolicVectorSystem(state=states, dynamics=rates)
    options = RegionOfAttractionOptions()
    options.state_variables = states
    if case.lyapunov is not None:
        options.lyapunov_candidate = translate(case.lyapunov, variables, symbolic)
    scaled = RegionOfAttraction(system, system.CreateDefaultContext(), options)
    if case.lyapunov is None:
        return sp.sympify(str(scaled), locals={"pow": sp.Pow}), 1.0
    ones = dict.fromkeys(states, 1.0)
    return case.lyapunov, options.lyapunov_candidate.Evaluate(ones) / scaled.Evaluate(ones)


def run_codac(case, cap):
    """Contract and bisect until no state with V' >= 0 is left in the set."""
    import codac

    if case.lyapunov is None:
        raise NotImplementedError("it has no search for a Lyapunov function")
    level, x = SHARE * case.truth, codac.VectorVar(len(case.states))
    variables = {state: x[k] for k, state in enumerate(case.states)}
    change = sum(case.lyapunov.diff(state) * rate for state, rate in zip(case.states, case.rates))
    both = codac.AnalyticFunction([x], codac.vec(*(translate(e, variables, codac) for e in (case.lyapunov, change))))
    contractor = codac.CtcInverse(both, codac.IntervalVector([[level / 100, level], [0, math.inf]]))
    spread = np.diag(np.linalg.inv(np.array(sp.hessian(case.lyapunov, case.states), float) / 2))
    boxes = [codac.IntervalVector([[-extent, extent] for extent in np.sqrt(level * spread)])]
    while boxes:
        box = contractor.contract(boxes.pop())
        if not box.is_empty():
            boxes += box.bisect_largest()
    return case.lyapunov, level


TOOLS = {"workbench": run_workbench, "drake": run_drake, "codac": run_codac}


def child(tool, name, cap):
    """Print one run's outcome as JSON. The alarm ends the process at the cap, even inside a solver."""
    case = CASES[name]()
    signal.setitimer(signal.ITIMER_REAL, cap)
    began = time.perf_counter()
    try:
        lyapunov, level = TOOLS[tool](case, cap)
    except (RuntimeError, MemoryError, ImportError) as error:
        print(json.dumps({"refusal": (str(error) or type(error).__name__).splitlines()[0][:70]}))
        return
    seconds = time.perf_counter() - began
    signal.setitimer(signal.ITIMER_REAL, 0)
    reached = area(case, lyapunov, level) if case.lyapunov is None else level
    print(json.dumps({"seconds": seconds, "share": reached / case.truth}))


def measure(tool, name, cap, gigabytes):
    """One row of the table."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"WORKBENCH_CACHE": cache, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [sys.executable, __file__, "--child", "--tools", tool, "--cases", name, "--cap", str(cap)],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2),
        )
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    outcome = json.loads(lines[-1]) if code == 0 else {}
    if "share" in outcome:
        result = f"{outcome['share']:.2%} | {outcome['seconds']:.2f} | {cap / outcome['seconds']:.0f}"
    else:
        failure = f"nothing in {cap:g} s" if code == -signal.SIGALRM else f"status {code} within {gigabytes:g} GB"
        result = f"{outcome.get('refusal', failure)} | | "
    return f"| {name} | {tool} | {result} | {usage.ru_maxrss / 1024:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cap", type=float, default=120, help="seconds allowed for each run")
    parser.add_argument("--memory", type=float, default=8, help="gigabytes allowed for each run")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options.tools[0], options.cases[0], options.cap)
        return
    print("| Case | Tool | Share of the truth | Seconds | Cap / seconds | Peak MB |\n|---|---|---|---|---|---|")
    for name in options.cases:
        for tool in options.tools:
            print(measure(tool, name, options.cap, options.memory), flush=True)


if __name__ == "__main__":
    main()
