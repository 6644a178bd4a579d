"""How far the exported C can be from the exact expressions: a running error bound over its own operations.

Each value carries an interval that holds both its exact and its computed result, and a bound on their difference. An
operation passes on its operands' errors times its largest slope on that interval, and adds its own rounding. A fused
multiply-add or a wider register only skips a rounding, so the bound covers them too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from workbench.codegen.operations import Operation, Operations
from workbench.model.firmware import Firmware

TYPES: dict[str, Any] = {"double": np.float64, "float": np.float32}
_LIBRARY_ULPS = 64  # what the proofs assume of exp, log, sin and their kind
_DOUBLE_ROUNDING = 1 + 2.0**-10  # x87 rounds to its register first, and then to the type
_OWN_ROUNDING = 2.0**-44  # of this analysis, which runs in doubles and calls the same library functions
_EXACT = {"neg", "fabs", "min", "max", "sign", "select", "lt", "le", "eq", "ne", "and", "or", "not"}
_CORRECTLY_ROUNDED = {"add", "sub", "mul", "square", "reciprocal", "sqrt"}


class Bound(NamedTuple):
    """The exact and the computed value both lie from `low` to `high`, at most `error` apart. NaN means unknown."""

    low: np.ndarray
    high: np.ndarray
    error: np.ndarray

    @property
    def largest(self) -> np.ndarray:
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def least(self) -> np.ndarray:
        return np.asarray(np.maximum(np.maximum(self.low, -self.high), 0))


def _hull(error: np.ndarray, *values: np.ndarray) -> Bound:
    ends = np.broadcast_arrays(*values)
    return Bound(np.min(ends, axis=0), np.max(ends, axis=0), error)


def _only(valid: np.ndarray, bound: Bound) -> Bound:
    return Bound(*(np.where(valid, part, np.nan) for part in bound))


def _multiply(a: Bound, b: Bound) -> Bound:
    error = a.largest * b.error + b.largest * a.error
    return _hull(error, a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)


def _monotone(function: Callable[..., np.ndarray], slope: Callable[[Bound], np.ndarray | float], a: Bound) -> Bound:
    return _hull(slope(a) * a.error, function(a.low), function(a.high))


def _root(a: Bound) -> Bound:
    """|sqrt(p) - sqrt(q)| <= sqrt(|p - q|) takes over where the slope is unbounded."""
    return Bound(np.sqrt(a.low), np.sqrt(a.high), np.fmin(a.error / (2 * np.sqrt(a.low)), np.sqrt(a.error)))


def _passes(a: Bound, point: float, period: float) -> np.ndarray:
    """Whether the interval may hold `point` plus a whole number of periods."""
    slack = _OWN_ROUNDING * (1 + a.largest)
    return np.asarray(np.floor((a.high + slack - point) / period) >= np.ceil((a.low - slack - point) / period))


def _wave(function: Callable[..., np.ndarray], crest: float, a: Bound) -> Bound:
    low, high, _ = _hull(a.error, function(a.low), function(a.high))
    low = np.where(_passes(a, crest + math.pi, math.tau), -1.0, low)
    return Bound(low, np.where(_passes(a, crest, math.tau), 1.0, high), a.error)


def _tangent(a: Bound) -> Bound:
    image = _hull(a.error, np.tan(a.low), np.tan(a.high))
    return _only(~_passes(a, math.pi / 2, math.pi), image._replace(error=(1 + image.largest**2) * a.error))


def _angle(y: Bound, x: Bound) -> Bound:
    error = (x.error + y.error) / np.maximum(x.least, y.least)
    return _only((x.low > 0) | (y.least > 0), _hull(error, np.array(-math.pi), np.array(math.pi)))


def _power(base: Bound, exponent: Bound) -> Bound:
    """The slopes of a^c are c a^(c-1) and a^c log a, and for a <= 1 and c > 0 the second is smaller than 1 / c."""
    pairs = [(a, c) for a in base[:2] for c in exponent[:2]]
    image = _hull(base.error, *(a**c for a, c in pairs))
    by_base = exponent.largest * _hull(base.error, *(a ** (c - 1) for a, c in pairs)).high
    below_one = np.where(exponent.low > 0, 1 / exponent.low, image.high * abs(np.log(base.low)))
    by_exponent = below_one + image.high * np.log(np.maximum(base.high, 1))
    return _only(base.low >= 0, image._replace(error=by_base * base.error + by_exponent * exponent.error))


def _truth(surely: np.ndarray, never: np.ndarray, *operands: Bound) -> Bound:
    """A test can come out differently in the C only if it is open on the interval, and an operand has an error."""
    errors = sum(operand.error for operand in operands)
    may_flip = ~surely & ~never & (errors > 0)
    return _only(np.isfinite(errors), Bound(surely * 1.0, ~never * 1.0, may_flip * 1.0))


def _equal(a: Bound, b: Bound) -> Bound:
    return _truth(np.array(False), (a.high < b.low) | (b.high < a.low), a, b)


def _negated(test: Bound) -> Bound:
    return Bound(1 - test.high, 1 - test.low, test.error)


def _select(test: Bound, yes: Bound, no: Bound) -> Bound:
    either = _hull(np.maximum(yes.error, no.error), yes.low, yes.high, no.low, no.high)
    either = either._replace(error=np.where(test.error == 0, either.error, either.high - either.low))
    parts = (np.where(test.low == 1, a, np.where(test.high == 0, b, c)) for a, b, c in zip(yes, no, either))
    return _only(np.isfinite(test.error), Bound(*parts))


def _least(a: Bound, b: Bound) -> Bound:
    return Bound(np.minimum(a.low, b.low), np.minimum(a.high, b.high), np.maximum(a.error, b.error))


def _greatest(a: Bound, b: Bound) -> Bound:
    return Bound(np.maximum(a.low, b.low), np.maximum(a.high, b.high), np.maximum(a.error, b.error))


_RULES: dict[str, Callable[..., Bound]] = {
    "add": lambda a, b: Bound(a.low + b.low, a.high + b.high, a.error + b.error),
    "sub": lambda a, b: Bound(a.low - b.high, a.high - b.low, a.error + b.error),
    "neg": lambda a: Bound(-a.high, -a.low, a.error),
    "mul": _multiply,
    "square": lambda a: Bound(a.least**2, a.largest**2, 2 * a.largest * a.error),
    "reciprocal": lambda a: _only(a.least > 0, Bound(1 / a.high, 1 / a.low, a.error / a.least**2)),
    "sqrt": _root,
    "pow": _power,
    "fabs": lambda a: Bound(a.least, a.largest, a.error),
    "min": _least,
    "max": _greatest,
    "sign": lambda a: Bound(np.sign(a.low), np.sign(a.high), np.where(a.least > 0, 0.0, 2 * np.sign(a.error))),
    "lt": lambda a, b: _truth(a.high < b.low, a.low >= b.high, a, b),
    "le": lambda a, b: _truth(a.high <= b.low, a.low > b.high, a, b),
    "eq": _equal,
    "ne": lambda a, b: _negated(_equal(a, b)),
    "not": _negated,
    "and": _least,
    "or": _greatest,
    "select": _select,
    "sin": partial(_wave, np.sin, math.pi / 2),
    "cos": partial(_wave, np.cos, 0.0),
    "tan": _tangent,
    "atan2": _angle,
    "sinc": lambda a: _hull(a.error / 2, np.array(-0.25), np.array(1.0)),
    "cosh": lambda a: Bound(np.cosh(a.least), np.cosh(a.largest), np.sinh(a.largest) * a.error),
    "sinh": partial(_monotone, np.sinh, lambda a: np.cosh(a.largest)),
    "exp": partial(_monotone, np.exp, lambda a: np.exp(a.high)),
    "log": partial(_monotone, np.log, lambda a: 1 / a.low),
    "tanh": partial(_monotone, np.tanh, lambda _: 1.0),
    "atan": partial(_monotone, np.arctan, lambda _: 1.0),
    "asinh": partial(_monotone, np.arcsinh, lambda _: 1.0),
    "erf": partial(_monotone, np.vectorize(math.erf, otypes=[float]), lambda _: 2 / math.sqrt(math.pi)),
    "asin": partial(_monotone, np.arcsin, lambda a: ((1 - a.largest) * (1 + a.largest)) ** -0.5),
    "acos": partial(_monotone, np.arccos, lambda a: ((1 - a.largest) * (1 + a.largest)) ** -0.5),
    "atanh": partial(_monotone, np.arctanh, lambda a: 1 / ((1 - a.largest) * (1 + a.largest))),
    "acosh": partial(_monotone, np.arccosh, lambda a: ((a.low - 1) * (a.low + 1)) ** -0.5),
}


def stored(number: sp.Expr, precision: str) -> float:
    """The value that the C holds for an exact constant."""
    with np.errstate(over="ignore"):
        return float(TYPES[precision](float(number if number.is_Rational else number.evalf(30))))


@dataclass(frozen=True)
class ErrorBound:
    """From boxes of arguments to the largest difference between the C's results and the exact ones.

    The first `exact_arguments` are numbers that the C already holds. Later ones are rounded to its type on the way in.
    """

    operations: Operations
    precision: str
    exact_arguments: int = 0

    def __call__(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Of shape (..., results), from ends of shape (..., arguments). It is infinite where there is no bound."""
        low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
        bounds: list[Bound] = []
        with np.errstate(all="ignore"):
            for operation in self.operations.steps:
                bounds.append(self._bound(operation, bounds, low, high))
        errors = np.empty((*low.shape[:-1], len(self.operations.results)))
        for column, place in enumerate(self.operations.results):
            errors[..., column] = bounds[place].error
        return np.where(np.isnan(errors), np.inf, errors)

    def _bound(self, operation: Operation, earlier: list[Bound], low: np.ndarray, high: np.ndarray) -> Bound:
        half_ulp = float(np.finfo(TYPES[self.precision]).eps) / 2 * _DOUBLE_ROUNDING
        if operation.name == "argument":
            given = Bound(low[..., operation.value], high[..., operation.value], np.zeros(()))
            return given if operation.value < self.exact_arguments else self._rounded(given, half_ulp)
        if operation.name == "constant":
            value = np.array(stored(operation.value, self.precision))
            constant = Bound(value, value, 0 * value)
            is_exact = np.isfinite(value) and sp.Rational(float(value)) == operation.value
            return constant if is_exact else self._rounded(constant, half_ulp)
        result = _RULES[operation.name](*(earlier[place] for place in operation.operands))
        if operation.name in _EXACT:
            return result
        return self._rounded(result, half_ulp if operation.name in _CORRECTLY_ROUNDED else 2 * _LIBRARY_ULPS * half_ulp)

    def _rounded(self, bound: Bound, relative: float) -> Bound:
        """Add one rounding. It never changes a sign, and a processor may flush a subnormal result to zero."""
        limits = np.finfo(TYPES[self.precision])
        tiny = float(limits.tiny)
        widening = relative + _OWN_ROUNDING
        low = bound.low - widening * abs(bound.low) - tiny
        high = bound.high + widening * abs(bound.high) + tiny
        error = (bound.error + relative * bound.largest) * (1 + _OWN_ROUNDING) + tiny
        widened = Bound(np.where(bound.low >= 0, np.maximum(low, 0), low), high, error)
        return _only(widened.largest < float(limits.max), widened)


@dataclass(frozen=True)
class Rounding:
    """`start` takes boxes of measurements and bounds the first memory's error.

    `step` takes boxes of `Firmware.arguments`, and bounds the errors of the outputs followed by the next memory.
    """

    start: ErrorBound
    step: ErrorBound


@lru_cache(maxsize=8)
def firmware_rounding(firmware: Firmware, precision: str) -> Rounding:
    """The operations of the firmware's two C functions, with their error bounds."""
    start = Operations(firmware.measurements, firmware.start)
    step = Operations(firmware.arguments, firmware.output + firmware.update, firmware.definitions)
    # The outputs sent count as rounded on the way in, because at first they stand for the exact resting input.
    return Rounding(ErrorBound(start, precision), ErrorBound(step, precision, len(firmware.memory)))
