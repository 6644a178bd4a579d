"""The integral learners of Lee, Park and Choi, which record fresh data under each new policy."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.explore.regressor import Regressor
from workbench.learn.equations import Equations
from workbench.learn.functions import Function
from workbench.learn.learner import Learner
from workbench.learn.probing import Columns
from workbench.learn.regression import Fit, solve
from workbench.learn.trial import Trial, Update


def _record(trial: Trial, policy: Function, unknowns: int, probing: bool) -> Equations:
    return Equations(trial.task, trial.features, trial.recorder.record(policy, unknowns, probing))


def _evaluate(equations: Equations, policy: Function, correction: np.ndarray | float = 0.0) -> Fit:
    """Solve (change of phi - correction) . w = -integral of r."""
    cost = equations.cost(equations.windows.asked_by(policy))
    regressor = equations.value_columns - correction
    return solve(regressor, -cost, equations.features.value_labels, equations.windows.emphasis)


class IntegralPI(Learner):
    """Algorithm 1: change of V = -integral of r with no probing, then mu+ = -R^-1 g' grad V / 2."""

    name = "integral-pi"
    needs = ("g",)
    probes = False

    def step(self, trial: Trial, policy: Function) -> Update:
        equations = _record(trial, policy, trial.features.phi.size, probing=False)
        return trial.improved(_evaluate(equations, policy), equations.windows.states)


class ExplorizedPI(Learner):
    """Algorithm 2: change of V - integral of grad V . g e = -integral of r, then the same improvement."""

    name = "explorized-pi"
    needs = ("g",)

    def regressor(self, columns: Columns) -> Regressor:
        return columns.value_only()

    def step(self, trial: Trial, policy: Function) -> Update:
        equations = _record(trial, policy, trial.features.phi.size, probing=True)
        windows = equations.windows
        pushed = trial.task.driven(windows.states, windows.inputs - windows.asked_by(policy))
        correction = windows.integral @ trial.features.slopes(windows.states, pushed)
        return trial.improved(_evaluate(equations, policy, correction), windows.states)


class IntegralQ1(Learner):
    """Algorithm 3, model-free: change of V + integral of 2 nu' R e = -integral of r, for V and nu together."""

    name = "integral-q1"
    signal_condition = "3a"
    grows_region = True

    def step(self, trial: Trial, policy: Function) -> Update:
        return _record(trial, policy, trial.features.size, probing=True).solve_jointly(policy)


class IntegralQ2(Learner):
    """Algorithm 4, model-free: V from windows with no probing, then nu from probed windows with that V."""

    name = "integral-q2"
    signal_condition = "3b"
    grows_region = True

    def regressor(self, columns: Columns) -> Regressor:
        return columns.actor_only()

    def step(self, trial: Trial, policy: Function) -> Update:
        features = trial.features
        quiet = _record(trial, policy, features.phi.size, probing=False)
        critic = _evaluate(quiet, policy)
        probed = _record(trial, policy, features.psi.size, probing=True)
        mu = probed.windows.asked_by(policy)
        unexplained = probed.value_columns @ critic.weights + probed.cost(mu)
        actor = solve(probed.actor_columns(mu), -unexplained, features.actor_labels, probed.windows.emphasis)
        fit = replace(critic, condition=max(critic.condition, actor.condition))
        points = np.vstack([quiet.windows.states, probed.windows.states])
        return Update(features.value(critic.weights), features.policy(actor.weights), fit, points)


@dataclass(frozen=True, kw_only=True, eq=False)
class IntegralLQR(IntegralQ1):
    """Fig. 5: integral Q-learning I on a linear plant, with V = x' P x and nu = -K x."""

    name = "integral-lqr"
    needs_linear_plant = True
    degree: int | None = 2
