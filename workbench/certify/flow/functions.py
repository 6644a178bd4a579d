"""Functions of one variable, each fitted by a parabola over a range, with a proved bound on what the fit leaves out.

Everything here builds CasADi expressions, element by element on columns. The fit only proposes: `misfit` holds for any.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import casadi as ca

from workbench.certify.flow.sets import FLOOR, SLACK

# With this many cells the gaps between the grid's points add a quarter to the misfit of a cubic.
_CELLS = 6
# A parabola through three points a distance s apart misses a function by at most s^3 max|f'''| / (9 sqrt 3).
_PARABOLA_ERROR = 0.0642
_WIDE_SIGMOID = 2.0  # the radius from which no parabola looks like it, and a line does as well
_CHORD_ROUNDS = 2  # after which the line's misfit is within a percent of the least

Pair = tuple[ca.SX, ca.SX]


class Parabola(NamedTuple):
    """level + slope d + curvature d^2, in the distance d of a function's argument from `centre`."""

    centre: ca.SX
    level: ca.SX
    slope: ca.SX
    curvature: ca.SX

    def at(self, distance: ca.SX) -> ca.SX:
        return self.level + (self.slope + self.curvature * distance) * distance

    def size(self, radius: ca.SX) -> ca.SX:
        """A bound on the sum of its terms' sizes for |d| <= radius."""
        return ca.fabs(self.level) + (ca.fabs(self.slope) + ca.fabs(self.curvature) * radius) * radius


class Function:
    """A function of one variable. Its misfit is NaN or infinite wherever it may be undefined."""

    def value(self, x: ca.SX) -> ca.SX:
        raise NotImplementedError

    def fit(self, centre: ca.SX, radius: ca.SX) -> Parabola:
        """The first three terms of the Chebyshev series on centre +- radius, with the mean as the level."""
        inner = math.sqrt(0.5)
        top, upper, middle, lower, bottom = (self.value(centre + radius * x) for x in (1, inner, 0, -inner, -1))
        ends = (top + bottom) / 2
        mean = (ends + upper + middle + lower) / 4
        slope = ((top - bottom) / 2 + inner * (upper - lower)) / (2 * radius)
        return Parabola(centre, mean, slope, (ends - middle) / radius**2)

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        """Bounds on f(centre + d) - parabola(d) for |d| <= radius."""
        raise NotImplementedError


@dataclass(frozen=True)
class Smooth(Function):
    """`derivatives(low, high)` bounds |f'| and |f'''| on a range."""

    name: str
    formula: Callable[[ca.SX], ca.SX]
    derivatives: Callable[[ca.SX, ca.SX], Pair]

    def value(self, x: ca.SX) -> ca.SX:
        return self.formula(x)

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        """The misfit on a grid, widened by how far it can bend between the grid's points."""
        distances = [radius * (2 * k / _CELLS - 1) for k in range(_CELLS + 1)]
        values = [self.value(parabola.centre + distance) for distance in distances]
        gaps = [value - parabola.at(distance) for value, distance in zip(values, distances)]
        bends = [ca.fabs(before - 2 * gap + after) for before, gap, after in zip(gaps, gaps[1:], gaps[2:])]

        misplaced = SLACK * (ca.fabs(parabola.centre) + radius)  # a grid point is rounded before f sees it
        first, third = self.derivatives(parabola.centre - radius - misplaced, parabola.centre + radius + misplaced)
        # SLACK is far more than the C library errs by, and than rounding an exponent moves a power.
        rounding = SLACK * (sum(map(ca.fabs, values)) + parabola.size(radius)) + first * misplaced
        between = reduce(ca.fmax, bends) / 8 + _PARABOLA_ERROR * (2 * radius / _CELLS) ** 3 * third
        margin = between + 2 * rounding
        return reduce(ca.fmin, gaps) - margin, reduce(ca.fmax, gaps) + margin


