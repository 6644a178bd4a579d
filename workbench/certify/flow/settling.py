"""Prove that a box of starts settles: the required one, or the widest that can be proved."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.flow.boxes import in_unit, ranges_of, scaled_domain
from workbench.certify.flow.fallback import has_wide_box, with_region
from workbench.certify.flow.results import Settling
from workbench.certify.flow.samples import SampleRuns, samples_of
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.system import system_of
from workbench.certify.flow.task import SettlingTask
from workbench.certify.flow.widest import widest_settling
from workbench.certify.results import Region
from workbench.codegen import Law
from workbench.experiment.rig import Rig
from workbench.model import ClosedLoop
from workbench.model.requirements import Box, Requirements

# Counted work. Required starts decide the verdict, so they get more than a search, which always has something to show.
_REQUIRED_SECONDS = 120.0
SEARCH_SECONDS = 60.0
# Of the budget. Starts that seem to fail in simulation get this much once more, as a run may only have been slow.
_FIRST_SHARE = 0.02


def prove_settling(
    loop: ClosedLoop,
    requirements: Requirements | None = None,
    *,
    region: Region | None = None,
    time_budget: float | None = None,
    is_brief: bool = False,
    compiled: tuple[Rig, Law] | None = None,
) -> Settling:
    """Prove the required starts, accuracy and settling time. Without required starts, search for the widest box.

    Where sets cannot be followed, a `region` of the same loop stands in. A brief search stops at a useful box that
    took a second or two. `compiled` is as for `SampleRuns`.
    """
    requirements = requirements or Requirements()
    box = requirements.box(loop.plant)
    budget = Budget.of(time_budget, SEARCH_SECONDS if box is None else _REQUIRED_SECONDS)
    with np.errstate(all="ignore"):
        settling = _followed(loop, requirements, box, region, budget, is_brief, compiled)
    return replace(with_region(settling, requirements, region), seconds=budget.elapsed)


def _followed(
    loop: ClosedLoop,
    requirements: Requirements,
    box: Box | None,
    region: Region | None,
    budget: Budget,
    is_brief: bool,
    compiled: tuple[Rig, Law] | None,
) -> Settling:
    varying = np.arange(len(loop.plant.x)) if box is None else np.flatnonzero(in_unit(loop.plant, box)[1])
    stepper = Stepper(system_of(loop), varying)
    # The stepper's slopes are secants, which make a marginal loop such as x' = -x^3 look stable.
    is_marginal = not (loop.hardware or loop.is_stable or np.isnan(loop.matrix).any())
    is_stable = stepper.is_stable and not is_marginal
    runs = SampleRuns(loop, stepper.rate, is_stable, compiled)
    if not is_stable:
        works = runs.widest_share() if box is None else 0.0
        widest = ranges_of(loop.plant, scaled_domain(loop.plant, works)) if works else None
        reason = "The loop's linearisation at rest is not stable, so no set can be followed to rest."
        return Settling(loop, widest=widest, reason=reason)
    task = SettlingTask(loop, stepper, requirements, budget)
    if task.obstacle:
        return Settling(loop, reason=task.obstacle)
    if box is not None:
        return _required(task, box, runs, budget)
    if works := runs.widest_share():
        is_covered = cache(partial(has_wide_box, loop, requirements, region, works))
        return widest_settling(task, works, budget, is_brief, is_covered)
    return Settling(loop, reason="Not even sample runs from near rest were seen to settle.")


def _required(task: SettlingTask, box: Box, runs: SampleRuns, budget: Budget) -> Settling:
    """Most boxes need little work. Before more is spent, samples say whether the claim can be true."""
    follower = task.follower([box])
    (outcome,) = follower.run(budget.part(_FIRST_SHARE * budget.seconds))
    if not outcome.is_proved or outcome.ends_in_band:
        middle, half = in_unit(task.loop.plant, box)
        is_doubted = not runs.settle(samples_of(middle - half, middle + half)).all()
        (outcome,) = follower.run(budget.part(_FIRST_SHARE * budget.seconds) if is_doubted else budget)
        # A band around another rest point or a cycle is a true bound, but nobody would call that settling.
        if is_doubted and (outcome.ends_in_band or not outcome.is_proved):
            return Settling(task.loop, reason="Sample runs were not seen to settle, so the proof was given up early.")
    return task.settling(box, outcome)
