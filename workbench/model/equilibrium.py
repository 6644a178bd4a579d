"""Refine a typed equilibrium by Newton's method, or refuse one that is clearly not at rest."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.evaluate import Precise
from workbench.model.expressions import decimal
from workbench.model.text import assignment

Point = tuple[sp.Expr, ...]
Step = Callable[[np.ndarray, np.ndarray], np.ndarray]


def typing_error(point: Sequence[sp.Expr], scale: np.ndarray) -> np.ndarray:
    """How far a point typed to four digits may be from the one meant. States come first and have a scale."""
    error = 1e-3 * abs(np.array(point, float))
    error[: len(scale)] += 1e-4 * scale
    return error


def refine(
    drift: Sequence[sp.Expr], symbols: Sequence[sp.Symbol], typed: Point, scale: np.ndarray, near: bool = True
) -> Point:
    """The point where the drift is zero to rounding, moving inputs before states. It must be `near` the typed one."""
    function = Precise(symbols, drift)
    n, error = len(scale), typing_error(typed, scale)

    def least_move(jacobian: np.ndarray, residual: np.ndarray) -> np.ndarray:
        return np.asarray(error * _solve(jacobian * error, residual))

    def inputs_first(jacobian: np.ndarray, residual: np.ndarray) -> np.ndarray:
        a, b = jacobian[:, :n] * scale, jacobian[:, n:]
        beyond = np.eye(n) - b @ np.linalg.pinv(b)
        beyond[abs(beyond) < 1e-14] = 0
        states = _solve(beyond @ a, beyond @ residual)
        return np.concatenate([scale * states, _solve(b, residual - a @ states)])

    def within(point: Point | None, slack: np.ndarray) -> bool:
        return point is not None and bool((abs(np.array(point, float) - np.array(typed, float)) <= slack).all())

    closest = _newton(function, typed, scale, least_move)
    preferred = _newton(function, typed, scale, inputs_first)
    if closest is not None and within(closest, error):
        roomy = np.concatenate([10 * error[:n], np.full(len(typed) - n, np.inf)])
        return preferred if preferred is not None and within(preferred, roomy) else closest
    residual = function.value(typed)
    worst = int(np.argmax(np.nan_to_num(abs(residual) / scale, nan=np.inf)))
    nearest = preferred or closest
    if nearest and not near:
        return nearest
    remedy = (
        f"The nearest point at rest is {assignment(symbols, nearest)}: give it with equilibrium={{...}}."
        if nearest
        else "No point at rest was found near it: check the dynamics, and give one with equilibrium={...}."
    )
    raise InputError(
        f"The point {assignment(symbols, typed)} is not an equilibrium: "
        f"{symbols[worst]} changes by {residual[worst]:.4g} there. {remedy}"
    )


def complete(
    drift: Sequence[sp.Expr], symbols: Sequence[sp.Symbol], guess: Point, scale: np.ndarray, held: Collection[sp.Symbol]
) -> Point | None:
    """A point at rest that differs from the guess only in symbols that are not `held`, if one is found."""
    sizes = np.concatenate([scale, [abs(float(value)) or 1 for value in guess[len(scale) :]]])
    free = sizes * [symbol not in held for symbol in symbols]
    return _newton(Precise(symbols, drift), guess, scale, lambda slopes, rates: free * _solve(slopes * free, rates))


def _solve(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.pinv(matrix, 1e-13) @ target)


def _newton(function: Precise, start: Point, scale: np.ndarray, step: Step) -> Point | None:
    """Damped Newton steps through decimal points. A coordinate that need not move keeps its exact form."""
    point = start
    for _ in range(80):
        residual = function.value(point) / scale
        if not residual.any():
            return point
        jacobian, values = np.nan_to_num(function.jacobian(point)) / scale[:, None], np.array(point, float)
        rounding = 4e-16 * abs(jacobian) @ abs(values) + 1e-17 * abs(jacobian[:, : len(scale)]) @ scale + 1e-60
        if (abs(residual) <= rounding).all():
            return point
        if not np.isfinite(residual).all():
            return None
        move = step(jacobian, np.where(abs(residual) <= rounding / 4, 0, residual))
        for share in 0.5 ** np.arange(12):
            moved = values - share * move
            trial = tuple(old if new == was else decimal(new) for old, was, new in zip(point, values, moved))
            if np.linalg.norm(function.value(trial) / scale) < np.linalg.norm(residual):
                point = trial
                break
        else:
            return point if (abs(residual) <= 100 * rounding.max()).all() else None
    return None
