"""The learners' temporal-difference equation on a log, whitened and freed of the bias of its noise.

It has one more term, the integral of c . z, which takes up whatever is left of the offsets, so that the error bars
allow for them. In discrete time the curvature H of Q is constant, and the improved policy is (R + H)^-1 pull.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.learn.equations import Equations
from workbench.learn.functions import Features, Function
from workbench.learn.logged.estimator import (
    NoisyFit,
    compensated,
    hint_rows,
    noisier_segments,
    solve_noisy,
    step_noises,
)
from workbench.learn.regression import LearningError, solve
from workbench.learn.task import Task
from workbench.learn.trial import Update
from workbench.learn.windows import Windows
from workbench.logs.polynomial import PolynomialModel
from workbench.logs.windows import GAUSS, MIDPOINT, Segment

_DRAWS = 2000  # they give an error bar to 2%
_LEAST_DISTURBANCE = 1e-3  # of the largest sensor's variance, over a whole segment: no real log has none
_LEAD_DOUBT = 0.1  # of a step
_GAUSS_ERROR = 5  # times the square of the midpoint rule's relative error, which is about Gauss's rule's
_ROUNDING = 1e-11  # of a weight: the least error bar, for an exact log


class _Table:
    """The equations of one segment, with the right side as the last column."""

    def __init__(self, task: Task, features: Features, segment: Segment) -> None:
        states, inputs, integral = segment.quadrature()
        windows = Windows(states, inputs, integral, segment.change, ends=segment.log.states)
        self._equations = Equations(task, features, windows, curvature_order=0 if segment.log.discrete else None)
        self._offset_columns = integral @ states

    def __call__(self, policy: Function) -> np.ndarray:
        table = self._equations.table(policy)
        return np.hstack([table[:, :-1], self._offset_columns, table[:, -1:]])


class LogEquations:
    """Those of all segments on one basis. `p` is a rough quadratic value, used only for weighting.

    `fit` is the last solution, or None before the first. Changes are measured at the `points`.
    """

    def __init__(
        self,
        task: Task,
        features: Features,
        segments: list[Segment],
        model: PolynomialModel,
        p: np.ndarray,
        points: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.fit: NoisyFit | None = None
        self.was_used = False
        self._task = task
        self._features = features
        self._segments = segments
        self._discrete = segments[0].log.discrete
        self._b = model.b
        self._points = points
        self._tables = [_Table(task, features, segment) for segment in segments]
        least = _LEAST_DISTURBANCE * model.noise.sensors.max() ** 2
        self._whiteners = [
            noise.whitener(model.noise.disturbance + least / len(noise.arriving))
            for noise in step_noises(segments, model, p)
        ]
        self._noisier = {
            k: [_Table(task, features, each) for each in variants]
            for k, variants in noisier_segments(segments, model.noise, rng).items()
        }

    def solve_jointly(self, policy: Function) -> Update:
        """The policy's value, and the improved policy."""
        self.was_used = True
        noisier = {k: [variant(policy) for variant in variants] for k, variants in self._noisier.items()}
        table, noise = compensated(self._whiteners, [table(policy) for table in self._tables], noisier)
        self._policy = policy
        self._whitened = table
        inputs = len(self._task.r)
        if self._discrete and inputs > 1:
            columns = self._features.size + np.arange(math.comb(inputs + 1, 2))
            table = np.vstack([table, hint_rows(table, self._features.phi.hessians_at_origin(), self._b, columns)])
        self.fit = solve_noisy(table, noise, self._labels)
        value, actor = self._value_and_actor(self.fit.weights)
        return Update(self._features.value(value), self._features.policy(actor), self.fit, self._points)

    def draws(self, fit: NoisyFit) -> tuple[np.ndarray, np.ndarray]:
        """Weights of the value and the actor that the log makes about as likely as the last `fit`, a row for each."""
        covariance = fit.covariance + sum(np.outer(error, error) for error in self._systematic_errors(fit.weights))
        sizes = np.sqrt(covariance.diagonal()) + 1e-300
        correlation = covariance / np.outer(sizes, sizes)
        rng = np.random.default_rng(0)
        moves = rng.multivariate_normal(0 * sizes, correlation, _DRAWS, check_valid="ignore", method="eigh")
        return self._value_and_actor(fit.weights + np.hypot(sizes, _ROUNDING * fit.weights) * moves)

    def _labels(self) -> list[str]:
        return [*self._features.labels(), "the rest"]

    def _value_and_actor(self, solutions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their weights, from solutions of shape (..., unknowns)."""
        value, pull, rest = np.split(solutions, [self._features.phi.size, self._features.size], axis=-1)
        if not self._discrete:
            return value, pull
        r = self._task.r
        i, j = np.triu_indices(len(r))
        h = np.zeros((*solutions.shape[:-1], *r.shape))
        h[..., i, j] = h[..., j, i] = rest[..., : len(i)]
        if solutions.ndim == 1 and np.linalg.eigvalsh(r + h)[0] <= 0:
            raise LearningError("The learned Q-function has no least input.")
        by_input = pull.reshape(*solutions.shape[:-1], len(r), -1)
        return value, (r @ np.linalg.solve(r + h, by_input)).reshape(pull.shape)

    def _systematic_errors(self, weights: np.ndarray) -> list[np.ndarray]:
        """Errors that a longer log does not shrink, as the log does not show what happened between its rows."""
        segment = self._segments[0]
        if self._discrete:
            return []
        if segment.nodes == GAUSS:
            rough = self._moved_by(weights, nodes=MIDPOINT, rates=None)
            errors = [rough * min(1, _GAUSS_ERROR * np.linalg.norm(rough) / np.linalg.norm(weights))]
        else:
            errors = [self._moved_by(weights, nodes=GAUSS)]
        return [*errors, self._moved_by(weights, lead=segment.lead - _LEAD_DOUBT)] if segment.lead else errors

    def _moved_by(self, weights: np.ndarray, **changes: Any) -> np.ndarray:
        """How far the last weights would move if the segments were read with these changes."""
        shifts = [np.zeros(segment.triangles.shape[0]) for segment in self._segments]
        for k in self._noisier:
            other = _Table(self._task, self._features, replace(self._segments[k], **changes))
            shifts[k] = self._whiteners[k](other(self._policy) - self._tables[k](self._policy)) @ np.append(-weights, 1)
        moves = solve(self._whitened[:, :-1], np.concatenate(shifts), self._labels).weights
        return moves * len(shifts) / len(self._noisier)
