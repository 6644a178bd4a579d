"""A problem whose plant has no equations, for learning from a log."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy as sp

from workbench.errors import InputError
from workbench.model.expressions import exact_number
from workbench.model.names import listing, name_of
from workbench.model.plant import Plant
from workbench.model.problem import Problem
from workbench.model.time_base import time_base

NEEDS_LOG = "The problem has no equations. Learn from a log with `workbench verify --data`, or declare a wb.Plant."


class UnmodelledProblem:
    """States, inputs and a domain, with no dynamics. Only `verify` with `data` takes it, and it can prove nothing.

    Args:
        domain: state -> (low, high). Its keys are the states.
        cost: as for Problem. Default: the squares of the inputs, and of the states as shares of their range from rest.

    The other arguments are those of Plant and Problem. `frame` is the same declaration on stand-in dynamics, which
    checks it and gives the unit coordinates.
    """

    def __init__(
        self,
        *,
        domain: Mapping[Any, Any],
        inputs: Sequence[Any],
        cost: Any = None,
        dt: float | None = None,
        equilibrium: Mapping[Any, Any] | None = None,
        input_limits: Mapping[Any, Any] | None = None,
        value_basis: Sequence[Any] | None = None,
        policy_basis: Sequence[Any] | None = None,
    ) -> None:
        if not (isinstance(domain, Mapping) and domain and all(map(name_of, domain))):
            raise InputError("domain must be a dict from each state's sympy symbol to its range, such as {x: (-1, 1)}.")
        given = (
            {name_of(key) or key: value for key, value in equilibrium.items()}
            if isinstance(equilibrium, Mapping)
            else {}
        )
        rest = [exact_number(given.get(name_of(x), 0), f"The resting value of {x}") for x in domain]
        plant = Plant(
            {x: time_base(dt).still(x) + value - x for x, value in zip(domain, rest)},
            inputs,
            domain=domain,
            dt=dt,
            equilibrium=equilibrium,
            input_limits=input_limits,
        )
        states = (((x - at) / max(at - low, high - at)) ** 2 for x, at, (low, high) in zip(plant.x, rest, plant.domain))
        cost = sp.Add(*states, *((u - at) ** 2 for u, at in zip(plant.u, plant.u_rest))) if cost is None else cost
        self.frame = Problem(plant, cost, value_basis=value_basis, policy_basis=policy_basis)

    def __repr__(self) -> str:
        return f"UnmodelledProblem(states=[{listing(self.frame.plant.x)}], inputs=[{listing(self.frame.plant.u)}])"
