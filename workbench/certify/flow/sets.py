"""Many sets at once. Each is a Taylor model of second order, whose remainder is an ellipsoid.

    z = polynomial(s) + e,   every |s_i| <= 1,   a'e <= sqrt(a' E a) for every direction a

The shares s say where a run started in its box and which values its parameters have. An ellipsoid maps exactly under a
linear map, so errors do not wrap as boxes would. The first axis of every array runs over the sets.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

SLACK = 2.0**-40  # the relative error of any sum of up to 8000 products, in any order, fused or not
ROOT_SLACK = 2.0**-20  # what that error becomes under a square root
FLOOR = 1e-60  # added to every error, far above where its square would underflow


class Basis:
    """The monomials 1, s_i and s_i s_j, as the products y_i y_j with i <= j of y = (1, s).

    Each lies within `spread` of `mean`, which halves the bound on a square.
    """

    def __init__(self, shares: int) -> None:
        self.shares = shares
        self.left, self.right = np.triu_indices(shares + 1)
        self.size = len(self.left)
        self.linear = slice(1, shares + 1)
        is_square = self.left == self.right
        self.mean = np.where(is_square, 0.5, 0.0)
        self.spread = 1 - self.mean
        self.mean[0] = 1.0
        self.spread[0] = 0.0
        self.quadratic_spread = np.where(self.left > 0, self.spread, 0.0)
        self.is_square = is_square

    def collect(self, products: np.ndarray) -> np.ndarray:
        """The coefficients of y' products y."""
        both = products[..., self.left, self.right] + products[..., self.right, self.left]
        return np.asarray(both * np.where(self.is_square, 0.5, 1.0))

    def magnitude(self, terms: np.ndarray) -> np.ndarray:
        """A bound on the size of polynomials."""
        return np.asarray(abs(terms @ self.mean) + abs(terms) @ self.spread)


basis_of = cache(Basis)


@dataclass(frozen=True)
class Sets:
    """`terms` (sets, variables, monomials) and `errors` E (sets, states, states).

    The variables are the states and then the constants, such as parameters, which have no error.
    """

    basis: Basis
    terms: np.ndarray
    errors: np.ndarray

    @property
    def states(self) -> int:
        return self.errors.shape[-1]

    @property
    def centre(self) -> np.ndarray:
        return np.asarray(self.terms @ self.basis.mean)

    @property
    def radius(self) -> np.ndarray:
        """How far each state is from the centre at most, but for rounding."""
        return np.asarray(abs(self.terms[:, : self.states]) @ self.basis.spread + half_widths(self.errors))

    def __getitem__(self, index: np.ndarray) -> Sets:
        return Sets(self.basis, self.terms[index], self.errors[index])


def transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its own vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def diagonal(matrices: np.ndarray) -> np.ndarray:
    """The diagonals, as a view that can be written to."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def half_widths(ellipsoids: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(diagonal(ellipsoids)))


def support(directions: np.ndarray, ellipsoids: np.ndarray) -> np.ndarray:
    """sqrt(a' E a) for each row a. Rounding leaves it short by at most ROOT_SLACK |a| . half_widths(E)."""
    return np.asarray(np.sqrt(abs(np.einsum("...ij,...ij->...i", directions @ ellipsoids, directions))))


def image(matrices: np.ndarray, ellipsoids: np.ndarray) -> np.ndarray:
    """Ellipsoids that hold M E M'."""
    mapped = matrices @ ellipsoids @ transposed(matrices)
    return _padded(mapped, times(abs(matrices), half_widths(ellipsoids)) ** 2)


def around(generators: np.ndarray, box: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Ellipsoids that hold every sum of the columns g_k, each times a number in [-1, 1], plus a box of half-widths.

    By Cauchy and Schwarz, (sum w_k) (sum g_k g_k' / w_k) does so for any positive weights. The lengths of the
    generators in the metric P make trace(P E) least.
    """
    lengths = np.sqrt(abs(np.einsum("...ik,...ik->...k", metric @ generators, generators))) + FLOOR
    side_lengths = box * np.sqrt(np.diag(metric)) + FLOOR
    ellipsoids = (generators / lengths[:, None]) @ transposed(generators)
    diagonal(ellipsoids)[...] += box**2 / side_lengths
    ellipsoids *= ((lengths.sum(1) + side_lengths.sum(1)) * (1 + SLACK))[:, None, None]
    return _padded(ellipsoids, diagonal(ellipsoids).copy(), generators.shape[-1])


def length(ellipsoids: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """sqrt(trace(P E)), which no point of the ellipsoid exceeds in the norm of P."""
    return np.asarray(np.sqrt(abs(ellipsoids.reshape(len(ellipsoids), -1) @ metric.ravel())))


def summed(first: np.ndarray, second: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Ellipsoids that hold every sum of a point of the first and one of the second, by the rule of `around`."""
    ratio = ((length(second, metric) + FLOOR) / (length(first, metric) + FLOOR))[:, None, None]
    total = (1 + ratio) * first + (1 + 1 / ratio) * second
    return _padded((total + transposed(total)) * (0.5 + SLACK), diagonal(total))


def _padded(ellipsoids: np.ndarray, squares: np.ndarray, summands: int = 0) -> np.ndarray:
    """Cover errors of up to r s_i s_j in the entries, where `squares` holds s^2: n r diag(s^2) outweighs them."""
    size = ellipsoids.shape[-1]
    rounding = (summands + 4 * size + 128) * 2.0**-52
    diagonal(ellipsoids)[...] += size * rounding * squares + FLOOR**2
    return ellipsoids
