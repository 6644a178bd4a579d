"""Off-policy iteration on a log. Over each window, with pull = W . psi and the applied input v:

    change of V + integral of (2 pull' (v - mu) - v' G v + mu' G mu + c . z) = -integral of r(z, mu)

In continuous time G is zero. In discrete time the integral is a sum, and this is the Bellman equation of LSPI for a
Q-function that is quadratic in the input, with curvature R + G. The improved policy is (R + G)^-1 pull. The term in c
takes up whatever is left of the offsets, so that the error bars allow for them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.learn.equations import Equations
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Learner, Trial, Update
from workbench.learn.logged.estimator import Estimate, Whitener, estimate
from workbench.learn.logged.pieces import GAUSS, Piece
from workbench.learn.logged.sketch import Sketch
from workbench.learn.regression import LearningError, solve
from workbench.learn.task import Task

_NOISY_PIECES = 6  # how many pieces of a long log get simulated noise
_DRAWS = 2000
_HINT = 0.1
_LEAD_DOUBT = 0.1
_ROUNDING = 1e-11


class _Table:
    """The equations of one piece, with the right side as the last column."""

    def __init__(self, task: Task, features: Features, piece: Piece) -> None:
        self._equations, self._discrete = Equations(task, features, piece.windows()), piece.log.discrete
        self._value_columns = piece.change @ features.phi(piece.log.states)

    @cached_property
    def _offset_columns(self) -> np.ndarray:
        return np.asarray(self._equations.windows.integral @ self._equations.windows.states)

    def __call__(self, policy: Function) -> np.ndarray:
        equations, windows = self._equations, self._equations.windows
        mu = policy(windows.states)
        columns = [self._value_columns, equations.actor_columns(mu)]
        if self._discrete:
            i, j = np.triu_indices(mu.shape[1])
            columns.append(windows.integral @ (mu[:, i] * mu[:, j] - windows.inputs[:, i] * windows.inputs[:, j]))
        return np.column_stack([*columns, self._offset_columns, -equations.cost(mu)])


def _twins(piece: Piece, sketch: Sketch, rng: np.random.Generator) -> list[Piece]:
    """With fresh noise on the sensors, and then with that noise and its echo in the inputs, of either sign."""
    draw = sketch.noise * rng.standard_normal(piece.log.states.shape)
    return [piece.moved(draw), piece.moved(draw, draw @ sketch.echo), piece.moved(-draw, -draw @ sketch.echo)]


class LogEquations:
    """The whitened equations of all pieces on one basis. `p` is a rough quadratic value, used only for weighting."""

    def __init__(
        self, task: Task, features: Features, pieces: list[Piece], sketch: Sketch, p: np.ndarray, seed: int
    ) -> None:
        self._task, self._features, self.discrete = task, features, pieces[0].log.discrete
        self._b, self._pieces = sketch.b, pieces
        self._tables = [_Table(task, features, piece) for piece in pieces]
        typical = np.mean([np.mean((piece.log.states[::8] @ p) ** 2, axis=0) for piece in pieces], axis=0)
        self._whiteners = [Whitener(piece, sketch, p, typical) for piece in pieces]
        rng, sampled = np.random.default_rng(seed), range(0, len(pieces), -(-len(pieces) // _NOISY_PIECES))
        self._noisier = {k: [_Table(task, features, twin) for twin in _twins(pieces[k], sketch, rng)] for k in sampled}

    def solve(self, policy: Function) -> Estimate:
        """Noise of either sign shifts each equation's mean alike, and that shift is taken out."""
        tables = [whiten(table(policy)) for whiten, table in zip(self._whiteners, self._tables)]
        share, noises = len(self._noisier) / len(tables), []
        for k, twins in self._noisier.items():
            sensed, more, less = (self._whiteners[k](twin(policy)) - tables[k] for twin in twins)
            shift = (more + less) / 2
            tables[k] -= shift / share
            noises.append((sensed - shift) / np.sqrt(share))
        table, self._policy, self._whitened = np.vstack(tables), policy, tables
        if self.discrete and len(self._task.r) > 1:
            table = np.vstack([table, self._curvature_hints(table)])
        self.last = estimate(table, np.vstack(noises), self._labels)
        return self.last

    def _labels(self) -> list[str]:
        return [*self._features.labels(), "the rest"]

    def _curvature_hints(self, table: np.ndarray) -> np.ndarray:
        """Lightly weighted equations G = b' P b. Two binary signals have the same square, which leaves G open."""
        features, b, (i, j) = self._features, self._b, np.triu_indices(len(self._task.r))
        hessians = features.phi.hessians_at_origin()
        rows, own = np.zeros((len(i), table.shape[1])), features.size + np.arange(len(i))
        rows[:, : features.phi.size] = -((b.T @ hessians @ b)[:, i, j] * np.where(i == j, 0.5, 1)).T
        rows[range(len(i)), own] = 1
        return np.asarray(_HINT * np.linalg.norm(table[:, own], axis=0)[:, None] * rows)

    def weights(self, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the value and of R v, from solutions of shape (..., unknowns)."""
        value, pull, rest = np.split(found, [self._features.phi.size, self._features.size], axis=-1)
        if not self.discrete:
            return value, pull
        r, (i, j) = self._task.r, np.triu_indices(len(self._task.r))
        upper = np.zeros((*found.shape[:-1], *r.shape))
        upper[..., i, j] = rest[..., : len(i)]
        curvature = r + (upper + upper.swapaxes(-1, -2)) / 2
        if found.ndim == 1 and np.linalg.eigvalsh(curvature)[0] <= 0:
            raise LearningError("The learned Q-function has no least input.")
        return value, (r @ np.linalg.solve(curvature, pull.reshape(*found.shape[:-1], len(r), -1))).reshape(pull.shape)

    def _moved_by(self, **changes: Any) -> np.ndarray:
        """How far the last weights would move if the pieces were read with these changes."""
        solution, gaps = np.append(-self.last.weights, 1), [np.zeros(len(table)) for table in self._whitened]
        for k in self._noisier:
            other = _Table(self._task, self._features, replace(self._pieces[k], **changes))
            gaps[k] = self._whiteners[k](other(self._policy) - self._tables[k](self._policy)) @ solution
        moves = solve(np.vstack(self._whitened)[:, :-1], np.concatenate(gaps), self._labels).weights
        return moves * len(gaps) / len(self._noisier)

    def _systematic(self) -> list[np.ndarray]:
        """Errors that a longer log does not shrink, as the log does not show what happened between its rows.

        The midpoint rule errs by its distance from Gauss's rule, whose relative error is about the square of that.
        """
        piece = self._pieces[0]
        if self.discrete:
            return []
        if piece.shares == GAUSS:
            rough = self._moved_by(shares=(0.5,), rates=None)
            errors = [rough * min(1, 5 * np.linalg.norm(rough) / np.linalg.norm(self.last.weights))]
        else:
            errors = [self._moved_by(shares=GAUSS)]
        return [*errors, self._moved_by(lead=piece.lead - _LEAD_DOUBT)] if piece.lead else errors

    def draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights that the log makes about as likely as the last ones found, of shape (draws, weights)."""
        covariance = self.last.covariance + sum(np.outer(error, error) for error in self._systematic())
        sizes = np.sqrt(covariance.diagonal()) + 1e-300
        shape, rng = covariance / np.outer(sizes, sizes), np.random.default_rng(0)
        moves = rng.multivariate_normal(0 * sizes, shape, _DRAWS, check_valid="ignore", method="eigh")
        return self.weights(self.last.weights + np.hypot(sizes, _ROUNDING * self.last.weights) * moves)


@dataclass(frozen=True, kw_only=True, eq=False)
class FromLog(Learner):
    """One step on the equations above. It has no `name`, as a log and not the user chooses it."""

    equations: LogEquations

    @property
    def label(self) -> str:
        return "lspi" if self.equations.discrete else "off-policy"

    def step(self, trial: Trial, policy: Function) -> Update:
        fit = self.equations.solve(policy)
        value, actor = self.equations.weights(fit.weights)
        return Update(trial.features.value(value), trial.features.policy(actor), fit, trial.sites.points)
