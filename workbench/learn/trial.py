"""What one step of a learner is given, and what it gives back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from workbench.learn.functions import Features, Function
from workbench.learn.regression import Fit
from workbench.learn.sites import Sites
from workbench.learn.task import Task

if TYPE_CHECKING:
    from workbench.learn.recorders import Recorder

T = TypeVar("T")


@dataclass(frozen=True)
class Update:
    """The outcome of one step.

    Attributes:
        value: the value of the policy that the step was given.
        policy: the improved policy.
        fit: the least squares behind them, the worst conditioned one if there were several.
        points: where the data lay. The change from step to step is measured there.
        final: False while a small change would not yet mean convergence.
        notes: numbers to record with the iteration.
        q: for a discrete plant, the learned Q(z, v) of the policy that the step was given.
        change: the learner's own measure of the step, in place of the change of policy and value.
    """

    value: Function
    policy: Function
    fit: Fit
    points: np.ndarray
    final: bool = True
    notes: dict[str, float] = field(default_factory=dict)
    q: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    change: float | None = None


@dataclass
class Trial:
    """One run of the loop on one basis: all that a step may use.

    Attributes:
        sites: weighted points of the domain.
        recorder: gathers the data.
        start: the policy to begin from, if it is not the task's.
        value: the best value of earlier trials, if any.
        memory: the learner's own, which lasts for the trial.
        judging_seconds: plant time in which the learner tried policies out, so that it does not count as data.
    """

    task: Task
    features: Features
    sites: Sites
    recorder: "Recorder"
    rng: np.random.Generator
    start: Function | None = None
    value: Function | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    judging_seconds: float = 0.0

    @property
    def data_seconds(self) -> float:
        """A clock that runs while data are gathered."""
        return self.task.rig.seconds - self.judging_seconds

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Plant time spent within counts as judging, and not as data."""
        began = self.data_seconds
        yield
        self.judging_seconds += self.data_seconds - began

    def once(self, key: str, make: Callable[[], T]) -> T:
        """`memory[key]`, made on first use."""
        if key not in self.memory:
            self.memory[key] = make()
        kept: T = self.memory[key]
        return kept

    def improved(self, fit: Fit, points: np.ndarray) -> Update:
        """For a learner that knows g: the value with the fit's weights, and the policy that is greedy for it."""
        policy = self.features.greedy_policy(self.task.given(self.task.g, "g"), fit.weights)
        return Update(self.features.value(fit.weights), policy, fit, points)
