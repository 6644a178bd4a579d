"""The error of the gain that is learned from a noisy log, to first order in the noise and in the plant's curvature.

The log's off-policy equations are summed under triangular windows, whitened, and solved by least squares. Around LQR's
weights that is linear: the gain moves by g' (d + noise), where d is what LQR's weights leave of each step's equation,
and g is each step's influence. So g' d is the error of the basis, and the noise adds the variance g' N g.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.sparse as sparse

from workbench.explore.grid import GridModel, Path, Slopes
from workbench.explore.regressor import Regressor
from workbench.logs.log import Log
from workbench.logs.prepared import usual_width

USUAL_SHARE = 0.01
# The learner's weights: each step's variance is averaged over some windows, and a share of the mean is added to it.
_SMOOTHING = 8
_QUIET = 0.3
_BANDS = 3  # a window shares samples with two others on either side
# The bias is at most the noise's standard deviation times the size of the whitened defect, and usually half of that.
# A design could cancel it exactly on the model. It is charged this share anyway, as a rig would not cancel it so.
_UNCANCELLED = 0.15
_RIDGE = 1e-14  # of a column's size: a singular regressor then gives a huge error, and no exception


@dataclass(frozen=True)
class Sensors:
    """White noise on samples `sample_time` apart. `levels` are its standard deviations in unit coordinates.

    Without `levels`, each is `share` of that state's own standard deviation over the experiment. `measured` marks the
    states that have a sensor. Noise that is not declared is a guess.
    """

    sample_time: float
    measured: np.ndarray
    levels: np.ndarray | None = None
    share: float = USUAL_SHARE
    is_declared: bool = False

    def deviations(self, states: np.ndarray) -> np.ndarray:
        """For each state, given the trajectory."""
        return self.share * states.std(0) if self.levels is None else self.levels

    def on_grid(self, states: np.ndarray, step: float) -> np.ndarray:
        """The variances of samples `step` apart that would tell as much."""
        return np.asarray(self.deviations(states) ** 2 * self.sample_time / step)

    def pulled_back(self, states: np.ndarray, by_logarithms: np.ndarray) -> np.ndarray:
        """A gradient by the logarithms of the variances, as one by the states."""
        if self.levels is not None:
            return np.zeros_like(states)
        centred = states - states.mean(0)
        return np.asarray(2 * by_logarithms * centred / ((centred**2).sum(0) + 1e-300))


@dataclass(frozen=True)
class Prediction:
    """Relative errors: the root mean square that `noise` causes, and the `bias` that no length of log removes.

    `excess_cost` is the mean share by which they raise the cost near rest, or NaN where they are not of a gain.
    """

    noise: float
    bias: float = 0.0
    excess_cost: float = np.nan

    @property
    def total(self) -> float:
        """Both together."""
        return float(np.hypot(self.noise, self.bias))


class Measure(Protocol):
    """Something that a design makes small."""

    def __call__(self, path: Path) -> tuple[float, Slopes]:
        """Its logarithm, and the gradient of that."""


class ErrorModel(Protocol):
    """How wrong what is estimated from a log of a path will be."""

    def predict(self, grid: GridModel, path: Path) -> Prediction:
        """For one path."""

    def near(self, grid: GridModel, path: Path) -> Measure:
        """The error as a smooth function of paths near this one."""


@dataclass(frozen=True)
class GainModel:
    """The log's equations around LQR, whose value is z' p z on the plant z' = a z + b v, or on its discrete form.

    Attributes:
        regressor: a column for each weight, and last the defect d.
        gain_readout: from the weights' errors to the gain's, over the gain's norm.
        cost_readout: from the same to a vector whose square is the excess cost.
    """

    regressor: Regressor
    gain_readout: np.ndarray
    cost_readout: np.ndarray
    a: np.ndarray
    p: np.ndarray
    sensors: Sensors

    def predict(self, grid: GridModel, path: Path) -> Prediction:
        """For one path."""
        return _GainError(self, grid, path).prediction(path)

    def near(self, grid: GridModel, path: Path) -> Measure:
        """The excess cost and the gain's squared error, each over its value on this path. The weights stay fixed."""
        return _GainError(self, grid, path).balanced(path)


