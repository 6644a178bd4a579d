"""The linear-quadratic regulator of a problem's linearisation, and the policy that learning starts from."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from workbench.model import Plant, Problem
from workbench.model.expressions import decimal, is_polynomial
from workbench.model.riccati import solve_riccati
from workbench.model.unit import Linearisation


@dataclass(frozen=True)
class Regulator:
    """V = z' p z and v = -k z in unit coordinates, and the same as inner expressions of the states."""

    p: np.ndarray
    k: np.ndarray
    value: sp.Expr
    policy: tuple[sp.Expr, ...]


@lru_cache(maxsize=8)
def lqr(problem: Problem, linear: Linearisation | None = None) -> Regulator:
    """Solve the algebraic Riccati equation, for the plant's own linearisation by default. The policy is clipped."""
    plant = problem.plant
    unit = plant.unit
    linear = linear or unit.linearisation
    p, k = solve_riccati(plant.time, linear.a, linear.b, problem.q, problem.input_cost.r, problem.input_cost.n)
    terms = p * (2 - np.eye(len(p))) / np.outer(unit.scale, unit.scale)  # the upper triangle stands for both
    offsets = _offsets(plant)
    value = sp.Add(*(sp.Mul(decimal(terms[i, j]), offsets[i], offsets[j]) for i, j in zip(*np.triu_indices(len(p)))))
    return Regulator(p, k, value, plant.clipped(list(map(sp.Add, plant.u_rest, _linear(plant, -k)))))


def _offsets(plant: Plant) -> list[sp.Expr]:
    return [x - rest for x, rest in zip(plant.x, plant.x_rest)]


def _linear(plant: Plant, matrix: np.ndarray) -> list[sp.Expr]:
    """matrix z, as inner expressions of the states."""
    offsets = _offsets(plant)
    return [sp.Add(*(decimal(c) * offset for c, offset in zip(row, offsets))) for row in matrix / plant.unit.scale]


def starting_policy(problem: Problem) -> tuple[sp.Expr, ...]:
    """The declared initial policy, or else LQR. That is bent to stay off any limit where the cost is infinite."""
    cost = problem.input_cost
    if problem.initial_policy or not cost.is_barrier:
        return problem.initial_policy or lqr(problem).policy
    return cost.feedback(_linear(problem.plant, 2 * (cost.r @ lqr(problem).k - cost.n.T)))


def is_linear_quadratic(problem: Problem) -> bool:
    """Whether the plant is linear and the cost is quadratic."""
    plant = problem.plant
    return plant.is_linear and is_polynomial(problem.cost, plant.x + plant.u, 2)
