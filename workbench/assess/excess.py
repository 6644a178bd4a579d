"""Look for a trajectory that is so much cheaper than the controller's that it refutes a bound on the excess cost."""

from collections.abc import Iterator, Mapping

import numpy as np
import sympy as sp

from workbench.assess.attractor import TOLERANCE
from workbench.assess.paths import Witness, parameter_corners
from workbench.assess.simulator import Simulator
from workbench.assess.witness import box_points, near_rest
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.experiment.optimise import best_trajectories
from workbench.model import ClosedLoop, Problem
from workbench.model.expressions import decimal
from workbench.model.requirements import Box
from workbench.model.vary import varied
from workbench.symbolic.lqr import lqr

_COST_ERROR = 1e-5  # both costs come from runs that end a little short of rest
_PARAMETER_CORNERS = 4  # each one declares the problem again, and optimises trajectories on it
_CORNERS = 12
_INNER_STARTS = 4
_NEAR_REST = 0.01  # of the domain, where the linearisation all but holds
_SHOWN_UNTIL = 0.02  # of the cheaper trajectory's largest distance from rest

Case = tuple[Simulator, Problem, dict[sp.Symbol, float]]


def cases_in_range(simulator: Simulator, problem: Problem) -> Iterator[Case]:
    """The loop and the problem at the declared parameter values, and then at corners that keep the equilibrium."""
    declared, *others = parameter_corners(problem.plant, _PARAMETER_CORNERS)
    yield simulator, problem, declared
    for values in [] if problem.plant.moving_parameters else others:
        try:
            other = varied(problem, {p: decimal(value) for p, value in values.items()})
        except InputError:  # no control brings that plant to rest, so there is no cost to compare with
            continue
        yield Simulator(ClosedLoop(other.plant, simulator.loop.policy), Rig(other), simulator.law), other, values


def costlier_than(simulator: Simulator, problem: Problem, box: Box | None, bound: float) -> Witness | None:
    """A run that breaks the bound from the box or, without one, from every set around the equilibrium."""
    plant = problem.plant
    starts = plant.unit.points(box_points(box or near_rest(plant, _NEAR_REST), _CORNERS, _INNER_STARTS))
    starts = starts[starts.any(1)]
    for each, its_problem, parameters in cases_in_range(simulator, problem) if len(starts) else ():
        is_worth_trying = box or _is_costly_near_rest(each.loop, its_problem, bound)
        if is_worth_trying and (witness := costly_run(each, its_problem, parameters, starts, bound)):
            return witness
    return None


def _is_costly_near_rest(loop: ClosedLoop, problem: Problem, bound: float) -> bool:
    """Whether the linearised loop breaks the bound. Only then can one costly start speak for every set around rest."""
    if not loop.is_stable:
        return False
    gain = loop.gain
    cross = problem.input_cost.n @ gain
    running = problem.q - cross - cross.T + gain.T @ problem.input_cost.r @ gain
    paid = loop.time.lyapunov(loop.matrix, running)
    return bool(np.linalg.eigvalsh(paid - (1 + bound) * lqr(problem).p)[-1] > TOLERANCE * abs(paid).max())


def costly_run(
    simulator: Simulator, problem: Problem, parameters: Mapping[sp.Symbol, float], starts: np.ndarray, bound: float
) -> Witness | None:
    """The run from one of these unit starts that costs more than 1 + `bound` times as much as a trajectory found."""
    plant = simulator.plant
    paths = best_trajectories(problem, simulator.rig, simulator.law, starts)
    worst = int(np.nan_to_num([path.excess for path in paths], nan=-1, posinf=-1).argmax())
    start = starts[worst, None]
    best = paths[worst]
    cost = float(simulator.run(start, tolerance=TOLERANCE).costs[0])
    if not best.cost * (1 + bound) * (1 + _COST_ERROR) < cost < np.inf:
        return None
    distances = np.linalg.norm(plant.unit.points(best.states), axis=1)
    end = best.times[distances > _SHOWN_UNTIL * distances.max()][-1]
    times = simulator.rig.on_grid(np.linspace(0, end, 200))
    states = plant.unit.states(simulator.run(start, times).states[0])
    kept = best.times <= end
    figures = {"cost": cost, "cheaper_cost": float(best.cost)}
    return Witness(plant, "cost", times, states, parameters, figures, (best.times[kept], best.states[kept]))
