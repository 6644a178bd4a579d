"""The error that sensor noise leaves in a gain learned from a log, to first order.

A log is learned by the off-policy equation under overlapping triangular windows, weighted by the inverse of their
noise covariance C. With regressor X, the weights then have covariance (X' C^-1 X)^-1. Noise n enters a window's
equation as the change of grad V . n, plus the integral of grad l . n, where l = -grad V . (f + g v) is the rest of the
equation. V and the policy under evaluation are taken as those of LQR, which is where learning ends near rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sparse

from workbench.explore.grid import GridModel, Path, Slopes
from workbench.explore.regressor import Regressor, Spectrum
from workbench.symbolic.lqr import Regulator

USUAL_SHARE = 0.01
_STEADY = 0.01  # of the mean noise, added everywhere so that the quietest moments do not count for too much


@dataclass(frozen=True)
class Sensors:
    """White noise on samples `sample_time` apart. `levels` are its standard deviations in unit coordinates.

    Without `levels`, each is `share` of that state's own standard deviation over the experiment.
    """

    sample_time: float
    levels: np.ndarray | None = None
    share: float = USUAL_SHARE

    def deviations(self, states: np.ndarray) -> np.ndarray:
        """For each state, given the trajectory."""
        return self.share * states.std(0) if self.levels is None else self.levels


@dataclass(frozen=True)
class GainModel:
    """The off-policy regressor, and `readout`, which maps its weights to the gain's entries over the gain's norm."""

    regressor: Regressor
    readout: np.ndarray
    optimum: Regulator
    sensors: Sensors


class Triangles:
    """Triangular windows over `steps` steps, with peaks `width` steps apart."""

    def __init__(self, steps: int, width: int, step: float) -> None:
        whole, part = np.divmod(np.arange(steps) + 0.5, width)
        places = np.concatenate([whole, whole + 1]).astype(int), np.tile(np.arange(steps), 2)
        self.weights = sparse.csr_array((np.append(1 - part / width, part / width), places))
        earlier, later = (self.weights @ sparse.eye_array(steps, steps + 1, k=k) for k in (0, 1))
        change, integral, count = later - earlier, (later + earlier) * (step / 2), self.weights.shape[0]

        def products(a: sparse.csr_array, b: sparse.csr_array) -> sparse.csr_array:
            return sparse.vstack([a * (sparse.eye_array(count, k=k) @ b) for k in range(3)])

        mixed = products(change, integral) + products(integral, change)
        # From each sample's variances and covariance of (grad V . n, grad l . n) to the three lower bands of C.
        self.bands = sparse.hstack([products(change, change), mixed, products(integral, integral)], format="csr")


class GainError:
    """`value` is the root mean square of |K - K*| / |K*| for one path."""

    def __init__(self, grid: GridModel, model: GainModel, triangles: Triangles, path: Path) -> None:
        self._grid, self._model, self._triangles, self._path = grid, model, triangles, path
        linear, p = grid.loop.linearisations[0], model.optimum.p
        self._by_state, self._by_level = -2 * (p @ linear.a + linear.a.T @ p), -2 * linear.b.T @ p
        self._first = 2 * path.states @ p
        self._second = path.states @ self._by_state + np.vstack([path.levels, path.levels[-1:]]) @ self._by_level
        self._variances = model.sensors.deviations(path.states) ** 2 * (model.sensors.sample_time / grid.step)
        self._probed = replace(path, levels=path.levels + grid.policy(path.means) + path.means @ model.optimum.k.T)
        self._root = self._covariance_root()
        whitened = self._divided(triangles.weights @ grid.increments(model.regressor, self._probed), "N")
        self._spectrum = spectrum = Spectrum(whitened)
        self._shares = model.readout @ spectrum.right / spectrum.values
        self.value = float(np.linalg.norm(self._shares))

    @cached_property
    def _products(self) -> np.ndarray:
        own = self._first**2
        return np.stack([own + _STEADY * own.mean(0), self._first * self._second, self._second**2])

    def _covariance_root(self) -> np.ndarray:
        bands = (self._triangles.bands @ (self._products @ self._variances).ravel()).reshape(3, -1)
        bands[0] += 1e-9 * bands[0].max() + 1e-100
        return np.asarray(scipy.linalg.cholesky_banded(bands, lower=True))

    def _divided(self, table: np.ndarray, transposed: str) -> np.ndarray:
        return np.asarray(scipy.linalg.lapack.dtbtrs(self._root, table, uplo="L", trans=transposed)[0])

    def slopes(self) -> Slopes:
        """The gradient of log(value)."""
        grid, model, spectrum, shares = self._grid, self._model, self._spectrum, self._shares / self.value
        influence = self._divided(spectrum.left @ shares.T, "T")
        by_rows = -influence @ (shares / spectrum.values) @ spectrum.right.T
        found = grid.slopes(model.regressor, self._probed, self._triangles.weights.T @ by_rows)
        found = replace(found, means=found.means + found.levels @ (model.optimum.k - grid.loop.gain))
        padded, count = np.vstack([influence, 0 * influence[:2]]), len(influence)
        by_bands = [(influence * padded[k : k + count]).sum(1) * (1 if k else 0.5) for k in range(3)]
        return found.plus(1, self._through_covariance((self._triangles.bands.T @ np.ravel(by_bands)).reshape(3, -1)))

    def _through_covariance(self, by_products: np.ndarray) -> Slopes:
        path, (own, mixed, other) = self._path, by_products[..., None] * self._variances
        by_first = 2 * (own + _STEADY * own.mean(0)) * self._first + mixed * self._second
        by_second = mixed * self._first + 2 * other * self._second
        by_states = 2 * by_first @ self._model.optimum.p + by_second @ self._by_state.T
        if self._model.sensors.levels is None:
            centred = path.states - path.states.mean(0)
            weights = np.einsum("pk,pki->i", by_products, self._products) * self._variances
            by_states += 2 * weights * centred / ((centred**2).sum(0) + 1e-300)
        return Slopes((by_second @ self._by_level.T)[:-1], by_states, 0 * path.means)
