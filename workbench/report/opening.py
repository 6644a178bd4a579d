"""The first screen of a verification: what is proved and for which loop, for how many starts, and at what cost."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from workbench.model import ClosedLoop
from workbench.model.names import listing
from workbench.report.page import Table, number, rounded
from workbench.report.wording import WordedClaim
from workbench.report.wording.guarantees import width_sentence
from workbench.studies.records import adjustments
from workbench.studies.verification import Verification

# What learning did not achieve must not be left for the reader to find in the table of claims.
_SHOWN_AT_THE_TOP = ("learning.recovered_lqr", "learning.fallback", "learning.kept_start", "learning.winner")
_VISIBLE_MOVE = 1e-6  # of a state's half-range, or of an input's resting value


def summary(result: Verification, claims: Sequence[WordedClaim]) -> str:
    """The verdict in one or two sentences."""
    failing = [claim for claim in claims if claim.required and not claim.holds]
    if failing:
        worst = min(failing, key=lambda claim: claim.status != "refuted")
        return f"A required claim is {worst.status}: “{worst.statement}”."
    ending = "comes to rest" if result.settling and result.settling.comes_to_rest else "settles within its accuracy"
    proved = f"from every start in the box below, the state stays in the domain and {ending}."
    loop = result.loop
    if loop.hardware:
        return f"Proved for controller.c on the declared hardware: {proved}"
    return f"Proved for {'the ideal loop' if loop.plant.u else 'the declared plant'}: {proved}"


def highlights(result: Verification, claims: Sequence[WordedClaim]) -> list[str]:
    """Sentences on what the proof leaves out, how much it covers, and how the controller compares."""
    lines = [_ideal(result.loop)] if result.policy and not result.loop.hardware else []
    lines += adjustment_notes(result)
    for claim in claims:
        if claim.id == "settling.width":
            lines.append(f"{width_sentence(claim.figures['share'])}.")
        elif claim.id == "performance.excess" and claim.holds:
            lines.append(_costs(result.loop, **claim.figures))
        elif claim.id in _SHOWN_AT_THE_TOP:
            lines.append(f"{claim.statement}.")
    return lines


def adjustment_notes(result: Verification) -> list[str]:
    """A sentence for each visible move of a state's resting value or of the policy, as the claims rest on it."""
    plant = result.plant
    sizes = {("equilibrium", x.name): half for x, half in zip(plant.x, plant.half_widths)}
    sizes |= {("policy", u.name): abs(rest) for u, rest in zip(plant.u, plant.unit.u_rest)}
    notes = []
    for move in adjustments(plant, result.problem, result.loop):
        if abs(move.used - move.declared) > _VISIBLE_MOVE * sizes.get((move.kind, move.symbol), math.inf):
            used, declared = number(move.used, 10), number(move.declared, 10)
            if move.kind == "policy":
                shift = f"shifted to give {move.symbol} = {used} at rest, not {declared}"
                notes.append(f"All claims are for your policy {shift}.")
            else:
                notes.append(f"The plant rests at {move.symbol} = {used}, not at the declared {declared}.")
    return notes


def conditions_note(loop: ClosedLoop) -> list[str]:
    """What the proofs assume, for a reader who has only the C header."""
    bounds = [f"{p} from {_span(ends)}" for p, ends in loop.plant.parameter_ranges.items()]
    if hardware := loop.hardware:
        bounds += [f"an error in {x} of at most {number(float(most), 15)}" for x, most in hardware.sensors.items()]
        bounds += [f"the disturbance {p} from {_span(ends)}" for p, ends in hardware.disturbances.items()]
        bounds += [f"a constant set point for {x} from {_span(ends)}" for x, ends in hardware.setpoints.items()]
        bounds += ["exactly that period and delay"]
    notes = [f"The proof assumes {listing(bounds)}."] if bounds else []
    return notes if hardware else [_ideal(loop), *notes]


def _ideal(loop: ClosedLoop) -> str:
    pace = f"every {number(loop.plant.dt, 15)} s" if loop.plant.dt else "continuously"
    return f"The loop is ideal: it acts {pace} on exact states, with no delay. For a rig, declare its wb.Hardware."


def _costs(
    loop: ClosedLoop, cost: float, best_cost: float, lqr_cost: float | None, required_starts: bool, **_: Any
) -> str:
    start = "required start" if required_starts else "start"
    who = "the policy under ideal feedback" if loop.hardware else "the controller"
    lqr = "LQR fails" if lqr_cost is None else f"LQR costs {number(lqr_cost)}"
    return (
        f"From the sampled {start} with the widest gap, {who} costs {number(cost)}. "
        f"{lqr}, and the best trajectory found costs {number(best_cost)}."
    )


def box_table(result: Verification) -> Table | None:
    """One row for each state, and one column for each box that there is."""
    plant, settling = result.plant, result.settling
    columns: dict[str, Iterable[str]] = {}
    required = result.requirements.box(plant)
    if required:
        columns["Required starts, all proved" if settling else "Required starts"] = map(_span, required)
    elif settling and settling.starts:
        columns["Proved starts"] = map(_span, settling.starts.values())
    if settling and settling.widest:
        columns["Widest that works (tested)"] = (_span(ends, 3) for ends in settling.widest.values())
    if settling and settling.tube:
        heading = f"Proved accuracy from {rounded(settling.after, True, 3)} s"
        columns[heading] = (f"± {rounded(distance, True, 3)}" for distance in settling.accuracy.values())
    if result.bounded_starts:
        columns["Cost bound proved from"] = map(_span, result.bounded_starts.ranges.values())
    if not columns:
        return None
    columns["Domain"] = (_span(ends, 6) for ends in plant.domain)
    return Table(["State", *columns], list(zip(plant.x, *columns.values())))


def _span(ends: Sequence[Any], digits: int = 15) -> str:
    low, high = (number(float(end), digits) for end in ends)
    return low if low == high else f"{low} to {high}"
