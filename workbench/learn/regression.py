"""Column-scaled orthogonal least squares, with a rank check that names what the data cannot determine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgeqrf, dtrtrs

from workbench.model.names import listing

MAX_CONDITION = 1e12  # data are good to about 1e-14, so this leaves the weights two digits
_MOST_ALLOWANCE = 100.0  # emphasis raises the condition number and loses nothing, until rounding hides a lost rank
_BLOCK = 64  # columns that LAPACK may factor at once, which is at least as many as it wants
_INVOLVED = 0.01  # a weight with this share of the largest part in the null space is named


class LearningError(Exception):
    """An iteration cannot go on. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Fit:
    """The solution, the condition number after scaling, and the residual as a share of the target's size."""

    weights: np.ndarray
    condition: float
    residual: float


def solve(
    regressor: np.ndarray, target: np.ndarray, labels: Callable[[], Sequence[str]], emphasis: np.ndarray | None = None
) -> Fit:
    """Minimise |emphasis (regressor @ weights - target)|. The residual that it reports has no emphasis.

    `labels` gives the weights' names, if they are needed.
    """
    rows, unknowns = regressor.shape
    if rows < unknowns:
        raise LearningError(f"{rows} equations cannot determine {unknowns} weights. Record more data.")
    table = np.empty((rows, unknowns + 1), order="F")
    table[:, :-1] = regressor
    table[:, -1] = target
    if emphasis is not None:
        table *= emphasis[:, None]
    sizes = np.linalg.norm(table, axis=0)
    if not np.isfinite(sizes).all():
        raise LearningError("The data are not finite: the state or the policy ran away. Use a smaller signal or basis.")
    sizes[sizes == 0] = 1
    table /= sizes
    # LAPACK is called directly, since scipy's checks take longer than solving a small basis does.
    triangle = np.triu(dgeqrf(table, lwork=_BLOCK * (unknowns + 1), overwrite_a=True)[0][:unknowns])
    square = triangle[:, :-1]
    singular = np.linalg.svd(square, compute_uv=False)
    limit = MAX_CONDITION if emphasis is None else MAX_CONDITION * min(emphasis.max(), _MOST_ALLOWANCE)
    if not singular[-1] * limit > singular[0]:
        names = [name for name, hidden in zip(labels(), undetermined(square)) if hidden]
        raise LearningError(
            f"The data cannot determine the weights of {listing(names, 8)}. Probe every input with a richer "
            "signal, or remove basis functions that repeat others."
        )
    weights = dtrtrs(square, triangle[:, -1])[0] * (sizes[-1] / sizes[:-1])
    residual = np.linalg.norm(regressor @ weights - target) / (np.linalg.norm(target) or 1)
    return Fit(weights, float(singular[0] / singular[-1]), float(residual))


def undetermined(scaled: np.ndarray) -> np.ndarray:
    """Which unknowns of a column-scaled regressor can change without changing the fit."""
    _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
    shares = np.linalg.norm(directions[singular * MAX_CONDITION <= singular[0]], axis=0)
    return np.asarray(shares > _INVOLVED * shares.max(initial=0))
