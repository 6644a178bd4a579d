"""The stabilising solution of an algebraic Riccati equation, checked before it is used."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from workbench.errors import InputError
from workbench.model.modes import reach_sizes
from workbench.model.time_base import TimeBase

# Relative errors in p, as a Newton step estimates them. Refinement stops at the first, and refuses the second.
_ACCURATE = 1e-11
_ACCEPTABLE = 1e-3
_NEWTON_STEPS = 8  # from any usable answer, quadratic convergence needs fewer
_ROUNDING = 1e-10  # of the largest entry of p: a state that is worth less counts as worth this much


class _Solution(NamedTuple):
    error: float
    p: np.ndarray
    k: np.ndarray


def solve_riccati(
    time: TimeBase, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """(p, k) such that u = -k x stabilises, and has the least total x' p x of x' q x + 2 x' n u + u' r u.

    scipy's answer is refined by Newton's method (Kleinman's, or Hewer's in discrete time), and refused unless it then
    stabilises and a further step would hardly change it. A small residual alone does not show that.
    """
    n = np.zeros(b.shape) if n is None else n
    inputs = 1 / np.sqrt(r.diagonal())  # in units of their own cost, which the solver needs to stay accurate
    best = _Solution(np.inf, q, b.T)
    # The second try measures each state by how strongly the inputs drive it, and the cost by its largest weight.
    driven = reach_sizes(a, b * inputs)
    for states, cost in ((np.ones(len(a)), 1), (driven, max(1, (q.diagonal() * driven**2).max()))):
        scaled = (
            a * states / states[:, None],
            b * inputs / states[:, None],
            q * np.outer(states, states) / cost,
            r * np.outer(inputs, inputs) / cost,
            n * np.outer(states, inputs) / cost,
        )
        # Warnings are about conditioning, which the error judges.
        with warnings.catch_warnings(action="ignore"), suppress(np.linalg.LinAlgError, ValueError):
            for error, p, k in _newton(time, *scaled):
                if error < best.error:
                    best = _Solution(error, cost * p / np.outer(states, states), k * inputs[:, None] / states)
                if error <= _ACCURATE:
                    return best.p, best.k
    if best.error > _ACCEPTABLE:
        raise InputError(
            "The Riccati equation of the linearisation has no stabilising solution in double precision: an input "
            "barely reaches, or the cost barely sees, a mode that does not decay. Check the units and the weights, "
            "or add an input."
        )
    return best.p, best.k


def _newton(
    time: TimeBase, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray
) -> Iterator[_Solution]:
    """scipy's answer and its refinements, for as long as they stabilise."""
    p = time.riccati(a, b, q, r, n)
    for _ in range(_NEWTON_STEPS):
        k = time.gain(a, b, p, r, n)
        closed = a - b @ k
        if not time.is_stable(closed):
            return
        residual = time.form_change(closed, p) + q - n @ k - k.T @ n.T + k.T @ r @ k
        correction = time.lyapunov(closed, residual)
        correction = (correction + correction.T) / 2
        sizes = np.sqrt(np.maximum(abs(p.diagonal()), _ROUNDING * abs(p).max() or 1))
        yield _Solution(float(abs(correction / np.outer(sizes, sizes)).max()), p, k)
        p = p + correction
