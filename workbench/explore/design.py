"""Design a probing signal: mix short segments by a semidefinite program, then move every level along the gradient.

The aim is a weighted sum of two logarithms: of the error that a log would leave, and of one over the regressor's
smallest singular value. The limits enter as penalties that stiffen from round to round.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from workbench import progress
from workbench.experiment import Signal
from workbench.explore.grid import GridModel, Path, Slopes
from workbench.explore.limits import Constraints, Limits, cosine_terms, from_cosine_terms
from workbench.explore.noise import ErrorModel, Measure, Prediction
from workbench.explore.regressor import Regressor, Spectrum
from workbench.explore.usual import usual_signals
from workbench.numerics.convex import solve_convex

_MOST_STEPS = 3000  # a longer signal repeats a block
_BLOCK_WINDOWS_A_WEIGHT = 4  # at least, so that one block determines the weights
_MOST_ROWS = 500_000
_SAME_STEP = 1e-6
_SEGMENTS = 16  # in a mixed signal
_CANDIDATES = 60  # that the segments are chosen from
_MIXED_DIRECTIONS = 16  # the weakest ones, which keep the semidefinite program small at any number of weights
_SINGULAR = 1e12  # the condition number at which the learners stop
_SHARPNESS = 16  # the power in the smooth stand-in for the smallest singular value
_LAST_WINDOW = 0.1  # its weight: a log that ends one sample early loses it
# Soft limits first, so that the search can cross them to a better pattern. The last leaves about 1% to be cut off.
_STIFFNESSES = (5, 25, 150, 1500)
_EVALUATIONS = 50  # in one round
_ESCAPED = 1e3  # the aim of a run that escapes, which is beyond any other's
_SMALLER_SIZES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # of a usual signal: on a curved plant, a smaller one may do better


@dataclass(frozen=True)
class Standing:
    """How one signal does on the designed block.

    Attributes:
        levels: as large as the limits allow.
        smallest, condition: of the regressor under those levels.
        error: what a log would leave, at the multiple `size` of the levels that leaves least.
    """

    name: str
    levels: np.ndarray
    smallest: float
    condition: float
    error: Prediction
    size: float = 1.0


@dataclass(frozen=True)
class Design:
    """The signal, whose rows are `row_step` apart, and how it stands beside the usual ones on a grid of `step`."""

    signal: Signal
    limits: Limits
    row_step: float
    step: float
    standing: Standing
    usual: tuple[Standing, ...]

    @property
    def richness(self) -> float:
        """Its smallest singular value over the best of the usual signals'."""
        return self.standing.smallest / max(other.smallest for other in self.usual)

    @property
    def noise_ratio(self) -> float:
        """Its predicted error over the best of the usual signals'. It is NaN where nothing is predicted."""
        return self.standing.error.total / min(other.error.total for other in self.usual)

    def record(self) -> dict[str, Any]:
        """The key `design` of result.json."""
        rows = [
            {
                "name": row.name,
                "smallest_singular_value": row.smallest,
                "predicted_gain_error": row.error.total if np.isfinite(row.error.excess_cost) else None,
                "predicted_error": row.error.total,
                "predicted_excess_cost": row.error.excess_cost,
            }
            for row in (self.standing, *self.usual)
        ]
        margin = self.limits.room and round(1 - self.limits.room, 12)
        return {"richness": self.richness, "noise_ratio": self.noise_ratio, "margin": margin, "signals": rows}


@dataclass(frozen=True)
class Aim:
    """What a design is for. `error_weight`, from 0 to 1, is the error's part in it, and the rest is the regressor's."""

    regressor: Regressor
    errors: ErrorModel | None
    error_weight: float


