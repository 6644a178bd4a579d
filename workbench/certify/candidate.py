"""A candidate Lyapunov function, in coordinates that make its level sets round near the equilibrium."""

import numpy as np
import sympy as sp

from workbench.certify.dynamics import Dynamics
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node, degree, may_jump
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.taylor import SLACK
from workbench.certify.obstacles import Unprovable
from workbench.errors import InputError
from workbench.model.expressions import undefined
from workbench.model.names import listing
from workbench.model.tangent import without_tangent

_ROUNDING = 1e-9  # a value or slope at rest below this share of the function's size is taken for a typed float's error
_DEFINITE = 1e-12  # the least eigenvalue of a Hessian with unit diagonal that its Cholesky factor can resolve
_PARAMETER_WEIGHT = 1 / 8  # parameters enter nearly linearly, so a box may be this much wider in them than in a state
_RIDGE_SEARCH = (2.0**-4, 2.0**-7, 2.0**-10)  # steps toward a ray's peak. A share of few bits shrinks a box exactly
_RIDGE_HEIGHT = 3  # times the goal. Higher is no help, and the nearest such point has the tightest bound
_RIDGE_TOLERANCE = 1e-4  # the share by which a bound on V along a path may exceed its highest sample
# Cuts of a path from the equilibrium. They crowd toward its end, where V is usually highest.
_PATH_CUTS = np.union1d(np.linspace(0, 1, 65), 1 - 0.9 ** np.arange(200))


