"""Flows of sets beside immrax and codac: prove that the runs from a box stay in the domain for some time.

    python -m venv peers && peers/bin/pip install immrax codac sympy
    python benchmarks/flows.py [--peers peers/bin/python] [--cap SECONDS] [--tools ...] [--cases ...]

Each run is a fresh process, timed in CPU seconds from before the tool's import. A peer's box is halved along its widest
side until every piece passes. The peers are asked for less than workbench proves: immrax integrates its bounds with an
ordinary solver, counts no rounding and is checked only at its steps, and neither proves that the runs settle.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import sympy as sp

STEPS = (100, 1000)  # that a peer takes over the duration: it gets the better of its results


@dataclass(frozen=True)
class Case:
    """Boxes have a row (low, high) for each state."""

    states: tuple
    rates: list
    domain: np.ndarray
    starts: np.ndarray
    duration: float
    rest: list | None = None


def under_lqr(states, inputs, rates, reach, share, duration):
    rest = dict.fromkeys([*states, *inputs], 0)
    a, b = (np.array(sp.Matrix(rates).jacobian(v).subs(rest), float) for v in (states, inputs))
    gain = b.T @ scipy.linalg.solve_continuous_are(a, b, np.eye(len(states)), np.eye(len(inputs)))
    policy = dict(zip(inputs, -sp.Matrix(gain.round(6)) @ sp.Matrix(states)))
    domain = np.outer(reach, [-1, 1])
    return Case(states, [sp.S(rate).subs(policy) for rate in rates], domain, share * domain, duration)


def far_box():
    x, y = states = sp.symbols("x y")
    return Case(states, [-x + 2 * x**2 * y, -y], np.outer([2, 2], [-1, 1]), np.array([[-1.1, -0.9], [0.9, 1.1]]), 5.5)


def pendulum():
    angle, rate, u = sp.symbols("angle rate u")
    return under_lqr((angle, rate), [u], [rate, 19.62 * sp.sin(angle) + 4 * u], [1, 4], 0.7, 2)


def cart_pole():
    p, v, angle, rate, u = sp.symbols("p v angle rate u")
    push = (u + 0.1 * sp.sin(angle) * (0.5 * rate**2 - 9.81 * sp.cos(angle))) / (1 + 0.1 * sp.sin(angle) ** 2)
    rates = [v, push, rate, 2 * (9.81 * sp.sin(angle) - sp.cos(angle) * push)]
    return under_lqr((p, v, angle, rate), [u], rates, [2, 3, 0.6, 3], 0.25, 8)


def laub_loomis():
    """The widest box of ARCH-COMP, where x4 must stay under 5."""
    x1, x2, x3, x4, x5, x6, x7 = states = sp.symbols("x1:8")
    rates = [1.4 * x3 - 0.9 * x1, 2.5 * x5 - 1.5 * x2, 0.6 * x7 - 0.8 * x2 * x3, 2 - 1.3 * x3 * x4]
    rates += [0.7 * x1 - x4 * x5, 0.3 * x1 - 3.1 * x6, 1.8 * x6 - 1.5 * x2 * x7]
    domain = np.array([[-1, 4]] * 3 + [[0, 5]] + [[-1, 4]] * 3)
    starts = np.add.outer([1.2, 1.05, 1.5, 2.4, 1, 0.1, 0.45], [-0.1, 0.1])
    return Case(states, rates, domain, starts, 20, [0.86893, 0.368081, 0.558598, 2.75415, 0.220849, 0.08409, 0.274146])


def workbench(case, _steps):
    import workbench as wb

    def table(box):
        return dict(zip(case.states, map(tuple, box.tolist())))

    rest = dict(zip(case.states, case.rest or []))
    plant = wb.Plant(dict(zip(case.states, case.rates)), domain=table(case.domain), equilibrium=rest)
    return lambda starts: wb.certify_tube(plant, starts=table(starts), duration=case.duration).proved


def immrax(case, steps):
    """A parallelotope that turns with the linearised flow, which wraps far less than its interval embeddings."""
    import immrax as irx
    import jax
    import jax.numpy as jnp
    from immrax.parametric import AdjointEmbedding, Polytope

    jax.config.update("jax_enable_x64", True)
    rates = sp.lambdify([case.states], case.rates, "jax")
    size = len(case.states)

    class Loop(irx.System):
        def __init__(self):
            super().__init__("continuous", size)

        def f(self, t, x):
            return jnp.array(rates(x))

    embedding = AdjointEmbedding(Loop(), jnp.eye(size), jnp.zeros((0, size)))

    def stays_inside(starts):
        half = np.ptp(starts, axis=1) / 2
        first = Polytope(jnp.array(starts.mean(1)), jnp.eye(size), jnp.array(np.tile(half, 2)))
        solution = embedding.compute_reachset(0.0, case.duration, first, dt=case.duration / steps)
        sets, (inverses, _) = solution.ys
        known = np.isfinite(solution.ts)
        centres, ends, inverses = (np.asarray(part)[known] for part in (sets.ox, sets.y, inverses))
        middles = centres + np.einsum("tij,tj->ti", inverses, ends[:, size:] - ends[:, :size]) / 2
        radii = np.einsum("tij,tj->ti", abs(inverses), ends[:, size:] + ends[:, :size]) / 2
        return bool(((middles - radii >= case.domain[:, 0]) & (middles + radii <= case.domain[:, 1])).all())

    return stays_inside


def codac(case, steps):
    """Lohner's method."""
    import codac as cd

    x = cd.VectorVar(len(case.states))
    rates = sp.lambdify(case.states, case.rates, [{"sin": cd.sin, "cos": cd.cos}])
    lohner = cd.CtcLohner(cd.AnalyticFunction([x], rates(*(x[k] for k in range(len(case.states))))))
    domain = cd.IntervalVector(case.domain.astype(float).tolist())

    def stays_inside(starts):
        times = cd.create_tdomain([0, case.duration], case.duration / steps, True)
        tube = cd.SlicedTube(times, cd.IntervalVector(len(case.states)))
        tube.set(cd.IntervalVector(starts.tolist()), 0.0)
        try:
            lohner.contract(tube, cd.TimePropag.FWD)
        except RuntimeError:  # it found no enclosure of a step
            return False
        return bool(tube.codomain().is_subset(domain))

    return stays_inside


