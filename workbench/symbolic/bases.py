"""Value bases, and the actor basis that goes with each. All expressions are inner, and vanish at the equilibrium."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model import Problem
from workbench.model.evaluate import Vectorised
from workbench.model.expressions import FEW_TERMS, dependents, expanded_terms, parts, substitute
from workbench.model.limits import MAX_BASIS, check_size
from workbench.model.text import text
from workbench.numerics.monomials import monomials
from workbench.symbolic.symmetry import sign_symmetries

MAX_DEGREE = 24  # higher monomials cannot be told apart in doubles
LINEAR = 1  # in place of a degree: a quadratic value, and an actor that is linear whatever g is
# A shape is even or odd if it is so at this many samples, to this share. No smooth function does that by chance.
_PARITY_SAMPLES = 20
_SAME_PARITY = 1e-10
# Functions are told apart on several times as many samples, so that none looks dependent for want of points.
_SAMPLES_EACH = 3
_SPARE_SAMPLES = 50
_AUTOMATIC_SIZE = 460  # the largest value basis that is tried unasked
# Monomials before the symmetries thin them out, above which they are not even listed: unasked, and when asked for.
_AUTOMATIC_MONOMIALS = 20_000
_MOST_MONOMIALS = 200_000
_MOST_ACTOR_WEIGHTS = 3 * MAX_BASIS
_MOST_ACTOR_CANDIDATES = 5 * MAX_BASIS  # before those that others span are left out
_IMITATION_DEGREE = 4  # of the monomials that stand in for a part of g
_INDEPENDENT = 1e-6  # the share of a function that those before it must leave unexplained


@dataclass(frozen=True)
class Bases:
    """V = sum of w[k] value[k]. Entry j of R (u - u_rest) is the sum of W[k] actor[k] over the k with owner[k] = j.

    `degree` is None for the user's own value basis.
    """

    value: tuple[sp.Expr, ...]
    actor: tuple[sp.Expr, ...]
    owner: tuple[int, ...]
    degree: int | None


class BasisFamily:
    """The bases of one problem, by degree. A basis that the problem declares replaces the derived one."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._plant = problem.plant
        self._offsets = [x - rest for x, rest in zip(self._plant.x, self._plant.x_rest)]
        self._built: dict[int | None, Bases] = {}

    @cached_property
    def symmetries(self) -> np.ndarray:
        """The problem's sign symmetries."""
        return sign_symmetries(self._problem)

    def degrees(self) -> list[int | None]:
        """The degrees worth trying, smallest first."""
        if self._problem.value_basis:
            return [None]
        even = list(itertools.takewhile(self._is_small, range(4, MAX_DEGREE + 1, 2)))
        return [2, *(even or ([3] if len(self._powers(3)) > len(self._powers(2)) and self._is_small(3) else []))]

    def _is_small(self, degree: int) -> bool:
        return self._most(degree) <= _AUTOMATIC_MONOMIALS and len(self._powers(degree)) <= _AUTOMATIC_SIZE

    def _most(self, degree: int) -> int:
        return math.comb(len(self._offsets) + degree, degree)

    def _powers(self, degree: int) -> np.ndarray:
        """The exponents of the monomials of degree 2 to `degree` that every symmetry leaves unchanged."""
        table = monomials(len(self._offsets), degree)
        powers = table.exponents[table.degrees >= 2]
        return powers[~(powers @ self.symmetries.T.astype(int) % 2).any(1)]

    def __getitem__(self, degree: int | None) -> Bases:
        if degree not in self._built:
            self._built[degree] = self._build(degree)
        return self._built[degree]

    def _build(self, degree: int | None) -> Bases:
        inputs = range(len(self._plant.u))
        if degree == LINEAR:
            owner = tuple(j for j in inputs for _ in self._offsets)
            return Bases(self[2].value, tuple(self._offsets) * len(inputs), owner, 2)
        if degree is None:
            value = self._problem.value_basis or ()
            slopes = [[term for function in value for term in self._shapes(function.diff(x))] for x in self._plant.x]
        else:
            if self._most(degree) > _MOST_MONOMIALS:
                raise InputError(
                    f"Degree {degree} gives far more than the limit of {MAX_BASIS} basis functions. Lower it."
                )
            powers = self._powers(degree)
            check_size(len(powers), MAX_BASIS, f"functions in the value basis of degree {degree}", "Lower the degree.")
            value = tuple(map(self._monomial, powers))
            steps = np.eye(len(self._offsets), dtype=int)
            slopes = [[self._monomial(p - step) for p in powers if p @ step] for step in steps]
        declared = self._problem.policy_basis
        columns = [
            declared or self._actor(j, slopes, min(degree or _IMITATION_DEGREE, _IMITATION_DEGREE)) for j in inputs
        ]
        actor = tuple(itertools.chain(*columns))
        owner = tuple(j for j in inputs for _ in columns[j])
        check_size(
            len(actor), _MOST_ACTOR_WEIGHTS, "actor weights", "Lower the degree, or give a shorter policy_basis."
        )
        return Bases(value, actor, owner, degree)

    def _monomial(self, powers: Sequence[int] | np.ndarray) -> sp.Expr:
        return sp.Mul(*(offset ** int(power) for offset, power in zip(self._offsets, powers) if power))

    def _shapes(self, expression: sp.Expr) -> list[sp.Expr]:
        """The terms of an expression without their constant factors, with sums multiplied out about the equilibrium."""
        unit = self._plant.unit
        centred = dict(zip(unit.z, self._offsets))
        expanded = sp.expand(
            substitute(expression, {x: z + rest for x, z, rest in zip(self._plant.x, unit.z, self._plant.x_rest)}),
            power_exp=False,
        )
        terms = (
            _normalised(sp.factor_terms(term).as_independent(*unit.z, as_Add=False)[1])
            for term in sp.Add.make_args(expanded)
            if term != 0
        )
        return list(dict.fromkeys(substitute(term, centred) for term in sorted(terms, key=_simplest)))

    @cached_property
    def _gain_shapes(self) -> list[list[list[sp.Expr]]]:
        """For each input and state, the terms of g at the resting input. An entry of too many terms stays whole."""
        plant = self._plant
        gain = plant.input_jacobian.applyfunc(lambda entry: substitute(entry, dict(zip(plant.u, plant.u_rest))))
        return [[[e] if _is_dense(e) else self._shapes(e) for e in column] for column in gain.T.tolist()]

    def _actor(self, column: int, slopes: list[list[sp.Expr]], order: int) -> tuple[sp.Expr, ...]:
        """The shape of one entry of g' grad V, with no coefficient and no parameter value of the model in it."""
        functions = [
            factor * slope
            for shapes, row in zip(self._gain_shapes[column], slopes)
            for shape in shapes
            for factor in self._without_parameters(shape, order)
            for slope in row
        ]
        centred = (function - self._plant.at_rest(function) for function in dict.fromkeys(functions))
        return self._independent(sorted((function for function in centred if function != 0), key=_simplest))

    def _without_parameters(self, shape: sp.Expr, order: int) -> list[sp.Expr]:
        """The shape itself or, where the model's numbers cannot be factored out of it, monomials that imitate it."""
        plant = self._plant
        if not _is_dense(shape) and shape not in dependents([shape], plant.parameters):
            return [shape]
        used = np.array([x in set(parts(shape)) for x in plant.x])
        powers = np.zeros((math.comb(used.sum() + order, order), len(used)), int)
        powers[:, used] = monomials(int(used.sum()), order).exponents
        evaluate = Vectorised(plant.x, [plant.nominal(shape)])
        points = self._samples(_PARITY_SAMPLES)
        for flips in self.symmetries:
            mirrored = np.where(flips, 2 * plant.unit.x_rest - points, points)
            for parity, sign in enumerate((1, -1)):
                if np.allclose(evaluate(mirrored), sign * evaluate(points), rtol=_SAME_PARITY, atol=0):
                    powers = powers[powers @ flips % 2 == parity]
        return list(map(self._monomial, powers))

    def _samples(self, count: int) -> np.ndarray:
        return self._plant.unit.samples(2 * count)[count:]  # the later ones are on no face

    def _independent(self, functions: list[sp.Expr]) -> tuple[sp.Expr, ...]:
        """Leave out each function that those before it already span on the domain."""
        for function in functions:
            if function.has(sp.nan, sp.zoo, sp.DiracDelta):
                raise InputError(
                    f"value_basis has no finite slope at the equilibrium: {text(function, 6)}. Give a policy_basis too."
                )
        if all(set(function.as_powers_dict()) <= set(self._offsets) for function in functions):
            return tuple(functions)
        check_size(len(functions), _MOST_ACTOR_CANDIDATES, "actor weights", "Lower the degree, or give a policy_basis.")
        values = Vectorised(self._plant.x, functions)(self._samples(_SAMPLES_EACH * len(functions) + _SPARE_SAMPLES))
        triangle = np.linalg.qr(values / np.maximum(np.linalg.norm(values, axis=0), np.finfo(float).tiny), mode="r")
        return tuple(function for function, new in zip(functions, abs(np.diagonal(triangle))) if new > _INDEPENDENT)


def _is_dense(expression: sp.Expr) -> bool:
    """Whether multiplying it out would give too many terms, as for the inverse of a mass matrix."""
    return expanded_terms(expression) > FEW_TERMS


def _simplest(function: sp.Expr) -> tuple[object, ...]:
    """Low powers first, in an order that is the same in every run."""
    powers = function.as_powers_dict()
    return sum(abs(power) for base, power in powers.items() if power.is_number and base != 1), function.sort_key()


def _normalised(product: sp.Expr) -> sp.Expr:
    """Scale each sum among the factors to a largest coefficient of 1. Factoring leaves them with huge integers."""
    factors = []
    for base, exponent in (factor.as_base_exp() for factor in sp.Mul.make_args(product)):
        if base.is_Add and exponent.is_Integer:
            largest = max(abs(term.as_coeff_Mul()[0]) for term in base.args)
            base = sp.Add(*(term / largest for term in base.args))
        factors.append(base**exponent)
    return sp.Mul(*factors)
