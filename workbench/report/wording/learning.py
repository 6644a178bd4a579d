"""The claims of learning, of a discrete learner's iterates, and of a declared exact solution."""

import math

from workbench.claims import Claim
from workbench.report.page import number, percent_at_most, percentage
from workbench.report.wording import Wording, words

_CHORD = "along a random chord of inputs around the policy's"


@words("learning.converged")
def converged(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"{figures.get('label', 'Learning')} converged"
    if not claim.holds:
        kept = "The starting policy is kept." if figures["kept_start"] else "The best policy seen is kept."
        remedy = "Look at the table of bases under Learning. A smaller domain or another learner often converges."
        return Wording(statement, f"{figures['failure']} {kept}", remedy)
    evidence = f"{figures['learner']}, {figures['basis']}"
    if figures["iterations"]:
        evidence += f": the change was {number(figures['change'], 1)} after {figures['iterations']} iterations"
    if figures["total_plant_seconds"]:
        evidence += (
            f". It used {number(figures['total_plant_seconds'], 3)} s of plant time in all, "
            f"{number(figures['plant_seconds'], 3)} s of it for data"
        )
    return Wording(statement, f"{evidence}.")


@words("learning.kept_start")
def kept_start(claim: Claim) -> Wording:
    return Wording("The starting policy is kept", "What was learned did no better on fresh starts.")


@words("learning.fallback")
def fallback(claim: Claim) -> Wording:
    nearer = 1 / claim.figures["radius"]
    evidence = f"No fit over the whole domain would do, so its data lie {nearer:.0f} times nearer to rest."
    return Wording("The controller is a fallback, fitted only near rest", evidence)


@words("learning.recovered_lqr")
def recovered_lqr(claim: Claim) -> Wording:
    evidence = "Its inputs are within 0.1% of LQR's over the domain."
    if claim.figures["optimal"]:
        return Wording("The controller is LQR, which is optimal for this problem", evidence)
    return Wording("The controller is only LQR", f"{evidence} A better controller may exist.")


@words("learning.gain_at_rest")
def gain_at_rest(claim: Claim) -> Wording:
    return Wording(
        "At rest the controller has the optimal gain",
        f"It differs from LQR's by at most {percent_at_most(claim.figures['error'])}.",
        "The default learner pins that gain, when it restarts the rig and chooses the basis itself.",
    )


@words("learning.no_worse")
def no_worse(claim: Claim) -> Wording:
    figures = claim.figures
    ratio = figures["cost_ratio"] if claim.holds else max(figures["cost_ratio"], figures["mean_cost_ratio"])
    cost = f"{percentage(max(1 - ratio, 0))} lower" if claim.holds or ratio < 1 else f"{percentage(ratio - 1)} higher"
    evidence = (
        f"It loses {figures['lost'] or 'none'} of {figures['settled']} starts over the whole domain that the starting "
        f"policy brings to rest. Its cost is {cost} on average, over {figures['judged']} of them."
    )
    if figures["learned_share"] < 1:
        share = figures["learned_share"]
        part = percentage(share, 2) if share else "a sliver"
        evidence += f" The learned policy acts on {part} of the domain, and hands over to the starting one elsewhere."
    elif figures["hands_over"]:
        evidence += " Beyond its data, which is outside the domain, it hands over to the starting policy."
    remedy = "The required starts came first. If other starts matter too, require them."
    return Wording("The controller is no worse than the starting policy", evidence, remedy)


@words("learning.value")
def value_agrees(claim: Claim) -> Wording:
    error = claim.figures["error"]
    starts = "the required starts that come to rest" if claim.figures["from_required_starts"] else "nine in ten starts"
    if not math.isfinite(error):
        evidence = "No run came to rest."
    elif claim.holds:
        evidence = f"From {starts}, it is within {percent_at_most(error)}."
    else:
        evidence = f"From {starts}, it is up to {percentage(error, 2)} off, so the controller may be far from optimal."
    remedy = "Do not read the value as the cost. Read how the controller compares with the best trajectories."
    return Wording("The learned value agrees with the simulated cost", evidence, remedy)


@words("exact_solution")
def exact_solution(claim: Claim) -> Wording:
    statement = "The declared exact solution solves the HJB equation"
    return Wording(statement, claim.figures["reason"], "Correct exact_value, or leave it out.")


@words("iterates.admissible")
def admissible(claim: Claim) -> Wording:
    figures = claim.figures
    evidence = f"Every one brought all of {figures['samples']} starts to rest at a finite cost."
    if not claim.holds:
        evidence = (
            f"That of iteration {figures['iteration']} fails from {figures['lost']} of {figures['samples']} starts."
        )
    return Wording("Each iteration's policy is admissible", evidence)


@words("iterates.falling")
def falling(claim: Claim) -> Wording:
    figures = claim.figures
    rise = figures["rise"]
    statement = "Q does not increase from one iteration to the next"
    where = f"By simulation from {figures['samples']} pairs of state and input"
    if not claim.holds:
        what = f"rose by {rise:.1%}" if math.isfinite(rise) else "became infinite from some"
        return Wording(statement, f"{where}, it {what} at iteration {figures['iteration']}.")
    if rise:
        statement = f"Q rises by at most {percent_at_most(rise)} from one iteration to the next"
    evidence = f"{where}. In all, it went to {figures['final_ratio']:.4g} times its first value on average."
    return Wording(statement, evidence)


@words("iterates.convex")
def convex(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"The {'learned' if figures['learned_q'] else 'final policy’s'} Q is convex in the input"
    if claim.holds:
        return Wording(statement, f"At each of {figures['samples']} states, {_CHORD}.")
    return Wording(statement, f"It is not at up to {figures['concave']} of {figures['samples']} states, {_CHORD}.")
