"""A proved set in the user's own terms: a box of starts, with round ends, that is proved to lie inside it."""

import decimal
from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget, Work
from workbench.certify.results import level_sets
from workbench.certify.starts import read_box
from workbench.experiment.laws import state_law
from workbench.model import Plant
from workbench.model.names import listing
from workbench.numerics.rays import level_crossing, piece_crossing

_RAYS = 512
_DIGITS = 3
_SHARES = (0.995, 0.9, 0.5, 0.1)  # of the largest box that samples allow, tried in turn
_EACH_TRY = Work(0.1)


@dataclass(frozen=True, repr=False)
class Extent:
    """State -> (low, high). A box: the starts with all of their states in these ranges."""

    ranges: dict[sp.Symbol, tuple[float, float]]

    def __repr__(self) -> str:
        return listing(f"{x} from {low:.15g} to {high:.15g}" for x, (low, high) in self.ranges.items())


def extent(plant: Plant, function: sp.Expr, level: float) -> Extent | None:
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
        ranges = dict(zip(plant.x, (_rounded_inward(*pair) for pair in ends)))
        if level_sets(plant, function).enclosing_level(read_box(plant, ranges), Budget(_EACH_TRY))[0] <= level:
            return Extent(ranges)
    return None


def _rounded_inward(low: float, high: float) -> tuple[float, float]:
    """To a few digits of the range's width, however far from zero it lies."""
    place = decimal.Decimal(1).scaleb(decimal.Decimal(high - low).adjusted() + 1 - _DIGITS)

    def rounded(end: float, way: str) -> float:
        return float((decimal.Decimal(end) / place).to_integral_value(way) * place)

    return rounded(low, decimal.ROUND_CEILING), rounded(high, decimal.ROUND_FLOOR)
