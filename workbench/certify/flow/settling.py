"""Prove that a box of starts settles: the required one, or the widest that can be proved."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.flow.boxes import in_unit, ranges_of, rounded_up, scaled_domain, width_share
from workbench.certify.flow.fallback import with_region
from workbench.certify.flow.follow import Follower, Goal, Outcome
from workbench.certify.flow.pieces import Starts
from workbench.certify.flow.rest import contracting_box
from workbench.certify.flow.results import Settling
from workbench.certify.flow.samples import Simulator, moves_rest, samples_of
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.system import system_of
from workbench.certify.flow.tube import shortfall, tube_of
from workbench.certify.results import Region
from workbench.model import ClosedLoop
from workbench.model.requirements import Box, Requirements

_REQUIRED_SECONDS = 120.0
_SEARCH_SECONDS = 60.0
_SETTLED = 0.02  # without a required accuracy, a state has settled within this share of how far out the starts reach
_BAND_MARGIN = 1.25  # or within this many times the band in which it ends
# The boxes that the search tries, as shares of the widest that works in simulation.
_RUNGS = (0.98, 0.94, 0.86, 0.78, 0.72, 0.62, 0.53, 0.42, 0.3, 0.2, 0.12, 0.05, 0.01)
_FIRST_RUNGS = (0, 1, 3, 6, 8, 10, 11, 12)  # tried together at first, with few pieces each
_FIRST_PIECES = 4
_WIDE_ENOUGH = 0.9


def prove_settling(
    loop: ClosedLoop,
    requirements: Requirements | None = None,
    *,
    region: Region | None = None,
    time_budget: float | None = None,
) -> Settling:
    """Prove the required starts, accuracy and settling time. Without required starts, search for the widest box."""
    requirements = requirements or Requirements()
    box = requirements.box(loop.plant)
    budget = Budget.of(time_budget, _SEARCH_SECONDS if box is None else _REQUIRED_SECONDS)
    with np.errstate(all="ignore"):
        prover = _Prover(loop, requirements, box, budget)
        if not prover.stepper.is_stable:
            settling = Settling(loop, reason="The loop's linearisation at rest is not stable, so no set shrinks there.")
        else:
            settling = prover.search() if box is None else prover.prove(box)
    return replace(with_region(settling, requirements, region), seconds=budget.elapsed)


class _Prover:
    def __init__(self, loop: ClosedLoop, requirements: Requirements, box: Box | None, budget: Budget) -> None:
        self._loop = loop
        self._plant = plant = loop.plant
        self._budget = budget
        self._system = system = system_of(loop)
        varying = np.arange(len(plant.x)) if box is None else np.flatnonzero(in_unit(plant, box)[1])
        self.stepper = Stepper(system, varying)
        self._simulator = Simulator(loop, self.stepper.rate)
        self._distances = requirements.distances(plant)
        required = np.full(len(system.watched), np.inf)
        for x, distance in self._distances.items():
            index = plant.x.index(x)
            required[system.deviations[index]] = distance / plant.unit.scale[index]
        rests = self.stepper.is_stable and not moves_rest(loop)
        self._goal = Goal(required, rests, requirements.settling_time or math.inf)
        self._contracting = contracting_box(loop, self.stepper, budget) if rests else None

    def prove(self, box: Box) -> Settling:
        (outcome,) = self._follow([box], self._budget, _FIRST_PIECES)
        if outcome.is_given_up:
            middle, half = in_unit(self._plant, box)
            fails = not self._simulator.settles(samples_of(middle - half, middle + half)).all()
            # Simulation may be wrong about a slow run, so the proof still has a short try.
            (outcome,) = self._follow([box], self._budget.part(self._budget.left / (30 if fails else 1)))
            if fails and not outcome.is_proved:
                return Settling(self._loop, reason="In simulation, some of the starts do not settle inside the domain.")
        if outcome.is_proved:
            return self._claim(box, outcome)
        reason = shortfall(self._loop, self._system, outcome)
        return Settling(self._loop, out_of_work=not outcome.is_given_up, reason=reason)

    def search(self) -> Settling:
        """Find a box that is cheap to prove, and then widen it rung by rung while that is worth the work."""
        works = self._simulator.widest_share()
        if not works:
            return Settling(self._loop, reason="In simulation, not even starts near rest settle inside the domain.")
        boxes = [scaled_domain(self._plant, works * rung) for rung in _RUNGS]
        first = self._follow([boxes[rung] for rung in _FIRST_RUNGS], self._budget, _FIRST_PIECES)
        proved = [(rung, outcome) for rung, outcome in zip(_FIRST_RUNGS, first) if outcome.is_proved]
        rung, best = proved[0] if proved else (len(boxes), None)
        last = first[-1]
        cost = 0.0
        while rung and (best is None or _RUNGS[rung] < _WIDE_ENOUGH):
            # The nearer the box is to the widest, the less work another rung is worth.
            part = self._budget.part(self._budget.seconds * (1 - _RUNGS[rung - 1]))
            if cost > part.seconds:
                break
            (last,) = self._follow([boxes[rung - 1]], part)
            if not last.is_proved:
                break
            cost = 2 * part.charged
            rung -= 1
            best = last
        widest = scaled_domain(self._plant, works)
        settling = Settling(self._loop) if best is None else self._claim(boxes[rung], best)
        share = None if best is None else width_share(boxes[rung], widest)
        is_short = share is None or share < _WIDE_ENOUGH
        reason = ""
        if is_short:
            reason = "A wider box needs more time." if last.is_proved else shortfall(self._loop, self._system, last)
        out_of_work = is_short and not last.is_given_up
        return replace(
            settling, widest=ranges_of(self._plant, widest), share=share, out_of_work=out_of_work, reason=reason
        )

    def _follow(self, boxes: list[Box], budget: Budget, most_pieces: float = math.inf) -> list[Outcome]:
        starts = [Starts(*in_unit(self._plant, box), self._target(box)) for box in boxes]
        return Follower(self.stepper, starts, self._goal, most_pieces).run(budget)

    def _settled(self, box: Box) -> np.ndarray:
        """For each of the plant's states, the distance in unit coordinates that counts as settled by default."""
        unit = self._plant.unit
        middle, half = in_unit(self._plant, box)
        reach = unit.reach(np.array([middle - half, middle + half])).max() or 1.0
        return np.asarray(_SETTLED * reach * (unit.high - unit.low) / 2)

    def _target(self, box: Box) -> np.ndarray:
        target = self._goal.required.copy()
        deviations = self._system.deviations
        target[deviations] = np.minimum(target[deviations], self._settled(box))
        return target if self._contracting is None else np.minimum(target, self._contracting)

    def _claim(self, box: Box, outcome: Outcome) -> Settling:
        """Read the time and the accuracy off the bounds: the earliest time from which the accuracy holds."""
        plant = self._plant
        history = outcome.history
        deviations = self._system.deviations
        sizes = np.maximum(-history.low, history.high)[:, deviations]
        from_then_on = np.maximum.accumulate(sizes[::-1])[::-1]
        wanted = self._goal.required[deviations]
        if not self._distances:
            wanted = np.maximum(self._settled(box), _BAND_MARGIN * from_then_on[-1])
        row = int((from_then_on > wanted).any(1).sum())
        after = rounded_up(row * history.interval)
        if after > self._goal.deadline:
            after = self._goal.deadline
            row = min(row, history.row_at(after))

        def in_user_units(distances: np.ndarray) -> dict:
            rows = zip(plant.states, plant.x, distances * plant.unit.scale)
            return {state: min(rounded_up(d), self._distances.get(x, math.inf)) for state, x, d in rows}

        starts = ranges_of(plant, box)
        return Settling(
            self._loop,
            starts,
            after,
            in_user_units(from_then_on[row]),
            in_user_units(from_then_on[-1]),
            self._contracting is not None,
            tube_of(self._loop, self._system, starts, history, len(sizes)),
            pieces=outcome.pieces,
        )
