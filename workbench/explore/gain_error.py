"""The error of the gain that is learned from a noisy log, to first order in the noise and in the plant's curvature.

The log's off-policy equations are summed under triangular windows, whitened, and solved by least squares. Around LQR's
weights that is linear: the gain moves by g' (d + noise), where d is the defect that LQR's weights leave of each step's
equation, and g is each step's influence. So g' d is a bias, and the noise adds the variance g' N g. The influence
depends on the columns that the learner chooses for the curvature, so that choice is made here too, for draws of noise.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.linalg
import scipy.sparse as sparse

from workbench.explore.grid import GridModel, Path, Slopes
from workbench.explore.noise import Measure, Prediction, Sensors
from workbench.explore.regressor import Regressor
from workbench.logs.curvature import Choice, Curvature, Selection
from workbench.logs.log import Log
from workbench.logs.prepared import usual_width
from workbench.logs.whitening import StepNoise, Whitener
from workbench.model.time_base import TimeBase

# The bias is at most the noise's standard deviation times the size of the whitened defect, and usually half of that.
# A design could cancel it exactly on the model. It is charged this share anyway, as a rig would not cancel it so.
_UNCANCELLED = 0.1
_UNSEEN = 4.0  # the square of a whitened misfit for which the learner would hardly ever take a column
_FAINTER = 0.6  # times the noise, for the columns of a design: it must allow for those that are only sometimes taken
_SCREENING_DRAWS = 4  # of the noise: the choices mostly agree, and each costs a search
_RIDGE = 1e-14  # of a column's size: a singular regressor then gives a huge error, and no exception


@dataclass(frozen=True)
class GainModel:
    """The log's equations around LQR, whose value is z' p z on the plant z' = a z + b v, or on its discrete form.

    Attributes:
        regressor: a column for each weight, and last the defect d.
        gain_readout: from the weights' errors to the gain's, over the gain's norm.
        cost_readout: from the same to a vector whose square is the excess cost.
        curvature: the further columns that the learner may take.
        draws, seed: of the noise, for a prediction. 64 give a root mean square to 9%.
    """

    regressor: Regressor
    gain_readout: np.ndarray
    cost_readout: np.ndarray
    time: TimeBase
    a: np.ndarray
    p: np.ndarray
    sensors: Sensors
    curvature: Curvature
    draws: int = 64
    seed: int = 0

    def screen(self, grid: GridModel, path: Path) -> Prediction:
        """It ranks signals, and is often too low.

        Noise that is a share of the motion lets a smaller signal avoid the curvature, so no columns are then tried.
        """
        return _Equations(self, grid, path).mean_error(_SCREENING_DRAWS if self.sensors.levels is not None else 0)

    def predict(self, grid: GridModel, path: Path) -> Prediction:
        """From whole draws, since the same noise both sways the learner's choice and moves the gain."""
        log = _Equations(self, grid, path)
        if not self.sensors.is_declared:  # the noise itself is then a guess
            return log.mean_error(_SCREENING_DRAWS)
        errors = np.array([log.fit(choice).error(self.readout, target) for choice, target in log.choices(self.draws)])
        return _prediction(_by_half(errors.var(0), errors.mean(0) ** 2)) if len(errors) else log.mean_error(0)

    @property
    def readout(self) -> np.ndarray:
        """The gain's rows, and then the cost's."""
        return np.vstack([self.gain_readout, self.cost_readout])

    def near(self, grid: GridModel, path: Path) -> Measure:
        """The excess cost and the gain's squared error, each over its value on this path, with all likely columns."""
        log = _Equations(self, grid, path)
        columns = (column for choice, _ in log.choices(_SCREENING_DRAWS, _FAINTER) for column in choice.columns)
        return _SmoothError(log, Choice(columns=tuple(dict.fromkeys(columns))))

    def step_noise(self, grid: GridModel, path: Path, triangles: sparse.csr_array) -> StepNoise:
        """Both factors of the noise are taken as linear in one state of each step."""
        states = path.states[:-1] + self.place * np.diff(path.states, axis=0)
        arriving, leaving = (states @ factor for factor in self.noise_factors(grid.step))
        variances = self.sensors.on_grid(path.states, grid.step)
        return StepNoise(triangles, arriving, leaving, variances, np.mean(arriving**2, axis=0))

    @property
    def place(self) -> float:
        """How far through its step that state lies."""
        return 1.0 if self.time.dt else 0.5

    def noise_factors(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """From that state to `arriving` and to `leaving`."""
        if self.time.dt:
            return 2 * self.p, 2 * self.p @ self.a
        turn = step * self.p @ self.a
        return 2 * self.p - turn, 2 * self.p + turn


def _by_half(variances: np.ndarray, squared_biases: np.ndarray) -> np.ndarray:
    """From those of each row of `readout`, to a row for the gain and one for the cost."""
    return np.asarray(np.column_stack([variances, squared_biases]).reshape(2, -1, 2).sum(1))


def _prediction(squares: np.ndarray) -> Prediction:
    noise, bias = np.sqrt(squares[0]).tolist()
    return Prediction(noise, bias, float(squares[1].sum()))


class _Fit:
    """Least squares on whitened windows of some columns by step. The regressor X has X `inverse` = `frame`."""

    def __init__(self, triangles: sparse.csr_array, whitener: Whitener, columns: np.ndarray) -> None:
        self._triangles = triangles
        self._whitener = whitener
        rows = self.whitened(columns)
        sizes = np.linalg.norm(rows, axis=0) + 1e-100
        frame, triangle = scipy.linalg.qr(
            np.vstack([rows / sizes, _RIDGE * np.eye(len(sizes))]), mode="economic", check_finite=False
        )
        self.frame = frame[: len(rows)]
        self.inverse = scipy.linalg.lapack.dtrtri(triangle)[0] / sizes[:, None]

    def whitened(self, by_step: np.ndarray) -> np.ndarray:
        return self._whitener(self._triangles @ by_step)

    def whitened_back(self, by_window: np.ndarray) -> np.ndarray:
        """The transpose of `whitened`."""
        return np.asarray(self._triangles.T @ self._whitener.transposed(by_window))

    def weights(self, target: np.ndarray) -> np.ndarray:
        """For a right side by step."""
        return np.asarray(self.inverse @ (self.frame.T @ self.whitened(target[:, None]))[:, 0])

    def error(self, readout: np.ndarray, target: np.ndarray) -> np.ndarray:
        """A readout of the first of those weights."""
        return np.asarray(readout @ self.weights(target)[: readout.shape[1]])

    def shares(self, readout: np.ndarray) -> np.ndarray:
        """A readout of the first weights, as one of the frame's coordinates."""
        return np.asarray(readout @ self.inverse[: readout.shape[1]])


class _Equations:
    """Of a log of one path, on the windows that the learner would choose."""

    def __init__(self, model: GainModel, grid: GridModel, path: Path) -> None:
        self.model = model
        self.grid = grid
        self.triangles = _triangles(len(path.levels), _window_width(grid, path), grid.is_discrete)
        self.noise = model.step_noise(grid, path, self.triangles)
        self.whitener = cache(self.noise.forgetting)
        self.fit = cache(self._fit)
        increments = grid.increments(model.regressor, path)
        self._columns = increments[:, :-1]
        self.defect = increments[:, -1]
        self._points = path.means, grid.inputs(path)

    def _fit(self, choice: Choice) -> _Fit:
        columns = np.hstack([self._columns, self.model.curvature.values(choice.columns, *self._points)])
        return _Fit(self.triangles, self.whitener(choice.memory), columns)

    def choices(self, draws: int, loudness: float = 1.0) -> Iterator[tuple[Choice, np.ndarray]]:
        """The learner's choice and the right side, for draws of this multiple of the noise. None if no defect shows."""
        plain = self.fit(Choice())
        misfit = plain.whitened(self.defect[:, None]) / loudness
        if not (draws and np.sum((misfit - plain.frame @ (plain.frame.T @ misfit)) ** 2) > _UNSEEN):
            return
        curvature = self.model.curvature
        candidates = curvature.candidates(self.triangles, *self._points)
        selection = Selection(self.whitener, self.triangles @ self._columns, candidates, curvature.prices)
        rng = np.random.default_rng(self.model.seed)
        for _ in range(draws):
            target = self.defect + loudness * self.noise.drawn(rng)
            yield selection.choose(self.triangles @ target), target

    def mean_error(self, draws: int) -> Prediction:
        """Over the choices for some draws, each as if it had been made without the noise that it is then used on."""
        counts = Counter(choice for choice, _ in self.choices(draws)) or Counter([Choice()])
        return _prediction(np.average([self.squares(choice) for choice in counts], 0, list(counts.values())))

    def squares(self, choice: Choice) -> np.ndarray:
        """A row for the gain and one for the cost, each with the variance and the squared bias."""
        fit = self.fit(choice)
        influence = fit.whitened_back(fit.frame @ fit.shares(self.model.readout).T)
        variances = abs((influence * (self.noise.covariance @ influence)).sum(0))
        return _by_half(variances, (self.defect @ influence) ** 2)


class _SmoothError:
    """The logarithm of the error on paths near that of some equations. Their windows, weights and columns are kept."""

    def __init__(self, log: _Equations, choice: Choice) -> None:
        self._model = model = log.model
        self._grid = log.grid
        self._triangles = log.triangles
        self._whitener = log.whitener(choice.memory)
        self._chosen = choice.columns
        self._curvature_weights = log.fit(choice).weights(log.defect)[model.regressor.size - 1 :]
        sizes = np.sqrt(log.squares(choice).sum(1))
        stacked = np.vstack([model.gain_readout / sizes[0], model.cost_readout / sizes[1]])
        # Both halves are linear in the gain's entries, so half as many rows give the same sum of squares.
        _, values, directions = np.linalg.svd(stacked, full_matrices=False)
        self._readout = (values[:, None] * directions)[: len(model.gain_readout)]

    def __call__(self, path: Path) -> tuple[float, Slopes]:
        model = self._model
        grid = self._grid
        increments = grid.increments(model.regressor, path)
        inputs = grid.inputs(path)
        curved = model.curvature.values(self._chosen, path.means, inputs)
        defect = increments[:, -1] - curved @ self._curvature_weights
        fit = _Fit(self._triangles, self._whitener, np.hstack([increments[:, :-1], curved]))
        noise = model.step_noise(grid, path, self._triangles)
        shares = fit.shares(self._readout)
        by_window = fit.frame @ shares.T
        influence = fit.whitened_back(by_window)
        spread = noise.covariance @ influence
        bias = defect @ influence
        variance = np.vdot(influence, spread)
        misfit = fit.whitened(defect[:, None])
        doubt = 1 + _UNCANCELLED**2 * np.vdot(misfit, misfit)
        square = float(doubt * variance + bias @ bias)

        # Half the gradient of `square` by the influence, and from there by X through X (X'X)^-1.
        outer = fit.whitened(doubt * spread + np.outer(defect, bias))
        along = fit.frame.T @ outer
        by_rows = ((outer - fit.frame @ along) @ shares - by_window @ along.T) @ fit.inverse.T
        by_columns, by_curved = np.hsplit(fit.whitened_back(by_rows), [model.regressor.size - 1])
        by_defect = influence @ bias + _UNCANCELLED**2 * variance * fit.whitened_back(misfit)[:, 0]
        slopes = grid.slopes(model.regressor, path, np.column_stack([by_columns, by_defect]))
        slopes = replace(slopes, states=slopes.states + doubt * self._through_covariance(path, noise, influence))
        if self._chosen:
            by_curved -= np.outer(by_defect, self._curvature_weights)
            by_points = model.curvature.gradient(self._chosen, path.means, inputs, by_curved)
            slopes = slopes.plus(1, grid.through_inputs(path, by_points))
        return float(np.log(square) / 2), Slopes.zero(path).plus(1 / square, slopes)

    def _through_covariance(self, path: Path, noise: StepNoise, influence: np.ndarray) -> np.ndarray:
        """Half the gradient of g' N g by the states, with g fixed."""
        model = self._model
        own = (influence**2).sum(1, keepdims=True)
        shared = (influence[:-1] * influence[1:]).sum(1, keepdims=True)
        by_arriving = own * noise.arriving
        by_arriving[:-1] -= shared * noise.leaving[1:]
        by_leaving = own * noise.leaving
        by_leaving[1:] -= shared * noise.arriving[:-1]
        arriving, leaving = model.noise_factors(self._grid.step)
        by_step = (by_arriving * noise.variances) @ arriving.T + (by_leaving * noise.variances) @ leaving.T
        by_logarithms = (by_arriving * noise.arriving + by_leaving * noise.leaving).sum(0) * noise.variances / 2
        by_states = model.sensors.pulled_back(path.states, by_logarithms)
        by_states[1:] += model.place * by_step
        by_states[:-1] += (1 - model.place) * by_step
        return by_states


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
