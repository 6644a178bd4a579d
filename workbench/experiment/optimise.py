"""The cheapest trajectories that direct optimisation finds, to set beside a controller's own.

A plan from the optimiser is never taken at its word. It is replayed on the rig as held corrections to a feedback
policy, which then brings the state to rest, and the cost is what the rig metered.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.codegen import Law
from workbench.errors import InputError
from workbench.experiment.arrays import read_states
from workbench.experiment.laws import policy_law
from workbench.experiment.optimal.collocation import Path, Solution
from workbench.experiment.optimal.planner import Planner
from workbench.experiment.optimal.replay import Replay
from workbench.experiment.rig import Rig
from workbench.model import Problem
from workbench.model.limits import check_size
from workbench.symbolic.lqr import starting_policy

MAX_STARTS = 1000
_AGREEMENT = 5e-5  # how closely a replay must match its plan for the search to stop
_LOOSE_REPLAY = 0.01  # a replay that costs this share more than its plan was not held to it
_FINENESS = (2, 4)  # of the meshes that are tried after the first
_OVERSHOOT = 1e-3  # the domain binds at the nodes, so between them a run may pass its edge by this share


@dataclass(frozen=True, repr=False, eq=False)
class Trajectory:
    """The best run found from one start, in the user's units. This is a tested result: a cheaper run may exist.

    Attributes:
        cost: what the run really cost, until it came to rest. It is infinite if no run came to rest.
        policy_cost: the same for the policy that the search began with.
        converged: whether the optimiser's plan and its replay agree, so that `cost` is near a local optimum.
        times, states, inputs: the run, a row for each time.
        guesses: how many first guesses the optimiser started from.
    """

    cost: float
    policy_cost: float
    converged: bool
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    guesses: int

    @property
    def excess(self) -> float:
        """The share by which the policy costs more than this run, and NaN if neither came to rest."""
        return self.policy_cost / self.cost - 1 if self.cost else 0.0

    def __repr__(self) -> str:
        doubt = "" if self.converged else ", not converged"
        return f"Trajectory(cost={self.cost:.7g}, the policy costs {self.excess:.3%} more{doubt})"


def optimise_trajectories(
    problem: Problem, initial_states: Any, policy: Any = None, *, inside_domain: bool = False
) -> list[Trajectory]:
    """Minimise the cost from each start by direct collocation from several first guesses, within the input limits.

    Args:
        initial_states: of shape (starts, states), or one state.
        policy: input -> expression, whose runs are among the first guesses. Default: the initial policy, or else LQR.
        inside_domain: whether runs must stay in the domain. One that leaves it then has an infinite cost.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"optimise_trajectories needs a Problem, and got a {type(problem).__name__}.")
    plant = problem.plant
    starts = plant.unit.points(read_states(plant, initial_states, "initial_states"))
    check_size(len(starts), MAX_STARTS, "starts", "Optimise from fewer at once.")
    laws = starting_policy(problem) if policy is None else plant.adopt_policy(policy, "policy")
    return best_trajectories(problem, Rig(problem), policy_law(plant, laws), starts, inside_domain)


def best_trajectories(
    problem: Problem, rig: Rig, policy: Law, starts: np.ndarray, inside_domain: bool = False
) -> list[Trajectory]:
    """The same from starts in unit coordinates. A rig that has already run this policy compiles nothing more."""
    progress.report("optimising trajectories")
    optimiser = _Optimiser(problem, rig.fresh(), policy, inside_domain)  # a reference is no part of a learner's time
    with np.errstate(all="ignore"):
        return [optimiser.best(start) for start in starts]


class _Optimiser:
    def __init__(self, problem: Problem, rig: Rig, policy: Law, inside_domain: bool) -> None:
        self._unit = problem.plant.unit
        self._policy = policy
        self._room = 1.0 if inside_domain else np.inf
        self._planner = Planner(problem, self._room)
        self._replay = Replay(problem, rig, self._planner)

    def best(self, start: np.ndarray) -> Trajectory:
        """Plan, replay, and plan again on a finer mesh until the two agree."""
        run = self._replay.alone(self._policy, start)
        own = best = self._admitted(run)
        if own.cost == 0:
            return self._trajectory(own, own, converged=True, guesses=0)
        search = self._planner.search(start, run if run.cost < np.inf else None)
        plan = search.best
        for fineness in (*_FINENESS, None):
            if plan is None:
                break
            best = min(best, self._replayed(plan), key=lambda path: path.cost)
            if abs(best.cost - plan.cost) <= _AGREEMENT * plan.cost:
                return self._trajectory(best, own, converged=True, guesses=search.guesses)
            plan = self._planner.improve(start, self._planner.path(plan), fineness) if fineness else None
        return self._trajectory(best, own, converged=False, guesses=search.guesses)

    def _replayed(self, plan: Solution) -> Path:
        """The policy is tried first as the feedback, because its loop is compiled already."""
        run = self._admitted(self._replay.under_policy(self._policy, plan))
        if run.cost <= (1 + _LOOSE_REPLAY) * plan.cost:
            return run
        return min(run, self._admitted(self._replay.under_tracking(plan)), key=lambda path: path.cost)

    def _admitted(self, run: Path) -> Path:
        return run if self._unit.reach(run.states).max() <= self._room + _OVERSHOOT else replace(run, cost=np.inf)

    def _trajectory(self, best: Path, own: Path, converged: bool, guesses: int) -> Trajectory:
        states = self._unit.states(best.states)
        return Trajectory(best.cost, own.cost, converged, best.times, states, self._unit.u_rest + best.inputs, guesses)
