"""Exact expressions as affine forms of a few nonlinear operations.

Affine parts are merged exactly, so they cost the proof nothing. Each operation adds one error, in its own direction.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import sympy as sp

from workbench.certify.enclose.reader import IDENTITIES
from workbench.certify.flow.functions import NAMED, Clip, Function, Impulse, Root, Step, exponent_of, power

PRODUCT = "product"
NOISE = "noise"


@dataclass(frozen=True)
class Form:
    """The sum of coefficient * node, with exact coefficients. Node 0 is the number one."""

    terms: tuple[tuple[int, sp.Expr], ...] = ()

    @staticmethod
    def node(index: int) -> Form:
        return Form(((index, sp.S.One),))

    @staticmethod
    def sum(forms: Iterable[Form | Any]) -> Form:
        merged: dict[int, sp.Expr] = {}
        for form in forms:
            for node, coefficient in form.terms if isinstance(form, Form) else ((0, sp.S(form)),):
                merged[node] = merged[node] + coefficient if node in merged else coefficient
        return Form(tuple((node, merged[node]) for node in sorted(merged) if merged[node] != 0))

    @cached_property
    def constant(self) -> sp.Expr | None:
        """Its value, if it is a number."""
        return None if any(node for node, _ in self.terms) else sp.Add(*(c for _, c in self.terms))

    def __add__(self, other: Form | Any) -> Form:
        return Form.sum([self, other])

    def __sub__(self, other: Form | Any) -> Form:
        return Form.sum([self, other * -1])

    def __mul__(self, factor: Any) -> Form:
        return Form(tuple((node, coefficient * factor) for node, coefficient in self.terms if factor != 0))


ZERO = Form()
ONE = Form.node(0)


class Operation(NamedTuple):
    """A function of one form, the PRODUCT of two, or NOISE: any value in [-1, 1], which may change at any time."""

    kind: Function | str
    arguments: tuple[Form, ...]


class Graph:
    """The nodes are the number one, the variables, and then the operations, each after those that it reads."""

    def __init__(self, variables: int) -> None:
        self.variables = [Form.node(1 + k) for k in range(variables)]
        self.operations: dict[int, Operation] = {}
        self._known: dict[Operation, Form] = {}

    def noise(self) -> Form:
        """A new signal in [-1, 1], which has nothing to do with any other."""
        return self._add(Operation(NOISE, ()))

    def product(self, left: Form, right: Form) -> Form:
        if left.constant is not None:
            return right * left.constant
        if right.constant is not None:
            return left * right.constant
        return self._shared(Operation(PRODUCT, (left, right)))

    def apply(self, function: Function, argument: Form) -> Form:
        return self._shared(Operation(function, (argument,)))

    def power(self, base: Form, exponent: float, nonnegative: bool = False) -> Form:
        if exponent in (0, 1):
            return base if exponent else ONE
        is_root = nonnegative and exponent > 0 and not exponent.is_integer()
        return self.apply(Root(power(exponent)) if is_root else power(exponent), base)

    def clip(self, argument: Form, low: float, high: float) -> Form:
        """A clip of a clip becomes one, whose two kinks are then fitted together."""
        (node, coefficient), *others = argument.terms or ((0, 0),)
        kind, inner = self.operations.get(node, (None, ()))
        if not others and coefficient == 1 and isinstance(kind, Clip) and max(low, kind.low) < min(high, kind.high):
            return self.clip(inner[0], max(low, kind.low), min(high, kind.high))
        return self.apply(Clip(low, high), argument)

    def _shared(self, operation: Operation) -> Form:
        if operation not in self._known:
            self._known[operation] = self._add(operation)
        return self._known[operation]

    def _add(self, operation: Operation) -> Form:
        node = 1 + len(self.variables) + len(self.operations)
        self.operations[node] = operation
        return Form.node(node)

    def tangents(self, forms: Sequence[Form], seeds: Mapping[Form, Form]) -> list[Form]:
        """The changes of some forms to first order, when each node in `seeds` changes by the form that it maps to."""
        changes = {seed.terms[0][0]: change for seed, change in seeds.items()}

        def change_of(form: Form) -> Form:
            return Form.sum(changes[node] * coefficient for node, coefficient in form.terms if node in changes)

        for node, (kind, arguments) in list(self.operations.items()):
            if arguments:
                slopes = arguments[::-1] if isinstance(kind, str) else [self._slope(kind, *arguments, Form.node(node))]
                changes[node] = Form.sum(map(self.product, slopes, map(change_of, arguments)))
        return [change_of(form) for form in forms]

    def _slope(self, function: Function, x: Form, y: Form) -> Form:
        """The derivative of y = function(x). At a kink it is anything between the slopes on the two sides."""
        if isinstance(function, Step):
            return self.apply(Impulse(), x)
        if isinstance(function, Clip):
            above_low = self.apply(Step(), x - sp.Rational(function.low)) if function.low > -math.inf else ONE
            above_high = self.apply(Step(), x - sp.Rational(function.high)) if function.high < math.inf else ZERO
            return above_low - above_high
        if (exponent := exponent_of(function)) is not None:
            return self.power(x, exponent - 1, isinstance(function, Root)) * sp.Rational(exponent)
        slopes = {
            "sin": lambda: self.apply(NAMED["cos"], x),
            "cos": lambda: self.apply(NAMED["sin"], x) * -1,
            "tan": lambda: ONE + self.power(y, 2.0),
            "tanh": lambda: ONE - self.power(y, 2.0),
            "exp": lambda: y,
            "log": lambda: self.power(x, -1.0),
            "atan": lambda: self.power(ONE + self.power(x, 2.0), -1.0),
            "erf": lambda: self.apply(NAMED["exp"], self.power(x, 2.0) * -1) * (2 / sp.sqrt(sp.pi)),
            "sinc": lambda: self.product(x, self.noise()) * sp.Rational(1, 3),  # as sinc'(0) = 0 and |sinc''| <= 1/3
        }
        return slopes[getattr(function, "name", "")]()


class Reader:
    """Turns expressions into forms, given the form that each symbol stands for. Shared parts are read once."""

    def __init__(self, graph: Graph, symbols: Mapping[sp.Symbol, Form]) -> None:
        self._graph = graph
        self._done: dict[sp.Basic, Form] = dict(symbols)

    def define(self, symbol: sp.Symbol, form: Form) -> None:
        """Let later expressions use a symbol."""
        self._done[symbol] = form

    def __call__(self, expression: sp.Expr) -> Form:
        if expression not in self._done:
            self._done[expression] = self._read(expression)
        return self._done[expression]

    def _read(self, expression: sp.Expr) -> Form:
        if expression.is_Atom:
            return ONE * expression
        if isinstance(expression, sp.Piecewise):
            undefined = self._graph.power(ZERO, -1.0)
            return reduce(self._branch, expression.args[::-1], undefined)
        arguments = [self(argument) for argument in expression.args]
        numbers = [argument.constant for argument in arguments]
        if expression.is_Add:
            return Form.sum(arguments)
        if all(number is not None for number in numbers):
            return ONE * expression.func(*numbers)
        if expression.is_Mul:
            factor = sp.Mul(*(number for number in numbers if number is not None))
            return reduce(self._graph.product, (form for form in arguments if form.constant is None)) * factor
        if expression.is_Pow:
            return self._power(arguments[0], arguments[1], bool(expression.base.is_nonnegative))
        if type(expression) in IDENTITIES:
            return self(IDENTITIES[type(expression)](*expression.args))
        return self._function(type(expression).__name__, arguments)

    def _power(self, base: Form, exponent: Form, nonnegative: bool) -> Form:
        graph = self._graph
        number = exponent.constant
        if number is not None and (number.is_Integer or not float(number).is_integer()):
            return graph.power(base, float(number), nonnegative)
        return graph.apply(NAMED["exp"], graph.product(exponent, graph.apply(NAMED["log"], base)))

    def _function(self, name: str, arguments: list[Form]) -> Form:
        graph = self._graph
        match name:
            case "Abs":
                return graph.clip(arguments[0], 0.0, math.inf) * 2 - arguments[0]
            case "Max" | "Min":
                numbers_last = sorted(arguments, key=lambda form: form.constant is not None)
                return reduce(lambda a, b: self._extreme(a, b, name == "Max"), numbers_last)
            case "sign":
                return graph.apply(Step(), arguments[0]) * 2 - 1
        return graph.apply(NAMED[name], arguments[0])

    def _extreme(self, a: Form, b: Form, is_maximum: bool) -> Form:
        """max(a, b) = b + max(a - b, 0), and likewise the minimum."""
        if b.constant is not None:
            limit = float(b.constant)
            return self._graph.clip(a, *((limit, math.inf) if is_maximum else (-math.inf, limit)))
        return b + self._extreme(a - b, ZERO, is_maximum)

    def _branch(self, otherwise: Form, piece: sp.Tuple) -> Form:
        truth = self._truth(piece[1])
        return otherwise + self._graph.product(truth, self(piece[0]) - otherwise)

    def _truth(self, condition: sp.Basic) -> Form:
        """1 where a condition holds, 0 where it fails, and anything between them where it switches."""
        graph = self._graph
        if condition in (sp.true, sp.false):
            return ONE if condition else ZERO
        if isinstance(condition, sp.Not):
            return ONE - self._truth(condition.args[0])
        if isinstance(condition, sp.And):
            return reduce(graph.product, map(self._truth, condition.args))
        if isinstance(condition, sp.Or):
            return ONE - reduce(graph.product, (ONE - self._truth(part) for part in condition.args))
        if isinstance(condition, sp.ITE):
            test, yes, no = map(self._truth, condition.args)
            return no + graph.product(test, yes - no)
        excess = self(condition.lhs) - self(condition.rhs)
        if excess.constant is not None:
            return self._truth(condition.func(excess.constant, 0))
        above = graph.apply(Step(), excess)
        if condition.rel_op in ("==", "!="):
            equal = graph.product(above, graph.apply(Step(), excess * -1))
            return equal if condition.rel_op == "==" else ONE - equal
        return above if ">" in condition.rel_op else ONE - above
