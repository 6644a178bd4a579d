"""Prove that a level set is invariant under every probing signal up to an amplitude a.

With p = g' grad W, a continuous loop stays in {W <= c} if W' + a |p| < 0 on its boundary. A discrete one with
W = z' P z stays in it if W(F) + a |p(F)| + a^2 trace(g' P g) <= c all over it. Both are convex in a.
"""

from fractions import Fraction

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate
from workbench.certify.core import ball_order, balls_over, parameter_grid
from workbench.certify.enclose import elementary
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.forms import least_on_sphere, negative, quadratic_part
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.program import Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.frontier import Frontier
from workbench.certify.levels import Level
from workbench.certify.search import rays

_UP = 1 + 1e-12  # covers the rounding of a few operations on doubles
_UNBOUNDED = 1e30  # stands for the amplitude where probing has no effect at all
_SHELLS = np.linspace(0.2, 1, 5)[:, None]  # shares of the way to the boundary at which samples are taken
_TURNS = (0.3, 0.02)  # radians between the worst rays and their neighbours, in the first round and the last
_SUSPECTS = 32  # unsettled boxes whose centres are sampled, in each batch

_PARAMETER_HALVINGS = 6  # for the ellipsoid, and no more than 4 for any one parameter
_BISECTIONS = 10
_SPLITS = 1 / (1 + np.geomspace(1e-3, 1e3, 281))[:, None]  # shares of the slowest decay that t / 2 may take
_RETREATS = (1, 0.9, 0.7, 0.4, 0.15)  # of the linearisation's best t, as nonlinear terms take some of that decay


