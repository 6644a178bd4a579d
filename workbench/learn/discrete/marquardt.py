"""Levenberg-Marquardt with exact Jacobians, in time linear in the rows and in memory that fits the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

_BLOCK = 2048
_PATIENCE = 10

Residuals = tuple[np.ndarray, Callable[[], np.ndarray]]
"""Residuals of shape (rows,), and a function that gives their derivatives, of shape (weights, rows)."""
Term = Callable[[np.ndarray], Residuals]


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
    """Step by -(J'J + (penalty + damping) I)^-1 times half the gradient, with Nielsen's rule for the damping.

    It stops after `steps`, or when ten steps together lower the objective by less than the share `progress`.
    """
    penalty, identity = objective.penalty, np.eye(len(weights))

    def evaluate(point: np.ndarray) -> tuple[float, list[Residuals]]:
        found = [term(point) for term in objective.terms]
        return sum(e @ e for e, _ in found) + penalty * (point @ point), found

    (cost, parts), damping, costs = evaluate(weights), 0.0, list[float]()
    while len(costs) < steps and not (len(costs) > _PATIENCE and cost > (1 - progress) * costs[-_PATIENCE]):
        costs.append(cost)
        normal, slope = penalty * identity, penalty * weights
        for residuals, derivatives in parts:
            rows = derivatives()
            normal += rows @ rows.T
            slope += rows @ residuals
        damping = damping or 0.01 * cost
        for rise in range(1, 12):
            move, failed = dposv(normal + damping * identity, -slope)[1:]
            if not failed and (tried := evaluate(weights + move))[0] < cost:
                gain = (cost - tried[0]) / (move @ (damping * move - slope))
                damping *= max(1 / 3, 1 - (2 * gain - 1) ** 3)
                weights, (cost, parts) = weights + move, tried
                break
            damping *= 2**rise
        else:
            break
    return Trained(weights, float(np.sqrt(sum(e @ e for e, _ in parts))))
