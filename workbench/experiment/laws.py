"""Exact expressions of the states, as fast laws in unit coordinates."""

from collections.abc import Iterable, Sequence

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
