"""The true error of what was learned, where the problem declares its exact solution."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import sympy as sp

from workbench.claims import Claim, Status
from workbench.codegen import Law
from workbench.experiment.laws import policy_law, state_law
from workbench.learn import Function, Update
from workbench.learn.functions import Features
from workbench.model import Problem
from workbench.numerics.boxes import spread
from workbench.symbolic.hjb import SolutionCheck, check_solution, minimiser

_SAMPLES = 1500


@dataclass(frozen=True)
class Errors:
    """The largest sampled errors of the value and of any input, in the user's units. NaN is unknown."""

    value: float
    policy: float


class ExactSolution:
    """A problem's declared `exact_value`, checked. Its `policy` is None where that has no closed form."""

    def __init__(self, problem: Problem) -> None:
        plant = problem.plant
        exact = sp.sympify(problem.exact_value)
        self.check: SolutionCheck = check_solution(problem)
        self.value = state_law(plant, [exact])
        self.policy: Law | None = None
        if not plant.dt or (exact.is_polynomial() and sp.total_degree(exact) <= 2):
            self.policy = policy_law(plant, minimiser(problem, exact))
        self.domain = spread(plant.unit.low, plant.unit.high, _SAMPLES)
        self._input_cost = problem.input_cost

    def claim(self) -> Claim:
        """That the declared solution is right."""
        status = cast(Status, self.check.status)
        return Claim("exact_solution", status, {"reason": self.check.reason}, required=True)

    def errors(self, value: Function | None, policy: Function, points: np.ndarray | None = None) -> Errors:
        """Over these points, or else over the domain."""
        points = self.domain if points is None else points
        pairs = ((value, self.value), (policy, self.policy))
        return Errors(
            *(float(abs(ours(points) - true(points)).max()) if ours and true else np.nan for ours, true in pairs)
        )

    def errors_on_data(self, update: Update) -> Errors:
        """Over the box that an iteration's data covered."""
        return self.errors(update.value, update.policy, data_box(update.points))

    def weights(self, features: Features, points: np.ndarray) -> np.ndarray:
        """The value and actor weights that best fit the exact solution over the box that these points cover."""
        box = data_box(points)
        r = self._input_cost.r
        pull = np.full((len(box), len(r)), np.nan)
        if self.policy and self._input_cost.is_quadratic:
            pull = self.policy(box) @ r
        psi = features.psi(box)
        actor = np.zeros(features.psi.size)
        for j in np.unique(features.owner):
            actor[features.owner == j] = _fit(psi[:, features.owner == j], pull[:, j])
        return np.append(_fit(features.phi(box), self.value(box)[:, 0]), actor)


def data_box(points: np.ndarray) -> np.ndarray:
    """Samples of the smallest box around the points."""
    return spread(points.min(0), points.max(0), _SAMPLES)


def _fit(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(columns, axis=0) + np.finfo(float).tiny
    return np.asarray(np.linalg.pinv(columns / sizes) @ target / sizes)
