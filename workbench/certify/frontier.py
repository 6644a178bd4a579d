"""Branch and bound: the boxes still to be settled, each with a proved lower bound on what is being minimised."""

from collections.abc import Callable

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.program import Program

# Where an enclosure has an error that no cutting shrinks, a box this small beside its distance from rest is final.
GRAIN = 2.0**-9

_FINEST = 2.0**-34  # of the first box, so that centres and radii stay exact
_MOST_BOXES = 2_000_000  # waiting at once, which is a few hundred megabytes
_BATCHES = (192, 1024)  # boxes judged at once: fewer cost as much in numpy calls, and more fall out of the cache
_BATCH_ELEMENTS = 1e7
_QUEUE_SHARE = 64  # a batch is at least one in this many of the waiting boxes, so that sorting them stays cheap
_MOST_HALVINGS = 6  # at once, to fill a small batch
_PATIENCE = 0.2  # the share of the budget after which a search that has gained nothing is given up
_JUDGING_ELEMENTS = 60  # for each pair of variables, and
_JUDGING_OPERATIONS = 400  # for each batch: what bounding the quadrics adds to the program's own cost


class Frontier:
    """Covers the box |y_i| <= radius_i, where each radius is a power of two. Boxes are halved where they are widest.

    Args:
        radius: of the first box.
        weights: widths are compared after multiplying by these.
        program: what the judge runs, for its cost.
        budget: charged for each batch.
        thin: whether the inequalities have little margin all over. A higher order is then cheaper than more boxes.
        coarse_states: how many leading variables `GRAIN` applies to. None do by default.
    """

    def __init__(
        self,
        radius: np.ndarray,
        weights: np.ndarray,
        program: Program,
        budget: Budget,
        thin: bool = False,
        coarse_states: int = 0,
    ) -> None:
        variables = len(radius)
        self._finest = radius[:, None] * _FINEST
        self._coarse_states = coarse_states
        self._weights = weights[:, None]
        self._budget = budget
        self._order = 2 if variables > 6 else 4 if thin and 3 <= variables <= 5 else 3
        self._elements, self._operations = program.cost(self._order)
        self._elements += _JUDGING_ELEMENTS * variables**2
        self._batch = int(np.clip(_BATCH_ELEMENTS / self._elements, *_BATCHES))
        self._boxes = np.concatenate([0 * radius, radius])[:, None]
        self._keys = np.full(1, -np.inf)
        self._stuck = np.inf  # the lowest key of a box that is too small to cut
        self.finished = False

    @property
    def bound(self) -> float:
        """The lowest key of any box that is not settled."""
        return float(self._keys.min(initial=self._stuck))

    def refine(self, judge: Callable[[Boxes], np.ndarray], goal: Callable[[], float], least: float = -np.inf) -> float:
        """Halve the lowest boxes until all keys are above the goal, which may fall. Every key is above the result.

        `judge` gives each box's key, or NaN where it knows nothing. The search is given up early if the bound stays
        below `least`.
        """
        reserve = (1 - _PATIENCE) * self._budget.left
        while not self._budget.spent and len(self._keys) < _MOST_BOXES:
            if self._budget.left < reserve and self.bound < least:
                break
            self._keep(self._keys <= min(goal(), self._stuck))
            if not len(self._keys):
                self.finished = True
                break
            centre, radius, keys = self._cut(*self._take_lowest())
            with np.errstate(all="ignore"):
                keys = np.fmax(keys, judge(Boxes(centre, radius, self._order)))
            queueing = 10 * len(self._keys)
            self._budget.charge(self._elements * len(keys) + queueing, self._operations + _JUDGING_OPERATIONS)
            self._stuck = keys[self._is_final(centre, radius)].min(initial=self._stuck)
            wanted = keys < self._stuck
            self._boxes = np.hstack([self._boxes, np.vstack([centre, radius])[:, wanted]])
            self._keys = np.concatenate([self._keys, keys[wanted]])
        return min(float(np.nextafter(self.bound, -np.inf)), goal())

    def _is_final(self, centre: np.ndarray, radius: np.ndarray) -> np.ndarray:
        final = (radius <= self._finest).any(0)
        if states := self._coarse_states:
            final |= radius[:states].max(0) <= GRAIN * abs(centre[:states]).max(0)
        return np.asarray(final)

    def _keep(self, wanted: np.ndarray) -> None:
        self._boxes = self._boxes[:, wanted]
        self._keys = self._keys[wanted]

    def _take_lowest(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take out a batch. Among equal keys the newest go first, which keeps the queue short."""
        count = int(np.clip(len(self._keys) // _QUEUE_SHARE, self._batch // 2, 2 * self._batch))
        count = min(count, len(self._keys))
        cut = np.partition(self._keys, count - 1)[count - 1]
        taken = self._keys < cut
        taken[np.flatnonzero(self._keys == cut)[taken.sum() - count :]] = True
        centre, radius = np.split(self._boxes[:, taken], 2)
        keys = self._keys[taken]
        self._keep(~taken)
        return centre, radius, keys

    def _cut(
        self, centre: np.ndarray, radius: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Halve once, or several times if that still makes only a small batch."""
        for _ in range(int(np.clip(np.log2(_BATCHES[0] / len(keys)), 1, _MOST_HALVINGS))):
            centre, radius = halves(centre, radius, (radius * self._weights).argmax(0))
            keys = np.tile(keys, 2)
        return centre, radius, keys


def halves(centre: np.ndarray, radius: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each box cut across its own axis: first all the lower halves, and then the upper."""
    step = radius / 2 * (np.arange(len(radius))[:, None] == axes)
    return np.hstack([centre - step, centre + step]), np.tile(radius - step, 2)


def power_of_two(least: np.ndarray) -> np.ndarray:
    """The smallest powers of two that are above these numbers."""
    return np.ldexp(1.0, np.frexp(least)[1])
