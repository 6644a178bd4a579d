"""Test a fit by simulation: from the filter's state, the model runs on for a while with no readings."""

from dataclasses import dataclass

import numpy as np

from workbench.logs.fit.search import Search

_SETTLING = 10  # rows after a restart in which the filter finds the states that are not measured
_NOISE_DOUBT = 1.2  # the variance that noise explains may be this much higher than was estimated
_WORST = 0.98  # the quantile beyond which errors are left out, as they may be glitches
_STILL = 0.02  # of a state's spread: the least motion that its error is measured against
_DRAWN = 1200  # rows


@dataclass(frozen=True, eq=False)
class Simulated:
    """How the model does on some samples, sensor by sensor in unit coordinates.

    Attributes:
        unexplained: the share of the motion over the horizon that it misses, beyond what sensor noise explains.
        times, readings, predictions: one unbroken stretch, to draw. A prediction is NaN while the filter has readings.
    """

    unexplained: np.ndarray
    times: np.ndarray
    readings: np.ndarray
    predictions: np.ndarray


def simulate(search: Search, chosen: np.ndarray, horizon: int) -> Simulated:
    """The filter gets `horizon` rows of readings, then none for as many, and so on. NaN if no stretch is that long."""
    steps = search.steps(chosen)
    index = np.arange(steps.seen.shape[1])
    blind = (steps.ages >= _SETTLING) & ((steps.ages - _SETTLING) // horizon % 2 == 1)
    blinded = steps.blinded(blind)
    filtered = search.model.run(blinded, search.values, search.variances)
    readings = steps.readings
    last_seen = np.maximum.accumulate(index * blinded.seen, axis=1)
    tested = blind & steps.seen
    moves = (readings - np.take_along_axis(readings, last_seen[..., None], axis=1))[tested]
    errors = np.nan_to_num(filtered.errors[tested], nan=np.inf) ** 2
    unexplained = np.full(readings.shape[-1], np.nan)
    if tested.any():
        kept = errors <= np.quantile(errors, _WORST, axis=0, method="higher")
        beyond_noise = np.mean(errors - _NOISE_DOUBT * filtered.variances[tested], axis=0, where=kept)
        least = _STILL**2 * search.variances.spread[search.log.measured]
        unexplained = np.sqrt(np.maximum(beyond_noise, 0) / np.maximum(np.mean(moves**2, axis=0, where=kept), least))
    stretches = np.cumsum(steps.restart).reshape(steps.seen.shape)
    liveliest = np.bincount(stretches[tested], np.sum(moves**2, axis=1), 2).argmax()
    rows = np.flatnonzero(steps.seen & (stretches == max(liveliest, 1)))
    shown = np.unravel_index(rows[: max(_DRAWN, 6 * horizon)][:: 1 + 6 * horizon // _DRAWN], steps.seen.shape)
    predictions = np.where(blind[shown][:, None], readings[shown] - filtered.errors[shown], np.nan)
    return Simulated(unexplained, search.log.times[steps.samples[shown]], readings[shown], predictions)
