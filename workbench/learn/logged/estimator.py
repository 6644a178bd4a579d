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

from workbench.learn.regression import Fit, LearningError, solve
from workbench.logs.polynomial import PolynomialModel
from workbench.logs.windows import Segment

_QUIET = 0.3  # of the typical variance, which is added everywhere so that quiet stretches do not count for too much
_SMOOTHING = 8  # windows over which the variances are averaged: weights that follow each sample's noise bias the fit
_BANDS = 4  # each window is correlated with up to three others on either side
_NOISE_DOUBT = 0.03  # the standard error of the measured noise variances, as a share of them
_MOST_NOISE = 0.7  # the share of the regressor, in its worst direction, that may be noise
_GROUP = 3  # neighbouring windows whose errors are summed before they are taken as independent
_MOST_LEVERAGE = 0.95


@dataclass(frozen=True)
class NoisyFit(Fit):
    """A fit, the covariance of its weights, and the `residual` that sensor noise alone would leave."""

    covariance: np.ndarray
    noise_residual: float


class Whitener:
    """Mixes a segment's equations so that their errors are independent and alike, for a value near z' p z.

    A step's error is arriving . n[k+1] - leaving . n[k], where n is the sensors' noise, and a disturbance adds to it.
    `typical` is the mean square of each entry of p z over the log. Only the efficiency of the estimate depends on
    how good `p` and the model are.
    """

    def __init__(self, segment: Segment, model: PolynomialModel, p: np.ndarray, typical: np.ndarray) -> None:
        log = segment.log
        slopes = log.states @ p
        if log.discrete:
            leaving = slopes[1:] @ (np.eye(len(p)) + model.a)
            arriving = slopes[1:]
        else:
            rates = log.states[:-1] @ model.a.T + log.inputs[:-1] @ model.b.T
            half_step = (slopes[:-1] @ model.a + rates @ p) * log.lengths[:-1, None] / 2
            leaving = slopes[:-1] + half_step
            arriving = slopes[1:] - half_step
        sensors = model.noise.sensors**2
        floor = 1e-3 * sensors.max() / len(log.states) + 1e-30  # keeps the covariance definite
        disturbance = (slopes[1:] ** 2 + _QUIET * typical) @ (model.noise.disturbance + floor)
        span = 1 + _SMOOTHING * len(disturbance) // segment.triangles.shape[0]
        own = uniform_filter1d((leaving**2 + arriving**2) @ sensors + disturbance + 1e-300, span, mode="constant")
        shared = uniform_filter1d(-(arriving[:-1] * leaving[1:]) @ sensors, span, mode="constant")
        steady = _QUIET * typical @ sensors
        steps = sparse.diags_array(
            [shared - steady, own + 2 * steady, shared - steady], offsets=[-1, 0, 1], format="csr"
        )
        covariance = segment.triangles @ steps @ segment.triangles.T
        bands = np.zeros((_BANDS, covariance.shape[0]))
        for k, band in enumerate(bands[: covariance.shape[0]]):
            band[: len(band) - k] = covariance.diagonal(-k)
        bands[0] *= 1 + 1e-9
        self._root = scipy.linalg.cholesky_banded(bands, lower=True)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.lapack.dtbtrs(self._root, table, uplo="L")[0])


def solve_noisy(table: np.ndarray, noise: np.ndarray, labels: Callable[[], Sequence[str]]) -> NoisyFit:
    """Solve (X'X - N'N) weights = X'y - N'e, where `table` is [X y] and `noise` is a sample [N e] of its noise.

    It starts from the plain solution and works in the orthogonal frame of X, so the condition number is not squared.
    The covariance comes from the residuals, a few neighbouring windows at a time, and assumes no model of the noise.
    """
    regressor, target = table[:, :-1], table[:, -1]
    plain = solve(regressor, target, labels)
    frame, triangle = scipy.linalg.qr(regressor, mode="economic", check_finite=False)
    inverse = scipy.linalg.solve_triangular(triangle, np.eye(len(triangle)))
    noise_in_frame = noise[:, :-1] @ inverse
    noise_share = noise_in_frame.T @ noise_in_frame
    if np.linalg.eigvalsh(noise_share)[-1] > _MOST_NOISE:
        raise LearningError("Some weights are determined by the noise alone.")
    compensated = inverse @ np.linalg.inv(np.eye(len(inverse)) - noise_share)
    noise_residuals = noise @ np.append(plain.weights, -1)
    bias = compensated @ (noise_in_frame.T @ noise_residuals)
    weights = plain.weights + bias
    leverage = np.minimum((frame**2).sum(1), _MOST_LEVERAGE)
    scores = frame * ((target - regressor @ weights) / (1 - leverage))[:, None]
    grouped = np.add.reduceat(scores, np.arange(0, len(scores), _GROUP))
    simulated = noise_in_frame * (noise @ np.append(weights, -1))[:, None]
    covariance = compensated @ (grouped.T @ grouped + simulated.T @ simulated) @ compensated.T
    covariance += _NOISE_DOUBT**2 * np.outer(bias, bias)
    noise_residual = float(np.linalg.norm(noise_residuals) / np.linalg.norm(target))
    return NoisyFit(weights, plain.condition, plain.residual, covariance, noise_residual)