@dataclass(frozen=True)
class Sigmoid(Smooth):
    """An odd function that rises, is concave above zero and stays under 2 in size and slope, as friction is written.

    `slope` is its derivative. `where_slope` inverts that above zero, and only proposes.
    """

    slope: Callable[[ca.SX], ca.SX]
    where_slope: Callable[[ca.SX], ca.SX]

    def fit(self, centre: ca.SX, radius: ca.SX) -> Parabola:
        """Over a wide range, the line with the least misfit. Its slope keeps all the damping that friction gives.

        That line is parallel to the steepest chord from the range's far end, which Dinkelbach's iteration finds.
        """
        far = ca.fabs(centre) + radius
        near = ca.fabs(centre) - radius
        top = self.value(far)
        slope = (top - self.value(near)) / (2 * radius)
        for _ in range(_CHORD_ROUNDS):
            touch = ca.fmax(-self._turning_point(slope), near)
            slope = (top - self.value(touch)) / (far - touch)
        turning = self._turning_point(slope)
        above, below = (self._most_above_line(side * centre, radius, slope, turning) for side in (1, -1))
        line = ((above - below) / 2, slope, 0)
        _, *parabola = super().fit(centre, radius)
        return Parabola(centre, *(ca.if_else(radius > _WIDE_SIGMOID, *both) for both in zip(line, parabola)))

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        """The better of the grid's bounds and those from the function's shape, which are exact for a line."""
        centre, level, slope, curvature = parabola
        reach = radius + SLACK * (ca.fabs(centre) + radius)
        turning = self._turning_point(slope)
        above = self._most_above_line(centre, reach, slope, turning)
        below = self._most_above_line(-centre, reach, slope, turning)
        bend = curvature * reach**2
        rounding = 8 * SLACK * (1 + parabola.size(reach) + (1 + ca.fabs(slope)) * (ca.fabs(centre) + reach))
        low, high = super().misfit(parabola, radius)
        lowest = -below - level - ca.fmax(bend, 0) - rounding
        highest = above - level - ca.fmin(bend, 0) + rounding
        return ca.fmax(low, lowest), ca.fmin(high, highest)

    def _most_above_line(self, centre: ca.SX, reach: ca.SX, slope: ca.SX, turning: ca.SX) -> ca.SX:
        """A bound on f(centre + d) - slope d. The convex part peaks at an end, and the concave is under any tangent."""
        low = centre - reach
        high = centre + reach
        inflection = ca.fmin(ca.fmax(low, 0), high)
        touch = ca.fmin(ca.fmax(turning, inflection), high)
        tilt = self.slope(touch) - slope
        rise = ca.fmax(tilt * (high - touch), tilt * (inflection - touch))
        return ca.fmax(self.value(low) + slope * reach, self.value(touch) - slope * (touch - centre) + rise)

    def _turning_point(self, slope: ca.SX) -> ca.SX:
        """Where f less a line of this slope peaks above zero."""
        return self.where_slope(ca.fmin(ca.fmax(slope, FLOOR), self.slope(0.0) * (1 - SLACK)))


@dataclass(frozen=True)
class Tail(Smooth):
    """A function less the first terms of its series about zero, which are (power, coefficient) pairs."""

    series: tuple[tuple[int, Fraction], ...]

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        """Its values are small differences, so they round as the terms do."""
        low, high = super().misfit(parabola, radius)
        rounding = 4 * SLACK * (1 + ca.fabs(parabola.centre) + radius) ** self.series[-1][0]
        return low - rounding, high + rounding


@dataclass(frozen=True)
class Root(Function):
    """x^exponent for a positive exponent that is not whole, of an argument that is known never to be negative."""

    smooth: Smooth

    def value(self, x: ca.SX) -> ca.SX:
        return self.smooth.value(ca.fmax(x, 0))

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        """The derivatives are unbounded at zero. Near it, use only that the function rises."""
        size = parabola.size(radius)
        moved = size - ca.fabs(parabola.level) + SLACK * size
        highest = self.value(parabola.centre + radius + SLACK * (ca.fabs(parabola.centre) + radius)) * (1 + SLACK)
        crude = (-parabola.level - moved, highest - parabola.level + moved)
        is_clear = parabola.centre > 1.01 * radius
        low, high = (ca.if_else(is_clear, *both) for both in zip(self.smooth.misfit(parabola, radius), crude))
        return low, high


