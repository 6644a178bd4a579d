"""Numbers from expressions without compiling: over samples in doubles, and at one point in high precision.

Derivatives at a point are central differences in 120 digits. They are right to double precision, and they need no
special case for sinc or x*Abs(x), whose symbolic derivatives have no value at zero.
"""

from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from workbench.model.expressions import substitute

_DIGITS = 120
_STEP = "1e-30"


def _lambdify(symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Basic], modules: Any) -> Callable[..., Any]:
    plain = {symbol: sp.Symbol(f"a{k}", real=True) for k, symbol in enumerate(symbols)}
    renamed = [substitute(sp.sympify(expression), plain) for expression in expressions]
    return sp.lambdify(list(plain.values()), renamed, modules, docstring_limit=0)


class Vectorised:
    """A numpy function from points of shape (..., symbols) to values of shape (..., expressions)."""

    def __init__(self, symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Basic]) -> None:
        self._symbols = tuple(symbols)
        self._expressions = tuple(expressions)
        self._function = _lambdify(symbols, expressions, [{"erf": np.vectorize(mpmath.fp.erf, otypes=[float])}, np])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points = np.asarray(points, float)
        values = np.empty((*points.shape[:-1], len(self._expressions)))
        with np.errstate(all="ignore"):
            for k, column in enumerate(self._function(*np.moveaxis(points, -1, 0))):
                values[..., k] = column
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Vectorised, (self._symbols, self._expressions)


def vectorised(symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Basic]) -> Vectorised:
    """Expressions as a numpy function, which can be pickled."""
    return Vectorised(symbols, expressions)


def spread(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """Fixed sample points of a box, a third of them with coordinates on its faces or at its middle."""
    rng = np.random.default_rng(0)
    shares = rng.random((count, len(low)))
    snapped = rng.random(shares.shape) < 0.6
    snapped[count // 3 :] = False
    return np.asarray(low + (high - low) * np.where(snapped, np.round(2 * shares) / 2, shares))


class Precise:
    """Expressions as a function of exact points. A value that is not real and finite comes back as NaN."""

    def __init__(self, symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Expr]) -> None:
        self._function = _lambdify(symbols, expressions, "mpmath")
        self._size = len(expressions)

    def _near(self, point: Sequence[sp.Expr], step: Any = 0) -> Callable[..., np.ndarray]:
        """The values at the point, moved by one step for each (axis, sign) given."""
        centre = [mpmath.mpf(sp.N(coordinate, _DIGITS)) for coordinate in point]

        def values(*moves: tuple[int, int]) -> np.ndarray:
            moved = list(centre)
            for axis, sign in moves:
                moved[axis] += sign * step
            try:
                return np.array([mpmath.mpf(value) for value in self._function(*moved)], object)
            except (ZeroDivisionError, TypeError, ValueError):
                return np.full(self._size, mpmath.nan, object)

        return values

    def value(self, point: Sequence[sp.Expr]) -> np.ndarray:
        """The values, of shape (expressions,)."""
        with mpmath.workdps(_DIGITS):
            return self._near(point)().astype(float)

    def jacobian(self, point: Sequence[sp.Expr]) -> np.ndarray:
        """First derivatives, of shape (expressions, symbols): the mean slope at a kink, and NaN at a jump."""

        def differences(step: Any) -> Any:
            near = self._near(point, step)
            return [(near((k, 1)) - near((k, -1))) / (2 * step) for k in range(len(point))]

        return _limit(differences).T

    def hessian(self, point: Sequence[sp.Expr]) -> np.ndarray:
        """Second derivatives of the first expression, and NaN where it has a kink."""

        def differences(step: Any) -> Any:
            near, result = self._near(point, step), np.zeros((len(point), len(point)))
            for i, j in zip(*np.triu_indices(len(point))):
                total = sum(a * b * near((i, a), (j, b))[0] for a in (1, -1) for b in (1, -1))
                result[i, j] = result[j, i] = total / (2 * step) ** 2
            return result

        return _limit(differences)


def _limit(differences: Callable[[Any], Any]) -> np.ndarray:
    """Drop what only the step put there: a trace of higher-order terms, or the huge quotient across a jump.

    A tiny or huge value that a shorter step gives too comes from the units, and is kept.
    """
    with mpmath.workdps(_DIGITS):
        values = np.array(differences(mpmath.mpf(_STEP)), object).astype(float)
        kept = (abs(values) >= 1e-24) & (abs(values) < 1e24)
        if (~kept & (abs(values) > 1e-45)).any():
            again = np.array(differences(mpmath.mpf(_STEP) / 7), object).astype(float)
            kept |= np.isfinite(values) & np.isclose(values, again, rtol=1e-9, atol=0)
    return np.where(kept, values, np.where(abs(values) < 1e-24, 0.0, np.nan))
