"""The claims on probing: a safe amplitude, one signal's safety and richness, sensor noise, and online runs."""

import math
from collections.abc import Mapping
from typing import Any

from workbench.claims import Claim
from workbench.model.names import listing
from workbench.model.text import assignment
from workbench.report.page import number, percentage, rounded
from workbench.report.wording import Wording, words
from workbench.report.wording.witness import witness_sentence

_WELL_SHORT = 0.9  # of what samples allow, below which the gap is worth a sentence
_SMOOTH_IT = "Smooth the signal, or have one designed within these limits."
_RANK_REMEDIES = {
    "signal": "Leave out the signal to have one designed.",
    "start": "No input acts at rest, so start elsewhere, as with --start.",
    "reach": "Probe for longer or at more frequencies. A state that no input reaches needs a start away from rest.",
}


def shown_amplitude(amplitude: float) -> str:
    """For people, and never above what is proved."""
    return rounded(amplitude, up=False, digits=4)


def recording_advice(seconds: float, error: float, checked: float) -> str:
    """How long to record for a gain within this error, where an experiment of `checked` seconds was judged."""
    if math.isinf(seconds):
        return f"The plant curves too much for a longer log to be likely to give a gain within {error:.0%}. Probe less."
    again = " That is longer than what was checked, so run this again with that --duration." * (seconds > checked)
    return f"For a gain within {error:.0%}, in root mean square, record for about {rounded(seconds, True, 2)} s.{again}"


@words("amplitude")
def amplitude(claim: Claim) -> Wording:
    figures = claim.figures
    under = f"under the {figures['policy']} policy"
    if figures.get("ideal_only"):
        under += ", on an ideal loop without the hardware"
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
    if figures.get("knows_range"):
        evidence += " It knew the range of the change, and not its time."
    if not figures["began_inside"]:
        evidence = f"The state was outside the proved set at first, and was left to come in. {evidence}"
    return Wording("The online run stays inside the domain", evidence, "Start the run nearer to rest.")


@words("supervision.absent")
def supervision_absent(claim: Claim) -> Wording:
    evidence = "It had no supervisor, as no set was proved for both plants under the starting policy. "
    evidence += claim.figures["reason"]
    remedy = "Change less, or give an initial_policy that suits both plants."
    return Wording("The online run stays inside the domain", evidence, remedy)


@words("signal.safe")
def signal_safe(claim: Claim) -> Wording:
    figures = claim.figures
    statement = (
        "The signal keeps the state inside the domain" + ", and the inputs within their limits" * figures["limited"]
    )
    if setpoints := figures["setpoints"]:
        statement += f", at the set point {assignment(setpoints, setpoints.values(), 15)}"
    if claim.status == "proved":
        return Wording(statement, _safety_proof(figures))
    remedy = "Use a smaller signal, or leave it out to have one designed."
    if figures["amplitude"] and math.isfinite(figures["peak"]):
        factor = shown_amplitude(figures["amplitude"] / figures["peak"])
        remedy = f"Scale the signal by {factor} or less, and it is proved safe."
    if figures["fails_unprobed"]:
        remedy = "That happens with no signal too. Start nearer to rest, or narrow the ranges and the disturbances."
    if claim.status == "refuted":
        return Wording(statement, witness_sentence(figures["witness"]), remedy)
    if figures["stopped"] is not None:
        return Wording(statement, f"The simulation could not go past t = {number(figures['stopped'], 3)} s.", remedy)
    tested = f"In simulation the state goes {figures['reach']:.0%} of the way to the domain's edge."
    if figures["input_reach"] >= 1:
        return Wording(
            statement, f"An input reaches its limit and is clipped, which no proof here covers. {tested}", remedy
        )
    if figures["formula"]:
        remedy += " Or sample it with Signal.csv, and check that file."
    return Wording(statement, f"{figures['reason']} It is tested only. {tested}".lstrip(), remedy)


def _safety_proof(figures: Mapping[str, Any]) -> str:
    sentences = []
    if "tube_reach" in figures:
        scope = [" on the declared hardware"] * figures["hardware"] + [" for every parameter value in range"] * figures[
            "ranged"
        ]
        states, inputs = (rounded(100 * figures[key], up=True, digits=2) for key in ("tube_reach", "tube_input_reach"))
        sentences.append(
            f"Followed along this signal{' and'.join(scope)}, the state goes at most {states}% of the way to the "
            "domain's edge" + f", and the inputs {inputs}% of the way to their limits" * figures["limited"] + "."
        )
    if figures["peak"] <= figures["amplitude"]:
        sentences.append(
            f"Its norm, about {number(figures['peak'])}, is within the amplitude that is safe for any signal."
        )
    return " ".join(sentences)


