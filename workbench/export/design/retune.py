"""Correct a policy that was optimal in continuous time for being held over a period."""

import numpy as np
import scipy.linalg
import sympy as sp

from workbench.errors import InputError
from workbench.experiment.deployed_linear import transition
from workbench.export.design.friction import moving_model
from workbench.model import ClosedLoop, Problem
from workbench.model.expressions import unclip
from workbench.model.riccati import solve_riccati
from workbench.model.time_base import Discrete

_OPTIMAL = 0.1  # a gain within this share of LQR's was meant to be optimal. Any other is the user's choice
_MATTERS = 0.02  # a smaller change of the gain costs less than 0.1% of the total
_DOUBLINGS = 12  # the cost is integrated over 2^-12 of the period first, where even a stiff plant's exponential is tame


def unclipped(loop: ClosedLoop) -> list[sp.Expr]:
    """What the policy asks of the actuators, before their limits. A correction belongs inside them."""
    return [unclip(law, *limits) for law, limits in zip(loop.policy, loop.plant.input_limits)]


def retuned_gain(problem: Problem | None, gain: np.ndarray, period: float, weight: float = 1.0) -> np.ndarray | None:
    """`gain` plus the difference of the moving plant's sampled-data LQR from the problem's own, with Q times `weight`.

    It is None if the gain is not the designer's to change, or if there is no such regulator.
    """
    if problem is None:
        return None
    plant = problem.plant
    cost = problem.input_cost
    linear = plant.unit.linearisation
    n = len(plant.x)
    weights = np.block([[weight * problem.q, np.sqrt(weight) * cost.n], [np.sqrt(weight) * cost.n.T, cost.r]])
    if not plant.dt:
        weights = _sampled_weights(moving_model(plant).a, linear.b, weights, period)
    flow, integral = transition(moving_model(plant).a, plant.dt, period)
    try:
        _, optimal = solve_riccati(plant.time, linear.a, linear.b, problem.q, cost.r, cost.n)
        q = weights[:n, :n]
        r = weights[n:, n:]
        cross = weights[:n, n:]
        _, sampled = solve_riccati(Discrete(period), flow, integral @ linear.b, q, r, cross)
    except InputError:
        return None

    def distance(other: np.ndarray) -> float:
        root = np.linalg.cholesky(cost.r).T
        return float(np.linalg.norm(root @ (other - optimal)) / (np.linalg.norm(root @ optimal) or 1))

    if distance(gain) > _OPTIMAL:
        return None
    return gain + sampled - optimal if distance(sampled) > _MATTERS else gain


def _sampled_weights(a: np.ndarray, b: np.ndarray, weights: np.ndarray, period: float) -> np.ndarray:
    """The matrix of (z, v) whose form is the integral of the running cost over one period, by Van Loan's method."""
    size = len(weights)
    held = np.vstack([np.hstack([a, b]), np.zeros((b.shape[1], size))])
    blocks = scipy.linalg.expm(period / 2**_DOUBLINGS * np.block([[-held.T, weights], [0 * held, held]]))
    flow = blocks[size:, size:]
    total = flow.T @ blocks[:size, size:]
    for _ in range(_DOUBLINGS):
        total = total + flow.T @ total @ flow
        flow = flow @ flow
    return np.asarray(total + total.T) / (2 * period)
