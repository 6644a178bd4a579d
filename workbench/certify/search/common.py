"""One quadratic that falls along the linearisation at every corner of the parameter ranges. It is only a candidate."""

import numpy as np

from workbench.certify.search.samples import SampledLoop
from workbench.numerics.convex import solve_convex


def common_form(loop: SampledLoop) -> np.ndarray | None:
    """The nominal Lyapunov matrix if it falls well everywhere, and else the largest ellipsoid that does, if any."""
    nominal = loop.lyapunov_matrix(np.eye(loop.size))
    if len(loop.jacobians) == 1 or loop.share(nominal) > 0.25:
        return nominal
    whiten = np.linalg.inv(np.linalg.cholesky(nominal / np.linalg.eigvalsh(nominal)[0])).T
    for share in (0.5, 0.15, 0.03):
        form = _largest_ellipsoid(loop, whiten, share * loop.decay)
        if form is not None and loop.share(form) > share / 2:
            return form
    return nominal if loop.share(nominal) > 0 else None


def _largest_ellipsoid(loop: SampledLoop, whiten: np.ndarray, rate: float) -> np.ndarray | None:
    """Maximise log det X, where the inverse of X falls at this rate. The solver works in y, with z = whiten y."""
    import cvxpy as cp

    shape, walls = cp.Variable((loop.size, loop.size), PSD=True), loop.walls @ whiten
    limits = [cp.diag(walls @ shape @ walls.T) <= 1]
    for a in np.linalg.solve(whiten, loop.jacobians @ whiten):
        change = a @ shape @ a.T - shape if loop.discrete else a @ shape + shape @ a.T
        limits.append(change / rate + shape << 0)
    solve_convex(cp.Problem(cp.Maximize(cp.log_det(shape)), limits), max_iter=50)
    if shape.value is None:
        return None
    sizes, axes = np.linalg.eigh(whiten @ shape.value @ whiten.T)
    return axes / sizes @ axes.T if sizes[0] > 1e-12 * sizes[-1] > 0 else None