@words("signal.tolerant")
def signal_tolerant(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"The state also stays inside with {listing(figures['parameters'])} up to {figures['doubt']:.0%} off"
    remedy = "Declare how far each can be off, in parameter_ranges, and the proof covers that."
    found = f"It goes {figures['reach']:.0%} of the way to the edge in simulations at the corners."
    found = witness_sentence(figures["witness"]) if figures["witness"] else found
    return Wording(statement, f"The proof takes their declared values as exact. {found}", remedy)


@words("signal.measured")
def signal_measured(claim: Claim) -> Wording:
    evidence = f"No sensor measures {listing(claim.figures['unmeasured'])}, and a learner needs every state."
    remedy = "Declare the plant's uncertain numbers as parameters, and the experiment is made for fitting them."
    return Wording("A log of this experiment can be learned from", evidence, remedy)


@words("fit.determined")
def fit_determined(claim: Claim) -> Wording:
    figures = claim.figures
    if not figures:
        return Wording("The data determine the fitted parameters", "The state runs away, so there are no data.")
    errors = figures["errors"]
    statement = f"The data determine {listing(errors)} to within {figures['within']:.0%}"
    noise = "the declared sensors" if figures["declared"] else "noise of 1% of each state's spread"
    sizes = listing(f"{percentage(error, 2)} for {name}" for name, error in errors.items())
    remedy = (
        f"Probe for longer. If {listing(figures['loose'])} act only together or not at all, name fewer after --fit."
    )
    return Wording(statement, f"By a simulated run, {noise} would leave standard errors of {sizes}.", remedy)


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
        noise = "the declared sensors" if figures["declared"] else "noise of 1% of each state's spread"
        return Wording(statement, f"With {noise}, it is predicted to be {off} off.", remedy)
    if figures["failure"]:
        return Wording(statement, figures["failure"], remedy)
    evidence = f"Over {figures['logs']} simulated logs it was {percentage(figures['total'], 2)} from the optimal gain."
    if figures["mostly_bias"]:
        evidence += " Most of that is not noise: the basis does not fit the plant over the range of the data."
        remedy = "Use a smaller amplitude, or a higher degree."
    return Wording(statement, evidence, remedy)


@words("noise.predicted")
def noise_predicted(claim: Claim) -> Wording:
    predicted, total = (percentage(claim.figures[key], 2) for key in ("predicted", "total"))
    evidence = (
        f"That is the prediction, for the noise and the plant's curvature together. In simulated logs it was {total}."
    )
    return Wording(f"The learned gain is off by about {predicted}", evidence, "Go by the simulated figure.")


@words("design.exists")
def design_exists(_: Claim) -> Wording:
    remedy = "Choose the signal's size yourself with --amplitude."
    return Wording("A safe signal is designed", "No amplitude is proved.", remedy)


@words("design.advantage")
def design_advantage(claim: Claim) -> Wording:
    figures = claim.figures
    richness = f"{number(figures['richness'], 3)} times"
    ratio = f"{number(figures['noise_ratio'], 2)} times"
    beside = (
        f"over the {number(figures['seconds'])} s that were designed, beside {figures['rivals']} signals of binary "
        "noise, sines, a chirp and a square wave within the same limits on the nominal loop."
    )
    if figures["scaled"]:
        beside += " All were then scaled alike for the real loop, where another signal may have more room."
    is_predicted = math.isfinite(figures["noise_ratio"])
    if figures["aim"] != "richness" and is_predicted:
        what = "error of the parameters" if figures["aim"] == "fit" else "gain error"
        statement = f"The design's predicted {what} is {ratio} that of the best usual signal"
        return Wording(statement, f"That is to first order, {beside}")
    evidence = f"By the regressor's smallest singular value {beside}"
    evidence += f" Its predicted gain error under noise is {ratio} their least." * is_predicted
    return Wording(f"The design is {richness} as rich as the best usual signal", evidence)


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
