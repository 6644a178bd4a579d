"""Bounds over the box |y_i| <= 1 on a quadratic with an error, alone or subject to a constraint."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from workbench.certify.enclose.cells import FLOOR
from workbench.certify.enclose.taylor import SLACK, Model
from workbench.numerics.monomials import monomials


@dataclass(frozen=True)
class Quadric:
    """Coefficients up to degree 2 and an error, which also covers the rounding of a few more sums of them."""

    variables: int
    coefficients: np.ndarray
    error: np.ndarray

    @staticmethod
    def of(model: Model) -> Quadric:
        basis = model.cells.basis
        error = model.error[0] + model.sizes[3:, 0].sum(0) + SLACK * model.size[0]
        return Quadric(basis.variables, model.coefficients[: basis.starts[3]], model.cells.padded(error))

    @property
    def slopes(self) -> np.ndarray:
        return self.coefficients[1 : self.variables + 1]

    def __getitem__(self, lanes: np.ndarray) -> Quadric:
        return Quadric(self.variables, self.coefficients.take(lanes, 1), self.error[lanes])

    def __neg__(self) -> Quadric:
        return Quadric(self.variables, -self.coefficients, self.error)

    def plus(self, factor: np.ndarray | float, other: Quadric) -> Quadric:
        """This one plus a multiple of the other."""
        error = self.error + np.abs(factor) * other.error
        return Quadric(self.variables, self.coefficients + factor * other.coefficients, error)

    def shifted(self, constant: float) -> Quadric:
        coefficients = self.coefficients.copy()
        coefficients[0] += constant
        return Quadric(self.variables, coefficients, self.error + SLACK * abs(constant))

    def rough_maximum(self) -> np.ndarray:
        """An upper bound, term by term."""
        return np.asarray(self.coefficients[0] + abs(self.coefficients[1:]).sum(0) + self.error)

    def maximum(self) -> np.ndarray:
        """An upper bound that sees curvature.

        Variables go one at a time: a y^2 + 2 y l <= (a + p) + l^2 / p for |y| <= 1 and any p > 0 with p >= -a.
        """
        rows, weights = _symmetric(self.variables)
        matrix = self.coefficients[rows] * weights
        total = np.zeros_like(self.error)
        magnitude = abs(self.coefficients).sum(0)  # of all that is summed, for its rounding
        for k in range(self.variables, 0, -1):
            line = matrix[k, :k]
            curvature = matrix[k, k]
            squared = np.einsum("il,il->l", line, line)
            pivot = np.maximum(np.maximum(-curvature, np.sqrt(squared)), FLOOR)
            total += curvature + pivot
            magnitude += (k + 1) * pivot
            matrix[:k, :k] += (line / pivot)[:, None] * line
        return np.asarray(total + matrix[0, 0] + self.error + SLACK * magnitude)

    def minimum(self) -> np.ndarray:
        """A lower bound."""
        return -(-self).maximum()

    def minimum_where(self, constraint: Quadric, *guesses: np.ndarray | float) -> np.ndarray:
        """A lower bound where the constraint is not negative. Every Lagrange multiplier from zero up gives one."""
        bounds = [self.plus(-m, constraint).minimum() for m in (self._multiplier(constraint), *guesses)]
        return np.asarray(np.fmax.reduce(bounds))

    def _multiplier(self, constraint: Quadric) -> np.ndarray:
        """The m >= 0 that makes the lower bound on (this - m constraint) greatest, were both linear."""
        slopes = self.slopes
        pulls = constraint.slopes
        curved = abs(constraint.coefficients[self.variables + 1 :]).sum(0)
        # That bound is piecewise linear in m, with a corner wherever one slope cancels.
        trials = np.maximum(np.nan_to_num(slopes / pulls, posinf=0), 0)
        scores = -trials * (constraint.coefficients[0] + constraint.error + curved / 2)
        scores -= abs(slopes - trials[:, None] * pulls).sum(1)
        return np.asarray(np.take_along_axis(trials, scores.argmax(0)[None], 0)[0])


@cache
def _symmetric(variables: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each entry of the matrix of the form in (1, y) comes from, and its share of that coefficient."""
    basis = monomials(variables, 2)
    linear = basis.exponents[: variables + 1]
    return basis.index(linear[:, None] + linear), (1 + np.eye(variables + 1))[..., None] / 2
