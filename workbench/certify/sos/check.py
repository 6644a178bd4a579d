"""The exact check of a certificate. A proof rests on this module, and on nothing that a solver reports."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import sympy as sp

from workbench.certify.sos.polynomials import Monomial, Polynomial
from workbench.certify.sos.template import Block, Template

_UNIT = 2**52  # factors are rounded to multiples of its inverse


def holds(template: Template, factors: Sequence[np.ndarray]) -> bool:
    """Whether the target is positive wherever the multipliers' weights are nonnegative, except perhaps at the origin.

    Each block's factor L is rounded to rationals, so `|L'm|^2` is a sum of squares whatever L is. The remainder
    `target - sum(weight |L'm|^2)` is formed exactly, and must be `m'Dm` for a strictly diagonally dominant D,
    where m gathers the monomials of `template.squares` and is zero at most at the origin.
    """
    if not all(np.isfinite(factor * _UNIT).all() for factor in factors):
        return False
    remainder = template.target
    for block, factor in zip(template.blocks, factors, strict=True):
        remainder = remainder - block.weight * _sum_of_squares(block, factor)
    monomials = np.vstack([block.monomials for block in template.squares])
    # A pure power of each variable, which the constant monomial counts as, keeps m from vanishing elsewhere.
    covers_axes = (monomials == monomials.sum(1, keepdims=True)).any(0).all()
    return bool(covers_axes) and _is_dominant(remainder, template.squares)


def _products(block: Block) -> list[Monomial]:
    """The exponents of m m', row by row."""
    sums = block.monomials[:, None] + block.monomials[None]
    return list(map(tuple, sums.reshape(-1, sums.shape[-1]).tolist()))


def _sum_of_squares(block: Block, factor: np.ndarray) -> Polynomial:
    whole = np.frompyfunc(int, 1, 1)(factor * _UNIT)
    terms: dict[Monomial, int] = defaultdict(int)
    for monomial, entry in zip(_products(block), (whole @ whole.T).flat, strict=True):
        terms[monomial] += entry
    return block.weight.ring.from_dict({m: sp.QQ(entry, _UNIT**2) for m, entry in terms.items()})


def _is_dominant(remainder: Polynomial, squares: Sequence[Block]) -> bool:
    """Whether each square's coefficient outweighs the cross terms charged to it by `|ab| <= (a^2 + b^2) / 2`."""
    slack: dict[Monomial, sp.Rational] = {}
    charged_to: dict[Monomial, tuple[Monomial, ...]] = {}
    for block in squares:
        diagonal = list(map(tuple, (2 * block.monomials).tolist()))
        slack |= {square: remainder.get(square, sp.QQ.zero) for square in diagonal}
        charged_to |= zip(_products(block), itertools.product(diagonal, repeat=2))
    for monomial, coefficient in remainder.items():
        if monomial not in charged_to:
            return False
        if monomial not in slack:
            for square in charged_to[monomial]:
                slack[square] -= abs(coefficient) / 2
    return all(left > 0 for left in slack.values())
