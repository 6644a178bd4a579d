"""Values and policies as learners hold them: a fast law in unit coordinates, and the same thing in sympy on demand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.experiment.laws import feedback_law, state_law
from workbench.model import Problem
from workbench.model.expressions import decimal
from workbench.model.text import text
from workbench.numerics.boxes import spread
from workbench.symbolic.bases import Bases

_DIGITS = 12  # of a learned weight: more than any fit determines
_ROUNDING_NOISE = 1e-11  # a term this small beside its sum is left out of the expression
_SIZING_SAMPLES = 200  # of the domain, on which the terms' sizes are compared


@dataclass(frozen=True, eq=False)
class Function:
    """A value z -> V or a policy z -> v.

    `express()` gives exact inner expressions of the states: one for a value, and the whole u for a policy. It is no
    lambda, so that results pickle. `weights` are what was learned, for the record.
    """

    law: Law
    express: Callable[[], tuple[sp.Expr, ...]]
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def written(cls, law: Law, expressions: Sequence[sp.Expr]) -> Function:
        """A function whose expressions are already known."""
        return cls(law, partial(tuple, tuple(expressions)))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.law(points)


class Features:
    """A pair of bases as numbers, and the value and policy that their weights make. It keeps no dynamics.

    `phi(z)` and `psi(z)` evaluate the value basis and the actor basis. `owner[k]` is the input of `psi`'s entry k.
    The actor's weighted sum is the pull, -g' grad V / 2, which for a cost v' R v and no limits is R v.
    `extent` is that of `Scales`, where a term that is tiny over the whole domain may still matter.
    """

    def __init__(self, problem: Problem, bases: Bases, extent: np.ndarray | float = 1.0) -> None:
        plant = problem.plant
        self.bases = bases
        self.owner = np.array(bases.owner, int)
        self.phi = state_law(plant, bases.value)
        self.psi = state_law(plant, bases.actor)
        self.inputs = plant.u
        self._states = plant.x
        self._input_cost = problem.input_cost
        self._feedback = feedback_law(problem)
        samples = spread(plant.unit.low, plant.unit.high, _SIZING_SAMPLES)
        self._samples = np.stack([samples, extent * samples])
        self._greedy_forms: dict[Function, Law] = {}

    @property
    def size(self) -> int:
        """The number of value and actor weights together."""
        return self.phi.size + self.psi.size

    def slopes(self, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """grad phi . direction at each point, of shape (points, value weights)."""
        return self._slope_form(np.hstack([points, directions]))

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
        return Function(_weighted(self._value_form, weights), partial(self._exact_value, weights), weights)

    def policy(self, weights: np.ndarray) -> Function:
        """The input within the limits that minimises its own cost less 2 v' pull, where pull = weights . psi."""
        return Function(_weighted(self._policy_form, weights), partial(self._exact_policy, weights), weights)

    def is_own(self, policy: Function) -> bool:
        """Whether a policy is a sum over this actor basis."""
        return policy.law.function is self._policy_form.function

    def greedy_policy(self, gain: Function, weights: np.ndarray) -> Function:
        """For one who knows g, row by row: the policy whose pull is -g' grad V / 2, for these value weights."""
        if gain not in self._greedy_forms:
            self._greedy_forms[gain] = self._greedy_form(gain.law)
        return Function(_weighted(self._greedy_forms[gain], weights), partial(self._exact_greedy, gain, weights))

    @cached_property
    def _slope_form(self) -> Law:
        point, (slots,), _ = _arguments(self.phi)
        direction = ca.SX.sym("direction", point.numel())
        slopes = ca.jtimes(self.phi.function(point, slots), point, direction)
        return Law.build(ca.vertcat(point, direction), slots, slopes, self.phi.weights)

    @cached_property
    def _value_form(self) -> Law:
        point, (slots,), weights = _arguments(self.phi)
        value = ca.dot(weights, self.phi.function(point, slots))
        return Law.build(point, ca.vertcat(slots, weights), value, self.phi.weights)

    @cached_property
    def _policy_form(self) -> Law:
        point, (slots, feedback_slots), weights = _arguments(self.psi, self._feedback)
        selection = ca.sparsify(ca.DM(np.equal.outer(range(len(self.inputs)), self.owner).astype(float)))
        pull = selection @ (weights * self.psi.function(point, slots))
        inputs = self._feedback.function(ca.vertcat(point, -2 * pull), feedback_slots)
        constants = np.append(self.psi.weights, self._feedback.weights)
        return Law.build(point, ca.vertcat(slots, feedback_slots, weights), inputs, constants)

    def _greedy_form(self, gain: Law) -> Law:
        laws = self.phi, gain, self._feedback
        point, slots, weights = _arguments(*laws)
        gradient = ca.gradient(ca.dot(weights, self.phi.function(point, slots[0])), point)
        transposed = ca.reshape(gain.function(point, slots[1]), len(self.inputs), len(self._states))
        inputs = self._feedback.function(ca.vertcat(point, transposed @ gradient), slots[2])
        return Law.build(point, ca.vertcat(*slots, weights), inputs, np.concatenate([law.weights for law in laws]))

    def _exact_value(self, weights: np.ndarray) -> tuple[sp.Expr]:
        return (_tidy_sum(weights, self.bases.value, self.phi(self._samples)),)

    def _exact_policy(self, weights: np.ndarray) -> tuple[sp.Expr, ...]:
        samples = self.psi(self._samples)
        slope = []
        for j in range(len(self.inputs)):
            own = np.flatnonzero(self.owner == j)
            slope.append(-2 * _tidy_sum(weights[own], [self.bases.actor[k] for k in own], samples[..., own]))
        return self._input_cost.feedback(slope)

    def _exact_greedy(self, gain: Function, weights: np.ndarray) -> tuple[sp.Expr, ...]:
        (value,) = self._exact_value(weights)
        g = sp.Matrix(len(self._states), len(self.inputs), gain.express())
        gradient = [value.diff(x) if any(row) else 0 for x, row in zip(self._states, g.tolist())]
        return self._input_cost.feedback([sp.Add(*map(sp.Mul, column, gradient)) for column in g.T.tolist()])


