"""The outcome of learning."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.learn.functions import Function
from workbench.learn.handover import Comparison
from workbench.learn.loop import Attempt
from workbench.learn.task import Task

if TYPE_CHECKING:
    from workbench.learn.learner import Method


@dataclass(frozen=True, kw_only=True, eq=False)
class Learning:
    """What was learned.

    Attributes:
        policy: the controller, with its hand-over. It is the starting policy when nothing better was found.
        value: the learned value, if there is one that goes with the policy.
        failure: why learning did not converge on a policy at least as good as the start, or None.
        attempts: every run of the loop, and `chosen` is the one that gave `value`. Other methods have none.
        basis: what the policy is made of, for a method with no attempts.
        details: such a method's own record.
        comparison: with the starting policy over the whole domain, unless that does not stabilise the plant.
        value_error: the share by which `value` misses the simulated cost, as `Judge.value_error` has it.
        starts: fresh starts that a stabilising policy brings to rest, in unit coordinates.
        plant_seconds: plant time in the data.
        judging_seconds: plant time spent on top of that, on placing the data and on judging policies.
        seconds: how long it took.
    """

    learner: Method
    task: Task
    policy: Function
    value: Function | None = None
    failure: str | None = None
    attempts: tuple[Attempt, ...] = ()
    chosen: Attempt | None = None
    basis: str = ""
    details: Any = None
    comparison: Comparison | None = None
    value_error: float | None = None
    starts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    plant_seconds: float = 0.0
    judging_seconds: float = 0.0
    seconds: float = 0.0

    @property
    def converged(self) -> bool:
        """Whether learning succeeded."""
        return self.failure is None

    @property
    def kept_start(self) -> bool:
        """Whether the policy is the starting one."""
        return self.policy is self.task.start

    @property
    def shown(self) -> Attempt | None:
        """The attempt to describe: the chosen one, or else the longest."""
        return self.chosen or max(self.attempts, key=lambda attempt: len(attempt.iterations), default=None)

    @property
    def shown_basis(self) -> str:
        """What the policy is made of, for people."""
        return self.shown.basis if self.shown else self.basis

    @property
    def total_plant_seconds(self) -> float:
        """All the plant time that learning used."""
        return self.plant_seconds + self.judging_seconds
