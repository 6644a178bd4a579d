"""What a learner is given. Only `make_task` sees the model."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law, state_law
from workbench.learn.functions import Features, Function
from workbench.model import Problem
from workbench.model.expressions import decimal, substitute
from workbench.model.modes import settling_time
from workbench.model.unit import reach
from workbench.numerics.boxes import spread
from workbench.symbolic.bases import BasisFamily
from workbench.symbolic.lqr import closed_loop_matrix, lqr, starting_policy

T = TypeVar("T")


@dataclass(frozen=True)
class Scales:
    """Orders of magnitude that an engineer would know of the rig, in unit coordinates.

    Attributes:
        rate: how fast the quickest motion is, per second.
        horizon: a time by which any good controller has brought the plant to rest.
        push: for each input, the size that moves the plant about as fast as it moves by itself at the domain's edge.
        stroke: for each input, about the most that a good controller asks for.
    """

    rate: float
    horizon: float
    push: np.ndarray
    stroke: np.ndarray


@dataclass(frozen=True)
class Task:
    """The cost, the domain, a rig to run experiments on and a policy to start from, all in unit coordinates.

    `f` and `g` are laws for the drift and for the input matrix, row by row. Each is None unless the learner declares
    that it needs it, and `greedy(features)` comes with `g`. `coordinates` are z in terms of the states, and
    u = `resting_inputs` + v stays within `limits`.
    """

    rig: Rig
    state_cost: Law
    r: np.ndarray
    low: np.ndarray
    high: np.ndarray
    start: Function
    scales: Scales
    degrees: list[int | None]
    features: Callable[[int | None], Features]
    coordinates: tuple[sp.Expr, ...]
    resting_inputs: tuple[sp.Expr, ...]
    limits: tuple[tuple[sp.Expr, sp.Expr], ...]
    f: Law | None = None
    g: Law | None = None
    greedy: Callable[[Features], Callable[[np.ndarray], Function]] | None = None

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
        gains = self.given(self.g, "g")(points).reshape(*points.shape, len(self.r))
        return np.asarray((gains @ inputs[..., None])[..., 0])

    def effort(self, inputs: np.ndarray) -> np.ndarray:
        """v' R v, for inputs of shape (..., inputs)."""
        return np.asarray(((inputs @ self.r) * inputs).sum(-1))

    def running_cost(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """S(z) + v' R v."""
        return np.asarray(self.state_cost(states)[..., 0] + self.effort(inputs))

    def reach(self, points: np.ndarray) -> np.ndarray:
        """How far toward the domain's edge each point lies, where 1 is on it."""
        return reach(points, self.low, self.high)


def make_task(problem: Problem, needs: Collection[str] = (), rig: Rig | None = None) -> Task:
    """Hand over what every learner gets, and whichever of "f" and "g" this one needs."""
    whole = _whole_task(problem)
    hidden: dict[str, Any] = {
        part: None for part, need in (("f", "f"), ("g", "g"), ("greedy", "g")) if need not in needs
    }
    return replace(whole, rig=rig or whole.rig.fresh(), **hidden)


@lru_cache(maxsize=4)
def _whole_task(problem: Problem) -> Task:
    plant, unit = problem.plant, problem.plant.unit
    policy, family = starting_policy(problem), BasisFamily(problem)
    start = Function(policy_law(plant, policy), lambda: policy)
    rates = [plant.nominal(rate) for rate in unit.rates]
    drift = Law.of(unit.z, [substitute(rate, dict.fromkeys(unit.v, sp.S.Zero)) for rate in rates])
    exact_gain = plant.g.applyfunc(plant.nominal)
    gain = Law.of(
        unit.z, [unit.to_unit(entry) / decimal(s) for row, s in zip(exact_gain.tolist(), unit.scale) for entry in row]
    )
    features = cache(lambda degree: Features(problem, family[degree]))
    greedy = cache(lambda features: features.greedy(gain, exact_gain))
    rig, scales = Rig(problem), _scales(problem, drift, gain, start)
    rig.patience = int(np.clip(scales.rate * scales.horizon / 2, 1000, rig.patience))  # bad policies chatter for ever
    return Task(
        rig=rig,
        state_cost=state_law(plant, [problem.state_cost]),
        r=problem.r,
        low=unit.low,
        high=unit.high,
        start=start,
        scales=scales,
        degrees=family.degrees(),
        features=features,
        coordinates=tuple(map(unit.from_unit, unit.z)),
        resting_inputs=tuple(plant.u_rest),
        limits=plant.input_limits,
        f=drift,
        g=gain,
        greedy=greedy,
    )


def _scales(problem: Problem, drift: Law, gain: Law, start: Function) -> Scales:
    plant, unit = problem.plant, problem.plant.unit
    regulator = lqr(problem)
    loops = [np.nan_to_num(closed_loop_matrix(plant, policy)) for policy in (start.express(), regulator.policy)]
    poles = np.concatenate([np.linalg.eigvals(loop) for loop in loops])
    points = spread(unit.low, unit.high, 300)[100:]
    gains = gain(points).reshape(len(points), len(unit.z), len(unit.v))
    motion = drift(points) + np.einsum("pij,pj->pi", gains, start(points)) - (points if plant.dt else 0)
    speeds = np.linalg.norm(motion, axis=1) / np.linalg.norm(points, axis=1)
    quickest = abs(poles - 1 if plant.dt else poles).max()
    typical = max(np.median(speeds), 0.1 * quickest)
    strength = np.linalg.norm(gains, axis=1).mean(0)
    push = np.minimum(typical / np.where(strength > 0, strength, typical), unit.input_high - unit.input_low)
    rate = 1 / plant.dt if plant.dt else max(quickest, np.quantile(speeds, 0.9))
    horizon = settling_time(poles, plant.dt, rate)
    horizon = plant.dt * np.ceil(horizon / plant.dt) if plant.dt else horizon
    return Scales(float(rate), float(horizon), push, np.quantile(abs(points @ regulator.k.T), 0.9, axis=0))
