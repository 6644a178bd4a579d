"""The same problem, declared again at other parameter values."""

from collections.abc import Mapping, Sequence

import sympy as sp

from workbench.model.equilibrium import refine
from workbench.model.expressions import substitute
from workbench.model.plant import Plant
from workbench.model.problem import Problem
from workbench.model.sampled import sample


def varied(problem: Problem, parameters: Mapping[sp.Symbol, sp.Expr]) -> Problem:
    """The equilibrium is found again, moving inputs before states. The cost, policy and bases move along with it.

    Only the dynamics take the new values: the cost and the initial policy keep their coefficients.
    """
    old = problem.plant.source or problem.plant
    values, symbols, was = {**old.parameters, **parameters}, old.x + old.u, old.x_rest + old.u_rest
    drift = [substitute(rate, values) - (x if old.dt else 0) for rate, x in zip(old.rates, old.x)]
    plant = Plant(
        dict(zip(old.x, old.rates)),
        old.u,
        domain=dict(zip(old.x, old.domain)),
        parameters=values,
        dt=old.dt,
        equilibrium=dict(zip(symbols, refine(drift, symbols, was, old.unit.scale, near=False))),
        input_limits=dict(zip(old.u, old.input_limits)),
    )
    plant = sample(plant, problem.plant.dt) if problem.plant.source and problem.plant.dt else plant
    back = {s: s - new + rest for s, new, rest in zip(symbols, plant.x_rest + plant.u_rest, was)}

    def moved(expressions: Sequence[sp.Expr] | None) -> list[sp.Expr] | None:
        return None if expressions is None else [substitute(expression, back) for expression in expressions]

    laws = zip(old.u, moved(problem.initial_policy) or (), plant.u_rest, old.u_rest)
    return Problem(
        plant,
        substitute(problem.cost, back),
        initial_policy={u: law + new - rest for u, law, new, rest in laws} or None,
        value_basis=moved(problem.value_basis),
        policy_basis=moved(problem.policy_basis),
    )
