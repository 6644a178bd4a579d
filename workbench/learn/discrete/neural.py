"""What the learners with an actor network share: its size and range, the batch, and the rule for keeping an update."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import InputError, positive, whole
from workbench.learn.discrete.actor import INITIAL_SPREAD, Actor, Measure
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.discrete.lspi import gain_at_rest
from workbench.learn.discrete.transitions import Transitions, take_steps
from workbench.learn.formulas import MAX_UNITS
from workbench.learn.functions import Features, Function
from workbench.learn.judge import Judge
from workbench.learn.marquardt import Objective, Trained, minimise
from workbench.learn.task import Task
from workbench.learn.trial import Trial

PAPER_BATCH = 1000  # transitions, as Zhao, Xia and Wang have
_HEADROOM = 1.5  # of the actor's range over what is asked of it, so that its output tanh is not saturated
_NEAR_POLICY = 0.5  # of the actor's range: how far half of the batch's actions may lie from the policy's

_ROWS_PER_WEIGHT = 40  # more would not change which start is better, or an actor's fit to targets with no noise
_ACTOR_STEPS = 40  # in one fit. The next update goes on from there
_PROGRESS = 1e-3  # training stops once its objective falls by less than this share in ten steps
_LEAST_SAVING = 1e-4  # of the closed-loop cost, for an update to be kept
_LITTLE = 1e-3  # a saving that shows little to be left
_SLOW_UPDATES = 2  # that save so little, after which the actor is finished
_SHORTER_STEPS = (0.5, 0.2)


@dataclass(frozen=True, kw_only=True, eq=False)
class NeuralLearner(DiscreteLearner):
    """A learner whose policy is an `Actor`.

    Args:
        actor_units: the actor's hidden units. Default: by the numbers of states and inputs.
        action_range: how far each input may move from rest, as one number or one for each input. The limits apply
            too. Default: a little more than the starting policy asks for.
        actor_penalty: multiplies the actor's squared weights in its objective.
        tolerance: the relative change of the actor's weights that counts as converged.
    """

    actor_units: int | None = None
    action_range: Any = None
    actor_penalty: float = 1e-7
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        positive(self.actor_penalty, "actor_penalty")
        if self.actor_units is not None:
            whole(self.actor_units, "actor_units", 1, MAX_UNITS)
        for size in () if self.action_range is None else np.array(self.action_range, object).ravel():
            positive(size, "action_range")

    def site_count(self, features: Features) -> int:
        return self.transitions or max(PAPER_BATCH, super().site_count(features))

    def basis(self, task: Task, features: Features) -> str:
        return f"{self.critic_basis(task, features)}, actor {task.rig.states}-{self._hidden(task)}-{task.rig.inputs}"

    def critic_basis(self, task: Task, features: Features) -> str:
        """The first half of `basis`."""
        return super().basis(task, features)

    def _hidden(self, task: Task) -> int:
        return self.actor_units or 2 * (task.rig.states + task.rig.inputs) + 2

    def actor(self, trial: Trial, policy: Function) -> Actor:
        """The trial's network."""
        return trial.once("actor", lambda: Actor(trial.task, self._hidden(trial.task), self._span(trial, policy)))

    def _span(self, trial: Trial, policy: Function) -> np.ndarray:
        """By default it covers the policy that the trial starts from, and LQR."""
        task = trial.task
        points = trial.sites.points
        if self.action_range is None:
            asked = np.maximum(abs(policy(points)).max(0), task.scales.stroke * task.reach(points).max())
            widest = np.maximum(task.rig.input_high, -task.rig.input_low)
            return np.asarray(np.maximum(_HEADROOM * np.minimum(asked, widest), task.scales.push * abs(points).max()))
        if np.size(self.action_range) not in (1, task.rig.inputs):
            raise InputError(f"action_range needs one number, or one for each of the {task.rig.inputs} inputs.")
        return np.ravel(self.action_range).astype(float) * np.ones(task.rig.inputs)

    def gather(self, trial: Trial, policy: Function) -> Transitions:
        """Random actions: half from the actor's whole range, and half around the policy's, closer near rest."""
        points = trial.sites.points
        actor = self.actor(trial, policy)
        inputs = trial.rng.uniform(actor.low, actor.high, (len(points), len(actor.span)))
        reach = trial.task.reach(points)[:, None]
        inputs[::2] = (policy(points) + _NEAR_POLICY * reach / reach.max() * inputs)[::2]
        return take_steps(trial.task, trial.sites, np.clip(inputs, actor.low, actor.high)[None])

    def train(self, objective: Objective, weights: np.ndarray, steps: int) -> Trained:
        """How every network is trained."""
        return minimise(objective, weights, steps, _PROGRESS)

    def pilot(self, trial: Trial, policy: Function, data: Transitions) -> "Pilot":
        """The trial's actor. At first it is fitted to the policy that the trial starts from."""
        states = enough(data, self.actor(trial, policy).size).states
        return trial.once("pilot", lambda: Pilot(self, trial, policy, states))


