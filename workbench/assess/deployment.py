"""What engineers look at beside the proof of a deployed loop: its margins and its responses."""

from dataclasses import dataclass
from typing import Any

from workbench import progress
from workbench.assess.margins import Margins, assess_margins
from workbench.assess.response_tubes import with_tubes
from workbench.assess.responses import Response, responses
from workbench.certify.flow import Settling
from workbench.claims import Claim
from workbench.experiment.deployed_conditions import hardware_of
from workbench.experiment.deployed_linear import LinearLoop
from workbench.model import ClosedLoop
from workbench.model.requirements import Requirements

_TIME_CONSTANTS = 6  # of the slowest mode, after which a linear response is within 0.25%
_UNSTABLE_PERIODS = 200  # that are shown of a loop with no slowest time constant
_LOOSER = 2  # with no required accuracy, another timing may do this much worse than what is proved
_BEYOND_SETTLING = 1.25  # a plot goes on for a while after the loop must have settled


@dataclass(frozen=True, eq=False)
class Deployment:
    """A deployed loop, what is proved about it, and what its simulations and its linearisation show."""

    loop: ClosedLoop
    settling: Settling | None
    margins: Margins
    responses: tuple[Response, ...]

    def claims(self) -> list[Claim]:
        """The verdict depends on none of them."""
        assert self.loop.firmware
        design = self.loop.firmware.design
        changes = [Claim("hardware.linearised", "tested")] if design["linearised"] else []
        if design["retuning"]:
            changes.append(Claim("hardware.retuned", "tested", {"change": design["retuning"]}))
        return [*changes, *self.margins.claims()]

    def findings(self) -> dict[str, Any]:
        """`hardware` in result.json."""
        hardware = hardware_of(self.loop)
        firmware = self.loop.firmware
        assert firmware
        return {
            "period": float(hardware.period),
            "delay": float(hardware.delay),
            "sensors": {x.name: float(error) for x, error in hardware.sensors.items()},
            "disturbances": {p.name: list(map(float, ends)) for p, ends in hardware.disturbances.items()},
            "setpoints": {x.name: list(map(float, ends)) for x, ends in hardware.setpoints.items()},
            "precision": hardware.precision,
            "design": dict(firmware.design),
            "margins": self.margins.findings(),
        }


def assess_deployment(loop: ClosedLoop, settling: Settling | None, requirements: Requirements | None) -> Deployment:
    """The timing is tried, and responses get tubes, only if some starts are proved to settle."""
    progress.report("finding the margins")
    requirements = requirements or Requirements()
    linear = LinearLoop.of(loop, hardware_of(loop))
    natural = _TIME_CONSTANTS * linear.slowest_time if linear.is_stable else _UNSTABLE_PERIODS * linear.time.dt
    if not (settling and settling.starts):
        duration = _BEYOND_SETTLING * (requirements.settling_time or natural)
        return Deployment(loop, None, assess_margins(loop), responses(loop, requirements.box(loop.plant), duration))
    starts = list(settling.starts.values())
    after = requirements.settling_time or max(natural, settling.after)
    proved = zip(loop.plant.x, settling.accuracy.values())
    accuracy = requirements.distances(loop.plant) or {x: _LOOSER * distance for x, distance in proved}
    found = responses(loop, starts, _BEYOND_SETTLING * after)
    return Deployment(loop, settling, assess_margins(loop, starts, after, accuracy), with_tubes(settling, found))
