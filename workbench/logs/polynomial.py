"""A polynomial model fitted to the log alone, by the error of its equation under each window."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from workbench.logs.noise import Noise, measure_noise
from workbench.logs.windows import Balance, Segment, count_windows
from workbench.numerics.monomials import monomials

Term = tuple[int, ...]  # the entries of (z, v) that it multiplies

SIGNIFICANT = 4.0  # standard errors: among hundreds of terms, fewer would often be passed by chance
WINDOWS_PER_TERM = 5
_MOST_DEGREE = 5
_MOST_TERMS = 250
_CLOSE = 1e-4  # a share of the motion that no richer model needs to explain
_CLEARLY_LESS = 0.8  # of the misfit, which a richer model must get below
_MOST_CONDITION = 1e12


@dataclass(frozen=True, eq=False)
class PolynomialModel:
    """z' = term_values(z, v) @ weights, or the change of z in one step. The terms begin with 1, z and v.

    Attributes:
        roots: of shape (terms, terms, states), for each state a square root of the covariance of its weights.
        misfit: for each state, the size of a window's residual, and `motion` is that of its change.
    """

    terms: tuple[Term, ...]
    weights: np.ndarray
    roots: np.ndarray
    misfit: np.ndarray
    motion: np.ndarray
    noise: Noise

    def rates(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Of shape (points, states)."""
        return _rates(self.terms, self.weights, states, inputs)

    def drawn(self, rng: np.random.Generator) -> PolynomialModel:
        """Another model that the log makes about as likely."""
        return replace(self, weights=self.weights + (self.roots * rng.standard_normal(self.roots.shape[1:])).sum(1))

    @property
    def is_linear(self) -> bool:
        """Whether the log calls for no term above the first degree."""
        return len(self.terms[-1]) < 2

    @property
    def a(self) -> np.ndarray:
        """The slopes in z at the origin."""
        return self.weights[1 : 1 + len(self.misfit)].T

    @property
    def b(self) -> np.ndarray:
        """The slopes in v at the origin."""
        return self.weights[1 + len(self.misfit) : sum(len(term) < 2 for term in self.terms)].T

    @property
    def unexplained(self) -> np.ndarray:
        """The share of each state's motion that neither the model nor sensor noise accounts for."""
        return np.asarray(np.sqrt(np.maximum(self.misfit**2 - self.noise.misfit**2, 0)) / (self.motion + 1e-300))


