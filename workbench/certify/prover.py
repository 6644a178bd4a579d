"""Prove a level of one function by the method that suits it: intervals, sums of squares, or one after the other."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify.attraction import Unprovable, region_of, survey
from workbench.certify.budget import Budget
from workbench.certify.core import FEW_STATES
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.landscape import Landscape
from workbench.certify.levels import Level, largest_level
from workbench.certify.loop import Loop
from workbench.certify.results import Region
from workbench.certify.sos.aim import sharpened
from workbench.certify.sos.level import proved_level
from workbench.certify.sos.loop import PolynomialLoop, Unsuitable, read
from workbench.errors import InputError
from workbench.model import Plant

AUTO, INTERVALS, SQUARES = METHODS = ("auto", "intervals", "sums-of-squares")

_SOLVER_IMPORT = 0.6  # seconds


@dataclass(frozen=True)
class Proof:
    """A region, and the function's coordinates if a proof could be attempted."""

    region: Region
    landscape: Landscape | None = None


class Prover:
    """Proves regions of one closed loop. The policy comes from `Plant.adopt_policy`."""

    def __init__(self, plant: Plant, policy: Sequence[sp.Expr], tolerance: float, method: str = AUTO) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(map(repr, METHODS))}, and it is {method!r}.")
        self.plant, self.loop, self.tolerance, self.method = plant, Loop(plant, policy), tolerance, method
        self._import_cost = _SOLVER_IMPORT

    @cached_property
    def _rates(self) -> tuple[sp.Expr, ...]:
        """The closed loop in unit coordinates, with the ranged parameters as symbols."""
        return self.plant.unit.closed_loop(self.loop.policy, ranged=True)

    def prove(self, lyapunov: sp.Expr, budget: Budget) -> Proof:
        """The function is an inner expression. Raises `Unsuitable` only if sums of squares were asked for."""
        progress.report("Proving the region of attraction")
        try:
            lyapunov, landscape = survey(self.loop, lyapunov)
        except Unprovable as obstacle:
            return Proof(Region(self.plant.present(lyapunov), 0.0, np.inf, reason=str(obstacle)))
        change = self.loop.change(landscape.function, landscape.gradient)
        return Proof(self._region(lyapunov, landscape, change, budget), landscape)

    def _region(self, lyapunov: sp.Expr, landscape: Landscape, change: Node, budget: Budget) -> Region:
        """Intervals get a short turn. If that does not settle it, sums of squares follow, then intervals again."""

        def by_intervals(share: Budget) -> Level:
            return largest_level(landscape, [change], share, self.tolerance)

        def described(found: Level) -> Region:
            return region_of(landscape, lyapunov, change, found, self.tolerance)

        polynomials = self._polynomials(lyapunov, budget)
        if polynomials is None:
            return described(by_intervals(budget))
        few = landscape.states <= FEW_STATES and self.method == AUTO
        turn = budget.part(few * min(budget.left / 3, 1.0 if landscape.quadratic else 10.0))
        first = by_intervals(turn)
        if self.method == AUTO and self._is_tight(first):
            return described(first)
        squares = self._by_squares(polynomials, landscape, change, first, budget.part(budget.left / (1 + few)))
        if self.method == AUTO:
            if turn.spent and not (self._is_tight(squares) or budget.spent):
                first = max(first, by_intervals(budget), key=lambda found: found.level)
            if first.level >= squares.level:
                return described(replace(first, hits=first.hits.lowest(4, squares.hits)))
        region = described(squares)
        return replace(region, method=SQUARES, reason=region.reason and _shortfall(squares))

    def _is_tight(self, found: Level) -> bool:
        return bool(found.level >= (1 - 10 * self.tolerance) * found.hits.levels[0])

    def _polynomials(self, lyapunov: sp.Expr, budget: Budget) -> PolynomialLoop | None:
        """The loop for sums of squares, unless they are ruled out, do not apply, or would not fit the budget."""
        if self.method == INTERVALS or (self.method == AUTO and budget.left < 1.5 * self._import_cost):
            return None
        unit = self.plant.unit
        try:
            return read(unit.z, self._rates, unit.to_unit(lyapunov), bool(self.plant.dt), self._enclose)
        except Unsuitable:
            if self.method == SQUARES:
                raise
            return None

    def _by_squares(
        self, polynomials: PolynomialLoop, landscape: Landscape, change: Node, first: Level, budget: Budget
    ) -> Level:
        progress.report("Proving the region of attraction by sums of squares")
        budget.spend(min(self._import_cost, budget.left / 2))
        self._import_cost = 0.0
        hits = sharpened(landscape, Program(landscape.frame, [landscape.function, change]), first.hits)
        box = [(_inward(low), _inward(high)) for low, high in self.plant.unit.domain]
        level = proved_level(
            polynomials.lyapunov, polynomials.targets(), box, hits.levels[0], tolerance=self.tolerance, budget=budget
        )
        return Level(float(level), first.core, hits, not budget.spent)

    def _enclose(self, constant: sp.Expr) -> tuple[float, float]:
        """Bounds on an expression of the parameters, from a grid of boxes over their ranges."""
        algebra = self.loop.algebra
        used = np.array([False] * algebra.states + [constant.has(p) for p in self.loop.ranges])
        pieces = 2 ** (8 // max(used.sum(), 1))
        middles = (2 * np.arange(pieces) + 1) / pieces - 1
        centres = np.array(list(itertools.product(*(middles if varies else [0.0] for varies in used)))).T
        boxes = Boxes(centres, np.outer(used / pieces, np.ones(centres.shape[1])), 2)
        bounds = Program(Frame(algebra), [self.loop.read(constant)]).over(boxes)[0].range
        return float(bounds.low.min()), float(bounds.high.max())


def _inward(end: sp.Expr) -> sp.Rational:
    """An end of the unit domain as a rational, moved toward the origin if it has to be rounded."""
    return sp.QQ.from_sympy(end if end.is_Rational else sp.Rational(float(end.evalf(30)) * (1 - 1e-15)))


def _shortfall(found: Level) -> str:
    if not found.finished:
        return "The time budget ran out. A larger time_budget may prove more."
    levels = "any higher level" if found.level else "any level"
    return f"No sum-of-squares certificate was found at {levels}, within the size limit and the time budget."
