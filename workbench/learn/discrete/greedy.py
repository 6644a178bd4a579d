"""The input within bounds that minimises a Q-function, at every state of a batch."""

from collections.abc import Callable

import numpy as np

_STEPS = 12  # Newton's method needs about four, and the rest allow for steps that are cut
_CUT = 4.0  # of a step that went uphill
_SETTLED = 1e-5  # of the inputs' range
_LEAST_CURVATURE = 0.5  # as a share of R


def convex_solve(curvatures: np.ndarray, sides: np.ndarray, r: np.ndarray) -> np.ndarray:
    """curvature^-1 side for each row, after raising any curvature that is below R / 2 or negative."""
    if len(r) == 1:
        return np.asarray(sides / np.maximum(curvatures[:, 0], _LEAST_CURVATURE * r))
    inverse = np.linalg.inv(np.linalg.cholesky(r))
    sizes, axes = np.linalg.eigh(inverse @ curvatures @ inverse.T)
    parts = np.einsum("pij,pi->pj", axes, sides @ inverse.T) / np.maximum(sizes, _LEAST_CURVATURE)
    return np.asarray(np.einsum("pij,pj->pi", axes, parts) @ inverse)


def least_inputs(
    value: Callable[[np.ndarray], np.ndarray],
    derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    inputs: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    r: np.ndarray,
) -> np.ndarray:
    """Projected Newton steps that only ever go downhill, from `inputs` of shape (rows, inputs).

    `derivatives` gives the gradients and the Hessians in the input.
    """
    low, high = bounds
    heights = value(inputs)
    share = np.ones((len(inputs), 1))
    for _ in range(_STEPS):
        slopes, curvatures = derivatives(inputs)
        free = ~((inputs <= low) & (slopes > 0) | (inputs >= high) & (slopes < 0))
        coupled = free[:, :, None] & free[:, None, :] | np.eye(len(r), dtype=bool)
        moves = share * free * convex_solve(np.nan_to_num(curvatures) * coupled / 2, slopes * free / 2, r)
        tried = np.clip(inputs - moves, low, high)
        reached = value(tried)
        lower = reached <= heights
        inputs = np.where(lower[:, None], tried, inputs)
        heights = np.where(lower, reached, heights)
        share = np.where(lower[:, None], 1, share / _CUT)
        if not (abs(moves) > _SETTLED * (high - low)).any():
            break
    return inputs
