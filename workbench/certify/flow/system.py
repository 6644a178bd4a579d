"""A closed loop as a cycle of stages, each a map or a stretch of a differential equation.

    continuous   one flow, which never ends
    discrete     one map
    sampled      a map that computes the inputs, then the continuous plant's flow under them
    deployed     the firmware's map, then a flow for each input that acts during the period

The states are the plant's in unit coordinates, the firmware's memory, and the inputs that are held or on their way.
The constants follow them: each parameter range and set point as a number in [-1, 1], and then the signal's level.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.certify.flow.graph import ZERO, Form, Graph, Reader
from workbench.codegen.rounding import firmware_rounding
from workbench.model import ClosedLoop
from workbench.model.expressions import decimal

# The firmware's rounding is bounded once, for memory and inputs up to this many times their scale. The proof checks it.
_FIRMWARE_ROOM = 16.0


class Stage(NamedTuple):
    """A flow's `outputs` are the rates of the plant's states. A map's are the next states, each within `error`."""

    outputs: list[Form]
    is_flow: bool
    duration: float
    error: np.ndarray | float = 0.0


@dataclass(frozen=True, eq=False)
class System:
    """What the prover follows.

    Attributes:
        states: how many variables are states.
        nominal: for each constant with a range, where its declared value lies in [-1, 1].
        start: the map that comes before the first cycle, if any.
        watched: the quantities that are bounded at all times: the states first.
        low, high: where each of them must stay.
        deviations: which of them are the plant's states less their goals.
        inputs: which of them are the inputs that policy and signal ask for, in the user's units.
    """

    graph: Graph
    states: int
    nominal: np.ndarray
    start: Stage | None
    cycle: tuple[Stage, ...]
    watched: list[Form]
    low: np.ndarray
    high: np.ndarray
    deviations: np.ndarray
    inputs: np.ndarray

    @property
    def period(self) -> float:
        """The length of a cycle, which is infinite for a continuous loop."""
        return sum(stage.duration for stage in self.cycle)


def system_of(loop: ClosedLoop, with_signal: bool = False) -> System:
    """With a signal, each input is the policy plus one more constant, and must stay within its limits."""
    return _Builder(loop, with_signal).build()


def differences_of(loop: ClosedLoop, reach: np.ndarray) -> System:
    """The linear system that the difference of two runs obeys, while both are within `reach` of rest in each state.

    By the mean value theorem its matrix is a mean of the Jacobians on that box, so the state becomes noise.
    """
    builder = _Builder(loop, False, reach)
    system = builder.build()
    variables = system.graph.variables[: system.states]
    seeds = {noise: change * (1 / sp.Rational(size)) for noise, change, size in zip(builder.noises, variables, reach)}
    cycle = tuple(stage._replace(outputs=system.graph.tangents(stage.outputs, seeds)) for stage in system.cycle)
    return replace(system, cycle=cycle, low=-np.ones(system.states), high=np.ones(system.states))


