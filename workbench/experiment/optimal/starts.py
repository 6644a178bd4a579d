"""Starts that stand for a box of them, in unit coordinates."""

import numpy as np

from workbench.numerics.boxes import corners

UnitBox = tuple[np.ndarray, np.ndarray]

_CORNERS = 64
_ALIKE = 0.1  # starts closer than this share of their distance from rest have much the same best trajectory


def representatives(box: UnitBox, most: int) -> np.ndarray:
    """The centre of a small box. Otherwise corners or the centre, each the farthest from rest and those before it."""
    centre = (box[0] + box[1]) / 2
    candidates = np.vstack([corners(*box, _CORNERS), centre])
    distances = np.linalg.norm(candidates, axis=1)
    alike = _ALIKE * distances.max()
    if np.linalg.norm(box[1] - centre) <= alike:
        return np.asarray(centre[None])
    chosen: list[np.ndarray] = []
    while len(chosen) < most and distances.max() > alike:
        chosen.append(candidates[distances.argmax()])
        distances = np.minimum(distances, np.linalg.norm(candidates - chosen[-1], axis=1))
    return np.array(chosen)


def box_samples(box: UnitBox, count: int, rng: np.random.Generator) -> np.ndarray:
    """Corners, and random points for at least half of the count. The equilibrium is left out."""
    ends = corners(*box, min(count // 2, _CORNERS))
    points = np.vstack([ends, rng.uniform(*box, (count - len(ends), len(box[0])))])
    return np.asarray(points[points.any(1)])
