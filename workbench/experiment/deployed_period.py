"""One period of a deployed loop as a graph: the firmware's step, and then the plant's motion under its held inputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Graph, schemes
from workbench.codegen.delayed import DelayedRecurrence
from workbench.codegen.emit import SHARED
from workbench.model import Plant

_WORTH_COMPILING = 2e8  # operations: interpreting that many takes about as long as compiling
_CALL = 2e4  # operations that the interpreter could do in the time that it takes to call it
# Calls of the rates in one step. The other schemes hold the rates themselves.
_STAGES: dict[schemes.Scheme, int] = {schemes.explicit: 12}


class Progress(NamedTuple):
    """The first entries of a run's carry. The states, the firmware's state and the square waves follow them.

    Attributes:
        ended: 1 once the run has escaped or has no value.
        escaped: 1 if it has escaped.
        reached: the number of segments at whose start it had not ended.
        error: the largest squared error of a step within the domain. Beyond it the model may well have a pole.
    """

    ended: ca.SX
    escaped: ca.SX
    reached: ca.SX
    error: ca.SX


@dataclass(frozen=True)
class Shape:
    """All that the graph depends on. Firmware that differs only in its weights has the same `form`.

    `free` has the parameters that differ from run to run. A period has `segments`, each of `substeps` of the `scheme`.
    """

    plant: Plant
    free: tuple[sp.Symbol, ...]
    measured: tuple[sp.Symbol, ...]
    form: str
    firmware: ca.Function = field(compare=False)
    segments: int
    substeps: int
    scheme: schemes.Scheme


@lru_cache(maxsize=16)
def held_motion(plant: Plant, free: tuple[sp.Symbol, ...]) -> tuple[schemes.System, np.ndarray]:
    """z' = f(z, held), where the inputs and then the `free` parameters are held, and its shared values."""
    unit = plant.unit
    z = ca.SX.sym("z", len(unit.z))
    held = ca.SX.sym("held", len(unit.v) + len(free))
    graph = Graph(dict(zip([*unit.z, *unit.v, *free], z.elements() + held.elements())))
    rates = graph.column(unit.rates)
    return schemes.System(ca.SX.sym("t"), z, held, graph.slots, rates, z.numel()), graph.values(plant.parameters)


