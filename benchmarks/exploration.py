"""Designed signals beside the usual ones within the same limits, and predicted errors beside simulated ones.

    python benchmarks/exploration.py [PLANT ...]

Nothing here is timed, so the plants share the cores. `commands.py` times `explore` beside `verify`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import _plants
import joblib
import numpy as np

import workbench as wb
from workbench.assess.probing.noise import clean_log, predict, simulated
from workbench.logs.fit import fit_log
from workbench.model.file import load

MODELS = Path(__file__).parent.parent / "models"
TUNED_ON = (
    "linear_cart_pole",
    "cart_pole",
    "f8_stall",
    "pendulum",
    "sampled_pendulum",
    "boost_converter",
    "magnetic_levitator",
    "stirred_tank",
    "two_link_arm",
    "planar_quadrotor",
    "cascaded_tanks",
    "flexible_joint",
    "generator",
    "fishery",
    "synchronous_motor",
    "room",
)
FITTED = {"pendulum": ["m", "l"], "cart_pole": ["M", "m", "l"], "stirred_tank": ["activation", "cooling"]}
NOISE = 0.001  # of each state's half-width
REACH = 10  # times the amplitude that is safe for every signal, for a plant with no input limits
FITS = 16


def designed(name, **options):
    problem = getattr(_plants, name)() if hasattr(_plants, name) else load(MODELS / f"{name}.py").problem
    plant = problem.plant
    noise = {x: NOISE * float(high - low) / 2 for x, (low, high) in zip(plant.states, plant.domain)}
    amplitude = None
    if not np.isfinite(np.array(plant.input_limits, float)).all():
        amplitude = REACH * wb.check_signal(problem, {}).amplitude
    return wb.design_signal(problem, noise=noise, amplitude=amplitude, **options)


def gain_row(name):
    """The design's gain error in simulated logs, beside that of the usual signal that is predicted to do best."""
    result = designed(name)
    design = result.design
    ours = result.assessment.noise
    rival = min(design.usual, key=lambda standing: standing.error.total)
    times = design.step * np.arange(len(rival.levels) + 1)
    signal = wb.Signal.held(times[:-1], rival.size * rival.levels, period=times[-1])
    theirs = simulated(result.experiment, signal, predict(result.experiment, signal))
    errors = " | ".join(f"{error:.4%}" for error in (ours.predicted, ours.total, theirs.predicted, theirs.total))
    return f"| {name}{'*' * (name in TUNED_ON)} | {result.verdict} | {errors} | {ours.total / theirs.total:.2f} |"


def fit_row(name):
    """Each parameter's root mean square error in simulated fits, over the predicted one."""
    result = designed(name, fit=FITTED[name])
    experiment = result.experiment
    plant = experiment.problem.plant
    log = clean_log(experiment, result.signal)
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(FITS):
        noisy = replace(log, states=log.states + experiment.sensors.levels * rng.standard_normal(log.states.shape))
        errors.append([each.fitted / each.declared - 1 for each in fit_log(plant, noisy, experiment.fitted).parameters])
    found = np.sqrt(np.mean(np.square(errors), axis=0))
    ratios = (
        f"{p} {error / expected:.2f}" for (p, expected), error in zip(result.assessment.fit.errors.items(), found)
    )
    return f"| {name} | {', '.join(ratios)} |"


def table(heading, row, names):
    print(heading + "\n" + "|---" * (heading.count("|") - 1) + "|")
    chosen = [name for name in names if name in (sys.argv[1:] or names)]
    for line in joblib.Parallel(-1, return_as="generator")(map(joblib.delayed(row), chosen)):
        print(line, flush=True)
    print()


if __name__ == "__main__":
    plants = [*TUNED_ON, *(problem.__name__ for problem in _plants.NOT_TUNED_ON)]
    table("| Plant | Verdict | Predicted | Simulated | Best usual: predicted | simulated | Ratio |", gain_row, plants)
    table("| Fitted plant | Simulated error over the predicted |", fit_row, list(FITTED))
