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

from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate
from workbench.certify.core import BOXED_STATES, FEW_STATES, Core, prove_core
from workbench.certify.enclose.cells import FLOOR, Boxes
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.program import Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.taylor import SLACK
from workbench.certify.frontier import Frontier, power_of_two
from workbench.certify.search import rays
from workbench.certify.widen import widened

_TIGHT = 10  # a level within this many tolerances of a counterexample needs no second try, and no excuse

# The first box is wider than the sampled set by these factors, as rays miss the tips of a set that is not round.
_QUADRATIC_MARGIN = 1.05
_MARGIN = 1.4
_SUSPECTS = 32  # centres that seem to fail are followed up this many at a time
_RIDGE_YIELD = 0.05  # if ridges settle no more than this share of a batch,
_RIDGE_PAUSE = 8  # they are left alone for this many batches
_PATH_TOLERANCE = 1e-3  # the path between samples is itself bounded only this closely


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


def is_tight(proved: float, bound: float, tolerance: float) -> bool:
    """Whether something is proved, and it is about as much as can be."""
    return bool(proved > 0 and proved >= (1 - _TIGHT * tolerance) * bound)


def lowest_failures(candidate: Candidate, program: Program) -> rays.Hits:
    """A first look for the points that a proof cannot get past."""
    return rays.failures(candidate, program, rays.directions(candidate, 64), passes=3).lowest()


def largest_level(
    candidate: Candidate,
    conditions: Sequence[Node],
    budget: Budget,
    tolerance: float,
    cap: float = np.inf,
    thin: bool = False,
) -> Level:
    """Prove a level within `tolerance` of the lowest failure found, or of `cap`, or as far as the budget allows.

    `thin` says that the conditions hold only just, all over the set.
    """
    algebra = candidate.dynamics.algebra
    plain = candidate.program(*conditions)
    star = candidate.program(*conditions, algebra.times(-1, candidate.radial))
    core = prove_core(candidate, star, budget) if candidate.curvature else Core()
    hits = lowest_failures(candidate, plain)
    search = _Search(candidate, plain if candidate.quadratic else star, core, hits, tolerance, cap)
    if core.radius and core.level < search.goal():
        search.hits = rays.descend(candidate, search.program, hits, rounds=4 + candidate.states)
        if candidate.states > FEW_STATES:
            boxes_follow = candidate.states <= BOXED_STATES
            turn = budget.part(budget.left / 2 if boxes_follow else budget.left)
            search.core = core = widened(candidate, star, core, search.goal(), turn, by_squares=not boxes_follow)
    if not core.radius or core.level >= search.goal():
        return Level(
            min(core.level, cap), core, search.hits, True, power_of_two(np.full(candidate.states, core.radius))
        )
    result = search.run(budget, thin)
    if candidate.quadratic:
        return result
    hits = hits.lowest(rays.failures(candidate, plain, result.hits.points, passes=6))
    if not result.finished or is_tight(result.level, min(hits.levels[0], cap), tolerance):
        return replace(result, hits=hits)
    positive = candidate.program(*conditions, algebra.times(-1, candidate.function))
    any_shape = _Search(candidate, positive, core, hits, tolerance, cap, star=False).run(budget, thin)
    return replace(max(result, any_shape, key=lambda found: found.level), hits=any_shape.hits)


def level_between_samples(candidate: Candidate, level: float, budget: Budget, probing: float = 0.0) -> float:
    """The level, up to this one, from which a sampled plant stays in the domain until its next sample.

    That is so with anything up to `probing` added to each input. Any other plant has nothing between its steps.
    """
    dynamics = candidate.dynamics
    if dynamics.plant.source is None or not level > 0:
        return level
    algebra = dynamics.algebra
    beyond_faces = [
        algebra.sum([algebra.times(1 / face, coordinate), algebra.number(-1)])
        for point in dynamics.path(probing)
        for coordinate, faces in zip(point, dynamics.plant.unit.domain)
        for face in faces
    ]
    return largest_level(candidate, beyond_faces, budget, _PATH_TOLERANCE, level).level


