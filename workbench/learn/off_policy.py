"""Model-free learners that record once and reuse those data at every step."""

from dataclasses import replace

import numpy as np

from workbench.learn.equations import Equations
from workbench.learn.functions import Function
from workbench.learn.learner import Learner
from workbench.learn.regression import LearningError
from workbench.learn.trial import Trial, Update

_FIRST_STRIDE = 0.25  # in units of the quickest time constant, so that it outweighs any unstable mode
_CUT = 4.0
_MOST_CUTS = 30
_LEAP = 100.0  # beyond the horizon the value hardly depends on the stride, which can then grow fast
_ENDLESS = 1e8  # horizons: with such a stride, a step is one of policy iteration to the last digits
_SEMIDEFINITE = 1e-6  # a negative curvature this small beside the largest is rounding


def _recorded(trial: Trial, policy: Function) -> Equations:
    features = trial.features
    return trial.once("data", lambda: Equations(trial.task, features, trial.recorder.record(policy, features.size)))


class OffPolicy(Learner):
    """Policy iteration on one data set (Jiang and Jiang): whatever was applied, less the policy, counts as probing."""

    name = "off-policy"
    reads_logs = True
    grows_region = True

    def step(self, trial: Trial, policy: Function) -> Update:
        equations = trial.recorder.equations or _recorded(trial, policy)
        return equations.solve_jointly(policy)


class ValueIteration(Learner):
    """Dynamic programming from V = 0, which needs no stabilising start. See `lengthen_horizon`."""

    name = "value-iteration"
    needs_stable_start = False

    def step(self, trial: Trial, policy: Function) -> Update:
        return lengthen_horizon(trial, _recorded(trial, policy), policy)


def lengthen_horizon(trial: Trial, equations: Equations, policy: Function) -> Update:
    """Add `stride` seconds to the horizon, implicitly: (V+ - V) / stride = r(z, mu) + dV+/dt under mu.

    Too long a stride shows as a value that is not positive, and is cut. Otherwise it doubles, so that the steps end as
    those of policy iteration. For a discrete plant, dV+/dt is the change over one step and the stride counts steps.
    """
    windows = equations.windows
    scales = trial.task.scales
    step = trial.task.rig.time.tick
    stride = trial.memory.get("stride", scales.horizon if trial.value else _FIRST_STRIDE / scales.rate)
    value = trial.memory.get("value", trial.value)
    earlier = windows.integral @ value(windows.states)[:, 0] if value else 0.0
    for _ in range(_MOST_CUTS):
        update = equations.solve_jointly(policy, equations.value_means * step / stride, earlier * step / stride)
        if _is_positive(update.value):
            trial.memory.update(stride=stride * (2 if stride < scales.horizon else _LEAP), value=update.value)
            return replace(update, final=stride > _ENDLESS * scales.horizon, notes={"stride": stride})
        stride /= _CUT
    raise LearningError("No stride keeps the value positive. Use a richer basis or a smaller domain.")


def _is_positive(value: Function) -> bool:
    """Whether the value curves upward at the equilibrium, as it does when the stride outweighs any instability."""
    sizes = np.linalg.eigvalsh(value.law.hessians_at_origin()[0])
    return bool(sizes[0] >= -_SEMIDEFINITE * abs(sizes).max())
