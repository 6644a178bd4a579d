"""The actor network: one hidden tanh layer, a bounded output, and exactly the resting input at the equilibrium.

    v = span tanh(outer (tanh(inner z + bias) - tanh(bias)))

The actuator's limits clip that output. With a span beyond them, the policy can reach a limit, as optimal ones do.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.learn.formulas import decimals, entries, limited, resting_layer, tanh, weighted
from workbench.learn.functions import Function
from workbench.learn.marquardt import Objective, Residuals, Term, blocks
from workbench.learn.task import Task
from workbench.model.expressions import clip

INITIAL_SPREAD = 0.7  # of random starting weights, as in the paper
_NEAR_REST = 0.05  # of the mean square of the states: errors nearer to rest than this all count alike
_PIN_RADIUS = 1e-3  # of the domain, where the network is linear
_PIN_EMPHASIS = 2.0  # an error of the gain counts this much more than the same relative error all over the batch
_RIDGE = 1e-4  # keeps a correction of the gain from cancelling large weights against each other

Mismatch = Callable[[slice, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows of a batch and their inputs (inputs, rows), to errors of that shape and their slopes in each input."""
Measure = Callable[[np.ndarray, np.ndarray], tuple[Mismatch, np.ndarray]]
"""From a batch's states and target inputs, to their mismatch and the size of each of its errors that counts as 1."""


class Actor:
    """The network's shape. Arrays of samples have one column each, and weights are `inner` and `bias`, then `outer`."""

    def __init__(self, task: Task, hidden: int, span: np.ndarray) -> None:
        self._task = task
        self.hidden = hidden
        self.span = span
        self.low = task.rig.clip(-span)
        self.high = task.rig.clip(span)
        self.extent = np.maximum(task.high, -task.low)
        self._first = hidden * (len(task.low) + 1)
        self.size = self._first + hidden * len(span)

    def layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`inner` with `bias` as its last column, and `outer`."""
        return weights[: self._first].reshape(self.hidden, -1), weights[self._first :].reshape(-1, self.hidden)

    def scaled(self, states: np.ndarray) -> np.ndarray:
        """States in [-1, 1] as columns, above a row of ones."""
        return np.vstack([(states / self.extent).T, np.ones(len(states))])

    def forward(self, weights: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, Callable[..., np.ndarray]]:
        """The unclipped inputs, and a function from some errors' slopes (errors, inputs, rows) to their Jacobian."""
        inner, outer = self.layers(weights)
        units = np.tanh(inner @ columns)
        resting = np.tanh(inner[:, -1:])
        moved = units - resting
        output = np.tanh(outer @ moved)
        span = self.span[:, None]

        def chained(slopes: np.ndarray) -> np.ndarray:
            by_sum = (slopes * (span * (1 - output**2))).swapaxes(0, 1)
            by_unit = (outer.T @ by_sum.reshape(len(outer), -1)).reshape(self.hidden, *by_sum.shape[1:])
            result = np.empty((self.size, *by_sum.shape[1:]))
            first = result[: self._first].reshape(*inner.shape, *by_sum.shape[1:])
            np.multiply((by_unit * (1 - units**2)[:, None])[:, None], columns[:, None], out=first)
            first[:, -1] -= by_unit * (1 - resting**2)[:, None]
            np.multiply(
                by_sum[:, None], moved[:, None], out=result[self._first :].reshape(*outer.shape, *by_sum.shape[1:])
            )
            return result.reshape(self.size, -1)

        return span * output, chained

    def objective(
        self, states: np.ndarray, targets: np.ndarray, measure: Measure, penalty: float, gain: np.ndarray | None = None
    ) -> Objective:
        """The mean square of a mismatch that is zero at the targets, over the state's distance from rest.

        Past a limit the mismatch goes on in a straight line, or stays level if the target lies on that limit. With a
        `gain`, one more state on each axis, very near rest, asks for v = -gain z.
        """
        squares = ((states / self.extent) ** 2).sum(1)
        squares += _NEAR_REST * squares.mean() + np.finfo(float).tiny
        shares = (squares * len(states)) ** -0.5
        if gain is not None:
            pins = _PIN_RADIUS * np.diag(self.extent)
            states = np.vstack([states, pins])
            targets = np.vstack([targets, -pins @ gain.T])
            shares = np.append(shares, np.full(len(pins), _PIN_EMPHASIS / _PIN_RADIUS))
        mismatch, units = measure(states, targets)
        emphasis = np.outer(1 / units, shares)
        low = self.low[:, None]
        high = self.high[:, None]

        def term(rows: slice) -> Term:
            columns = self.scaled(states[rows])
            sizes = emphasis[:, rows].copy()
            aims = targets[rows].T.copy()

            def residuals(weights: np.ndarray) -> Residuals:
                inputs, chained = self.forward(weights, columns)
                applied = np.minimum(np.maximum(inputs, low), high)
                errors, slopes = mismatch(rows, applied)
                if (excess := inputs - applied).any():
                    slopes = slopes * ((excess == 0) | (applied != aims))
                    errors = errors + (slopes * excess).sum(1)
                return (sizes * errors).ravel(), lambda: chained(sizes[:, None] * slopes)

            return residuals

        return Objective([term(rows) for rows in blocks(len(states))], penalty)

    def distance(self, states: np.ndarray, targets: np.ndarray) -> tuple[Mismatch, np.ndarray]:
        """The plain `Measure`: the inputs less their targets, in spans."""
        columns = targets.T.copy()
        identity = np.eye(len(self.span))[:, :, None]
        return lambda rows, inputs: (inputs - columns[:, rows], identity), self.span

    def with_gain(self, weights: np.ndarray, gain: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Weights for which v = -gain z at rest, by the change of `outer` that least disturbs these states."""
        inner, outer = self.layers(weights)
        resting = np.tanh(inner[:, -1:])
        slopes = (1 - resting**2) * inner[:, :-1] / self.extent
        moved = np.tanh(inner @ self.scaled(states)) - resting
        moments = moved @ moved.T
        moments += _RIDGE * np.trace(moments) / self.hidden * np.eye(self.hidden)
        cheapest = np.linalg.lstsq(moments, slopes)[0]
        missing = -gain / self.span[:, None] - outer @ slopes
        change = missing @ np.linalg.pinv(cheapest.T @ slopes) @ cheapest.T
        return np.append(inner, outer + change)

    def policy(self, weights: np.ndarray) -> Function:
        """As the rig runs it, and as expressions."""
        inner, outer = self.layers(weights)
        constants = np.concatenate([(inner / np.append(self.extent, 1)).ravel(), outer.ravel(), self.span])
        return Function(Law(self._form, constants), partial(self._exact, constants), weights)

    def _exact(self, constants: np.ndarray) -> tuple[sp.Expr, ...]:
        task = self._task
        rows = zip(task.resting_inputs, self._formula(task.coordinates, decimals(constants)), task.limits)
        return tuple(clip(rest + v, *limits) for rest, v, limits in rows)

    @cached_property
    def _form(self) -> ca.Function:
        rig = self._task.rig
        point = ca.SX.sym("point", rig.states)
        slots = ca.SX.sym("constants", self.size + rig.inputs)
        inputs = self._formula(point.elements(), entries(slots))
        return Law.build(point, slots, limited(inputs, rig.input_low, rig.input_high), np.zeros(0)).function

    def _formula(self, z: Sequence[Any], constants: np.ndarray) -> list[Any]:
        inner, outer = self.layers(constants[: self.size])
        units = resting_layer(inner, z)
        return [span * tanh(weighted(row, units)) for span, row in zip(constants[self.size :], outer)]
