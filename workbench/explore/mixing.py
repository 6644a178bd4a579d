"""Starts for a design: short segments end to end, in shares that a semidefinite program chooses."""

from collections.abc import Sequence

import numpy as np

from workbench.explore.limits import Constraints
from workbench.explore.regressor import Regressor, Spectrum
from workbench.numerics.convex import solve_convex

_SEGMENTS = 16  # in a mixed signal
_RANDOM_SEGMENTS = 60  # that they are chosen from
_PARTS = 30  # of each whole signal, likewise
_MIXED_DIRECTIONS = 16  # the weakest ones, which keep the program small at any number of weights


class Mixer:
    """Makes tables of `steps` levels that keep to the constraints."""

    def __init__(self, constraints: Constraints, regressor: Regressor, steps: int, rng: np.random.Generator) -> None:
        self._constraints = constraints
        self._grid = grid = constraints.grid
        self._regressor = regressor
        self._steps = steps
        self._rng = rng
        self._length = int(np.ceil(steps / grid.per_window / _SEGMENTS)) * grid.per_window

    def random(self, size: float) -> np.ndarray:
        """From random segments of about this size. Each is scaled to the limits, and its rows as in a linear loop."""
        grid = self._grid
        segments = []
        tables = []
        for _ in range(_RANDOM_SEGMENTS):
            path = grid.run(self._constraints.limits.enforced(size * self._segment(), grid.step))
            use = max(self._constraints.use(path), 1)
            segments.append(path.levels / use)
            tables.append(grid.rows(self._regressor, path) / use**2)
        return self._mixed(segments, tables)

    def remixed(self, wholes: Sequence[np.ndarray]) -> np.ndarray:
        """From parts of whole signals, each judged by the rows that it gave where it stood."""
        grid = self._grid
        length = self._length
        segments = []
        tables = []
        for whole in wholes:
            rows = grid.rows(self._regressor, grid.run(whole))
            for first in np.linspace(0, (len(whole) - length) // grid.per_window, _PARTS).astype(int):
                segments.append(whole[first * grid.per_window :][:length])
                tables.append(rows[first:][: length // grid.per_window])
        return self._mixed(segments, tables)

    def _mixed(self, segments: list[np.ndarray], tables: list[np.ndarray]) -> np.ndarray:
        shares = np.cumsum(_best_shares(np.nan_to_num(tables)))
        chosen = np.searchsorted(shares, shares[-1] * (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS)
        levels = np.vstack([segments[k] for k in self._rng.permutation(chosen)])[: self._steps]
        return self._constraints.fitted(levels, 1.0).levels

    def _segment(self) -> np.ndarray:
        """Full pushes in random directions, or back and forth along one, held for a random time."""
        rng = self._rng
        steps = self._length
        hold = np.exp(rng.uniform(np.log(self._grid.per_window / 2), np.log(steps)))
        pushes = rng.normal(size=(int(steps / hold) + 1, self._grid.loop.inputs))
        if rng.random() < 0.5:
            pushes = np.outer((-1) ** np.arange(len(pushes)), pushes[0])
        pushes *= np.sqrt(pushes.shape[1]) / np.linalg.norm(pushes, axis=1, keepdims=True)
        return np.asarray(pushes[(np.arange(steps) / hold).astype(int)])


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
