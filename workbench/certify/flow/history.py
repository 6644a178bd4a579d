"""Bounds over time for one box, gathered from the steps of its pieces onto a common grid."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_CLOCK_ERROR = 1e-9  # the relative error of a time that is a sum of rounded steps


class Steps(NamedTuple):
    """A row for each step: whose it was, when it began and ended, and the bounds on the watched quantities then."""

    name: np.ndarray
    began: np.ndarray
    ended: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def where(self, keep: np.ndarray) -> Steps:
        return Steps(*(column[keep] for column in self))

    @staticmethod
    def joined(parts: list[Steps]) -> Steps:
        return Steps(*map(np.concatenate, zip(*parts)))


class History:
    """Row k of `low` and `high` holds from k `interval` to (k + 1) `interval`, and the last row for ever after."""

    def __init__(self, watched: int, interval: float) -> None:
        self.interval = interval
        self.low = np.full((1, watched), np.inf)
        self.high = np.full((1, watched), -np.inf)

    def add(self, steps: Steps) -> None:
        """Include some steps. One that ends at infinity holds for ever."""
        first = self._row(steps.began * (1 - _CLOCK_ERROR))
        lasts = np.isinf(steps.ended)
        last = self._row(np.where(lasts, steps.began, steps.ended) * (1 + _CLOCK_ERROR))
        missing = last.max(initial=0) + 2 - len(self.low)
        if missing > 0:
            self.low = np.pad(self.low, ((0, missing), (0, 0)), "edge")
            self.high = np.pad(self.high, ((0, missing), (0, 0)), "edge")
        counts = np.where(lasts, len(self.low) - 1, last) - first + 1
        step = np.repeat(np.arange(len(counts)), counts)
        rows = first[step] + np.arange(len(step)) - np.repeat(np.cumsum(counts) - counts, counts)
        # How far through its step each row begins and ends, a little outward for the clock's error.
        edges = self.interval * (rows[:, None] + [0, 1]) * [1 - 2 * _CLOCK_ERROR, 1 + 2 * _CLOCK_ERROR]
        seconds = (steps.ended - steps.began)[step, None]
        shares = np.where(seconds > 0, (edges - steps.began[step, None]) / seconds, [0, 1]).clip(0, 1)[..., None]
        order = np.argsort(rows, kind="stable")
        distinct, starts = np.unique(rows[order], return_index=True)
        for table, ends, extreme in (
            (self.low, steps.low[step], np.minimum),
            (self.high, steps.high[step], np.maximum),
        ):
            between = extreme.reduce(ends[:, :1] * (1 - shares) + ends[:, 1:] * shares, axis=1)
            table[distinct] = extreme(table[distinct], extreme.reduceat(between[order], starts))

    def row_at(self, time: float) -> int:
        """The first row that can hold a step which reaches this time."""
        return int(self._row(np.array(time * (1 - _CLOCK_ERROR))))

    def _row(self, times: np.ndarray) -> np.ndarray:
        return np.asarray(np.floor(times / self.interval).astype(int))


def may_pass(times: np.ndarray, deadline: float) -> np.ndarray:
    """Whether the exact times may be at the deadline or past it."""
    return np.asarray(times * (1 + _CLOCK_ERROR) >= deadline)