CASES = {case.__name__: case for case in (far_box, pendulum, cart_pole, laub_loomis)}
TOOLS = {tool.__name__: tool for tool in (workbench, immrax, codac)}


def measure(tool, name, steps, cap):
    """Seconds with the import and any compiling, seconds of a second proof, the share proved, and the boxes tried."""
    case = CASES[name]()
    began = time.process_time()
    stays_inside = TOOLS[tool](case, int(steps))

    def prove():
        waiting = [(case.starts, 1.0)]
        proved = tried = 0
        while waiting and time.process_time() - began < cap:
            box, share = waiting.pop()
            tried += 1
            if stays_inside(box):
                proved += share
                continue
            side = (np.ptp(box, axis=1) / np.ptp(case.domain, axis=1)).argmax()
            for end in (0, 1):
                half = box.copy()
                half[side, end] = box[side].mean()
                waiting.append((half, share / 2))
        return proved, tried

    proved, tried = prove()
    cold = time.process_time() - began
    began = time.process_time()
    if proved == 1:
        prove()
    return {"cold": cold, "warm": time.process_time() - began, "proved": proved, "tried": tried}


def cell(python, tool, name, cap):
    results = []
    for steps in STEPS[: 1 if tool == "workbench" else None]:
        command = [python, __file__, "--one", tool, name, str(steps), "--cap", str(cap)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        if done.returncode:
            return "not installed" if "ModuleNotFoundError" in done.stderr else f"failed: {done.stderr[-80:]!r}"
        results.append(json.loads(done.stdout.splitlines()[-1]))
    found = max(results, key=lambda result: (result["proved"], -result["cold"]))
    if found["proved"] < 1:
        return f"{found['proved']:.1%} of the box in {found['cold']:.0f} s"
    return f"{found['cold']:.2f} s; again {found['warm']:.3f} s; {found['tried']} boxes"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has immrax and codac")
    parser.add_argument("--cap", type=float, default=60)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(*options.one, options.cap)))
        return
    print(f"| Case | {' | '.join(options.tools)} |\n|{'---|' * (1 + len(options.tools))}")
    for name in options.cases:
        pythons = (sys.executable if tool == "workbench" else options.peers for tool in options.tools)
        cells = (cell(python, tool, name, options.cap) for python, tool in zip(pythons, options.tools))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
