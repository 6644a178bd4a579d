"""Points at which a shape is closest to failing: V barely falls there, or its set barely fits the box."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.certify.search.field import VectorField
from workbench.certify.search.shape import Shape
from workbench.numerics.rays import first_crossing

STEEPNESS = 0.3  # along each ray, V must grow at least like this power of the radius, which keeps the set star-shaped
ON_EDGE = 0.999  # a probe beyond this share of its ray stands for the edge

_SHELLS = np.array([0.005, 0.05, 0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.96, 1.0])  # closer where the volume is
_UNUSABLE = 1e9
_HALVINGS = 12  # which place a failure to 1/4000 of its ray

_CLIMBERS = 40  # seeds of a local search, chosen from this many of the worst probes:
_SEED_POOL = 1000
_SEED_SPACING = 0.077  # radians between seeds, for each state
_CLIMBS = 8
_NUDGE = 1e-6  # of forward differences
# A climber's first and longest stride, as shares of its radius, and what a gain and a loss multiply it by.
_FIRST_STRIDE = 0.2
_LONGEST_STRIDE = 0.6
_AFTER_GAIN = 1.3
_AFTER_LOSS = 0.35


@dataclass(frozen=True)
class Probes:
    """The points `shares * edge`, which move with a shape: each row of `edge` is where a ray leaves its set."""

    edge: np.ndarray
    shares: np.ndarray

    @classmethod
    def on_shells(cls, shape: Shape, rays: np.ndarray, shells: np.ndarray) -> Probes:
        """Each ray at each shell. The shells are the same for every ray, or a row for each."""
        shares = np.broadcast_to(shells, (len(rays), shells.shape[-1]))
        return cls(np.repeat(shape.edge(rays), shares.shape[1], axis=0), shares.ravel())

    @classmethod
    def from_ball(cls, shape: Shape, ball: np.ndarray) -> Probes:
        """The inverse of `in_ball`."""
        return cls(shape.edge(ball @ shape.unframe), np.linalg.norm(ball, axis=1))

    def in_ball(self, shape: Shape) -> np.ndarray:
        """Coordinates in which the shape's set is the unit ball."""
        framed = self.edge @ shape.frame
        return np.asarray(framed * (self.shares / np.linalg.norm(framed, axis=1))[:, None])

    def moved(self, shape: Shape) -> Probes:
        """The same rays and shares on another shape."""
        return Probes(shape.edge(self.edge), self.shares)

    @property
    def points(self) -> np.ndarray:
        return np.asarray(self.edge * self.shares[:, None])

    def __add__(self, other: Probes) -> Probes:
        return Probes(np.vstack([self.edge, other.edge]), np.concatenate([self.shares, other.shares]))

    def __getitem__(self, chosen: np.ndarray) -> Probes:
        return Probes(self.edge[chosen], self.shares[chosen])


def growth(shape: Shape, field: VectorField, points: np.ndarray) -> np.ndarray:
    """V'/V for the worst parameters, over the linearisation's rate. It is large where V or f is unusable."""
    values = shape.features(points) @ shape.weights
    rates = (shape.changes(field, points) @ shape.weights).max(0) / (values * field.decay)
    return np.where(np.isfinite(rates) & (values > 0), rates, _UNUSABLE)


def find_probes(shape: Shape, field: VectorField, rng: np.random.Generator, kept: Probes | None = None) -> Probes:
    """Probes spread over the set, with the `kept` ones and the worst points that they lead to."""
    count = len(shape.rays)
    inner = _SHELLS[:-1] + np.diff(_SHELLS) * rng.random((count, len(_SHELLS) - 1))
    if field.size > 2:  # there are five times as many rays, so each gets one inner shell
        inner = rng.permuted(inner, axis=1)[:, :1]
    rotation = np.linalg.qr(rng.normal(size=shape.frame.shape))[0]
    rays = shape.rays @ shape.frame @ rotation @ shape.unframe
    probes = Probes.on_shells(shape, rays, np.column_stack([inner, np.ones(count)]))
    # Near rest V falls least along these directions, which random rays miss in many states.
    modes = np.linalg.eigh(shape.unframe @ field.linear_change(shape.form) @ shape.unframe.T)[1]
    probes += Probes.on_shells(shape, np.hstack(list(modes)).T @ shape.unframe, _SHELLS[::5])
    if kept is not None:
        probes += kept.moved(shape)
    scores = [lambda points: growth(shape, field, points)]
    if shape.basis.degree > 2:
        scores.append(lambda points: -shape.steepness(points))
    for score in scores:
        probes += _climb(shape, score, _spaced_best(probes.in_ball(shape), score(probes.points)))
    return probes + _tips(shape, field, probes.edge)


