"""Run a loop as it is deployed: measure, step the firmware, and hold each output once its delay has passed."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Graph, Kernel, Law, schemes
from workbench.codegen.firmware import runtime_of
from workbench.codegen.kernel import SHARED
from workbench.errors import InputError
from workbench.experiment.deployed_conditions import Conditions, Constant, Schedule, hardware_of
from workbench.experiment.simulation import MAX_VALUES
from workbench.model import ClosedLoop, Plant
from workbench.model.hardware import CheckedHardware
from workbench.model.limits import check_size

ESCAPE = 100.0  # domains from rest: long before this the firmware has fallen back, and the model means nothing
_BLOCK = 64  # periods between looks at the schedules, the integration error and whether any run is left
_STEP_ERROR = 1e-8  # of the domain, in one step
_ROUGH_STEP_ERROR = 1e-4  # where the rates jump, so that halving the step only halves the error
_MOST_SUBSTEPS = 256
_STEP_TIMES_RATE = 1.0  # the order-8 scheme has an error of about 1e-8 of a mode with this product
_WORTH_COMPILING = 2e8  # operations: interpreting that many takes about as long as compiling


@dataclass(frozen=True, eq=False)
class DeployedRuns:
    """Runs in the user's units. A run's values are NaN once it has escaped or its equations have no value.

    Attributes:
        times: each sampling instant, and those between at which the input changes or a record was asked for.
        states: of shape (runs, times, states).
        inputs: what the actuators apply from each time to the next, of shape (runs, times, inputs).
        statuses: what `controller_step` returned, of shape (runs, periods).
        goals: each run's last set points, and the resting values of the other states, of shape (runs, states).
        escaped: for each run, whether it went farther from rest than the escape radius.
    """

    loop: ClosedLoop
    conditions: Conditions
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    statuses: np.ndarray
    goals: np.ndarray
    escaped: np.ndarray

    @cached_property
    def reach(self) -> np.ndarray:
        """How far toward the domain's edge each run is at each time, where 1 is on it. Infinite after its end."""
        unit = self.loop.plant.unit
        return np.nan_to_num(unit.reach(unit.points(self.states)), nan=np.inf, posinf=np.inf)

    @property
    def left_domain(self) -> np.ndarray:
        """For each run, whether it was outside the domain at any of the times."""
        return np.asarray(self.reach.max(1) > 1)

    def errors_after(self, time: float) -> np.ndarray:
        """Each state's largest distance from its goal from `time` on, of shape (runs, states)."""
        late = self.states[:, min(np.searchsorted(self.times, time), len(self.times) - 1) :]
        return np.nan_to_num(abs(late - self.goals[:, None]).max(1), nan=np.inf, posinf=np.inf)


def run_deployed(
    loop: ClosedLoop,
    starts: np.ndarray,
    duration: float,
    conditions: Conditions | None = None,
    *,
    points: int = 2,
    escape: float = ESCAPE,
) -> DeployedRuns:
    """Run from starts of shape (runs, states), for `duration` seconds rounded up to whole periods.

    The loop has hardware, or a discrete or sampled plant. A continuous plant is recorded at `points` or more times in
    each period. The firmware computes in doubles here, whatever its precision.
    """
    simulation = _Simulation(loop, np.asarray(starts, float), duration, conditions or Conditions(), points, escape)
    plant = simulation.plant
    fastest = 0.0 if plant.dt else abs(np.linalg.eigvals(plant.unit.linearisation.a)).max()
    substeps = 2 ** int(np.ceil(np.log2(max(fastest * simulation.durations.max() / _STEP_TIMES_RATE, 1))))
    allowed = _STEP_ERROR
    while substeps <= _MOST_SUBSTEPS:
        outcome = simulation.run(substeps, allowed)
        if isinstance(outcome, DeployedRuns):
            return outcome
        # A smooth plant would gain a factor of 256 from each doubling, so after one only a kink is still inaccurate.
        substeps *= 2 if outcome < _ROUGH_STEP_ERROR else 4
        allowed = _ROUGH_STEP_ERROR
    raise InputError(
        f"The plant is too stiff or too rough to integrate over a period of {simulation.durations.sum():g} s. Replace "
        "its fastest states by their steady values, or smooth any jump."
    )


