"""An extended Kalman filter on the declared model, and the slopes of its predictions, as compiled code.

In unit coordinates, with the parameters p, a load d on each input and a load c on each state's rate:

    z' = f(z, v(t - delay) + d, p) + c + disturbance,    y = the measured entries of z + noise

The filter corrects its state at each row, so its predictions stay bounded on an unstable plant. With its gains held
fixed, the sum of their squared errors is least at the true values, even if the log was taken in closed loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen.kernel import SHARED
from workbench.codegen.recurrence import Recurrence
from workbench.experiment.motion import motion_law
from workbench.logs.fit.steps import Steps
from workbench.model import Plant

WILD = 6.0  # standard deviations: a larger error is taken for a glitch or a knock, which normal noise never gives
_FIRST_READING = 100  # times its noise variance: the doubt in a measured state before the filter has used it


@dataclass(frozen=True, eq=False)
class Variances:
    """Of each sensor's noise, and of what disturbances add to each state in a unit of the log's time.

    `spread` is each state's own variance over the log. That is all that the filter knows of it after a glitch.
    """

    sensors: np.ndarray
    disturbances: np.ndarray
    spread: np.ndarray


class Filtered(NamedTuple):
    """By lane and step: each sensor's prediction error and its variance, the gains, and the predicted state."""

    errors: np.ndarray
    variances: np.ndarray
    gains: np.ndarray
    states: np.ndarray


