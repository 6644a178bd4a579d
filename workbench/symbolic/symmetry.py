"""Sign symmetries: flips of states and inputs about the equilibrium that leave the problem unchanged.

The optimal value is unchanged by each of them, so monomials that change sign can be left out of its basis.
"""

import itertools

import numpy as np
from scipy.sparse.csgraph import connected_components

from workbench.model import ClosedLoop, Problem
from workbench.model.evaluate import Vectorised
from workbench.model.expressions import substitute_all
from workbench.numerics.boxes import spread

_MOST_GROUPS = 10  # beyond this, only single groups and all of them together are tried
_SAMPLES = 100  # a false symmetry fails almost everywhere, so these are for the pieces of a Piecewise
_ROUNDING = 1e-11  # of the largest sampled value of a rate or of the cost
_NO_LINK = 1e-13  # an entry of the linearisation in unit coordinates that only rounding put there


def sign_symmetries(problem: Problem) -> np.ndarray:
    """One row for each symmetry found on samples, with True for the states that it flips."""
    plant = problem.plant
    unit = plant.unit
    states = len(unit.z)
    signs = _candidates(problem)
    signs = signs[((signs[:, states:] > 0) | np.isclose(unit.input_low, -unit.input_high)).all(1)]
    evaluate = Vectorised(unit.z + unit.v, [*substitute_all(unit.rates, plant.parameters), unit.to_unit(problem.cost)])
    strokes = np.minimum(np.minimum(unit.input_high, -unit.input_low), 1)
    edge = np.append(np.maximum(unit.high, -unit.low), strokes)
    points = spread(-edge, edge, 2 * _SAMPLES)[_SAMPLES:]  # the later ones are on no face, where a jump could lie
    values = evaluate(points)
    expected = np.column_stack([signs[:, :states], np.ones(len(signs))])[:, None] * values
    size = np.nanmax(abs(values), axis=0, initial=0)
    holds = np.isclose(evaluate(signs[:, None] * points), expected, rtol=0, atol=_ROUNDING * size).all((1, 2))
    flips = np.unique(signs[holds, :states] < 0, axis=0)
    return flips[flips.any(1)]


def _candidates(problem: Problem) -> np.ndarray:
    """Rows of signs for the states and inputs. Those that are coupled linearly must flip together."""
    plant = problem.plant
    linear = plant.unit.linearisation
    cost = problem.input_cost
    gain = ClosedLoop(plant, problem.initial_policy).gain if problem.initial_policy else np.zeros_like(linear.b.T)
    links = np.block([[abs(linear.a) + abs(problem.q), abs(linear.b) + abs(cost.n)], [abs(gain), abs(cost.r)]])
    count, labels = connected_components(links > _NO_LINK, directed=False)
    if count <= _MOST_GROUPS:
        choices = np.array(list(itertools.product([0, 1], repeat=count))[1:])
    else:
        choices = np.vstack([np.eye(count), np.ones(count)])
    return np.asarray(1 - 2 * choices[:, labels])
