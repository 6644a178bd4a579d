"""Everything that follows from a model by algebra, in the user's symbols and units."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from workbench.errors import whole
from workbench.model import Plant, Problem
from workbench.model.expressions import gradient
from workbench.studies.arguments import require_problem
from workbench.symbolic.bases import MAX_DEGREE, BasisFamily
from workbench.symbolic.hjb import SolutionCheck, check_solution, has_minimiser, improved_policy
from workbench.symbolic.lqr import lqr
from workbench.symbolic.series import Series, series_solution

if TYPE_CHECKING:
    from workbench.experiment.optimise import Trajectory

_FEW_STATES = 4  # above this, a basis of degree 4 is too long to read


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Derivation:
    """The derived parts of a problem.

    Attributes:
        f, g: the dynamics as f(x) + g(x) u, or None if they are not affine in the inputs.
        A, B, Q, R, N: the linearisation at the equilibrium, where the cost is x' Q x + 2 x' N u + u' R u.
        P, K: the Riccati solution and gain, and `lqr_policy` is input -> expression.
        symmetries: each set of states whose joint change of sign leaves the problem unchanged.
        value_basis, gradients: the basis and its Jacobian. `degree` is None if the basis is the problem's own.
        policy_basis: input -> the basis of that input's entry of R (u - u_rest).
        hjb: the expression that the HJB equation sets to zero, and `greedy_policy` its minimiser, if explicit.
        value_name: V, with a ring if the model has that name or one such as V_x, which `hjb` uses for the slope in x.
        exact_policy, check: for a declared exact value.
        series, trajectories: the reference solutions that were asked for.
    """

    name: str
    problem: Problem
    f: sp.Matrix | None
    g: sp.Matrix | None
    A: np.ndarray
    B: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    N: np.ndarray
    P: np.ndarray
    K: np.ndarray
    lqr_policy: dict[Any, sp.Expr]
    symmetries: list[list[Any]]
    degree: int | None
    value_basis: list[sp.Expr]
    gradients: sp.Matrix
    policy_basis: dict[Any, list[sp.Expr]]
    hjb: sp.Expr
    value_name: str
    greedy_policy: dict[Any, sp.Expr]
    exact_policy: dict[Any, sp.Expr] | None
    check: SolutionCheck | None
    series: Series | None
    trajectories: "list[Trajectory]"


def derive(
    problem: Problem, *, degree: int | None = None, series: int | None = None, starts: Any = None, name: str = "problem"
) -> Derivation:
    """Split the dynamics, linearise, solve LQR, build the bases and state the HJB equation.

    Args:
        degree: of the value basis. Default: the problem's own basis, or else 2 above four states and 4 up to that.
        series: also solve the HJB equation as a power series up to this degree.
        starts: also optimise a trajectory from each of these states.
    """
    require_problem(problem, "derive")
    plant = problem.plant
    scale = plant.unit.scale
    family = BasisFamily(problem)
    if degree is not None:
        whole(degree, "degree", 2, MAX_DEGREE)
    bases = family[degree or (None if problem.value_basis else 4 if len(plant.x) <= _FEW_STATES else 2)]
    linear = plant.unit.linearisation
    regulator = lqr(problem)
    present = plant.present
    value_name = _value_name(plant)
    hjb, greedy = _equation(problem, value_name)
    check = None if problem.exact_value is None else check_solution(problem)
    return Derivation(
        name=name,
        problem=problem,
        f=present(plant.f) if plant.is_affine else None,
        g=present(plant.g) if plant.is_affine else None,
        A=scale[:, None] * linear.a / scale,
        B=scale[:, None] * linear.b,
        Q=problem.q / np.outer(scale, scale),
        R=problem.input_cost.r,
        N=problem.input_cost.n / scale[:, None],
        P=regulator.p / np.outer(scale, scale),
        K=regulator.k / scale,
        lqr_policy=plant.present_policy(regulator.policy),
        symmetries=[[x for x, flips in zip(plant.states, row) if flips] for row in family.symmetries],
        degree=bases.degree,
        value_basis=list(map(present, bases.value)),
        gradients=sp.Matrix([gradient(function, plant.x).T for function in bases.value]).applyfunc(present),
        policy_basis={
            u: [present(e) for e, k in zip(bases.actor, bases.owner) if k == j] for j, u in enumerate(plant.inputs)
        },
        hjb=present(hjb),
        value_name=value_name,
        greedy_policy=plant.present_policy(greedy),
        exact_policy=improved_policy(problem, problem.exact_value)
        if check and not plant.dt and has_minimiser(problem, problem.exact_value)
        else None,
        check=check,
        series=None if series is None else series_solution(problem, series),
        trajectories=[] if starts is None else _trajectories(problem, starts),
    )


def _trajectories(problem: Problem, starts: Any) -> "list[Trajectory]":
    from workbench.experiment.optimise import optimise_trajectories  # loading it takes a third of the command's time

    return optimise_trajectories(problem, starts)


def _value_name(plant: Plant) -> str:
    name = "V"
    while not plant.names.symbols.keys().isdisjoint([name, *(f"{name}_{x}" for x in plant.x)]):
        name += "°"
    return name


def _equation(problem: Problem, value_name: str) -> tuple[sp.Expr, tuple[sp.Expr, ...]]:
    """The Hamiltonian, with V_x for each slope of V, and its minimiser where that is explicit."""
    plant = problem.plant
    if plant.dt:
        value = sp.Function(value_name)
        return problem.written_cost + value(*plant.rates, evaluate=False) - value(*plant.x), ()
    slopes = sp.Matrix([sp.Symbol(f"{value_name}_{x}", real=True) for x in plant.x])
    explicit = plant.is_affine and problem.input_cost.has_minimiser
    greedy = problem.input_cost.free_minimiser(plant.g.T @ slopes) if explicit else ()
    return problem.written_cost + sp.Add(*map(sp.Mul, slopes, plant.rates)), tuple(greedy)
