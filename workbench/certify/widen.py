"""Spend time on the ball around the equilibrium, for loops with too many states to be covered by boxes.

The Taylor models get a higher order, and their terms up to degree 4 go to sums of squares, which see the signs and
cancellations that norms miss. The rest of each model, like its error, is bounded by powers of |y|.
"""

import math

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate
from workbench.certify.core import Core, ball_order, balls_over, parameter_grid
from workbench.certify.enclose.cells import Balls
from workbench.certify.enclose.forms import least_on_sphere, negative
from workbench.certify.enclose.graph import Algebra
from workbench.certify.enclose.program import Program
from workbench.certify.enclose.taylor import SLACK, Model
from workbench.certify.sos.polynomials import rational
from workbench.certify.sos.positive import is_positive

_MOST_TERMS = 8000  # `SLACK` covers the rounding of no longer a sum
_HIGHEST_ORDER = 8
_TRIALS = 8  # the order is chosen so that the budget pays for this many balls
_SOLVER_SECONDS = 2.0  # with less than this left, the solver is not worth loading
_GROWTH = 1.4  # of the radius, until a ball fails
_CLOSE = 0.98  # the share of a failed radius at which bisection ends
_PARAMETER_HALVINGS = 4


def widened(candidate: Candidate, program: Program, core: Core, goal: float, budget: Budget, by_squares: bool) -> Core:
    """A larger ball than `prove_core` found, by growing it until a proof fails and then bisecting."""
    variables = candidate.variables
    usual = ball_order(variables)
    storable = (k for k in range(usual, _HIGHEST_ORDER + 1) if math.comb(variables + k, k) <= _MOST_TERMS)
    order = max((k for k in storable if _seconds(program, k) < budget.left / _TRIALS), default=usual)
    solver = by_squares and budget.left > _SOLVER_SECONDS and not candidate.dynamics.ranges and order >= 4
    if not solver and order == usual:
        return core
    pieces = parameter_grid(variables - candidate.states, _PARAMETER_HALVINGS)
    failed = min(candidate.room, 2 * math.sqrt(goal / candidate.curvature))
    while core.level < goal and core.radius < _CLOSE * failed and not budget.spent:
        radius = min(_GROWTH * core.radius, math.sqrt(core.radius * failed))
        balls = balls_over(candidate.states, radius, pieces, order)
        height, *conditions = program.over(balls)
        budget.spend(_seconds(program, order) * (1 + balls.lanes) / 2)
        with np.errstate(all="ignore"):
            doubtful = [condition for condition in conditions if not negative(condition, balls).all()]
            if all(solver and _negative_by_squares(condition, balls, budget) for condition in doubtful):
                core = Core(radius, float(np.fmax(core.level, least_on_sphere(height, balls).min())))
            else:
                failed = radius
    return core


def _seconds(program: Program, order: int) -> float:
    """The counted work of one ball. Its graded errors double the elements of a box, and multiply the calls by five."""
    elements, operations = program.cost(order)
    return 2e-9 * elements + 1e-5 * operations


def _negative_by_squares(model: Model, balls: Balls, budget: Budget) -> bool:
    """On the unit ball |y|^3 <= (|y|^2 + |y|^4) / 2, and every higher power is at most |y|^4."""
    basis = balls.basis
    ring = Algebra(balls.states).ring
    rest = (model.error + model.sizes[5:].sum(0))[:, 0] * (1 + 2 * SLACK)
    if (model.size + model.error)[:2].any() or not np.isfinite(model.size.sum() + rest.sum()):
        return False
    terms = zip(basis.exponents[: basis.starts[5]].tolist(), model.coefficients[:, 0])
    target = -ring.from_dict({tuple(powers): rational(c) for powers, c in terms if c})
    square = sum((y * y for y in ring.gens), ring.zero)
    target -= square * rational(rest[2] + rest[3] / 2) + square**2 * rational(rest[3] / 2 + rest[4:].sum())
    return is_positive(target, [1 - square], budget)
