"""Rounds of fitting, descending and checking, with a wider network and the last round's failures in each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench import deadline
from workbench.codegen import Law
from workbench.experiment import Rig
from workbench.experiment.optimal.collocation import Path
from workbench.experiment.optimal.starts import UnitBox
from workbench.learn.regression import LearningError
from workbench.learn.trajectories.demonstrations import Demonstrator
from workbench.learn.trajectories.descent import LOST, Descent
from workbench.learn.trajectories.imitation import imitate
from workbench.learn.trajectories.network import Network
from workbench.learn.trajectories.rollout import Rollouts, Simulation
from workbench.learn.trajectories.starts import ROAM, Starts, domain_starts, padded, required_starts
from workbench.model import Problem
from workbench.symbolic.lqr import lqr

_GOAL = 0.004  # the excess over the anchors that ends training; starts between them may do twice as badly
_NO_EXCESS = _GOAL / 10  # below which two rounds cannot be told apart
_STUCK_AT_FIRST = 1.0  # an excess of LQR's that descent alone is unlikely to remove
_STUCK = 0.05  # and one that descent has left
_WORTH_A_ROUND = 0.8  # a wider network must leave at most this share of the excess
_TRAINING_RUNS = 480  # enough for 12 states; a step's time is in proportion
_REQUIRED_RUNS = 96  # of those from the required box, and as many from it with its padding
_CHECKING_RUNS = 1024  # a check needs no gradient, so it can look for rarer failures
_DOMAIN_SHARE = 0.15  # of the objective, when there are required starts
_PADDING_SHARE = 0.3  # of the required starts' weight, for the box with its padding
_FAILURES = 32  # that join the training starts after a round, and together weigh:
_FAILURE_SHARE = 0.05
_FIRMNESS = 300  # of the penalty at first: runs then overshoot `ROOM` by about 1%
_FIRMER = 5  # the factor, after a round in which a required run came too near the edge
_TOO_NEAR = 0.99  # of the way to the edge: the rest is for what happens between the samples
_TUBE_STARTS = 12  # of the tube's paths begin in the required box, and the others along the way
_SWITCHES = 50  # points of each anchor for sharp gates to choose from
_TRIES = 4  # fits in a round, of which the best in closed loop is kept
_FEW_LOST = 0.01  # of the training runs, by weight
_USUAL_MOTION = 4  # time constants of LQR's slowest mode, until a run has been measured


@dataclass(frozen=True)
class Round:
    """A network, and how it did on the checking starts.

    Attributes:
        fitted: whether the round began with a fit to trajectories.
        missed: the required starts that it did not bring to rest clear of the domain's edge.
        lost: the others that only the starting policy brings to rest.
        excess: the most by which it costs more than an anchor trajectory, as a share.
        grazes: whether a required run came to rest, but too near the edge.
        failures: the first few starts that it missed or lost.
    """

    network: Network
    fitted: bool
    missed: int
    lost: int
    excess: float
    grazes: bool
    failures: Starts

    def is_better_than(self, other: "Round") -> bool:
        """Required starts come first, then cost until it meets the goal, then the starts that a hand-over can save."""
        if self.missed != other.missed:
            return self.missed < other.missed
        if max(self.excess, other.excess) > _GOAL:
            ratio = max(self.excess, 0) / max(other.excess, _NO_EXCESS)
            if not _WORTH_A_ROUND <= ratio <= 1 / _WORTH_A_ROUND:
                return ratio < 1
        return self.lost < other.lost


class Training:
    """`start` is the policy whose starts are to be kept, and `required` the box that the network aims at."""

    def __init__(
        self, problem: Problem, rig: Rig, start: Law, required: UnitBox | None, rng: np.random.Generator
    ) -> None:
        self._problem = problem
        self._start = start
        self._rng = rng
        self._firmness = float(_FIRMNESS)
        self._tube: list[Path] = []
        self._demonstrator = Demonstrator(problem, confined=required is not None)
        # Required starts that no control serves get no anchors, and are left for the proof to refute.
        self._anchors = [] if required is None else self._demonstrator.required_anchors(required)
        served = required if self._anchors else None
        planner = self._demonstrator.planner
        self.simulation = Simulation(problem, rig, planner.fastest, planner.slowest, _USUAL_MOTION * planner.slowest)
        self._training, self._checking = self._over_domain(confine=served is not None)
        if served is None:
            self._anchors = self._far_anchors()
        duration = max([planner.slowest, *map(planner.duration, self._anchors)])
        self.simulation = Simulation(problem, rig, planner.fastest, planner.slowest, duration)
        if served is not None:
            self._add_required(served)

    def _over_domain(self, confine: bool) -> tuple[Starts, Starts]:
        """Starts to train on, and others to check on."""
        training = domain_starts(self.simulation, self._start, _TRAINING_RUNS, confine, self._rng)
        if len(training.points) < _TRAINING_RUNS / 2:
            raise LearningError(
                "The starting policy brings too few starts to rest near the domain to train on. Give each state a "
                "range that suits how far it really moves, or give a better initial_policy."
            )
        return training.weighing(1), domain_starts(self.simulation, self._start, _CHECKING_RUNS, confine, self._rng)

    def _far_anchors(self) -> list[Path]:
        """From the farthest starts whose runs stay in the domain."""
        points = self._training.points
        runs = self.simulation.run(self._start, points)
        paths = self._paths(self._start, runs)
        farthest = np.lexsort((-self._problem.plant.unit.reach(points), runs.reach > 1))
        return self._demonstrator.free_anchors([paths[k] for k in farthest])

    def _add_required(self, box: UnitBox) -> None:
        def drawn(within: UnitBox, count: int) -> Starts:
            return required_starts(self.simulation, within, self._anchors, count, self._rng)

        required = drawn(box, _REQUIRED_RUNS).weighing(1 - _PADDING_SHARE)
        required += drawn(padded(self.simulation, box), _REQUIRED_RUNS).weighing(_PADDING_SHARE)
        others = self._training[: _TRAINING_RUNS - 2 * _REQUIRED_RUNS]
        self._training = required.weighing(1 - _DOMAIN_SHARE) + others.weighing(_DOMAIN_SHARE)
        self._checking += drawn(box, 2 * _REQUIRED_RUNS)

    @property
    def trajectories(self) -> int:
        """How many optimal trajectories it has learned from."""
        return len(self._tube or self._anchors)

    def rounds(self, widths: list[int]) -> list[Round]:
        """One for each width, each from the best so far, until the goal is met or a wider network no longer pays."""
        best = self._checked(self._regulator().widened(widths[0], self._rng), fitted=False)
        rounds: list[Round] = []
        for width in widths:
            latest = self._trained(best, width, is_first=not rounds)
            rounds.append(latest)
            paid = len(rounds) == 1 or latest.is_better_than(best)
            was_on_goal = len(rounds) > 1 and not best.missed and best.excess <= _GOAL
            best = best_round(rounds)
            is_close = not best.missed and best.excess <= (_GOAL if paid else _STUCK)
            # Lost starts get one round of their own, as a hand-over can save the rest.
            if (is_close and (was_on_goal or not best.lost)) or deadline.passed():
                break
            self._training += latest.failures.weighing(_FAILURE_SHARE)
        return rounds

    def visited(self, network: Network) -> UnitBox:
        """The box around the checking runs that come to rest, under the network or the starting policy.

        A hand-over inside it would cut into recoveries that only the network can finish.
        """
        both = [self.simulation.run(law, self._checking.points) for law in (network.law(), self._start)]
        states = np.concatenate([runs.states[np.isfinite(runs.costs) & (runs.reach <= ROAM)] for runs in both])
        return states.min((0, 1)), states.max((0, 1))

    def _trained(self, earlier: Round, width: int, is_first: bool) -> Round:
        """Descent is local, so a network that fails somewhere, or is far above the anchors, is fitted first."""
        is_stuck = earlier.excess > (_STUCK_AT_FIRST if is_first else _STUCK)
        fitted = bool(self._anchors and (is_stuck or earlier.missed or earlier.lost))
        if earlier.grazes and not is_first:
            self._firmness *= _FIRMER
        descent = Descent(self.simulation, self._training, self._firmness, self._rng)
        network = earlier.network.widened(width, self._rng)
        if fitted:
            fits = self._fits(earlier.network, width, is_too_smooth=is_stuck and earlier.fitted)
            network = min(fits, key=lambda fit: descent.model(fit)[0])
        return self._checked(descent.improved(network), fitted)

    def _fits(self, earlier: Network, width: int, is_too_smooth: bool) -> Iterator[Network]:
        """Luck places the gates, and a close fit can be unstable beside its data, where descent has no gradient.

        So a fit that loses runs is followed by one from scratch, and one too smooth gets several sets of sharp gates.
        """
        starts = self._training.weighing(1)
        for _ in range(_TRIES):
            switches = self._switches() if is_too_smooth else None
            network = self._fitted(earlier.widened(width, self._rng, switches), is_too_smooth)
            yield network
            lost = np.isinf(self.simulation.run(network.law(), starts.points, starts.variants).costs)
            if starts.weights @ lost > _FEW_LOST:
                earlier = self._regulator().widened(earlier.units, self._rng)
            elif not is_too_smooth:
                return

    def _switches(self) -> np.ndarray:
        """Points of the anchors, as dense as their inputs are quick to change."""
        points = []
        for path in self._anchors:
            changes = np.cumsum(np.linalg.norm(np.diff(path.inputs, axis=0), axis=1))
            points.append(path.states[np.searchsorted(changes, np.linspace(0, changes[-1], _SWITCHES, endpoint=False))])
        return np.vstack(points)

    def _regulator(self) -> Network:
        """Inputs are scaled by what LQR asks for, and by what the cost would bear where LQR asks for nothing."""
        problem = self._problem
        unit = problem.plant.unit
        gain = lqr(problem).k
        asked = np.sqrt(((self._training.points @ gain.T) ** 2).mean(0))
        borne = np.sqrt(self._training.usual_costs.mean() / self.simulation.span / problem.input_cost.r.diagonal())
        stroke = np.minimum(np.hypot(asked, borne / 2), unit.input_high - unit.input_low)
        return Network.regulator(problem.plant, gain, stroke)

    def _checked(self, network: Network, fitted: bool) -> Round:
        starts = self._checking
        runs = self.simulation.run(network.law(), starts.points, starts.variants)
        settled = runs.costs < LOST * starts.usual_costs
        allowed = np.maximum(_TOO_NEAR, self._problem.plant.unit.reach(starts.points))
        too_near = starts.required & settled & (runs.reach > allowed)
        missed = starts.required & ~settled | too_near
        lost = ~starts.required & ~settled
        excess = 0.0
        if self._anchors:
            costs = self.simulation.run(network.law(), np.array([path.states[0] for path in self._anchors])).costs
            excess = float((costs / [path.cost for path in self._anchors]).max() - 1)
        failed = np.concatenate([np.flatnonzero(missed)[:_FAILURES], np.flatnonzero(lost)[:_FAILURES]])
        return Round(network, fitted, int(missed.sum()), int(lost.sum()), excess, bool(too_near.any()), starts[failed])

    def _fitted(self, network: Network, closely: bool) -> Network:
        """Imitate the tube and, from each other start, the cheaper of the network's run and the starting policy's."""
        if not self._tube:
            required = self._training.points[self._training.required]
            starts = self._rng.permutation(required)[:_TUBE_STARTS]
            self._tube = self._demonstrator.tube(self._anchors, starts, self._rng)
        others = self._training[~self._training.required]
        rivals = [self._paths(law, self.simulation.run(law, others.points)) for law in (network.law(), self._start)]
        paths = [min(pair, key=lambda path: path.cost) for pair in zip(*rivals)]
        shares = np.append(np.full(len(self._tube), (1 - _DOMAIN_SHARE) / len(self._tube)), others.weights)
        return imitate(network, self.simulation, self._tube + paths, shares, closely, self._rng)

    def _paths(self, policy: Law, runs: Rollouts) -> list[Path]:
        inputs = self.simulation.rigs[0].clip(policy(runs.states))
        return [Path(cost, self.simulation.times, *run) for cost, *run in zip(runs.costs, runs.states, inputs)]


def best_round(rounds: list[Round]) -> Round:
    """The narrowest network that no later one beats."""
    best = rounds[0]
    for later in rounds[1:]:
        if later.is_better_than(best):
            best = later
    return best
