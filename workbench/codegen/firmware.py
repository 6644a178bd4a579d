"""One period of the firmware as a graph, with the same checks and fallback as the exported `controller_step`."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache, reduce
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen.graph import OPERATIONS, Graph, Law
from workbench.model import ClosedLoop, Plant
from workbench.model.firmware import Firmware
from workbench.model.hardware import CheckedHardware


class StepStatus(IntEnum):
    """What `controller_step` returns."""

    OK = 0
    NOT_FINITE = 1  # a measurement is NaN or infinite
    OUTSIDE_DOMAIN = 2  # a measurement is farther outside the domain than its sensor's error
    BAD_SETPOINT = 3  # a set point is missing or outside its range, and the nearest one inside is held
    NO_RESULT = 4  # the equations gave a number that is not finite


def _extreme(is_first: Any) -> Any:
    """Min or Max that passes on a NaN. fmin and fmax would return the other operand, which is an input's limit."""

    def pair(a: ca.SX, b: ca.SX) -> ca.SX:
        return ca.if_else(is_first(a, b), a, ca.if_else(is_first(b, a), b, np.nan))

    return lambda *operands: reduce(pair, operands)


_OPERATIONS = OPERATIONS | {sp.Min: _extreme(lambda a, b: a <= b), sp.Max: _extreme(lambda a, b: b <= a)}


def _column(*parts: Any) -> ca.SX:
    return ca.vertcat(ca.SX(0, 1), *parts)


def _all(tests: ca.SX) -> ca.SX:
    return ca.sum1(_column(tests, 1)) == tests.numel() + 1


def _finite(values: ca.SX) -> ca.SX:
    return _all(ca.fabs(values) < np.inf)


