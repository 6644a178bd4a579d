"""The flow of x' = A x + forcing over a step h, for many A and h at once, by scaling and squaring with proved errors.

The step is cut into 2^s parts so short that a Taylor series is exact to rounding, and then doubled s times. So a fast
mode costs a few more doublings, and never a shorter step.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from workbench.certify.flow.sets import SLACK, around, diagonal, row_sums, times, transposed

# The largest |A| times a part's length. A forcing's direction is blurred by a quarter of this share.
_SHORT = 1 / 32
_ORDER = 7  # leaves out (1/32)^8 / 8! = 2e-17
_MOST_DOUBLINGS = 40
_LARGEST_ERROR = 1e-3  # beyond it the first-order bound on the doublings' errors is not trusted


def _series_table() -> np.ndarray:
    """Row 0: the coefficients of exp(X). Row 1 + k: of the mean of exp(X (1 - t) / 2) t^k over -1 <= t <= 1."""
    times_, weights = np.polynomial.legendre.leggauss(_ORDER)
    orders = np.arange(_ORDER + 1)
    means = [(weights / 2 * times_**k) @ ((1 - times_[:, None]) / 2) ** orders for k in range(3)]
    return np.asarray(np.vstack([np.ones(_ORDER + 1), *means]) / [math.factorial(order) for order in orders])


_SERIES = _series_table()
# In a doubled step, the time of the first half is (t - 1) / 2 and that of the second is (t + 1) / 2.
_FIRST_HALF = np.array([[8, 0, 0, 0], [0, 4, 0, 0], [0, -2, 2, 0], [0, 1, -2, 1]]) / 8
_SECOND_HALF = np.array([[0, 0, 0, 0], [0, 4, 0, 0], [0, 2, 2, 0], [0, 1, 2, 1]]) / 8


class Driven(NamedTuple):
    """A zonotope, plus a box of these half-widths, plus an ellipsoid."""

    generators: np.ndarray
    box: np.ndarray
    ellipsoids: np.ndarray


class Exponential:
    """With the time in the step as t from -1 to 1, and norms that are the largest sum along a row:

    Attributes:
        moments: `moments[k]` is what the forcing t^k adds to the state at the end of the step, for k = 0, 1, 2.
        gain: bounds the integral of |exp(A s)| over the step, entry by entry.
        error: h times this bounds the norm of each moment's error. It is infinite where nothing is known.
    """

    def __init__(self, matrices: np.ndarray, steps: np.ndarray) -> None:
        lanes, size, _ = matrices.shape
        self._steps = steps
        norms = _norms(matrices) * steps
        is_known = norms < _SHORT * 2.0**_MOST_DOUBLINGS
        doublings = max(math.frexp(norms[is_known].max(initial=0.0) / _SHORT)[1], 0)
        self._part = matrices * (steps / 2**doublings)[:, None, None]
        self._part_norms = norms / 2**doublings

        levels = np.empty((doublings + 1, 5, lanes, size, size))
        levels[0, :4] = (_SERIES @ _powers(self._part).reshape(_ORDER + 1, -1)).reshape(4, lanes, size, size)
        levels[0, 4] = np.eye(size) + abs(self._part) / 2 + self._part_norms[:, None, None] ** 2 / 5
        for level, doubled in itertools.pairwise(levels):
            flat = level[:4].reshape(4, -1)
            np.matmul(level[0], (_FIRST_HALF @ flat).reshape(4, lanes, size, size), out=doubled[:4])
            doubled[:4] += (_SECOND_HALF @ flat).reshape(4, lanes, size, size)
            doubled[4] = (level[4] + abs(level[0]) @ level[4]) / 2

        self._transitions = levels[:-1, 0]
        self._growth = np.maximum(_norms(self._transitions) + _LARGEST_ERROR, 1).prod(0)
        # A doubling multiplies the transition's error by twice its norm, and passes that error on to the means.
        largest_mean = np.maximum(_norms(levels[:, 4]).max(0), 1)  # the last entry bounds the other three
        error = 2.0**doublings * self._growth * largest_mean * (size + 16) * 2.0**-47
        self.error = np.where(is_known & (error < _LARGEST_ERROR), error, np.inf)
        self.moments = levels[-1, 1:4] * steps[:, None, None]
        self.gain = (levels[-1, 4] + self.error[:, None, None]) * steps[:, None, None]

    def rounding(self, forcing: np.ndarray) -> np.ndarray:
        """A bound on the error of a moment times a forcing of at most this size, as computed."""
        return np.asarray((self.error * self._steps * forcing.max(1))[:, None] + SLACK * times(self.gain, forcing))

    def driven(self, generators: np.ndarray, box: np.ndarray, metric: np.ndarray) -> Driven:
        """Where the state can be at the end, from zero, under a forcing that moves at will in a zonotope plus a box.

        Over one part, the forcing acts as its mean w_j does half-way through, up to a small box. The state is then h
        times the mean of T^j w_j, for the part's transition T. With F the mean of the T^j, that is h F times the mean
        of the w_j, which is in the zonotope again, plus a swing. If the ellipsoid W holds each w_j, then by Cauchy
        and Schwarz the swing lies in h^2 times the mean of (T^j - F) W (T^j - F)', which is that of T^j W T^j' less
        F W F'.
        """
        size = box.shape[1]
        extent = row_sums(abs(generators)) + box
        largest = extent.max(1)
        blur = times(abs(self._part), extent / 4 + box / 2) + ((self._part_norms**2 / 2 + SLACK) * largest)[:, None]
        generators = generators + self._part @ generators / 2
        box = box + blur
        forcing = around(generators, box, metric)
        squares = forcing
        mean = np.eye(size)
        for transition, flipped in zip(self._transitions, np.ascontiguousarray(transposed(self._transitions))):
            squares = (squares + transition @ squares @ flipped) / 2
            mean = (mean + transition @ mean) / 2
        swing = squares - mean @ forcing @ transposed(mean)
        rounded = (len(self._transitions) + 2) * size * (size + 4) * 2.0**-49 * self._growth**2
        diagonal(swing)[...] += (rounded * diagonal(forcing).sum(1))[:, None]
        steps = self._steps[:, None, None]
        box = times(abs(mean), box) * (1 + SLACK) + (3 * self.error * largest)[:, None]
        return Driven(mean @ generators * steps, box * steps[:, 0], swing * (steps**2 * (1 + SLACK)))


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
