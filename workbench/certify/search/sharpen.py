"""Sharpen the nearest counterexample. With many states, random rays leave it several percent too high."""

import functools

import numpy as np

from workbench.certify.candidate import Candidate
from workbench.certify.enclose.program import Program
from workbench.certify.search import rays

_STARTS = 12  # fresh local searches, beside those from the two lowest hits
_NUDGE = 1e-7  # of forward differences, near the square root of rounding
_FARTHEST = 1.5  # times a start's distance from rest. A lower point is never much farther out
_ITERATIONS = 25
_CLOSE = 2e-5  # of V, which is well within a proof's tolerance


def sharpened(candidate: Candidate, program: Program, hits: rays.Hits) -> rays.Hits:
    """The lowest of the hits and of local minima of V over the failing points. The outputs are V and its change."""
    fresh = rays.failures(candidate, program, rays.directions(candidate, 32), passes=1).lowest(count=_STARTS)
    starts = np.hstack([hits.points[:, :2], fresh.points])
    ends = np.column_stack([_local_minimum(program, start, candidate.states) for start in starts.T])
    usable = np.isfinite(ends).all(0) & ends[: candidate.states].any(0)
    return hits.lowest(rays.failures(candidate, program, np.hstack([hits.points, ends[:, usable]]), passes=7))


@np.errstate(all="ignore")
def _local_minimum(program: Program, start: np.ndarray, states: int) -> np.ndarray:
    """Minimise log V subject to change / V >= 0, in units that make the start and its slopes about 1."""
    from scipy.optimize import minimize

    is_state = np.arange(len(start)) < states
    scale = np.where(is_state, np.linalg.norm(start[:states]), 1.0)
    nudges = _NUDGE * np.hstack([np.zeros((len(start), 1)), np.eye(len(start))])

    @functools.lru_cache(1)
    def evaluate(*point: float) -> np.ndarray:
        value, change = program.at(scale[:, None] * (np.array(point)[:, None] + nudges))
        return np.array([np.log(value), change / value])

    def slopes(point: np.ndarray) -> np.ndarray:
        values = evaluate(*point)
        return np.asarray((values[:, 1:] - values[:, :1]) / _NUDGE)

    steepness = np.linalg.norm(slopes(start / scale)[1])
    found = minimize(
        lambda point: evaluate(*point)[0, 0],
        start / scale,
        jac=lambda point: slopes(point)[0],
        method="SLSQP",
        bounds=[(-_FARTHEST, _FARTHEST) if state else (-1, 1) for state in is_state],
        constraints={
            "type": "ineq",
            "fun": lambda point: evaluate(*point)[1, 0] / steepness,
            "jac": lambda point: slopes(point)[1] / steepness,
        },
        options={"maxiter": _ITERATIONS, "ftol": _CLOSE},
    )
    return np.asarray(scale * found.x)