def _arguments(basis: Law, *others: Law) -> tuple[ca.SX, list[ca.SX], ca.SX]:
    """Symbols for the point, for each law's own constants, and for the weights of `basis`."""
    slots = [ca.SX.sym("constants", len(law.weights)) for law in (basis, *others)]
    return basis.function.sx_in(0), slots, ca.SX.sym("weights", basis.size)


def _weighted(form: Law, weights: np.ndarray) -> Law:
    return Law(form.function, np.append(form.weights, weights))


def rounded(weight: float, digits: int = _DIGITS) -> sp.Rational:
    """A learned weight as an exact decimal."""
    return decimal(float(f"{weight:.{digits}g}"))


def _tidy_sum(weights: np.ndarray, functions: Sequence[sp.Expr], samples: np.ndarray) -> sp.Expr:
    """The weighted sum, without the terms that each set of the functions' `samples` shows to be rounding noise."""
    terms = samples * weights
    totals = np.linalg.norm(terms.sum(2, keepdims=True), axis=1)
    visible = (np.linalg.norm(terms, axis=1) > _ROUNDING_NOISE * totals).any(0)
    numerators = defaultdict(list)  # so that a denominator of g is written, and evaluated, only once
    for weight, function in compress(zip(weights, functions), visible):
        factors = sp.Mul.make_args(function)
        below = [factor for factor in factors if factor.is_Pow and factor.exp.is_negative]
        numerators[sp.Mul(*below)].append(sp.Mul(rounded(weight), *(each for each in factors if each not in below)))
    return sp.Add(*(reciprocal * sp.Add(*above) for reciprocal, above in numerators.items()))
