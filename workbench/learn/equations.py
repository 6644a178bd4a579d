"""The integral temporal-difference equation, which all the data-driven continuous learners solve in some form.

Over each window, with V = w . phi, R nu = W . psi, the policy mu under evaluation and the applied input v:

    change of V + integral of 2 nu' R (v - mu) = -integral of r(z, mu)
"""

from functools import cached_property

import numpy as np

from workbench.learn.functions import Features, Function
from workbench.learn.learner import Update
from workbench.learn.regression import solve
from workbench.learn.task import Task
from workbench.learn.windows import Windows


class Equations:
    """The terms of the equation on one set of windows. What no policy affects is computed once."""

    def __init__(self, task: Task, features: Features, windows: Windows) -> None:
        self.task, self.features, self.windows = task, features, windows

    @cached_property
    def value_columns(self) -> np.ndarray:
        """The change of phi."""
        return self.windows.change @ self.features.phi(self.windows.states)

    @cached_property
    def value_means(self) -> np.ndarray:
        """The integral of phi."""
        return self.windows.integral @ self.features.phi(self.windows.states)

    @cached_property
    def _psi(self) -> np.ndarray:
        return self.features.psi(self.windows.states)

    @cached_property
    def _state_cost(self) -> np.ndarray:
        return self.task.state_cost(self.windows.states)[:, 0]

    def actor_columns(self, mu: np.ndarray) -> np.ndarray:
        """The integral of 2 psi (v - mu), given the policy's inputs at the samples."""
        return self.windows.integral @ (self._psi * (2 * (self.windows.inputs - mu))[:, self.features.owner])

    def cost(self, mu: np.ndarray) -> np.ndarray:
        """The integral of r(z, mu)."""
        return self.windows.integral @ (self._state_cost + self.task.effort(mu))

    def solve_jointly(self, policy: Function, leak: np.ndarray | float = 0.0, gain: np.ndarray | float = 0.0) -> Update:
        """Find w and W together. `leak` is taken from the value's columns, and `gain` is added to the cost."""
        features, mu = self.features, policy(self.windows.states)
        regressor = np.hstack([self.value_columns - leak, self.actor_columns(mu)])
        fit = solve(regressor, -self.cost(mu) - gain, features.labels)
        value, actor = np.split(fit.weights, [features.phi.size])
        return Update(features.value(value), features.policy(actor), fit, self.windows.states)
