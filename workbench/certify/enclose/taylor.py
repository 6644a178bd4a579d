"""Taylor models: a polynomial of low order and a bound on what it leaves out, over many cells at once.

A cell is centre + radius * y. In a box every |y_i| <= 1, and the error is one number. In a ball around the equilibrium
the states have |y| <= 1 and the error is a polynomial in |y|, whose powers are called grades, so that a bound can
shrink to nothing at the equilibrium. Arrays hold one cell in each lane, along their last axis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from workbench.certify.enclose.elementary import Elementary
from workbench.certify.enclose.interval import Interval

if TYPE_CHECKING:
    from workbench.certify.enclose.cells import Cells

SLACK = 2.0**-40  # the relative error of any sum of up to 8000 products, in any order, fused or not
_TIE = 1e-9  # of a value. Errors this small are rounding, and do not decide between two enclosures


@dataclass(frozen=True)
class Model:
    """|f(y) - polynomial(y)| <= the sum of error[g] |y|^g.

    In a ball, and in lanes that are not marked in `jumps`, more is true: the grades from 1 up bound how far that
    difference moves from its value at y = 0.
    """

    cells: Cells
    coefficients: np.ndarray
    error: np.ndarray
    jumps: np.ndarray | bool = False

    @cached_property
    def sizes(self) -> np.ndarray:
        """Bounds on the polynomial's parts, by degree and grade."""
        return self.cells.sizes(self.cells.basis, self.coefficients)

    @cached_property
    def size(self) -> np.ndarray:
        """A bound on the polynomial, by grade."""
        return np.asarray(self.sizes.sum(0))

    @cached_property
    def variation(self) -> np.ndarray:
        """A bound on the distance from the constant coefficient, by grade."""
        return self.cells.padded(self.sizes[1:].sum(0) + self.error)

    @cached_property
    def range(self) -> Interval:
        """Holds every value in the cell."""
        return self._around(self.variation.sum(0) * (1 + SLACK))

    @property
    def at_centre(self) -> Interval:
        """Holds the value at the equilibrium in a ball, and every value in a box."""
        return self._around(self.variation[0])

    @property
    def rests(self) -> np.ndarray:
        """In which lanes of a ball the function is exactly zero at the equilibrium."""
        return np.asarray(self.size[0] + self.error[0] == 0)

    def _around(self, radius: np.ndarray) -> Interval:
        return Interval(-radius, radius) + self.coefficients[0]

    def _result(self, coefficients: np.ndarray, error: np.ndarray, jumps: np.ndarray | bool) -> Model:
        if jumps is not False:
            jumps = jumps & (error[0] != 0)  # a jump that shrinks to nothing at y = 0 is covered by the grades
        return Model(self.cells, coefficients, self.cells.padded(error), jumps)

    def __neg__(self) -> Model:
        return replace(self, coefficients=-self.coefficients)

    def __add__(self, other: Model) -> Model:
        total = replace(self, coefficients=self.coefficients + other.coefficients)
        error = self.error + other.error + SLACK * total.size
        result = self._result(total.coefficients, error, self.jumps | other.jumps)
        result.__dict__["sizes"] = total.sizes  # the same polynomial, so its bounds need not be found again
        return result

    def __sub__(self, other: Model) -> Model:
        return self + -other

    def __mul__(self, other: Model) -> Model:
        """(p + d)(q + e) is p q up to the order, plus p e + d (q + e), plus the terms of p q above the order."""
        times = self.cells.times
        order = self.cells.basis.degree
        error = times(self.size, other.error + SLACK * other.size) + times(self.error, other.size + other.error)
        tail = np.zeros_like(error)
        for degree in range(1, order + 1):
            tail = tail + other.sizes[order + 1 - degree]
            error += times(self.sizes[degree], tail)
        return self._result(self.cells.multiply(self.coefficients, other.coefficients), error, self.jumps | other.jumps)

    def scaled(self, factor: np.ndarray | float, spread: np.ndarray | float = 0.0) -> Model:
        """Times a constant that lies within `spread` of `factor`."""
        reach = self.cells.floored(np.abs(factor))
        error = (reach + spread) * self.error + (SLACK * reach + spread) * self.size
        return self._result(self.coefficients * factor, error, self.jumps)

    def widened(self, error: np.ndarray | float, jumps: np.ndarray | bool = False) -> Model:
        return self._result(self.coefficients, self.error + error, self.jumps | jumps)

    def where(self, keep: np.ndarray, other: Model) -> Model:
        """This model in the lanes to keep, and the other one in the rest."""
        if keep.all():
            return self
        parts = zip((self.coefficients, self.error, self.jumps), (other.coefficients, other.error, other.jumps))
        return Model(self.cells, *(np.where(keep, mine, theirs) for mine, theirs in parts))

    @cached_property
    def offset(self) -> Model:
        """The function less its constant coefficient."""
        coefficients = self.coefficients.copy()
        coefficients[0] = 0
        return replace(self, coefficients=coefficients)

    @cached_property
    def _powers(self) -> list[Model]:
        powers = [self.offset]
        while len(powers) < self.cells.basis.degree:
            powers.append(powers[-1] * self.offset)
        return powers

    def apply(self, function: Elementary) -> Model:
        """Taylor's theorem with Lagrange's remainder, or the plain image of the range where that is narrower."""
        cells = self.cells
        centre = self.coefficients[0]
        # Row 0 is the centre, for the terms. Row 1 is the whole range, for the remainder and the image.
        both = Interval(np.stack([centre, self.range.low]), np.stack([centre, self.range.high]))
        *terms, last = function.series(both, cells.basis.degree + 2)
        result = cells.constant(terms[0][0])
        remainder = self.variation
        for term, power in zip(terms[1:], self._powers):
            result = result + power.scaled(term[0].middle, cells.floored(term[0].radius))
            remainder = cells.padded(cells.times(remainder, self.variation))
        result = result.widened(remainder * cells.floored(last[1].magnitude))
        image = terms[0][1]
        tolerated = cells.series_allowance * image.radius + _TIE * image.magnitude
        better = (result.error.sum(0) <= tolerated) & (centre >= function.least)
        return result.where(better, replace(cells.constant(image), jumps=True))

    def maximum(self, other: Model) -> Model:
        """The larger of two functions, as a mix of them and a bound on what the kink adds."""
        difference = self - other
        share, lift, error = self.cells.kink(difference)
        mixed = self.scaled(share) + other.scaled(1 - share)
        return (mixed + self.cells.exact(lift)).widened(error, difference.jumps)

    def choose(self, above: Model, below: Model) -> Model:
        """One branch where this function is positive, one where it is negative, and any mix of them at zero."""
        gap = above - below
        either = (above + below).scaled(0.5).widened((gap.size + gap.error) / 2, True)
        either = either.widened(np.where(np.isnan(self.range.low), np.nan, 0.0))
        return above.where(self.range.low > 0, below.where(self.range.high < 0, either))
