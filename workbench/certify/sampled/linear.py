"""The step of a linear plant and its path: w(t) = exp(G t) w(0), with w = (z, v) and G = [a b; 0 0].

The exponential is enclosed by scaling and squaring in interval arithmetic. Over a stretch of h seconds, a path stays
within h^2 / 8 max |w''| of the chord between its ends. Stretches are long where the path is nearly straight, so a fast
mode that has died out costs nothing.
"""

import math
from functools import reduce

import numpy as np
import sympy as sp

from workbench.certify.enclose.interval import ROUNDING, Interval
from workbench.certify.obstacles import Unprovable
from workbench.model import Plant
from workbench.model.expressions import decimal, substitute

_BULGES = 5e-4 * 4.0 ** np.arange(6)  # shares of the domain by which a path may leave its chord, tried in turn
_MOST_STRETCHES = 64  # each adds a condition for every face of the domain
_SHORTEST = 2.0**-6  # the largest norm of a h on the shortest stretch
_TERMS = 8  # of the series there, after which its tail is below rounding


class LinearStep:
    """One period of a linear plant, from stretches of every length dt / 2^k."""

    def __init__(self, source: Plant, dt: float) -> None:
        unit = source.unit
        self._states = len(unit.z)
        symbols = unit.z + unit.v
        rows = [*map(source.nominal, unit.rates), *[sp.S.Zero] * len(unit.v)]
        exact = substitute(decimal(dt) * sp.ImmutableMatrix(rows).jacobian(symbols), dict.fromkeys(symbols, sp.S.Zero))
        generator = np.array(exact.evalf(30, maxn=300), float)
        norm = abs(generator[:, : self._states]).sum(1).max()
        halvings = math.ceil(math.log2(max(norm / _SHORTEST, 1)))
        generator /= 2**halvings  # from here on, time is counted in shortest stretches
        self._generator = Interval.outward(generator, generator)
        # G^k is a^(k-1) times G, so each column of a series' tail is bounded by a multiple of G's largest entry there.
        columns = self._generator.magnitude.max(0)
        identity = Interval.of(np.eye(len(symbols)))
        step = identity
        for k in range(_TERMS, 0, -1):
            step = identity + _product(self._generator, step) / k
        tail = 2 * columns * _SHORTEST**_TERMS / math.factorial(_TERMS + 1)
        step = step + Interval(-tail, tail)
        peak = identity.high + self._generator.magnitude + _SHORTEST * columns  # a bound on |exp(G t)| up to t = h
        self._steps = [step]
        self._bulges = [peak / 8]
        for k in range(1, halvings + 1):
            peak = np.maximum(peak, _upper_product(step.magnitude, peak))
            step = _product(step, step)
            self._steps.append(step)
            self._bulges.append(4.0**k / 8 * peak)

    @property
    def matrix(self) -> Interval:
        """Holds the M with next z = M w."""
        return self._steps[-1][: self._states]

    def path(self, input_sizes: np.ndarray) -> list[Interval]:
        """Matrices M such that, throughout the period, z(t) lies in the convex hull of the sets M w(0).

        `input_sizes` are the usual magnitudes of v. They only steer the choice of stretches.
        """
        sizes = np.concatenate([np.ones(self._states), input_sizes])
        for bulge in _BULGES:
            if matrices := self._cover(sizes, bulge):
                return [matrix[: self._states] for matrix in matrices]
        raise Unprovable("The plant swings too often between two samples for its path to be bounded. Sample faster.")

    def _cover(self, sizes: np.ndarray, allowed: float) -> list[Interval]:
        """The ends of stretches that fill one period, each widened by the bulges beside it. Empty if too many."""
        ends = [Interval.of(np.eye(len(sizes)))]
        margins = [np.zeros((len(sizes), len(sizes)))]
        left = 2 ** (len(self._steps) - 1)
        curvature = _product(self._generator, self._generator)
        while left:
            if len(ends) > _MOST_STRETCHES:
                return []
            bend = _product(curvature, ends[-1]).magnitude
            bulges = [_upper_product(bulge, bend) for bulge in self._bulges[: left.bit_length()]]
            k = max((k for k, bulge in enumerate(bulges) if (bulge @ sizes).max() <= allowed), default=0)
            ends.append(_product(self._steps[k], ends[-1]))
            margins[-1] = np.maximum(margins[-1], bulges[k])
            margins.append(bulges[k])
            left -= 2**k
        return [end + Interval(-margin, margin) for end, margin in zip(ends, margins)]


def _product(left: Interval, right: Interval) -> Interval:
    columns = (Interval(low[:, None], high[:, None]) for low, high in zip(left.low.T, left.high.T))
    return reduce(Interval.__add__, (column * right[k] for k, column in enumerate(columns)))


def _upper_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """An upper bound on the product of two matrices that are not negative."""
    product = left @ right
    return Interval.outward(product, product, len(right) * ROUNDING).high
