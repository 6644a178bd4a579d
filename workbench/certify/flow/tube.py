"""Bounds over a finite time on every run from a box, with or without a probing signal."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.certify.budget import OUT_OF_WORK, Budget
from workbench.certify.flow.boxes import in_unit, ranges_of
from workbench.certify.flow.follow import Follower, Goal, Outcome
from workbench.certify.flow.history import History
from workbench.certify.flow.pieces import Fate, Starts
from workbench.certify.flow.results import Ranges, Tube
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.system import System, system_of
from workbench.errors import InputError
from workbench.experiment.signal import Signal
from workbench.model import ClosedLoop
from workbench.model.limits import check_size
from workbench.model.requirements import Box

_DEFAULT_SECONDS = 60.0
_ROWS = 400  # of the bounds over time, at most
_USELESS_ROUNDING = 1e-2  # of a state's or an input's scale
_MOST_CYCLES = 1_000_000


def prove_tube(
    loop: ClosedLoop,
    starts: Box,
    duration: float,
    signal: Signal | None = None,
    time_budget: float | None = None,
    slack: np.ndarray | None = None,
) -> Tube:
    """Bound the runs from a box until `duration`, and prove that they stay in the domain.

    A signal must be piecewise constant. It is added to the policy, and the sum is proved to stay within the
    input limits. With `slack`, so is any function of time that is within that much of the signal, input by input.
    It is one row, or a row for each of the signal's levels.
    """
    if signal and not signal.is_held:
        raise InputError("A tube takes only a piecewise constant signal, such as Signal.held makes. Sample this one.")
    budget = Budget.of(time_budget, _DEFAULT_SECONDS)
    system = system_of(loop, signal is not None)
    middle, half = in_unit(loop.plant, starts)
    stepper = Stepper(system, np.flatnonzero(half), duration)
    free = np.full(len(system.watched), np.inf)
    durations, instants = _cycles(system, duration, signal)
    levels = np.hstack([signal(instants), _slacks(signal, slack, instants)]) if signal else None
    goal = Goal(free, durations=durations, levels=levels)
    follower = Follower(stepper, [Starts(middle, half, free)], goal, interval=duration / _ROWS)
    (outcome,) = follower.run(budget)
    ranges = ranges_of(loop.plant, starts)
    if outcome.is_proved:
        tube = tube_of(loop, system, ranges, outcome.history, math.ceil(duration / outcome.history.interval - 1e-9))
        return replace(tube, times=np.append(tube.times[:-1], duration))
    nothing = np.zeros((0, len(middle)))
    return Tube(loop, ranges, np.zeros(0), nothing, nothing, nothing, nothing, shortfall(loop, system, outcome))


def _cycles(system: System, duration: float, signal: Signal | None) -> tuple[np.ndarray, np.ndarray]:
    """The length of each cycle, and a time at which to read the signal's level for it."""
    if math.isfinite(system.period):
        check_size(math.ceil(duration / system.period), _MOST_CYCLES, "periods in the tube", "Shorten the duration.")
        times = system.period * np.arange(math.floor(duration / system.period * (1 + 1e-9)) + 1)
        return np.full(len(times), system.period), times + 1e-6 * system.period  # as in Signal.at_steps
    edges = np.union1d([0.0, duration], signal.breaks(0.0, duration) if signal else [])
    return np.diff(edges), (edges[:-1] + edges[1:]) / 2


def _slacks(signal: Signal, slack: np.ndarray | None, middles: np.ndarray) -> np.ndarray:
    """The slack at times that lie inside the signal's levels."""
    if slack is None or np.ndim(slack) < 2:
        return np.zeros((len(middles), len(signal.formulas))) + (0.0 if slack is None else slack)
    return Signal.held(signal.switches, slack, signal.period).level(middles)


def tube_of(loop: ClosedLoop, system: System, starts: Ranges, history: History, rows: int) -> Tube:
    """The first rows of a history, in the user's units."""
    unit = loop.plant.unit
    count = len(unit.scale)
    low = history.low[:rows]
    high = history.high[:rows]
    # The resting state and the sum are rounded.
    margin = 2.0**-50 * (abs(unit.x_rest) + unit.scale)
    states = unit.states(low[:, :count]) - margin, unit.states(high[:, :count]) + margin
    times = history.interval * np.arange(rows + 1)
    return Tube(loop, starts, times, *states, low[:, system.inputs], high[:, system.inputs])


def shortfall(loop: ClosedLoop, system: System, outcome: Outcome) -> str:
    """Why a box was not proved."""
    plant = loop.plant
    names = dict(enumerate(plant.x)) | dict(zip(system.deviations, plant.x)) | dict(zip(system.inputs, plant.u))
    name = names.get(outcome.failed_row, "the controller's memory")
    limits = "its limits" if outcome.failed_row in system.inputs else "the domain"
    if outcome.failed_row not in names:
        limits = "the range in which the code's rounding is bounded"
    causes = {
        Fate.LEFT_DOMAIN: f"the bounds on {name} passed {limits} at {outcome.failed_at:.3g} s",
        Fate.UNBOUNDED: f"the equations could not be bounded after {outcome.failed_at:.3g} s",
        Fate.INACCURATE: f"the band in which {name} was proved to settle is wider than it may be",
        Fate.LATE: f"the bounds on {name} were wider than its accuracy at {outcome.failed_at:.3g} s",
    }
    cause = causes[outcome.failure] if outcome.failure else "the runs were not followed to their end"
    if np.max(system.cycle[0].error) > _USELESS_ROUNDING:
        return f"The code's rounding has no useful bound, as when its policy jumps, and {cause}. Smooth the policy."
    if outcome.is_given_up:
        return f"Even for a very small piece of the starts, {cause}."
    done = math.floor(100 * outcome.proved_share)
    return f"{done} in 100 of the starts were proved. For the rest, {cause}. {OUT_OF_WORK}"
