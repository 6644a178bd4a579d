"""What stands between the plant and its controller: a clock, a delay, sensors, disturbances and set points."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy as sp

from workbench.errors import InputError, positive
from workbench.model.expressions import decimal, exact_number
from workbench.model.limits import check_size
from workbench.model.names import interval
from workbench.model.plant import Plant

PRECISIONS = ("double", "float")
MAX_DELAY_PERIODS = 50  # each input that is on its way is a state of the proof
_SAME_TIME = 1e-9  # of a period: 3 * 0.1 and 0.3 differ as floats, and mean the same delay

Range = tuple[sp.Expr, sp.Expr]


@dataclass(frozen=True)
class Hardware:
    """How the controller is deployed. Only `period` is needed.

    Args:
        period: the controller runs this often, in seconds, and its output is held.
        delay: seconds from a measurement until the input computed from it acts. Before that the resting input acts.
        sensors: measured state -> its largest error, quantisation included. Default: every state, exactly.
        disturbances: parameter -> (low, high), in which it may change at any time.
        setpoints: state -> (low, high) of the constant set points that it must hold with no offset.
        precision: the C type that the firmware computes in, "double" or "float".
    """

    period: float
    delay: float = 0
    sensors: Mapping[Any, Any] | None = None
    disturbances: Mapping[Any, Any] | None = None
    setpoints: Mapping[Any, Any] | None = None
    precision: str = "double"

    def __post_init__(self) -> None:
        positive(self.period, "The hardware's period")
        if exact_number(self.delay, "The hardware's delay") < 0:
            raise InputError(f"The hardware's delay must be zero or more seconds, and it is {self.delay}.")
        if self.precision not in PRECISIONS:
            raise InputError(f'precision must be "double" or "float", and it is {self.precision!r}.')


class Hold(NamedTuple):
    """A part of a period, in seconds, during which the output of `age` periods ago acts. Age 0 is this period's."""

    duration: sp.Expr
    age: int


@dataclass(frozen=True)
class CheckedHardware:
    """`Hardware` that fits a plant, in exact numbers and the plant's inner symbols. Tables keep the user's order."""

    period: sp.Expr
    delay: sp.Expr
    sensors: dict[sp.Symbol, sp.Expr] = field(hash=False)
    disturbances: dict[sp.Symbol, Range] = field(hash=False)
    setpoints: dict[sp.Symbol, Range] = field(hash=False)
    precision: str

    @classmethod
    def ideal(cls, plant: Plant, period: float, delay_periods: int = 0) -> CheckedHardware:
        """A clock and a whole number of periods of delay, with every state measured exactly."""
        exact = decimal(period)
        return cls(exact, delay_periods * exact, dict.fromkeys(plant.x, sp.S.Zero), {}, {}, "double")

    @property
    def holds(self) -> tuple[Hold, ...]:
        """Which output acts during a period, in order of time.

        With delay = (d + f) period and 0 <= f < 1, the output u[k] acts from (k + d + f) period for one period. So
        after the measurement y[k], u[k-d-1] acts for f period and then u[k-d] for the rest. Outputs before u[0] are
        the resting input.
        """
        whole = int(sp.floor(self.delay / self.period))
        fraction = self.delay - whole * self.period
        parts = (Hold(fraction, whole + 1), Hold(self.period - fraction, whole))
        return tuple(part for part in parts if part.duration > 0)

    @property
    def queue_length(self) -> int:
        """How many earlier outputs have yet to finish acting when a measurement is taken."""
        return self.holds[0].age


