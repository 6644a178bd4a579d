"""What Zhao, Xia and Wang prove of exact policy iteration, tested on the iterates that a discrete learner made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.learn import Function, Learning
from workbench.learn.discrete.transitions import next_states
from workbench.learn.survey import Sites
from workbench.learn.task import Task
from workbench.report.page import percent_at_most
from workbench.studies.study import Claim

_STARTS = 128
_ROUNDING, _FIT_ERROR = 1e-6, 0.05  # rises of Q that are put down to each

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
        statement, lost = "Each iteration's policy is admissible", [each.lost for each in self.policies[1:]]
        if any(lost):
            evidence = f"That of iteration {np.argmax(lost) + 1} fails from {max(lost)} of {self.samples} starts."
            return Claim(statement, "refuted", evidence)
        return Claim(statement, "tested", f"Every one brought all of {self.samples} starts to rest at a finite cost.")

    def _falling(self) -> Claim:
        rises, exact = [each.rise for each in self.policies[1:]], "Q does not increase from one iteration to the next"
        where = f"By simulation from {self.samples} pairs of state and input"
        if max(rises) > _FIT_ERROR:
            rise = f"rose by {max(rises):.1%}" if np.isfinite(max(rises)) else "became infinite from some"
            return Claim(exact, "refuted", f"{where}, it {rise} at iteration {np.argmax(rises) + 1}.")
        evidence = f"{where}. In all, it went to {self.policies[-1].mean:.4g} times its first value on average."
        if max(rises) <= _ROUNDING:
            return Claim(exact, "tested", evidence)
        most = percent_at_most(max(rises))
        return Claim(f"Q rises by at most {most} from one iteration to the next", "tested", evidence)

    def _convex(self) -> Claim:
        statement = f"The {'learned' if self.learned_q else 'final policy’s'} Q is convex in the input"
        worst = max(each.concave or 0 for each in self.policies)
        where = "along a random chord of inputs around the policy's"
        if worst:
            return Claim(statement, "refuted", f"It is not at up to {worst} of {self.samples} states, {where}.")
        return Claim(statement, "tested", f"At each of {self.samples} states, {where}.")


def follow_iterates(learning: Learning, rng: np.random.Generator) -> Iterates | None:
    """None unless this was policy iteration on a discrete plant, from a policy that stabilises it."""
    task, attempt = learning.task, learning.shown
    if not (task.rig.dt and learning.learner.needs_stable_start and attempt.iterations and attempt.start):
        return None
    policies = attempt.policies
    states = learning.starts[:_STARTS]
    states = states[np.isfinite(_costs(task, attempt.start, states))]
    if not len(states):
        return None
    push, other = (0.5 * Sites.at(states).pushes(task, rng) for _ in range(2))
    inputs = task.rig.clip(attempt.start(states) + push)
    values = np.array([_true_q(task, policy)(states, inputs) for policy in policies])
    unbounded = np.append(False, (np.isfinite(values[:-1]) & np.isinf(values[1:])).any(1))
    with np.errstate(all="ignore"):
        values = np.where(np.isfinite(values) & (values > 0), values, np.nan)
        means = np.nansum(values / values[0], axis=1) / np.isfinite(values / values[0]).sum(1)
        rises = np.append(0, np.nanmax(values[1:] / values[:-1] - 1, axis=1, initial=0))
    rises[unbounded] = np.inf
    learned = [step.update.q for step in attempt.iterations]
    tested = [*learned, None if any(learned) else _true_q(task, policies[-1])]
    rows = []
    for policy, q, mean, rise in zip(policies, tested, means, rises):
        lost = int(np.isinf(_costs(task, policy, states)).sum())
        ends = task.rig.clip(policy(states) + other), task.rig.clip(policy(states) - other)
        rows.append(Iterate(lost, float(mean), float(rise), _concave(q, states, *ends) if q else None))
    return Iterates(len(states), tuple(rows), any(learned))


def _costs(task: Task, policy: Function, states: np.ndarray) -> np.ndarray:
    return task.rig.settle(policy.law, states, task.scales.horizon).costs


def _true_q(task: Task, policy: Function) -> Q:
    def q(states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        following = np.nan_to_num(next_states(task, states, inputs), nan=1e9)
        return np.asarray(task.running_cost(states, inputs) + _costs(task, policy, following))

    return q


def _concave(q: Q, states: np.ndarray, one: np.ndarray, other: np.ndarray) -> int:
    middle, ends = q(states, (one + other) / 2), (q(states, one) + q(states, other)) / 2
    return int((np.isfinite(middle) & (middle > ends + 1e-7 * abs(ends))).sum())
