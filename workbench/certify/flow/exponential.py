"""The flow of x' = A x + forcing over a step h, for many A and h at once, by scaling and squaring with proved errors.

The step is cut into 2^s parts so short that a Taylor series is exact to rounding, and then doubled s times. So a fast
mode costs a few more doublings, and never a shorter step. Norms are the largest sum along a row.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.certify.flow.sets import SLACK, around, diagonal, row_sums, times, transposed

_SHORT = 1 / 32  # the largest |A| times a part's length. A forcing's direction is blurred by a quarter of this share
_ORDER = 7  # leaves out (1/32)^8 / 8! = 2e-17
_MOST_DOUBLINGS = 40
_LARGEST_ERROR = 1e-3  # up to here, products of two errors are covered by the margin on the first-order bound


def _series_table() -> np.ndarray:
    """Column 0: the coefficients of exp(X). Column 1 + k: of the mean of exp(X (1 - t) / 2) t^k for -1 <= t <= 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_ORDER)
    orders = np.arange(_ORDER + 1)
    means = [(weights / 2 * nodes**k) @ ((1 - nodes[:, None]) / 2) ** orders for k in range(3)]
    return np.asarray(np.vstack([np.ones(_ORDER + 1), *means]) / [math.factorial(order) for order in orders]).T


_SERIES = _series_table()
# In a doubled step, the time of the first half is (t - 1) / 2 and that of the second is (t + 1) / 2.
_FIRST_HALF = np.array([[8, 0, 0, 0], [0, 4, -2, 1], [0, 0, 2, -2], [0, 0, 0, 1]]) / 8
_SECOND_HALF = np.array([[0, 0, 0, 0], [0, 4, 2, 1], [0, 0, 2, 2], [0, 0, 0, 1]]) / 8


class Driven(NamedTuple):
    """A zonotope, plus a box of these half-widths, plus an ellipsoid."""

    generators: np.ndarray
    box: np.ndarray
    ellipsoids: np.ndarray


class Exponential:
    """The work is done on x / `balance`, whose entries are powers of two that make the norm of A small.

    Attributes:
        moments: `moments[k]` is what the forcing t^k adds to the state at the end, with t from -1 to 1 over the step.
        gain: bounds the integral of |exp(A s)| over the step, entry by entry.
        stiffness: the largest |A| h.
    """

    def __init__(self, matrices: np.ndarray, steps: np.ndarray, balance: np.ndarray) -> None:
        count, size, _ = matrices.shape
        self._steps = steps
        self._balance = balance
        back = balance[:, None] / balance
        balanced = matrices / back
        norms = _norms(balanced) * steps
        is_known = norms < _SHORT * 2.0**_MOST_DOUBLINGS
        self.stiffness = float(norms[is_known].max(initial=0.0))
        doublings = max(math.frexp(self.stiffness / _SHORT)[1], 0)
        self._part = balanced * (steps / 2**doublings)[:, None, None]
        self._part_norms = norms / 2**doublings

        # The transition and the three means, interleaved so that one product doubles them all.
        means = _powers(self._part).reshape(_ORDER + 1, -1).T @ _SERIES
        # Bounds on the mean and on the largest value of |exp(A s)| so far.
        mean = np.eye(size) + abs(self._part) / 2 + self._part_norms[:, None, None] ** 2 / 5
        peak = 2 * mean - np.eye(size) + self._part_norms[:, None, None] ** 2 / 5
        self._transitions = []
        for _ in range(doublings):
            transition = np.ascontiguousarray(means[:, 0]).reshape(count, size, size)
            first_half = transition @ (means @ _FIRST_HALF).reshape(count, size, -1)
            means = first_half.reshape(-1, 4) + means @ _SECOND_HALF
            sizes = abs(transition)
            mean = (mean + sizes @ mean) / 2
            peak = np.maximum(peak, sizes @ peak)
            self._transitions.append(transition)

        # Each of the 2^s parts brings at most one product's rounding, with a transition on either side of it.
        self._peak = _norms(peak)
        error = 2.0**doublings * self._peak**4 * (size + 16) * 2.0**-50
        self._error = np.where(is_known & (error < _LARGEST_ERROR), error, np.inf)
        scale = steps[:, None, None] * back
        self.moments = means.T[1:].reshape(3, count, size, size) * scale
        self.gain = (mean + self._error[:, None, None]) * scale

    def rounding(self, forcing: np.ndarray) -> np.ndarray:
        """A bound on the error of a moment times a forcing of at most this size, as computed."""
        inexact = self._error * self._steps * (forcing / self._balance).max(1)
        return np.asarray(inexact[:, None] * self._balance + SLACK * times(self.gain, forcing))

    def driven(self, generators: np.ndarray, box: np.ndarray, metric: np.ndarray) -> Driven:
        """Where the state can be at the end, from zero, under a forcing that moves at will in a zonotope plus a box.

        Over one part, the forcing acts as its mean w_j does half-way through, up to a small box. The state is then h
        times the mean of T^j w_j, for the part's transition T. With F the mean of the T^j, that is h F times the mean
        of the w_j, which is in the zonotope again, plus a swing. If the ellipsoid W holds each w_j, then by Cauchy
        and Schwarz the swing lies in h^2 times the mean of (T^j - F) W (T^j - F)', which is that of T^j W T^j' less
        F W F'.
        """
        size = box.shape[1]
        squared_balance = np.outer(self._balance, self._balance)
        generators = generators / self._balance[:, None]
        box = box / self._balance
        extent = row_sums(abs(generators)) + box
        largest = extent.max(1)
        blur = times(abs(self._part), extent / 4 + box / 2) + ((self._part_norms**2 / 2 + SLACK) * largest)[:, None]
        generators = generators + self._part @ generators / 2
        box = box + blur
        forcing = around(generators, box, metric * squared_balance)
        squares = forcing
        mean = np.eye(size)
        for transition in self._transitions:
            squares = (squares + transition @ squares @ transposed(transition).copy()) / 2
            mean = (mean + transition @ mean) / 2
        swing = squares - mean @ forcing @ transposed(mean)
        rounded = (len(self._transitions) + 2) * size * (size + 4) * 2.0**-50 * self._peak**6
        diagonal(swing)[...] += (rounded * diagonal(forcing).sum(1))[:, None]
        box = times(abs(mean), box) * (1 + SLACK) + (3 * self._error * largest)[:, None]
        scale = self._steps[:, None] * self._balance
        swing *= scale[:, :, None] * scale[:, None] * (1 + SLACK)
        return Driven(mean @ generators * scale[..., None], box * scale, swing)


def _powers(matrices: np.ndarray) -> np.ndarray:
    powers = np.empty((_ORDER + 1, *matrices.shape))
    powers[0] = np.eye(matrices.shape[-1])
    powers[1] = matrices
    np.matmul(matrices, matrices, out=powers[2])
    np.matmul(powers[2], powers[1:3], out=powers[3:5])
    np.matmul(powers[4], powers[1:4], out=powers[5:8])
    return powers


def _norms(matrices: np.ndarray) -> np.ndarray:
    return np.asarray(row_sums(abs(matrices)).max(-1))
