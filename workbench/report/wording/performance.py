"""The controller's cost beside the cheapest trajectories found, and which learner gave it."""

from workbench.claims import Claim
from workbench.report.page import number, percent_at_most, percentage
from workbench.report.wording import Wording, words


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count} {noun}{plural if count != 1 else ''}"


@words("performance.excess")
def excess(claim: Claim) -> Wording:
    """Says from how few starts, and by how local a search, so that it is not read as optimality."""
    figures = claim.figures
    kind = "required start" if figures["required_starts"] else "sample start"
    if not claim.holds:
        evidence = f"Trajectory optimisation did not converge from any {kind} that was tried."
        if figures["fails"]:
            inside = " inside the domain" if figures["required_starts"] else ""
            evidence = f"From a {kind}, the controller's run did not come to rest{inside}."
        return Wording("The controller costs about as much as the cheapest trajectories found", evidence)
    lqr = "LQR fails" if figures["lqr_cost"] is None else f"LQR costs {number(figures['lqr_cost'])}"
    return Wording(
        f"From {_counted(figures['starts'], kind)}, the controller costs at most "
        f"{percent_at_most(figures['excess'])} more than the cheapest trajectory that a local search found",
        f"Where the gap is widest it costs {number(figures['cost'])}, that trajectory costs "
        f"{number(figures['best_cost'])}, and {lqr}. The search began from "
        f"{_counted(figures['guesses'], 'first guess', 'es')}. This does not show optimality: a cheaper trajectory may "
        "exist, and other starts may do worse.",
    )


@words("learning.winner")
def winner(claim: Claim) -> Wording:
    """Which of the default learners gave the controller, what it knew, and why a second one ran."""
    figures = claim.figures
    knew = "used the declared model" if figures["knew_model"] else "saw simulated runs and no equations"
    statement = f"The controller is from the learner {figures['learner']}, which {knew}"
    if figures["kept_start"]:
        statement = f"The learner {figures['learner']}, which {knew}, did not improve on the starting policy"
    first = figures["first"]
    reason = figures["went_on_because"]
    if reason is None:
        return Wording(statement, "No other learner ran. To use the model in any case, name the learner trajectories.")
    if reason == "unsuited":
        return Wording(statement, f"{first} cannot take these dynamics or this cost.")
    record = figures["tried"][first]
    if reason == "missed":
        fault = f"it missed {percentage(record['missed'], 2)} of a sample of the required starts"
    elif reason == "unconverged":
        fault = "it did not converge"
    elif record["excess"] is None:
        fault = "its run failed where a trajectory came to rest"
    else:
        fault = f"it cost up to {percentage(record['excess'], 2)} more than the best trajectories found"
    ending = " The learner trajectories did no better." if figures["learner"] == first else ""
    return Wording(statement, f"{first} ran first, and {fault}.{ending}")
