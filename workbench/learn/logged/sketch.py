"""A rough polynomial model fitted to the log alone. It measures the noise and the offsets, and gives a stable start."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from workbench.learn.logged.pieces import Piece, Rates
from workbench.learn.regression import LearningError, solve
from workbench.numerics.monomials import Monomials

Term = tuple[int, ...]  # the entries of (z, v) that it multiplies

_MAX_DEGREE, _MAX_TERMS = 5, 250
_CLOSE = 1e-4  # a misfit that no richer model needs to explain
SIGNIFICANT = 4.0  # standard errors


@dataclass(frozen=True)
class Balance:
    """Each window's change of z, and its integrals of some functions, weighted so that their noise is alike."""

    change: np.ndarray
    integrals: np.ndarray

    @classmethod
    def of(cls, pieces: Sequence[Piece], functions: Rates) -> Balance:
        """Over all the windows of these pieces."""
        changes, integrals = [], []
        for piece in pieces:
            windows, weights = piece.windows(), piece.weights
            changes.append(weights * (piece.change @ piece.log.states))
            integrals.append(weights * (windows.integral @ functions(windows.states, windows.inputs)))
        return cls(np.vstack(changes), np.vstack(integrals))

    @property
    def residual(self) -> np.ndarray:
        """What is left of each change, where the functions are a model's rates."""
        return self.change - self.integrals


