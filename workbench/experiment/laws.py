"""Exact expressions of the states, as fast laws in unit coordinates, and where such a law meets a level."""

from collections.abc import Iterable, Sequence

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.model import Plant, Problem


def state_law(plant: Plant, functions: Iterable[sp.Expr]) -> Law:
    """From z to the values of these inner expressions."""
    return Law.of(plant.unit.z, [plant.unit.to_unit(function) for function in functions])


def feedback_law(problem: Problem) -> Law:
    """From (z, slope) to the v of `InputCost.feedback`, where slope = g' grad V."""
    unit = problem.plant.unit
    cost = problem.input_cost
    return Law.of(unit.z + cost.slope, unit.policy(cost.feedback(cost.slope)))


def policy_law(plant: Plant, policy: Sequence[sp.Expr]) -> Law:
    """From z to v, for a policy that gives the whole u as inner expressions."""
    return Law.of(plant.unit.z, plant.unit.policy(policy))


def first_crossing(value: Law, rays: np.ndarray, edge: np.ndarray, level: float) -> np.ndarray:
    """How far along each ray, up to its edge, the value stays at or below the level."""
    inner, step = np.zeros(len(rays)), edge
    for _ in range(7):
        step = step / 8
        below = value((inner + step * np.arange(1, 9)[:, None])[..., None] * rays)[..., 0] <= level * (1 + 1e-12)
        inner = np.minimum(inner + step * np.cumprod(below, axis=0).sum(0), edge)
    return inner
