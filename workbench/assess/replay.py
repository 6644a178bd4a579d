"""The standing guard: replay a claim from the edge of its set before it is called proved.

A replay that fails shows a bug in workbench. Each function returns the run that shows it, and the claim is withheld.
"""

import numpy as np
import sympy as sp

from workbench.assess.declared import declared_paths
from workbench.assess.excess import cases_in_range, costly_run
from workbench.assess.paths import ALLOWANCE, Paths, Witness
from workbench.assess.simulator import Simulator
from workbench.assess.witness import box_points
from workbench.certify import Region, Suboptimality
from workbench.codegen import Law
from workbench.experiment.laws import state_law
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.requirements import Box
from workbench.numerics.rays import piece_crossing

_RUNS = 32
_COSTED_RUNS = 2  # each needs a trajectory optimisation
_INSIDE = 0.999  # of the way to a level set's edge, so that rounding cannot put a start outside it
_TIME_CONSTANTS = 10  # of the slowest mode: after these, what is left of a start is too small to show anything
_FLATTEST = 1e-9  # of the largest curvature, for a function that is flat in some direction at rest


def edge_points(plant: Plant, function: Law, level: float, count: int) -> np.ndarray:
    """Points just inside the piece of {function <= level} around rest, in unit coordinates.

    The rays come in opposite pairs, and are spread evenly once the function is made round.
    """
    curvatures, axes = np.linalg.eigh(function.hessians_at_origin()[0])
    stiffness = abs(curvatures) + (_FLATTEST * abs(curvatures).max() or 1)
    rays = np.random.default_rng(0).normal(size=(count // 2, len(plant.x))) / np.sqrt(stiffness) @ axes.T
    rays = np.vstack([rays, -rays])
    ends = rays / plant.unit.reach(rays)[:, None]
    return np.asarray(_INSIDE * piece_crossing(function, ends, level)[:, None] * ends)


def replay_region(region: Region) -> Witness | None:
    """From the edge of the region, runs must stay in the domain and never raise its function."""
    loop = region.loop
    function = _law(loop.plant, region.lyapunov)
    starts = edge_points(loop.plant, function, region.level, _RUNS)
    paths = declared_paths(loop, loop.plant.unit.states(starts), _duration(loop))
    return paths.leaving_domain() or _rising(paths, function, region.level, monotone=True)


def replay_amplitude(loop: ClosedLoop, lyapunov: sp.Expr, level: float, amplitude: float) -> Witness | None:
    """From the edge of the set, the push of that size that first raises the function most must not drive a run out."""
    plant = loop.plant
    function = _law(plant, lyapunov)
    starts = edge_points(plant, function, level, _RUNS)
    slopes = function.jacobian()(loop.time.arrival(starts, starts @ loop.matrix.T))
    directions = slopes @ plant.unit.linearisation.b
    pushes = amplitude * directions / (np.linalg.norm(directions, axis=1, keepdims=True) + np.finfo(float).tiny)
    paths = declared_paths(loop, plant.unit.states(starts), _duration(loop), pushes)
    return paths.leaving_domain() or _rising(paths, function, level, monotone=False)


def replay_cost_bound(simulator: Simulator, problem: Problem, gap: Suboptimality) -> Witness | None:
    """From the edge of the set, no trajectory that is found may be cheaper than the bound allows."""
    starts = edge_points(problem.plant, _law(problem.plant, gap.value), gap.level, _COSTED_RUNS)
    for case in cases_in_range(simulator, problem):
        if (witness := costly_run(*case, starts, gap.bound)) or not gap.ranged:
            return witness
    return None


def box_paths(loop: ClosedLoop, box: Box, after: float) -> Paths:
    """Runs from a box, mostly from its corners, until well past the time by which they should have settled."""
    starts = box_points(box, _RUNS, _RUNS // 4)
    return declared_paths(loop, np.resize(starts, (max(len(starts), _RUNS), len(box))), 1.5 * after or _duration(loop))


def _law(plant: Plant, function: sp.Expr) -> Law:
    return state_law(plant, [plant.adopt(function, "The function")])


def _duration(loop: ClosedLoop) -> float:
    decay = -loop.time.growth(loop.poles)
    slowest = decay[decay > 0].min(initial=np.inf)
    return _TIME_CONSTANTS / loop.time.capped(slowest if np.isfinite(slowest) else 1)


def _rising(paths: Paths, function: Law, level: float, monotone: bool) -> Witness | None:
    """A run that takes the function above the level or, if it must be `monotone`, above its own lowest value so far."""
    plant = paths.loop.plant
    sampled = plant.time.is_step(paths.times)
    heights = function(plant.unit.points(paths.states[:, sampled]))[..., 0] / level
    ceilings = np.minimum.accumulate(heights, axis=1) if monotone else 1
    # A state in the user's units is rounded, and a small set or one far from zero magnifies that.
    resolution = np.spacing(abs(paths.states[:, 0])).max(0) + ALLOWANCE / 10 * plant.unit.scale
    allowance = 100 * (resolution / np.ptp(paths.states[:, 0], axis=0)).max()
    risen = np.argwhere((heights > ceilings + allowance).T)
    if not len(risen):
        return None
    moment, run = risen[0]
    time = float(paths.times[sampled][moment])
    return paths.witness(run, "rise", 2 * time, time=time)
