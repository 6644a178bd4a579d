"""The outcome of learning."""

from dataclasses import dataclass

import numpy as np

from workbench.learn.functions import Function
from workbench.learn.learner import Learner
from workbench.learn.loop import Attempt
from workbench.learn.task import Task


@dataclass(frozen=True)
class Learning:
    """What was learned.

    Attributes:
        policy: the controller. It is the starting policy when nothing better was found.
        value: the learned value, if any attempt gave one that goes with the policy.
        failure: why learning did not converge on a policy at least as good as the start, or None.
        attempts: every basis that was tried, and `chosen` is the one that gave `value`.
        starts: the fresh starts on which policies were judged, in unit coordinates.
        judged_by_start: whether the starting policy was their reference, as it is unless it does not stabilise.
        survey_seconds: plant time spent on placing data and judging, on top of the iterations' own.
    """

    learner: Learner
    task: Task
    policy: Function
    value: Function | None
    failure: str | None
    attempts: tuple[Attempt, ...]
    chosen: Attempt | None
    starts: np.ndarray
    judged_by_start: bool
    survey_seconds: float
    seconds: float

    @property
    def converged(self) -> bool:
        """Whether learning succeeded."""
        return self.failure is None

    @property
    def kept_start(self) -> bool:
        """Whether the policy is the starting one."""
        return self.policy is self.task.start

    @property
    def shown(self) -> Attempt:
        """The attempt to describe: the chosen one, or else the longest."""
        return self.chosen or max(self.attempts, key=lambda attempt: len(attempt.iterations))

    @property
    def plant_seconds(self) -> float:
        """Plant time in the data of all attempts."""
        return sum(iteration.plant_seconds for attempt in self.attempts for iteration in attempt.iterations)
