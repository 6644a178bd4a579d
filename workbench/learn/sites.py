"""Where on the domain to gather data: where the policy works, close to rest, and on the way from required starts."""

from dataclasses import dataclass

import numpy as np

from workbench.learn.functions import Function
from workbench.learn.runs import ROUGH_TOLERANCE, along, costs_to_rest, homeward_paths
from workbench.learn.task import Box, Task
from workbench.model.unit import reach

# Anchors are sites so near rest that the plant is linear there. Their equations count for so much that they act as
# constraints, which makes every iterate's gain at rest Kleinman's, and the last one LQR's, with no model.
_ANCHOR_RADIUS = 3e-4  # any nearer, and a term such as 1 - cos(x) would lose too many digits
_ANCHOR_EMPHASIS = 1000.0
_ANCHORS_PER_SITE = 1 / 16

_NEAREST_DRAWN = 0.1  # as a share of the way to the domain's edge
_NEAR_REST_EVERY = 8  # so many sites have one in the decades between the anchors and the rest
_NEAR_REST_DECADES = 2.5
_FALLBACK_RADIUS = 0.1  # for a policy that brings too little to rest

# Floors under a site's cost to rest and under its running cost, as shares of their medians. A semidefinite cost is
# zero at some sites, which must not take over the fit.
_TOTAL_FLOOR = 1e-3
_RATE_FLOOR = 0.05

_FINE_PULL = (0.85, 0.99)  # required starts are pulled in gently, so that data reach the very edge of the basin
_AT_THE_STARTS = 0.25  # of the sites on those paths, since the starts are where the value is judged
_TUBE_WIDTH = 0.05  # around their paths, as a share of the distance from rest


@dataclass(frozen=True)
class Sites:
    """Where to gather data.

    Attributes:
        weights: what each point's equation is multiplied by, so that all are of about one size.
        anchors: how many of the last points are anchors.
        radius: how far the points were pulled toward rest, where 1 is not at all.
    """

    points: np.ndarray
    weights: np.ndarray
    anchors: int = 0
    radius: float = 1.0

    @classmethod
    def at(cls, points: np.ndarray, radius: float = 1.0) -> "Sites":
        """Weighted as for a quadratic value, when no run has measured the cost."""
        return cls(points, 1 / (points**2).sum(1), radius=radius)

    @property
    def emphasis(self) -> np.ndarray:
        """For `solve`: how much more each point's equation counts than its weight says."""
        return np.append(np.ones(len(self.points) - self.anchors), np.full(self.anchors, _ANCHOR_EMPHASIS))

    def pushes(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        """An input in a random direction for each point, as strong as the point is far from rest."""
        directions = rng.normal(size=(len(self.points), task.rig.inputs))
        sizes = np.linalg.norm(self.points, axis=1) / np.linalg.norm(directions, axis=1)
        return np.asarray(sizes[:, None] * directions * task.scales.push)


def draw(low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random points: half uniform in the domain, and half spread evenly over the distance to its edge."""
    points = rng.uniform(low, high, (count, len(low)))
    points[::2] *= (rng.uniform(_NEAREST_DRAWN, 1, count) / reach(points, low, high))[::2, None]
    return points


def find_sites(
    task: Task, policy: Function, count: int, rng: np.random.Generator, radius: float = 1.0, aimed: float = 0.0
) -> Sites:
    """About `count` points from which the policy comes to rest. Elsewhere its value may not even be finite.

    Args:
        radius: pulls them all toward rest.
        aimed: the share of them that lie around the paths from the required starts.
    """
    near_required = round(aimed * count)
    points = _over_domain(task, policy, count - near_required, radius, rng) if near_required < count else None
    if task.required and near_required:
        tube = _around_paths(task, policy, task.required, near_required, rng)
        points = tube if points is None else np.vstack([points, tube])
    if points is None or len(points) < count / 2:
        return Sites.at(
            min(radius, _FALLBACK_RADIUS) * task.scales.extent * draw(task.low, task.high, count, rng), radius
        )
    anchors = _anchors(task, count, rng)
    points = np.vstack([points, anchors])
    totals = costs_to_rest(task, policy, points, ROUGH_TOLERANCE)
    kept = np.isfinite(totals)
    weights = _weights(task, policy, points[kept], totals[kept])
    return Sites(points[kept], weights, int(kept[-len(anchors) :].sum()), radius)


def _over_domain(task: Task, policy: Function, count: int, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Half are starts that the policy brings to rest, and half lie on their paths."""
    starts = draw(task.low, task.high, count, rng)
    starts[1::2] = task.low + (task.high - task.low) * rng.beta(0.5, 0.5, starts[1::2].shape)  # fits fray at the faces
    starts *= task.scales.extent
    near_rest = starts[::_NEAR_REST_EVERY]
    near_rest *= 10 ** rng.uniform(-_NEAR_REST_DECADES, 0, (len(near_rest), 1))
    paths = homeward_paths(task, policy, starts, rng)
    if radius < 1 and len(paths):
        paths = homeward_paths(task, policy, radius * paths[:, 0], rng)
    return np.where(rng.random((len(paths), 1)) < 0.5, along(paths, rng), paths[:, 0])


def _around_paths(task: Task, policy: Function, box: Box, count: int, rng: np.random.Generator) -> np.ndarray:
    """A tube around the paths from a box of starts. Points on the paths alone would not tell the value's slope."""
    starts = rng.uniform(*box, (count, len(task.low)))
    paths = homeward_paths(task, policy, starts, rng, pull=_FINE_PULL)
    points = np.where(rng.random((len(paths), 1)) < _AT_THE_STARTS, paths[:, 0], along(paths, rng))
    return np.asarray(
        points + _TUBE_WIDTH * task.scales.extent * task.reach(points)[:, None] * rng.normal(size=points.shape)
    )


def _anchors(task: Task, count: int, rng: np.random.Generator) -> np.ndarray:
    """In opposite pairs, whose errors from the plant's quadratic terms cancel. They determine a value and a gain."""
    states = task.rig.states
    unknowns = states * (states + 1) // 2 + states * task.rig.inputs
    directions = rng.normal(size=(max(2 * unknowns, round(_ANCHORS_PER_SITE * count)), states))
    points = _ANCHOR_RADIUS * task.scales.extent * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.vstack([points, -points])


def _weights(task: Task, policy: Function, points: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """1 / sqrt(V r), so that the fit is about as good, relative to the cost there, near rest as far from it."""
    squares = (points**2).sum(1)
    totals = totals + (_TOTAL_FLOOR * np.median(totals / squares) or 1) * squares
    rates = task.running_cost(points, policy(points))
    rates = rates + (_RATE_FLOOR * np.median(rates / totals) or 1) * totals
    return np.asarray(1 / np.sqrt(totals * rates))
