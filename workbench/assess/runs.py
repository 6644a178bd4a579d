"""A plant under one controller, for the tests that studies run on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from workbench.codegen import Flow, Law, Status
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law
from workbench.experiment.motion import motion_law
from workbench.model import Plant
from workbench.model.modes import settling_time
from workbench.symbolic.lqr import closed_loop_matrix


@dataclass(frozen=True)
class Runs:
    """Closed-loop runs in unit coordinates. A cost is infinite unless its run came to rest."""

    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    flow: Flow
    reach: np.ndarray

    @property
    def settled(self) -> np.ndarray:
        """Which runs came to rest."""
        return np.asarray(self.flow.status == Status.SETTLED)

    @property
    def costs(self) -> np.ndarray:
        """The metered totals, on a rig that has a cost."""
        return np.where(self.settled, self.flow.final[:, -1], np.inf)


@dataclass(frozen=True)
class ClosedLoop:
    """`policy` as exact inner expressions, and `law` as the rig runs it."""

    plant: Plant
    rig: Rig
    policy: tuple[sp.Expr, ...]
    law: Law

    @classmethod
    def of(cls, plant: Plant, rig: Rig, policy: tuple[sp.Expr, ...]) -> "ClosedLoop":
        """From the expressions alone."""
        return cls(plant, rig, policy, policy_law(plant, policy))

    @cached_property
    def poles(self) -> np.ndarray:
        """The eigenvalues of the linearised loop."""
        return np.linalg.eigvals(np.nan_to_num(closed_loop_matrix(self.plant, self.policy)))

    @cached_property
    def times(self) -> np.ndarray:
        """Times from zero that resolve the fastest mode, and last a hundred times the slowest."""
        dt = self.plant.dt
        fastest = 1 / dt if dt else abs(self.poles).max() or 1.0
        return self.rig.on_grid(np.append(0, np.geomspace(0.05 / fastest, settling_time(self.poles, dt, fastest), 160)))

    def inputs(self, points: np.ndarray) -> np.ndarray:
        """The v that the actuators apply at each point."""
        return self.rig.clip(self.law(points))

    def run(self, starts: np.ndarray, times: np.ndarray | None = None, tolerance: float = 1e-8) -> Runs:
        """Run each start until it comes to rest, runs away, or the times end."""
        times = self.times if times is None else times
        flow, count = self.rig.run_to_rest(self.law, starts, times, tolerance), self.rig.states
        states = flow.states[..., :count]
        visited = np.concatenate([states, flow.final[:, None, :count]], axis=1)
        reach = np.nanmax(self.plant.unit.reach(visited), axis=1)
        return Runs(times, states, self.inputs(states), flow, reach)

    @cached_property
    def _rates(self) -> Law:
        return motion_law(self.plant)

    def rates(self, points: np.ndarray) -> np.ndarray:
        """z' at each point, or the next z."""
        return self._rates(np.concatenate([points, self.inputs(points)], axis=-1))
