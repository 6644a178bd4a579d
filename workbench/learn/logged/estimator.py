"""Least squares for equations whose both sides come from noisy sensors.

Three steps turn plain least squares, which such noise biases, into a consistent and nearly efficient estimate:
the windows are smooth, their equations are whitened, and the noise's own share of the regressor is taken out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from scipy.ndimage import uniform_filter1d

from workbench.learn.logged.pieces import Piece
from workbench.learn.logged.sketch import Sketch
from workbench.learn.regression import Fit, LearningError, solve

_QUIET = 0.3
_SMOOTHING = 8  # windows over which the variances are averaged
_NOISE_DOUBT = 0.03  # the standard error of the measured noise variances, as a share of them
_MOST_NOISE = 0.7  # the share of the regressor, in its worst direction, that may be noise


@dataclass(frozen=True)
class Estimate(Fit):
    """A fit, the covariance of its weights, and the `residual` that sensor noise alone would leave."""

    covariance: np.ndarray
    noise_residual: float


class Whitener:
    """Mixes a piece's equations so that their errors are independent and alike, for a value near z' p z.

    `typical` is the mean square of each entry of p z over the log, which keeps its quiet stretches from counting for
    too much. The variances are averaged over time, as weights that follow each sample's noise would bias the fit.
    Only the efficiency of the estimate depends on how good `p` and the sketch are.
    """

    def __init__(self, piece: Piece, sketch: Sketch, p: np.ndarray, typical: np.ndarray) -> None:
        log, floor = piece.log, 1e-3 * sketch.noise.max() ** 2 / len(piece.log.states) + 1e-30
        lengths, slopes = log.lengths[:-1, None], log.states @ p
        if log.discrete:
            leaving, arriving = slopes[1:] @ (np.eye(len(p)) + sketch.a), slopes[1:]
        else:
            moving = (
                (slopes[:-1] @ sketch.a + (log.states[:-1] @ sketch.a.T + log.inputs[:-1] @ sketch.b.T) @ p)
                * lengths
                / 2
            )
            leaving, arriving = slopes[:-1] + moving, slopes[1:] - moving
        sensors, drift = sketch.noise**2, (slopes[1:] ** 2 + _QUIET * typical) @ (sketch.drift + floor)
        own = (leaving**2 + arriving**2) @ sensors + drift + 1e-300
        shared = -(arriving[:-1] * leaving[1:]) @ sensors
        span = 1 + _SMOOTHING * len(own) // piece.hats.shape[0]
        own, shared = (uniform_filter1d(part, span, mode="constant") for part in (own, shared))
        steady = _QUIET * typical @ sensors
        steps = sparse.diags_array(
            [shared - steady, own + 2 * steady, shared - steady], offsets=[-1, 0, 1], format="csr"
        )
        covariance = piece.hats @ steps @ piece.hats.T
        bands = np.zeros((4, covariance.shape[0]))
        for k, band in enumerate(bands[: covariance.shape[0]]):
            band[: len(band) - k] = covariance.diagonal(-k)
        bands[0] *= 1 + 1e-9
        self._root = scipy.linalg.cholesky_banded(bands, lower=True)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.lapack.dtbtrs(self._root, table, uplo="L")[0])


def estimate(table: np.ndarray, noise: np.ndarray, labels: Callable[[], Sequence[str]]) -> Estimate:
    """Solve (X'X - N'N) weights = X'y - N'e, where `table` is [X y] and `noise` is a sample [N e] of its noise.

    It starts from the plain solution and works in the orthogonal frame of X, so the condition number is not squared.
    The covariance comes from the residuals, a few neighbouring windows at a time, and assumes no model of the noise.
    """
    regressor, target = table[:, :-1], table[:, -1]
    plain = solve(regressor, target, labels)
    frame, triangle = scipy.linalg.qr(regressor, mode="economic", check_finite=False)
    inverse = scipy.linalg.solve_triangular(triangle, np.eye(len(triangle)))
    blur = noise[:, :-1] @ inverse
    if np.linalg.eigvalsh(blur.T @ blur)[-1] > _MOST_NOISE:
        raise LearningError("Some weights are determined by the noise alone.")
    sharpen = inverse @ np.linalg.inv(np.eye(len(inverse)) - blur.T @ blur)
    added = noise[:, :-1] @ plain.weights - noise[:, -1]
    weights = plain.weights + sharpen @ (blur.T @ added)
    residual = target - regressor @ weights
    scores = frame * (residual / np.maximum(1 - (frame**2).sum(1), 0.05))[:, None]
    grouped = np.add.reduceat(scores, np.arange(0, len(scores), 3))
    simulated = blur * (noise[:, :-1] @ weights - noise[:, -1])[:, None]
    covariance = sharpen @ (grouped.T @ grouped + simulated.T @ simulated) @ sharpen.T
    covariance += _NOISE_DOUBT**2 * np.outer(weights - plain.weights, weights - plain.weights)
    return Estimate(
        weights, plain.condition, plain.residual, covariance, float(np.linalg.norm(added) / np.linalg.norm(target))
    )
