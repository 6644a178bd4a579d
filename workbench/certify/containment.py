"""Prove that states lie in the piece of a level set around the equilibrium. The dynamics play no part."""

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate
from workbench.certify.dynamics import Dynamics
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import may_jump
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.taylor import SLACK
from workbench.certify.frontier import Frontier
from workbench.model import ClosedLoop, Plant
from workbench.model.requirements import Box

_TOLERANCE = 1e-5  # the share by which a box's level may exceed the highest value found on it
_TINY = 1e-50  # lets a box that is one point at rest be settled, and one of no width be cut


class LevelSets:
    """The level sets of an inner expression. A connected set is in a piece if V is low on it and on a path to it."""

    def __init__(self, plant: Plant, function: sp.Expr) -> None:
        dynamics = Dynamics(ClosedLoop(plant, plant.u_rest), ranged=False)
        node = dynamics.read(function)
        self._plant = plant
        self._may_jump = may_jump([node])
        self._candidate = Candidate(dynamics, node, rounded=False)

    def enclosing_level(self, box: Box, budget: Budget) -> tuple[float, np.ndarray]:
        """A level whose piece holds the box, and the state of the box with the highest value that was found."""
        candidate = self._candidate
        offsets = [[float((end - rest).evalf(30)) for end in ends] for ends, rest in zip(box, self._plant.x_rest)]
        low, high = np.hsplit(np.array(offsets) / self._plant.unit.scale[:, None], 2)
        middle = (low + high) / 2
        half = (high - low) / 2
        highest = -np.inf
        farthest = middle[:, 0]

        def judge(boxes: Boxes) -> np.ndarray:
            nonlocal highest, farthest
            centre = middle + half * boxes.centre
            radius = half * boxes.radius
            height = Quadric.of(candidate.height.over(Boxes(centre, radius + SLACK * (abs(middle) + half), 2))[0])
            uphill = centre + radius * np.where(height.slopes < 0, -1, 1)
            values = np.nan_to_num(candidate.height.at(uphill)[0], nan=-np.inf)
            if values.max() > highest:
                highest = values.max()
                farthest = uphill[:, values.argmax()]
            return -height.maximum()

        def goal() -> float:
            return -highest - _TOLERANCE * abs(highest) - _TINY if highest > -np.inf else np.inf

        on_box = -Frontier(np.ones(len(half)), half[:, 0] + _TINY, candidate.height, budget).refine(judge, goal)
        nearest = np.clip(0.0, low, high)[:, 0]
        on_path = candidate.ridge_above(nearest) if nearest.any() else on_box  # a box around rest needs no path
        return np.inf if self._may_jump else float(max(on_box, on_path)), candidate.state(farthest)

    def hold(self, states: np.ndarray, level: float) -> np.ndarray:
        """Which rows of states are proved to lie in the piece at this level, which must be bounded."""
        unit = self._plant.unit
        with np.errstate(all="ignore"):
            points = unit.points(states).T
            rounding = 2.0**-50 * (abs(points) + abs(unit.x_rest / unit.scale)[:, None])
            inside = self._candidate.height.over(Boxes(points, rounding, 2))[0].range.high <= level
        if not self._candidate.quadratic:  # a quadratic has one bounded piece at most
            for k in np.flatnonzero(inside):
                inside[k] = self._candidate.ridge_above(points[:, k]) <= level
        return np.asarray(inside)
