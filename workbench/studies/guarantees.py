"""Settle the claims about a closed loop: by a proof that survives its replay, else by a witness, else not at all."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.excess import costlier_than
from workbench.assess.paths import Paths, Witness, by_name
from workbench.assess.replay import box_paths, replay_cost_bound, replay_region
from workbench.assess.simulator import Simulator
from workbench.assess.witness import failing_run, near_rest
from workbench.certify import Region, Suboptimality, prove_region, prove_starts, prove_suboptimality
from workbench.certify.flow import Settling, prove_settling
from workbench.certify.flow.widest import USEFUL_SHARE
from workbench.claims import Claim, Status
from workbench.model import ClosedLoop, Problem
from workbench.model.requirements import Requirements
from workbench.stages import Stages

_WITHHELD = "A replay contradicted the proof, so it is withheld."


@dataclass(frozen=True)
class Guarantees:
    """The proofs that stand, the claims, and the runs that contradict any. `paths` are sample runs of `settling`."""

    region: Region
    settling: Settling | None = None
    paths: Paths | None = None
    suboptimality: Suboptimality | None = None
    claims: tuple[Claim, ...] = ()
    witnesses: tuple[Witness, ...] = ()

    @classmethod
    def none(cls, loop: ClosedLoop, reason: str) -> "Guarantees":
        """Nothing is proved."""
        return cls(_no_region(loop, reason))


def _no_region(loop: ClosedLoop, reason: str) -> Region:
    return Region(sp.S.Zero, 0.0, np.inf, reason=reason, loop=loop)


def establish(
    simulator: Simulator,
    problem: Problem | None,
    value: sp.Expr | None,
    requirements: Requirements,
    time_budget: float | None,
    stage: Stages,
    lyapunov: sp.Expr | None = None,
    is_brief: bool = False,
    proof: Settling | None = None,
) -> Guarantees:
    """`value` approximates the optimal value. It and `lyapunov`, both inner, are offered to the search for a region.

    Level sets speak of ideal state feedback. So that none is read as a claim about firmware, hardware gets none.
    If `is_brief`, the search for the widest box stops soon after it has a useful one. A `proof` of the requirements
    for this loop, as from designing its firmware, is replayed and not made again.
    """
    loop = simulator.loop
    assert proof is None or proof.loop == loop
    evidence = _Evidence(simulator, requirements, time_budget, is_brief)
    region = _no_region(loop, "With hardware, the settling claim takes the place of a region.")
    gap = None
    if not loop.hardware:
        with stage("proving the region"):
            region = evidence.region([function for function in (lyapunov, value) if function is not None])
    with stage("following the starts"):
        settling, paths = evidence.settling(region, proof)
    if problem and not loop.hardware:
        with stage("bounding the suboptimality"):
            gap = evidence.suboptimality(problem, value)
    return Guarantees(region, settling, paths, gap, tuple(evidence.claims), tuple(evidence.witnesses))


class _Evidence:
    """Collects the claims and the witnesses."""

    def __init__(
        self, simulator: Simulator, requirements: Requirements, time_budget: float | None, is_brief: bool
    ) -> None:
        self.is_brief = is_brief
        self.simulator = simulator
        self.loop = simulator.loop
        self.requirements = requirements
        self.time_budget = time_budget
        self.box = requirements.box(self.loop.plant)
        self.claims: list[Claim] = []
        self.witnesses: list[Witness] = []

    def _proved(self, claim: Claim, failed_replay: Witness | None) -> bool:
        """Record a proved claim, or withhold it."""
        self.claims.append(claim.withheld(failed_replay.record()) if failed_replay else claim)
        self.witnesses += [failed_replay] if failed_replay else []
        return not failed_replay

    def _unproved(self, claim: Claim, witness: Witness | None) -> None:
        """Record a claim as refuted by a witness, or else as undecided."""
        if witness:
            self.claims.append(replace(claim.with_figures(witness=witness.record()), status="refuted", required=True))
            self.witnesses.append(witness)
        else:
            self.claims.append(replace(claim, status="undecided"))

    def region(self, candidates: list[sp.Expr]) -> Region:
        """It aims to hold required starts around rest, as `in_region` may guard them. A far box is left to flows."""
        loop = self.loop
        is_around_rest = all(low <= rest <= high for (low, high), rest in zip(self.box or (), loop.plant.x_rest))
        starts = self.box if is_around_rest else None
        region = prove_region(loop, candidates=candidates, starts=starts, time_budget=self.time_budget)
        figures = {"level": region.level, "upper": region.upper, "method": region.method, "reason": region.reason}
        claim = Claim("region", "proved", figures | {"budget_ended": region.budget_ended})
        if not region.level:
            # Only at an unstable equilibrium does one failing run speak for every region.
            pole = loop.time.unstable_pole(loop.matrix) if loop.is_unstable else None
            witness = None if pole is None else failing_run(self.simulator, near_rest(loop.plant, 1e-3), {}, None)
            self._unproved(claim.with_figures(unstable_pole=pole and [pole.real, pole.imag]), witness)
        elif not self._proved(claim, replay_region(region)):
            return _no_region(loop, _WITHHELD)
        elif region.converges_everywhere:
            self.claims.append(Claim("region.global", "proved"))
        return region

    def settling(self, region: Region, proof: Settling | None) -> tuple[Settling | None, Paths | None]:
        """A witness is looked for first: that takes a moment, and a proof of something false its whole budget."""
        loop, plant = self.loop, self.loop.plant
        wanted = self.requirements.distances(plant)
        witness = self.box and failing_run(self.simulator, self.box, wanted, self.requirements.settling_time)
        figures: dict[str, Any] = {
            "required_starts": bool(self.box),
            "hardware": bool(loop.hardware),
            "setpoints": bool(loop.hardware and loop.hardware.setpoints),
            "comes_to_rest": not (loop.hardware or plant.moving_parameters),
            "reason": "",
        }
        claim = Claim("settling", "proved", figures, required=True)
        place = len(self.claims)
        found = paths = None
        # Where the equilibrium moves, the claim allows any band, and settling elsewhere only misses the accuracy.
        refuting = ("domain",) if plant.moving_parameters else ("domain", "rest point", "cycle")
        if witness and witness.kind in refuting:
            self._unproved(claim, witness)
            witness = None
        else:
            found, paths = self._followed(claim, region, proof, is_late=bool(witness))
        if wanted:
            self._accuracy(found, wanted, witness or None)
        if found and not self.box and found.share is not None:
            status: Status = "tested" if found.share >= USEFUL_SHARE else "undecided"
            self.claims.append(Claim("settling.width", status, {"share": found.share}, required=True))
        self.claims = self.claims[place:] + self.claims[:place]  # what engineers ask comes first
        return found, paths

    def _followed(
        self, claim: Claim, region: Region, proof: Settling | None, is_late: bool
    ) -> tuple[Settling | None, Paths | None]:
        """Where the required accuracy is out of reach, the starts alone are proved, to show what can be had."""
        plant = self.loop.plant
        starts_alone = Requirements(starts=self.requirements.starts)
        known = region if region.level else None
        prove = partial(
            prove_settling,
            self.loop,
            region=known,
            time_budget=self.time_budget,
            is_brief=self.is_brief,
            compiled=(self.simulator.rig, self.simulator.law),
        )
        found = proof or prove(starts_alone if is_late else self.requirements)
        if not (found.proved or found.out_of_work or is_late) and self.requirements.distances(plant):
            found = prove(starts_alone)
        if found.starts is None:
            self._unproved(claim.with_figures(reason=found.reason), None)
            return None, None
        paths = box_paths(self.loop, tuple(found.starts[x] for x in plant.states), found.after)
        accuracy = {inner: found.accuracy[x] for inner, x in zip(plant.x, plant.states)}
        failure = paths.leaving_domain() or paths.missing_accuracy(accuracy, found.after)
        claim = claim.with_figures(**found.record() or {}, followed=found.tube is not None)
        return (found, paths) if self._proved(claim, failure) else (None, None)

    def _accuracy(self, found: Settling | None, wanted: dict[sp.Symbol, float], witness: Witness | None) -> None:
        settling_time = self.requirements.settling_time
        reached = self.loop.plant.names.table(found and found.accuracy, "accuracy", self.loop.plant.x)
        figures = {
            "required": by_name(wanted, wanted.values()),
            "settling_time": settling_time,
            "accuracy": found and {x.name: reached[x] for x in wanted},
            "after": found and found.after,
        }
        claim = Claim("settling.accuracy", "proved", figures, required=True)
        is_met = found and all(reached[x] <= most for x, most in wanted.items())
        if found and is_met and found.after <= (settling_time or np.inf):
            self._proved(claim, witness)
        else:
            self._unproved(claim, witness)

    def suboptimality(self, problem: Problem, value: sp.Expr | None) -> Suboptimality | None:
        limit = self.requirements.suboptimality
        box = self.box if limit else None
        gap = Suboptimality(sp.S.Zero, reason="There is no value function to bound the cost with.", loop=self.loop)
        if value is not None:
            gap = prove_suboptimality(self.loop, problem, value, starts=box, bound=limit, time_budget=self.time_budget)
        figures = {"bound": gap.bound, "level": gap.level, "reason": gap.reason, "required": limit}
        figures |= {"required_starts": bool(box), "declared_values_only": not (limit or gap.ranged)}
        claim = Claim("suboptimality", "proved", figures, required=bool(limit))
        failure = replay_cost_bound(self.simulator, problem, gap) if gap.level else None
        is_met = not limit or (gap.ranged and gap.bound <= limit and (not box or prove_starts(gap, box).proved))
        if failure or (gap.level and is_met):
            self._proved(claim, failure)
        else:
            self._unproved(claim, costlier_than(self.simulator, problem, box, limit) if limit else None)
        return gap if gap.level and not failure else None
