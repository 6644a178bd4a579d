"""Exact polynomials as tables of doubles, recentred on cells with a bound on all the rounding."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sympy.polys.rings import PolyElement

from workbench.numerics.monomials import Monomials, Substitution

_SHARE = 2.0**-6  # of the centre, added to its reach. The centre's own rounding is charged as a multiple of that
_PRESENT = 1e-200  # stands in for a coefficient that underflows
_UNIT_ROUNDING = 1.1 * 2.0**-53  # with a tenth more for the terms of second order


class Polynomials:
    """Several polynomials p(z) over one basis, taken at z = matrix y.

    They are recentred in z, where a fitted polynomial's terms cancel least. `rounding` times the monomials at `reach`
    bounds the error of a recentred one. It counts the rounding of the exact coefficients, of the centre, of the change
    of coordinates and of the recentring.
    """

    def __init__(self, exact: Sequence[PolyElement], basis: Monomials, change: Substitution | None = None) -> None:
        count = basis.variables
        self.basis = basis
        self._change = change
        self._matrix = np.eye(count) if change is None else change.matrix
        self.coefficients = np.zeros((len(exact), basis.size))
        present = np.zeros_like(self.coefficients)
        for k, polynomial in enumerate(exact):
            if polynomial:
                rows = basis.index(np.array(list(polynomial))[:, :count])
                self.coefficients[k, rows] = [_nearest(c.numerator, c.denominator) for c in polynomial.values()]
                present[k, rows] = _PRESENT
        # The roundings that a term goes through: in two sums over the basis, in its products, and from the centre.
        operations = 2 * basis.size + (basis.degree + 2) * (count + 4) + basis.degrees * count / _SHARE
        self.rounding = (abs(self.coefficients) + present) * operations * _UNIT_ROUNDING

    def reach(self, centre: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """A bound on |z| over each cell, with a share added so that the centre's rounding is small beside it."""
        return np.asarray(abs(self._matrix @ centre) + abs(self._matrix) @ (radius + _SHARE * abs(centre)))

    @cached_property
    def _shifts(self) -> list[np.ndarray]:
        tables = zip(self.basis.products, self.basis.binomials)
        shifts = [self.coefficients[:, rows] * weights for rows, weights in tables]
        if self._change is None:
            return shifts
        return [block @ shift for block, shift in zip(self._change.blocks(self.basis), shifts)]

    def recentred(self, centre: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """The coefficients in y at centre + radius * y, of shape (polynomials, monomials, lanes)."""
        basis = self.basis
        at_centre = basis.at(self._matrix @ centre)
        result = np.empty((len(self.coefficients), basis.size, centre.shape[1]))
        for degree, shift in enumerate(self._shifts):
            np.matmul(shift, at_centre[: shift.shape[-1]], out=result[:, basis.rows(degree)])
        result *= basis.at(radius)
        return result

    def at(self, points: np.ndarray) -> np.ndarray:
        """Approximate values, of shape (polynomials, lanes)."""
        return np.asarray(self.coefficients @ self.basis.at(self._matrix @ points[: self.basis.variables]))


def _nearest(numerator: int, denominator: int) -> float:
    try:
        return int(numerator) / int(denominator)
    except OverflowError:
        return np.nan
