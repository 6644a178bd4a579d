"""sympy expressions as CasADi graphs whose constants are arguments, so that new numbers need no new code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cmp_to_key, lru_cache, reduce
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen.columns import LONG_BATCH, by_columns
from workbench.codegen.kernel import SHARED, Kernel
from workbench.model.expressions import substitute

_MULTIPLIED_POWER = 256  # up to here repeated squaring is quicker than pow, and has a series at zero
_SINC_SERIES = 0.1  # below this, the first term that the series leaves out is under 1e-21


def _sinc(x: ca.SX) -> ca.SX:
    """sin(x) / x, and near zero its series to degree 10, which is then exact to rounding and has derivatives."""
    small = ca.fabs(x) < _SINC_SERIES
    series = reduce(lambda tail, k: 1 - tail * x**2 / (k * (k + 1)), (10, 8, 6, 4, 2), ca.SX(1))
    safe = ca.if_else(small, 1, x)
    return ca.if_else(small, series, ca.sin(safe) / safe)


def _folded(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *arguments: reduce(operation, arguments)


def _pairwise_sum(terms: Sequence[ca.SX]) -> ca.SX:
    """In a running total each addition waits for the last. Halves can be added at the same time."""
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:]) if half else terms[0]


OPERATIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(sp, name): getattr(ca, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{getattr(sp, name): getattr(ca, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    sp.exp: ca.exp,
    sp.log: ca.log,
    sp.erf: ca.erf,
    sp.Abs: ca.fabs,
    sp.sign: ca.sign,
    sp.sinc: _sinc,
    sp.Min: _folded(ca.fmin),
    sp.Max: _folded(ca.fmax),
    sp.Lt: operator.lt,
    sp.Le: operator.le,
    sp.Gt: operator.gt,
    sp.Ge: operator.ge,
    sp.Eq: ca.eq,
    sp.Ne: ca.ne,
    sp.And: _folded(ca.logic_and),
    sp.Or: _folded(ca.logic_or),
    sp.Not: ca.logic_not,
}


class Graph:
    """Converts expressions of the given variables. Each largest part without a variable becomes a slot.

    `constants[k]` is the exact expression, parameters and all, that belongs in `slots[k]`. Only exponents and the
    numbers 0, 1 and -1 are written into the graph.
    """

    def __init__(self, variables: Mapping[sp.Symbol, ca.SX], operations: Mapping[Any, Any] = OPERATIONS) -> None:
        self.constants: list[sp.Expr] = []
        self._slots: list[ca.SX] = []
        self._operations = operations
        self._nodes: dict[sp.Basic, ca.SX] = dict(variables)
        self._varies: dict[sp.Basic, bool] = dict.fromkeys(variables, True)
        self._powers: dict[tuple[sp.Basic, int], ca.SX] = {}
        self._products: dict[tuple[sp.Basic, ...], ca.SX] = {}

    @property
    def slots(self) -> ca.SX:
        """The symbols that stand for `constants`, as a column."""
        return ca.vertcat(ca.SX(0, 1), *self._slots)

    def values(self, parameters: Mapping[sp.Symbol, sp.Expr] | None = None) -> np.ndarray:
        """The constants as floats, for these parameter values."""
        return constant_values(self.constants, parameters or {})

    def column(self, expressions: Sequence[sp.Expr]) -> ca.SX:
        """Convert several expressions, sharing their common parts."""
        return ca.vertcat(ca.SX(0, 1), *map(self.convert, expressions))

    def convert(self, node: sp.Basic) -> ca.SX:
        """Convert one expression."""
        if not self._is_varying(node):
            return self._constant(node)
        if node not in self._nodes:
            self._nodes[node] = self._build(node)
        return self._nodes[node]

    def _is_varying(self, node: sp.Basic) -> bool:
        if node not in self._varies:
            self._varies[node] = any(self._is_varying(argument) for argument in node.args)
        return self._varies[node]

    def _constant(self, node: sp.Basic) -> ca.SX:
        if isinstance(node, sp.logic.boolalg.Boolean) and not node.is_Symbol:
            node = sp.Piecewise((1, node), (0, True))
        if node.is_Integer and abs(node) <= 1:
            return ca.SX(int(node))
        self.constants.append(node)
        self._slots.append(ca.SX.sym("c"))
        return self._slots[-1]

    def _build(self, node: sp.Basic) -> ca.SX:
        if node.is_Add or node.is_Mul:
            varying = [argument for argument in node.args if self._is_varying(argument)]
            constant = node.func(*(argument for argument in node.args if not self._is_varying(argument)))
            if node.is_Mul:
                return self._constant(constant) * self._product(tuple(varying))
            # Sorting without the coefficients gives the same graph whatever their values are.
            varying.sort(key=lambda term: _ORDER(term.as_coeff_Mul()[1]))
            return self._constant(constant) + _pairwise_sum([self.convert(term) for term in varying])
        if node.is_Pow:
            return self._power(node.base, node.exp)
        if isinstance(node, sp.Piecewise):
            result = ca.SX(np.nan)
            for branch, condition in reversed(node.args):
                value = self.convert(branch)
                result = value if condition == sp.true else ca.if_else(self.convert(condition), value, result)
            return result
        return self._operations[node.func](*map(self.convert, node.args))

    def _product(self, factors: tuple[sp.Basic, ...]) -> ca.SX:
        if len(factors) == 1:
            return self.convert(factors[0])
        if factors not in self._products:
            # One more factor on a product that is there already, if there is one.
            splits = [(factors[:k] + factors[k + 1 :], factors[k]) for k in reversed(range(len(factors)))]
            others, last = next((split for split in splits if split[0] in self._products), splits[0])
            self._products[factors] = self._product(others) * self.convert(last)
        return self._products[factors]

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> ca.SX:
        if exponent.is_Rational and exponent.q <= 2 and abs(exponent.p) <= _MULTIPLIED_POWER:
            whole = self._whole_power(
                base if exponent.q == 1 else sp.Pow(base, sp.S.Half, evaluate=False), abs(exponent.p)
            )
            return whole if exponent.p > 0 else 1 / whole
        return self.convert(base) ** self.convert(exponent)

    def _whole_power(self, base: sp.Expr, power: int) -> ca.SX:
        if (base, power) not in self._powers:
            if power == 1:
                root = base.is_Pow and base.exp == sp.S.Half
                value = ca.sqrt(self.convert(base.base)) if root else self.convert(base)
            elif power % 2:
                value = self._whole_power(base, power - 1) * self._whole_power(base, 1)
            else:
                value = self._whole_power(base, power // 2) ** 2
            self._powers[base, power] = value
        return self._powers[base, power]


def constant_values(constants: Sequence[sp.Expr], parameters: Mapping[sp.Symbol, sp.Expr]) -> np.ndarray:
    """Exact expressions of the parameters as floats, and NaN for one that is not real."""
    numbers = (c if c.is_Rational else substitute(c, parameters).evalf(20) for c in constants)
    return np.array([float(number) if number.is_real else np.nan for number in numbers])


_ORDER = cmp_to_key(sp.Basic.compare)


@lru_cache(maxsize=64)
def _interpreter(function: ca.Function) -> Kernel:
    return Kernel(function, compiled=False)


@lru_cache(maxsize=64)
def _serialised(function: ca.Function) -> str:
    return str(function.serialize())


@dataclass(frozen=True, eq=False)
class Law:
    """A function such as a policy or a basis: the graph `function(point, weights)`, and the weights' values.

    Laws of the same `form` share their compiled code.
    """

    function: ca.Function
    weights: np.ndarray

    @classmethod
    def build(cls, point: ca.SX, slots: ca.SX, value: ca.SX, weights: np.ndarray) -> Law:
        """From CasADi expressions."""
        return cls(ca.Function("law", [point, slots], [ca.densify(value)], ["point", SHARED], ["value"]), weights)

    @classmethod
    def of(cls, symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Expr]) -> Law:
        """From sympy expressions that have no other symbols."""
        point = ca.SX.sym("point", len(symbols))
        graph = Graph(dict(zip(symbols, ca.vertsplit(point))))
        value = graph.column(expressions)
        return cls.build(point, graph.slots, value, graph.values())

    @property
    def size(self) -> int:
        """How many values it gives at a point."""
        return int(self.function.numel_out(0))

    @property
    def form(self) -> str:
        """The same text for laws that differ only in their weights."""
        return _serialised(self.function)

    def derived(self, operation: Callable[[ca.SX, ca.SX], ca.SX]) -> Law:
        """The law `operation(value, point)`. A matrix result is laid out row by row."""
        point, slots = self.function.sx_in()
        return Law.build(point, slots, ca.vec(operation(self.function(point, slots), point).T), self.weights)

    def jacobian(self) -> Law:
        """The derivatives, value by value."""
        return self.derived(ca.jacobian)

    def hessians_at_origin(self) -> np.ndarray:
        """Each value's second derivatives at zero, of shape (size, dimension, dimension). NaN counts as zero."""
        n = self.function.numel_in(0)
        return np.nan_to_num(self.jacobian().jacobian()(np.zeros(n))).reshape(-1, n, n)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Values of shape (..., size) at points of shape (..., dimension). Nothing is compiled for this."""
        points = np.asarray(points, float)
        rows = points.reshape(-1, points.shape[-1])
        quick = by_columns(self.function) if len(rows) >= LONG_BATCH else None
        values = quick(rows, self.weights) if quick else _interpreter(self.function)(rows, self.weights)[0]
        return values.reshape(*points.shape[:-1], self.size)
