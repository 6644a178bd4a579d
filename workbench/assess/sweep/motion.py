"""Simulate the starts of one run of a sweep: under ideal state feedback, or as deployed on hardware."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.codegen import Law, Status
from workbench.experiment import Rig
from workbench.experiment.deployed import DeployedRuns, run_deployed
from workbench.experiment.deployed_conditions import Conditions, Constant, SquareWaves, hardware_of, range_table
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.evaluate import Vectorised

_TOLERANCE = 1e-8  # of the integrator: far finer than any band
_ESCAPE = 10  # domains from rest, where a run that has long failed is stopped


@dataclass(frozen=True)
class Motion:
    """What some starts did, in unit coordinates.

    Attributes:
        states: of shape (starts, times, states). They are NaN once a simulation has stopped.
        reach: how far toward the domain's edge each start went, where 1 is on it.
        status: why each simulation ended.
        goals: where each start should come to rest, of shape (starts, states).
        costs: of each start, or None where there is no cost.
    """

    times: np.ndarray
    states: np.ndarray
    reach: np.ndarray
    status: np.ndarray
    goals: np.ndarray
    costs: np.ndarray | None

    def errors(self, since: float = 0.0) -> np.ndarray:
        """The states less their goals, from a time on."""
        return np.asarray(self.states[:, np.searchsorted(self.times, since) :] - self.goals[:, None])


def ideal_motion(
    plant: Plant, rig: Rig, law: Law, starts: np.ndarray, times: np.ndarray, noise: np.ndarray | None = None
) -> Motion:
    """The policy sees the state plus `noise`, which is held from each time to the next."""
    n = rig.states
    flow = rig.run(law, starts, times, noise=noise, tolerance=_TOLERANCE, escape=_ESCAPE * np.sqrt(n))
    states = flow.states[..., :n]
    reach = np.fmax(np.fmax.reduce(plant.unit.reach(states), axis=1), plant.unit.reach(flow.final[:, :n]))
    is_metered = flow.final.shape[1] > n
    costs = np.where(flow.status == Status.OK, flow.final[:, -1], np.nan) if is_metered else None
    return Motion(times, states, reach, flow.status, np.zeros_like(starts), costs)


def deployed_motion(
    loop: ClosedLoop, problem: Problem | None, starts: np.ndarray, duration: float, conditions: Conditions
) -> Motion:
    """The cost is about the declared rest, so a loop with set points has none."""
    unit = loop.plant.unit
    runs = run_deployed(loop, unit.states(starts), duration, conditions, escape=_ESCAPE)
    states = unit.points(runs.states)
    reach = np.fmax(np.nanmax(unit.reach(states), axis=1), _ESCAPE * runs.escaped)
    status = np.where(np.isnan(states[:, -1]).any(1), Status.NAN, Status.OK)
    costs = _costs(problem, runs) if problem and not hardware_of(loop).setpoints else None
    return Motion(runs.times, states, reach, status, unit.points(runs.goals), costs)


def _costs(problem: Problem, runs: DeployedRuns) -> np.ndarray:
    """The integral of the running cost by the trapezoid rule under each held input, or its sum over the steps."""
    plant = problem.plant
    running_cost = Vectorised([*plant.x, *plant.u], [problem.cost])

    def at(states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(running_cost(np.concatenate([states, inputs], axis=-1))[..., 0])

    held = runs.inputs[:, :-1]
    before = at(runs.states[:, :-1], held)
    if plant.dt:
        return np.asarray(before[:, :: held.shape[1] // runs.statuses.shape[1]].sum(1))
    return np.asarray((before + at(runs.states[:, 1:], held)) / 2 @ np.diff(runs.times))


def drawn_conditions(
    loop: ClosedLoop,
    count: int,
    duration: float,
    rng: np.random.Generator,
    parameters: dict[sp.Symbol, float] | None = None,
    noise: float = 0.0,
) -> Conditions:
    """What the hardware declares, at random for `count` starts.

    Set points are uniform, and disturbances are square waves between their ends. A sensor's error is uniform up to its
    declared size in each period, plus Gaussian `noise` as a share of half the width of its state's domain.
    """
    hardware, plant = hardware_of(loop), loop.plant
    periods = int(duration / float(hardware.period)) + 2
    lowest, highest = range_table(hardware.setpoints).T
    setpoints = rng.uniform(lowest, highest, (count, len(hardware.setpoints)))
    shape = (periods, count, len(hardware.sensors))
    errors = np.array(list(hardware.sensors.values()), float) * rng.uniform(-1, 1, shape)
    if noise:
        ends = np.array([plant.domain[plant.x.index(x)] for x in hardware.sensors], float)
        errors += noise * (ends[:, 1] - ends[:, 0]) / 2 * rng.standard_normal(shape)
    return Conditions(
        parameters={p: np.full(count, value) for p, value in (parameters or {}).items()},
        setpoints=Constant(setpoints),
        sensor_errors=errors.__getitem__,
        disturbances=SquareWaves.drawn(range_table(hardware.disturbances), count, periods, rng),
    )
