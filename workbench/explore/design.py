"""Design a probing signal: mix short segments by a semidefinite program, then climb along the gradient.

The aim is the regressor's smallest singular value. The signal with the largest one need not give the best gain under
noise, so the climb also keeps the predicted gain error below that of every usual signal.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench import progress
from workbench.claims import Claim
from workbench.experiment import Signal
from workbench.explore.grid import GridModel, Path
from workbench.explore.limits import Limits
from workbench.explore.noise import GainError, GainModel, Triangles
from workbench.explore.regressor import Regressor, Spectrum
from workbench.numerics.convex import solve_convex

DRAWS = 4
_MOST_STEPS = 3000  # a longer signal repeats a block
_MOST_ROWS = 500_000
_SEGMENTS, _CANDIDATES, _MIXED_DIRECTIONS = 16, 60, 16
_ITERATIONS, _REMIXES = 36, 3
_SHARPNESS = 16  # of the smooth stand-in for the smallest singular value
_NOISE_WEIGHT = 0.02
_NOISE_GOAL = 0.92  # of the best usual signal's gain error


@dataclass(frozen=True)
class Standing:
    """How one signal does on the designed block. `gain_error` is NaN where there is no gain to learn."""

    name: str
    levels: np.ndarray
    smallest: float
    condition: float
    gain_error: float


@dataclass(frozen=True)
class Design:
    """The signal, whose rows are `row_step` apart, and how it stands beside the usual ones on a grid of `step`."""

    signal: Signal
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
        """Its predicted gain error over the best of the usual signals'."""
        return self.standing.gain_error / min(other.gain_error for other in self.usual)

    def claim(self) -> Claim:
        """How it stands beside the usual signals."""
        figures = {"richness": self.richness, "noise_ratio": self.noise_ratio, "rivals": len(self.usual)}
        return Claim("design.richness", "tested", figures | {"seconds": self.step * len(self.standing.levels)})

    def record(self) -> dict[str, Any]:
        """The key `design` of result.json."""
        rows = [
            {"name": row.name, "smallest_singular_value": row.smallest, "predicted_gain_error": row.gain_error}
            for row in (self.standing, *self.usual)
        ]
        return {"richness": self.richness, "noise_ratio": self.noise_ratio, "signals": rows}


