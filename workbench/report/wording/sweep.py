"""The claims of a sweep."""

import math
from collections.abc import Mapping
from typing import Any

from workbench.assess.sweep.runner import UNSETTLED
from workbench.claims import Claim
from workbench.report.page import number, percentage
from workbench.report.wording import Wording, words


def _conditions(run: Mapping[str, Any]) -> str:
    """A run's number, with its parameters and noise."""
    parts = [f"{name} = {number(value)}" for name, value in run["parameters"].items()]
    if run["noise"]:
        parts.append(f"noise {run['noise']:g}")
    return f"{run['number']} ({', '.join(parts)})" if parts else str(run["number"])


@words("sweep.run")
def one_run(claim: Claim) -> Wording:
    run = claim.figures
    if claim.holds:
        evidence = f"All {run['starts']} starts passed."
    else:
        evidence = run["message"] or f"It {run['outcome']}: {run['lost']} of {run['starts']} starts failed."
    return Wording(f"Run {_conditions(run)} succeeds", evidence)


@words("sweep.success")
def success(claim: Claim) -> Wording:
    figures = claim.figures
    share = figures["required_share"]
    statement = f"At least {100 * share:g}% of runs succeed" if share else "Every run succeeded"
    if claim.holds:
        return Wording(statement, f"{figures['successes']} of {figures['runs']} did.")
    evidence = f"{figures['runs'] - figures['successes']} of {figures['runs']} did not."
    if claim.status == "undecided":
        remedy = "Look into the errors." if figures["errors"] else "Do more runs: those that are saved are reused."
        return Wording(statement, evidence, remedy)
    worst = figures["worst"]
    remedy = f"Replay it with: {figures['replay']}"
    if worst["outcome"] == UNSETTLED:
        remedy = f"If it is only slow or jittery, set a longer duration or a wider band. {remedy}"
    return Wording(statement, f"{evidence} The worst is run {_conditions(worst)}: {worst['outcome']}.", remedy)


@words("sweep.rate")
def rate(claim: Claim) -> Wording:
    figures = claim.figures
    low = math.floor(1e4 * figures["low"]) / 100  # rounded outward, to a hundredth of a percent
    high = math.ceil(1e4 * figures["high"]) / 100
    return Wording(
        f"The success rate is {low:g}% to {high:g}%, with {percentage(figures['confidence'])} confidence",
        f"{figures['successes']} of {figures['runs']} runs succeeded.",
    )


@words("sweep.errors")
def errors(claim: Claim) -> Wording:
    first = claim.figures["first"]
    counted = f"{claim.figures['errors']} ended in an error, and count as no success."
    return Wording("Every run could be judged", f"{counted} Run {first['number']}: {first['message']}")


@words("sweep.cost")
def cost(claim: Claim) -> Wording:
    spread = claim.figures
    return Wording(
        f"The middle 90% of successful runs cost {number(spread['low'])} to {number(spread['high'])}",
        f"The median is {number(spread['median'])}.",
    )
