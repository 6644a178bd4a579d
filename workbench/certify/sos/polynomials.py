"""Polynomials with exact rational coefficients, as elements of a sympy ring."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import sympy as sp
from sympy.polys.matrices import DomainMatrix
from sympy.polys.rings import PolyElement

Polynomial: TypeAlias = PolyElement
Monomial = tuple[int, ...]


def rational(number: float) -> sp.Rational:
    """The exact value of a float, as a ring coefficient."""
    return sp.QQ(*float(number).as_integer_ratio())


def normalised(polynomial: Polynomial) -> Polynomial:
    """A positive multiple whose largest coefficient has magnitude 1."""
    return polynomial / max(map(abs, polynomial.values())) if polynomial else polynomial


def compose(polynomial: Polynomial, images: Sequence[Polynomial]) -> Polynomial:
    """p(images), by Horner's rule in several variables."""
    ring = polynomial.ring
    total = ring.zero
    cofactors: dict[int, dict[Monomial, sp.Rational]] = defaultdict(dict)
    for monomial, coefficient in polynomial.items():
        if any(monomial):
            first = next(i for i, power in enumerate(monomial) if power)
            cofactors[first][(*monomial[:first], monomial[first] - 1, *monomial[first + 1 :])] = coefficient
        else:
            total += coefficient
    for first, cofactor in cofactors.items():
        total += images[first] * compose(ring.dtype(cofactor), images)
    return total


def stretch(polynomial: Polynomial, scales: Sequence[sp.Rational]) -> Polynomial:
    """p(s_1 x_1, ..., s_n x_n)."""
    terms = {}
    for monomial, coefficient in polynomial.items():
        for scale, power in zip(scales, monomial):
            if power:
                coefficient *= scale**power
        terms[monomial] = coefficient
    return polynomial.ring.from_dict(terms)


def quadratic_part(polynomial: Polynomial) -> DomainMatrix:
    """The symmetric P for which x'Px holds the terms of degree 2."""
    size = polynomial.ring.ngens
    rows = [[sp.QQ.zero] * size for _ in range(size)]
    for monomial, coefficient in polynomial.items():
        if sum(monomial) == 2:
            i, j = np.repeat(np.arange(size), monomial)
            rows[i][j] += coefficient / 2
            rows[j][i] += coefficient / 2
    return DomainMatrix(rows, (size, size), sp.QQ)


def is_positive_definite(matrix: DomainMatrix) -> bool:
    """Sylvester's criterion, through the pivots of an exact elimination."""
    _, upper, swaps = matrix.lu()
    return not swaps and all(pivot > 0 for pivot in upper.diagonal())
