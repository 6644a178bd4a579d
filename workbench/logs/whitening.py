"""Mix the equations of a log's windows so that their errors are independent and alike.

The error of step k's equation is arriving[k] . n[k+1] - leaving[k] . n[k], where n is the sensors' noise. Neighbouring
errors nearly cancel, so a long sum of equations is hardly noisier than one. Whatever does not cancel limits that gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from scipy.ndimage import uniform_filter1d

LEAST_VARIANCE = 1e-30  # of a sensor, so that an exact log can be whitened too
_QUIET = 0.3  # of the typical variance, which is added everywhere so that quiet stretches do not count for too much
_SMOOTHING = 8  # windows over which the variances are averaged: weights that follow each sample's noise bias the fit
_BANDS = 4  # each window is correlated with up to three others on either side
_DEFINITE = 1e-9  # of the diagonal, against rounding


@dataclass(frozen=True)
class Whitener:
    """`root` is the Cholesky factor of the windows' covariance, in LAPACK's lower banded storage."""

    root: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Whitener"]) -> "Whitener":
        """For the windows of independent segments, end to end."""
        return cls(np.hstack([part.root for part in parts]))

    @property
    def log_determinant(self) -> float:
        """Of the covariance."""
        return float(2 * np.log(self.root[0]).sum())

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.lapack.dtbtrs(self.root, table, uplo="L")[0])

    def transposed(self, table: np.ndarray) -> np.ndarray:
        """The transpose of the same linear map."""
        return np.asarray(scipy.linalg.lapack.dtbtrs(self.root, table, uplo="L", trans="T")[0])


@dataclass(frozen=True)
class StepNoise:
    """The sensors' noise in each step's equation, and the `triangles` that sum the steps into windows.

    Attributes:
        arriving, leaving: a row for each step.
        variances: of each sensor.
        typical: the mean square of each column of `arriving` over the whole log.
    """

    triangles: sparse.csr_array
    arriving: np.ndarray
    leaving: np.ndarray
    variances: np.ndarray
    typical: np.ndarray

    @cached_property
    def covariance(self) -> sparse.csr_array:
        """Of the steps' errors."""
        return _tridiagonal(*self._by_sample)

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        """The steps' errors under one draw of the noise."""
        noise = np.sqrt(self.variances) * rng.standard_normal((len(self.arriving) + 1, len(self.variances)))
        return np.asarray((self.arriving * noise[1:] - self.leaving * noise[:-1]).sum(1))

    def whitener(self, disturbance: np.ndarray) -> Whitener:
        """`disturbance` is the variance that is added to each state in one step, and that never cancels."""
        windows, steps = self.triangles.shape
        span = 1 + _SMOOTHING * steps // windows
        steady = _QUIET * self.typical @ self.variances
        before, after, shared = uniform_filter1d(self._by_sample, span, mode="constant") + steady
        disturbed = uniform_filter1d((self.arriving**2 + _QUIET * self.typical) @ disturbance, span, mode="constant")
        after[:-1] += disturbed + np.finfo(float).tiny
        covariance = self.triangles @ _tridiagonal(before, after, shared) @ self.triangles.T
        bands = np.zeros((_BANDS, windows))
        for k, band in enumerate(bands[:windows]):
            band[: windows - k] = covariance.diagonal(-k)
        bands[0] *= 1 + _DEFINITE
        return Whitener(scipy.linalg.cholesky_banded(bands, lower=True))

    def forgetting(self, memory: float) -> Whitener:
        """For a disturbance that grows as large as the sensors' noise in `memory` windows."""
        windows, steps = self.triangles.shape
        return self.whitener(self.variances / (memory * steps / windows) ** 2)

    @cached_property
    def _by_sample(self) -> np.ndarray:
        """Three rows: the variance that a sample gives the step before it and the step after, and what those share."""
        arriving = np.pad(self.arriving, ((1, 0), (0, 0)))
        leaving = np.pad(self.leaving, ((0, 1), (0, 0)))
        return np.asarray(np.array([arriving**2, leaving**2, arriving * leaving]) @ self.variances)


def _tridiagonal(before: np.ndarray, after: np.ndarray, shared: np.ndarray) -> sparse.csr_array:
    bands = [-shared[1:-1], before[1:] + after[:-1], -shared[1:-1]]
    return sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")
