"""The Hamilton-Jacobi-Bellman equation of a problem, and the check of a claimed solution.

    0 = min over u of r(x, u) + grad V . (f + g u)      or in discrete time      r(x, u) + V(f + g u) - V(x),

where u stays within the input limits, and the plant's rounding-level residual at the equilibrium is removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model import Problem
from workbench.model.evaluate import Precise, vectorised
from workbench.model.expressions import substitute
from workbench.model.limits import check_size
from workbench.model.modes import unstable_pole
from workbench.model.text import assignment
from workbench.numerics.boxes import spread
from workbench.symbolic.identity import is_zero

MAX_COUPLED_LIMITS = 3
_KINKS = (sp.Abs, sp.sign, sp.Min, sp.Max, sp.Piecewise)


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


def gradient(value: sp.Expr, states: Sequence[sp.Symbol]) -> sp.Matrix:
    """The column of slopes, away from any jump."""
    return sp.Matrix([value.diff(x).replace(sp.DiracDelta, lambda *_: sp.S.Zero) for x in states])


def _rates(problem: Problem, policy: Sequence[sp.Expr]) -> sp.Matrix:
    plant = problem.plant
    mapping = plant.parameters | dict(zip(plant.u, policy))
    return sp.Matrix([substitute(rate - rest, mapping) for rate, rest in zip(plant.rates, plant.residual)])


def equation_terms(problem: Problem, value: sp.Expr, policy: Sequence[sp.Expr]) -> list[sp.Expr]:
    """The running cost and the terms of the value's change under a policy, all as inner expressions."""
    plant, rates = problem.plant, _rates(problem, policy)
    running = substitute(problem.cost, dict(zip(plant.u, policy)))
    if plant.dt:
        return [running, substitute(value, dict(zip(plant.x, rates))), -value]
    return [running, *(slope * rate for slope, rate in zip(gradient(value, plant.x), rates))]


def is_quadratic(value: sp.Expr, states: Sequence[sp.Symbol]) -> bool:
    """Whether it is a polynomial of degree 2 at most."""
    return bool(value.is_polynomial(*states)) and sp.Poly(value, *states).total_degree() <= 2


def minimiser(problem: Problem, value: sp.Expr) -> tuple[sp.Expr, ...]:
    """The improved policy of an inner value function, as inner expressions."""
    plant = problem.plant
    gain, slopes, weight = plant.g.applyfunc(plant.nominal), gradient(value, plant.x), sp.Matrix(problem.input_weight)
    if plant.dt:
        if not is_quadratic(value, plant.x):
            raise InputError(
                "In discrete time the best input has a closed form only for a quadratic value function. "
                "check_solution takes any function, and series_solution gives a policy with its value."
            )
        weight += gain.T @ slopes.jacobian(plant.x) @ gain / 2
        following = dict(zip(plant.x, _rates(problem, plant.u_rest)))
        slopes = slopes.applyfunc(lambda slope: substitute(slope, following))
    pull = gain.T @ slopes / 2
    if weight.is_diagonal() or not _limited(problem):
        return plant.clipped(list(sp.Matrix(plant.u_rest) - _solved(weight, pull)))
    return _within_limits(problem, weight, pull)


def _solved(matrix: sp.Matrix, column: sp.Matrix) -> sp.Matrix:
    return matrix.LUsolve(column) if matrix.free_symbols else matrix.inv() @ column


def _limited(problem: Problem) -> list[int]:
    return [k for k, ends in enumerate(problem.plant.input_limits) if any(end.is_finite for end in ends)]


def _within_limits(problem: Problem, weight: sp.Matrix, pull: sp.Matrix) -> tuple[sp.Expr, ...]:
    """Minimise v' weight v + 2 pull' v over the box. Clipping is wrong here, so each set of active limits is a case."""
    plant, cases = problem.plant, []
    remedy = "Make R diagonal, or limit fewer inputs."
    check_size(len(_limited(problem)), MAX_COUPLED_LIMITS, "limited inputs that the cost couples", remedy)
    ends = [(low - rest, high - rest) for (low, high), rest in zip(plant.input_limits, plant.u_rest)]
    for held in product(*([None, *(end for end in pair if end.is_finite)] for pair in ends)):
        free, v = [k for k, end in enumerate(held) if end is None], sp.Matrix([end or 0 for end in held])
        for k, entry in zip(free, _solved(weight[free, free], -(pull + weight @ v)[free, :]) if free else ()):
            v[k] = entry
        slopes = weight @ v + pull
        tests = [slopes[k] * end <= 0 for k, end in enumerate(held) if end is not None]
        tests += [v[k] / end <= 1 for k in free for end in ends[k] if end.is_finite]
        cases.append((v, sp.And(*tests)))
    *others, (last, _) = cases
    branches = ([*((v[k], test) for v, test in others), (last[k], True)] for k in range(len(ends)))
    return tuple(rest + sp.Piecewise(*branch, evaluate=False) for rest, branch in zip(plant.u_rest, branches))


