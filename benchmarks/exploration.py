"""Safe amplitudes beside Theorem 2, designed signals beside the usual ones, and `explore` timed beside `verify`."""

import tempfile
from pathlib import Path

import numpy as np
from _process import run_python

import workbench as wb
from workbench.model.file import load

MODELS = Path(__file__).parent.parent / "models"
LINEAR = """\
import sympy as sp
import workbench as wb
p, v, th, w, u = sp.symbols("p v th w u")
rates = {p: v, v: u - 0.981 * th, th: w, w: 21.582 * th - 2 * u}
plant = wb.Plant(rates, [u], domain=dict.fromkeys(rates, (-1, 1)))
problem = wb.Problem(plant, p**2 + v**2 + th**2 + w**2 + u**2)
"""
TIMING = {"duration": 30, "window": 0.1}


def quality(path):
    """The design's simulated gain error is set beside that of the richest usual signal."""
    problem = load(path).problem
    ours = wb.design_signal(problem, noise=0.01, **TIMING)
    design = ours.design
    rival = max(design.usual, key=lambda standing: standing.smallest).levels
    signal = wb.Signal.held(design.step * np.arange(len(rival)), rival)
    theirs = wb.check_signal(problem, signal, noise=0.01, **TIMING).assessment.noise
    noise, bound = ours.assessment.noise, ours.theorem_bound
    print(
        f"| {path.stem} | {ours.amplitude:.3g} | {f'{bound:.3g}' if bound else 'none'} | {design.richness:.2f} "
        f"| {noise.predicted:.3%} | {noise.scatter:.3%} | {theirs.scatter:.3%} |"
    )


def speed(path, folder):
    """CPU seconds of whole commands, with compiled code already cached."""

    def seconds(verb, *flags):
        arguments = ["-m", "workbench", verb, str(path), "--out", "out", *flags]
        return min(run_python(arguments, folder, folder / "cache").cpu for _ in range(2))

    verify, design = seconds("verify"), seconds("explore", "--duration", "30", "--window", "0.1")
    check = seconds("explore", "--signal", "out/signal.csv", "--window", "0.1")
    print(f"| {path.stem} | {verify:.2f} s | {check / verify:.2f} | {design / verify:.2f} |")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        linear = folder / "linear_cart_pole.py"
        linear.write_text(LINEAR)
        print("| Plant | Proved amplitude | Theorem 2 | Richness over the best usual signal ", end="")
        print("| Gain error under 1% noise: predicted | simulated | simulated, usual signal |")
        print("|---" * 7 + "|")
        for path in (linear, *(MODELS / f"{model}.py" for model in ("cart_pole", "f8_stall", "pendulum"))):
            quality(path)
        print("\n| Plant | verify | Check over verify | Design over verify |\n" + "|---" * 4 + "|")
        for path in (linear, MODELS / "cart_pole.py"):
            speed(path, folder)


if __name__ == "__main__":
    main()
