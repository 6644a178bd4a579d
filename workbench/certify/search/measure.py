"""Estimates that rank regions against each other. None of them is a claim."""

import math
from dataclasses import dataclass, replace

import numpy as np

from workbench.certify.candidate import Candidate
from workbench.certify.search import rays
from workbench.certify.search.field import directions

_ON_THE_WAY = np.linspace(0.1, 1, 10)[:, None]  # shares of the path to a start, which must all be in the region


@dataclass(frozen=True, order=True)
class Worth:
    """How regions rank: first by whether they seem to hold the starts, then by volume in unit coordinates."""

    holds_starts: bool = False
    volume: float = 0.0

    def beats(self, other: "Worth", margin: float) -> bool:
        return self > replace(other, volume=other.volume * (1 + margin))


def worth_of(candidate: Candidate, level: float, starts: np.ndarray) -> Worth:
    """The starts are rows in unit coordinates."""
    if not 0 < level < math.inf:
        return Worth()
    if not len(starts):
        return Worth(True, _volume(candidate, level))
    points = _with_parameters(candidate, np.linalg.solve(candidate.matrix, starts.T))
    highest = candidate.height.at(candidate.along(points, _ON_THE_WAY)).max()
    return Worth(bool(highest <= level), _volume(candidate, level))


def ball_volume(size: int) -> float:
    return math.pi ** (size / 2) / math.gamma(size / 2 + 1)


def _volume(candidate: Candidate, level: float) -> float:
    """What the origin sees of {V <= level}: the unit ball's volume times the mean of radius^n over all directions."""
    size = candidate.states
    unit_ball = ball_volume(size) * abs(np.linalg.det(candidate.matrix))
    if candidate.quadratic and candidate.curvature:
        return float(unit_ball * (level / candidate.curvature) ** (size / 2))
    edge = rays.first_above(candidate, level, _with_parameters(candidate, directions(size).T), passes=5)
    return float(unit_ball * np.mean(np.linalg.norm(edge, axis=0) ** size))


def _with_parameters(candidate: Candidate, points: np.ndarray) -> np.ndarray:
    return np.pad(points, ((0, candidate.variables - candidate.states), (0, 0)))