@dataclass(frozen=True, eq=False)
class Runtime:
    """A loop's firmware with the numbers that guard it. A loop with no hardware has its policy as firmware.

    Its state is zero at rest. It holds a flag that is 1 until a good measurement starts the memory, then the memory,
    and then the outputs sent less the resting input.

    Attributes:
        measured, tracked: the states that the measurements and the set points are of.
        measurement_ranges, setpoint_ranges: rows of (low, high). Rounding keeps order, so a value in a range is still
            in it when the C has rounded both.
    """

    plant: Plant
    firmware: Firmware
    precision: str
    measured: tuple[sp.Symbol, ...]
    tracked: tuple[sp.Symbol, ...]
    measurement_ranges: np.ndarray
    setpoint_ranges: np.ndarray

    @property
    def resting_input(self) -> np.ndarray:
        return self.plant.unit.u_rest

    @property
    def default_setpoints(self) -> np.ndarray:
        """What stands in for a set point that is missing: the nearest to the resting value."""
        rest = self.plant.unit.x_rest[[self.plant.x.index(x) for x in self.tracked]]
        return np.asarray(np.clip(rest, *self.setpoint_ranges.T))

    @property
    def state_size(self) -> int:
        return 1 + len(self.firmware.memory) + len(self.resting_queue)

    @property
    def resting_queue(self) -> np.ndarray:
        """The outputs sent before the first period."""
        return np.tile(self.resting_input, len(self.firmware.sent))

    def first_state(self, y: np.ndarray) -> np.ndarray:
        """The state after `controller_start`, for measurements of shape (..., sensors)."""
        low, high = self.measurement_ranges.T
        valid = ((low <= y) & (y <= high)).all(-1)
        state = np.zeros((*y.shape[:-1], self.state_size))
        state[..., 0] = ~valid
        state[..., 1 : 1 + len(self.firmware.memory)] = np.where(valid[..., None], self.start(y), 0)
        return state

    def start(self, y: np.ndarray) -> np.ndarray:
        """The first memory, with no checks."""
        return self._start(y) if self.firmware.memory else y[..., :0]

    @cached_property
    def _start(self) -> Law:
        return _law(self.firmware.measurements, self.firmware.start)

    @cached_property
    def feedback(self) -> Law:
        """`controller_input` of static firmware: from x to u, which is the resting input if either is not finite."""
        x, weights = self.equations.function.sx_in()
        u = self.equations.function(x[[self.plant.x.index(state) for state in self.measured]], weights)
        checked = ca.if_else(_finite(_column(x, u)), u, self.resting_input)
        return Law.build(x, weights, checked, self.equations.weights)

    @cached_property
    def equations(self) -> Law:
        """From `Firmware.arguments` to the outputs and then the next memory, with no checks."""
        firmware = self.firmware
        return _law(firmware.arguments, firmware.output + firmware.update, firmware.definitions)

    @cached_property
    def step(self) -> Law:
        """From the state, the measurements and the set points, to the outputs, the status and the next state."""
        firmware = self.firmware
        start = self._start
        stopped = ca.SX.sym("stopped")
        memory = ca.SX.sym("memory", len(firmware.memory))
        sent = ca.SX.sym("sent", len(firmware.sent) * len(firmware.output))
        y = ca.SX.sym("y", len(self.measured))
        setpoints = ca.SX.sym("setpoints", len(self.tracked))
        start_weights = start.function.sx_in(1)
        weights = self.equations.function.sx_in(1)

        current = memory
        if firmware.memory:
            current = ca.if_else(stopped > 0.5, start.function(y, start_weights), memory)
        allowed, setpoints_valid = self._allowed(setpoints)
        results = self.equations.function(_column(current, sent + self.resting_queue, y, allowed), weights)
        status = ca.if_else(setpoints_valid, int(StepStatus.OK), int(StepStatus.BAD_SETPOINT))
        status = ca.if_else(_finite(results), status, int(StepStatus.NO_RESULT))
        low, high = self.measurement_ranges.T
        inside = _all(_column(y >= low, y <= high))
        status = ca.if_else(inside, status, int(StepStatus.OUTSIDE_DOMAIN))
        status = ca.if_else(_finite(y), status, int(StepStatus.NOT_FINITE))

        controlling = ca.logic_and(inside, _finite(results))
        fallback = np.append(self.resting_input, np.zeros(memory.numel()))
        chosen = ca.vertsplit(ca.if_else(controlling, results, fallback))
        u = chosen[: len(firmware.output)]
        following = chosen[len(firmware.output) :]
        queue = ca.vertsplit(_column(_column(*u) - self.resting_input, sent))[: sent.numel()]
        return Law.build(
            _column(stopped, memory, sent, y, setpoints),
            _column(start_weights, weights),
            _column(*u, status, 1 - controlling, *following, *queue),
            np.append(start.weights, self.equations.weights),
        )

    def _allowed(self, setpoints: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The set points brought into their ranges, and whether they were there already."""
        allowed = []
        tests = []
        for k, ((low, high), default) in enumerate(zip(self.setpoint_ranges, self.default_setpoints)):
            wanted = setpoints[k]
            allowed.append(ca.if_else(_finite(wanted), ca.fmax(low, ca.fmin(high, wanted)), default))
            tests += [wanted >= low, wanted <= high]
        return _column(*allowed), _all(_column(*tests))


def _law(symbols: Any, expressions: Any, definitions: Any = ()) -> Law:
    point = ca.SX.sym("point", len(symbols))
    parts = ca.SX.sym("parts", len(definitions))
    variables = [*symbols, *(symbol for symbol, _ in definitions)]
    graph = Graph(dict(zip(variables, ca.vertsplit(_column(point, parts)))), _OPERATIONS)
    defined = graph.column([definition for _, definition in definitions])
    values = graph.column(expressions)
    if definitions:
        _, (values,) = ca.substitute_inplace([parts], [defined], [values], False)
    return Law.build(point, graph.slots, values, graph.values())


def runtime_of(loop: ClosedLoop) -> Runtime:
    """The firmware of a loop, ready to run or to export."""
    # The timing is left out of the cache's key, as the same firmware is tried at many periods and delays.
    hardware = loop.hardware or CheckedHardware.ideal(loop.plant, 1)
    firmware = loop.firmware or Firmware.static(loop.plant.x, loop.policy)
    return _runtime(loop.plant, firmware, replace(hardware, period=sp.S.One, delay=sp.S.Zero))


@lru_cache(maxsize=8)
def _runtime(plant: Plant, firmware: Firmware, hardware: CheckedHardware) -> Runtime:
    domain = dict(zip(plant.x, plant.domain))
    return Runtime(
        plant,
        firmware,
        hardware.precision,
        tuple(hardware.sensors),
        tuple(hardware.setpoints),
        np.array([(domain[x][0] - error, domain[x][1] + error) for x, error in hardware.sensors.items()], float),
        np.array(list(hardware.setpoints.values()), float).reshape(-1, 2),
    )
