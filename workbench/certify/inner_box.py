"""A proved set in the user's own terms: a box of starts, with round ends, that is proved to lie inside it."""

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget, Work
from workbench.certify.results import level_sets
from workbench.certify.starts import rounded_inward
from workbench.experiment.laws import state_law
from workbench.model import Plant
from workbench.numerics.rays import level_crossing, piece_crossing

_RAYS = 512  # toward the box's surface, to estimate how large it can be
_SHARES = (0.995, 0.9, 0.5, 0.1)  # of the largest box that samples allow, tried in turn
_EACH_TRY = Work(0.1)


def inner_box(plant: Plant, function: sp.Expr, level: float) -> dict[sp.Symbol, tuple[float, float]] | None:
    """A box in the piece of {function <= level} around rest, shaped like that piece's reach along each state."""
    if not level:
        return None
    unit = plant.unit
    height = state_law(plant, [plant.adopt(function, "The function")])
    low, high = (piece_crossing(height, np.diag(face), level) * face for face in (unit.low, unit.high))
    if not (low * high).all():
        return None
    # Three coordinates in four are clipped to an end, so these are mostly corners and edges.
    picks = np.random.default_rng(0).uniform(-4, 4, (_RAYS, len(low))).clip(-1, 1)
    largest = level_crossing(height, picks * np.where(picks < 0, -low, high), level).min()
    for share in _SHARES if largest else ():
        ends = zip(*unit.states(share * largest * np.array([low, high])))
        box = tuple(rounded_inward(*pair) for pair in ends)
        if level_sets(plant, function).enclosing_level(box, Budget(_EACH_TRY))[0] <= level:
            return {x: (float(low), float(high)) for x, (low, high) in zip(plant.x, box)}
    return None
