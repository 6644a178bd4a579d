"""Where rays from the origin first leave a set. These are samples: a thin gap in the set can be stepped over."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Height = Callable[[np.ndarray], np.ndarray]

# Shares of a ray to look at first. Geometric steps find a set that is a speck, and even ones a notch in a wide set.
SHARES = np.concatenate([np.geomspace(1e-5, 0.02, 6), np.linspace(0.05, 1, 20)])
_FINE_SHARES = np.geomspace(1e-6, 1, 150)  # 10% apart, which resolves a peak along the ray
_PEAK_SHARE = 0.8  # a sampled peak above this share of the level may hide a true one above the level
_PASSES = 7  # which leave a crossing known to about 1e-7 of the ray
_ROUNDING = 1e-12  # so that a ray whose end is exactly at the level counts as inside


class Crossing(NamedTuple):
    """For each ray, the last share found inside and the first found outside. Both are its end if it never leaves."""

    inner: np.ndarray
    outer: np.ndarray


def first_crossing(
    inside: Callable[[np.ndarray], np.ndarray], shares: np.ndarray, passes: int, sections: int = 6
) -> Crossing:
    """Bracket the first point at which each ray leaves a set that holds the origin.

    A root finder would not do: it needs a continuous function, and it finds any crossing rather than the first.

    Args:
        inside: from shares of shape (samples, ...) to whether each of those points is in the set.
        shares: where to look first, rising along the first axis to each ray's end. Further axes count the rays.
        passes: how many times the bracket is then narrowed.
        sections: the factor by which each pass narrows it.
    """
    inner = np.zeros(shares.shape[1:])
    outer = shares[-1]
    steps = np.linspace(0, 1, sections + 1)[1:-1]
    for _ in range(passes + 1):
        passed = np.logical_and.accumulate(inside(shares), axis=0)
        inner = np.maximum(inner, np.where(passed, shares, 0.0).max(0))
        outer = np.where(passed, outer, shares).min(0)
        shares = inner + np.multiply.outer(steps, outer - inner)
    return Crossing(inner, outer)


def level_crossing(function: Height, ends: np.ndarray, level: float) -> np.ndarray:
    """The share of the way to each row of `ends` over which the function stays at or below the level.

    The function maps points of shape (..., n) to values of shape (..., 1), as a compiled law does.
    """

    def inside(shares: np.ndarray) -> np.ndarray:
        return np.asarray(function(shares[..., None] * ends)[..., 0] <= level * (1 + _ROUNDING))

    return first_crossing(inside, np.outer(SHARES, np.ones(len(ends))), _PASSES).inner


def piece_crossing(function: Height, ends: np.ndarray, level: float) -> np.ndarray:
    """Like `level_crossing`, but it keeps to the piece of {function <= level} around the origin.

    A proved level often lies just under a pass to another piece, so a ray also ends before a peak near the level.
    """
    heights = function(_FINE_SHARES[:, None, None] * ends)[..., 0]
    stops = ~(heights <= level)
    stops[:-2] |= (heights[1:-1] > _PEAK_SHARE * level) & (heights[2:] < heights[1:-1])
    stops[-1] = True
    reach = _FINE_SHARES[stops.argmax(0)]
    return np.asarray(reach * level_crossing(function, reach[:, None] * ends, level))
