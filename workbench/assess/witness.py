"""Look for a run that refutes a claim, and replay it at a far tighter tolerance before believing it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
from scipy import linalg

from workbench.assess.runs import ClosedLoop
from workbench.codegen import Status
from workbench.experiment import Rig
from workbench.experiment.optimise import best_trajectories
from workbench.model import Problem
from workbench.model.modes import growth
from workbench.model.requirements import Box
from workbench.model.text import assignment
from workbench.numerics.boxes import corners, spread
from workbench.symbolic.lqr import closed_loop_matrix, local_gain, lqr

_MOST_CORNERS = 256
_PARAMETER_CORNERS = 16


@dataclass(frozen=True, repr=False, eq=False)
class Witness:
    """A replayed run that refutes a claim, in the user's units.

    `parameters` are those that differ from the declared values. `cheaper` holds the times and states of a run from
    the same start that costs too much less.
    """

    start: np.ndarray
    parameters: dict[sp.Symbol, float]
    times: np.ndarray
    states: np.ndarray
    reason: str
    cheaper: tuple[np.ndarray, np.ndarray] | None = None

    def __repr__(self) -> str:
        return f"Witness({self.reason})"


def box_points(loop: ClosedLoop, box: Box, count: int) -> np.ndarray:
    """Corners of a box, then other points of it, in unit coordinates."""
    low, high = loop.plant.unit.points(np.array(box, float).T)
    return np.vstack([corners(low, high, _MOST_CORNERS), spread(low, high, count)])


def _plants(loop: ClosedLoop) -> Iterator[tuple[dict[sp.Symbol, sp.Expr], ClosedLoop]]:
    yield {}, loop
    ranges = loop.plant.parameter_ranges
    for ends in corners(*zip(*ranges.values()), _PARAMETER_CORNERS) if ranges else ():
        values = dict(zip(ranges, ends))
        yield values, replace(loop, rig=Rig(loop.plant, values))


def failing_start(loop: ClosedLoop, box: Box) -> Witness | None:
    """A start in the box whose run leaves the domain, or stops getting nearer to rest."""
    starts = box_points(loop, box, 500)
    starts = starts[starts.any(1)]
    for parameters, each in _plants(loop):
        runs = each.run(starts)
        suspects = np.flatnonzero(~runs.settled | (runs.reach > 1))
        for k in suspects[np.argsort(-runs.reach[suspects], kind="stable")][:3]:
            if found := _replayed(each, starts[k], {p: float(value) for p, value in parameters.items()}):
                return found
    return None


def _replayed(loop: ClosedLoop, start: np.ndarray, parameters: dict[sp.Symbol, float]) -> Witness | None:
    plant, unit, end = loop.plant, loop.plant.unit, 4 * loop.times[-1]
    runs = loop.run(start[None], loop.rig.on_grid(np.union1d(loop.times, np.linspace(0, end, 4001))), tolerance=1e-12)
    states, final = runs.states[0], runs.flow.final[0, : len(start)]
    reach, status = unit.reach(states), runs.flow.status[0]
    if runs.reach[0] > 1 + 1e-6:
        outside = np.flatnonzero(reach > 1 + 1e-6)
        left, when = (states[outside[0]], runs.times[outside[0]]) if len(outside) else (final, runs.flow.stop[0])
        outcome = (
            f"{plant.x[np.maximum(left / unit.high, left / unit.low).argmax()]} is outside the domain at {when:.3g} s"
        )
        times = loop.rig.on_grid(np.linspace(0, 1.2 * when, 200))
    else:
        if not (status == Status.OK and _has_stalled(reach[runs.times >= end / 4])):
            return None
        outcome = (
            f"it has stopped approaching rest, and after {end:.3g} s is at {assignment(plant.x, unit.states(final), 4)}"
        )
        times = loop.rig.on_grid(np.linspace(0, end / 10, 600))
    values = f" with {assignment(parameters, parameters.values(), 6)}" if parameters else ""
    reason = f"From {assignment(plant.x, unit.states(start), 6)}{values}, {outcome}."
    shown = loop.run(start[None], times, tolerance=1e-12).states[0]
    return Witness(unit.states(start), parameters, times, unit.states(shown), reason)


def _has_stalled(distances: np.ndarray) -> bool:
    """Whether the distance from rest has stopped falling. A steady creep, however slow, may still get there."""
    peaks = np.array([window.max() for window in np.array_split(distances, 6)])
    falls = -np.diff(peaks)
    creeping = falls.min() > 0 and falls[-1] > falls[0] / 10
    return bool(peaks[-2:].max() >= 0.999 * peaks[:2].max() and not creeping)


def is_costly_near_rest(loop: ClosedLoop, problem: Problem, bound: float) -> bool:
    """Whether the linearised loop breaks the bound. Only then can a costly start speak for every set around rest."""
    plant = loop.plant
    gain, a = local_gain(plant, loop.policy), closed_loop_matrix(plant, loop.policy)
    if not (np.isfinite(a).all() and growth(loop.poles, plant.dt).max() < -1e-9 * abs(loop.poles).max()):
        return False
    rate = problem.q + gain.T @ problem.r @ gain
    paid = linalg.solve_discrete_lyapunov(a.T, rate) if plant.dt else linalg.solve_continuous_lyapunov(a.T, -rate)
    return bool(np.linalg.eigvalsh(paid - (1 + bound) * lqr(problem).p)[-1] > 1e-12 * abs(paid).max())


def costly_start(loop: ClosedLoop, problem: Problem, starts: np.ndarray, bound: float) -> Witness | None:
    """One of these starts from which a replayed trajectory beats the controller by more than the bound allows."""
    plant, unit = loop.plant, loop.plant.unit
    paths = best_trajectories(problem, loop.rig, loop.law, starts)
    start, path = max(zip(starts, paths), key=lambda pair: np.nan_to_num(pair[1].excess, nan=-1, posinf=-1))
    cost = loop.run(start[None], tolerance=1e-12).costs[0]
    if not path.cost * (1 + bound) * (1 + 1e-5) < cost < np.inf:
        return None
    sizes = np.linalg.norm(unit.points(path.states), axis=1)
    times = loop.rig.on_grid(np.linspace(0, path.times[sizes > 0.02 * sizes.max()][-1], 200))
    reason = (
        f"From {assignment(plant.x, unit.states(start), 6)} the controller costs {cost:.6g}, "
        f"which is {cost / path.cost - 1:.2%} more than a trajectory that costs {path.cost:.6g}."
    )
    kept = path.times <= times[-1]
    own = unit.states(loop.run(start[None], times).states[0])
    return Witness(unit.states(start), {}, times, own, reason, (path.times[kept], path.states[kept]))
