"""Smooth functions of one variable, each with enclosures of its Taylor coefficients f^(j)(x) / j!."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial

import numpy as np

from workbench.certify.enclose.interval import LIBRARY, Interval

Series = list[Interval]

_SINC_TERMS = 22  # for |x| <= 1 the rest of the series is below 1/22!, far inside the library's allowance


@dataclass(frozen=True)
class Elementary:
    """A function, or one of its derivatives. Its argument is known never to be below `least`."""

    value: Callable[[np.ndarray], np.ndarray]
    expansion: Callable[[Interval, int], Series]
    derivatives: int = 0
    least: float = -math.inf

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Approximate values."""
        return self.series(Interval.of(x), 1)[0].middle if self.derivatives else self.value(np.maximum(x, self.least))

    def derivative(self) -> "Elementary":
        return replace(self, derivatives=self.derivatives + 1)

    def series(self, x: Interval, count: int) -> Series:
        """The first Taylor coefficients, enclosed for every centre in x."""
        x = Interval(np.maximum(x.low, self.least), np.maximum(x.high, self.least))
        skip = self.derivatives
        terms = self.expansion(x, count + skip)[skip : count + skip]
        return [term * math.perm(j + skip, skip) for j, term in enumerate(terms)] if skip else terms


def _cycle(derivatives: Series, count: int) -> Series:
    return [derivatives[j % len(derivatives)] / math.factorial(j) for j in range(count)]


def _integral(value: Interval, slope: Series) -> Series:
    return [value, *(term / (j + 1) for j, term in enumerate(slope))]


def _exp(x: Interval, count: int) -> Series:
    return _cycle([x.monotone(np.exp)], count)


def _sin(x: Interval, count: int) -> Series:
    sine = x.sin()
    cosine = x.cos()
    return _cycle([sine, cosine, -sine, -cosine], count)


def _cos(x: Interval, count: int) -> Series:
    sine = x.sin()
    cosine = x.cos()
    return _cycle([cosine, -sine, -cosine, sine], count)


def _reciprocal(x: Interval, count: int) -> Series:
    terms = [x.reciprocal()]
    while len(terms) < count:
        terms.append(-terms[-1] * terms[0])
    return terms


def _log(x: Interval, count: int) -> Series:
    x = x.where(x.low > 0)
    return _integral(x.monotone(np.log), _reciprocal(x, count - 1))


def _power(exponent: Fraction, x: Interval, count: int) -> Series:
    terms = []
    binomial = Fraction(1)
    for j in range(count):
        terms.append(x.power(float(exponent - j)) * Interval.outward(float(binomial), float(binomial)))
        binomial *= (exponent - j) / (j + 1)
    return terms


def _riccati(value: Interval, sign: int, count: int) -> Series:
    """The solution of y' = 1 + sign y^2."""
    terms = [value]
    for j in range(count - 1):
        square = Interval.of(0.0) if j % 2 else terms[j // 2].square()
        for i in range((j + 1) // 2):
            square = square + terms[i] * terms[j - i] * 2
        terms.append((square * sign + int(j == 0)) / (j + 1))
    return terms


def _atan(x: Interval, count: int) -> Series:
    """Its slope s obeys (1 + x^2) s = 1."""
    weight = (x.square() + 1).reciprocal()
    slope = [Interval.of(0.0), weight]
    while len(slope) < count:
        slope.append(-weight * (x * slope[-1] * 2 + slope[-2]))
    return _integral(x.monotone(np.arctan), slope[1:])


_erf_values = np.vectorize(math.erf, otypes=[float])


def _erf(x: Interval, count: int) -> Series:
    """Its slope s obeys s' = -2 x s."""
    height = 2 / math.sqrt(math.pi)
    slope = [Interval.of(0.0), (-x.square()).monotone(np.exp) * Interval.outward(height, height, LIBRARY)]
    while len(slope) < count:
        slope.append((x * slope[-1] + slope[-2]) * -2 / (len(slope) - 1))
    return _integral(x.monotone(_erf_values), slope[1:])


def _sinc(x: Interval, count: int) -> Series:
    """Away from zero, divide the series of sin by x. Near it, sum the power series, as |sinc^(j)| <= 1/(j+1)."""
    inverse = x.reciprocal()
    middle = x.middle
    quotient = Interval.of(0.0)
    terms = []
    near = abs(middle) <= 1
    for j, sine in enumerate(_sin(x, count)):
        quotient = (sine - quotient) * inverse
        powers = range(j, j + _SINC_TERMS)
        series = [(k % 2 == 0) * (-1) ** (k // 2) * math.comb(k, j) / math.factorial(k + 1) for k in powers]
        centre = np.where(near, np.polynomial.polynomial.polyval(middle, series), 0.0)
        spread = np.where(near, x.radius * (j + 1) / (j + 2), 1.0) / math.factorial(j + 1)
        summed = Interval.outward(-spread - LIBRARY, spread + LIBRARY, LIBRARY) + centre
        both = Interval(np.fmax(summed.low, quotient.low), np.fmin(summed.high, quotient.high))
        terms.append(both.where(x.low <= x.high))
    return terms


RECIPROCAL = Elementary(np.reciprocal, _reciprocal)
NAMED = {
    "exp": Elementary(np.exp, _exp),
    "log": Elementary(np.log, _log),
    "sin": Elementary(np.sin, _sin),
    "cos": Elementary(np.cos, _cos),
    "tan": Elementary(np.tan, lambda x, count: _riccati(x.tan(), 1, count)),
    "tanh": Elementary(np.tanh, lambda x, count: _riccati(x.monotone(np.tanh), -1, count)),
    "atan": Elementary(np.arctan, _atan),
    "erf": Elementary(_erf_values, _erf),
    "sinc": Elementary(lambda x: np.sinc(x / np.pi), _sinc),
}


@cache
def power(exponent: Fraction, nonnegative: bool = False) -> Elementary:
    """x^exponent for x >= 0, where the exponent is not a whole number."""
    least = 0.0 if nonnegative else -math.inf
    return Elementary(lambda x: np.power(x, float(exponent)), partial(_power, exponent), least=least)
