"""One step of the weights toward a larger set: a Newton step, projected onto the linearised limits at the probes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from workbench.certify.search.field import VectorField
from workbench.certify.search.probes import ON_EDGE, STEEPNESS, Probes, growth
from workbench.certify.search.shape import Shape

# Required starts are kept this far inside the edge, in log(radius), so that the proved level still holds them.
CLEARANCE = 0.01

_PULL = 1 / 4  # of the stride, by which one step must bring the worst start nearer
# The limits nearest to binding are kept for the next round: so many for each weight, and so many more.
_BINDING_A_WEIGHT = 6
_BINDING_MORE = 60
_TO_THE_BARRIER = 0.8  # the share of the way that one step may go, as in an interior-point method
_DAMPED_RADII = [0.3, 0.7, 0.9, 1.0, 1.0, 1.0, 1.0]  # where a change of V is penalised: mostly on the edge
_PAST_THE_EDGE = 1.15  # V must go on rising this far out, or the next step would open the set
_NUDGE = 1e-5  # of a backward difference along a ray
_EXCHANGES = 10  # rounds of adding the most violated rows to a projection,
_VIOLATION = 1e-4  # until none is violated by more than this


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
    shape: Shape, field: VectorField, probes: Probes, starts: np.ndarray, stride: float, barrier: float
) -> Step | None:
    """Change V by about the share `stride`: toward the starts until they are inside, and then toward more volume.

    A barrier of the given weight keeps V falling along the linearisation, a matrix inequality that no few probes
    describe. The projection is made twice, the second time to correct for the curvature of the limits.
    None if the limits cannot be met.
    """
    goal = max(overhang(shape, starts) - _PULL * stride, -CLEARANCE)
    slacks = _relative_slacks(shape, field)
    axes, wanted = _newton_step(shape, slacks, stride, barrier, seek_volume=goal == -CLEARANCE)
    trial = shape
    move = np.zeros(len(wanted))
    for _ in range(2):
        limits = _probe_limits(trial, field, probes) + _start_limits(trial, starts, goal)
        rows = limits.rows @ axes
        norms = np.linalg.norm(rows, axis=1)
        usable = np.isfinite(limits.values + norms) & (norms > 0)
        rows = rows[usable] / norms[usable, None]
        values = limits.values[usable] / norms[usable]
        correction = _least_distance(rows, values + rows @ (wanted - move))
        if correction is None or not usable[limits.owners >= 0].any():
            return None
        owners = limits.owners[usable][np.argsort(-(values + rows @ (wanted + correction - move)))]
        binding = np.unique(owners[owners >= 0][: _BINDING_A_WEIGHT * len(move) + _BINDING_MORE])
        move = wanted + correction
        move /= max(1.0, -np.linalg.eigvalsh(slacks @ (axes @ move)).min() / _TO_THE_BARRIER)
        trial = replace(shape, weights=shape.weights + axes @ move)
        probes = probes[binding].moved(trial)
    spectrum = np.linalg.eigvalsh(trial.form)
    return Step(trial, probes) if spectrum[0] > 1e-14 * spectrum[-1] else None


def _relative_slacks(shape: Shape, field: VectorField) -> np.ndarray:
    """The derivative of Q in the weights, in coordinates where Q is the identity: (settings, n, n, weights).

    `z'Qz` is how much faster V falls along the linearisation than the margin asks, or than a rate that it does keep.
    """
    root = np.linalg.inv(np.linalg.cholesky(shape.form))
    slowest = field.share(shape.form) * field.decay
    rate = field.margin * field.decay
    if slowest <= 1.001 * rate:  # the barrier needs a strictly feasible point, so it starts just below this one
        rate = slowest - 0.1 * (2 * rate - slowest)

    def slack(form: np.ndarray) -> np.ndarray:
        return root @ (-field.linear_change(form) - rate * form) @ root.T

    inverse = np.linalg.inv(np.linalg.cholesky(slack(shape.form)))
    result = np.zeros((*inverse.shape, len(shape.weights)))
    for k, (i, j) in enumerate(zip(*np.triu_indices(field.size))):
        product = np.outer(shape.frame[:, i], shape.frame[:, j])
        result[..., k] = inverse @ slack((product + product.T) / 2) @ inverse.mT
    return result


def _newton_step(
    shape: Shape, slacks: np.ndarray, stride: float, barrier: float, seek_volume: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Axes for the weights in which the damped Hessian is the identity, and the unconstrained step along them."""
    edge = shape.edge(shape.rays)
    shares = np.linalg.norm(edge @ shape.frame, axis=1) ** shape.basis.size
    gain = shape.basis.size * (shares / shares.sum()) @ shape.swelling(edge)
    radii = np.resize(_DAMPED_RADII, (len(edge), 1))
    damping = shape.features(edge * radii) / radii**2 * np.sqrt(shape.basis.size / (2 * stride * len(edge)))
    weight = barrier / len(slacks)
    root = np.linalg.qr(np.vstack([damping, np.sqrt(weight) * slacks.reshape(-1, len(gain))]), mode="r")
    _, singular, vectors = np.linalg.svd(root)
    axes = vectors.T / np.maximum(singular, 1e-8 * singular[0])
    return axes, (seek_volume * gain + weight * np.einsum("siik->k", slacks)) @ axes


def _probe_limits(shape: Shape, field: VectorField, probes: Probes) -> Limits:
    """V falls by the margin at each probe as it moves with the edge, the edge stays in the box, and V grows outward."""
    points = probes.points
    owners = np.arange(len(points))
    features = shape.features(points)
    changes = shape.changes(field, points)
    values = (features @ shape.weights)[:, None]
    changes = changes[(changes @ shape.weights).argmax(0), owners] / (values * field.decay)
    rates = changes @ shape.weights
    swelling = shape.swelling(probes.edge)
    outward = (rates - growth(shape, field, points * (1 - _NUDGE))) / _NUDGE
    # The quotient rule for V'/V at a fixed point, and then what the probe's own motion adds.
    slopes = changes - features / values * rates[:, None] + swelling * outward[:, None]
    limits = Limits(rates + field.margin, slopes, owners)
    outer = owners[probes.shares > ON_EDGE]
    limits += Limits(np.log(field.reach(probes.edge[outer])), swelling[outer], outer)
    if shape.basis.degree > 2:
        beyond = shape.features(_PAST_THE_EDGE * probes.edge[outer])
        rows = np.vstack([features, beyond]) * (STEEPNESS - shape.basis.degrees)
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
    active = np.zeros(0, int)
    excess = values
    for _ in range(_EXCHANGES):
        working = np.union1d(active, np.argsort(-excess)[: 2 * size + 20])
        matrix = np.vstack([-rows[working].T, values[working]])
        try:
            multipliers, distance = nnls(matrix, last, maxiter=20 * len(working))
        except RuntimeError:
            return None
        if distance < 1e-6:  # by Farkas's lemma the limits then contradict each other
            return None
        residual = matrix @ multipliers - last
        shortest = -residual[:size] / residual[size]
        active = working[multipliers > 0]
        excess = values + rows @ shortest
        if excess.max() < _VIOLATION:
            break
    return np.asarray(shortest)
