"""Why a log gave no controller."""

from collections.abc import Sequence

import numpy as np

from workbench.learn.logged.evidence import Evidence, Unusable, check_probed


def diagnose(evidence: Evidence, symptom: str, misfits: Sequence[tuple[float, float]] = ()) -> Unusable:
    """Name the likeliest cause, plainest first. `misfits` pair each basis's residual with what noise would leave."""
    sketch, n = evidence.sketch, len(evidence.sketch.noise)
    points = evidence.samples[:, :n]
    check_probed(evidence.samples, evidence.names, n, 0.05)
    spread, symptom = points.std(0), symptom.split(". ")[0].rstrip(".") + "."
    noise, aside = sketch.noise / spread, np.maximum(abs(points.mean(0)), abs(evidence.offsets[:n])) / spread
    if aside.max() > 3:
        return Unusable(
            "offset",
            f"{symptom} {evidence.names[aside.argmax()]} stays {aside.max():.0f} times its spread away from its "
            "resting value. Zero the sensors, or declare the equilibrium around which the log was recorded.",
        )
    if evidence.coarseness > 0.5 or evidence.lead:
        return Unusable(
            "sample rate", f"{symptom} The plant or its inputs move too far between rows. Log five times as often."
        )
    misfit, expected = min(misfits, default=(0.0, 0.0))
    if misfit > max(3 * expected, 3 * (sketch.misfit / sketch.motion).max(), 0.01):
        return Unusable(
            "basis",
            f"{symptom} The best basis leaves {misfit:.0%} of the cost unexplained, where noise would leave "
            f"{expected:.1%}. Give a richer value_basis and policy_basis, or record nearer to the equilibrium.",
        )
    if noise.max() > 0.03:
        return Unusable(
            "noise",
            f"{symptom} The noise on {evidence.names[noise.argmax()]} is {noise.max():.0%} of its spread. Probe "
            "harder, record for longer, or use a better sensor.",
        )
    if (unexplained := sketch.misfit / sketch.motion).max() > 0.1:
        return Unusable(
            "noise",
            f"{symptom} Disturbances, or states that are not logged, make up {unexplained.max():.0%} of the motion "
            f"of {evidence.names[unexplained.argmax()]}. Probe harder, record for longer, or log more states.",
        )
    return Unusable(
        "excitation",
        f"{symptom} Record for longer, under a signal with more frequencies, such as the one that "
        "`workbench explore` designs.",
    )
