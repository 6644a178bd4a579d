"""A closed loop as a cycle of stages, each a map or a stretch of a differential equation.

    continuous   one flow, which never ends
    discrete     one map
    sampled      a map that computes the inputs, then the continuous plant's flow under them
    deployed     the firmware's map, then a flow for each input that acts during the period

The states are the plant's in unit coordinates, the firmware's memory, and the inputs that are held or on their way.
The constants follow them: each parameter range and set point as a number in [-1, 1],
and then the signal's levels and slacks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.certify.flow.firmware import code_errors
from workbench.certify.flow.forms import ZERO, Form
from workbench.certify.flow.graph import Graph
from workbench.certify.flow.reader import Reader
from workbench.model import ClosedLoop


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


def system_of(loop: ClosedLoop, has_signal: bool = False) -> System:
    """A signal adds to each input a constant level, and any function of time within a constant slack.

    The sum must then stay within the input's limits. A firmware does not know of the signal.
    """
    return _Builder(loop, has_signal).build()


def differences_of(loop: ClosedLoop, reach: np.ndarray) -> System:
    """The linear system that the difference of two runs obeys, while both are within `reach` of rest in each state.

    By the mean value theorem its matrix is a mean of the Jacobians on that box, so the state becomes noise.
    """
    builder = _Builder(loop, False, reach)
    system = builder.build()
    changes = system.graph.variables[: system.states]
    seeds = {noise: change * (1 / sp.Rational(size)) for noise, change, size in zip(builder.noises, changes, reach)}
    cycle = tuple(stage._replace(outputs=system.graph.tangents(stage.outputs, seeds)) for stage in system.cycle)
    return replace(system, cycle=cycle, low=-np.ones(system.states), high=np.ones(system.states))


class _Builder:
    """Forms with a leading underscore are in the user's units, but for `_unit`, which is all the states."""

    def __init__(self, loop: ClosedLoop, has_signal: bool, reach: np.ndarray | None = None) -> None:
        self._loop = loop
        self._plant = plant = loop.plant.source or loop.plant
        self._has_signal = has_signal
        hardware = loop.hardware
        memory = len(loop.firmware.memory) if loop.firmware else 0
        slots = hardware.queue_length + 1 if hardware else int(loop.plant.source is not None)
        # Without a signal the plant gets just what the firmware sent, so one queue serves both.
        own_slots = hardware.queue_length if hardware and self._has_signal else 0
        states = len(plant.x) + memory + (slots + own_slots) * len(plant.u)
        setpoints = hardware.setpoints if hardware else {}
        ranges = {**plant.parameter_ranges, **{x: ends for x, ends in setpoints.items() if ends[0] != ends[1]}}
        self._graph = graph = Graph(states + len(ranges) + 2 * has_signal * len(plant.u))

        self._unit = graph.variables[:states]
        if reach is not None:
            self.noises = [graph.noise() for _ in reach]
            self._unit = [noise * sp.Rational(size) for noise, size in zip(self.noises, reach)]
        variables = iter(self._unit + graph.variables[states:])
        self._state_units = [_Unit(*pair) for pair in zip(loop.plant.x_rest, map(sp.Rational, loop.plant.unit.scale))]
        self._input_units = [_Unit(*pair) for pair in zip(loop.plant.u_rest, _input_scales(loop))] if slots else []
        self._x = [unit.value(next(variables)) for unit in self._state_units]
        self._memory = [next(variables) for _ in range(memory)]
        queue = [[unit.value(next(variables)) for unit in self._input_units] for _ in range(slots + own_slots)]
        self._applied = queue[:slots]
        self._sent = queue[slots:] if self._has_signal else queue[:-1]
        ranged = {symbol: _between(next(variables), *ends) for symbol, ends in ranges.items()}
        self._signal = [ZERO] * len(plant.u)
        if has_signal:
            levels = [next(variables) for _ in plant.u]
            self._signal = [level + graph.product(slack, graph.noise()) for level, slack in zip(levels, variables)]

        declared = {**plant.parameters, **dict(zip(plant.x, loop.plant.x_rest))}
        shares = [(2 * declared[symbol] - low - high) / (high - low) for symbol, (low, high) in ranges.items()]
        self._nominal = np.array(shares, float).clip(-1, 1)
        self._setpoints = {x: ranged.get(x, ZERO + low) for x, (low, _) in setpoints.items()}
        self._parameters = {p: ranged.get(p, ZERO + value) for p, value in plant.parameters.items()}
        for p, ends in hardware.disturbances.items() if hardware else ():
            self._parameters[p] = _between(graph.noise(), *ends)

    def build(self) -> System:
        plant = self._plant
        count = len(plant.x)
        states = len(self._unit)
        start = None
        room = math.inf
        if self._loop.firmware:
            start, cycle, room = self._deployed()
            inputs = self._applied[0]
        else:
            cycle, inputs = self._ideal()

        watched = self._graph.variables[:states]
        limits = [*zip(self._loop.plant.unit.low, self._loop.plant.unit.high), *[(-room, room)] * (states - count)]
        deviations = np.arange(count)
        for x, goal in self._setpoints.items():
            index = plant.x.index(x)
            deviations[index] = len(watched)
            watched.append((self._x[index] - goal) * (1 / self._state_units[index].scale))
            limits.append((-math.inf, math.inf))
        first_input = len(watched)
        if self._has_signal:
            watched += inputs
            limits += plant.input_limits
        low, high = np.array(limits, float).T
        rows = np.arange(first_input, len(watched))
        return System(self._graph, states, self._nominal, start, cycle, watched, low, high, deviations, rows)

    def _ideal(self) -> tuple[tuple[Stage, ...], list[Form]]:
        """The cycle under state feedback, and the inputs that act."""
        read = Reader(self._graph, dict(zip(self._loop.plant.x, self._x)))
        asked = [read(law) + signal for law, signal in zip(self._loop.policy, self._signal)]
        if not self._applied:
            return (self._plant_stage(asked, self._plant.dt or math.inf),), asked
        sample = Stage(self._unit[: len(self._x)] + self._in_unit([asked]), False, 0.0)
        return (sample, self._plant_stage(self._applied[0], self._loop.plant.dt or 0.0)), self._applied[0]

    def _deployed(self) -> tuple[Stage, tuple[Stage, ...], float]:
        """The firmware's start, the cycle, and how large the firmware's states may get."""
        firmware = self._loop.firmware
        hardware = self._loop.hardware
        assert firmware and hardware
        position = dict(zip(self._loop.plant.x, self._x))
        measured = [position[x] + self._graph.noise() * error for x, error in hardware.sensors.items()]
        arguments = [*self._memory, *(u for slot in self._sent for u in slot), *measured, *self._setpoints.values()]
        read = Reader(self._graph, dict(zip(firmware.arguments, arguments)))
        for symbol, definition in firmware.definitions:
            read.define(symbol, read(definition))

        x = self._unit[: len(self._x)]
        first = [*x, *map(read, firmware.start), *self._unit[len(x) + len(self._memory) :]]
        output = [read(u) for u in firmware.output]
        queue = [[u + signal for u, signal in zip(output, self._signal)], *self._applied[:-1]]
        if self._has_signal and self._sent:
            queue += [output, *self._sent[:-1]]
        following = [*x, *map(read, firmware.update), *self._in_unit(queue)]

        errors = code_errors(self._loop, np.array([unit.scale for unit in self._input_units], float))
        is_new = [age in (0, len(self._applied)) for age in range(len(queue))]
        start_error = np.concatenate([np.zeros(len(x)), errors.start, np.zeros(len(queue) * len(output))])
        step_error = np.concatenate([np.zeros(len(x)), errors.update, np.outer(is_new, errors.output).ravel()])
        holds = (self._plant_stage(self._applied[hold.age], float(hold.duration)) for hold in hardware.holds)
        return Stage(first, False, 0.0, start_error), (Stage(following, False, 0.0, step_error), *holds), errors.room

    def _plant_stage(self, inputs: Sequence[Form], duration: float) -> Stage:
        """The plant under inputs that are within their limits: the policy clips them, or else the proof checks them."""
        plant = self._plant
        read = Reader(self._graph, dict(zip(plant.x + plant.u, [*self._x, *inputs])) | self._parameters)
        rows = list(zip(map(read, plant.rates), self._state_units))
        if plant.dt:
            return Stage([unit.share(x) for x, unit in rows] + self._unit[len(rows) :], False, duration)
        return Stage([rate * (1 / unit.scale) for rate, unit in rows], True, duration)

    def _in_unit(self, slots: Sequence[Sequence[Form]]) -> list[Form]:
        return [unit.share(u) for slot in slots for u, unit in zip(slot, self._input_units)]


class _Unit(NamedTuple):
    """value = rest + scale share."""

    rest: sp.Expr
    scale: sp.Expr

    def value(self, share: Form) -> Form:
        return share * self.scale + self.rest

    def share(self, value: Form) -> Form:
        return (value - self.rest) * (1 / self.scale)


def _between(share: Form, low: sp.Expr, high: sp.Expr) -> Form:
    return _Unit((low + high) / 2, (high - low) / 2).value(share)


def _input_scales(loop: ClosedLoop) -> list[sp.Rational]:
    """A power of two near each input's limits or, without them, near what the gain asks for on the domain."""
    unit = loop.plant.unit
    limits = np.maximum(-unit.input_low, unit.input_high)
    sizes = np.where(np.isfinite(limits), limits, abs(np.nan_to_num(loop.gain)).sum(1))
    return [sp.Rational(2.0 ** round(math.log2(size or 1.0))) for size in sizes]
