"""What Zhao, Xia and Wang prove of exact policy iteration, tested on the iterates that a discrete learner made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.claims import Claim
from workbench.learn import Function, Learning
from workbench.learn.discrete.transitions import next_states
from workbench.learn.runs import costs_to_rest
from workbench.learn.sites import Sites
from workbench.learn.task import Task

_STARTS = 128
_PUSH = 0.5  # of a full one: how far the tested inputs lie from the policy's
_TOLERANCE = 1e-7  # of the runs, and so of a test of convexity
_ROUNDING = 1e-6  # a rise of Q that is no rise
_FIT_ERROR = 0.05  # a rise of Q that is put down to the fit, and reported as its figure

Q = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Iterate:
    """One policy, tested at the same pairs of state and input as the others.

    Attributes:
        lost: the states that it does not bring to rest.
        mean: its true Q over the first policy's, on average. That is the cost of a run that begins with the input.
        rise: the most by which its true Q exceeds that of the policy before, as a share. It is infinite if a run
            that came to rest no longer does.
        concave: the states where the Q learned for it is not convex in the input, or None if none was learned.
    """

    lost: int
    mean: float
    rise: float
    concave: int | None


@dataclass(frozen=True)
class Iterates:
    """The policy that the chosen attempt began with, and then that of each iteration."""

    samples: int
    policies: tuple[Iterate, ...]
    learned_q: bool

    def claims(self) -> list[Claim]:
        """The three claims. The verdict does not depend on them, as fitted functions need not obey the theorems."""
        return [self._admissible(), self._falling(), self._convex()]

    def _admissible(self) -> Claim:
        lost = [each.lost for each in self.policies[1:]]
        figures = {"samples": self.samples, "lost": max(lost), "iteration": int(np.argmax(lost)) + 1}
        return Claim("iterates.admissible", "refuted" if any(lost) else "tested", figures)

    def _falling(self) -> Claim:
        rises = [each.rise for each in self.policies[1:]]
        figures = {
            "samples": self.samples,
            "rise": max(rises) if max(rises) > _ROUNDING else 0.0,
            "iteration": int(np.argmax(rises)) + 1,
            "final_ratio": self.policies[-1].mean,
        }
        return Claim("iterates.falling", "refuted" if max(rises) > _FIT_ERROR else "tested", figures)

    def _convex(self) -> Claim:
        worst = max(each.concave or 0 for each in self.policies)
        figures = {"samples": self.samples, "concave": worst, "learned_q": self.learned_q}
        return Claim("iterates.convex", "refuted" if worst else "tested", figures)


def follow_iterates(learning: Learning, rng: np.random.Generator) -> Iterates | None:
    """None unless this was policy iteration on a discrete plant, from a policy that stabilises it."""
    task = learning.task
    attempt = learning.shown
    if not (task.rig.dt and learning.learner.needs_stable_start and attempt and attempt.iterations):
        return None
    states = learning.starts[:_STARTS]
    if len(states):
        states = states[np.isfinite(costs_to_rest(task, attempt.start, states, _TOLERANCE))]
    if not len(states):
        return None
    policies = attempt.policies
    push = _PUSH * Sites.at(states).pushes(task, rng)
    chord = _PUSH * Sites.at(states).pushes(task, rng)
    inputs = task.rig.clip(attempt.start(states) + push)
    means, rises = _progress(np.array([_true_q(task, policy)(states, inputs) for policy in policies]))
    learned = [step.update.q for step in attempt.iterations]
    tested = [*learned, None if any(learned) else _true_q(task, policies[-1])]
    rows = []
    for policy, q, mean, rise in zip(policies, tested, means, rises):
        lost = int(np.isinf(costs_to_rest(task, policy, states, _TOLERANCE)).sum())
        ends = task.rig.clip(policy(states) + chord), task.rig.clip(policy(states) - chord)
        rows.append(Iterate(lost, float(mean), float(rise), _concave(q, states, *ends) if q else None))
    return Iterates(len(states), tuple(rows), any(learned))


def _progress(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `mean` and the `rise` of each policy, from its row of true Q."""
    unbounded = np.append(False, (np.isfinite(values[:-1]) & np.isinf(values[1:])).any(1))
    with np.errstate(all="ignore"):
        values = np.where(np.isfinite(values) & (values > 0), values, np.nan)
        ratios = values / values[0]
        means = np.nansum(ratios, axis=1) / np.isfinite(ratios).sum(1)
        rises = np.append(0, np.nanmax(values[1:] / values[:-1] - 1, axis=1, initial=0))
    return means, np.where(unbounded, np.inf, rises)


def _true_q(task: Task, policy: Function) -> Q:
    def q(states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        following = next_states(task, states, inputs)
        reached = np.isfinite(following).all(1)
        onward = np.full(len(states), np.inf)
        onward[reached] = costs_to_rest(task, policy, following[reached], _TOLERANCE)
        return np.asarray(task.running_cost(states, inputs) + onward)

    return q


def _concave(q: Q, states: np.ndarray, one: np.ndarray, other: np.ndarray) -> int:
    middle = q(states, (one + other) / 2)
    ends = (q(states, one) + q(states, other)) / 2
    return int((np.isfinite(middle) & (middle > ends + _TOLERANCE * abs(ends))).sum())
