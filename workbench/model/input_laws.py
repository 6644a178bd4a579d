"""Costs of one input whose slope has an inverse in closed form, and how to recognise them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.model.evaluate import Precise
from workbench.model.expressions import decimal, substitute

_S = sp.Symbol("s", real=True)
_AGREEMENT = 1e-9  # constants that were worked out in floats, such as 1/0.3, miss the form by their rounding


class _Family(NamedTuple):
    """W'(v) = (a / k) slope(k v), where slope(s) = s + cubic s^3 + ..., and a and k are positive."""

    cubic: sp.Rational
    slope: Callable[[np.ndarray], np.ndarray]
    inverse: sp.Expr


_FAMILIES = (
    _Family(sp.Rational(1, 3), np.arctanh, sp.tanh(_S)),  # Lyshevski's, and Abu-Khalaf and Lewis's
    _Family(sp.S.One, lambda s: s / (1 - s**2), 2 * _S / (1 + sp.sqrt(1 + 4 * _S**2))),  # -log(1 - v^2)
    _Family(sp.Rational(1, 3), np.tan, sp.atan(_S)),  # -log(cos(v))
    _Family(sp.Rational(1, 6), np.sinh, sp.asinh(_S)),  # cosh(v) - 1
    _Family(sp.Rational(4, 3), lambda s: s + 4 * s**3 / 3, sp.sinh(sp.asinh(3 * _S) / 3)),  # v^2 + c v^4
)


def inverse_slope(slope: sp.Expr, u: sp.Symbol, rest: sp.Expr, samples: Sequence[float]) -> sp.Lambda | None:
    """The function from W'(u) back to u - rest, if the slope W' matches a known family at these samples of u."""
    linear = substitute(slope.diff(u), {u: rest})
    cubic = substitute(slope.diff(u, 3), {u: rest}) / 6
    if not (linear.is_positive and cubic.is_nonnegative):
        return None
    function = Precise([u], [slope])
    found = np.array([function.value([decimal(sample)])[0] for sample in samples])
    v = np.array(samples) - float(rest)
    if cubic.is_zero:
        return sp.Lambda(_S, _S / linear) if np.allclose(found, float(linear) * v, _AGREEMENT, 0) else None
    for family in _FAMILIES:
        k = sp.sqrt(cubic / linear / family.cubic)
        k = k if k.is_Rational else decimal(k)
        with np.errstate(all="ignore"):
            expected = float(linear / k) * family.slope(float(k) * v)
        if np.allclose(found, expected, _AGREEMENT, 0):
            return sp.Lambda(_S, substitute(family.inverse, {_S: k * _S / linear}) / k)
    return None
