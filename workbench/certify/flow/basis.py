"""The monomials of a set's shares, each of which is in [-1, 1]."""

import math
from functools import cache

import numpy as np

from workbench.numerics.monomials import monomials

# Third order leaves errors a few times smaller, which saves more pieces than its terms cost, up to about this many.
_MOST_TERMS = 120


class Basis:
    """Up to second or third order, by degree: 1, the shares s, and so on. Each is within `spread` of `mean`.

    A product is formed from each factor's linear terms, over y = (1, s), and those of its terms that are `kept`.

    Attributes:
        kept: the quadratic monomials if the order is three, and otherwise none.
        relief: how fast each monomial's spread falls as each share's range is cut.
        rest_spread: `spread` for the monomials that are neither linear nor kept, and zero for the others.
    """

    def __init__(self, shares: int) -> None:
        self.shares = shares
        order = 3 if math.comb(shares + 3, 3) <= _MOST_TERMS else 2
        self.exponents = monomials(shares, order).exponents if shares else np.zeros((1, 0), int)
        self.size = len(self.exponents)
        self.linear = slice(1, shares + 1)
        self.kept = slice(shares + 1, math.comb(shares + order - 1, order - 1))
        self.mean = np.where((self.exponents % 2 == 0).all(1), 0.5, 0.0)  # a square is in [0, 1]
        self.mean[0] = 1.0
        self.spread = 1 - self.mean
        self.rest_spread = np.where(np.arange(self.size) >= self.kept.stop, self.spread, 0.0)
        self.relief = self.spread[:, None] * self.exponents

        places = {tuple(powers): place for place, powers in enumerate(self.exponents)}
        y = self.exponents[: shares + 1]
        targets = np.array([places[tuple(left + right)] for left in y for right in self.exponents[: self.kept.stop]])
        self._order = np.argsort(targets, kind="stable")
        self._firsts = np.searchsorted(targets[self._order], np.arange(self.size))

    def collect(self, products: np.ndarray) -> np.ndarray:
        """The polynomial whose last two axes hold the coefficient of y_i times monomial j, up to the kept ones."""
        flat = products.reshape(*products.shape[:-2], -1)
        return np.asarray(np.add.reduceat(flat.take(self._order, axis=-1), self._firsts, axis=-1))

    def magnitude(self, terms: np.ndarray) -> np.ndarray:
        """A bound on the size of polynomials."""
        return np.asarray(abs(terms @ self.mean) + abs(terms) @ self.spread)


basis_of = cache(Basis)
