"""A closed loop under ideal state feedback, on the compiled rig."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import sympy as sp

from workbench.codegen import Flow, Law, Status
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law
from workbench.experiment.motion import motion_law
from workbench.learn.runs import ESCAPE
from workbench.learn.scales import room_of
from workbench.model import ClosedLoop, Plant

_FIRST_TIME = 0.05  # of the fastest time constant, so that the first swing is seen
_TIMES = 160  # spaced geometrically, they are about 5% apart on a loop whose modes span two decades


@dataclass(frozen=True)
class Runs:
    """Closed-loop runs in unit coordinates. `reach` is how far toward the domain's edge each went, where 1 is on it."""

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
        """The metered totals on a rig that has a cost. A cost is infinite unless its run came to rest."""
        return np.where(self.settled, self.flow.final[:, -1], np.inf)

    @property
    def final(self) -> np.ndarray:
        """Where each run ended."""
        return self.flow.final[:, : self.states.shape[-1]]


@dataclass(frozen=True)
class Simulator:
    """`law` is the loop's policy as the rig runs it. A learner passes its own, whose code is compiled already."""

    loop: ClosedLoop
    rig: Rig
    law: Law

    @classmethod
    def of(cls, loop: ClosedLoop, rig: Rig | None = None) -> Self:
        """On a rig of the loop's plant. To meter a cost, pass one that was made from the problem."""
        return cls(loop, rig or Rig(loop.plant), policy_law(loop.plant, loop.policy))

    @property
    def plant(self) -> Plant:
        """The loop's plant."""
        return self.loop.plant

    def varied(self, parameters: Mapping[sp.Symbol, float]) -> Self:
        """The same controller on a rig with other values of some parameters."""
        return replace(self, rig=self.rig.varied(parameters)) if parameters else self

    @cached_property
    def times(self) -> np.ndarray:
        """Times from zero that resolve the fastest mode, and outlast the slowest."""
        poles = self.loop.poles
        fastest = self.loop.time.fastest_rate(poles)
        later = np.geomspace(_FIRST_TIME / fastest, self.loop.time.horizon(poles, fastest), _TIMES)
        return self.rig.on_grid(np.append(0, later))

    @cached_property
    def _escape(self) -> float:
        """How far a run may stray. A badly scaled loop swings far beyond the domain, and still comes to rest."""
        return float(ESCAPE * room_of(self.loop, self.times) * np.sqrt(self.rig.states))

    def inputs(self, points: np.ndarray) -> np.ndarray:
        """The v that the actuators apply at each point."""
        return self.rig.clip(self.law(points))

    def run(self, starts: np.ndarray, times: np.ndarray | None = None, tolerance: float = 1e-8) -> Runs:
        """Run each start until it comes to rest, runs away, or the times end."""
        times = self.times if times is None else times
        flow = self.rig.run_to_rest(self.law, starts, times, tolerance, self._escape)
        states = flow.states[..., : self.rig.states]
        visited = np.concatenate([states, flow.final[:, None, : self.rig.states]], axis=1)
        reach = np.nanmax(self.plant.unit.reach(visited), axis=1)
        return Runs(times, states, self.inputs(states), flow, reach)

    @cached_property
    def _rates(self) -> Law:
        return motion_law(self.plant)

    def rates(self, points: np.ndarray) -> np.ndarray:
        """z' at each point, or the next z, for the declared parameter values."""
        return self._rates(np.concatenate([points, self.inputs(points)], axis=-1))
