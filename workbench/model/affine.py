"""Split rates into f(x) + g(x) u, keeping the form that the user wrote and the parts that it shares."""

from collections.abc import Sequence

import sympy as sp

from workbench.model.expressions import FEW_TERMS, dependents, expanded_terms, parts


class NotAffine(Exception):
    """Carries the offending term."""


def affine_form(rates: Sequence[sp.Expr], inputs: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """The rates in a form that `split` takes. It raises NotAffine if there is none."""
    if _offending_term(rates, inputs) is None:
        return list(rates)
    forms = []
    for rate in rates:
        term = _offending_term([rate], inputs)
        if term is not None and expanded_terms(rate) <= FEW_TERMS:  # the higher powers may cancel
            rate = sp.expand(rate)
        if term is not None and _offending_term([rate], inputs) is not None:
            raise NotAffine(term)
        forms.append(rate)
    return forms


def _offending_term(rates: Sequence[sp.Expr], inputs: Sequence[sp.Symbol]) -> sp.Expr | None:
    """The smallest part that, as written, is not affine in the inputs."""
    driven = dependents(rates, inputs)
    for part in parts(*rates):
        is_multiple = part.is_Mul and sum(factor in driven for factor in part.args) == 1
        if part in driven and not (is_multiple or isinstance(part, sp.Symbol | sp.Add | sp.Piecewise | sp.Tuple)):
            return part
    return None


def split(rates: Sequence[sp.Expr], inputs: Sequence[sp.Symbol]) -> sp.ImmutableMatrix:
    """[f g], from rates in `affine_form`."""
    driven = dependents(rates, inputs)
    rows: dict[sp.Basic, list[sp.Expr]] = {u: [sp.S.Zero, *row] for u, row in zip(inputs, sp.eye(len(inputs)).tolist())}

    def row(term: sp.Expr) -> list[sp.Expr]:
        return rows[term] if term in driven else [term, *[sp.S.Zero] * len(inputs)]

    for part in parts(*rates):
        if part not in driven:
            continue
        if part.is_Add:
            rows[part] = [sp.Add(*column) for column in zip(*map(row, part.args))]
        elif part.is_Mul:
            (varying,) = (factor for factor in part.args if factor in driven)
            constant = sp.Mul(*(factor for factor in part.args if factor not in driven))
            rows[part] = [entry if entry == 0 else constant * entry for entry in rows[varying]]
        elif isinstance(part, sp.Piecewise):
            branches, conditions = zip(*part.args)
            rows[part] = [sp.Piecewise(*zip(column, conditions)) for column in zip(*map(row, branches))]
    return sp.ImmutableMatrix([row(rate) for rate in rates])
