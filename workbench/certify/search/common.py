"""One quadratic that falls along the linearisation at every corner of the parameter ranges."""

import numpy as np

from workbench.certify.search.field import VectorField
from workbench.numerics.convex import solve_convex

_GOOD_SHARE = 0.25  # of the best decay. A nominal form that keeps this much saves loading a solver
_SHARES = (0.5, 0.15, 0.03)  # of the best decay, asked of the solver in turn. Less gives a rounder set, harder to prove


def common_form(field: VectorField) -> np.ndarray | None:
    """The nominal Lyapunov matrix if it falls well everywhere, and else the largest ellipsoid that does, if any."""
    nominal = field.time.lyapunov(field.jacobians[0], np.eye(field.size))
    if len(field.jacobians) == 1 or field.share(nominal) > _GOOD_SHARE:
        return nominal
    whiten = np.linalg.inv(np.linalg.cholesky(nominal / np.linalg.eigvalsh(nominal)[0])).T
    for share in _SHARES:
        form = _largest_ellipsoid(field, whiten, share * field.decay)
        if form is not None and field.share(form) > share / 2:
            return form
    return nominal if field.share(nominal) > 0 else None


def _largest_ellipsoid(field: VectorField, whiten: np.ndarray, rate: float) -> np.ndarray | None:
    """Maximise log det X, where the inverse of X falls at this rate. The solver works in y, with z = whiten y."""
    import cvxpy as cp

    shape = cp.Variable((field.size, field.size), PSD=True)
    walls = field.walls @ whiten
    limits = [cp.diag(walls @ shape @ walls.T) <= 1]
    for a in np.linalg.solve(whiten, field.jacobians @ whiten):
        # The inverse of X falls along a exactly when X falls along its transpose.
        limits.append(field.time.form_change(a.T, shape) / rate + shape << 0)
    if not solve_convex(cp.Problem(cp.Maximize(cp.log_det(shape)), limits), max_iter=50) or shape.value is None:
        return None
    sizes, axes = np.linalg.eigh(whiten @ shape.value @ whiten.T)
    return axes / sizes @ axes.T if sizes[0] > 1e-12 * sizes[-1] > 0 else None
