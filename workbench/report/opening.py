"""The first screen of a verification: what is proved and for which loop, for how many starts, and at what cost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from workbench.assess.paths import declared_rest
from workbench.certify.flow import Settling
from workbench.model import ClosedLoop
from workbench.model.names import listing
from workbench.report.page import Table, number, rounded
from workbench.report.wording import WordedClaim
from workbench.report.wording.guarantees import width_sentence
from workbench.studies.records import adjustments
from workbench.studies.verification import Verification

# What was not achieved, or was changed, must not be left for the reader to find in the table of claims.
_SHOWN_AT_THE_TOP = ("learning.recovered_lqr", "learning.fallback", "hardware.linearised", "hardware.retuned")
_BAND_DIGITS = 3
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
    """Sentences on what the proof leaves out, and on how the controller compares. No claim says these."""
    lines = [ideal_note(result.loop)] if result.policy and not result.loop.hardware else []
    lines += adjustment_notes(result)
    costs = next((claim for claim in claims if claim.id == "performance.excess" and claim.holds), None)
    return [*lines, _costs(result.loop, **costs.figures)] if costs else lines


def leading_claims(claims: Sequence[WordedClaim]) -> list[str]:
    """The claims that a page repeats at its top."""
    widths = [width_sentence(claim.figures["share"]) for claim in claims if claim.id == "settling.width"]
    shown = [claim.statement for claim in claims if claim.id in _SHOWN_AT_THE_TOP]
    return [f"{sentence}." for sentence in (*widths, *shown)]


def settling_notes(result: Verification) -> list[str]:
    """The proved box and its accuracy in sentences, where there is no room for a table."""
    settling = result.settling
    if not (settling and settling.starts):
        return []
    names = result.plant.x
    box = listing(f"{x} from {_span(ends)}" for x, ends in zip(names, settling.starts.values()))
    notes = [f"The proved box has {box}."]
    if settling.tube:
        bands = listing(f"{x} = {band}" for x, band in zip(names, _bands(result.loop, settling)))
        notes.append(f"From {rounded(settling.after, True, 3)} s on, {bands}.")
    return notes


def _bands(loop: ClosedLoop, settling: Settling) -> Iterator[str]:
    """For each state, what it settles around and how near it stays."""
    tracked = loop.hardware.setpoints if loop.hardware else ()
    for x, rest, distance in zip(loop.plant.x, declared_rest(loop.plant), settling.accuracy.values()):
        if x in tracked:
            yield f"set point ± {rounded(distance, True, _BAND_DIGITS)}"
        else:  # the centre is rounded far below the band's last digit, and the band widened by as much
            centre = round(float(rest), _BAND_DIGITS + 1 - math.floor(math.log10(distance or 1)))
            yield f"{number(centre, 15)} ± {rounded(distance + abs(centre - rest), True, _BAND_DIGITS)}"


def adjustment_notes(result: Verification) -> list[str]:
    """A sentence for each visible move of a state's resting value or of the policy, as the claims rest on it."""
    plant = result.plant
    sizes = {("equilibrium", x.name): half for x, half in zip(plant.x, plant.half_widths)}
    sizes |= {("policy", u.name): abs(rest) for u, rest in zip(plant.u, plant.unit.u_rest)}
    notes = []
    if result.log:
        rests = zip(plant.x, result.log.declared.unit.x_rest, plant.unit.x_rest, plant.half_widths)
        moved = [(x, old, new) for x, old, new, half in rests if abs(new - old) > _VISIBLE_MOVE * half]
        notes += [f"By the log, {x} rests at {number(new, 6)}, not at {number(old, 6)}." for x, old, new in moved]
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
    """A sentence with the bounds that the proofs assume, if there are any."""
    bounds = [f"{p} from {_span(ends)}" for p, ends in loop.plant.parameter_ranges.items()]
    if hardware := loop.hardware:
        bounds += [f"an error in {x} of at most {number(float(most), 15)}" for x, most in hardware.sensors.items()]
        bounds += [f"the disturbance {p} from {_span(ends)}" for p, ends in hardware.disturbances.items()]
        bounds += [f"a constant set point for {x} from {_span(ends)}" for x, ends in hardware.setpoints.items()]
    return [f"The proof assumes {listing(bounds)}."] if bounds else []


def ideal_note(loop: ClosedLoop) -> str:
    """What a loop with no hardware takes for granted."""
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
        columns[f"Proved from {rounded(settling.after, True, 3)} s on"] = _bands(result.loop, settling)
    if result.bounded_starts:
        columns["Cost bound proved from"] = map(_span, result.bounded_starts.values())
    if not columns:
        return None
    columns["Domain"] = (_span(ends, 6) for ends in plant.domain)
    hardware = result.loop.hardware
    is_tracking = hardware and hardware.setpoints
    caption = "The band of a state with no set point includes its steady move." if is_tracking else ""
    return Table(["State", *columns], list(zip(plant.x, *columns.values())), caption)


def _span(ends: Sequence[Any], digits: int = 15) -> str:
    low, high = (number(float(end), digits) for end in ends)
    return low if low == high else f"{low} to {high}"
