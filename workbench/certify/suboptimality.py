"""A proved bound on how much more than the best possible a policy costs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.certify import rays
from workbench.certify.attraction import Unprovable, survey
from workbench.certify.bellman import Bellman, DiscreteBellman
from workbench.certify.budget import Budget, share
from workbench.certify.landscape import Landscape
from workbench.certify.loop import Loop
from workbench.certify.results import Suboptimality
from workbench.certify.starts import enclosing_level
from workbench.errors import InputError, positive
from workbench.model import Problem

_GOOD, _WORST = 0.01, 1.0  # a set is widened while its gap is good, and a gap above the worst is not worth proving
_USEFUL_REACH = 0.6
_COARSE_MARGIN = 0.02


def certify_suboptimality(
    problem: Problem,
    value: Any,
    policy: Mapping[Any, Any],
    *,
    starts: Mapping[Any, Any] | None = None,
    bound: float | None = None,
    time_budget: float = 20.0,
    tolerance: float = 5e-4,
) -> Suboptimality:
    """Prove that from a level set of `value`, a policy costs at most 1 + bound times the least possible.

    The better `value` solves the HJB equation, the smaller the bound, and it grows with the set. By default the set
    reaches at least 60% of the way to the domain's edge, and further while the bound stays near 1% or hardly grows.

    Args:
        problem: the plant and the cost. The claim is for the declared parameter values.
        value: an approximation of the optimal value function.
        policy: input -> expression, clipped to the input limits.
        starts: state -> (low, high). Use the smallest set that holds this box.
        bound: use the largest set on which this bound can be proved, unless `starts` is given.
        time_budget: seconds after which to return what is proved so far.
        tolerance: about the smallest bound to try for.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"certify_suboptimality needs a Problem, and got a {type(problem).__name__}.")
    plant, budget, tolerance = problem.plant, Budget(time_budget), share(tolerance, "tolerance")
    function, loop = plant.adopt(value, "The value function"), Loop(plant, plant.adopt_policy(policy), ranged=False)
    goal = None if bound is None else positive(bound, "bound")
    progress.report("Bounding the suboptimality")
    try:
        function, landscape = survey(loop, function)
        with np.errstate(all="ignore"):
            proof = _Proof(problem, landscape, budget)
            level = proof.choose(goal) if starts is None else proof.around(starts)
            result = Suboptimality(plant.present(function), *proof.prove(level, tolerance, goal))
        if result.level < level * (0.9 if starts is None else 1):
            cause = "The time budget ran out" if budget.spent else "The proof failed further out"
            result = replace(result, reason=f"{cause}, so the set is smaller than the one aimed at.")
        elif result.bound > (goal or np.inf):
            result = replace(result, reason="No smaller bound could be proved on this set.")
    except Unprovable as obstacle:
        result = Suboptimality(plant.present(function), reason=str(obstacle))
    return replace(result, seconds=budget.elapsed)


def _gap(factors: np.ndarray) -> float:
    """The bound that the factors of `Bellman` give, rounded up."""
    return max(float((1 + 1e-12) / factors.prod() - 1), 0.0) if factors.min() > 0 else np.inf


