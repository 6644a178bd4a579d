"""Converse HJB: start from the value function V, and build a continuous problem for which it is optimal.

Each form solves S + grad V . f - grad V' g R^-1 g' grad V / 4 = 0 for something other than V.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, whole
from workbench.model import Plant, Problem
from workbench.model.expressions import exact, exact_matrix, gradient
from workbench.model.limits import MAX_INPUTS, MAX_STATES
from workbench.symbolic.hjb import check_solution


def converse_plant(
    value: Any,
    gain: Any,
    *,
    inputs: Sequence[Any],
    domain: Mapping[Any, Any],
    input_weight: Any = None,
    skew: Any = None,
    damping: Any = None,
    initial_policy: Mapping[Any, Any] | None = None,
) -> Problem:
    """Given V and g, set f = (J - D) grad V + g R^-1 g' grad V / 4 and S = grad V' D grad V.

    Args:
        value: V, positive definite about the origin.
        gain: g, with a row for each state of `domain` and a column for each input.
        input_weight: R. Default: the identity.
        skew: J, any skew-symmetric matrix of the states. Default: zero.
        damping: D, any positive definite matrix of the states. Default: the identity.
    """
    states = list(domain)
    n = len(states)
    value = exact(value, "value")
    gain = exact_matrix(gain, "gain", n, len(inputs))
    weight = _weight(input_weight, len(inputs))
    skew = exact_matrix(sp.zeros(n) if skew is None else skew, "skew", n, n)
    damping = exact_matrix(sp.eye(n) if damping is None else damping, "damping", n, n)
    if not (skew + skew.T).expand().is_zero_matrix:
        raise InputError("skew must equal minus its own transpose. Pass A - A.T for any square matrix A.")
    slopes = gradient(value, states)
    u = sp.Matrix(inputs)
    rates = (skew - damping) @ slopes + gain @ (weight.inv() @ (gain.T @ slopes) / 4 + u)
    plant = Plant(dict(zip(states, rates)), inputs, domain=domain)
    return _checked(plant, slopes.dot(damping @ slopes) + u.dot(weight @ u), value, initial_policy)


def converse_entry(
    value: Any,
    dynamics: Mapping[Any, Any],
    unknown: sp.Symbol,
    *,
    inputs: Sequence[Any],
    domain: Mapping[Any, Any],
    cost: Any,
    initial_policy: Mapping[Any, Any] | None = None,
) -> Problem:
    """Given V, the cost, and dynamics in which the symbol `unknown` stands for one entry of f, solve for that entry."""
    states = list(dynamics)
    value = exact(value, "value")
    cost = exact(cost, "cost")
    rates = exact_matrix(list(dynamics.values()), "dynamics", len(states), 1)
    idle = dict.fromkeys(inputs, 0)
    slopes = gradient(value, states)
    weight = _weight(sp.hessian(cost, inputs) / 2, len(inputs))
    if rates.jacobian(inputs).has(*inputs):
        raise InputError("converse_entry needs dynamics that are affine in the inputs. Write them as f + g u.")
    pull = rates.jacobian(inputs).T @ slopes + gradient(cost, inputs).subs(idle)  # the last is any cross term
    equation = (cost + slopes.dot(rates)).subs(idle) - pull.dot(weight.inv() @ pull) / 4
    divisor = equation.diff(unknown)
    if divisor == 0 or divisor.has(unknown):
        raise InputError(f"{unknown} must be added to the rate of a state that the value depends on, as in x: f + u.")
    entry = sp.cancel(-equation.subs(unknown, 0) / divisor)
    try:
        plant = Plant(dict(zip(states, rates.subs(unknown, entry))), inputs, domain=domain)
    except InputError as error:
        raise InputError(
            f"The HJB equation gives {unknown} = {entry}, after a division by {divisor}. The other terms must cancel "
            f"wherever that is zero. {error}"
        ) from None
    return _checked(plant, cost, value, initial_policy)


def converse_cost(
    value: Any, plant: Plant, *, input_weight: Any = None, initial_policy: Mapping[Any, Any] | None = None
) -> Problem:
    """Given V and the plant, set S = grad V' g R^-1 g' grad V / 4 - grad V . f, which must not be negative."""
    if not isinstance(plant, Plant) or plant.dt or any(end.is_finite for ends in plant.input_limits for end in ends):
        raise InputError("converse_cost needs a continuous Plant without input limits as its second argument.")
    plant.require_affine("converse_cost")
    value = plant.adopt(value, "value")
    weight = _weight(input_weight, len(plant.u))
    rest = sp.Matrix(plant.u_rest)
    slopes = gradient(value, plant.x)
    effort = sp.Matrix(plant.u) - rest
    pull = plant.g.T @ slopes
    drift = plant.f + plant.g @ rest - sp.Matrix(plant.residual)
    state_cost = sp.expand(plant.nominal(pull.dot(weight.inv() @ pull) / 4 - slopes.dot(drift)))
    try:
        return _checked(plant, state_cost + effort.dot(weight @ effort), value, initial_policy)
    except InputError as error:
        raise InputError(f"The HJB equation gives the state cost {state_cost}. {error}") from None


def random_problem(states: int, inputs: int = 1, *, seed: int = 0, degree: int = 2, linear: bool = False) -> Problem:
    """A problem on the unit box with a known `exact_value`, a full R, and a poor but stabilising initial policy.

    Args:
        states, inputs: how many. They are named x1, x2, ... and u1, u2, ...
        degree: the even degree of the value, a convex polynomial.
        linear: make the plant linear and the cost quadratic. Otherwise g and J vary with the state.
    """
    n = whole(states, "states", 1, MAX_STATES)
    m = whole(inputs, "inputs", 1, MAX_INPUTS)
    if whole(degree, "degree", 2, 2 if linear else 8) % 2:
        raise InputError(f"degree must be even for the value to be positive, and it is {degree}.")
    rng = np.random.default_rng(whole(seed, "seed", 0, 2**63))
    x = sp.Matrix(sp.symbols(f"x1:{n + 1}"))
    u = sp.symbols(f"u1:{m + 1}")

    def entries(rows: int, columns: int) -> sp.Matrix:
        return sp.Matrix(rng.choice([-4, -3, -2, -1, 1, 2, 3, 4], (rows, columns))) / 4

    def definite(size: int) -> sp.Matrix:
        upper = entries(size, size).upper_triangular(1) / 2 ** int(np.ceil(np.log2(size)))
        return upper + upper.T + sp.diag(*(1 + abs(entry) for entry in entries(size, 1)))

    value = sp.expand(x.dot(definite(n) @ x) / 2)
    value += sum(abs(c) * s**k / k for k in range(4, degree + 1, 2) for c, s in zip(entries(n, 1), x))
    gain = entries(n, m)
    turning = entries(n, n).upper_triangular(1)
    weight = definite(m)
    if not linear:
        for column in range(m):
            gain[int(rng.integers(n)), column] += sp.sin(x[int(rng.integers(n))]) / 2
        turning[0, n - 1] += x[int(rng.integers(n))] / 2
    # Any added positive definite gain on g' grad V keeps V decreasing, so this policy stabilises everywhere.
    policy = -(weight.inv() + definite(m)) @ (gain.T @ gradient(value, x)) / 2
    return converse_plant(
        value,
        gain,
        inputs=u,
        domain=dict.fromkeys(x, (-1, 1)),
        input_weight=weight,
        skew=turning - turning.T,
        damping=sp.diag(*(abs(entry) / 2 + sp.Rational(1, 4) for entry in entries(n, 1))),
        initial_policy=dict(zip(u, policy)),
    )


def _weight(entries: Any, size: int) -> sp.Matrix:
    weight = exact_matrix(sp.eye(size) if entries is None else entries, "input_weight", size, size)
    if weight.free_symbols or not weight.is_symmetric() or not weight.is_positive_definite:
        raise InputError(f"The input weight must be constant, symmetric and positive definite: R = {weight.tolist()}.")
    return weight


def _checked(plant: Plant, cost: sp.Expr, value: sp.Expr, initial_policy: Mapping[Any, Any] | None) -> Problem:
    problem = Problem(plant, cost, exact_value=value, initial_policy=initial_policy)
    if not (check := check_solution(problem)):
        raise InputError(f"The value is not optimal for the result. {check.reason} Choose a positive definite value.")
    return problem
