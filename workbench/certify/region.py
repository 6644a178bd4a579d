"""A proved region of attraction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.certify.budget import Budget, Work, share
from workbench.certify.prover import AUTO, Prover
from workbench.certify.results import Region
from workbench.certify.search.largest import largest_region
from workbench.certify.sos.loop import Unsuitable
from workbench.errors import InputError
from workbench.model import Plant
from workbench.model.requirements import Requirements

_DEFAULT_WORK = Work(20)


def certify_region(
    plant: Plant,
    lyapunov: Any = None,
    policy: Mapping[Any, Any] | None = None,
    *,
    candidates: Sequence[Any] = (),
    starts: Mapping[Any, Any] | None = None,
    method: str = AUTO,
    time_budget: float = _DEFAULT_WORK,
    tolerance: float = 5e-4,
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
        time_budget: seconds after which to return what is proved so far.
        tolerance: stop once the level is within this share of the nearest counterexample's.
    """
    if not isinstance(plant, Plant):
        raise InputError(f"certify_region needs a Plant, and got a {type(plant).__name__}. Pass problem.plant.")
    budget, laws = Budget(time_budget), plant.adopt_policy(policy)
    prover = Prover(plant, laws, share(tolerance, "tolerance"), method)
    if not isinstance(candidates, list | tuple):
        raise InputError("candidates must be a list of functions of the states, such as [x**2 + y**2].")
    if lyapunov is not None and (candidates or starts is not None):
        raise InputError("candidates and starts guide the search for a function. Move lyapunov into candidates.")
    try:
        if lyapunov is None:
            offered = [plant.adopt(candidate, "A candidate function") for candidate in candidates]
            region = largest_region(prover, offered, Requirements(starts=starts).box(plant), budget)
        else:
            region = prover.prove(plant.adopt(lyapunov, "The Lyapunov function"), budget).region
    except Unsuitable as obstacle:
        raise InputError(f"Sums of squares do not apply, because {obstacle}. Leave out method.") from None
    return replace(region, seconds=budget.elapsed)
