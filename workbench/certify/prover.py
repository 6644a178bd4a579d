"""Prove a level of one function by the method that suits it: intervals, sums of squares, or one after the other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify.attraction import region_of
from workbench.certify.budget import OUT_OF_WORK, Budget
from workbench.certify.candidate import Candidate, checked_candidate
from workbench.certify.core import FEW_STATES, Core, parameter_grid
from workbench.certify.dynamics import Dynamics
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node, walk
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.levels import Level, is_tight, largest_level, level_between_samples, lowest_failures
from workbench.certify.obstacles import Unprovable, Unsuitable
from workbench.certify.results import Region
from workbench.certify.search.sharpen import sharpened
from workbench.certify.sos.level import decrease_of, proved_level
from workbench.certify.sos.polynomials import quadratic_part
from workbench.certify.sos.system import PolynomialSystem, polynomial_system
from workbench.errors import InputError
from workbench.model import ClosedLoop
from workbench.model.expressions import LONG, length

AUTO, INTERVALS, SQUARES = METHODS = ("auto", "intervals", "sums-of-squares")

_SOLVER_IMPORT = 0.6  # seconds, charged once
# The longest first turn of intervals, in seconds. A function of higher degree is far harder on the solver.
_QUADRATIC_TURN = 1.0
_POLYNOMIAL_TURN = 10.0
_PATH_SHARE = 0.25  # of the budget, kept for the path between samples
_COEFFICIENT_HALVINGS = 8  # of the parameter ranges, to enclose a coefficient


@dataclass(frozen=True)
class Proof:
    """A region, and the function's coordinates if a proof could be attempted."""

    region: Region
    candidate: Candidate | None = None


