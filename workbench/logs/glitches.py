"""Find the steps of a log that a logger's glitch, or a knock, sets far apart from the steps around them.

The yardstick is a linear fit of each step's change to the log itself. Noise, curvature and disturbances all widen its
usual error, so only rare and isolated jumps stand out.
"""

from math import comb

import numpy as np

from workbench.numerics.monomials import monomials

_FITTED, _BLOCK = 20_000, 512  # steps in the fit, and in the neighbourhood of a step
_WILD = 4  # times the error that nine in ten steps stay under, or 6.6 standard deviations of normal noise
_HARMLESS = 0.005  # of a state's spread
_MOST_TERMS = 60
_LONGEST = 60  # steps from the jump into a glitch to the jump back


def wild_steps(states: np.ndarray, inputs: np.ndarray, lengths: np.ndarray, discrete: bool) -> np.ndarray:
    """The steps, in rising order, that end in, lie in or leave a glitch. The arguments are those of a Log."""
    usable, n = np.flatnonzero(lengths), states.shape[1]
    if len(usable) < 10 * (1 + n + inputs.shape[1]):
        return usable[:0]
    some = usable if len(usable) <= _FITTED else np.random.default_rng(0).choice(usable, _FITTED)
    moves = np.diff(states, axis=0)
    weights = _trimmed_fit(
        np.column_stack([states[some], inputs[some], np.ones(len(some))]) * lengths[some, None], moves[some]
    )
    errors = states[:-1] @ weights[:n]
    errors += inputs[:-1] @ weights[n:-1] + weights[-1]
    errors *= -lengths[:-1, None]
    errors += moves
    quantum = np.where(moves[some], abs(moves[some]), np.inf).min(0)  # a coarse sensor's tick is no glitch
    spread = np.ptp(np.quantile(states[some], [0.16, 0.84], axis=0), axis=0) / 2
    least = np.max([_WILD * np.quantile(abs(errors[some]), 0.9, axis=0), 2.5 * quantum, _HARMLESS * spread], axis=0)
    steps, columns = np.nonzero(abs(errors) > least)
    bounds = np.maximum(least[columns], _WILD * _usual_nearby(errors, steps, columns))
    if not discrete:  # an input of ordinary size may have switched at any moment of a step
        low, high = np.quantile(inputs[some], [0.03, 0.97], axis=0)
        before, after = (np.clip(inputs[steps + k], 1.5 * low - high / 2, 1.5 * high - low / 2) for k in (0, 1))
        bounds += 2 * lengths[steps] * abs((after - before) * weights[n:-1, columns].T).sum(1)
    large = (abs(errors[steps, columns]) > bounds) & (lengths[steps] > 0)
    if large.any():
        left = _curved_errors(states, inputs, lengths, some, steps)[np.arange(len(steps)), columns]
        large &= abs(left) > abs(errors[steps, columns]) / 2
    spans = [_bridged(_sudden(steps[large & (columns == k)], errors[:, k]), errors[:, k]) for k in range(n)]
    return np.intersect1d(wild, usable) if len(wild := np.concatenate(spans)) else wild


def _curved_errors(
    states: np.ndarray, inputs: np.ndarray, lengths: np.ndarray, fitted: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The errors of these steps against a polynomial fit to the `fitted` ones, which explains a far excursion."""
    n = states.shape[1]
    degree = next((k for k in (3, 2) if comb(n + k, k) <= min(_MOST_TERMS, len(fitted) / 10)), 1)
    terms = monomials(n, degree)

    def table(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = states[rows]
        columns = np.column_stack([terms.at(starts.T).T, inputs[rows]])
        return columns * lengths[rows, None], states[rows + 1] - starts

    (regressor, moves), (columns, own) = table(fitted), table(steps)
    return np.asarray(own - columns @ _trimmed_fit(regressor, moves))


def _sudden(steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Those in a row of steps whose error leaps somewhere. An error from the plant's curvature builds up."""
    rows = np.cumsum(np.diff(steps, prepend=-2) > 1)
    return np.asarray(steps[np.isin(rows, rows[abs(errors[steps]) > 3 * abs(errors[steps - 1])])])


def _trimmed_fit(regressor: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares without the rows that are far out in any column, and then without those that fit worst."""

    def ordinary(table: np.ndarray) -> np.ndarray:
        distances = abs(table - np.median(table, axis=0))
        return np.asarray((distances <= 3 * np.quantile(distances, 0.95, axis=0)).all(1))

    tame = ordinary(np.hstack([regressor, targets]))
    weights = np.linalg.lstsq(regressor[tame], targets[tame])[0]
    tame &= ordinary(targets - regressor @ weights)
    return np.asarray(np.linalg.lstsq(regressor[tame], targets[tame])[0])


def _usual_nearby(errors: np.ndarray, steps: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The error that nine in ten of the steps around each of these stay under."""
    size, stride = min(_BLOCK, len(errors)), _BLOCK // 4
    starts, which = np.unique(np.clip(steps // stride * stride - 3 * stride // 2, 0, len(errors) - size), False, True)
    return np.asarray(np.quantile(abs(errors[starts[:, None] + np.arange(size)]), 0.9, axis=1)[which, columns])


def _bridged(steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """These steps and their neighbours, and all from a jump to the first that takes about as much back."""
    spans, jumps, paired = [steps - 1, steps, steps + 1], errors[steps], 0
    for k, stop in enumerate(np.searchsorted(steps, steps + _LONGEST)):
        if k >= paired and len(back := np.flatnonzero(abs(jumps[k:stop] / jumps[k] + 1.25) < 0.75)):
            spans.append(np.arange(steps[k], steps[k + back[0]]))
            paired = k + int(back[0]) + 1
    return np.concatenate(spans)