class Period:
    """The step of a `DelayedRecurrence`, which sends the firmware's output less the resting input.

    Its signals are the pushes, the sensor errors, the set points and the free parameters. Each is its row plus a square
    wave, which the carry holds as its value, its other value, its half wave and the periods left of that.

    Its shared values are the `constants`, the firmware's weights, the escape radius, the squared error at which to give
    up, and for the segments their durations, whether each has this period's output, and whether it has the oldest.
    It records the states and the inputs at the start of each segment, in the user's units, and the firmware's status.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        motion, self.constants = held_motion(shape.plant, shape.free)
        self._z = motion.x
        self._weights = shape.firmware.sx_in(1)
        self._escape = ca.SX.sym("escape")
        self._allowed = ca.SX.sym("allowed")
        self._timing = ca.SX.sym("timing", shape.segments, 3)
        shared = ca.vertcat(motion.shared, self._weights, self._escape, self._allowed, ca.vec(self._timing))
        self._system = replace(motion, shared=shared)

        length = ca.SX.sym("length")
        trial = shape.scheme(self._system, length)
        moved = ca.densify(ca.substitute(ca.vertcat(trial.state, trial.error), self._system.t, 0))
        arguments = {"z": self._z, "length": length, "held": motion.held, SHARED: shared}
        options = {"never_inline": True, "cse": True}
        self._advance = ca.Function("advance", [*arguments.values()], [moved], [*arguments], ["out"], options)

        self._function = self._build()
        each_step = _STAGES.get(shape.scheme, 0) * ca.n_nodes(motion.rate) + self._advance.n_instructions()
        self._operations = self._function.n_instructions() + shape.segments * shape.substeps * each_step
        self._work = 0.0

    def recurrence(self, runs: int, periods: int) -> DelayedRecurrence:
        """Interpreted, until the work that has been asked of it would have paid for compiling."""
        self._work += periods * (_CALL + runs * self._operations)
        if self._work > _WORTH_COMPILING:
            return self._compiled
        return DelayedRecurrence(self._function, self._operations, compiled=False)

    @cached_property
    def _compiled(self) -> DelayedRecurrence:
        return DelayedRecurrence(self._function, self._operations, compiled=True)

    def _build(self) -> ca.Function:
        shape = self._shape
        plant = shape.plant
        unit = plant.unit
        inputs = len(unit.v)
        state = ca.SX.sym("state", shape.firmware.numel_out(0) - inputs - 1)
        sizes = [inputs, len(shape.measured), shape.firmware.numel_in(0) - state.numel() - len(shape.measured)]
        row = ca.SX.sym("row", sum(sizes) + len(shape.free))
        waves = ca.SX.sym("waves", row.numel(), 4)
        push, noise, setpoints, parameters = ca.vertsplit(row + waves[:, 0], [0, *np.cumsum(sizes), row.numel()])

        y = (unit.x_rest + unit.scale * self._z)[[plant.x.index(x) for x in shape.measured]] + noise
        stepped = shape.firmware(ca.vertcat(state, y, setpoints), self._weights)
        output, status, following = ca.vertsplit(stepped, [0, inputs, inputs + 1, stepped.numel()])
        sent = ca.fmax(unit.input_low, ca.fmin(unit.input_high, output + push - unit.u_rest))

        older = ca.SX.sym("older", inputs)
        newer = ca.SX.sym("newer", inputs)
        before = progress = Progress(*ca.SX.sym("progress", len(Progress._fields)).elements())
        z = self._z
        states = []
        applied = []
        for duration, is_fresh, is_older in map(ca.horzsplit, ca.vertsplit(self._timing)):
            v = ca.if_else(is_fresh, sent, ca.if_else(is_older, older, newer))
            progress = self._checked(progress, z)
            states.append(ca.if_else(progress.ended, np.nan, unit.x_rest + unit.scale * z))
            applied.append(ca.if_else(progress.ended, np.nan, _input(plant, v)))
            z, progress = self._moved(progress, z, duration, ca.vertcat(v, parameters))

        going = ca.logic_and(1 - before.ended, before.error <= self._allowed)
        arguments = {"carry": ca.vertcat(*before, self._z, state, ca.vec(waves)), "row": row}
        arguments |= {"older": older, "newer": newer, SHARED: self._system.shared}
        results = {"next": ca.vertcat(*progress, z, following, _swung(waves)), "sent": sent, "going": going}
        results |= {"states": ca.vertcat(*states), "inputs": ca.vertcat(*applied), "status": status}
        dense = [ca.densify(result) for result in results.values()]
        return ca.Function("period", [*arguments.values()], dense, [*arguments], [*results])

    def _reach(self, z: ca.SX) -> ca.SX:
        """As `Unit.reach`, but it ignores a NaN."""
        unit = self._shape.plant.unit
        return reduce(ca.fmax, ca.fmax(z * (1 / unit.low), z * (1 / unit.high)).elements())

    def _checked(self, progress: Progress, z: ca.SX) -> Progress:
        has_value = ca.sumsqr(z) >= 0
        escaped = ca.logic_and(has_value, self._reach(z) > self._escape)
        ended = ca.logic_or(escaped, 1 - has_value)
        return Progress(ended, escaped, progress.reached + 1 - ended, progress.error)

    def _moved(self, progress: Progress, z: ca.SX, duration: ca.SX, held: ca.SX) -> tuple[ca.SX, Progress]:
        """The state after one segment. A run that has ended stays where it is, and so stays ended."""
        substeps = self._shape.substeps
        point = z
        error = progress.error
        for _ in range(substeps):
            moved = self._advance(point, duration / substeps, held, self._system.shared)
            point = moved[:-1]
            error = ca.fmax(error, moved[-1])
        point = ca.if_else(progress.ended, z, point)
        is_inside = ca.fmax(self._reach(z), self._reach(point)) <= 1
        counts = ca.logic_and(ca.sumsqr(point) >= 0, ca.logic_and(1 - progress.ended, is_inside))
        return point, progress._replace(error=ca.if_else(counts, error, progress.error))


def _input(plant: Plant, v: ca.SX) -> ca.SX:
    """u from v. Adding the resting input rounds, which must not take it past a limit."""
    low, high = np.array(plant.input_limits, float).reshape(-1, 2).T
    return ca.fmax(low, ca.fmin(high, plant.unit.u_rest + v))


def _swung(waves: ca.SX) -> ca.SX:
    """The square waves one period later."""
    value, other, half_wave, left = (waves[:, k] for k in range(4))
    swaps = left <= 1
    return ca.vertcat(
        ca.if_else(swaps, other, value),
        ca.if_else(swaps, value, other),
        half_wave,
        ca.if_else(swaps, half_wave, left - 1),
    )


period_of = lru_cache(maxsize=16)(Period)
