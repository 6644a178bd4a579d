"""Look for a point of a box where an expression has no finite value.

Samples almost never land on a pole, so each divisor, root and logarithm is also followed to its worst point.
This is a search and not a proof. The provers assume nothing from it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.evaluate import Vectorised
from workbench.model.expressions import dependents, parts
from workbench.model.text import assignment, text
from workbench.numerics.boxes import spread

_SAMPLES = 1500  # enough that a few lie on the slope that leads down to a pole
# The search follows the best few samples with random moves, whose radius shrinks to the rounding of the box.
_FOLLOWED = 4
_MOVES = 48
_RADII = 0.2 * 0.6 ** np.arange(66)
_ROUNDING = 1e-14  # of a margin's typical size
# A margin counts as zero if it falls to this share of its typical size, and is far larger a short way off.
_SMALL = 1e-9
_SHORT_WAY = 1e-4

Function = Callable[[np.ndarray], np.ndarray]


class _Hazard(NamedTuple):
    """`term` is finite where `margin` is positive, or zero too if it `may_vanish`. It is used only where `active`."""

    term: sp.Expr
    margin: sp.Expr
    may_vanish: bool
    active: sp.Basic


def check_finite(
    expressions: Mapping[str, sp.Expr],
    box: Mapping[sp.Symbol, Sequence[float]],
    parameters: Mapping[sp.Symbol, sp.Expr],
    remedy: str = "Shrink the domain",
) -> None:
    """Refuse the first of these named expressions that is infinite or undefined somewhere in the box."""
    low, high = np.array(list(box.values()), float).T
    points = spread(low, high, _SAMPLES)
    values = np.array(list(parameters.values()), float)
    varying = dependents(expressions.values(), list(box))

    def function(expression: sp.Basic) -> Function:
        evaluate = Vectorised([*box, *parameters], [expression])
        return lambda x: evaluate(np.append(x, np.broadcast_to(values, (*x.shape[:-1], len(values))), -1))[..., 0]

    def refuse(what: str, term: sp.Expr, point: np.ndarray) -> InputError:
        used = set(parts(term))
        place = {symbol: value for symbol, value in zip(box, point) if symbol in used}
        return InputError(
            f"{what} is not finite on the domain: {text(term, 6)} has no finite value at "
            f"{assignment(place, place.values())}. {remedy}, or rewrite the term (sin(x)/x is sinc(x), and Piecewise "
            "needs a case for every state)."
        )

    seen: set[tuple[sp.Basic, sp.Basic]] = set()
    searched: set[tuple[sp.Basic, ...]] = set()
    for what, expression in expressions.items():
        for hazard in _hazards(expression, sp.true, varying, seen):
            if hazard[1:] in searched:
                continue
            searched.add(hazard[1:])
            margin = function(sp.Piecewise((hazard.margin, hazard.active), evaluate=False))
            point, least = _minimise(margin, points, low, high)
            typical = np.nanmedian(np.append(abs(margin(points)), 0))
            negative = least < -_ROUNDING * typical
            if negative if hazard.may_vanish else _reaches_zero(margin, point, least, typical, high - low):
                raise refuse(what, hazard.term, point)
        for point in points[~np.isfinite(function(expression)(points))]:
            raise refuse(what, expression, point)


def _hazards(
    term: sp.Basic, active: sp.Basic, varying: set[sp.Basic], seen: set[tuple[sp.Basic, sp.Basic]]
) -> Iterator[_Hazard]:
    """The risky parts of a term, innermost first, leaving out those that were `seen` under the same condition."""
    if term not in varying or (term, active) in seen:
        return
    seen.add((term, active))
    if isinstance(term, sp.Piecewise):
        for branch, condition in term.args:
            yield from _hazards(branch, active & condition, varying, seen)
            active &= ~condition
        return
    for argument in term.args:
        yield from _hazards(argument, active, varying, seen)
    if term.is_Pow and not term.exp.is_integer:
        yield _Hazard(term, term.base, bool(term.exp.is_positive), active)
    elif term.is_Pow and term.exp.is_negative:
        yield _Hazard(term, sp.Abs(term.base, evaluate=False), False, active)
    elif isinstance(term, sp.tan):
        yield _Hazard(term, sp.Abs(sp.cos(term.args[0])), False, active)
    elif isinstance(term, sp.log):
        yield _Hazard(term, term.args[0], False, active)
    elif isinstance(term, sp.asin | sp.acos | sp.atanh):
        yield _Hazard(term, 1 - term.args[0] ** 2, not isinstance(term, sp.atanh), active)
    elif isinstance(term, sp.acosh):
        yield _Hazard(term, term.args[0] - 1, True, active)


def _reaches_zero(margin: Function, point: np.ndarray, least: float, typical: float, width: np.ndarray) -> bool:
    """Tell a zero from a function that is merely small, such as exp(-50 x): next to a zero it is far larger."""
    if not 0 < least < _SMALL * typical:
        return least <= 0
    beside = margin(point + _SHORT_WAY * np.vstack([np.diag(width), -np.diag(width)]))
    return bool((beside > least / _SHORT_WAY).any() and not np.isnan(beside).any())


def _minimise(margin: Function, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, float]:
    """A shrinking random search from the best few samples. NaN marks points that do not count."""
    rng = np.random.default_rng(0)

    def values(batch: np.ndarray) -> np.ndarray:
        return np.nan_to_num(margin(batch), nan=np.inf)

    best = points[np.argsort(values(points))[:_FOLLOWED]]
    for radius in _RADII:
        moves = rng.normal(size=(_MOVES, *best.shape)) * radius * (high - low)
        moves[0] = 0
        trials = np.clip(best + moves, low, high)
        best = trials[values(trials).argmin(0), np.arange(len(best))]
    least = values(best)
    return best[least.argmin()], float(least.min())