class Prover:
    """Proves regions of one closed loop."""

    def __init__(self, loop: ClosedLoop, tolerance: float, method: str = AUTO) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(map(repr, METHODS))}, and it is {method!r}.")
        self.dynamics = Dynamics(loop)
        self.loop = self.dynamics.loop
        self.tolerance = tolerance
        self.method = method
        self._import_cost = _SOLVER_IMPORT

    def prove(self, lyapunov: sp.Expr, budget: Budget) -> Proof:
        """The function is an inner expression. Raises `Unsuitable` only if sums of squares were asked for."""
        progress.report("Proving the region of attraction")
        try:
            lyapunov, candidate = checked_candidate(self.dynamics, lyapunov)
            if self.loop.plant.source:
                return Proof(self._sampled_region(lyapunov, candidate, budget), candidate)
            return Proof(self._region(lyapunov, candidate, budget), candidate)
        except Unprovable as obstacle:
            return Proof(self.nothing(lyapunov, str(obstacle)))

    def nothing(self, lyapunov: sp.Expr, reason: str = "") -> Region:
        """The region that claims nothing."""
        return Region(self.loop.plant.present(lyapunov), 0.0, np.inf, reason=reason, loop=self.loop)

    def _sampled_region(self, lyapunov: sp.Expr, candidate: Candidate, budget: Budget) -> Region:
        """V decreases from sample to sample, and the level is cut back until the path between stays in the domain."""
        if self.method == SQUARES:
            raise Unsuitable("the step of a sampled plant is not a polynomial with known coefficients")
        change = candidate.change()
        found = largest_level(candidate, [change], budget.part((1 - _PATH_SHARE) * budget.left), self.tolerance)
        level = level_between_samples(candidate, found.level, budget)
        region = region_of(candidate, lyapunov, change, replace(found, level=level), self.tolerance)
        if not found.level or is_tight(level, found.level, self.tolerance):
            return region
        reason = "Above this level the state is not shown to stay in the domain between samples."
        advice = f" {OUT_OF_WORK}" if budget.spent else ""
        return replace(region, reason=reason + advice, budget_ended=budget.spent)

    def _region(self, lyapunov: sp.Expr, candidate: Candidate, budget: Budget) -> Region:
        """Intervals get a short turn. If that does not settle it, sums of squares follow, then intervals again."""
        change = candidate.change()

        def by_intervals(share: Budget) -> Level:
            if self.dynamics.undamped_modes:  # the ball needs V to fall to second order in every direction
                return Level(0.0, Core(), lowest_failures(candidate, candidate.program(change)), finished=True)
            return largest_level(candidate, [change], share, self.tolerance)

        def described(found: Level) -> Region:
            return region_of(candidate, lyapunov, change, found, self.tolerance)

        system = self._polynomial_system(lyapunov, budget)
        if system is None:
            return described(by_intervals(budget))
        boxes_may_finish = candidate.states <= FEW_STATES and self.method == AUTO
        longest = _QUADRATIC_TURN if candidate.quadratic else _POLYNOMIAL_TURN
        turn = budget.part(min(budget.left / 3, longest) if boxes_may_finish else 0.0)
        first = by_intervals(turn)
        if self.method == AUTO and self._is_tight(first):
            return described(first)
        share = budget.part(budget.left / 2 if boxes_may_finish else budget.left)
        squares = self._by_squares(system, candidate, change, first, share)
        if self.method == AUTO:
            if turn.spent and not (self._is_tight(squares) or budget.spent):
                first = max(first, by_intervals(budget), key=lambda found: found.level)
            if first.level >= squares.level:
                return described(replace(first, hits=first.hits.lowest(squares.hits)))
        region = described(squares)
        return replace(region, method=SQUARES, reason=region.reason and _shortfall(squares))

    def _is_tight(self, found: Level) -> bool:
        return is_tight(found.level, found.hits.levels[0], self.tolerance)

    @cached_property
    def _rates(self) -> tuple[sp.Expr, ...]:
        """In a short loop the policy may cancel the plant's sines. A long one, such as a network, is not tried."""
        dynamics = self.dynamics
        if max(map(length, self.loop.policy + self.loop.plant.rates)) > LONG:
            functions = [node for node in walk(dynamics.rates) if node.kind == "function"]
            if any(map(dynamics.algebra.degree, functions)):
                raise Unsuitable("the closed loop is not a polynomial in the states")
        return self.loop.rates(ranged=True)

    def _polynomial_system(self, lyapunov: sp.Expr, budget: Budget) -> PolynomialSystem | None:
        """The loop for sums of squares, unless they are ruled out, do not apply, or would not fit the budget."""
        if self.method == INTERVALS or (self.method == AUTO and budget.left < 1.5 * self._import_cost):
            return None
        plant = self.loop.plant
        try:
            system = polynomial_system(
                plant.unit.z, self._rates, plant.unit.to_unit(lyapunov), bool(plant.dt), self._enclose
            )
        except Unsuitable:
            if self.method == SQUARES:
                raise
            return None
        return None if self._would_rest_on_rounding(system) else system

    def _would_rest_on_rounding(self, system: PolynomialSystem) -> bool:
        """Whether V changes, to second order, along a mode that is undamped to within rounding."""
        if not self.dynamics.undamped_modes:
            return False
        damped = self.dynamics.algebra.states - self.dynamics.undamped_modes
        decreases = (decrease_of(system.lyapunov, rates, system.discrete) for rates in system.corners)
        return any(quadratic_part(decrease).rank() > damped for decrease in decreases)

    def _by_squares(
        self, system: PolynomialSystem, candidate: Candidate, change: Node, first: Level, budget: Budget
    ) -> Level:
        progress.report("Proving the region of attraction by sums of squares")
        budget.spend(min(self._import_cost, budget.left / 2))
        self._import_cost = 0.0
        hits = sharpened(candidate, candidate.program(change), first.hits)
        box = [(_inward(low), _inward(high)) for low, high in self.loop.plant.unit.domain]
        upper = hits.levels[0]
        level = proved_level(system.lyapunov, system.targets(), box, upper, tolerance=self.tolerance, budget=budget)
        return Level(float(level), first.core, hits, not budget.spent)

    def _enclose(self, constant: sp.Expr) -> tuple[float, float]:
        """Bounds on an expression of the parameters, from a grid of boxes over their ranges."""
        algebra = self.dynamics.algebra
        used = [algebra.states + k for k, p in enumerate(self.dynamics.ranges) if constant.has(p)]
        grid = parameter_grid(len(used), _COEFFICIENT_HALVINGS)
        centre, radius = np.zeros((2, algebra.variables, grid.shape[1]))
        centre[used], radius[used] = np.split(grid, 2)
        bounds = Program(Frame(algebra), [self.dynamics.read(constant)]).over(Boxes(centre, radius, 2))[0].range
        return float(bounds.low.min()), float(bounds.high.max())


def _inward(end: sp.Expr) -> sp.Rational:
    """An end of the unit domain as a rational, moved toward the origin if it has to be rounded."""
    return sp.QQ.from_sympy(end if end.is_Rational else sp.Rational(float(end.evalf(30)) * (1 - 1e-15)))


def _shortfall(found: Level) -> str:
    if not found.finished:
        return OUT_OF_WORK
    levels = "any higher level" if found.level else "any level"
    return f"No sum-of-squares certificate was found at {levels}, within the limits on size and work."
