"""What engineers look at beside the proof of a deployed loop: its margins and its responses."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from workbench import progress
from workbench.assess.margins import Margins, assess_margins
from workbench.assess.responses import Response, responses
from workbench.certify.budget import Work
from workbench.certify.flow import Settling, Tube, prove_tube
from workbench.claims import Claim
from workbench.experiment.deployed_conditions import hardware_of
from workbench.experiment.deployed_linear import LinearLoop
from workbench.experiment.signal import Signal
from workbench.model import ClosedLoop
from workbench.model.expressions import decimal
from workbench.model.requirements import Requirements

_TIME_CONSTANTS = 6  # of the slowest mode, after which a linear response is within 0.25%
_UNSTABLE_PERIODS = 200  # that are shown of a loop with no slowest time constant
_TUBE_SECONDS = 16.0  # of counted work for all the responses. One whose tube needs more is drawn without it
_BEYOND_SETTLING = 1.25  # a plot goes on for a while after the loop must have settled


@dataclass(frozen=True, eq=False)
class Deployment:
    """A deployed loop, and what its simulations and its linearisation show."""

    loop: ClosedLoop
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
    natural = _TIME_CONSTANTS * linear.slowest_time if linear.is_stable else _UNSTABLE_PERIODS * linear.time.dt
    after = requirements.settling_time or max(natural, settling.after if settling and settling.starts else 0)
    margins = assess_margins(loop, starts, after, requirements.distances(loop.plant))
    found = responses(loop, starts, _BEYOND_SETTLING * after)
    if settling and settling.proved:
        found = _with_tubes(loop, found)
    return Deployment(loop, margins, found)


def _with_tubes(loop: ClosedLoop, found: tuple[Response, ...]) -> tuple[Response, ...]:
    """Prove bounds on each step from rest, for its own set points and for all else that is declared uncertain."""
    hardware = hardware_of(loop)
    rest = tuple((x, x) for x in loop.plant.x_rest)
    duration = found[0].times[-1]
    budget = Work(_TUBE_SECONDS / sum(max(len(response.values), 1) for response in found))

    @cache
    def tube(setpoints: tuple[float, ...], pushes: tuple[float, ...] = ()) -> Tube:
        fixed = {x: (decimal(value),) * 2 for x, value in zip(hardware.setpoints, setpoints)}
        signal = Signal.held([0], [pushes]) if pushes else None
        return prove_tube(replace(loop, hardware=replace(hardware, setpoints=fixed)), rest, duration, signal, budget)

    def tubes(response: Response) -> tuple[Tube, ...]:
        if response.kind == "starts":
            return ()
        pushes = [float(u == response.subject) * response.values[0] for u in loop.plant.u if response.kind == "input"]
        wanted = dict.fromkeys(tuple(row) for row in response.setpoints.tolist())
        return tuple(bounds for setpoints in wanted if (bounds := tube(setpoints, tuple(pushes))).proved)

    return tuple(replace(response, tubes=tubes(response)) for response in found)
