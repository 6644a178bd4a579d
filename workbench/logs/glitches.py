"""Find the steps of a log that a logger's glitch, or a knock, sets far apart from the steps around them.

The yardstick is a linear fit of each step's change to the log itself. Noise, curvature and disturbances all widen its
usual error, so only rare and isolated jumps stand out.
"""

from math import comb

import numpy as np

from workbench.logs.log import Log
from workbench.numerics.monomials import monomials

_FITTED = 20_000  # steps in the fit, which is plenty for a yardstick
_NEARBY = 512  # steps around one that set its usual error
_STEPS_PER_TERM = 10  # with fewer, a fit follows the glitches
_USUAL = 0.9  # the quantile of the errors that counts as usual, so up to a tenth of the steps may be wild
_ONE_DEVIATION = (0.16, 0.84)  # the quantiles of a normal spread, which no glitch moves
_ORDINARY_INPUTS = (0.03, 0.97)  # quantiles, beyond which an input may itself be the glitch
_MOST_ROWS = 0.95  # a row is left out of a fit if it lies `_FAR_OUT` times as far out as this quantile
_FAR_OUT = 3  # which is six standard deviations of normal values
_WILD = 4  # times the usual error, or 6.6 standard deviations of normal noise
_TICKS = 2.5  # a coarse sensor can jump by two of its ticks, which is no glitch
_HARMLESS = 0.005  # of a state's spread
_SUDDEN = 3  # times the error of the step before: that of the plant's curvature builds up more slowly
_MOST_TERMS = 60  # of the polynomial that explains a far excursion
_LONGEST = 60  # steps from the jump into a glitch to the jump back


def without_glitches(log: Log, timed: bool = True) -> Log:
    """Each glitch becomes a gap. Unless the inputs are `timed`, what a late input could explain is no glitch."""
    wild = _wild_steps(log, timed)
    if not len(wild):
        return log
    places = 1 + int(np.sum(np.diff(wild) > 1))
    note = (
        f"Wild samples, such as a logger's glitches, were left out: {len(wild)} steps in {places} "
        f"place{'s' * (places > 1)}, from near t = {log.times[wild[0] + 1]:.9g}."
    )
    return log.keeping(~np.isin(np.arange(len(log.times)), wild), note)


def _wild_steps(log: Log, timed: bool) -> np.ndarray:
    """The steps, in rising order, that end in, lie in or leave a glitch."""
    states = log.states
    inputs = log.inputs
    lengths = log.lengths
    usable = np.flatnonzero(lengths)
    n = states.shape[1]
    if len(usable) < _STEPS_PER_TERM * (1 + n + inputs.shape[1]):
        return usable[:0]
    fitted = usable if len(usable) <= _FITTED else np.random.default_rng(0).choice(usable, _FITTED)
    moves = np.diff(states, axis=0)
    weights = _trimmed_fit(_regressor(log, fitted, 1), moves[fitted])
    errors = states[:-1] @ weights[1 : 1 + n]
    errors += inputs[:-1] @ weights[1 + n :] + weights[0]
    errors *= -lengths[:-1, None]
    errors += moves
    tick = np.where(moves[fitted], abs(moves[fitted]), np.inf).min(0)
    spread = np.ptp(np.quantile(states[fitted], _ONE_DEVIATION, axis=0), axis=0) / 2
    usual = np.quantile(abs(errors[fitted]), _USUAL, axis=0)
    least = np.max([_WILD * usual, _TICKS * tick, _HARMLESS * spread], axis=0)
    steps, columns = np.nonzero(abs(errors) > least)
    sizes = abs(errors[steps, columns])
    bounds = np.maximum(least[columns], _WILD * _usual_nearby(errors, steps, columns))
    doubt = _input_doubt(log, fitted, steps, timed)
    bounds += 2 * lengths[steps] * abs(doubt * weights[1 + n :, columns].T).sum(1)
    large = (sizes > bounds) & (lengths[steps] > 0)
    if large.any():
        large &= abs(_curved_errors(log, fitted, steps)[np.arange(len(steps)), columns]) > sizes / 2
    spans = [_bridged(_sudden(steps[large & (columns == k)], errors[:, k]), errors[:, k]) for k in range(n)]
    wild = np.concatenate(spans)
    return np.intersect1d(wild, usable) if len(wild) else wild


