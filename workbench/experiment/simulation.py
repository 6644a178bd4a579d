"""Simulate a plant from a batch of starts, in the user's own units."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from workbench.codegen import Law, Status
from workbench.errors import InputError, positive
from workbench.experiment.arrays import finite, read_states
from workbench.experiment.laws import policy_law
from workbench.experiment.rig import ESCAPE, TOLERANCE, Rig
from workbench.experiment.signal import Signal
from workbench.model import Plant
from workbench.model.limits import check_size
from workbench.model.names import listing

MAX_VALUES = 500_000_000
_T = TypeVar("_T")
_STATUS_NAMES = np.array([status.name.lower() for status in Status])


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """Trajectories from a batch of starts.

    Attributes:
        times: the output times.
        states: of shape (starts, times, states). They are NaN after a run's `stop_time`.
        status: for each start, `ok`, `escaped`, `nan` (the equations have no value there) or `stalled` (the steps
            became too short to finish, as on a sliding mode).
        stop_time: how far each run got.
    """

    plant: Plant
    times: np.ndarray
    states: np.ndarray
    status: np.ndarray
    stop_time: np.ndarray
    _policy: Law
    _signal: Signal

    @cached_property
    def inputs(self) -> np.ndarray:
        """What the actuators applied, of shape (starts, times, inputs)."""
        unit = self.plant.unit
        asked = self._policy(unit.points(self.states)) + self._signal(self.times)
        return np.asarray(unit.u_rest + np.clip(asked, unit.input_low, unit.input_high))

    @cached_property
    def left_domain(self) -> np.ndarray:
        """For each start, whether it escaped or was outside the domain at an output time."""
        unit = self.plant.unit
        return np.asarray((unit.reach(unit.points(self.states)) > 1).any(1) | (self.status == "escaped"))

    def __repr__(self) -> str:
        endings = listing(f"{count} {name}" for name, count in Counter(self.status.tolist()).items())
        return f"Run({len(self.states)} starts, {len(self.times)} times to {self.times[-1]:g} s: {endings})"


def simulate(
    plant: Plant,
    policy: Any = None,
    *,
    initial_states: Any,
    times: Any,
    exploration: Any = None,
    tolerance: float = TOLERANCE,
    escape: float = ESCAPE,
) -> Run:
    """Integrate x' = f(x) + g(x) clip(policy(x) + exploration(t)) from each initial state, starting at `times[0]`.

    Args:
        policy: input -> expression of the states. Without one, the inputs stay at rest.
        initial_states: of shape (starts, states), or one state.
        times: rising output times. For a discrete plant they are whole steps apart.
        exploration: input -> expression in `wb.t`, or a Signal.
        tolerance: the error allowed in one step, relative to the state's distance from rest in units of the domain.
        escape: a run has escaped when it is this many times farther from rest than the domain's edge.
    """
    if not isinstance(plant, Plant):
        raise InputError(f"simulate needs a Plant, and got a {type(plant).__name__}. For a Problem, pass its .plant.")
    unit = plant.unit
    starts, grid = read_states(plant, initial_states, "initial_states"), _read_times(plant, times)
    check_size(starts.size * len(grid), MAX_VALUES, "numbers in the result", "Ask for fewer starts or times at once.")
    if not 1e-15 <= positive(tolerance, "tolerance") < 1:
        raise InputError(f"tolerance must be from 1e-15 up to 1, and it is {tolerance}.")
    law, signal = _read_once(_read_policy, plant, policy), _read_once(Signal.read, plant, exploration)
    limits: dict[str, Any] = {"tolerance": float(tolerance), "escape": positive(escape, "escape")}
    flow = _rig(plant).run(law, unit.points(starts), grid, signal, scale=unit.scale, offset=unit.x_rest, **limits)
    return Run(plant, grid, flow.states, _STATUS_NAMES[flow.status], flow.stop, law, signal)


@lru_cache(maxsize=16)
def _rig(plant: Plant) -> Rig:
    return Rig(plant)


def _read_policy(plant: Plant, policy: Any) -> Law:
    laws = plant.u_rest if policy is None else plant.adopt_policy(policy, "policy", centred=False, clipped=False)
    return policy_law(plant, laws)


def _read_once(read: Callable[[Plant, Any], _T], plant: Plant, table: Any) -> _T:
    """Remember what a table of expressions was read as, since sympy takes longer over it than a small batch runs."""
    if table is None:
        return _remembered(read, plant, None)
    if isinstance(table, dict) and all(isinstance(entry, sp.Expr | float | int) for entry in table.values()):
        return _remembered(read, plant, tuple(table.items()))
    return read(plant, table)


@lru_cache(maxsize=32)
def _remembered(read: Callable[[Plant, Any], _T], plant: Plant, entries: tuple[tuple[Any, Any], ...] | None) -> _T:
    return read(plant, None if entries is None else dict(entries))


def _read_times(plant: Plant, times: Any) -> np.ndarray:
    grid = finite(times, "times")
    if grid.ndim != 1 or (np.diff(grid) <= 0).any():
        raise InputError("times must be a list that rises strictly, such as numpy.linspace(0, 10, 101).")
    if plant.dt:
        steps = (grid - grid[0]) / plant.dt
        if abs(steps - steps.round()).max() > 1e-6:
            raise InputError(f"The plant is discrete, so times must be whole steps of dt = {plant.dt:g} apart.")
        check_size(round(steps[-1]), MAX_VALUES, "steps to take", "Simulate a shorter time.")
    return grid
