"""Functions to try when the linearisation is not exponentially stable, so that it gives no Lyapunov equation."""

from collections.abc import Sequence

import numpy as np
import sympy as sp

_DIAGONALISABLE = 1e6  # the largest condition number of the eigenvectors
_DENOMINATOR = 10**5  # large enough for typed coefficients, and far too small to fit rounding


def marginal_forms(z: Sequence[sp.Symbol], jacobian: np.ndarray, scale: np.ndarray) -> list[sp.Expr]:
    """Sums of squares of the unit states, of the user's own, and of the linearisation's modes.

    An undamped mode must cancel exactly in V', so each coefficient is taken as the simple fraction that is nearest.
    """
    own = sp.Matrix([sp.Rational(s) * state for s, state in zip(scale, z)])
    forms = [sp.Add(*(state**2 for state in z)), own.dot(own)]
    shapes = np.linalg.eig(np.nan_to_num(scale[:, None] * jacobian / scale))[1]
    if np.linalg.cond(shapes) < _DIAGONALISABLE:
        modes = np.linalg.inv(shapes)
        modes /= abs(modes).max(1, keepdims=True)
        rounded = sp.Matrix((modes.conj().T @ modes).real)
        weights = rounded.applyfunc(lambda weight: sp.Rational(weight).limit_denominator(_DENOMINATOR))
        forms.append(sp.expand(own.dot(weights @ own)))
    return list({form.primitive()[1]: form for form in forms}.values())
