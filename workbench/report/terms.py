"""The terms of a sum, largest first. A term's size is its largest absolute value at sample points of the domain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.model import Plant
from workbench.model.expressions import parts, substitute
from workbench.model.names import name_of
from workbench.numerics.boxes import spread

_POINTS = 64
_ALWAYS_SHOWN = 14  # terms: about two lines
_MOST_SHOWN = 60
_FEWEST_OMITTED = 4  # fewer take no more room than saying that they are left out
_NEGLIGIBLE = 0.01  # of the largest term, for all that are left out together


@dataclass(frozen=True)
class Terms:
    """The `shown` terms, and how many are `omitted`. Those add up to at most `share` of the largest, at the samples."""

    shown: list[sp.Expr]
    omitted: int = 0
    share: float = 0.0


def with_plain_symbols(expression: sp.Basic) -> sp.Basic:
    """With q in place of q(t), and q_dot in place of its derivative."""
    timed = [part for part in parts(expression) if not part.is_Symbol and name_of(part)]
    return substitute(expression, {part: sp.Symbol(name_of(part)) for part in timed}) if timed else expression


class Sizes:
    """A state ranges over its domain, an input over its limits, and a symbol that the plant lacks from -1 to 1."""

    def __init__(self, plant: Plant | None = None) -> None:
        self._ranges: dict[str, tuple[float, float]] = {}
        if plant:
            self._ranges |= {p.name: (float(value),) * 2 for p, value in plant.parameters.items()}
            self._ranges |= {x.name: (float(low), float(high)) for x, (low, high) in zip(plant.x, plant.domain)}
            for u, rest, limits in zip(plant.u, plant.u_rest, plant.input_limits):
                low, high = (end if end.is_finite else rest + side for end, side in zip(limits, (-1, 1)))
                self._ranges[u.name] = float(low), float(high)

    def terms(self, total: sp.Expr) -> Terms:
        """A short sum stays whole, and a long one loses only terms that are small together. A constant comes last."""
        constants = [term for term in total.args if not term.free_symbols]
        terms = sorted((term for term in total.args if term.free_symbols), key=sp.default_sort_key)
        if len(terms) < 2:
            return Terms(terms + constants)
        values = self._values(terms)
        order = np.argsort(-abs(values).max(0).astype(np.float32), kind="stable")  # rounding must not break a tie
        # A term in a state that is far from zero is large, and only its change across the domain is a fair measure.
        scale = min(abs(values).max(), np.ptp(values, axis=0).max()) or 1
        left_out = abs(np.cumsum(values[:, order[::-1]], axis=1)).max(0)[::-1] / scale
        count = _ALWAYS_SHOWN
        while count < min(len(terms), _MOST_SHOWN) and left_out[count] > _NEGLIGIBLE:
            count += 1
        if len(terms) - count < _FEWEST_OMITTED:
            return Terms([terms[k] for k in order] + constants)
        return Terms([terms[k] for k in order[:count]] + constants, len(terms) - count, float(left_out[count]))

    def _values(self, terms: Sequence[sp.Expr]) -> np.ndarray:
        """Of shape (points, terms), with zero where a term has no value."""
        from workbench.codegen import Law

        symbols = sorted({part for term in terms for part in parts(term) if part.is_Symbol}, key=str)
        low, high = np.array([self._ranges.get(symbol.name, (-1, 1)) for symbol in symbols]).T
        try:
            values = Law.of(symbols, terms)(spread(low, high, _POINTS))
        except (KeyError, TypeError):  # a function that only a derivation has, so the terms keep their order
            return np.ones((1, len(terms)))
        return np.nan_to_num(values, nan=0, posinf=0, neginf=0)
