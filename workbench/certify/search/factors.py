"""Samples of the factors that the Bellman inequalities allow on each level set. They only propose what to prove."""

import numpy as np

from workbench.certify.bellman import LARGEST_FACTOR, Bellman
from workbench.certify.search import rays

_SHARES = np.concatenate([[0.003, 0.02], np.linspace(0.07, 1, 14)])[:, None]  # of each ray
_STAGGER = (0.7, 1.3)  # powers of those shares, from ray to ray, so that the samples do not lie on a few shells
_BELOW_THE_WALL = 0.998  # of the sampled level at which the set meets the domain's edge, so that a proof can finish
_TURNS = (0.3, 0.05)  # radians between the worst rays and their neighbours, in the first round and the last
JUST_ABOVE = 1.001  # of a level, to take in the samples on its boundary


class FactorSamples:
    """Points on rays from the equilibrium, each with the highest V on the way to it and the factors that it allows.

    Attributes:
        top: the highest level worth aiming at.
    """

    def __init__(self, bellman: Bellman) -> None:
        self._bellman = bellman
        self._candidate = candidate = bellman.candidate
        directions = rays.directions(candidate, 50)
        walls = rays.failures(candidate, candidate.height, directions, passes=0).lowest()
        walls = rays.descend(candidate, candidate.height, walls, rounds=6, passes=0)
        self.top = min(_BELOW_THE_WALL * float(walls.levels[0]), bellman.top)
        self._heights, self._reaches, self._factors, self._rays = self._sampled(self.top, directions)

    def factors(self, level: float) -> np.ndarray:
        """The largest factors that every sample up to this level allows."""
        return np.asarray(self._factors[:, self._heights <= level].min(1, initial=LARGEST_FACTOR))

    def reach(self, level: float) -> float:
        """How far toward the domain's edge the set gets."""
        return float(self._reaches[self._heights <= level].max(initial=0))

    def sharpen(self, level: float) -> None:
        """Sample up to one level's boundary, and beyond two states also near the rays with the smallest a and s."""
        candidate = self._candidate
        rng = np.random.default_rng(0)
        self._add(level, rays.directions(candidate, 40))
        for angle in np.geomspace(*_TURNS, 2 * max(candidate.variables - 2, 0)):
            worst = np.where(self._heights <= level * JUST_ABOVE, self._factors[:2], np.inf).argmin(1)
            self._add(level, rays.near(candidate, self._rays[:, worst], angle, rng))

    def _add(self, level: float, directions: np.ndarray) -> None:
        known = (self._heights, self._reaches, self._factors, self._rays)
        joined = map(np.hstack, zip(known, self._sampled(level, directions)))
        self._heights, self._reaches, self._factors, self._rays = joined

    def _sampled(self, level: float, directions: np.ndarray) -> list[np.ndarray]:
        """Heights, reaches, factors and rays, with a column for each sample."""
        candidate = self._candidate
        ends = rays.first_above(candidate, level, directions)
        points = candidate.along(ends, _SHARES ** np.linspace(*_STAGGER, ends.shape[1]))
        heights = np.fmax.accumulate(candidate.height.at(points)[0])
        factors = np.nan_to_num(self._bellman.factors(points)).reshape(-1, heights.size)
        return [heights.ravel(), candidate.reach(points).ravel(), factors, np.tile(ends, len(_SHARES))]
