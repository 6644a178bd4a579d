"""Rank policies by their closed-loop cost, from fresh starts and from the required ones."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from workbench.learn.functions import Function
from workbench.learn.runs import NEAR_DOMAIN, costs_to_rest, follow, homeward_paths
from workbench.learn.sites import draw
from workbench.learn.task import Task
from workbench.numerics.boxes import corners

NO_LOSS = 1e-5  # a policy this little dearer than another is as good

_JUDGED_STARTS = 256  # their mean cost tells two policies apart to about a tenth of the difference
_MARGIN = 0.9  # keeps judged starts off the edge of the reference's basin, where any change at all would lose some
_LOST = 3.0  # the cost ratio charged for a start that is not brought to rest
_TOLERANCE = 1e-8  # of the runs, well below the next
_SAME_COST = 1e-6  # ratios this near to 1 are within the error of the runs
_COST_FLOOR = 1e-12  # as a share of the largest cost, since a semidefinite cost is zero from some starts
_SMALL_COST = 0.01  # of the median: an error of the value counts against no less than this
_MOST_STARTS = 0.9  # the quantile of a value's error, which leaves out starts on the edge of the basin

_REQUIRED_CORNERS = 16
_REQUIRED_INSIDE = 8
_REQUIRED_SHARE = 0.75  # of the say in which of two policies is cheaper
_RUNGS = np.linspace(0.95, 0.05, 19)  # shares of the way from rest to a missed start, to see how near a policy gets
_ON_THE_EDGE = 1 + 1e-9  # a required start may lie on the domain's edge


@dataclass(frozen=True, eq=False)
class Score:
    """How a policy does beside the reference policy.

    Attributes:
        ratio, mean: the geometric and arithmetic means of its cost over the reference's.
        lost: the judged starts that it does not bring to rest.
        costs: its cost from each judged start.
        required_costs: its cost from each required start, infinite unless it comes to rest inside the domain.
        shortfall: by what share those starts must move toward rest, on average, for all of them to do so.
    """

    ratio: float
    mean: float
    lost: int
    costs: np.ndarray = field(repr=False)
    required_costs: np.ndarray = field(repr=False)
    shortfall: float

    @property
    def no_worse(self) -> bool:
        """Whether the policy is at least as good as the reference, to the accuracy of the runs."""
        return self.lost == 0 and max(self.ratio, self.mean) <= 1 + _SAME_COST

    @property
    def missed(self) -> int:
        """The required starts that it does not bring to rest inside the domain."""
        return int(np.isinf(self.required_costs).sum())

    def saving_over(self, other: Score) -> float:
        """The share of the other's cost that it saves. Getting nearer to missed starts outweighs any cost."""
        if self.shortfall != other.shortfall:
            return np.inf if self.shortfall < other.shortfall else -np.inf
        ratio = self.ratio / other.ratio
        pairs = np.array([self.required_costs, other.required_costs])
        ours, theirs = pairs[:, np.isfinite(pairs).all(0)]
        if len(ours):
            ratio = ratio ** (1 - _REQUIRED_SHARE) * _geometric_mean(ours / theirs) ** _REQUIRED_SHARE
        return float(1 - ratio)


class Judge:
    """Compares policies with a reference, from `starts` that the reference brings to rest.

    With required starts the domain is a constraint, so a reference run that leaves it sets no standard.
    """

    def __init__(self, task: Task, reference: Function, rng: np.random.Generator) -> None:
        self._task = task
        self.reference = reference
        drawn = task.scales.extent * draw(task.low, task.high, _JUDGED_STARTS, rng)
        within = 1 / _MARGIN if task.required else NEAR_DOMAIN
        starts = _MARGIN * homeward_paths(task, reference, drawn / _MARGIN, rng, within)[:, 0]
        costs = costs_to_rest(task, reference, starts, _TOLERANCE)
        self.starts = starts[np.isfinite(costs)]
        self.costs = costs[np.isfinite(costs)]
        self.required = _required_starts(task, rng)
        self.par = Score(1.0, 1.0, 0, self.costs, *self._from_required(reference))

    @property
    def usable(self) -> bool:
        """Whether the reference brought enough starts to rest."""
        return len(self.starts) >= _JUDGED_STARTS / 2

    def score(self, policy: Function) -> Score:
        """Run the policy from every start."""
        costs = costs_to_rest(self._task, policy, self.starts, _TOLERANCE)
        floor = _COST_FLOOR * self.costs.max() + np.finfo(float).tiny
        ratios = np.where(np.isfinite(costs), (costs + floor) / (self.costs + floor), _LOST)
        lost = int(np.isinf(costs).sum())
        return Score(_geometric_mean(ratios), float(ratios.mean()), lost, costs, *self._from_required(policy))

    def value_error(self, value: Function, score: Score) -> float:
        """By what share a learned value misses a policy's simulated cost.

        That is the most from any required start that comes to rest, or else what nine in ten judged starts stay within.
        """
        required = np.isfinite(score.required_costs).any()
        starts, costs = (self.required, score.required_costs) if required else (self.starts, score.costs)
        settled = np.isfinite(costs)
        if not settled.any():
            return np.inf
        floor = _SMALL_COST * np.median(costs[settled]) + np.finfo(float).tiny
        errors = abs(value(starts[settled])[:, 0] - costs[settled]) / np.maximum(costs[settled], floor)
        return float(errors.max() if required else np.quantile(errors, _MOST_STARTS))

    def _from_required(self, policy: Function) -> tuple[np.ndarray, float]:
        if not len(self.required):
            return np.zeros(0), 0.0
        costs = follow(self._task, policy, self.required, _ON_THE_EDGE).costs + np.finfo(float).tiny
        missed = self.required[np.isinf(costs)]
        shortfall = 0.0
        if len(missed):
            nearer = (_RUNGS[:, None, None] * missed).reshape(-1, missed.shape[1])
            home = np.isfinite(follow(self._task, policy, nearer, _ON_THE_EDGE).costs).reshape(len(_RUNGS), -1)
            shortfall = (1 - (home * _RUNGS[:, None]).max(0)).sum() / len(costs)
        return costs, round(float(shortfall), 9)


def _required_starts(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Corners of the required box and points inside it, other than the equilibrium."""
    if task.required is None:
        return np.zeros((0, len(task.low)))
    inside = rng.uniform(*task.required, (_REQUIRED_INSIDE, len(task.low)))
    starts = np.unique(np.vstack([corners(*task.required, _REQUIRED_CORNERS), inside]), axis=0)
    return np.asarray(starts[starts.any(1)])


def _geometric_mean(ratios: np.ndarray) -> float:
    return float(np.exp(np.log(ratios).mean()))
