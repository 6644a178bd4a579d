"""What a learner is given. Only `make_task` sees the model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law, state_law
from workbench.learn.functions import Features, Function
from workbench.learn.scales import Scales, scales_of
from workbench.model import ClosedLoop, Problem
from workbench.model.expressions import decimal, substitute
from workbench.model.input_cost import InputCost
from workbench.model.modes import pole_text
from workbench.model.requirements import Requirements
from workbench.model.unit import reach
from workbench.symbolic.bases import BasisFamily
from workbench.symbolic.lqr import starting_policy

T = TypeVar("T")
Box = tuple[np.ndarray, np.ndarray]

_FEWEST_STEPS = 1000  # that a run is allowed, however short the horizon


@dataclass(frozen=True)
class Task:
    """The cost, the domain, a rig to run experiments on and a policy to start from, all in unit coordinates.

    Attributes:
        features: from one of `degrees` to its bases.
        coordinates: z in terms of the states.
        policy_law: from a policy's inner expressions to its law.
        resting_inputs, limits: u = `resting_inputs` + v stays within `limits`.
        required: the (low, high) of the starts that the user requires, if any.
        f, g: the drift, and the input matrix row by row. Each is None unless the learner declares that it needs it,
            and the plant is affine in its inputs.
    """

    rig: Rig
    state_cost: Law
    input_cost: InputCost
    low: np.ndarray
    high: np.ndarray
    start: Function
    scales: Scales
    degrees: list[int | None]
    features: Callable[[int | None], Features]
    coordinates: tuple[sp.Expr, ...]
    policy_law: Callable[[Sequence[sp.Expr]], Law]
    resting_inputs: tuple[sp.Expr, ...]
    limits: tuple[tuple[sp.Expr, sp.Expr], ...]
    required: Box | None = None
    f: Law | None = None
    g: Function | None = None

    @property
    def r(self) -> np.ndarray:
        """R, where the inputs cost v' R v near rest."""
        return self.input_cost.r

    @staticmethod
    def given(knowledge: T | None, name: str) -> T:
        """Knowledge of the model, refused to a learner that did not declare it."""
        if knowledge is None:
            raise InputError(f"The learner uses {name} without declaring it. Add {name!r} to its `needs`.")
        return knowledge

    def drift(self, points: np.ndarray) -> np.ndarray:
        """f(z), for a learner that needs f."""
        return self.given(self.f, "f")(points)

    def driven(self, points: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """g(z) v, for a learner that needs g."""
        gains = self.given(self.g, "g")(points).reshape(*points.shape, self.rig.inputs)
        return np.asarray((gains @ inputs[..., None])[..., 0])

    def running_cost(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """r(z, v): the cost of the state, and that of the inputs."""
        return np.asarray(self.state_cost(states)[..., 0] + self.input_cost(states, inputs))

    def reach(self, points: np.ndarray) -> np.ndarray:
        """How far toward the domain's edge each point lies, where 1 is on it."""
        return reach(points, self.low, self.high)


class _FeatureCache:
    """Each degree's features, made once, so that its policies share their compiled code."""

    def __init__(self, problem: Problem, family: BasisFamily, scales: Scales) -> None:
        self._source = problem, family
        self._extent = scales.extent
        self._made: dict[int | None, Features] = {}

    def __call__(self, degree: int | None) -> Features:
        if degree not in self._made:
            problem, family = self._source
            self._made[degree] = Features(problem, family[degree], self._extent)
        return self._made[degree]


def instability(problem: Problem) -> str | None:
    """Why the starting policy does not stabilise the plant near rest, or None if it does."""
    loop = _starting_loop(problem)
    if np.isnan(loop.matrix).any():
        return "it jumps at the equilibrium"
    pole = loop.time.unstable_pole(loop.matrix)
    return None if pole is None else f"the closed loop has the eigenvalue {pole_text(pole)}"


def make_task(
    problem: Problem, needs: Collection[str] = (), rig: Rig | None = None, requirements: Requirements | None = None
) -> Task:
    """Hand over what every learner gets, and whichever of "f" and "g" this one needs."""
    whole = _whole_task(problem)
    task = replace(
        whole,
        rig=rig or whole.rig.fresh(),
        f=whole.f if "f" in needs else None,
        g=whole.g if "g" in needs else None,
    )
    box = requirements.unit_box(problem.plant) if requirements else None
    if box is None:
        return task
    low, high = box
    family = BasisFamily(problem)
    family.symmetries = family.symmetries[~_trapping(family.symmetries, low, high)]
    features = _FeatureCache(problem, family, task.scales)
    return replace(task, required=(low, high), degrees=family.degrees(), features=features)


def _trapping(symmetries: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which symmetries a policy must be free to break, for the sake of the starts from `low` to `high`.

    A symmetric policy never leaves the states that a symmetry fixes. Where those are far from rest, as for a body that
    is turned exactly half round, the way home may lie to one side, and starts on one side say which.
    """
    spans_zero = (low <= 0) & (high >= 0)
    touches = (spans_zero | ~symmetries).all(1)
    one_sided = (symmetries & (low != -high)).any(1)
    return np.asarray(touches & one_sided & ~spans_zero.all())


@lru_cache(maxsize=4)
def _starting_loop(problem: Problem) -> ClosedLoop:
    return ClosedLoop(problem.plant, starting_policy(problem))


@lru_cache(maxsize=4)
def _whole_task(problem: Problem) -> Task:
    plant = problem.plant
    unit = plant.unit
    loop = _starting_loop(problem)
    start = Function.written(policy_law(plant, loop.policy), loop.policy)
    family = BasisFamily(problem)
    scales = scales_of(problem, loop, start.law)
    rig = Rig(problem)
    # A bad policy can chatter for ever, and a good one takes about a step for every two time constants.
    rig.patience = int(np.clip(scales.rate * scales.horizon / 2, _FEWEST_STEPS, rig.patience))
    task = Task(
        rig=rig,
        state_cost=state_law(plant, [problem.state_cost]),
        input_cost=problem.input_cost,
        low=unit.low,
        high=unit.high,
        start=start,
        scales=scales,
        degrees=family.degrees(),
        features=_FeatureCache(problem, family, scales),
        coordinates=tuple(map(unit.from_unit, unit.z)),
        policy_law=partial(policy_law, plant),
        resting_inputs=tuple(plant.u_rest),
        limits=plant.input_limits,
    )
    if not plant.is_affine:
        return task
    unforced = dict.fromkeys(unit.v, sp.S.Zero)
    drift = Law.of(unit.z, [substitute(plant.nominal(rate), unforced) for rate in unit.rates])
    gain = plant.g.applyfunc(plant.nominal)
    scaled = [unit.to_unit(entry) / decimal(scale) for row, scale in zip(gain.tolist(), unit.scale) for entry in row]
    return replace(task, f=drift, g=Function.written(Law.of(unit.z, scaled), list(gain)))
