"""Sign symmetries: flips of states and inputs about the equilibrium that leave the problem unchanged.

The optimal value is unchanged by each of them, so monomials that change sign can be left out of its basis.
"""

import itertools

import numpy as np

from workbench.model import Problem
from workbench.model.evaluate import vectorised
from workbench.numerics.boxes import spread
from workbench.symbolic.lqr import local_gain

_MOST_GROUPS = 10  # beyond this, only single groups and all of them together are tried


def sign_symmetries(problem: Problem) -> np.ndarray:
    """One row for each symmetry found on samples, with True for the states that it flips."""
    plant, unit = problem.plant, problem.plant.unit
    n, groups = len(unit.z), _linked_groups(problem)
    count = len(groups)
    few = count <= _MOST_GROUPS
    choices = np.array(list(itertools.product([0, 1], repeat=count))[1:] if few else [*np.eye(count), np.ones(count)])
    signs = 1 - 2 * (choices @ groups)
    signs = signs[((signs[:, n:] > 0) | np.isclose(unit.input_low, -unit.input_high)).all(1)]
    evaluate = vectorised(unit.z + unit.v, [*map(plant.nominal, unit.rates), unit.to_unit(problem.cost)])
    edge = np.append(np.maximum(unit.high, -unit.low), np.ones(len(unit.v)))
    points = spread(-edge, edge, 150)[50:]
    values, flipped = evaluate(points), evaluate(signs[:, None] * points)
    expected = np.column_stack([signs[:, :n], np.ones(len(signs))])[:, None] * values
    size = np.nanmax(abs(values), axis=0, initial=0)
    holds = np.isclose(flipped, expected, rtol=0, atol=1e-11 * size).all((1, 2))
    flips = np.unique(signs[holds, :n] < 0, axis=0)
    return flips[flips.any(1)]


def _linked_groups(problem: Problem) -> np.ndarray:
    """States and inputs that are coupled linearly must flip together. One row for each such group."""
    plant, linear = problem.plant, problem.plant.unit.linearisation
    gain = local_gain(plant, problem.initial_policy) if problem.initial_policy else np.zeros_like(linear.b.T)
    links = np.block([[abs(linear.a) + abs(problem.q), abs(linear.b)], [abs(gain), abs(problem.r)]]) > 1e-13
    links = links | links.T | np.eye(len(links), dtype=bool)
    return np.unique(np.linalg.matrix_power(links, len(links)), axis=0).astype(int)
