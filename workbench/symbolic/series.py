"""Al'brekht's series: the Taylor polynomials of the optimal value and policy about the equilibrium."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import scipy.sparse
import sympy as sp

from workbench.errors import InputError, whole
from workbench.model import Problem
from workbench.model.expressions import substitute_all
from workbench.model.limits import check_size
from workbench.model.text import text
from workbench.symbolic.lqr import lqr
from workbench.symbolic.taylor import NotSmooth, Taylor

# Beyond these, the table of products and the linear systems take minutes and gigabytes.
MAX_DEGREE = 30
MAX_TERMS = 5000


@dataclass(frozen=True, repr=False)
class Series:
    """`value` up to `degree`, and `policy` (input -> expression, clipped to the limits) up to one degree less.

    The series is local. Far from the equilibrium it can diverge, or tend to a cost that another control beats.
    """

    degree: int
    value: sp.Expr
    policy: dict[Any, sp.Expr]

    def __repr__(self) -> str:
        return f"Series(degree={self.degree}, value={text(self.value, 6)})"

    def _repr_latex_(self) -> str:
        return f"$$V = {sp.latex(sp.N(self.value, 6))}$$"


def series_solution(problem: Problem, degree: int = 4) -> Series:
    """Solve the HJB equation degree by degree: one Riccati equation, then one linear system for each degree."""
    if not isinstance(problem, Problem):
        raise InputError(f"series_solution needs a Problem, and got a {type(problem).__name__}.")
    plant = problem.plant
    unit = plant.unit
    degree = whole(degree, "degree", 2, MAX_DEGREE)
    check_size(comb(len(unit.z) + degree, degree), MAX_TERMS, "terms in the series", "Lower the degree.")
    taylor = Taylor(unit.z, degree)
    try:
        value, feedback = _coefficients(problem, taylor)
    except NotSmooth as error:
        raise InputError(
            f"The term {text(unit.from_unit(error.args[0]), 6)} is not smooth at the equilibrium, so there is no "
            "series beyond degree 2. Smooth the term, or use optimise_trajectories as the reference."
        ) from None
    laws = plant.clipped([rest + unit.from_unit(taylor.expression(row)) for rest, row in zip(plant.u_rest, feedback)])
    policy = plant.present_policy(laws)
    return Series(degree, plant.present(unit.from_unit(taylor.expression(value))), policy)


def _coefficients(problem: Problem, taylor: Taylor) -> tuple[np.ndarray, np.ndarray]:
    """V and v in unit coordinates, where H = r + change of V is zero, and so is its slope in v.

    Given V below degree d and v below degree d - 1, the terms of H of degree d are linear in those of V. The terms of v
    that are still missing do not change them, because H has no slope in v. That slope then gives v at degree d - 1.
    """
    plant = problem.plant
    unit = plant.unit
    regulator = lqr(problem)
    z = np.array([taylor.expand(symbol) for symbol in unit.z])
    value = taylor.dot(z, regulator.p @ z)
    feedback = -regulator.k @ z
    if taylor.degree == 2:
        return value, feedback

    def in_unit(expressions: Iterable[sp.Expr]) -> list[sp.Expr]:
        return substitute_all(substitute_all(expressions, plant.parameters), unit.substitution)

    formulas = in_unit([problem.cost, *plant.rates, *problem.input_cost.gradient, *plant.input_jacobian.T])
    linear = unit.linearisation
    curvature = problem.input_cost.r + plant.time.input_terms(linear.a, linear.b, regulator.p)[0]
    for degree in range(3, taylor.degree + 1):
        taylor.define(unit.v, feedback)
        cost, rates, cost_slopes, gains = np.split(
            np.array([taylor.expand(formula) for formula in formulas]), np.cumsum([1, len(unit.z), len(unit.v)])
        )
        rates /= unit.scale[:, None]
        rates[:, 0] = 0  # the equilibrium, and what rounding left of the drift there
        gains = gains.reshape(len(unit.v), len(unit.z), -1) / unit.scale[:, None]
        top = taylor.degrees == degree
        moved = taylor.after(rates) if plant.dt else taylor.along(rates)
        block = plant.time.motion_matrix(scipy.sparse.csr_array(moved[top][:, top]).toarray())
        value[top] = np.linalg.solve(block, -(cost[0] + moved @ value)[top])
        gradient = np.array([d @ value for d in taylor.slopes])
        slopes = plant.time.arrival(gradient, gradient @ moved.T)
        input_slopes = cost_slopes + np.array([taylor.dot(column, slopes) for column in gains])
        feedback = feedback - np.linalg.solve(2 * curvature, input_slopes) * (taylor.degrees == degree - 1)
    return value, feedback
