"""A log cut into segments, each with overlapping triangular windows.

An equation that holds over every step also holds for any weighted sum of steps. Under a weight that rises and falls
slowly, the noise of neighbouring samples all but cancels, where a plain window keeps the noise of both its ends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse

from workbench.logs.log import Log

GAUSS = (0.5 - 12**-0.5, 0.5 + 12**-0.5)
MIDPOINT = (0.5,)
_SEGMENT_STEPS = 8192  # a segment's tables then stay in the processor's cache
_SEGMENT_WINDOWS = 100  # at least, as its two ends have only half a window each
_SAMPLE_STEPS = 50_000  # enough to choose a model and a basis on
_WIDTH_ROWS = 20_000  # and to choose a width on
_WIDTHS = 40  # that are tried, about a fifth apart in a long log
_MOVED = 0.35  # of a state's variance: the mean square change that makes a window telling
_MOST_NOISE = 0.15  # of a state's variance: more than this in its change from row to row is taken for motion

Rates = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Quadrature(NamedTuple):
    """`integral @ f(states, inputs)` integrates f under each window."""

    states: np.ndarray
    inputs: np.ndarray
    integral: sparse.csr_array


class _Windows(NamedTuple):
    triangles: sparse.csr_array
    change: sparse.csr_array
    weights: np.ndarray
    columns: dict[int, np.ndarray]  # of a quadrature's matrix, by the number of its nodes


@dataclass(frozen=True, eq=False)
class Segment:
    """The part of a log from sample `start`.

    Attributes:
        nodes: the shares of each step at which integrals sample it.
        rates: an estimate of z' from z and v. It only bends the path between two samples, for a more accurate integral.
        lead: how far a step's mean input lies toward the next row's: 0 if it is held, and 1/2 if it moves steadily.
    """

    log: Log
    start: int
    windows: _Windows
    nodes: tuple[float, ...] = GAUSS
    rates: Rates | None = None
    lead: float = 0.0

    def inputs(self, share: float = 0.5) -> np.ndarray:
        """The inputs at this share of each step."""
        toward = self.lead + min(self.lead, 1 - self.lead) * (2 * share - 1)
        return self.log.inputs[:-1] + toward * self.log.switches if toward else self.log.inputs[:-1]

    @property
    def triangles(self) -> sparse.csr_array:
        """The weight of each step in each window."""
        return self.windows.triangles

    @property
    def change(self) -> sparse.csr_array:
        """From values at the samples to each window's weighted change."""
        return self.windows.change

    @property
    def weights(self) -> np.ndarray:
        """A column of factors that make the windows' changes equally noisy."""
        return self.windows.weights

    def points(self) -> np.ndarray:
        """The states at each of the `nodes` of every step, or at the steps' starts in discrete time."""
        first = self.log.states[:-1]
        last = self.log.states[1:]
        if self.log.discrete:
            return first
        moves = last - first
        if self.rates:  # on average a path lies h^2 z'' / 12 below its chord
            turn = self.rates(last, self.inputs(1)) - self.rates(first, self.inputs(0))
            first = first - turn * (self.log.lengths[:-1, None] / 12)
        return np.vstack([first + share * moves for share in self.nodes])

    def quadrature(self) -> Quadrature:
        """The integrals over `points`. Changes come from the samples, by `change`."""
        triangles = self.triangles
        lengths = self.log.lengths[:-1]
        nodes = self.nodes[:1] if self.log.discrete else self.nodes
        count = len(nodes)
        weights = np.repeat(triangles.data * (lengths / count).take(triangles.indices), count)
        shape = (triangles.shape[0], count * len(lengths))
        integral = sparse.csr_array((weights, self.windows.columns[count], count * triangles.indptr), shape)
        return Quadrature(self.points(), np.vstack([self.inputs(share) for share in nodes]), integral)

    def shifted(self, states: np.ndarray, inputs: np.ndarray | float = 0.0) -> Segment:
        """The same segment with these amounts added to what was recorded."""
        return replace(self, log=replace(self.log, states=self.log.states + states, inputs=self.log.inputs + inputs))


@dataclass(frozen=True)
class Balance:
    """Each window's change of z, and its integrals of some functions, weighted so that their noise is alike."""

    change: np.ndarray
    integrals: np.ndarray

    @classmethod
    def of(cls, segments: Sequence[Segment], functions: Rates) -> Balance:
        """Over all the windows of these segments."""
        changes = []
        integrals = []
        for segment in segments:
            states, inputs, integral = segment.quadrature()
            changes.append(segment.weights * (segment.change @ segment.log.states))
            integrals.append(segment.weights * (integral @ functions(states, inputs)))
        return cls(np.vstack(changes), np.vstack(integrals))

    @property
    def residual(self) -> np.ndarray:
        """What is left of each change, where the functions are a model's rates."""
        return self.change - self.integrals


