"""Fit an ellipsoid to the nonlinear loop, on samples of its boundary. Nothing here is a proof.

At z = L s with |s| = 1, the outward normal is p = L'^-1 s, and the boundary holds while p . F + a |G' p| <= 0.
A discrete loop needs |L^-1 (F + G e)| <= 1 instead, which adds a term in a^2.
"""

import numpy as np

from workbench.explore.loop import ProbedLoop

_INSIDE = 1 - 1e-6  # of the domain, so that the prover need not lower the level
_DIRECTIONS_A_STATE = 100  # random samples, which only seed the search for the hardest
_HARDEST = 16  # directions that are followed to their local minima, from every fourth of the worst samples
_TRIALS = 8  # around each, at each width of the random search
_WIDTHS = (0.5, 0.02)  # the first and the last, in radians
_SIZES = 30  # that are tried of one shape, each a share of the last
_SHRINK = 0.85  # fine enough, as the amplitude is flat near its best size
_QUICK_SHRINK = 0.6  # while no size allows anything, and for the stride after a step that failed
# Reshaping: rounds of a few SLSQP steps in a trust region, on some fixed directions and the hardest ones so far.
_ROUNDS = 8
_FIXED_A_STATE = 20
_HARDEST_A_STATE = 6
_FIRST_STRIDE = 0.3
_SETTLED = 1.015  # a round that hopes for less gain than this is the last
_STEPS = {"maxiter": 6, "ftol": 1e-3}
_DIFFERENCE = 1e-7  # near the square root of rounding, as suits a one-sided difference
_START_ROOM = 0.99  # of the set, so that SLSQP's tolerance cannot leave the start outside