class _Search:
    """Minimises V over the points where one of the program's other outputs is not negative, or that are on a wall.

    The walls are the faces of the domain and of the first box.
    """

    def __init__(
        self,
        candidate: Candidate,
        program: Program,
        core: Core,
        hits: rays.Hits,
        tolerance: float,
        cap: float,
        star: bool = True,
    ) -> None:
        self.candidate = candidate
        self.program = program
        self.core = core
        self.hits = hits
        self.tolerance = tolerance
        self.cap = cap
        self.star = star
        self._normals = candidate.normals
        self._limits = candidate.limits
        self._ridge_pause = 0

    def goal(self) -> float:
        return float(min(self.hits.levels[0] * (1 - self.tolerance), self.cap))

    def run(self, budget: Budget, thin: bool) -> Level:
        candidate = self.candidate
        states = candidate.states
        edge = rays.first_above(candidate, self.goal(), rays.directions(candidate, 32))
        extent = abs(edge[:states]).max(1) * (_QUADRATIC_MARGIN if candidate.quadratic else _MARGIN)
        extent = power_of_two(np.maximum(extent, self.core.radius))
        self._normals = np.vstack([candidate.normals, np.eye(states), -np.eye(states)])
        self._limits = np.concatenate([candidate.limits, extent, extent])
        radius = np.concatenate([extent, np.ones(candidate.variables - states)])
        coarse_states = states if candidate.dynamics.plant.source else 0
        frontier = Frontier(radius, candidate.weights(radius), self.program, budget, thin, coarse_states)
        least = self.core.level / 2 if states > BOXED_STATES else -np.inf
        level = max(frontier.refine(self._judge, self.goal, least), min(self.core.level, self.cap))
        return Level(float(level), self.core, self.hits, frontier.finished, extent, self.star)

    def _judge(self, boxes: Boxes) -> np.ndarray:
        """A lower bound on V over the failing points of each box."""
        centre = boxes.centre[: self.candidate.states]
        radius = boxes.radius[: self.candidate.states]
        excess = self._normals @ centre - self._limits[:, None]
        spread = abs(self._normals) @ radius
        slack = SLACK * (abs(self._normals) @ abs(centre) + spread + self._limits[:, None])
        outside = (excess - spread - slack > 0).any(0)
        in_core = np.linalg.norm(abs(centre) + radius, axis=0) * (1 + SLACK) < self.core.radius
        keys = np.full(boxes.lanes, np.inf)
        lanes = np.flatnonzero(~outside & ~in_core)
        if len(lanes):
            kept = Boxes(boxes.centre[:, lanes], boxes.radius[:, lanes], boxes.basis.degree)
            crossed = excess + spread + slack >= 0
            keys[lanes] = self._keys(kept, excess[:, lanes], crossed[:, lanes], slack[:, lanes])
        return keys

    def _keys(self, boxes: Boxes, excess: np.ndarray, crossed: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """The arrays have a row for each wall: how far each centre is beyond it, whether the box meets it, rounding."""
        height, *conditions = map(Quadric.of, self.program.over(boxes))
        floor = height.minimum()
        goal = self.goal()
        low = ~(floor > goal)
        keys = np.where(low, np.inf, floor)
        for condition in conditions:
            lanes = np.flatnonzero(low & ~(condition.rough_maximum() < 0))
            if len(lanes):
                lanes = lanes[~(condition[lanes].maximum() < 0)]
                keys[lanes] = np.minimum(keys[lanes], height[lanes].minimum_where(condition[lanes]))
        walls, lanes = np.nonzero(crossed & low)
        if len(lanes):
            wall = self._wall(boxes, walls, lanes, excess[walls, lanes], slack[walls, lanes])
            # Where a quadratic V touches a wall at the goal, this is the Lagrange multiplier.
            multiplier = 2 * goal / self._limits[walls]
            np.minimum.at(keys, lanes, height[lanes].minimum_where(wall, multiplier))
        keys = np.fmax(keys, floor)
        centres = np.vstack([excess, *(condition.coefficients[0] for condition in conditions)])
        suspects = ~(centres < 0).all(0) & (height.coefficients[0] < goal * (1 + self.tolerance / 2))
        if self.star and not self.candidate.quadratic:
            self._raise_behind_ridges(boxes, keys, urgent=suspects.any())
        lanes = np.flatnonzero(suspects & ~(keys > goal))
        if len(lanes):
            lowest_first = lanes[np.argsort(height.coefficients[0, lanes])]
            self._follow(boxes.centre[:, lowest_first[:: len(lanes) // _SUSPECTS + 1]])
        return keys

    def _wall(
        self, boxes: Boxes, walls: np.ndarray, lanes: np.ndarray, excess: np.ndarray, slack: np.ndarray
    ) -> Quadric:
        """How far beyond a wall the points of a box are."""
        states = self.candidate.states
        coefficients = np.zeros((boxes.basis.starts[3], len(lanes)))
        coefficients[0] = excess
        coefficients[1 : states + 1] = self._normals[walls].T * boxes.radius[:states, lanes]
        return Quadric(boxes.basis.variables, coefficients, slack + FLOOR)

    def _follow(self, centres: np.ndarray) -> None:
        """Centres that seem to fail below the goal lower it, unless they lie behind a ridge."""
        to_the_edge = rays.failures(self.candidate, self.program, centres, passes=6)
        # A narrow failure at the centre itself is stepped over by a longer ray.
        near = rays.trace(self.candidate, self.program, rays.failing, centres, passes=6)
        real = rays.failing(self.program.at(near.points))
        self.hits = self.hits.lowest(to_the_edge, rays.Hits(near.points[:, real], near.levels[real]))

    def _raise_behind_ridges(self, boxes: Boxes, keys: np.ndarray, urgent: bool) -> None:
        """While this settles few boxes it is tried only now and then, and otherwise only where nothing is known."""
        self._ridge_pause = -1 if urgent else self._ridge_pause - 1
        is_due = self._ridge_pause < 0
        lanes = np.flatnonzero(~(keys > self.goal()) if is_due else np.isnan(keys))
        if len(lanes):
            ridges = self.candidate.ridge_below(boxes.centre[:, lanes], boxes.radius[:, lanes], self.goal())
            keys[lanes] = np.fmax(keys[lanes], ridges)
            if is_due and (keys[lanes] > self.goal()).mean() <= _RIDGE_YIELD:
                self._ridge_pause = _RIDGE_PAUSE
