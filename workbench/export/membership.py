"""Whether a state lies in a proved region, as a CasADi function that may miss a thin rim and never adds to it."""

from functools import reduce
from math import comb

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen.graph import Law
from workbench.model import Plant

_STRETCHES = 8  # of the line, for a polynomial: its Bernstein bound converges quadratically
_FINE_STRETCHES = 128  # for any other function, whose bound is of first order
_EPSILON = float(np.finfo(float).eps)
_PADDING = 2.0**-44  # of each end of an interval: it covers a library function's 64 ulps, and a long sum's rounding
_RISING = {getattr(sp, name): getattr(ca, name) for name in ("exp", "log", "tanh", "sinh", "erf", "sign")}
_RISING |= {getattr(sp, name): getattr(ca, name) for name in ("atan", "asin", "asinh", "acosh", "atanh")}
_RISING |= {sp.Heaviside: lambda x: (1 + ca.sign(x)) / 2}
_EVEN = {sp.Abs: ca.fabs, sp.cosh: ca.cosh}
_WAVES = {sp.sin: ca.sin, sp.cos: ca.cos}
_EXTREMES = {sp.Max: ca.fmax, sp.Min: ca.fmin}

Range = tuple[ca.SX, ca.SX]


def membership(plant: Plant, lyapunov: sp.Expr, level: float) -> ca.Function | None:
    """1 only if the state is in the domain and the straight line from rest to it stays in {lyapunov <= level}.

    The line tells the piece around the equilibrium from any other. The function is bounded along all of it, with the
    rounding of its own terms counted, however they cancel. The result is None if an operation has no bound.
    """
    unit = plant.unit
    x = ca.MX.sym("x", len(plant.x))
    function = unit.to_unit(lyapunov)
    is_polynomial = function.is_polynomial(*unit.z)
    blur = _EPSILON * abs(unit.x_rest) / unit.scale  # what rounding the equilibrium does to z
    try:
        heights = (_polynomial_heights if is_polynomial else _interval_heights)(function, unit.z, blur)
    except NotImplementedError:
        return None
    low, high = np.array(plant.domain, float).T
    below = ca.vec(heights((x - unit.x_rest) / unit.scale)) <= level * (1 - _PADDING)
    tests = ca.vertcat(x >= low, x <= high, below)
    inside = ca.Function("inside", [x], [ca.densify(ca.sum1(tests) == tests.numel())], ["x"], ["inside"])
    return inside.expand() if is_polynomial else inside


def _polynomial_heights(function: sp.Expr, symbols: tuple[sp.Symbol, ...], blur: np.ndarray) -> ca.Function:
    """From z to the Bernstein coefficients along the line plus their rounding. The largest bounds the polynomial.

    With every coefficient made positive the polynomial has no cancellation, and so measures the size of the terms.
    """
    z = ca.SX.sym("z", len(symbols))
    terms = sp.Poly(function, *symbols).terms()
    degree = max(sum(powers) for powers, _ in terms)
    parts = [sp.Add(*(c * sp.prod(map(pow, symbols, p)) for p, c in terms if sum(p) == k)) for k in range(degree + 1)]
    law = Law.of(symbols, parts)
    heights = ca.DM(_bernstein(degree, _STRETCHES if degree > 2 else 1)) @ law.function(z, law.weights)

    magnitude = Law.of(symbols, [sp.Add(*(abs(c) * sp.prod(map(pow, symbols, p)) for p, c in terms))])
    size = magnitude.function(ca.fabs(z) + blur, magnitude.weights)
    rounding = 2 * _EPSILON * (len(terms) + 8 * degree) * size  # twice the count of roundings that a term can meet
    if blur.any():
        rounding += size - magnitude.function(ca.fabs(z), magnitude.weights)
    return ca.Function("heights", [z], [heights + rounding])


def _bernstein(degree: int, stretches: int) -> np.ndarray:
    """From the coefficients of a polynomial in s to its Bernstein coefficients on equal stretches of 0 <= s <= 1."""
    powers = range(degree + 1)
    convert = np.array([[comb(i, j) / comb(degree, j) for j in powers] for i in powers])
    shifts = (
        [[comb(k, j) * start ** max(k - j, 0) / stretches**k for k in powers] for j in powers]
        for start in range(stretches)
    )
    return np.vstack([convert @ shift for shift in shifts])


