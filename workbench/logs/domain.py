"""Bring a log to the domain: unwrap its angles, and leave out the rows that say little of the plant there."""

from dataclasses import replace

import numpy as np

from workbench.experiment.motion import motion_law
from workbench.experiment.table import Table
from workbench.logs.log import Log
from workbench.model import Plant
from workbench.numerics.boxes import spread

_TURNS = (2 * np.pi, 360.0)
_NEAR_TURN = 0.8  # of a turn: a jump this large, within values that span one turn, is a wrap
_SMOOTH = 0.05  # of a turn: what half the steps of an angle stay under, or its wraps could not be told from motion
_MARGIN = 1.05  # of the domain, for noise. Beyond it the plant may be another, as at an end stop
_LEAST_KEPT = 0.2  # of the steps: the nearest are kept in any case, so that a small domain still has data
_SAMPLES = 20  # of the domain, at all of which a model that does not repeat would hardly agree by chance
_OVERSIZED = 10  # the spread of a state, in domains, from which its unit is in doubt


def unwrapped(plant: Plant, table: Table) -> Table:
    """Undo the jumps of each state that was logged within one turn, and put it on the turn nearest to rest."""
    for x, rest in zip(plant.x, plant.unit.x_rest):
        if x.name not in table.names:
            continue
        column = table.values[:, table.names.index(x.name) - 1]
        known = ~np.isnan(column)
        span = np.ptp(column[known])
        for turn in (turn for turn in _TURNS if _NEAR_TURN * turn < span < (1 + _SMOOTH) * turn):
            moves = abs(np.diff(column[known]))
            wraps = moves[moves > turn / 2]
            if len(wraps) and np.median(wraps) > _NEAR_TURN * turn and np.median(moves) < _SMOOTH * turn:
                angle = np.unwrap(column[known], period=turn)
                column[known] = angle - turn * np.round((np.median(angle) - rest) / turn)
                note = f"{x} in {table.source} wraps around {len(wraps)} times, and was unwrapped."
                table = replace(table, notes=(*table.notes, note))
    return table


def within_domain(plant: Plant, log: Log) -> Log:
    """Without the steps outside the domain, after whole turns are taken off angles that the model repeats in."""
    unit = plant.unit
    ends = np.nan_to_num([[column.min(), column.max()] for column in log.states.T]).T
    if not log.steps or unit.reach(ends).max() <= _MARGIN:
        return log
    for k in _periodic_states(plant):
        log = _folded(plant, log, k)
    reach = unit.reach(np.nan_to_num(log.states))
    reach = np.maximum(reach, np.roll(reach, -1))
    far = (log.lengths > 0) & (reach > max(_MARGIN, np.quantile(reach[log.lengths > 0], _LEAST_KEPT)))
    if not far.any():
        return log
    spreads = np.ptp(np.quantile(log.states, [0.05, 0.95], axis=0), axis=0) / (unit.high - unit.low)
    first = log.times[far.argmax()]
    note = f"Steps outside the domain were left out: {far.sum()} of {log.steps}, from near t = {first:.9g}."
    oversized = tuple(x.name for x, size in zip(plant.x, spreads) if size > _OVERSIZED)
    return replace(log.keeping(~far, note), oversized=oversized)


def _periodic_states(plant: Plant) -> list[int]:
    """The states that the motion depends on, but only up to whole turns."""
    unit = plant.unit
    declared = plant.source or plant
    law = motion_law(declared)
    points = np.hstack([spread(unit.low, unit.high, _SAMPLES), np.ones((_SAMPLES, len(plant.u)))])

    def repeats(k: int, angle: float) -> bool:
        shift = angle / unit.scale[k] * np.eye(points.shape[1])[k]
        carried = declared.time.still(shift[: len(plant.x)])
        return bool(np.allclose(law(points + shift) - carried, law(points), rtol=1e-9, atol=1e-12))

    return [k for k in range(len(plant.x)) if repeats(k, 2 * np.pi) and not repeats(k, 1.0)]


def _folded(plant: Plant, log: Log, k: int) -> Log:
    """Samples of state k outside the domain go to the turn nearest to rest. A step from turn to turn is a gap."""
    unit = plant.unit
    turn = 2 * np.pi / unit.scale[k]
    angle = log.states[:, k]
    turns = np.where((angle < unit.low[k]) | (angle > unit.high[k]), np.round(angle / turn), 0)
    if not turns.any():
        return log
    states = log.states.copy()
    states[:, k] -= turn * turns
    note = f"The model repeats with each turn of {plant.x[k]}, so turns were taken off {np.count_nonzero(turns)} rows."
    return replace(log, states=states).keeping(turns == np.roll(turns, -1), note)
