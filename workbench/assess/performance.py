"""How a controller does in simulation: beside other policies, the best trajectories found, and the HJB equation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.assess.runs import ClosedLoop, Runs
from workbench.codegen import Law
from workbench.experiment.optimise import Trajectory, best_trajectories
from workbench.learn.survey import draw
from workbench.model import Problem
from workbench.report.page import percent_at_most
from workbench.studies.study import Claim
from workbench.symbolic.lqr import lqr

CONTROLLER, START, LQR = "this controller", "starting policy", "LQR"
_STARTS, _EXAMPLES = 200, 3


@dataclass(frozen=True)
class Standing:
    """A policy's record on the test starts. `ratio` is its cost over the controller's, where both came to rest."""

    name: str
    settled: int
    inside: int
    ratio: float


@dataclass(frozen=True)
class Performance:
    """Everything here is tested on samples. Points are in unit coordinates.

    Attributes:
        starts: random starts that learning never saw.
        examples: a few far starts that the controller brings to rest inside the domain, where it brings any.
        runs: each policy's runs from the examples.
        best: the cheapest trajectory found from each example.
    """

    starts: np.ndarray
    standings: tuple[Standing, ...]
    examples: np.ndarray
    runs: dict[str, Runs]
    best: tuple[Trajectory, ...]

    @property
    def excess(self) -> float | None:
        """The most by which the controller costs more than the best trajectory found, as a share."""
        gaps = [path.excess for path in self.best if path.converged and np.isfinite(path.excess)]
        return max(gaps, default=None)

    def claims(self) -> list[Claim]:
        """The comparison with the best trajectories, where there is a cost to compare."""
        if not self.best:
            return []
        if self.excess is None:
            evidence = "Direct optimisation did not converge from any example start."
            return [Claim("The controller is close to the best trajectories", "undecided", evidence)]
        count = sum(path.converged for path in self.best)
        statement = f"The controller costs at most {percent_at_most(self.excess)} more than the best trajectory found"
        return [Claim(statement, "tested", f"Direct trajectory optimisation from {count} start{'s' * (count > 1)}.")]


def measure(loop: ClosedLoop, problem: Problem | None, rng: np.random.Generator) -> Performance:
    """Run the controller and, for a problem, the starting policy and LQR from the same fresh starts."""
    plant, loops = loop.plant, {CONTROLLER: loop}
    if problem:
        rivals = {START: problem.initial_policy, LQR: lqr(problem).policy}
        loops |= {name: ClosedLoop.of(plant, loop.rig, policy) for name, policy in rivals.items() if policy}
    starts = draw(plant.unit.low, plant.unit.high, _STARTS, rng)
    records = {name: each.run(starts) for name, each in loops.items()}
    own = records[CONTROLLER]
    standings = tuple(_standing(name, runs, own if problem else None) for name, runs in records.items())
    merit = (
        4.0 * own.settled
        + 2.0 * (own.reach <= 1)
        + plant.unit.reach(starts) * (own.flow.final[:, -1] > 0 if problem else 1)
    )
    picked = np.argsort(-merit, kind="stable")[:_EXAMPLES]
    moving = np.linalg.norm(own.states[picked], axis=2) > 0.02 * np.linalg.norm(starts[picked], axis=1)[:, None]
    end = own.times[min(np.flatnonzero(moving.any(0)).max() + 1, len(own.times) - 1)]
    times = loop.rig.on_grid(np.union1d(np.linspace(0, end, 150), np.linspace(0, end / 10, 50)))
    runs = {name: each.run(starts[picked], times) for name, each in loops.items()}
    best = best_trajectories(problem, loop.rig, loop.law, starts[picked]) if problem else []
    return Performance(starts, standings, starts[picked], runs, tuple(best))


def _standing(name: str, runs: Runs, own: Runs | None) -> Standing:
    ratio = np.nan
    if own is not None and (both := runs.settled & own.settled & (own.costs > 0)).any():
        ratio = float((runs.costs[both] / own.costs[both]).mean())
    return Standing(name, int(runs.settled.sum()), int((runs.settled & (runs.reach <= 1)).sum()), ratio)


@dataclass(frozen=True)
class Residual:
    """r(x, mu) + the rate of change of V under mu, which is zero where V is the policy's true cost."""

    problem: Problem
    loop: ClosedLoop
    value: Law

    @cached_property
    def _cost(self) -> Law:
        unit = self.problem.plant.unit
        return Law.of(unit.z + unit.v, [unit.to_unit(self.problem.cost)])

    def share(self, points: np.ndarray) -> np.ndarray:
        """Its size at each point, as a share of the running cost there. A tiny cost is raised to what is typical."""
        loop, rates = self.loop, self.loop.rates(points)
        cost = self._cost(np.hstack([points, loop.inputs(points)]))[:, 0]
        if loop.plant.dt:
            change = (self.value(rates) - self.value(points))[:, 0]
        else:
            change = (self.value.jacobian()(points) * rates).sum(1)
        squares = (points**2).sum(1) + 1e-300
        return np.asarray(abs(cost + change) / np.maximum(cost, 0.01 * np.median(cost / squares) * squares + 1e-300))
