"""The monomials up to a degree, and the index tables that multiply, recentre and rotate dense polynomials."""

import math
from functools import cache, cached_property

import numpy as np


class Monomials:
    """All monomials in graded lexicographic order: 1, x, y, x^2, x y, y^2, ... So a lower degree is a prefix.

    Attributes:
        exponents: a row for each monomial, with the power of every variable: x0 x2 x2 is (1, 0, 2).
        degrees: the total degree of each.
        starts: the row at which each degree begins, and last the number of rows, which is `size`.
        parent, variable: each monomial but 1 is the monomial in row `parent` times that variable.
    """

    def __init__(self, variables: int, degree: int) -> None:
        self.variables = variables
        self.degree = degree
        self.starts = [0, *(math.comb(variables + d, d) for d in range(degree + 1))]
        self.size = self.starts[-1]
        self.exponents = np.zeros((self.size, variables), np.int64)
        self.parent = np.zeros(self.size, np.intp)
        self.variable = np.zeros(self.size, np.intp)
        self._runs: list[tuple[slice, slice, int]] = []
        start = 1
        for d in range(1, degree + 1):
            for k in range(variables):
                # x_k multiplies the monomials of degree d - 1 in the variables from k on, which end that degree.
                count = math.comb(variables - k + d - 2, d - 1)
                rows = slice(start, start + count)
                parents = slice(self.starts[d] - count, self.starts[d])
                self.exponents[rows] = self.exponents[parents]
                self.exponents[rows, k] += 1
                self.parent[rows] = np.arange(parents.start, parents.stop)
                self.variable[rows] = k
                self._runs.append((rows, parents, k))
                start += count
        self.exponents.flags.writeable = False  # the table is shared
        self.degrees = self.exponents.sum(1)

    @cached_property
    def factors(self) -> list[tuple[int, ...]]:
        """Each monomial as the rising indices of its factors: x0 x2 x2 is (0, 2, 2)."""
        factors: list[tuple[int, ...]] = [()]
        for parent, variable in zip(self.parent[1:].tolist(), self.variable[1:].tolist()):
            factors.append((variable, *factors[parent]))
        return factors

    @cached_property
    def _pascal(self) -> np.ndarray:
        span = range(self.variables + self.degree + 1)
        return np.array([[math.comb(a, b) for b in span] for a in span], float)

    def rows(self, degree: int) -> slice:
        """Where the monomials of one degree stand."""
        return slice(self.starts[degree], self.starts[degree + 1])

    def index(self, exponents: np.ndarray) -> np.ndarray:
        """The rows of monomials, given as exponents along the last axis.

        With t_k the degree in the last k variables, the row is the sum over k of C(t_k + k - 1, k).
        """
        tails = np.cumsum(exponents[..., ::-1], -1)
        k = np.arange(1, self.variables + 1)
        return np.asarray(self._pascal[tails + k - 1, k].sum(-1), np.intp)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Values of shape (monomials, ...) at real or complex points of shape (variables, ...)."""
        values = np.empty((self.size, *points.shape[1:]), np.result_type(points, float))
        values[0] = 1
        for rows, parents, k in self._runs:
            np.multiply(values[parents], points[k], out=values[rows])
        return values

    @cached_property
    def products(self) -> list[np.ndarray]:
        """For each degree, the row of (a monomial of that degree) times (a monomial), as far as the top degree."""
        return [self.index(left + right) for left, right in map(self._pairs, range(self.degree + 1))]

    @cached_property
    def binomials(self) -> list[np.ndarray]:
        """Beside `products`: the coefficient of y^left c^right in (y + c)^(left + right)."""
        pairs = map(self._pairs, range(self.degree + 1))
        return [self._pascal[left + right, left].prod(-1) for left, right in pairs]

    def _pairs(self, degree: int) -> tuple[np.ndarray, np.ndarray]:
        left = self.exponents[self.rows(degree), None]
        right = self.exponents[None, : self.starts[self.degree - degree + 1]]
        return left, right


class Substitution:
    """Rewrites polynomials p(z) as p(matrix y), one degree at a time."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        self._blocks = [np.ones((1, 1))]

    def blocks(self, basis: Monomials) -> list[np.ndarray]:
        """For each degree, the matrix that takes the coefficients in z to those in y."""
        blocks = list(self._blocks)  # a copy, since several threads may ask at once
        for d in range(len(blocks), basis.degree + 1):
            rows = basis.rows(d)
            below = basis.rows(d - 1)
            parents = blocks[-1][:, basis.parent[rows] - below.start]
            factors = self.matrix[basis.variable[rows]]
            block = np.zeros((rows.stop - rows.start,) * 2)
            for k in range(basis.variables):
                block[basis.products[1][k, below] - rows.start] += parents * factors[:, k]
            blocks.append(block)
        self._blocks = blocks
        return blocks[: basis.degree + 1]


@cache
def monomials(variables: int, degree: int) -> Monomials:
    """The shared table for one size."""
    return Monomials(variables, degree)


def multinomial(exponents: np.ndarray) -> np.ndarray:
    """In how many orders the factors of each monomial can be written."""
    degrees = exponents.sum(-1)
    factorials = np.array([math.factorial(k) for k in range(degrees.max() + 1)], float)
    return np.asarray(factorials[degrees] / factorials[exponents].prod(-1))
