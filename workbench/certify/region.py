"""A proved region of attraction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy as sp

from workbench.certify.budget import Budget, Work, share
from workbench.certify.obstacles import Unsuitable
from workbench.certify.prover import AUTO, Prover
from workbench.certify.results import Region
from workbench.errors import InputError
from workbench.model import ClosedLoop, Plant
from workbench.model.expressions import parts
from workbench.model.requirements import Box, Requirements

_TOLERANCE = 5e-4
_THOROUGH_SECONDS = 20.0  # for a region that is asked for by itself, or on which a requirement rests
_QUICK_SECONDS = 2.0  # for the first turn of a loop of up to four states, which is enough for an ellipsoid
_NETWORK_SECONDS = 6.0  # at least, under a network, each unit of which costs as much as a plant's own sine
_INTEGRATED_SECONDS = 3.5  # at least, for each state of a sampled plant whose step has to be integrated


def certify_region(
    plant: Plant,
    lyapunov: Any = None,
    policy: Mapping[Any, Any] | None = None,
    *,
    candidates: Sequence[Any] = (),
    starts: Mapping[Any, Any] | None = None,
    method: str = AUTO,
    time_budget: float | None = None,
    tolerance: float = _TOLERANCE,
) -> Region:
    """Prove the largest level set of a Lyapunov function from which the closed loop comes to rest.

    Args:
        plant: the plant. The claim covers its `parameter_ranges`.
        lyapunov: a function of the states. Leave it out to search for the one with the largest proved region.
        policy: input -> expression, clipped to the input limits. Leave it out if there are no inputs.
        candidates: functions for the search to weigh against its own, such as a learned value.
        starts: state -> (low, high), a box that the search aims to cover. States left out are at rest. The region
            need not cover it, and makes no claim that it does.
        method: "intervals" or "sums-of-squares" forces that prover. By default the loop decides.
        time_budget: seconds after which to return what is proved so far. The default is 20, of counted work.
        tolerance: stop once the level is within this share of the nearest counterexample's.
    """
    if not isinstance(plant, Plant):
        raise InputError(f"certify_region needs a Plant, and got a {type(plant).__name__}. Pass problem.plant.")
    if not isinstance(candidates, list | tuple):
        raise InputError("candidates must be a list of functions of the states, such as [x**2 + y**2].")
    if lyapunov is not None and (candidates or starts is not None):
        raise InputError("candidates and starts guide the search for a function. Move lyapunov into candidates.")
    return prove_region(
        ClosedLoop.declared(plant, policy),
        None if lyapunov is None else plant.adopt(lyapunov, "The Lyapunov function"),
        candidates=[plant.adopt(candidate, "A candidate function") for candidate in candidates],
        starts=Requirements(starts=starts).box(plant),
        method=method,
        time_budget=Work(_THOROUGH_SECONDS) if time_budget is None else time_budget,
        tolerance=share(tolerance, "tolerance"),
    )


def prove_region(
    loop: ClosedLoop,
    lyapunov: sp.Expr | None = None,
    *,
    candidates: Sequence[sp.Expr] = (),
    starts: Box | None = None,
    method: str = AUTO,
    time_budget: float | None = None,
    tolerance: float = _TOLERANCE,
) -> Region:
    """As `certify_region`, from inner expressions. The claim is about the loop's state feedback, not its firmware.

    With no `time_budget` and no `starts` the search is paced: it gets a short turn, and more for as long as it gains.
    """
    is_paced = time_budget is None and starts is None
    budget = Budget.of(time_budget, _first_turn(loop) if is_paced else _THOROUGH_SECONDS)
    prover = Prover(loop, tolerance, method)
    try:
        if lyapunov is None:
            from workbench.certify.largest import largest_region  # slow to load, beside the proof of a given function

            region = largest_region(prover, candidates, starts, budget, _THOROUGH_SECONDS if is_paced else None)
        else:
            region = prover.prove(lyapunov, budget).region
    except Unsuitable as obstacle:
        raise InputError(f"Sums of squares do not apply, because {obstacle}. Leave out method.") from None
    return replace(region, seconds=budget.elapsed)


def _first_turn(loop: ClosedLoop) -> float:
    """Each box costs more with more states, with ranges, under a network, and for a plant that is integrated."""
    plant = loop.plant
    size = max((len(plant.x) / 2 - 1) * (1 + len(plant.parameter_ranges)), 1)
    has_network = any(isinstance(part, sp.tanh) for part in parts(*loop.policy))
    turns = [
        _QUICK_SECONDS * size,
        _NETWORK_SECONDS * has_network,
        _INTEGRATED_SECONDS * len(plant.x) * plant.approximate,
    ]
    return min(max(turns), _THOROUGH_SECONDS)
