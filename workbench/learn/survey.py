"""Closed-loop runs that find where a policy works: to place the learning data there, and to judge other policies."""

from dataclasses import dataclass

import numpy as np

from workbench.codegen import Status
from workbench.learn.functions import Function
from workbench.learn.task import Task
from workbench.model.unit import reach

_ROAM = 1.5  # a run counts only if it stays this near, where 1 is the domain's edge
_JUDGED_STARTS = 256
_MARGIN = 0.9  # keeps judged starts off the edge of the reference's basin, where any change at all would lose some
_LOST = 3.0  # the cost ratio charged for a start that is not brought to rest


@dataclass(frozen=True)
class Sites:
    """Where to gather data, and how much each point's equation counts."""

    points: np.ndarray
    weights: np.ndarray

    @classmethod
    def at(cls, points: np.ndarray) -> "Sites":
        """Weighted as for a quadratic value, when no run has measured the cost."""
        return cls(points, 1 / (points**2).sum(1))

    def pushes(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        """An input in a random direction for each point, as strong as the point is far from rest."""
        directions = rng.normal(size=(len(self.points), len(task.r)))
        sizes = np.linalg.norm(self.points, axis=1) / np.linalg.norm(directions, axis=1)
        return np.asarray(sizes[:, None] * directions * task.scales.push)


@dataclass(frozen=True)
class Score:
    """A policy's cost over the reference policy's: geometric and arithmetic means, and the starts that it loses."""

    ratio: float
    mean: float
    lost: int

    @property
    def no_worse(self) -> bool:
        """Whether the policy is at least as good as the reference, to the accuracy of the runs."""
        return self.lost == 0 and max(self.ratio, self.mean) <= 1 + 1e-6

    @property
    def ratio_if_mended(self) -> float:
        """The ratio without the charge for lost starts, if there are so few that better data may win them back."""
        return self.ratio / _LOST ** (self.lost / _JUDGED_STARTS) if 0 < self.lost <= _JUDGED_STARTS / 20 else np.inf


def draw(low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random points: half uniform in the domain, and half spread evenly over the distance to its edge."""
    points = rng.uniform(low, high, (count, len(low)))
    points[::2] *= (rng.uniform(0.1, 1, count) / reach(points, low, high))[::2, None]
    return points


def homeward_paths(task: Task, policy: Function, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paths that come to rest without straying, each from a start pulled inward until it does. Others are left out."""
    scales, starts, n = task.scales, starts.copy(), starts.shape[1]
    times = task.rig.on_grid(np.append(0, np.geomspace(0.2 / scales.rate, scales.horizon, 48)))
    paths, waiting = np.full((len(starts), len(times), n), np.nan), np.arange(len(starts))
    stalls, corner = np.zeros(len(starts), int), float(np.linalg.norm(np.maximum(task.high, -task.low)))
    for _ in range(25):
        flow = task.rig.run_to_rest(policy.law, starts[waiting], times, tolerance=1e-6, escape=_ROAM * corner)
        states = flow.states[..., :n]
        home = (flow.status == Status.SETTLED) & ~(task.reach(states) > _ROAM).any(1)
        paths[waiting[home]] = states[home]
        stalls[waiting] += flow.status == Status.STALLED
        waiting = waiting[~home & (stalls[waiting] < 2)]  # a run that stalls is by far the dearest to repeat
        if not len(waiting):
            break
        starts[waiting] *= rng.uniform(0.55, 0.9, (len(waiting), 1))
    return paths[np.isfinite(paths[:, 0, 0])]


def find_sites(task: Task, policy: Function, count: int, radius: float, rng: np.random.Generator) -> Sites:
    """Starts that the policy brings to rest, and points on their paths. Elsewhere the value may not even be finite.

    Each point is weighted so that the fit is about as good, relative to the cost there, near rest as far from it.
    Where the policy brings too little to rest, the points are drawn near the equilibrium instead.
    """
    starts = draw(task.low, task.high, count, rng)
    starts[1::2] = task.low + (task.high - task.low) * rng.beta(0.5, 0.5, starts[1::2].shape)  # fits fray at the faces
    starts[::8] *= 10 ** rng.uniform(-2.5, 0, (len(starts[::8]), 1))  # these pin the gain at the equilibrium
    paths = homeward_paths(task, policy, starts, rng)
    if radius < 1 and len(paths):
        paths = homeward_paths(task, policy, radius * paths[:, 0], rng)
    if len(paths) < count / 2:
        return Sites.at(min(radius, 0.1) * starts)
    lengths = np.cumsum(np.nan_to_num(np.linalg.norm(np.diff(paths, axis=1), axis=2)), axis=1)
    runs, share = np.arange(len(paths)), rng.random((len(paths), 1))
    legs = (lengths < rng.random((len(paths), 1)) * lengths[:, -1:]).sum(1)
    along = (1 - share) * paths[runs, legs] + share * paths[runs, legs + 1]
    points = np.where((rng.random((len(paths), 1)) < 0.5) & np.isfinite(along), along, paths[:, 0])
    totals = task.rig.settle(policy.law, points, task.scales.horizon, tolerance=1e-6).costs
    points, totals = points[np.isfinite(totals)], totals[np.isfinite(totals)]
    squares = (points**2).sum(1)
    totals = totals + (1e-3 * np.median(totals / squares) or 1) * squares
    rates = task.running_cost(points, policy(points))
    return Sites(points, 1 / np.sqrt(totals * (rates + (0.05 * np.median(rates / totals) or 1) * totals)))


class Judge:
    """Compares policies with a reference by closed-loop cost, from fresh starts that the reference brings to rest."""

    def __init__(self, task: Task, reference: Function, rng: np.random.Generator) -> None:
        self._task = task
        drawn = draw(task.low, task.high, _JUDGED_STARTS, rng)
        starts = _MARGIN * homeward_paths(task, reference, drawn / _MARGIN, rng)[:, 0]
        costs = self._costs(reference, starts)
        self.starts, self.costs = starts[np.isfinite(costs)], costs[np.isfinite(costs)]

    @property
    def usable(self) -> bool:
        """Whether the reference brought enough starts to rest."""
        return len(self.starts) >= _JUDGED_STARTS / 2

    def _costs(self, policy: Function, starts: np.ndarray) -> np.ndarray:
        return self._task.rig.settle(policy.law, starts, self._task.scales.horizon, tolerance=1e-8).costs

    def score(self, policy: Function) -> Score:
        """Run the policy from every start."""
        costs, floor = self._costs(policy, self.starts), 1e-12 * self.costs.max() + 1e-300
        ratios = np.where(np.isfinite(costs), (costs + floor) / (self.costs + floor), _LOST)
        return Score(float(np.exp(np.log(ratios).mean())), float(ratios.mean()), int(np.isinf(costs).sum()))
