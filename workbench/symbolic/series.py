"""Al'brekht's series: the Taylor polynomials of the optimal value and policy about the equilibrium."""

from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, whole
from workbench.model import Problem
from workbench.model.limits import check_size
from workbench.model.text import text
from workbench.symbolic.lqr import lqr
from workbench.symbolic.taylor import NotSmooth, Taylor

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
    plant, unit, degree = problem.plant, problem.plant.unit, whole(degree, "degree", 2, MAX_DEGREE)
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
    """V and v in unit coordinates. The terms of v that are still missing do not change the equation's next degree."""
    plant, unit, regulator = problem.plant, problem.plant.unit, lqr(problem)
    z, b = np.array([taylor.expand(symbol) for symbol in unit.z]), unit.linearisation.b
    value, feedback = taylor.dot(z, regulator.p @ z), -regulator.k @ z
    if taylor.degree == 2:
        return value, feedback

    def expand(expression: sp.Expr) -> np.ndarray:
        return taylor.expand(unit.to_unit(plant.nominal(expression)))

    gain = np.array([[expand(entry) for entry in row] for row in plant.g.tolist()]) / unit.scale[:, None, None]
    drift = np.array([expand(entry) for entry in plant.f + plant.g @ sp.Matrix(plant.u_rest)]) / unit.scale[:, None]
    drift[:, 0] = 0
    state_cost = expand(problem.state_cost)
    curvature = problem.r + b.T @ regulator.p @ b if plant.dt else problem.r
    for degree in range(3, taylor.degree + 1):
        rates, top = drift + np.array([taylor.dot(row, feedback) for row in gain]), taylor.degrees == degree
        moved = taylor.after(rates) if plant.dt else taylor.along(rates)
        known = state_cost + taylor.dot(feedback, problem.r @ feedback) + moved @ value
        block = moved[top][:, top] - np.eye(top.sum()) if plant.dt else moved[top][:, top].toarray()
        value[top] = np.linalg.solve(block, -known[top])
        slopes = np.array([moved @ (d @ value) if plant.dt else d @ value for d in taylor.slopes])
        pull = problem.r @ feedback + np.array([taylor.dot(column, slopes) for column in gain.swapaxes(0, 1)]) / 2
        feedback -= np.linalg.solve(curvature, pull) * (taylor.degrees == degree - 1)
    return value, feedback
