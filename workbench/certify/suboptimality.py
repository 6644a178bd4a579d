"""A proved bound on how much more than the best possible a policy costs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.certify import rays
from workbench.certify.attraction import Unprovable, survey
from workbench.certify.bellman import Bellman, DiscreteBellman, PaddedBellman
from workbench.certify.budget import Budget, Work, share
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.program import Program
from workbench.certify.landscape import Landscape
from workbench.certify.loop import Loop
from workbench.certify.results import Suboptimality
from workbench.certify.starts import enclosing_level
from workbench.errors import InputError, positive
from workbench.model import Problem
from workbench.model.text import assignment

_GOOD, _WORST = 0.01, 1.0  # a set is widened while its gap is good, and a gap above the worst is not worth proving
_USEFUL_REACH = 0.6
_PADDINGS = (0.002, 0.015, 0.1)
_BEYOND = np.append(np.geomspace(1, 10, 16), [30, 1e2, 1e3, 1e6])[:, None]  # multiples of the domain

_DEFAULT_WORK = Work(20)


def certify_suboptimality(
    problem: Problem,
    value: Any,
    policy: Mapping[Any, Any],
    *,
    starts: Mapping[Any, Any] | None = None,
    bound: float | None = None,
    time_budget: float = _DEFAULT_WORK,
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
        needed = (
            None
            if starts is None
            else enclosing_level(loop, landscape.function, starts, budget.part(budget.left / 3))[0]
        )
        with np.errstate(all="ignore"):
            found = _best(problem, landscape, _Wish(needed, goal, tolerance), budget)
        result = Suboptimality(plant.present(function), found.bound, found.level, _shortfall(found, goal))
    except Unprovable as obstacle:
        result = Suboptimality(plant.present(function), reason=str(obstacle))
    return replace(result, seconds=budget.elapsed)


@dataclass(frozen=True)
class _Wish:
    """The level and the bound that the caller asks for, if any."""

    level: float | None
    bound: float | None
    tolerance: float


@dataclass(frozen=True)
class _Found:
    """A claim, whether its set is the one aimed at, and whether that set is large enough to stop looking."""

    bound: float
    level: float
    whole: bool
    useful: bool


def _best(problem: Problem, landscape: Landscape, wish: _Wish, budget: Budget) -> _Found:
    """Use the value function as it is. Where that cannot work, pad it as little as gives a useful set."""
    if not landscape.curvature:
        raise Unprovable("The value function is not positive definite at the equilibrium.")
    _check_cost_outside(problem, landscape)
    if problem.plant.dt:
        return _Proof(DiscreteBellman(problem, landscape), wish, budget).prove()
    definite = np.linalg.eigvalsh(problem.q)[0] > 1e-12 * abs(problem.q).max()
    found, obstacles = [], []
    for padding in (0.0,) * bool(definite) + _PADDINGS:
        try:
            bellman = PaddedBellman(problem, landscape, padding) if padding else Bellman(problem, landscape)
            found.append(_Proof(bellman, wish, budget.part(budget.left / (2 if padding else 1))).prove())
        except Unprovable as obstacle:
            obstacles.append(obstacle)
        if budget.spent or (found and (not padding or (found[-1].whole and found[-1].useful))):
            break
    if not found:
        raise obstacles[0]
    return max(found, key=lambda claim: claim.level)


def _check_cost_outside(problem: Problem, landscape: Landscape) -> None:
    """A control that leaves the domain could earn back its cost wherever the state cost is negative."""
    program = Program(landscape.frame, [landscape.loop.read(problem.state_cost)])
    edges = rays.to_edge(landscape, rays.directions(landscape, 50 * landscape.states))
    points = landscape.along(edges, _BEYOND).reshape(len(edges), -1)
    suspects = points[:, program.at(points)[0] < 0][:, :256]
    if suspects.size and (negative := program.over(Boxes(suspects, 0 * suspects, 2))[0].range.high < 0).any():
        where = assignment(problem.plant.x, landscape.state(suspects[:, negative.argmax()]), 4)
        raise Unprovable(
            f"The cost is negative at {where}, so a control that leaves the domain may cost arbitrarily little. "
            "Write the state cost so that it is never negative, for example as a sum of squares."
        )


def _shortfall(found: _Found, goal: float | None) -> str:
    if not found.whole:
        return "The set is smaller than the one aimed at. A larger time_budget may prove more."
    return "No smaller bound could be proved on this set." if found.bound > (goal or np.inf) else ""


def _gap(factors: np.ndarray) -> float:
    """The bound that the factors of `Bellman` give, rounded up."""
    return max(float((1 + 1e-12) / factors.prod() - 1), 0.0) if factors.min() > 0 else np.inf


class _Proof:
    """Samples say which factors each level set allows, and the prover checks slightly smaller ones."""

    def __init__(self, bellman: Bellman, wish: _Wish, budget: Budget) -> None:
        self.bellman, self.wish, self.budget = bellman, wish, budget
        self.landscape = landscape = bellman.landscape
        edges = rays.to_edge(landscape, rays.directions(landscape, 50 * landscape.states))
        walls = rays.failures(landscape, landscape.height, edges, 0).lowest(4)
        walls = rays.descend(landscape, landscape.height, walls, 6, passes=0)
        self.top = min(0.998 * float(walls.levels[0]), self.bellman.top)
        self.heights, self.reaches, self.samples = (
            np.empty(0),
            np.empty(0),
            np.empty((len(bellman.factors(edges[:, :1])), 0)),
        )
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

    def _around(self, needed: float) -> float:
        """The level to aim at, to be sure of a claim at the level needed."""
        factors = self.factors(min(needed, self.top) * 1.2)
        level = needed / min(self.bellman.claimed(factors / (1 + _coarse(min(_gap(factors), _WORST)))), 1.0)
        if not 0 <= level <= self.top:
            raise Unprovable("No level set of the value function holds the starting states and stays in the domain.")
        return max(level, 1e-4 * self.top)

    def _chosen(self, goal: float | None) -> float:
        """The level to aim at when none is asked for."""
        levels = self.top * np.geomspace(1e-3, 1, 60)
        gaps = np.array([_gap(self.factors(level)) for level in levels])
        wanted = (gaps <= _GOOD) | ((np.array([*map(self._reach, levels)]) <= _USEFUL_REACH) & (gaps <= _WORST))
        if goal is None:
            wanted = gaps <= 1.1 * gaps[wanted].max(initial=0)
        else:
            wanted = (gaps < goal) & (gaps <= max(goal / 1.6, gaps[0] + (goal - gaps[0]) / 3))
        if not wanted.any():
            raise Unprovable(_TOO_FAR)
        return float(levels[wanted].max())

    def _reach(self, level: float) -> float:
        return float(self.reaches[self.heights <= level].max(initial=0))

    def _margins(self, factors: np.ndarray) -> tuple[list[float], float]:
        """The margins on each factor to try in turn, and the finest, which uses no more than the goal has to spare.

        In many states a coarse one comes first, as it is cheap. In few, it is the fallback.
        """
        gap, goal = _gap(factors), self.wish.bound or np.inf
        spare = 0.9 * (((1 + goal) / (1 + gap)) ** (1 / len(factors)) - 1) if gap < goal else np.inf
        fine, coarse = min(max(0.1 * gap, self.wish.tolerance / 2), spare), _coarse(gap)
        coarse = spare if fine < spare < coarse else max(coarse, fine)
        return [fine, coarse] if self.landscape.states <= 2 else [coarse, *_between(coarse, fine)], fine

    def prove(self) -> _Found:
        """Of several proofs, one that meets the bound asked for is best, and then the one with the largest set."""
        needed, goal = self.wish.level, self.wish.bound
        level = self._chosen(goal) if needed is None else self._around(needed)
        self._sharpen(level)
        factors, found = self.factors(level * 1.001), []
        if _gap(factors) > 2 * max(_WORST, goal or 0):
            raise Unprovable(_TOO_FAR)
        margins, fine = self._margins(factors)
        for k, margin in enumerate(margins):
            trial = factors / (1 + margin)
            reached = self.bellman.level(trial, level, self.budget.part(self.budget.left * (1 if k else 0.7)))
            misses = bool(goal) and not (reached > 0 and needed is None and _gap(trial) <= (goal or 0))
            found.append((misses, -reached, _gap(trial), reached * self.bellman.claimed(trial)))
            if (reached >= level) == (margin == fine) or self.budget.spent:
                break
        _, shortest, bound, claimed = min(found)
        if not claimed:
            raise Unprovable("The time budget ran out." if self.budget.spent else _UNSETTLED)
        whole = -shortest >= 0.9 * level if needed is None else claimed >= needed
        return _Found(bound, claimed, whole, needed is not None or self._reach(level) >= 0.9 * _USEFUL_REACH)


def _coarse(gap: float) -> float:
    """A margin on each factor that is quick to prove."""
    return max(0.02, 0.3 * gap)


def _between(coarse: float, fine: float) -> list[float]:
    """Margins after the coarse one, each at most five times smaller than the last."""
    return [*np.geomspace(coarse, fine, 1 + int(np.ceil(np.log(coarse / fine) / np.log(5))))[1:-1], fine]


_STEPS = np.concatenate([[0.003, 0.02], np.linspace(0.07, 1, 14)])[:, None]
_UNSETTLED = "The inequalities hold on samples, and could not be proved near the equilibrium."
_TOO_FAR = "The value function is too far from solving the HJB equation for a useful bound. Try a higher degree."
