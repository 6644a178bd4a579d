"""Prove that runs which stay near rest come to rest.

If the linear system of differences takes an ellipsoid strictly into itself, then any two runs in the box draw together
exponentially. The equilibrium is one such run.
"""

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.flow.follow import Follower, Goal
from workbench.certify.flow.pieces import Starts
from workbench.certify.flow.sets import half_widths
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.system import differences_of
from workbench.model import ClosedLoop

_REACHES = (0.02, 2e-3, 1e-4)  # of the domain. The last is about where the fits stop resolving a kink
_BALL = 1e-2  # of the differences' own domain, so that a proof fails once they have grown a hundredfold
_MOST_PIECES = 256  # of the parameter ranges
_SHARE = 0.1  # of the budget, for each reach


def contracting_box(loop: ClosedLoop, stepper: Stepper, budget: Budget) -> np.ndarray | None:
    """Half-widths of a box about rest, in all the system's states, such that runs that stay in it come to rest."""
    unit = loop.plant.unit
    count = len(unit.low)
    shape = np.maximum(-unit.low, unit.high)
    # A held input is as large as the sampling map makes it.
    held = abs(stepper.matrices[0][count:, :count]) @ shape + 1e-3
    for reach in _REACHES:
        half = reach * np.append(shape, held)
        differences = Stepper(differences_of(loop, half), np.zeros(0, int))
        free = np.full(len(half), np.inf)
        starts = Starts(np.zeros(count), np.zeros(count), free, _BALL / half_widths(differences.ball).max())
        most = _MOST_PIECES if differences.basis.shares else 0
        (outcome,) = Follower(differences, [starts], Goal(free), most).run(budget.part(_SHARE * budget.seconds))
        if outcome.is_proved:
            return np.asarray(half)
    return None
