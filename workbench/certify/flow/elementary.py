"""The named functions that a flow can read, each with bounds on its first and third derivatives over a range."""

import math
from collections.abc import Callable
from fractions import Fraction

import casadi as ca

from workbench.certify.flow.functions import Pair, Sigmoid, Smooth, Tail, nearest_zero, only_if


def _tan_bounds(low: ca.SX, high: ca.SX) -> Pair:
    """A range shorter than pi holds a pole only if the cosine changes sign between its ends."""
    square = ca.fmax(ca.tan(low) ** 2, ca.tan(high) ** 2)
    has_no_pole = ca.logic_and(high - low < 3, ca.cos(low) * ca.cos(high) > 0)
    return 1 + square, only_if(has_no_pole, 2 * (1 + square) * (1 + 3 * square))


def _tanh_bounds(low: ca.SX, high: ca.SX) -> Pair:
    """tanh''' = 2 sech^2 (3 tanh^2 - 1), and sech^2 x <= 4 exp(-2 |x|)."""
    return ca.SX(1), ca.fmin(2, 16 * ca.exp(-2 * nearest_zero(low, high)))


def _atan_bounds(low: ca.SX, high: ca.SX) -> Pair:
    return ca.SX(1), 2 / (1 + nearest_zero(low, high) ** 2) ** 1.5


def _erf_bounds(low: ca.SX, high: ca.SX) -> Pair:
    """2 / sqrt(pi) and 4 / sqrt(pi), both at zero."""
    return ca.SX(1.13), ca.SX(2.26)


def _erf_slope(x: ca.SX) -> ca.SX:
    return 2 / math.sqrt(math.pi) * ca.exp(-(x**2))


def _sinc(x: ca.SX) -> ca.SX:
    return ca.if_else(x == 0, 1, ca.sin(x) / x)


def _tail(name: str, function: Callable[[ca.SX], ca.SX], series: dict[int, Fraction]) -> Tail:
    """No derivative of sin or cos exceeds 1, so the k-th of a tail from x^n on is at most |x|^(n-k) / (n-k)!."""
    order = max(series) + 2

    def value(x: ca.SX) -> ca.SX:
        return function(x) - sum(float(c) * x**power for power, c in series.items())

    def derivatives(low: ca.SX, high: ca.SX) -> Pair:
        first, third = (ca.fmax(-low, high) ** (order - k) / math.factorial(order - k) for k in (1, 3))
        return first, third

    return Tail(name, value, derivatives, tuple(series.items()))


TAILS = {
    "sin": _tail("sin", ca.sin, {1: Fraction(1), 3: Fraction(-1, 6)}),
    "cos": _tail("cos", ca.cos, {0: Fraction(1), 2: Fraction(-1, 2), 4: Fraction(1, 24)}),
}
NAMED = {
    function.name: function
    for function in (
        Smooth("sin", ca.sin, lambda low, high: (1, 1)),
        Smooth("cos", ca.cos, lambda low, high: (1, 1)),
        Smooth("tan", ca.tan, _tan_bounds),
        Smooth("exp", ca.exp, lambda low, high: (ca.exp(high), ca.exp(high))),
        Smooth("log", ca.log, lambda low, high: (1 / ca.fabs(low), only_if(low > 0, 2 / low**3))),
        Sigmoid("tanh", ca.tanh, _tanh_bounds, lambda x: 1 - ca.tanh(x) ** 2, lambda s: ca.acosh(1 / ca.sqrt(s))),
        Sigmoid("atan", ca.atan, _atan_bounds, lambda x: 1 / (1 + x**2), lambda s: ca.sqrt(1 / s - 1)),
        Sigmoid("erf", ca.erf, _erf_bounds, _erf_slope, lambda s: ca.sqrt(ca.log(_erf_slope(0.0) / s))),
        Smooth("sinc", _sinc, lambda low, high: (1 / 2, 1 / 4)),  # |sinc^(j)| <= 1 / (j + 1)
    )
}
