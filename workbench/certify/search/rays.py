"""Look for counterexamples along rays from the equilibrium. This only tells a proof what to aim at.

A ray is a column in a candidate's coordinates. Its parameter variables stay fixed along it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.certify.candidate import Candidate
from workbench.certify.enclose.program import Program
from workbench.numerics.rays import SHARES, first_crossing

KEPT = 4  # hits are followed up this many at a time, in case the lowest leads only to a local minimum
_NEIGHBOURS = 64  # rays tried near them in one round
_TURNS = (0.3, 0.01)  # radians between a ray and its neighbours, in the first round and the last
_PAST_THE_EDGE = 1e-9  # of the way there, so that a ray's end is outside the domain in spite of rounding


@dataclass(frozen=True)
class Hits:
    """The first point of each ray that fails or leaves the domain, and the highest V on the way to it."""

    points: np.ndarray
    levels: np.ndarray

    def lowest(self, *others: Hits, count: int = KEPT) -> Hits:
        """The few lowest of these hits and the others, the very lowest first."""
        points = np.hstack([hits.points for hits in (self, *others)])
        levels = np.concatenate([hits.levels for hits in (self, *others)])
        order = np.argsort(levels, kind="stable")[:count]
        return Hits(points[:, order], levels[order])


def directions(candidate: Candidate, per_state: int) -> np.ndarray:
    """Unit vectors: along the axes, toward each face of the domain, and at random."""
    rng = np.random.default_rng(0)
    count = candidate.states
    axes = np.eye(count)
    states = np.hstack([axes, -axes, candidate.normals.T, rng.normal(size=(count, per_state * count))])
    # Two parameters in three are clipped to an end of their range, where the worst case usually is.
    parameters = rng.uniform(-3, 3, (candidate.variables - count, states.shape[1])).clip(-1, 1)
    return np.vstack([states / np.linalg.norm(states, axis=0), parameters])


def to_edge(candidate: Candidate, rays: np.ndarray) -> np.ndarray:
    """Where rays have just left the domain. One of no length, as to the centre of a first box, stays at rest."""
    reach = candidate.reach(rays)
    return candidate.along(rays, (1 + _PAST_THE_EDGE) / np.where(reach > 0, reach, 1.0)[None])[:, 0]


def is_outside(candidate: Candidate, points: np.ndarray) -> np.ndarray:
    """Which points are beyond the domain's edge by more than rounding."""
    return candidate.reach(points) > 1 + _PAST_THE_EDGE / 2


def trace(
    candidate: Candidate, program: Program, fails: Callable[[np.ndarray], np.ndarray], ends: np.ndarray, passes: int
) -> Hits:
    """Follow rays as far as their ends. V is the program's first output, and each pass narrows a hit sixfold."""
    seen_shares = []
    seen_heights = []

    def inside(shares: np.ndarray) -> np.ndarray:
        values = program.at(candidate.along(ends, shares))
        seen_shares.append(shares)
        seen_heights.append(values[0])
        return ~fails(values)

    outer = first_crossing(inside, np.outer(SHARES, np.ones(ends.shape[1])), passes).outer
    on_the_way = np.where(np.vstack(seen_shares) <= outer, np.vstack(seen_heights), 0.0)
    return Hits(candidate.along(ends, outer[None])[:, 0], np.fmax.reduce(on_the_way, initial=0.0))


def first_above(candidate: Candidate, level: float, rays: np.ndarray, passes: int = 2) -> np.ndarray:
    """Where rays first rise above a level, or leave the domain."""
    ends = to_edge(candidate, rays)
    return trace(candidate, candidate.height, lambda values: ~(values[0] <= level), ends, passes).points


def failing(values: np.ndarray) -> np.ndarray:
    """Where one of the outputs after V is not negative."""
    return np.asarray(~(values[1:] < 0).all(0))


def failures(candidate: Candidate, program: Program, rays: np.ndarray, passes: int) -> Hits:
    """Follow rays until they fail or leave the domain."""
    return trace(candidate, program, failing, to_edge(candidate, rays), passes)


def near(candidate: Candidate, points: np.ndarray, angle: float, rng: np.random.Generator) -> np.ndarray:
    """Random rays about this angle away from some points."""
    states = candidate.states
    rays = points.repeat(_NEIGHBOURS // points.shape[1], 1)
    rays[:states] /= np.linalg.norm(rays[:states], axis=0).clip(np.finfo(float).tiny)
    rays += angle * rng.normal(size=rays.shape) / np.sqrt(states)
    rays[states:] = rays[states:].clip(-1, 1)
    return rays


def descend(candidate: Candidate, program: Program, best: Hits, rounds: int, passes: int = 3) -> Hits:
    """Lower the best hits by trying rays ever nearer to them."""
    rng = np.random.default_rng(1)
    for angle in np.geomspace(*_TURNS, rounds):
        best = best.lowest(failures(candidate, program, near(candidate, best.points, angle, rng), passes))
    return best
