"""The linear model that firmware is designed on, which is not the tangent at rest where the plant has dry friction.

Written as c tanh(v / width), friction looks at rest like a damper of c / width, which vanishes once the plant moves.
An estimator that believed in it would be wrong in every transient, and a gain that relied on it can be unstable.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workbench.experiment.deployed_linear import HeldModel, LinearLoop
from workbench.experiment.motion import motion_law
from workbench.model import Plant
from workbench.model.hardware import CheckedHardware

_SMALL_MOVE = 0.2  # of the domain
_SHARES = 0.5 ** np.arange(12)  # of that move, at which the friction's size is looked for
_STEEP = 1.5  # a tangent this many times the secant over such a move is no guide to the move


class MovingModel(NamedTuple):
    """The rates are a z + b v + friction w, where each w stays in [-1, 1]. Without friction there are no columns."""

    a: np.ndarray
    friction: np.ndarray


@lru_cache(maxsize=4)
def moving_model(plant: Plant) -> MovingModel:
    """The linearisation, with the secant as the column of each state in which the equations are steep at rest."""
    unit = plant.unit
    lengths = _SMALL_MOVE * np.minimum(-unit.low, unit.high)
    moves = _SHARES[:, None, None] * np.diag(lengths)
    points = np.pad(moves, ((0, 0), (0, 0), (0, len(plant.u))))
    rates = motion_law(plant, [])
    changes = (rates(points) - rates(-points)) / 2
    secant = changes[0].T / lengths
    sizes = [np.linalg.norm(plant.time.motion_matrix(a), axis=0) for a in (unit.linearisation.a, secant)]
    is_steep = sizes[0] > _STEEP * sizes[1]
    misfits = changes - moves @ secant.T
    largest = misfits[np.linalg.norm(misfits, axis=2).argmax(0), np.arange(len(lengths))]
    return MovingModel(np.where(is_steep, secant, unit.linearisation.a), largest[is_steep].T)


def while_moving(linear: LinearLoop, plant: Plant, hardware: CheckedHardware) -> LinearLoop:
    """The same firmware around the moving plant, with its friction as further disturbances."""
    a, friction = moving_model(plant)
    held = HeldModel.of(a, plant.unit.linearisation.b, plant.dt, hardware)
    size = len(held.a)
    step = linear.a.copy()
    step[:size, :size] = held.a
    inputs = np.vstack([held.b, linear.b[size:]])
    pushes = np.pad(held.push @ friction, ((0, len(step) - len(a)), (0, 0)))
    return replace(linear, a=step, b=inputs, disturbance=np.hstack([linear.disturbance, pushes]))
