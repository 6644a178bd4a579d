"""The cheapest trajectories that direct optimisation finds, to set beside a controller's own.

A plan from the optimiser is never taken at its word. It is replayed on the rig as held corrections to a feedback
policy, which then brings the state to rest, and the cost is what the rig metered.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench import progress
from workbench.codegen import Law, Status
from workbench.errors import InputError
from workbench.experiment.arrays import read_states
from workbench.experiment.collocation import Collocation, Plan
from workbench.experiment.laws import policy_law
from workbench.experiment.rig import Rig
from workbench.model import Problem
from workbench.model.limits import check_size
from workbench.model.modes import growth
from workbench.symbolic.lqr import lqr, starting_policy

MAX_STARTS = 1000
_ACCURACY = 5e-5  # how closely a replay must match its plan for the search to stop
_ROUNDS = 3
_HOLDS = 48  # held corrections in one interval
_MAX_INTERVALS, _MAX_STEPS = 300, 2000


@dataclass(frozen=True, repr=False, eq=False)
class Trajectory:
    """The best run found from one start, in the user's units. This is a tested result: a cheaper run may exist.

    Attributes:
        cost: what the run really cost, until it came to rest. It is infinite if no run came to rest.
        policy_cost: the same for the policy that the search began with.
        converged: whether the optimiser's plan and its replay agree, so that `cost` is near a local optimum.
        times, states, inputs: the run, a row for each time.
    """

    cost: float
    policy_cost: float
    converged: bool
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray

    @property
    def excess(self) -> float:
        """The share by which the policy costs more than this run, and NaN if neither came to rest."""
        return self.policy_cost / self.cost - 1 if self.cost else 0.0

    def __repr__(self) -> str:
        doubt = "" if self.converged else ", not converged"
        return f"Trajectory(cost={self.cost:.7g}, the policy costs {self.excess:.3%} more{doubt})"


@dataclass(frozen=True)
class _Path:
    """A run in unit coordinates."""

    cost: float
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray


def optimise_trajectories(problem: Problem, initial_states: Any, policy: Any = None) -> list[Trajectory]:
    """Minimise the cost from each start by direct collocation, within the input limits.

    Args:
        initial_states: of shape (starts, states), or one state.
        policy: input -> expression, whose runs are the first guesses. Default: the initial policy, or else LQR.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"optimise_trajectories needs a Problem, and got a {type(problem).__name__}.")
    plant, unit = problem.plant, problem.plant.unit
    starts = read_states(plant, initial_states, "initial_states")
    check_size(len(starts), MAX_STARTS, "starts", "Optimise from fewer at once.")
    laws = starting_policy(problem) if policy is None else plant.adopt_policy(policy, "policy")
    return best_trajectories(problem, Rig(problem), policy_law(problem.plant, laws), unit.points(starts))


def best_trajectories(problem: Problem, rig: Rig, policy: Law, starts: np.ndarray) -> list[Trajectory]:
    """The same from starts in unit coordinates. A rig that has already run this policy compiles nothing more."""
    progress.report("optimising trajectories")
    search, seconds = _Search(problem, rig, policy), rig.seconds
    with np.errstate(all="ignore"):
        found = [search.best(start) for start in starts]
    rig.seconds = seconds  # a reference is no part of what a learner spent
    return found


