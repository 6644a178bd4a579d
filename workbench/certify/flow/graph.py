"""Exact expressions as affine forms of a few nonlinear operations.

Affine parts are merged exactly, so they cost the proof nothing. Each operation adds one error, in its own direction.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.certify.flow.elementary import NAMED, TAILS
from workbench.certify.flow.forms import ONE, ZERO, Form
from workbench.certify.flow.functions import Clip, Function, Impulse, Root, Step, Tail, exponent_of, power
from workbench.certify.flow.polynomials import Polynomial, Terms

PRODUCT = "product"
NOISE = "noise"
# From this many terms of third or higher degree, a polynomial is one operation, so that its terms can cancel.
_MANY_TERMS = 4


class Operation(NamedTuple):
    """A function of one form, the PRODUCT of two, a part of a polynomial, or NOISE: anything in [-1, 1], at any time.

    What is not linear in it is about a multiple of its first argument times its last.
    """

    kind: Function | Polynomial | str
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
        # Products that differ by a factor or in their order are one operation, so that their errors are one.
        scales = [form.terms[-1][1] for form in (left, right)]
        factors = sorted((left * (1 / scales[0]), right * (1 / scales[1])), key=lambda form: form.terms[-1][0])
        return self._shared(Operation(PRODUCT, tuple(factors))) * (scales[0] * scales[1])

    def apply(self, function: Function, argument: Form) -> Form:
        return self._shared(Operation(function, (argument,)))

    def power(self, base: Form, exponent: float, nonnegative: bool = False) -> Form:
        if exponent in (0, 1):
            return base if exponent else ONE
        is_root = nonnegative and exponent > 0 and not exponent.is_integer()
        return self.apply(Root(power(exponent)) if is_root else power(exponent), base)

    def polynomial(self, arguments: Sequence[Form], terms: Terms, mixable: Collection[Form] = ()) -> Form:
        """The `mixable` arguments are coordinates, which may be changed for mixtures of them."""
        if sum(sum(powers) > 2 for powers in terms) < _MANY_TERMS:
            monomials = (reduce(self.product, map(self.power, arguments, map(float, powers)), ONE) for powers in terms)
            return Form.sum(monomial * c for monomial, c in zip(monomials, terms.values()))
        used = np.flatnonzero(np.any(list(terms), axis=0)).tolist()
        read = tuple(arguments[axis] for axis in used)
        polynomial = Polynomial(read, {tuple(powers[axis] for axis in used): c for powers, c in terms.items()})
        polynomial = polynomial.decorrelated([axis for axis, form in enumerate(read) if form in mixable])
        read = polynomial.arguments
        return Form.sum(self._add(Operation(polynomial, (read[i], *read, read[j]))) for i, j in polynomial.pairs)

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
            slopes: Sequence[Form] = arguments[::-1]
            if isinstance(kind, Function):
                slopes = [self._slope(kind, arguments[0], Form.node(node))]
            elif isinstance(kind, Polynomial):
                # Its parts are only ever read as their sum, so the first can stand for all.
                is_first = node - 1 not in self.operations or self.operations[node - 1].kind is not kind
                arguments = kind.arguments if is_first else ()
                slopes = [self.polynomial(arguments, kind.derivative(axis)) for axis in range(len(arguments))]
            if arguments:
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
        if isinstance(function, Tail):
            if function.name == "cos":
                return self.apply(TAILS["sin"], x) * -1
            return self.apply(TAILS["cos"], x) + self.power(x, 4.0) * sp.Rational(1, 24)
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