class Boundary:
    """Keeps the directions s that were found hardest, so that each later ellipsoid is judged on them too."""

    def __init__(self, loop: ProbedLoop, start: np.ndarray) -> None:
        unit = loop.plant.unit
        self._loop = loop
        self._start = start
        self._rng = np.random.default_rng(0)
        self._walls = np.minimum(unit.high, -unit.low) * _INSIDE
        self._limits = np.concatenate([unit.input_high, -unit.input_low])
        self._directions = _on_sphere(self._rng.normal(size=(_DIRECTIONS_A_STATE * loop.states, loop.states)))

    def _allowed(self, factor: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The amplitude that each direction allows in each case, of shape (cases, directions)."""
        calm, push, second, efforts = self._outflow(factor, directions, self._loop.cases[:, None])
        allowed = -2 * calm / (push + np.sqrt(push**2 - 4 * second * np.minimum(calm, 0)) + 1e-300)
        rooms = (self._limits - np.concatenate([efforts, -efforts], axis=-1)).min(-1)
        return np.nan_to_num(np.minimum(allowed, rooms), nan=-1e300)

    def _outflow(self, factor: np.ndarray, directions: np.ndarray, cases: np.ndarray) -> list[np.ndarray]:
        """The coefficients of 1, a and a^2 in the most that |s| can grow in a second, and the policy's input."""
        inverse = np.linalg.inv(factor)
        dt = self._loop.plant.dt
        rates, gains, efforts = self._loop(directions @ factor.T, cases)
        moves = rates @ inverse.T
        push = np.linalg.norm(np.einsum("...i,...ij->...j", (moves if dt else directions) @ inverse, gains), axis=-1)
        if not dt:
            return [(directions * moves).sum(-1), push, 0 * push, efforts]
        return [
            ((moves**2).sum(-1) - 1) / (2 * dt),
            push / dt,
            ((inverse @ gains) ** 2).sum((-2, -1)) / (2 * dt),
            efforts,
        ]

    def _hardest(self, factor: np.ndarray, count: int) -> np.ndarray:
        """Directions near local minima of the allowed amplitude, by a shrinking random search."""
        allowed = self._allowed(factor, self._directions).min(0)
        found = self._directions[np.argsort(allowed)[: 4 * count : 4]]
        for spread in np.geomspace(*_WIDTHS, 4 + self._loop.states):
            moves = spread * self._rng.normal(size=(_TRIALS, *found.shape)) / np.sqrt(found.shape[1])
            moves[0] = 0
            trials = _on_sphere(found + moves)
            values = self._allowed(factor, trials.reshape(-1, found.shape[1])).min(0).reshape(_TRIALS, -1)
            found = trials[values.argmin(0), np.arange(len(found))]
        return found

    def amplitude(self, factor: np.ndarray) -> float:
        """The largest that the samples allow. It is not positive if the ellipsoid is no use."""
        if np.linalg.norm(np.linalg.solve(factor, self._start)) >= 1:
            return -np.inf
        return float(self._allowed(factor, self._hardest(factor, _HARDEST)).min())

    def inside(self, factor: np.ndarray) -> np.ndarray:
        """The same shape, touching the domain's edge."""
        return np.asarray(factor * (self._walls / np.linalg.norm(factor, axis=1)).min())

    def sized(self, factor: np.ndarray) -> tuple[np.ndarray, float]:
        """The multiple of an ellipsoid in the domain that allows most, and what it allows."""
        best = factor = self.inside(factor)
        most = self.amplitude(best)
        for _ in range(_SIZES):
            factor = factor * (_SHRINK if most > 0 else _QUICK_SHRINK)
            if (allowed := self.amplitude(factor)) > max(most, 0):
                best = factor
                most = allowed
            elif most > 0 or allowed == -np.inf:
                break
        return best, most

    def refined(self, factor: np.ndarray, amplitude: float) -> tuple[np.ndarray, float]:
        """Reshape an ellipsoid that allows `amplitude`. Each round adds the directions that the last one neglected."""
        directions = self._directions[: _FIXED_A_STATE * self._loop.states]
        stride = _FIRST_STRIDE
        trial = factor
        for _ in range(_ROUNDS):
            directions = np.vstack([directions, self._hardest(trial, _HARDEST_A_STATE * self._loop.states)])
            trial, hoped = self._reshaped(factor, amplitude, directions, stride)
            trial = min(trial, self.inside(trial), key=lambda each: float(np.linalg.norm(each)))
            allowed = min(self.amplitude(trial), self._allowed(trial, directions).min())
            settled = hoped < _SETTLED * amplitude
            if allowed > amplitude:
                factor = trial
                amplitude = allowed
            else:
                stride *= _QUICK_SHRINK
            if settled:
                break
        return factor, amplitude

    def _reshaped(
        self, factor: np.ndarray, amplitude: float, directions: np.ndarray, stride: float
    ) -> tuple[np.ndarray, float]:
        """Maximise a over L = factor (I + D), with D symmetric and no entry of it above `stride`."""
        from scipy.optimize import minimize

        i, j = np.triu_indices(len(factor))
        units = np.zeros((len(i), *factor.shape))
        units[np.arange(len(i)), i, j] = units[np.arange(len(i)), j, i] = 1
        moves = factor @ units
        cases = self._loop.cases[self._allowed(factor, directions).argmin(0)]

        def margins(x: np.ndarray) -> np.ndarray:
            return self._margins(factor + np.tensordot(x[1:], moves, 1), amplitude * x[0], directions, cases)

        def slopes(x: np.ndarray) -> np.ndarray:
            here = margins(x)
            return np.column_stack([margins(x + step) - here for step in _DIFFERENCE * np.eye(len(x))]) / _DIFFERENCE

        first = np.eye(1 + len(i))[0]
        reach = stride / np.where(i == j, 1, np.sqrt(len(factor)))
        found = minimize(
            lambda x: (-x[0], -first),
            first,
            jac=True,
            method="SLSQP",
            bounds=[(0, 100), *zip(-reach, reach)],
            constraints={"type": "ineq", "fun": margins, "jac": slopes},
            options=_STEPS,
        ).x
        found = found if np.isfinite(found).all() else first
        return factor + np.tensordot(found[1:], moves, 1), amplitude * found[0]

    def _margins(self, factor: np.ndarray, amplitude: float, directions: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """Every condition, scaled to about one. Each holds where it is not negative."""
        limited = np.isfinite(self._limits)
        calm, push, second, efforts = self._outflow(factor, directions, cases)
        inward = -(calm + amplitude * push + amplitude**2 * second) / self._loop.decay
        rooms = 1 - (np.hstack([efforts, -efforts])[:, limited] + amplitude) / self._limits[limited]
        walls = 1 - np.linalg.norm(factor, axis=1) / self._walls
        start = _START_ROOM - np.linalg.norm(np.linalg.solve(factor, self._start))
        return np.nan_to_num(np.concatenate([inward, rooms.ravel(), walls, [start]]), nan=-1.0)


def _on_sphere(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