class _Search:
    def __init__(self, problem: Problem, rig: Rig, policy: Law) -> None:
        self._plant, self._unit, self._rig, self._policy = problem.plant, problem.plant.unit, rig, policy
        self._regulator = regulator = lqr(problem)
        self._collocation = Collocation(problem, regulator.p)
        self._loop = self._unit.linearisation.a - self._unit.linearisation.b @ regulator.k
        poles = np.linalg.eigvals(self._loop)
        self._slow = max(-1 / growth(poles, rig.dt).max(), rig.dt or 0)
        self._fast = rig.dt or 1 / abs(poles).max()
        # Intervals come in blocks, so that starts share a solver. An input that meets its limit needs more of them.
        self._block = 72 if np.isfinite([rig.input_low, rig.input_high]).any() else 36

    @cached_property
    def _linear_policy(self) -> Law:
        return policy_law(self._plant, self._regulator.policy)

    def best(self, start: np.ndarray) -> Trajectory:
        """Plan, replay, and plan again on a finer mesh until the two agree."""
        nothing = np.zeros((0, self._rig.inputs))
        own = best = self._replay(self._policy, start, np.zeros(1), nothing)
        guess, converged = own if own.cost < np.inf else self._linear_guess(start), own.cost == 0
        for attempt in range(0 if converged else _ROUNDS):
            edges = self._mesh(guess, 2**attempt)
            at = edges[:-1, None] + np.diff(edges)[:, None] * self._collocation.nodes
            states = _sampled(guess.times, guess.states, at)
            inputs = _sampled(guess.times, guess.inputs, at - (self._rig.dt or 0))
            plan = self._collocation.solve(start, edges, states, inputs, guess.cost)
            replayed = self._follow(self._policy, start, edges, plan)
            if not replayed.cost <= 1.01 * plan.cost:  # this policy cannot hold the plant to the plan
                replayed = min(replayed, self._follow(self._linear_policy, start, edges, plan), key=lambda p: p.cost)
            best = min(best, replayed, key=lambda path: path.cost)
            converged = abs(best.cost - plan.cost) <= _ACCURACY * plan.cost
            if converged or best.cost == np.inf:
                break
            guess = best
        states, inputs = self._unit.states(best.states), self._unit.u_rest + best.inputs
        return Trajectory(best.cost, own.cost, bool(converged), best.times, states, inputs)

    def _linear_guess(self, start: np.ndarray) -> _Path:
        """What LQR would do to the linearisation, for a start that the policy does not bring to rest."""
        from scipy.linalg import expm

        dt, times = self._rig.dt, self._tail()
        steps = [np.linalg.matrix_power(self._loop, round(t / dt)) if dt else expm(self._loop * t) for t in times]
        states = np.array(steps) @ start
        return _Path(start @ self._regulator.p @ start, times, states, self._rig.clip(-states @ self._regulator.k.T))

    def _tail(self) -> np.ndarray:
        """Times from zero that resolve the fastest mode, and last until far slower policies have settled."""
        times = np.union1d(np.geomspace(self._fast / 20, 1000 * self._slow, 400), np.linspace(0, 10 * self._slow, 400))
        return np.unique((times / self._rig.dt).round()) * self._rig.dt if self._rig.dt else times

    def _mesh(self, path: _Path, fineness: int) -> np.ndarray:
        """Edges of intervals that last until little cost is left, and are short where the path turns quickly."""
        left = np.einsum("ti,ij,tj->t", path.states, self._regulator.p, path.states)
        left = np.maximum.accumulate(left[::-1])[::-1] / max(left.max(), 1e-300)
        end = max(int(np.count_nonzero(left > 1e-5 / fineness)), 2) + 1
        times, left = path.times[:end], left[:end]
        if dt := self._rig.dt:
            return dt * np.arange(min(self._block * int(1 + times[-1] / dt / self._block), _MAX_STEPS) + 1)
        both = np.hstack([path.states, path.inputs / (abs(path.inputs).max(0) + 1e-300) * abs(path.states).max()])[:end]
        sizes = np.maximum.accumulate(np.linalg.norm(both, axis=1)[::-1])[::-1] + 1e-300
        turning = np.linalg.norm(np.diff(both, axis=0), axis=1) / sizes[:-1] + np.diff(times) / times[-1]
        effort = np.append(0, np.cumsum(turning * (left[:-1] + 1e-6) ** 0.15))
        count = min(fineness * self._block * int(1 + 2 * effort[-1] / self._block), _MAX_INTERVALS)
        return np.asarray(np.interp(np.linspace(0, effort[-1], count + 1), effort, times))

    def _follow(self, policy: Law, start: np.ndarray, edges: np.ndarray, plan: Plan) -> _Path:
        """Replay a plan, with the push that makes the policy ask for the planned input along the planned states."""
        rig, nodes = self._rig, self._collocation.nodes
        firsts = np.vstack([start, plan.states[:-1, -1]])
        if rig.dt:
            return self._replay(policy, start, edges, plan.inputs[:, 0] - policy(firsts))
        shares = np.arange(_HOLDS) / _HOLDS
        middles = shares + 0.5 / _HOLDS
        states = _through(np.append(0, nodes), np.concatenate([firsts[:, None], plan.states], axis=1), middles)
        times = np.append((edges[:-1, None] + np.diff(edges)[:, None] * shares).ravel(), edges[-1])
        return self._replay(policy, start, times, rig.clip(_through(nodes, plan.inputs, middles)) - policy(states))

    def _replay(self, policy: Law, start: np.ndarray, times: np.ndarray, pushes: np.ndarray) -> _Path:
        """Run the policy with `pushes[k]` added from `times[k]` on, and then alone until the state is at rest."""
        rig, times = self._rig, np.append(times, times[-1] + self._tail()[1:])
        held = np.zeros((len(times), rig.inputs))
        held[: len(pushes)] = np.nan_to_num(pushes)
        size = float(np.linalg.norm(start))
        if not size:
            return _Path(0.0, times[:1], start[None], held[:1])
        arriving = np.roll(held, 1, axis=0)[None]
        flow = rig.run(
            policy, start[None], times, pushes=arriving, tolerance=1e-9, escape=100 * (1 + size), rest=1e-6 * size
        )
        kept = times <= flow.stop[0] + (rig.dt or 0) / 2
        states = np.nan_to_num(flow.states[0, kept, :-1])
        cost = float(flow.final[0, -1]) if flow.status[0] == Status.SETTLED else np.inf
        return _Path(cost, times[kept], states, rig.clip(policy(states) + held[kept]))


def _sampled(times: np.ndarray, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(at, times, column) for column in values.T], axis=-1)


def _through(nodes: np.ndarray, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each interval's polynomial through `values` (intervals, nodes, size), at these shares, in order of time."""
    weights = np.vander(shares, len(nodes)) @ np.linalg.inv(np.vander(nodes))
    return np.asarray((weights @ values).reshape(-1, values.shape[-1]))
