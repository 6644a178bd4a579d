"""Closed-loop runs on the compiled plant, recorded at the times on which gradients and fits are summed."""

from dataclasses import dataclass

import numpy as np

from workbench.codegen import Law, Status
from workbench.experiment import Rig
from workbench.experiment.motion import motion_law
from workbench.model import Problem
from workbench.symbolic.lqr import lqr

_INTERVALS = 40  # over the main motion; the gradient's error is then about 1%, and its effect on the cost the square
_STEP_GROWTH = 0.25  # of a step, as a share of the time since the start or since the main motion ended
_PATIENCE = 10  # a run is lost if it takes this many times the main motion and LQR's settling together
_SETTLING = 3  # time constants
_AT_REST = 3e-3  # as a share of the start's distance; LQR's value stands for the 1e-5 of the cost that is left
_RUNAWAY = 3  # in diagonals of the unit box
_TOLERANCE = 1e-5
_MAX_STEPS = 1000  # a run that chatters is given up early
_PARAMETER_CORNERS = 4
_STILL = 1e-9  # a rate or a step this small at the origin is rounding


@dataclass(frozen=True)
class Rollouts:
    """`states` (runs, times, states) are zero once a run has ended. A cost is infinite unless its run came to rest."""

    states: np.ndarray
    costs: np.ndarray
    reach: np.ndarray


class Simulation:
    """The plant at its declared parameter values, which are variant 0, and at corners of their ranges.

    Attributes:
        times: close over the fast modes and the main motion, which lasts `duration`, and ever wider after it.
        span: that duration, in the unit that the running cost is counted per.
        opening, closing: the weights of each interval's first and last value, in its integral or its sum over steps.
        quadrature: the weight of each time over all the intervals, and one more.
        motion: from (z, v, ranged parameters) to z' or the next z, and the running cost.
        parameters: the ranged parameters' values, a row for each variant.
    """

    def __init__(self, problem: Problem, rig: Rig, fastest: float, slowest: float, duration: float) -> None:
        plant = problem.plant
        self.problem = problem
        times = [0.0]
        while times[-1] < _PATIENCE * (duration + _SETTLING * slowest):
            early = fastest / 2 + _STEP_GROWTH * times[-1]
            late = duration / _INTERVALS + _STEP_GROWTH * max(times[-1] - duration, 0)
            times.append(times[-1] + min(early, late))
        self.times = rig.on_grid(np.array(times))
        self.span = duration / plant.time.tick
        steps = np.diff(self.times)
        self.opening = plant.time.total(np.ones(1), np.zeros(1), steps)
        self.closing = plant.time.total(np.zeros(1), np.ones(1), steps)
        self.quadrature = np.append(self.opening, self.opening[-1]) + np.append(0, self.closing)
        ranged = list(plant.parameter_ranges)
        self.motion = motion_law(plant, ranged, [plant.unit.to_unit(problem.cost)])
        self.parameters = self._variants()
        self.rigs = [rig, *(rig.varied(dict(zip(ranged, values))) for values in self.parameters[1:])]

    def _variants(self) -> np.ndarray:
        """Values that move the equilibrium are left out: no run comes to rest with them, so its cost is infinite."""
        plant = self.problem.plant
        values = np.array([list(corner.values()) for corner in plant.range_corners(_PARAMETER_CORNERS)], float)
        drift = self.motion(np.hstack([np.zeros((len(values), len(plant.x + plant.u))), values]))
        return np.vstack([values[:1], values[1:][abs(drift[1:]).max(1) < _STILL]])

    def run(self, policy: Law, starts: np.ndarray, variants: np.ndarray | int = 0) -> Rollouts:
        """Run each start on its variant of the plant."""
        size = starts.shape[1]
        states = np.zeros((len(starts), len(self.times), size))
        costs = np.zeros(len(starts))
        p = lqr(self.problem).p
        for variant in np.unique(variants):
            chosen = np.broadcast_to(variants == variant, len(starts))
            flow = self.rigs[variant].run(
                policy,
                starts[chosen],
                self.times,
                tolerance=_TOLERANCE,
                escape=_RUNAWAY * np.sqrt(size),
                rest=_AT_REST * np.linalg.norm(starts[chosen], axis=1),
                max_steps=_MAX_STEPS,
            )
            ends = flow.final[:, :size]
            totals = flow.final[:, -1] + np.einsum("ri,ij,rj->r", ends, p, ends)
            costs[chosen] = np.where(flow.status == Status.SETTLED, totals, np.inf)
            states[chosen] = np.where(np.isnan(flow.states[..., :size]), 0, flow.states[..., :size])
        return Rollouts(states, costs, self.problem.plant.unit.reach(states).max(1))
