"""Operations of one kind that do not read each other, as CasADi expressions for the two passes of an expansion.

Each operation is  level + slopes (arguments - centres) + w.  The first pass chooses the level and the slopes. The
second bounds w, given how far the arguments can be from their centres.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import casadi as ca
import numpy as np
import scipy.sparse
import sympy as sp

from workbench.certify.flow.forms import Form, nearest_float
from workbench.certify.flow.functions import Function, Parabola
from workbench.certify.flow.graph import NOISE, PRODUCT, Operation
from workbench.certify.flow.polynomials import Polynomial
from workbench.certify.flow.sets import FLOOR, SLACK


class Fit(NamedTuple):
    """`numbers` are handed to the second pass, and `blur` is a guess at |w|."""

    levels: ca.SX
    slopes: ca.SX
    blur: ca.SX
    numbers: ca.SX


class Ranges(NamedTuple):
    """Each argument is centre + l +- rest, where l is a polynomial in the shares and |l| <= reach."""

    centre: ca.SX
    reach: ca.SX
    rest: ca.SX

    @property
    def radius(self) -> ca.SX:
        return self.reach + self.rest

    def rows(self, index: slice | list[int]) -> Ranges:
        return Ranges(*(column[index, 0] for column in self))


class Bound(NamedTuple):
    """w = curvature l_left l_right + offset +- radius, and |w| <= size. `summed` bounds the terms of the level."""

    slopes: ca.SX
    curvature: ca.SX
    offset: ca.SX
    radius: ca.SX
    size: ca.SX
    summed: ca.SX


class Layer:
    """`arguments` are the forms that it reads."""

    def __init__(self, operations: list[Operation]) -> None:
        self.count = len(operations)
        self.arguments: list[Form] = []

    def fit(self, centres: ca.SX, radii: ca.SX) -> Fit:
        """`radii` are guesses at the arguments' ranges."""
        raise NotImplementedError

    def bound(self, ranges: Ranges, numbers: ca.SX) -> Bound:
        raise NotImplementedError


def layer_of(operations: list[Operation]) -> Layer:
    kind = operations[0].kind
    if isinstance(kind, Polynomial):
        return _PolynomialLayer(operations, kind)
    if isinstance(kind, Function):
        return _FunctionLayer(operations, kind)
    return {NOISE: _NoiseLayer, PRODUCT: _ProductLayer}[kind](operations)


class _NoiseLayer(Layer):
    def fit(self, centres: ca.SX, radii: ca.SX) -> Fit:
        return Fit(ca.SX(self.count, 1), ca.SX(self.count, 0), ca.SX.ones(self.count), ca.SX(0, 1))

    def bound(self, ranges: Ranges, numbers: ca.SX) -> Bound:
        zeros = ca.SX(self.count, 1)
        return Bound(ca.SX(self.count, 0), zeros, zeros, zeros + 1, zeros + 1, zeros)


class _ProductLayer(Layer):
    """w = (l_left + rest)(l_right + rest)."""

    def __init__(self, operations: list[Operation]) -> None:
        super().__init__(operations)
        self.arguments = [operation.arguments[side] for side in (0, 1) for operation in operations]

    def fit(self, centres: ca.SX, radii: ca.SX) -> Fit:
        left, right = ca.vertsplit(centres, self.count)
        return Fit(left * right, ca.horzcat(ca.diag(right), ca.diag(left)), ca.SX(self.count, 1), ca.SX(0, 1))

    def bound(self, ranges: Ranges, numbers: ca.SX) -> Bound:
        left = ranges.rows(slice(0, self.count))
        right = ranges.rows(slice(self.count, None))
        levels, slopes, zeros, _ = self.fit(ranges.centre, ranges.radius)
        return Bound(slopes, zeros + 1, zeros, _product_error(left, right), left.radius * right.radius, ca.fabs(levels))


class _FunctionLayer(Layer):
    """w = curvature d^2 + misfit, with d = l + rest. Where the rest is large, d^2 is bounded whole."""

    def __init__(self, operations: list[Operation], function: Function) -> None:
        super().__init__(operations)
        self.arguments = [operation.arguments[0] for operation in operations]
        self._function = function

    def fit(self, centres: ca.SX, radii: ca.SX) -> Fit:
        _, level, slope, curvature = self._function.fit(centres, radii)
        return Fit(level, ca.diag(slope), ca.fabs(curvature) * radii**2 / 2, ca.vertcat(level, slope, curvature))

    def bound(self, ranges: Ranges, numbers: ca.SX) -> Bound:
        level, slope, curvature = ca.vertsplit(numbers, self.count)
        radius = ranges.radius
        low, high = self._function.misfit(Parabola(ranges.centre, level, slope, curvature), radius)
        middle = (low + high) / 2
        # The last term passes on a NaN in the range, which a function made of comparisons would drop.
        misfit = (high - low) / 2 + SLACK * (ca.fabs(low) + ca.fabs(high)) + FLOOR * radius
        half_square = radius**2 / 2
        keeps_square = 2 * ranges.rest < ranges.reach
        square_middle = ca.if_else(keeps_square, ranges.rest**2 / 2, half_square)
        square_radius = square_middle + ca.if_else(keeps_square, 2 * ranges.reach * ranges.rest, 0)
        return Bound(
            ca.diag(slope),
            curvature * keeps_square,
            offset=middle + curvature * square_middle,
            radius=misfit + ca.fabs(curvature) * square_radius,
            size=ca.fabs(middle + curvature * half_square) + ca.fabs(curvature) * half_square + misfit,
            summed=ca.fabs(level),
        )


