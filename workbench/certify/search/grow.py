"""Grow the set {V <= 1} by moving the weights of V, while V keeps falling on samples of it.

This is an exchange method for a semi-infinite program: each round looks for the worst points, and then takes a damped
step that respects them. The result is a candidate, which still has to be proved.
"""

from __future__ import annotations

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.search.field import VectorField
from workbench.certify.search.probes import find_probes, sampled_level
from workbench.certify.search.shape import Shape
from workbench.certify.search.step import CLEARANCE, advance, overhang

_MOST_ROUNDS = 150
_PATIENCE = 9  # growth ends when this many rounds have added less than
_STALLED = 1e-3  # to the logarithm of the radius
_FIRST_STRIDE = 0.6  # divided by the degree, as V rises that much faster than the radius
_LONGER_STRIDE = 1.5  # after a round that gained. One that did not halves it
_OVERSHOT = 0.5  # a shape that holds only below this level is too far off to be repaired by a step
_FITTING_ROUNDS = 4
_OVERHANG_PENALTY = 100  # in the logarithm of the radius: a start 1% outside outweighs a set e times as wide


@np.errstate(all="ignore")
def fitted(form: np.ndarray, field: VectorField) -> Shape:
    """The ellipsoid of a positive definite form, about as large as the box and the samples allow."""
    squared_reaches = (field.walls @ np.linalg.inv(form) * field.walls).sum(1)
    shape = Shape.ellipsoid(form * squared_reaches.max())
    for _ in range(_FITTING_ROUNDS):
        level = sampled_level(shape, field, find_probes(shape, field, np.random.default_rng(0)))
        shape = shape.at_level(level or 0.1).reframed()
        if level > _OVERSHOT:
            break
    return shape


@np.errstate(all="ignore")
def grow(shape: Shape, field: VectorField, starts: np.ndarray, budget: Budget) -> Shape:
    """The best shape in the same basis that is found within the budget.

    Shapes are ranked by how far the points `starts` overhang them, and by volume once those are inside.
    """
    rng = np.random.default_rng(0)
    stride = _FIRST_STRIDE / shape.basis.degree
    best = shape
    merits = [-np.inf]  # the best so far, after each round
    binding = None
    for turn in range(_MOST_ROUNDS):
        probes = find_probes(shape, field, rng, binding)
        budget.spend(_round_cost(shape, field))
        level = sampled_level(shape, field, probes)
        score = merit(shape.at_level(level), starts) if level > 0 else -np.inf
        if score > merits[-1]:
            best = shape.at_level(level).reframed()
            stride = min(_LONGER_STRIDE * stride, 1.0)
        elif merits[-1] > -np.inf:
            stride /= 2
        merits.append(max(score, merits[-1]))
        if budget.spent or (turn > _PATIENCE and merits[-1] - merits[-_PATIENCE] < _STALLED * field.size):
            break
        if level < _OVERSHOT and merits[-1] > -np.inf:
            shape = best
            probes = probes.moved(best)
        try:
            step = advance(shape, field, probes, starts, stride, _barrier(shape, turn))
        except np.linalg.LinAlgError:  # the set has become too thin for doubles
            break
        shape = best if step is None else step.shape.reframed()
        binding = None if step is None else step.binding
    return best


def merit(shape: Shape, starts: np.ndarray) -> float:
    """The logarithm of the volume, less a steep penalty for starts that are left outside."""
    outside = max(overhang(shape, starts) + CLEARANCE / 2, 0.0)
    return shape.log_volume() - _OVERHANG_PENALTY * shape.basis.size * outside


def _barrier(shape: Shape, turn: int) -> float:
    """An ellipsoid follows the central path inward from a heavy weight. Higher degrees start where that ended."""
    return max(0.1 * 0.8**turn, 0.01) if shape.basis.degree == 2 else 0.001


def _round_cost(shape: Shape, field: VectorField) -> float:
    """Seconds of counted work: overhead, the calls of f, the features at the probes, and the factorisations."""
    terms = len(shape.weights)
    features = 2e-5 * (field.size + 8) * terms * (1 + len(field.jacobians))
    seconds = 0.005 + 25 * field.cost + features + 3e-8 * terms**3
    return seconds if shape.basis.degree == 2 else 2 * seconds
