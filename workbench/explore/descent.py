"""Move every level of a signal along the gradient of a weighted sum of measures."""

from collections.abc import Sequence

import numpy as np
import scipy

from workbench.explore.grid import GridModel, Path, Slopes
from workbench.explore.limits import Constraints, cosine_terms, from_cosine_terms
from workbench.explore.noise import Measure
from workbench.explore.regressor import Regressor, Spectrum

Terms = Sequence[tuple[float, Measure]]

_FEWEST_EVALUATIONS = 16  # of the aim in one descent, which L-BFGS needs to learn its curvature
_LARGE = 120_000  # steps times the square of the states and inputs together: a larger problem gets fewer evaluations
_CONVERGED = 1e-6  # a relative fall of the aim that is not worth another step
_ESCAPED = 1e3  # the aim of a run that escapes, which is beyond any other's
_MOMENTUM = 0.7  # it averages about three gradients, as the weakest direction changes from step to step
_LAST_STRIDE = 1 / 8  # of the first
_SHARPNESS = 16  # the power in the smooth stand-in for the smallest singular value
_LAST_WINDOW = 0.1  # its weight: a log that ends one sample early loses it


def poverty(grid: GridModel, regressor: Regressor, path: Path) -> tuple[float, Slopes]:
    """The logarithm of the p-norm of one over the regressor's singular values, and its gradient."""
    rows = grid.rows(regressor, path)
    rows[-1] *= _LAST_WINDOW
    spectrum = Spectrum(rows)
    weights = (spectrum.values[0] / spectrum.values) ** _SHARPNESS
    by_rows = -spectrum.left * (weights / weights.sum() / spectrum.values) @ spectrum.right.T
    by_rows[-1] *= _LAST_WINDOW
    value = np.log(weights.sum()) / _SHARPNESS - np.log(spectrum.values[0])
    return float(value), grid.slopes(regressor, path, np.repeat(by_rows, grid.per_window, axis=0))


def affordable_evaluations(grid: GridModel, steps: int, most: int) -> int:
    """Of the aim, in one descent."""
    size = steps * (grid.loop.states + grid.loop.inputs) ** 2
    return int(np.clip(most * _LARGE / size, _FEWEST_EVALUATIONS, most))


def _evaluated(grid: GridModel, terms: Terms, levels: np.ndarray) -> tuple[float, np.ndarray]:
    path = grid.run(levels)
    if path.escaped:
        return _ESCAPED, np.zeros_like(levels)
    total = 0.0
    slopes = Slopes.zero(path)
    for weight, measure in terms:
        value, own = measure(path)
        total += weight * value
        slopes = slopes.plus(weight, own)
    return total, grid.gradient(path, slopes)


def penalised(
    constraints: Constraints, terms: Terms, levels: np.ndarray, stiffness: float, evaluations: int
) -> tuple[float, np.ndarray]:
    """L-BFGS on the levels' cosine terms, with the limits as a penalty. Returns the aim and the levels."""
    spectrum = constraints.spectrum
    terms = [*terms, (stiffness, constraints.penalty)]

    def levels_of(point: np.ndarray) -> np.ndarray:
        return from_cosine_terms(spectrum * point.reshape(spectrum.shape))

    def aim(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _evaluated(constraints.grid, terms, levels_of(point))
        return value, (spectrum * cosine_terms(gradient)).ravel()

    start = cosine_terms(levels) / np.where(spectrum > 0, spectrum, np.inf)
    options = {"maxfun": evaluations, "gtol": 0, "ftol": _CONVERGED}
    found = scipy.optimize.minimize(aim, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return float(found.fun), levels_of(found.x)


def projected(
    constraints: Constraints, terms: Terms, levels: np.ndarray, stride: float, evaluations: int
) -> tuple[float, np.ndarray]:
    """Steps with momentum, each clipped to the peak, which must be the only limit. The first is `stride` peaks long.

    The best signal then jumps between extremes, and such long steps can move its jumps, where a line search stays put.
    """
    grid = constraints.grid
    limits = constraints.limits
    best = (np.inf, levels)
    heading = np.zeros_like(levels)
    for length in limits.peak * np.geomspace(stride, _LAST_STRIDE * stride, evaluations):
        value, gradient = _evaluated(grid, terms, levels)
        best = (value, levels) if value < best[0] else best
        direction = -gradient / (np.sqrt((gradient**2).sum(1).mean()) + 1e-300)
        heading = _MOMENTUM * heading + (1 - _MOMENTUM) * direction
        levels = limits.enforced(levels + length * heading, grid.step)
    return best
