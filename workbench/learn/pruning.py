"""Rewrite a fitted policy without terms that only cancel each other.

The shapes of g times monomials can be nearly dependent on a small domain, as are x cos(x), x and x^3. Least squares
then gives them huge weights of opposite signs, which no enclosure survives and single precision loses digits on.
"""

from collections.abc import Iterator

import numpy as np

from workbench.learn.functions import Features, Function

_MOST_CANCELLATION = 10.0  # the terms' sizes over that of their sum, up to which a policy is left as it is
_NOVELTIES = (3e-2, 3e-3)  # a function is kept if this share of it is new. The bolder choice is offered first.
_AT_REST = 1e6  # the emphasis on keeping the gain at rest


def plainer_policies(features: Features, policy: Function, points: np.ndarray) -> Iterator[Function]:
    """Policies on fewer of the actor's functions, which imitate this one at these points and have its gain at rest."""
    plain = np.array([bool(function.is_polynomial()) for function in features.bases.actor])
    if plain.all() or not features.is_own(policy):
        return
    columns = features.psi(points) / np.linalg.norm(points, axis=1, keepdims=True)
    slopes = np.nan_to_num(features.psi.jacobian()(0 * points[0])).reshape(features.psi.size, -1).T
    order = np.argsort(~plain, kind="stable")
    groups = [order[features.owner[order] == j] for j in np.unique(features.owner)]
    terms = columns * policy.weights
    sizes = [(np.linalg.norm(terms[:, own], axis=0).sum(), np.linalg.norm(terms[:, own].sum(1))) for own in groups]
    if all(apart <= _MOST_CANCELLATION * together for apart, together in sizes):
        return
    rows = np.vstack([columns, _AT_REST * slopes])
    for novelty in _NOVELTIES:
        weights = np.zeros(features.psi.size)
        for own in groups:
            kept = own[_novel(columns[:, own], novelty)]
            norms = np.linalg.norm(columns[:, kept], axis=0)
            weights[kept] = np.linalg.lstsq(rows[:, kept] / norms, rows[:, own] @ policy.weights[own])[0] / norms
        yield features.policy(weights)


def _novel(columns: np.ndarray, novelty: float) -> np.ndarray:
    """Which columns stand out of the span of those kept before them, by this share of their length."""
    frame = np.zeros_like(columns)
    kept = np.zeros(columns.shape[1], bool)
    for k, column in enumerate(columns.T):
        spanned = frame[:, :k]
        new = column - spanned @ (column @ spanned)
        kept[k] = np.linalg.norm(new) > novelty * np.linalg.norm(column)
        if kept[k]:
            frame[:, k] = new / np.linalg.norm(new)
    return kept
