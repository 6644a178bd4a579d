"""Dense polynomials: the monomials up to a degree, and the index tables that multiply and recentre them."""

import math
from functools import cache, cached_property

import numpy as np


class Monomials:
    """All monomials in some variables up to a degree, lowest degree first, so a lower degree is a prefix."""

    def __init__(self, variables: int, degree: int) -> None:
        self.variables, self.degree = variables, degree
        self.starts = [0, *(math.comb(variables + d, d) for d in range(degree + 1))]
        self.size = self.starts[-1]
        self.exponents = np.zeros((self.size, variables), np.int64)
        self.parent, self.last = np.zeros(self.size, np.intp), np.zeros(self.size, np.intp)
        self._runs: list[tuple[slice, slice, int]] = []
        start = 1
        for d in range(1, degree + 1):
            for k in range(variables):
                count = math.comb(k + d - 1, k)
                rows, parents = slice(start, start + count), slice(self.starts[d - 1], self.starts[d - 1] + count)
                self.exponents[rows] = self.exponents[parents]
                self.exponents[rows, k] += 1
                self.parent[rows], self.last[rows] = np.arange(parents.start, parents.stop), k
                self._runs.append((rows, parents, k))
                start += count
        self.degrees = self.exponents.sum(1)
        span = range(variables + degree + 1)
        self._pascal = np.array([[math.comb(a, b) for b in span] for a in span], float)

    def rows(self, degree: int) -> slice:
        """Where the monomials of one degree stand."""
        return slice(self.starts[degree], self.starts[degree + 1])

    def index(self, exponents: np.ndarray) -> np.ndarray:
        """The rows of monomials, given as exponents along the last axis."""
        totals, k = np.cumsum(exponents, -1), np.arange(self.variables)
        above = self._pascal[totals[..., :-1] + k[:-1], k[1:]].sum(-1)
        return np.asarray(np.array(self.starts)[totals[..., -1] + 1] - 1 - above, np.intp)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Values of shape (monomials, lanes) at points of shape (variables, lanes)."""
        values = np.empty((self.size, points.shape[1]))
        values[0] = 1
        for rows, parents, k in self._runs:
            np.multiply(values[parents], points[k], out=values[rows])
        return values

    @cached_property
    def products(self) -> list[np.ndarray]:
        """For each degree, the row of (a monomial of that degree) times (a monomial), as far as the top degree."""
        return [self.index(left + right) for left, right in map(self._factors, range(self.degree + 1))]

    @cached_property
    def binomials(self) -> list[np.ndarray]:
        """Beside `products`: the coefficient of y^left c^right in (y + c)^(left + right)."""
        pairs = map(self._factors, range(self.degree + 1))
        return [self._pascal[left + right, left].prod(-1) for left, right in pairs]

    def _factors(self, degree: int) -> tuple[np.ndarray, np.ndarray]:
        return self.exponents[self.rows(degree), None], self.exponents[None, : self.starts[self.degree - degree + 1]]


class Substitution:
    """Rewrites polynomials p(z) as p(matrix y), one degree at a time."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self._blocks = matrix, [np.ones((1, 1))]

    def blocks(self, basis: Monomials) -> list[np.ndarray]:
        """For each degree, the matrix that takes the coefficients in z to those in y."""
        for d in range(len(self._blocks), basis.degree + 1):
            rows, below = basis.rows(d), basis.rows(d - 1)
            parents, factors = self._blocks[-1][:, basis.parent[rows] - below.start], self.matrix[basis.last[rows]]
            block = np.zeros((rows.stop - rows.start,) * 2)
            for k in range(basis.variables):
                block[basis.products[1][k, below] - rows.start] += parents * factors[:, k]
            self._blocks.append(block)
        return self._blocks[: basis.degree + 1]


@cache
def monomials(variables: int, degree: int) -> Monomials:
    """The shared tables for one size."""
    return Monomials(variables, degree)


def multinomial(exponents: np.ndarray) -> np.ndarray:
    """In how many orders the factors of each monomial can be written."""
    factorials = np.array([math.factorial(k) for k in range(exponents.sum(-1).max() + 1)], float)
    return np.asarray(factorials[exponents.sum(-1)] / factorials[exponents].prod(-1))
