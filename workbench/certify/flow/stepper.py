"""A system made ready to step: each stage expanded, with the time scale and the metrics of its linearisation."""

from __future__ import annotations

import math

import numpy as np
import scipy.linalg

from workbench.certify.flow.basis import basis_of
from workbench.certify.flow.expansion import Expansion
from workbench.certify.flow.steps import Ready
from workbench.certify.flow.system import Stage, System
from workbench.model.time_base import Continuous, Discrete, TimeBase

# The metric is a Lyapunov function that falls at this share of the slowest mode's rate. Nearer to 1 it weighs errors
# by how long they last, and its level sets get thinner.
_DECAY_SHARE = 0.85
_COLUMNS_A_STATE = 16
_MOST_COLUMNS = 400
_LEAST_COUPLING = 0.1  # of the slowest mode's rate
_LAP = 1.5  # time constants between two looks at whether a set has returned into itself


class Stepper:
    """For sets with a share for each state in `varying`, and then one for each constant with a range.

    Attributes:
        is_stable: whether the linearisation at rest is. If not, `rate` and the metrics only stand in.
        rate: how fast its slowest mode decays, in 1/s.
        metric: P at the start of a cycle.
        ball: its inverse, the ellipsoid of z' P z <= 1, which the linearisation maps into itself.
        lap: a time in which every mode shrinks markedly.
    """

    def __init__(self, system: System, varying: np.ndarray, duration: float = math.inf) -> None:
        self.system = system
        self.varying = varying
        self.basis = basis_of(len(varying) + len(system.nominal))
        expansions = [self._expand(stage) for stage in system.cycle]
        matrices = [self._matrix(stage, expansion) for stage, expansion in zip(system.cycle, expansions)]
        self.matrices = matrices
        self._analyse(matrices)
        metrics = [self.metric]
        for matrix in matrices[:0:-1]:
            # The floor keeps a weight on states that the rest of the cycle overwrites.
            metrics.insert(0, matrix.T @ metrics[0] @ matrix + 1e-6 * np.diag(np.diag(self.metric)))
        self.cycle = [Ready(*parts) for parts in zip(system.cycle, expansions, metrics, map(self._balance, expansions))]
        self.start = system.start and Ready(system.start, self._expand(system.start), self.metric, np.ones(0))
        self.rate = max(self.rate, 1 / duration)
        self.lap = _LAP / self.rate
        self.columns = (
            min(_COLUMNS_A_STATE * system.states, _MOST_COLUMNS) if any(len(e.left) for e in expansions) else 1
        )
        inverse = np.linalg.inv(self.metric)
        self.ball = (inverse + inverse.T) / 2
        self.watched_slopes, self.watched_values = self._watched(expansions[0])

    def _expand(self, stage: Stage) -> Expansion:
        return Expansion(self.system.graph, stage.outputs, self.system.watched, self.basis.shares)

    def _at_rest(self, expansion: Expansion):  # type: ignore[no-untyped-def]
        system = self.system
        point = np.zeros((1, expansion.variables))
        point[0, system.states : system.states + len(system.nominal)] = system.nominal
        spreads = np.zeros((1, expansion.variables, expansion.variables + self.basis.shares + 1))
        return point[0], expansion.linearise(point, spreads)

    def _watched(self, expansion: Expansion) -> tuple[np.ndarray, np.ndarray]:
        point, linear = self._at_rest(expansion)
        slopes = linear.form_slopes[0, expansion.watched]
        return slopes, linear.form_values[0, expansion.watched] - slopes @ point

    def _matrix(self, stage: Stage, expansion: Expansion) -> np.ndarray:
        """The stage's linearisation at rest: its map or, for a flow that never ends, its rates."""
        states = self.system.states
        matrix = np.zeros((states, states))
        matrix[: expansion.outputs] = np.nan_to_num(
            self._at_rest(expansion)[1].slopes[0, :, :states], posinf=0, neginf=0
        )
        is_stretch = stage.is_flow and math.isfinite(stage.duration)
        return np.asarray(scipy.linalg.expm(matrix * stage.duration)) if is_stretch else matrix

    def _balance(self, expansion: Expansion) -> np.ndarray:
        slopes = np.nan_to_num(self._at_rest(expansion)[1].slopes[0, :, : expansion.outputs], posinf=0, neginf=0)
        # The floor stands for couplings that vanish at rest, and keeps the scales of a triangular matrix finite.
        coupled = abs(slopes) + _LEAST_COUPLING * self.rate
        return np.asarray(scipy.linalg.matrix_balance(coupled, permute=False, separate=True)[1][0])

    def _analyse(self, matrices: list[np.ndarray]) -> None:
        period = self.system.period
        size = self.system.states
        matrix = np.nan_to_num(np.linalg.multi_dot([*matrices[::-1], np.eye(size)]), posinf=0, neginf=0)
        time: TimeBase = Discrete(period) if math.isfinite(period) else Continuous()
        growth = time.growth(np.linalg.eigvals(matrix))
        self.is_stable = time.is_stable(matrix)
        self.rate = float(-growth.max() if self.is_stable else abs(growth).mean() or 1.0)
        self.rate = min(self.rate, 1 / period) if math.isfinite(period) else self.rate
        self.metric = np.eye(size)
        if self.is_stable:
            shift = _DECAY_SHARE * self.rate
            shifted = matrix * math.exp(shift * period) if math.isfinite(period) else matrix + shift * np.eye(size)
            metric = time.lyapunov(shifted, np.eye(size))
            metric = (metric + metric.T) / np.trace(metric) * size / 2
            if np.isfinite(metric).all() and np.linalg.eigvalsh(metric)[0] > 0:
                self.metric = metric
