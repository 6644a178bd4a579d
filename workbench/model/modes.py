"""Modes of a linearisation: which are stable, and which no input reaches or no cost sees."""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from workbench.model.names import listing
from workbench.model.time_base import TimeBase

_ROUNDING = 1e-12  # of a unit vector
_INVOLVED = 0.05  # of the largest part in a mode, for a state to be named
_TINY = np.finfo(float).tiny


def stuck_mode(a: np.ndarray, b: np.ndarray, states: Sequence[sp.Symbol], time: TimeBase) -> str | None:
    """Describe a mode of `a` that does not decay and lies outside the reach of b, a b, a a b and so on, if any."""
    shifted = time.motion_matrix(a)  # which reaches the same states, and is not nearly the identity
    beyond = _unreached(shifted, b)
    sizes = reach_sizes(shifted, b)
    if _unreached(shifted * sizes / sizes[:, None], b / sizes[:, None]).shape[1] == 0:
        return None  # only the units made a coupling look like rounding
    eigenvalues, directions = np.linalg.eig(beyond.T @ a.T @ beyond)
    for k in np.flatnonzero(~time.decays(eigenvalues, a)):
        weights = abs(beyond @ directions[:, k])
        involved = listing(x for x, weight in zip(states, weights) if weight > _INVOLVED * weights.max())
        return f"mode in {involved}, with eigenvalue {pole_text(eigenvalues[k])}"
    return None


def reach_sizes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How strongly the columns of b drive each state along its shortest path, as powers of two. It is 1 for no path."""
    sizes = abs(b).max(1)
    rate = abs(np.linalg.eigvals(abs(a))).max() or 1
    for _ in a:
        sizes = np.where(sizes > 0, sizes, abs(a) @ sizes / rate)
    return np.asarray(2.0 ** np.round(np.log2(np.where(sizes > 0, sizes, 1))))


def _unreached(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the complement of the span of b, a b, a a b and so on."""
    reached = np.zeros((len(a), 0))
    fresh = b / np.maximum(np.linalg.norm(b, axis=0), _TINY)
    while fresh.size:
        for _ in range(2):  # the second pass removes what rounding left of the first
            fresh = fresh - reached @ (reached.T @ fresh)
        vectors, sizes, _ = np.linalg.svd(fresh, full_matrices=False)
        new = vectors[:, sizes > _ROUNDING]
        reached = np.hstack([reached, new])
        fresh = a @ new / max(np.linalg.norm(a, 2), _TINY)
    return np.asarray(np.linalg.svd(reached)[0][:, reached.shape[1] :])


def pole_text(eigenvalue: complex) -> str:
    """Such as `-1` or `0.5 ± 2i`."""
    real = f"{eigenvalue.real + 0.0:.4g}"
    return f"{real} ± {abs(eigenvalue.imag):.4g}i" if eigenvalue.imag else real
