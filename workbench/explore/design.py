"""Design a probing signal: mix short segments by a semidefinite program, then move every level along the gradient.

The aim is a weighted sum of two logarithms: of the error that a log would leave, and of one over the regressor's
smallest singular value.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from workbench import progress
from workbench.experiment import Signal
from workbench.explore.descent import Terms, affordable_evaluations, penalised, poverty, projected
from workbench.explore.grid import GridModel, Path
from workbench.explore.limits import Constraints, Limits, cosine_terms, from_cosine_terms
from workbench.explore.mixing import Mixer
from workbench.explore.noise import ErrorModel, Measure, Prediction
from workbench.explore.regressor import Regressor, Spectrum
from workbench.explore.usual import usual_signals

_MOST_STEPS = 3000  # a longer signal repeats a block
_BLOCK_WINDOWS_A_WEIGHT = 4  # at least, so that one block determines the weights
_MOST_ROWS = 500_000  # of a signal, which makes a file of about 15 MB
_SAME_STEP = 1e-6  # of a step, against rounding
_SINGULAR = 1e12  # the condition number at which the learners stop
_SMALLER_SIZES = 0.5 ** np.arange(1, 7)  # of a usual signal: on a curved plant, a smaller one may do better
_SLIGHT_BIAS = 0.25  # of the noise's part in an error: a smaller signal would then gain 3% at most


@dataclass(frozen=True)
class _Schedule:
    """Descents in a row, one for each of the `settings`. The first is also tried from `remixes` of its results."""

    descend: Callable[[Constraints, Terms, np.ndarray, float, int], tuple[float, np.ndarray]]
    settings: tuple[float, ...]
    remixes: int = 0
    evaluations: int = 50  # of the aim in each, at most. Twice as many gain a few percent


# Strides in peaks, which must be long enough to flip a level. The last must also flip those that the error wants.
_BANG_BANG = _Schedule(projected, (1.0, 3.0), remixes=4)
# Soft limits first, to cross them to a better pattern. The last is hard, as one spike scales the whole signal down.
_FOR_RICHNESS = _Schedule(penalised, (10.0, 100.0, 1000.0, 10000.0), evaluations=100)
# Far beyond the limits a plant curves in other ways, so this stays nearer. Cancelling a bias takes more steps.
_FOR_THE_ERROR = _Schedule(penalised, (25.0, 150.0, 500.0, 1500.0), evaluations=100)
# Where the noise is a guess, it is enough to be rid of the bias.
_FOR_THE_BIAS = _Schedule(penalised, (150.0, 1500.0))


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
    scale: float = 1.0  # by which they were all multiplied afterwards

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
    """What a design is for. A weight, from 0 to 1, is the error's part in it, and the rest is the regressor's.

    The later `error_weights` are tried in turn while the plant's curvature gives a worse gain than a usual signal's.
    """

    regressor: Regressor
    errors: ErrorModel | None
    error_weights: tuple[float, ...]


class Designer:
    """For an experiment of `windows` windows. A loop that holds its input has a `period`, and gets a row for each."""

    def __init__(
        self, grid: GridModel, aim: Aim, limits: Limits, windows: int, period: float | None, seed: int
    ) -> None:
        self._period = period
        self._grid = grid
        self._aim = aim
        self._limits = limits
        self._error_weight = aim.error_weights[0] if aim.errors else 0.0
        self._rng = np.random.default_rng([seed, 5])
        self._all_steps = windows * grid.per_window
        longest = max(_MOST_STEPS // grid.per_window, _BLOCK_WINDOWS_A_WEIGHT * aim.regressor.size)
        blocks = int(np.ceil(windows / longest))
        self._steps = int(np.ceil(windows / blocks)) * grid.per_window
        self._constraints = Constraints(grid, limits, self._steps, blocks > 1)

    def design(self) -> Design:
        """It is never worse in its aim than the best usual signal."""
        progress.report("trying the usual signals")
        tables = usual_signals(self._grid, self._steps, self._limits.bandwidth, self._rng)
        usual = self._usual(tables)
        designed = self._better_than(usual)
        for weight in self._aim.error_weights[1:]:
            error = designed.error
            if error.bias > error.noise and error.total > min(standing.error.total for standing in usual):
                self._error_weight = weight
                designed = self._better_than(usual)
        signal, row_step = self._played(designed.levels)
        return Design(signal, self._limits, row_step, self._grid.step, designed, tuple(usual))

    def _usual(self, tables: dict[str, list[np.ndarray]]) -> list[Standing]:
        """The errors are screened, and then predicted in full until the least one is."""
        usual = [self._best_draw(name, draws) for name, draws in tables.items()]
        predicted = set()
        while (best := int(np.argmin([standing.error.total for standing in usual]))) not in predicted:
            predicted.add(best)
            error = self._error(self._grid.run(usual[best].size * usual[best].levels))
            usual[best] = replace(usual[best], error=error)
        return usual

    def _better_than(self, usual: list[Standing]) -> Standing:
        best = min(usual, key=self.shortfall)
        start = self._standing("designed", self._grid.run(best.size * best.levels))
        if min(standing.condition for standing in usual) > _SINGULAR and self._error_weight < 1:
            return start
        progress.report("designing the signal")
        return min(
            *(self._standing("designed", path) for path in self._improved(start.levels)), start, key=self.shortfall
        )

    def reaches(self, design: Design, factor: float) -> np.ndarray:
        """How far a multiple of a design takes each state and each input toward its limit, on the nominal loop."""
        return self._constraints.reaches(factor * design.standing.levels)

    def played_as(self, design: Design, signal: Signal, ideal: Signal) -> Design:
        """With another signal in place of its own, which acts on the real loop as `ideal` does on the nominal one."""
        levels = self._grid.sampled(ideal, self._steps).mean(1)
        return replace(design, signal=signal, standing=self._standing("designed", self._grid.run(levels)))

    def rescaled(self, design: Design, factor: float) -> Design:
        """Every signal times a factor, as the room turned out to be smaller than on the nominal loop."""
        if factor == 1:
            return design

        def shrunk(standing: Standing) -> Standing:
            return self._standing(standing.name, self._grid.run(factor * standing.levels), standing.name != "designed")

        usual = tuple(map(shrunk, design.usual))
        return replace(
            design, signal=design.signal.scaled(factor), standing=shrunk(design.standing), usual=usual, scale=factor
        )

    def shortfall(self, standing: Standing) -> float:
        """The aim, which is to be made small."""
        poorness = -np.log(standing.smallest * standing.size**2)
        if not self._error_weight:
            return float(poorness)
        return float(self._error_weight * np.log(standing.error.total) + (1 - self._error_weight) * poorness)

    def _at_limits(self, table: np.ndarray) -> Path:
        """In band, and as large as the limits allow. With a room, each input is sized by its own effect."""
        levels = table * (self._constraints.spectrum.max(0) if self._limits.room else self._limits.peak)
        if self._limits.bandwidth:
            levels = from_cosine_terms(cosine_terms(levels) * (self._constraints.spectrum > 0))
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
        error = self._error(path, is_screening=may_shrink)
        errors = {1.0: error}
        for smaller in _SMALLER_SIZES.tolist() if may_shrink else ():
            if not error.bias > _SLIGHT_BIAS * error.noise:
                break
            error = errors[smaller] = self._error(self._grid.run(smaller * path.levels), is_screening=True)
        size = min(errors, key=lambda size: errors[size].total)
        error = errors[size]
        return Standing(name, path.levels, float(spectrum.values[0]), spectrum.condition, error, size)

    def _error(self, path: Path, is_screening: bool = False) -> Prediction:
        if not self._aim.errors:
            return Prediction(np.nan)
        if path.escaped:
            return Prediction(np.inf)
        return (self._aim.errors.screen if is_screening else self._aim.errors.predict)(self._grid, path)

    def _improved(self, usual: np.ndarray) -> list[Path]:
        """Descend from a usual signal and from a mix of random segments, and give each later stage from the better."""
        constraints = self._constraints
        schedule = self._schedule()
        evaluations = affordable_evaluations(self._grid, self._steps, schedule.evaluations)
        mixer = Mixer(constraints, self._aim.regressor, self._steps, self._rng)
        first, *later = schedule.settings
        # The error costs most to evaluate. Where it only steers, the pattern is found without it.
        terms = self._terms(usual, self._error_weight if self._error_weight > 1 / 2 else 0.0)
        starts = (usual, mixer.random(float(np.sqrt(np.mean(usual**2)))))
        found = [schedule.descend(constraints, terms, start, first, evaluations) for start in starts]
        for _ in range(schedule.remixes):
            start = mixer.remixed([levels for _, levels in found])
            found.append(schedule.descend(constraints, terms, start, first, evaluations))
        _, levels = min(found, key=lambda pair: pair[0])
        paths = []
        for setting in later:
            _, levels = schedule.descend(
                constraints, self._terms(levels, self._error_weight), levels, setting, evaluations
            )
            paths.append(constraints.fitted(levels, 1.0))
        return paths

    def _schedule(self) -> _Schedule:
        """The richest signal under a peak alone jumps between extremes. The one with the least error need not."""
        limits = self._limits
        if self._error_weight > 1 / 2:
            return _FOR_THE_ERROR if self._error_weight == self._aim.error_weights[0] else _FOR_THE_BIAS
        return _FOR_RICHNESS if limits.room or limits.rate or limits.bandwidth else _BANG_BANG

    def _terms(self, near: np.ndarray, error_weight: float) -> Terms:
        """The aim's measures with their weights. The estimator is the one that a log of these levels would get."""
        terms: list[tuple[float, Measure]] = []
        if error_weight < 1:
            terms.append((1 - error_weight, partial(poverty, self._grid, self._aim.regressor)))
        if self._aim.errors and error_weight and not (path := self._grid.run(near)).escaped:
            terms.append((error_weight, self._aim.errors.near(self._grid, path)))
        return terms

    def _played(self, block: np.ndarray) -> tuple[Signal, float]:
        """The block repeated to the whole duration, on rows that are close enough for the limits."""
        limits = self._limits
        grid = self._grid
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