def check_hardware(hardware: Hardware | CheckedHardware, plant: Plant) -> CheckedHardware:
    """Read the declaration against a plant, or refuse it."""
    if isinstance(hardware, CheckedHardware):
        return hardware
    if not isinstance(hardware, Hardware):
        raise InputError(f"hardware must be a wb.Hardware(period=...), and it is a {type(hardware).__name__}.")
    if not plant.u:
        raise InputError("The plant has no inputs, so there is no controller to deploy. Leave out the hardware.")
    period, delay = _read_timing(hardware, plant)
    return CheckedHardware(
        period,
        delay,
        _read_sensors(hardware.sensors, plant),
        _read_disturbances(hardware.disturbances, plant),
        _read_setpoints(hardware.setpoints, plant),
        hardware.precision,
    )


def _read_timing(hardware: Hardware, plant: Plant) -> tuple[sp.Expr, sp.Expr]:
    period = exact_number(hardware.period, "The hardware's period")
    delay = exact_number(hardware.delay, "The hardware's delay")
    periods = float(delay / period)
    remedy = "Give the delay in seconds, or run the controller less often."
    check_size(round(min(periods, sys.maxsize)), MAX_DELAY_PERIODS, "periods in the delay", remedy)
    is_whole = abs(periods - round(periods)) <= _SAME_TIME
    if plant.dt and abs(float(period) / plant.dt - 1) > _SAME_TIME:
        raise InputError(
            f"The plant steps every {plant.dt:g} s, and the hardware's period is {float(period):g} s. "
            "Make them equal, or declare the plant in continuous time."
        )
    if not (is_whole or plant.continuous):
        raise InputError(
            f"The plant is discrete, so it does not say what a delay of {periods:.3g} steps does. "
            "Round the delay to whole steps, or declare the plant in continuous time."
        )
    return period, round(periods) * period if is_whole else delay


def _read_sensors(sensors: Any, plant: Plant) -> dict[sp.Symbol, sp.Expr]:
    if sensors is None:
        return dict.fromkeys(plant.x, sp.S.Zero)
    table = plant.names.table(sensors, "sensors", plant.x)
    if not table:
        raise InputError("sensors is empty. List the measured states, or leave it out to measure them all exactly.")
    errors = {x: exact_number(error, f"The error of the sensor of {x}") for x, error in table.items()}
    for x, error in errors.items():
        low, high = plant.domain[plant.x.index(x)]
        if not 0 <= error < high - low:
            raise InputError(
                f"The error of the sensor of {x} is {float(error):g}. Give its largest size, in the unit of {x}: "
                f"zero or more, and less than the domain's width, {float(high - low):g}."
            )
    return errors


def _read_disturbances(disturbances: Any, plant: Plant) -> dict[sp.Symbol, Range]:
    if disturbances and not plant.parameters:
        raise InputError(
            "A disturbance is a parameter of the plant, and it has none. "
            "Put a symbol in the equations, with its usual value in parameters={...}."
        )
    table = plant.names.table(disturbances, "disturbances", list(plant.parameters))
    ranges = {p: interval(pair, f"The range of the disturbance {p}") for p, pair in table.items()}
    for p, (low, high) in ranges.items():
        if p in plant.parameter_ranges:
            raise InputError(
                f"{p} is in both parameter_ranges and disturbances. Keep it in disturbances if it can change during "
                "a run, and in parameter_ranges if it is constant."
            )
        plant.require_constant(p, "is a disturbance")
        if not low <= plant.parameters[p] <= high:
            raise InputError(
                f"The range of the disturbance {p} leaves out its value, {float(plant.parameters[p]):g}. Widen it."
            )
    return ranges


def _read_setpoints(setpoints: Any, plant: Plant) -> dict[sp.Symbol, Range]:
    ranges = {}
    for x, pair in plant.names.table(setpoints, "setpoints", plant.x).items():
        what = f"The set points of {x}"
        if isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] == pair[1]:
            ranges[x] = (exact_number(pair[0], what),) * 2
        else:
            ranges[x] = interval(pair, what)
        low, high = plant.domain[plant.x.index(x)]
        if not (low < ranges[x][0] and ranges[x][1] < high):
            raise InputError(f"{what} are not strictly inside its domain. Narrow them, or widen the domain.")
    return ranges
