"""What holds for a sampled nonlinear plant: proofs about its step model, and the same claims tested on the plant."""

from dataclasses import replace

import numpy as np

from workbench.assess.runs import ClosedLoop
from workbench.assess.sample_period import edge_points
from workbench.certify import Region
from workbench.experiment.laws import state_law
from workbench.experiment.motion import motion_law
from workbench.model.sampled import step_model
from workbench.report.page import percentage, rounded
from workbench.studies.study import Claim

_RAYS = 400
_SHARES = np.append(np.geomspace(1e-3, 0.04, 5), np.linspace(0.05, 1, 39))
_MARGIN = 0.9
_STATEMENT = "On the sampled plant itself, the Lyapunov function decreases throughout the region"


def about_step_model(claim: Claim) -> Claim:
    """The claim, worded so that a proof is not taken for one about the sampled plant."""
    if claim.status != "proved":
        return claim
    return replace(claim, statement=f"On the step model: {claim.statement[0].lower()}{claim.statement[1:]}")


def tested_region(loop: ClosedLoop, region: Region) -> tuple[Region, Claim]:
    """The region, cut back to below any sampled state where the integrated plant fails to lower its function."""
    plant, unit = loop.plant, loop.plant.unit
    size = state_law(plant, [plant.adopt(region.lyapunov, "The region")])
    points = (edge_points(loop, size, region.level, _RAYS)[:, None] * _SHARES[:, None]).reshape(-1, len(unit.z))
    following, heights = loop.rates(points), size(points)[:, 0]
    failing = ~((size(following)[:, 0] < heights) & (unit.reach(following) <= 1))
    if failing.reshape(_RAYS, -1)[:, 0].any():
        remedy = "Sample faster, so that the step model is closer to the plant."
        return region, Claim(_STATEMENT, "undecided", "It fails at states very near the equilibrium.", True, remedy)
    modelled = motion_law(step_model(plant))(np.hstack([points, loop.inputs(points)]))
    level = min(region.level, _MARGIN * heights[failing].min(initial=np.inf))
    inside = heights <= level
    gap = np.linalg.norm((modelled - following)[inside], axis=1) / np.linalg.norm(points[inside], axis=1)
    evidence = (
        f"At {inside.sum()} states, by integrating each step. There the step model is off by at most "
        f"{percentage(gap.max(), 2)} of the state's distance from rest."
    )
    if level < region.level:
        evidence += f" It failed farther out, so the region is cut back to level {rounded(level, up=False)}."
    return replace(region, level=float(level)), Claim(_STATEMENT, "tested", evidence, True)