def check_solution(problem: Problem, value: Any = None, *, tolerance: float = 1e-8) -> SolutionCheck:
    """Check that a function solves the equation on the domain, and is the solution whose policy stabilises.

    Args:
        value: the claimed optimal value. Default: the problem's `exact_value`.
        tolerance: the residual that samples may show, as a share of the largest term of the equation.
    """
    if value is None and getattr(problem, "exact_value", None) is None:
        raise InputError("There is no solution to check. Pass one, or declare it with Problem(..., exact_value=...).")
    inner = _adopt(problem, problem.exact_value if value is None else value)
    plant, unit = problem.plant, problem.plant.unit
    plant.check_exact()
    plant.check_finite(inner, "The value function")
    explicit = not plant.dt or (is_quadratic(inner, plant.x) and _is_convex(problem, inner))
    points = spread(unit.low, unit.high, 1000 if explicit else 30)
    points = unit.states(np.vstack([points, points / 5]))
    terms = equation_terms(problem, inner, minimiser(problem, inner)) if explicit else []
    sampled = vectorised(plant.x, terms)(points) if explicit else _searched(problem, inner, points)
    errors, values = np.nan_to_num(abs(sampled.sum(1))), vectorised(plant.x, [inner])(points)[:, 0]
    residual = float(errors.max() / max(np.nanmax(abs(sampled)), 1e-300))

    def refuted(fault: str, point: np.ndarray) -> SolutionCheck:
        state = dict(zip(plant.states, map(float, point)))
        return SolutionCheck("refuted", f"At {assignment(plant.x, point)}, {fault}.", residual, state)

    if residual > positive(tolerance, "tolerance"):
        return refuted(f"the equation is off by {errors.max():.4g}", points[errors.argmax()])
    if fault := _local_fault(problem, inner, tolerance * abs(values).max()):
        return refuted(fault, unit.x_rest)
    if values.min() < -tolerance * abs(values).max():
        return refuted(f"the function is {values.min():.4g}, and no cost is negative", points[values.argmin()])
    if explicit and not inner.has(*_KINKS) and is_zero(sp.Add(*terms)) and is_zero(plant.at_rest(inner)):
        return SolutionCheck("proved", "The HJB equation holds identically, and its policy stabilises.", residual)
    reason = f"The HJB equation holds to {residual:.1g} at {len(points)} states, and its policy stabilises."
    return SolutionCheck("tested", reason, residual)


def _is_convex(problem: Problem, value: sp.Expr) -> bool:
    """Whether a quadratic curves upward, so that the stationary input of a discrete plant is the minimiser."""
    return bool(np.linalg.eigvalsh(Precise(problem.plant.x, [value]).hessian(problem.plant.x_rest))[0] >= 0)


def _searched(problem: Problem, value: sp.Expr, points: np.ndarray) -> np.ndarray:
    """The terms of the equation where the minimiser has no closed form, by a shrinking search at each state."""
    plant, rng = problem.plant, np.random.default_rng(0)
    terms = vectorised(plant.x + plant.u, equation_terms(problem, value, plant.u))
    best, (low, high) = np.tile(plant.unit.u_rest, (len(points), 1)), np.array(plant.input_limits, float).T
    affordable = abs(terms(np.hstack([points, best]))).sum(1)  # no dearer input can beat the resting one
    widths = np.sqrt(np.outer(affordable, np.linalg.inv(problem.r).diagonal()))
    for radius in 0.9 ** np.arange(200):
        moves = rng.uniform(-1, 1, (64, *best.shape)) * radius * widths
        moves[0] = 0
        trials = np.clip(best + moves, low, high)
        totals = terms(np.concatenate([np.broadcast_to(points, (64, *points.shape)), trials], axis=2)).sum(2)
        best = trials[np.nan_to_num(totals, nan=np.inf).argmin(0), np.arange(len(best))]
    return terms(np.hstack([points, best]))


def _local_fault(problem: Problem, value: sp.Expr, slack: float) -> str | None:
    """Why a solution is not the stabilising one, if it is not."""
    plant, unit, near = problem.plant, problem.plant.unit, Precise(problem.plant.x, [value])
    a, b, p = unit.linearisation.a, unit.linearisation.b, near.hessian(plant.x_rest) * np.outer(unit.scale, unit.scale)
    if not abs(height := near.value(plant.x_rest)[0]) <= slack:
        return f"the function is {height:.4g}, and staying at rest costs nothing"
    if np.isnan(p).any() or not abs(near.jacobian(plant.x_rest) * unit.scale).max() <= slack:
        return "the function has a slope or a kink, and the optimal value is least and smooth at rest"
    weight, pull = (2 * problem.r + b.T @ p @ b, b.T @ p @ a) if plant.dt else (2 * problem.r, b.T @ p)
    loop = a - b @ np.linalg.pinv(weight) @ pull
    if pole := unstable_pole(loop, plant.dt):
        return f"its policy leaves a pole at {pole}, so it solves the equation but is not the stabilising solution"
    return None
