"""The ellipsoid {z' Y^-1 z <= 1} that bears the largest probing in the linearised loop.

It is invariant under z' = A z + B e for all |e| <= a exactly when, for some alpha > 0,

    A Y + Y A' + alpha Y + a^2 B B' / alpha <= 0.

Under z+ = A z + B e it is enough that A Y A' / (1 - alpha) - Y + a^2 B B' / alpha <= 0, with alpha below one.

For a fixed alpha each is a linear matrix inequality in Y and a^2. The domain, the input limits, a start to hold and
each corner of the parameter ranges add more of them.
"""

from typing import Any

import numpy as np

from workbench.explore.loop import ProbedLoop
from workbench.numerics.boxes import spread
from workbench.numerics.convex import solve_convex

_LMI_STATES = 80  # states times cases, past which only the hardest cases are imposed
_FLATTEST = 1e-9  # of the largest size: the inverse of a flatter shape would lose half its digits
# Shares of the largest alpha. The best lies anywhere for one case, and lower once several cases or a start must fit.
_ALPHAS = (*np.linspace(0.05, 0.95, 19), 0.975, 0.99)
_LOWER_ALPHAS = (1, 0.7, 0.45, 0.25, 0.1, 0.03)
_START_ROOM = 1.02  # so that the solver's tolerance cannot leave the start outside
_NEGLIGIBLE = 1e-4  # of one case's amplitude: a solver returns this much for an infeasible program


class Ellipsoids:
    """Candidates for one stable loop. Each is returned as a factor L, with Y = L L'."""

    def __init__(self, loop: ProbedLoop) -> None:
        unit = loop.plant.unit
        self._loop = loop
        self._walls = np.minimum(unit.high, -unit.low)
        self._rooms = np.minimum(unit.input_high, -unit.input_low)
        gains = np.nan_to_num(loop(spread(unit.low, unit.high, 150)[50:], loop.cases[0])[1])
        self._strength = float((gains**2).sum((1, 2)).mean()) or 1.0

    def _drive(self, b: np.ndarray, padding: float) -> np.ndarray:
        """B B', with a push in every direction added. That keeps the set from being flat where B does not reach."""
        return np.asarray(b @ b.T + padding * self._strength * np.eye(len(b)))

    def _smallest(self, padding: float, case: int) -> tuple[np.ndarray, float, float]:
        """Y, a and alpha for one case alone. There the least Y solves a Lyapunov equation, so only alpha is sought."""
        linear = self._loop.linearisations[case]
        k = self._loop.gain
        drive = self._drive(linear.b, padding)
        time = self._loop.closed.time

        def solved(alpha: float) -> tuple[np.ndarray, float, float]:
            y = time.lyapunov(self._slowed(linear.a, alpha).T, drive / alpha)
            efforts = np.sqrt(abs((k @ y * k).sum(1)))
            a = float(min(*self._walls / np.sqrt(abs(y.diagonal())), *self._rooms / (1 + efforts)))
            return a * a * (y + y.T) / 2, a, alpha

        return max(map(solved, self._most_alpha() * np.array(_ALPHAS)), key=lambda found: found[1])

    def _most_alpha(self) -> float:
        """The share by which a quadratic form decays along the slowest mode."""
        time = self._loop.closed.time
        growth = time.growth(np.linalg.eigvals([linear.a for linear in self._loop.linearisations])).max()
        return time.decay_share(2 * growth)

    def _slowed(self, a: np.ndarray, alpha: float) -> np.ndarray:
        """With the decay alpha taken out: A + alpha / 2, or A / sqrt(1 - alpha). It makes both inequalities alike."""
        time = self._loop.closed.time
        return time.shifted(a, -float(time.growth(np.asarray(time.still(1.0) - alpha))) / 2)

    def padded(self, padding: float) -> np.ndarray:
        """The best for the declared parameter values. More padding makes it rounder, which suits nonlinear terms."""
        return _factor(self._smallest(padding, 0)[0])

    def best(self, padding: float, start: np.ndarray) -> np.ndarray | None:
        """The best over all cases that holds `start`, or None if the solver finds none."""
        alone = [self._smallest(padding, case) for case in range(len(self._loop.cases))]
        hardest = np.argsort([a for _, a, _ in alone])[: max(2, _LMI_STATES // self._loop.states)]
        guess, size, alpha = alone[hardest[0]]
        frame = _factor(guess + np.outer(start, start) + sum(y for y, _, _ in alone) / len(alone))
        best = None
        most = 0.0
        for share in _LOWER_ALPHAS if len(alone) > 1 or start.any() else (1,):
            y, a = self._solve(frame, size, share * alpha, padding, hardest, start)
            if a < most:
                break
            if a > _NEGLIGIBLE * size:
                best = y
                most = a
        return None if best is None else _factor(best)

    def _solve(
        self, frame: np.ndarray, size: float, alpha: float, padding: float, cases: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Y and a. The unknowns are measured against `frame` and `size`, so that they are near one."""
        import cvxpy as cp

        loop = self._loop
        inverse = np.linalg.inv(frame)
        y = cp.Variable(frame.shape, symmetric=True)
        square = cp.Variable(nonneg=True)

        def extents(rows: np.ndarray) -> Any:
            return cp.sum(cp.multiply(rows @ frame @ y, rows @ frame), axis=1)

        held = _START_ROOM * inverse @ start
        constraints = [y >> np.outer(held, held), extents(np.diag(1 / self._walls)) <= 1]
        for linear in (loop.linearisations[case] for case in cases):
            slowed = inverse @ self._slowed(linear.a, alpha) @ frame
            drive = inverse @ self._drive(linear.b, padding) @ inverse.T * (size / alpha) ** 2
            drift = loop.closed.time.form_change(slowed.T, y) / alpha
            constraints.append(drift + square * (drive + drive.T) / 2 << 0)
        if (limited := np.isfinite(self._rooms)).any():
            share = size / self._rooms[limited]  # (1 - a / room)^2 is convex in a^2, so its tangent is a safe bound
            left = 1 - share + (share**2 - share) * square
            constraints.append(extents(loop.gain[limited] / self._rooms[limited, None]) <= left)
        if not solve_convex(cp.Problem(cp.Maximize(square), constraints)) or y.value is None:
            return frame, 0.0
        return frame @ y.value @ frame.T, size * float(np.sqrt(max(square.value, 0)))


def _factor(y: np.ndarray) -> np.ndarray:
    """L with L L' = y, thickened where it is flat. Each state is scaled by its own extent first."""
    extents = np.sqrt(abs(y.diagonal()))
    extents = np.maximum(extents, _FLATTEST * extents.max())
    sizes, axes = np.linalg.eigh(y / np.outer(extents, extents))
    return np.asarray(extents[:, None] * axes * np.sqrt(np.maximum(sizes, _FLATTEST * sizes[-1])))
