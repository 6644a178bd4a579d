"""Interval arithmetic over arrays. Every result is rounded outward, and NaN means unknown or undefined."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

ROUNDING = 2.0**-51  # four times the relative error of one operation, so that the padding may itself round
LIBRARY = 2.0**-46  # the relative error allowed to exp, log, sin and their kind: 64 units in the last place
TINY = 1e-300  # covers underflow


@dataclass(frozen=True)
class Interval:
    """The sets [low, high], element by element. A plain number in an operation is taken as exact."""

    low: np.ndarray
    high: np.ndarray

    __array_ufunc__ = None

    @staticmethod
    def of(value: Interval | np.ndarray | float) -> Interval:
        """An interval as it is, or the interval that holds one number."""
        return value if isinstance(value, Interval) else Interval(np.asarray(value, float), np.asarray(value, float))

    @staticmethod
    def outward(low: np.ndarray | float, high: np.ndarray | float, error: float = ROUNDING) -> Interval:
        """Encloses ends that were computed to this relative error."""
        return Interval(low - (np.abs(low) * error + TINY), high + (np.abs(high) * error + TINY))

    @property
    def middle(self) -> np.ndarray:
        return self.low / 2 + self.high / 2

    @property
    def radius(self) -> np.ndarray:
        """No member is further than this from `middle`."""
        middle = self.middle
        return np.asarray(np.maximum(self.high - middle, middle - self.low) * (1 + ROUNDING))

    @property
    def magnitude(self) -> np.ndarray:
        return np.asarray(np.maximum(-self.low, self.high))

    def __getitem__(self, index: int | slice | np.ndarray) -> Interval:
        return Interval(self.low[index], self.high[index])

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __add__(self, other: Interval | np.ndarray | float) -> Interval:
        other = Interval.of(other)
        return Interval.outward(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Interval | np.ndarray | float) -> Interval:
        return self + -Interval.of(other)

    def __mul__(self, other: Interval | np.ndarray | float) -> Interval:
        if not isinstance(other, Interval):
            return _hull(self.low * other, self.high * other)
        products = [self.low * other.low, self.low * other.high, self.high * other.low, self.high * other.high]
        return Interval.outward(reduce(np.minimum, products), reduce(np.maximum, products))

    def __truediv__(self, divisor: float) -> Interval:
        return _hull(self.low / divisor, self.high / divisor)

    def where(self, defined: np.ndarray) -> Interval:
        """Unknown wherever it is not defined."""
        return Interval(np.where(defined, self.low, np.nan), np.where(defined, self.high, np.nan))

    def square(self) -> Interval:
        nearest = np.maximum(np.maximum(self.low, -self.high), 0)
        return Interval.outward(nearest * nearest, self.magnitude * self.magnitude)

    def reciprocal(self) -> Interval:
        return _hull(1 / self.low, 1 / self.high).where((self.low > 0) | (self.high < 0))

    def monotone(self, function: Callable[[np.ndarray], np.ndarray], error: float = LIBRARY) -> Interval:
        """The image under a library function that only rises or only falls."""
        return _hull(function(self.low), function(self.high), error)

    def power(self, exponent: float) -> Interval:
        """x^p for x >= 0. The exponent may be rounded, which moves the result by up to |p log x| roundings."""
        # |log x| is below 750 for any double, and ROUNDING is four roundings.
        image = self.monotone(lambda x: np.power(x, exponent), LIBRARY + 400 * ROUNDING * abs(exponent))
        return image.where(self.low >= 0 if exponent > 0 else self.low > 0)

    def sin(self) -> Interval:
        return self._wave(np.sin, 0.25)

    def cos(self) -> Interval:
        return self._wave(np.cos, 0.0)

    def tan(self) -> Interval:
        return self.monotone(np.tan).where(~(self._may_hold(0.25) | self._may_hold(0.75)))

    def _wave(self, function: Callable[[np.ndarray], np.ndarray], crest: float) -> Interval:
        ends = self.monotone(function)
        low = np.where(self._may_hold(crest + 0.5), -1, ends.low)
        high = np.where(self._may_hold(crest), 1, ends.high)
        return Interval(low, high).where(self.low <= self.high)

    def _may_hold(self, phase: float) -> np.ndarray:
        """False only where no angle of `phase` turns, plus whole turns, lies inside."""
        slack = LIBRARY * (1 + self.magnitude)
        first = self.low / (2 * np.pi) - phase - slack
        last = self.high / (2 * np.pi) - phase + slack
        return np.asarray(~(np.ceil(first) > last))


def _hull(a: np.ndarray, b: np.ndarray, error: float = ROUNDING) -> Interval:
    return Interval.outward(np.minimum(a, b), np.maximum(a, b), error)
