"""The sample period of an ideal loop, and the margins and timing of a deployed one."""

from workbench.claims import Claim
from workbench.report.page import number, percentage, rounded
from workbench.report.wording import Wording, words

_IDLE_LOOP_GAIN = 0.05  # below this peak, wide margins show a lack of feedback, and would be read as robustness


@words("sample_period")
def sample_period(claim: Claim) -> Wording:
    """Says what was left out, as a real loop has more lag than this one."""
    figures = claim.figures
    if figures["period"] is None:
        return Wording(
            "The controller works when sampled and held, one period late", "No period that was tried worked."
        )
    beyond = "No longer period was tried" if figures["period"] == figures["longest_tried"] else "A longer period failed"
    return Wording(
        f"The controller still works when sampled and held every {number(figures['period'])} s, one period late",
        f"In simulation with every state measured exactly, from {figures['starts']} starts "
        f"{percentage(figures['depth'])} of the way to the region's edge. {beyond}. A filter or an estimator adds lag, "
        "so sample several times faster, or declare the hardware.",
    )


@words("hardware.linearised")
def linearised(_: Claim) -> Wording:
    """Made only when the learned policy had to give way, so that nobody takes its cost for the firmware's."""
    return Wording(
        "The firmware has only the learned policy's gain at rest, without its nonlinear terms",
        "With them, a short proof of the requirements did not succeed. What is said of the "
        "learned policy's cost is not about this firmware. To deploy the whole policy, pass it to certify.",
    )


@words("hardware.retuned")
def retuned(claim: Claim) -> Wording:
    """Warns against copying K to a rig, where it may be unstable at the hardware's period."""
    return Wording(
        f"The firmware's gain is the learned one changed by {percentage(claim.figures['change'], 2)} for this "
        "hardware, while K, the policy and the costs are for the ideal loop",
        "The gain was retuned for the period and the requirements. On the rig use controller.c, and not K.",
    )


@words("hardware.margins")
def margins(claim: Claim) -> Wording:
    """The worst of each margin over the inputs."""
    figures = claim.figures
    if not claim.holds:
        return Wording(
            "The deployed loop has stability margins near rest",
            "Its linearisation is not stable.",
            "Shorten the period or the delay, measure more states, or use a gentler policy.",
        )
    least = "nearly 0" if figures["least_gain"] is None else rounded(figures["least_gain"], up=True, digits=2)
    most = "over 900" if figures["most_gain"] is None else rounded(figures["most_gain"], up=False, digits=2)
    lag = "any phase"
    if figures["phase"] is not None:
        phase, delay = (rounded(figures[name], up=False, digits=2) for name in ("phase", "delay"))
        lag = f"{phase} degrees of phase, or {delay} s more delay"
    where = "its actuator" if figures["inputs"] == 1 else "one actuator at a time"
    idle = ", as it hardly reacts to its sensors" * (figures["loop_gain"] < _IDLE_LOOP_GAIN)
    return Wording(
        f"Near rest, the deployed loop stays stable with {least} to {most} times its gain, or {lag}{idle}",
        f"From its linearisation for the declared parameter values, cut at {where}. Each margin holds with the others "
        "unused.",
    )


@words("hardware.timing")
def timing(claim: Claim) -> Wording:
    """The longest period and delay that were run, each with the other as declared."""
    figures = claim.figures
    room = []
    if (figures["longest_period"] or 0) > figures["period"]:
        room.append(f"a period of {number(figures['longest_period'])} s in place of {number(figures['period'])} s")
    if figures["longest_delay"] > figures["delay"]:
        room.append(f"a delay of {number(figures['longest_delay'])} s in place of {number(figures['delay'])} s")
    statement = f"The same firmware still works with {', or with '.join(room)}"
    return Wording(
        statement if room else "The firmware works with the declared timing, and with no slower or later one tried",
        f"In {figures['runs']} runs from the corners of the starts, with errors and ranges at their ends, it kept to "
        "the domain and settled to the required accuracy, or with none to twice the proved one. The proof is only for "
        "the declared timing.",
    )
