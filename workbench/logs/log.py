"""Recorded runs of a real plant, in unit coordinates, with their gaps marked."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.errors import InputError
from workbench.experiment.table import Table, read_table
from workbench.logs.glitches import wild_steps
from workbench.model import Plant
from workbench.model.limits import check_size
from workbench.model.names import listing

MAX_LOG_VALUES = 100_000_000
_PAUSE = 4  # a step this many times longer than nine in ten of the others is a gap
_FAR_STATE, _FAR_INPUT = 1e6, 1e20  # the first in units of the domain


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    """The samples of all runs, end to end. `inputs[k]` was held for `lengths[k]`, from sample k to the next.

    A length of zero marks the end of a run, or a gap. In discrete time every other length is 1.
    `notes` report the gaps, and anything else about how the data were read.
    """

    sources: tuple[str, ...]
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    lengths: np.ndarray
    discrete: bool
    notes: tuple[str, ...] = ()

    @property
    def steps(self) -> int:
        """How many usable steps there are."""
        return int(np.count_nonzero(self.lengths))

    @property
    def switches(self) -> np.ndarray:
        """How far the inputs moved from the start of each step to its end, or zero across a gap."""
        return np.asarray(np.diff(self.inputs, axis=0) * (self.lengths[:-1, None] > 0))

    @property
    def jumps(self) -> np.ndarray:
        """Which `switches` are far larger than those of the steps on either side."""
        sizes = np.pad(abs(self.switches), ((1, 1), (0, 0)))
        return np.asarray(sizes[1:-1] > 2 * np.maximum(sizes[:-2], sizes[2:]))

    def under_continuous_feedback(self) -> "Log":
        """With each step's mean input, if the inputs jumped only at rows and moved steadily in between."""
        drift = np.pad(self.switches, ((0, 1), (0, 0)))
        drift[:-1] = np.where(self.jumps, drift[1:], drift[:-1])
        note = (
            "The inputs were taken to move steadily between rows, apart from their jumps, as only then does the "
            "declared model explain the log. That is right for a controller that runs faster than the sample rate."
        )
        return replace(self, inputs=self.inputs + drift / 2, notes=(*self.notes, note))

    def part(self, start: int, stop: int) -> "Log":
        """The steps from sample `start` up to sample `stop`."""
        rows = slice(start, stop + 1)
        lengths = np.append(self.lengths[rows][:-1], 0)
        return replace(
            self, times=self.times[rows], states=self.states[rows], inputs=self.inputs[rows], lengths=lengths
        )

    def __repr__(self) -> str:
        return f"Log({listing(self.sources)}: {len(self.times)} samples, {self.steps} steps)"


def read_log(plant: Plant, data: Any, columns: Mapping[Any, str] | None = None) -> Log:
    """Read one run or a list of runs. Each is a CSV file, a data frame, a dict of arrays or an array."""
    several = (isinstance(data, list | tuple) and not (data and _is_row(data[0]))) or getattr(data, "ndim", 0) == 3
    sources = list(data) if several else [data]
    if not sources:
        raise InputError("data is an empty list. Give at least one log.")
    progress.report("reading the log")
    names = [symbol.name for symbol in plant.x + plant.u]
    labels = [f"data[{k}]" if several else "data" for k in range(len(sources))]
    runs = [
        _run(plant, read_table(source, names, columns, label, states=names[: len(plant.x)]))
        for source, label in zip(sources, labels)
    ]
    check_size(sum(len(run.times) for run in runs) * len(names), MAX_LOG_VALUES, "numbers in the log", "Use a part.")
    log = runs[0]
    if len(runs) > 1:
        parts = zip(*((run.times, run.states, run.inputs, run.lengths) for run in runs))
        times, states, inputs, lengths = map(np.concatenate, parts)
        notes = tuple(note for run in runs for note in run.notes)
        log = Log(tuple(run.sources[0] for run in runs), times, states, inputs, lengths, bool(plant.dt), notes)
    return _without_glitches(log, np.cumsum([len(run.times) for run in runs]))


