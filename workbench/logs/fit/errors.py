"""The fit to first order about one point: its error bars, and which unknowns the log determines.

A bar has two parts. The scatter comes from sums over long blocks of the log, so it allows for correlated errors. The
other is for what the model lacks, such as friction, which a longer log does not average out. The fit absorbs some of
that unseen, and leaves the rest in prediction errors that the past can predict. The bar is how far an unknown could
have been moved if the absorbed part is no more than `_ABSORBED` times the part that was left.
"""

import numpy as np
import scipy

from workbench.logs.fit.filter import Filtered
from workbench.logs.fit.steps import Steps
from workbench.logs.fit.unknowns import Unknowns

HUBER = 3.0  # standard deviations, beyond which an error counts only linearly
_CONFIDENCE = 0.95
_BLOCKS = 32  # enough to give the scatter to an eighth, and few enough to outlast most correlations
_ABSORBED = 2.0  # with it, the bars cover the truth under dry friction, which a damping term mimics this well
_MEMORIES = (1, 4, 16)  # rows over which the past is averaged, as a model's error shows in the filter with some lag
_TESTED_ROWS = 8000  # in which that error is looked for
_ROWS_PER_FEATURE = 5  # with fewer, chance alone would explain much of the errors
_SAME_FEATURE = 1e-12  # of the largest mean square: a combination of features that is smaller is rounding
_CHANCE = 4.0  # standard deviations of what the past explains by chance
_MISTUNED = 1.3  # and times as much, since the filter's gains are only near the best
_ROUNDING = 1e-5  # of an unknown's size: the least bar, for the error of integrating between rows
VAGUE = 0.5  # of a parameter: with a wider bar the log does not determine it
_CLEAR_LOAD = 1.5  # bars: one of many loads would often pass a single bar by chance
_SLIGHT_LOAD = 2e-3  # of its size


class Linearised:
    """The prediction errors and their slopes at `values`, from `Filter.sensitivities`, kept as small sums."""

    def __init__(
        self, unknowns: Unknowns, values: np.ndarray, table: np.ndarray, steps: Steps, filtered: Filtered
    ) -> None:
        self._unknowns = unknowns
        self._values = values
        table = table * np.sqrt(HUBER / np.maximum(abs(table[..., -1:]), HUBER))
        blocks = [block.reshape(-1, table.shape[-1]) for block in np.array_split(table, _BLOCKS)]
        self._sums = np.array([block.T @ block for block in blocks])
        self._count = steps.seen.sum() * table.shape[1]
        rows = np.flatnonzero(steps.seen)
        features = _past(steps, filtered, values[unknowns.delay_index], rows)
        tested = rows[:: 1 + len(rows) // _TESTED_ROWS]
        features = features[:, : len(tested) // _ROWS_PER_FEATURE]
        squares, axes = np.linalg.eigh(features.T @ features)
        distinct = squares > _SAME_FEATURE * squares[-1]
        whitening = (axes[:, distinct] / np.sqrt(squares[distinct])).T
        along = whitening @ (features.T @ table[tested].reshape(len(tested), -1))
        self._predictable = along.reshape(-1, table.shape[-1])
        self._tested_share = len(tested) / len(rows)

    def solve(self, free: np.ndarray, absorbed: float = _ABSORBED) -> tuple[np.ndarray, np.ndarray]:
        """The best values if only these are free, and their covariance scaled so that its diagonal is bars squared."""
        unknowns = self._unknowns
        move = np.append(unknowns.declared - self._values, 1)  # to the declared values, where the prior has no pull
        index = np.flatnonzero(free)
        total = self._sums.sum(0)
        prior = np.diag(unknowns.prior[index] ** -2.0)
        curvature = total[np.ix_(index, index)] + prior
        scale = np.outer(*[curvature.diagonal() ** -0.5] * 2)
        inverse = np.linalg.inv(curvature * scale) * scale
        pull = np.zeros(len(index))
        for _ in range(2):  # the second step mends the rounding of the first, which may be millions of bars long
            step = -inverse @ (total[index] @ move + pull)
            move[index] += step
            pull += prior @ step
        scores = self._sums[:, index] @ move
        variance = max(move @ total @ move / self._count, 0)
        blockwise = inverse @ (scores.T @ scores * _BLOCKS / (_BLOCKS - 1) + prior) @ inverse
        scatter = blockwise * _widening(blockwise, variance * inverse)
        covariance = np.zeros((len(free), len(free)))
        covariance[np.ix_(index, index)] = (
            scipy.special.stdtrit(_BLOCKS - 1, (1 + _CONFIDENCE) / 2) ** 2 * scatter
            + absorbed**2 * self._systematic(move, variance) * inverse
            + np.diag((_ROUNDING * unknowns.sizes[index]) ** 2)
        )
        return self._values + move[:-1], covariance

    def _systematic(self, move: np.ndarray, variance: float) -> float:
        """The sum of the squared errors that the past predicts beyond chance, or zero unless that is clear."""
        features = len(self._predictable)
        predicted = np.sum((self._predictable @ move) ** 2)
        is_clear = predicted > variance * (_MISTUNED * features + _CHANCE * np.sqrt(2 * features))
        return float(is_clear * (predicted - variance * features) / self._tested_share)

    def bars(self, free: np.ndarray, absorbed: float = _ABSORBED) -> tuple[np.ndarray, np.ndarray]:
        """The same values, and the half-widths of their error bars."""
        values, covariance = self.solve(free, absorbed)
        return values, np.sqrt(covariance.diagonal())

    def determined(self, candidates: np.ndarray) -> np.ndarray:
        """The unknowns to fit. The others are taken out one at a time, last first, as each may hide an earlier one."""
        unknowns = self._unknowns
        free = candidates.copy()
        kind = np.sign(np.arange(len(free)) - unknowns.delay_index)
        while True:
            values, bars = self.bars(free)
            moved = abs(values - unknowns.declared)
            # A bar that is wide only for what the model lacks stays a range: pinning it would hide that doubt.
            scatter = self.bars(free, absorbed=0)[1]
            vague = (scatter > VAGUE * np.maximum(abs(values), abs(unknowns.declared))) & (moved <= bars)
            slight = moved <= np.maximum(_CLEAR_LOAD * bars, _SLIGHT_LOAD * unknowns.sizes)
            doubtful = np.flatnonzero(free & np.where(kind < 0, vague, slight & (kind > 0)))
            if not len(doubtful):
                return free
            free[doubtful[-1]] = False


def _widening(covariance: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Factors that raise each variance to at least another's. Blocks understate it if few of them tell anything."""
    factors = np.sqrt(np.maximum(least.diagonal() / covariance.diagonal(), 1))
    return np.outer(factors, factors)


def _past(steps: Steps, filtered: Filtered, delay: float, rows: np.ndarray) -> np.ndarray:
    """Functions of what was known before some of these rows: the predicted states, their signs, and the inputs."""
    states = filtered.states.reshape(-1, filtered.states.shape[-1])[rows]
    inputs = steps.inputs(delay).reshape(steps.seen.size, -1)[rows - 1]
    signals = np.hstack([np.sign(states), states, inputs, states**2, states * abs(states)]).T
    stride = 1 + len(rows) // _TESTED_ROWS
    averages = [scipy.signal.lfilter([1 / size], [1, 1 / size - 1], signals)[:, ::stride] for size in _MEMORIES]
    features = np.vstack([np.ones(averages[0].shape[1]), *averages]).T
    return np.asarray(features / (np.linalg.norm(features, axis=0) + 1e-300))
