"""The end of a proof: a set that returns into itself.

The loop does not change with time. So if the set at the end of some cycles lies in the set at their start, for each
value of the constants, then every later state repeats one that was bounded in between. To make that happen, a set that
has nearly stopped changing forgets where it started, and is widened a little. It is then the anchor.
"""

import numpy as np

from workbench.certify.flow.pieces import Pieces
from workbench.certify.flow.sets import SLACK, Errors, around, diagonal, length, summed
from workbench.certify.flow.stepper import Stepper

_SHRINKS = 0.999  # returning strictly inside also shows that a homogeneous system decays
_WIDENING = 1.08  # of the errors, so that a set that is still growing towards its limit stays inside
_LEAST_BALL = 0.003  # of the errors' size: it gives the anchor some width in every direction
_BAND_GROWTH = 1.2  # what the anchor may cost in accuracy, where disturbances or ranges leave a band
_TARGET_SHARE = 0.7  # of the target accuracy, which leaves room for the anchor's bounds to swing out
_PATIENCE = 3  # laps to wait for a return, before anchoring afresh


def end_lap(stepper: Stepper, pieces: Pieces, index: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Which of the pieces at `index` have returned. Those of the others that are ready become anchors.

    `required` is how small each watched quantity must get.
    """
    basis = stepper.basis
    metric = stepper.metric
    states = stepper.system.states
    terms = pieces.terms[index]
    errors = pieces.sets(basis, index).errors.merged()
    drift = _enclosing(stepper, terms[:, :states], pieces.lap_terms[index, :states] * _lasting(stepper))
    anchored = pieces.anchored[index]
    returned = (anchored >= 0) & _holds(_SHRINKS * pieces.lap_errors[index], summed(errors, drift, metric))

    lasting = terms * _lasting(stepper)
    size = length(errors, metric)
    change = length(drift, metric) + abs(size - length(pieces.lap_errors[index], metric))
    ball = stepper.ball * ((change + _LEAST_BALL * size) ** 2)[:, None, None]
    forgotten = summed(errors, _enclosing(stepper, terms[:, :states], lasting[:, :states]), metric)
    anchors = _widened(summed(forgotten, ball, metric), forgotten)

    def reach(terms: np.ndarray, errors: np.ndarray) -> np.ndarray:
        watched = stepper.watched_slopes @ terms
        watched[..., 0] += stepper.watched_values
        return basis.magnitude(watched) + Errors(errors[..., :0], errors).support(stepper.watched_slopes[:, :states])

    now = reach(terms, errors)
    band = np.where(now < required, np.minimum(_BAND_GROWTH * now, (now + required) / 2), _BAND_GROWTH * now)
    is_ready = (reach(lasting, anchors) <= np.maximum(_TARGET_SHARE * pieces.target[index], band)).all(1)
    is_ready |= change <= _LEAST_BALL * size
    is_ready &= np.isfinite(anchors).all((1, 2))

    waits = (anchored >= 0) & (anchored < _PATIENCE)
    anchoring = is_ready & ~waits & ~returned
    fresh = index[anchoring]
    pieces.terms[fresh] = lasting[anchoring]
    pieces.generators[fresh] = 0.0
    pieces.ellipsoids[fresh] = anchors[anchoring]
    pieces.tail_low[fresh] = np.inf
    pieces.tail_high[fresh] = -np.inf
    pieces.anchored[index] = np.where(waits, anchored + 1, np.where(anchoring, 0, -1))
    renewed = index[~waits]
    pieces.lap_terms[renewed] = pieces.terms[renewed]
    pieces.lap_errors[renewed] = np.where(anchoring[:, None, None], anchors, errors)[~waits]
    pieces.lap_end[index] = pieces.time[index] + stepper.lap
    return np.asarray(returned)


def _lasting(stepper: Stepper) -> np.ndarray:
    """Which monomials are free of the shares of the start."""
    return np.asarray(~stepper.basis.exponents[:, : len(stepper.varying)].any(1))


def _enclosing(stepper: Stepper, terms: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Ellipsoids that hold the differences of two polynomials."""
    basis = stepper.basis
    difference = terms - others
    generators = difference * basis.spread
    generators[..., 0] = difference @ basis.mean
    return around(generators, SLACK * (abs(terms) + abs(others)).sum(2), stepper.metric)


def _widened(anchors: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """The anchors widened, or NaN where they are not shown to hold the sets, as the ball is not exactly definite."""
    widened = anchors * _WIDENING**2
    diagonal(widened)[...] *= 1 + 1e-8
    return np.where(_holds(widened, sets)[:, None, None], widened, np.nan)


def _holds(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Whether outer - inner is positive definite. Scaled to entries of at most 1, its eigenvalues err by far less."""
    scale = 1 / np.sqrt(np.maximum(diagonal(outer), diagonal(inner)))
    gap = (outer - inner) * scale[:, :, None] * scale[:, None]
    is_finite = np.isfinite(gap).all((1, 2))
    least = np.linalg.eigvalsh(np.where(is_finite[:, None, None], gap, 0.0))[:, 0]
    return np.asarray(least > SLACK * gap.shape[1])
