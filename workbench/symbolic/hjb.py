"""The Hamilton-Jacobi-Bellman equation of a problem, and the check of a claimed solution.

    0 = min over u of r(x, u) + grad V . f(x, u)      or in discrete time      r(x, u) + V(f(x, u)) - V(x),

where u stays within the input limits, and the plant's rounding-level residual at the equilibrium is removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model import Problem
from workbench.model.evaluate import Precise, Vectorised
from workbench.model.expressions import gradient, is_polynomial, substitute, substitute_all
from workbench.model.modes import pole_text
from workbench.model.text import assignment
from workbench.numerics.boxes import spread
from workbench.symbolic.identity import is_zero

_KINKS = (sp.Abs, sp.sign, sp.Min, sp.Max, sp.Piecewise)
_SAMPLES = 1000  # a wrong formula is wrong almost everywhere, so these are for the pieces of a Piecewise
_SEARCHED_SAMPLES = 30  # each costs a search over the inputs
_NEAR = 1 / 5  # the samples are repeated at this share of the domain, where higher powers hide less
# The search for the best input tries random moves, whose radius shrinks to the square root of the rounding.
_MOVES = 64
_RADII = 0.9 ** np.arange(200)


@dataclass(frozen=True)
class SolutionCheck:
    """Whether a function is the optimal value.

    Attributes:
        status: `proved` (the equation is an exact identity), `tested` (it holds at samples) or `refuted`.
            Unless it is refuted, the function is also the stabilising solution, by the closed loop's poles.
        reason: one sentence on how the status was reached.
        residual: the largest sampled residual, as a share of the largest term of the equation.
        state: state -> value where a refuted claim fails, and otherwise None.
    """

    status: str
    reason: str
    residual: float
    state: dict[Any, float] | None = None

    def __bool__(self) -> bool:
        return self.status != "refuted"

    def __repr__(self) -> str:
        return f"SolutionCheck({self.status}: {self.reason})"


def hjb_residual(problem: Problem, value: Any) -> sp.Expr:
    """The right side of the equation for this value function, in the user's symbols. It is zero for a solution."""
    inner = _adopt(problem, value)
    return problem.plant.present(sp.Add(*equation_terms(problem, inner, minimiser(problem, inner))))


def improved_policy(problem: Problem, value: Any) -> dict[Any, sp.Expr]:
    """Input -> the minimiser in the equation: u_rest - R^-1 g' grad V / 2 in continuous time without limits."""
    plant = problem.plant
    return plant.present_policy(minimiser(problem, _adopt(problem, value)))


def _adopt(problem: Problem, value: Any) -> sp.Expr:
    if not isinstance(problem, Problem):
        raise InputError(f"The HJB equation needs a Problem, and got a {type(problem).__name__}.")
    return problem.plant.adopt(value, "The value function")


def _rates(problem: Problem, policy: Sequence[sp.Expr]) -> list[sp.Expr]:
    plant = problem.plant
    rates = substitute_all(plant.rates, plant.parameters | dict(zip(plant.u, policy)))
    return [rate - residual for rate, residual in zip(rates, plant.residual)]


def equation_terms(problem: Problem, value: sp.Expr, policy: Sequence[sp.Expr]) -> list[sp.Expr]:
    """The running cost and the terms of the value's change under a policy, all as inner expressions."""
    plant = problem.plant
    running = substitute(problem.cost, dict(zip(plant.u, policy)))
    return [running, *plant.time.change(value, plant.x, _rates(problem, policy))]


def is_quadratic(value: sp.Expr, states: Sequence[sp.Symbol]) -> bool:
    """Whether it is a polynomial of degree 2 at most."""
    return is_polynomial(value, states, 2)


def minimiser(problem: Problem, value: sp.Expr) -> tuple[sp.Expr, ...]:
    """The improved policy of an inner value function, as inner expressions. It is refused without a closed form."""
    plant = problem.plant
    remedy = "check_solution searches for it, and series_solution gives a policy with its value."
    plant.require_affine("A formula for the best input", remedy)
    gain = plant.g.applyfunc(plant.nominal)
    slopes = gradient(value, plant.x)
    if not plant.dt:
        return problem.input_cost.minimiser(gain.T @ slopes)
    if not is_quadratic(value, plant.x):
        raise InputError(
            f"In discrete time the best input has a closed form only for a quadratic value function. {remedy}"
        )
    # V(f + g v) = V(f) + grad V(f) . g v + v' g' P g v, where 2 P is the Hessian of V.
    following = dict(zip(plant.x, _rates(problem, plant.u_rest)))
    curvature = gain.T @ slopes.jacobian(plant.x) @ gain / 2
    return problem.input_cost.minimiser(gain.T @ sp.Matrix(substitute_all(slopes, following)), curvature)


def has_minimiser(problem: Problem, value: sp.Expr) -> bool:
    """Whether `minimiser` has a formula for this inner value function, and that formula gives a minimum."""
    plant = problem.plant
    if not (plant.is_affine and problem.input_cost.has_minimiser):
        return False
    if not plant.dt:
        return True
    if not (is_quadratic(value, plant.x) and is_polynomial(problem.cost, plant.u, 2)):
        return False
    return bool(np.linalg.eigvalsh(Precise(plant.x, [value]).hessian(plant.x_rest))[0] >= 0)


