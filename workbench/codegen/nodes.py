"""The quantities whose Taylor coefficients in time `series` relates. y[k] is the k-th coefficient of y."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca

ZERO = ca.SX(0)


@dataclass(eq=False)
class Node:
    """`value` is y[0], and `term` is y[k]. `slope` is y[1] if y is a straight line in time, and zero if constant.

    `multiple` is (c, x) if y is c times the state x, plus a constant. Sums then read x, and y need not be stored.
    `divisor` is b if y is 1 / b. A product with y is then a quotient, which takes one sum and not two.
    """

    value: ca.SX
    term: ca.SX
    slope: ca.SX | None = None
    multiple: tuple[ca.SX, Node] | None = None
    divisor: Node | None = None

    @classmethod
    def constant(cls, value: ca.SX | float) -> Node:
        return cls(ca.SX(value), ZERO, ZERO)

    @property
    def is_constant(self) -> bool:
        return self.slope is ZERO


@dataclass(frozen=True)
class Wave:
    """y = f(a), where f'' = sign f and a is a straight line. The symbols `power` and `start` have the product y[k].

    `power` is sign^floor(k/2) slope^k / k!, and `start` is `starts[k mod 2]`, which are f(a[0]) and f'(a[0]).
    """

    power: ca.SX
    start: ca.SX
    sign: int
    slope: ca.SX
    starts: tuple[ca.SX, ca.SX]
