"""Tell a log's sensor noise from its disturbances, by the residuals that a model leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.logs.windows import MIDPOINT, Balance, Rates, Segment

_AUDIBLE = 0.1  # of a step's residual variance: less noise than this is too faint to follow into the inputs
_CHANCE = 5  # standard errors by which windows must show more noise than single steps did
_NOISE_MARGIN = 1.15  # on the misfit that noise explains, which is itself only an estimate


@dataclass(frozen=True, eq=False)
class Noise:
    """For each state, in unit coordinates.

    Attributes:
        sensors: the standard deviation of its sensor's noise.
        misfit: the size of the window residual that this noise alone would leave.
        disturbance: the variance that disturbances and the model's errors add in one step.
        fed_back: of shape (states, inputs), how much of the sensor's noise the running controller passed to the inputs.
    """

    sensors: np.ndarray
    misfit: np.ndarray
    disturbance: np.ndarray
    fed_back: np.ndarray


def measure_noise(
    segments: Sequence[Segment], rates: Rates, slopes: np.ndarray, residuals: np.ndarray, misfit: np.ndarray
) -> Noise:
    """From a model's `rates` and their `slopes` in z, and its window `residuals`, whose size is `misfit`.

    A step's residual is arriving @ n[k+1] - leaving @ n[k], so neighbouring residuals have the covariance
    -leaving @ var(n) @ arriving', to which a disturbance adds nothing.
    """
    earlier, later, switches, length = _neighbouring_residuals(segments, rates)
    discrete = segments[0].log.discrete
    count = max(len(earlier), 1)
    identity = np.eye(len(slopes))
    step = slopes * length
    leaving = identity + (step if discrete else step / 2 + step @ step / 12)
    arriving = identity if discrete else identity - step / 2 + step @ step / 12
    sizes = (earlier**2).sum(0) / count + 1e-300
    scale = np.sqrt(np.outer(sizes, sizes) + 1e-300)
    patterns = np.einsum("ik,jk,k->ijk", leaving, arriving, sizes) / scale[..., None]
    covariance = later.T @ earlier / count / scale
    white = np.clip(sizes * np.linalg.lstsq(patterns.reshape(-1, len(sizes)), -covariance.ravel())[0], 0, sizes)
    explained = noise_misfit(segments, rates, np.sqrt(white)) ** 2
    width = np.mean(np.concatenate([each.triangles.power(2).sum(1) * each.weights[:, 0] ** 2 for each in segments]))
    # A large disturbance drowns both signs of noise, but a coarse sensor still errs by a tick over the root of 12.
    rounding = np.minimum(segments[0].log.ticks ** 2 / 12 - white, misfit**2 - explained)
    hidden = np.maximum(_hidden_variance(residuals, misfit, explained) if width > 1 else 0, rounding.clip(0))
    audible = (white > _AUDIBLE * sizes) & (not discrete)
    return Noise(
        sensors=np.sqrt(white + hidden),
        misfit=np.sqrt(explained + hidden),
        disturbance=np.maximum(misfit**2 - _NOISE_MARGIN**2 * (explained + hidden), 0) / width,
        fed_back=-(later.T @ switches) / count * (audible / (white + hidden + 1e-300))[:, None],
    )


def _neighbouring_residuals(
    segments: Sequence[Segment], rates: Rates
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The residuals of each two steps in a row, the switch of the inputs between them, and a step's mean length."""
    parts = []
    for segment in segments:
        log = segment.log
        middles = replace(segment, nodes=MIDPOINT, rates=rates).points()
        residual = np.diff(log.states, axis=0) - log.lengths[:-1, None] * rates(middles, segment.inputs())
        pairs = np.flatnonzero((log.lengths[:-2] > 0) & (log.lengths[1:-1] > 0))
        parts.append((residual[pairs], residual[pairs + 1], log.switches[pairs], log.lengths[pairs]))
    earlier, later, switches, lengths = map(np.concatenate, zip(*parts))
    return earlier, later, switches, lengths.sum() / max(len(lengths), 1)


def _hidden_variance(residuals: np.ndarray, misfit: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """Filtered or quantised noise hides from single steps. It counts as the white noise that does the same to windows.

    Neighbouring windows correlate by -1/2 under noise, and by 1/4 under a disturbance.
    """
    from_noise = (misfit**2 - 4 * np.mean(residuals[1:] * residuals[:-1], axis=0)) / 3
    hidden = np.minimum(from_noise, misfit**2) - explained
    return np.asarray(hidden * (hidden > _CHANCE * misfit**2 / np.sqrt(len(residuals))))


def noise_misfit(segments: Sequence[Segment], rates: Rates, sensors: np.ndarray) -> np.ndarray:
    """The size of the window residual that this much sensor noise alone would leave to a true model."""
    rng = np.random.default_rng(0)
    noisier = [segment.shifted(sensors * rng.standard_normal(segment.log.states.shape)) for segment in segments]
    added = Balance.of(noisier, rates).residual - Balance.of(segments, rates).residual
    return np.asarray(np.sqrt(np.mean(added**2, axis=0)))
