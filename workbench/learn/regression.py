"""Column-scaled orthogonal least squares, with a rank check that names what the data cannot determine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from workbench.model.names import listing

MAX_CONDITION = 1e12


class LearningError(Exception):
    """An iteration cannot go on. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Fit:
    """The solution, the condition number after scaling, and the residual as a share of the target's size."""

    weights: np.ndarray
    condition: float
    residual: float


def solve(regressor: np.ndarray, target: np.ndarray, labels: Callable[[], Sequence[str]]) -> Fit:
    """Minimise |regressor @ weights - target|. `labels` gives the weights' names, if they are needed."""
    rows, unknowns = regressor.shape
    if rows < unknowns:
        raise LearningError(f"{rows} equations cannot determine {unknowns} weights. Record more data.")
    table = np.empty((rows, unknowns + 1), order="F")
    table[:, :-1], table[:, -1] = regressor, target
    sizes = np.linalg.norm(table, axis=0)
    if not np.isfinite(sizes).all():
        raise LearningError("The data are not finite: the state or the policy ran away. Use a smaller signal or basis.")
    sizes[sizes == 0] = 1
    table /= sizes
    triangle = np.triu(scipy.linalg.qr(table, mode="raw", overwrite_a=True, check_finite=False)[1])
    square = triangle[:unknowns, :unknowns]
    singular = scipy.linalg.svdvals(square, check_finite=False)
    if not singular[-1] * MAX_CONDITION > singular[0]:
        names = [name for name, hidden in zip(labels(), undetermined(square)) if hidden]
        raise LearningError(
            f"The data cannot determine the weights of {listing(names, 8)}. Probe every input with a richer "
            "signal, or remove basis functions that repeat others."
        )
    weights = scipy.linalg.solve_triangular(square, triangle[:unknowns, -1], check_finite=False)
    residual = abs(triangle[-1, -1]) if rows > unknowns else 0.0
    return Fit(weights * sizes[-1] / sizes[:-1], float(singular[0] / singular[-1]), float(residual))


def undetermined(scaled: np.ndarray) -> np.ndarray:
    """Which unknowns of a column-scaled regressor can change without changing the fit."""
    _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
    shares = np.linalg.norm(directions[singular * MAX_CONDITION <= singular[0]], axis=0)
    return np.asarray(shares > 0.01 * shares.max(initial=0))
