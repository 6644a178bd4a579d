"""A proved region of attraction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.certify.attraction import linearised_lyapunov
from workbench.certify.budget import Budget, share
from workbench.certify.prover import AUTO, Prover
from workbench.certify.results import Region
from workbench.certify.sos.loop import Unsuitable
from workbench.errors import InputError
from workbench.model import Plant


def certify_region(
    plant: Plant,
    lyapunov: Any = None,
    policy: Mapping[Any, Any] | None = None,
    *,
    method: str = AUTO,
    time_budget: float = 20.0,
    tolerance: float = 5e-4,
) -> Region:
    """Prove the largest level set of a Lyapunov function from which the closed loop comes to rest.

    Args:
        plant: the plant. The claim covers its `parameter_ranges`.
        lyapunov: a function of the states. Default: a quadratic from the linearised loop.
        policy: input -> expression, clipped to the input limits. Leave it out if there are no inputs.
        method: "intervals" or "sums-of-squares" forces that prover. By default the loop decides.
        time_budget: seconds after which to return what is proved so far.
        tolerance: stop once the level is within this share of the nearest counterexample's.
    """
    if not isinstance(plant, Plant):
        raise InputError(f"certify_region needs a Plant, and got a {type(plant).__name__}. Pass problem.plant.")
    budget, laws = Budget(time_budget), plant.adopt_policy(policy)
    prover = Prover(plant, laws, share(tolerance, "tolerance"), method)
    function = linearised_lyapunov(prover.loop) if lyapunov is None else plant.adopt(lyapunov, "The Lyapunov function")
    try:
        region = prover.prove(function, budget).region
    except Unsuitable as obstacle:
        raise InputError(f"Sums of squares do not apply, because {obstacle}. Leave out method.") from None
    return replace(region, seconds=budget.elapsed)
