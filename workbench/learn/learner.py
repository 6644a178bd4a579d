"""What a learner is: settings, and one step from a policy to a value and a better policy."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from workbench.errors import InputError, positive, whole
from workbench.learn.functions import Features, Function
from workbench.learn.recorders import Recorder
from workbench.learn.regression import Fit
from workbench.learn.survey import Sites
from workbench.learn.task import Task
from workbench.model import Problem
from workbench.model.names import listing
from workbench.symbolic.bases import MAX_DEGREE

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

    `sites` are weighted points of the domain, `recorder` gathers windows on the rig, and `value` is the best value of
    earlier trials, if any. `memory` is the learner's own, and lasts for the trial. A learner that tries
    policies out adds that plant time to `judging_seconds`, so that it does not count as data.
    """

    task: Task
    features: Features
    sites: Sites
    recorder: Recorder
    rng: np.random.Generator
    value: Function | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    judging_seconds: float = 0.0

    @property
    def data_seconds(self) -> float:
        """A clock that runs while data are gathered."""
        return self.task.rig.seconds - self.judging_seconds

    def once(self, key: str, make: Callable[[], T]) -> T:
        """`memory[key]`, made on first use."""
        if key not in self.memory:
            self.memory[key] = make()
        kept: T = self.memory[key]
        return kept

    def improved(self, fit: Fit, points: np.ndarray) -> Update:
        """For a learner that knows g: the value with the fit's weights, and the policy -R^-1 g' grad V / 2."""
        policy = self.task.given(self.task.greedy, "g")(self.features)(fit.weights)
        return Update(self.features.value(fit.weights), policy, fit, points)


@dataclass(frozen=True, kw_only=True, eq=False)
class Learner(ABC):
    """The base of all learners. A subclass with a `name` can be chosen by that name.

    Args:
        degree: of the polynomial value basis. Default: the problem's own basis, or the degree that does best.
        iterations: run exactly this many. Default: until the change is below `tolerance`.
        tolerance: the relative change of policy and value that counts as converged. So does a thousandth of the
            fit's own residual.
        window: the length of one window in seconds.
        windows: how many windows one recording has.
        signal: the probing signal, as a Signal, a CSV file or input -> expression in `wb.t`.
        initial_state: where the experiment starts. With this or a signal, the data come from one continuing
            trajectory. With neither, the rig is restarted all over the domain.
        supervised: whether a supervisor keeps that trajectory inside proved sets, on a continuous plant. It rescales
            the signal to each set's proved amplitude.
        initial_policy: input -> expression, to start from in place of the problem's.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # which of "f" and "g" it must know
    discrete: ClassVar[bool] = False
    needs_stable_start: ClassVar[bool] = True
    needs_linear_plant: ClassVar[bool] = False
    registry: ClassVar[dict[tuple[str, bool], type[Learner]]] = {}

    degree: int | None = None
    iterations: int | None = None
    tolerance: float = 1e-6
    window: float | None = None
    windows: int | None = None
    signal: Any = None
    initial_state: Any = None
    supervised: bool = True
    initial_policy: Any = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Learner.registry[cls.name, cls.discrete] = cls

    def __post_init__(self) -> None:
        positive(self.tolerance, "tolerance")
        if self.window is not None:
            positive(self.window, "window")
        for setting, low, high in (("degree", 2, MAX_DEGREE), ("iterations", 1, 1000), ("windows", 1, 100_000)):
            if getattr(self, setting) is not None:
                whole(getattr(self, setting), setting, low, high)

    @property
    def label(self) -> str:
        """The name to show."""
        return getattr(self, "name", type(self).__name__)

    @property
    def is_online(self) -> bool:
        """Whether its data come from one continuing trajectory."""
        return self.signal is not None or self.initial_state is not None

    def posed(self, problem: Problem) -> Problem:
        """The problem as this learner starts on it."""
        return problem if self.initial_policy is None else problem.starting_from(self.initial_policy)

    def degrees(self, task: Task) -> list[int | None]:
        """The bases to try, smallest first."""
        return [self.degree] if self.degree else task.degrees

    def basis(self, task: Task, features: Features) -> str:
        """What its value and policy are made of, for people."""
        return f"degree {features.bases.degree}" if features.bases.degree else "declared basis"

    def site_count(self, features: Features) -> int:
        """At how many points of the domain it gathers data for this basis."""
        return (None if self.is_online else self.windows) or max(400, 6 * features.phi.size, 2 * features.psi.size)

    @abstractmethod
    def step(self, trial: Trial, policy: Function) -> Update:
        """Evaluate a policy and improve it. Raise LearningError when that cannot be done."""


def choose(learner: Learner | type[Learner] | str | None, discrete: bool) -> Learner:
    """A learner for this kind of plant, from a name, a class or an instance. None gives the default."""
    fitting = {name: kind for (name, sampled), kind in Learner.registry.items() if sampled == discrete}
    kind, other = ("discrete", "continuous") if discrete else ("continuous", "discrete")
    if learner is None:
        learner = "lspi" if discrete else "off-policy"
    if isinstance(learner, str):
        name = learner.strip().lower().replace("_", "-")
        known = fitting.get(learner) or fitting.get(name) or Learner.registry.get((name, not discrete))
        if known is None:
            close = difflib.get_close_matches(name, fitting, 1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise InputError(f"There is no learner named {learner!r}. {hint}For a {kind} plant: {listing(fitting)}.")
        learner = known
    if isinstance(learner, type) and issubclass(learner, Learner):
        learner = learner()
    if not isinstance(learner, Learner):
        raise InputError(f"A learner must be a name or a wb.Learner, and this is a {type(learner).__name__}.")
    if learner.discrete != discrete:
        raise InputError(
            f"{learner.label} is for {other} plants, and this one is {kind}. Use one of: {listing(fitting)}."
        )
    return learner
