"""Search for the widest box of starts that can be proved, inside the widest that works in simulation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from workbench.certify.budget import OUT_OF_WORK, Budget
from workbench.certify.flow.boxes import ranges_of, scaled_domain, width_share
from workbench.certify.flow.results import Settling
from workbench.certify.flow.task import SettlingTask

# The widths that are tried, as shares of the widest box's. Each takes a few times the work of the next.
_RUNGS = (0.98, 0.94, 0.86, 0.79, 0.73, 0.63, 0.52, 0.46, 0.39, 0.3, 0.2, 0.12, 0.05, 0.01)
_FIRST_RUNGS = (0, 1, 3, 6, 9, 11, 12, 13)  # tried together at first, with few pieces each
_FIRST_PIECES = 4
_WIDE_ENOUGH = 0.9
USEFUL_SHARE = 0.1  # a narrower box tells next to nothing, so even a brief search goes on
_BRIEF_SECONDS = 4.0
# Blame is only a first-order guide, so the sides move part of the way, and none gets far narrower than their mean.
_RESHAPING = 0.6
_LEAST_BLAME = 0.1
_NARROWEST = 0.5
_NEXT_COST = 2.5  # times the last rung's: a rung that the budget cannot be expected to finish is not begun


def widest_settling(
    task: SettlingTask, works: float, budget: Budget, is_brief: bool, is_covered: Callable[[], bool]
) -> Settling:
    """Find a box that is cheap to prove, and widen it rung by rung.

    `works` is the widest's share of the domain. `is_covered` says whether another proof already gives a useful box.
    """
    plant = task.loop.plant
    widest = scaled_domain(plant, works)
    boxes = [scaled_domain(plant, works * _RUNGS[rung]) for rung in _FIRST_RUNGS]
    outcomes = task.follower(boxes, _FIRST_PIECES).run(budget)
    place = next((place for place, outcome in enumerate(outcomes) if outcome.is_proved), -1)
    box = boxes[place]
    best = outcomes[place]
    rung = _FIRST_RUNGS[place] if best.is_proved else len(_RUNGS)
    sides = np.full(len(plant.x), _RUNGS[rung] if best.is_proved else 0.0)
    stopped = Settling(task.loop, out_of_work=True, reason=OUT_OF_WORK)
    cost = 0.0
    while rung and (not best.is_proved or _RUNGS[rung] < _WIDE_ENOUGH):
        is_useful = best.is_proved and _RUNGS[rung] > USEFUL_SHARE
        is_optional = is_brief and (is_useful or is_covered())
        seconds = min(budget.seconds, _BRIEF_SECONDS) if is_optional else budget.seconds
        rung -= 1
        # The nearer the box is to the widest, the less work another rung is worth.
        part = budget.part(seconds * (1 - _RUNGS[rung]))
        if _NEXT_COST * cost > part.seconds:
            break
        wider = _widened(sides, best.blame[: len(sides)], _RUNGS[rung])
        candidate = scaled_domain(plant, works * wider)
        (outcome,) = task.follower([candidate], proved=best).run(part)
        if not outcome.is_proved:
            stopped = task.settling(candidate, outcome)
            break
        sides = wider
        box = candidate
        best = outcome
        cost = part.charged
    if not best.is_proved:
        return replace(stopped, widest=ranges_of(plant, widest))
    share = width_share(box, widest)
    settling = replace(task.settling(box, best), widest=ranges_of(plant, widest), share=share)
    if share >= _WIDE_ENOUGH:
        return settling
    return replace(settling, out_of_work=stopped.out_of_work, reason=stopped.reason)


def _widened(sides: np.ndarray, blame: np.ndarray, mean: float) -> np.ndarray:
    """Sides with this geometric mean. For the least error, each should be as much to blame as any other."""
    if not sides.all() or mean > _WIDE_ENOUGH:
        return np.full(len(sides), mean)
    shape = sides / np.maximum(blame / (blame.max() or 1.0), _LEAST_BLAME) ** _RESHAPING

    def scaled(factor: float) -> np.ndarray:
        return np.asarray(np.clip(factor * shape, _NARROWEST * mean, _RUNGS[0]))

    return scaled(brentq(lambda factor: np.log(scaled(factor) / mean).sum(), 0.0, 1 / shape.min()))