class _PolynomialLayer(Layer):
    """One polynomial, written out again in powers of d = arguments - centres, where its large terms have cancelled.

    Each operation is one quadratic term. The first also carries the value, the slopes and all the higher terms.
    Of those, d_i^3 is replaced by its best line 3/4 r_i^2 d_i for a guessed range r, and d_i^2 d_j by r_i^2 d_j / 2.
    """

    def __init__(self, operations: list[Operation], polynomial: Polynomial) -> None:
        super().__init__(operations)
        self.arguments = list(polynomial.arguments)
        self._exponents = np.array(polynomial.monomials)
        self._places = {powers: place for place, powers in enumerate(polynomial.monomials)}
        self._coefficients = ca.DM(
            [nearest_float(polynomial.terms.get(powers, sp.S.Zero)) for powers in polynomial.monomials]
        )
        self._degrees = self._exponents.sum(1)
        axes = np.eye(len(self.arguments), dtype=int)
        self._linear = [self._places[tuple(axis)] for axis in axes]
        self._quadratic = [self._places[tuple(axes[left] + axes[right])] for left, right in polynomial.pairs]
        cubics = [(i, j) for i, j in np.ndindex(axes.shape) if tuple(2 * axes[i] + axes[j]) in self._places]
        self._cubic = [self._places[tuple(2 * axes[i] + axes[j])] for i, j in cubics]
        self._squared = [i for i, _ in cubics]
        self._single = [j for _, j in cubics]
        self._line = ca.DM([0.75 if i == j else 0.5 for i, j in cubics])
        self._left, self._right = (list(side) for side in zip(*polynomial.pairs))

    def fit(self, centres: ca.SX, radii: ca.SX) -> Fit:
        terms = ca.SX(self._coefficients)
        for axis, top in enumerate(self._exponents.max(0)):
            terms = sum((self._derivative(axis, k) @ terms * centres[axis] ** k for k in range(1, top + 1)), terms)
        blur = ca.fabs(terms[self._quadratic]) * radii[self._left] * radii[self._right] / 2
        return Fit(self._first(terms[0]), self._slopes(terms, radii), blur, ca.vertcat(terms, radii))

    def bound(self, ranges: Ranges, numbers: ca.SX) -> Bound:
        numbers, guesses = ca.vertsplit(numbers, [0, len(self._places), numbers.numel()])
        left = ranges.rows(self._left)
        right = ranges.rows(self._right)
        curvature = numbers[self._quadratic]
        sizes = self._monomials(ranges.radius)
        squares = ranges.radius[self._squared, 0] ** 2
        misjudged = ca.fabs(squares - guesses[self._squared, 0] ** 2)
        sizes[self._cubic] = ((1 - self._line) * squares + self._line * misjudged) * ranges.radius[self._single, 0]
        higher = self._first(ca.dot(ca.sparsify(ca.DM(1.0 * (self._degrees > 2))), ca.fabs(numbers) * sizes))
        summed = ca.dot(ca.fabs(self._coefficients), self._monomials(ca.fabs(ranges.centre) + ranges.radius + guesses))
        return Bound(
            self._slopes(numbers, guesses),
            curvature,
            offset=ca.SX(self.count, 1),
            radius=ca.fabs(curvature) * _product_error(left, right) + higher,
            size=ca.fabs(curvature) * left.radius * right.radius + higher,
            summed=self._first(summed),
        )

    def _slopes(self, terms: ca.SX, guesses: ca.SX) -> ca.SX:
        lines = terms[self._cubic, 0] * self._line * guesses[self._squared, 0] ** 2
        into = ca.sparsify(ca.DM(np.eye(len(self.arguments))[:, self._single]))
        return self._first((terms[self._linear] + into @ lines).T)

    def _first(self, row: ca.SX) -> ca.SX:
        return ca.vertcat(row, ca.SX(self.count - 1, row.size2()))

    def _derivative(self, axis: int, order: int) -> ca.DM:
        """From a polynomial's coefficients to those of this derivative over order!."""
        columns = np.flatnonzero(self._exponents[:, axis] >= order)
        lowered = self._exponents[columns] - order * (np.arange(len(self.arguments)) == axis)
        rows = [self._places[tuple(powers)] for powers in lowered]
        binomials = [float(math.comb(power, order)) for power in self._exponents[columns, axis]]
        return ca.DM(scipy.sparse.csc_matrix((binomials, (rows, columns)), (len(self._places),) * 2))

    def _monomials(self, point: ca.SX) -> ca.SX:
        values = ca.SX.ones(len(self._places))
        for axis, powers in enumerate(self._exponents.T):
            table = ca.vertcat(*(point[axis] ** power for power in range(powers.max() + 1)))
            values *= table[powers.tolist()]
        return values


def _product_error(left: Ranges, right: Ranges) -> ca.SX:
    return left.reach * right.rest + left.rest * right.radius
