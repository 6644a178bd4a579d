"""Modes of a linearisation: which are stable, and which no input reaches or no cost sees."""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from workbench.model.names import listing


def growth(eigenvalues: np.ndarray, dt: float | None) -> np.ndarray:
    """Each mode's exponential rate of growth per second, negative when it decays."""
    return np.asarray(np.log(np.maximum(abs(eigenvalues), 1e-300)) / dt if dt else eigenvalues.real)


def settling_time(eigenvalues: np.ndarray, dt: float | None, rate: float) -> float:
    """A hundred times the slowest time constant among the modes that decay, and at least 100 / `rate`."""
    decay = -growth(eigenvalues, dt)
    return float(100 / decay[decay > 1e-9 * rate].min(initial=rate))


def undamped(eigenvalues: np.ndarray, matrix: np.ndarray, dt: float | None) -> np.ndarray:
    """Which of these eigenvalues of `matrix` do not decay, to rounding."""
    return np.asarray(growth(eigenvalues, dt) * (dt or 1) >= -1e-12 * np.linalg.norm(matrix, 2))


def unstable_pole(matrix: np.ndarray, dt: float | None) -> str | None:
    """The fastest-growing eigenvalue as text, or None if every mode decays."""
    poles = np.linalg.eigvals(matrix)
    return pole_text(poles[growth(poles, dt).argmax()]) if undamped(poles, matrix, dt).any() else None


def stuck_mode(a: np.ndarray, b: np.ndarray, states: Sequence[sp.Symbol], dt: float | None) -> str | None:
    """Describe a mode of `a` that does not decay and lies outside the reach of b, a b, a a b and so on, if any."""
    reached, fresh = np.zeros((len(a), 0)), b / np.maximum(np.linalg.norm(b, axis=0), 1e-300)
    shifted = a - np.eye(len(a)) if dt else a
    while fresh.size:
        for _ in range(2):  # the second pass removes what rounding left of the first
            fresh = fresh - reached @ (reached.T @ fresh)
        vectors, sizes, _ = np.linalg.svd(fresh, full_matrices=False)
        new = vectors[:, sizes > 1e-12]
        reached, fresh = np.hstack([reached, new]), shifted @ new / max(np.linalg.norm(shifted, 2), 1e-300)
    beyond = np.linalg.svd(reached)[0][:, reached.shape[1] :]
    eigenvalues, directions = np.linalg.eig(beyond.T @ a.T @ beyond)
    for k in np.flatnonzero(undamped(eigenvalues, a, dt)):
        weights = abs(beyond @ directions[:, k])
        involved = listing(x for x, weight in zip(states, weights) if weight > 0.05 * weights.max())
        return f"mode in {involved}, with eigenvalue {pole_text(eigenvalues[k])}"
    return None


def pole_text(eigenvalue: complex) -> str:
    """Such as `-1` or `0.5 ± 2i`."""
    real = f"{eigenvalue.real + 0.0:.4g}"
    return f"{real} ± {abs(eigenvalue.imag):.4g}i" if eigenvalue.imag else real
