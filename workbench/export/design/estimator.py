"""A steady-state Kalman filter on the linearised plant, for the states that are not measured or are measured badly."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import sympy as sp

from workbench.errors import InputError
from workbench.experiment.deployed_conditions import range_table
from workbench.experiment.deployed_linear import HeldModel, parameter_slopes, selection, transition
from workbench.experiment.motion import motion_law
from workbench.export.design.friction import moving_model
from workbench.model import Plant
from workbench.model.hardware import CheckedHardware, Range
from workbench.model.modes import stuck_mode
from workbench.model.riccati import solve_riccati
from workbench.model.time_base import Discrete

_ROUNDING = 1e-14  # of a matrix exponential's largest entry
_SAMPLES = 400
_DOUBT = 0.1  # even an exact model is given errors of this share of what the inputs do, and of the starts' speed
_LEAST_SPREAD = 0.05  # of the domain: a state that starts at rest does not stay there
_LEAST_SENSOR_ERROR = 1e-4  # of the domain: a filter that trusted a sensor fully would only amplify rounding
_LEAST_PROCESS_NOISE = 1e-10  # of the mean variance, so that the Riccati equation reaches every mode


@dataclass(frozen=True, eq=False)
class EstimatorModel:
    """What the filter believes: the plant's z, followed by any constant `loads` as shares of their ranges.

    Attributes:
        sensing: the matrix from these states to the measurements.
        process_noise, sensor_noise: covariances for one period.
        is_needless: whether every state is measured exactly.
    """

    loads: tuple[sp.Symbol, ...]
    held: HeldModel
    sensing: np.ndarray
    process_noise: np.ndarray
    sensor_noise: np.ndarray
    time: Discrete
    is_needless: bool

    def gains(self, speeds: Sequence[float]) -> list[np.ndarray | None]:
        """L of estimate = prior + L (y - C prior), with the process noise times each speed.

        None stands for using the measurements as they are, where every state has one.
        """
        c = self.sensing
        gains: list[np.ndarray | None] = []
        for speed in () if self.is_needless else speeds:
            with suppress(InputError):
                p, _ = solve_riccati(self.time, self._a.T, c.T, speed * self.process_noise, self.sensor_noise)
                gains.append(np.linalg.solve(c @ p @ c.T + self.sensor_noise, c @ p).T)
        if len(c) == len(self._a):
            gains.append(None)
        if not gains:
            raise InputError("The sensors barely see a mode that does not decay, so no estimator works. Add a sensor.")
        return gains

    def time_constant(self, gain: np.ndarray) -> float:
        """The slowest of the estimation error, in seconds."""
        poles = np.linalg.eigvals(self._a - self._a @ gain @ self.sensing)
        return float(-1 / self.time.growth(poles).max())

    @property
    def _a(self) -> np.ndarray:
        size = len(self.process_noise)
        return self.held.a[:size, :size]


def check_detectable(plant: Plant, hardware: CheckedHardware) -> None:
    """Refuse sensors that cannot see a mode which does not decay by itself, or that miss it at this period."""
    a = plant.unit.linearisation.a
    sensing = selection(plant, list(hardware.sensors))
    if mode := stuck_mode(a.T, sensing.T, plant.x, plant.time):
        raise InputError(
            f"The sensors cannot see the {mode}, which does not decay by itself. Add a sensor for one of those states."
        )
    period = float(hardware.period)
    step = transition(a, plant.dt, period)[0]
    step = np.where(abs(step) > _ROUNDING * abs(step).max(), step, 0)
    if not plant.dt and (mode := stuck_mode(step.T, sensing.T, plant.x, Discrete(period))):
        raise InputError(
            f"Read every {period:g} s, the sensors miss the {mode} from one sample to the next. Shorten the period."
        )


def estimator_model(
    plant: Plant, hardware: CheckedHardware, gain: np.ndarray, low: np.ndarray, high: np.ndarray, rate: float
) -> EstimatorModel:
    """For a loop under v = -gain z that works from `low` to `high`, and settles at about `rate` per second."""
    linear = plant.unit.linearisation
    period = float(hardware.period)
    low = np.minimum(low, _LEAST_SPREAD * plant.unit.low)
    high = np.maximum(high, _LEAST_SPREAD * plant.unit.high)
    loads = _loads_to_estimate(plant, hardware)
    a, sensing = _with_loads(plant, hardware, loads)
    held = HeldModel.of(a, np.pad(linear.b, ((0, len(loads)), (0, 0))), plant.dt, hardware)

    # A state that no sensor reads may start anywhere, and a load may be anything. The filter must find both out soon.
    unmeasured = 1 - sensing.sum(0)
    spread = np.append(_DOUBT * np.maximum(-low, high), np.ones(len(loads)))
    drift = unmeasured * spread * rate * (plant.dt or 1)
    ranges = {p: ends for p, ends in {**plant.parameter_ranges, **hardware.disturbances}.items() if p not in loads}
    model_error = _model_error(plant, ranges, gain, low, high)
    covariance = scipy.linalg.block_diag(model_error, np.zeros((len(loads),) * 2)) + np.diag(drift**2)
    process_noise = held.push @ covariance @ held.push.T
    process_noise += _LEAST_PROCESS_NOISE * process_noise.diagonal().mean() * np.eye(len(a))

    errors = np.maximum(sensor_errors(plant, hardware), _LEAST_SENSOR_ERROR)
    is_needless = not unmeasured.any() and not any(hardware.sensors.values())
    return EstimatorModel(loads, held, sensing, process_noise, np.diag(errors**2 / 3), Discrete(period), is_needless)


def sensor_errors(plant: Plant, hardware: CheckedHardware) -> np.ndarray:
    """In unit coordinates."""
    scale = selection(plant, list(hardware.sensors)) @ plant.unit.scale
    return np.asarray(np.array(list(hardware.sensors.values()), float) / scale)


def _model_error(
    plant: Plant, ranges: Mapping[sp.Symbol, Range], gain: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The second moment of what the linearisation leaves out of the rates, over the box and the ranges.

    A row such as angle' = speed has no error, so the filter trusts it. Half of the correlation between rows is kept:
    with all of it, the filter's poles would settle on the zeros of the plant, however slow those are.
    """
    unit = plant.unit
    linear = plant.unit.linearisation
    rng = np.random.default_rng(0)
    z = rng.uniform(low, high, (_SAMPLES, len(low)))
    v = np.clip(-z @ gain.T, unit.input_low, unit.input_high)
    ends = range_table(ranges)
    values = rng.uniform(ends[:, 0], ends[:, 1], (_SAMPLES, len(ranges)))
    rates = motion_law(plant, list(ranges))(np.hstack([z, v, values]))
    pushes = v @ linear.b.T
    errors = np.vstack(
        [np.nan_to_num(rates - z @ moving_model(plant).a.T - pushes, posinf=0, neginf=0), _DOUBT * pushes]
    )
    moment = errors.T @ errors / _SAMPLES
    return np.asarray(moment + np.diag(moment.diagonal())) / 2


