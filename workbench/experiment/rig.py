"""The simulated rig: it runs experiments on the compiled plant, and gives back only what sensors would record."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.codegen import Flow, Law, Status
from workbench.codegen.graph import constant_values
from workbench.codegen.integrator import MAX_STEPS
from workbench.experiment.compiled import CompiledPlant
from workbench.experiment.signal import Signal
from workbench.model import Plant, Problem
from workbench.model.time_base import SAME_STEP

TOLERANCE = 1e-10  # of one step, which keeps a stable run within about 1e-9 of its domain
ESCAPE = 1e6  # domains from rest: no model means anything there, and its powers are still far from overflowing
_COST_TOLERANCE = 1e-7  # for runs that only compare costs, which differ by far more
_PATIENCE = 200_000  # steps for a run to rest. A smooth loop needs hundreds, and only one that chatters needs more
_RESTING = 1e-4  # of the first distance from rest. What remains of a quadratic cost is then 1e-8 of the total
_STRAYING = 4  # domains from rest, beyond which a run is not followed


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
        self.dt = plant.dt
        self.time = plant.time
        self.states = len(plant.x)
        self.inputs = len(plant.u)
        self.input_low = plant.unit.input_low
        self.input_high = plant.unit.input_high
        self.seconds = 0.0
        self.patience = _PATIENCE
        self._silence = Signal((sp.S.Zero,) * self.inputs)
        self._compiled = CompiledPlant(model)
        values = {**plant.parameters, **(parameters or {})}
        self._parameters = {p: float(value) for p, value in values.items()}
        self._constants = constant_values(self._compiled.constants, values)

    def varied(self, parameters: Mapping[sp.Symbol, float]) -> "Rig":
        """A rig on the same compiled code, with other values of some parameters."""
        other = self.fresh()
        other._parameters = {**self._parameters, **parameters}
        other._constants = self._compiled.quick_constants(np.array(list(other._parameters.values())))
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
        return np.unique(self.time.whole_steps(times))

    def is_compiled(self, policy: Law) -> bool:
        """Whether experiments under this policy run as machine code."""
        return self._compiled.integrator(policy, self._silence.law, False).compiled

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
        integrator = self._compiled.integrator(policy, signal.law, noise is not None)
        shared = np.concatenate([self._constants, self.input_low, self.input_high, policy.weights, signal.law.weights])
        grid, held = self._with_switches(times, np.asarray(pushes), signal)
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

    def _with_switches(self, times: np.ndarray, pushes: np.ndarray, signal: Signal) -> tuple[np.ndarray, np.ndarray]:
        """The times with the signal's switches among them, and what is held on the way to each."""
        if not len(signal.switches):
            return times, pushes
        breaks = signal.breaks(times[0], times[-1])
        # A switch takes effect with the next step to begin.
        breaks = np.minimum(times[0] + self.time.whole_steps(breaks - times[0], up=True), times[-1])
        grid = np.union1d(times, breaks)
        pushes = np.broadcast_to(pushes, np.broadcast_shapes(pushes.shape, (1, len(times), self.inputs)))
        earlier = np.append(grid[0], grid[:-1])
        within = earlier + SAME_STEP * self.dt if self.dt else (earlier + grid) / 2
        return grid, pushes[:, np.searchsorted(times, grid)] + signal.level(within)

    def run_to_rest(
        self,
        policy: Law,
        starts: np.ndarray,
        times: np.ndarray,
        tolerance: float = _COST_TOLERANCE,
        escape: float | None = None,
    ) -> Flow:
        """Run each start until it is 10,000 times nearer to rest.

        One fails if it strays past `escape`, by default four domains, or takes more steps than the rig's `patience`.
        """
        rest = _RESTING * np.linalg.norm(starts, axis=1) + np.sqrt(np.finfo(float).tiny)
        escape = escape or _STRAYING * np.sqrt(self.states)
        return self.run(policy, starts, times, tolerance=tolerance, escape=escape, rest=rest, max_steps=self.patience)

    def settle(self, policy: Law, starts: np.ndarray, horizon: float, tolerance: float = _COST_TOLERANCE) -> Outcome:
        """The cost of running each start to rest."""
        flow = self.run_to_rest(policy, starts, np.array([0, horizon]), tolerance)
        totals = flow.final[:, -1]  # NaN after an input whose cost is infinite
        return Outcome(np.where((flow.status == Status.SETTLED) & ~np.isnan(totals), totals, np.inf), flow.stop)