class Candidate:
    """V, which must be continuous and zero at the equilibrium with its gradient.

    Points are columns of y, followed by the parameter variables. Unless `rounded`, y is the unit state itself.

    Attributes:
        curvature: near the equilibrium V is about this times |y|^2. Zero if V is not positive definite to second order.
        normals, limits: the domain is where normals y <= limits. Its nearest face is about 1 away.
        radial: y . grad V.
        height: the program of V alone.
    """

    def __init__(self, dynamics: Dynamics, function: Node, rounded: bool = True) -> None:
        algebra = dynamics.algebra
        unit = dynamics.plant.unit
        self.dynamics = dynamics
        self.states = algebra.states
        self.variables = algebra.variables
        self.function = algebra.flat(function)
        self.gradient = [algebra.resting(slope) for slope in algebra.gradient(function)]
        self.radial = algebra.radial(self.gradient)
        self.quadratic = function.polynomial is not None and degree(function.polynomial) <= 2
        matrix, self.curvature = self._round() if rounded else (np.eye(self.states), 0.0)
        self.normals = np.vstack([matrix, -matrix])
        self.limits = np.concatenate([unit.high, -unit.low]) * (1 - SLACK)
        whole = np.eye(self.variables)
        whole[: self.states, : self.states] = matrix
        self.frame = Frame(algebra, whole)
        self.height = Program(self.frame, [self.function])

    def _round(self) -> tuple[np.ndarray, float]:
        """A triangular change of coordinates, so that the nonlinear states depend on the first few alone."""
        unit = self.dynamics.plant.unit
        hessian = self.dynamics.jacobian(self.gradient)
        form = (hessian + hessian.T) / 4
        sizes = np.sqrt(abs(form.diagonal()))
        if not (np.isfinite(form).all() and sizes.all()):
            return np.eye(self.states), 0.0
        balanced = form / sizes / sizes[:, None]
        if np.linalg.eigvalsh(balanced)[0] <= _DEFINITE:
            return np.eye(self.states), 0.0
        order = np.argsort(~self.dynamics.nonlinear_states, kind="stable")
        matrix = np.empty_like(form)
        matrix[order] = np.linalg.cholesky(np.linalg.inv(balanced[np.ix_(order, order)])) / sizes[order, None]
        distance = (np.minimum(unit.high, -unit.low) / np.linalg.norm(matrix, axis=1)).min()
        return matrix * distance, float(distance**2)

    def change(self) -> Node:
        """The rate of V along the loop, or its change over one step."""
        return self.dynamics.change(self.function, self.gradient)

    def program(self, *conditions: Node) -> Program:
        """V, and then these functions."""
        return Program(self.frame, [self.function, *conditions])

    @property
    def matrix(self) -> np.ndarray:
        """The unit state is this matrix times y."""
        return self.frame.matrix[: self.states, : self.states]

    @property
    def room(self) -> float:
        """The radius of a ball that lies strictly inside the domain."""
        return float((self.limits / np.linalg.norm(self.normals, axis=1)).min() * (1 - 1e-9))

    def weights(self, radius: np.ndarray) -> np.ndarray:
        """How much the width of a box matters in each variable, when the first box has this radius."""
        of_states = np.full(self.states, 1 / radius[: self.states].max())
        return np.concatenate([of_states, _PARAMETER_WEIGHT * radius[self.states :]])

    def reach(self, points: np.ndarray) -> np.ndarray:
        """How far toward the domain's edge each point lies, where 1 is on it."""
        return np.asarray(np.tensordot(self.normals / self.limits[:, None], points[: self.states], 1).max(0))

    def along(self, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Points moved toward the equilibrium, keeping their parameters. The result is (variables, *shares.shape)."""
        moved = points[:, None] * shares
        moved[self.states :] = points[self.states :, None]
        return np.asarray(moved)

    def state(self, point: np.ndarray) -> np.ndarray:
        """A point in the user's units."""
        return self.dynamics.plant.unit.states(self.matrix @ point[: self.states])

    def ridge_below(self, centre: np.ndarray, radius: np.ndarray, goal: float) -> np.ndarray:
        """For each box of a `Frontier`, a level that V reaches on the way from the equilibrium to any of its points."""
        peak = np.full((1, centre.shape[1]), 0.5)
        for step in _RIDGE_SEARCH:
            shares = peak + step * np.arange(-7, 8)[:, None]
            heights = np.nan_to_num(self.height.at(self.along(centre, shares))[0])
            peak = np.take_along_axis(shares, np.minimum(heights, _RIDGE_HEIGHT * goal).argmax(0)[None], 0)
        # A box around the peak may straddle a fall or an undefined value, so one just before it is tried too.
        before = np.maximum(peak - _RIDGE_SEARCH[0] / 2, 0)
        return np.asarray(np.fmax(self._least(centre, radius, peak), self._least(centre, radius, before)))

    def _least(self, centre: np.ndarray, radius: np.ndarray, share: np.ndarray) -> np.ndarray:
        """A lower bound on V over boxes that are shrunk toward the equilibrium."""
        shrunk = Boxes(self.along(centre, share)[:, 0], self.along(radius, share)[:, 0], 2)
        return Quadric.of(self.height.over(shrunk)[0]).minimum()

    def ridge_above(self, point: np.ndarray) -> float:
        """A proved upper bound on V between the equilibrium and a point."""
        shares = _PATH_CUTS
        for _ in range(3):  # each round cuts the loose stretches in eight
            ends = self.along(point[:, None], shares[:, None])[..., 0]
            centre = (ends[:, 1:] + ends[:, :-1]) / 2
            radius = abs(np.diff(ends)) / 2 + SLACK * abs(point)[:, None]
            height = Quadric.of(self.height.over(Boxes(centre, radius, 2))[0])
            highest = height.maximum()
            loose = np.flatnonzero(highest > height.coefficients[0].max() * (1 + _RIDGE_TOLERANCE))
            if not len(loose):
                break
            shares = np.union1d(shares, np.linspace(shares[loose], shares[loose + 1], 8, endpoint=False))
        return float(np.nan_to_num(highest.max(), nan=np.inf, posinf=np.inf))


def checked_candidate(dynamics: Dynamics, function: sp.Expr, resting: bool = True) -> tuple[sp.Expr, Candidate]:
    """Check what every proof needs of a loop and a function, and rid the function of rounding at the equilibrium.

    A claim that needs no `resting` state also allows parameters that move the equilibrium.
    """
    if resting and (moving := dynamics.moving_parameters):
        raise Unprovable(
            f"Changing {listing(moving)} moves the equilibrium, so the loop cannot come to rest at one point for the "
            "whole range. Remove that range, or add integral action and measure each state from its own resting value."
        )
    node = dynamics.read(function)
    if may_jump([node]):
        raise Unprovable("The function holds sign or Piecewise, so it may jump. Write it with Abs, Min or Max.")
    if node.polynomial is None or any(sum(powers) < 2 for powers in node.polynomial):
        function = _flattened(dynamics, function)
        node = dynamics.read(function)
    if dynamics.is_integrated and node.polynomial is None:
        raise Unprovable("For a sampled plant that is nonlinear or has ranges, the function must be a polynomial.")
    candidate = Candidate(dynamics, node)
    if dynamics.plant.dt and not candidate.quadratic and dynamics.may_jump:
        raise Unprovable("The step may be discontinuous, so it could jump to another piece. Use a quadratic function.")
    return function, candidate


def _flattened(dynamics: Dynamics, function: sp.Expr) -> sp.Expr:
    """The function less its value and slope at rest, if on each state's own axis those are mere rounding."""
    obstacle = "The function's value or slope at the equilibrium is undefined. Write it so that it is smooth there."
    try:
        flat = without_tangent(dynamics.plant, function)
    except InputError:
        raise Unprovable(obstacle) from None
    if flat == function:
        return function
    if undefined(flat):
        raise Unprovable(obstacle)
    unit = dynamics.plant.unit
    axes = np.eye(dynamics.algebra.variables, len(unit.z))
    halfway = np.stack([axes * unit.low / 2, axes * unit.high / 2], axis=1)
    removed, kept = Program(Frame(dynamics.algebra), [dynamics.read(function - flat), dynamics.read(flat)]).at(halfway)
    if not (abs(removed).max(0) <= _ROUNDING * np.nan_to_num(abs(kept), nan=0.0).max(0)).all():
        raise Unprovable("The function is not zero and least at the equilibrium. Subtract its value and slope there.")
    return flat
