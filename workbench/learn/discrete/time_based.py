"""Time-based ADP, which Zhao, Xia and Wang compare with: a polynomial value, g known, and the same actor network."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from workbench.learn.discrete.greedy import least_inputs
from workbench.learn.discrete.neural import NeuralLearner, Pilot
from workbench.learn.discrete.transitions import Transitions
from workbench.learn.functions import Function
from workbench.learn.regression import solve
from workbench.learn.task import Task
from workbench.learn.trial import Trial, Update


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeBasedADP(NeuralLearner):
    """Fit V(z) = r(z, mu) + V(z+), solve v = -R^-1 g' grad V(z+) / 2 at each state, and fit the actor to those inputs.

    Knowing g, it moves each recorded next state to where any other input would have led.

    Args:
        degree: of the polynomial value basis. Default: the problem's own basis, or the degree that does best.
    """

    name = "time-based-adp"
    needs = ("g",)
    needs_quadratic_input_cost = True

    degree: int | None = None

    def step(self, trial: Trial, policy: Function) -> Update:
        task = trial.task
        features = trial.features
        data = self.data(trial, policy)
        pilot = self.pilot(trial, policy, data)
        states = data.states
        mu = pilot.policy(states)
        fall = features.phi(states) - features.phi(data.following + task.driven(states, mu - data.inputs))
        costs = data.weights * task.running_cost(states, mu)
        fit = solve(data.weights[:, None] * fall, costs, features.value_labels, data.emphasis)
        value = features.value(fit.weights)
        change = 0.0
        if not pilot.finished:
            targets = _least(task, data, value, pilot)
            change = pilot.consider(chain([pilot.imitate(states, targets)], pilot.toward(states, targets)))
        if not change:
            pilot.give_up()
        return Update(value, pilot.policy, fit, states, notes={"cost ratio": pilot.ratio}, change=change)


def _least(task: Task, data: Transitions, value: Function, pilot: Pilot) -> np.ndarray:
    """The inputs that minimise v' R v + V(z+)."""
    gains = task.given(task.g, "g")(data.states).reshape(*data.states.shape, -1)
    bounds = pilot.actor.low, pilot.actor.high
    gradient = value.law.jacobian()
    hessian = gradient.jacobian()

    def reached(inputs: np.ndarray) -> np.ndarray:
        return np.asarray(data.following + np.einsum("pij,pj->pi", gains, inputs - data.inputs))

    def cost_to_go(inputs: np.ndarray) -> np.ndarray:
        return np.asarray(task.input_cost(data.states, inputs) + value(reached(inputs))[:, 0])

    def derivatives(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = reached(inputs)
        bends = gains.swapaxes(1, 2) @ hessian(points).reshape(*points.shape, -1) @ gains
        return 2 * inputs @ task.r + np.einsum("pij,pi->pj", gains, gradient(points)), 2 * task.r + bends

    present = np.clip(pilot.policy(data.states), *bounds)
    return least_inputs(cost_to_go, derivatives, present, bounds, task.r)
