"""What a sweep's runs let us claim. All of it is tested on samples, and nothing is proved."""

from dataclasses import asdict
from typing import Any

from workbench.assess.sweep.design import SweepDesign
from workbench.assess.sweep.runner import ERROR, OK, Record
from workbench.assess.sweep.store import Store
from workbench.assess.sweep.tally import CONFIDENCE, Rate, Spread, count_outcomes, worst_run
from workbench.claims import Claim, Status


def run_figures(design: SweepDesign, record: Record) -> dict[str, Any]:
    """A run's record, with its parameters and its worst start by name."""
    parameters = {p.name: value for p, value in zip(design.ranges, record.parameters)}
    start = {x.name: value for x, value in zip(design.plant.x, record.start)}
    return asdict(record) | {"parameters": parameters, "start": start or None}


def run_claim(design: SweepDesign, record: Record) -> Claim:
    """That one run succeeds."""
    status: Status = "tested" if record.outcome == OK else "undecided" if record.outcome == ERROR else "refuted"
    return Claim("sweep.run", status, run_figures(design, record) | {"starts": design.criterion.starts}, required=True)


def replay_command(command: str | None, number: int) -> str:
    """How to do one run again, given the command line of the sweep if it had one."""
    return f"{command} --replay {number}" if command else f"wb.sweep(..., replay={number})"


def sweep_claims(design: SweepDesign, store: Store, required: float | None, command: str | None) -> list[Claim]:
    """`required` is the share of runs that must succeed, or None if all must."""
    outcomes = count_outcomes(store)
    rate = Rate.of(outcomes[OK], store.count)
    worst = worst_run(store)
    figures: dict[str, Any] = {"required_share": required}
    figures |= {"successes": rate.successes, "runs": rate.runs, "errors": outcomes[ERROR]}
    figures |= {"worst": run_figures(design, worst), "replay": replay_command(command, worst.number)}
    claims = [
        Claim("sweep.success", _judged(rate, outcomes[ERROR], required), figures, required=True),
        Claim("sweep.rate", "tested", asdict(rate) | {"confidence": CONFIDENCE}),
    ]
    for first in store.records(f"WHERE outcome = '{ERROR}' ORDER BY number LIMIT 1"):
        claims.append(
            Claim("sweep.errors", "undecided", {"errors": outcomes[ERROR], "first": run_figures(design, first)})
        )
    if cost := Spread.of(store, "cost"):
        claims.append(Claim("sweep.cost", "tested", asdict(cost)))
    return claims


def _judged(rate: Rate, errors: int, required: float | None) -> Status:
    """An error says nothing about the controller, so it counts against the claim holding and against its refutation."""
    at_best = Rate.of(rate.successes + errors, rate.runs)
    if required is None:
        return "tested" if rate.share == 1 else "refuted" if at_best.share < 1 else "undecided"
    return "tested" if rate.low >= required else "refuted" if at_best.high < required else "undecided"
