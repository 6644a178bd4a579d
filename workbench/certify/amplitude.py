"""The largest probing signal that cannot drive a loop out of a level set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify.budget import OUT_OF_WORK, Budget, share
from workbench.certify.candidate import Candidate, checked_candidate
from workbench.certify.dynamics import Dynamics
from workbench.certify.invariance import Invariance
from workbench.certify.levels import is_tight, largest_level, level_between_samples
from workbench.certify.obstacles import Unprovable
from workbench.certify.results import Amplitude
from workbench.errors import InputError, positive
from workbench.model import ClosedLoop, Plant

_TOLERANCE = 5e-3
_DEFAULT_SECONDS = 10.0
_LEVEL_TOLERANCE = 1e-4  # of the level at which the set meets the domain's edge
# Shares of the sampled amplitude to try, where an enclosure is made for one amplitude and worsens as that grows.
_SHARES = (1, 0.5, 0.2, 0.05)
_WORTHWHILE = 0.5  # of the amplitude tried. With less than this proved, a smaller try may prove more


def certify_amplitude(
    plant: Plant,
    lyapunov: Any,
    level: float,
    policy: Mapping[Any, Any],
    *,
    time_budget: float | None = None,
    tolerance: float = _TOLERANCE,
) -> Amplitude:
    """Prove the largest Euclidean norm of a signal, added to the policy, under which {lyapunov <= level} is invariant.

    The set must stay in the domain and the inputs within their limits, for all of the plant's `parameter_ranges`.
    The search stops within `tolerance` of what samples allow, or after `time_budget` seconds: by default 10, of
    counted work.
    """
    if not (isinstance(plant, Plant) and plant.u):
        raise InputError("certify_amplitude needs a Plant that has inputs to probe.")
    return prove_amplitude(
        ClosedLoop.declared(plant, policy),
        plant.adopt(lyapunov, "The Lyapunov function"),
        positive(level, "level"),
        time_budget=time_budget,
        tolerance=share(tolerance, "tolerance"),
    )


def prove_amplitude(
    loop: ClosedLoop,
    lyapunov: sp.Expr,
    level: float,
    *,
    time_budget: float | None = None,
    tolerance: float = _TOLERANCE,
) -> Amplitude:
    """As `certify_amplitude`, from an inner expression. The claim is about the state feedback, not the firmware."""
    dynamics = Dynamics(loop)
    loop = dynamics.loop
    budget = Budget.of(time_budget, _DEFAULT_SECONDS)
    progress.report("Proving a safe probing amplitude")
    try:
        lyapunov, candidate = checked_candidate(dynamics, lyapunov, resting=False)
        with np.errstate(all="ignore"):
            amplitude, level, sampled = _largest(candidate, level, tolerance, budget)
    except Unprovable as obstacle:
        return Amplitude(loop.plant.present(lyapunov), level, reason=str(obstacle), seconds=budget.elapsed, loop=loop)
    result = Amplitude(loop.plant.present(lyapunov), level, amplitude, sampled, seconds=budget.elapsed, loop=loop)
    if is_tight(amplitude, sampled, tolerance):
        return result
    short = OUT_OF_WORK if budget.spent else "Intervals could not settle a larger amplitude."
    unsafe = "Even with no probing, the loop can leave this set or an input reaches its limit. Try a lower level."
    return replace(result, reason=short if sampled else unsafe)


def _largest(candidate: Candidate, level: float, tolerance: float, budget: Budget) -> tuple[float, float, float]:
    """The amplitude that is proved, the level at which it is, and the amplitude that samples allow there."""
    dynamics = candidate.dynamics
    if dynamics.plant.dt and not candidate.quadratic:
        raise Unprovable("In discrete time the amplitude is proved only for a quadratic function.")
    piece = largest_level(candidate, [], budget.part(budget.left / 2), _LEVEL_TOLERANCE, level)
    if not piece.level:
        raise Unprovable("The function is not positive definite at the equilibrium.")
    if dynamics.is_affine and not dynamics.plant.source:
        proof = Invariance(candidate, piece, tolerance, np.inf)
        return proof.prove(budget), piece.level, max(0.0, proof.sampled)
    # The path between samples and the gains of a plant that is not affine both depend on the amplitude.
    sampled = max(0.0, Invariance(candidate, piece, tolerance, 0.0).sampled)
    best = (0.0, piece.level, sampled)
    for most in sampled * np.array(_SHARES if sampled else ()):
        if inner := level_between_samples(candidate, piece.level, budget.part(budget.left / 4), most):
            proof = Invariance(candidate, replace(piece, level=inner), tolerance, most)
            best = max(best, (proof.prove(budget.part(budget.left * 2 / 3)), inner, max(0.0, proof.sampled)))
        if best[0] >= _WORTHWHILE * most or budget.spent:
            break
    return best
