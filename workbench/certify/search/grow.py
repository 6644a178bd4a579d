"""Grow the set {V <= 1} by moving the weights of V, while V keeps falling on samples of it.

This is an exchange method for a semi-infinite program: each round looks for the worst points, and then takes a damped
step that respects them. The result is a candidate, which still has to be proved.
"""

from __future__ import annotations

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.search.probes import sampled_level, survey
from workbench.certify.search.samples import SampledLoop
from workbench.certify.search.shape import Shape
from workbench.certify.search.step import CLEARANCE, advance, overhang

_MOST_ROUNDS = 150
_PATIENCE = 9


@np.errstate(all="ignore")
def fitted(form: np.ndarray, loop: SampledLoop) -> Shape:
    """The ellipsoid of a positive definite form, about as large as the box and the samples allow."""
    shape = Shape.ellipsoid(form * (loop.walls @ np.linalg.inv(form) * loop.walls).sum(1).max())
    for _ in range(4):
        level = sampled_level(shape, loop, survey(shape, loop, np.random.default_rng(0)))
        shape = shape.at_level(level or 0.1).reframed()
        if level > 0.5:
            break
    return shape


@np.errstate(all="ignore")
def grow(shape: Shape, loop: SampledLoop, starts: np.ndarray, budget: Budget) -> Shape:
    """The best shape in the same basis that is found within the budget.

    Shapes are ranked by how far the points `starts` overhang them, and by volume once those are inside.
    """
    rng, kept = np.random.default_rng(0), None
    best, merits, stride = shape, [-np.inf], 0.6 / shape.basis.degree
    for turn in range(_MOST_ROUNDS):
        probes = survey(shape, loop, rng, kept)
        budget.spend(_round_cost(shape, loop))
        level = sampled_level(shape, loop, probes)
        score = merit(shape.at_level(level), starts) if level > 0 else -np.inf
        if score > merits[-1]:
            best, stride = shape.at_level(level).reframed(), min(1.5 * stride, 1.0)
        elif merits[-1] > -np.inf:
            stride /= 2
        merits.append(max(score, merits[-1]))
        if budget.spent or (turn > _PATIENCE and merits[-1] - merits[-_PATIENCE] < 1e-3 * loop.size):
            break
        if level < 0.5 and merits[-1] > -np.inf:
            shape, probes = best, probes.moved(best)
        barrier = max(0.1 * 0.8**turn, 0.01) if shape.basis.degree == 2 else 0.001
        try:
            step = advance(shape, loop, probes, starts, stride, barrier)
        except np.linalg.LinAlgError:  # the set has become too thin for doubles
            break
        shape, kept = (best, None) if step is None else (step.shape.reframed(), step.binding)
    return best


def _round_cost(shape: Shape, loop: SampledLoop) -> float:
    terms, settings = len(shape.weights), len(loop.jacobians)
    seconds = 0.005 + 25 * loop.cost + 2e-5 * (loop.size + 8) * terms * (1 + settings) + 3e-8 * terms**3
    return seconds if shape.basis.degree == 2 else 2 * seconds


def merit(shape: Shape, starts: np.ndarray) -> float:
    """The logarithm of the volume, less a steep penalty for starts that are left outside."""
    return shape.log_volume() - 100 * shape.basis.size * max(overhang(shape, starts) + CLEARANCE / 2, 0.0)