def _input_doubt(log: Log, fitted: np.ndarray, steps: np.ndarray, timed: bool) -> np.ndarray:
    """How far the input that acted in each of these steps may have been from its row's, if it had an ordinary size."""
    low, high = np.quantile(log.inputs[fitted], _ORDINARY_INPUTS, axis=0)
    if not timed:
        return np.asarray(high - low)
    if log.discrete:
        return np.zeros(len(low))
    margin = (high - low) / 2
    before, after = (np.clip(log.inputs[steps + k], low - margin, high + margin) for k in (0, 1))
    return np.asarray(after - before)  # it may have switched at any moment of the step


def _regressor(log: Log, steps: np.ndarray, degree: int) -> np.ndarray:
    terms = monomials(log.states.shape[1], degree).at(log.states[steps].T).T
    return np.asarray(np.hstack([terms, log.inputs[steps]]) * log.lengths[steps, None])


def _curved_errors(log: Log, fitted: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The errors of these steps against a polynomial fit to the `fitted` ones, which explains a far excursion."""
    n = log.states.shape[1]
    degree = next((k for k in (3, 2) if comb(n + k, k) <= min(_MOST_TERMS, len(fitted) / _STEPS_PER_TERM)), 1)
    weights = _trimmed_fit(_regressor(log, fitted, degree), log.states[fitted + 1] - log.states[fitted])
    return np.asarray(log.states[steps + 1] - log.states[steps] - _regressor(log, steps, degree) @ weights)


def _sudden(steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Those in a row of steps whose error leaps somewhere."""
    rows = np.cumsum(np.diff(steps, prepend=-2) > 1)
    return np.asarray(steps[np.isin(rows, rows[abs(errors[steps]) > _SUDDEN * abs(errors[steps - 1])])])


def _trimmed_fit(regressor: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares without the rows that are far out in any column, and then without those that fit worst.

    A robust loss would not do: a glitch is also in the next row's regressor, where it has all the leverage.
    """

    def ordinary(table: np.ndarray) -> np.ndarray:
        distances = abs(table - np.median(table, axis=0))
        return np.asarray((distances <= _FAR_OUT * np.quantile(distances, _MOST_ROWS, axis=0)).all(1))

    tame = ordinary(np.hstack([regressor, targets]))
    weights = np.linalg.lstsq(regressor[tame], targets[tame])[0]
    tame &= ordinary(targets - regressor @ weights)
    return np.asarray(np.linalg.lstsq(regressor[tame], targets[tame])[0])


def _usual_nearby(errors: np.ndarray, steps: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The error that nine in ten of the steps around each of these stay under."""
    size = min(_NEARBY, len(errors))
    stride = _NEARBY // 4
    starts = np.clip(steps // stride * stride - 3 * stride // 2, 0, len(errors) - size)
    starts, which = np.unique(starts, return_inverse=True)
    return np.asarray(np.quantile(abs(errors[starts[:, None] + np.arange(size)]), _USUAL, axis=1)[which, columns])


def _bridged(steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """These steps and their neighbours, and all from a jump to the first that takes back half to twice as much."""
    spans = [steps - 1, steps, steps + 1]
    jumps = errors[steps]
    paired = 0
    for k, stop in enumerate(np.searchsorted(steps, steps + _LONGEST)):
        undone = -jumps[k:stop] / jumps[k]
        back = np.flatnonzero((undone > 0.5) & (undone < 2))
        if k >= paired and len(back):
            spans.append(np.arange(steps[k], steps[k + back[0]]))
            paired = k + int(back[0]) + 1
    return np.concatenate(spans)
