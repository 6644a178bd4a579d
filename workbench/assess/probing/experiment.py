"""An experiment as the user asks for it: the loop, the learner, the starts, the windows and the sensors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.probing.gain_model import gain_model
from workbench.assess.probing.options import Options, read_sensors, read_starts
from workbench.errors import InputError
from workbench.experiment import Signal
from workbench.experiment.arrays import finite
from workbench.explore.excitation import OFF_GRID
from workbench.explore.gain_error import GainModel
from workbench.explore.grid import GridModel
from workbench.explore.loop import ProbedLoop
from workbench.explore.noise import Sensors
from workbench.explore.parameters import ParameterModel
from workbench.explore.regressor import Regressor
from workbench.export.deploy import check_deployable, deploy
from workbench.learn import LSPI
from workbench.learn.functions import Features
from workbench.learn.learner import Iterative, choose, learners_for
from workbench.learn.logged.call import chooses_basis
from workbench.learn.probing import Columns
from workbench.learn.recorders import WINDOWS_PER_WEIGHT
from workbench.learn.task import Task, make_task
from workbench.logs.fit.unknowns import chosen_parameters
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.hardware import CheckedHardware
from workbench.model.limits import check_size
from workbench.model.modes import pole_text
from workbench.model.requirements import Box

Doubts = dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]

DOUBT = sp.Rational(1, 5)  # how far off a value from a data sheet is taken to be, until it has been fitted
_MOST_WEIGHTS = 400  # a design costs their cube
_MOST_WINDOWS = 100_000  # this bounds the memory
_USUAL_WINDOWS = 600  # more, by default, would slow the design and add little
_FEWEST_WINDOWS = 200  # by default, so that a log of them gets error bars
_SLOW_TIME_CONSTANTS = 40  # in the default duration
# These are in units of the quickest time constant.
_USUAL_WINDOW = 0.5
_USUAL_SPAN = 10_000
_LONGEST_SPAN = 250_000
_STEPS_A_WINDOW = 5  # at least, and as many again for each five time constants while the windows are few
_ALIASED = 1e-9  # of a formula's size between the steps: what is left on them is rounding
_SAME_STEP = 1e-6  # of a step


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """One recording of `windows` windows under the model's initial policy.

    Attributes:
        loop: the ideal loop, on which signals are designed and their richness is judged.
        exported: the loop with any hardware and its firmware, which takes every declared set point.
        starts: exact, in the user's units.
        fitted: the parameters that the log is for. With none, it is for the learner.
        played: the seconds for which the signal runs, which may end in part of a window.
    """

    problem: Problem
    learner: Iterative
    options: Options
    task: Task
    loop: ProbedLoop
    exported: ClosedLoop
    features: Features
    regressor: Regressor
    sensors: Sensors
    fitted: tuple[sp.Symbol, ...]
    starts: Box
    window: float
    windows: int
    played: float

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.window * self.windows

    @cached_property
    def setpoints(self) -> dict[sp.Symbol, sp.Expr]:
        """The nearest to rest. A step to any other would use up room that the signal needs, and may clip an input."""
        plant = self.exported.plant
        rest = dict(zip(plant.x, plant.typed_rest))
        ranges = self.exported.hardware.setpoints if self.exported.hardware else {}
        return {x: sp.Min(sp.Max(rest[x], low), high) for x, (low, high) in ranges.items()}

    @cached_property
    def deployed(self) -> ClosedLoop:
        """The loop as it will run, at those set points. Safety is about this one."""
        hardware = self.exported.hardware
        if not (hardware and self.setpoints):
            return self.exported
        held = {x: (value, value) for x, value in self.setpoints.items()}
        return replace(self.exported, hardware=replace(hardware, setpoints=held))

    @property
    def doubts(self) -> Doubts:
        """A range for each parameter that is to be fitted and has none, as its declared value is then only a guess."""
        plant = self.problem.plant
        values = {p: plant.parameters[p] for p in self.fitted if p not in plant.parameter_ranges}
        return {p: (value - DOUBT * abs(value), value + DOUBT * abs(value)) for p, value in values.items() if value}

    @cached_property
    def start_box(self) -> np.ndarray:
        """The lowest and the highest start, in unit coordinates."""
        return self.problem.plant.unit.points(np.array(self.starts, float).T)

    @property
    def start(self) -> np.ndarray:
        """The middle of the starts, in unit coordinates."""
        return np.asarray(self.start_box.mean(0))

    @cached_property
    def grid(self) -> GridModel:
        """With steps that resolve both the window and the loop's quickest motion, while they stay few."""
        wanted = int(np.ceil(self.window * self.task.scales.rate / _STEPS_A_WINDOW))
        per_window = _STEPS_A_WINDOW * max(1, min(wanted, _USUAL_WINDOWS // self.windows))
        shortest = max(self.deployed.period or 0, self.sensors.sample_time)  # a log must show every level
        per_window = min(per_window, max(1, int(self.window / shortest + _SAME_STEP)))
        return GridModel(self.loop, self.task.rig, self.task.start.law, self.start, self.window, per_window)

    @cached_property
    def errors(self) -> GainModel | ParameterModel | None:
        """What predicts the error that a log would leave, if one could give a gain or the fitted parameters."""
        if self.fitted:
            return ParameterModel.of(
                self.problem.plant, self.fitted, self.task.start.law, self.sensors, self.task.scales.push
            )
        is_logged = self.sensors.is_declared or self.regressor.size >= self.features.size  # a log needs all weights
        if not (is_logged and self.sensors.measured.all()):
            return None
        features = None if chooses_basis(self.problem, self.learner) else self.features
        model = gain_model(self.problem, self.task, features, self.sensors)
        return model if model and model.regressor.size < self.windows else None

    def step_times(self, period: float) -> np.ndarray:
        """The multiples of a period from zero until the signal has been played."""
        return period * np.arange(np.ceil(self.played / period - _SAME_STEP) + 1)

    def received(self, signal: Signal) -> Signal:
        """What a loop that holds its input gets: the value at the start of each period."""
        period = self.deployed.period
        if not period:
            return signal
        times = self.step_times(period)[:-1]
        levels = finite(signal.at_steps(times, period), "The signal")
        between = np.nan_to_num(signal.law(times[:, None] + OFF_GRID * period))
        levels = levels * (abs(levels).max(0) > _ALIASED * abs(between).max(0))
        changes = np.append(True, np.diff(levels, axis=0).any(1) | bool(self.problem.plant.dt))
        return Signal.held(times[changes], levels[changes])

    def settings(self) -> dict[str, Any]:
        """For result.json: the options, with what was left open filled in."""
        return {
            "learner": self.learner.label,
            "degree": self.features.bases.degree,
            "duration": float(f"{self.duration:.12g}"),
            "window": self.window,
            "start": self.problem.plant.unit.states(self.start).tolist(),
            "fit": [p.name for p in self.fitted] or None,
            **{key: getattr(self.options, key) for key in ("rate", "bandwidth", "seed", "time_budget")},
        }


def plan_experiment(problem: Problem, choice: Any, options: Options) -> Experiment:
    """What is left open comes from the learner's settings, and then from the loop's time scales."""
    plant = problem.plant
    hardware = None if options.hardware is None else check_deployable(plant, options.hardware)
    fitted = _fitted(plant, options.fit, hardware)
    learner = _probing_learner(None if fitted else choice, plant, options.degree)
    problem = choose(choice, plant.time).posed(problem)
    task = make_task(problem, learner.needs)
    loop = ProbedLoop(ClosedLoop(plant, task.start.express()))
    decay = _decay(loop)
    if not fitted:
        if not plant.is_affine:
            raise InputError(
                "The dynamics are not affine in the inputs, f(x) + g(x) u, so no learner can use a log of them as it "
                "is. Design the signal for a fit of the parameters instead, with --fit or fit=True."
            )
        learner.check_suits(problem)
    features = task.features(learner.degree or task.degrees[0])
    check_size(features.size, _MOST_WEIGHTS, "weights to probe for", "Lower the degree, or give shorter bases.")
    regressor = learner.regressor(Columns(task, features))
    window = plant.dt or options.window or learner.window
    shortest = float(hardware.period) if hardware else 0.0  # a window spans at least one period
    window, windows = _timing(
        options.duration, window, learner.windows, regressor.size, task.scales.rate, decay, shortest
    )
    return Experiment(
        problem=problem,
        learner=learner,
        options=options,
        task=task,
        loop=loop,
        starts=read_starts(plant, learner.initial_state if options.start is None else options.start),
        sensors=read_sensors(plant, options, hardware, window),
        exported=deploy(loop.closed, None, hardware, options.requirements) if hardware else loop.closed,
        features=features,
        regressor=regressor,
        fitted=fitted,
        window=window,
        windows=windows,
        played=max(window * windows, float(options.duration or 0)),
    )


def _fitted(plant: Plant, fit: Any, hardware: CheckedHardware | None) -> tuple[sp.Symbol, ...]:
    """Where some state has no sensor, a log is of use to a fit alone."""
    varying = hardware.disturbances if hardware else ()
    if fit is False or fit is None:
        return chosen_parameters(plant, True, varying) if hardware and len(hardware.sensors) < len(plant.x) else ()
    if parameters := chosen_parameters(plant, fit, varying):
        return parameters
    raise InputError("There is no parameter to fit. Declare one in the plant with parameters={...}, or leave out fit.")


def _probing_learner(choice: Any, plant: Plant, degree: int | None) -> Iterative:
    learner = choose(choice, plant.time)
    if not (isinstance(learner, Iterative) and learner.probes):
        kinds = learners_for(plant.time).items()
        others = [name for name, kind in kinds if issubclass(kind, Iterative) and kind.probes]
        raise InputError(
            f"{learner.label} applies no probing signal, so there is none to check or design. "
            f"Choose one of: {', '.join(others)}."
        )
    if learner.discrete and not isinstance(learner, LSPI):  # a network has no rank condition, so Q's basis stands in
        learner = LSPI(degree=learner.degree, initial_state=learner.initial_state)
    settings: dict[str, Any] = {} if degree is None else {"degree": degree}
    return replace(learner, **settings)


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
    duration: float | None,
    window: float | None,
    windows: int | None,
    unknowns: int,
    rate: float,
    decay: float,
    shortest: float,
) -> tuple[float, int]:
    """The window and how many there are. `rate` and `decay` are those of the quickest and the slowest motion."""
    enough = WINDOWS_PER_WEIGHT * unknowns
    most = max(_USUAL_WINDOWS, enough)
    if duration is None:
        wanted = min(_SLOW_TIME_CONSTANTS / decay, _USUAL_SPAN / rate)
        window = window or max(_round(max(_USUAL_WINDOW / rate, wanted / most)), shortest)
        windows = windows or int(np.clip(_round(wanted / window), max(_FEWEST_WINDOWS, enough), 5 * most))
    else:
        window = window or max(_round(np.clip(_USUAL_WINDOW / rate, duration / most, duration / enough)), shortest)
        windows = int(min(duration / window + _SAME_STEP, 1e18))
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
