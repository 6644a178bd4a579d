"""Branch and bound: the boxes still to be settled, each with a proved lower bound on what is being minimised."""

from collections.abc import Callable

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.program import Program

_FINEST = 2.0**-34  # of the first box, so that centres and radii stay exact
_MOST_BOXES = 2_000_000
_SMALL_BATCH = 192


class Frontier:
    """Covers the box |y_i| <= radius_i, where each radius is a power of two. Boxes are halved where they are widest.

    Widths are compared after multiplying by `weights`. Inequalities with a `thin` margin all over get Taylor models of
    a higher order, where that is cheaper than more boxes.
    """

    def __init__(
        self, radius: np.ndarray, weights: np.ndarray, program: Program, budget: Budget, thin: bool = False
    ) -> None:
        self._finest, self._weights, self._budget = radius[:, None] * _FINEST, weights[:, None], budget
        self.order = 2 + (len(radius) <= 6) + (thin and 3 <= len(radius) <= 5)
        self._elements, self._operations = program.cost(self.order)
        self._elements += 60 * len(radius) ** 2
        self._batch = int(np.clip(1e7 / self._elements, _SMALL_BATCH, 1024))
        self._boxes, self._keys = np.vstack([0 * radius, radius]).reshape(-1, 1), np.full(1, -np.inf)
        self.stuck, self.count, self.finished = np.inf, 0, False

    @property
    def bound(self) -> float:
        """The lowest key of any box that is not settled."""
        return float(self._keys.min(initial=self.stuck))

    def refine(self, judge: Callable[[Boxes], np.ndarray], goal: Callable[[], float], least: float = -np.inf) -> float:
        """Halve the lowest boxes until all keys are above the goal, which may fall. Every key is above the result.

        `judge` gives each box's key, or NaN where it knows nothing. The search is given up if the bound is still below
        `least` after a fifth of the budget.
        """
        patience = 0.8 * self._budget.left
        while not self._budget.spent and len(self._keys) < _MOST_BOXES:
            if self._budget.left < patience and self.bound < least:
                break
            self._keep(self._keys <= min(goal(), self.stuck))
            if not len(self._keys):
                self.finished = True
                break
            centre, radius, keys = self._halves(*self._lowest())
            with np.errstate(all="ignore"):
                keys = np.fmax(keys, judge(Boxes(centre, radius, self.order)))
            self.count += len(keys)
            self._budget.charge(self._elements * len(keys) + 10 * len(self._keys), self._operations + 400)
            self.stuck = keys[(radius <= self._finest).any(0)].min(initial=self.stuck)
            wanted = keys < self.stuck
            self._boxes = np.hstack([self._boxes, np.vstack([centre, radius])[:, wanted]])
            self._keys = np.concatenate([self._keys, keys[wanted]])
        return min(float(np.nextafter(self.bound, -np.inf)), goal())

    def _keep(self, wanted: np.ndarray) -> None:
        self._boxes, self._keys = self._boxes[:, wanted], self._keys[wanted]

    def _lowest(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take out a batch. With many boxes waiting it is larger, and among equal keys the newest go first."""
        count = min(len(self._keys), max(self._batch // 2, min(len(self._keys) // 64, 2 * self._batch)))
        cut = np.partition(self._keys, count - 1)[count - 1]
        taken = self._keys < cut
        taken[np.flatnonzero(self._keys == cut)[taken.sum() - count :]] = True
        (centre, radius), keys = np.split(self._boxes[:, taken], 2), self._keys[taken]
        self._keep(~taken)
        return centre, radius, keys

    def _halves(
        self, centre: np.ndarray, radius: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Halve once, or several times if that still makes only a small batch."""
        for _ in range(int(np.clip(np.log2(_SMALL_BATCH / len(keys)), 1, 6))):
            step = radius / 2 * (np.arange(len(radius))[:, None] == (radius * self._weights).argmax(0))
            centre, radius, keys = (
                np.hstack([centre - step, centre + step]),
                np.tile(radius - step, 2),
                np.tile(keys, 2),
            )
        return centre, radius, keys


def power_of_two(least: np.ndarray) -> np.ndarray:
    """The smallest powers of two that are above these numbers."""
    return np.ldexp(1.0, np.frexp(least)[1])
