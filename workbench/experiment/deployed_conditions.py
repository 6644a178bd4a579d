"""What a deployed loop is run under: parameter values, set points, sensor errors and disturbances, run by run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from workbench.model import ClosedLoop
from workbench.model.hardware import CheckedHardware
from workbench.numerics.boxes import corners

Schedule = Callable[[np.ndarray], np.ndarray]  # from numbers of periods to values of shape (periods, runs, size)
_AT_CORNERS = 0.75  # the share of runs whose constants are at ends of their ranges, where faults gather


@dataclass(frozen=True, eq=False)
class Constant:
    """A schedule that keeps `values`, of shape (runs, size)."""

    values: np.ndarray

    def __call__(self, periods: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.values, (len(periods), *self.values.shape))


@dataclass(frozen=True, eq=False)
class SquareWaves:
    """A schedule that swaps between `first` and `second` every `half_waves` periods, each of shape (runs, size)."""

    first: np.ndarray
    second: np.ndarray
    half_waves: np.ndarray

    @classmethod
    def drawn(cls, ranges: np.ndarray, runs: int, periods: int, rng: np.random.Generator) -> "SquareWaves":
        """Between the ends of each range. Some run meets each resonance, as the lengths spread over all time scales."""
        low = ranges[:, 0]
        high = ranges[:, 1]
        shape = (runs, len(ranges))
        starts_high = rng.random(size=shape) < 0.5
        half_waves = np.exp(rng.uniform(0, np.log(max(periods, 1)), shape)).round().astype(int)
        return cls(np.where(starts_high, high, low), np.where(starts_high, low, high), half_waves)

    def __call__(self, periods: np.ndarray) -> np.ndarray:
        return np.where(periods[:, None, None] // self.half_waves % 2, self.second, self.first)


@dataclass(frozen=True, eq=False)
class Overridden:
    """A schedule in which some columns are the same in every run: `function(periods)`, of shape (periods, columns)."""

    others: Constant | SquareWaves
    columns: Sequence[int]
    function: Callable[[np.ndarray], np.ndarray]

    def __call__(self, periods: np.ndarray) -> np.ndarray:
        values = np.array(self.others(periods))
        values[..., self.columns] = self.function(periods)[:, None]
        return values


def waves_and_rows(schedules: Sequence[Schedule], periods: int) -> tuple[SquareWaves, np.ndarray]:
    """The schedules side by side, as square waves plus rows of shape (runs or 1, periods, size).

    A table for every run and period would take longer to fill than the runs take, so only a plain function gets one.
    """
    waves, tables = zip(*(_split(schedule, np.arange(periods)) for schedule in schedules))
    runs = max(table.shape[1] for table in tables)
    rows = np.concatenate([np.broadcast_to(table, (periods, runs, table.shape[2])) for table in tables], axis=2)
    return SquareWaves(*map(np.hstack, zip(*waves))), rows.swapaxes(0, 1)


def _split(schedule: Schedule, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fields of its square waves, stacked, and a table of shape (periods, runs or 1, size)."""
    if isinstance(schedule, Overridden):
        waves, table = _split(schedule.others, periods)
        waves[:2, :, schedule.columns] = 0
        table[:, 0, schedule.columns] = schedule.function(periods)
        return waves, table
    if isinstance(schedule, Constant):
        schedule = SquareWaves(schedule.values, schedule.values, np.ones(schedule.values.shape))
    if isinstance(schedule, SquareWaves):
        waves = np.array([schedule.first, schedule.second, schedule.half_waves], float)
        return waves, np.zeros((len(periods), 1, waves.shape[2]))
    table = schedule(periods)
    return np.zeros((3, *table.shape[1:])), table


@dataclass(frozen=True, eq=False)
class Conditions:
    """In the user's units, and in the order of the hardware's tables. What is left out is nominal.

    Attributes:
        parameters: parameter -> its constant value in each run.
        setpoints: by default the nearest to the resting values.
        sensor_errors: what is added to each measured state, by default nothing.
        disturbances: their values, each held for a period. By default the declared ones.
        pushes: what is added to each output of the firmware, unknown to it, before the actuators clip.
    """

    parameters: Mapping[sp.Symbol, np.ndarray] = field(default_factory=dict)
    setpoints: Schedule | None = None
    sensor_errors: Schedule | None = None
    disturbances: Schedule | None = None
    pushes: Schedule | None = None

    @classmethod
    def extreme(cls, loop: ClosedLoop, runs: int, duration: float, seed: int = 0) -> "Conditions":
        """Constants mostly at the corners of their ranges, and signals that jump between the ends of their bounds."""
        hardware = hardware_of(loop)
        rng = np.random.default_rng(seed)
        ranges = loop.plant.parameter_ranges
        constants = mostly_corners(range_table({**ranges, **hardware.setpoints}), runs, rng)
        errors = range_table({x: (-error, error) for x, error in hardware.sensors.items()})
        periods = round(duration / float(hardware.period))
        return cls(
            dict(zip(ranges, constants.T)),
            Constant(constants[:, len(ranges) :]),
            SquareWaves.drawn(errors, runs, periods, rng),
            SquareWaves.drawn(range_table(hardware.disturbances), runs, periods, rng),
        )


def hardware_of(loop: ClosedLoop) -> CheckedHardware:
    """The loop's hardware. A discrete or sampled plant with none is measured exactly at each step, with no delay."""
    if loop.hardware:
        return loop.hardware
    if loop.period is None:
        raise ValueError("A continuous loop with no hardware has no period.")
    return CheckedHardware.ideal(loop.plant, loop.period)


def range_table(ranges: Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]]) -> np.ndarray:
    """Rows of (low, high)."""
    return np.array(list(ranges.values()), float).reshape(-1, 2)


def corner_points(box: np.ndarray, runs: int) -> np.ndarray:
    """This many points, which go round the corners of a box with rows of (low, high)."""
    ends = corners(box[:, 0], box[:, 1], runs)
    return np.asarray(ends[np.arange(runs) % len(ends)])


def mostly_corners(ranges: np.ndarray, runs: int, rng: np.random.Generator) -> np.ndarray:
    """Points of a box in random order, most of them corners, and every corner if there is room."""
    low, high = ranges.T
    values = rng.uniform(low, high, (runs, len(ranges)))
    count = int(np.ceil(_AT_CORNERS * runs))
    values[:count] = corner_points(ranges, count)
    return rng.permutation(values)
