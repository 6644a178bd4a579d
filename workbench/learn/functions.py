"""Values and policies as learners hold them: a fast law in unit coordinates, and the same thing in sympy on demand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.experiment.laws import state_law
from workbench.model import Problem
from workbench.model.expressions import clip, decimal
from workbench.model.text import text
from workbench.numerics.boxes import spread
from workbench.symbolic.bases import Bases

_SWEPT_INPUTS = 4  # the expression doubles in length with each input that is swept


@dataclass(frozen=True, eq=False)
class Function:
    """A value z -> V or a policy z -> v.

    `express()` gives exact inner expressions of the states: one for a value, and the whole u for a policy.
    `weights` are what was learned, for the record.
    """

    law: Law
    express: Callable[[], tuple[sp.Expr, ...]]
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.law(points)


class Features:
    """A pair of bases as numbers, and the value and policy that their weights make. It keeps no dynamics.

    `phi(z)` and `psi(z)` evaluate the value basis and the actor basis. `owner[k]` is the input of `psi`'s entry k.
    """

    def __init__(self, problem: Problem, bases: Bases) -> None:
        plant, unit = problem.plant, problem.plant.unit
        self.bases, self.owner = bases, np.array(bases.owner, int)
        self.phi = state_law(plant, bases.value)
        self.psi = state_law(plant, bases.actor)
        self._x, self.inputs, self._rest, self._weight = plant.x, plant.u, plant.u_rest, problem.input_weight
        self._limits, self._unit_limits = plant.input_limits, list(zip(unit.input_low, unit.input_high))
        self._samples = spread(unit.low, unit.high, 200)

    @property
    def size(self) -> int:
        """The number of value and actor weights together."""
        return self.phi.size + self.psi.size

    def slopes(self, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """grad phi . direction at each point, of shape (points, value weights)."""
        return self._slope_form(np.hstack([points, directions]))

    @cached_property
    def _slope_form(self) -> Law:
        point, (slots,), _ = _arguments(self.phi)
        direction = ca.SX.sym("direction", point.numel())
        slopes = ca.jtimes(self.phi.function(point, slots), point, direction)
        return Law.build(ca.vertcat(point, direction), slots, slopes, self.phi.weights)

    def value_labels(self) -> list[str]:
        """A name for each value weight."""
        return [f"{text(function, 6)} in V" for function in self.bases.value]

    def actor_labels(self) -> list[str]:
        """A name for each actor weight."""
        return [f"{text(function, 6)} in {self.inputs[j]}" for function, j in zip(self.bases.actor, self.owner)]

    def labels(self) -> list[str]:
        """The names of the value weights, then the actor weights."""
        return self.value_labels() + self.actor_labels()

    def value(self, weights: np.ndarray) -> Function:
        """V = weights . phi"""
        return Function(_weighted(self._value_form, weights), lambda: (self._value_expression(weights),), weights)

    def policy(self, weights: np.ndarray) -> Function:
        """The input within the limits that minimises v' R v - 2 v' pull, where pull is the actor's weighted sum."""

        def express() -> tuple[sp.Expr, ...]:
            terms = self.psi(self._samples) * weights
            columns = [np.flatnonzero(self.owner == j) for j in range(len(self.inputs))]
            pull = [_tidy_sum(weights[ks], [self.bases.actor[k] for k in ks], terms[:, ks]) for ks in columns]
            return self._exact_inputs(pull)

        return Function(_weighted(self._policy_form, weights), express, weights)

    def greedy(self, gain: Law, exact_gain: sp.Matrix) -> Callable[[np.ndarray], Function]:
        """For one who knows g: from value weights to the policy whose pull is -g' grad V / 2."""
        point, slots, weights = _arguments(self.phi, gain)
        slope = ca.gradient(ca.dot(weights, self.phi.function(point, slots[0])), point)
        pull = ca.reshape(gain.function(point, slots[1]), len(self.inputs), len(self._x)) @ slope / -2
        form = Law.build(
            point, ca.vertcat(*slots, weights), self._inputs(pull), np.append(self.phi.weights, gain.weights)
        )

        def express(found: np.ndarray) -> tuple[sp.Expr, ...]:
            value = self._value_expression(found)
            slopes = [value.diff(x) / -2 if any(row) else 0 for x, row in zip(self._x, exact_gain.tolist())]
            return self._exact_inputs([sp.Add(*map(sp.Mul, column, slopes)) for column in exact_gain.T.tolist()])

        return lambda found: Function(_weighted(form, found), lambda: express(found))

    @cached_property
    def _value_form(self) -> Law:
        point, (slots,), weights = _arguments(self.phi)
        return Law.build(
            point, ca.vertcat(slots, weights), ca.dot(weights, self.phi.function(point, slots)), self.phi.weights
        )

    @cached_property
    def _policy_form(self) -> Law:
        point, (slots,), weights = _arguments(self.psi)
        selection = ca.sparsify(ca.DM(np.equal.outer(range(len(self.inputs)), self.owner).astype(float)))
        pull = selection @ (weights * self.psi.function(point, slots))
        return Law.build(point, ca.vertcat(slots, weights), self._inputs(pull), self.psi.weights)

    def _value_expression(self, weights: np.ndarray) -> sp.Expr:
        return _tidy_sum(weights, self.bases.value, self.phi(self._samples) * weights)

    def _inputs(self, pull: ca.SX) -> ca.SX:
        def limit(j: int, value: ca.SX) -> ca.SX:
            return ca.fmax(self._unit_limits[j][0], ca.fmin(self._unit_limits[j][1], value))

        inverse, weight = (np.array(matrix, float).tolist() for matrix in (self._weight.inv(), self._weight))
        return ca.vertcat(*self._minimiser([pull[j] for j in range(len(self.inputs))], inverse, weight, limit))

    def _exact_inputs(self, pull: list[sp.Expr]) -> tuple[sp.Expr, ...]:
        def limit(j: int, value: sp.Expr) -> sp.Expr:
            return clip(value + self._rest[j], *self._limits[j]) - self._rest[j]

        inputs = self._minimiser(pull, self._weight.inv().tolist(), self._weight.tolist(), limit)
        return tuple(rest + v for rest, v in zip(self._rest, inputs))

    def _minimiser(self, pull: list[Any], inverse: Any, weight: Any, limit: Callable[[int, Any], Any]) -> list[Any]:
        """R^-1 pull, clipped. A full R couples the limits, so each input is then minimised once given the others."""
        count, limited = len(pull), np.isfinite(self._unit_limits).any()
        inputs = [sum(entry * part for entry, part in zip(row, pull)) for row in inverse]
        if limited:
            inputs = [limit(j, value) for j, value in enumerate(inputs)]
        if limited and count <= _SWEPT_INPUTS and not self._weight.is_diagonal():
            for j in range(count):
                inputs[j] = limit(
                    j, (pull[j] - sum(weight[j][k] * inputs[k] for k in range(count) if k != j)) / weight[j][j]
                )
        return inputs


def _arguments(basis: Law, *others: Law) -> tuple[ca.SX, list[ca.SX], ca.SX]:
    """Symbols for the point, for each law's own constants, and for the weights of `basis`."""
    slots = [ca.SX.sym("constants", len(law.weights)) for law in (basis, *others)]
    return basis.function.sx_in(0), slots, ca.SX.sym("weights", basis.size)


def _weighted(form: Law, weights: np.ndarray) -> Law:
    return Law(form.function, np.append(form.weights, weights))


def rounded(weight: float) -> sp.Rational:
    """A learned weight as an exact decimal of 12 digits."""
    return decimal(float(f"{weight:.12g}"))


def _tidy_sum(weights: np.ndarray, functions: Sequence[sp.Expr], terms: np.ndarray) -> sp.Expr:
    """The weighted sum, without terms whose sampled size `terms` shows them to be rounding noise."""
    visible = np.linalg.norm(terms, axis=0) > 1e-11 * np.linalg.norm(terms.sum(1))
    return sp.Add(*(rounded(w) * f for w, f, keep in zip(weights, functions, visible) if keep))
