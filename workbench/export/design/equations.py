"""The firmware's equations, from the policy and the designed matrices. With m the measurements in unit coordinates:

    estimate  = prior + L (m - C prior)                     a Kalman filter, or m itself
    predicted = P X                                         z when this output acts, from X = (estimate, inputs sent)
    reference = last reference + smoothing (set point - last reference)
    load      = integrator + integral_rate M X              what the set point must be corrected by
    command   = reference - load
    u         = clip(policy(predicted - Nz command) + Nv command)

    prior+      = A X + B v
    integrator+ = integrator + integral_rate (tracked - reference + M B (asked - u))

M X is the sum of the errors that are still to come, so the integrator ignores the error that the policy is already
removing. The policy then keeps its poles, and the load adds one of its own at 1 - integral_rate. The last term takes
out what saturation adds to M X, which is the anti-windup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import sympy as sp

from workbench.codegen.rounding import TYPES, stored
from workbench.experiment.deployed_conditions import range_table
from workbench.experiment.deployed_linear import HeldModel
from workbench.export.design.estimator import EstimatorModel
from workbench.export.design.setpoints import Targets
from workbench.model import ClosedLoop
from workbench.model.expressions import clip, is_polynomial, substitute
from workbench.model.firmware import Firmware
from workbench.model.hardware import CheckedHardware

_DIGITS = 12  # of a designed coefficient. The proof is about the rounded value
_NEGLIGIBLE = 1e-11  # a coefficient this far below the largest of its sum is what rounding left of a zero
_POLICY_ROOM = 1.25  # times the domain, since an estimate overshoots

Column = Sequence[sp.Expr]


@dataclass(frozen=True, eq=False)
class Structure:
    """What does not change while the design is tuned.

    Attributes:
        feedback: for each input, v in terms of the plant's unit coordinates, unclipped and retuned for the period.
        error_to_come: M, over the X of `held`.
    """

    loop: ClosedLoop
    hardware: CheckedHardware
    feedback: tuple[sp.Expr, ...]
    held: HeldModel
    estimator: EstimatorModel
    targets: Targets
    error_to_come: np.ndarray


def coefficient(value: float) -> sp.Rational:
    """A designed number, as the short decimal that the firmware uses."""
    return sp.Rational(f"{value:.{_DIGITS}g}")


def times(matrix: np.ndarray, column: Column, sizes: np.ndarray | float = 1.0) -> list[sp.Expr]:
    """The product, without negligible terms. `sizes` says how large the column's entries typically are."""
    weights = abs(matrix) * sizes
    kept = weights > _NEGLIGIBLE * weights.max(axis=1, initial=0, keepdims=True)
    return [
        sp.Add(*(coefficient(row[k]) * column[k] for k in np.flatnonzero(keep).tolist()))
        for row, keep in zip(matrix, kept)
    ]


def _symbols(role: str, of: Sequence[sp.Symbol]) -> tuple[sp.Symbol, ...]:
    """No name of the user's can begin with `=`, so these never collide with one."""
    return tuple(sp.Symbol(f"={role} {symbol.name}", real=True) for symbol in of)


