"""The claims on probing: a safe amplitude, one signal's safety and richness, sensor noise, and online runs."""

import math
from collections.abc import Mapping
from typing import Any

from workbench.claims import Claim
from workbench.model.names import listing
from workbench.model.text import assignment
from workbench.report.page import number, percentage, rounded
from workbench.report.wording import Wording, words

_WELL_SHORT = 0.9  # of what samples allow, below which the gap is worth a sentence
_STAYS = "The signal keeps the state inside the domain"
_SMOOTH_IT = "Smooth the signal, or have one designed within these limits."
_RANK_REMEDIES = {
    "signal": "Leave out the signal to have one designed.",
    "start": "No input acts at rest, so start elsewhere, as with --start.",
    "reach": "Probe for longer or at more frequencies. A state that no input reaches needs a start away from rest.",
}


def shown_amplitude(amplitude: float) -> str:
    """For people, and never above what is proved."""
    return rounded(amplitude, up=False, digits=4)


@words("amplitude")
def amplitude(claim: Claim) -> Wording:
    figures = claim.figures
    under = f"under the {figures['policy']} policy"
    if claim.status != "proved":
        remedy = "Narrow the parameter ranges, widen the input limits, or use a better initial_policy."
        return Wording(f"Some probing is safe {under}", figures["reason"], remedy)
    ranged = ", for every parameter value in range" * figures["ranged"]
    evidence = f"No signal of that norm drives the state out of an ellipsoid in the domain{ranged}."
    if figures["amplitude"] < _WELL_SHORT * figures["sampled"]:
        evidence += f" Samples allow {number(figures['sampled'], 3)}. {figures['reason']}"
    return Wording(f"Probing up to {shown_amplitude(figures['amplitude'])} is safe {under}", evidence)


@words("supervision")
def supervision(claim: Claim) -> Wording:
    figures = claim.figures
    evidence = (
        f"The supervisor applied {figures['applied']} of {figures['policies']} policies, each within its own "
        "invariant set."
    )
    if not figures["began_inside"]:
        evidence = f"The state was outside the proved set at first, and was left to come in. {evidence}"
    return Wording("The online run stays inside the domain", evidence, "Start the run nearer to rest.")


@words("signal.safe")
def signal_safe(claim: Claim) -> Wording:
    figures = claim.figures
    if claim.status == "proved":
        return Wording(
            _STAYS, f"Its norm is at most the proved amplitude. The bound on it is about {number(figures['peak'])}."
        )
    gap, remedy = _beyond_the_amplitude(figures)
    time = number(figures["time"], 3)
    if claim.status == "refuted":
        parameters = figures["parameters"]
        case = f", with {assignment(parameters, parameters.values(), 4)}" if parameters else ""
        return Wording(
            _STAYS, f"{gap} In simulation, {figures['state']} leaves the domain by t = {time} s{case}.", remedy
        )
    if not figures["finished"]:
        return Wording(_STAYS, f"{gap} The simulation could not go past t = {time} s.", remedy)
    evidence = f"{gap} It is tested only: the state goes {figures['reach']:.0%} of the way to the domain's edge."
    return Wording(_STAYS, evidence, remedy)


def _beyond_the_amplitude(figures: Mapping[str, Any]) -> tuple[str, str]:
    """Why the bound for every signal does not cover this one, and what would make it."""
    peak, proved = figures["peak"], figures["amplitude"]
    if not proved:
        return "No amplitude is proved.", "Use a smaller signal."
    if not figures["start_in_set"]:
        return "The start lies outside the proved set.", "Start nearer to rest, or let the plant settle first."
    if math.isinf(peak):
        return "Its formula could not be bounded.", "Sample it with Signal.csv, and check that file."
    gap = f"Its norm reaches {number(peak)}, above the proved {number(proved)}."
    return gap, f"Scale the signal by {shown_amplitude(proved / peak)} or less, and it is proved safe."


@words("signal.rate")
def signal_rate(claim: Claim) -> Wording:
    statement = f"The signal changes by at most {number(claim.figures['limit'])} a second"
    return Wording(statement, f"Its fastest change is {number(claim.figures['measured'])} a second.", _SMOOTH_IT)


@words("signal.bandwidth")
def signal_bandwidth(claim: Claim) -> Wording:
    statement = f"The signal stays below {number(claim.figures['limit'])} Hz"
    return Wording(statement, f"99% of it lies below {number(claim.figures['measured'])} Hz.", _SMOOTH_IT)


@words("signal.every_input")
def every_input(claim: Claim) -> Wording:
    silent = listing(claim.figures["silent"])
    return Wording("Every input is probed", f"The signal is zero in {silent}.", f"Give {silent} a signal too.")


@words("signal.condition")
def signal_condition(claim: Claim) -> Wording:
    figures = claim.figures
    verb = "changes" if figures["assumption"] == "3a" else "pushes"
    statement = f"The signal {verb} in every direction of the inputs (Assumption {figures['assumption']})"
    if claim.holds:
        return Wording(statement, f"Its constants are {number(figures['low'])} and {number(figures['high'])}.")
    evidence = f"It never {verb} in some direction of {listing(figures['missing'])}."
    return Wording(statement, evidence, "Vary each input, and each in its own way.")


