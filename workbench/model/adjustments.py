"""What may be moved to make a typed model exact, how far, and the record of each move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import sympy as sp

# The most that any adjustment may move a state, as a share of that state's half-range.
ALLOWANCE = 0.01
_FOUR_DIGITS = 1e-3  # twice the rounding of a number that is typed to four digits
_TYPED_AS_ZERO = 1e-4  # of a state's half-range

Kind = Literal["equilibrium", "cost centre", "cost slope", "cost offset", "policy", "initial policy"]


@dataclass(frozen=True)
class Adjustment:
    """A number that was declared, and the one that is used in its place.

    Attributes:
        kind: the equilibrium, the point where the cost is least, the cost's slope or value there, or what a policy
            gives at the equilibrium.
        symbol: the name of the state or input, and "" for the cost's value.
    """

    kind: Kind
    symbol: str
    declared: float
    used: float


def moves(
    kind: Kind, symbols: Sequence[sp.Symbol], declared: Sequence[sp.Expr], used: Sequence[sp.Expr]
) -> Iterator[Adjustment]:
    """An adjustment for each symbol whose two values differ."""
    for symbol, before, after in zip(symbols, map(float, declared), map(float, used)):
        if before != after:
            yield Adjustment(kind, symbol.name, before, after)


def typing_error(point: Sequence[sp.Expr], half_widths: np.ndarray, times: float = 1) -> np.ndarray:
    """How far a point typed to four digits may be from the one meant, `times` over. States come before inputs.

    For a state it is never more than the allowance, since four digits of a large value can span the whole domain.
    """
    error = times * _FOUR_DIGITS * abs(np.array(point, float))
    states = len(half_widths)
    error[:states] = np.minimum(error[:states] + times * _TYPED_AS_ZERO * half_widths, ALLOWANCE * half_widths)
    return error
