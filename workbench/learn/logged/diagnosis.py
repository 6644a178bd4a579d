"""Why a log gave no controller."""

from collections.abc import Sequence

import numpy as np

from workbench.learn.logged.estimator import NoisyFit
from workbench.learn.loop import Attempt
from workbench.logs.prepared import PreparedLog, check_probed
from workbench.logs.unusable import MOST_UNEXPLAINED, UnusableLog

# Each is the level from which that cause is worth naming, once learning has failed.
_WEAK_PROBING = 0.05  # of an input's spread
_FAR_ASIDE = 3  # times a state's spread
_COARSE = 0.5  # of the quickest time constant
_POOR_BASIS = 3  # times the residual that noise or the polynomial model leaves, and at least `_LEAST_RESIDUAL`
_LEAST_RESIDUAL = 0.01
_LOUD_NOISE = 0.03  # of a state's spread
_DISTURBED = 0.1  # of a state's motion


def diagnose(prepared: PreparedLog, symptom: str, attempts: Sequence[Attempt] = ()) -> UnusableLog:
    """Name the likeliest cause, plainest first."""
    model = prepared.model
    n = len(model.misfit)
    points = prepared.rows[:, :n]
    check_probed(prepared.rows, prepared.names, n, _WEAK_PROBING)
    found = {"symptom": symptom.split(". ")[0].rstrip(".") + "."}

    def worst(shares: np.ndarray) -> dict[str, str | float]:
        return {**found, "column": prepared.names[shares.argmax()], "share": float(shares.max())}

    aside = np.maximum(abs(points.mean(0)), abs(prepared.offsets[:n])) / points.std(0)
    if aside.max() > _FAR_ASIDE:
        return UnusableLog("offset", "aside", worst(aside))
    if model.unexplained.max() > MOST_UNEXPLAINED:
        return UnusableLog("noise", "disturbed", worst(model.unexplained))
    if prepared.coarseness > _COARSE or prepared.lead:
        return UnusableLog("sample rate", "coarse", found)
    unexplained = model.misfit / model.motion
    fits = [each.last.fit for each in attempts if each.iterations]
    residual, expected = min(((f.residual, f.noise_residual) for f in fits if isinstance(f, NoisyFit)), default=(0, 0))
    if residual > max(_POOR_BASIS * max(expected, unexplained.max()), _LEAST_RESIDUAL):
        return UnusableLog("basis", "poor basis", {**found, "share": residual, "expected": expected})
    noise = model.noise.sensors / points.std(0)
    if noise.max() > _LOUD_NOISE:
        return UnusableLog("noise", "noisy", worst(noise))
    if unexplained.max() > _DISTURBED:
        return UnusableLog("noise", "disturbed", worst(unexplained))
    return UnusableLog("excitation", "faint", found)