class Filter:
    """Its `values` are the chosen parameters, the delay, the loads on the inputs and then those on the rates."""

    def __init__(self, plant: Plant, parameters: Sequence[sp.Symbol], measured: Sequence[int]) -> None:
        source = plant.source or plant
        law = motion_law(source, parameters)
        self._n = len(plant.x)
        self._m = len(plant.u)
        self._measured = list(measured)
        self._discrete = plant.continuous is None
        self.pace = plant.time.tick / source.time.tick  # the equations' time in a unit of the log's
        self._law = law
        self._domain = plant.unit.low, plant.unit.high
        self.delay_index = len(parameters)
        self.size = len(parameters) + 1 + self._m + self._n
        self._kalman = Recurrence(self._kalman_step())
        self._predictor = Recurrence(self._predictor_step())

    def run(self, steps: Steps, values: np.ndarray, variances: Variances) -> Filtered:
        """Filter the log."""
        shared = [values, variances.sensors, variances.disturbances, variances.spread, self._law.weights]
        outputs = self._kalman(steps.table(values[self.delay_index]), np.concatenate(shared))
        count = len(self._measured)
        return Filtered(*np.split(outputs, [count, 2 * count, (2 + self._n) * count], axis=-1))

    def sensitivities(self, steps: Steps, values: np.ndarray, filtered: Filtered, timed: bool = True) -> np.ndarray:
        """Under the gains of `filtered`, each prediction error in standard deviations, after its slopes in the values.

        The shape is (lanes * steps, sensors, values + 1). Unless `timed`, the slope in the delay is left at zero.
        """
        delay = values[self.delay_index]
        weights = steps.seen[..., None] / np.sqrt(filtered.variances)
        input_slopes = steps.input_slopes(delay) if timed else np.zeros((*steps.seen.shape, 2 * self._m))
        rows = np.concatenate([steps.table(delay), input_slopes, weights, filtered.gains], axis=-1)
        outputs = self._predictor(rows, np.append(values, self._law.weights))
        outputs = outputs.reshape(-1, len(self._measured), self.size + 1)
        return outputs if np.isfinite(outputs.sum()) else np.nan_to_num(outputs, nan=0, posinf=0, neginf=0)

    def _row_symbols(self) -> list[ca.SX]:
        """The columns of `Steps.table`."""
        sizes = {
            "restart": 1,
            "seen": 1,
            "length": 1,
            "exposure": 1,
            "readings": len(self._measured),
            "inputs": 2 * self._m,  # their moments, and then their means
        }
        return [ca.SX.sym(name, size) for name, size in sizes.items()]

    def _restarted(self, restart: ca.SX, state: ca.SX, readings: ca.SX) -> ca.SX:
        fresh = ca.SX.zeros(self._n)
        fresh[self._measured] = readings
        return ca.if_else(restart, fresh, state)

    def _in_domain(self, state: ca.SX) -> ca.SX:
        """Where to go on from a state at which the model has no value. No reading would bring a hidden one back."""
        low, high = self._domain
        return ca.fmax(low, ca.fmin(high, state))

    def _advance(self, state: ca.SX, inputs: ca.SX, length: ca.SX, values: ca.SX, slots: ca.SX) -> list[ca.SX]:
        """The next state, its slopes in the state, and those in the values and then the inputs.

        A continuous step is Runge-Kutta's under the mean inputs, plus h^2 A B times their moments. Its slopes only
        steer the search, so second order is enough for them.
        """
        parameters, _, input_loads, rate_loads = ca.vertsplit(
            values, np.cumsum([0, self.delay_index, 1, self._m, self._n]).tolist()
        )
        moments, inputs = ca.vertsplit(inputs, self._m)
        point = ca.SX.sym("point", self._n)
        rates = self._law.function(ca.vertcat(point, inputs + input_loads, parameters), slots) + rate_loads
        slopes = ca.jacobian(rates, ca.vertcat(point, values, moments, inputs))
        if self._discrete:
            following, slopes = ca.substitute([rates, slopes], [point], [state])
            return [following, slopes[:, : self._n], slopes[:, self._n :]]
        h = length * self.pace
        k1 = ca.substitute(rates, point, state)
        k2, slopes = ca.substitute([rates, slopes], [point], [state + h / 2 * k1])
        k3 = ca.substitute(rates, point, state + h / 2 * k2)
        k4 = ca.substitute(rates, point, state + h * k3)
        moved = h * (slopes + h / 2 * slopes[:, : self._n] @ slopes)
        by_moments = h**2 * slopes[:, : self._n] @ slopes[:, -self._m :]
        moved[:, -2 * self._m : -self._m] = by_moments
        following = state + h / 6 * (k1 + 2 * (k2 + k3) + k4) + by_moments @ moments
        return [following, ca.SX.eye(self._n) + moved[:, : self._n], moved[:, self._n :]]

    def _kalman_step(self) -> ca.Function:
        """Use each reading in turn, which needs no matrix inverse, and then predict."""
        n = self._n
        row = restart, seen, length, exposure, readings, inputs = self._row_symbols()
        sizes = (self.size, len(self._measured), n, n, len(self._law.weights))
        shared = values, noise, disturbances, spread, slots = [ca.SX.sym("shared", size) for size in sizes]
        carry = [ca.SX.sym("state", n), ca.SX.sym("covariance", ca.Sparsity.lower(n))]
        prior = ca.SX.ones(n)  # a state that is not measured may be anywhere in the domain
        prior[self._measured] = _FIRST_READING * noise
        state = predicted = self._restarted(restart, carry[0], readings)
        covariance = ca.tril2symm(ca.if_else(restart, ca.diag(prior), carry[1]))
        errors, variances, gains = [], [], []
        for k, i in enumerate(self._measured):
            error = readings[k] - state[i]
            excess = seen * ca.fmax((error / WILD) ** 2 - covariance[i, i] - noise[k], 0)
            # After a wild error the filter widens its doubt until the reading is plausible, and forgets the rest.
            doubt = spread * ca.fmin(excess / (covariance[i, i] + noise[k]), 1)
            doubt[i] = excess
            covariance += ca.diag(doubt)
            variance = ca.fmax(covariance[i, i], 0) + noise[k]
            gain = covariance[:, i] * (seen / variance)
            state = state + gain * error
            covariance = ca.tril2symm(ca.tril(covariance - gain @ covariance[i, :]))
            errors.append(error)
            variances.append(variance)
            gains.append(gain)
        following, transition, _ = self._advance(state, inputs, length, values, slots)
        grown = ca.tril(transition @ covariance @ transition.T)
        finite = ca.sumsqr(following) + ca.trace(grown) < np.inf  # a glitch can lead where the model is not defined
        grown = ca.if_else(finite, grown, ca.tril(covariance)) + ca.diag(disturbances * exposure)
        lower = ca.project(grown, ca.Sparsity.lower(n))
        return _step(
            [carry[0], carry[1].nz[:]],
            row,
            shared,
            [ca.if_else(finite, following, self._in_domain(state)), lower.nz[:]],
            [*errors, *variances, *gains, predicted],
        )

    def _predictor_step(self) -> ca.Function:
        """The same state under given gains, with its slopes S in the values: S+ = A (I - K C) S + dF/dvalues."""
        n = self._n
        count = len(self._measured)
        row = restart, _, length, _, readings, inputs = self._row_symbols()
        given = input_slopes, weights, gains = [ca.SX.sym("given", size) for size in (2 * self._m, count, n * count)]
        shared = values, slots = [ca.SX.sym("shared", size) for size in (self.size, len(self._law.weights))]
        carry = [ca.SX.sym("state", n), ca.SX.sym("slopes", n, self.size)]
        state = self._restarted(restart, carry[0], readings)
        slopes = ca.if_else(restart, 0, carry[1])
        outputs = []
        for k, i in enumerate(self._measured):
            error = readings[k] - state[i]
            gain = gains[k * n : (k + 1) * n]
            outputs += [-weights[k] * slopes[i, :].T, weights[k] * error]
            state = state + gain * error
            slopes = slopes - gain @ slopes[i, :]
        following, transition, forcing = self._advance(state, inputs, length, values, slots)
        slopes = transition @ slopes + forcing[:, : self.size]
        slopes[:, self.delay_index] += forcing[:, self.size :] @ input_slopes
        finite = ca.sumsqr(following) + ca.sumsqr(slopes) < np.inf
        following = ca.if_else(finite, following, self._in_domain(state))
        return _step(carry, [*row, *given], shared, [following, ca.if_else(finite, slopes, 0)], outputs)


def _step(*parts: Sequence[ca.SX]) -> ca.Function:
    """A step for Recurrence, from the carry, the row, what is shared, the next carry and the outputs."""
    columns = [ca.vertcat(*(ca.vec(ca.densify(each)) for each in part)) for part in parts]
    return ca.Function("step", columns[:3], ca.cse(columns[3:]), ["carry", "row", SHARED], ["next", "output"])


@lru_cache(maxsize=4)
def filter_for(plant: Plant, parameters: tuple[sp.Symbol, ...], measured: tuple[int, ...]) -> Filter:
    """Building one takes longer than running it."""
    return Filter(plant, parameters, measured)
