"""Recorded runs of a real plant, in unit coordinates, with their gaps marked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.model.names import listing

_JUMP = 2  # a switch that is this many times those on either side is a jump, and no steady motion
_ROUNDING = 1e-6  # of a step
_SAMPLES = 50_000  # that stand for a long log. Some of them lie one tick apart, if a sensor is coarse enough to matter
_RECURRING = 0.1  # of the readings: a sensor with fewer repeats has ticks that are lost in its noise or its motion


def long_step(lengths: np.ndarray) -> float:
    """The length that nine in ten of these steps stay under. Gaps do not count."""
    steps = lengths[lengths > 0]
    return float(np.quantile(steps[:: 1 + len(steps) // _SAMPLES], 0.9))


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    """The samples of all runs, end to end. `inputs[k]` was held for `lengths[k]`, from sample k to the next.

    A length of zero marks the end of a run, or a gap. In discrete time every other length is 1, and delays count steps.
    A state that was not logged is NaN throughout. `notes` report the gaps, and anything else about how the data were
    read. `oversized` names the states that range far wider than the domain, as they do in a wrong unit.
    """

    sources: tuple[str, ...]
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    lengths: np.ndarray
    discrete: bool
    notes: tuple[str, ...] = ()
    oversized: tuple[str, ...] = ()

    @cached_property
    def steps(self) -> int:
        """How many usable steps there are."""
        return int(np.count_nonzero(self.lengths))

    @cached_property
    def period(self) -> float:
        """The usual length of a step."""
        return float(np.median(self.lengths[self.lengths > 0]))

    @property
    def measured(self) -> np.ndarray:
        """The indices of the states that were logged."""
        return np.flatnonzero(~np.isnan(self.states[0]))

    @cached_property
    def ticks(self) -> np.ndarray:
        """Each sensor's resolution: the least difference between its readings, or zero unless many of them recur."""
        sample = self.states[:: 1 + len(self.times) // _SAMPLES, self.measured]
        gaps = np.diff(np.sort(sample, axis=0), axis=0)
        is_coarse = ((gaps == 0).mean(0) > _RECURRING) & gaps.any(0)
        return np.where(is_coarse, gaps.min(0, where=gaps > 0, initial=np.inf), 0)

    @cached_property
    def clock(self) -> np.ndarray:
        """The time of each sample, with the gaps closed up."""
        return np.append(0, np.cumsum(self.lengths[:-1]))

    @cached_property
    def ages(self) -> np.ndarray:
        """How long before each sample its unbroken stretch began."""
        begins = np.append(True, self.lengths[:-1] == 0)
        return np.asarray(self.clock - np.maximum.accumulate(self.clock * begins))

    @property
    def switches(self) -> np.ndarray:
        """How far the inputs moved from the start of each step to its end, or zero across a gap."""
        return np.asarray(np.diff(self.inputs, axis=0) * (self.lengths[:-1, None] > 0))

    @property
    def jumps(self) -> np.ndarray:
        """Which `switches` are far larger than those of the steps on either side."""
        sizes = np.pad(abs(self.switches), ((1, 1), (0, 0)))
        return np.asarray(sizes[1:-1] > _JUMP * np.maximum(sizes[:-2], sizes[2:]))

    @cached_property
    def _impulses(self) -> tuple[np.ndarray, np.ndarray]:
        """Times on `clock`, and each input's integral up to them. The first and last inputs go on for as long again."""
        span = self.clock[-1]
        integrals = np.cumsum(self.inputs[:-1] * self.lengths[:-1, None], axis=0)
        rows = [-span * self.inputs[0], 0 * self.inputs[0], integrals, integrals[-1] + span * self.inputs[-1]]
        return np.concatenate([[-span], self.clock, [2 * span]]), np.ascontiguousarray(np.vstack(rows).T)

    def mean_inputs(self, begins: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The mean of the held inputs over each span of `clock`, or zero for a span of no length."""
        times, integrals = self._impulses
        impulses = [np.interp(begins + lengths, times, each) - np.interp(begins, times, each) for each in integrals]
        return np.asarray(np.transpose(impulses) / np.where(lengths > 0, lengths, np.inf)[:, None])

    def input_moments(self, begins: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The integral of (1/2 - s) v over the shares s of each span, for the first switch that lies within it.

        An input that comes early in a step has longer to act than its mean has. This is by how much.
        """
        rows = np.minimum(np.searchsorted(self.clock, begins, "right"), len(self.clock) - 1)
        share = np.clip((self.clock[rows] - begins) / (lengths + 1e-300), 0, 1)
        falls = self.inputs[np.maximum(rows - 1, 0)] - self.inputs[rows]
        return np.asarray(falls * (share * (1 - share) / 2)[..., None])

    def delayed(self, delay: float) -> Log:
        """With the inputs that acted, if each did so this long after its row. Steps are dropped where none is known."""
        known = (self.lengths > 0) & (self.ages >= delay - _ROUNDING * self.period)
        acting = self.mean_inputs(self.clock - delay, self.lengths)
        acting = np.where(self.lengths[:, None] > 0, acting, np.roll(acting, 1, axis=0))
        return replace(self, inputs=acting).keeping(known)

    def under_continuous_feedback(self) -> Log:
        """With each step's mean input, if the inputs jumped only at rows and moved steadily in between."""
        drift = np.pad(self.switches, ((0, 1), (0, 0)))
        drift[:-1] = np.where(self.jumps, drift[1:], drift[:-1])
        note = (
            "The inputs were taken to move steadily between rows, apart from their jumps, as the declared equations "
            "then fit far better. That is right for a controller that runs faster than the sample rate."
        )
        return replace(self, inputs=self.inputs + drift / 2, notes=(*self.notes, note))

    def keeping(self, steps: np.ndarray, note: str | None = None) -> Log:
        """With a gap in place of each step that is not marked, and without the samples that no step then touches."""
        lengths = self.lengths * steps
        rows = (lengths > 0) | (np.roll(lengths, 1) > 0)
        samples = {name: getattr(self, name)[rows] for name in ("times", "states", "inputs")}
        return replace(self, **samples, lengths=lengths[rows], notes=(*self.notes, note) if note else self.notes)

    def part(self, start: int, stop: int) -> Log:
        """The steps from sample `start` up to sample `stop`."""
        rows = slice(start, stop + 1)
        samples = {name: getattr(self, name)[rows] for name in ("times", "states", "inputs")}
        return replace(self, **samples, lengths=np.append(self.lengths[rows][:-1], 0))

    def __repr__(self) -> str:
        return f"Log({listing(self.sources)}: {len(self.times)} samples, {self.steps} steps)"
