"""Many sets at once. Each is a Taylor model whose remainder is a zonotope plus an ellipsoid.

    z = polynomial(s) + G r + e,   every |s_i| <= 1 and |r_k| <= 1,   a'e <= sqrt(a' E a) for every direction a

The shares s say where a run started in its box and which values its parameters have. Both parts of the remainder map
exactly under a linear map, so errors do not wrap as boxes would. The longest errors are kept as columns of G, where
adding them loses nothing, and the ellipsoid takes in the rest. The first axis of every array runs over the sets.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.certify.flow.basis import Basis

SLACK = 2.0**-40  # the relative error of any sum of up to 8000 products, in any order, fused or not
ROOT_SLACK = 2.0**-20  # what that error becomes under a square root
FLOOR = 1e-60  # added to every error, far above where its square would underflow


class Errors(NamedTuple):
    """The remainders: G of shape (sets, states, columns) and E of shape (sets, states, states)."""

    generators: np.ndarray
    ellipsoids: np.ndarray

    def extents(self) -> np.ndarray:
        """How far each reaches along each state."""
        return np.asarray(row_sums(abs(self.generators)) + half_widths(self.ellipsoids))

    def support(self, directions: np.ndarray) -> np.ndarray:
        """The largest a'(G r + e) for each row a. Rounding leaves it short by at most ROOT_SLACK |a| . extents."""
        squares = np.einsum("...ij,...ij->...i", directions @ self.ellipsoids, directions)
        return np.asarray(row_sums(abs(directions @ self.generators)) + np.sqrt(abs(squares)))

    def image(self, matrices: np.ndarray) -> Errors:
        """Under linear maps M. The caller counts the generators' rounding, which is at most SLACK |M| extents."""
        mapped = matrices @ self.ellipsoids @ np.ascontiguousarray(transposed(matrices))
        squares = times(abs(matrices), half_widths(self.ellipsoids)) ** 2
        return Errors(matrices @ self.generators, _padded(mapped, squares))

    def size(self, metric: np.ndarray) -> np.ndarray:
        """A bound on the norm in a metric."""
        return np.asarray(lengths(self.generators, metric).sum(1) + length(self.ellipsoids, metric))

    def plus(self, generators: np.ndarray, box: np.ndarray, metric: np.ndarray) -> Errors:
        """With more errors, and as many columns as before: the shortest go into the ellipsoid, with the box."""
        sets, _, kept = self.generators.shape
        extra = generators.shape[2]
        everything = np.concatenate([self.generators, generators], axis=2)
        shortest = np.argpartition(lengths(everything, metric), extra, axis=1)[:, :extra]
        rows = np.arange(sets)[:, None]
        ellipsoids = summed(self.ellipsoids, around(transposed(everything[rows, :, shortest]), box, metric), metric)
        # New columns that stay move into the places that old ones leave, in order.
        leaves = np.zeros((sets, kept + extra), bool)
        leaves[rows, shortest] = True
        owners, places = np.nonzero(leaves[:, :kept])
        everything[owners, :, places] = generators[owners, :, np.nonzero(~leaves[:, kept:])[1]]
        return Errors(everything[..., :kept], ellipsoids)

    def merged(self) -> np.ndarray:
        """One ellipsoid for each, weighted so that no state's range grows by much more than another's."""
        squares = (self.extents() + FLOOR) ** -2
        weights = np.sqrt((squares[:, None] @ self.generators**2)[:, 0]) + FLOOR
        weight = np.sqrt((squares * diagonal(self.ellipsoids)).sum(1)) + FLOOR
        total = (self.generators / weights[:, None]) @ transposed(self.generators)
        total += (self.ellipsoids + transposed(self.ellipsoids)) / (2 * weight[:, None, None])
        total *= ((weights.sum(1) + weight) * (1 + SLACK))[:, None, None]
        return _padded(total, diagonal(total).copy(), weights.shape[1])


@dataclass(frozen=True)
class Sets:
    """`terms` has the shape (sets, variables, monomials).

    The variables are the states and then the constants, such as parameters, which have no error.
    """

    basis: Basis
    terms: np.ndarray
    errors: Errors

    @property
    def states(self) -> int:
        return self.errors.ellipsoids.shape[-1]

    @property
    def centre(self) -> np.ndarray:
        return np.asarray(self.terms @ self.basis.mean)

    @property
    def radius(self) -> np.ndarray:
        """How far each state is from the centre at most, but for rounding."""
        return np.asarray(abs(self.terms[:, : self.states]) @ self.basis.spread + self.errors.extents())

    @property
    def is_finite(self) -> np.ndarray:
        return np.asarray(np.isfinite(sum(part.sum((1, 2)) for part in (self.terms, *self.errors))))


def transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its own vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def row_sums(matrices: np.ndarray) -> np.ndarray:
    """As a product, since numpy sums slowly along a short axis."""
    return np.asarray(matrices @ np.ones(matrices.shape[-1]))


def diagonal(matrices: np.ndarray) -> np.ndarray:
    """The diagonals, as a view that can be written to."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def half_widths(ellipsoids: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(diagonal(ellipsoids)))


def lengths(generators: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """sqrt(g' P g) for each column g."""
    return np.asarray(np.sqrt(abs(np.einsum("...ik,...ik->...k", metric @ generators, generators))))


def length(ellipsoids: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """sqrt(trace(P E)), which no point of the ellipsoid exceeds in the norm of P."""
    return np.asarray(np.sqrt(abs(ellipsoids.reshape(len(ellipsoids), -1) @ metric.ravel())))


def around(generators: np.ndarray, box: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Ellipsoids that hold every sum of the columns g_k, each times a number in [-1, 1], plus a box of half-widths.

    By Cauchy and Schwarz, (sum w_k) (sum g_k g_k' / w_k) does so for any positive weights. The lengths of the
    generators in the metric P make trace(P E) least.
    """
    weights = lengths(generators, metric) + FLOOR
    side_weights = box * np.sqrt(metric.diagonal()) + FLOOR
    ellipsoids = (generators / weights[:, None]) @ transposed(generators)
    diagonal(ellipsoids)[...] += box**2 / side_weights
    ellipsoids *= ((weights.sum(1) + side_weights.sum(1)) * (1 + SLACK))[:, None, None]
    return _padded(ellipsoids, diagonal(ellipsoids).copy(), generators.shape[-1])


def summed(first: np.ndarray, second: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Ellipsoids that hold every sum of a point of the first and one of the second, by the rule of `around`."""
    ratio = ((length(second, metric) + FLOOR) / (length(first, metric) + FLOOR))[:, None, None]
    total = (1 + ratio) * first + (1 + 1 / ratio) * second
    return _padded((total + transposed(total)) * (0.5 + SLACK), diagonal(total))


def _padded(ellipsoids: np.ndarray, squares: np.ndarray, summands: int = 0) -> np.ndarray:
    """Cover errors of up to r s_i s_j in the entries, where `squares` holds s^2: n r diag(s^2) outweighs them."""
    size = ellipsoids.shape[-1]
    rounding = (summands + 4 * size + 16) * 2.0**-52
    diagonal(ellipsoids)[...] += size * rounding * squares + FLOOR**2
    return ellipsoids
