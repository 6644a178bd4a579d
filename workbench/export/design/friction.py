"""The linear model that firmware is designed on, which is not the tangent at rest where the plant has dry friction.

Written as c tanh(v / width), friction looks at rest like a damper of c / width, which vanishes once the plant moves.
An estimator that believed in it would be wrong in every transient, and a gain that relied on it can be unstable.
"""

from functools import lru_cache

import numpy as np

from workbench.experiment.motion import motion_law
from workbench.model import Plant

_SMALL_MOVE = 0.2  # of the domain
_STEEP = 1.5  # a tangent this many times the secant over such a move is no guide to the move


@lru_cache(maxsize=4)
def moving_matrix(plant: Plant) -> np.ndarray:
    """The linearisation's A, with the secant as the column of each state in which the equations are steep at rest."""
    unit = plant.unit
    tangent = plant.time.motion_matrix(unit.linearisation.a)
    moves = np.diag(_SMALL_MOVE * np.minimum(-unit.low, unit.high))
    rates = motion_law(plant, [])
    forth, back = (rates(np.pad(side * moves, ((0, 0), (0, len(plant.u))))) for side in (1, -1))
    secant = (forth - back).T / (2 * moves.diagonal())
    is_steep = np.linalg.norm(tangent, axis=0) > _STEEP * np.linalg.norm(plant.time.motion_matrix(secant), axis=0)
    return np.where(is_steep, secant, unit.linearisation.a)
