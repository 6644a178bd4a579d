"""Look for a point of the domain where an expression has no finite value.

Samples almost never land on a pole, so each divisor, root and logarithm is also followed to its worst point.
This is a search and not a proof. The provers assume nothing from it.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.evaluate import vectorised
from workbench.model.text import assignment, text
from workbench.numerics.boxes import spread

_SAMPLES = 1500


def check_finite(
    expression: sp.Expr, what: str, states: Sequence[sp.Symbol], low: np.ndarray, high: np.ndarray
) -> None:
    """Refuse an expression of the states that is infinite or undefined somewhere in the box."""
    if expression.is_polynomial(*states):
        return
    points = spread(low, high, _SAMPLES)

    def refuse(term: sp.Expr, point: np.ndarray) -> InputError:
        return InputError(
            f"{what} is not finite on the domain: {text(term, 6)} has no finite value at {assignment(states, point)}. "
            "Shrink the domain, or rewrite the term (sin(x)/x is sinc(x), and Piecewise needs a case for every state)."
        )

    for term, margin, may_vanish, active in dict.fromkeys(_hazards(expression, sp.true)):
        evaluate = vectorised(states, [sp.Piecewise((margin, active), (sp.nan, True))])
        point, least = _minimise(evaluate, points, low, high)
        typical = np.nanmedian(np.append(abs(evaluate(points)), 0))
        if least < -1e-14 * typical if may_vanish else _reaches_zero(evaluate, point, least, typical, high - low):
            raise refuse(term, point)
    for point in points[~np.isfinite(vectorised(states, [expression])(points)[:, 0])]:
        raise refuse(expression, point)


def _hazards(term: sp.Basic, active: sp.Basic) -> Iterator[tuple[sp.Expr, sp.Expr, bool, sp.Basic]]:
    """Each risky term, what must stay positive for it, whether that may be zero, and where the term is in use."""
    if term.is_number:
        return
    if isinstance(term, sp.Piecewise):
        for branch, condition in term.args:
            yield from _hazards(branch, active & condition)
            active &= ~condition
        return
    for argument in term.args:
        yield from _hazards(argument, active)
    if term.is_Pow and not term.exp.is_integer:
        yield term, term.base, bool(term.exp.is_positive), active
    elif term.is_Pow and term.exp.is_negative:
        yield term, sp.Abs(term.base, evaluate=False), False, active
    elif isinstance(term, sp.tan):
        yield term, sp.Abs(sp.cos(term.args[0])), False, active
    elif isinstance(term, sp.log):
        yield term, term.args[0], False, active
    elif isinstance(term, sp.asin | sp.acos | sp.atanh):
        yield term, 1 - term.args[0] ** 2, not isinstance(term, sp.atanh), active
    elif isinstance(term, sp.acosh):
        yield term, term.args[0] - 1, True, active


def _reaches_zero(
    evaluate: Callable[[np.ndarray], np.ndarray], point: np.ndarray, least: float, typical: float, width: np.ndarray
) -> bool:
    """Tell a zero from a function that is merely small, such as exp(-50 x): next to a zero it is far larger."""
    if not 0 < least < 1e-9 * typical:
        return least <= 0
    beside = evaluate(point + 1e-4 * np.vstack([np.diag(width), -np.diag(width)]))
    return bool((beside > 1e4 * least).any() and not np.isnan(beside).any())


def _minimise(
    evaluate: Callable[[np.ndarray], np.ndarray], points: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, float]:
    """A shrinking random search from the best few samples. NaN marks points that do not count."""
    rng = np.random.default_rng(0)

    def values(batch: np.ndarray) -> np.ndarray:
        return np.nan_to_num(evaluate(batch)[..., 0], nan=np.inf)

    best = points[np.argsort(values(points))[:4]]
    for radius in 0.2 * 0.6 ** np.arange(66):
        moves = rng.normal(size=(48, *best.shape)) * radius * (high - low)
        moves[0] = 0
        trials = np.clip(best + moves, low, high)
        best = trials[values(trials).argmin(0), np.arange(len(best))]
    least = values(best)
    return best[least.argmin()], float(least.min())
