"""`simulate` with hardware: the user's signals as conditions, and the deployed runs at the user's own times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Graph, Integrator
from workbench.codegen.firmware import runtime_of
from workbench.codegen.schemes import System
from workbench.experiment.deployed import DeployedRuns, run_deployed
from workbench.experiment.deployed_conditions import Conditions, Constant, Schedule, hardware_of
from workbench.experiment.rig import TOLERANCE
from workbench.experiment.signal import Signal
from workbench.experiment.simulation import Run
from workbench.model import ClosedLoop, Plant, t

_SAME_TIME = 1e-9  # of a period


@dataclass(frozen=True, eq=False)
class _Overridden:
    """A schedule in which some columns follow a function of time, the same in every run."""

    others: Schedule
    columns: Sequence[int]
    function: Any
    clock: tuple[float, float]  # the time of the first sample, and the period

    def __call__(self, periods: np.ndarray) -> np.ndarray:
        values = np.array(self.others(periods))
        first, period = self.clock
        values[..., self.columns] = self.function(first + period * periods)[:, None]
        return values


def simulate_deployed(
    loop: ClosedLoop,
    starts: np.ndarray,
    times: np.ndarray,
    signals: Mapping[str, Any],
    exploration: Any,
    escape: float,
    seed: int,
) -> Run:
    """`signals` has the user's `setpoints`, `sensor_errors` and `disturbances`. The last two default to their ends."""
    plant, hardware = loop.plant, hardware_of(loop)
    clock = (float(times[0]), float(hardware.period))
    duration = float(times[-1] - times[0]) + clock[1]  # one period more gives the input that begins at the last time
    conditions = Conditions.extreme(loop, len(starts), duration, seed)
    setpoints = Constant(np.tile(runtime_of(loop).default_setpoints, (len(starts), 1)))
    conditions = replace(conditions, parameters={}, setpoints=setpoints)

    declared = {
        "setpoints": hardware.setpoints,
        "sensor_errors": hardware.sensors,
        "disturbances": hardware.disturbances,
    }
    for name, symbols in declared.items():
        if table := plant.names.table(signals[name], name, list(symbols)):
            formulas = [
                plant.nominal(plant.names.adopt(value, name, (*plant.parameters, t))) for value in table.values()
            ]
            columns = [list(symbols).index(symbol) for symbol in table]
            schedule: Any = _Overridden(getattr(conditions, name), columns, Signal(tuple(formulas)), clock)
            conditions = replace(conditions, **{name: schedule})
    if exploration is not None:
        silence = Constant(np.zeros((len(starts), len(plant.u))))
        pushes = _Overridden(silence, range(len(plant.u)), Signal.read(plant, exploration), clock)
        conditions = replace(conditions, pushes=pushes)

    runs = run_deployed(loop, starts, duration, conditions, points=1, escape=escape)
    return _at_times(runs, times)


def _at_times(runs: DeployedRuns, times: np.ndarray) -> Run:
    plant, period = runs.loop.plant, float(hardware_of(runs.loop).period)
    elapsed = times - times[0]
    earlier = np.searchsorted(runs.times, elapsed + _SAME_TIME * period, side="right") - 1
    periods = (elapsed / period + _SAME_TIME).astype(int)
    states, inputs = runs.states[:, earlier], runs.inputs[:, earlier]
    remaining = elapsed - runs.times[earlier]
    if (between := remaining > _SAME_TIME * period).any():
        assert runs.conditions.disturbances
        disturbances = runs.conditions.disturbances(periods[between]).swapaxes(0, 1)
        states[:, between] = _advanced(
            runs.loop, states[:, between], inputs[:, between], disturbances, remaining[between]
        )

    valid = np.isfinite(runs.states).all(2)
    stop_time = np.minimum(times[0] + runs.times[valid.sum(1) - 1], times[-1])
    status = np.where(np.isfinite(states[:, -1]).all(1), "ok", np.where(runs.escaped, "escaped", "nan"))
    return Run(plant, times, states, status, stop_time, partial(np.asarray, inputs), runs.statuses[:, periods])


def _advanced(
    loop: ClosedLoop, states: np.ndarray, inputs: np.ndarray, disturbances: np.ndarray, seconds: np.ndarray
) -> np.ndarray:
    """The states some `seconds` later, under held inputs and disturbances. All have shape (runs, times, size)."""
    unit = loop.plant.unit
    integrator, weights = _stretched_motion(loop.plant, tuple(hardware_of(loop).disturbances))
    durations = np.broadcast_to(seconds[:, None], (*states.shape[:2], 1))
    held = np.concatenate([inputs - unit.u_rest, disturbances, durations], axis=2)
    alive = np.isfinite(states).all(2)
    later = np.full(states.shape, np.nan)
    if alive.any():
        starts, ends = unit.points(states[alive]), np.array([0.0, 1.0])
        flow = integrator.run(starts, ends, weights, held[alive][:, None], tolerance=TOLERANCE, escape=np.inf)
        later[alive] = unit.states(flow.states[:, -1])
    return later


@lru_cache(maxsize=4)
def _stretched_motion(plant: Plant, disturbances: tuple[sp.Symbol, ...]) -> tuple[Integrator, np.ndarray]:
    """z' = duration f(z, v, disturbances), so that runs of different durations all end at time 1."""
    unit = plant.unit
    z = ca.SX.sym("z", len(unit.z))
    held = ca.SX.sym("held", len(unit.v) + len(disturbances) + 1)
    graph = Graph(dict(zip([*unit.z, *unit.v, *disturbances], ca.vertsplit(ca.vertcat(z, held)))))
    rates = held[-1] * graph.column(unit.rates)
    return Integrator(System(ca.SX.sym("t"), z, held, graph.slots, rates, z.numel())), graph.values(plant.parameters)
