"""The variances of sensor noise and of disturbances that make a log most likely, which set the filter's gains."""

from dataclasses import replace

import numpy as np
import scipy

from workbench.logs.fit.filter import Filter, Variances
from workbench.logs.fit.steps import Steps
from workbench.logs.log import Log

_LEAST_NOISE = 1e-12  # of a state's variance, which keeps the filter within double precision on an exact log
_LEAST_DISTURBANCE = 1e-16  # of the same, in one step
_LARGEST_CHANGE = 100  # factor in one iteration
_ITERATIONS = 6  # they go on after the model has been improved, which matters more
_FAINTEST = 0.3  # standard errors: a variance with less effect is not lowered, or it could never show again
_NUDGE = 1e-3  # of a variance, for forward differences
_DAMPING = 1e-6  # keeps the information invertible where two variances have the same effect, or one has none
_SETTLED = 1.0  # a smaller fall of the deviance is a fraction of a standard error
_HALVINGS = 4  # of a step that does not pay


def first_guess(log: Log) -> Variances:
    """Too large on purpose, so that at first the filter follows the readings however wrong the model is."""
    readings = log.states[:, log.measured]
    moves = np.diff(readings, axis=0)[log.lengths[:-1] > 0]
    spread = np.full(log.states.shape[1], readings.var(0).max())
    spread[log.measured] = readings.var(0)
    pace = np.mean(moves**2, axis=0) / spread[log.measured]
    return Variances(np.mean(moves**2, axis=0) / 2, pace.max() * spread / log.period, spread)


def likeliest_variances(model: Filter, steps: Steps, values: np.ndarray, start: Variances) -> Variances:
    """Fisher's scoring on the deviance, the sum of error^2 / variance + log(variance) over all predictions."""
    log = steps.log
    count = len(start.sensors)
    least_noise = np.maximum(_LEAST_NOISE * start.spread[log.measured], log.ticks**2 / 12)
    least = np.append(least_noise, _LEAST_DISTURBANCE * start.spread / log.period)
    predicted = steps.seen & ~steps.restart

    def terms(sizes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        filtered = model.run(steps, values, replace(start, sensors=sizes[:count], disturbances=sizes[count:]))
        errors = filtered.errors[predicted].ravel()
        variances = filtered.variances[predicted].ravel()
        return float(np.sum(errors**2 / variances + np.log(variances))), errors, variances

    sizes = np.maximum(np.append(start.sensors, start.disturbances), least)
    deviance, errors, variances = terms(sizes)
    for _ in range(_ITERATIONS):
        deviances, other_errors, other_variances = map(
            np.array, zip(*map(terms, sizes * (1 + _NUDGE * np.eye(len(sizes)))))
        )
        slopes = np.hstack([(other_errors - errors) * np.sqrt(2 / variances), other_variances / variances - 1]) / _NUDGE
        information = slopes @ slopes.T
        faintest = np.minimum(_FAINTEST / np.sqrt(information.diagonal() + 1e-300), 1)
        lowest = np.max([np.full(len(sizes), 1 / _LARGEST_CHANGE), least / sizes, faintest], axis=0)
        factors = _newton_factors((deviances - deviance) / _NUDGE, information, lowest)
        for halving in range(_HALVINGS):
            trial = sizes * factors ** (0.5**halving)
            if (found := terms(trial))[0] < deviance:
                break
        else:
            break
        fall = deviance - found[0]
        sizes = trial
        deviance, errors, variances = found
        if fall < _SETTLED:
            break
    return replace(start, sensors=sizes[:count], disturbances=sizes[count:])


def _newton_factors(gradient: np.ndarray, information: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """1 + s for the s that minimises gradient . s + s' information s / 2, within the bounds on one iteration."""
    if not np.isfinite(information + gradient).all():
        return np.ones(len(gradient))
    damped = information + np.diag(_DAMPING * (information.diagonal() + _DAMPING))
    root = np.linalg.cholesky(damped).T
    target = -np.linalg.solve(root.T, gradient) - root @ (lowest - 1)
    return np.asarray(np.minimum(lowest + scipy.optimize.nnls(root, target)[0], _LARGEST_CHANGE))
