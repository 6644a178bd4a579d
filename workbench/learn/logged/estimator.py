"""Least squares for equations whose both sides come from noisy sensors.

Three steps turn plain least squares, which such noise biases, into a consistent and nearly efficient estimate:
the windows are smooth, their equations are whitened, and the noise's own share of the regressor is taken out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from workbench.learn.regression import Fit, LearningError, solve
from workbench.logs.noise import Noise
from workbench.logs.polynomial import PolynomialModel
from workbench.logs.whitening import LEAST_VARIANCE, StepNoise, Whitener
from workbench.logs.windows import Segment

_NOISY_SEGMENTS = 6  # of a long log get simulated noise, which is enough to measure its effect
_HINT = 0.1  # the weight of the curvature's hints beside that of the log's own equations
_NOISE_DOUBT = 0.03  # the standard error of the measured noise variances, as a share of them
_MOST_NOISE = 0.7  # the share of the regressor, in its worst direction, that may be noise
_GROUP = 3  # neighbouring windows whose errors are summed before they are taken as independent
_MOST_LEVERAGE = 0.95  # a window that alone sets a weight has no residual to judge it by


@dataclass(frozen=True)
class NoisyFit(Fit):
    """A fit, the covariance of its weights, and the `residual` that sensor noise alone would leave."""

    covariance: np.ndarray
    noise_residual: float


def step_noises(segments: Sequence[Segment], model: PolynomialModel, p: np.ndarray) -> list[StepNoise]:
    """For a value near z' p z. Only the efficiency of the estimate depends on how good `p` and the model are."""
    typical = np.mean([np.mean((segment.log.states @ p) ** 2, axis=0) for segment in segments], axis=0)
    variances = model.noise.sensors**2 + LEAST_VARIANCE

    def of(segment: Segment) -> StepNoise:
        log = segment.log
        slopes = log.states @ p
        if log.discrete:
            leaving = slopes[1:] @ (np.eye(len(p)) + model.a)
            return StepNoise(segment.triangles, slopes[1:], leaving, variances, typical)
        rates = log.states[:-1] @ model.a.T + log.inputs[:-1] @ model.b.T
        half_step = (slopes[:-1] @ model.a + rates @ p) * log.lengths[:-1, None] / 2
        return StepNoise(segment.triangles, slopes[1:] - half_step, slopes[:-1] + half_step, variances, typical)

    return [of(segment) for segment in segments]


def noisier_segments(segments: Sequence[Segment], noise: Noise, rng: np.random.Generator) -> dict[int, list[Segment]]:
    """Some segments by index: with fresh sensor noise, and with it also fed back to the inputs, of either sign."""
    noisier = {}
    for k in range(0, len(segments), math.ceil(len(segments) / _NOISY_SEGMENTS)):
        segment = segments[k]
        draw = noise.sensors * rng.standard_normal(segment.log.states.shape)
        fed_back = draw @ noise.fed_back
        noisier[k] = [segment.shifted(draw), segment.shifted(draw, fed_back), segment.shifted(-draw, -fed_back)]
    return noisier


def compensated(
    whiteners: Sequence[Whitener], tables: Sequence[np.ndarray], noisier: Mapping[int, Sequence[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The segments' tables, whitened and stacked, and a sample of their noise, given those of `noisier_segments`.

    Noise of either sign shifts each equation's mean alike, and that shift is taken out.
    """
    whitened = [whiten(table) for whiten, table in zip(whiteners, tables)]
    share = len(noisier) / len(tables)
    noises = []
    for k, variants in noisier.items():
        sensed, more, less = (whiteners[k](variant) - whitened[k] for variant in variants)
        shift = (more + less) / 2
        whitened[k] -= shift / share
        noises.append((sensed - shift) / np.sqrt(share))
    return np.vstack(whitened), np.vstack(noises)


def hint_rows(table: np.ndarray, hessians: np.ndarray, b: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Lightly weighted equations H = b' P b. Two binary signals have the same square, which leaves H open.

    `hessians` are those of the value's basis at rest, whose weights come first, and `columns` are H's.
    """
    i, j = np.triu_indices(b.shape[1])
    rows = np.zeros((len(i), table.shape[1]))
    rows[:, : len(hessians)] = -(b.T @ hessians @ b)[:, i, j].T / 2
    rows[range(len(i)), columns] = 1
    return np.asarray(_HINT * np.linalg.norm(table[:, columns], axis=0)[:, None] * rows)


def solve_noisy(table: np.ndarray, noise: np.ndarray, labels: Callable[[], Sequence[str]]) -> NoisyFit:
    """Solve (X'X - N'N) weights = X'y - N'e, where `table` is [X y] and `noise` is a sample [N e] of its noise.

    It starts from the plain solution and works in the orthogonal frame of X, so the condition number is not squared.
    The covariance comes from the residuals, a few neighbouring windows at a time, and assumes no model of the noise.
    """
    regressor = table[:, :-1]
    target = table[:, -1]
    plain = solve(regressor, target, labels)
    frame, triangle = scipy.linalg.qr(regressor, mode="economic", check_finite=False)
    inverse = scipy.linalg.solve_triangular(triangle, np.eye(len(triangle)))
    noise_in_frame = noise[:, :-1] @ inverse
    noise_share = noise_in_frame.T @ noise_in_frame
    if np.linalg.eigvalsh(noise_share)[-1] > _MOST_NOISE:
        raise LearningError("Some weights are determined by the noise alone.")
    corrected = inverse @ np.linalg.inv(np.eye(len(inverse)) - noise_share)
    noise_residuals = noise @ np.append(plain.weights, -1)
    bias = corrected @ (noise_in_frame.T @ noise_residuals)
    weights = plain.weights + bias
    leverage = np.minimum((frame**2).sum(1), _MOST_LEVERAGE)
    scores = frame * ((target - regressor @ weights) / (1 - leverage))[:, None]
    grouped = np.add.reduceat(scores, np.arange(0, len(scores), _GROUP))
    simulated = noise_in_frame * (noise @ np.append(weights, -1))[:, None]
    covariance = corrected @ (grouped.T @ grouped + simulated.T @ simulated) @ corrected.T
    covariance += _NOISE_DOUBT**2 * np.outer(bias, bias)
    noise_residual = float(np.linalg.norm(noise_residuals) / np.linalg.norm(target))
    return NoisyFit(weights, plain.condition, plain.residual, covariance, noise_residual)
