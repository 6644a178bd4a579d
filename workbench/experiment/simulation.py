"""Simulate a plant from a batch of starts, in the user's own units."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from workbench.codegen import Law, Status
from workbench.errors import InputError
from workbench.experiment.arrays import finite
from workbench.experiment.laws import policy_law
from workbench.experiment.rig import Rig
from workbench.experiment.signal import Signal
from workbench.model import Plant
from workbench.model.limits import check_size
from workbench.model.names import listing

MAX_VALUES = 500_000_000  # 4 GB of doubles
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
        controller_status: with hardware, the last status of `controller_step`, of shape (starts, times).
    """

    plant: Plant
    times: np.ndarray
    states: np.ndarray
    status: np.ndarray
    stop_time: np.ndarray
    _inputs: Callable[[], np.ndarray]
    controller_status: np.ndarray | None = None

    @cached_property
    def inputs(self) -> np.ndarray:
        """What the actuators applied, of shape (starts, times, inputs)."""
        return self._inputs()

    @cached_property
    def left_domain(self) -> np.ndarray:
        """For each start, whether it escaped or was outside the domain at an output time."""
        unit = self.plant.unit
        return np.asarray((unit.reach(unit.points(self.states)) > 1).any(1) | (self.status == "escaped"))

    def __repr__(self) -> str:
        endings = listing(f"{count} {name}" for name, count in Counter(self.status.tolist()).items())
        return f"Run({len(self.states)} starts, {len(self.times)} times to {self.times[-1]:g} s: {endings})"


def simulate_ideal(
    plant: Plant, policy: Any, starts: np.ndarray, times: np.ndarray, exploration: Any, tolerance: float, escape: float
) -> Run:
    """Integrate x' = f(x, clip(policy(x) + exploration(t))) from each start, where the policy acts with no delay."""
    unit = plant.unit
    law = read_once(_read_policy, plant, policy)
    signal = read_once(Signal.read, plant, exploration)
    limits: dict[str, Any] = {"tolerance": tolerance, "escape": escape, "scale": unit.scale, "offset": unit.x_rest}
    flow = _rig(plant).run(law, unit.points(starts), times, signal, **limits)
    inputs = partial(_applied, plant, law, signal, times, flow.states)
    return Run(plant, times, flow.states, _STATUS_NAMES[flow.status], flow.stop, inputs)


def _applied(plant: Plant, policy: Law, signal: Signal, times: np.ndarray, states: np.ndarray) -> np.ndarray:
    unit = plant.unit
    asked = policy(unit.points(states)) + signal(times)
    return np.asarray(unit.u_rest + np.clip(asked, unit.input_low, unit.input_high))


@lru_cache(maxsize=16)
def _rig(plant: Plant) -> Rig:
    return Rig(plant)


def _read_policy(plant: Plant, policy: Any) -> Law:
    laws = plant.u_rest if policy is None else plant.adopt_policy(policy, "policy", centred=False, clipped=False)
    return policy_law(plant, laws)


def read_once(read: Callable[[Plant, Any], _T], plant: Plant, table: Any) -> _T:
    """Remember what a table of expressions was read as, since sympy takes longer over it than a small batch runs."""
    if table is None:
        return _remembered(read, plant, None)
    if isinstance(table, dict) and all(isinstance(entry, sp.Expr | float | int) for entry in table.values()):
        return _remembered(read, plant, tuple(table.items()))
    return read(plant, table)


@lru_cache(maxsize=32)
def _remembered(read: Callable[[Plant, Any], _T], plant: Plant, entries: tuple[tuple[Any, Any], ...] | None) -> _T:
    return read(plant, None if entries is None else dict(entries))


def read_times(plant: Plant, times: Any) -> np.ndarray:
    """Rising output times, which for a discrete plant are whole steps apart."""
    grid = finite(times, "times")
    if grid.ndim != 1 or (np.diff(grid) <= 0).any():
        raise InputError("times must be a list that rises strictly, such as numpy.linspace(0, 10, 101).")
    if not plant.time.is_step(grid - grid[0]).all():
        raise InputError(f"The plant is discrete, so times must be whole steps of dt = {plant.dt:g} apart.")
    if plant.dt:
        check_size(round((grid[-1] - grid[0]) / plant.dt), MAX_VALUES, "steps to take", "Simulate a shorter time.")
    return grid