def check_solution(problem: Problem, value: Any = None, *, tolerance: float = 1e-8) -> SolutionCheck:
    """Check that a function solves the equation on the domain, and is the solution whose policy stabilises.

    Args:
        value: the claimed optimal value. Default: the problem's `exact_value`.
        tolerance: the residual that samples may show, as a share of the largest term of the equation.
    """
    if value is None and getattr(problem, "exact_value", None) is None:
        raise InputError("There is no solution to check. Pass one, or declare it with Problem(..., exact_value=...).")
    inner = _adopt(problem, problem.exact_value if value is None else value)
    plant = problem.plant
    unit = plant.unit
    if plant.approximate:
        raise InputError(
            "A step of this sampled plant has no formula, so no solution can be checked against it. "
            "To check one against the step model, declare the problem on wb.step_model(plant)."
        )
    plant.check_finite(inner, "The value function")
    explicit = has_minimiser(problem, inner)
    points = spread(unit.low, unit.high, _SAMPLES if explicit else _SEARCHED_SAMPLES)
    points = unit.states(np.vstack([points, _NEAR * points]))
    terms = equation_terms(problem, inner, minimiser(problem, inner)) if explicit else []
    sampled = Vectorised(plant.x, terms)(points) if explicit else _searched(problem, inner, points)
    errors = np.nan_to_num(abs(sampled.sum(1)))
    values = Vectorised(plant.x, [inner])(points)[:, 0]
    residual = float(errors.max() / (np.nanmax(abs(sampled)) or 1))

    def refuted(fault: str, point: np.ndarray) -> SolutionCheck:
        state = dict(zip(plant.states, map(float, point)))
        return SolutionCheck("refuted", f"At {assignment(plant.x, point)}, {fault}.", residual, state)

    if residual > positive(tolerance, "tolerance"):
        return refuted(f"the equation is off by {errors.max():.4g}", points[errors.argmax()])
    if fault := _local_fault(problem, inner, tolerance * abs(values).max()):
        return refuted(fault, unit.x_rest)
    if values.min() < -tolerance * abs(values).max():
        return refuted(f"the function is {values.min():.4g}, and no cost is negative", points[values.argmin()])
    # A sampled plant's rates are rounded, and the convexity of any but a constant quadratic cost is only sampled.
    exact = explicit and not plant.source and not inner.has(*_KINKS) and problem.input_cost.has_constant_curvature
    if exact and is_zero(sp.Add(*terms)) and is_zero(plant.at_rest(inner)):
        return SolutionCheck("proved", "The HJB equation holds identically, and its policy stabilises.", residual)
    reason = f"The HJB equation holds to {residual:.1g} at {len(points)} states, and its policy stabilises."
    return SolutionCheck("tested", reason, residual)


def _searched(problem: Problem, value: sp.Expr, points: np.ndarray) -> np.ndarray:
    """The terms of the equation where the minimiser has no closed form, by a shrinking search at each state."""
    plant = problem.plant
    rng = np.random.default_rng(0)
    terms = Vectorised(plant.x + plant.u, equation_terms(problem, value, plant.u))
    low, high = np.array(plant.input_limits, float).T
    best = np.tile(plant.unit.u_rest, (len(points), 1))
    affordable = abs(terms(np.hstack([points, best]))).sum(1)  # no dearer input can beat the resting one
    widths = np.sqrt(np.outer(affordable, np.linalg.inv(problem.input_cost.r).diagonal()))
    states = np.broadcast_to(points, (_MOVES, *points.shape))
    for radius in _RADII:
        moves = rng.uniform(-1, 1, (_MOVES, *best.shape)) * radius * widths
        moves[0] = 0
        trials = np.clip(best + moves, low, high)
        totals = terms(np.concatenate([states, trials], axis=2)).sum(2)
        best = trials[np.nan_to_num(totals, nan=np.inf).argmin(0), np.arange(len(best))]
    return terms(np.hstack([points, best]))


def _local_fault(problem: Problem, value: sp.Expr, slack: float) -> str | None:
    """Why a solution is not the stabilising one, if it is not."""
    plant = problem.plant
    scale = plant.unit.scale
    function = Precise(plant.x, [value])
    p = function.hessian(plant.x_rest) * np.outer(scale, scale) / 2
    if not abs(height := function.value(plant.x_rest)[0]) <= slack:
        return f"the function is {height:.4g}, and staying at rest costs nothing"
    if np.isnan(p).any() or not abs(function.jacobian(plant.x_rest) * scale).max() <= slack:
        return "the function has a slope or a kink, and the optimal value is least and smooth at rest"
    linear = plant.unit.linearisation
    curvature, coupling = plant.time.input_terms(linear.a, linear.b, p)
    gain = np.linalg.pinv(problem.input_cost.r + curvature) @ (coupling + problem.input_cost.n.T)
    if (pole := plant.time.unstable_pole(linear.a - linear.b @ gain)) is not None:
        return (
            f"its policy leaves a pole at {pole_text(pole)}, so it solves the equation but is not the stabilising "
            "solution"
        )
    return None
