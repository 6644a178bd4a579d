"""Exact polynomials as tables of doubles in the prover's coordinates, with a bound on all the rounding."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sympy.polys.rings import PolyElement

from workbench.certify.enclose.monomials import Monomials


class Polynomials:
    """Several polynomials p(matrix y) over one basis.

    The sum of `rounding` times the monomials at |centre| + radius bounds the error of a recentred polynomial. It
    counts the rounding of the exact coefficients, of the change of coordinates and of the recentring.
    """

    def __init__(self, exact: Sequence[PolyElement], basis: Monomials, matrix: np.ndarray | None = None) -> None:
        self.basis, count = basis, basis.variables
        table = np.zeros((len(exact), basis.size))
        present = np.zeros_like(table)
        for k, polynomial in enumerate(exact):
            if polynomial:
                rows = basis.index(np.array(list(polynomial))[:, :count])
                table[k, rows] = [_nearest(c.numerator, c.denominator) for c in polynomial.values()]
                present[k, rows] = 1e-200
        magnitude = abs(table) + present
        if matrix is not None:
            matrix = matrix[:count, :count]
            table, magnitude = basis.substitute(table, matrix), basis.substitute(magnitude, abs(matrix))
        self.coefficients = table
        self.rounding = magnitude * 2.0**-52 * (basis.size + (basis.degree + 2) * (count + 4))

    @cached_property
    def _shifts(self) -> list[np.ndarray]:
        return [
            self.coefficients[:, rows] * weights for rows, weights in zip(self.basis.products, self.basis.binomials)
        ]

    def recentred(self, centre: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """The coefficients of p(centre + radius * y), of shape (polynomials, monomials, lanes)."""
        basis, at_centre = self.basis, self.basis.at(centre)
        result = np.empty((len(self.coefficients), basis.size, centre.shape[1]))
        for degree, shift in enumerate(self._shifts):
            np.matmul(shift, at_centre[: shift.shape[-1]], out=result[:, basis.rows(degree)])
        result *= basis.at(radius)
        return result

    def at(self, points: np.ndarray) -> np.ndarray:
        """Approximate values, of shape (polynomials, lanes)."""
        return np.asarray(self.coefficients @ self.basis.at(points[: self.basis.variables]))


def _nearest(numerator: int, denominator: int) -> float:
    try:
        return int(numerator) / int(denominator)
    except OverflowError:
        return np.nan
