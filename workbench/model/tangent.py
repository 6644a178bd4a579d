"""The exact value and slope of a function at the equilibrium."""

import math
from collections.abc import Mapping

import sympy as sp

from workbench.errors import InputError
from workbench.model.expressions import gradient, parts, substitute, substitute_all, undefined
from workbench.model.plant import Plant
from workbench.model.text import text


def without_tangent(plant: Plant, function: sp.Expr) -> sp.Expr:
    """A function of the states and inputs, less its value and slope at the equilibrium. Proofs rely on exactness.

    A kink is taken at its mean slope. A function whose slope cannot be found is refused.
    """
    rest = dict(zip(plant.x + plant.u, plant.x_rest + plant.u_rest))
    tangent = (slope * (symbol - value) for slope, (symbol, value) in zip(_slopes(function, rest), rest.items()))
    return function - substitute(function, rest) - sp.Add(*tangent)


def _slopes(function: sp.Expr, rest: Mapping[sp.Symbol, sp.Expr]) -> sp.Matrix:
    factor, varying = function.as_independent(*rest, as_Add=False)
    if varying.is_Add:
        return factor * sum((_slopes(term, rest) for term in varying.args), sp.zeros(len(rest), 1))
    if _order(varying, rest) > 1:
        return sp.zeros(len(rest), 1)
    # The derivative of sinc has no value at zero, where sinc agrees with 1 to first order.
    flat = {p: sp.S.One for p in parts(varying) if isinstance(p, sp.sinc) and substitute(p.args[0], rest) == 0}
    slopes = substitute_all(gradient(substitute(varying, flat), list(rest)), rest)
    if any(map(undefined, slopes)):
        raise InputError(
            f"The term {text(function, 6)} has no slope at the equilibrium, or none that can be found exactly. "
            "Multiply it out, or smooth it there."
        )
    return factor * sp.Matrix(slopes)


def _order(function: sp.Expr, rest: Mapping[sp.Symbol, sp.Expr]) -> float:
    """A power p such that the function differs from its resting value by O(distance^p). Above 1, it has no slope."""
    nodes = parts(function)
    values = dict(zip(nodes, substitute_all(nodes, rest)))
    if any(map(undefined, values.values())):
        return 0
    orders: dict[sp.Basic, float] = {}
    for node in nodes:
        least = min((orders[argument] for argument in node.args), default=1 if node in rest else math.inf)
        zeros = [argument for argument in node.args if values[argument] == 0]
        if least == math.inf:
            orders[node] = least
        elif node.is_Mul and zeros:
            orders[node] = sum(orders[factor] for factor in zeros)
        elif node.is_Pow and values[node.base].is_zero is not False:
            orders[node] = least * float(node.exp) if node.exp.is_number and node.base in zeros else 0
        elif isinstance(node, sp.sign | sp.Piecewise | sp.atan2):  # which may jump
            orders[node] = 0
        else:  # the inverse functions rise like a square root at the ends of their ranges
            orders[node] = least / 2 if isinstance(node, sp.asin | sp.acos | sp.acosh) else least
    return orders[function]
