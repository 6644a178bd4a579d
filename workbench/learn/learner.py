"""What a learner is: its settings, what it needs of a problem, and how it gets from a task to a controller."""

from __future__ import annotations

import difflib
import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from workbench.errors import InputError, positive, whole
from workbench.experiment import Rig
from workbench.learn.functions import Features, Function
from workbench.learn.on_rig import learn_on_rig
from workbench.learn.result import Learning
from workbench.learn.task import Task, instability, make_task
from workbench.learn.trial import Trial, Update
from workbench.model import Problem
from workbench.model.names import listing
from workbench.model.requirements import Requirements
from workbench.model.time_base import Discrete, TimeBase
from workbench.symbolic.bases import MAX_DEGREE
from workbench.symbolic.lqr import is_linear_quadratic

if TYPE_CHECKING:
    from workbench.explore.regressor import Regressor
    from workbench.learn.probing import Columns

MAX_WINDOWS = 100_000
MAX_FIXED_ITERATIONS = 1000

# Sites for each unknown weight. Each gives two equations, and fewer leave a polynomial free to swing between them.
_SITES_PER_VALUE_WEIGHT = 6
_SITES_PER_ACTOR_WEIGHT = 2
_FEWEST_SITES = 400


@dataclass(frozen=True, kw_only=True, eq=False)
class Method(ABC):
    """Any way to learn a controller. A subclass with a `name` can be chosen by that name.

    Args:
        initial_policy: input -> expression, to start from in place of the problem's.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # which of "f" and "g" it must know
    discrete: ClassVar[bool | None] = False  # None suits both kinds of plant
    needs_stable_start: ClassVar[bool] = True
    needs_linear_plant: ClassVar[bool] = False
    needs_affine_input: ClassVar[bool] = True
    needs_quadratic_input_cost: ClassVar[bool] = False
    reads_logs: ClassVar[bool] = False  # whether its steps take `recorder.equations`, where there are any
    registry: ClassVar[dict[tuple[str, bool], type[Method]]] = {}

    initial_policy: Any = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            for discrete in (False, True) if cls.discrete is None else (cls.discrete,):
                Method.registry[cls.name, discrete] = cls

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        known = list(inspect.signature(cls.__init__).parameters.values())[1:]
        names = [parameter.name for parameter in known]
        unknown = [setting for setting in settings if setting not in names]
        if unknown and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known):
            label = getattr(cls, "name", cls.__name__)
            raise InputError(f"{label} has no setting {listing(unknown)}. Its settings are {', '.join(names)}.")
        return super().__new__(cls)

    @property
    def label(self) -> str:
        """The name to show."""
        return getattr(self, "name", type(self).__name__)

    def posed(self, problem: Problem) -> Problem:
        """The problem as this learner starts on it."""
        return problem if self.initial_policy is None else problem.starting_from(self.initial_policy)

    def check_suits(self, problem: Problem) -> None:
        """Refuse a problem that this learner cannot work on."""
        remedy = "Name no learner, and one that suits the problem is chosen."
        if self.needs_affine_input and not problem.plant.is_affine:
            raise InputError(f"{self.label} needs dynamics that are affine in the inputs, f(x) + g(x) u. {remedy}")
        if self.needs_quadratic_input_cost:
            problem.input_cost.require_quadratic(self.label, remedy)
        if self.needs_linear_plant and not is_linear_quadratic(problem):
            raise InputError(f"{self.label} needs a linear plant and a quadratic cost. Use integral-q1 on this one.")
        if self.needs_stable_start and (fault := instability(problem)):
            raise InputError(
                f"The starting policy does not stabilise the plant, so it is not admissible: {fault}. "
                "Leave out initial_policy to start from LQR, or use the learner value-iteration."
            )

    @abstractmethod
    def learn(self, problem: Problem, task: Task, rng: np.random.Generator) -> Learning:
        """Learn on the task's rig."""


