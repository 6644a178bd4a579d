"""`simulate` with hardware: the user's signals as conditions, and the deployed runs at the user's own times."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Integrator
from workbench.codegen.firmware import runtime_of
from workbench.experiment.deployed import SAME_TIME, DeployedRuns, run_deployed
from workbench.experiment.deployed_conditions import Conditions, Constant, Overridden, hardware_of
from workbench.experiment.deployed_period import held_motion
from workbench.experiment.rig import TOLERANCE
from workbench.experiment.signal import Signal
from workbench.experiment.simulation import MAX_VALUES, Run, read_once
from workbench.model import ClosedLoop, Plant, t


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
    plant = loop.plant
    hardware = hardware_of(loop)
    period = float(hardware.period)
    duration = float(times[-1] - times[0]) + period  # one period more gives the input that begins at the last time

    def sampled(signal: Signal, periods: np.ndarray) -> np.ndarray:
        return signal(times[0] + period * periods)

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
            schedule: Any = Overridden(getattr(conditions, name), columns, partial(sampled, Signal(tuple(formulas))))
            conditions = replace(conditions, **{name: schedule})
    if exploration is not None:
        silence = Constant(np.zeros((len(starts), len(plant.u))))
        pushes = Overridden(silence, range(len(plant.u)), partial(sampled, read_once(Signal.read, plant, exploration)))
        conditions = replace(conditions, pushes=pushes)

    periods = np.minimum((times - times[0]) / period + SAME_TIME, MAX_VALUES).astype(int)  # more are refused
    runs = run_deployed(loop, starts, duration, conditions, points=1, escape=escape, kept=periods)
    return _at_times(runs, times, periods)


def _at_times(runs: DeployedRuns, times: np.ndarray, periods: np.ndarray) -> Run:
    """From runs that were recorded in the `periods` in which the times fall."""
    same_time = SAME_TIME * float(hardware_of(runs.loop).period)
    elapsed = times - times[0]
    earlier = np.searchsorted(runs.times, elapsed + same_time, side="right") - 1
    states = _at(runs.states, earlier)
    remaining = elapsed - runs.times[earlier]
    if (between := remaining > same_time).any():
        assert runs.conditions.disturbances
        disturbances = runs.conditions.disturbances(periods[between]).swapaxes(0, 1)
        inputs = runs.inputs[:, earlier[between]]
        states = states.copy()
        states[:, between] = _advanced(runs.loop, states[:, between], inputs, disturbances, remaining[between])

    stop_time = np.minimum(times[0] + runs.stop_times, times[-1])
    status = np.where(np.isfinite(states[:, -1]).all(1), "ok", np.where(runs.escaped, "escaped", "nan"))
    statuses = _at(runs.statuses, np.unique(periods, return_inverse=True)[1])
    applied = partial(_at, runs.inputs, earlier)
    return Run(runs.loop.plant, times, states, status, stop_time, applied, statuses)


def _at(records: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each run's records at these places. As a rule they are the first ones in order, which need no copy."""
    return records[:, : len(places)] if (places == np.arange(len(places))).all() else records.take(places, axis=1)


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
        starts = unit.points(states[alive])
        ends = np.array([0.0, 1.0])
        flow = integrator.run(starts, ends, weights, held[alive][:, None], tolerance=TOLERANCE, escape=np.inf)
        later[alive] = unit.states(flow.states[:, -1])
    return later


@lru_cache(maxsize=4)
def _stretched_motion(plant: Plant, disturbances: tuple[sp.Symbol, ...]) -> tuple[Integrator, np.ndarray]:
    """z' = duration f(z, v, disturbances), so that runs of different durations all end at time 1."""
    motion, weights = held_motion(plant, disturbances)
    duration = ca.SX.sym("duration")
    return Integrator(replace(motion, held=ca.vertcat(motion.held, duration), rate=duration * motion.rate)), weights
