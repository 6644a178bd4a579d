"""The largest region that can be proved within a budget: offered functions first, then polynomials of rising degree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify import rays
from workbench.certify.attraction import Unprovable, survey
from workbench.certify.budget import Budget
from workbench.certify.core import BOXED_STATES, FEW_STATES
from workbench.certify.enclose.program import Program
from workbench.certify.landscape import Landscape
from workbench.certify.prover import Prover
from workbench.certify.results import Region
from workbench.certify.search.common import common_form
from workbench.certify.search.grow import fitted, grow, merit
from workbench.certify.search.marginal import marginal_forms
from workbench.certify.search.measure import ball_volume, level_to_hold, volume
from workbench.certify.search.samples import SampledLoop
from workbench.certify.search.shape import Basis, Shape
from workbench.certify.sos.loop import Unsuitable
from workbench.model.requirements import Box
from workbench.model.text import assignment
from workbench.numerics.boxes import corners, spread

_MOST_TERMS = 150
_HIGHEST_DEGREE = 12
# A later function, which is also a longer one, must add this share of volume to be preferred.
_WORTHWHILE = 0.003
# With no more than this many seconds, a region is good enough if it is about as wide as this share of the domain.
_SMALL_BUDGET, _WIDE = 2.0, 0.75


@dataclass(frozen=True, order=True)
class _Worth:
    """How regions rank: first by whether they seem to hold the starts, then by volume in unit coordinates."""

    holds_starts: bool = False
    volume: float = 0.0

    def beats(self, other: "_Worth") -> bool:
        return self > replace(other, volume=other.volume * (1 + _WORTHWHILE))


_NOTHING = _Worth()


@dataclass(frozen=True)
class _Entry:
    """An inner function, the worth of what is proved of it, and the worth that a complete proof could reach."""

    function: sp.Expr
    region: Region
    worth: _Worth = _NOTHING
    hope: _Worth = _NOTHING
    seconds: float = 0.0
    finished: bool = True

    @property
    def is_tight(self) -> bool:
        return self.region.level > 0.9 * self.region.upper


def largest_region(prover: Prover, candidates: Sequence[sp.Expr], starts: Box | None, budget: Budget) -> Region:
    """The candidates are inner expressions, and `starts` is in the user's units.

    A region that seems to hold the starts beats any that does not. Otherwise the larger volume wins.
    """
    search = _Search(prover, starts, budget)
    waiting = sorted(map(search.preview, candidates), key=lambda entry: entry.hope, reverse=True)
    if waiting and search.suffices(waiting[0].hope):
        search.offer(waiting.pop(0).function, budget.left * 2 / 3)
    if not search.is_done():
        search.propose()
    for entry in waiting:
        if entry.hope > search.best().worth:
            search.offer(entry.function, budget.left / 2)
    search.finish_a_proof()
    best = search.best()
    reason = best.region.reason if best.region.level else search.obstacle or best.region.reason
    return replace(best.region, reason=reason, volume=best.worth.volume * float(prover.plant.unit.scale.prod()))


class _Search:
    def __init__(self, prover: Prover, starts: Box | None, budget: Budget) -> None:
        self.prover, self.budget, self.unit = prover, budget, prover.plant.unit
        self.size = len(self.unit.z)
        self.starts = np.zeros((0, self.size))
        if starts is not None:
            low, high = self.unit.points(np.array(starts, float).T)
            points = np.unique(np.vstack([corners(low, high, 4096), spread(low, high, 200)]), axis=0)
            self.starts = points[points.any(1)]
        self.entries: list[_Entry] = []
        self.obstacle = ""
        self._forms: list[np.ndarray] = []

    def _worth(self, landscape: Landscape | None, level: float) -> _Worth:
        if landscape is None or not level > 0:
            return _NOTHING
        return _Worth(level_to_hold(landscape, self.starts) <= level, volume(landscape, level))

    def preview(self, function: sp.Expr) -> _Entry:
        """What samples say that a function could be worth, with nothing proved."""
        entry, loop = _Entry(function, Region(function, 0.0, math.inf)), self.prover.loop
        try:
            landscape = survey(loop, function)[1]
        except Unprovable:
            return entry
        if landscape.curvature:
            whiten = np.linalg.inv(landscape.frame.matrix[: self.size, : self.size])
            self._forms.append(whiten.T @ whiten)
        program = Program(landscape.frame, [landscape.function, loop.change(landscape.function, landscape.gradient)])
        hits = rays.failures(landscape, program, rays.directions(landscape, 32 * self.size), 2)
        return replace(entry, hope=self._worth(landscape, hits.levels.min()))

    def offer(self, function: sp.Expr, seconds: float) -> _Entry:
        """Prove what can be proved of a function in about this long."""
        turn = self.budget.part(seconds)
        try:
            proof = self.prover.prove(function, turn)
        except Unsuitable:
            if not self.entries:
                raise
            return _Entry(function, Region(function, 0.0, math.inf))
        region = proof.region
        worth, hope = (self._worth(proof.landscape, level) for level in (region.level, region.upper))
        self.entries.append(_Entry(function, region, worth, hope, turn.charged, not turn.spent))
        self.budget.spend(0.02 + 0.002 * self.size**2)
        return self.entries[-1]

    def best(self) -> _Entry:
        best = next((entry for entry in self.entries if entry.region.level), self.entries[-1])
        for entry in self.entries:
            if entry.worth.beats(best.worth):
                best = entry
        return best

    def suffices(self, worth: _Worth) -> bool:
        """Whether a region all but fills the domain or, when time is short, is not much thinner than it."""
        filled = worth.volume / (self.unit.high - self.unit.low).prod()
        width = (filled * 2**self.size / ball_volume(self.size)) ** (1 / self.size)
        return worth.holds_starts and bool(filled > 0.98 or (self.budget.seconds <= _SMALL_BUDGET and width > _WIDE))

    def is_done(self) -> bool:
        return any(self.suffices(entry.worth) for entry in self.entries)

    def propose(self) -> None:
        """Offer functions of the search's own. The first is offered however little time is left."""
        unit, loop = self.unit, SampledLoop(self.prover.loop, cautious=self.size > FEW_STATES)
        if loop.decay < 0 or self.prover.loop.moving_parameters:
            self._give_up(loop)
            return
        if not loop.decay:
            for form in marginal_forms(unit.z, loop.jacobians[0], unit.scale):
                self.offer(unit.from_unit(form), self.budget.left / 2)
            return
        form = common_form(loop)
        if form is None:
            self.offer(unit.from_unit(sp.Add(*(z**2 for z in unit.z))), 0.0)
            self.obstacle = "No one quadratic was found to decrease for every parameter value. Narrow the ranges."
            return
        if self.prover.loop.ranges:  # a thin margin would have to be proved on very many boxes of parameters
            loop.margin = max(0.02, min(0.3, loop.share(form) / 2))
        plain, offered = fitted(form, loop), len(self.entries)
        self._grow(plain, loop)
        # A grown shape decreases only just, so where its proof fell short the plain one may prove more.
        tight = any(entry.is_tight for entry in self.entries[offered:])
        proved = max((entry.worth.volume for entry in self.entries), default=0.0)
        if not tight and proved < 2 * ball_volume(self.size) * math.exp(plain.log_volume()):
            self._offer_shape(plain, self.budget.left / 2)

    def _grow(self, plain: Shape, loop: SampledLoop) -> None:
        """Start from the largest ellipsoid at hand, which in many states saves many rounds."""
        seeds = [fitted(form, loop) for form in self._forms if self.size > 2 and loop.share(form) > 0]
        seed = max([plain, *seeds], key=Shape.log_volume)
        if not self.budget.spent:
            self._climb_degrees(seed, loop, self.starts)
        if FEW_STATES < self.size <= BOXED_STATES and self.budget.left > self.budget.seconds / 3 and not self.is_done():
            bold = SampledLoop(self.prover.loop)
            if bold.margin < loop.margin or len(bold.walls) < len(loop.walls):
                self._climb_degrees(seed, bold, self.starts)
        if len(self.starts) and not (self.budget.spent or self.best().worth.holds_starts):
            self._climb_degrees(seed, loop, self.starts[:0])

    def _give_up(self, loop: SampledLoop) -> None:
        """No function can work, so offer a plain one for the prover to explain why."""
        entry = self.offer(self.unit.from_unit(sp.Add(*(z**2 for z in self.unit.z))), 0.0)
        ranged = loop.worst_parameters
        self.entries[-1], self.obstacle = replace(entry, finished=True), entry.region.reason
        if ranged and not self.prover.loop.moving_parameters:
            self.obstacle = f"The linearised loop is unstable at {assignment(ranged, ranged.values())}."

    def _climb_degrees(self, shape: Shape, loop: SampledLoop, starts: np.ndarray) -> None:
        """Each degree starts from the last one's shape, for as long as proofs keep up and the region grows."""
        even = loop.is_odd() and not len(starts)
        for degree in range(2, _HIGHEST_DEGREE + 1, 2):
            progress.report(f"Searching for a Lyapunov function of degree {degree}")
            before, merit_before = self.budget.left, merit(shape, starts)
            shape = grow(shape.in_basis(Basis(self.size, degree, even)), loop, starts, self.budget.part(0.4 * before))
            if degree > 2 and merit(shape, starts) < merit_before + _WORTHWHILE:
                return
            entry = self._offer_shape(shape, self.budget.left * 2 / 3)
            shape = shape.at_level(min(entry.region.upper, 1.0) or 1.0)
            short_of_time = self.budget.spent or self.budget.left < 2 * (before - self.budget.left)
            too_long = Basis.count(self.size, degree + 2, even) > _MOST_TERMS
            if not entry.is_tight or short_of_time or too_long or self.is_done():
                return

    def _offer_shape(self, shape: Shape, seconds: float) -> _Entry:
        return self.offer(self.unit.from_unit(shape.expression(self.unit.z)), seconds)

    def finish_a_proof(self) -> None:
        """Give the remaining time to the most promising proof that ran out of it."""
        best = self.best().worth
        unfinished = [e for e in self.entries if not e.finished and e.hope.beats(best)]
        affordable = [e for e in unfinished if self.budget.left > 2 * e.seconds]
        if affordable and not (self.budget.spent or self.is_done()):
            self.offer(max(affordable, key=lambda e: e.worth.volume * e.hope.volume).function, self.budget.left)
