"""Action-dependent heuristic dynamic programming: Algorithm 1 of Zhao, Xia and Wang."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from workbench.errors import positive, whole
from workbench.learn.discrete.actor import INITIAL_SPREAD, Mismatch
from workbench.learn.discrete.critic import Critic, NeuralQ
from workbench.learn.discrete.greedy import least_inputs
from workbench.learn.discrete.neural import PAPER_BATCH, NeuralLearner, Pilot, enough
from workbench.learn.discrete.transitions import Transitions
from workbench.learn.formulas import MAX_UNITS
from workbench.learn.functions import Features, Function
from workbench.learn.marquardt import Objective
from workbench.learn.regression import Fit, LearningError
from workbench.learn.task import Task
from workbench.learn.trial import Trial, Update

_NO_GAIN = 1e-4  # a promised saving, as a share of the cost, below which the actor is left alone
_WORTH_A_CRITIC = 2e-3  # a new critic errs by more than this, so a smaller promise that fails does not call for one
_CLEAR_GAIN = 0.05  # a promise so large that failing to keep any of it is the critic's fault
_TRUSTED = 0.1  # the largest saving that an update aims at when it cannot be tried out first
_SETBACK = 3.0  # online, a critic that fits this much worse than before is stuck on the old plant
_CRITIC_STEPS = 250
_SCREENING_STEPS = 40  # enough to tell the better of two random critics
_ROWS_PER_SQUARE = 30  # transitions for each (states + 2)^2, which is about half of the critic's weights
_NEAR_REST = 0.05  # of the median size of a row: rows that are smaller than this all count alike
_ASTRAY = 0.1  # of the actor's range: an input so far from its target has found another zero of dQ/dv


@dataclass(frozen=True, kw_only=True, eq=False)
class ADHDP(NeuralLearner):
    """Model-free: train a critic network on the Bellman equation, then the actor on dQ/dv = 0, and repeat.

    Args:
        critic_units: the critic's hidden units. Default: by the numbers of states and inputs.
        rest_penalty: multiplies the square of Q at the equilibrium in the critic's objective.
        critic_penalty: multiplies the critic's squared weights there.
    """

    name = "adhdp"

    critic_units: int | None = None
    rest_penalty: float = 100.0
    critic_penalty: float = 3e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        positive(self.rest_penalty, "rest_penalty")
        positive(self.critic_penalty, "critic_penalty")
        if self.critic_units is not None:
            whole(self.critic_units, "critic_units", 1, MAX_UNITS)

    def critic_basis(self, task: Task, features: Features) -> str:
        return f"critic {task.rig.states + task.rig.inputs}-{self._critic_hidden(task)}-1"

    def _critic_hidden(self, task: Task) -> int:
        signals = task.rig.states + task.rig.inputs
        return self.critic_units or min(5 * signals, 2 * signals + 12)

    def site_count(self, features: Features) -> int:
        return self.transitions or max(PAPER_BATCH, _ROWS_PER_SQUARE * (features.phi.function.numel_in(0) + 2) ** 2)

    def degrees(self, task: Task) -> list[int | None]:
        return [None]

    def gather(self, trial: Trial, policy: Function) -> Transitions:
        """A transition counts for less, the more its state and its action's distance from the policy's cost."""
        task = trial.task
        data = super().gather(trial, policy)
        data = data[data.emphasis == 1]  # the anchors lie too near rest to tell a network anything
        mu = policy(data.states)
        sizes = 1 / data.weights
        sizes *= task.running_cost(data.states, mu).mean() / sizes.mean()
        departure = data.inputs - mu
        sizes += (departure @ task.r * departure).sum(1)
        return replace(data, weights=1 / (sizes + _NEAR_REST * np.median(sizes) + np.finfo(float).tiny))

    def step(self, trial: Trial, policy: Function) -> Update:
        data = self.data(trial, policy)
        pilot = self.pilot(trial, policy, data)
        policy = pilot.policy
        change = 0.0
        for afresh in (False, True):
            q, fit = self._evaluate(trial, data, pilot, afresh)
            greedy = Greedy(q, pilot, enough(data, pilot.actor.size).states)
            if pilot.finished or greedy.saving < _NO_GAIN or (change := pilot.consider(greedy.proposals())):
                break
            if greedy.saving < _WORTH_A_CRITIC:
                break
        if not change:
            pilot.give_up()
        if not pilot.kept and greedy.saving > _CLEAR_GAIN:
            raise LearningError(
                "Every update that the critic suggested made the closed loop worse. Raise critic_units, or use lspi."
            )
        notes = {"cost ratio": pilot.ratio, "false minima": greedy.caught}
        return Update(q.value(policy), pilot.policy, fit, data.states, notes=notes, q=q, change=change)

    def _evaluate(self, trial: Trial, data: Transitions, pilot: Pilot, afresh: bool) -> tuple[NeuralQ, Fit]:
        """Train the critic from its last weights, or from the best of a few random ones."""
        last, residual = (None, 0) if afresh else trial.memory.get("critic", (None, 0))
        critic = last.critic if last else Critic(trial.task, self._critic_hidden(trial.task), data)

        def objective(rows: Transitions) -> Objective:
            return critic.objective(rows, pilot.policy(rows.following), self.rest_penalty, self.critic_penalty)

        if last:
            weights = last.weights
        else:
            starts = trial.rng.uniform(-INITIAL_SPREAD, INITIAL_SPREAD, (2, critic.size))
            rough = objective(enough(data, critic.size))
            screened = [self.train(rough, start, _SCREENING_STEPS) for start in starts]
            weights = min(screened, key=lambda fit: fit.residual).weights
        trained = self.train(objective(data), weights, _CRITIC_STEPS)
        if self.renew and last and trained.residual > _SETBACK * residual:
            return self._evaluate(trial, data, pilot, afresh=True)
        q = NeuralQ(critic, trained.weights)
        trial.memory["critic"] = q, trained.residual
        return q, Fit(trained.weights, np.nan, trained.residual)


class Greedy:
    """The least inputs of a critic at the batch's states, and the actors that aim at them.

    `saving` is what they promise to save, as a share of the running cost. `caught` counts the states where training
    on dQ/dv = 0 led the actor to a maximum or a saddle.
    """

    def __init__(self, q: NeuralQ, pilot: Pilot, states: np.ndarray) -> None:
        self._q = q
        self._pilot = pilot
        self._states = states
        self._sums = q.sums(states)
        task = q.critic.task
        bounds = pilot.actor.low, pilot.actor.high
        present = np.clip(pilot.policy(states), *bounds)
        self.targets = least_inputs(lambda v: q(states, v), self._derivatives, present, bounds, task.r)
        saved = (q(states, present) - q(states, self.targets)).sum()
        self.saving = float(saved / (task.running_cost(states, present).sum() or 1))
        self.caught = 0
        if not pilot.is_judged and self.saving > _TRUSTED:  # Q is a guess far from the inputs in the data
            self.targets = present + (self.targets - present) * (_TRUSTED / self.saving) ** 0.5

    def _derivatives(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = self._q.derivatives(self._sums, inputs.T)
        return slopes.T, curvatures.T

    def _slope_error(self, states: np.ndarray, targets: np.ndarray) -> tuple[Mismatch, np.ndarray]:
        """The paper's `Measure`: dQ/dv, less its value at the target, which is zero unless that is on a bound."""
        q = self._q
        sums = q.sums(states)
        least, curvatures = q.derivatives(sums, targets.T)

        def mismatch(rows: slice, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes, bends = q.derivatives(sums[:, rows], inputs)
            return slopes - least[:, rows], bends

        usual = np.maximum(np.median(curvatures.diagonal(), axis=0), 2 * q.critic.task.r.diagonal())
        return mismatch, self._pilot.actor.span * usual

    def proposals(self) -> Iterator[np.ndarray]:
        """First the paper's, which drives dQ/dv to zero, and then fits to the least inputs."""
        pilot = self._pilot
        states = self._states
        if not pilot.is_judged:
            yield pilot.imitate(states, self.targets)
        weights = pilot.fit(states, self.targets, self._slope_error)
        reached = pilot.actor.policy(weights)(states)
        astray = (abs(reached - self.targets) > _ASTRAY * pilot.actor.span).any(1)
        self.caught = int((np.linalg.eigvalsh(self._derivatives(reached)[1])[:, 0] <= 0)[astray].sum())
        yield pilot.imitate(states, self.targets) if self.caught else weights
        yield from pilot.toward(states, self.targets)
