"""A system made ready to step: each stage expanded, with the time scale and the metrics of its linearisation."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
import scipy.linalg

from workbench.certify.flow.basis import basis_of
from workbench.certify.flow.expansion import Expansion, Linearisation
from workbench.certify.flow.steps import Ready
from workbench.certify.flow.system import Stage, System
from workbench.model.time_base import time_base
from workbench.numerics.boxes import corners

_LAP = 1.5  # time constants between two looks at whether a set has returned into itself
# Of a set's zonotope. With half as many, a 12-state proof takes twice the pieces, and twice as many save none.
_COLUMNS_A_STATE = 16
_MOST_COLUMNS = 400
_CORNERS = 16  # of the ranges, at which the slowest mode is looked for
_SLOWEST = 1e-3  # of the rate at the declared values: a corner that is slower still is left to fail
_BAND = 0.05  # of the domain
_CREEP = 2.0  # a loop that decays this many times as fast over that band only creeps at rest
_LEAST_COUPLING = 0.1  # of the slowest mode's rate


class Stepper:
    """For sets with a share for each state in `varying`, and then one for each constant with a range.

    Attributes:
        is_stable: whether the linearisation at rest is. If not, `rate` and the metrics only stand in.
        rate: how fast its slowest mode decays, in 1/s, or one over the `duration` of a tube if that is more.
        lap: a time in which every mode shrinks markedly.
        matrices: each stage's linearisation at rest: its map or, for a flow that never ends, its rates.
        metric: P at the start of a cycle.
        ball: its inverse, the ellipsoid of z' P z <= 1, which the linearisation maps into itself.
        columns: how many generators each set keeps.
        watched_slopes, watched_values: the watched quantities as affine functions of the variables.
    """

    def __init__(self, system: System, varying: np.ndarray, duration: float = math.inf) -> None:
        self.system = system
        self.varying = varying
        self.basis = basis_of(len(varying) + len(system.nominal))
        self._time = time_base(system.period if math.isfinite(system.period) else None)
        expansions = [self._expand(stage) for stage in system.cycle]
        ones = np.ones(len(system.nominal))
        points = np.zeros((1 + min(2 ** len(ones), _CORNERS), len(system.graph.variables)))
        points[:, system.states : system.states + len(ones)] = [system.nominal, *corners(-ones, ones, _CORNERS)]
        linear, self.matrices, cycles = self._linearised(expansions, points, 0.0)
        self.is_stable = self._time.is_stable(cycles[0])
        if system.start and self.is_stable:
            # Firmware ends in a band. If that is wider than steep friction, the slow creep at rest plays no part.
            _, moving, moving_cycles = self._linearised(expansions, points, _BAND)
            if self._time.is_stable(moving_cycles[0]) and self._decay(moving_cycles) > _CREEP * self._decay(cycles):
                self.matrices = moving
                cycles = moving_cycles

        self.rate = max(self._decay(cycles), 1 / duration)
        self.lap = _LAP / self.rate
        self.metric = self._lyapunov(cycles[0])
        inverse = np.linalg.inv(self.metric)
        self.ball = (inverse + inverse.T) / 2
        metrics = [self.metric]
        for matrix in self.matrices[:0:-1]:
            # The floor keeps a weight on states that the rest of the cycle overwrites.
            metrics.insert(0, matrix.T @ metrics[0] @ matrix + 1e-6 * np.diag(np.diag(self.metric)))
        self.cycle = [Ready(*parts) for parts in zip(system.cycle, expansions, metrics, map(self._balance, linear))]
        self.start = system.start and Ready(system.start, self._expand(system.start), self.metric, np.ones(0))
        has_errors = any(len(expansion.left) for expansion in expansions)
        self.columns = min(_COLUMNS_A_STATE * system.states, _MOST_COLUMNS) if has_errors else 1
        self.watched_slopes = linear[0].form_slopes[0, expansions[0].watched]
        self.watched_values = linear[0].form_values[0, expansions[0].watched] - self.watched_slopes @ points[0]

    def _expand(self, stage: Stage) -> Expansion:
        return Expansion(self.system.graph, stage.outputs, self.system.watched, self.basis.shares)

    def _linearised(
        self, expansions: list[Expansion], points: np.ndarray, band: float
    ) -> tuple[list[Linearisation], list[np.ndarray], np.ndarray]:
        """Each stage at the points, its matrix at the first, and the cycle's at each. Flows are fitted over a band."""
        stages = self.system.cycle
        linear = [self._at(expansion, points, band * stage.is_flow) for stage, expansion in zip(stages, expansions)]
        matrices = [self._matrices(stage, at_rest) for stage, at_rest in zip(stages, linear)]
        cycles = np.nan_to_num(reduce(np.matmul, matrices[::-1]), posinf=0, neginf=0)
        return linear, [each[0] for each in matrices], cycles

    def _at(self, expansion: Expansion, points: np.ndarray, band: float) -> Linearisation:
        spreads = np.zeros((*points.shape, expansion.variables + self.basis.shares + 1))
        moving = np.arange(expansion.outputs)
        spreads[:, moving, moving] = band**2
        linear = expansion.linearise(points, spreads)
        return linear._replace(slopes=np.nan_to_num(linear.slopes, posinf=0, neginf=0))

    def _matrices(self, stage: Stage, linear: Linearisation) -> np.ndarray:
        states = self.system.states
        count, outputs, _ = linear.slopes.shape
        matrices = np.zeros((count, states, states))
        matrices[:, :outputs] = linear.slopes[..., :states]
        if stage.is_flow and math.isfinite(stage.duration):
            return np.nan_to_num(scipy.linalg.expm(matrices * stage.duration), posinf=0, neginf=0)
        return matrices

    def _decay(self, cycles: np.ndarray) -> float:
        """The slowest rate over the corners that are stable, and at most one e-fold a cycle."""
        growth = self._time.growth(np.linalg.eigvals(cycles))
        rates = -growth.max(1)
        decay = rates[rates >= _SLOWEST * rates[0]].min() if self.is_stable else np.median(abs(growth[0])) or 1.0
        return self._time.capped(decay)

    def _lyapunov(self, matrix: np.ndarray) -> np.ndarray:
        """P of the Lyapunov equation with Q = I, scaled to a mean eigenvalue of 1, or else the identity."""
        identity = np.eye(len(matrix))
        if not self.is_stable:
            return identity
        metric = self._time.lyapunov(matrix, identity)
        metric = (metric + metric.T) / (2 * np.trace(metric)) * len(metric)
        return metric if np.isfinite(metric).all() and np.linalg.eigvalsh(metric)[0] > 0 else identity

    def _balance(self, linear: Linearisation) -> np.ndarray:
        # The floor stands for couplings that vanish at rest, and keeps the scales of a triangular matrix finite.
        coupled = abs(linear.slopes[0, :, : linear.slopes.shape[1]]) + _LEAST_COUPLING * self.rate
        return np.asarray(scipy.linalg.matrix_balance(coupled, permute=False, separate=True)[1][0])
