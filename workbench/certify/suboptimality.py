"""A proved bound on how much more than the best possible a policy costs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify.bellman import Bellman, DiscreteBellman, PaddedBellman
from workbench.certify.budget import OUT_OF_WORK, Budget, Work, share
from workbench.certify.candidate import Candidate, checked_candidate
from workbench.certify.containment import LevelSets
from workbench.certify.dynamics import Dynamics
from workbench.certify.levels import level_between_samples
from workbench.certify.obstacles import Unprovable
from workbench.certify.results import Suboptimality
from workbench.certify.running_cost import RunningCost
from workbench.certify.search.factors import JUST_ABOVE, FactorSamples
from workbench.certify.starts import read_box
from workbench.errors import InputError, positive
from workbench.model import ClosedLoop, Problem
from workbench.model.requirements import Box

_TOLERANCE = 5e-4
_THOROUGH_SECONDS = 20.0  # for a bound that is asked for by itself, or that is required
_QUICK_SECONDS = 4.0  # otherwise, up to six states. Each further state adds one second

_GOOD_GAP = 0.01  # a set is widened for as long as its gap stays under this,
_HARDLY_MORE = 1.1  # or within this factor of the gap that it has anyway
_WORST_GAP = 1.0  # a gap above this is not worth proving
_USEFUL_REACH = 0.6  # of the way to the domain's edge. A smaller set says little, however small its gap
_NEARLY = 0.9  # of a level or a reach that was aimed at
_LEVELS = np.geomspace(1e-3, 1, 60)  # shares of the top level to choose from
_PADDINGS = (0.002, 0.015, 0.1)  # each adds about twice itself to the bound, so the least that works is used

# Each factor is proved at a margin below what samples allow. The boxes needed grow as the margin shrinks.
_FINE_MARGIN = 0.1  # of the gap
_COARSE_MARGIN = 0.3  # of the gap, and at least
_LEAST_COARSE_MARGIN = 0.02
_MARGIN_STEP = 5  # the largest ratio between one margin and the next
_FIRST_TRY = 0.7  # of the budget

_UNSETTLED = "The inequalities hold on samples, and could not be proved near the equilibrium."
_TOO_FAR = "The value function is too far from solving the HJB equation for a useful bound. Try a higher degree."
_TOO_WIDE = "No one value function nearly solves the HJB equation for every parameter value. Narrow the ranges."


def certify_suboptimality(
    problem: Problem,
    value: Any,
    policy: Mapping[Any, Any],
    *,
    starts: Mapping[Any, Any] | None = None,
    bound: float | None = None,
    time_budget: float | None = None,
    tolerance: float = _TOLERANCE,
) -> Suboptimality:
    """Prove that from a level set of `value`, a policy costs at most 1 + bound times the least possible.

    The better `value` solves the HJB equation, the smaller the bound, and it grows with the set. By default the set
    reaches at least 60% of the way to the domain's edge, and further while the bound stays near 1% or hardly grows.

    Args:
        problem: the plant and the cost.
        value: an approximation of the optimal value function.
        policy: input -> expression, clipped to the input limits.
        starts: state -> (low, high). Use the smallest set that holds this box.
        bound: use the largest set on which this bound can be proved, unless `starts` is given. With it, the claim
            covers the plant's `parameter_ranges`. Without it, the claim is for the declared values only.
        time_budget: seconds after which to return what is proved so far. The default is 20, of counted work.
        tolerance: about the smallest bound to try for.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"certify_suboptimality needs a Problem, and got a {type(problem).__name__}.")
    plant = problem.plant
    return prove_suboptimality(
        ClosedLoop.declared(plant, policy),
        problem,
        plant.adopt(value, "The value function"),
        starts=None if starts is None else read_box(plant, starts),
        bound=None if bound is None else positive(bound, "bound"),
        time_budget=Work(_THOROUGH_SECONDS) if time_budget is None else time_budget,
        tolerance=share(tolerance, "tolerance"),
    )


