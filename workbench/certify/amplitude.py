"""The largest probing signal that cannot drive a loop out of a level set.

With p = g' grad W, a continuous loop stays in {W <= c} if W' + a |p| < 0 on its boundary. A discrete one with
W = z' P z stays in it if W(F) + a |p(F)| + a^2 trace(g' P g) <= c all over it. Both are convex in the amplitude a.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from workbench import progress
from workbench.certify import rays
from workbench.certify.attraction import Unprovable, survey
from workbench.certify.budget import Budget, Work, share
from workbench.certify.core import ball_order, balls_over, parameter_grid
from workbench.certify.enclose import elementary
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.forms import least_on_sphere, negative, quadratic_part
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.program import Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.frontier import Frontier
from workbench.certify.landscape import Landscape
from workbench.certify.levels import Level, largest_level
from workbench.certify.loop import Loop
from workbench.certify.results import Amplitude
from workbench.errors import InputError, positive
from workbench.model import Plant

_DEFAULT_WORK = Work(10)


def certify_amplitude(
    plant: Plant,
    lyapunov: Any,
    level: float,
    policy: Mapping[Any, Any],
    *,
    time_budget: float = _DEFAULT_WORK,
    tolerance: float = 5e-3,
) -> Amplitude:
    """Prove the largest Euclidean norm of a signal, added to the policy, under which {lyapunov <= level} is invariant.

    The set must stay in the domain and the inputs within their limits, for all of the plant's `parameter_ranges`.
    The search stops within `tolerance` of what samples allow, or after `time_budget` seconds.
    """
    if not (isinstance(plant, Plant) and plant.u):
        raise InputError("certify_amplitude needs a Plant that has inputs to probe.")
    budget, level, tolerance = Budget(time_budget), positive(level, "level"), share(tolerance, "tolerance")
    function, loop = plant.adopt(lyapunov, "The Lyapunov function"), Loop(plant, plant.adopt_policy(policy))
    progress.report("Proving a safe probing amplitude")
    try:
        function, landscape = survey(loop, function, resting=False)
        with np.errstate(all="ignore"):
            piece = largest_level(landscape, [], budget.part(budget.left / 2), 1e-4, level)
            proof = _Invariance(landscape, piece, tolerance)
            result = Amplitude(plant.present(function), piece.level, proof.prove(budget), max(0.0, proof.sampled))
    except Unprovable as obstacle:
        result = Amplitude(plant.present(function), level, reason=str(obstacle))
    if not result.reason and result.amplitude <= (1 - 10 * tolerance) * result.sampled:
        short = "The time budget ran out." if budget.spent else "Intervals could not settle a larger amplitude."
        unsafe = "Even with no probing, the loop can leave this set or an input reaches its limit. Try a lower level."
        result = replace(result, reason=short if result.sampled else unsafe)
    return replace(result, seconds=budget.elapsed)


class _Invariance:
    """The outputs of its program are W, W' or W(F), |p|, trace(g' P g), and the room left to each input limit."""

    def __init__(self, landscape: Landscape, piece: Level, tolerance: float) -> None:
        loop, algebra, plant = landscape.loop, landscape.loop.algebra, landscape.loop.plant
        if not piece.level:
            raise Unprovable("The function is not positive definite at the equilibrium.")
        if plant.dt and not landscape.quadratic:
            raise Unprovable("In discrete time the amplitude is proved only for a quadratic function.")
        self.landscape, self.piece, self.level, self.tolerance = landscape, piece, piece.level, tolerance
        function, gradient, self.discrete = landscape.function, landscape.gradient, bool(plant.dt)
        change, second = loop.change(function, gradient), algebra.zero
        if self.discrete:
            second = algebra.sum(algebra.substitute(function, column, merge=True) for column in loop.gains)
            gradient = [algebra.substitute(slope, loop.rates) for slope in gradient]
        pushes = [algebra.dot(gradient, column) for column in loop.gains]
        squared = algebra.dot(pushes, pushes)
        push = Node("function", (squared,), elementary.power(Fraction(1, 2), nonnegative=True))
        push = algebra.maximum([pushes[0], algebra.times(-1, pushes[0])]) if len(pushes) == 1 else push
        rooms = [
            algebra.times(sign, algebra.difference(algebra.number(limit - rest), effort))
            for effort, limits, rest in zip(loop.efforts, plant.input_limits, plant.u_rest)
            for sign, limit in zip((-1, 1), limits)
            if limit.is_finite
        ]
        excess = algebra.sum([change, function, algebra.number(-self.level)]) if self.discrete else change
        self.program = Program(landscape.frame, [function, excess, push, second, *rooms])
        self.homogeneous = Program(landscape.frame, [function, change, squared, second, *rooms])
        self.sampled, self.worst = np.inf, np.zeros((landscape.variables, 0))
        self._search()

    def goal(self) -> float:
        return self.sampled * (1 - self.tolerance)

    def _sample(self, directions: np.ndarray) -> None:
        """Lower the amplitude to what the set allows along these rays, and keep the worst of them."""
        landscape, directions = self.landscape, np.hstack([self.worst, directions])
        ends = rays.first_above(landscape, self.level, rays.to_edge(landscape, directions), 4)
        _, excess, push, second, *rooms = self.program.at(landscape.along(ends, np.linspace(0.2, 1, 5)[:, None]))
        allowed = -2 * excess / (push + np.sqrt(push**2 - 4 * second * np.minimum(excess, 0)))
        allowed = np.nan_to_num(np.vstack([allowed if self.discrete else allowed[-1:], *rooms]).min(0), posinf=1e30)
        self.sampled, self.worst = min(self.sampled, float(allowed.min())), ends[:, np.argsort(allowed)[:4]]

    def _search(self) -> None:
        self._sample(rays.directions(self.landscape, 100 * self.landscape.states))
        rng = np.random.default_rng(0)
        for spread in np.geomspace(0.3, 0.02, 2 + self.landscape.states):
            self._sample(rays.near(self.landscape, self.worst, spread, rng))

    def prove(self, budget: Budget) -> float:
        if not self.sampled > 0:
            return 0.0
        at_once = 0.0
        if self.landscape.quadratic and not self.landscape.loop.moving_parameters:
            ellipsoid = _Ellipsoid(self.landscape, self.homogeneous, self.level)
            t, worst = ellipsoid.linearised()
            self._sample(worst)
            at_once = ellipsoid.largest(t, self.goal(), self.tolerance, budget)
        if at_once >= self.goal() * (1 - self.tolerance):
            return at_once
        radius = np.concatenate([self.piece.extent, np.ones(len(self.landscape.loop.ranges))])
        frontier = Frontier(radius, self.landscape.weights(radius), self.program, budget)
        return float(max(at_once, frontier.refine(self._judge, self.goal)))

    def _judge(self, boxes: Boxes) -> np.ndarray:
        """An amplitude that each box allows."""
        height, excess, push, second, *rooms = map(Quadric.of, self.program.over(boxes))
        inside, goal = (-height).shifted(self.level), self.goal()
        absent = inside.maximum() < 0

        def highest(function: Quadric) -> np.ndarray:
            sides = [inside] if self.discrete else [inside, -inside]
            return -np.fmax.reduce([(-function).minimum_where(side, 0.0) for side in sides])

        calm, probed = highest(excess), highest(excess.plus(goal, push).plus(goal**2 * (1 + 1e-12), second))
        keys = np.where(probed < 0, np.inf, np.where(calm < 0, goal * calm / (calm - probed) * (1 - 1e-9), -1.0))
        keys[(height.maximum() < self.level) & (not self.discrete)] = np.inf
        for room in rooms:
            keys = np.minimum(keys, room.minimum_where(inside, 0.0))
        keys[absent] = np.inf
        lanes = np.flatnonzero(~(keys > goal))
        if self.piece.star and not self.landscape.quadratic and len(lanes):
            shadow = self.landscape.shadow(boxes.centre[:, lanes], boxes.radius[:, lanes], self.level)
            keys[lanes[shadow > self.level]] = np.inf
        suspects = lanes[np.argsort(keys[lanes])[:: max(len(lanes) // 32, 1)]]
        if len(suspects):
            self._sample(boxes.centre[:, suspects])
        return keys


class _Ellipsoid:
    """A proof on one ball, which works in any dimension, for a quadratic W.

    For any t > 0, a |p| <= t / 2 + a^2 |p|^2 / (2 t). Writing each constant as a multiple of W / c leaves a function
    that vanishes at the equilibrium, and it is enough that this is negative. On a linear plant nothing is lost.
    """

    def __init__(self, landscape: Landscape, program: Program, level: float) -> None:
        grid, radius = parameter_grid(landscape, 6), np.sqrt(level / landscape.curvature) * (1 + 1e-6)
        self.balls = balls_over(landscape, np.full(grid.shape[1], radius), grid, ball_order(landscape.variables))
        self.level, self.largest_share = level, 1.0 if landscape.loop.plant.dt else np.inf
        self.height, self.change, self.squared, self.second, *rooms = program.over(self.balls)
        covered = (least_on_sphere(self.height, self.balls) >= level).all()
        self.room = min([np.inf if covered else 0.0, *(np.nan_to_num(room.range.low).min() for room in rooms)])

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """The best t for each box of parameters, and the rays along which the linearised loop is pushed out first."""
        change, squared = (np.nan_to_num(quadratic_part(m, self.balls)) for m in (self.change, self.squared))
        curvatures, axes = np.linalg.eigh(-change)
        rates = np.maximum(curvatures, 1e-12 * self.level)
        t = 2 * rates[:, 0] / (1 + np.geomspace(1e-3, 1e3, 281)[:, None])
        whiten = axes / np.sqrt(rates - t[..., None] / 2)[..., None, :]
        gains, worst = np.linalg.eigh(whiten.mT @ squared @ whiten)
        best = (gains[..., -1] / t).argmin(0), np.arange(self.balls.lanes)
        ray = (whiten[best] @ worst[best][..., -1:])[..., 0].T
        return t[best], np.hstack([np.vstack([sign * ray, self.balls.centre[len(ray) :]]) for sign in (1, -1)])

    def largest(self, t: np.ndarray, most: float, tolerance: float, budget: Budget) -> float:
        """The largest amplitude found to hold, by bisection."""
        low, high = 0.0, min(most, self.room)
        if not high > 0:
            return 0.0
        if self._holds(high, t, budget):
            return float(high)
        for _ in range(10):
            if high - low > tolerance * high and not budget.spent:
                middle = (low + high) / 2
                low, high = (middle, high) if self._holds(middle, t, budget) else (low, middle)
        return float(low)

    def _holds(self, a: float, best: np.ndarray, budget: Budget) -> bool:
        passed = np.zeros(self.balls.lanes, bool)
        for t in np.outer([1, 0.9, 0.7, 0.4, 0.15], best):
            part = (t / 2 + a * a * self.second.range.high) / self.level * (1 + 1e-12)
            bound = self.change + self.squared.scaled(a * a / (2 * t) * (1 + 1e-12)) + self.height.scaled(part)
            passed |= negative(bound, self.balls) & (part <= self.largest_share)
            budget.charge(30 * bound.coefficients.size * self.balls.states, 200)
            if passed.all():
                return True
        return False
