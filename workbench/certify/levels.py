"""The largest level c at which some functions are negative on the piece of {V <= c} around the equilibrium.

The piece must also lie inside the domain, and the equilibrium itself is excepted. A ball around it is proved by
`prove_core`. For the rest, V is minimised over the points that fail, by branch and bound.

Other pieces of {V <= c} must not count. So y . grad V > 0 is proved as well, which makes the piece star-shaped, and a
box is then left out if V is above c somewhere on the way to it. A piece of another shape is proved along with all the
other pieces near it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.certify import rays
from workbench.certify.budget import Budget
from workbench.certify.core import BOXED_STATES, FEW_STATES, Core, prove_core
from workbench.certify.enclose.cells import FLOOR, Boxes
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.program import Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.taylor import SLACK
from workbench.certify.frontier import Frontier, power_of_two
from workbench.certify.landscape import Landscape
from workbench.certify.widen import widened


@dataclass(frozen=True)
class Level:
    """What was proved, the lowest failing points that were met, and whether the search ran to its end.

    The piece lies where each |y_i| <= extent_i, a power of two, and `star` says whether it is known to be star-shaped.
    """

    level: float
    core: Core
    hits: rays.Hits
    finished: bool
    extent: np.ndarray = field(default_factory=lambda: np.zeros(0))
    star: bool = True
    boxes: int = 0


def largest_level(
    landscape: Landscape,
    conditions: Sequence[Node],
    budget: Budget,
    tolerance: float,
    cap: float = np.inf,
    thin: bool = False,
) -> Level:
    """Prove a level within `tolerance` of the lowest failure found, or of `cap`, or as far as the budget allows.

    `thin` says that the conditions hold only just, all over the set.
    """
    algebra, frame, function = landscape.loop.algebra, landscape.frame, landscape.function
    plain = Program(frame, [function, *conditions])
    star = Program(frame, [function, *conditions, algebra.times(-1, landscape.radial)])
    core = prove_core(landscape, star, budget) if landscape.curvature else Core()
    hits = rays.failures(landscape, plain, rays.directions(landscape, 64 * landscape.states), 3).lowest(4)
    search = _Search(landscape, plain if landscape.quadratic else star, core, hits, tolerance, cap)
    if core.radius and core.level < search.goal():
        search.hits = rays.descend(landscape, search.program, hits, 4 + landscape.states)
        if landscape.states > FEW_STATES:
            boxed = landscape.states <= BOXED_STATES
            share = budget.part(budget.left / (1 + boxed))
            search.core = core = widened(landscape, star, core, search.goal(), share, by_squares=not boxed)
    if not core.radius or core.level >= search.goal():
        return Level(
            min(core.level, cap), core, search.hits, True, power_of_two(np.full(landscape.states, core.radius))
        )
    result = search.run(budget, thin)
    if landscape.quadratic:
        return result
    hits = hits.lowest(4, rays.failures(landscape, plain, result.hits.points, 6))
    if result.finished and result.level < (1 - 10 * tolerance) * min(hits.levels[0], cap):
        positive = Program(frame, [function, *conditions, algebra.times(-1, function)])
        other = _Search(landscape, positive, core, hits, tolerance, cap, star=False).run(budget, thin)
        result, hits = max(result, other, key=lambda found: found.level), other.hits
    return replace(result, hits=hits)


class _Search:
    """Minimises V over the points where one of the program's other outputs is not negative, or that are on a wall."""

    def __init__(
        self,
        landscape: Landscape,
        program: Program,
        core: Core,
        hits: rays.Hits,
        tolerance: float,
        cap: float,
        star: bool = True,
    ) -> None:
        self.landscape, self.program, self.core, self.hits = landscape, program, core, hits
        self.tolerance, self.cap, self.star = tolerance, cap, star
        self.normals, self.limits = landscape.normals, landscape.limits
        self._until_ridges = 0

    def goal(self) -> float:
        return float(min(self.hits.levels[0] * (1 - self.tolerance), self.cap))

    def run(self, budget: Budget, thin: bool) -> Level:
        landscape, states = self.landscape, self.landscape.states
        extent = abs(rays.level_set(landscape, self.goal(), 32 * states)[:states]).max(1)
        radius = np.ones(landscape.variables)
        radius[:states] = power_of_two(np.maximum((1.05 if landscape.quadratic else 1.4) * extent, self.core.radius))
        self.normals = np.vstack([landscape.normals, np.eye(states), -np.eye(states)])
        self.limits = np.concatenate([landscape.limits, np.tile(radius[:states], 2)])
        frontier = Frontier(radius, landscape.weights(radius), self.program, budget, thin)
        least = self.core.level / 2 if states > BOXED_STATES else -np.inf
        level = max(frontier.refine(self._judge, self.goal, least), min(self.core.level, self.cap))
        return Level(float(level), self.core, self.hits, frontier.finished, radius[:states], self.star, frontier.count)

    def _judge(self, boxes: Boxes) -> np.ndarray:
        """A lower bound on V over the failing points of each box."""
        states, keys = self.landscape.states, np.full(boxes.lanes, np.inf)
        middle, spread = self.normals @ boxes.centre[:states], abs(self.normals) @ boxes.radius[:states]
        slack = SLACK * (abs(self.normals) @ abs(boxes.centre[:states]) + spread + self.limits[:, None])
        outside = (middle - spread - slack > self.limits[:, None]).any(0)
        in_core = np.linalg.norm((abs(boxes.centre) + boxes.radius)[:states], axis=0) * (1 + SLACK) < self.core.radius
        lanes = np.flatnonzero(~outside & ~in_core)
        if len(lanes):
            excess = (middle - self.limits[:, None])[:, lanes]
            kept = Boxes(boxes.centre[:, lanes], boxes.radius[:, lanes], boxes.basis.degree)
            keys[lanes] = self._keys(kept, excess, excess + (spread + slack)[:, lanes] >= 0, slack[:, lanes])
        return keys

    def _keys(self, boxes: Boxes, excess: np.ndarray, crossed: np.ndarray, slack: np.ndarray) -> np.ndarray:
        height, *conditions = map(Quadric.of, self.program.over(boxes))
        floor, goal = height.minimum(), self.goal()
        low = ~(floor > goal)
        keys = np.where(low, np.inf, floor)
        for condition in conditions:
            lanes = np.flatnonzero(low & ~(condition.rough_maximum() < 0))
            lanes = lanes[~(condition[lanes].maximum() < 0)]
            bounds = height[lanes].minimum_where(condition[lanes])
            keys[lanes] = np.minimum(keys[lanes], bounds)
        walls, lanes = np.nonzero(crossed & low)
        if len(lanes):
            wall, at = self._wall(boxes, walls, lanes, excess[walls, lanes], slack[walls, lanes]), height[lanes]
            bounds = at.minimum_where(wall, 2 * goal / self.limits[walls])
            np.minimum.at(keys, lanes, bounds)
        keys = np.fmax(keys, floor)
        failing = ~(np.vstack([excess, *(condition.coefficients[0] for condition in conditions)]) < 0).all(0)
        suspects = failing & (height.coefficients[0] < goal * (1 + self.tolerance / 2))
        if self.star and not self.landscape.quadratic:
            self._until_ridges = 0 if suspects.any() else self._until_ridges
            self._shade(boxes, keys)
        lanes = np.flatnonzero(suspects & ~(keys > goal))
        if len(lanes):
            self._follow(boxes.centre[:, lanes[np.argsort(height.coefficients[0, lanes])[:: len(lanes) // 32 + 1]]])
        return keys

    def _wall(
        self, boxes: Boxes, walls: np.ndarray, lanes: np.ndarray, excess: np.ndarray, slack: np.ndarray
    ) -> Quadric:
        """How far beyond a wall the points of a box are."""
        coefficients, states = np.zeros((boxes.basis.starts[3], len(lanes))), self.landscape.states
        coefficients[0], coefficients[1 : states + 1] = excess, self.normals[walls].T * boxes.radius[:states, lanes]
        return Quadric(boxes.basis.variables, coefficients, slack + FLOOR)

    def _follow(self, centres: np.ndarray) -> None:
        """Centres that seem to fail below the goal lower it, unless they lie behind a ridge."""
        found = rays.failures(self.landscape, self.program, centres, 6)
        near = rays.trace(self.landscape, self.program, rays.failing, centres, 6)
        real = rays.failing(self.program.at(near.points))
        self.hits = self.hits.lowest(4, found, rays.Hits(near.points[:, real], near.levels[real]))

    def _shade(self, boxes: Boxes, keys: np.ndarray) -> None:
        """Raise the keys of boxes behind a ridge. While that settles few, it is tried only now and then."""
        self._until_ridges -= 1
        lanes = np.flatnonzero(~(keys > self.goal()) if self._until_ridges < 0 else np.isnan(keys))
        if len(lanes):
            shadow = self.landscape.shadow(boxes.centre[:, lanes], boxes.radius[:, lanes], self.goal())
            keys[lanes] = np.fmax(keys[lanes], shadow)
            if self._until_ridges < 0 and (keys[lanes] > self.goal()).mean() <= 0.05:
                self._until_ridges = 8
