"""Taylor polynomials about the origin, as arrays of coefficients, with arithmetic that drops the higher degrees."""

from collections.abc import Iterable, Sequence
from functools import reduce

import mpmath
import numpy as np
import scipy.sparse
import sympy as sp

from workbench.model.expressions import decimal, substitute
from workbench.numerics.monomials import monomials

_ROUNDING = 1e-14  # of the largest coefficient of a degree
_DIGITS = 40  # for the series of a function, which mpmath finds by differences


class NotSmooth(Exception):
    """Carries a term that has no Taylor series at the origin."""


class Taylor:
    """Polynomials up to `degree`. `terms[k]` lists the variables that monomial k multiplies, by rising degree."""

    def __init__(self, symbols: Sequence[sp.Symbol], degree: int) -> None:
        self.symbols = symbols
        self.degree = degree
        axes = range(len(symbols))
        self.terms = monomials(len(symbols), degree).factors
        self.index = {term: k for k, term in enumerate(self.terms)}
        self.degrees = np.array([len(term) for term in self.terms])
        self.size = len(self.terms)
        room = np.searchsorted(self.degrees, degree - self.degrees, side="right")
        pairs = ((i, j) for i in range(self.size) for j in range(room[i]))
        table = [(i, j, self.index[tuple(sorted(self.terms[i] + self.terms[j]))]) for i, j in pairs]
        self._left, self._right, self._result = np.array(table).T
        self.slopes = [self._slope(axis) for axis in axes]
        self.define((), [])

    def define(self, others: Sequence[sp.Symbol], polynomials: Iterable[np.ndarray]) -> None:
        """From now on, expand these other symbols as polynomials, which are zero at the origin."""
        self._known = {symbol: self.monomial((axis,)) for axis, symbol in enumerate(self.symbols)}
        self._known |= dict(zip(others, polynomials))
        self._origin = dict.fromkeys(self._known, sp.S.Zero)

    def monomial(self, term: tuple[int, ...] = ()) -> np.ndarray:
        """One monomial, by default the constant 1."""
        return np.eye(1, self.size, self.index[term])[0]

    def _slope(self, axis: int) -> scipy.sparse.csr_array:
        """The matrix that differentiates along an axis."""
        rows = self._left == self.index[axis,]
        counts = [float(self.terms[k].count(axis)) for k in self._result[rows]]
        return scipy.sparse.csr_array((counts, (self._right[rows], self._result[rows])), (self.size, self.size))

    def times(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The product."""
        return np.bincount(self._result, a[self._left] * b[self._right], self.size)

    def dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The scalar product of two vectors of polynomials."""
        return np.asarray(sum(map(self.times, a, b)))

    def along(self, rates: np.ndarray) -> scipy.sparse.csr_array:
        """The matrix that takes V to grad V . rates."""
        shape = (self.size, self.size)
        places = (self._result, self._right)
        return sum(scipy.sparse.csr_array((rate[self._left], places), shape) @ d for rate, d in zip(rates, self.slopes))

    def after(self, following: np.ndarray) -> np.ndarray:
        """The matrix that takes V to V(following), where `following` is zero at the origin."""
        powers = np.empty((self.size, self.size))
        for k, term in enumerate(self.terms):
            powers[k] = self.times(powers[self.index[term[:-1]]], following[term[-1]]) if term else self.monomial()
        return powers.T

    def expression(self, coefficients: np.ndarray) -> sp.Expr:
        """A polynomial in the symbols, without the terms that only rounding put into each degree."""
        largest = np.array([abs(coefficients[self.degrees == k]).max() for k in range(self.degree + 1)])
        kept = np.flatnonzero(abs(coefficients) > _ROUNDING * largest[self.degrees])
        return sp.Add(*(sp.Mul(decimal(coefficients[k]), *(self.symbols[i] for i in self.terms[k])) for k in kept))

    def expand(self, node: sp.Expr) -> np.ndarray:
        """The Taylor polynomial of an expression."""
        if node not in self._known:
            self._known[node] = float(node) * self.monomial() if node.is_number else self._build(node)
        return self._known[node]

    def _build(self, node: sp.Expr) -> np.ndarray:
        if node.is_Add or node.is_Mul:
            return reduce(np.add if node.is_Add else self.times, map(self.expand, node.args))
        if isinstance(node, sp.Abs | sp.sign | sp.Min | sp.Max | sp.Piecewise):
            return self.expand(self._branch(node))
        if node.is_Pow and not node.exp.is_number:
            return self._compose(mpmath.exp, self.expand(node.exp * sp.log(node.base)))
        if isinstance(node, sp.atan2):
            (y, x) = node.args
            (y0, x0) = (decimal(self.expand(part)[0]) for part in node.args)
            return self.expand(sp.atan2(y0, x0) + sp.atan((x0 * y - y0 * x) / (x0 * x + y0 * y)))
        inner = self.expand(node.args[0])
        if not node.is_Pow:
            return self._compose(getattr(mpmath, type(node).__name__), inner)
        if node.exp.is_Integer and node.exp > 0:
            return reduce(self.times, [inner] * int(node.exp))
        if inner[0] == 0:
            raise NotSmooth(node)
        return self._compose(lambda base: base ** float(node.exp), inner)

    def _compose(self, function: object, inner: np.ndarray) -> np.ndarray:
        with mpmath.workdps(_DIGITS):
            series = [float(c) for c in mpmath.taylor(function, mpmath.mpf(inner[0]), self.degree, chop=True)]
        one = self.monomial()
        return reduce(lambda total, c: self.times(total, inner - inner[0] * one) + c * one, series[::-1], 0 * one)

    def _branch(self, node: sp.Expr) -> sp.Expr:
        """The smooth piece that is in use around the origin."""
        if isinstance(node, sp.Piecewise):
            for branch, condition in node.args:
                if any(self.expand(test.lhs - test.rhs)[0] == 0 for test in condition.atoms(sp.Rel)):
                    raise NotSmooth(node)
                if substitute(condition, self._origin):
                    return branch
            raise NotSmooth(node)
        pieces = node.args if isinstance(node, sp.Min | sp.Max) else (node.args[0], -node.args[0])
        heights = np.array([self.expand(piece)[0] for piece in pieces]) * (-1 if isinstance(node, sp.Min) else 1)
        if np.count_nonzero(heights == heights.max()) > 1:
            raise NotSmooth(node)
        return sp.Integer(np.sign(heights[0])) if isinstance(node, sp.sign) else pieces[heights.argmax()]
