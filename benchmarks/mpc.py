"""The learned controller beside nonlinear MPC on CasADi and IPOPT, and the whole of `verify` beside the imports.

MPC is multiple shooting with LQR's value at the horizon, warm-started in states, inputs and multipliers. Its first
guess is our best trajectory, without which it does not find the swing-up. The controller is the exported C at 1 kHz.

    python benchmarks/mpc.py [--skip-verify]
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import casadi as ca
import numpy as np
from _process import run_python
from main_job import IMPORTS

import workbench as wb
from workbench.experiment.motion import motion_law
from workbench.learn import learn
from workbench.model.file import load
from workbench.symbolic.lqr import lqr

HERE = Path(__file__).resolve().parent
MODELS = HERE.parent / "models"
TICK = 0.001
CALLS = 200_000
# model file, start, MPC's period and intervals, and the seconds to simulate
CASES = {
    "Cart-pole swing-up": (MODELS / "cart_pole_swing_up.py", [0, 0, 3.14, 0], 0.025, 80, 6),
    "Satellite": (MODELS / "satellite.py", [-2, 0.005, 0, 0, 0, 0, 0], 0.05, 120, 14),
    "Quadrotor, 12 states": (HERE / "_quadrotor.py", [1, -1, 1, 1.5, -1, 1, 0.3, -0.3, 0.5, 1, -1, 1], 0.025, 40, 5),
}
TIMED = ("Cart-pole swing-up", "Quadrotor, 12 states")
HARNESS = """#include "controller.h"
void repeat(int calls, const double *x, double *u) { for (int k = 0; k < calls; k++) controller_input(x, u); }
"""


def stepper(problem, period):
    """One Runge-Kutta step in unit coordinates, from (z, v) to the next z and the step's cost."""
    unit = problem.plant.unit
    law = motion_law(problem.plant, extra=[unit.to_unit(problem.cost)])
    z, v = ca.SX.sym("z", len(unit.z)), ca.SX.sym("v", len(unit.v))
    slopes = [law.function(ca.vertcat(z, v), law.weights)]
    for share in (0.5, 0.5, 1):
        slopes.append(law.function(ca.vertcat(z + share * period * slopes[-1][:-1], v), law.weights))
    change = period * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) / 6
    return ca.Function("step", [z, v], [z + change[:-1], change[-1]])


def closed_loop_cost(problem, control, start, period, seconds):
    step, state, total = stepper(problem, TICK), start, 0.0
    for tick in range(round(seconds / TICK)):
        if tick % round(period / TICK) == 0:
            held = control(state)
        following, paid = step(state, held)
        state = following.full()[:, 0]
        total += float(paid)
    return total + state @ lqr(problem).p @ state


class MPC:
    def __init__(self, problem, guess, period, intervals, confined):
        unit = problem.plant.unit
        n, self.inputs = len(unit.z), len(unit.v)
        start, stages = ca.SX.sym("start", n), ca.SX.sym("stages", self.inputs + n, intervals)
        states = stages[self.inputs :, :]
        reached, paid = stepper(problem, period).map(intervals)(
            ca.horzcat(start, states[:, :-1]), stages[: self.inputs, :]
        )
        cost = ca.sum2(paid) + ca.bilin(lqr(problem).p, states[:, -1])
        ipopt = {"print_level": 0, "sb": "yes", "tol": 1e-4, "warm_start_init_point": "yes", "mu_init": 1e-5}
        program = {"x": ca.vec(stages), "p": start, "f": cost, "g": ca.vec(reached - states)}
        self.solver = ca.nlpsol("mpc", "ipopt", program, {"print_time": False, "ipopt": ipopt})
        room = 1 if confined else np.inf
        self.low = np.tile(np.append(unit.input_low, room * unit.low), intervals)
        self.high = np.tile(np.append(unit.input_high, room * unit.high), intervals)
        path = np.hstack([guess.inputs - unit.u_rest, unit.points(guess.states)])
        times = period * np.arange(1, intervals + 1)
        self.warm = {"x0": np.column_stack([np.interp(times, guess.times, column) for column in path.T]).ravel()}
        self.intervals, self.seconds = intervals, []

    def __call__(self, state):
        began = time.process_time()
        found = self.solver(p=state, lbx=self.low, ubx=self.high, lbg=0, ubg=0, **self.warm)
        self.seconds.append(time.process_time() - began)
        for name in ("x", "lam_x", "lam_g"):
            rows = found[name].full().reshape(self.intervals, -1)
            self.warm[f"{name}0"] = np.vstack([rows[1:], rows[-1:]]).ravel()
        return found["x"].full()[: self.inputs, 0]


def compiled(plant, policy, folder):
    """The exported C, as a function from unit coordinates that can repeat its call."""
    wb.Controller(plant, plant.present_policy(policy)).write_c(folder)
    Path(folder, "harness.c").write_text(HARNESS)
    build = ["cc", "-O2", "-shared", "-fPIC", "harness.c", "controller.c", "-o", "controller.so", "-lm"]
    subprocess.run(build, cwd=folder, check=True)
    library = ctypes.CDLL(str(Path(folder, "controller.so")))

    def control(point, calls=1):
        state, inputs = plant.unit.states(point), np.zeros(len(plant.u))
        library.repeat(calls, state.ctypes, inputs.ctypes)
        return inputs - plant.unit.u_rest

    return control


def beside_mpc(name, folder):
    path, start, period, intervals, seconds = CASES[name]
    file = load(path)
    problem, plant = file.problem, file.problem.plant
    point = plant.unit.points(np.array(start, float))
    learning = learn(problem, wb.FromTrajectories(), requirements=file.get("requirements"))
    control = compiled(plant, learning.policy.express(), folder)
    ours = closed_loop_cost(problem, control, point, TICK, seconds)
    began = time.process_time()
    control(point, CALLS)
    our_time = (time.process_time() - began) / CALLS
    confined = file.get("requirements") is not None  # the domain binds both or neither
    (guess,) = wb.optimise_trajectories(problem, start, inside_domain=confined)
    mpc = MPC(problem, guess, period, intervals, confined)
    theirs = closed_loop_cost(problem, mpc, point, period, seconds)
    their_time = statistics.median(mpc.seconds)
    return (
        f"| {name} | {ours:.5g} | {theirs:.5g} | {ours / theirs - 1:+.2%} | {1e6 * our_time:.2f} "
        f"| {1e6 * their_time:.0f} | {their_time / our_time:.0f} |"
    )


def whole_verify(name, folder):
    cache = Path(folder, "cache")
    imports = statistics.median(run_python(IMPORTS, folder, cache).wall for _ in range(3))
    usage = run_python(["-m", "workbench", "verify", str(CASES[name][0])], folder, cache)
    verdict = "not verified" if usage.status else "verified"
    return f"| {name} | {verdict} | {usage.wall:.1f} | {usage.wall / imports:.0f} |"


def main():
    tables = {"| Plant | Our cost | MPC's cost | Difference | Our µs an input | MPC's | Ratio |": (beside_mpc, CASES)}
    if "--skip-verify" not in sys.argv:
        tables["| `verify`, empty cache | Verdict | Seconds | Times the imports |"] = whole_verify, TIMED
    for header, (row, names) in tables.items():
        print(f"\n{header}\n|{'---|' * (header.count('|') - 1)}")
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                print(row(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
