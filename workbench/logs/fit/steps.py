"""Chosen samples of a log, laid out in lanes that a filter runs along side by side."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from workbench.logs.log import Log

_LANE_ROWS = 500  # at least, since the filter starts afresh in each lane and loses a little by it
_MOST_LANES = 16  # two of the widest vectors
_NUDGE = 1e-3  # of a step, for the slopes in the delay


@dataclass(frozen=True, eq=False)
class Steps:
    """Arrays of shape (lanes, steps). A long step of the log is cut into several, of which the first has its reading.

    Attributes:
        samples: the log's sample that each step follows.
        restart: whether the filter starts afresh there, and `seen` is whether it may use the reading.
        begins, lengths: the step on the log's clock, and `exposure` is how long disturbances act in it.
        dither: simulated noise on the readings.
    """

    log: Log
    samples: np.ndarray
    restart: np.ndarray
    seen: np.ndarray
    begins: np.ndarray
    lengths: np.ndarray
    exposure: np.ndarray
    dither: np.ndarray | float = 0.0
    _tables: dict[float, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, log: Log, chosen: np.ndarray, substeps: int) -> Steps:
        """From a mask over the samples."""
        samples: np.ndarray = np.flatnonzero(chosen)
        lanes = int(np.clip(len(samples) // _LANE_ROWS, 1, _MOST_LANES))
        size = -(-len(samples) // lanes)
        real = (np.arange(lanes * size) < len(samples)).reshape(lanes, size)
        samples = np.pad(samples, (0, lanes * size - len(samples)), "edge").reshape(lanes, size)
        restart = (np.diff(samples, prepend=-2) != 1) | (log.lengths[samples - 1] == 0)
        restart[:, 0] = True
        samples, restart, real = (np.repeat(each, substeps, axis=1) for each in (samples, restart, real))
        part = np.arange(samples.shape[1]) % substeps
        lengths = log.lengths[samples] / substeps
        begins = log.clock[samples] + part * lengths
        return cls(log, samples, restart & (part == 0), real & (part == 0), begins, lengths, lengths)

    @cached_property
    def readings(self) -> np.ndarray:
        """Of shape (lanes, steps, sensors)."""
        return np.asarray(self.log.states[self.samples[..., None], self.log.measured] + self.dither)

    @property
    def ages(self) -> np.ndarray:
        """The log's rows since the last restart."""
        return np.asarray(self.samples - np.maximum.accumulate(self.samples * self.restart, axis=1))

    def inputs(self, delay: float) -> np.ndarray:
        """The mean of those that act in each step."""
        return self.table(delay)[..., -self.log.inputs.shape[1] :]

    def _acting(self, delay: float) -> np.ndarray:
        """The inputs' moments in each step, and then their means."""
        begins = self.begins - delay
        means = self.log.mean_inputs(begins.ravel(), self.lengths.ravel()).reshape(*begins.shape, -1)
        return np.dstack([self.log.input_moments(begins, self.lengths), means])

    def input_slopes(self, delay: float) -> np.ndarray:
        """The slopes of those as the delay grows."""
        nudge = _NUDGE * self.log.period
        later = self._acting(delay + nudge)
        return np.asarray((later - self.table(delay)[..., -later.shape[-1] :]) / nudge)

    @cached_property
    def _undelayed(self) -> np.ndarray:
        return np.dstack([self.restart, self.seen, self.lengths, self.exposure, self.readings])

    def table(self, delay: float) -> np.ndarray:
        """All that the filter needs of each step. The last is kept, as most runs differ only in other things."""
        if delay not in self._tables:
            self._tables.clear()
            self._tables[delay] = np.dstack([self._undelayed, self._acting(delay)])
        return self._tables[delay]

    def blinded(self, blind: np.ndarray) -> Steps:
        """Where `blind`, the filter gets no reading and expects no disturbance, so it only simulates."""
        return replace(self, seen=self.seen & ~blind, exposure=self.exposure * ~blind)
