"""Split a rate into f(x) + g(x) u, keeping the form that the user wrote."""

from collections.abc import Sequence

import sympy as sp

from workbench.errors import InputError
from workbench.model.text import text


class _NotAffine(Exception):
    """Carries the offending term."""


def split(rate: sp.Expr, inputs: Sequence[sp.Symbol], what: str) -> list[sp.Expr]:
    """The entry of f, then the row of g."""
    try:
        return _coefficients(rate, inputs)
    except _NotAffine as first:
        try:
            return _coefficients(sp.expand(rate), inputs)
        except _NotAffine:
            raise InputError(
                f"{what} is not affine in the inputs, because of the term {text(first.args[0], 6)}. Make that term the "
                "input, or make the input a state whose rate is a new input. Saturation goes in input_limits."
            ) from None


def _coefficients(term: sp.Expr, inputs: Sequence[sp.Symbol]) -> list[sp.Expr]:
    if not inputs or not term.has(*inputs):
        return [term, *[sp.S.Zero] * len(inputs)]
    if term.is_Symbol:
        return [sp.S.Zero, *(sp.Integer(int(term == u)) for u in inputs)]
    if term.is_Add:
        return [sp.Add(*column) for column in zip(*(_coefficients(part, inputs) for part in term.args))]
    if term.is_Mul:
        constant, varying = term.as_independent(*inputs, as_Add=False)
        if not varying.is_Mul:
            return [constant * entry for entry in _coefficients(varying, inputs)]
    if isinstance(term, sp.Piecewise) and not any(condition.has(*inputs) for _, condition in term.args):
        rows = [_coefficients(branch, inputs) for branch, _ in term.args]
        return [sp.Piecewise(*zip(column, (condition for _, condition in term.args))) for column in zip(*rows)]
    raise _NotAffine(term)
