"""The stabilising solution of an algebraic Riccati equation, checked before it is used."""

import warnings

import numpy as np

from workbench.errors import InputError
from workbench.model.time_base import TimeBase

# Residuals, as shares of the equation's terms. Refinement stops at the first, and above the second it is refused.
_ROUNDING = 1e-13
_ACCEPTABLE = 1e-7
_NEWTON_STEPS = 8  # from any usable answer, quadratic convergence needs fewer


def solve_riccati(
    time: TimeBase, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """(p, k) such that u = -k x stabilises, and has the least total x' p x of x' q x + 2 x' n u + u' r u.

    scipy's answer is refined by Newton's method (Kleinman's, or Hewer's in discrete time), and refused unless it then
    stabilises and solves the equation.
    """
    cross = np.zeros(b.shape) if n is None else n
    size = np.sqrt(r.diagonal())  # inputs in units of their own cost, which the solver needs to stay accurate
    with warnings.catch_warnings(action="ignore"):  # about conditioning, which the residual judges
        try:
            p, k, residual = _refined(time, a, b / size, q, r / np.outer(size, size), cross / size)
        except (np.linalg.LinAlgError, ValueError):
            residual = np.inf
    if not residual <= _ACCEPTABLE:
        raise InputError(
            "The Riccati equation of the linearisation has no stabilising solution in double precision: an input "
            "barely reaches, or the cost barely sees, a mode that does not decay. Check the units and the weights, "
            "or add an input."
        )
    return p, k / size[:, None]


def _refined(
    time: TimeBase, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The stabilising iterate with the least residual, and that residual. It is infinite if none stabilises."""
    p = time.riccati(a, b, q, r, n)
    best = (p, np.zeros(b.T.shape), np.inf)
    for _ in range(_NEWTON_STEPS):
        k = time.gain(a, b, p, r, n)
        closed = a - b @ k
        if not time.is_stable(closed):
            break
        running = q - n @ k - k.T @ n.T + k.T @ r @ k
        error = time.form_change(closed, p) + running
        terms = abs(q) + abs(k.T @ r @ k) + abs(time.form_change(abs(a), abs(p)))
        residual = float(abs(error).max() / (terms.max() or 1))
        if residual < best[2]:
            best = (p, k, residual)
        if residual <= _ROUNDING:
            break
        correction = time.lyapunov(closed, error)
        p = p + (correction + correction.T) / 2
    return best
