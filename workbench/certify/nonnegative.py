"""Prove that an expression is never negative, at any real point where it is defined.

Each part gets exact bounds over all of space, from those of its own parts. That settles sums of squares, 1 - cos x and
their kind. A sum that it does not settle is tested as a polynomial, in which every other part is a free variable.
"""

from functools import reduce

import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.enclose.graph import degree
from workbench.certify.sos.polynomials import Polynomial, quadratic_part
from workbench.certify.sos.positive import is_positive

Bounds = tuple[sp.Expr, sp.Expr]

_ANYTHING = (-sp.oo, sp.oo)
_RISING = (sp.exp, sp.tanh, sp.atan, sp.erf, sp.sinh, sp.asinh, sp.sign)
_WAVES = (sp.sin, sp.cos, sp.sinc)
_MOST_FACTORED = 200  # terms of a polynomial. Factoring a longer one can take minutes


def is_nonnegative(expression: sp.Expr, budget: Budget) -> bool:
    """False means only that no proof was found. Every symbol is taken to be real."""
    return bool(_Bounder(budget)(expression)[0].is_extended_nonnegative)


class _Bounder:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._done: dict[sp.Expr, Bounds] = {}

    def __call__(self, expression: sp.Expr) -> Bounds:
        if expression not in self._done:
            low, high = self._bounds(expression)
            self._done[expression] = (low, high) if low.is_comparable and high.is_comparable else _ANYTHING
        return self._done[expression]

    def _bounds(self, expression: sp.Expr) -> Bounds:
        if expression.is_number:
            return expression, expression
        if expression.is_Add:
            return self._sum(expression)
        if expression.is_Mul:
            return reduce(_product, map(self, expression.args))
        if expression.is_Pow:
            return self._power(*expression.args)
        if isinstance(expression, sp.Max | sp.Min):
            lows, highs = zip(*map(self, expression.args))
            return expression.func(*lows), expression.func(*highs)
        if isinstance(expression, sp.Piecewise):
            lows, highs = zip(*(self(value) for value, _ in expression.args))
            return sp.Min(*lows), sp.Max(*highs)
        if isinstance(expression, _WAVES):
            return -sp.S.One, sp.S.One
        if isinstance(expression, sp.Abs | sp.cosh):
            return _image(expression.func, _magnitudes(self(expression.args[0])))
        if isinstance(expression, _RISING):
            return _image(expression.func, self(expression.args[0]))
        if isinstance(expression, sp.log):
            low, high = self(expression.args[0])
            return sp.log(low) if low > 0 else -sp.oo, sp.log(high)
        return _ANYTHING

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Bounds:
        if not exponent.is_Rational:
            return self(sp.exp(exponent * sp.log(base), evaluate=False))
        low, high = self(base)
        if exponent.is_even:
            low, high = _magnitudes((low, high))
        elif not exponent.is_Integer:
            low = sp.Max(low, 0)  # a root of a negative number is undefined
        if exponent > 0:
            return low**exponent, high**exponent
        if low < 0:
            return _ANYTHING
        return high**exponent, low**exponent if low > 0 else sp.oo

    def _sum(self, expression: sp.Expr) -> Bounds:
        lows, highs = zip(*map(self, expression.args))
        low = sp.Add(*lows)
        if not low.is_extended_nonnegative:
            low = sp.Max(low, self._joint_low(expression.args))
        return low, sp.Add(*highs)

    def _joint_low(self, terms: tuple[sp.Expr, ...]) -> sp.Expr:
        """A lower bound from taking terms together: the polynomials, or those that are not constant, or all."""
        varying = [term for term in terms if not term.is_number]
        polynomials = [term for term in varying if term.is_polynomial()]
        for group in dict.fromkeys([tuple(polynomials), tuple(varying), terms]):
            if len(group) > 1 and self._is_nonnegative_polynomial(sp.Add(*group)):
                return sp.Add(*(self(term)[0] for term in terms if term not in group))
        return -sp.oo

    def _is_nonnegative_polynomial(self, expression: sp.Expr) -> bool:
        atoms: dict[sp.Expr, sp.Dummy] = {}

        def freed(part: sp.Expr) -> sp.Expr:
            if part.is_Rational:
                return part
            if part.is_Add or part.is_Mul or (part.is_Pow and part.exp.is_Integer and part.exp > 0):
                return part.func(*map(freed, part.args))
            return atoms.setdefault(part, sp.Dummy())

        free = freed(expression)
        return self._is_certified(sp.ring(list(atoms.values()), sp.QQ)[0](free))

    def _is_certified(self, polynomial: Polynomial) -> bool:
        """By the cheapest test that works: a semidefinite form plus even terms, its factors, or sums of squares."""
        others = {powers: c for powers, c in polynomial.items() if sum(powers) != 2}
        if all(c > 0 and not any(power % 2 for power in powers) for powers, c in others.items()):
            # The eigenvalues of a symmetric matrix are real, so none is negative if these signs alternate.
            characteristic = quadratic_part(polynomial).charpoly()
            if all(c * (-1) ** k >= 0 for k, c in enumerate(characteristic)):
                return True
        if degree(polynomial) % 2 or (degree(polynomial) == 2 and not others):
            return False
        if len(polynomial) <= _MOST_FACTORED:
            constant, factors = polynomial.factor_list()
            odd = [factor for factor, count in factors if count % 2]
            polynomial = reduce(Polynomial.__mul__, odd, polynomial.ring(constant))
            if polynomial.is_ground:
                return bool(constant > 0)
        used = [x for x, power in zip(polynomial.ring.symbols, polynomial.degrees()) if power]
        polynomial = polynomial.set_ring(sp.ring(used, sp.QQ)[0])
        if len(used) == 1:
            return bool(polynomial.LC > 0 and not sp.Poly(polynomial.as_expr()).count_roots())
        # A polynomial that is positive everywhere but at the origin is not negative there either.
        return is_positive(polynomial, [], self._budget)


def _product(a: Bounds, b: Bounds) -> Bounds:
    products = [sp.S.Zero if x == 0 or y == 0 else x * y for x in a for y in b]
    return sp.Min(*products), sp.Max(*products)


def _magnitudes(bounds: Bounds) -> Bounds:
    low, high = bounds
    return sp.Max(low, -high, 0), sp.Max(-low, high)


def _image(rising: type, bounds: Bounds) -> Bounds:
    return rising(bounds[0]), rising(bounds[1])
