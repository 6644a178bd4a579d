"""Levenberg-Marquardt with exact Jacobians, in time linear in the rows and in memory that fits the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

_BLOCK = 2048  # rows whose Jacobian fits the cache
_PATIENCE = 10  # steps over which progress is measured, as single ones are erratic
_FIRST_DAMPING = 0.01  # as a share of the cost, so that the first step is a cautious one
_RISES = 12  # by then the damping has grown 2^66-fold, and no step can pay

Residuals = tuple[np.ndarray, Callable[[], np.ndarray]]
"""Residuals of shape (rows,), and a function that gives their derivatives, of shape (weights, rows)."""
Term = Callable[[np.ndarray], Residuals]
Model = tuple[float, Callable[[], tuple[np.ndarray, np.ndarray]]]
"""A positive cost, and a function that gives half its Gauss-Newton Hessian and half its gradient: J'J and J'e."""


@dataclass(frozen=True)
class Objective:
    """The sum of every term's squared residuals, plus `penalty` times the squared weights."""

    terms: Sequence[Term]
    penalty: float


@dataclass(frozen=True)
class Trained:
    """The weights, and the root of the sum of their squared residuals."""

    weights: np.ndarray
    residual: float


def blocks(rows: int) -> list[slice]:
    """The rows of each term."""
    return [slice(first, first + _BLOCK) for first in range(0, rows, _BLOCK)]


def minimise(objective: Objective, weights: np.ndarray, steps: int, progress: float) -> Trained:
    """`descend` on a sum of squares."""

    def model(point: np.ndarray) -> Model:
        parts = [term(point) for term in objective.terms]

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            normal = np.zeros((len(point), len(point)))
            slope = np.zeros(len(point))
            for residuals, jacobian in parts:
                rows = jacobian()
                normal += rows @ rows.T
                slope += rows @ residuals
            return normal, slope

        return sum(float(residuals @ residuals) for residuals, _ in parts), derivatives

    weights, cost = descend(model, objective.penalty, weights, steps, progress)
    return Trained(weights, float(np.sqrt(cost)))


def descend(
    model: Callable[[np.ndarray], Model], penalty: float, weights: np.ndarray, steps: int, progress: float
) -> tuple[np.ndarray, float]:
    """Lower the cost plus `penalty` times the squared weights, and return the weights and their cost.

    A step is -(J'J + (penalty + damping) I)^-1 times half the gradient, with Nielsen's rule for the damping, and is
    kept only if it pays. It stops after `steps`, or when ten steps together gain less than the share `progress`.
    """
    identity = np.eye(len(weights))
    cost, derivatives = model(weights)
    totals = [cost + penalty * (weights @ weights)]
    damping = _FIRST_DAMPING * totals[0]
    for step in range(steps):
        if step > _PATIENCE and totals[-1] > (1 - progress) * totals[-_PATIENCE - 1]:
            break
        normal, slope = derivatives()
        slope = slope + penalty * weights
        for rise in range(1, _RISES):
            move, failed = dposv(normal + (penalty + damping) * identity, -slope)[1:]
            if not failed:
                moved = weights + move
                tried = model(moved)
                total = tried[0] + penalty * (moved @ moved)
                if total < totals[-1]:
                    break
            damping *= 2**rise
        else:
            break
        gain = (totals[-1] - total) / (move @ (damping * move - slope))
        damping *= max(1 / 3, 1 - (2 * gain - 1) ** 3)
        weights = moved
        cost, derivatives = tried
        totals.append(total)
    return weights, float(cost)
