"""A log cut into pieces, each with overlapping triangular windows.

An equation that holds over every step also holds for any weighted sum of steps. Under a weight that rises and falls
slowly, the noise of neighbouring samples all but cancels, where a plain window keeps the noise of both its ends.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sparse

from workbench.learn.windows import Windows
from workbench.logs.log import Log

GAUSS = (0.5 - 12**-0.5, 0.5 + 12**-0.5)
_PIECE_STEPS = 8192
_SURVEYED_STEPS = 50_000

Rates = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Piece:
    """`hats[i, k]` is the weight of step k in window i. Integrals sample each step at `shares` of its length.

    `rates` estimates z' from z and v. It only bends the path between two samples, for a more accurate integral.
    `lead` is how far a step's mean input lies toward the next row's: 0 if it is held, and 1/2 if it moves steadily.
    """

    log: Log
    hats: sparse.csr_array
    shares: tuple[float, ...] = GAUSS
    rates: Rates | None = None
    lead: float = 0.0

    def inputs(self, share: float = 0.5) -> np.ndarray:
        """The inputs at this share of each step."""
        toward = self.lead + min(self.lead, 1 - self.lead) * (2 * share - 1)
        return self.log.inputs[:-1] + toward * self.log.switches if toward else self.log.inputs[:-1]

    @cached_property
    def change(self) -> sparse.csr_array:
        """From values at the samples to each window's weighted change."""
        hats, shape = self.hats, (self.hats.shape[0], len(self.log.states))
        starts, ends = (sparse.csr_array((hats.data, hats.indices + k, hats.indptr), shape) for k in (0, 1))
        return ends - starts

    @cached_property
    def weights(self) -> np.ndarray:
        """A column of factors that make the windows' changes equally noisy."""
        return np.asarray(self.change.power(2).sum(1)[:, None] ** -0.5)

    def points(self) -> np.ndarray:
        """The states at each of the `shares` of every step, or at the steps' starts in discrete time."""
        first, last = self.log.states[:-1], self.log.states[1:]
        if self.log.discrete:
            return first
        moves = last - first
        if self.rates:
            turn = self.rates(last, self.inputs(1)) - self.rates(first, self.inputs(0))
            first = first - turn * (self.log.lengths[:-1, None] / 12)
        return np.vstack([first + share * moves for share in self.shares])

    def windows(self) -> Windows:
        """The integrals over `points`. Changes come from the samples, by `change`."""
        hats, lengths, states = self.hats, self.log.lengths[:-1], self.points()
        shares = self.shares[:1] if self.log.discrete else self.shares
        parts = len(shares)
        weights = np.repeat(hats.data * lengths[hats.indices] / parts, parts)
        points = (hats.indices[:, None] + len(lengths) * np.arange(parts)).ravel()
        integral = sparse.csr_array((weights, points, parts * hats.indptr), (hats.shape[0], len(states)))
        return Windows(
            states, np.vstack([self.inputs(share) for share in shares]), integral, sparse.csr_array(integral.shape)
        )

    def moved(self, states: np.ndarray, inputs: np.ndarray | float = 0.0) -> "Piece":
        """The same piece with these amounts added to what was recorded."""
        return replace(self, log=replace(self.log, states=self.log.states + states, inputs=self.log.inputs + inputs))


def cut(log: Log, width: int) -> list[Piece]:
    """Pieces of about equal length, whose windows peak `width` steps apart."""
    last = len(log.states) - 1
    edges = np.linspace(0, last, 1 + max(1, round(last / max(_PIECE_STEPS, 100 * width)))).astype(int)
    parts = (log.part(start, stop) for start, stop in pairwise(edges))
    return [Piece(part, _hats(part.lengths[:-1] > 0, width)) for part in parts if part.steps]


def _hats(usable: np.ndarray, width: int) -> sparse.csr_array:
    """Each unbroken stretch of steps has windows of its own, with a half window at each end."""
    steps = np.flatnonzero(usable)
    starts = np.flatnonzero(np.diff(steps, prepend=-2) > 1)
    sizes = np.diff(starts, append=len(steps))
    spans = np.ceil((sizes - 1) / width).astype(int)
    stretch = np.repeat(np.arange(len(starts)), sizes)
    whole, part = np.divmod(
        (np.arange(len(steps)) - starts[stretch]) * spans[stretch], np.maximum(sizes - 1, 1)[stretch]
    )
    rows, rising = whole + (np.cumsum(spans + 1) - spans - 1)[stretch], part / np.maximum(sizes - 1, 1)[stretch]
    places = np.concatenate([rows, rows[part > 0] + 1]), np.concatenate([steps, steps[part > 0]])
    return sparse.csr_array((np.append(1 - rising, rising[part > 0]), places), (int((spans + 1).sum()), len(usable)))


def liveliest(pieces: list[Piece]) -> list[Piece]:
    """Enough of the pieces to survey a long log, taking those where the inputs move most."""
    count = int(np.ceil(_SURVEYED_STEPS * len(pieces) / sum(piece.log.steps for piece in pieces)))
    if count >= len(pieces):
        return pieces
    motion = np.array([piece.log.inputs.std(0) for piece in pieces])
    ranks = np.argsort(np.argsort(-motion, axis=0), axis=0).min(1)
    return [pieces[k] for k in np.sort(np.argsort(ranks, kind="stable")[:count])]


def window_width(log: Log, windows: int) -> int:
    """The steps in which the quickest state moves by about its spread, but few enough to leave `windows`."""
    most, rows = max(1, log.steps // windows), np.arange(0, len(log.states), 1 + len(log.states) // 20_000)
    spread = log.states[rows].var(0) + 1e-300

    def moved(lag: int) -> np.ndarray:
        later = np.minimum(rows + lag, len(log.states) - 1)
        return np.asarray(np.mean((log.states[later] - log.states[rows]) ** 2, axis=0) / spread)

    noise = np.clip(2 * moved(1) - moved(2), 0, 0.15)  # what does not grow with the lag
    lags = np.unique(np.geomspace(1, most, 40).round().astype(int))
    return int(next((lag for lag in lags if (moved(lag) - noise).max() > 0.35), most))
