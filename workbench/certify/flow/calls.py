"""The two calls on flows that take what a user writes."""

from collections.abc import Mapping
from typing import Any

from workbench.certify.flow.results import Settling, Tube
from workbench.certify.flow.settling import prove_settling
from workbench.certify.flow.tube import prove_tube
from workbench.errors import InputError, positive
from workbench.experiment.signal import Signal
from workbench.model import ClosedLoop, Plant
from workbench.model.requirements import Requirements


def certify_settling(
    plant: Plant,
    policy: Mapping[Any, Any] | None = None,
    *,
    starts: Mapping[Any, Any] | None = None,
    accuracy: Mapping[Any, float] | None = None,
    settling_time: float | None = None,
    time_budget: float | None = None,
) -> Settling:
    """Prove that a box of starts settles without leaving the domain, and how soon.

    Args:
        plant: the plant. The claim covers its `parameter_ranges` and, if it is sampled, the time between samples.
        policy: input -> expression, clipped to the input limits. Leave it out if there are no inputs.
        starts: state -> (low, high). States left out start at rest. By default, the widest box that can be proved.
        accuracy: state -> its largest distance from rest once it has settled.
        settling_time: the seconds after which `accuracy` must hold.
        time_budget: seconds after which to give up, or to return the widest box so far.
    """
    requirements = Requirements(starts=starts, accuracy=accuracy, settling_time=settling_time)
    return prove_settling(_loop(plant, policy, "certify_settling"), requirements, time_budget=time_budget)


def certify_tube(
    plant: Plant,
    policy: Mapping[Any, Any] | None = None,
    *,
    starts: Mapping[Any, Any],
    duration: float,
    signal: Any = None,
    time_budget: float | None = None,
) -> Tube:
    """Bound every run from a box of starts over time, and prove that none leaves the domain. It need not settle.

    Args:
        plant, policy, starts: as for `certify_settling`.
        duration: in seconds.
        signal: a piecewise constant Signal, or a CSV file of one, that is added to the policy.
        time_budget: seconds after which to give up.
    """
    loop = _loop(plant, policy, "certify_tube")
    box = Requirements(starts=starts or {}).box(plant)
    assert box is not None
    signal = None if signal is None else Signal.read(plant, signal, "signal")
    return prove_tube(loop, box, positive(duration, "duration"), signal, time_budget)


def _loop(plant: Plant, policy: Any, call: str) -> ClosedLoop:
    if not isinstance(plant, Plant):
        raise InputError(f"{call} needs a Plant, and got a {type(plant).__name__}. Pass problem.plant.")
    return ClosedLoop(plant, plant.adopt_policy(policy, centred=False))
