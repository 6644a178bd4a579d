"""Prove that a box of starting states lies in a level set's piece around the equilibrium."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.certify.budget import Budget, Work
from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.taylor import SLACK
from workbench.certify.frontier import Frontier
from workbench.certify.landscape import Landscape
from workbench.certify.loop import Loop, may_jump
from workbench.certify.results import Containment, Region
from workbench.errors import InputError
from workbench.model import Plant
from workbench.model.expressions import exact_number
from workbench.model.names import interval

_DEFAULT_WORK = Work(5)


def certify_starts(
    plant: Plant, region: Region, starts: Mapping[Any, Any], *, time_budget: float = _DEFAULT_WORK
) -> Containment:
    """Prove that every state in a box lies in a region.

    `starts` maps a state to (low, high) or to one value. A state that is left out is at rest.
    """
    if not (isinstance(plant, Plant) and isinstance(region, Region)):
        raise InputError("certify_starts needs a Plant, and then the Region that certify_region proved for it.")
    loop = Loop(plant, plant.u_rest, ranged=False)
    function = loop.read(plant.adopt(region.lyapunov, "The region's function"))
    level, farthest = enclosing_level(loop, function, starts, Budget(time_budget))
    proved = region.level > 0 and level <= region.level and not may_jump([function])
    return Containment(proved, level, dict(zip(plant.states, map(float, farthest))))


def enclosing_level(loop: Loop, function: Node, starts: Mapping[Any, Any], budget: Budget) -> tuple[float, np.ndarray]:
    """A level that the function stays under, on a box and on a path to it, and the highest state of the box."""
    landscape = Landscape(loop, function, rounded=False)
    middle, half = _unit_box(loop.plant, starts)
    highest, farthest = -np.inf, middle

    def judge(boxes: Boxes) -> np.ndarray:
        nonlocal highest, farthest
        centre, radius = middle + half * boxes.centre, half * boxes.radius + SLACK * (abs(middle) + half)
        height = Quadric.of(landscape.height.over(Boxes(centre, radius, 2))[0])
        corners = centre + half * boxes.radius * np.where(height.slopes < 0, -1, 1)
        values = np.nan_to_num(landscape.height.at(corners)[0], nan=-np.inf)
        if values.max() > highest:
            highest, farthest = values.max(), corners[:, [values.argmax()]]
        return -height.maximum()

    frontier = Frontier(np.ones(len(half)), half[:, 0] + 1e-30, landscape.height, budget)
    on_box = -frontier.refine(judge, lambda: -highest - 1e-5 * abs(highest) - 1e-50 if highest > -np.inf else np.inf)
    on_path = landscape.ridge(np.clip(0.0, middle - half, middle + half)[:, 0])
    return float(max(on_box, on_path)), landscape.state(farthest[:, 0])


def _unit_box(plant: Plant, starts: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The middle and the half-widths, as columns."""
    table, ends = plant.names.table(starts, "starts", plant.x), []
    for x, rest in zip(plant.x, plant.x_rest):
        given, what = table.get(x, rest), f"The starting range of {x}"
        pair = interval(given, what) if hasattr(given, "__len__") else [exact_number(given, what)] * 2
        ends.append([float((end - rest).evalf(30)) for end in pair])
    low, high = np.hsplit(np.array(ends) / plant.unit.scale[:, None], 2)
    return (low + high) / 2, (high - low) / 2
