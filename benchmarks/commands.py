"""Every command and public call, on the smallest model and on 8 and 12 states, from an empty cache and a warm one.

    python benchmarks/commands.py [--states 1 8 12] [--only NAME ...] [--cap SECONDS]

Each cell is two fresh processes, the first with an empty cache of compiled code. A command's CPU time is the whole
process's. A call's leaves out loading the model and making its arguments, and counts what it imports and compiles.
The models are x' = x + x^3/2 + u, and rings of damped Duffing oscillators with one input.
"""

import argparse
import tempfile
from pathlib import Path

from _process import run_python

MODEL = """
import sympy as sp
import workbench as wb

x, (u, k) = sp.symbols("x:{states}"), sp.symbols("u k")
dynamics = {{x[0]: x[0] + k * x[0] ** 3 + u}}
for j in range(0, len(x) - 1, 2):
    p, v, beside = x[j], x[j + 1], x[(j + 2) % len(x)]
    dynamics |= {{p: v, v: -p - k * p**3 - (1 + j / 20) * v + 0.3 * (beside - p) + (0 if j else u)}}
domain, cost = dict.fromkeys(x, (-1, 1)), sum(s**2 for s in x) + u**2
plant = wb.Plant(dynamics, [u], domain=domain, parameters={{k: 0.5}})
problem = wb.Problem(plant, cost)
"""
CALL = """
import os
import numpy as np
from model import *
from workbench.symbolic.lqr import lqr

regulator = lqr(problem)
value, policy = plant.present(regulator.value), {{u: plant.present(regulator.policy[0])}}
starts = np.random.default_rng(0).uniform(-0.3, 0.3, (1000, len(x)))
{prepare}
began = sum(os.times()[:4])
{call}
print(sum(os.times()[:4]) - began)
"""
COMMANDS = {
    "--help": [],
    "new": ["NEW"],
    "derive": ["model.py"],
    "verify": ["model.py"],
    "certify": ["model.py"],
    "compare": ["model.py"],
    "explore": ["model.py"],
    "sweep": ["model.py", "--vary", "k=0:1", "--fresh", "--workers", "1"],
}
REGION = "region = wb.certify_region(plant, value, policy)"
# The arguments of each call, after any statement that prepares them.
CALLS = {
    "Plant": "dynamics, [u], domain=domain, parameters={k: 0.6}",
    "Problem": "plant, 2 * cost",
    "linear_plant": "-np.eye(len(x)), np.ones((len(x), 1)), domain=[(-1, 1)] * len(x)",
    "simulate": "plant, policy, initial_states=starts, times=np.linspace(0, 10, 401)",
    "optimise_trajectories": "problem, starts[:1]",
    "derive": "problem",
    "series_solution": "problem, 4",
    "hjb_residual": "problem, value",
    "improved_policy": "problem, value",
    "check_solution": "problem, value",
    "converse_plant": "cost - u**2, sp.ones(len(x), 1), inputs=[u], domain=domain",
    "random_problem": "len(x)",
    "certify_region": "plant, value, policy",
    "certify_suboptimality": "problem, value, policy",
    "certify_starts": f"{REGION}\nplant, region, dict.fromkeys(x, (-0.05, 0.05))",
    "certify_amplitude": f"{REGION}\nplant, value, region.level / 2, policy",
    "certify_controller": "problem, policy",
    "verify": "problem",
    "compare": "problem",
    "design_signal": "problem",
    "check_signal": "problem, {u: 0.1 * sp.sin(wb.t) + 0.1 * sp.sin(2.7 * wb.t)}",
    "sweep": "problem, policy, parameters={k: (0, 1)}, workers=1",
}


def cell(name: str, states: int, cap: float) -> str:
    """`name` is `workbench COMMAND` or `wb.CALL`."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, is_call, times = Path(temporary), name.startswith("wb."), []
        (folder / "model.py").write_text(MODEL.format(states=states))
        for attempt in ("cold", "warm"):
            if is_call:
                prepare, _, arguments = CALLS[name[3:]].rpartition("\n")
                words = ["-c", CALL.format(prepare=prepare, call=f"{name}({arguments})")]
            else:
                words = ["-m", *name.split(), *(attempt if w == "NEW" else w for w in COMMANDS[name.split()[1]])]
            usage = run_python(words, folder, folder / "cache", cap)
            if usage.status < 0:
                return f"stopped after {usage.wall:.0f} s"
            if usage.status > (0 if is_call else 1) or "Traceback" in usage.output:
                return f"failed: {usage.output.splitlines()[-1][:80]}"
            times.append(float(usage.output.split()[-1]) if is_call else usage.cpu)
        return f"{times[0]:.2f} s, {times[1]:.2f} s, {usage.megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--states", nargs="+", type=int, choices=[1, *range(4, 17, 2)], default=[1, 8, 12])
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rows whose name holds one of these")
    parser.add_argument("--cap", type=float, default=300, help="seconds allowed for each process")
    options = parser.parse_args()
    print("Each cell: CPU time from an empty cache, CPU time from a warm one, peak memory.\n")
    print(f"| States | {' | '.join(map(str, options.states))} |\n{'|---' * (len(options.states) + 1)}|")
    for name in [*(f"workbench {command}" for command in COMMANDS), *(f"wb.{call}" for call in CALLS)]:
        if any(part in name for part in options.only or [""]):
            cells = (cell(name, states, options.cap) for states in options.states)
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
