"""An experiment as the user asks for it: the policy, the learner, the start, the windows and the sensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import InputError, check_seed, positive
from workbench.experiment.arrays import finite, read_states
from workbench.explore.grid import GridModel
from workbench.explore.loop import ProbedLoop
from workbench.explore.noise import GainModel, Sensors
from workbench.explore.regressor import Regressor
from workbench.learn import LSPI
from workbench.learn.functions import Features
from workbench.learn.learner import Iterative, choose
from workbench.learn.probing import Columns
from workbench.learn.task import Task, make_task
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.limits import check_size
from workbench.model.modes import pole_text
from workbench.model.names import listing

_MOST_WINDOWS, _USUAL_WINDOWS = 100_000, 600
_USUAL_SPAN, _LONGEST_SPAN = 10_000, 250_000  # in units of the quickest time constant
_MOST_WEIGHTS = 400
_SAMPLES_A_WINDOW = 50


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that `check_signal` and `design_signal` share.

    Args:
        duration: of the experiment, in seconds. Default: the given signal's, or about forty slow time constants.
        window: the learner's window in seconds. Default: its own, or about half the quickest time constant.
            A discrete plant's window is always one step.
        degree: of the value basis. Default: the learner's, else the problem's own basis, else 2.
        start: the state at time zero, as a list or as state -> value. Default: the learner's, else rest.
        rate: a limit on the signal's change per second, in Euclidean norm.
        bandwidth: a frequency in Hz below which 99% of the signal's energy must lie.
        noise: state -> its sensor's standard deviation, or one number, a share of each state's spread.
        sample_time: of the log that the noise is on. Default: a fiftieth of the window.
        seed: the same seed gives the same result.
        time_budget: the seconds that the proofs may take.
        name, description: the report's title, and a text to show with the model.
    """

    duration: float | None = None
    window: float | None = None
    degree: int | None = None
    start: Any = None
    rate: float | None = None
    bandwidth: float | None = None
    noise: Any = None
    sample_time: float | None = None
    seed: int = 0
    time_budget: float | None = None
    name: str = "problem"
    description: str = ""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for setting in ("rate", "bandwidth", "time_budget"):
            if getattr(self, setting) is not None:
                positive(getattr(self, setting), setting)

    @classmethod
    def read(cls, given: dict[str, Any]) -> "Options":
        """From a call's keywords."""
        for key in sorted(given.keys() - cls.__dataclass_fields__.keys()):
            raise InputError(f"There is no option {key}. Use any of: {', '.join(cls.__dataclass_fields__)}.")
        return cls(**given)


@dataclass(frozen=True)
class Experiment:
    """One recording of `windows` windows under the model's initial policy, from `start` in unit coordinates.

    The signal is `played` for that many seconds, which may end in part of a window.
    """

    problem: Problem
    learner: Iterative
    options: Options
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

    def settings(self) -> dict[str, Any]:
        """For result.json: the options, with what was left open filled in."""
        return {
            "learner": self.learner.label,
            "degree": self.features.bases.degree,
            "duration": float(f"{self.duration:.12g}"),
            "window": self.window,
            "start": self.problem.plant.unit.states(self.start).tolist(),
            **{key: getattr(self.options, key) for key in ("rate", "bandwidth", "seed", "time_budget")},
        }

    @cached_property
    def grid(self) -> GridModel:
        """With steps that resolve both the window and the loop's quickest motion, while they stay few."""
        wanted = 5 * int(np.ceil(self.window * self.task.scales.rate / 5))
        per_window = max(5, min(wanted, 5 * (600 // self.windows)))
        per_window = 1 if self.task.rig.dt else per_window
        return GridModel(self.loop, self.task.rig, self.task.start.law, self.start, self.window, per_window)


def plan_experiment(problem: Problem, choice: Any, options: Options) -> Experiment:
    """What is left open comes from the learner's settings, and then from the loop's time scales."""
    plant = problem.plant
    learner = _probing_learner(choice, plant, options.degree)
    problem = learner.posed(problem)
    task = make_task(problem, learner.needs)
    loop = ProbedLoop(ClosedLoop(plant, task.start.express()))
    decay = _decay(loop)
    learner.check_suits(problem)
    if plant.dt and (options.noise is not None or options.sample_time is not None):
        raise InputError("The effect of noise is predicted for continuous plants only. Leave out the noise.")
    features = task.features(learner.degree or task.degrees[0])
    check_size(features.size, _MOST_WEIGHTS, "weights to probe for", "Lower the degree, or give shorter bases.")
    columns = Columns(task, features)
    regressor = learner.regressor(columns)
    window, windows = _timing(
        learner, options.duration, plant.dt or options.window, regressor.size, task.scales.rate, decay
    )
    sample_time = window / _SAMPLES_A_WINDOW if options.sample_time is None else options.sample_time
    sensors = _sensors(plant, options.noise, sample_time)
    start = _start(plant, learner.initial_state if options.start is None else options.start)
    logged = options.noise is not None or regressor.size >= features.size  # a log needs both sets of weights
    gain = columns.gain_model(problem, sensors) if logged and not plant.dt else None
    gain = gain if gain and gain.regressor.size < windows else None
    played = max(window * windows, float(options.duration or 0))
    return Experiment(
        problem, learner, options, task, loop, features, regressor, gain, sensors, start, window, windows, played
    )


def _probing_learner(choice: Any, plant: Plant, degree: int | None) -> Iterative:
    learner = choose(choice, bool(plant.dt))
    if not (isinstance(learner, Iterative) and learner.probes):
        others = "lspi" if plant.dt else "off-policy, explorized-pi, integral-q1, integral-q2"
        raise InputError(
            f"{learner.label} applies no probing signal, so there is none to check or design. "
            f"Choose {others} or value-iteration."
        )
    if learner.discrete and not isinstance(learner, LSPI):  # a network has no rank condition, so Q's basis stands in
        kept = {key: getattr(learner, key) for key in ("degree", "initial_state", "initial_policy")}
        learner = LSPI(**kept)
    return learner if degree is None else replace(learner, degree=degree)


def _decay(loop: ProbedLoop) -> float:
    """The rate at which the slowest mode of the declared plant dies out. A loop that is not stable is refused."""
    time = loop.closed.time
    matrix = np.nan_to_num(loop.closed.matrix if np.isfinite(loop.closed.matrix).all() else loop.linearisations[0].a)
    if (pole := time.unstable_pole(matrix)) is not None:
        raise InputError(
            "The initial policy does not stabilise the plant, so no probing is safe under it: the closed loop has the "
            f"eigenvalue {pole_text(pole)}. Leave out initial_policy to explore under LQR."
        )
    return float(-time.growth(np.linalg.eigvals(matrix)).max())


def _timing(
    learner: Iterative, duration: float | None, window: float | None, unknowns: int, rate: float, decay: float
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