def _interval_heights(function: sp.Expr, symbols: tuple[sp.Symbol, ...], blur: np.ndarray) -> ca.Function:
    """From z to a bound on each short stretch of the line: its first value, plus the most that the slope can add."""
    z = ca.SX.sym("z", len(symbols))
    start = ca.SX.sym("start")
    ends = [_padded(z[k] - blur[k], z[k] + blur[k]) for k in range(len(symbols))]

    def between(*shares: ca.SX) -> _Ranges:
        return _Ranges({s: _hull(*(end * share for end in pair for share in shares)) for s, pair in zip(symbols, ends)})

    first = between(start)
    along = between(start, start + 1 / _FINE_STRETCHES)
    slopes = [along(function.diff(symbol)) for symbol in symbols]
    climbs = [_hull(*(a * b for a in slope for b in pair))[1] for slope, pair in zip(slopes, ends)]
    bound = first(function)[1] + ca.fmax(sum(climbs), 0) / _FINE_STRETCHES
    height = ca.if_else(ca.logic_and(first.defined, along.defined), bound, np.inf)
    point = ca.MX.sym("z", len(symbols))
    stretch = ca.Function("stretch", [z, start], [height])
    starts = np.arange(_FINE_STRETCHES)[None] / _FINE_STRETCHES
    return ca.Function("heights", [point], [stretch.map(_FINE_STRETCHES)(point, starts)])


def _hull(*values: ca.SX) -> Range:
    return reduce(ca.fmin, values), reduce(ca.fmax, values)


def _padded(low: ca.SX, high: ca.SX) -> Range:
    """Each end moved outward in proportion, so that it keeps its sign."""
    return low - _PADDING * ca.fabs(low), high + _PADDING * ca.fabs(high)


class _Ranges:
    """Outward interval arithmetic on sympy expressions. `defined` is 1 unless a bound may be wrong or infinite."""

    def __init__(self, known: dict[sp.Expr, Range]) -> None:
        self._known = known
        self.defined = ca.SX(1)

    def __call__(self, expression: sp.Expr) -> Range:
        if expression.is_number:
            return _padded(ca.SX(float(expression)), ca.SX(float(expression)))
        if expression not in self._known:
            low, high = self._known[expression] = _padded(*self._enclose(expression))
            self.defined = ca.logic_and(self.defined, high - low < 1e100)
        return self._known[expression]

    def _enclose(self, expression: sp.Expr) -> Range:
        kind = expression.func
        if kind is sp.acos:
            return self(sp.pi / 2 - sp.asin(*expression.args))
        if kind not in {sp.Add, sp.Mul, sp.Pow, sp.tan, *_RISING, *_EVEN, *_WAVES, *_EXTREMES}:
            raise NotImplementedError(kind)
        parts = [self(argument) for argument in expression.args]
        if kind is sp.Mul:
            return reduce(lambda a, b: _hull(*(p * q for p in a for q in b)), parts)
        if kind is sp.Add or kind in _EXTREMES:
            lows, highs = zip(*parts)
            return reduce(_EXTREMES.get(kind, ca.plus), lows), reduce(_EXTREMES.get(kind, ca.plus), highs)
        low, high = parts[0]
        if kind in _RISING:
            return _RISING[kind](low), _RISING[kind](high)
        if kind in _WAVES:  # the second derivative is at most 1
            least, most = _hull(_WAVES[kind](low), _WAVES[kind](high))
            return least - (high - low) ** 2 / 8, most + (high - low) ** 2 / 8
        if kind is sp.tan:
            return self(sp.Mul(sp.sin(*expression.args), 1 / sp.cos(*expression.args)))
        nearest = ca.fmax(low, ca.fmin(high, 0))
        if kind in _EVEN:
            return _hull(*map(_EVEN[kind], (low, high, nearest)))
        if not expression.exp.is_number:
            return self(sp.exp(expression.exp * sp.log(expression.base), evaluate=False))
        ends = [end ** float(expression.exp) for end in (low, high, nearest)]
        self.defined = ca.logic_and(self.defined, ca.fabs(sum(ends)) < 1e100)  # fmin and fmax would hide a NaN
        return _hull(*ends)
