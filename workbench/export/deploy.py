"""From a state feedback and the hardware to the whole controller, as one closed loop."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from workbench import progress
from workbench.certify.budget import Work
from workbench.certify.flow import Settling, prove_settling
from workbench.certify.flow.settling import SEARCH_SECONDS
from workbench.certify.flow.widest import USEFUL_SHARE
from workbench.errors import InputError
from workbench.export.design.candidates import Candidates
from workbench.export.design.estimator import check_detectable
from workbench.export.design.retune import retuned_gain
from workbench.export.design.setpoints import steady_states
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.hardware import CheckedHardware, Hardware, check_hardware
from workbench.model.requirements import Requirements

_MOST_GROWTH = 1e8  # over a period and a delay. Beyond it, the prediction would be all rounding
# Without required starts, designs are tried from the first of these shares of the domain that any of them can hold.
_USUAL_STARTS = (0.2, 0.04, 0.008)
# Where the optimal gain fails, the states are weighted this many times as much, nearest first.
_STATE_WEIGHTS = (4, 1 / 4, 16, 1 / 16)
# Seconds of counted work to try a proof with the likeliest gain and estimator, and with each other one.
_FIRST_PROOF = 24.0
_LATER_PROOF = 8.0


class Design(NamedTuple):
    """A loop with its firmware, and what was found of the requirements if choosing it took a whole proof."""

    loop: ClosedLoop
    settling: Settling | None = None


def check_deployable(plant: Plant, hardware: Hardware | CheckedHardware) -> CheckedHardware:
    """Refuse hardware that no design could work with, naming the state. It needs no policy, so it can come first."""
    checked = check_hardware(hardware, plant)
    plant = plant.source or plant
    growth = plant.time.growth(np.linalg.eigvals(plant.unit.linearisation.a)).max()
    if growth * float(checked.period + checked.delay) > np.log(_MOST_GROWTH):
        raise InputError(
            f"The plant grows more than {_MOST_GROWTH:g} times before a measurement can take effect. Check that the "
            "period and the delay are in seconds, and shorten them."
        )
    check_detectable(plant, checked)
    steady_states(plant, checked)
    return checked


def deploy(
    loop: ClosedLoop,
    problem: Problem | None,
    hardware: Hardware | CheckedHardware,
    requirements: Requirements | None = None,
    time_budget: float | None = None,
) -> ClosedLoop:
    """The loop of `design_firmware`, without its search for a useful box, which is too slow for a sweep."""
    return design_firmware(loop, problem, hardware, requirements, time_budget, may_search=False).loop


def design_firmware(
    loop: ClosedLoop,
    problem: Problem | None,
    hardware: Hardware | CheckedHardware,
    requirements: Requirements | None = None,
    time_budget: float | None = None,
    may_search: bool = True,
) -> Design:
    """The loop with its hardware, and with the firmware that is designed around its policy.

    With the `problem` that the policy was learned for, the policy may be retuned. Without one it stays as it is. Of
    the designs that meet the required starts in simulation, the first that a short proof confirms is taken. A sampled
    plant is replaced by the continuous one that it stands for.
    """
    progress.report("designing the firmware")
    hardware = check_deployable(loop.plant, hardware)
    requirements = requirements or Requirements()
    gains = _around_each_gain(loop, problem, hardware, requirements)
    optimal = next(gains)
    candidates = next((each for each in chain([optimal], gains) if each.best_score.works), optimal)
    may_linearise = problem is not None and not candidates.is_linear
    if requirements.starts is None and may_linearise and may_search:
        return _with_useful_box(candidates, requirements, time_budget)
    if requirements.starts is None or not candidates.best_score.works:
        return Design(candidates.loop(candidates.best))
    roomy = candidates
    while not roomy.best_score.has_room and (farther := next(gains, None)):
        if farther.best_score.works and farther.best_score.value < roomy.best_score.value:
            roomy = farther
    return _first_proved(candidates, roomy, may_linearise, requirements, time_budget)


def _first_proved(
    nearest: Candidates, roomy: Candidates, may_linearise: bool, requirements: Requirements, time_budget: float | None
) -> Design:
    """Or else the likeliest design for a longer proof.

    The gain `nearest` to the optimal one gets a short try, if only a `roomy` one leaves a proof much to spare. A policy
    with no nonlinear terms is far easier to prove, and another estimator sometimes is.
    """
    turns = {nearest: _LATER_PROOF} | {roomy: _FIRST_PROOF}
    designs = [
        (candidates.loop(candidates.best, linear), seconds)
        for candidates, seconds in turns.items()
        for linear in ((False, True) if may_linearise else (False,))
    ]
    likeliest, _ = designs[-1]
    designs += [(roomy.loop(choice, may_linearise), _LATER_PROOF) for choice in roomy.neighbours()]
    if len(designs) == 1:
        return Design(likeliest)
    # With the user's budget it is still counted work, so that the design does not depend on the machine's load.
    share = min((time_budget or np.inf) / sum(seconds for _, seconds in designs), 1)
    for design, seconds in designs:
        settling = prove_settling(design, requirements, time_budget=Work(share * seconds))
        if settling.proved:
            return Design(design, settling)
    return Design(likeliest)


def _with_useful_box(candidates: Candidates, requirements: Requirements, time_budget: float | None) -> Design:
    """The whole policy if a brief search proves a useful box for it, or if its gain at rest does no better."""

    def searched(design: ClosedLoop, seconds: float) -> Settling:
        work = Work(min(time_budget or np.inf, seconds))
        return prove_settling(design, requirements, time_budget=work, is_brief=True)

    best = searched(candidates.loop(candidates.best), _FIRST_PROOF)
    if (best.share or 0) < USEFUL_SHARE:
        linear = searched(candidates.loop(candidates.best, linear=True), SEARCH_SECONDS)
        best = max(best, linear, key=lambda settling: settling.share or 0)
    return Design(best.loop, None if time_budget else best)  # a user who gave a budget gets a search that uses it


def _around_each_gain(
    loop: ClosedLoop, problem: Problem | None, hardware: CheckedHardware, wanted: Requirements
) -> Iterator[Candidates]:
    """First the gain that is optimal at this period. Then, if it may change for a requirement, ever farther ones."""
    on_hardware = ClosedLoop(loop.plant.source or loop.plant, loop.policy, hardware)
    own = np.nan_to_num(loop.gain)
    period = float(hardware.period)
    gain = retuned_gain(problem, own, period)
    for share in _USUAL_STARTS:
        optimal = Candidates(on_hardware, own if gain is None else gain, wanted, share)
        if wanted.starts is not None or optimal.best_score.keeps_domain:
            break
    yield optimal
    for weight in _STATE_WEIGHTS if gain is not None and wanted.asks_settling else ():
        if (gain := retuned_gain(problem, own, period, weight)) is not None:
            yield Candidates(on_hardware, gain, wanted, share)