def enough(data: Transitions, weights: int) -> Transitions:
    """As much of a large batch as a rough fit of so many weights needs."""
    return data.thinned(max(PAPER_BATCH, _ROWS_PER_WEIGHT * weights))


class Pilot:
    """The actor in training. It takes up new weights only if they lower the closed-loop cost on the rig.

    Each proposal is first given the optimal gain at rest. While it learns online, no such experiments can be run, and
    the first proposal is taken as it is.

    Attributes:
        ratio: the cost of `policy` over that of the one it began with.
        kept: how many proposals it has taken up.
    """

    def __init__(self, learner: NeuralLearner, trial: Trial, policy: Function, states: np.ndarray) -> None:
        self.actor = learner.actor(trial, policy)
        self.policy = policy
        self.ratio = 1.0
        self.kept = 0
        self._learner = learner
        self._trial = trial
        self._slow_updates = 0
        self._gain = gain_at_rest(trial, policy) if learner.batch is None else None  # a batch is all the data
        self.weights = self.imitate(states, policy(states), afresh=True)
        with trial.judging():
            judge = None if learner.renew else Judge(trial.task, policy, trial.rng)
        self._judge = judge if judge and judge.usable else None

    @property
    def is_judged(self) -> bool:
        """Whether proposals are tried out on the rig."""
        return self._judge is not None

    @property
    def finished(self) -> bool:
        """Whether the rig has shown that little is left to gain: every proposal failed, or two updates saved little."""
        return self._slow_updates >= _SLOW_UPDATES

    def fit(self, states: np.ndarray, targets: np.ndarray, measure: Measure, afresh: bool = False) -> np.ndarray:
        """Train on `Actor.objective`, from the present weights or from the better of two random sets."""
        objective = self.actor.objective(states, targets, measure, self._learner.actor_penalty, self._gain)
        if afresh:
            starts = self._trial.rng.uniform(-INITIAL_SPREAD, INITIAL_SPREAD, (2, self.actor.size))
        else:
            starts = self.weights[None]
        fits = [self._learner.train(objective, weights, _ACTOR_STEPS) for weights in starts]
        return min(fits, key=lambda fit: fit.residual).weights

    def imitate(self, states: np.ndarray, targets: np.ndarray, afresh: bool = False) -> np.ndarray:
        """Weights that give these inputs. Online data stay near rest, so copies are then scaled out over the domain."""
        actor = self.actor
        if self._learner.renew:
            farther = np.linspace(1, max(1, 1 / self._trial.task.reach(states).max()), len(states))[:, None]
            states = np.vstack([states, farther * states])
            targets = np.vstack([targets, farther * targets])
        return self.fit(states, np.clip(targets, actor.low, actor.high), actor.distance, afresh)

    def consider(self, proposals: Iterable[np.ndarray]) -> float:
        """Take up the first proposal that does better. Returns the weights' relative change: zero if none does."""
        for weights in proposals:
            if self._gain is not None:
                weights = self.actor.with_gain(weights, self._gain, self._trial.sites.points)
            policy = self.actor.policy(weights)
            if self._judge:
                with self._trial.judging():
                    score = self._judge.score(policy)
                if score.lost or score.ratio > self.ratio * (1 - _LEAST_SAVING):
                    continue
                self._slow_updates += score.ratio > self.ratio * (1 - _LITTLE)
                self.ratio = score.ratio
            change = np.linalg.norm(weights - self.weights) / np.linalg.norm(weights)
            self.weights = weights
            self.policy = policy
            self.kept += 1
            return float(change)
        return 0.0

    def give_up(self) -> None:
        """Note that no proposal was taken up. Online, new data may yet bring better ones."""
        if self.is_judged:
            self._slow_updates = _SLOW_UPDATES

    def toward(self, states: np.ndarray, targets: np.ndarray) -> Iterable[np.ndarray]:
        """Proposals for when the usual one does worse: a new fit to the targets, then a part of the way to them."""
        yield self.imitate(states, targets, afresh=True)
        present = self.policy(states)
        for share in _SHORTER_STEPS:
            yield self.imitate(states, present + share * (targets - present))
