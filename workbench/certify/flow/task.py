"""One loop with its requirements, ready to follow any box of starts, and to read the claim off the bounds."""

from __future__ import annotations

import math

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.flow.boxes import in_unit, ranges_of, rounded_up
from workbench.certify.flow.follow import Follower, Goal, Outcome
from workbench.certify.flow.pieces import Starts
from workbench.certify.flow.rest import contracting_box
from workbench.certify.flow.results import Settling
from workbench.certify.flow.sets import SLACK
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.tube import shortfall, tube_of
from workbench.model import ClosedLoop
from workbench.model.expressions import decimal
from workbench.model.requirements import Box, Requirements

_SETTLED = 0.02  # without a required accuracy, a state has settled within this share of how far out the starts reach
_ROUNDING = 1e-12  # of an input's size: a policy that misses the resting input by less than this does not move the rest
_BAND_MARGIN = 1.25  # or within this many times the band in which it ends


class SettlingTask:
    """The stepper's linearisation must be stable. `obstacle` says why no box can be proved, if that is plain."""

    def __init__(self, loop: ClosedLoop, stepper: Stepper, requirements: Requirements, budget: Budget) -> None:
        self.loop = loop
        self._plant = plant = loop.plant
        self._stepper = stepper
        self._deviations = stepper.system.deviations
        self._distances = requirements.distances(plant)
        required = np.full(len(stepper.system.watched), np.inf)
        # The bounds are about the refined equilibrium, and the claim is about the one that was typed.
        setpoints = loop.hardware.setpoints if loop.hardware else {}
        rests = zip(plant.x, plant.x_rest, plant.typed_rest)
        self._offsets = np.array([0 if x in setpoints else abs(rest - typed) for x, rest, typed in rests], float)
        allowed = [self._distances.get(x, math.inf) for x in plant.x] - self._offsets
        required[self._deviations] = allowed * (1 - SLACK) / plant.unit.scale
        self.obstacle = ""
        for x, rest, room in zip(plant.x, plant.x_rest, allowed):
            if room <= 0:
                self.obstacle = f"{x} rests at {float(rest):.12g}, farther from its declared value than its accuracy."
        should_rest = _rests_as_declared(loop)
        self._goal = Goal(required, should_rest, requirements.settling_time or math.inf)
        self._contracting = contracting_box(loop, stepper, budget) if should_rest else None

    def follower(self, boxes: list[Box], most_pieces: float = math.inf, proved: Outcome | None = None) -> Follower:
        starts = [Starts(*in_unit(self._plant, box), self._target(box)) for box in boxes]
        return Follower(self._stepper, starts, self._goal, most_pieces, proved=proved)

    def settling(self, box: Box, outcome: Outcome) -> Settling:
        """The claim for a box, from the earliest time at which the accuracy holds, or else why there is none."""
        if not outcome.is_proved:
            reason = shortfall(self.loop, self._stepper.system, outcome)
            return Settling(self.loop, pieces=outcome.pieces, out_of_work=not outcome.is_given_up, reason=reason)
        history = outcome.history
        sizes = np.maximum(-history.low, history.high)[:, self._deviations]
        from_then_on = np.maximum.accumulate(sizes[::-1])[::-1]
        wanted = self._goal.required[self._deviations]
        if not self._distances:
            wanted = np.maximum(self._settled(box), _BAND_MARGIN * from_then_on[-1])
        row = int((from_then_on > wanted).any(1).sum())
        after = rounded_up(row * history.interval)
        if self._plant.dt and not self._plant.source:
            after = float(decimal(self._plant.dt) * math.ceil(row * history.interval / self._plant.dt - 1e-6))
        if after > self._goal.deadline:
            # Each piece was held to the required accuracy from the deadline on, which the rows are too coarse to show.
            after = self._goal.deadline
            row = min(row, history.row_at(after))
        starts = ranges_of(self._plant, box)
        return Settling(
            self.loop,
            starts,
            after,
            accuracy=self._in_user_units(from_then_on[row]),
            band=self._in_user_units(from_then_on[-1]),
            comes_to_rest=self._contracting is not None,
            tube=tube_of(self.loop, self._stepper.system, starts, history, len(sizes)),
            pieces=outcome.pieces,
        )

    def _settled(self, box: Box) -> np.ndarray:
        """For each of the plant's states, the distance in unit coordinates that counts as settled by default."""
        unit = self._plant.unit
        middle, half = in_unit(self._plant, box)
        reach = unit.reach(np.array([middle - half, middle + half])).max() or 1.0
        return np.asarray(_SETTLED * reach * (unit.high - unit.low) / 2)

    def _target(self, box: Box) -> np.ndarray:
        target = self._goal.required.copy()
        target[self._deviations] = np.minimum(target[self._deviations], self._settled(box))
        return target if self._contracting is None else np.minimum(target, self._contracting)

    def _in_user_units(self, distances: np.ndarray) -> dict[sp.Symbol, float]:
        plant = self._plant
        rows = zip(plant.states, plant.x, distances * plant.unit.scale + self._offsets)
        return {state: min(rounded_up(distance), self._distances.get(x, math.inf)) for state, x, distance in rows}


def _rests_as_declared(loop: ClosedLoop) -> bool:
    """Whether the declared equilibrium is one of the loop, whatever is uncertain."""
    plant = loop.plant
    if loop.hardware or (plant.source or plant).moving_parameters:
        return False
    offsets = np.array([sp.N(plant.at_rest(law) - rest, 20) for law, rest in zip(loop.policy, plant.u_rest)], float)
    return bool((abs(offsets) <= _ROUNDING * (abs(plant.unit.u_rest) + abs(loop.gain).sum(1))).all())
