"""What a user may set of an experiment, and how the starts and the sensors are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import InputError, check_seed, positive
from workbench.experiment.arrays import finite, read_states
from workbench.explore.noise import Sensors
from workbench.model import Plant
from workbench.model.expressions import decimal
from workbench.model.hardware import CheckedHardware, Hardware
from workbench.model.names import interval, listing
from workbench.model.requirements import Box, Requirements

_SAMPLES_A_WINDOW = 50  # of a log whose rate is left open: a hundred in the quickest time constant
_UNIFORM = 3**-0.5  # the standard deviation of an error that is spread evenly up to a bound of one


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that `check_signal` and `design_signal` share.

    Args:
        duration: of the experiment, in seconds. Default: the given signal's, or about forty slow time constants.
        window: the learner's window in seconds. Default: its own, or about half the quickest time constant.
            A discrete plant's window is always one step.
        degree: of the value basis. Default: the learner's, else the problem's own basis, else 2.
        start: the state at time zero, as a list or as state -> value, where a value may be a range (low, high).
            Default: the learner's, else rest.
        rate: a limit on the signal's change per second, in Euclidean norm.
        bandwidth: a frequency in Hz below which 99% of the signal's energy must lie.
        noise: state -> its sensor's standard deviation, or one number, a share of each state's spread.
        sample_time: of the log that the noise is on. Default: the plant's or the hardware's period, or else a fiftieth
            of the window.
        fit: True, or the names of parameters: the experiment is for fitting those, as `verify(fit=...)` does.
        hardware: the rig's period, delay, sensors and disturbances. The signal is added to the firmware's output.
        requirements: what that firmware is tuned for, as in `certify_controller`.
        seed: the same seed gives the same result.
        time_budget: the seconds that each proof may take.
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
    fit: Any = False
    hardware: Hardware | None = None
    requirements: Requirements | None = None
    seed: int = 0
    time_budget: float | None = None
    name: str = "problem"
    description: str = ""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for setting in ("duration", "window", "rate", "bandwidth", "sample_time", "time_budget"):
            if getattr(self, setting) is not None:
                positive(getattr(self, setting), setting)

    @classmethod
    def read(cls, given: dict[str, Any]) -> "Options":
        """From a call's keywords."""
        for key in sorted(given.keys() - cls.__dataclass_fields__.keys()):
            raise InputError(f"There is no option {key}. Use any of: {', '.join(cls.__dataclass_fields__)}.")
        return cls(**given)


def read_starts(plant: Plant, start: Any) -> Box:
    """An exact (low, high) for each state."""
    ranges = {}
    if isinstance(start, Mapping):
        table = plant.names.table(start, "start", plant.x)
        start = [table.get(x, rest) for x, rest in zip(plant.x, plant.x_rest)]
    if isinstance(start, Sequence) and len(start) == len(plant.x):
        for k, entry in enumerate(start):
            if isinstance(entry, tuple | list) and len(entry) == 2:
                ranges[k] = interval(entry, f"The start of {plant.x[k]}")
        start = [ranges[k][0] if k in ranges else entry for k, entry in enumerate(start)]
    states = read_states(plant, plant.x_rest if start is None else start, "start")
    points = [rest if value == float(rest) else decimal(value) for value, rest in zip(states[0], plant.x_rest)]
    box = tuple(ranges.get(k, (point, point)) for k, point in enumerate(points))
    if len(states) > 1 or any(low < ends[0] or high > ends[1] for (low, high), ends in zip(box, plant.domain)):
        raise InputError(
            f"start must lie inside the domain, with a value or a range (low, high) for each of {listing(plant.x)}."
        )
    return box


def read_sensors(plant: Plant, options: Options, hardware: CheckedHardware | None, window: float) -> Sensors:
    """From `noise`, or else from the hardware's sensors. For a fit, a state that `noise` leaves out is not measured."""
    if plant.dt and options.sample_time and not np.isclose(options.sample_time, plant.dt):
        raise InputError(f"A log of this plant has a row at every step of {plant.dt:g} s. Leave out the sample time.")
    sample_time = (
        plant.dt or options.sample_time or (float(hardware.period) if hardware else window / _SAMPLES_A_WINDOW)
    )
    measured = np.array([not hardware or x in hardware.sensors for x in plant.x])
    noise = options.noise
    if isinstance(noise, Mapping):
        table = plant.names.table(noise, "noise", plant.x)
        levels = finite([table.get(x, 0) for x in plant.x], "noise")
        if levels.ndim > 1 or levels.min() < 0 or not levels[measured].any():
            raise InputError(
                "noise gives each sensor's standard deviation: none may be negative, and one must be above 0."
            )
        if options.fit:
            measured &= [x in table for x in plant.x]
        return Sensors(sample_time, measured, levels / plant.unit.scale, is_declared=True)
    if noise is not None:
        return Sensors(sample_time, measured, share=_share(plant, noise), is_declared=True)
    if hardware and any(hardware.sensors.values()):
        bounds = np.array([hardware.sensors.get(x, 0) for x in plant.x], float)
        return Sensors(sample_time, measured, _UNIFORM * bounds / plant.unit.scale, is_declared=True)
    return Sensors(sample_time, measured)


def _share(plant: Plant, noise: Any) -> float:
    share = positive(noise, "noise, as a share of each state's spread,")
    if share >= 1:
        raise InputError(
            f"noise is a share of each state's spread, so {share:g} would drown the signal. For {share:g}%, write "
            f"{share / 100:g}. For a sensor's own level, name its state, as in --noise {plant.x[0]}={share:g}."
        )
    return share
