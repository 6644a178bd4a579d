"""A proved region of attraction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.certify.attraction import by_intervals
from workbench.certify.budget import Budget, share
from workbench.certify.results import Region
from workbench.errors import InputError
from workbench.model import Plant


def certify_region(
    plant: Plant,
    lyapunov: Any = None,
    policy: Mapping[Any, Any] | None = None,
    *,
    time_budget: float = 20.0,
    tolerance: float = 5e-4,
) -> Region:
    """Prove the largest level set of a Lyapunov function from which the closed loop comes to rest.

    Args:
        plant: the plant. The claim covers its `parameter_ranges`.
        lyapunov: a function of the states. Default: a quadratic from the linearised loop.
        policy: input -> expression, clipped to the input limits. Leave it out if there are no inputs.
        time_budget: seconds after which to return what is proved so far.
        tolerance: stop once the level is within this share of the nearest counterexample's.
    """
    if not isinstance(plant, Plant):
        raise InputError(f"certify_region needs a Plant, and got a {type(plant).__name__}. Pass problem.plant.")
    budget, laws = Budget(time_budget), plant.adopt_policy(policy)
    function = None if lyapunov is None else plant.adopt(lyapunov, "The Lyapunov function")
    region = by_intervals(plant, function, laws, budget, share(tolerance, "tolerance"))
    return replace(region, seconds=budget.elapsed)
