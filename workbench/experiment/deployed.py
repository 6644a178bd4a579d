"""Run a loop as it is deployed: measure, step the firmware, and hold each output once its delay has passed."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from workbench.codegen import schemes, short_step
from workbench.codegen.firmware import runtime_of
from workbench.errors import InputError
from workbench.experiment.deployed_conditions import Conditions, Constant, Schedule, hardware_of, waves_and_rows
from workbench.experiment.deployed_period import Progress, Shape, held_motion, period_of
from workbench.experiment.simulation import MAX_VALUES
from workbench.model import ClosedLoop, Plant
from workbench.model.hardware import CheckedHardware
from workbench.model.limits import check_size

ESCAPE = 100.0  # domains from rest: long before this the firmware has fallen back, and the model means nothing
SAME_TIME = 1e-9  # of a period
_STEP_ERROR = 1e-8  # of the domain, in one step
_ROUGH_STEP_ERROR = 1e-4  # where the rates jump, so that halving the step only halves the error
_MOST_SUBSTEPS = 256  # each is a call in the graph of a period, which takes seconds to compile by then
_STEP_TIMES_RATE = 1.0  # the order-8 scheme has an error of about 1e-8 of a mode with this product
_SHORT_STEP = 0.25  # and so has the short series with this one


@dataclass(frozen=True, eq=False)
class DeployedRuns:
    """Runs in the user's units. A run's values are NaN once it has escaped or its equations have no value.

    Attributes:
        times: each sampling instant, and those between at which the input changes or a record was asked for.
        states: of shape (runs, times, states).
        inputs: what the actuators apply from each time to the next, of shape (runs, times, inputs).
        statuses: what `controller_step` returned, of shape (runs, periods).
        goals: each run's last set points, and the resting values of the other states, of shape (runs, states).
        escaped: for each run, whether it went farther from rest than the escape radius.
        stop_times: the last of the times, recorded or not, at which each run had a value.
    """

    loop: ClosedLoop
    conditions: Conditions
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    statuses: np.ndarray
    goals: np.ndarray
    escaped: np.ndarray
    stop_times: np.ndarray

    @cached_property
    def reach(self) -> np.ndarray:
        """How far toward the domain's edge each run is at each time, where 1 is on it. Infinite after its end."""
        unit = self.loop.plant.unit
        return np.nan_to_num(unit.reach(unit.points(self.states)), nan=np.inf, posinf=np.inf)

    @property
    def left_domain(self) -> np.ndarray:
        """For each run, whether it was outside the domain at any of the times."""
        return np.asarray(self.reach.max(1) > 1)

    def errors_after(self, time: float) -> np.ndarray:
        """Each state's largest distance from its goal from `time` on, of shape (runs, states)."""
        late = self.states[:, min(np.searchsorted(self.times, time), len(self.times) - 1) :]
        return np.nan_to_num(abs(late - self.goals[:, None]).max(1), nan=np.inf, posinf=np.inf)


def run_deployed(
    loop: ClosedLoop,
    starts: np.ndarray,
    duration: float,
    conditions: Conditions | None = None,
    *,
    points: int = 2,
    escape: float = ESCAPE,
    kept: np.ndarray | None = None,
) -> DeployedRuns:
    """Run from starts of shape (runs, states), for `duration` seconds rounded up to whole periods.

    The loop has hardware, or a discrete or sampled plant. A continuous plant is recorded at `points` or more times in
    each period, or only in the periods whose rising numbers are `kept`, and at the end. The firmware computes in
    doubles here, whatever its precision.
    """
    starts = np.asarray(starts, float)
    simulation = _Simulation(loop, starts, duration, conditions or Conditions(), points, escape, kept)
    moving = loop.plant.continuous
    fastest = abs(np.linalg.eigvals(moving.unit.linearisation.a)).max() if moving else 0.0
    step_times_rate = fastest * simulation.durations.max()
    allowed = _STEP_ERROR
    if moving and step_times_rate <= _SHORT_STEP and _has_short_step(moving, simulation.free):
        outcome = simulation.run(short_step.short_step, 1, allowed)
        if isinstance(outcome, DeployedRuns):
            return outcome
    substeps = 2 ** int(np.ceil(np.log2(max(step_times_rate / _STEP_TIMES_RATE, 1))))
    while substeps <= _MOST_SUBSTEPS:
        outcome = simulation.run(schemes.explicit if moving else schemes.iterate, substeps, allowed)
        if isinstance(outcome, DeployedRuns):
            return outcome
        # A smooth plant would gain a factor of 256 from each doubling, so after one only a kink is still inaccurate.
        substeps *= 2 if outcome < _ROUGH_STEP_ERROR else 4
        allowed = _ROUGH_STEP_ERROR
    raise InputError(
        f"The plant is too stiff or too rough to integrate over a period of {simulation.durations.sum():g} s. Replace "
        "its fastest states by their steady values, or smooth any jump."
    )


@lru_cache(maxsize=16)
def _has_short_step(plant: Plant, free: tuple[sp.Symbol, ...]) -> bool:
    return short_step.is_suitable(held_motion(plant, free)[0])


