"""The linear-quadratic regulator of a problem's linearisation, and the policy that learning starts from."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from workbench.model import Plant, Problem
from workbench.model.evaluate import Precise
from workbench.model.expressions import decimal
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
    offsets, doubled = [x - rest for x, rest in zip(plant.x, plant.x_rest)], 2 - np.eye(len(p))
    terms = p * doubled / np.outer(unit.scale, unit.scale)
    value = sp.Add(*(sp.Mul(decimal(terms[i, j]), offsets[i], offsets[j]) for i, j in zip(*np.triu_indices(len(p)))))
    feedback = (sp.Add(*(decimal(gain) * offset for gain, offset in zip(row, offsets))) for row in k / unit.scale)
    return Regulator(p, k, value, plant.clipped([rest - term for rest, term in zip(plant.u_rest, feedback)]))


def starting_policy(problem: Problem) -> tuple[sp.Expr, ...]:
    """The declared initial policy, or else LQR."""
    return problem.initial_policy or lqr(problem).policy


@lru_cache(maxsize=16)
def local_gain(plant: Plant, policy: tuple[sp.Expr, ...]) -> np.ndarray:
    """k such that v = -k z near the equilibrium. It holds NaN where the policy jumps there."""
    gain: np.ndarray = -Precise(plant.x, policy).jacobian(plant.x_rest) * plant.unit.scale
    gain.flags.writeable = False
    return gain


def closed_loop_matrix(plant: Plant, policy: tuple[sp.Expr, ...]) -> np.ndarray:
    """The Jacobian of the closed loop at the equilibrium, in unit coordinates."""
    linear = plant.unit.linearisation
    return np.asarray(linear.a - linear.b @ local_gain(plant, policy))


def is_linear_quadratic(problem: Problem) -> bool:
    """Whether the plant is linear and the cost is quadratic."""
    cost, symbols = problem.cost, problem.plant.x + problem.plant.u
    return bool(problem.plant.is_linear and cost.is_polynomial(*symbols) and sp.total_degree(cost, *symbols) <= 2)