class _Proof:
    """Samples say which factors each level set allows, and the prover checks slightly smaller ones."""

    def __init__(self, problem: Problem, landscape: Landscape, budget: Budget) -> None:
        if not landscape.curvature:
            raise Unprovable("The value function is not positive definite at the equilibrium.")
        if np.linalg.eigvalsh(problem.q)[0] <= 1e-12 * abs(problem.q).max():
            raise Unprovable("The cost is only semidefinite in the states, which leaves the inequalities no margin.")
        self.landscape, self.budget = landscape, budget
        self.bellman = (DiscreteBellman if problem.plant.dt else Bellman)(problem, landscape)
        edges = rays.to_edge(landscape, rays.directions(landscape, 50 * landscape.states))
        walls = rays.failures(landscape, landscape.height, edges, 0).lowest(4)
        walls = rays.descend(landscape, landscape.height, walls, 6, passes=0)
        self.top = min(0.998 * float(walls.levels[0]), self.bellman.top)
        self.heights, self.reaches, self.samples = np.empty(0), np.empty(0), np.empty((3 if problem.plant.dt else 2, 0))
        self.ends = edges[:, :0]
        self._sample(rays.first_above(landscape, self.top, edges, 2))

    def _sample(self, ends: np.ndarray) -> None:
        points = self.landscape.along(ends, _STEPS ** np.linspace(0.7, 1.3, ends.shape[1]))
        heights = np.fmax.accumulate(self.landscape.height.at(points)[0])
        factors = np.nan_to_num(self.bellman.factors(points))
        self.heights = np.append(self.heights, heights)
        self.reaches = np.append(self.reaches, self.landscape.reach(points))
        self.samples = np.hstack([self.samples, factors.reshape(len(factors), -1)])
        self.ends = np.hstack([self.ends, np.broadcast_to(ends[:, None], points.shape).reshape(len(ends), -1)])

    def _sharpen(self, level: float) -> None:
        """Sample up to one level's boundary, and then near the rays that allow the smallest factors."""
        landscape, rng = self.landscape, np.random.default_rng(0)
        self._sample(rays.level_set(landscape, level, 40 * landscape.states))
        for spread in np.geomspace(0.3, 0.05, 2 * (landscape.states - 2)) if landscape.states > 2 else ():
            worst = np.where(self.heights <= level * 1.001, self.samples[:2], np.inf).argmin(1)
            nearby = rays.near(landscape, self.ends[:, worst], spread, rng)
            self._sample(rays.first_above(landscape, level, rays.to_edge(landscape, nearby), 2))

    def factors(self, level: float) -> np.ndarray:
        return np.asarray(self.samples[:, self.heights <= level].min(1, initial=4.0))

    def around(self, starts: Mapping[Any, Any]) -> float:
        budget = self.budget.part(self.budget.left / 3)
        level, _ = enclosing_level(self.landscape.loop, self.landscape.function, starts, budget)
        if not level <= self.top:
            raise Unprovable("No level set of the value function holds the starting states and stays in the domain.")
        return max(level, 1e-4 * self.top)

    def choose(self, goal: float | None) -> float:
        """The level to aim at."""
        levels = self.top * np.geomspace(1e-3, 1, 60)
        gaps = np.array([_gap(self.factors(level)) for level in levels])
        reaches = np.array([self.reaches[self.heights <= level].max(initial=0) for level in levels])
        wanted = (gaps <= _GOOD) | ((reaches <= _USEFUL_REACH) & (gaps <= _WORST))
        wanted = gaps <= 1.1 * gaps[wanted].max(initial=0) if goal is None else gaps <= goal / 1.6
        if not wanted.any():
            raise Unprovable(_TOO_FAR)
        return float(levels[wanted].max())

    def prove(self, level: float, tolerance: float, goal: float | None) -> tuple[float, float]:
        """The bound and the level proved. A coarse bound comes first, as it is cheap, and then a fine one."""
        self._sharpen(level)
        factors = self.factors(level * 1.001)
        found: list[tuple[float, float]] = []
        if _gap(factors) > 2 * max(_WORST, goal or 0):
            raise Unprovable(_TOO_FAR)
        fine = max(0.1 * _gap(factors), min(tolerance / 2, (goal or 1) / 10))
        coarse = max(_COARSE_MARGIN, 0.3 * _gap(factors))
        margins = [fine, coarse] if self.landscape.states <= 2 else [coarse, *_between(coarse, fine)]
        for margin in margins:
            budget = self.budget.part(self.budget.left * (1 if found else 0.7))
            found.append((_gap(factors / (1 + margin)), self.bellman.level(factors / (1 + margin), level, budget)))
            if (found[-1][1] >= level) == (margin == fine) or self.budget.spent:
                break
        widest = max(reached for _, reached in found)
        if not widest:
            raise Unprovable("The time budget ran out." if self.budget.spent else _UNSETTLED)
        return min(pair for pair in found if pair[1] >= widest)


def _between(coarse: float, fine: float) -> list[float]:
    """Margins after the coarse one, each at most five times smaller than the last."""
    return [*np.geomspace(coarse, fine, 1 + int(np.ceil(np.log(coarse / fine) / np.log(5))))[1:-1], fine]


_STEPS = np.concatenate([[0.003, 0.02], np.linspace(0.07, 1, 14)])[:, None]
_UNSETTLED = "The inequalities hold on samples, and could not be proved near the equilibrium."
_TOO_FAR = "The value function is too far from solving the HJB equation for a useful bound. Try a higher degree."