@dataclass(frozen=True)
class Clip(Function):
    """min(high, max(low, x)). A limit may be infinite, or the nearest float to the true one."""

    low: float
    high: float

    def value(self, x: ca.SX) -> ca.SX:
        return ca.fmin(ca.fmax(x, self.low), self.high)

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        """The misfit is a parabola between kinks, so it is extreme at an end, a kink or a vertex."""
        kinks = [limit - parabola.centre for limit in (self.low, self.high) if math.isfinite(limit)]
        bend = ca.if_else(parabola.curvature == 0, 1, 2 * parabola.curvature)
        vertices = [(slope - parabola.slope) / bend for slope in (0, 1)]
        distances = [-radius, radius, *(ca.fmin(ca.fmax(d, -radius), radius) for d in kinks + vertices)]
        gaps = [self.value(parabola.centre + distance) - parabola.at(distance) for distance in distances]
        rounding = SLACK * (ca.fabs(parabola.centre) + radius + parabola.size(radius) + ca.fabs(gaps[0]))
        return reduce(ca.fmin, gaps) - rounding, reduce(ca.fmax, gaps) + rounding


@dataclass(frozen=True)
class Step(Function):
    """1 above zero, 0 below it, and anything between them at zero, which covers sliding along a switch."""

    def fit(self, centre: ca.SX, radius: ca.SX) -> Parabola:
        flat = ca.SX.zeros(centre.numel())
        return Parabola(centre, ((centre > radius) + (centre >= -radius)) / 2, flat, flat)

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        return (parabola.centre > radius) - parabola.level, (parabola.centre >= -radius) - parabola.level


@dataclass(frozen=True)
class Impulse(Step):
    """The slope of `Step`: zero, and unbounded at the switch."""

    def fit(self, centre: ca.SX, radius: ca.SX) -> Parabola:
        flat = ca.SX.zeros(centre.numel())
        return Parabola(centre, flat, flat, flat)

    def misfit(self, parabola: Parabola, radius: ca.SX) -> Pair:
        size = only_if(ca.fabs(parabola.centre) > radius, 0)
        return -size, size


@dataclass(frozen=True)
class _PowerBounds:
    """Bounds on the derivatives of x^exponent, each of which is monotone in |x|."""

    exponent: float

    def __call__(self, low: ca.SX, high: ca.SX) -> Pair:
        p = self.exponent
        ends = (nearest_zero(low, high), ca.fmax(-low, high))
        first, third = (
            abs(factor) * ends[p > order] ** (p - order) if factor else ca.SX(0)
            for order, factor in ((1, p), (3, p * (p - 1) * (p - 2)))
        )
        return first, (third if p.is_integer() else only_if(low > 0, third))


@dataclass(frozen=True)
class _Power:
    exponent: float

    def __call__(self, x: ca.SX) -> ca.SX:
        return x**self.exponent


def power(exponent: float) -> Smooth:
    """x^exponent. Unless the exponent is whole, x must be positive."""
    return Smooth("power", _Power(exponent), _PowerBounds(exponent))


def exponent_of(function: Function) -> float | None:
    """The exponent of a function from `power`, or of a `Root`."""
    formula = getattr(function.smooth if isinstance(function, Root) else function, "formula", None)
    return formula.exponent if isinstance(formula, _Power) else None


def only_if(condition: ca.SX, bound: ca.SX | float) -> ca.SX:
    """A bound that is infinite where its condition fails."""
    return ca.if_else(condition, bound, math.inf)


def nearest_zero(low: ca.SX, high: ca.SX) -> ca.SX:
    """The least |x| on a range."""
    return ca.fmax(ca.fmax(low, -high), 0)
