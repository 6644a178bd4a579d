"""The claims about a log: whether it supports a controller, and what it shows of the model and the rig."""

import math
from collections.abc import Mapping
from typing import Any

from workbench.claims import Claim
from workbench.logs.agreement import IRREGULAR, TOLERANCE
from workbench.model.names import listing
from workbench.report.page import number, percentage
from workbench.report.wording import Wording, words

_PROBE = "Add a probing signal, such as the one that `workbench explore` designs, and log the total input."

# By the sign that a log is unusable: what was seen, and what to do.
_UNUSABLE = {
    "still": ("These columns never change: {columns}.", _PROBE),
    "follows": (
        "{column} follows the other columns, and only {share} of its motion is its own, so its effect cannot be told "
        "from theirs.",
        _PROBE,
    ),
    "moves together": ("Some states or inputs only ever move together.", "Probe each input with a signal of its own."),
    "faint": (
        "{symptom}",
        "Record for longer, under a signal with more frequencies, such as the one that `workbench explore` designs.",
    ),
    "wide bars": (
        "The error bars of the gain are {share} of its size, and admit gains that do not stabilise the plant.",
        "Probe harder near rest, or record for longer.",
    ),
    "vague": (
        "The model fits it poorly, so that {parameter} may be anything from {low} to {high}, and the gain for "
        "its declared value does not stabilise all of that.",
        "Probe harder near rest, and look for a term or a state that the model lacks.",
    ),
    "undetermined": ("It determines none of the parameters: {parameters}.", _PROBE),
    "slow rows": (
        "Rows are {step} s apart, and the plant has a time constant of {time_constant} s or less.",
        "Log five times in each time constant, or declare a discrete plant with dt.",
    ),
    "rough input": (
        "{column} changes by {share} of its spread from row to row, and the states do not move as if it were held in "
        "between.",
        "Log every update of the controller. If that is so already, noise hides the signal's effect: hold each of its "
        "values for longer.",
    ),
    "coarse": ("{symptom} The plant or its inputs move too far between rows.", "Log five times as often."),
    "aside": (
        "{symptom} {column} stays {share} of its spread away from its resting value.",
        "Zero the sensors, or declare the equilibrium around which the log was recorded.",
    ),
    "poor basis": (
        "{symptom} The best basis leaves {share} of the cost unexplained, where noise would leave {expected}.",
        "Give a richer value_basis and policy_basis, or record nearer to the equilibrium.",
    ),
    "noisy": (
        "{symptom} The noise on {column} is {share} of its spread.",
        "Probe harder, record for longer, or use a better sensor.",
    ),
    "disturbed": (
        "{symptom} Disturbances, slow sensor errors or unlogged states make up {share} of the motion of {column}.",
        "Probe harder, or log more states. With a model, use --fit.",
    ),
    "poor fit": (
        "At its best, the model leaves {share} of the motion of {column} unexplained.",
        "Check the units and the signs of the columns, and look for a term or a state that the model lacks.",
    ),
    "oversized": (
        "{columns} ranges over ten times its domain or more.",
        'Check the units, and give any other as in --column "NAME=HEADING [deg]" or "NAME=HEADING*0.001".',
    ),
    "delay": (
        "The inputs act {delay} ± {error} s late, and with that delay the learned gain {verb} unstable.",
        "Use --fit or declare the hardware, so that the controller is designed for the delay, or charge more for the "
        "inputs.",
    ),
    "refused": ("The plant that it shows is refused. {reason}", ""),
}


def _shown(name: str, figure: Any) -> str:
    if name in ("share", "expected"):
        return percentage(figure, 2)
    if isinstance(figure, list | tuple):
        return listing(figure)
    return number(figure, 3) if isinstance(figure, float) else str(figure)


def _values(values: Mapping[str, float], joint: str, digits: int = 3) -> str:
    return listing(f"{name}{joint}{number(value, digits)}" for name, value in values.items())


@words("log.usable")
def usable(claim: Claim) -> Wording:
    figures = claim.figures
    statement = "The log supports a controller"
    if not claim.holds:
        seen, remedy = _UNUSABLE[figures["sign"]]
        shown = {name: _shown(name, figure) for name, figure in figures.items()}
        seen = seen.format_map({"symptom": "", "verb": "is" if figures.get("certain") else "may be", **shown})
        # Motion that no model explains is filed under noise, though the sensors need not be at fault.
        blame = "" if figures["sign"] == "disturbed" else f", and the {figures['blame']} is to blame"
        return Wording(statement, f"It does not{blame}. {seen.strip()}", remedy)
    sentences = [
        f"From {figures['steps']} steps, the error bars of the gain at rest are "
        f"{percentage(figures['gain_error'], 2)} of its size.",
        *figures["notes"],
    ]
    if figures["lead"]:
        sentences.append(
            f"The inputs were not held between rows: each step's was taken as {percentage(figures['lead'], 2)} of the "
            "way to the next row's, which fits best. For more accuracy, raise the sample rate to the controller's."
        )
    return Wording(statement, " ".join(sentences))


