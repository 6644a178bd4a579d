"""What a proved region says about settling, for a loop that sets cannot be followed on: a marginal or sliding one."""

from dataclasses import replace

from workbench.certify.flow.boxes import ranges_of, rounded_up, scaled_domain, width_share
from workbench.certify.flow.results import Settling
from workbench.certify.flow.widest import USEFUL_SHARE
from workbench.certify.inner_box import inner_box
from workbench.certify.results import Region
from workbench.certify.starts import prove_starts, read_box
from workbench.model import ClosedLoop
from workbench.model.requirements import Requirements

_WORTH_A_TIME = 2.0  # a region's box must be this many times as wide to replace a useful one that has a settling time


def has_wide_box(loop: ClosedLoop, requirements: Requirements, region: Region | None, works: float) -> bool:
    """Whether the region's box would replace a followed one that is only just useful, beside `works` of the domain."""
    unproved = Settling(loop, widest=ranges_of(loop.plant, scaled_domain(loop.plant, works)))
    return (with_region(unproved, requirements, region).share or 0) > _WORTH_A_TIME * USEFUL_SHARE


def with_region(settling: Settling, requirements: Requirements, region: Region | None) -> Settling:
    """The claim, or the region's if that has the required starts or a wider box.

    A region gives no time: its starts stay in the domain and come to rest, so its accuracy is the domain's.
    """
    loop = settling.loop
    plant = loop.plant
    if region is None or not region.level or region.loop != loop:
        return settling
    reach = [max(high - rest, rest - low) for (low, high), rest in zip(plant.domain, plant.typed_rest)]
    accuracy = {x: rounded_up(float(distance)) for x, distance in zip(plant.x, reach)}
    if any(accuracy[x] > distance for x, distance in requirements.distances(plant).items()):
        return settling
    box = requirements.box(plant)
    share = None
    widest = settling.widest
    if box is None:
        inside = None if settling.proved and not settling.reason else inner_box(plant, region.lyapunov, region.level)
        if inside is None:
            return settling
        box = read_box(plant, inside)
        # A proved box works, whatever its samples did in the time that they were given.
        if widest is None or width_share(box, tuple(widest.values())) > 1:
            widest = ranges_of(plant, box)
        share = width_share(box, tuple(widest.values()))
        worth = _WORTH_A_TIME if (settling.share or 0) >= USEFUL_SHARE else 1.0
        if settling.starts is not None and width_share(box, tuple(settling.starts.values())) <= worth:
            return settling
    elif settling.proved or not prove_starts(region, box).proved:
        return settling
    shown = dict(zip(plant.states, accuracy.values()))
    reason = settling.reason if share is not None and share < 1 else ""
    claim = Settling(loop, ranges_of(plant, box), 0.0, shown, shown, comes_to_rest=True, share=share, reason=reason)
    return replace(claim, widest=widest, out_of_work=settling.out_of_work and bool(reason))
