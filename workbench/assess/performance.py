"""How a controller does in simulation: beside other policies, the best trajectories found, and the HJB equation."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.assess.simulator import Runs, Simulator
from workbench.claims import Claim
from workbench.codegen import Law
from workbench.experiment.optimal.starts import UnitBox, box_samples, representatives
from workbench.experiment.optimise import Trajectory, best_trajectories
from workbench.learn.sites import draw
from workbench.model import ClosedLoop, Plant, Problem
from workbench.symbolic.lqr import lqr

CONTROLLER = "this controller"
START = "starting policy"
LQR = "LQR"

_STARTS = 200
_EXAMPLES = 3  # each costs several trajectory optimisations
_NEARLY_AT_REST = 0.02  # the pictures end when every example is within this share of its start's distance
_NEGLIGIBLE_COST = 0.01  # as a share of the cost that is typical at that distance from rest
_TINY = np.finfo(float).tiny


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
        examples: a few of the required starts. With none required, far starts that the controller brings to rest
            inside the domain, where it brings any.
        runs: each policy's runs from the examples.
        costs: each policy's cost from each example. It is infinite if the run does not come to rest or, from a required
            start, if it leaves the domain.
        best: the cheapest trajectory found from each example, which stays in the domain if that is a required start.
        required: whether the examples are required starts.
        missed: the share of a sample of the required starts that the controller does not bring to rest in the domain.
    """

    starts: np.ndarray
    standings: tuple[Standing, ...]
    examples: np.ndarray
    runs: dict[str, Runs]
    costs: dict[str, np.ndarray]
    best: tuple[Trajectory, ...] = ()
    required: bool = False
    missed: float = 0.0

    @property
    def excess(self) -> float | None:
        """The most by which the controller costs more than the best trajectory found, as a share.

        It is infinite if only the trajectory comes to rest. A search that failed and gained nothing says nothing.
        """
        return max((path.excess for path in self._compared), default=None)

    @property
    def _compared(self) -> list[Trajectory]:
        return [path for path in self.best if path.converged or path.excess > 0]

    def knowing(self, other: "Performance") -> "Performance":
        """Against the cheaper of the trajectories that either found, wherever they had the same example."""
        best = list(self.best)
        for ours, theirs in np.argwhere((self.examples[:, None] == other.examples).all(2)):
            cheaper = min(best[ours], other.best[theirs], key=lambda path: path.cost)
            guesses = max(best[ours].guesses, other.best[theirs].guesses)
            best[ours] = replace(cheaper, policy_cost=best[ours].policy_cost, guesses=guesses)
        return replace(self, best=tuple(best))

    def claims(self) -> list[Claim]:
        """The comparison with the best trajectories, where there is a cost to compare."""
        return [self._excess_claim()] if self.best else []

    def _excess_claim(self) -> Claim:
        figures = {
            "required_starts": self.required,
            "starts": len(self._compared),
            "guesses": sum(path.guesses for path in self._compared),
        }
        # A required start from which everything fails has no gap, but must not be left out of a claim about them.
        fails = self.excess == np.inf or (self.required and any(path.policy_cost == np.inf for path in self.best))
        if self.excess is None or fails:
            return Claim("performance.excess", "undecided", {**figures, "fails": fails})
        worst = next(k for k, path in enumerate(self.best) if path.excess == self.excess)
        lqr_cost = float(self.costs[LQR][worst])
        costs = {
            "cost": self.best[worst].policy_cost,
            "best_cost": self.best[worst].cost,
            "lqr_cost": lqr_cost if np.isfinite(lqr_cost) else None,
        }
        return Claim("performance.excess", "tested", {"excess": self.excess, **figures, **costs})

    def record(self, plant: Plant) -> dict[str, Any]:
        """Its part of result.json."""
        trajectories = [
            {
                "start": start,
                "policy_cost": path.policy_cost,
                "lqr_cost": lqr_cost,
                "cost": path.cost,
                "converged": path.converged,
                "guesses": path.guesses,
            }
            for start, lqr_cost, path in zip(plant.unit.states(self.examples), self.costs.get(LQR, ()), self.best)
        ]
        return {
            "starts": len(self.starts),
            "policies": [asdict(standing) for standing in self.standings],
            "best_trajectories": trajectories,
            "from_required_starts": self.required,
        }


