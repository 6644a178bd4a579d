"""The regressors that a probing signal must excite, as functions that signal design can differentiate."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from workbench.codegen import Law
from workbench.explore.regressor import Regressor
from workbench.learn.equations import curvature_order, curvature_terms
from workbench.learn.functions import Features
from workbench.learn.task import Task
from workbench.numerics.monomials import monomials


class Columns:
    """The columns of `Equations`, in terms of the state z and the probing e. A learner's `regressor` picks its own."""

    def __init__(self, task: Task, features: Features) -> None:
        self._task = task
        self._features = features
        self._z = ca.SX.sym("z", task.rig.states)
        self._e = ca.SX.sym("e", task.rig.inputs)
        laws = [features.phi, features.psi, *([task.g.law] if task.g else [])]
        slots = [ca.SX.sym("constants", len(law.weights)) for law in laws]
        self._slots = ca.vertcat(*slots)
        self._weights = np.concatenate([law.weights for law in laws])
        self._phi, psi, *self._g = (law.function(self._z, own) for law, own in zip(laws, slots))
        self._actor = 2 * psi * ca.vertcat(ca.SX(0, 1), *(self._e[j] for j in features.owner))

    def joint(self) -> Regressor:
        """The columns of the value and of the actor."""
        return self._beside_value(self._actor)

    def value_only(self) -> Regressor:
        """For a learner that knows g: the change of phi, less the integral of grad phi . g e."""
        pushed = ca.reshape(self._g[0], self._e.numel(), self._z.numel()).T @ self._e
        return Regressor(*self._laws(self._phi, -ca.jtimes(self._phi, self._z, pushed)), self._features.value_labels)

    def actor_only(self) -> Regressor:
        """For a learner that already has the value."""
        return Regressor(*self._laws(ca.SX(0, 1), self._actor), self._features.actor_labels)

    def with_curvature(self) -> Regressor:
        """The Bellman equation's: the columns of the value and the actor, then those of Q's curvature in the inputs."""
        task = self._task
        features = self._features
        mu = task.start.law.function(self._z, task.start.law.weights)
        terms = curvature_terms(mu, mu + self._e, task.rig.inputs)
        factors = monomials(task.rig.states, curvature_order(task, features)).factors
        shapes = [math.prod(self._z[k] for k in each) for each in factors]
        pairs = zip(*np.triu_indices(task.rig.inputs))
        labels = [f"{features.inputs[i]}*{features.inputs[j]} in Q" for i, j in pairs] * len(shapes)
        driven = ca.vertcat(self._actor, *(shape * term for shape in shapes for term in terms))
        return replace(self._beside_value(driven), labels=(features.labels() + labels).copy)

    def _beside_value(self, driven: ca.SX) -> Regressor:
        return Regressor(*self._laws(self._phi, ca.vertcat(0 * self._phi, driven)), self._features.labels)

    def _laws(self, stored: ca.SX, driven: ca.SX) -> tuple[Law, Law]:
        """What changes over a window, which fills the first columns, and what is integrated over it."""
        stored = ca.vertcat(stored, ca.SX.zeros(driven.numel() - stored.numel()))
        return (
            Law.build(self._z, self._slots, stored, self._weights),
            Law.build(ca.vertcat(self._z, self._e), self._slots, driven, self._weights),
        )
