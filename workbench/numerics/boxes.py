"""Fixed points of a box low <= x <= high, in any number of dimensions. Each point is a row."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

# Faults gather on faces and axes, which uniform samples never hit. In a third of the samples, each coordinate has this
# chance to be moved to an end or to the middle.
_SNAP_CHANCE = 0.6


def corners(low: ArrayLike, high: ArrayLike, most: int) -> np.ndarray:
    """Every distinct corner, or a fixed choice of `most` of them if there are more. Exact ends stay exact.

    The choice skips no coordinate: it starts with `low` and `high`, and within its first 2 + 2 ceil(log2 n) rows any
    two of the n coordinates take all four combinations of their ends. A box with no coordinates has one empty corner.
    """
    low = np.asarray(low)
    high = np.asarray(high)
    varies = np.flatnonzero(low != high)
    if 2 ** len(varies) <= most:
        patterns = list(itertools.product((False, True), repeat=len(varies)))
    else:
        patterns = _covering_patterns(len(varies), most)
    at_high = np.zeros((len(patterns), len(low)), bool)
    at_high[:, varies] = patterns
    return np.where(at_high, high, low)


def _covering_patterns(size: int, count: int) -> list[tuple[bool, ...]]:
    """Distinct patterns of ends, in opposite pairs.

    Two coordinates differ in some binary digit of their indices, so that digit's pattern sets them to opposite ends.
    """
    rng = np.random.default_rng(0)
    digits = (np.arange(size) >> digit & 1 == 1 for digit in range((size - 1).bit_length()))
    drawn = (rng.random(size) < 0.5 for _ in itertools.count())
    proposals = itertools.chain([np.zeros(size, bool)], digits, drawn)
    patterns: dict[tuple[bool, ...], None] = {}
    while len(patterns) < count:
        pattern = next(proposals)
        patterns[tuple(pattern)] = None
        patterns[tuple(~pattern)] = None
    return list(patterns)[:count]


def spread(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """Uniform samples, the first third of them with coordinates on the faces or at the middle."""
    rng = np.random.default_rng(0)
    shares = rng.random((count, len(low)))
    snapped = rng.random(shares.shape) < _SNAP_CHANCE
    snapped[count // 3 :] = False
    return np.asarray(low + (high - low) * np.where(snapped, np.round(2 * shares) / 2, shares))
