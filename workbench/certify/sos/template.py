"""The shape of a certificate that a polynomial p is positive where every g_k is nonnegative.

The certificate is an identity `p = s_0 + sum(s_k g_k)` in which each s is a sum of squares, `m(x)' G m(x)`.
This module chooses the monomials m. No choice made here bears on soundness.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.certify.enclose.graph import degree
from workbench.certify.sos.polynomials import Monomial, Polynomial, normalised
from workbench.numerics.monomials import monomials

# Beyond these, one solve and its exact check take longer than a default budget.
MOST_MONOMIALS = 500
LARGEST_BLOCK = 170


@dataclass(frozen=True)
class Block:
    """The term `weight(x) m(x)' G m(x)`. Each row of `monomials` holds the exponents of one entry of m."""

    weight: Polynomial
    monomials: np.ndarray


@dataclass(frozen=True)
class Template:
    """`target` as a sum of `squares`, which have weight 1, and `multipliers`, which are weighted by the g_k."""

    target: Polynomial
    squares: tuple[Block, ...]
    multipliers: tuple[Block, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.squares + self.multipliers

    @property
    def sizes(self) -> list[int]:
        return [len(block.monomials) for block in self.blocks]


def fits(variables: int, total_degree: int) -> bool:
    """Whether a program for a polynomial of this degree could be within the size limit."""
    return math.comb(variables + (total_degree + 1) // 2, variables) <= MOST_MONOMIALS


def smallest_template(target: Polynomial, constraints: Sequence[Polynomial], extra: int = 0) -> Template | None:
    """The smallest program with room for every multiplier, raised by `extra` degrees in m.

    None if it is too large, or if the lowest terms of the target already rule out a certificate.
    """
    variables = target.ring.ngens
    orders = _vanishing_orders(target)
    if orders is None:
        return None
    halves = [(degree(g) + 1) // 2 for g in constraints]
    top = max((degree(target) + 1) // 2, max(orders) + max(halves, default=0)) + extra
    if not fits(variables, 2 * top):
        return None
    usable = _monomials(target, orders, top)
    parities = _span(_parity(m) for p in (target, *constraints) for m in p)

    def blocks(weight: Polynomial, half: int) -> list[Block]:
        classes = defaultdict(list)
        for monomial in usable:
            if sum(monomial) <= top - half:
                classes[_reduce(_parity(monomial), parities)].append(monomial)
        return [Block(weight, np.array(members)) for members in classes.values()]

    multipliers = [block for g, half in zip(constraints, halves) for block in blocks(normalised(g), half)]
    template = Template(normalised(target), tuple(blocks(target.ring.one, 0)), tuple(multipliers))
    return template if max(template.sizes) <= LARGEST_BLOCK else None


def _vanishing_orders(target: Polynomial) -> list[int] | None:
    """The k_i for which the target starts as a positive multiple of x_i^(2 k_i) along each axis."""
    orders = []
    for axis in range(target.ring.ngens):
        lowest = min((m for m in target if sum(m) == m[axis]), default=None)
        if lowest is None or lowest[axis] % 2 or target[lowest] < 0:
            return None
        orders.append(lowest[axis] // 2)
    return orders


def _monomials(target: Polynomial, orders: list[int], top: int) -> list[Monomial]:
    """Monomials up to degree `top` whose squares vanish at the origin no slower than the target.

    Any other would force a zero row in G, and a singular G leaves no margin for rounding.
    """
    every = list(map(tuple, monomials(len(orders), top).exponents.tolist()))
    if not any(orders):
        return every
    powers = np.array(every)
    scale = math.lcm(*orders)
    keep = powers @ (scale // np.array(orders)) >= scale
    for row in powers[~keep]:
        if target.get(tuple(2 * row), 0) > 0:
            keep |= (powers >= row).all(1)
    return list(itertools.compress(every, keep))


def _parity(monomial: Monomial) -> int:
    return sum(1 << i for i, power in enumerate(monomial) if power % 2)


def _reduce(parity: int, basis: list[int]) -> int:
    """The least parity that differs from this one by a member of the basis's span over GF(2).

    Monomials with different results are told apart by a sign symmetry of the data, so G needs no entry between them.
    """
    for vector in basis:
        parity = min(parity, parity ^ vector)
    return parity


def _span(parities: Iterable[int]) -> list[int]:
    basis: list[int] = []
    for parity in set(parities):
        if rest := _reduce(parity, basis):
            basis = sorted([*basis, rest], reverse=True)
    return basis
