"""An experiment as the user asks for it: the policy, the learner, the start, the windows and the sensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import InputError, positive
from workbench.experiment.arrays import finite, read_states
from workbench.explore.bench import Bench
from workbench.explore.loop import ProbedLoop
from workbench.explore.noise import GainModel, Sensors
from workbench.explore.regressor import Regressor
from workbench.learn import ExplorizedPI, IntegralQ2, Learner
from workbench.learn.functions import Features
from workbench.learn.probing import Columns
from workbench.learn.task import Task, make_task
from workbench.model import Plant, Problem
from workbench.model.limits import check_size
from workbench.model.modes import growth, pole_text
from workbench.model.names import listing

_MOST_WINDOWS, _USUAL_WINDOWS = 100_000, 600
_USUAL_SPAN, _LONGEST_SPAN = 10_000, 250_000  # in units of the quickest time constant
_MOST_WEIGHTS = 400
_SAMPLES_A_WINDOW = 50


@dataclass(frozen=True)
class Plan:
    """One recording of `windows` windows under the model's initial policy, from `start` in unit coordinates.

    The signal is `played` for that many seconds, which may end in part of a window.
    """

    problem: Problem
    learner: Learner
    task: Task
    loop: ProbedLoop
    features: Features
    regressor: Regressor
    gain: GainModel | None
    sensors: Sensors
    start: np.ndarray
    window: float
    windows: int
    played: float

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.window * self.windows

    @cached_property
    def bench(self) -> Bench:
        """With steps that resolve both the window and the loop's quickest motion, while they stay few."""
        wanted = 5 * int(np.ceil(self.window * self.task.scales.rate / 5))
        per_window = max(5, min(wanted, 5 * (600 // self.windows)))
        per_window = 1 if self.task.rig.dt else per_window
        return Bench(self.loop, self.task.rig, self.task.start.law, self.start, self.window, per_window)


def make_plan(
    problem: Problem,
    learner: Learner,
    duration: float | None,
    window: float | None,
    start: Any,
    noise: Any,
    sample_time: float | None,
) -> Plan:
    """What is left open comes from the learner's settings, and then from the loop's time scales."""
    plant, task = problem.plant, make_task(problem, learner.needs)
    loop = ProbedLoop(plant, task.start.express())
    poles = np.linalg.eigvals(np.nan_to_num(loop.linearisations[0].a))
    rates = growth(poles, plant.dt)
    if rates.max() >= -1e-9 * (1 / plant.dt if plant.dt else abs(poles).max()):
        raise InputError(
            "The initial policy does not stabilise the plant, so no probing is safe under it: the closed loop has the "
            f"eigenvalue {pole_text(poles[rates.argmax()])}. Leave out initial_policy to explore under LQR."
        )
    if plant.dt:
        if noise is not None or sample_time is not None:
            raise InputError("The effect of noise is predicted for continuous plants only. Leave out the noise.")
        window = plant.dt
    features = task.features(learner.degree or task.degrees[0])
    check_size(features.size, _MOST_WEIGHTS, "weights to probe for", "Lower the degree, or give shorter bases.")
    columns = Columns(task, features)
    if not learner.probes:
        raise InputError(
            f"{learner.label} applies no probing signal, so there is none to check or design. "
            "Choose off-policy, explorized-pi, integral-q1, integral-q2 or value-iteration."
        )
    regressor = learner.regressor(columns)
    window, windows = _timing(learner, duration, window, regressor.size, task.scales.rate, -rates.max())
    sensors = _sensors(plant, noise, window / _SAMPLES_A_WINDOW if sample_time is None else sample_time)
    point = _start(plant, learner.initial_state if start is None else start)
    logged = noise is not None or not isinstance(learner, ExplorizedPI | IntegralQ2)  # a log needs both sets of weights
    gain = columns.gain_model(problem, sensors) if logged and not plant.dt else None
    gain = gain if gain and gain.regressor.size < windows else None
    played = max(window * windows, float(duration or 0))
    return Plan(problem, learner, task, loop, features, regressor, gain, sensors, point, window, windows, played)


def _timing(
    learner: Learner, duration: float | None, window: float | None, unknowns: int, rate: float, decay: float
) -> tuple[float, int]:
    window = learner.window if window is None else positive(window, "window")
    most = max(_USUAL_WINDOWS, 10 * unknowns)
    if duration is None:
        wanted = min(40 / decay, _USUAL_SPAN / rate)
        window = window or _round(max(0.5 / rate, wanted / most))
        windows = learner.windows or int(np.clip(_round(wanted / window), max(200, 10 * unknowns), 5 * most))
    else:
        duration = positive(duration, "duration")
        window = window or _round(np.clip(0.5 / rate, duration / most, duration / (10 * unknowns)))
        windows = int(min(duration / window + 1e-6, 1e18))
    check_size(windows, _MOST_WINDOWS, "windows", "Use a longer window or a shorter duration.")
    if windows * window * rate > _LONGEST_SPAN:
        raise InputError(
            f"The experiment lasts {windows * window:g} s, and at this plant's speed the limit is "
            f"{_LONGEST_SPAN / rate:.3g} s. Use a shorter duration or window."
        )
    if windows < unknowns:
        raise InputError(
            f"{windows} windows of {window:g} s cannot determine {unknowns} weights. "
            f"Probe for at least {unknowns * window:g} s, or use a shorter window."
        )
    return window, windows


def _round(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    choices = [float(f"{digit}e{int(np.floor(np.log10(value)))}") for digit in (1, 2, 5, 10)]
    return min(choices, key=lambda choice: abs(np.log(choice / value)))


def _start(plant: Plant, start: Any) -> np.ndarray:
    if isinstance(start, Mapping):
        table = plant.names.table(start, "start", plant.x)
        start = [table.get(x, rest) for x, rest in zip(plant.x, plant.x_rest)]
    states = read_states(plant, plant.x_rest if start is None else start, "start")
    point = plant.unit.points(states[0])
    if len(states) > 1 or plant.unit.reach(point) > 1:
        raise InputError(f"start must be one state inside the domain, with a value for each of {listing(plant.x)}.")
    return point


def _sensors(plant: Plant, noise: Any, sample_time: float) -> Sensors:
    sample_time = positive(sample_time, "sample_time")
    if noise is None:
        return Sensors(sample_time)
    if not isinstance(noise, Mapping):
        share = positive(noise, "noise, as a share of each state's spread,")
        if share >= 1:
            raise InputError(
                f"noise is a share of each state's spread, so {share:g} would drown the signal. For {share:g}%, write "
                f"{share / 100:g}. For a sensor's own level, name its state, as in --noise {plant.x[0]}={share:g}."
            )
        return Sensors(sample_time, share=share)
    table = plant.names.table(noise, "noise", plant.x)
    levels = finite([table.get(x, 0) for x in plant.x], "noise")
    if levels.ndim > 1 or levels.min() < 0 or not levels.any():
        raise InputError("noise gives each sensor's standard deviation: none may be negative, and one must be above 0.")
    return Sensors(sample_time, levels / plant.unit.scale)
