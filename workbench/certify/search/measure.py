"""Estimates that rank regions against each other. None of them is a claim."""

import math

import numpy as np

from workbench.certify import rays
from workbench.certify.landscape import Landscape
from workbench.certify.search.samples import directions


def ball_volume(size: int) -> float:
    return math.pi ** (size / 2) / math.gamma(size / 2 + 1)


def volume(landscape: Landscape, level: float) -> float:
    """The volume in unit coordinates of what the origin sees of {V <= level}, by quadrature over rays."""
    if not 0 < level < math.inf:
        return 0.0
    size, ends = landscape.states, rays.to_edge(landscape, _with_parameters(landscape, directions(landscape.states).T))
    stretch = abs(np.linalg.det(landscape.frame.matrix))
    if landscape.quadratic and landscape.curvature:
        return ball_volume(size) * stretch * (level / landscape.curvature) ** (size / 2)
    edge = rays.first_above(landscape, level, ends, 5)
    return float(ball_volume(size) * stretch * np.mean(np.linalg.norm(edge, axis=0) ** size))


def level_to_hold(landscape: Landscape, starts: np.ndarray) -> float:
    """The highest sampled V on the way to any of the starts, which are rows in unit coordinates."""
    if not len(starts):
        return 0.0
    points = np.linalg.solve(landscape.frame.matrix, _with_parameters(landscape, starts.T))
    return float(landscape.height.at(landscape.along(points, np.linspace(0.1, 1, 10)[:, None])).max())


def _with_parameters(landscape: Landscape, points: np.ndarray) -> np.ndarray:
    return np.vstack([points, np.zeros((landscape.variables - landscape.states, points.shape[1]))])
