"""Refine a typed equilibrium by Newton's method, or refuse one that is clearly not at rest."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.adjustments import typing_error
from workbench.model.evaluate import Precise
from workbench.model.expressions import decimal
from workbench.model.text import assignment

Point = tuple[sp.Expr, ...]
Step = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the Jacobian and the drift to the move that cancels it

_EPSILON = np.finfo(float).eps
_RANK = 1e-13  # a singular value below this share of the largest is rounding
_NEWTON_STEPS = 100  # at a triple root each step gains only a third
_HALVINGS = 12  # a step that must be 4000 times shorter leads to no root
_FINEST = _EPSILON / 16  # of a coordinate's size: near zero doubles are finer, but such a move changes no sum
_SOLVED = 8 * _EPSILON  # what rounding leaves of a scaled rate that the step cancels
_SOLVER_ROUNDING = 64 * _EPSILON  # of a least-squares solution's largest entry
_ROOMY = 10  # typing errors by which a state may move, so that the other states keep their typed values
_MOST_ROUNDING = 1e-6  # of a state's half-range: what a point may be off by because no double lies nearer


class Drift:
    """x', or x+ - x, as a function of the states and then the inputs. `half_widths` are those of the domain."""

    def __init__(
        self,
        drift: Sequence[sp.Expr],
        symbols: Sequence[sp.Symbol],
        parameters: Mapping[sp.Symbol, sp.Expr],
        half_widths: np.ndarray,
    ) -> None:
        self._function = Precise(symbols, drift, parameters)
        self._symbols = symbols
        self._half_widths = half_widths
        self._states = len(half_widths)

    def refine(self, typed: Point, near: bool = True) -> Point:
        """The point where the drift is zero to rounding, moving inputs before states. It must be `near` `typed`."""
        error = typing_error(typed, self._half_widths)

        def within(point: Point | None, slack: np.ndarray) -> bool:
            return point is not None and bool((abs(np.array(point, float) - np.array(typed, float)) <= slack).all())

        closest = self._newton(typed, _least_move(error))
        if closest == typed:  # as for a float's pi, which no input should make up for
            return typed
        preferred = self._newton(typed, self._inputs_first)
        if closest is not None and within(closest, error):
            roomy = typing_error(typed, self._half_widths, _ROOMY)
            roomy[self._states :] = np.inf
            return preferred if preferred is not None and within(preferred, roomy) else closest
        nearest = preferred or closest
        if nearest and not near:
            return nearest
        residual = self._function.value(typed)
        worst = int(np.argmax(np.nan_to_num(abs(residual) / self._half_widths, nan=np.inf)))
        remedy = (
            f"The nearest point at rest is {assignment(self._symbols, nearest, 12)}: give it with equilibrium={{...}}."
            if nearest
            else "No point at rest was found near it: check the dynamics, and give one with equilibrium={...}."
        )
        raise InputError(
            f"The point {assignment(self._symbols, typed)} is not an equilibrium: "
            f"{self._symbols[worst]} changes by {residual[worst]:.4g} there. {remedy}"
        )

    def complete(self, guess: Point, fixed: Collection[sp.Symbol] = ()) -> Point | None:
        """A point at rest that differs from the guess only in symbols that are not `fixed`, if one is found."""
        return self._newton(guess, _least_move(self._sizes(guess) * [s not in fixed for s in self._symbols]))

    def _sizes(self, point: Point) -> np.ndarray:
        return np.concatenate([self._half_widths, [abs(float(value)) or 1 for value in point[self._states :]]])

    def _inputs_first(self, jacobian: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """Move the states only for the part of the drift that is beyond the reach of the inputs."""
        a = jacobian[:, : self._states] * self._half_widths
        b = jacobian[:, self._states :]
        beyond = np.eye(self._states) - b @ np.linalg.pinv(b)
        beyond[abs(beyond) < _RANK] = 0
        states = _least_squares(beyond @ a, beyond @ drift)
        return np.concatenate([self._half_widths * states, _least_squares(b, drift - a @ states)])

    def _newton(self, point: Point, step: Step) -> Point | None:
        """Damped Newton steps through decimal points. A coordinate that need not move keeps its exact form.

        Progress is judged by the length of the next step, as in Deuflhard's natural monotonicity test, and not by the
        drift, in which the rounding of a fast state could hide a slow one that is far from rest.
        """
        for _ in range(_NEWTON_STEPS):
            drift = self._function.value(point)
            if not drift.any():
                return point
            if not np.isfinite(drift).all():
                return None
            values = np.array(point, float)
            sizes = self._sizes(point)
            jacobian = np.nan_to_num(self._function.jacobian(point))
            rows = abs(jacobian) @ sizes
            rows[rows == 0] = _EPSILON**4  # a rate that nothing moves must be zero to far more than double precision
            jacobian /= rows[:, None]
            resolution = np.minimum(2 * _EPSILON * abs(values) + _FINEST * sizes, _MOST_ROUNDING * sizes)
            move = step(jacobian, drift / rows)
            if (abs(move) <= resolution).all():
                return point if (abs(drift / rows - jacobian @ move) <= _SOLVED).all() else None
            length = np.linalg.norm(_resolved(move, resolution) / sizes)
            for share in 0.5 ** np.arange(_HALVINGS):
                moved = values - share * _resolved(move, resolution)
                trial = tuple(old if new == was else decimal(new) for old, was, new in zip(point, values, moved))
                following = self._function.value(trial) / rows
                if not np.isfinite(following).all():
                    continue
                if np.linalg.norm(_resolved(step(jacobian, following), resolution) / sizes) < length:
                    break
            else:
                return None
            point = trial
        return None


def _resolved(move: np.ndarray, resolution: np.ndarray) -> np.ndarray:
    """The move without the parts that are below the resolution, or are rounding beside the others."""
    shares = abs(move) / resolution
    return np.where(shares > max(1, _SOLVER_ROUNDING * shares.max()), move, 0)


def _least_move(sizes: np.ndarray) -> Step:
    """The step that is shortest when each coordinate is measured in these sizes."""
    return lambda jacobian, drift: sizes * _least_squares(jacobian * sizes, drift)


def _least_squares(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The shortest best solution. Where only one is best, it is found whatever the scales of the columns are."""
    columns = np.linalg.norm(matrix, axis=0)
    if columns.size and columns.all():
        solution, _, rank, _ = np.linalg.lstsq(matrix / columns, target, _RANK)
        if rank == len(columns):
            return np.asarray(solution / columns)
    return np.asarray(np.linalg.pinv(matrix, _RANK) @ target)
