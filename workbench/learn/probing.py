"""What each learner asks of a probing signal: its regressor, and the paper's condition on the signal itself."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from workbench.codegen import Law
from workbench.errors import InputError
from workbench.explore.noise import GainModel, Sensors
from workbench.explore.regressor import Regressor
from workbench.learn.discrete.lspi import curvature_powers
from workbench.learn.functions import Features
from workbench.learn.integral import ExplorizedPI, IntegralPI, IntegralQ1, IntegralQ2
from workbench.learn.learner import Learner
from workbench.learn.model_based import IAPI
from workbench.learn.task import Task
from workbench.model import Problem
from workbench.symbolic.lqr import lqr


def signal_condition(learner: Learner) -> str | None:
    """The assumption that makes the learner's solution unique, where it needs one."""
    return "3a" if isinstance(learner, IntegralQ1) else "3b" if isinstance(learner, IntegralQ2) else None


class Columns:
    """The columns of `Equations` as functions of the state and the probing, so that they can be differentiated."""

    def __init__(self, task: Task, features: Features) -> None:
        self._task, self._features = task, features
        self._z, self._e = ca.SX.sym("z", len(task.low)), ca.SX.sym("e", len(task.r))
        laws = [law for law in (features.phi, features.psi, task.g) if law]
        slots = [ca.SX.sym("constants", len(law.weights)) for law in laws]
        self._slots, self._weights = ca.vertcat(*slots), np.concatenate([law.weights for law in laws])
        self._phi, psi, *self._g = (law.function(self._z, own) for law, own in zip(laws, slots))
        self._actor = 2 * psi * ca.vertcat(ca.SX(0, 1), *(self._e[j] for j in features.owner))

    def regressor(self, learner: Learner) -> Regressor:
        """Of the step that uses the probing. A learner of your own is taken to solve for both sets of weights."""
        features = self._features
        if isinstance(learner, IAPI | IntegralPI):
            raise InputError(
                f"{learner.label} applies no probing signal, so there is none to check or design. "
                "Choose off-policy, explorized-pi, integral-q1, integral-q2 or value-iteration."
            )
        if isinstance(learner, ExplorizedPI):
            pushed = ca.reshape(self._g[0], self._e.numel(), self._z.numel()).T @ self._e
            return Regressor(*self._built(self._phi, -ca.jtimes(self._phi, self._z, pushed)), features.value_labels)
        if isinstance(learner, IntegralQ2):
            return Regressor(*self._built(ca.SX(0, 1), self._actor), features.actor_labels)
        return self._with_curvature() if learner.discrete else self._joint(self._actor)

    def _with_curvature(self) -> Regressor:
        """LSPI's: the columns of V and the actor, and then those of Q's curvature in the inputs."""
        task, features = self._task, self._features
        mu = task.start.law.function(self._z, task.start.law.weights)
        v, pairs, names = mu + self._e, list(zip(*np.triu_indices(len(task.r)))), features.inputs
        shapes = [
            math.prod(self._z[k] ** int(p) for k, p in enumerate(row)) for row in curvature_powers(task, features)
        ]
        bends = [shape * (mu[i] * mu[j] - v[i] * v[j]) * (1 + int(i < j)) for shape in shapes for i, j in pairs]
        labels = [f"{names[i]}*{names[j]} in Q" for _ in shapes for i, j in pairs]
        return replace(self._joint(ca.vertcat(self._actor, *bends)), labels=lambda: features.labels() + labels)

    def gain_model(self, problem: Problem, sensors: Sensors) -> GainModel | None:
        """For learning from a log, which also fits an offset. None if the optimal gain at rest is zero."""
        features, optimum, scale = self._features, lqr(problem), problem.plant.unit.scale
        steps = 1e-6 * np.eye(len(scale))
        slopes = (features.psi(steps) - features.psi(-steps)) / 2e-6 / scale[:, None]
        entries = (np.linalg.inv(problem.r)[:, None, features.owner] * slopes).reshape(-1, features.psi.size)
        if not ((size := np.linalg.norm(optimum.k / scale)) > 0 and entries.any()):
            return None
        readout = np.pad(entries / size, ((0, 0), (features.phi.size, len(scale))))
        return GainModel(self._joint(ca.vertcat(self._actor, self._z)), readout, optimum, sensors)

    def _joint(self, driven: ca.SX) -> Regressor:
        return Regressor(*self._built(self._phi, ca.vertcat(0 * self._phi, driven)), self._features.labels)

    def _built(self, stored: ca.SX, driven: ca.SX) -> tuple[Law, Law]:
        """`stored` fills the first columns."""
        stored = ca.vertcat(stored, ca.SX.zeros(driven.numel() - stored.numel()))
        points = self._z, ca.vertcat(self._z, self._e)
        first, second = (Law.build(p, self._slots, value, self._weights) for p, value in zip(points, (stored, driven)))
        return first, second