def prove_suboptimality(
    loop: ClosedLoop,
    problem: Problem,
    value: sp.Expr,
    *,
    starts: Box | None = None,
    bound: float | None = None,
    time_budget: float | None = None,
    tolerance: float = _TOLERANCE,
) -> Suboptimality:
    """As `certify_suboptimality`, from an inner expression. The claim is about the state feedback, not the firmware."""
    plant = loop.plant
    if plant.declaration != problem.plant.declaration:
        raise ValueError("The loop and the problem have different plants.")
    if bound is not None:
        problem.require_fixed_cost()
    budget = Budget.of(time_budget, _THOROUGH_SECONDS if bound else max(_QUICK_SECONDS, len(plant.x) - 2))
    dynamics = Dynamics(loop, ranged=bound is not None)
    loop = dynamics.loop
    progress.report("Bounding the suboptimality")
    try:
        value, candidate = checked_candidate(dynamics, value)
        if not candidate.curvature:
            raise Unprovable("The value function is not positive definite at the equilibrium.")
        if dynamics.undamped_modes:
            raise Unprovable("The linearised loop is not exponentially stable, which this proof needs.")
        cost = RunningCost(problem, budget.part(budget.left / 3))
        needed = None
        if starts is not None:
            needed, _ = LevelSets(plant, value).enclosing_level(starts, budget.part(budget.left / 3))
        with np.errstate(all="ignore"):
            found = _best(cost, candidate, _Request(needed, bound, tolerance), budget)
        result = Suboptimality(plant.present(value), found.bound, found.level, _shortfall(found, bound), loop=loop)
    except Unprovable as obstacle:
        result = Suboptimality(plant.present(value), reason=str(obstacle), loop=loop)
    return replace(result, seconds=budget.elapsed, ranged=dynamics.ranges == plant.parameter_ranges)


@dataclass(frozen=True)
class _Request:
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


class _Attempt(NamedTuple):
    """The least is best: one that meets the bound asked for, then the largest set, then the smallest bound."""

    misses_bound: bool
    shortfall: float
    bound: float
    level: float


def _best(cost: RunningCost, candidate: Candidate, request: _Request, budget: Budget) -> _Found:
    """Use the value function as it is. Where that cannot work, pad it as little as gives a useful set."""
    if candidate.dynamics.plant.dt:
        return _Proof(DiscreteBellman(cost, candidate), request, budget).prove()
    obstacles = []
    if cost.is_definite:
        try:
            return _Proof(Bellman(cost, candidate), request, budget).prove()
        except Unprovable as obstacle:
            obstacles.append(obstacle)
    found: list[_Found] = []
    for padding in _PADDINGS:
        if (found or obstacles) and budget.spent:
            break
        try:
            found.append(_Proof(PaddedBellman(cost, candidate, padding), request, budget.part(budget.left / 2)).prove())
        except Unprovable as obstacle:
            obstacles.append(obstacle)
        if found and found[-1].whole and found[-1].useful:
            break
    if not found:
        raise obstacles[0]
    return max(found, key=lambda claim: claim.level)


def _shortfall(found: _Found, goal: float | None) -> str:
    if not found.whole:
        return "The set is smaller than the one aimed at. Set time_budget to allow more work."
    return "No smaller bound could be proved on this set." if found.bound > (goal or np.inf) else ""


def _gap(factors: np.ndarray) -> float:
    """The bound that the factors of `Bellman` give, rounded up."""
    return max(float((1 + 1e-12) / factors.prod() - 1), 0.0) if factors.min() > 0 else np.inf


def _coarse_margin(gap: float) -> float:
    return max(_LEAST_COARSE_MARGIN, _COARSE_MARGIN * gap)


