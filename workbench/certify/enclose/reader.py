"""Read exact sympy expressions into the prover's graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import reduce

import sympy as sp

from workbench.certify.enclose import elementary
from workbench.certify.enclose.graph import Algebra, Node

IDENTITIES: dict[type, Callable[..., sp.Expr]] = {
    sp.sinh: lambda a: (sp.exp(a) - sp.exp(-a)) / 2,
    sp.cosh: lambda a: (sp.exp(a) + sp.exp(-a)) / 2,
    sp.asin: lambda a: 2 * sp.atan(a / (1 + sp.sqrt(1 - a**2))),
    sp.acos: lambda a: sp.pi / 2 - sp.asin(a),
    sp.asinh: lambda a: sp.log(a + sp.sqrt(a**2 + 1)),
    sp.acosh: lambda a: sp.log(a + sp.sqrt(a**2 - 1)),
    sp.atanh: lambda a: (sp.log(1 + a) - sp.log(1 - a)) / 2,
    sp.atan2: lambda y, x: 2 * sp.atan(y / (sp.sqrt(x**2 + y**2) + x)),
}


class Reader:
    """Turns expressions into nodes, given the node that each symbol stands for. Shared parts are read once."""

    def __init__(self, algebra: Algebra, symbols: Mapping[sp.Symbol, Node]) -> None:
        self.algebra = algebra
        self._done: dict[sp.Basic, Node] = dict(symbols)

    def __call__(self, expression: sp.Expr) -> Node:
        if expression not in self._done:
            self._done[expression] = self._read(expression)
        return self._done[expression]

    def _read(self, expression: sp.Expr) -> Node:
        algebra = self.algebra
        arguments = expression.args
        if expression.is_number:
            return algebra.number(expression)
        if expression.is_Add:
            return self._sum(arguments)
        if expression.is_Mul:
            return algebra.product(*map(self, arguments))
        if expression.is_Pow:
            return self._power(*arguments)
        if type(expression) in IDENTITIES:
            return self(IDENTITIES[type(expression)](*arguments))
        if isinstance(expression, sp.Piecewise):
            undefined = Node("function", (algebra.zero,), elementary.RECIPROCAL)
            return reduce(lambda rest, piece: self._branch(piece[1], self(piece[0]), rest), arguments[::-1], undefined)
        return self._function(type(expression).__name__, [self(argument) for argument in arguments])

    def _sum(self, terms: Sequence[sp.Expr]) -> Node:
        """Terms that differ only in a polynomial factor become one product, which is far cheaper and tighter."""
        algebra = self.algebra
        cofactors = defaultdict(list)
        for term in terms:
            factors = [self(factor) for factor in sp.Mul.make_args(term)]
            others = tuple(factor for factor in factors if factor.polynomial is None)
            polynomials = [factor for factor in factors if factor not in others]
            cofactors[others].append(algebra.product(*polynomials) if polynomials else algebra.number(1))
        return algebra.sum(algebra.product(algebra.sum(group), *others) for others, group in cofactors.items())

    def _function(self, name: str, arguments: list[Node]) -> Node:
        algebra = self.algebra
        match name:
            case "Abs":
                return algebra.maximum([arguments[0], algebra.times(-1, arguments[0])])
            case "Max":
                return algebra.maximum(arguments)
            case "Min":
                return algebra.times(-1, self._function("Max", [algebra.times(-1, a) for a in arguments]))
            case "sign":
                return Node("choose", (arguments[0], algebra.number(1), algebra.number(-1)))
        return Node("function", tuple(arguments), elementary.NAMED[name])

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Node:
        if not exponent.is_Rational:
            return self._function("exp", [self.algebra.product(self(exponent), self(sp.log(base)))])
        if not exponent.is_Integer:
            function = elementary.power(Fraction(exponent.p, exponent.q), bool(base.is_nonnegative))
            return Node("function", (self(base),), function)
        if exponent == -1:
            return Node("function", (self(base),), elementary.RECIPROCAL)
        return self.algebra.power(self(base if exponent > 0 else 1 / base), abs(int(exponent)))

    def _branch(self, condition: sp.Basic, yes: Node, no: Node) -> Node:
        if condition in (sp.true, sp.false):
            return yes if condition else no
        if isinstance(condition, sp.Not):
            return self._branch(condition.args[0], no, yes)
        if isinstance(condition, sp.And):
            return reduce(lambda inner, part: self._branch(part, inner, no), condition.args, yes)
        if isinstance(condition, sp.Or):
            return reduce(lambda inner, part: self._branch(part, yes, inner), condition.args, no)
        if isinstance(condition, sp.ITE):
            test, first, second = condition.args
            return self._branch(test, self._branch(first, yes, no), self._branch(second, yes, no))
        excess = self.algebra.difference(self(condition.lhs), self(condition.rhs))
        if condition.rel_op in ("==", "!="):
            equal, unequal = (yes, no) if condition.rel_op == "==" else (no, yes)
            return Node("choose", (excess, unequal, Node("choose", (self.algebra.times(-1, excess), unequal, equal))))
        return Node("choose", (excess, yes, no) if ">" in condition.rel_op else (excess, no, yes))
