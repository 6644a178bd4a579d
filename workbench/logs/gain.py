"""The gain at rest under what a log leaves in doubt: its error bars, and the delay."""

from collections.abc import Sequence
from contextlib import suppress
from math import factorial

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.logs.fit import ParameterFit
from workbench.logs.unusable import UnusableLog
from workbench.model import Problem
from workbench.model.expressions import decimal
from workbench.model.time_base import TimeBase
from workbench.model.unit import Linearisation
from workbench.model.vary import varied
from workbench.numerics.boxes import corners
from workbench.symbolic.lqr import lqr

_PADE_ORDER = 6  # its phase is right to a degree for more than a full turn
_MOST_CORNERS = 64
_NO_DELAY = 1e-4  # of a step or of the quickest time constant: Pade's poles would drown the loop's in rounding
_NUDGE = 0.01  # of an error bar


def fitted_gain(problem: Problem, fit: ParameterFit, keep: Sequence[sp.Symbol]) -> tuple[np.ndarray, np.ndarray]:
    """LQR's gain on the fitted `problem`, which is the optimal one at rest, and its error bars to first order."""

    def gain(each: Problem) -> np.ndarray:
        return np.asarray(lqr(each).k / each.plant.unit.scale)

    nominal = gain(problem)
    count = sum(each.error is not None for each in fit.parameters)  # loads hardly move the slopes at rest
    moves = np.zeros((count, *nominal.shape))
    for move, each in zip(moves, fit.estimates):
        nudged = each.fitted + _NUDGE * (each.range[1] - each.fitted)
        values = {problem.plant.names.symbols[each.name]: decimal(nudged)}
        move += (gain(varied(problem, values, keep=keep)) - nominal) * each.error / (nudged - each.fitted)
    return nominal, np.sqrt(abs(np.einsum("pij,pq,qij->ij", moves, fit.correlation[:count, :count], moves)))


def check_vague(problem: Problem, fit: ParameterFit, gain: np.ndarray) -> None:
    """Raise UnusableLog if the gain, in unit coordinates, fails at a value that the log allows a vague parameter."""
    for each in fit.vague:
        for end in each.range:
            with suppress(InputError):  # no such plant rests in the domain
                plant = varied(problem, {problem.plant.names.symbols[each.name]: decimal(end)}).plant
                if not tolerates(plant.time, plant.unit.linearisation, gain, 0 * gain, 0):
                    raise UnusableLog(
                        "excitation", "vague", {"parameter": each.name, "low": each.range[0], "high": each.range[1]}
                    )


def check_gain(
    time: TimeBase, linear: Linearisation, gain: np.ndarray, error: np.ndarray, delay: tuple[float, float]
) -> None:
    """Raise UnusableLog unless all gains within the bars stabilise the plant, under a delay and under its bar's end."""
    seconds = time.tick
    if not tolerates(time, linear, gain, error, 0):
        raise UnusableLog(
            "excitation", "wide bars", {"share": float(np.linalg.norm(error) / (np.linalg.norm(gain) + 1e-300))}
        )
    if not all(tolerates(time, linear, gain, error, each) for each in (delay[0], sum(delay))):
        certain = not tolerates(time, linear, gain, 0 * gain, max(delay[0] - delay[1], 0))
        raise UnusableLog(
            "delay", "delay", {"delay": delay[0] * seconds, "error": delay[1] * seconds, "certain": certain}
        )


def tolerates(time: TimeBase, linear: Linearisation, gain: np.ndarray, error: np.ndarray, delay: float) -> bool:
    """Whether v(t) = -k z(t - delay) is stable at the corners of gain +- error. In discrete time it counts steps."""
    if not np.isfinite(error).all():
        return False
    a = linear.a
    b = linear.b
    gains = corners((gain - error).ravel(), (gain + error).ravel(), _MOST_CORNERS).reshape(-1, *gain.shape)
    if delay * time.tick * time.fastest_rate(np.linalg.eigvals(a - b @ gain)) < _NO_DELAY:
        return all(time.is_stable(a - b @ k) for k in [gain, *gains])
    lag = _shift_register(delay) if time.dt else _pade(delay)
    lag_a, lag_b, lag_c, lag_d = (np.kron(np.eye(len(gain)), matrix) for matrix in lag)
    return all(time.is_stable(np.block([[a - b @ lag_d @ k, b @ lag_c], [-lag_b @ k, lag_a]])) for k in [gain, *gains])


def _shift_register(steps: float) -> tuple[np.ndarray, ...]:
    """A state-space form of the delay. A fraction of a step mixes two inputs in a row."""
    size = int(np.ceil(steps))
    taps = np.maximum(1 - abs(np.arange(size + 1) - steps), 0)
    return np.eye(size, k=-1), np.eye(size, 1), taps[None, 1:], taps[None, :1]


def _pade(delay: float) -> tuple[np.ndarray, ...]:
    """A state-space form of Pade's approximation p(-s delay) / p(s delay) to exp(-s delay)."""
    order = _PADE_ORDER
    powers = np.arange(order)
    p = np.array([factorial(2 * order - k) / (factorial(k) * factorial(order - k)) for k in range(order)])
    direct = (-1.0) ** order
    a = np.vstack([np.eye(order - 1, order, 1), -p])
    return a / delay, np.eye(order)[:, -1:] / delay, (p * ((-1.0) ** powers - direct))[None], np.array([[direct]])