def _without_glitches(log: Log, ends: np.ndarray) -> Log:
    """Each glitch becomes a gap. `ends` are the numbers of samples up to the end of each run."""
    wild = wild_steps(log.states, log.inputs, log.lengths, log.discrete)
    if not len(wild):
        return log
    lengths, count = log.lengths.copy(), 1 + int(np.sum(np.diff(wild) > 1))
    lengths[wild] = 0
    kept, first = (lengths > 0) | (np.roll(lengths, 1) > 0), wild[0] + 1
    note = (
        f"Wild samples, such as a logger's glitches, were left out: {len(wild)} steps in {count} "
        f"place{'s' * (count > 1)}, from {log.sources[np.searchsorted(ends, wild[0], 'right')]} near "
        f"t = {log.times[first]:.9g}."
    )
    samples = {name: getattr(log, name)[kept] for name in ("times", "states", "inputs")}
    return replace(log, **samples, lengths=lengths[kept], notes=(*log.notes, note))


def _is_row(item: Any) -> bool:
    """Whether this is a row of a table that was given as a list, and not a run."""
    if isinstance(item, Mapping):
        return all(map(np.isscalar, item.values()))
    return (
        not isinstance(item, str | os.PathLike)
        and np.ndim(item) == 1
        and not getattr(item, "dtype", np.dtype(float)).names
    )


def _run(plant: Plant, table: Table) -> Log:
    """A row that lacks a state is no sample, but its input still counts. Any other empty cell breaks the run."""
    unit, n = plant.unit, len(plant.x)
    states, inputs = unit.points(table.values[:, :n]), table.values[:, n:] - unit.u_rest
    for row, column in np.argwhere(np.hstack([abs(states) > _FAR_STATE, abs(inputs) > _FAR_INPUT]))[:1]:
        raise InputError(
            f"{table.place(row, column + 1)}: {table.values[row, column]:.6g} is too far from rest to be real. "
            "Check the units, or empty the cell if it marks a fault."
        )
    held = np.append(np.diff(table.times), np.nan)
    pauses = _pauses(plant, table, held)
    known = ~(pauses | np.isnan(held + inputs.sum(1)))
    held, missing = np.where(known, held, 0), np.flatnonzero(np.isnan(inputs.sum(1)))
    inputs[missing] = np.nan_to_num(inputs[missing - 1])  # held for no time, and only ends the step before
    kept = np.flatnonzero(~np.isnan(states.sum(1) + table.times))
    if len(kept) < 2:
        raise InputError(f"{table.place(-1)}: the log ends with {len(kept)} complete rows. Record a longer run.")
    if len(kept) < len(held):
        spans, counts = np.add.reduceat(held, kept), np.diff(kept, append=len(held) + _PAUSE)
        means = np.add.reduceat(inputs * held[:, None], kept) / np.where(spans > 0, spans, 1)[:, None]
        inputs = np.where(spans[:, None] > 0, means, inputs[kept])
        held = spans * (np.logical_and.reduceat(known, kept) & (counts <= (1 if plant.dt else _PAUSE)))
        states = states[kept]
    lengths = (held > 0).astype(float) if plant.dt else held
    notes = (*table.notes, *_gap_notes(table, np.flatnonzero(pauses)))
    states, inputs = np.ascontiguousarray(states), np.ascontiguousarray(inputs)
    return Log((table.source,), table.times[kept], states, inputs, lengths, bool(plant.dt), notes)


def _pauses(plant: Plant, table: Table, held: np.ndarray) -> np.ndarray:
    """Which rows are followed by a jump in time, across which the input is not known."""
    timed = held[~np.isnan(held)]
    if not len(timed):
        return np.zeros(len(held), bool)
    if not plant.dt:
        return np.asarray(held > _PAUSE * np.quantile(timed[:: 1 + len(timed) // 50_000], 0.9))
    off = abs(held / plant.dt - 1) > 0.25
    if off.sum() > len(timed) / 2:
        raise InputError(
            f"{table.place(off.argmax() + 1)}: the rows are about {np.median(timed):.6g} s apart, and dt is "
            f"{plant.dt:g}. Log every step, with the time in seconds."
        )
    return off


def _gap_notes(table: Table, pauses: np.ndarray) -> Sequence[str]:
    notes = []
    if len(cells := table.empty_cells()):
        notes.append(f"Empty cells are gaps, and were not filled in: {len(cells)}, from {table.place(*cells[0])}.")
    if len(pauses):
        notes.append(f"Jumps in time are gaps, and were left out: {len(pauses)}, from {table.place(pauses[0] + 1)}.")
    return notes