def term_values(terms: Sequence[Term], states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Of shape (points, terms)."""
    values = np.ones((len(terms), len(states)))
    variables = [*states.T, *inputs.T]
    for row, term in zip(values, terms):
        for k in term:
            row *= variables[k]
    return values.T


def _rates(terms: Sequence[Term], weights: np.ndarray, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return np.asarray(term_values(terms, states, inputs) @ weights)


def affine_terms(segment: Segment, degree: int) -> tuple[Term, ...]:
    """The monomials up to a degree that are affine in the inputs."""
    n = segment.log.states.shape[1]
    every = monomials(n + segment.log.inputs.shape[1], degree).factors
    return tuple(term for term in every if len(term) < 2 or term[-2] < n)


def fit_polynomial(segments: Sequence[Segment]) -> PolynomialModel:
    """Raise the degree while that explains clearly more. It raises LinAlgError if even a linear model is left open."""
    best = _fit(segments, affine_terms(segments[0], 1))
    most = min(_MOST_TERMS, count_windows(segments) // WINDOWS_PER_TERM)
    chosen = 1
    for degree in range(2, _MOST_DEGREE + 1):
        lacking = (best.misfit > _CLOSE * best.motion) & (best.noise.disturbance > 0)
        # Two degrees on, an odd or an even function has had its next term.
        if not lacking.any() or degree > chosen + 2 or len(terms := affine_terms(segments[0], degree)) > most:
            break
        try:
            richer = _fit(segments, terms)
        except np.linalg.LinAlgError:
            break
        if (richer.misfit < _CLEARLY_LESS * best.misfit)[lacking].any():
            best = richer
            chosen = degree
    return best


def unpruned_polynomial(segments: Sequence[Segment], model: PolynomialModel) -> PolynomialModel:
    """A fit of higher degree that keeps every term, so that its errors allow for those too small to be detected."""
    most = min(_MOST_TERMS, count_windows(segments) // 2)
    for degree in range(max(3, len(model.terms[-1]) + 1), 1, -1):
        if len(terms := affine_terms(segments[0], degree)) <= most:
            with suppress(np.linalg.LinAlgError):
                return _fit(segments, terms, model)
    return model


def _fit(
    segments: Sequence[Segment], terms: tuple[Term, ...], pruned: PolynomialModel | None = None
) -> PolynomialModel:
    """With the `pruned` model, no term is dropped, and those that it lacks are only held to a plausible size."""
    balance = Balance.of(segments, partial(term_values, terms))
    optional = np.array([pruned is None and len(term) > 1 for term in terms])
    sizes = np.linalg.norm(balance.integrals, axis=0) + 1e-300
    triangle = np.linalg.qr(np.hstack([balance.integrals / sizes, balance.change]), "r")
    regressor, targets = np.hsplit(triangle, [len(terms)])
    if len(triangle) < len(terms) or not np.linalg.cond(regressor) < _MOST_CONDITION:
        raise np.linalg.LinAlgError("The log leaves some weights open.")
    systems = [(regressor, target) for target in targets.T]
    if pruned:
        pulls = _pulls(segments, terms, sizes, pruned)
        systems = [
            (np.vstack([regressor, np.diag(pull)]), np.append(target, 0 * pull))
            for target, pull in zip(targets.T, pulls)
        ]
    fits = [_pruned(*system, optional, len(balance.change)) for system in systems]
    weights, roots, misfit = (np.stack(part, axis=-1) for part in zip(*fits))
    weights /= sizes[:, None]
    roots /= sizes[:, None, None]
    used = weights.any(1) | ~optional
    kept = tuple(term for term, keep in zip(terms, used) if keep)
    residuals = balance.change - balance.integrals @ weights
    slopes = weights[1 : 1 + len(misfit)].T
    noise = measure_noise(segments, partial(_rates, kept, weights[used]), slopes, residuals, misfit)
    motion = np.sqrt(np.mean(balance.change**2, axis=0))
    return PolynomialModel(kept, weights[used], roots[used][:, used], misfit, motion, noise)


def _pulls(
    segments: Sequence[Segment], terms: tuple[Term, ...], sizes: np.ndarray, pruned: PolynomialModel
) -> np.ndarray:
    """By state, the ridge on each scaled term that `pruned` lacks.

    At the domain's edge such a term is taken to be about as large as the largest linear one. Where the log lies, it is
    then smaller by the log's reach for each degree above the first. Without this a log near rest, which cannot tell
    a cubic from a line, would leave even the slopes open.
    """
    reach = min(max(np.quantile(abs(segment.log.states), 0.99, axis=0).max() for segment in segments), 1)
    linear = np.hstack([pruned.a, pruned.b])
    largest = abs(linear * sizes[1 : 1 + linear.shape[1]]).max(1)
    shares = np.array([np.inf if term in pruned.terms else reach ** (len(term) - 1) for term in terms])
    return np.asarray(pruned.misfit[:, None] / (np.outer(largest + 1e-300, shares)))


def _pruned(
    regressor: np.ndarray, target: np.ndarray, optional: np.ndarray, windows: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights, a root of their covariance and the misfit, without the optional terms that are not called for."""
    used = np.ones(len(optional), bool)
    while True:
        frame, triangle = np.linalg.qr(regressor[:, used])
        inverse = np.linalg.inv(triangle)
        weights = np.zeros(len(used))
        weights[used] = inverse @ (frame.T @ target)
        misfit = float(np.linalg.norm(target - regressor @ weights) / np.sqrt(max(windows - used.sum(), 1)))
        root = np.zeros((len(used), len(used)))
        root[np.ix_(used, used)] = misfit * inverse
        significance = abs(weights) / (np.linalg.norm(root, axis=1) + 1e-300)
        doubtful = np.flatnonzero(used & optional & (significance <= SIGNIFICANT))
        if not len(doubtful):
            return weights, root, misfit
        # Only the weakest go at once, since of two terms that stand in for each other one may be needed.
        used[doubtful[np.argsort(significance[doubtful])[: 1 + len(doubtful) // 4]]] = False
