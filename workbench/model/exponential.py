"""A proved bound on what rounding did to the step matrices of a sampled linear plant."""

import math
from fractions import Fraction

import numpy as np
import sympy as sp

from workbench.model.expressions import decimal
from workbench.model.unit import Unit

_BITS = 160  # after the binary point, to which each squaring adds what it may lose
_TERMS = 24  # of the Taylor series
_SMALL = 2**-6  # the norm at which the series is summed. Its tail is then below 1e-68


def step_error(source: Unit, sampled: Unit, dt: float) -> np.ndarray:
    """Upper bounds on |[a+ b+] - exp(dt [a b; 0 0])|, entry by entry, in the rows of the states."""
    generator = source.exact_jacobian().col_join(sp.zeros(len(source.v), len(source.z + source.v)))
    centre, radius = enclose_exponential(decimal(dt) * generator)
    step = sampled.exact_jacobian()
    errors = np.empty(step.shape)
    for i, j in np.ndindex(step.shape):
        errors[i, j] = abs(step[i, j] - sp.Rational(centre[i, j])) + sp.Rational(radius)
    return errors * (1 + 2**-48)  # which covers the conversion to floats


def enclose_exponential(matrix: sp.Matrix) -> tuple[np.ndarray, Fraction]:
    """Fractions E and a radius such that each entry of exp(matrix) is within the radius of that of E.

    It is scaling and squaring in fixed point. Each matrix travels with a bound on its error in the maximum row sum
    norm, for which |X Y - X' Y'| <= |X'| e_Y + e_X |Y'| + e_X e_Y.
    """
    size = matrix.rows
    norm = float(max(sum(abs(entry) for entry in row) for row in matrix.evalf().tolist()))
    squarings = max(0, math.ceil(math.log2(max(norm, _SMALL) / _SMALL)))
    one = 2 ** (_BITS + 2 * squarings)
    rounding = Fraction(size, one)  # the norm of a matrix whose entries are each off by one unit

    def length(integers: np.ndarray) -> Fraction:
        return Fraction(abs(integers).sum(1).max(), one)

    def product(left: tuple[np.ndarray, Fraction], right: tuple[np.ndarray, Fraction]) -> tuple[np.ndarray, Fraction]:
        error = length(left[0]) * right[1] + left[1] * length(right[0]) + left[1] * right[1] + rounding
        return left[0] @ right[0] // one, Fraction(math.ceil(error * one), one)

    integers = [[int(sp.floor(entry * one / 2**squarings)) for entry in row] for row in matrix.tolist()]
    scaled = (np.array(integers, object), rounding)
    identity = np.eye(size, dtype=int).astype(object) * one
    result = (identity, Fraction(0))
    for k in range(_TERMS, 0, -1):  # Horner's rule
        value, error = product(scaled, result)
        result = (identity + value // k, error / k + rounding)
    # The norm is below 1, so the tail of the series is less than twice its first term.
    tail = 2 * (length(scaled[0]) + rounding) ** (_TERMS + 1) / math.factorial(_TERMS + 1)
    result = (result[0], result[1] + tail)
    for _ in range(squarings):
        result = product(result, result)
    return result[0] * Fraction(1, one), result[1]
