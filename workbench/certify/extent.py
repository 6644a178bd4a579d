"""A proved set in the user's own terms: a box of starts, with round ends, that is proved to lie inside it."""

import decimal
from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.certify import Region, certify_starts
from workbench.certify.budget import Work
from workbench.codegen import Law
from workbench.experiment.laws import state_law
from workbench.model import Plant
from workbench.model.names import listing
from workbench.model.sampled import step_model
from workbench.numerics.rays import level_crossing, piece_crossing
from workbench.report.page import number

_RAYS, _DIGITS = 512, 3
_SHARES = (0.995, 0.9, 0.5, 0.1)  # of the largest box that samples allow
_SECONDS = 0.1


@dataclass(frozen=True, repr=False)
class Extent:
    """State -> (low, high). A box: the starts with all of their states in these ranges."""

    ranges: dict[sp.Symbol, tuple[float, float]]

    def __repr__(self) -> str:
        return listing(f"{x} from {number(low, 15)} to {number(high, 15)}" for x, (low, high) in self.ranges.items())


def extent(plant: Plant, function: sp.Expr, level: float) -> Extent | None:
    """A box in the piece of {function <= level} around rest, shaped like that piece's reach along each state."""
    if not level:
        return None
    unit, count = plant.unit, len(plant.x)
    exact = step_model(plant)  # the prover needs formulas, though the dynamics play no part here
    height = state_law(plant, [plant.adopt(function, "The function")])
    low, high = (piece_crossing(height, np.diag(face), level) * face for face in (unit.low, unit.high))
    if not (low * high).all():
        return None
    picks = np.random.default_rng(0).uniform(-4, 4, (_RAYS, count)).clip(-1, 1)  # mostly corners and edges
    largest = level_crossing(height, picks * np.where(picks < 0, -low, high), level).min()
    for share in _SHARES if largest else ():
        ends = zip(*unit.states(share * largest * np.array([low, high])))
        ranges = dict(zip(plant.x, (_rounded_inward(*pair) for pair in ends)))
        if certify_starts(exact, Region(function, level, np.inf), ranges, time_budget=Work(_SECONDS)).proved:
            return Extent(ranges)
    return None


def piece_reach(function: Law, rays: np.ndarray, level: float) -> np.ndarray:
    return piece_crossing(function, rays, level)


def _rounded_inward(low: float, high: float) -> tuple[float, float]:
    """To a few digits of the range's width, however far from zero it lies."""
    place = decimal.Decimal(1).scaleb(decimal.Decimal(high - low).adjusted() + 1 - _DIGITS)
    ends = ((low, decimal.ROUND_CEILING), (high, decimal.ROUND_FLOOR))
    low, high = (float((decimal.Decimal(end) / place).to_integral_value(way) * place) for end, way in ends)
    return low, high
