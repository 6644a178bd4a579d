"""The largest region that can be proved within a budget: offered functions first, then polynomials of rising degree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate, checked_candidate
from workbench.certify.core import BOXED_STATES, FEW_STATES
from workbench.certify.obstacles import Unprovable, Unsuitable
from workbench.certify.prover import Prover
from workbench.certify.results import Region
from workbench.certify.search import rays
from workbench.certify.search.common import common_form
from workbench.certify.search.field import VectorField
from workbench.certify.search.grow import fitted, grow, merit
from workbench.certify.search.marginal import marginal_forms
from workbench.certify.search.measure import Worth, ball_volume, worth_of
from workbench.certify.search.shape import Basis, Shape
from workbench.model.requirements import Box
from workbench.model.text import assignment
from workbench.numerics.boxes import corners, spread

_MOST_TERMS = 150  # a round of the search costs the cube of this
_HIGHEST_DEGREE = 12  # beyond which a function is too long to read or export
_WORTHWHILE = 0.003  # the share of volume that a later function, which is also a longer one, must add to be preferred
_NEAR_ITS_BOUND = 0.9  # a proof that reaches this share of its counterexample's level is keeping up with the search
_FULL = 0.98  # a region with this share of the domain's volume ends any search
_START_CORNERS = 4096  # all of them, up to twelve states
_START_SAMPLES = 200

# A region is wide if it has the volume of an ellipsoid this share as wide as the domain. That ends a search of no more
# than this many seconds. It also ends a paced one, if only the domain holds the function back: then the loop is easy.
_WIDE = 0.75
_SMALL_BUDGET = 2.0

# A paced search that gains this share of volume with one degree gets this multiple of that degree's work for the next.
# With less gain it ends, as each degree adds about a third of what the last one did.
_GAIN = 0.03
_NEXT_DEGREE = 6
_CHEAP_STATES = 3  # up to this many, a quartic is cheap enough to be tried after any ellipsoid

_GROWING = 0.4  # the share of what is left that growing one shape may take, and then
_PROVING = 2 / 3  # the share that its proof may


@dataclass(frozen=True)
class _Entry:
    """An inner function, what is proved of it, and what that is worth. In a preview the worth is only hoped for."""

    function: sp.Expr
    region: Region
    worth: Worth
    is_easy: bool = False

    @property
    def is_tight(self) -> bool:
        return self.region.level > _NEAR_ITS_BOUND * self.region.upper


def largest_region(
    prover: Prover, candidates: Sequence[sp.Expr], starts: Box | None, budget: Budget, longest: float | None = None
) -> Region:
    """The candidates are inner expressions, and `starts` is in the user's units.

    A region that seems to hold the starts beats any that does not. Otherwise the larger volume wins. With `longest`
    the search is paced: while it gains, it extends the budget up to that many seconds.
    """
    search = _Search(prover, starts, budget, longest)
    waiting = sorted(map(search.preview, candidates), key=lambda entry: entry.worth, reverse=True)
    # Beyond a few states, an ellipsoid of the search's own is proved far sooner than a learned polynomial.
    is_cheap = search.size <= FEW_STATES
    if waiting and is_cheap and search.suffices(waiting[0].worth, waiting[0].is_easy):
        search.offer(waiting.pop(0).function, _PROVING * budget.left)
    if not search.is_done():
        search.propose()
    for entry in waiting:
        if entry.worth > search.best().worth:
            search.offer(entry.function, budget.left / 2)
    best = search.best()
    return replace(
        best.region,
        reason=best.region.reason if best.region.level else search.obstacle or best.region.reason,
        volume=best.worth.volume * float(prover.loop.plant.unit.scale.prod()),
        budget_ended=best.region.budget_ended or (search.cut_short and not search.is_done()),
    )


def _sampled_failures(candidate: Candidate) -> rays.Hits:
    return rays.failures(candidate, candidate.program(candidate.change()), rays.directions(candidate, 32), passes=2)


class _Search:
    """Offers functions to the prover, and keeps what it says of each.

    Attributes:
        obstacle: why no function of the search's own can work, if none can.
        cut_short: whether the budget ended a climb through the degrees that could have gone on.
    """

    def __init__(self, prover: Prover, starts: Box | None, budget: Budget, longest: float | None) -> None:
        self.prover = prover
        self.dynamics = prover.dynamics
        self.budget = budget
        self.unit = prover.loop.plant.unit
        self.size = len(self.unit.z)
        self.starts = np.zeros((0, self.size))
        if starts is not None:
            low, high = self.unit.points(np.array(starts, float).T)
            points = np.vstack([corners(low, high, _START_CORNERS), spread(low, high, _START_SAMPLES)])
            self.starts = np.unique(points[points.any(1)], axis=0)
        self.entries: list[_Entry] = []
        self.obstacle = ""
        self.cut_short = False
        self._longest = longest
        self._is_hurried = longest is None and budget.seconds <= _SMALL_BUDGET
        self._offered_forms: list[np.ndarray] = []

    def _worth(self, candidate: Candidate | None, level: float) -> Worth:
        return Worth() if candidate is None else worth_of(candidate, level, self.starts)

    def preview(self, function: sp.Expr) -> _Entry:
        """What samples say that a function could be worth, with nothing proved."""
        entry = _Entry(function, self.prover.nothing(function), Worth())
        try:
            _, candidate = checked_candidate(self.dynamics, function)
            hits = _sampled_failures(candidate)
        except Unprovable:
            return entry
        if candidate.curvature:
            to_round = np.linalg.inv(candidate.matrix)
            self._offered_forms.append(to_round.T @ to_round)
        return replace(entry, worth=self._worth(candidate, hits.levels.min()), is_easy=self._is_easy(candidate))

    def _is_easy(self, candidate: Candidate) -> bool:
        """Whether the search is paced, and the function falls along every sampled ray as far as the domain's edge."""
        return bool(self._longest and rays.is_outside(candidate, _sampled_failures(candidate).points).all())

    def offer(self, function: sp.Expr, seconds: float) -> _Entry:
        """Prove what can be proved of a function in about this long."""
        try:
            proof = self.prover.prove(function, self.budget.part(seconds))
        except Unsuitable:
            if not self.entries:
                raise
            return _Entry(function, self.prover.nothing(function), Worth())
        region = proof.region
        worth = self._worth(proof.candidate, region.level)
        is_easy = proof.candidate is not None and self._is_easy(proof.candidate)
        self.entries.append(_Entry(function, region, worth, is_easy))
        self.budget.spend(0.02 + 0.002 * self.size**2)  # reading the function and measuring its region
        return self.entries[-1]

    def best(self) -> _Entry:
        best = next((entry for entry in self.entries if entry.region.level), self.entries[-1])
        for entry in self.entries:
            if entry.worth.beats(best.worth, _WORTHWHILE):
                best = entry
        return best

    def suffices(self, worth: Worth, is_easy: bool) -> bool:
        """Whether a region all but fills the domain or, where that is enough, is wide."""
        filled = worth.volume / (self.unit.high - self.unit.low).prod()
        width = (filled * 2**self.size / ball_volume(self.size)) ** (1 / self.size)
        return worth.holds_starts and bool(filled > _FULL or ((self._is_hurried or is_easy) and width > _WIDE))

    def is_done(self) -> bool:
        return any(self.suffices(entry.worth, entry.is_easy) for entry in self.entries)

    def propose(self) -> None:
        """Offer functions of the search's own. The first is offered however little time is left."""
        try:
            field = VectorField(self.dynamics, cautious=self.size > FEW_STATES)
        except Unprovable:
            return self._give_up()
        if self.dynamics.moving_parameters:
            return self._give_up()
        if field.decay < 0:
            ranged = field.worst_parameters
            where = assignment(ranged, ranged.values())
            return self._give_up(f"The linearised loop is unstable at {where}." if ranged else None)
        if not field.decay:
            for marginal in marginal_forms(self.unit.z, field.jacobians[0], self.unit.scale):
                self.offer(self.unit.from_unit(marginal), self.budget.left / 2)
            return None
        form = common_form(field)
        if form is None:
            return self._give_up("No one quadratic was found to decrease for every parameter value. Narrow the ranges.")
        if self.dynamics.ranges:
            field.widen_margin(form)
        plain = fitted(form, field)
        earlier = len(self.entries)
        self._grow(plain, field)
        # A grown shape decreases only just, so where its proof fell short the plain one may prove more.
        kept_up = any(entry.is_tight for entry in self.entries[earlier:])
        if not kept_up and self._proved_volume() < 2 * ball_volume(self.size) * math.exp(plain.log_volume()):
            self._offer_shape(plain, self.budget.left / 2)
        return None

    def _proved_volume(self) -> float:
        return max((entry.worth.volume for entry in self.entries), default=0.0)

    def _give_up(self, obstacle: str | None = None) -> None:
        """No function can work. Unless the cause is known, the prover explains it from a plain one."""
        entry = self.offer(self.unit.from_unit(sp.Add(*(z**2 for z in self.unit.z))), 0.0)
        self.obstacle = obstacle or entry.region.reason

    def _grow(self, plain: Shape, field: VectorField) -> None:
        """Start from the largest ellipsoid at hand, which in many states saves many rounds."""
        seeds = [fitted(form, field) for form in self._offered_forms if self.size > 2 and field.share(form) > 0]
        seed = max([plain, *seeds], key=Shape.log_volume)
        # In five or six states, the quick proof of a cautious ellipsoid comes first, and boxes may then prove more.
        bold = VectorField(self.dynamics) if FEW_STATES < self.size <= BOXED_STATES else field
        if bold.margin < field.margin or len(bold.walls) < len(field.walls):
            self._climb_degrees(seed, field, self.starts, highest=2)
            if self.budget.left > self.budget.seconds / 3 and not self.is_done():
                self._climb_degrees(seed, bold, self.starts)
        else:
            self._climb_degrees(seed, field, self.starts)
        # Starts that are out of reach only distort the shape.
        if len(self.starts) and not any(entry.worth.holds_starts for entry in self.entries):
            self._climb_degrees(seed, field, self.starts[:0])

    def _climb_degrees(
        self, shape: Shape, field: VectorField, starts: np.ndarray, highest: int = _HIGHEST_DEGREE
    ) -> None:
        """Each degree starts from the last one's shape, for as long as proofs keep up and the region grows."""
        budget = self.budget
        even = field.is_odd() and not len(starts)
        work = 0.0
        for degree in range(2, highest + 1, 2):
            if degree > 2 and Basis.count(self.size, degree, even) > _MOST_TERMS:
                return
            if budget.spent or budget.left < 2 * work:
                self.cut_short = True
                return
            progress.report(f"Searching for a Lyapunov function of degree {degree}")
            began = budget.charged
            before = merit(shape, starts)
            turn = budget.part(_GROWING * budget.left)
            shape = grow(shape.in_basis(Basis(self.size, degree, even)), field, starts, turn)
            gain = merit(shape, starts) - before
            is_stalled = degree == 4 and gain < _GAIN and self._may_stall()
            if degree > 2 and gain < _WORTHWHILE and not is_stalled:
                self.cut_short |= turn.spent
                return
            entry = self._offer_shape(shape, _PROVING * budget.left)
            self.cut_short |= entry.region.budget_ended
            if not entry.is_tight or self.is_done():
                return
            shape = shape.at_level(min(entry.region.upper, 1.0))
            work = budget.charged - began
            if self._longest and degree > 2 and gain < _GAIN and not is_stalled:
                return
            if self._longest and (degree > 2 or self.size <= _CHEAP_STATES):
                budget.seconds = max(budget.seconds, min(budget.charged + _NEXT_DEGREE * work, self._longest))

    def _may_stall(self) -> bool:
        """Whether a sextic is worth trying after a quartic that gained nothing.

        A narrow valley of the loop, as under a network, can hold both an ellipsoid and a quartic to a small region.
        """
        return self.size <= _CHEAP_STATES and not self.suffices(self.best().worth, is_easy=True)

    def _offer_shape(self, shape: Shape, seconds: float) -> _Entry:
        return self.offer(self.unit.from_unit(shape.expression(self.unit.z)), seconds)
