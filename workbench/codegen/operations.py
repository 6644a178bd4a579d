"""Expressions as a straight list of floating-point operations.

The exported C performs exactly these, and `rounding` bounds their error, so the bound is about the code that ships.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy as sp

_LARGEST_MULTIPLIED_POWER = 256  # beyond it, `pow` is shorter than squaring
_FOLDED = {sp.Min: "min", sp.Max: "max", sp.And: "and", sp.Or: "or"}
_RENAMED = {sp.Abs: "fabs", sp.Not: "not", sp.Lt: "lt", sp.Le: "le", sp.Eq: "eq", sp.Ne: "ne"}
_MIRRORED = {sp.Gt: "lt", sp.Ge: "le"}


class Operation(NamedTuple):
    """`operands` are places of earlier operations. An `argument` has its index as `value`, a `constant` its number."""

    name: str
    operands: tuple[int, ...] = ()
    value: Any = None


class Operations:
    """The operations that compute `results` from `arguments`, each once and after its operands.

    Attributes:
        steps: the operations.
        results: for each result, its place in `steps`.
        symbols: place -> the argument or the definition that is computed there.
    """

    def __init__(
        self,
        arguments: Sequence[sp.Symbol],
        results: Sequence[sp.Expr],
        definitions: Sequence[tuple[sp.Symbol, sp.Expr]] = (),
    ) -> None:
        self.steps: list[Operation] = []
        self.symbols: dict[int, sp.Symbol] = {}
        self._arguments = {symbol: index for index, symbol in enumerate(arguments)}
        self._definitions = dict(definitions)
        self._places: dict[Operation, int] = {}
        self._converted: dict[sp.Basic, int] = {}
        self.results = [self._convert(sp.sympify(result)) for result in results]

    def _emit(self, name: str, *operands: int, value: Any = None) -> int:
        operation = Operation(name, operands, value)
        if operation not in self._places:
            self._places[operation] = len(self.steps)
            self.steps.append(operation)
        return self._places[operation]

    def _convert(self, node: sp.Basic) -> int:
        if node not in self._converted:
            self._converted[node] = self._build(node)
        return self._converted[node]

    def _build(self, node: sp.Basic) -> int:
        if node.is_Symbol:
            if node in self._arguments:
                place = self._emit("argument", value=self._arguments[node])
            else:
                place = self._convert(self._definitions[node])
            self.symbols.setdefault(place, node)
            return place
        if node in (sp.true, sp.false):
            return self._emit("constant", value=sp.Integer(int(bool(node))))
        if node.is_number:
            return self._emit("constant", value=node)
        if node.is_Add:
            return self._sum(node.args)
        if node.is_Mul:
            return self._product(node.args)
        if node.is_Pow:
            return self._power(node.base, node.exp)
        if isinstance(node, sp.Piecewise):
            return self._choice(node.args)
        operands = [self._convert(argument) for argument in node.args]
        if node.func in _FOLDED:
            return self._folded(_FOLDED[node.func], operands)
        if node.func in _MIRRORED:
            return self._emit(_MIRRORED[node.func], *reversed(operands))
        return self._emit(_RENAMED.get(node.func, node.func.__name__), *operands)

    def _folded(self, name: str, operands: Sequence[int]) -> int:
        return reduce(lambda left, right: self._emit(name, left, right), operands)

    def _sum(self, terms: Sequence[sp.Expr]) -> int:
        first, *others = sorted(terms, key=lambda term: bool(term.is_number))
        total = self._convert(first)
        for term in others:
            coefficient, factors = term.as_coeff_mul()
            if coefficient < 0:
                total = self._emit("sub", total, self._product((-coefficient, *factors)))
            else:
                total = self._emit("add", total, self._convert(term))
        return total

    def _product(self, factors: Sequence[sp.Expr]) -> int:
        """The coefficient comes last, so that the terms of a polynomial share their monomials."""
        coefficient = sp.Mul(*(factor for factor in factors if factor.is_number))
        varying = [self._convert(factor) for factor in factors if not factor.is_number]
        if not varying:
            return self._convert(coefficient)
        product = self._folded("mul", varying)
        if coefficient in (1, -1):
            return product if coefficient == 1 else self._emit("neg", product)
        return self._emit("mul", self._convert(coefficient), product)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> int:
        place = self._convert(base)
        if not (exponent.is_Rational and exponent.q <= 2 and abs(exponent.p) <= _LARGEST_MULTIPLIED_POWER):
            return self._emit("pow", place, self._convert(exponent))
        root = place if exponent.q == 1 else self._emit("sqrt", place)
        whole = self._whole_power(root, abs(exponent.p))
        return whole if exponent.p > 0 else self._emit("reciprocal", whole)

    def _whole_power(self, place: int, power: int) -> int:
        if power == 1:
            return place
        if power % 2:
            return self._emit("mul", self._whole_power(place, power - 1), place)
        return self._emit("square", self._whole_power(place, power // 2))

    def _choice(self, branches: Sequence[Any]) -> int:
        if not branches:
            return self._emit("constant", value=sp.nan)
        (value, condition), *others = branches
        if condition == sp.true:
            return self._convert(value)
        return self._emit("select", self._convert(condition), self._convert(value), self._choice(others))