def _with_loads(plant: Plant, hardware: CheckedHardware, loads: tuple[sp.Symbol, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The matrices a and C of the plant with these parameters as constant states."""
    a = moving_model(plant).a
    half_ranges = np.diff(range_table({p: plant.parameter_ranges[p] for p in loads}))[:, 0] / 2
    constant = np.eye(len(loads)) * bool(plant.dt)
    joined = np.block([[a, parameter_slopes(plant, loads) * half_ranges], [np.zeros((len(loads), len(a))), constant]])
    return joined, np.pad(selection(plant, list(hardware.sensors)), ((0, 0), (0, len(loads))))


def _loads_to_estimate(plant: Plant, hardware: CheckedHardware) -> tuple[sp.Symbol, ...]:
    """The unknown constants that would bias the estimate of a state with a set point, as far as the sensors show them.

    A set point of a measured state needs none, as the integrator sees its true error.
    """
    loads: tuple[sp.Symbol, ...] = ()
    if hardware.setpoints.keys() <= hardware.sensors.keys():
        return loads
    for parameter in plant.parameter_ranges:
        a, sensing = _with_loads(plant, hardware, (*loads, parameter))
        if not stuck_mode(a.T, sensing.T, (*plant.x, *loads, parameter), plant.time):
            loads = (*loads, parameter)
    return loads
