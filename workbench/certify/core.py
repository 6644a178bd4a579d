"""The ball around the equilibrium, where strict inequalities have no margin and boxes can never settle them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.enclose.cells import Balls
from workbench.certify.enclose.forms import least_on_sphere, negative
from workbench.certify.enclose.program import Program
from workbench.certify.landscape import Landscape

_MOST_PIECES = 4096


@dataclass(frozen=True)
class Core:
    """Every condition holds for 0 < |y| <= radius, inside the domain, and V is above `level` where that ball ends."""

    radius: float = 0.0
    level: float = 0.0


def prove_core(landscape: Landscape, program: Program, budget: Budget) -> Core:
    """The largest ball found on which the outputs after V are negative. One of them must be -y . grad V."""
    radii = landscape.room * 0.25 ** np.arange(16)
    pieces = _pieces(landscape, program, radii, budget)
    if pieces is None:
        return Core()
    passed, levels = _test(landscape, program, radii, pieces, budget)
    if not passed.any():
        return Core()
    found = Core(radii[passed].max(), max(levels[passed].max(), 0.0))
    for ratio in (4.0, 4.0 ** (1 / 8))[: 2 if pieces.shape[1] <= 16 else 1]:
        if found.radius < landscape.room:
            radii = np.minimum(found.radius * ratio ** (np.arange(-3, 8) / 8), landscape.room)
            passed, levels = _test(landscape, program, radii, pieces, budget)
            found = Core(radii[passed].max(initial=found.radius), levels[passed].max(initial=found.level))
    return found


def ball_order(variables: int) -> int:
    """The highest order of Taylor model that is cheap on a few balls."""
    return max(k for k in range(2, 7) if k == 2 or math.comb(variables + k, k) <= (2000 if k <= 4 else 100))


def parameter_grid(landscape: Landscape) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii of up to 64 equal boxes that cover the parameter ranges."""
    count = landscape.variables - landscape.states
    cuts = 2 ** min(6 // max(count, 1), 4)
    centres = np.array(list(itertools.product((2 * np.arange(cuts) + 1) / cuts - 1, repeat=count))).T
    return centres, np.full_like(centres, 1 / cuts)


def _pieces(landscape: Landscape, program: Program, radii: np.ndarray, budget: Budget) -> np.ndarray | None:
    """Boxes that cover the parameter ranges, as centres over radii, on each of which some small ball passes."""
    count = landscape.variables - landscape.states
    waiting, done = np.repeat([0.0, 1.0], count)[:, None], []
    if not count:
        return waiting
    for k in itertools.cycle(range(count)):
        passed = _test(landscape, program, radii[[6]], waiting, budget, each=True)[0][0]
        done.append(waiting[:, passed])
        waiting = waiting[:, ~passed]
        if not waiting.size or waiting.shape[1] > _MOST_PIECES or waiting[count + k, 0] < 1e-4 or budget.spent:
            break
        waiting[count + k] /= 2
        step = np.outer(np.arange(2 * count) == k, waiting[count + k])
        waiting = np.hstack([waiting - step, waiting + step])
    return None if waiting.size else np.hstack(done)


def _test(
    landscape: Landscape, program: Program, radii: np.ndarray, pieces: np.ndarray, budget: Budget, each: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each radius, whether it passes on every piece (or on each), and the level that it would prove."""
    states, variables = landscape.states, landscape.variables
    order = ball_order(variables)
    middles, widths = np.split(np.tile(pieces, len(radii)), 2)
    sizes = np.tile(radii.repeat(pieces.shape[1]), (states, 1))
    centre, radius = np.vstack([0 * sizes, middles]), np.vstack([sizes, widths])
    passed, levels = [], []
    for start in range(0, centre.shape[1], 128):
        balls = Balls(centre[:, start : start + 128], radius[:, start : start + 128], order, states)
        height, *conditions = program.over(balls)
        with np.errstate(all="ignore"):
            passed.append(np.all([negative(condition, balls) for condition in conditions], 0))
            levels.append(np.nan_to_num(least_on_sphere(height, balls), posinf=0))
        elements, operations = program.cost(order)
        budget.charge(2 * elements * balls.lanes, 8 * operations)
    verdicts = np.concatenate(passed).reshape(len(radii), -1)
    return verdicts if each else np.asarray(verdicts.all(1)), np.concatenate(levels).reshape(len(radii), -1).min(1)