class _Builder:
    def __init__(self, loop: ClosedLoop, with_signal: bool, reach: np.ndarray | None = None) -> None:
        self._loop = loop
        self._plant = plant = loop.plant.source or loop.plant
        hardware = loop.hardware
        count = len(plant.x)
        memory = len(loop.firmware.memory) if loop.firmware else 0
        slots = hardware.queue_length + 1 if hardware else int(loop.plant.source is not None)
        self._states = count + memory + slots * len(plant.u)
        setpoints = hardware.setpoints if hardware else {}
        ranges = {**plant.parameter_ranges, **{x: ends for x, ends in setpoints.items() if ends[0] != ends[1]}}
        self._graph = Graph(self._states + len(ranges) + with_signal * len(plant.u))

        self._unit = self._graph.variables[: self._states]
        if reach is not None:
            self.noises = [self._graph.noise() for _ in reach]
            self._unit = [noise * sp.Rational(size) for noise, size in zip(self.noises, reach)]
        variables = iter(self._unit + self._graph.variables[self._states :])
        self._scale = [sp.Rational(scale) for scale in loop.plant.unit.scale]
        self._rest = loop.plant.x_rest
        self._x = [next(variables) * scale + rest for scale, rest in zip(self._scale, self._rest)]
        self._memory = [next(variables) for _ in range(memory)]
        self._input_scale = _input_scales(loop)
        inputs = list(zip(self._input_scale, loop.plant.u_rest))
        self._slots = [[next(variables) * scale + rest for scale, rest in inputs] for _ in range(slots)]
        ranged = {symbol: _between(next(variables), *ends) for symbol, ends in ranges.items()}
        self._signal = list(variables) or [ZERO] * len(plant.u)

        declared = {**plant.parameters, **dict(zip(plant.x, self._rest))}
        shares = [(2 * declared[symbol] - low - high) / (high - low) for symbol, (low, high) in ranges.items()]
        self._nominal = np.array(shares, float).clip(-1, 1)
        self._setpoints = {x: ranged.get(x, ZERO + low) for x, (low, _) in setpoints.items()}
        self._parameters = {p: ranged.get(p, ZERO + value) for p, value in plant.parameters.items()}
        for p, ends in hardware.disturbances.items() if hardware else ():
            self._parameters[p] = _between(self._graph.noise(), *ends)
        self._with_signal = with_signal

    def build(self) -> System:
        plant = self._plant
        low, high = np.full((2, self._states), np.inf) * [[-1], [1]]
        count = len(plant.x)
        low[:count] = self._loop.plant.unit.low
        high[:count] = self._loop.plant.unit.high
        if self._loop.firmware:
            low[count:] = -_FIRMWARE_ROOM
            high[count:] = _FIRMWARE_ROOM
            asked = []
            start, cycle = self._deployed()
        else:
            asked = self._asked()
            start, cycle = None, self._ideal(asked)
        offsets = [
            (self._x[plant.x.index(x)] - goal) * (1 / self._scale[plant.x.index(x)])
            for x, goal in self._setpoints.items()
        ]
        deviations = np.arange(count)
        deviations[[plant.x.index(x) for x in self._setpoints]] = self._states + np.arange(len(offsets))
        if self._with_signal and self._slots:
            asked = self._slots[0]
        others = offsets + asked * self._with_signal
        free = np.full(len(others), np.inf)
        watched = self._graph.variables[: self._states] + others
        inputs = np.arange(self._states + len(offsets), len(watched))
        limits = np.append(low, -free), np.append(high, free)
        if self._with_signal:
            limits[0][inputs], limits[1][inputs] = np.array(plant.input_limits, float).reshape(-1, 2).T
        return System(self._graph, self._states, self._nominal, start, cycle, watched, *limits, deviations, inputs)

    def _asked(self) -> list[Form]:
        read = Reader(self._graph, dict(zip(self._loop.plant.x, self._x)))
        return [read(law) + level for law, level in zip(self._loop.policy, self._signal)]

    def _ideal(self, asked: list[Form]) -> tuple[Stage, ...]:
        if not self._slots:
            return (self._plant_stage(asked, self._plant.dt or math.inf),)
        sample = Stage(self._unit[: len(self._x)] + self._in_unit([asked]), False, 0.0)
        return sample, self._plant_stage(self._slots[0], float(decimal(self._loop.plant.dt or 0)))

    def _plant_stage(self, inputs: Sequence[Form], duration: float) -> Stage:
        """The plant under inputs that are within their limits: the policy clips them, or else the proof checks them."""
        plant = self._plant
        read = Reader(self._graph, dict(zip(plant.x + plant.u, [*self._x, *inputs])) | self._parameters)
        rows = zip(plant.rates, self._rest, self._scale)
        outputs = [(read(rate) - (rest if plant.dt else 0)) * (1 / scale) for rate, rest, scale in rows]
        if plant.dt:
            return Stage(outputs + self._unit[len(outputs) :], False, duration)
        return Stage(outputs, True, duration)

    def _deployed(self) -> tuple[Stage, tuple[Stage, ...]]:
        firmware = self._loop.firmware
        hardware = self._loop.hardware
        assert firmware and hardware
        position = dict(zip(self._loop.plant.x, self._x))
        measured = [position[x] + self._graph.noise() * error for x, error in hardware.sensors.items()]
        sent = [u for slot in self._slots[:-1] for u in slot]
        read = Reader(
            self._graph, dict(zip(firmware.arguments, [*self._memory, *sent, *measured, *self._setpoints.values()]))
        )
        for symbol, definition in firmware.definitions:
            read.define(symbol, read(definition))

        count = len(self._x)
        variables = self._unit
        start_error, step_error = self._firmware_rounding()
        first = [*variables[:count], *map(read, firmware.start), *variables[count + len(self._memory) :]]
        slots = self._in_unit([list(map(read, firmware.output)), *self._slots[:-1]])
        step = Stage([*variables[:count], *map(read, firmware.update), *slots], False, 0.0, step_error)
        holds = (self._plant_stage(self._slots[hold.age], float(hold.duration)) for hold in hardware.holds)
        return Stage(first, False, 0.0, start_error), (step, *holds)

    def _firmware_rounding(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the C code's start and step can be from the exact ones, in each state."""
        firmware = self._loop.firmware
        hardware = self._loop.hardware
        assert firmware and hardware
        plant = self._loop.plant
        domain = dict(zip(plant.x, plant.domain))
        measured = [(domain[x][0] - error, domain[x][1] + error) for x, error in hardware.sensors.items()]
        room = [_FIRMWARE_ROOM * scale for scale in self._input_scale]
        sent = [(rest - reach, rest + reach) for rest, reach in zip(plant.u_rest, room)] * hardware.queue_length
        memory = [(-_FIRMWARE_ROOM, _FIRMWARE_ROOM)] * len(self._memory)
        rounding = firmware_rounding(firmware, hardware.precision)
        errors = rounding.step(*_outward([*memory, *sent, *measured, *hardware.setpoints.values()]))
        outputs = errors[: len(plant.u)] / np.array(self._input_scale, float)
        start, step = np.zeros((2, self._states))
        in_memory = slice(len(plant.x), len(plant.x) + len(memory))
        start[in_memory] = rounding.start(*_outward(measured))
        step[in_memory] = errors[len(plant.u) :]
        step[in_memory.stop : in_memory.stop + len(outputs)] = outputs
        return start, step

    def _in_unit(self, slots: Sequence[Sequence[Form]]) -> list[Form]:
        rows = list(zip(self._loop.plant.u_rest, self._input_scale))
        return [(u - rest) * (1 / scale) for slot in slots for u, (rest, scale) in zip(slot, rows)]


def _between(share: Form, low: sp.Expr, high: sp.Expr) -> Form:
    return share * ((high - low) / 2) + (low + high) / 2


def _outward(ranges: Sequence[tuple[sp.Expr | float, sp.Expr | float]]) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(ranges, float).T
    return np.nextafter(low, -np.inf), np.nextafter(high, np.inf)


def _input_scales(loop: ClosedLoop) -> list[sp.Rational]:
    """A power of two near each input's limits or, without them, near what the gain asks for on the domain."""
    unit = loop.plant.unit
    limited = np.maximum(-unit.input_low, unit.input_high)
    sizes = (
        np.where(np.isfinite(limited), limited, np.nan_to_num(abs(loop.gain)).sum(1))
        if loop.plant.source or loop.hardware
        else np.ones(len(limited))
    )
    return [sp.Rational(2.0 ** round(math.log2(size or 1.0))) for size in sizes]
