"""The region of attraction by interval methods: state the conditions, prove a level, and explain the outcome."""

from dataclasses import replace

import numpy as np
import sympy as sp

from workbench.certify import rays
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.landscape import Landscape
from workbench.certify.levels import Level
from workbench.certify.loop import Loop, may_jump
from workbench.certify.results import Region
from workbench.model.cost import without_tangent
from workbench.model.names import listing


class Unprovable(Exception):
    """No proof can be attempted. The message says why, in plain words."""


def region_of(landscape: Landscape, lyapunov: sp.Expr, change: Node, found: Level, tolerance: float) -> Region:
    """Put a proved level in the user's terms, with the nearest counterexample and the reason for any gap."""
    loop, plant = landscape.loop, landscape.loop.plant
    upper, point = _counterexample(landscape, change, found.hits)
    example = dict(zip(plant.states, map(float, landscape.state(point)))) | loop.parameters(point[landscape.states :])
    region = Region(plant.present(lyapunov), found.level, upper, example)
    return region if found.level >= (1 - 10 * tolerance) * upper else replace(region, reason=_reason(landscape, found))


def survey(loop: Loop, function: sp.Expr, resting: bool = True) -> tuple[sp.Expr, Landscape]:
    """Check what every proof needs of a loop and a function, and rid the function of rounding at the equilibrium.

    A claim that needs no `resting` state also allows parameters that move the equilibrium.
    """
    if resting and (moving := loop.moving_parameters):
        raise Unprovable(
            f"Changing {listing(moving)} moves the equilibrium, so the loop cannot come to rest at one point for the "
            "whole range. Remove that range, or add integral action and measure each state from its own resting value."
        )
    node = loop.read(function)
    if may_jump([node]):
        raise Unprovable("The function holds sign or Piecewise, so it may jump. Write it with Abs, Min or Max.")
    if node.polynomial is None or any(sum(powers) < 2 for powers in node.polynomial):
        function, node = _levelled(loop, function, node)
    landscape = Landscape(loop, node)
    if loop.plant.dt and not landscape.quadratic and may_jump(loop.rates):
        raise Unprovable("The step may be discontinuous, so it could jump to another piece. Use a quadratic function.")
    return function, landscape


def _stable(loop: Loop) -> bool:
    slopes = loop.jacobian(loop.rates)
    poles = np.linalg.eigvals(np.nan_to_num(slopes))
    growth = abs(poles) - 1 if loop.plant.dt else poles.real
    return bool(growth.max() < -1e-11 * max(abs(poles).max(), 1) and np.isfinite(slopes).all())


def _levelled(loop: Loop, function: sp.Expr, node: Node) -> tuple[sp.Expr, Node]:
    levelled = without_tangent(loop.plant, function)
    if levelled == function:
        return function, node
    if levelled.has(sp.nan, sp.zoo):
        raise Unprovable("The function has no finite value and slope at the equilibrium.")
    flat, corners = loop.read(levelled), np.hstack([np.eye(loop.algebra.variables), -np.eye(loop.algebra.variables)])
    before, after = Program(Frame(loop.algebra), [node, flat]).at(corners / 2)
    if not np.nanmax(abs(before - after)) <= 1e-9 * np.nanmax(abs(after)):
        raise Unprovable("The function is not zero and least at the equilibrium. Subtract its value and slope there.")
    return levelled, flat


def _counterexample(landscape: Landscape, change: Node, hits: rays.Hits) -> tuple[float, np.ndarray]:
    """The lowest point that provably fails or is outside the domain, with a bound on V all the way to it."""
    edges = rays.to_edge(landscape, np.hstack([hits.points, rays.directions(landscape, 0)]))
    program = Program(landscape.frame, [landscape.function, change])
    sharper = rays.failures(landscape, program, hits.points, 7).points
    points = np.hstack([sharper, hits.points, landscape.along(hits.points, np.full((1, 1), 1.001))[:, 0], edges])
    rise = program.over(Boxes(points, 0 * points, 2))[1]
    sure = np.flatnonzero((rise.range.low >= 0) | (landscape.reach(points) > 1 + 5e-10))
    ridges = np.fmax.reduce(landscape.height.at(landscape.along(points, np.linspace(0, 1, 33)[:, None]))[0])
    best = points[:, sure[ridges[sure].argmin()]]
    return max(landscape.ridge(best), 0.0), best


def _reason(landscape: Landscape, found: Level) -> str:
    loop = landscape.loop
    if found.core.radius:
        if not found.finished:
            return "The time budget was too short to settle more. A larger time_budget may prove more."
        return "Just above this level the proof fails, though no counterexample there could be confirmed."
    if not landscape.curvature:
        return "The function is not positive definite at the equilibrium: its second derivative there must be."
    if not _stable(loop):
        return "The linearised loop is not exponentially stable, which this proof needs."
    if may_jump(loop.rates):
        return "The function could not be shown to decrease near the equilibrium, where the dynamics may jump."
    within = " for every parameter value" if loop.ranges else ""
    return f"The function could not be shown to decrease{within} in all directions near the equilibrium. Try another."