class _GainError:
    """Under the windows and the weights that the learner would choose for a log of one path."""

    def __init__(self, model: GainModel, grid: GridModel, path: Path) -> None:
        self._model = model
        self._grid = grid
        self._readout = np.vstack([model.gain_readout, model.cost_readout])
        # A step's equation holds the noise n as arriving . n[k+1] - leaving . n[k], with both linear in one state.
        one = np.eye(len(model.a))
        if grid.is_discrete:
            self._later = 1.0
            self._arriving, self._leaving = 2 * model.p, 2 * model.p @ model.a
        else:
            self._later = 0.5
            self._arriving, self._leaving = (model.p @ (2 * one + sign * grid.step * model.a) for sign in (-1, 1))
        width = _window_width(grid, path)
        self._triangles = _triangles(len(path.levels), width, grid.is_discrete)
        self._root = self._covariance_root(path, width)

    def _noise_factors(self, path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`arriving` and `leaving` for each step, and the sensors' variances."""
        states = path.states[:-1] + self._later * np.diff(path.states, axis=0)
        variances = self._model.sensors.on_grid(path.states, self._grid.step)
        return states @ self._arriving, states @ self._leaving, variances

    def _step_covariance(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal of N, and the band beside it."""
        arriving, leaving, variances = self._noise_factors(path)
        return (arriving**2 + leaving**2) @ variances, -(arriving[:-1] * leaving[1:]) @ variances

    def _covariance_root(self, path: Path, width: int) -> np.ndarray:
        own, shared = self._step_covariance(path)
        steady = _QUIET * 4 * np.mean((path.states @ self._model.p) ** 2, axis=0) @ self._noise_factors(path)[2]
        own, shared = (
            scipy.ndimage.uniform_filter1d(band, 1 + _SMOOTHING * width, mode="constant") for band in (own, shared)
        )
        steps = _tridiagonal(own + 2 * steady, shared - steady)
        covariance = self._triangles @ steps @ self._triangles.T
        bands = np.array([np.pad(covariance.diagonal(-k), (0, k)) for k in range(_BANDS)])
        bands[0] += 1e-9 * bands[0].max() + 1e-100
        try:
            return np.asarray(scipy.linalg.cholesky_banded(bands, lower=True))
        except np.linalg.LinAlgError:  # averaging the two bands apart can spoil definiteness at the ends
            return np.sqrt(bands[:1])

    def _whitened(self, by_step: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.lapack.dtbtrs(self._root, self._triangles @ by_step, uplo="L")[0])

    def _whitened_back(self, by_window: np.ndarray) -> np.ndarray:
        """The transpose of `_whitened`."""
        return np.asarray(self._triangles.T @ scipy.linalg.lapack.dtbtrs(self._root, by_window, "L", "T")[0])

    def _solved(self, path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The defect d, and the whitened regressor X as `frame` and `inverse`, with X `inverse` = `frame`."""
        increments = self._grid.increments(self._model.regressor, path)
        rows = self._whitened(increments[:, :-1])
        sizes = np.linalg.norm(rows, axis=0) + 1e-100
        frame, triangle = scipy.linalg.qr(
            np.vstack([rows / sizes, _RIDGE * np.eye(len(sizes))]), mode="economic", check_finite=False
        )
        inverse = scipy.linalg.lapack.dtrtri(triangle)[0] / sizes[:, None]
        return increments[:, -1], frame[: len(rows)], inverse

    def _squares(self, path: Path) -> list[np.ndarray]:
        """For the gain and then the cost: the variance, and the squared bias."""
        defect, frame, inverse = self._solved(path)
        influence = self._whitened_back(frame @ (self._readout @ inverse).T)
        variances = (influence * (_tridiagonal(*self._step_covariance(path)) @ influence)).sum(0)
        return [abs(part.sum(1)) for part in np.hsplit(np.array([variances, (defect @ influence) ** 2]), 2)]

    def prediction(self, path: Path) -> Prediction:
        gain, cost = self._squares(path)
        noise, bias = np.sqrt(gain).tolist()
        return Prediction(noise, bias, float(cost.sum()))

    def balanced(self, path: Path) -> "_GainError":
        """From now on the readout is that of the sum of both errors, each over its value on this path."""
        halves = np.vsplit(self._readout, 2)
        stacked = np.vstack([half / np.sqrt(part.sum()) for half, part in zip(halves, self._squares(path))])
        # Both halves are linear in the gain's entries, so half as many rows give the same sum of squares.
        _, values, directions = np.linalg.svd(stacked, full_matrices=False)
        self._readout = (values[:, None] * directions)[: len(halves[0])]
        return self

    def __call__(self, path: Path) -> tuple[float, Slopes]:
        defect, frame, inverse = self._solved(path)
        shares = self._readout @ inverse
        by_window = frame @ shares.T
        influence = self._whitened_back(by_window)
        spread = _tridiagonal(*self._step_covariance(path)) @ influence
        bias = defect @ influence
        variance = np.vdot(influence, spread)
        misfit = self._whitened(defect[:, None])
        doubt = 1 + _UNCANCELLED**2 * np.vdot(misfit, misfit)
        square = float(doubt * variance + bias @ bias)

        # Half the gradient of `square` by the influence, and from there by X through X (X'X)^-1.
        outer = self._whitened(doubt * spread + np.outer(defect, bias))
        along = frame.T @ outer
        by_rows = ((outer - frame @ along) @ shares - by_window @ along.T) @ inverse.T
        by_defect = influence @ bias + _UNCANCELLED**2 * variance * self._whitened_back(misfit)[:, 0]
        by_increments = np.column_stack([self._whitened_back(by_rows), by_defect])
        slopes = self._grid.slopes(self._model.regressor, path, by_increments / square)
        by_states = self._through_covariance(path, influence) * (doubt / square)
        return float(np.log(square) / 2), replace(slopes, states=slopes.states + by_states)

    def _through_covariance(self, path: Path, influence: np.ndarray) -> np.ndarray:
        """Half the gradient of g' N g by the states, with g fixed."""
        arriving, leaving, variances = self._noise_factors(path)
        own = (influence**2).sum(1, keepdims=True)
        shared = (influence[:-1] * influence[1:]).sum(1, keepdims=True)
        by_arriving = own * arriving
        by_arriving[:-1] -= shared * leaving[1:]
        by_leaving = own * leaving
        by_leaving[1:] -= shared * arriving[:-1]
        by_step = (by_arriving * variances) @ self._arriving.T + (by_leaving * variances) @ self._leaving.T
        by_logarithms = (by_arriving * arriving + by_leaving * leaving).sum(0) * variances / 2
        by_states = self._model.sensors.pulled_back(path.states, by_logarithms)
        by_states[1:] += self._later * by_step
        by_states[:-1] += (1 - self._later) * by_step
        return by_states


def _tridiagonal(own: np.ndarray, shared: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array([shared, own, shared], offsets=[-1, 0, 1], format="csr")


def _window_width(grid: GridModel, path: Path) -> int:
    """The steps from one window to the next that the learner would choose."""
    steps = len(path.levels)
    inputs = np.pad(path.levels, ((0, 1), (0, 0)))
    lengths = np.append(np.full(steps, grid.length), 0)
    return usual_width(Log((), grid.step * np.arange(steps + 1), path.states, inputs, lengths, grid.is_discrete))


def _triangles(steps: int, width: int, with_ends: bool) -> sparse.csr_array:
    """The weight of each step in each window.

    A half window at either end holds the whole noise of one sample. Where samples are many, it counts for nothing.
    """
    peak, past = np.divmod(np.arange(steps), width)
    rising = past / width
    places = np.concatenate([peak, peak + 1]), np.tile(np.arange(steps), 2)
    triangles = sparse.csr_array((np.append(1 - rising, rising), places))
    used = np.flatnonzero(triangles.sum(1))
    return triangles[used if with_ends else used[1:-1]]