def count_windows(segments: Sequence[Segment]) -> int:
    """How many windows they have in all."""
    return sum(segment.triangles.shape[0] for segment in segments)


def cut(log: Log, width: int) -> list[Segment]:
    """Segments of about equal length, whose windows peak `width` steps apart."""
    last = len(log.states) - 1
    count = max(1, round(last / max(_SEGMENT_STEPS, _SEGMENT_WINDOWS * width)))
    parts = {start: log.part(start, stop) for start, stop in pairwise(np.linspace(0, last, 1 + count).astype(int))}
    masks = {start: (part.lengths[:-1] > 0).tobytes() for start, part in parts.items() if part.steps}
    return [Segment(parts[start], start, _windows(mask, width)) for start, mask in masks.items()]


@lru_cache(maxsize=8)
def _windows(usable: bytes, width: int) -> _Windows:
    """For a mask of steps. Most segments of a long log have no gap, and so share theirs."""
    triangles = _triangles(np.frombuffer(usable, bool), width)
    shape = (triangles.shape[0], len(usable) + 1)
    starts, ends = (sparse.csr_array((triangles.data, triangles.indices + k, triangles.indptr), shape) for k in (0, 1))
    change = ends - starts
    columns = {
        len(nodes): np.column_stack([triangles.indices + k * len(usable) for k in range(len(nodes))]).ravel()
        for nodes in (MIDPOINT, GAUSS)
    }
    return _Windows(triangles, change, change.power(2).sum(1)[:, None] ** -0.5, columns)


def _triangles(usable: np.ndarray, width: int) -> sparse.csr_array:
    """Each unbroken stretch of steps has windows of its own, with a half window at each end."""
    steps = np.flatnonzero(usable)
    starts = np.flatnonzero(np.diff(steps, prepend=-2) > 1)
    sizes = np.diff(starts, append=len(steps))
    spans = np.ceil((sizes - 1) / width).astype(int)  # from one peak to the next, in each stretch
    stretch = np.repeat(np.arange(len(starts)), sizes)
    extents = np.maximum(sizes - 1, 1)[stretch]
    peak, past = np.divmod((np.arange(len(steps)) - starts[stretch]) * spans[stretch], extents)
    rows = peak + (np.cumsum(spans + 1) - spans - 1)[stretch]
    rising = past / extents
    between = past > 0
    places = np.concatenate([rows, rows[between] + 1]), np.concatenate([steps, steps[between]])
    return sparse.csr_array((np.append(1 - rising, rising[between]), places), (int((spans + 1).sum()), len(usable)))


def most_excited(segments: list[Segment], steps: int = _SAMPLE_STEPS) -> list[Segment]:
    """Segments with about this many steps in all, taking those where the inputs move most."""
    count = int(np.ceil(steps * len(segments) / sum(segment.log.steps for segment in segments)))
    if count >= len(segments):
        return segments
    return [segments[k] for k in largest(np.array([segment.log.inputs.std(0) for segment in segments]), count)]


def largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The rising indices of `count` rows, taking in turn the largest that is left in each column."""
    ranks = np.argsort(np.argsort(-sizes, axis=0), axis=0).min(1)
    return np.sort(np.argsort(ranks, kind="stable")[:count])


def window_width(log: Log, windows: int) -> int:
    """The steps in which the quickest state moves by about its spread, but few enough to leave `windows`."""
    most = max(1, log.steps // windows)
    rows = np.arange(0, len(log.states), 1 + len(log.states) // _WIDTH_ROWS)
    states = log.states if len(log.measured) == log.states.shape[1] else log.states[:, log.measured]
    earlier = states[rows]
    spread = earlier.var(0) + 1e-300

    def moved(lag: int) -> np.ndarray:
        moves = states.take(rows + lag, axis=0, mode="clip") - earlier
        return np.asarray(np.einsum("rs,rs->s", moves, moves) / len(rows) / spread)

    noise = np.clip(2 * moved(1) - moved(2), 0, _MOST_NOISE)  # what does not grow with the lag
    lags = np.unique(np.geomspace(1, most, _WIDTHS).round().astype(int))
    return int(next((lag for lag in lags if (moved(lag) - noise).max() > _MOVED), most))
