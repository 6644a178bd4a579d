"""Where the plant rests at a set point, and how far it is from there in the long run."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.linalg
import scipy.optimize

from workbench.errors import InputError
from workbench.experiment.deployed_conditions import range_table
from workbench.experiment.deployed_linear import HeldModel, selection
from workbench.experiment.motion import motion_law
from workbench.model import Plant
from workbench.model.hardware import CheckedHardware
from workbench.model.names import listing
from workbench.model.text import assignment
from workbench.numerics.boxes import corners

_RANK = 1e-9  # a singular value below this share of the largest is rounding
_INPUT_WEIGHT = 1e-3  # where there is a choice, inputs move from rest long before other states do
_MOST_CORNERS = 32
_AT_REST = 1e-6  # the drift that is left, as a share of what a move across the domain would cause


@dataclass(frozen=True, eq=False)
class Targets:
    """The linearised plant rests at z = states r and v = inputs r, for set points r in unit coordinates."""

    states: np.ndarray
    inputs: np.ndarray


def _steady_equations(plant: Plant) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Jacobian of the drift in (z, v), balanced, with the sizes that its rows and columns were divided by."""
    linear = plant.unit.linearisation
    a = plant.time.motion_matrix(linear.a)
    speed = np.linalg.norm(a, 2) or 1.0
    strengths = np.linalg.norm(linear.b, axis=0) / speed
    columns = np.append(np.ones(len(a)), np.where(strengths > 0, strengths, 1))
    jacobian = np.hstack([a, linear.b]) / columns
    rows = np.linalg.norm(jacobian, axis=1)
    rows = np.where(rows > 0, rows, 1)
    return jacobian / rows[:, None], rows, columns


def linear_targets(plant: Plant, hardware: CheckedHardware) -> Targets:
    """Solve a z + b v = 0 and C z = r with the least z. Refuse set points that the inputs cannot hold."""
    tracked = list(hardware.setpoints)
    n = len(plant.x)
    jacobian, _, columns = _steady_equations(plant)
    at_rest = scipy.linalg.null_space(jacobian, rcond=_RANK)
    reached = selection(plant, tracked) @ at_rest[:n]
    for count, x in enumerate(tracked, 1):
        if np.linalg.matrix_rank(reached[:count], tol=_RANK) < count:
            beside = (
                f" independently of {listing(tracked[: count - 1])}" if abs(reached[count - 1]).max() > _RANK else ""
            )
            raise InputError(
                f"The inputs cannot hold a set point of {x}: near the equilibrium, no steady input moves {x}{beside} "
                f"and leaves the plant at rest. Leave {x} out of setpoints, or add an input."
            )
    weights = np.append(np.ones(n), np.full(len(plant.u), _INPUT_WEIGHT))
    basis = np.linalg.qr(weights[:, None] * at_rest)[0] / weights[:, None]
    targets = basis @ np.linalg.pinv(selection(plant, tracked) @ basis[:n]) / columns[:, None]
    return Targets(targets[:n], targets[n:])


@lru_cache(maxsize=4)
def steady_states(plant: Plant, hardware: CheckedHardware) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (set points, ranged parameters) at the corners of their ranges, and a z at which the plant rests there.

    A corner is refused if no such state is found within the domain and the input limits. With no set points there
    are no rows.
    """
    unit = plant.unit
    n = len(plant.x)
    tracked = [plant.x.index(x) for x in hardware.setpoints]
    ranges = {**hardware.setpoints, **plant.parameter_ranges}
    if not tracked:
        return np.zeros((0, len(ranges))), np.zeros((0, n))
    targets = linear_targets(plant, hardware)
    motion = motion_law(plant, list(plant.parameter_ranges))
    _, rows, columns = _steady_equations(plant)
    free = np.delete(np.arange(len(columns)), tracked)
    low = np.append(unit.low, unit.input_low)[free] * columns[free]
    high = np.append(unit.high, unit.input_high)[free] * columns[free]

    def drift(unknowns: np.ndarray, point: np.ndarray) -> np.ndarray:
        point[free] = unknowns / columns[free]
        return np.nan_to_num(plant.time.motion(motion(point), point[:n]) / rows, nan=1.0, posinf=1.0, neginf=-1.0)

    ends = range_table(ranges)
    cases = corners(ends[:, 0], ends[:, 1], _MOST_CORNERS)
    states = []
    for case in cases:
        wanted = (case[: len(tracked)] - unit.x_rest[tracked]) / unit.scale[tracked]
        point = np.concatenate([targets.states @ wanted, targets.inputs @ wanted, case[len(tracked) :]])
        linear_guess = np.clip(point[free] * columns[free], low, high)
        # The linear guess can lie where a nonlinear plant has no slope, and rest then gives a second start.
        for guess in (linear_guess, np.zeros(len(free))):
            found = scipy.optimize.least_squares(drift, guess, bounds=(low, high), args=(point,), gtol=1e-14)
            if is_steady := abs(drift(found.x, point)).max() <= _AT_REST:
                break
        if not is_steady:
            slack = np.minimum(found.x - low, high - found.x)
            limiting = [(plant.x + plant.u)[k] for k in free[slack < 1e-3 * (1 + abs(found.x))]]
            raise InputError(
                f"The inputs cannot hold {assignment(list(ranges), case)}: no steady state was found there within the "
                "domain and the input limits. Narrow the set points"
                + (f", or widen the range of {listing(limiting)}." if limiting else ".")
            )
        states.append(point[:n].copy())
    return cases, np.array(states)


def error_to_come(held: HeldModel, gain: np.ndarray, tracking: np.ndarray) -> np.ndarray:
    """M = C (I - A)^-1 for the loop X+ = A X under v = -gain (predicted z). From X, the errors C z will sum to M X."""
    closed = held.under(gain)
    errors = tracking @ np.eye(tracking.shape[1], len(closed))
    return np.linalg.lstsq((np.eye(len(closed)) - closed).T, errors.T, rcond=0)[0].T
