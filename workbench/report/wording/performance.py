"""The controller's cost beside the cheapest trajectories found, and beside its learned value."""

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
        if figures["starts"]:
            inside = " inside the domain" if figures["required_starts"] else ""
            evidence = f"A trajectory from a {kind} comes to rest{inside}, and the controller's run did not."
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


@words("performance.value")
def value(claim: Claim) -> Wording:
    """A warning, made only when the two disagree."""
    return Wording(
        "The learned value agrees with the simulated cost",
        f"From some starts that come to rest inside the domain, they differ by {percentage(claim.figures['error'], 2)} "
        "or more. Do not read V as the cost there. What is proved does not rest on their agreeing.",
        "Learn on a smaller domain, or at a higher degree.",
    )
