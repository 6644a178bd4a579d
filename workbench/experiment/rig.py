"""The simulated rig: it runs experiments on the compiled plant, and gives back only what sensors would record."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Flow, Graph, Integrator, Law, Status
from workbench.codegen.integrator import MAX_STEPS
from workbench.codegen.schemes import System
from workbench.experiment.motion import formulas, motion
from workbench.experiment.signal import Signal
from workbench.model import Plant, Problem
from workbench.model.evaluate import vectorised

TOLERANCE = 1e-10
ESCAPE = 1e6

_Loop = Callable[[Law, Law, bool], Integrator]


@dataclass(frozen=True)
class Outcome:
    """The total cost from each start, infinite if it did not come to rest, and how long each run took."""

    costs: np.ndarray
    durations: np.ndarray


class Rig:
    """A plant to experiment on, in unit coordinates. Policies are laws from z to v, and the actuator clips.

    A rig made from a Problem also meters the cost, as one more state. `seconds` counts the plant time spent in `run`.
    It keeps no equations: a learner that holds one is model-free.
    """

    def __init__(self, model: Plant | Problem, parameters: Mapping[sp.Symbol, sp.Expr] | None = None) -> None:
        plant = model.plant if isinstance(model, Problem) else model
        self.dt, self.states, self.inputs = plant.dt, len(plant.x), len(plant.u)
        self.input_low, self.input_high = plant.unit.input_low, plant.unit.input_high
        self.seconds, self._silence = 0.0, Signal((sp.S.Zero,) * self.inputs)
        self.patience = 200_000
        self._loop, graph = _closed_loops(model, plant)
        values = {**plant.parameters, **(parameters or {})}
        self._constants, self._parameters = graph.values(values), {p: float(value) for p, value in values.items()}
        self._evaluator = cache(lambda: vectorised(list(values), graph.constants))

    def varied(self, parameters: Mapping[sp.Symbol, float]) -> "Rig":
        """A rig on the same compiled code, with other values of some parameters."""
        other = self.fresh()
        other._parameters = {**self._parameters, **parameters}
        other._constants = self._evaluator()(np.array(list(other._parameters.values())))
        return other

    def fresh(self) -> "Rig":
        """The same rig and compiled code, with its clock at zero."""
        twin = copy.copy(self)
        twin.seconds = 0.0
        return twin

    def clip(self, inputs: np.ndarray) -> np.ndarray:
        """What the actuators apply when asked for these inputs."""
        return np.asarray(np.clip(inputs, self.input_low, self.input_high))

    def on_grid(self, times: np.ndarray) -> np.ndarray:
        """The times, or for a discrete plant the nearest whole steps."""
        return np.unique(np.round(times / self.dt)) * self.dt if self.dt else times

    def is_compiled(self, policy: Law) -> bool:
        """Whether experiments under this policy run as machine code."""
        return self._loop(policy, self._silence.law, False).compiled

    def run(
        self,
        policy: Law,
        starts: np.ndarray,
        times: np.ndarray,
        signal: Signal | None = None,
        *,
        pushes: np.ndarray | float = 0.0,
        noise: np.ndarray | None = None,
        tolerance: float = TOLERANCE,
        escape: float = ESCAPE,
        rest: np.ndarray | float = 0.0,
        scale: np.ndarray | float = 1.0,
        offset: np.ndarray | float = 0.0,
        max_steps: int = MAX_STEPS,
    ) -> Flow:
        """Apply clip(policy + signal + push) from each start, where `pushes[start, k]` is held up to `times[k]`.

        The policy sees the state plus `noise`, which is held likewise. The states are recorded as `offset + scale z`.
        """
        signal = signal or self._silence
        integrator = self._loop(policy, signal.law, noise is not None)
        shared = np.concatenate([self._constants, self.input_low, self.input_high, policy.weights, signal.law.weights])
        grid, held = times, np.asarray(pushes)
        if len(signal.switches):
            breaks = signal.breaks(times[0], times[-1])
            if self.dt:  # a switch takes effect with the next step to begin
                breaks = np.minimum(times[0] + self.dt * np.ceil((breaks - times[0]) / self.dt - 1e-6), times[-1])
            grid = np.union1d(times, breaks)
            held = np.broadcast_to(held, np.broadcast_shapes(held.shape, (1, len(times), self.inputs)))
            held = held[:, np.searchsorted(times, grid)]
            earlier = np.append(grid[0], grid[:-1])
            held = held + signal.level(earlier + 1e-6 * self.dt if self.dt else (earlier + grid) / 2)
        if noise is not None:
            held = np.broadcast_to(held, (len(starts), len(grid), self.inputs))
            held = np.concatenate([held, noise[:, np.searchsorted(times, grid)]], axis=2)
        flow = integrator.run(
            starts,
            grid,
            shared,
            held,
            tolerance=tolerance,
            escape=escape,
            rest=rest,
            scale=scale,
            offset=offset,
            max_steps=max_steps,
        )
        self.seconds += float((flow.stop - times[0]).sum())
        if grid is times:
            return flow
        return Flow(flow.states[:, np.searchsorted(grid, times)], flow.final, flow.status, flow.stop)

    def run_to_rest(
        self, policy: Law, starts: np.ndarray, times: np.ndarray, tolerance: float = 1e-7, escape: float | None = None
    ) -> Flow:
        """Run each start until it is 10,000 times nearer to rest.

        One fails if it strays past `escape`, by default four domains, or takes more steps than the rig's `patience`.
        """
        rest = 1e-4 * np.linalg.norm(starts, axis=1) + 1e-150
        escape = escape or 4 * np.sqrt(self.states)
        return self.run(policy, starts, times, tolerance=tolerance, escape=escape, rest=rest, max_steps=self.patience)

    def settle(self, policy: Law, starts: np.ndarray, horizon: float, tolerance: float = 1e-7) -> Outcome:
        """The cost of running each start to rest."""
        flow = self.run_to_rest(policy, starts, np.array([0, horizon]), tolerance)
        return Outcome(np.where(flow.status == Status.SETTLED, flow.final[:, -1], np.inf), flow.stop)


def _closed_loops(model: Plant | Problem, plant: Plant) -> tuple[_Loop, Graph]:
    """The one holder of the equations. It builds an integrator for each form of policy and signal, once."""
    unit = plant.unit
    z, v = ca.SX.sym("z", len(unit.z)), ca.SX.sym("v", len(unit.v))
    graph = Graph({symbol: both[k] for symbols, both in ((unit.z, z), (unit.v, v)) for k, symbol in enumerate(symbols)})
    metered = [unit.to_unit(model.cost)] if isinstance(model, Problem) else []
    rates, limits = graph.column([*formulas(plant), *metered]), ca.SX.sym("limits", len(unit.v), 2)
    rates[: len(unit.z)] = motion(plant, rates[: len(unit.z)], z, v, graph.slots)
    equations = ca.Function("plant", [z, v, graph.slots], [rates])
    bounds = np.column_stack([unit.input_low, unit.input_high])
    integrators: dict[tuple[str, str, bool], Integrator] = {}

    def build(policy: ca.Function, signal: ca.Function, noisy: bool) -> Integrator:
        time, push, total = ca.SX.sym("t"), ca.SX.sym("push", len(unit.v)), ca.SX.sym("total", len(metered))
        weights, tones = policy.sx_in(1), ca.SX.sym("tones", signal.numel_in(1))
        noise = ca.SX.sym("noise", z.numel() * noisy)
        asked = policy(z + noise if noisy else z, weights) + signal(time, tones) + push
        for k in np.flatnonzero(np.isfinite(bounds).any(1)):
            asked[k] = ca.if_else(
                asked[k] < limits[k, 0], limits[k, 0], ca.if_else(asked[k] > limits[k, 1], limits[k, 1], asked[k])
            )
        rate = equations(z, asked, graph.slots)
        if plant.dt:
            rate += ca.vertcat(ca.SX.zeros(z.shape), total)
        shared = ca.vertcat(graph.slots, ca.vec(limits), weights, tones)
        system = System(time, ca.vertcat(z, total), ca.vertcat(push, noise), shared, rate, z.numel())
        return Integrator(system, plant.dt)

    def loop(policy: Law, signal: Law, noisy: bool) -> Integrator:
        key = policy.form, signal.form, noisy
        if key not in integrators:
            integrators[key] = build(policy.function, signal.function, noisy)
        return integrators[key]

    return loop, graph