class DataChoices:
    """What a source of data asks of every iterative learner. A learner that has the choice makes it a setting."""

    degree: int | None = None
    window: float | None = None
    windows: int | None = None
    supervised: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Iterative(DataChoices, Method):
    """A learner that the one loop drives, a `step` at a time.

    Args:
        iterations: run exactly this many. Default: until the change is below `tolerance`.
        tolerance: the relative change of policy and value that counts as converged. So does a thousandth of the
            fit's own residual.
        signal: the probing signal, as a Signal, a CSV file or input -> expression in `wb.t`.
        initial_state: where the experiment starts. With this or a signal, the data come from one continuing
            trajectory. With neither, the rig is restarted all over the domain.
    """

    probes: ClassVar[bool] = True  # whether it adds a probing signal to the policy
    grows_region: ClassVar[bool] = False  # whether single steps on new data improve an actor basis: see `Growth`
    signal_condition: ClassVar[str | None] = None  # the assumption of Lee, Park and Choi that the signal must meet

    iterations: int | None = None
    tolerance: float = 1e-6
    signal: Any = None
    initial_state: Any = None

    def __post_init__(self) -> None:
        positive(self.tolerance, "tolerance")
        if self.iterations is not None:
            whole(self.iterations, "iterations", 1, MAX_FIXED_ITERATIONS)
        if self.degree is not None:
            whole(self.degree, "degree", 2, MAX_DEGREE)
        if self.window is not None:
            positive(self.window, "window")
        if self.windows is not None:
            whole(self.windows, "windows", 1, MAX_WINDOWS)

    @property
    def is_online(self) -> bool:
        """Whether its data come from one continuing trajectory."""
        return self.signal is not None or self.initial_state is not None

    def degrees(self, task: Task) -> list[int | None]:
        """The bases to try, smallest first."""
        return [self.degree] if self.degree else task.degrees

    def basis(self, task: Task, features: Features) -> str:
        """What its value and policy are made of, for people."""
        return f"degree {features.bases.degree}" if features.bases.degree else "declared basis"

    def site_count(self, features: Features) -> int:
        """At how many points of the domain it gathers data for this basis."""
        if self.windows and not self.is_online:
            return self.windows
        for_value = _SITES_PER_VALUE_WEIGHT * features.phi.size
        for_actor = _SITES_PER_ACTOR_WEIGHT * features.psi.size
        return max(_FEWEST_SITES, for_value, for_actor)

    def regressor(self, columns: Columns) -> Regressor:
        """The columns that a probing signal must make independent. By default, those of the value and the actor."""
        return columns.joint()

    def learn(self, problem: Problem, task: Task, rng: np.random.Generator) -> Learning:
        return learn_on_rig(self, problem, task, rng)

    @abstractmethod
    def step(self, trial: Trial, policy: Function) -> Update:
        """Evaluate a policy and improve it. Raise LearningError when that cannot be done."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Learner(Iterative):
    """The base of the learners for continuous plants, your own included. It also has the settings of `Iterative`.

    Args:
        degree: of the polynomial value basis. Default: the problem's own basis, or the degree that does best.
        window: the length of one window in seconds.
        windows: how many windows one recording has.
        supervised: whether a supervisor keeps an online run inside proved sets. It rescales the signal to each set's
            proved amplitude.
    """

    degree: int | None = None
    window: float | None = None
    windows: int | None = None
    supervised: bool = True


def learn(
    problem: Problem,
    learner: Method,
    seed: int = 0,
    rig: Rig | None = None,
    *,
    requirements: Requirements | None = None,
) -> Learning:
    """Learn on a simulated rig. Required starts steer the data and the choice of basis."""
    problem = learner.posed(problem)
    learner.check_suits(problem)
    task = make_task(problem, learner.needs, rig, requirements)
    return learner.learn(problem, task, np.random.default_rng(seed))


def learners_for(time: TimeBase) -> dict[str, type[Method]]:
    """Those that suit this kind of plant, by name."""
    return {name: kind for (name, discrete), kind in Method.registry.items() if discrete == isinstance(time, Discrete)}


def choose(learner: Method | type[Method] | str | None, time: TimeBase) -> Method:
    """A learner for this kind of plant, from a name, a class or an instance. None gives the default."""
    fitting = learners_for(time)
    discrete = isinstance(time, Discrete)
    if learner is None:
        learner = "lspi" if discrete else "off-policy"
    if isinstance(learner, str):
        name = learner.strip().lower().replace("_", "-")
        known = fitting.get(learner) or fitting.get(name) or Method.registry.get((name, not discrete))
        if known is None:
            close = difflib.get_close_matches(name, fitting, 1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise InputError(
                f"There is no learner named {learner!r}. {hint}For a {time.name} plant: {listing(fitting)}."
            )
        learner = known
    if isinstance(learner, type) and issubclass(learner, Method):
        learner = learner()
    if not isinstance(learner, Method):
        raise InputError(f"A learner must be a name or a wb.Learner, and this is a {type(learner).__name__}.")
    if learner.discrete not in (None, discrete):
        other = "continuous" if discrete else "discrete"
        raise InputError(
            f"{learner.label} is for {other} plants, and this one is {time.name}. Use one of: {listing(fitting)}."
        )
    return learner