@words("signal.rank")
def rank(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"The data determine all {figures['weights']} weights of {figures['learner']}"
    statement += "" if figures["discrete"] else " (Assumption 4)"
    if "condition" not in figures:
        return Wording(statement, "The state runs away or the signal has no value, so there are no data.")
    return Wording(statement, _rank_evidence(claim), _RANK_REMEDIES[figures["likely_cause"]])


@words("signal.critic_rank")
def critic_rank(claim: Claim) -> Wording:
    statement = "The unprobed motion that follows determines the value's weights (Assumption 4)"
    return Wording(statement, _rank_evidence(claim), "Use integral-q1, which probes for the value's weights too.")


def _rank_evidence(claim: Claim) -> str:
    figures = claim.figures
    if figures["undetermined"]:
        return f"Undetermined: {listing(figures['undetermined'], 12)}."
    low, high, condition = (number(figures[key], 3) for key in ("low", "high", "condition"))
    doubt = "" if claim.holds else " Rounding could account for that rank."
    return f"κ5 = {low} and κ6 = {high}, and the scaled condition number is {condition}.{doubt}"


@words("signal.coverage")
def coverage(claim: Claim) -> Wording:
    widest = percentage(claim.figures["widest"], 2)
    evidence = f"No state covers more than {widest} of its range, so the rest is extrapolated."
    return Wording("The data speak for the whole domain", evidence, "Probe harder, or at lower frequencies.")


@words("signal.effect")
def effect(claim: Claim) -> Wording:
    evidence = (
        f"The effect of {listing(claim.figures['inputs'])} fades with the state, as g is nearly zero there. Over the "
        f"last quarter of the run it is {percentage(claim.figures['strength'], 2)} of its mean over the domain."
    )
    return Wording("The probing keeps its effect", evidence, "Restart the plant away from rest for each recording.")


@words("noise.unknown")
def noise_unknown(_: Claim) -> Wording:
    evidence = "The optimal gain at rest is zero, or the data do not determine it."
    return Wording("The effect of the noise on the gain is known", evidence)


@words("noise.usable")
def noise_usable(claim: Claim) -> Wording:
    figures = claim.figures
    statement = "A log of this experiment gives a usable gain under sensor noise"
    remedy = "Probe for longer, or sample faster. Probe harder on a nearly linear plant, and less hard on another."
    if not claim.required:
        off = percentage(figures["predicted"], 2)
        return Wording(statement, f"Noise of 1% of each state's spread is predicted to put it {off} off.", remedy)
    if figures["failure"]:
        return Wording(statement, figures["failure"], remedy)
    evidence = f"Over {figures['logs']} simulated logs it was {percentage(figures['total'], 2)} from the optimal gain."
    if figures["mostly_bias"]:
        evidence += " Most of that is not noise: the basis does not fit the plant over the range of the data."
        remedy = "Use a smaller amplitude, or a higher degree."
    return Wording(statement, evidence, remedy)


@words("noise.predicted")
def noise_predicted(claim: Claim) -> Wording:
    predicted, scatter = (percentage(claim.figures[key], 2) for key in ("predicted", "scatter"))
    evidence = f"That is the first-order prediction. The simulated logs' gains scatter by {scatter}."
    return Wording(f"The noise moves the learned gain by about {predicted}", evidence, "Go by the simulated figure.")


@words("design.exists")
def design_exists(_: Claim) -> Wording:
    remedy = "Choose the signal's size yourself with --amplitude."
    return Wording("A safe signal is designed", "No amplitude is proved.", remedy)


@words("design.richness")
def design_richness(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"The design is {number(figures['richness'], 3)} times as rich as the best usual signal"
    evidence = (
        f"By the regressor's smallest singular value over the {number(figures['seconds'])} s that were designed, "
        f"beside {figures['rivals']} signals of binary noise, sines, a chirp and a square wave under the same limits."
    )
    if math.isfinite(figures["noise_ratio"]):
        evidence += f" Its predicted gain error under noise is {number(figures['noise_ratio'], 2)} times their least."
    return Wording(statement, evidence)


@words("tracking")
def tracking(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"The policy follows the change to {assignment(figures['change'], figures['change'].values())}"
    last = f"The last policy {_beside_lqr(figures['excess'])}."
    if not claim.holds:
        remedy = "Change less, run for more --updates, or use value-iteration, which needs no stable policy."
        return Wording(statement, figures["failure"] or last, remedy)
    evidence = (
        f"From {number(figures['recovery'], 3)} s after it, the cost stays within {figures['within']:.0%} of that of "
        f"LQR for the changed plant. {last} Without learning, the policy {_beside_lqr(figures['frozen'])}."
    )
    return Wording(statement, evidence)


def _beside_lqr(excess: float) -> str:
    if not math.isfinite(excess):
        return "fails to bring it to rest"
    return f"costs {abs(excess):.2%} {'less' if excess < 0 else 'more'} than LQR"
