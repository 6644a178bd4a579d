"""Simulate one signal on the loop as it will run: from the corners of the starts, over the ranges, on any hardware."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.assess.paths import Paths, Witness, holds_its_input
from workbench.assess.probing.experiment import Doubts, Experiment
from workbench.experiment import Signal
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions, hardware_of, mostly_corners, range_table
from workbench.numerics.boxes import corners

_PARAMETER_CORNERS = 32  # all of five ranges
_START_CORNERS = 8  # few, as the probing soon outweighs the start
_HELD_RUNS = 32  # of a loop that holds its input and has anything uncertain
_POINTS_IN_A_PERIOD = 8  # where the period is long beside the plant's own motion
_POINTS_A_TIME_CONSTANT = 20  # a peak between two is then missed by under 0.1%
_FEWEST_POINTS = 2000  # the signal may be quicker than the plant
_MOST_VALUES = 20_000_000  # in all the runs
_ESCAPE = 3.0  # times the unit box's diagonal: by then a run has shown what it has to


@dataclass(frozen=True)
class Excursion:
    """How far simulated runs went.

    Attributes:
        times, states: of the run that went farthest, in unit coordinates.
        reaches: for each state and then each input, the largest share of the way to its limit.
        finished: whether every run could be followed to its end.
        witness: a run that leaves the domain, if one does.
    """

    times: np.ndarray
    states: np.ndarray
    runs: int
    reaches: np.ndarray
    finished: bool
    witness: Witness | None

    @property
    def reach(self) -> float:
        """The largest share of the way to the domain's edge."""
        return float(self.reaches[: self.states.shape[1]].max())

    @property
    def input_reach(self) -> float:
        """The largest share of the way to an input's limit."""
        return float(self.reaches[self.states.shape[1] :].max())

    @property
    def use(self) -> float:
        """The larger of the two shares."""
        return max(self.reach, self.input_reach) if self.finished else np.inf


def simulate(experiment: Experiment, signal: Signal, doubts: Doubts | None = None) -> Excursion:
    """`doubts` give ranges to parameters that are declared with none."""
    unit = experiment.problem.plant.unit
    low, high = np.array(experiment.starts, float).T
    starts = np.vstack([(low + high) / 2, *corners(low, high, _START_CORNERS)]) if (low < high).any() else low[None]
    run = _held_runs if holds_its_input(experiment.deployed) else _ideal_runs
    with np.errstate(all="ignore"):
        paths, inputs = run(experiment, signal, starts, doubts or {})
        points = unit.points(paths.states)
        shares = _shares(points, unit.low, unit.high)
        input_shares = _shares(inputs, unit.input_low, unit.input_high)
    farthest = shares.max(1).argmax()
    seen = np.isfinite(points).all(2)
    # A run that merely stops, as where a formula has no value, is no witness.
    known = replace(paths, states=np.where(seen[..., None], paths.states, unit.x_rest))
    return Excursion(
        times=paths.times[seen[farthest]],
        states=points[farthest, seen[farthest]],
        runs=len(points),
        reaches=np.append(shares.max(0), input_shares.max(0)),
        finished=bool(seen.all()),
        witness=known.leaving_domain(),
    )


def _shares(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each run, how far each column goes toward its limits."""
    return np.asarray(np.nan_to_num(np.maximum(values / low, values / high), nan=0).max(1))


def _held_runs(experiment: Experiment, signal: Signal, starts: np.ndarray, doubts: Doubts) -> tuple[Paths, np.ndarray]:
    """The runs, and their inputs less the resting ones."""
    loop = experiment.deployed
    hardware = hardware_of(loop)
    period = float(hardware.period)
    uncertain = doubts or loop.plant.parameter_ranges or hardware.disturbances or hardware.setpoints
    runs = _HELD_RUNS if uncertain or any(hardware.sensors.values()) else len(starts)

    def pushes(periods: np.ndarray) -> np.ndarray:
        return np.repeat(signal.at_steps(period * periods, period)[:, None], runs, axis=1)

    conditions = Conditions.extreme(loop, runs, experiment.played)
    doubted = dict(zip(doubts, mostly_corners(range_table(doubts), runs, np.random.default_rng(0)).T))
    conditions = replace(conditions, parameters={**conditions.parameters, **doubted}, pushes=pushes)
    points = int(np.clip(_POINTS_A_TIME_CONSTANT * period * experiment.task.scales.rate, 2, _POINTS_IN_A_PERIOD))
    found = run_deployed(loop, np.resize(starts, (runs, starts.shape[1])), experiment.played, conditions, points=points)
    paths = Paths(loop, found.times, found.states, found.goals, conditions.parameters)
    return paths, found.inputs - loop.plant.unit.u_rest


def _ideal_runs(experiment: Experiment, signal: Signal, starts: np.ndarray, doubts: Doubts) -> tuple[Paths, np.ndarray]:
    """The runs, and what the policy and the signal ask for together, just before and just after each time."""
    plant = experiment.problem.plant
    policy = experiment.task.start.law
    cases = [{p: float(value) for p, value in case.items()} for case in plant.range_corners(_PARAMETER_CORNERS, doubts)]
    times = _times(experiment, signal, len(cases) * starts.size)
    n = len(plant.x)
    runs = []
    for case in cases:
        rig = experiment.task.rig.varied(case) if case else experiment.task.rig.fresh()
        flow = rig.run(policy, plant.unit.points(starts), times, signal, escape=_ESCAPE * np.sqrt(n))
        for states, final, stop, status in zip(flow.states[..., :n], flow.final, flow.stop, flow.status):
            if status:  # it may have escaped between two of the times
                states[min(np.searchsorted(times, stop), len(times) - 1)] = final[:n]
            runs.append(states)
    points = np.array(runs)
    efforts = policy(points)
    levels = signal((times[:-1] + times[1:]) / 2)
    inputs = efforts[:, :-1] + levels
    if not plant.dt:
        inputs = np.hstack([inputs, efforts[:, 1:] + levels])
    parameters = {p: np.repeat([case[p] for case in cases], len(starts)) for p in cases[0]}
    goals = np.broadcast_to(plant.unit.x_rest, (len(points), n))
    return Paths(experiment.deployed, times, plant.unit.states(points), goals, parameters), inputs


def _times(experiment: Experiment, signal: Signal, values_a_time: int) -> np.ndarray:
    end = experiment.played
    if experiment.problem.plant.dt:
        return experiment.step_times(experiment.window)
    wanted = min(_POINTS_A_TIME_CONSTANT * end * experiment.task.scales.rate, _MOST_VALUES / values_a_time)
    return np.union1d(np.linspace(0, end, int(max(wanted, _FEWEST_POINTS))), signal.breaks(0, end))
