"""The claims about where a loop works, how well it settles, and what it costs."""

from collections.abc import Mapping

from workbench.claims import Claim
from workbench.model.modes import pole_text
from workbench.model.names import listing
from workbench.report.page import number, percent_at_most, percentage, rounded
from workbench.report.wording import Wording, words
from workbench.report.wording.witness import witness_sentence

_MORE_TIME = "Allow more time with --time-budget"
_LISTED_STATES = 4


def _unproved(claim: Claim, statement: str, obstacle: str, if_undecided: str, if_refuted: str) -> Wording:
    if witness := claim.figures.get("witness"):
        return Wording(statement, witness_sentence(witness), if_refuted)
    return Wording(statement, obstacle.strip(), if_undecided)


def _distances(accuracy: Mapping[str, float], digits: int = 3) -> str:
    return listing((f"{x} within {rounded(bound, True, digits)}" for x, bound in accuracy.items()), _LISTED_STATES)


@words("settling")
def settling(claim: Claim) -> Wording:
    figures = claim.figures
    starts = "every required start" if figures["required_starts"] else "every start in a box"
    ending = "comes to rest" if figures["comes_to_rest"] else "settles in a band"
    under = "Under the exported code, " if figures["hardware"] else ""
    statement = f"{under}{starts} {ending} without leaving the domain"
    statement = statement[0].upper() + statement[1:]
    if claim.status != "proved":
        return _unproved(
            claim,
            statement,
            f"{figures['reason']} No failing start was found." if figures["required_starts"] else figures["reason"],
            f"{_MORE_TIME}, narrow the ranges, widen the domain, or require a smaller box.",
            "Widen the domain or the input limits, require a smaller box, or change the controller or its hardware.",
        )
    if not figures["followed"]:
        return Wording(statement, "The box lies in a set that is proved invariant. No settling time is proved.")
    evidence = (
        f"The whole box was followed through time. From {rounded(figures['after'], True, 3)} s on, it keeps "
        f"{_distances(figures['accuracy'])} of {'its set point, or else of rest' if figures['setpoints'] else 'rest'}."
    )
    return Wording(statement, evidence)


@words("settling.accuracy")
def accuracy(claim: Claim) -> Wording:
    figures = claim.figures
    when = f"After {number(figures['settling_time'], 12)} s" if figures["settling_time"] else "Once settled"
    statement = f"{when}, the loop keeps {_distances(figures['required'], 12)}"
    proved = ""
    if figures["accuracy"]:
        after = rounded(figures["after"], True, 3)
        proved = f"From {after} s on, it is proved to keep {_distances(figures['accuracy'])}."
    if claim.status == "proved":
        return Wording(statement, proved)
    return _unproved(
        claim,
        statement,
        f"{proved} No run was found that misses the requirement.",
        f"{_MORE_TIME}, or require less.",
        "Weight those states more in the cost, use better sensors, or require less.",
    )


def width_sentence(share: float) -> str:
    """Samples give the widest box only roughly, and of one shape, so a proved box can be wider."""
    how = "at least" if share >= 1 else percentage(share, 2)
    return f"The proved box is {how} as wide as the widest that works in simulation"


@words("settling.width")
def width(claim: Claim) -> Wording:
    share = percentage(claim.figures["share"], 2)
    evidence = "By the geometric mean of its sides, beside the widest box of the domain's shape whose runs all settle."
    if claim.holds:
        return Wording(width_sentence(claim.figures["share"]), evidence)
    return Wording(
        "The proved box is at least a tenth as wide as the widest that works in simulation",
        f"It is {share} as wide. {evidence}",
        f"Give the starts that you need as requirements, or narrow the ranges. Or {_MORE_TIME.lower()}.",
    )


@words("region")
def region(claim: Claim) -> Wording:
    figures = claim.figures
    statement = "Every start in a region around the equilibrium comes to rest without leaving the domain"
    if claim.status == "proved":
        evidence = (
            f"By {figures['method'].replace('-', ' ')}: a Lyapunov function decreases up to level "
            f"{rounded(figures['level'], up=False)}, and no level above {rounded(figures['upper'], up=True)} can hold. "
            f"{figures['reason']}"
        )
        return Wording(statement, evidence.strip())
    remedy = f"{_MORE_TIME}, or offer a Lyapunov function of your own to certify." if claim.required else ""
    if pole := figures.get("unstable_pole"):
        remedy = f"Change the controller: the closed loop has the unstable eigenvalue {pole_text(complex(*pole))}."
    return _unproved(claim, statement, figures["reason"], remedy, remedy)


@words("region.global")
def everywhere(_: Claim) -> Wording:
    return Wording(
        "The loop comes to rest from every start, as far as its equations hold outside the domain",
        "It is linear, has no input limits, and a quadratic function decreases along it.",
    )


@words("suboptimality")
def suboptimality(claim: Claim) -> Wording:
    figures = claim.figures
    limit = figures["required"]
    where = "From every required start" if figures["required_starts"] else "From a set around the equilibrium"
    if figures["declared_values_only"]:
        where = f"{where}, at the declared parameter values"

    def statement(bound: str) -> str:
        return f"{where}, the controller costs at most {bound} more than the best possible"

    if claim.status == "proved":
        # Rounding up must not print a bound above the one required, which is proved too.
        rounding = 1.1
        bound = percentage(limit, 12) if limit and rounding * figures["bound"] > limit else None
        level = rounded(figures["level"], up=False)
        evidence = f"It holds where the value function is at most {level}, against any control that reaches rest."
        return Wording(statement(bound or percent_at_most(figures["bound"])), evidence)
    if not limit:
        return Wording("The controller's cost is within a bound of the best possible", figures["reason"])
    best = f"The best bound proved is {percent_at_most(figures['bound'])}. " if figures["level"] else ""
    return _unproved(
        claim,
        statement(percentage(limit, 12)),
        f"{best}{figures['reason']} No cheaper trajectory refutes it.",
        f"{_MORE_TIME}, learn at a higher degree, narrow any ranges, or require less.",
        "Use a better controller, or require less.",
    )