@dataclass(frozen=True, eq=False)
class Sketch:
    """z' = monomials(z, v) @ weights, or the change of z in one step. The terms begin with 1, z and v.

    Attributes:
        roots: of shape (terms, terms, states), for each state a square root of the covariance of its weights.
        misfit: for each state, the size of a window's residual, and `motion` is that of its change.
        noise: the standard deviation of each sensor's noise.
        drift: for each state, the variance that disturbances and misfit add in one step.
        echo: of shape (states, inputs), how much of each sensor's noise the running controller passed to the inputs.
    """

    terms: tuple[Term, ...]
    weights: np.ndarray
    roots: np.ndarray
    misfit: np.ndarray
    motion: np.ndarray
    noise: np.ndarray
    drift: np.ndarray
    echo: np.ndarray

    def rates(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Of shape (points, states)."""
        return np.asarray(monomials(self.terms, states, inputs) @ self.weights)

    def drawn(self, rng: np.random.Generator) -> Sketch:
        """Another sketch that the log makes about as likely."""
        return replace(self, weights=self.weights + (self.roots * rng.standard_normal(self.roots.shape[1:])).sum(1))

    @property
    def is_linear(self) -> bool:
        """Whether the log calls for no term above the first degree."""
        return len(self.terms[-1]) < 2

    @property
    def a(self) -> np.ndarray:
        """The slopes in z at the origin."""
        return self.weights[1 : 1 + len(self.noise)].T

    @property
    def b(self) -> np.ndarray:
        """The slopes in v at the origin."""
        return self.weights[1 + len(self.noise) : sum(len(term) < 2 for term in self.terms)].T


def monomials(terms: Sequence[Term], states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The terms' values, of shape (points, terms)."""
    values, variables = np.ones((len(terms), len(states))), [*states.T, *inputs.T]
    for row, term in zip(values, terms):
        for k in term:
            row *= variables[k]
    return values.T


def _terms(n: int, m: int, degree: int) -> tuple[Term, ...]:
    """Affine in the inputs."""
    return tuple(term for term in Monomials(n + m, degree).factors if len(term) < 2 or term[-2] < n)


def fit_sketch(pieces: Sequence[Piece], names: Sequence[str]) -> Sketch:
    """Raise the degree while that explains clearly more. `names` are those of the states and inputs."""
    n, m = pieces[0].log.states.shape[1], pieces[0].log.inputs.shape[1]
    best = _fit(pieces, _terms(n, m, 1), names)
    most, chosen = min(_MAX_TERMS, sum(piece.hats.shape[0] for piece in pieces) // 5), 1
    for degree in range(2, _MAX_DEGREE + 1):
        unexplained = (best.misfit > _CLOSE * best.motion) & (best.drift > 0)
        if not unexplained.any() or degree > chosen + 2 or len(terms := _terms(n, m, degree)) > most:
            break
        try:
            richer = _fit(pieces, terms, names)
        except LearningError:
            break
        if (richer.misfit < 0.8 * best.misfit)[unexplained].any():
            best, chosen = richer, degree
    return best


def fuller_sketch(pieces: Sequence[Piece], sketch: Sketch, names: Sequence[str]) -> Sketch:
    """A fit of higher degree that keeps every term, so that its errors allow for those too small to be detected."""
    n, most = len(sketch.noise), min(_MAX_TERMS, sum(piece.hats.shape[0] for piece in pieces) // 2)
    for degree in range(max(3, len(sketch.terms[-1]) + 1), 1, -1):
        if len(terms := _terms(n, len(names) - n, degree)) <= most:
            with suppress(LearningError):
                return _fit(pieces, terms, names, prune=False)
    return sketch


def _fit(pieces: Sequence[Piece], terms: tuple[Term, ...], names: Sequence[str], prune: bool = True) -> Sketch:
    balance = Balance.of(pieces, lambda states, inputs: monomials(terms, states, inputs))
    labels = np.array(["*".join(names[k] for k in term) or "a constant" for term in terms])
    optional = np.array([prune and len(term) > 1 for term in terms])
    fits = [_pruned(balance.integrals, target, optional, labels) for target in balance.change.T]
    weights, roots, misfit = (np.stack(part, axis=-1) for part in zip(*fits))
    used, unknown = weights.any(1) | ~optional, np.zeros(len(misfit))
    kept = tuple(term for term, keep in zip(terms, used) if keep)
    motion = np.sqrt(np.mean(balance.change**2, axis=0))
    return _with_noise(
        Sketch(kept, weights[used], roots[used][:, used], misfit, motion, unknown, unknown, np.zeros(0)),
        pieces,
        balance.change - balance.integrals @ weights,
    )


def _pruned(
    regressor: np.ndarray, target: np.ndarray, optional: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights, a root of their covariance and the misfit, without the optional terms that are not called for."""
    used = np.ones(len(optional), bool)
    while True:
        columns = regressor[:, used]
        found = solve(columns, target, labels[used].tolist).weights
        misfit = float(np.linalg.norm(target - columns @ found) / np.sqrt(max(len(target) - len(found), 1)))
        weights, root = np.zeros(len(used)), np.zeros((len(used), len(used)))
        weights[used], root[np.ix_(used, used)] = found, misfit * np.linalg.inv(np.linalg.qr(columns, "r"))
        errors = np.linalg.norm(root, axis=1)
        doubtful = np.flatnonzero(used & optional & (abs(weights) <= SIGNIFICANT * errors))
        if not len(doubtful):
            return weights, root, misfit
        order = np.argsort(abs(weights[doubtful]) / (errors[doubtful] + 1e-300))
        used[doubtful[order[: 1 + len(doubtful) // 4]]] = False


def _with_noise(sketch: Sketch, pieces: Sequence[Piece], left: np.ndarray) -> Sketch:
    """A step's residual is arriving n[k+1] - leaving n[k], so sensor noise makes neighbouring residuals opposed."""
    earlier, later, lengths, jumps = [], [], [], []
    for piece in pieces:
        log, middles = piece.log, replace(piece, shares=(0.5,), rates=sketch.rates).points()
        residual = np.diff(log.states, axis=0) - log.lengths[:-1, None] * sketch.rates(middles, piece.inputs())
        pairs = np.flatnonzero((log.lengths[:-2] > 0) & (log.lengths[1:-1] > 0))
        earlier.append(residual[pairs])
        later.append(residual[pairs + 1])
        jumps.append(log.inputs[pairs + 1] - log.inputs[pairs])
        lengths.append(log.lengths[pairs])
    before, after, n = np.vstack(earlier), np.vstack(later), len(sketch.noise)
    count = max(len(before), 1)
    drift, sizes = sketch.a * np.concatenate(lengths).sum() / count, (before**2).sum(0) / count + 1e-300
    leaving, arriving = (np.eye(n) + sign * drift / 2 + drift @ drift / 12 for sign in (1, -1))
    if pieces[0].log.discrete:
        leaving, arriving = np.eye(n) + drift, np.eye(n)
    scale = np.sqrt(np.outer(sizes, sizes) + 1e-300)
    patterns = np.einsum("ik,jk,k->ijk", leaving, arriving, sizes) / scale[..., None]
    variance = sizes * np.linalg.lstsq(patterns.reshape(-1, n), -(after.T @ before / count / scale).ravel())[0]
    noise = np.sqrt(np.clip(variance, 0, sizes))
    heard = (variance > 0.1 * sizes) & (not pieces[0].log.discrete)
    echo = -(after.T @ np.vstack(jumps)) / count * (heard / (noise**2 + 1e-300))[:, None]
    expected = noise_level(pieces, sketch.rates, noise)
    width = np.mean(np.concatenate([piece.hats.power(2).sum(1) * piece.weights[:, 0] ** 2 for piece in pieces]))
    if width > 1:
        # Filtered or quantised noise hides from single steps. Windows show it: neighbours then correlate by -1/2, and
        # by 1/4 under a disturbance. It counts as the white noise that would do the same to them.
        opposed = (sketch.misfit**2 - 4 * np.mean(left[1:] * left[:-1], axis=0)) / 3
        hidden = np.minimum(opposed, sketch.misfit**2) - expected**2
        hidden *= hidden > 5 * sketch.misfit**2 / np.sqrt(len(left))
        noise, expected = np.sqrt(noise**2 + hidden), np.sqrt(expected**2 + hidden)
    return replace(
        sketch,
        noise=noise,
        echo=echo * (np.clip(variance, 0, sizes) / (noise**2 + 1e-300))[:, None],
        drift=np.maximum(sketch.misfit**2 - (1.15 * expected) ** 2, 0) / width,
    )


def noise_level(pieces: Sequence[Piece], rates: Rates, noise: np.ndarray) -> np.ndarray:
    """The size of the window residual that this much sensor noise alone would leave to a true model."""
    rng = np.random.default_rng(0)
    added = (
        Balance.of(
            [piece.moved(noise * rng.standard_normal(piece.log.states.shape)) for piece in pieces], rates
        ).residual
        - Balance.of(pieces, rates).residual
    )
    return np.asarray(np.sqrt(np.mean(added**2, axis=0)))