class Designer:
    """For an experiment of `windows` windows. A loop that holds its input has a `period`, and gets a row for each."""

    def __init__(
        self, grid: GridModel, aim: Aim, limits: Limits, windows: int, period: float | None, seed: int
    ) -> None:
        self._period = period
        self._grid = grid
        self._aim = aim
        self._limits = limits
        self._error_weight = aim.error_weight if aim.errors else 0.0
        self._rng = np.random.default_rng([seed, 5])
        self._all_steps = windows * grid.per_window
        longest = max(_MOST_STEPS // grid.per_window, _BLOCK_WINDOWS_A_WEIGHT * aim.regressor.size)
        blocks = int(np.ceil(windows / longest))
        self._steps = int(np.ceil(windows / blocks)) * grid.per_window
        self._constraints = Constraints(grid, limits, self._steps, blocks > 1)
        self._spectrum = self._constraints.spectrum()

    def design(self) -> Design:
        """The search starts from the best usual signal and from a mix of segments, and goes on from the better."""
        progress.report("trying the usual signals")
        tables = usual_signals(self._grid, self._steps, self._limits.bandwidth, self._rng)
        usual = [self._best_draw(name, draws) for name, draws in tables.items()]
        best = min(usual, key=self._shortfall)
        designed = self._standing("designed", self._grid.run(best.size * best.levels))
        if min(standing.condition for standing in usual) < _SINGULAR or self._error_weight == 1:
            progress.report("designing the signal")
            found = self._standing("designed", self._improved(designed.levels))
            designed = min(found, designed, key=self._shortfall)
        signal, row_step = self._played(designed.levels)
        return Design(signal, self._limits, row_step, self._grid.step, designed, tuple(usual))

    def rescaled(self, design: Design, factor: float) -> Design:
        """Every signal times a factor, as the room turned out to be smaller than on the nominal loop."""

        def shrunk(standing: Standing) -> Standing:
            return self._standing(standing.name, self._grid.run(factor * standing.levels), standing.name != "designed")

        usual = tuple(map(shrunk, design.usual))
        return replace(design, signal=design.signal.scaled(factor), standing=shrunk(design.standing), usual=usual)

    def _shortfall(self, standing: Standing) -> float:
        """The aim, which is to be made small."""
        poverty = -np.log(standing.smallest * standing.size**2)
        if not self._error_weight:
            return float(poverty)
        return float(self._error_weight * np.log(standing.error.total) + (1 - self._error_weight) * poverty)

    def _at_limits(self, table: np.ndarray) -> Path:
        """In band, and as large as the limits allow. With a room, each input is sized by its own effect."""
        levels = table * (self._spectrum.max(0) if self._limits.room else self._limits.peak)
        if self._limits.bandwidth:
            levels = from_cosine_terms(cosine_terms(levels) * (self._spectrum > 0))
        if not self._limits.room:
            levels = levels * self._limits.peak / np.linalg.norm(levels, axis=1).max()
        return self._constraints.fitted(levels, self._limits.peak / np.linalg.norm(levels, axis=1).max())

    def _best_draw(self, name: str, draws: list[np.ndarray]) -> Standing:
        path = max(map(self._at_limits, draws), key=lambda path: self._singular_values(path).values[0])
        return self._standing(name, path, may_shrink=True)

    def _singular_values(self, path: Path) -> Spectrum:
        return Spectrum(np.nan_to_num(self._grid.rows(self._aim.regressor, path)))

    def _standing(self, name: str, path: Path, may_shrink: bool = False) -> Standing:
        spectrum = self._singular_values(path)
        error = self._predicted(path)
        size = 1.0
        for smaller in _SMALLER_SIZES if may_shrink else ():
            if not error.bias > error.noise / 2:  # less would gain under 12% even if the noise did not count for more
                break
            if (other := self._predicted(self._grid.run(smaller * path.levels))).total < error.total:
                error, size = other, smaller
            else:
                break
        return Standing(name, path.levels, float(spectrum.values[0]), spectrum.condition, error, size)

    def _predicted(self, path: Path) -> Prediction:
        if not self._aim.errors:
            return Prediction(np.nan)
        return Prediction(np.inf) if path.escaped else self._aim.errors.predict(self._grid, path)

    def _improved(self, usual: np.ndarray) -> Path:
        first, *later = _STIFFNESSES
        reference = self._grid.run(usual)
        starts = (usual, self._mixed(float(np.sqrt(np.mean(usual**2)))))
        _, levels = min((self._descended(start, reference, first) for start in starts), key=lambda pair: pair[0])
        for stiffness in later:
            _, levels = self._descended(levels, self._grid.run(levels), stiffness)
        return self._constraints.fitted(levels, 1.0)

    def _mixed(self, size: float) -> np.ndarray:
        """Segments end to end, in the shares that maximise the least eigenvalue of their summed information."""
        grid = self._grid
        length = int(np.ceil(self._steps / grid.per_window / _SEGMENTS)) * grid.per_window
        segments = [self._limits.enforced(size * self._segment(length), grid.step) for _ in range(_CANDIDATES)]
        paths = list(map(grid.run, segments))
        uses = np.array([max(self._constraints.use(path), 1) for path in paths])
        tables = np.nan_to_num([grid.rows(self._aim.regressor, path) / use**2 for path, use in zip(paths, uses)])
        shares = np.cumsum(_best_shares(tables))
        chosen = np.searchsorted(shares, shares[-1] * (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS)
        levels = np.vstack([segments[k] / uses[k] for k in self._rng.permutation(chosen)])[: self._steps]
        return self._constraints.fitted(levels, 1.0).levels

    def _segment(self, steps: int) -> np.ndarray:
        """Full pushes in random directions, or back and forth along one, held for a random time."""
        rng = self._rng
        hold = np.exp(rng.uniform(np.log(min(self._grid.per_window, steps) / 2), np.log(steps)))
        pushes = rng.normal(size=(int(steps / hold) + 1, self._grid.loop.inputs))
        if rng.random() < 0.5:
            pushes = np.outer((-1) ** np.arange(len(pushes)), pushes[0])
        pushes *= np.sqrt(pushes.shape[1]) / np.linalg.norm(pushes, axis=1, keepdims=True)
        return np.asarray(pushes[(np.arange(steps) / hold).astype(int)])

    def _descended(self, levels: np.ndarray, reference: Path, stiffness: float) -> tuple[float, np.ndarray]:
        """One round of L-BFGS on the cosine terms of the levels. The estimator is that of the `reference` path."""
        grid, spectrum = self._grid, self._spectrum
        measures: list[tuple[float, Measure]] = [(stiffness, self._constraints.penalty)]
        if self._error_weight < 1:
            measures.append((1 - self._error_weight, self._poverty))
        if self._aim.errors and self._error_weight and not reference.escaped:
            measures.append((self._error_weight, self._aim.errors.near(grid, reference)))

        def aim(terms: np.ndarray) -> tuple[float, np.ndarray]:
            path = grid.run(from_cosine_terms(spectrum * terms.reshape(spectrum.shape)))
            if path.escaped:
                return _ESCAPED, np.zeros_like(terms)
            total, slopes = 0.0, Slopes.zero(path)
            for weight, measure in measures:
                value, own = measure(path)
                total += weight * value
                slopes = slopes.plus(weight, own)
            return total, (spectrum * cosine_terms(grid.gradient(path, slopes))).ravel()

        start = cosine_terms(levels) / np.where(spectrum > 0, spectrum, np.inf)
        options = {"maxfun": _EVALUATIONS, "gtol": 0, "ftol": 1e-6}
        found = scipy.optimize.minimize(aim, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return float(found.fun), from_cosine_terms(spectrum * found.x.reshape(spectrum.shape))

    def _poverty(self, path: Path) -> tuple[float, Slopes]:
        """The logarithm of the p-norm of one over the regressor's singular values, and its gradient."""
        grid, regressor = self._grid, self._aim.regressor
        rows = grid.rows(regressor, path)
        rows[-1] *= _LAST_WINDOW
        spectrum = Spectrum(rows)
        weights = (spectrum.values[0] / spectrum.values) ** _SHARPNESS
        by_rows = -spectrum.left * (weights / weights.sum() / spectrum.values) @ spectrum.right.T
        by_rows[-1] *= _LAST_WINDOW
        value = np.log(weights.sum()) / _SHARPNESS - np.log(spectrum.values[0])
        return float(value), grid.slopes(regressor, path, np.repeat(by_rows, grid.per_window, axis=0))

    def _played(self, block: np.ndarray) -> tuple[Signal, float]:
        """The block repeated to the whole duration, on rows that are close enough for the limits."""
        limits, grid = self._limits, self._grid
        levels = block[np.arange(self._all_steps) % len(block)]
        finest = limits.finest_step(np.linalg.norm(block, axis=1).max() + 1e-300, grid.window)
        parts = np.clip(np.ceil(grid.step / finest - _SAME_STEP), 1, max(_MOST_ROWS // self._all_steps, 1))
        row_step = self._period or grid.step / parts
        middles = (np.arange(np.ceil(len(levels) * grid.step / row_step - _SAME_STEP)) + 0.5) * row_step / grid.step
        if finest < np.inf:
            rows = np.column_stack([np.interp(middles, np.arange(len(levels)) + 0.5, column) for column in levels.T])
        else:
            rows = levels[np.minimum(middles.astype(int), len(levels) - 1)]
        return Signal.held(row_step * np.arange(len(rows)), limits.enforced(rows, row_step)), row_step


def _best_shares(tables: np.ndarray) -> np.ndarray:
    """Maximise t with sum of share[k] X[k]' X[k] >= t I, in the directions where an even mix is weakest."""
    import cvxpy as cp

    even = Spectrum(tables.reshape(-1, tables.shape[2]) / np.sqrt(len(tables)))
    values = even.values[:_MIXED_DIRECTIONS]
    whitened = tables @ (even.right[:, : len(values)] / values)
    information = (whitened.transpose(0, 2, 1) @ whitened).reshape(len(tables), -1)
    shares = cp.Variable(len(tables), nonneg=True)
    floor = cp.Variable()
    total = cp.reshape(shares @ information, (len(values), len(values)), order="C")
    constraints = [cp.sum(shares) == 1, total >> floor * np.diag((values[0] / values) ** 2)]
    solve_convex(cp.Problem(cp.Maximize(floor), constraints))  # the descent mends a rough answer
    return np.ones(len(tables)) if shares.value is None else np.maximum(shares.value, 0)