class Designer:
    """Works on drives, which `Limits.levels` turns into signals. Without `gain`, noise is left out of the aim."""

    def __init__(
        self, grid: GridModel, regressor: Regressor, gain: GainModel | None, limits: Limits, windows: int, seed: int
    ) -> None:
        self._grid, self._regressor, self._gain, self._limits = grid, regressor, gain, limits
        self._rng, self._all_steps = np.random.default_rng([seed, 5]), windows * grid.per_window
        blocks = int(np.ceil(windows / max(_MOST_STEPS // grid.per_window, 4 * regressor.size)))
        self._steps = int(np.ceil(windows / blocks)) * grid.per_window
        self._triangles = Triangles(self._steps, grid.per_window, grid.step)
        self._trust = np.ones((self._steps // grid.per_window, 1))
        self._trust[-1] = 0.1  # a log that ends one sample early loses its last window

    def design(self) -> Design:
        """One of the climbs starts from the usual signal that does best in the design's own aim."""
        progress.report("trying the usual signals")
        drives = {name: self._project(drive) for name, drive in self._usual().items()}
        usual = [self._standing(name, path) for name, path in zip(drives, self._paths(list(drives.values())))]
        goal = _NOISE_GOAL * min(standing.gain_error for standing in usual)
        best = max(drives.values(), key=lambda drive: self._merit(drive, goal, False)[0])
        if min(standing.condition for standing in usual) < 1e12:
            progress.report("designing the signal")
            best = self._improved(best, goal)
        best = self._project(best, 100)
        signal, row_step = self._played(best)
        return Design(signal, row_step, self._grid.step, self._standing("designed", *self._paths([best])), (*usual,))

    def _project(self, drive: np.ndarray, rounds: int = 6) -> np.ndarray:
        return self._limits.project(drive, self._grid.step, rounds)

    def _paths(self, drives: list[np.ndarray]) -> list[Path]:
        return self._grid.run(np.array([self._limits.levels(drive, self._grid.step) for drive in drives]))

    def _standing(self, name: str, path: Path) -> Standing:
        spectrum = Spectrum(self._grid.rows(self._regressor, path))
        error = GainError(self._grid, self._gain, self._triangles, path).value if self._gain else np.nan
        return Standing(name, path.levels, float(spectrum.values[0]), spectrum.condition, error)

    def _usual(self) -> dict[str, np.ndarray]:
        """What people try first, on the time scales of the window and of the loop, each with a peak of one."""
        grid, ones = self._grid, np.ones(self._grid.loop.inputs)
        times, duration = grid.step * (np.arange(self._steps) + 0.5), grid.step * self._steps
        slow = max(grid.loop.decay / 2, 4 * np.pi / duration) / (2 * np.pi)
        fast = max(min(0.25 / grid.window, self._limits.bandwidth or np.inf), 2 * slow)
        holds = [hold for hold in grid.window * np.array([1, 2.5, 5, 10, 25]) if hold <= max(duration / 8, grid.window)]
        signals = {f"binary noise, {hold:.3g} s": self._luckiest_noise(hold, times) for hold in holds}
        count = 5 * len(ones)
        signals[f"{count} sines, even"] = Signal.sines(ones, np.linspace(fast / 15, fast, count))
        signals[f"{2 * count} sines, logarithmic"] = Signal.sines(ones, np.geomspace(slow, fast, 2 * count))
        signals["chirp"] = Signal.chirp(ones, slow, fast, duration)
        signals["square wave"] = Signal.square(ones, duration / 6)
        tables = {name: signal(times) for name, signal in signals.items()}
        return {name: table / np.linalg.norm(table, axis=1).max() for name, table in tables.items()}

    def _luckiest_noise(self, hold: float, times: np.ndarray) -> Signal:
        """The richest of a few draws, since one draw can be twice as rich as another."""
        ones, seeds = np.ones(self._grid.loop.inputs), self._rng.integers(2**31, size=DRAWS)
        signals = [Signal.binary_noise(ones, hold, times[-1], seed) for seed in seeds]
        paths = self._paths([self._project(signal(times)) for signal in signals])
        return signals[np.argmax([Spectrum(self._grid.rows(self._regressor, path)).values[0] for path in paths])]

    def _segment(self, steps: int) -> np.ndarray:
        """Full pushes in random directions, or back and forth along one, held for a random time."""
        rng, inputs = self._rng, self._grid.loop.inputs
        hold = np.exp(rng.uniform(np.log(min(self._grid.per_window, steps) / 2), np.log(steps)))
        pushes = rng.normal(size=(int(steps / hold) + 1, inputs))
        if rng.random() < 0.5:
            pushes = np.outer((-1) ** np.arange(len(pushes)), pushes[0])
        return np.asarray(pushes / np.linalg.norm(pushes, axis=1, keepdims=True))[(np.arange(steps) / hold).astype(int)]

    def _improved(self, usual: np.ndarray, goal: float) -> np.ndarray:
        """Climb from a mix of random segments and from a usual signal. Then mix the best parts of those, and so on."""
        length = int(np.ceil(self._steps / self._grid.per_window / _SEGMENTS)) * self._grid.per_window
        drives = [self._project(self._segment(length)) for _ in range(_CANDIDATES)]
        mixed = self._mixed(drives, [self._grid.rows(self._regressor, path) for path in self._paths(drives)])
        found = [self._climb(drive, goal, _ITERATIONS, 3.0) for drive in (mixed, usual)]
        for _ in range(_REMIXES):
            found.append(self._climb(self._remixed([drive for _, drive in found], length), goal, _ITERATIONS, 3.0))
        return self._climb(max(found, key=lambda pair: pair[0])[1], goal, _ITERATIONS, 1.0)[1]

    def _remixed(self, wholes: list[np.ndarray], length: int) -> np.ndarray:
        """From stretches of whole drives, each judged by the rows that it gave where it stood."""
        per_window, drives, tables = self._grid.per_window, [], []
        for whole, path in zip(wholes, self._paths(wholes)):
            rows = self._grid.rows(self._regressor, path)
            for first in np.linspace(0, (len(whole) - length) // per_window, _CANDIDATES // 2).astype(int):
                drives.append(whole[first * per_window :][:length])
                tables.append(rows[first:][: length // per_window])
        return self._mixed(drives, tables)

    def _mixed(self, drives: list[np.ndarray], tables: list[np.ndarray]) -> np.ndarray:
        """Segments end to end, in the shares that maximise the least eigenvalue of their summed information."""
        shares = np.cumsum(_best_shares(np.array(tables)))
        chosen = np.searchsorted(shares, shares[-1] * (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS)
        return self._project(np.vstack([drives[k] for k in self._rng.permutation(chosen)])[: self._steps])

    def _merit(self, drive: np.ndarray, goal: float, sloped: bool = True) -> tuple[float, np.ndarray]:
        """log of the smallest singular value, less a charge for the gain error that turns steep above `goal`."""
        grid, (path,) = self._grid, self._paths([drive])
        spectrum = Spectrum(self._trust * grid.rows(self._regressor, path))
        error = GainError(grid, self._gain, self._triangles, path) if self._gain else None
        excess = np.log(error.value / goal) if error else 0.0
        merit = float(np.log(spectrum.values[0]) - _NOISE_WEIGHT * excess - np.logaddexp(0, 50 * excess) / 25)
        if not sloped:
            return merit, 0 * drive
        weights = (spectrum.values[0] / spectrum.values) ** _SHARPNESS
        by_rows = self._trust * spectrum.left * (weights / weights.sum() / spectrum.values) @ spectrum.right.T
        slopes = grid.slopes(self._regressor, path, np.repeat(by_rows, grid.per_window, axis=0))
        if error:
            slopes = slopes.plus(-_NOISE_WEIGHT - 1 - np.tanh(25 * excess), error.slopes())
        return merit, self._limits.pulled_back(grid.gradient(path, slopes), grid.step)

    def _climb(self, drive: np.ndarray, goal: float, iterations: int, stride: float) -> tuple[float, np.ndarray]:
        """Projected steps with momentum and a shrinking stride. Returns the best merit seen, and its drive."""
        best, heading = (-np.inf, drive), np.zeros_like(drive)
        for length in np.geomspace(stride, stride / 8, iterations):
            merit, gradient = self._merit(drive, goal)
            best = (merit, drive) if merit > best[0] else best
            heading = 0.7 * heading + 0.3 * gradient / (np.sqrt((gradient**2).sum(1).mean()) + 1e-300)
            drive = self._project(drive + length * heading)
        return best

    def _played(self, drive: np.ndarray) -> tuple[Signal, float]:
        """The block repeated to the whole duration, on rows that are close enough for the limits."""
        limits, step = self._limits, self._grid.step
        most = 1 if self._grid.rig.dt else max(_MOST_ROWS // self._all_steps, 1)
        parts = int(np.clip(np.ceil(step / limits.finest_step()), 1, most))
        fine = np.repeat(drive[np.arange(self._all_steps) % len(drive)], parts, axis=0)
        levels = limits.levels(limits.project(fine, step / parts, 30), step / parts)
        return Signal.held(step / parts * np.arange(len(levels)), levels), step / parts


def _best_shares(tables: np.ndarray) -> np.ndarray:
    """Maximise t with sum of share[k] X[k]' X[k] >= t I, in the directions where an even mix is weakest."""
    import cvxpy as cp

    even = Spectrum(tables.reshape(-1, tables.shape[2]) / np.sqrt(len(tables)))
    values = even.values[:_MIXED_DIRECTIONS]
    whitened = tables @ (even.right[:, : len(values)] / values)
    information = (whitened.transpose(0, 2, 1) @ whitened).reshape(len(tables), -1)
    shares, floor = cp.Variable(len(tables), nonneg=True), cp.Variable()
    total = cp.reshape(shares @ information, (len(values), len(values)), order="C")
    constraints = [cp.sum(shares) == 1, total >> floor * np.diag((values[0] / values) ** 2)]
    solve_convex(cp.Problem(cp.Maximize(floor), constraints))  # the climb mends a rough answer
    return np.ones(len(tables)) if shares.value is None else np.maximum(shares.value, 0)
