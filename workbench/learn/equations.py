"""The one temporal-difference equation, which all the data-driven learners solve in some form.

Over each window, with V = w . phi, pull = W . psi, the policy mu under evaluation and the applied input v:

    change of V + integral of (2 pull' (v - mu) + mu' H mu - v' H v) = -integral of r(z, mu)

In continuous time H is zero and pull = -g' grad V / 2, whatever the cost r. In discrete time the integral is a sum,
and this is the Bellman equation for a Q-function whose curvature in the input is R + H(z).
"""

import math
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from workbench.learn.functions import Features, Function
from workbench.learn.regression import Fit, solve
from workbench.learn.task import Task
from workbench.learn.trial import Update
from workbench.learn.windows import Windows
from workbench.numerics.monomials import monomials

_MOST_CURVATURE_ORDER = 4  # H is a small correction to R, so more detail would only fit noise
_DECLARED_DEGREE = 4  # what a declared basis counts as


class Regression(Protocol):
    """Equations on a fixed set of data, which serve for any policy."""

    def solve_jointly(self, policy: Function) -> Update:
        """The policy's value and the improved policy."""


def curvature_order(task: Task, features: Features) -> int:
    """The degree of H's entries: two below the value's, and less where H would have twice the other weights."""
    entries = math.comb(task.rig.inputs + 1, 2)
    order = min((features.bases.degree or _DECLARED_DEGREE) - 2, _MOST_CURVATURE_ORDER)
    while order and entries * math.comb(task.rig.states + order, order) > 2 * features.size:
        order -= 1
    return order


def curvature_terms(mu: Any, v: Any, inputs: int) -> list[Any]:
    """What each entry of H's upper triangle multiplies in mu' H mu - v' H v. `mu[i]` is an array or a symbol."""
    return [(mu[i] * mu[j] - v[i] * v[j]) * (1 if i == j else 2) for i, j in zip(*np.triu_indices(inputs))]


class Equations:
    """The terms of the equation on one set of windows. What no policy affects is computed once.

    With a `curvature_order`, each entry of H is a polynomial of that degree.
    """

    def __init__(self, task: Task, features: Features, windows: Windows, curvature_order: int | None = None) -> None:
        self.task = task
        self.features = features
        self.windows = windows
        self.curvature_order = curvature_order

    @cached_property
    def value_columns(self) -> np.ndarray:
        """The change of phi."""
        return self.windows.change_of(self.features.phi)

    @cached_property
    def value_means(self) -> np.ndarray:
        """The integral of phi."""
        return self.windows.integral @ self.features.phi(self.windows.states)

    @cached_property
    def psi(self) -> np.ndarray:
        """The actor basis at the samples."""
        return self.features.psi(self.windows.states)

    @cached_property
    def _state_cost(self) -> np.ndarray:
        return self.task.state_cost(self.windows.states)[:, 0]

    @cached_property
    def _curvature_shapes(self) -> np.ndarray:
        return monomials(self.task.rig.states, self.curvature_order).at(self.windows.states.T).T

    def actor_columns(self, mu: np.ndarray) -> np.ndarray:
        """The integral of 2 psi (v - mu), given the policy's inputs at the samples."""
        pushes = 2 * (self.windows.inputs - mu)
        if pushes.shape[1] > 1:  # a single input serves all the columns, which saves a copy of each
            pushes = pushes.take(self.features.owner, axis=1)
        return self.windows.integral @ (self.psi * pushes)

    def cost(self, mu: np.ndarray) -> np.ndarray:
        """The integral of r(z, mu)."""
        return self.windows.integral @ (self._state_cost + self.task.input_cost(self.windows.states, mu))

    def table(self, policy: Function) -> np.ndarray:
        """The columns of w, of W and of H, monomial by monomial, and last the right side."""
        mu = self.windows.asked_by(policy)
        columns = [self.value_columns, self.actor_columns(mu)]
        if self.curvature_order is not None:
            terms = np.column_stack(curvature_terms(mu.T, self.windows.inputs.T, mu.shape[1]))
            products = self._curvature_shapes[:, :, None] * terms[:, None, :]
            columns.append(self.windows.integral @ products.reshape(len(mu), -1))
        return np.column_stack([*columns, -self.cost(mu)])

    def labels(self) -> list[str]:
        """The names of the weights of V and of the actor, then one for all of H's."""
        return [*self.features.labels(), "Q's curvature in the inputs"]

    def solve_jointly(self, policy: Function, leak: np.ndarray | float = 0.0, gain: np.ndarray | float = 0.0) -> Update:
        """Find all the weights together. `leak` is taken from the value's columns, and `gain` is added to the cost."""
        table = self.table(policy)
        table[:, : self.features.phi.size] -= leak
        return self.update(policy, solve(table[:, :-1], table[:, -1] - gain, self.labels, self.windows.emphasis))

    def update(self, policy: Function, fit: Fit) -> Update:
        """The value and the improved policy that a solution stands for."""
        value, actor = np.split(fit.weights, [self.features.phi.size])
        return Update(self.features.value(value), self.features.policy(actor), fit, self.windows.states)
