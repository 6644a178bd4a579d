"""Numbers from expressions without compiling: over samples in doubles, and at one point in high precision.

Each distinct part of the expressions is evaluated once, however often it is shared.

Derivatives at a point are central differences in 120 digits. They are right to double precision, and they need no
special case for sinc or x*Abs(x), whose symbolic derivatives have no value at zero.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from workbench.model.expressions import parts

_DIGITS = 120  # a second difference loses 60 of them to the step
_STEP = "1e-30"  # far below the narrowest domain
# A derivative outside this range may be the step's doing: a trace of higher-order terms, or a quotient across a jump.
_PLAUSIBLE = (1e-24, 1e24)
_NOTHING = 1e-45  # below what any choice of units gives
_SAME = 1e-9  # halving the step changes what it put there by a factor, and a true derivative only by rounding
_NUMPY = ({"erf": np.vectorize(mpmath.fp.erf, otypes=[float])}, np)


def _first_cases(*cases: tuple[Any, Any]) -> Any:
    result: Any = np.nan
    for value, applies in reversed(cases):
        result = np.where(applies, value, result)
    return result


@cache
def _operation(function: Any, arity: int, precise: bool) -> Callable[..., Any]:
    """What a kind of sympy node does to the values of its arguments, in mpmath if `precise` and otherwise in numpy."""
    if function in (sp.Add, sp.Mul):
        combine = operator.add if function is sp.Add else operator.mul
        return combine if arity == 2 else lambda *values: reduce(combine, values)
    if issubclass(function, sp.Tuple):
        return lambda *values: values
    if function is sp.Piecewise and precise:
        return lambda *cases: next((value for value, applies in cases if applies), mpmath.nan)
    if function is sp.Piecewise:
        return _first_cases
    arguments = sp.symbols(f"a:{arity}")
    return sp.lambdify(arguments, function(*arguments, evaluate=False), "mpmath" if precise else list(_NUMPY))


class _Program:
    """Expressions as a list of steps over slots. The first slots hold the symbols.

    `steps` are (slot, operation, the slots that it reads), and `constants` are what the slots hold at the start.
    """

    def __init__(self, symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Basic], precise: bool) -> None:
        expressions = [sp.sympify(expression) for expression in expressions]
        slots = {symbol: k for k, symbol in enumerate(symbols)}
        self.constants: list[Any] = [None] * len(symbols)
        self.steps: list[tuple[int, Callable[..., Any], list[int]]] = []
        for node in parts(*expressions):
            if node in slots:
                continue
            slots[node] = len(self.constants)
            self.constants.append(None if node.args else _constant(node, precise))
            if node.args:
                operation = _operation(node.func, len(node.args), precise)
                self.steps.append((slots[node], operation, [slots[argument] for argument in node.args]))
        self.results = [slots[expression] for expression in expressions]


def _constant(atom: sp.Basic, precise: bool) -> Any:
    if atom.is_Symbol:
        raise ValueError(f"No value is given for {atom}.")
    if isinstance(atom, sp.logic.boolalg.BooleanAtom):
        return bool(atom)
    if not atom.is_extended_real:
        return mpmath.nan if precise else np.float64(np.nan)
    return _precise(atom) if precise else np.float64(atom)


def _precise(number: Any) -> Any:
    number = sp.sympify(number)
    with mpmath.workdps(_DIGITS):
        return mpmath.mpf(number.p) / number.q if number.is_Rational else mpmath.mpf(number.evalf(_DIGITS))


class Vectorised:
    """A numpy function from points of shape (..., symbols) to values of shape (..., expressions). It can be pickled."""

    def __init__(self, symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Basic]) -> None:
        self._declared = (tuple(symbols), tuple(expressions))
        self._program = _Program(symbols, expressions, precise=False)
        last_reader = {slot: step for step, _, reads in self._program.steps for slot in reads}
        self._spent: dict[int, list[int]] = {step: [] for step, _, _ in self._program.steps}
        for slot in last_reader.keys() - self._program.results:
            self._spent[last_reader[slot]].append(slot)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points = np.asarray(points, float)
        slots = list(self._program.constants)
        slots[: len(self._declared[0])] = np.moveaxis(points, -1, 0)
        with np.errstate(all="ignore"):
            for slot, operation, reads in self._program.steps:
                slots[slot] = operation(*[slots[k] for k in reads])
                for k in self._spent[slot]:  # or a long batch would keep an array for every part
                    slots[k] = None
        values = np.empty((*points.shape[:-1], len(self._program.results)))
        for k, slot in enumerate(self._program.results):
            values[..., k] = slots[slot]
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Vectorised, self._declared


class Precise:
    """Expressions as a function of exact points. A value that is not real and finite comes back as NaN.

    `parameters` gives the values of any other symbols.
    """

    def __init__(
        self,
        symbols: Sequence[sp.Symbol],
        expressions: Sequence[sp.Expr],
        parameters: Mapping[sp.Symbol, sp.Expr] | None = None,
    ) -> None:
        parameters = parameters or {}
        self._parameters = list(parameters.values())
        self._program = _Program([*symbols, *parameters], expressions, precise=True)

    def _run(self, slots: list[Any], changed: set[int] | None = None) -> np.ndarray:
        """Fill in the slots, or only those that depend on the `changed` ones, and return the results."""
        for slot, operation, reads in self._program.steps:
            if changed is not None:
                if changed.isdisjoint(reads):
                    continue
                changed.add(slot)
            try:
                value = operation(*[slots[k] for k in reads])
            except (ZeroDivisionError, TypeError, ValueError):
                value = mpmath.nan
            slots[slot] = mpmath.nan if isinstance(value, mpmath.mpc) else value
        results = (slots[slot] for slot in self._program.results)
        return np.array([value if mpmath.isfinite(value) else mpmath.nan for value in results], object)

    def _near(self, point: Sequence[sp.Expr], step: Any = 0) -> Callable[..., np.ndarray]:
        """The values at the point, moved by one step for each (axis, sign) given."""
        centre = list(self._program.constants)
        centre[: len(point) + len(self._parameters)] = map(_precise, [*point, *self._parameters])
        self._run(centre)

        def values(*moves: tuple[int, int]) -> np.ndarray:
            slots = list(centre)
            for axis, sign in moves:
                slots[axis] += sign * step
            return self._run(slots, {axis for axis, _ in moves})

        return values

    def value(self, point: Sequence[sp.Expr]) -> np.ndarray:
        """The values, of shape (expressions,)."""
        with mpmath.workdps(_DIGITS):
            return self._near(point)().astype(float)

    def jacobian(self, point: Sequence[sp.Expr]) -> np.ndarray:
        """First derivatives, of shape (expressions, symbols): the mean slope at a kink, and NaN at a jump."""

        def differences(step: Any) -> Any:
            near = self._near(point, step)
            return [(near((k, 1)) - near((k, -1))) / (2 * step) for k in range(len(point))]

        return _limit(differences).T

    def hessian(self, point: Sequence[sp.Expr]) -> np.ndarray:
        """Second derivatives of the first expression, and NaN where it has a kink."""

        def differences(step: Any) -> Any:
            near = self._near(point, step)
            result = np.zeros((len(point), len(point)))
            for i, j in zip(*np.triu_indices(len(point))):
                total = sum(a * b * near((i, a), (j, b))[0] for a in (1, -1) for b in (1, -1))
                result[i, j] = result[j, i] = total / (2 * step) ** 2
            return result

        return _limit(differences)


def _limit(differences: Callable[[Any], Any]) -> np.ndarray:
    """Drop what only the step put there. A tiny or huge value that a shorter step gives too comes from the units."""
    tiny, huge = _PLAUSIBLE
    with mpmath.workdps(_DIGITS):
        values = np.array(differences(mpmath.mpf(_STEP)), object).astype(float)
        kept = (abs(values) >= tiny) & (abs(values) < huge)
        if (~kept & (abs(values) > _NOTHING)).any():
            again = np.array(differences(mpmath.mpf(_STEP) / 2), object).astype(float)
            kept |= np.isfinite(values) & np.isclose(values, again, rtol=_SAME, atol=0)
    return np.where(kept, values, np.where(abs(values) < tiny, 0.0, np.nan))
