"""Theorem 2 of Lee, Park and Choi: under the improvement of an exact value V, V' <= -S + e' R e.

So {V <= d} is invariant while |e| is below their bound (18), sqrt(s / largest eigenvalue of R), where s is the least S
outside the largest ball in that set. Distances are in the user's units, and d is the largest level in the domain.
"""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.experiment.laws import policy_law, state_law
from workbench.explore.loop import ProbedLoop
from workbench.model import Problem
from workbench.numerics.boxes import spread
from workbench.numerics.rays import level_crossing
from workbench.symbolic.hjb import check_solution, is_quadratic, minimiser
from workbench.symbolic.lqr import lqr

_RAYS = 4000  # they take milliseconds, and find the bound of a few states to about three digits


@dataclass(frozen=True)
class TheoremBound:
    """`value` is None where the theorem does not cover the policy. `reason` says why, or how it was computed."""

    value: float | None
    reason: str


def theorem_bound(problem: Problem, loop: ProbedLoop) -> TheoremBound:
    """V is the problem's exact value, or else LQR's where that solves the HJB equation."""
    plant = problem.plant
    unit = plant.unit
    if plant.dt:
        return TheoremBound(None, "The theorem is about continuous plants.")
    if plant.parameter_ranges:
        return TheoremBound(None, "The theorem is about one plant, and this model has parameter ranges.")
    if not (plant.is_affine and problem.input_cost.is_quadratic):
        return TheoremBound(None, "The theorem needs dynamics that are affine in the inputs, and an input cost u'Ru.")
    optimum = lqr(problem)
    value = optimum.value if problem.exact_value is None else problem.exact_value
    if not (_is_improvement(problem, loop, value, optimum.k) and check_solution(problem, value)):
        return TheoremBound(None, "The policy is not known to be the improvement of an exact value function.")
    law = state_law(plant, [value])
    cost = state_law(plant, [problem.state_cost])
    if quadratic := all(is_quadratic(function, plant.x) for function in (value, problem.state_cost)):
        least, edge = _exactly(problem, optimum.p, loop.gain)
    else:
        least, edge = _sampled(problem, law, cost)
    bound = float(np.sqrt(max(least, 0) / np.linalg.eigvalsh(problem.input_cost.r)[-1]))
    efforts = loop(edge, loop.cases[0])[2]
    if ((efforts + bound >= unit.input_high) | (efforts - bound <= unit.input_low)).any():
        return TheoremBound(None, "The theorem allows no clipping, and an input reaches its limit on the value's set.")
    how = "in closed form" if quadratic else f"from {_RAYS} rays, as the value or the cost is not quadratic"
    return TheoremBound(bound, f"The policy improves an exact value function. The bound is computed {how}.")


def _is_improvement(problem: Problem, loop: ProbedLoop, value: sp.Expr, gain: np.ndarray) -> bool:
    unit = problem.plant.unit
    if not abs(loop.gain - gain).max() <= 1e-7 * abs(gain).max() + 1e-12:
        return False
    points = spread(unit.low, unit.high, 100)
    improved = policy_law(problem.plant, minimiser(problem, value))(points)
    return bool((abs(loop(points, loop.cases[0])[2] - improved) <= 1e-9 * abs(improved).max(0)).all())


def _exactly(problem: Problem, p: np.ndarray, gain: np.ndarray) -> tuple[float, np.ndarray]:
    """s, and points of the set's boundary that include those where the policy's linear part is greatest."""
    unit = problem.plant.unit
    scales = np.outer(unit.scale, unit.scale)
    inverse = np.linalg.pinv(p)
    level = (np.minimum(unit.high, -unit.low) ** 2 / inverse.diagonal().clip(1e-300)).min()
    costs = np.linalg.eigvalsh(problem.q / scales)
    least = costs[0] * (costs[0] > 1e-14 * costs[-1]) * level / np.linalg.eigvalsh(p / scales)[-1].clip(1e-300)
    rays = np.vstack([gain @ inverse, -gain @ inverse, np.random.default_rng(0).normal(size=(_RAYS, len(p)))])
    return float(least), rays * np.sqrt(level / (rays @ p * rays).sum(1, keepdims=True).clip(1e-300))


def _sampled(problem: Problem, value: Law, cost: Law) -> tuple[float, np.ndarray]:
    unit = problem.plant.unit
    count = len(problem.plant.x)
    rays = np.vstack([np.eye(count), -np.eye(count), np.random.default_rng(0).normal(size=(_RAYS, count))])
    ends = rays / unit.reach(rays)[:, None]
    edge = ends * level_crossing(value, ends, value(ends).min())[:, None]
    points = np.linspace(0, 1, 101)[:, None, None] * ends
    beyond = np.linalg.norm(points * unit.scale, axis=-1) >= np.linalg.norm(edge * unit.scale, axis=-1).min()
    return float(cost(np.vstack([points[beyond], edge])).min()), edge
