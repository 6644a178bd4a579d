"""Make a learned policy no worse than the one it replaces, by letting that one act wherever starts would be lost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench import progress
from workbench.learn.blend import Blend, Ellipsoid, Trusted
from workbench.learn.functions import Function
from workbench.learn.judge import Judge, Score
from workbench.learn.runs import costs_to_rest, follow
from workbench.learn.task import Box, Task
from workbench.numerics.boxes import spread

_STARTS = 2000  # if none of so many is lost, fewer than 0.15% of all starts are, with 95% confidence
_STARTS_IF_EXACT = 128  # the optimal policy loses none, so this is only a check
_TOLERANCE = 1e-5  # enough to tell whether a run comes to rest
_ROOM = 10.0  # a start counts as brought to rest however far its run goes first, up to 40 times the domain
_AT_REST = 0.01  # the judged starts speak for the states nearer to rest than this
_JUDGED_REACH = 3.0  # times the domain: how far a judged run may go and still widen the trusted box
_LEVELS = 12
_SHRINK = 0.6  # each level over the last, at most: a quarter less in radius
_INNERMOST = 0.05  # of the judged starts, at most, lie within the last level
_SHAPE_RADIUS = 1e-5  # so near rest that the starting policy's cost is quadratic, even where its gains are huge
_FLATTEST = 1e-9  # of the cost's largest curvature: a level set is bounded, though the cost be semidefinite
_THINNEST_TUBE = 0.02  # of the ellipsoid around the required paths, in unit coordinates
_REQUIRED_SLACK = 1.05  # a factor on the cost from a required start
_TUBE_SLACK = 1.2  # for the required starts that were not sampled


@dataclass(frozen=True)
class Comparison:
    """A controller beside the starting policy.

    Attributes:
        score: its cost from the judged and the required starts, and `par` is the starting policy's own.
        judged: how many starts the cost is a mean over.
        starts: how many more were spread over the whole domain.
        settled: those of them that the starting policy brings to rest, wherever the runs go.
        lost: those of the `settled` that the controller does not bring to rest.
        trusted: where the learned policy acts alone, or None if it never hands over.
        share: of the domain that lies in that set.
    """

    score: Score
    par: Score
    judged: int
    starts: int
    settled: int
    lost: int
    trusted: Trusted | None
    share: float

    @property
    def losses(self) -> int:
        """The starts of either kind that it loses."""
        return self.lost + self.score.lost

    @property
    def no_worse(self) -> bool:
        """Whether it loses no start, and costs no more on average."""
        return self.lost == 0 and self.score.no_worse


class Safeguard:
    """Tries hand-overs on the rig. The judge's reference must be the task's starting policy."""

    def __init__(self, task: Task, judge: Judge, rng: np.random.Generator) -> None:
        self._task = task
        self.judge = judge
        self._rng = rng
        starts = spread(task.low, task.high, _STARTS)
        self._starts = starts[task.reach(starts) > _AT_REST]
        self._settled: dict[int, np.ndarray] = {}

    def exact(self, policy: Function, score: Score) -> tuple[Function, Comparison]:
        """For the exact solution, which is left as it is unless it does lose starts."""
        comparison = self._compared(policy, score, None, _STARTS_IF_EXACT)
        return self.fitted(policy) if comparison.lost else (policy, comparison)

    def fitted(self, policy: Function, box: Box | None = None) -> tuple[Function, Comparison]:
        """The policy with a hand-over outside the box of its data, the domain and its judged runs, or nearer."""
        paths = self._paths(policy, self.judge.starts)
        points = np.vstack([self._task.low, self._task.high, *(box or ()), paths])
        return self.within(policy, Trusted(points.min(0), points.max(0)))

    def within(self, policy: Function, trusted: Trusted) -> tuple[Function, Comparison]:
        """The policy with a hand-over outside this box.

        While it is worse, it is trusted only in ever smaller sets. That never goes so far as to harm the required
        starts, so the comparison can still show it to be worse elsewhere.
        """
        progress.report("comparing the controller with the starting policy")
        blend = Blend(self._task, policy)
        kept, widest = self._tried(blend, trusted)
        best = widest
        if best.no_worse:
            return kept, best
        for smaller in self._smaller(policy, trusted):
            controller, comparison = self._tried(blend, smaller)
            if comparison.score.missed > widest.score.missed or _dearer_when_required(comparison, widest):
                break
            if best.no_worse:
                # Losses too rare for the samples to show can remain, so the level after the first with none is taken.
                return (controller, comparison) if widest.losses and comparison.no_worse else (kept, best)
            if _merit(comparison, widest) > _merit(best, widest):
                kept = controller
                best = comparison
        return kept, best

    def _paths(self, policy: Function, starts: np.ndarray) -> np.ndarray:
        """Points of those runs that come to rest."""
        paths = follow(self._task, policy, starts, _JUDGED_REACH)
        points = paths.states[np.isfinite(paths.costs)].reshape(-1, self._task.rig.states)
        return np.asarray(points[np.isfinite(points).all(1)])

    def _tried(self, blend: Blend, trusted: Trusted) -> tuple[Function, Comparison]:
        controller = blend.on(trusted)
        return controller, self._compared(controller, self.judge.score(controller), trusted, _STARTS)

    def _compared(self, controller: Function, score: Score, trusted: Trusted | None, count: int) -> Comparison:
        starts = self._starts[:: _STARTS // count][:count]
        if count not in self._settled:
            self._settled[count] = starts[self._comes_to_rest(self._task.start, starts)]
        settled = self._settled[count]
        lost = int((~self._comes_to_rest(controller, settled)).sum())
        share = float(trusted.holds(self._uniform).mean()) if trusted else 1.0
        judge = self.judge
        return Comparison(score, judge.par, len(judge.starts), len(starts), len(settled), lost, trusted, share)

    @property
    def _uniform(self) -> np.ndarray:
        """Those of the starts that `spread` does not move to the faces."""
        return self._starts[_STARTS // 3 :]

    def _comes_to_rest(self, policy: Function, starts: np.ndarray) -> np.ndarray:
        return np.asarray(np.isfinite(costs_to_rest(self._task, policy, starts, _TOLERANCE, _ROOM)))

    def _smaller(self, policy: Function, trusted: Trusted) -> Iterator[Trusted]:
        """Level sets of the starting policy's cost, which its runs only ever enter, joined to the required paths.

        They span the starts that it brings to rest, whose costs may be decades below those of the domain's corners.
        """
        origin = np.zeros(len(self._task.low))
        cost = Ellipsoid(origin, self._cost_matrix)
        highest = cost(np.vstack([self.judge.starts, self._settled[_STARTS]])).max()
        lowest = min(highest * _SHRINK**_LEVELS, np.quantile(cost(self.judge.starts), _INNERMOST))
        tube = self._around_required_paths(policy)
        for level in np.geomspace(highest, lowest, 1 + _LEVELS)[1:]:
            yield replace(trusted, ellipsoids=(Ellipsoid(origin, self._cost_matrix / level), *tube))

    @cached_property
    def _cost_matrix(self) -> np.ndarray:
        """P such that the starting policy costs z' P z near rest, measured on the rig."""
        task = self._task
        states = task.rig.states
        extent = task.scales.extent
        rows, columns = np.triu_indices(states)
        directions = self._rng.normal(size=(3 * len(rows), states))
        costs = costs_to_rest(task, task.start, _SHAPE_RADIUS * extent * directions, tolerance=1e-10)
        settled = np.isfinite(costs)
        upper = np.zeros((states, states))
        products = (directions[:, rows] * directions[:, columns])[settled]
        upper[rows, columns] = np.linalg.lstsq(products, costs[settled] / _SHAPE_RADIUS**2)[0]
        curvatures, axes = np.linalg.eigh((upper + upper.T) / 2)
        curvatures = np.maximum(abs(curvatures), _FLATTEST * curvatures.max() + np.finfo(float).tiny)
        return np.asarray(axes * curvatures @ axes.T / np.outer(extent, extent))

    def _around_required_paths(self, policy: Function) -> tuple[Ellipsoid, ...]:
        """An ellipsoid that holds the policy's paths from the required starts, if it brings any to rest."""
        if not len(self.judge.required):
            return ()
        points = self._paths(policy, self.judge.required)
        if not len(points):
            return ()
        centre = (points.min(0) + points.max(0)) / 2
        moments = (points - centre).T @ (points - centre) / len(points)
        shape = np.linalg.inv(moments + _THINNEST_TUBE**2 * np.eye(len(centre)))
        return (Ellipsoid(centre, shape / (_TUBE_SLACK * Ellipsoid(centre, shape)(points).max())),)


def safeguard(
    task: Task, policy: Function, rng: np.random.Generator, box: Box | None = None
) -> tuple[Function, Comparison | None]:
    """`Safeguard.fitted` for one policy. If the starting policy stabilises nothing, there is none to hand over to."""
    judge = Judge(task, task.start, rng)
    return Safeguard(task, judge, rng).fitted(policy, box) if judge.usable else (policy, None)


def _dearer_when_required(comparison: Comparison, widest: Comparison) -> bool:
    """Whether a required start from which the learned policy clearly gained has lost much of that gain."""
    costs = comparison.score.required_costs
    unrestricted = widest.score.required_costs
    gained = unrestricted * _REQUIRED_SLACK < widest.par.required_costs
    return bool((gained & (costs > _REQUIRED_SLACK * unrestricted)).any())


def _merit(comparison: Comparison, other: Comparison) -> tuple[int, bool, float]:
    """Lost starts come first, then whether it is no worse, and then what it saves over the other."""
    return -comparison.losses, comparison.no_worse, comparison.score.saving_over(other.score)