@words("log.model")
def model(claim: Claim) -> Wording:
    figures = claim.figures
    statement = f"The declared model{', with constant offsets,' * figures['with_offsets']} explains the log"
    evidence = (
        f"It leaves {percentage(min(figures['left'], 1e6), 2)} of the motion of {figures['state']} unexplained, where "
        f"the sensor noise that can be told from other errors would leave {percentage(figures['noise'], 2)}."
    )
    values = _values(figures["parameters"], ": ", 5)
    if not figures["parameters"]:
        remedy = "Check the log's units. Then declare the doubtful numbers as parameters, and use --fit."
    elif figures["refit_explains"]:
        remedy = f"The model explains the log with parameters={{{values}}}. Use --fit to design and prove on those."
    else:
        remedy = f"Nor do the best parameters, {{{values}}}. Check the units, look for a missing term, or try --fit."
    if claim.holds:
        return Wording(statement, f"{evidence} No systematic error is above {percentage(TOLERANCE)}.")
    if claim.status == "refuted":
        return Wording(statement, f"{evidence} So proofs about the model say nothing of the rig.", remedy)
    if figures["moving_inputs"]:
        return Wording(
            statement,
            f"{evidence} Either the model is wrong, or the sample rate is too low and the inputs moved between rows, "
            "which the error bars do not allow for.",
            f"Log every update of the controller. If every update is logged, the model is wrong. {remedy}",
        )
    remedy = "Look for disturbances, states that are not logged, and too low a sample rate. Probing harder helps too."
    return Wording(statement, f"{evidence} A model fitted to the log does no better.", remedy)


@words("log.no_model")
def no_model(claim: Claim) -> Wording:
    evidence = (
        "A proof needs a model, and none is declared. The tests ran on a polynomial model that was fitted to the log, "
        "which is a guess beyond the log's range."
    )
    return Wording("The controller has a proved region", evidence, "Declare a wb.Plant to prove one.")


def _delay(figures: Mapping[str, Any]) -> str:
    return f"{number(figures['delay'], 3)} ± {number(figures['error'], 2)} s"


@words("log.delay")
def delay(claim: Claim) -> Wording:
    return Wording(
        f"Near rest, the controller is stable under the log's delay of {_delay(claim.figures)}",
        "That was tested on the linear motion that the log shows, over the error bars of the gain and the delay. The "
        "other claims are about a loop with no delay: use --fit, or declare the hardware, to have them include it.",
    )


@words("log.hardware")
def hardware(claim: Claim) -> Wording:
    return Wording(
        f"The log's delay, {_delay(claim.figures)}, is not clearly longer than the hardware declares",
        f"{number(claim.figures['declared'], 3)} s is declared, and the proof takes that as exact.",
        "Declare the measured delay.",
    )


@words("log.measured_hardware")
def measured_hardware(claim: Claim) -> Wording:
    figures = claim.figures
    evidence = (
        f"The controller is to run every {number(figures['period'], 4)} s, with "
        f"sensor errors of up to: {_values(figures['sensors'], ' ', 2)}. The proof takes the delay as exact, and its "
        f"error bar is {'within' if claim.holds else 'more than'} what the gain at rest tolerates."
    )
    remedy = "Probe with sharper steps, which show the delay better, or declare the hardware."
    return Wording(f"The log gives the hardware, with a delay of {_delay(figures)}", evidence, remedy)


@words("log.load")
def load(claim: Claim) -> Wording:
    figures = claim.figures
    found = listing(
        f"{number(size, 3)} on {name if name in figures['inputs'] else f'the rate of {name}'}"
        for name, size in figures["loads"].items()
    )
    if figures["lookalikes"] is None:
        doubt = "A sensor's offset can look the same, and then the claims are about what the sensors read."
    elif figures["lookalikes"]:
        doubt = (
            f"The log cannot tell it from an offset of the sensor of {listing(figures['lookalikes'])}. Either way, the "
            "controller brings the readings to rest."
        )
    else:
        doubt = "No one sensor's offset explains it."
    return Wording(
        f"The rig has a constant load: {found}",
        f"The controller cancels it, and the plant that the other claims are about has it. {doubt} If an input was "
        "logged as measured and not as commanded, this may be that measurement's offset.",
    )


@words("log.offset")
def offset(claim: Claim) -> Wording:
    return Wording(
        "The rig rests where the model does",
        f"The log overstates {_values(claim.figures['offsets'], ' by ')}, or else a load acts that no input cancels: "
        "it cannot tell which. The controller is for true values and no such load.",
        "Zero those sensors, or use --fit, which designs for a load.",
    )


@words("log.fit")
def fit(claim: Claim) -> Wording:
    figures = claim.figures
    statement = "The fitted model explains the log, also where it was not fitted"
    if not math.isfinite(figures["unseen"] + figures["seen"]):
        return Wording(statement, "No unbroken stretch is long enough to test it on.", "Record longer runs.")
    return Wording(
        statement,
        f"Simulated for {number(figures['horizon'], 2)} s at a time, it leaves {percentage(figures['unseen'], 2)} of "
        f"the motion of {figures['state']} unexplained beyond noise on a quarter of the log that was held out, and "
        f"{percentage(figures['seen'], 2)} on the rest. Up to {percentage(IRREGULAR)} is tolerated.",
        "Look at the plots under Fit for what the model lacks, such as friction or a sensor's lag.",
    )


@words("log.parameters")
def parameters(claim: Claim) -> Wording:
    found = listing(
        f"{name} = {number(value, 9)} ± {number(error, 2)}"
        for name, (value, error) in claim.figures["parameters"].items()
    )
    return Wording(f"The log gives {found}", "Those are 95% error bars, which any proof takes as ranges.")


@words("log.undetermined")
def undetermined(claim: Claim) -> Wording:
    return Wording(
        f"The log determines {listing(claim.figures['parameters'])}",
        "It does not: the effect is too faint, or is that of another parameter. The declared value is kept, and the "
        "other values and the proofs take it as right.",
        f"Measure {listing(claim.figures['parameters'])}, or declare a range in parameter_ranges.",
    )
