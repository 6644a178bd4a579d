"""The critic network: Q(z, v) = size (outer . tanh(inner (z, v, 1)) + offset), with z and v scaled to [-1, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.learn.discrete.transitions import Transitions
from workbench.learn.formulas import decimals, entries, resting_layer, weighted
from workbench.learn.functions import Function
from workbench.learn.marquardt import Objective, Residuals, Term, blocks
from workbench.learn.task import Task


class Critic:
    """The network's shape. Its weights are `inner` row by row, then `outer`, then `offset`.

    The data set its scales. `value_size` is a step's cost times the steps that a state takes to move its own length.
    """

    def __init__(self, task: Task, hidden: int, data: Transitions) -> None:
        self.task = task
        self.hidden = hidden
        extent = abs(np.hstack([data.states, data.inputs])).max(0)
        self.extent = np.append(np.where(extent > 0, extent, 1), 1)
        steps = np.linalg.norm(data.states) / (np.linalg.norm(data.following - data.states) + np.finfo(float).tiny)
        self.value_size = float(task.running_cost(data.states, data.inputs).mean() * (1 + steps)) or 1.0
        self.size = hidden * (len(self.extent) + 1) + 1
        self._forms: dict[str, ca.Function] = {}

    def layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`inner` and `outer`."""
        return weights[: -1 - self.hidden].reshape(self.hidden, -1), weights[-1 - self.hidden : -1]

    def _scaled(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((np.column_stack([states, inputs, np.ones(len(states))]) / self.extent).T)

    def objective(self, data: Transitions, onward: np.ndarray, at_rest: float, penalty: float) -> Objective:
        """The squared Bellman errors Q(z, v) - r(z, v) - Q(z+, onward), weighted so that the costs have length 1.

        Both values of Q are differentiated. `at_rest` multiplies the square of Q(0, 0) / size.
        """
        costs = data.weights * self.task.running_cost(data.states, data.inputs)
        length = np.linalg.norm(costs) or 1.0

        def term(rows: slice) -> Term:
            now = self._scaled(data.states[rows], data.inputs[rows])
            later = self._scaled(data.following[rows], onward[rows])
            emphasis = data.weights[rows] * self.value_size / length
            return self._bellman(np.stack([now, later]), emphasis, costs[rows] / length)

        return Objective([*map(term, blocks(len(data))), lambda weights: self._rest(weights, at_rest**0.5)], penalty)

    def _bellman(self, pair: np.ndarray, emphasis: np.ndarray, costs: np.ndarray) -> Term:
        signed = (pair * np.multiply.outer([1, -1], emphasis)[:, None]).copy()

        def residuals(weights: np.ndarray) -> Residuals:
            inner, outer = self.layers(weights)
            units = inner @ pair
            np.tanh(units, out=units)
            change = units[0] - units[1]
            change *= emphasis

            def derivatives() -> np.ndarray:
                result = np.empty((self.size, len(costs)))
                slopes = outer[:, None] * (1 - units * units)
                np.einsum("phn,pdn->hdn", slopes, signed, out=result[: inner.size].reshape(*inner.shape, -1))
                result[inner.size : -1] = change
                result[-1] = 0  # the offset cancels between the two values of Q
                return result

            return outer @ change - costs, derivatives

        return residuals

    def _rest(self, weights: np.ndarray, emphasis: float) -> Residuals:
        inner, outer = self.layers(weights)
        units = np.tanh(inner[:, -1])

        def derivatives() -> np.ndarray:
            result = np.zeros(self.size)
            by_inner, by_outer = self.layers(result)
            by_inner[:, -1] = outer * (1 - units**2)
            by_outer[:] = units
            result[-1] = 1
            return emphasis * result[:, None]

        return np.array([emphasis * (outer @ units + weights[-1])]), derivatives

    def form(self, policy: Law) -> ca.Function:
        """z -> Q(z, policy(z)) - Q(0, 0) less a linear term, for any weights of both networks."""
        if policy.form not in self._forms:
            point, slots = policy.function.sx_in()
            constants = ca.SX.sym("critic", self.size - 1 + point.numel())
            value = self.formula(point.elements(), policy.function(point, slots).elements(), entries(constants))
            self._forms[policy.form] = Law.build(point, ca.vertcat(slots, constants), value, np.zeros(0)).function
        return self._forms[policy.form]

    def formula(self, z: Sequence[Any], v: Sequence[Any], constants: np.ndarray) -> Any:
        """That function for symbols of either kind, where `constants` are the unscaled layers and the linear term."""
        inner, outer = self.layers(constants[: self.size])
        return weighted(outer, resting_layer(inner, [*z, *v])) - weighted(constants[self.size - 1 :], z)


@dataclass(frozen=True, eq=False)
class NeuralQ:
    """A critic with its weights, in unit coordinates."""

    critic: Critic
    weights: np.ndarray

    @cached_property
    def _layers(self) -> tuple[np.ndarray, np.ndarray]:
        inner, outer = self.critic.layers(self.weights)
        return inner / self.critic.extent, outer * self.critic.value_size

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        inner, outer = self._layers
        units = np.tanh(np.hstack([states, inputs]) @ inner[:, :-1].T + inner[:, -1])
        return np.asarray(units @ outer + self.weights[-1] * self.critic.value_size)

    def sums(self, states: np.ndarray) -> np.ndarray:
        """The part of each unit's sum that the inputs leave alone, of shape (units, rows)."""
        inner = self._layers[0]
        return np.asarray(inner[:, : states.shape[1]] @ states.T + inner[:, -1:])

    def derivatives(self, sums: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """dQ/dv and its slope, of shapes (inputs, rows) and (inputs, inputs, rows), for inputs as columns."""
        inner, outer = self._layers
        reach = inner[:, -1 - len(inputs) : -1]
        units = np.tanh(sums + reach @ inputs)
        slopes = 1 - units * units
        pulls = reach.T * outer
        return pulls @ slopes, (-2 * pulls[:, None] * reach.T) @ (slopes * units)

    def value(self, policy: Function) -> Function:
        """Q(z, policy(z)), less its value and slope at rest. The true value has neither, so they are fit error."""
        inner, outer = self._layers
        states = self.critic.task.rig.states
        gain = np.nan_to_num(policy.law.jacobian()(np.zeros(states))).reshape(-1, states)
        slope = (outer * (1 - np.tanh(inner[:, -1]) ** 2)) @ (inner[:, :states] + inner[:, states:-1] @ gain)
        constants = np.concatenate([inner.ravel(), outer, slope])
        law = Law(self.critic.form(policy.law), np.append(policy.law.weights, constants))
        return Function(law, partial(self._exact_value, policy, constants), self.weights)

    def _exact_value(self, policy: Function, constants: np.ndarray) -> tuple[sp.Expr]:
        task = self.critic.task
        inputs = [u - rest for u, rest in zip(policy.express(), task.resting_inputs)]
        return (self.critic.formula(task.coordinates, inputs, decimals(constants)),)