class Invariance:
    """The proof on one piece, for amplitudes up to `most`.

    Attributes:
        sampled: the largest amplitude that samples allow so far.
    """

    def __init__(self, candidate: Candidate, piece: Level, tolerance: float, most: float) -> None:
        dynamics = candidate.dynamics
        algebra = dynamics.algebra
        self._candidate = candidate
        self._piece = piece
        self._tolerance = tolerance
        self._most = most
        self._discrete = bool(dynamics.plant.dt)
        gains = dynamics.mean_gains(dynamics.efforts, most)
        change = excess = candidate.change()
        gradient = candidate.gradient
        trace = algebra.zero
        if self._discrete:
            excess = algebra.sum([change, candidate.function, algebra.number(-piece.level)])
            gradient = [algebra.substitute(slope, dynamics.rates) for slope in gradient]
            trace = algebra.sum(algebra.substitute(candidate.function, column, merge=True) for column in gains)
        pushes = [algebra.dot(gradient, column) for column in gains]
        squared = algebra.dot(pushes, pushes)
        if len(pushes) == 1:
            push = algebra.maximum([pushes[0], algebra.times(-1, pushes[0])])
        else:
            push = Node("function", (squared,), elementary.power(Fraction(1, 2), nonnegative=True))
        rooms = [
            algebra.times(sign, algebra.difference(algebra.number(limit - rest), effort))
            for effort, limits, rest in zip(dynamics.efforts, dynamics.plant.input_limits, dynamics.plant.u_rest)
            for sign, limit in zip((-1, 1), limits)
            if limit.is_finite
        ]
        self._program = candidate.program(excess, push, trace, *rooms)
        self._homogeneous = candidate.program(change, squared, trace, *rooms)
        self.sampled = np.inf
        self._worst = np.zeros((candidate.variables, 0))
        self._sample(rays.directions(candidate, 100))
        rng = np.random.default_rng(0)
        for angle in np.geomspace(*_TURNS, 2 + candidate.states):
            self._sample(rays.near(candidate, self._worst, angle, rng))

    def prove(self, budget: Budget) -> float:
        """An amplitude that is proved: on one ball if that is close enough to the samples, and else on boxes."""
        if not self.sampled > 0:
            return 0.0
        candidate = self._candidate
        dynamics = candidate.dynamics
        at_once = 0.0
        if candidate.quadratic and not dynamics.moving_parameters:
            ellipsoid = _Ellipsoid(candidate, self._homogeneous, self._piece.level)
            t, worst = ellipsoid.linearised()
            self._sample(worst)
            at_once = ellipsoid.largest(t, self._goal(), self._tolerance, budget)
        if at_once >= self._goal() * (1 - self._tolerance):
            return at_once
        radius = np.concatenate([self._piece.extent, np.ones(len(dynamics.ranges))])
        coarse_states = 0 if dynamics.is_affine else candidate.states
        frontier = Frontier(radius, candidate.weights(radius), self._program, budget, coarse_states=coarse_states)
        return float(max(at_once, frontier.refine(self._judge, self._goal)))

    def _goal(self) -> float:
        return min(self.sampled * (1 - self._tolerance), self._most)

    def _sample(self, directions: np.ndarray) -> None:
        """Lower the amplitude to what the set allows along these rays, and keep the worst of them."""
        candidate = self._candidate
        ends = rays.first_above(candidate, self._piece.level, np.hstack([self._worst, directions]), passes=4)
        _, excess, push, trace, *rooms = self._program.at(candidate.along(ends, _SHELLS))
        # The positive root of excess + a push + a^2 trace = 0.
        roots = -2 * excess / (push + np.sqrt(push**2 - 4 * trace * np.minimum(excess, 0)))
        limits = np.vstack([roots if self._discrete else roots[-1:], *rooms])
        allowed = np.nan_to_num(limits.min(0), posinf=_UNBOUNDED)
        self.sampled = min(self.sampled, float(allowed.min()))
        self._worst = ends[:, np.argsort(allowed)[: rays.KEPT]]

    def _judge(self, boxes: Boxes) -> np.ndarray:
        """An amplitude that each box allows."""
        height, excess, push, trace, *rooms = map(Quadric.of, self._program.over(boxes))
        level = self._piece.level
        goal = self._goal()
        inside = (-height).shifted(level)

        def highest(function: Quadric) -> np.ndarray:
            sides = [inside] if self._discrete else [inside, -inside]
            return -np.fmax.reduce([(-function).minimum_where(side, 0.0) for side in sides])

        calm = highest(excess)
        probed = highest(excess.plus(goal, push).plus(goal**2 * _UP, trace))
        # By convexity the condition lies below the chord from no probing to the goal.
        on_chord = goal * calm / (calm - probed) / _UP
        keys = np.where(probed < 0, np.inf, np.where(calm < 0, on_chord, -1.0))
        if not self._discrete:
            keys[height.maximum() < level] = np.inf
        for room in rooms:
            keys = np.minimum(keys, room.minimum_where(inside, 0.0))
        keys[inside.maximum() < 0] = np.inf
        lanes = np.flatnonzero(~(keys > goal))
        if not len(lanes):
            return keys
        if self._piece.star and not self._candidate.quadratic:
            ridges = self._candidate.ridge_below(boxes.centre[:, lanes], boxes.radius[:, lanes], level)
            keys[lanes[ridges > level]] = np.inf
        self._sample(boxes.centre[:, lanes[np.argsort(keys[lanes])[:: max(len(lanes) // _SUSPECTS, 1)]]])
        return keys


class _Ellipsoid:
    """A proof on one ball, which works in any dimension, for a quadratic W.

    For any t > 0, a |p| <= t / 2 + a^2 |p|^2 / (2 t). Writing each constant as a multiple of W / c leaves a function
    that vanishes at the equilibrium, and it is enough that this is negative. On a linear plant nothing is lost.
    """

    def __init__(self, candidate: Candidate, program: Program, level: float) -> None:
        parameters = candidate.variables - candidate.states
        pieces = parameter_grid(parameters, min(_PARAMETER_HALVINGS, 4 * parameters))
        radius = np.sqrt(level / candidate.curvature) * (1 + 1e-6)  # just over the set, which is checked below
        self._balls = balls_over(candidate.states, radius, pieces, ball_order(candidate.variables))
        self._level = level
        # A step shrinks W by at most all of it.
        self._largest_share = 1.0 if candidate.dynamics.plant.dt else np.inf
        self._height, self._change, self._squared, self._trace, *rooms = program.over(self._balls)
        covered = (least_on_sphere(self._height, self._balls) >= level).all()
        self._room = min([np.inf if covered else 0.0, *(np.nan_to_num(room.range.low).min() for room in rooms)])

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """The best t for each box of parameters, and the rays along which the linearised loop is pushed out first."""
        balls = self._balls
        change = np.nan_to_num(quadratic_part(self._change, balls))
        squared = np.nan_to_num(quadratic_part(self._squared, balls))
        decays, axes = np.linalg.eigh(-change)
        decays = np.maximum(decays, 1e-12 * self._level)
        t = 2 * decays[:, 0] * _SPLITS
        whiten = axes / np.sqrt(decays - t[..., None] / 2)[..., None, :]
        gains, worst = np.linalg.eigh(whiten.mT @ squared @ whiten)
        best = (gains[..., -1] / t).argmin(0), np.arange(balls.lanes)
        ray = (whiten[best] @ worst[best][..., -1:])[..., 0].T
        return t[best], np.hstack([np.vstack([sign * ray, balls.centre[balls.states :]]) for sign in (1, -1)])

    def largest(self, t: np.ndarray, most: float, tolerance: float, budget: Budget) -> float:
        """The largest amplitude found to hold, by bisection."""
        high = min(most, self._room)
        if not high > 0:
            return 0.0
        if self._holds(high, t, budget):
            return float(high)
        low = 0.0
        for _ in range(_BISECTIONS):
            if high - low <= tolerance * high or budget.spent:
                break
            middle = (low + high) / 2
            if self._holds(middle, t, budget):
                low = middle
            else:
                high = middle
        return float(low)

    def _holds(self, a: float, best: np.ndarray, budget: Budget) -> bool:
        passed = np.zeros(self._balls.lanes, bool)
        for t in np.outer(_RETREATS, best):
            share = (t / 2 + a * a * self._trace.range.high) / self._level * _UP
            bound = self._change + self._squared.scaled(a * a / (2 * t) * _UP) + self._height.scaled(share)
            passed |= negative(bound, self._balls) & (share <= self._largest_share)
            budget.charge(30 * bound.coefficients.size * self._balls.states, 200)
            if passed.all():
                return True
        return False
