"""The same problem, declared again at other parameter values."""

from collections.abc import Mapping, Sequence

import sympy as sp

from workbench.model.equilibrium import Drift
from workbench.model.expressions import substitute, substitute_all
from workbench.model.plant import Plant
from workbench.model.problem import Problem
from workbench.model.sampled import sample


def varied(
    problem: Problem,
    parameters: Mapping[sp.Symbol, sp.Expr],
    *,
    ranges: Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]] | None = None,
    rates: Sequence[sp.Expr] | None = None,
    keep: Sequence[sp.Symbol] = (),
) -> Problem:
    """The equilibrium is found again, moving inputs before states. The cost, policy and bases move along with it.

    Only the dynamics take the new values: the cost and the initial policy keep their coefficients. The new
    plant has only these `ranges`. Other `rates`, of the continuous plant if it is sampled, may use new parameters.
    Where states must move, each of `keep` in turn stays at its old value if the plant can still rest within its ranges.
    """
    old = problem.plant.source or problem.plant
    values = {**old.parameters, **parameters}
    symbols = old.x + old.u
    old_rest = old.x_rest + old.u_rest
    rates = rates or old.rates
    drift = Drift(old.time.drift(old.x, rates), symbols, values, old.half_widths)
    rest = drift.refine(old_rest, near=False)
    kept: list[sp.Symbol] = []
    for state in keep if rest[: len(old.x)] != old.x_rest else ():
        other = drift.complete(old_rest, [*kept, state])
        if other and all(low < value < high for value, (low, high) in zip(other, old.domain + old.input_limits)):
            rest = other
            kept.append(state)
    changes = {"parameters": values, "parameter_ranges": ranges, "equilibrium": dict(zip(symbols, rest))}
    plant = Plant(**old.arguments(dynamics=dict(zip(old.states, rates)), **changes))
    if problem.plant.source:
        plant = sample(plant, problem.plant.time.tick)
    back = {symbol: symbol - now + before for symbol, now, before in zip(symbols, rest, old_rest)}

    def moved(expressions: Sequence[sp.Expr] | None) -> list[sp.Expr] | None:
        return None if expressions is None else substitute_all(expressions, back)

    laws = zip(old.u, moved(problem.initial_policy) or (), plant.u_rest, old.u_rest)
    return Problem(
        plant,
        substitute(problem.written_cost, back),
        initial_policy={u: law + now - before for u, law, now, before in laws} or None,
        value_basis=moved(problem.value_basis),
        policy_basis=moved(problem.policy_basis),
    )
