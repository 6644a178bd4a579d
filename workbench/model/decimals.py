"""Learned functions as users get them in Python, where sympy would print each weight as a huge fraction."""

import sympy as sp

from workbench.model.expressions import decimal, parts, substitute

_PLAIN_FRACTION = 1000  # numerator times denominator: 3/10 and 25/4 read well enough as they are


def with_decimals(expression: sp.Expr) -> sp.Expr:
    """With a Float for each long fraction that is a float's shortest decimal, so that reading it back is exact.

    sympy does arithmetic on Floats that meet, as in tanh(0.123). Where that would round, the fractions stay.
    """
    nodes = parts(expression)
    floats = {
        node: sp.Float(float(node))
        for node in nodes
        if node.is_Rational and node.q > 1 and abs(node.p) * node.q > _PLAIN_FRACTION and decimal(node) == node
    }
    constants = {node: node for node in nodes if (node.is_Function or node.is_Pow) and node.is_number}
    shown = substitute(expression, floats | constants)
    read_back = substitute(shown, {node: decimal(node) for node in parts(shown) if node.is_Float})
    return shown if read_back == expression else expression
