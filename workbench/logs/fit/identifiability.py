"""Which unknowns a log can tell apart. Of two with the same effect, the earlier is kept."""

from dataclasses import replace

import numpy as np

from workbench.logs.fit.errors import VAGUE
from workbench.logs.fit.filter import Filter, Variances
from workbench.logs.fit.steps import Steps

_ROUNDING = 1e-5  # of an unknown's effect: less than this apart from the earlier ones' effects is none
_ABOVE_NOISE = 3.0  # times the information that noise alone feigns
_NUDGE = 1e-4  # of a parameter, for central differences
_NUDGE_IN_NOISE = 0.1  # at most, or on an exact log the nudge would itself make the errors wild
_FAINT = 0.01  # of the noise is simulated, and its effect scaled up, since all of it could make an error wild
_SETTLING = 20  # rows after a restart in which predictions still depend on the filter's first guess


def independent(slopes: np.ndarray, floor: np.ndarray | None = None) -> np.ndarray:
    """Which columns add something to those before them, and more than the matrix `floor` of information would."""
    information = slopes.T @ slopes
    sizes = np.sqrt(information.diagonal()) + 1e-150
    information = information / np.outer(sizes, sizes)
    floor = 0 * information if floor is None else floor / np.outer(sizes, sizes)
    found = np.zeros(len(sizes), bool)
    for k in range(len(sizes)):
        direction = np.eye(len(sizes))[k]
        direction[found] = -np.linalg.solve(information[np.ix_(found, found)], information[found, k])
        found[k] = direction @ information @ direction > max(_ROUNDING**2, direction @ floor @ direction)
    return found


def identifiable(
    model: Filter, steps: Steps, values: np.ndarray, variances: Variances, chosen: np.ndarray
) -> np.ndarray:
    """The same for the parameters at the `chosen` indices, once the log's noise is known.

    Changing the unit of a state that is not measured changes no prediction, so parameters that do so together are
    open. Under fixed gains that goes unseen, since it retunes the filter. So here the gains follow the values, and
    what slopes remain must be well above those that noise alone gives.
    """
    rows = steps.seen & (steps.ages >= min(_SETTLING, np.median(steps.ages)))
    weights = model.run(steps, values, variances).variances[rows] ** -0.5
    precision = np.sqrt(variances.sensors / variances.spread[steps.log.measured]).min()
    size = min(_NUDGE, _NUDGE_IN_NOISE * precision)
    nudges = size * np.eye(len(values))[chosen] * np.where(values, abs(values), 1)

    def slopes(on: Steps) -> np.ndarray:
        """For a relative change of each parameter."""
        ups, downs = (
            [model.run(on, values + sign * nudge, variances).errors[rows] for nudge in nudges] for sign in (1, -1)
        )
        return np.asarray(((np.array(ups) - np.array(downs)) * weights).reshape(len(nudges), -1).T / (2 * size))

    plain = slopes(steps)
    dither = np.sqrt(variances.sensors) * np.random.default_rng(0).normal(size=steps.readings.shape)
    from_noise = (slopes(replace(steps, dither=_FAINT * dither)) - plain) / _FAINT
    return independent(plain, _ABOVE_NOISE * from_noise.T @ from_noise + np.eye(len(nudges)) / VAGUE**2)