def _segments(hardware: CheckedHardware, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A period cut into `count` segments, or one for each hold: their durations, and the ages of their inputs."""
    holds = hardware.holds
    shares = [max(count - 1, 1), 1] if len(holds) == 2 else [count]
    if holds[0].duration < holds[-1].duration:
        shares.reverse()
    durations = [float(hold.duration) / share for hold, share in zip(holds, shares)]
    return np.repeat(durations, shares), np.repeat([hold.age for hold in holds], shares)


class _Simulation:
    """One call's runs. It may be repeated with shorter integration steps.

    It runs one period more than was asked for, whose first record is the end of the last.
    """

    def __init__(
        self,
        loop: ClosedLoop,
        starts: np.ndarray,
        duration: float,
        conditions: Conditions,
        points: int,
        escape: float,
        kept: np.ndarray | None,
    ) -> None:
        self.loop = loop
        self.plant = loop.plant.source or loop.plant
        self.starts = starts
        self.conditions = conditions
        self.escape = escape
        self.hardware = hardware = hardware_of(loop)
        self.runtime = runtime_of(loop)
        self.durations, self.ages = _segments(hardware, points if self.plant.continuous else 1)
        periods = max(np.ceil(duration / float(hardware.period) - SAME_TIME), 1)
        self.periods = int(min(periods, np.iinfo(int).max))
        values = self.periods * len(self.ages) * len(starts) * len(self.plant.x + self.plant.u)
        check_size(values, MAX_VALUES, "numbers in the runs", "Simulate fewer starts or a shorter time at once.")
        self.kept = np.arange(self.periods + 1) if kept is None else np.union1d(kept, self.periods)

        def scheduled(schedule: Schedule | None, nominal: np.ndarray) -> Schedule:
            return schedule or Constant(np.broadcast_to(nominal, (len(starts), len(nominal))))

        constants = {p: value for p, value in conditions.parameters.items() if p not in hardware.disturbances}
        calm = np.array([self.plant.parameters[p] for p in hardware.disturbances], float)
        self.free = (*constants, *hardware.disturbances)
        self.setpoints = scheduled(conditions.setpoints, self.runtime.default_setpoints)
        schedules = (
            scheduled(conditions.pushes, np.zeros(len(self.plant.u))),
            scheduled(conditions.sensor_errors, np.zeros(len(hardware.sensors))),
            self.setpoints,
            Constant(np.array(list(constants.values()), float).reshape(-1, len(starts)).T),
            scheduled(conditions.disturbances, calm),
        )
        self.waves, self.rows = waves_and_rows(schedules, self.periods + 1)

    def run(self, scheme: schemes.Scheme, substeps: int, allowed: float) -> DeployedRuns | float:
        """The runs, or else an integration error above the `allowed` one."""
        runtime = self.runtime
        step = runtime.step
        runs = len(self.starts)
        ages = self.ages
        period = period_of(
            Shape(self.plant, self.free, runtime.measured, step.form, step.function, len(ages), substeps, scheme)
        )
        limits = [self.escape, allowed**2]
        shared = np.concatenate([period.constants, step.weights, limits, self.durations, ages == 0, ages == ages[0]])

        progress = np.zeros((runs, len(Progress._fields)))
        stopped = np.eye(1, runtime.state_size).repeat(runs, axis=0)  # so that the first step starts the firmware
        waves = (self.waves.first, self.waves.second, self.waves.half_waves, self.waves.half_waves)
        carry = np.ascontiguousarray(np.hstack([progress, self.plant.unit.points(self.starts), stopped, *waves]))
        records = period.recurrence(runs, self.periods)(carry, self.rows, (ages[0], ages[-1]), self.kept, shared)
        outcome = Progress(*carry.T[: len(Progress._fields)])
        if (error := float(np.sqrt(outcome.error.max()))) > allowed:
            return error
        return self._recorded(outcome, *records)

    def _recorded(
        self, outcome: Progress, states: np.ndarray, inputs: np.ndarray, statuses: np.ndarray
    ) -> DeployedRuns:
        plant = self.plant
        runs = len(self.starts)
        segments = len(self.ages)
        period = float(self.hardware.period)
        offsets = self.durations.cumsum() - self.durations
        count = (len(self.kept) - 1) * segments + 1
        times = (self.kept[:, None] * period + offsets).ravel()[:count]
        states = states.reshape(runs, -1, len(plant.x))[:, :count]
        inputs = inputs.reshape(runs, len(self.kept) * segments, len(plant.u))[:, :count]
        goals = np.tile(plant.unit.x_rest, (runs, 1))
        goals[:, [plant.x.index(x) for x in self.runtime.tracked]] = self.setpoints(np.array([self.periods - 1]))[0]
        escaped = (outcome.escaped > 0) & np.isnan(states[:, -1, 0])
        whole, part = np.divmod(np.clip(outcome.reached - 1, 0, self.periods * segments).astype(int), segments)
        stops = whole * period + offsets[part]
        statuses = statuses[:, :-1, 0].astype(np.int8)
        return DeployedRuns(self.loop, self.conditions, times, states, inputs, statuses, goals, escaped, stops)