def sampled_level(shape: Shape, field: VectorField, probes: Probes) -> float:
    """The level, up to 1, at which the probes' rays first leave the box, lose half of the margin, or level off."""

    def passes(points: np.ndarray) -> np.ndarray:
        too_slow = growth(shape, field, points) > -field.margin / 2
        return np.asarray(~(too_slow | (shape.steepness(points) < STEEPNESS / 4)))

    points = probes.points
    failing = points[~passes(points)]
    reach = field.reach(points)
    limits = points[reach > 1] / reach[reach > 1, None]
    if len(failing):
        ends = np.ones((1, len(failing)))
        crossing = first_crossing(lambda shares: passes(failing * shares.T)[None], ends, _HALVINGS, sections=2)
        limits = np.vstack([limits, failing * crossing.inner[:, None]])
    return float((shape.features(limits) @ shape.weights).min(initial=1.0))


def _tips(shape: Shape, field: VectorField, edge: np.ndarray) -> Probes:
    """Where the set reaches furthest toward each wall."""
    if shape.basis.degree == 2:
        return Probes.on_shells(shape, field.walls @ np.linalg.inv(shape.form), _SHELLS[-1:])
    furthest = edge[np.concatenate([edge.argmax(0), edge.argmin(0)])]
    return _climb(shape, field.reach, Probes(furthest, np.ones(len(furthest))).in_ball(shape))


def _spaced_best(ball: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The points with the highest scores, skipping those close to a higher one."""
    left = ball[np.argsort(-scores)[:_SEED_POOL]]
    squared_angle = (_SEED_SPACING * ball.shape[1]) ** 2
    chosen: list[np.ndarray] = []
    while len(left) and len(chosen) < _CLIMBERS:
        chosen.append(left[0])
        left = left[((left - left[0]) ** 2).sum(1) > squared_angle * (left[0] ** 2).sum()]
    return np.array(chosen)


def _climb(shape: Shape, score: Callable[[np.ndarray], np.ndarray], ball: np.ndarray) -> Probes:
    """A few steps of projected gradient ascent from every seed at once, each with a stride of its own."""
    count, size = ball.shape
    nudges = _NUDGE * np.vstack([np.zeros(size), np.eye(size)])

    def around(centres: np.ndarray) -> np.ndarray:
        nudged = Probes.from_ball(shape, (centres[:, None] + nudges).reshape(-1, size))
        return score(nudged.points).reshape(count, -1)

    values = around(ball)
    strides = np.full((count, 1), _FIRST_STRIDE)
    for _ in range(_CLIMBS):
        slope = values[:, 1:] - values[:, :1]
        radius = np.linalg.norm(ball, axis=1, keepdims=True)
        outward = (slope * ball).sum(1, keepdims=True) / radius**2
        # At the outer or the inner shell, a climber slides along it.
        blocked = np.where(outward > 0, radius > ON_EDGE, radius * ON_EDGE < _SHELLS[0])
        slope -= ball * outward * blocked
        trial = ball + strides * radius * slope / (np.linalg.norm(slope, axis=1, keepdims=True) + 1e-300)
        radius = np.linalg.norm(trial, axis=1, keepdims=True)
        trial *= np.clip(radius, _SHELLS[0], 1) / radius
        reached = around(trial)
        better = reached[:, :1] > values[:, :1]
        ball = np.where(better, trial, ball)
        values = np.where(better, reached, values)
        strides = np.minimum(strides * np.where(better, _AFTER_GAIN, _AFTER_LOSS), _LONGEST_STRIDE)
    return Probes.from_ball(shape, ball)