def _segments(hardware: CheckedHardware, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A period cut into `count` segments, or one for each hold: their durations, and the ages of their inputs."""
    holds = hardware.holds
    shares = [max(count - 1, 1), 1] if len(holds) == 2 else [count]
    if holds[0].duration < holds[-1].duration:
        shares.reverse()
    durations = [float(hold.duration) / share for hold, share in zip(holds, shares)]
    return np.repeat(durations, shares), np.repeat([hold.age for hold in holds], shares)


class _Simulation:
    """One call's runs. It may be repeated with shorter integration steps."""

    def __init__(
        self, loop: ClosedLoop, starts: np.ndarray, duration: float, conditions: Conditions, points: int, escape: float
    ) -> None:
        self.loop = loop
        self.plant = loop.plant.source or loop.plant
        self.starts = starts
        self.conditions = conditions
        self.escape = escape
        self.hardware = hardware = hardware_of(loop)
        self.runtime = runtime_of(loop)
        self.durations, self.ages = _segments(hardware, 1 if self.plant.dt else points)
        self.periods = max(int(np.ceil(min(duration / float(hardware.period), 1e18) - 1e-9)), 1)
        values = self.periods * len(self.ages) * len(starts) * len(self.plant.x + self.plant.u)
        check_size(values, MAX_VALUES, "numbers in the runs", "Simulate fewer starts or a shorter time at once.")

        def scheduled(schedule: Schedule | None, nominal: np.ndarray) -> Schedule:
            return schedule or Constant(np.broadcast_to(nominal, (len(starts), len(nominal))))

        constants = {p: value for p, value in conditions.parameters.items() if p not in hardware.disturbances}
        calm = np.array([self.plant.parameters[p] for p in hardware.disturbances], float)
        self.free = (*constants, *hardware.disturbances)
        self.setpoints = scheduled(conditions.setpoints, self.runtime.default_setpoints)
        self.schedules = (
            scheduled(conditions.pushes, np.zeros(len(self.plant.u))),
            scheduled(conditions.sensor_errors, np.zeros(len(hardware.sensors))),
            self.setpoints,
            Constant(np.array(list(constants.values()), float).reshape(-1, len(starts)).T),
            scheduled(conditions.disturbances, calm),
        )

    def run(self, substeps: int, allowed: float) -> DeployedRuns | float:
        """The runs, or else an integration error above the `allowed` one."""
        plant, unit, step = self.plant, self.plant.unit, self.runtime.step
        runs, segments = len(self.starts), len(self.ages)
        period = _period(plant, self.free, self.runtime.measured, _Form(step.form, step), segments, substeps)
        kernel = period.kernel(runs * self.periods)
        shared = np.concatenate(
            [period.constants, step.weights, self.durations, self.ages == 0, self.ages == self.ages[0]]
        )

        # Row `waiting + k` is the output of period k, and the rows before it are the resting input.
        waiting = self.ages[0]
        outputs = np.tile(unit.u_rest, (waiting + self.periods, runs, 1))
        paths = np.full((self.periods, runs, segments * len(unit.z)), np.nan)
        statuses = np.zeros((self.periods, runs), int)
        z = unit.points(self.starts)
        state = np.eye(1, self.runtime.state_size).repeat(runs, axis=0)  # stopped, so the first step starts it
        errors = np.zeros((_BLOCK, runs))
        for first in range(0, self.periods, _BLOCK):
            block = np.arange(first, min(first + _BLOCK, self.periods))
            signals = np.concatenate([schedule(block) for schedule in self.schedules], axis=2)
            for k, signal in zip(block.tolist(), signals):
                older, newer = outputs[k], outputs[waiting + k - self.ages[-1]]
                z, state, outputs[waiting + k], paths[k], flags = kernel(z, state, signal, older, newer, shared)
                statuses[k], errors[k - first] = flags.T
            with np.errstate(invalid="ignore"):
                reach = unit.reach(paths[block, :, -len(unit.z) :])
            if (error := errors[: len(block)][reach <= 1].max(initial=0)) > allowed:
                return float(error)
            if not (reach[-1] <= self.escape).any():
                break
        return self._recorded(paths, outputs, statuses)

    def _recorded(self, paths: np.ndarray, outputs: np.ndarray, statuses: np.ndarray) -> DeployedRuns:
        unit, runs = self.plant.unit, len(self.starts)
        z = np.concatenate([unit.points(self.starts)[:, None], paths.swapaxes(0, 1).reshape(runs, -1, len(unit.z))], 1)
        periods = np.arange(self.periods)[:, None]
        times = np.append(0, periods * float(self.hardware.period) + self.durations.cumsum())
        rows = (self.ages[0] + periods - self.ages).ravel()
        inputs = outputs[np.append(rows, rows[-1])].swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            reach = unit.reach(z)
        ended = np.logical_or.accumulate(~(reach <= self.escape), axis=1)
        z[ended] = inputs[ended] = np.nan
        goals = np.tile(unit.x_rest, (runs, 1))
        goals[:, [self.plant.x.index(x) for x in self.runtime.tracked]] = self.setpoints(periods[-1])[0]
        escaped = np.asarray((reach > self.escape).any(1))
        return DeployedRuns(self.loop, self.conditions, times, unit.states(z), inputs, statuses.T, goals, escaped)


class _Form(str):
    """A law as a key of a cache. Laws that differ only in their weights are the same key."""

    law: Law

    def __new__(cls, form: str, law: Law) -> "_Form":
        key = super().__new__(cls, form)
        key.law = law
        return key


class _Period:
    """One period as a function, with the values of the plant's constants."""

    def __init__(self, function: ca.Function, constants: np.ndarray, operations: int) -> None:
        self.constants = constants
        self._function = function
        self._operations = operations
        self._work = 0

    def kernel(self, evaluations: int) -> Kernel:
        """Interpreted, until the work that has been asked of it would have paid for compiling."""
        self._work += evaluations * self._operations
        return self._compiled if self._work > _WORTH_COMPILING else Kernel(self._function, compiled=False)

    @cached_property
    def _compiled(self) -> Kernel:
        return Kernel(self._function)


@lru_cache(maxsize=16)
def _period(
    plant: Plant,
    free: tuple[sp.Symbol, ...],
    measured: tuple[sp.Symbol, ...],
    step: _Form,
    segments: int,
    substeps: int,
) -> _Period:
    """The firmware's step, and then the plant's motion over each segment of the period under its held input."""
    unit, firmware = plant.unit, step.law.function
    z, v, parameters = ca.SX.sym("z", len(unit.z)), ca.SX.sym("v", len(unit.v)), ca.SX.sym("parameters", len(free))
    graph = Graph(dict(zip([*unit.z, *unit.v, *free], ca.vertsplit(ca.vertcat(z, v, parameters)))))
    rates = graph.column(unit.rates)
    weights, timing = firmware.sx_in(1), ca.SX.sym("timing", segments, 3)
    shared = ca.vertcat(graph.slots, weights, ca.vec(timing))

    length = ca.SX.sym("length")
    system = schemes.System(ca.SX.sym("t"), z, ca.vertcat(v, parameters), shared, rates, z.numel())
    trial = (schemes.iterate if plant.dt else schemes.explicit)(system, length)
    arguments, names = [z, length, system.held, shared], ["z", "length", "held", SHARED]
    moved = ca.densify(ca.substitute(ca.vertcat(trial.state, trial.error), system.t, 0))
    advance = ca.Function("advance", arguments, [moved], names, ["out"], {"never_inline": True})

    state = ca.SX.sym("state", firmware.numel_out(0) - v.numel() - 1)
    noise = ca.SX.sym("noise", len(measured))
    setpoints = ca.SX.sym("setpoints", firmware.numel_in(0) - state.numel() - noise.numel())
    y = (unit.x_rest + unit.scale * z)[[plant.x.index(x) for x in measured]] + noise
    stepped = firmware(ca.vertcat(state, y, setpoints), weights)
    output, status, following = ca.vertsplit(stepped, [0, v.numel(), v.numel() + 1, stepped.numel()])
    push = ca.SX.sym("push", v.numel())
    low, high = np.array(plant.input_limits, float).reshape(-1, 2).T
    u = ca.fmax(low, ca.fmin(high, output + push))

    older, newer = ca.SX.sym("older", v.numel()), ca.SX.sym("newer", v.numel())
    path, error = [z], ca.SX(0)
    for segment in range(segments):
        duration, is_fresh, is_older = ca.horzsplit(timing[segment, :])
        applied = ca.if_else(is_fresh, u, ca.if_else(is_older, older, newer))
        point = path[-1]
        for _ in range(substeps):
            moved = advance(point, duration / substeps, ca.vertcat(applied - unit.u_rest, parameters), shared)
            point, error = moved[:-1], ca.fmax(error, moved[-1])
        path.append(point)

    inputs = [z, state, ca.vertcat(push, noise, setpoints, parameters), older, newer, shared]
    outputs = [path[-1], following, u, ca.vertcat(*path[1:]), ca.vertcat(status, ca.sqrt(error))]
    names = ["z", "state", "signals", "older", "newer", SHARED]
    function = ca.Function("period", inputs, list(map(ca.densify, outputs)), names, [f"out{k}" for k in range(5)])
    stages = 1 if plant.dt else 12
    operations = firmware.n_instructions() + segments * substeps * (
        stages * ca.n_nodes(rates) + advance.n_instructions()
    )
    return _Period(function, graph.values(plant.parameters), operations)
