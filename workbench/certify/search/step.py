"""One step of the weights toward a larger set: a Newton step, projected onto the linearised limits at the probes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from workbench.certify.search.probes import STEEPNESS, Probes, growth
from workbench.certify.search.samples import SampledLoop
from workbench.certify.search.shape import Shape

# Required starts are kept this far inside the edge, in log(radius), so that the proved level still holds them.
CLEARANCE = 0.01


@dataclass(frozen=True)
class Limits:
    """`values + rows @ change <= 0` for a change of the weights. `owners` index the probes, or are -1."""

    values: np.ndarray
    rows: np.ndarray
    owners: np.ndarray

    def __add__(self, other: Limits) -> Limits:
        return Limits(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values())))


@dataclass(frozen=True)
class Step:
    """The moved shape, and the probes that came closest to stopping it."""

    shape: Shape
    binding: Probes


def overhang(shape: Shape, starts: np.ndarray) -> float:
    """How far the worst start lies beyond the set's edge, in log(radius). It is negative when all are inside."""
    return float(-np.log(shape.radii(starts).min(initial=np.inf)))


def advance(
    shape: Shape, loop: SampledLoop, probes: Probes, starts: np.ndarray, stride: float, barrier: float
) -> Step | None:
    """Change V by about the share `stride`: toward the starts until they are inside, and then toward more volume.

    A barrier of the given weight keeps V falling along the linearisation, a matrix inequality that no few probes
    describe. The projection is made twice, the second time to correct for the curvature of the limits.
    None if the limits cannot be met.
    """
    goal = max(overhang(shape, starts) - stride / 4, -CLEARANCE)
    slacks = _relative_slacks(shape, loop)
    axes, wanted = _newton_step(shape, slacks, stride, barrier, seek_volume=goal == -CLEARANCE)
    trial, move = shape, np.zeros(len(wanted))
    for _ in range(2):
        limits = _probe_limits(trial, loop, probes) + _start_limits(trial, starts, goal)
        rows = limits.rows @ axes
        norms = np.linalg.norm(rows, axis=1)
        usable = np.isfinite(limits.values + norms) & (norms > 0)
        rows, values = rows[usable] / norms[usable, None], limits.values[usable] / norms[usable]
        correction = _least_distance(rows, values + rows @ (wanted - move))
        if correction is None:
            return None
        nearest = np.argsort(-(values + rows @ (wanted + correction - move)))[: 6 * len(move) + 60]
        move = wanted + correction
        move /= max(1.0, -np.linalg.eigvalsh(slacks @ (axes @ move)).min() / 0.8)
        trial = replace(shape, weights=shape.weights + axes @ move)
        probes = probes[np.setdiff1d(limits.owners[usable][nearest], -1)].moved(trial)
    spectrum = np.linalg.eigvalsh(trial.form)
    return Step(trial, probes) if spectrum[0] > 1e-14 * spectrum[-1] else None


def _relative_slacks(shape: Shape, loop: SampledLoop) -> np.ndarray:
    """The derivative of Q in the weights, in coordinates where Q is the identity: (settings, n, n, weights).

    `z'Qz` is how much faster V falls along the linearisation than the margin asks, or than a rate that it does keep.
    """
    root = np.linalg.inv(np.linalg.cholesky(shape.form))
    slowest = loop.share(shape.form) * loop.decay
    rate = loop.margin * loop.decay
    rate = rate if slowest > 1.001 * rate else slowest - 0.1 * (2 * rate - slowest)

    def slack(form: np.ndarray) -> np.ndarray:
        return root @ (-loop.linear_change(form) - rate * form) @ root.T

    inverse = np.linalg.inv(np.linalg.cholesky(slack(shape.form)))
    result = np.zeros((*inverse.shape, len(shape.weights)))
    for k, (i, j) in enumerate(zip(*np.triu_indices(loop.size))):
        product = np.outer(shape.frame[:, i], shape.frame[:, j])
        result[..., k] = inverse @ slack((product + product.T) / 2) @ inverse.transpose(0, 2, 1)
    return result


def _newton_step(
    shape: Shape, slacks: np.ndarray, stride: float, barrier: float, seek_volume: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Axes for the weights in which the damped Hessian is the identity, and the unconstrained step along them."""
    edge = shape.edge(shape.rays)
    shares = np.linalg.norm(edge @ shape.frame, axis=1) ** shape.basis.size
    gain = shape.basis.size * (shares / shares.sum()) @ shape.swelling(edge)
    radii = np.resize([0.3, 0.7, 0.9, 1.0, 1.0, 1.0, 1.0], (len(edge), 1))
    damping = shape.features(edge * radii) / radii**2 * np.sqrt(shape.basis.size / (2 * stride * len(edge)))
    weight = barrier / len(slacks)
    root = np.linalg.qr(np.vstack([damping, np.sqrt(weight) * slacks.reshape(-1, len(gain))]), mode="r")
    _, singular, vectors = np.linalg.svd(root)
    axes = vectors.T / np.maximum(singular, 1e-8 * singular[0])
    return axes, (seek_volume * gain + weight * np.einsum("siik->k", slacks)) @ axes


def _probe_limits(shape: Shape, loop: SampledLoop, probes: Probes) -> Limits:
    """V falls by the margin at each probe as it moves with the edge, the edge stays in the box, and V grows outward."""
    points, owners = probes.points, np.arange(len(probes.shares))
    features, changes = shape.features(points), shape.changes(loop, points)
    values = (features @ shape.weights)[:, None]
    changes = changes[(changes @ shape.weights).argmax(0), owners] / (values * loop.decay)
    rates = changes @ shape.weights
    swelling = shape.swelling(probes.edge)
    outward = (rates - growth(shape, loop, points * (1 - 1e-5))) / 1e-5
    limits = Limits(
        rates + loop.margin, changes - features / values * rates[:, None] + swelling * outward[:, None], owners
    )
    outer = owners[probes.shares > 0.999]
    limits += Limits(np.log(loop.reach(probes.edge[outer])), swelling[outer], outer)
    if shape.basis.degree > 2:
        rows = np.vstack([features, shape.features(1.15 * probes.edge[outer])]) * (STEEPNESS - shape.basis.degrees)
        limits += Limits(rows @ shape.weights, rows, np.concatenate([owners, outer]))
    return limits


def _start_limits(shape: Shape, starts: np.ndarray, goal: float) -> Limits:
    """No start overhangs the edge by more than the goal."""
    radii = shape.radii(starts)
    return Limits(-np.log(radii) - goal, -shape.swelling(starts * radii[:, None]), np.full(len(starts), -1))


def _least_distance(rows: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The shortest d with `values + rows @ d <= 0`, by Lawson and Hanson's reduction, on the worst rows in turn."""
    from scipy.optimize import nnls

    size = rows.shape[1]
    last = np.eye(size + 1)[size]
    active, excess = np.zeros(0, int), values
    for _ in range(10):
        working = np.union1d(active, np.argsort(-excess)[: 2 * size + 20])
        matrix = np.vstack([-rows[working].T, values[working]])
        try:
            multipliers, distance = nnls(matrix, last, maxiter=20 * len(working))
        except RuntimeError:
            return None
        if distance < 1e-6:
            return None
        residual = matrix @ multipliers - last
        shortest = -residual[:size] / residual[size]
        active, excess = working[multipliers > 0], values + rows @ shortest
        if excess.max() < 1e-4:
            break
    return np.asarray(shortest)
