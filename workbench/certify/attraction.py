"""Put a proved level in the user's terms, with the nearest counterexample and the reason for any gap."""

import numpy as np
import sympy as sp

from workbench.certify.budget import OUT_OF_WORK
from workbench.certify.candidate import Candidate
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node
from workbench.certify.levels import Level, is_tight
from workbench.certify.results import Region
from workbench.certify.search import rays

_BEYOND = 1.001  # a hit is on the very border of failing, so a point this much farther out is easier to confirm


def region_of(candidate: Candidate, lyapunov: sp.Expr, change: Node, found: Level, tolerance: float) -> Region:
    """`lyapunov` is the candidate as an inner expression, and `change` is what was proved negative."""
    dynamics = candidate.dynamics
    upper, point = _counterexample(candidate, change, found.hits)
    example = dict(zip(dynamics.plant.states, map(float, candidate.state(point))))
    tight = is_tight(found.level, upper, tolerance)
    return Region(
        dynamics.plant.present(lyapunov),
        found.level,
        upper,
        example | dynamics.parameters(point[candidate.states :]),
        reason="" if tight else _reason(candidate, found),
        loop=dynamics.loop,
        # A linear loop scales, so if every start near rest converges then every start does.
        converges_everywhere=found.level > 0 and dynamics.is_linear,
        budget_ended=not (tight or found.finished),
    )


def _counterexample(candidate: Candidate, change: Node, hits: rays.Hits) -> tuple[float, np.ndarray]:
    """The lowest point that provably fails or is outside the domain, with a bound on V all the way to it."""
    program = candidate.program(change)
    sharper = rays.failures(candidate, program, hits.points, passes=7).points
    beyond = candidate.along(hits.points, np.full((1, 1), _BEYOND))[:, 0]
    edges = rays.to_edge(candidate, np.hstack([hits.points, rays.directions(candidate, 0)]))
    points = np.hstack([sharper, hits.points, beyond, edges])
    rise = program.over(Boxes(points, 0 * points, 2))[1]
    sure = np.flatnonzero((rise.range.low >= 0) | rays.is_outside(candidate, points))
    ridges = np.fmax.reduce(candidate.height.at(candidate.along(points, np.linspace(0, 1, 33)[:, None]))[0])
    best = points[:, sure[ridges[sure].argmin()]]
    return max(candidate.ridge_above(best), 0.0), best


def _reason(candidate: Candidate, found: Level) -> str:
    dynamics = candidate.dynamics
    if found.core.radius:
        if not found.finished:
            return OUT_OF_WORK
        return "Just above this level the proof fails, though no counterexample there could be confirmed."
    if not candidate.curvature:
        return "The function is not positive definite at the equilibrium: its second derivative there must be."
    if not dynamics.loop.time.is_stable(dynamics.matrix):
        return "The linearised loop is not exponentially stable, which this proof needs."
    if dynamics.may_jump:
        return "The function could not be shown to decrease near the equilibrium, where the dynamics may jump."
    within = " for every parameter value" if dynamics.ranges else ""
    return f"The function could not be shown to decrease{within} in all directions near the equilibrium. Try another."
