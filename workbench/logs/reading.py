"""From tables to a Log: gaps are marked, angles unwrapped, and rows outside the domain left out."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.errors import InputError
from workbench.experiment.table import Table, read_table
from workbench.experiment.table.reader import Range
from workbench.experiment.table.sources import check_count
from workbench.logs.domain import unwrapped, within_domain
from workbench.logs.log import Log, long_step
from workbench.model import Plant
from workbench.model.names import listing

_PAUSE = 4  # a step this many times longer than nine in ten of the others is a gap
_JITTER = 0.25  # of a discrete plant's step: rows that are spaced more wrongly than this are not one step apart
_FAR_STATE = 1e6  # domains from rest, and the next in the input's own unit: a logger's mark for a fault
_FAR_INPUT = 1e20


def read_log(plant: Plant, data: Any, columns: Mapping[Any, Any] | None = None, *, every_state: bool = True) -> Log:
    """Read one run or a list of runs. Each is a file, a data frame, a dict of arrays or an array."""
    several = (isinstance(data, list | tuple) and not (data and _is_row(data[0]))) or getattr(data, "ndim", 0) == 3
    sources = list(data) if several else [data]
    if not sources:
        raise InputError("data is an empty list. Give at least one log.")
    progress.report("reading the log")
    names = [symbol.name for symbol in plant.x + plant.u]
    states = names[: len(plant.x)]
    bounds = np.array(plant.domain + plant.input_limits, float)
    rests = np.append(plant.unit.x_rest, plant.unit.u_rest)
    rows = zip(names, bounds, rests)
    ranges = {name: Range(low, high, rest) for name, (low, high), rest in rows if np.isfinite(high - low)}
    runs: list[Log] = []
    for k, source in enumerate(sources):
        label = f"data[{k}]" if several else "data"
        table = read_table(source, names, columns, label, states=states, optional=states, ranges=ranges, step=plant.dt)
        _check_states(table, states, every_state, runs)
        runs.append(_run(plant, unwrapped(plant, table)))
        check_count(sum(len(run.times) for run in runs) * (1 + len(names)), "the logs")
    return within_domain(plant, _joined(runs))


def _is_row(item: Any) -> bool:
    """Whether this is a row of a table that was given as a list, and not a run."""
    if isinstance(item, Mapping):
        return all(map(np.isscalar, item.values()))
    if isinstance(item, str | os.PathLike):
        return False
    return np.ndim(item) == 1 and not getattr(item, "dtype", np.dtype(float)).names


def _check_states(table: Table, states: list[str], every_state: bool, earlier: list[Log]) -> None:
    absent = [name for name in states if name not in table.names]
    if absent and (every_state or absent == states):
        raise InputError(
            f"{table.source}: there is no column {listing(absent)}. The columns are {listing(table.headings, 40)}. "
            f'Add it, or say which column holds it, as in --column "{absent[0]}=HEADING" or '
            f'columns={{"{absent[0]}": "HEADING"}}.'
            + " With a model, --fit needs only the measured states."
            * every_state
        )
    if earlier and [states[k] for k in earlier[0].measured] != [name for name in states if name not in absent]:
        raise InputError(f"{table.source} holds other states than {earlier[0].sources[0]}. Log the same in every run.")


def _joined(runs: list[Log]) -> Log:
    if len(runs) == 1:
        return runs[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(run, name) for run in runs]) for name in ("times", "states", "inputs", "lengths")
    }
    notes = tuple(note for run in runs for note in run.notes)
    return replace(runs[0], sources=tuple(run.sources[0] for run in runs), notes=notes, **arrays)


def _run(plant: Plant, table: Table) -> Log:
    """A row that lacks a state is no sample, but its input still counts. Any other empty cell breaks the run."""
    measured = [k for k, x in enumerate(plant.x) if x.name in table.names]
    count = len(measured)
    scattered = np.mean(np.isnan(table.values).any(1)) > 0.5
    gap_notes = _empty_cell_notes(table, scattered)
    if scattered:
        table = _on_common_rows(table, count)
    unit = plant.unit
    readings = (table.values[:, :count] - unit.x_rest[measured]) / unit.scale[measured]
    inputs = table.values[:, count:] - unit.u_rest
    for row, column in np.argwhere(np.hstack([abs(readings) > _FAR_STATE, abs(inputs) > _FAR_INPUT]))[:1]:
        raise InputError(
            f"{table.place(row, column + 1)}: {table.values[row, column]:.6g} is too far from rest to be real. "
            "Check the units, or empty the cell if it marks a fault."
        )
    samples = np.flatnonzero(~np.isnan(readings.sum(1) + table.times))
    if len(samples) < 2:
        raise InputError(f"{table.place(-1)}: the log ends with {len(samples)} complete rows. Record a longer run.")
    inputs, lengths = _steps(table.times, inputs, samples)
    pauses = _pauses(plant, table, samples, lengths)
    lengths[pauses] = 0
    if len(pauses):
        place = table.place(samples[pauses[0] + 1])
        gap_notes.append(f"Jumps in time are gaps, and were left out: {len(pauses)}, from {place}.")
    states = np.full((len(samples), len(plant.x)), np.nan)
    states[:, measured] = readings[samples] if len(samples) < len(readings) else readings
    lengths = (lengths > 0).astype(float) if plant.dt else lengths
    notes = (*table.notes, *gap_notes)
    return Log((table.source,), table.times[samples], states, inputs, lengths, bool(plant.dt), notes)


def _empty_cell_notes(table: Table, scattered: bool) -> list[str]:
    if scattered:
        return [
            f"The signals in {table.source} have rows of their own. Each input was held until its next value, and the "
            "states were interpolated to the times of the one with the fewest."
        ]
    cells = table.empty_cells()
    return [
        f"Empty cells are gaps, and were not filled in: {len(cells)}, from {table.place(*cell)}." for cell in cells[:1]
    ]


def _on_common_rows(table: Table, count: int) -> Table:
    """Fill in a table whose signals, of which the first `count` are states, were each written when they arrived."""
    values = table.values.copy()
    present = ~np.isnan(values + table.times[:, None])
    common = present[:, np.argmin(present[:, :count].sum(0))]
    for k, (column, own) in enumerate(zip(values.T, present.T)):
        if k < count:
            column[common] = np.interp(table.times[common], table.times[own], column[own], np.nan, np.nan)
        else:
            column[:] = column[np.maximum.accumulate(np.where(own, np.arange(len(own)), 0))]
    return replace(table, values=values)


def _steps(times: np.ndarray, inputs: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean input and the time from each of these rows to the next, which is zero where the input is not known."""
    lengths = np.append(np.diff(times), np.nan)
    missing = np.flatnonzero(np.isnan(inputs.sum(1)))
    lengths[missing] = np.nan
    inputs[missing] = np.nan_to_num(inputs[missing - 1])  # it acts for no time, and only ends the step before
    if len(samples) == len(times):
        return np.ascontiguousarray(inputs), np.nan_to_num(lengths)
    spans = np.add.reduceat(lengths, samples)
    means = np.add.reduceat(inputs * lengths[:, None], samples) / spans[:, None]
    return np.where(np.isnan(means), inputs[samples], means), np.nan_to_num(spans)


def _pauses(plant: Plant, table: Table, samples: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The steps that are jumps in time, across which the input is not known."""
    timed = lengths[lengths > 0]
    if not len(timed):
        return np.zeros(0, int)
    if not plant.dt:
        return np.flatnonzero(lengths > _PAUSE * long_step(timed))
    wrong = np.flatnonzero((lengths > 0) & (abs(lengths / plant.dt - 1) > _JITTER))
    if len(wrong) > len(timed) / 2:
        raise InputError(
            f"{table.place(samples[wrong[0] + 1])}: the rows are about {np.median(timed):.6g} s apart, and dt is "
            f"{plant.dt:g}. Log every step, with the time in seconds."
        )
    return wrong