class FirmwareBuilder:
    """Writes the equations down in order. `gain` is L, or None to use the measurements as they are."""

    def __init__(self, structure: Structure, gain: np.ndarray | None, integral_rate: float, smoothing: float) -> None:
        self._structure = structure
        self._plant = plant = structure.loop.plant
        self._hardware = hardware = structure.hardware
        self._gain = gain
        self._smoothing = coefficient(smoothing)
        self._integral_rate = integral_rate
        self._definitions: list[tuple[sp.Symbol, sp.Expr]] = []
        self._start: dict[sp.Symbol, sp.Expr] = {}
        self._update: dict[sp.Symbol, sp.Expr] = {}
        self._y = _symbols("measured", list(hardware.sensors))
        self._setpoints = _symbols("setpoint", list(hardware.setpoints))
        self._sent = tuple(_symbols(f"sent{age + 1}", plant.u) for age in range(hardware.queue_length))
        strengths = np.linalg.norm(structure.held.push @ plant.unit.linearisation.b, axis=0)
        self._input_sizes = 1 / np.where(strengths > 0, strengths, 1)

    def build(self) -> Firmware:
        structure = self._structure
        plant = self._plant
        sensors = list(self._hardware.sensors)
        scaled = self._in_unit_coordinates(self._y, sensors)
        first = [dict(zip(sensors, scaled)).get(x, sp.S.Zero) for x in plant.x]
        measured = dict(zip(sensors, self._define("scaled", sensors, scaled)))
        estimate = [measured[x] for x in plant.x] if self._gain is None else self._estimate(self._gain, measured, first)
        held = structure.held if self._gain is None else structure.estimator.held
        queue = [v for age, outputs in enumerate(self._sent, 1) for v in self._from_rest(f"input{age}", outputs)]

        predicted = self._times_state(held.prediction[: len(plant.x)], estimate, queue)
        predicted = self._define("predicted", plant.x, predicted)
        reference, command = self._command(estimate[: len(plant.x)], queue, first)
        offsets = times(structure.targets.states, command)
        deviation = self._define("deviation", plant.x, [z - offset for z, offset in zip(predicted, offsets)])
        if not all(is_polynomial(law, plant.unit.z, 1) for law in structure.feedback):
            deviation = self._define("limited", plant.x, self._near_domain(deviation))
        feedback = [substitute(law, dict(zip(plant.unit.z, deviation))) for law in structure.feedback]
        parts = zip(plant.u_rest, times(structure.targets.inputs, command), feedback)
        asked = self._define("asked", plant.u, [sp.Add(*terms) for terms in parts])
        output = self._define("output", plant.u, [clip(u, *self._limits(k)) for k, u in enumerate(asked)])

        if self._gain is not None:
            step = np.hstack([held.a, held.b])[: len(estimate)]
            latest = self._from_rest("input0", output)
            self._update |= zip(self._prior, self._times_state(step, estimate, queue + latest))
        tracked = [measured.get(x, estimate[plant.x.index(x)]) for x in self._hardware.setpoints]
        if tracked:
            self._integrate([z - r for z, r in zip(tracked, reference)], [a - u for a, u in zip(asked, output)])
        memory = tuple(self._start)
        return Firmware(
            measurements=self._y,
            setpoints=self._setpoints,
            memory=memory,
            sent=self._sent,
            definitions=tuple(self._definitions),
            start=tuple(self._start.values()),
            output=tuple(output),
            update=tuple(self._update[symbol] for symbol in memory),
        )

    def _define(self, role: str, of: Sequence[sp.Symbol], expressions: Column) -> list[sp.Expr]:
        """Name the expressions that are more than a symbol or a number.

        sympy would multiply a bracket out, and the C would then round large terms that cancel.
        """
        named = []
        for symbol, expression in zip(_symbols(role, of), expressions, strict=True):
            if not expression.is_Atom:
                self._definitions.append((symbol, expression))
            named.append(expression if expression.is_Atom else symbol)
        return named

    def _in_unit_coordinates(self, values: Column, states: Sequence[sp.Symbol]) -> list[sp.Expr]:
        plant = self._plant
        places = [plant.x.index(x) for x in states]
        return [(value - plant.x_rest[k]) / sp.Rational(plant.unit.scale[k]) for value, k in zip(values, places)]

    def _from_rest(self, role: str, inputs: Column) -> list[sp.Expr]:
        return self._define(role, self._plant.u, [u - rest for u, rest in zip(inputs, self._plant.u_rest)])

    def _times_state(self, matrix: np.ndarray, states: Column, inputs: Column) -> list[sp.Expr]:
        sizes = np.append(np.ones(len(states)), np.resize(self._input_sizes, len(inputs)))
        return times(matrix, [*states, *inputs], sizes)

    def _estimate(self, gain: np.ndarray, measured: dict[sp.Symbol, sp.Expr], first: Column) -> list[sp.Expr]:
        names = (*self._plant.x, *self._structure.estimator.loads)
        self._prior = _symbols("prior", names)
        prior = dict(zip(names, self._prior))
        self._start |= zip_longest(self._prior, first, fillvalue=sp.S.Zero)
        innovation = self._define("innovation", list(measured), [m - prior[x] for x, m in measured.items()])
        return self._define("estimate", names, [p + change for p, change in zip(self._prior, times(gain, innovation))])

    def _command(self, estimate: Column, queue: Column, first: Column) -> tuple[Column, Column]:
        """The smoothed set points, and the same less the load. The smoothing begins where the state is."""
        tracked = list(self._hardware.setpoints)
        reference = self._define("goal", tracked, self._in_unit_coordinates(self._setpoints, tracked))
        if self._smoothing < 1:
            last = _symbols("last_reference", tracked)
            gaps = self._define("gap", tracked, [goal - before for goal, before in zip(reference, last)])
            moved = [before + self._smoothing * gap for before, gap in zip(last, gaps)]
            reference = self._define("reference", tracked, moved)
            self._start |= {symbol: first[self._plant.x.index(x)] for symbol, x in zip(last, tracked)}
            self._update |= zip(last, reference)
        self._integrator = _symbols("integrator", tracked)
        to_come = self._integral_rate * self._structure.error_to_come
        self._start |= zip(self._integrator, self._times_state(-to_come[:, : len(first)], first, []))
        loads = map(sp.Add, self._integrator, self._times_state(to_come, estimate, queue))
        return reference, self._define("command", tracked, [r - load for r, load in zip(reference, loads)])

    def _near_domain(self, deviation: Column) -> list[sp.Expr]:
        """Limit what a nonlinear policy is asked about. Far outside, it means nothing and its rounding has no bound."""
        plant = self._plant
        tracked = list(self._hardware.setpoints)
        ends = range_table(self._hardware.setpoints).T
        goals = np.array([self._in_unit_coordinates(end, tracked) for end in ends], float)
        shift = abs(self._structure.targets.states) @ abs(goals).max(0)
        limits = zip(_POLICY_ROOM * (plant.unit.low - shift), _POLICY_ROOM * (plant.unit.high + shift))
        return [clip(z, coefficient(low), coefficient(high)) for z, (low, high) in zip(deviation, limits)]

    def _integrate(self, errors: Column, excess: Column) -> None:
        structure = self._structure
        excess = self._define("excess", self._plant.u, excess)
        unwinding = self._times_state(self._integral_rate * structure.error_to_come @ structure.held.b, [], excess)
        errors = self._define("error", list(self._hardware.setpoints), errors)
        for integrator, error, unwound in zip(self._integrator, errors, unwinding):
            self._update[integrator] = integrator + coefficient(self._integral_rate) * error + unwound

    def _limits(self, index: int) -> list[sp.Expr]:
        """The input's limits, moved inward to numbers that the C holds exactly, so that no output passes one."""
        precision = self._hardware.precision
        limits = []
        for limit, outward in zip(self._plant.input_limits[index], (-1, 1)):
            if limit.is_finite:
                held = TYPES[precision](stored(limit, precision))
                if outward * (sp.Rational(float(held)) - limit) > 0:
                    held = np.nextafter(held, -outward * np.inf)
                limit = sp.Rational(float(held))
            limits.append(limit)
        return limits
