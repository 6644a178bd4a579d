"""What engineers look at beside the proof of a deployed loop: its margins and its responses."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench import progress
from workbench.assess.margins import Margins, assess_margins
from workbench.assess.responses import Response, responses
from workbench.claims import Claim
from workbench.experiment.deployed_conditions import hardware_of
from workbench.experiment.deployed_linear import LinearLoop
from workbench.model import ClosedLoop
from workbench.model.requirements import Requirements

if TYPE_CHECKING:
    from workbench.certify.flow import Settling

_TIME_CONSTANTS = 6  # of the slowest mode, after which a linear response is within 0.25%
_UNSTABLE_PERIODS = 200  # that are shown of a loop with no slowest time constant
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
        linearised = [Claim("hardware.linearised", "tested")] if self.loop.firmware.design["linearised"] else []
        return [*linearised, *self.margins.claims()]

    def findings(self) -> dict[str, Any]:
        """`hardware` in result.json."""
        hardware, firmware = hardware_of(self.loop), self.loop.firmware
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
    """From the starts that are proved to settle, or else from the required ones."""
    progress.report("finding the margins")
    requirements = requirements or Requirements()
    starts = list(settling.starts.values()) if settling and settling.starts else requirements.box(loop.plant)
    linear = LinearLoop.of(loop, hardware_of(loop))
    natural = _UNSTABLE_PERIODS * linear.time.dt
    if linear.is_stable:
        natural = -_TIME_CONSTANTS / linear.time.growth(np.linalg.eigvals(linear.closed)).max()
    after = requirements.settling_time or max(natural, settling.after if settling and settling.starts else 0)
    margins = assess_margins(loop, starts, after, requirements.distances(loop.plant))
    found = responses(loop, starts, _BEYOND_SETTLING * after)
    if settling and settling.tube and settling.tube.proved:
        found = (replace(found[0], tubes=(settling.tube,)), *found[1:])
    return Deployment(loop, settling, margins, found)
