"""A learner's regressor as a function of the trajectory, and how well it determines the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np
import scipy.linalg

from workbench.codegen import Law


@dataclass(frozen=True, eq=False)
class Regressor:
    """A window's row is the change of `stored(z)` over it, plus the integral of `driven(z, e)`."""

    stored: Law
    driven: Law
    labels: Callable[[], Sequence[str]]

    @classmethod
    def of(
        cls,
        z: ca.SX,
        e: ca.SX,
        stored: ca.SX,
        driven: ca.SX,
        slots: ca.SX,
        weights: np.ndarray,
        labels: Callable[[], Sequence[str]],
    ) -> "Regressor":
        """From graphs whose constants `slots` have these `weights`. `stored` fills the first columns."""
        stored = ca.vertcat(stored, ca.SX.zeros(driven.numel() - stored.numel()))
        return cls(Law.build(z, slots, stored, weights), Law.build(ca.vertcat(z, e), slots, driven, weights), labels)

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.stored.size

    @cached_property
    def pulled_back(self) -> tuple[Law, Law]:
        """For each of the two laws, from (point, weights) to the gradient of weights . law(point)."""
        return _pulled_back(self.stored), _pulled_back(self.driven)


def _pulled_back(law: Law) -> Law:
    point, slots = law.function.sx_in()
    weights = ca.SX.sym("weights", law.size)
    gradient = ca.gradient(ca.dot(weights, law.function(point, slots)), point)
    return Law.build(ca.vertcat(point, weights), slots, gradient, law.weights)


class Spectrum:
    """The singular values of a matrix, smallest first. The small ones stay accurate however its columns are scaled.

    `left` and `right` hold the singular vectors as columns. A singular matrix gets values near 1e-15 of its columns'.
    """

    def __init__(self, rows: np.ndarray) -> None:
        sizes = np.maximum(np.linalg.norm(rows, axis=0), 1e-100)
        frame, triangle = np.linalg.qr(np.vstack([rows / sizes, 1e-15 * np.eye(len(sizes))]))
        self.scaled = triangle
        inverse = scipy.linalg.solve_triangular(triangle, np.eye(len(sizes)), check_finite=False) / sizes[:, None]
        self.right, stretches, turn = np.linalg.svd(inverse)
        self.values = 1 / np.maximum(stretches, 1e-150)
        self.left = frame[: len(rows)] @ turn.T

    @cached_property
    def condition(self) -> float:
        """The condition number once each column is scaled to length one."""
        values = scipy.linalg.svdvals(self.scaled)
        return float(max(values[0], 1) / values[-1])
