"""The ball around the equilibrium, where strict inequalities have no margin and boxes can never settle them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.enclose.cells import Balls
from workbench.certify.enclose.forms import least_on_sphere, negative
from workbench.certify.enclose.graph import walk
from workbench.certify.enclose.program import Program
from workbench.certify.landscape import Landscape

FEW_STATES = 4  # up to this many, boxes usually finish, and sooner than a solver loads
BOXED_STATES = 6  # beyond this many, boxes rarely prove more than the ball does
_MOST_KINKS = 5
_MOST_PIECES = 4096
_FREE_PIECES = 64  # so many boxes of parameters are tried whatever the budget, so that there is some region


@dataclass(frozen=True)
class Core:
    """Every condition holds for 0 < |y| <= radius, inside the domain, and V is above `level` where that ball ends."""

    radius: float = 0.0
    level: float = 0.0


def prove_core(landscape: Landscape, program: Program, budget: Budget) -> Core:
    """The largest ball found on which the outputs after V are negative. One of them must be -y . grad V.

    Kinks are first bounded as errors. If that fails, the branches that meet at the equilibrium are proved one by one.
    """
    kinks = min(sum(node.kind in ("maximum", "choose") for node in walk(program.outputs)), _MOST_KINKS)
    core = _Trials(landscape, program, budget, 0).largest()
    return _Trials(landscape, program, budget, kinks).largest() if kinks and not core.radius else core


def ball_order(variables: int) -> int:
    """The highest order of Taylor model that is cheap on a few balls."""
    return max(k for k in range(2, 7) if k == 2 or math.comb(variables + k, k) <= (2000 if k <= 4 else 100))


def parameter_grid(landscape: Landscape, halvings: int) -> np.ndarray:
    """Up to 2^halvings equal boxes that cover the parameter ranges, as centres over radii."""
    count = landscape.variables - landscape.states
    cuts = 2 ** min(halvings // max(count, 1), 4)
    centres = np.array(list(itertools.product((2 * np.arange(cuts) + 1) / cuts - 1, repeat=count))).T
    return np.vstack([centres, np.full_like(centres, 1 / cuts)])


def balls_over(
    landscape: Landscape, radii: np.ndarray, pieces: np.ndarray, order: int, branches: Sequence[np.ndarray] = ()
) -> Balls:
    """One ball in each lane, with its own radius and its own box of parameters."""
    sizes, (middles, widths) = np.tile(radii, (landscape.states, 1)), np.split(pieces, 2)
    return Balls(np.vstack([0 * sizes, middles]), np.vstack([sizes, widths]), order, landscape.states, branches)


@dataclass(frozen=True)
class _Trials:
    """Tries many radii at once, on each box of parameters and each combination of branches at `kinks` kinks."""

    landscape: Landscape
    program: Program
    budget: Budget
    kinks: int

    def largest(self) -> Core:
        """Step down until a radius passes, then narrow the step. A costly program takes few radii at a time."""
        room, found, ratio = self.landscape.room, Core(), 4.0
        ladder = room / ratio ** np.arange(16)
        pieces = self._pieces(ladder[[6, 12]], parameter_grid(self.landscape, 0))
        if pieces is None:
            return found
        elements, operations = self.program.cost(ball_order(self.landscape.variables))
        cheap = elements * pieces.shape[1] * 2**self.kinks < 2000 * operations
        for radii in np.split(ladder, [] if cheap else [1, 2, 3, 5, 8]):
            found = found if found.level else self._best(found, radii, pieces)
        while ratio > (1.03 if pieces.shape[1] <= 16 else 1.2) and 0 < found.radius < room:
            ratio **= 1 / 8 if cheap else 1 / 2
            steps = np.arange(-3, 8) if cheap else np.ones(1)
            found = self._best(found, np.minimum(found.radius * ratio**steps, room), pieces)
        if not (cheap or self.landscape.quadratic) and found.radius:
            found = self._best(found, found.radius * np.array([0.5, 0.75]), pieces)
        many = self.landscape.variables > max(self.landscape.states, FEW_STATES)
        return replace(self, budget=self.budget.part(self.budget.left / 2))._split(found, pieces) if many else found

    def _split(self, found: Core, pieces: np.ndarray) -> Core:
        """Grow the ball by halving the boxes of parameters that hold it back."""
        while 0 < found.radius < self.landscape.room and not self.budget.spent:
            radii = np.minimum([1.3 * found.radius], self.landscape.room)
            finer = self._pieces(radii, pieces)
            larger = found if finer is None else self._best(found, radii, finer)
            if finer is None or larger == found:
                break
            found, pieces = larger, finer
        return found

    def _best(self, found: Core, radii: np.ndarray, pieces: np.ndarray) -> Core:
        """Unless V is quadratic, the highest level may come from a smaller ball than the largest."""
        verdicts, levels = self._test(radii, pieces)
        passed = verdicts.all(1)
        return Core(float(radii[passed].max(initial=found.radius)), float(levels[passed].max(initial=found.level)))

    def _pieces(self, radii: np.ndarray, waiting: np.ndarray) -> np.ndarray | None:
        """Boxes that cover the parameter ranges, as centres over radii, on each of which one of the radii passes."""
        count = self.landscape.variables - self.landscape.states
        done: list[np.ndarray] = []
        if not count:
            return waiting
        while True:
            passed = self._test(radii, waiting)[0].any(0)
            done.append(waiting[:, passed])
            waiting = waiting[:, ~passed]
            most = _FREE_PIECES if self.budget.spent else _MOST_PIECES
            if not 0 < waiting.shape[1] <= most or waiting[count:].max(0).min() < 1e-4:
                break
            middles = waiting[:, :: waiting.shape[1] // 8 + 1] * np.repeat([[1], [0]], count, 0)
            if not self._test(radii, middles)[0].any(0).all():
                break
            centre, radius = np.split(waiting, 2)
            step = radius / 2 * (np.arange(count)[:, None] == radius.argmax(0))
            waiting = np.block([[centre - step, centre + step], [radius - step, radius - step]])
        return None if waiting.size else np.hstack(done)

    def _test(self, radii: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each radius passes on each piece, and the level that each radius would prove."""
        shape, order = (len(radii), pieces.shape[1], 2**self.kinks), ball_order(self.landscape.variables)
        lanes, (elements, operations) = np.indices(shape).reshape(3, -1), self.program.cost(order)
        passed, levels = np.zeros(lanes.shape[1], bool), np.zeros(lanes.shape[1])
        for start in range(0, len(passed), 128):
            if start > 16 * _FREE_PIECES and self.budget.clock_left <= 0:
                break
            radius, piece, way = lanes[:, start : start + 128]
            branches = [way >> k & 1 == 1 for k in range(self.kinks)]
            balls = balls_over(self.landscape, radii[radius], pieces[:, piece], order, branches)
            height, *conditions = self.program.over(balls)
            with np.errstate(all="ignore"):
                passed[start : start + 128] = np.all([negative(condition, balls) for condition in conditions], 0)
                levels[start : start + 128] = np.nan_to_num(least_on_sphere(height, balls), posinf=0)
            self.budget.charge(2 * elements * balls.lanes, 8 * operations)
        return np.asarray(passed.reshape(shape).all(2)), levels.reshape(shape).min((1, 2))
