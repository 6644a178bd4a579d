"""Read exact sympy expressions into a graph."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import sympy as sp

from workbench.certify.enclose.reader import IDENTITIES
from workbench.certify.flow.elementary import NAMED, TAILS
from workbench.certify.flow.forms import ONE, ZERO, Form, nearest_float
from workbench.certify.flow.functions import Step
from workbench.certify.flow.graph import Graph

# A sum this long was fitted, not derived. Its terms in x and in x cos(x) may cancel, so functions join the polynomial.
_LONG_SUM = 12


class Reader:
    """Turns expressions into forms, given the form that each symbol stands for. Shared parts are read once."""

    def __init__(self, graph: Graph, symbols: Mapping[sp.Symbol, Form]) -> None:
        self._graph = graph
        self._coordinates: list[Form] = []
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
        if expression.is_Add or expression.is_Mul:
            return self._sum(sp.Add.make_args(expression))
        arguments = [self(argument) for argument in expression.args]
        numbers = [argument.constant for argument in arguments]
        if all(number is not None for number in numbers):
            return ONE * expression.func(*numbers)
        if expression.is_Pow:
            return self._power(arguments[0], arguments[1], bool(expression.base.is_nonnegative))
        if type(expression) in IDENTITIES:
            return self(IDENTITIES[type(expression)](*expression.args))
        return self._function(type(expression).__name__, arguments)

    def _sum(self, terms: Sequence[sp.Expr]) -> Form:
        """Terms that differ only in a polynomial factor become one product, in which their errors can cancel."""
        groups: dict[tuple[Form, ...], list[tuple[sp.Expr, Counter[Form]]]] = defaultdict(list)
        is_long = len(terms) >= _LONG_SUM
        for term in terms:
            coefficient = sp.S.One
            powers: Counter[Form] = Counter()
            others = []
            for factor in sp.Mul.make_args(term):
                base, exponent = factor.args if factor.is_Pow else (factor, sp.S.One)
                if self(base).constant is not None and self(exponent).constant is not None:
                    coefficient *= self(factor).constant
                elif exponent.is_Integer and exponent > 0 and (_is_coordinate(base) or (is_long and base.is_Function)):
                    powers[self(base)] += int(exponent)
                    if not base.is_Function and self(base) not in self._coordinates:
                        self._coordinates.append(self(base))
                else:
                    others.append(self(factor))
            groups[tuple(others)].append((coefficient, powers))
        if is_long:
            groups = {
                key: [part for term in group for part in self._with_series(*term)] for key, group in groups.items()
            }
        return Form.sum(
            reduce(self._graph.product, others, self._polynomial(group)) for others, group in groups.items()
        )

    def _with_series(self, coefficient: sp.Expr, powers: Counter[Form]) -> list[tuple[sp.Expr, Counter[Form]]]:
        """A term with each sine or cosine of an angle near zero written as the start of its series plus a tail."""
        for form in powers:
            kind, arguments = self._graph.operations.get(form.terms[0][0], (None, ()))
            name = next((name for name in TAILS if kind is NAMED[name]), None)
            if name and form == Form.node(form.terms[0][0]) and len(arguments[0].terms) == 1:
                ((node, scale),) = arguments[0].terms
                angle = next((known for known in self._coordinates if [n for n, _ in known.terms] == [node]), None)
                if angle is None:
                    continue
                ratio = scale / angle.terms[0][1]
                parts = [(sp.Rational(c) * ratio**k, Counter({angle: k})) for k, c in TAILS[name].series]
                parts.append((sp.S.One, Counter([self._graph.apply(TAILS[name], arguments[0])])))
                others = powers - Counter([form])
                return [term for c, part in parts for term in self._with_series(coefficient * c, others + part)]
        return [(coefficient, powers)]

    def _polynomial(self, group: list[tuple[sp.Expr, Counter[Form]]]) -> Form:
        arguments = list(dict.fromkeys(form for _, powers in group for form in powers))
        terms: dict[tuple[int, ...], sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for coefficient, powers in group:
            terms[tuple(powers[form] for form in arguments)] += coefficient
        return self._graph.polynomial(arguments, terms, self._coordinates)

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
            limit = nearest_float(b.constant)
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


def _is_coordinate(expression: sp.Expr) -> bool:
    """Whether it is a symbol, perhaps scaled and shifted."""
    return bool(expression.as_coeff_Add()[1].as_coeff_Mul()[1].is_Symbol)
