"""Look for counterexamples along rays from the equilibrium. This only tells a proof what to aim at."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.certify.enclose.program import Program
from workbench.certify.landscape import Landscape

_NEAR_REST = np.geomspace(1e-5, 0.02, 6)


@dataclass(frozen=True)
class Hits:
    """The first point of each ray that fails or leaves the domain, and the highest V on the way to it."""

    points: np.ndarray
    levels: np.ndarray

    def lowest(self, count: int, *others: Hits) -> Hits:
        points = np.hstack([hits.points for hits in (self, *others)])
        levels = np.concatenate([hits.levels for hits in (self, *others)])
        order = np.argsort(levels, kind="stable")[:count]
        return Hits(points[:, order], levels[order])


def directions(landscape: Landscape, count: int) -> np.ndarray:
    """Unit vectors: along the axes, toward each face of the domain, and at random. Most parameters are at an end."""
    rng, axes = np.random.default_rng(0), np.eye(landscape.states)
    states = np.hstack([axes, -axes, landscape.normals.T, rng.normal(size=(landscape.states, count))])
    parameters = rng.uniform(-3, 3, (landscape.variables - landscape.states, states.shape[1])).clip(-1, 1)
    return np.vstack([states / np.linalg.norm(states, axis=0), parameters])


def to_edge(landscape: Landscape, rays: np.ndarray) -> np.ndarray:
    """Where rays have just left the domain."""
    return landscape.along(rays, (1 + 1e-9) / landscape.reach(rays)[None])[:, 0]


def trace(
    landscape: Landscape, program: Program, fails: Callable[[np.ndarray], np.ndarray], ends: np.ndarray, passes: int
) -> Hits:
    """Follow rays as far as their ends. V is the program's first output, and each pass narrows a hit sixfold."""
    lanes = np.arange(ends.shape[1])
    shares = np.concatenate([_NEAR_REST, np.linspace(0, 1, 21)[1:]])[:, None].repeat(len(lanes), 1)
    inner, levels = np.zeros(len(lanes)), np.zeros(len(lanes))
    for _ in range(passes + 1):
        values = program.at(landscape.along(ends, shares))
        stopped = fails(values)
        stopped[-1] = True
        first = stopped.argmax(0)
        heights = np.fmax(np.fmax.accumulate(values[0]), levels)
        levels = np.where(first > 0, heights[first - 1, lanes], levels)
        inner, outer = np.where(first > 0, shares[first - 1, lanes], inner), shares[first, lanes]
        shares = outer - (outer - inner) * np.linspace(1, 0, 7)[1:, None]
    return Hits(landscape.along(ends, outer[None])[:, 0], heights[first, lanes])


def level_set(landscape: Landscape, level: float, count: int, passes: int = 2) -> np.ndarray:
    """Where rays first rise above a level, or leave the domain."""
    return first_above(landscape, level, to_edge(landscape, directions(landscape, count)), passes)


def first_above(landscape: Landscape, level: float, ends: np.ndarray, passes: int) -> np.ndarray:
    """Where rays first rise above a level, or end."""
    return trace(landscape, landscape.height, lambda values: ~(values[0] <= level), ends, passes).points


def failing(values: np.ndarray) -> np.ndarray:
    """Where one of the outputs after V is not negative."""
    return np.asarray(~(values[1:] < 0).all(0))


def failures(landscape: Landscape, program: Program, rays: np.ndarray, passes: int) -> Hits:
    """Follow rays until they fail or leave the domain."""
    return trace(landscape, program, failing, to_edge(landscape, rays), passes)


def near(landscape: Landscape, points: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Random rays about this angle away from some points."""
    rays, states = points.repeat(64 // points.shape[1], 1), landscape.states
    rays[:states] /= np.linalg.norm(rays[:states], axis=0)
    rays += spread * rng.normal(size=rays.shape) / np.sqrt(states)
    rays[states:] = rays[states:].clip(-1, 1)
    return rays


def descend(landscape: Landscape, program: Program, best: Hits, rounds: int, passes: int = 3) -> Hits:
    """Lower the best hits by trying rays near them."""
    rng = np.random.default_rng(1)
    for spread in np.geomspace(0.3, 0.01, rounds):
        best = best.lowest(4, failures(landscape, program, near(landscape, best.points, spread, rng), passes))
    return best