def measure(
    simulator: Simulator,
    problem: Problem | None,
    rng: np.random.Generator,
    required: UnitBox | None = None,
) -> Performance:
    """Run the controller, the starting policy and LQR from the same fresh starts, and from any `required` box."""
    plant = simulator.plant
    simulators = {CONTROLLER: simulator}
    if problem:
        for name, policy in ((START, problem.initial_policy), (LQR, lqr(problem).policy)):
            if policy:
                simulators[name] = Simulator.of(ClosedLoop(plant, policy), simulator.rig)
    starts = draw(plant.unit.low, plant.unit.high, _STARTS, rng)
    records = {name: each.run(starts) for name, each in simulators.items()}
    own = records[CONTROLLER]
    standings = tuple(_standing(name, runs, own if problem else None) for name, runs in records.items())
    if required is not None and not np.any(required):
        required = None  # the equilibrium alone asks for nothing
    examples = (
        _far_starts(plant, own, problem is not None) if required is None else representatives(required, _EXAMPLES)
    )
    whole = {name: each.run(examples) for name, each in simulators.items()}
    times = simulator.rig.on_grid(_picture_times(whole[CONTROLLER]))
    runs = {name: each.run(examples, times) for name, each in simulators.items()}
    performance = Performance(starts, standings, examples, runs, costs={}, required=required is not None)
    if required is not None:
        missed = ~_succeeded(simulator.run(box_samples(required, _STARTS, rng)))
        performance = replace(performance, missed=float(missed.mean()))
    if not problem:
        return performance
    costs = {name: np.where(_succeeded(each) | (required is None), each.costs, np.inf) for name, each in whole.items()}
    best = best_trajectories(problem, simulator.rig, simulator.law, examples, inside_domain=required is not None)
    return replace(performance, costs=costs, best=tuple(best))


def _succeeded(runs: Runs) -> np.ndarray:
    """Which runs came to rest without leaving the domain. A start on its edge may lie a rounding outside."""
    return np.asarray(runs.settled & (runs.reach <= 1 + 1e-12))


def _standing(name: str, runs: Runs, own: Runs | None) -> Standing:
    ratio = np.nan
    if own is not None and (both := runs.settled & own.settled & (own.costs > 0)).any():
        ratio = float((runs.costs[both] / own.costs[both]).mean())
    return Standing(name, int(runs.settled.sum()), int(_succeeded(runs).sum()), ratio)


def _far_starts(plant: Plant, runs: Runs, is_metered: bool) -> np.ndarray:
    """The farthest starts, with those first that come to rest, and then those that stay inside and cost something."""
    starts = runs.states[:, 0]
    distance = plant.unit.reach(starts) * (runs.flow.final[:, -1] > 0 if is_metered else 1)
    return np.asarray(starts[np.lexsort((-distance, runs.reach > 1, ~runs.settled))[:_EXAMPLES]])


def _picture_times(runs: Runs) -> np.ndarray:
    """Even times while any run is moving, with more in the first tenth for its fast modes."""
    distances = np.linalg.norm(runs.states, axis=2)
    moving = (distances > _NEARLY_AT_REST * distances[:, :1]).any(0)
    end = runs.times[min(np.flatnonzero(moving).max() + 1, len(runs.times) - 1)]
    return np.union1d(np.linspace(0, end, 150), np.linspace(0, end / 10, 50))


@dataclass(frozen=True)
class Residual:
    """r(x, mu) + the rate of change of V under mu, which is zero where V is the policy's true cost."""

    problem: Problem
    simulator: Simulator
    value: Law

    @cached_property
    def _cost(self) -> Law:
        unit = self.problem.plant.unit
        return Law.of(unit.z + unit.v, [unit.to_unit(self.problem.cost)])

    def share(self, points: np.ndarray) -> np.ndarray:
        """Its size at each point, as a share of the running cost there. A tiny cost is raised to what is typical."""
        rates = self.simulator.rates(points)
        cost = self._cost(np.hstack([points, self.simulator.inputs(points)]))[:, 0]
        change = self.problem.plant.time.change_at(self.value, self.value.jacobian(), points, rates)
        squares = (points**2).sum(1) + _TINY
        typical = np.median(cost / squares) * squares
        return np.asarray(abs(cost + change) / np.maximum(cost, _NEGLIGIBLE_COST * typical + _TINY))
