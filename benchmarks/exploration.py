"""Designed signals beside the usual ones within the same limits, and `explore` timed beside `verify`."""

import tempfile
from pathlib import Path

import numpy as np
from _process import run_python

import workbench as wb
from workbench.assess.probing.noise import predict, simulated
from workbench.model.file import load

MODELS = Path(__file__).parent.parent / "models"
LINEAR = """\
import sympy as sp
import workbench as wb
p, v, th, w, u = sp.symbols("p v th w u")
rates = {p: v, v: u - 0.981 * th, th: w, w: 21.582 * th - 2 * u}
plant = wb.Plant(rates, [u], domain=dict.fromkeys(rates, (-1, 1)), input_limits={u: (-10, 10)})
problem = wb.Problem(plant, p**2 + v**2 + th**2 + w**2 + u**2)
"""
CHAIN = """\
import sympy as sp
import workbench as wb
q, v, u = sp.symbols("q:6"), sp.symbols("v:6"), sp.symbols("u:3")
ends = (0, *q, 0)
pushes = (u[0], 0, u[1], 0, u[2], 0)
forces = [ends[k] - 2 * q[k] + ends[k + 2] + sp.sin(q[k]) / 2 - v[k] / 10 + pushes[k] for k in range(6)]
rates = dict(zip(q + v, [*v, *forces]))
plant = wb.Plant(rates, u, domain=dict.fromkeys(rates, (-1, 1)), input_limits=dict.fromkeys(u, (-5, 5)))
problem = wb.Problem(plant, sum(symbol**2 for symbol in q + v + u))
"""
TUNED_ON = ("cart_pole", "f8_stall", "pendulum", "sampled_pendulum")
NOT_TUNED_ON = ("boost_converter", "magnetic_levitator", "stirred_tank", "two_link_arm", "planar_quadrotor")
NOISE = 0.001  # of each state's half-width
REACH = 10  # times the amplitude that is safe for every signal, for a plant with no input limits


def quality(path):
    """The design's gain error in simulated logs, beside that of the usual signal that is predicted to do best."""
    problem = load(path).problem
    plant = problem.plant
    noise = {x: NOISE * float(high - low) / 2 for x, (low, high) in zip(plant.states, plant.domain)}
    amplitude = None
    if not np.isfinite(np.array(plant.input_limits, float)).all():
        amplitude = REACH * wb.check_signal(problem, {}).amplitude
    ours = wb.design_signal(problem, noise=noise, amplitude=amplitude)
    design, effect = ours.design, ours.assessment.noise
    rival = min(design.usual, key=lambda standing: standing.error.total)
    times = design.step * np.arange(len(rival.levels) + 1)
    signal = wb.Signal.held(times[:-1], rival.size * rival.levels, period=times[-1])
    theirs = simulated(ours.experiment, signal, predict(ours.experiment, signal))
    print(
        f"| {path.stem} | {ours.verdict} | {ours.assessment.containment.peak / ours.amplitude:.2g} "
        f"| {effect.predicted:.3%} | {effect.total:.3%} | {theirs.predicted:.3%} | {theirs.total:.3%} "
        f"| {effect.total / theirs.total:.2f} |",
        flush=True,
    )


def speed(path, folder):
    """CPU seconds of whole commands, with compiled code already cached."""

    def seconds(verb, *flags):
        arguments = ["-m", "workbench", verb, str(path), "--out", f"{path.stem}-{verb}", *flags]
        return min(run_python(arguments, folder, folder / "cache").cpu for _ in range(2))

    verify = seconds("verify")
    design = seconds("explore")
    check = seconds("explore", "--signal", f"{path.stem}-explore/signal.csv")
    print(f"| {path.stem} | {verify:.2f} s | {check / verify:.2f} | {design / verify:.2f} |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        linear, chain = folder / "linear_cart_pole.py", folder / "chain_of_12_states.py"
        linear.write_text(LINEAR)
        chain.write_text(CHAIN)
        for title, paths in (
            ("Plant that it was tuned on", [linear, *(MODELS / f"{model}.py" for model in TUNED_ON)]),
            ("Other plant", [MODELS / f"{model}.py" for model in NOT_TUNED_ON]),
        ):
            print(f"| {title} | Verdict | Peak over the amplitude for every signal | Gain error: predicted ", end="")
            print("| simulated | Best usual signal: predicted | simulated | Ratio |\n" + "|---" * 8 + "|")
            for path in paths:
                quality(path)
            print()
        print("| Plant | verify | Check over verify | Design over verify |\n" + "|---" * 4 + "|")
        for path in (linear, MODELS / "cart_pole.py", chain):
            speed(path, folder)


if __name__ == "__main__":
    main()
