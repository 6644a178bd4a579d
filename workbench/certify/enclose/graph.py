"""Exact expressions as a graph whose leaves are whole polynomials, which enclose far better than their terms do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy as sp
from sympy.polys.rings import PolyElement, PolyRing

MAX_MONOMIALS = 3200
MAX_DEGREE = 40
_MAX_MERGED = 500
_MAX_PAIRS = 1500


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation. Its `kind` says what the arguments and the payload mean:

    polynomial: the payload, with rational coefficients. constant: the payload, an exact sympy number.
    sum, product, maximum: of the arguments. function: the payload, an `Elementary`, of the argument.
    choose: the second argument where the first is positive, and the third where it is negative.
    compose: the payload, a polynomial, of the arguments.
    resting: the argument, known to be zero at the equilibrium.
    flat: the first argument, known to be zero there with its slope. The second is z . grad of the first.
    """

    kind: str
    arguments: tuple[Node, ...] = ()
    payload: Any = None

    @property
    def polynomial(self) -> PolyElement | None:
        return self.payload if self.kind == "polynomial" else None


def degree(polynomial: PolyElement) -> int:
    return max(map(sum, polynomial), default=0)


def walk(roots: Iterable[Node], arguments: Callable[[Node], Sequence[Node]] = lambda n: n.arguments) -> list[Node]:
    """Every node below the roots, each after its arguments."""
    done: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        if waiting := [argument for argument in arguments(stack[-1]) if argument not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


def shared(roots: Sequence[Node]) -> list[Node]:
    """The same functions, with equal parts made one node."""
    unique: dict[tuple[Any, ...], Node] = {}
    done: dict[Node, Node] = {}
    for node in walk(roots):
        key = (node.kind, tuple(done[argument] for argument in node.arguments), node.payload)
        done[node] = unique.setdefault(key, Node(*key))
    return [done[root] for root in roots]


class Algebra:
    """Builds nodes over the unit states and then the uncertain parameters, merging polynomials while that is cheap."""

    def __init__(self, states: int, parameters: int = 0) -> None:
        self.states, self.variables = states, states + parameters
        self.ring = PolyRing(sp.symbols(f"z:{self.variables}"), sp.QQ)
        self.coordinates = [self.leaf(generator) for generator in self.ring.gens]
        self.zero = self.number(0)

    def leaf(self, polynomial: PolyElement) -> Node:
        return Node("polynomial", payload=polynomial)

    def number(self, value: Any) -> Node:
        """An exact sympy number, or the exact value of a Python one."""
        value = value if isinstance(value, sp.Basic) else sp.Rational(value)
        if value.is_Rational:
            return self.leaf(self.ring.ground_new(sp.QQ(value.p, value.q)))
        return Node("constant", payload=value)

    def width(self, polynomial: PolyElement) -> int:
        """How many of the variables a dense table of this polynomial must span."""
        uncertain = self.variables > self.states and any(any(powers[self.states :]) for powers in polynomial)
        return self.variables if uncertain else self.states

    def sum(self, terms: Iterable[Node]) -> Node:
        merged, others = self.ring.zero.copy(), []
        for term in terms:
            if term.kind == "polynomial":
                for powers, coefficient in term.payload.items():
                    merged[powers] = merged.get(powers, 0) + coefficient
            else:
                others.append(term)
        merged.strip_zero()
        others += [self.leaf(part) for part in self._separated(merged)] if merged or not others else []
        return others[0] if len(others) == 1 else Node("sum", tuple(others))

    def _separated(self, polynomial: PolyElement) -> list[PolyElement]:
        """Set apart the terms that hold parameters, if one table for all of them would be large."""
        width, top = self.width(polynomial), degree(polynomial)
        if width == self.states or math.comb(width + top, top) <= _MAX_MERGED:
            return [polynomial]
        certain = self.ring.from_dict({powers: c for powers, c in polynomial.items() if not any(powers[self.states :])})
        return [part for part in (certain, polynomial - certain) if part]

    def product(self, *factors: Node) -> Node:
        return reduce(self._times, sorted(factors, key=lambda factor: factor.kind != "polynomial"))

    def _times(self, a: Node, b: Node) -> Node:
        p, q = a.polynomial, b.polynomial
        if p is not None and q is not None and (len(p) * len(q) <= _MAX_PAIRS or min(len(p), len(q)) == 1):
            total, most = degree(p) + degree(q), MAX_MONOMIALS if min(len(p), len(q)) == 1 else _MAX_MERGED
            if total <= MAX_DEGREE and math.comb(max(self.width(p), self.width(q)) + total, total) <= most:
                return self.leaf(p * q)
        if p is not None and (not p or p == 1):
            return b if p else a
        return Node("product", (a, b))

    def times(self, factor: Any, node: Node) -> Node:
        return self.product(self.number(factor), node)

    def difference(self, a: Node, b: Node) -> Node:
        return self.sum([a, self.times(-1, b)])

    def dot(self, left: Sequence[Node], right: Sequence[Node]) -> Node:
        return self.sum(self.product(a, b) for a, b in zip(left, right, strict=True))

    def maximum(self, terms: Sequence[Node]) -> Node:
        return reduce(lambda a, b: Node("maximum", (a, b)), terms)

    def power(self, base: Node, exponent: int) -> Node:
        """A whole power from 1 up."""
        if exponent == 1:
            return base
        half = self.power(base, exponent // 2)
        return self.product(half, half, *[base] * (exponent % 2))

    def resting(self, node: Node) -> Node:
        """Record that a function is exactly zero at the equilibrium, for every parameter value."""
        return node if node.kind == "polynomial" else Node("resting", (node,))

    def flat(self, node: Node) -> Node:
        """Record that a continuous function and its gradient are exactly zero at the equilibrium."""
        if node.kind == "polynomial":
            return node
        return Node("flat", (node, self.radial([self.resting(slope) for slope in self.gradient(node)])))

    def radial(self, gradient: Sequence[Node]) -> Node:
        """z . gradient."""
        return self.dot(self.coordinates[: self.states], gradient)

    def gradient(self, root: Node) -> list[Node]:
        """The derivatives in the states, branch by branch."""
        nodes, result = walk([root], lambda n: n.arguments[:1] if n.kind == "flat" else n.arguments), []
        outer = {n: Node("function", n.arguments, n.payload.derivative()) for n in nodes if n.kind == "function"}
        for k in range(self.states):
            slopes: dict[Node, Node] = {}
            for node in nodes:
                inner = [slopes.get(argument, self.zero) for argument in node.arguments]
                slopes[node] = self.product(outer[node], *inner) if node in outer else self._slope(node, inner, k)
            result.append(slopes[root])
        return result

    def _slope(self, node: Node, slopes: list[Node], k: int) -> Node:
        match node.kind:
            case "polynomial":
                return self.leaf(node.payload.diff(self.ring.gens[k]))
            case "product":
                return self.dot(slopes, node.arguments[::-1])
            case "maximum":
                return Node("choose", (self.difference(*node.arguments), *slopes))
            case "choose":
                return Node("choose", (node.arguments[0], *slopes[1:]))
            case "compose":
                partials = (node.payload.diff(generator) for generator in self.ring.gens[: self.states])
                return self.dot([Node("compose", node.arguments, partial) for partial in partials], slopes)
            case "flat":
                return slopes[0]
        return self.sum(slopes)

    def substitute(self, root: Node, states: Sequence[Node], merge: bool = False) -> Node:
        """A function of the states, taken at other functions.

        They must be zero at the equilibrium, unless it is a polynomial that is multiplied out with `merge`.
        """
        done: dict[Node, Node] = {}
        for node in walk([root]):
            if node.kind == "polynomial":
                done[node] = self._compose(node.payload, states, merge)
            elif node.kind == "flat":
                done[node] = self.flat(done[node.arguments[0]])
            else:
                done[node] = Node(node.kind, tuple(done[argument] for argument in node.arguments), node.payload)
        return done[root]

    def _compose(self, polynomial: PolyElement, states: Sequence[Node], merge: bool) -> Node:
        if not merge and degree(polynomial) > 1 + all(state.kind == "polynomial" for state in states):
            return Node("compose", tuple(states), polynomial)
        terms = []
        for powers, coefficient in polynomial.items():
            factors = [state for state, count in zip(states, powers) for _ in range(count)]
            terms.append(self.product(self.leaf(self.ring.ground_new(coefficient)), *factors))
        return self.sum(terms)
