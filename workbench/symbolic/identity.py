"""Prove that an expression is zero for all values of its symbols, by exact polynomial arithmetic on a budget.

Each part that is not arithmetic, such as sin(x), becomes one more variable. The numerator is then reduced by
cos^2 = 1 - sin^2, cosh^2 = 1 + sinh^2 and root^q = base. A zero is a proof wherever the expression is finite.
"""

from functools import reduce
from typing import Any

import sympy as sp

from workbench.model.expressions import parts, substitute

_BUDGET = 1_500_000  # products of two terms, which is a few seconds
_MOST_ANGLES = 8  # in a sum that is written out, since each one doubles the terms
_MOST_POWER = 64  # a higher power is one more variable
_Fraction = tuple[Any, Any]


class _TooLarge(Exception):
    """The budget is spent."""


def is_zero(expression: sp.Expr) -> bool:
    """True only if the expression is proved to be zero. False says nothing."""
    try:
        return _Fractions(expression).vanishes() or _Fractions(_plain_angles(expression)).vanishes()
    except _TooLarge:
        return False


def _plain_angles(expression: sp.Expr) -> sp.Expr:
    """Write tangents as quotients, and functions of sums and small multiples in terms of their parts."""
    found = parts(expression)
    quotients = {p: sp.sin(*p.args) / sp.cos(*p.args) for p in found if isinstance(p, sp.tan)}
    quotients |= {p: sp.sinh(*p.args) / sp.cosh(*p.args) for p in found if isinstance(p, sp.tanh)}
    expression = substitute(expression, quotients)
    angles = [p for p in parts(expression) if isinstance(p, sp.sin | sp.cos | sp.sinh | sp.cosh)]
    small = [
        p for p in angles if sum(abs(term.as_coeff_Mul()[0].p) for term in sp.Add.make_args(*p.args)) <= _MOST_ANGLES
    ]
    return substitute(expression, {p: sp.expand_trig(p, deep=False) for p in small})


def _as_power(node: sp.Expr) -> tuple[sp.Expr, int]:
    """The node as a whole power of something simpler, such as x^(3/2) = sqrt(x)^3."""
    base, exponent = node.as_base_exp()
    count = exponent.as_coeff_Mul(rational=True)[0].p
    return (node, 1) if node.is_Rational or abs(count) > _MOST_POWER else (base ** (exponent / count), count)


class _Fractions:
    def __init__(self, expression: sp.Expr) -> None:
        self._expression = expression
        self._work = 0
        roots = (_as_power(part)[0] for part in parts(expression) if isinstance(part, sp.Expr))
        self._atoms = list(dict.fromkeys(r for r in roots if not (r.is_Rational or r.is_Add or r.is_Mul)))
        self._ring, *variables = sp.ring([f"a{k}" for k in range(len(self._atoms) + 1)], sp.QQ)
        self._known = {atom: (variable, self._ring.one) for atom, variable in zip(self._atoms, variables)}

    def vanishes(self) -> bool:
        """Whether the numerator reduces to zero. Outer atoms go first, as their rules bring in inner ones."""
        numerator = self._convert(self._expression)[0]
        for index, atom in reversed(list(enumerate(self._atoms))):
            if numerator and (rule := self._rule(atom)):
                numerator = self._lowered(numerator, index, *rule)
        return not numerator

    def _rule(self, atom: sp.Expr) -> tuple[int, _Fraction] | None:
        """A power of the atom, and what it equals."""
        for function, partner, sign in ((sp.cos, sp.sin, -1), (sp.cosh, sp.sinh, 1)):
            if isinstance(atom, function) and partner(*atom.args) in self._known:
                return 2, self._convert(1 + sign * partner(*atom.args) ** 2)
        if atom.is_Pow and atom.exp.is_Rational and atom.exp.p == 1:
            return atom.exp.q, self._convert(atom.base)
        return None

    def _lowered(self, polynomial: Any, index: int, power: int, value: _Fraction) -> Any:
        groups: dict[int, dict[tuple[int, ...], Any]] = {}
        for powers, coefficient in polynomial.items():
            whole, left = divmod(powers[index], power)
            groups.setdefault(whole, {})[(*powers[:index], left, *powers[index + 1 :])] = coefficient
        terms = (self._times((self._ring(group), self._ring.one), self._power(value, k)) for k, group in groups.items())
        return reduce(self._plus, terms)[0]

    def _convert(self, node: sp.Expr) -> _Fraction:
        if node.is_Rational:
            return self._ring(sp.QQ(node.p, node.q)), self._ring.one
        if node not in self._known:
            if node.is_Add or node.is_Mul:
                self._known[node] = reduce(self._plus if node.is_Add else self._times, map(self._convert, node.args))
            else:
                root, count = _as_power(node)
                if root == node:
                    raise _TooLarge
                self._known[node] = self._power(self._convert(root), count)
        return self._known[node]

    def _product(self, a: Any, b: Any) -> Any:
        self._work += len(a) * len(b)
        if self._work > _BUDGET:
            raise _TooLarge
        return a * b

    def _times(self, a: _Fraction, b: _Fraction) -> _Fraction:
        return self._product(a[0], b[0]), self._product(a[1], b[1])

    def _plus(self, a: _Fraction, b: _Fraction) -> _Fraction:
        if a[1] == b[1]:
            return a[0] + b[0], a[1]
        return self._product(a[0], b[1]) + self._product(b[0], a[1]), self._product(a[1], b[1])

    def _power(self, base: _Fraction, count: int) -> _Fraction:
        return reduce(self._times, [base if count > 0 else base[::-1]] * abs(count), (self._ring.one, self._ring.one))