class _Proof:
    """Samples say which factors each level set allows, and the prover checks slightly smaller ones."""

    def __init__(self, bellman: Bellman, request: _Request, budget: Budget) -> None:
        self.bellman = bellman
        self.request = request
        self.budget = budget
        self.samples = FactorSamples(bellman)
        self.top = level_between_samples(bellman.candidate, self.samples.top, budget.part(budget.left / 4))
        self._too_far = Unprovable(_TOO_WIDE if bellman.dynamics.ranges else _TOO_FAR)

    def prove(self) -> _Found:
        needed = self.request.level
        goal = self.request.bound
        aim = self._widest(goal) if needed is None else self._holding(needed)
        self.samples.sharpen(aim)
        factors = self.samples.factors(aim * JUST_ABOVE)
        if _gap(factors) > 2 * max(_WORST_GAP, goal or 0):
            raise self._too_far
        margins = self._margins(factors)
        attempts: list[_Attempt] = []
        for margin in margins:
            trial = factors / (1 + margin)
            turn = self.budget.part(self.budget.left * (1 if attempts else _FIRST_TRY))
            reached = self.bellman.level(trial, aim, turn)
            misses = goal is not None and not (reached > 0 and needed is None and _gap(trial) <= goal)
            attempts.append(_Attempt(misses, aim - reached, _gap(trial), reached * self.bellman.claimed(trial)))
            # Go on only from a coarse margin that succeeded, or from the finest if it failed.
            if (reached >= aim) == (margin == min(margins)) or self.budget.spent:
                break
        best = min(attempts)
        if not best.level:
            raise Unprovable(OUT_OF_WORK if self.budget.spent else _UNSETTLED)
        if needed is not None:
            return _Found(best.bound, best.level, whole=best.level >= needed, useful=True)
        whole = best.shortfall <= (1 - _NEARLY) * aim
        return _Found(best.bound, best.level, whole, useful=self.samples.reach(aim) >= _NEARLY * _USEFUL_REACH)

    def _holding(self, needed: float) -> float:
        """The level to aim at, to be sure of a claim at the level needed. Padding makes it the higher of the two."""
        factors = self.samples.factors(min(needed, self.top) * (1 + 2 * _PADDINGS[-1]))
        margin = _coarse_margin(min(_gap(factors), _WORST_GAP))
        level = needed / min(self.bellman.claimed(factors / (1 + margin)), 1.0)
        if not 0 <= level <= self.top:
            raise Unprovable("No level set of the value function holds the starting states and stays in the domain.")
        return max(level, _LEVELS[0] / 10 * self.top)  # a box that is only the equilibrium still needs some set

    def _widest(self, goal: float | None) -> float:
        """The level to aim at when none is asked for."""
        levels = self.top * _LEVELS
        gaps = np.array([_gap(self.samples.factors(level)) for level in levels])
        if goal is None:
            small = np.array(list(map(self.samples.reach, levels))) <= _USEFUL_REACH
            accepted = (gaps <= _GOOD_GAP) | (small & (gaps <= _WORST_GAP))
            wanted = gaps <= _HARDLY_MORE * gaps[accepted].max(initial=0)
        else:
            # Leave room for a coarse margin on two factors, or else for two thirds of what the goal has to spare.
            affordable = max(goal / (1 + 2 * _COARSE_MARGIN), gaps[0] + (goal - gaps[0]) / 3)
            wanted = (gaps < goal) & (gaps <= affordable)
        if not (wanted.any() and self.top):
            raise self._too_far
        return float(levels[wanted].max())

    def _margins(self, factors: np.ndarray) -> list[float]:
        """The margins on each factor to try in turn. The finest uses no more than the goal has to spare.

        In many states a coarse one comes first, as it is cheap. In few, it is the fallback.
        """
        gap = _gap(factors)
        goal = self.request.bound or np.inf
        spare = _NEARLY * (((1 + goal) / (1 + gap)) ** (1 / len(factors)) - 1) if gap < goal else np.inf
        fine = min(max(_FINE_MARGIN * gap, self.request.tolerance / 2), spare)
        coarse = spare if fine < spare < _coarse_margin(gap) else max(_coarse_margin(gap), fine)
        if self.bellman.candidate.states <= 2:
            return [fine, coarse]
        steps = int(np.ceil(np.log(coarse / fine) / np.log(_MARGIN_STEP)))
        return list(np.geomspace(coarse, fine, 1 + steps))
