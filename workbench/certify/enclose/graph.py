"""Exact expressions as a graph whose leaves are whole polynomials, which enclose far better than their terms do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy as sp
from sympy.polys.rings import PolyElement, PolyRing

# A polynomial leaf is a dense table, so a product is multiplied out only while that table stays small.
MAX_MONOMIALS = 3200  # when one factor is a single term, which is how a learned function is spelled
MAX_DEGREE = 40  # above which recentring loses more to rounding than merging gains
_MAX_MERGED = 500  # monomials of any other product
_MAX_PAIRS = 1500  # of terms to multiply, each in rational arithmetic


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation. Its `kind` says what the arguments and the payload mean:

    polynomial: the payload, with rational coefficients. constant: the payload, an exact sympy number.
    interval: an unknown constant between the two doubles of the payload.
    sum, product, maximum: of the arguments. function: the payload, an `Elementary`, of the argument.
    choose: the second argument where the first is positive, and the third where it is negative.
    compose: the payload, a polynomial, of the arguments.
    resting: the argument, known to be zero at the equilibrium.
    flat: the first argument, known to be zero there with its slope. The second is z . grad of the first.
    operation: a list of results, from calling the payload on the cells and the arguments.
    entry: the result of an operation that the payload numbers.
    argument: the value, numbered by the payload, that a program is given when an operation runs it.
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


def _value_arguments(node: Node) -> Sequence[Node]:
    """The arguments that make up a node's value."""
    return node.arguments[:1] if node.kind == "flat" else node.arguments


def may_jump(functions: Sequence[Node], variables: Sequence[Node] = ()) -> bool:
    """Whether any of them holds a sign or a Piecewise, and so may be discontinuous. `variables` are not looked into."""
    nodes = walk(functions, lambda node: () if node in variables else _value_arguments(node))
    return any(node.kind == "choose" for node in nodes)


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
        self.states = states
        self.variables = states + parameters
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

    def between(self, low: float, high: float) -> Node:
        """A constant of which only bounds are known."""
        return Node("interval", payload=(float(low), float(high)))

    def arguments(self, count: int) -> list[Node]:
        """Placeholders for the values that a program is given."""
        return [Node("argument", payload=k) for k in range(count)]

    def apply(self, operation: Any, arguments: Sequence[Node], results: int) -> list[Node]:
        """The results of an operation that works on values directly, and has a `cost` like a program's."""
        call = Node("operation", tuple(arguments), operation)
        return [Node("entry", (call,), k) for k in range(results)]

    def degree(self, root: Node) -> float:
        """A bound on the degree in the states, or infinity if the function is not plainly a polynomial in them."""
        degrees: dict[Node, float] = {}
        for node in walk([root], _value_arguments):
            inner = [degrees[argument] for argument in _value_arguments(node)]
            if node.kind == "polynomial":
                degrees[node] = max((sum(powers[: self.states]) for powers in node.payload), default=0)
            elif node.kind == "product":
                degrees[node] = sum(inner)
            elif node.kind in ("sum", "resting", "flat"):
                degrees[node] = max(inner)
            else:
                degrees[node] = math.inf if any(inner) else 0
        return degrees[root]

    def width(self, polynomial: PolyElement) -> int:
        """How many of the variables a dense table of this polynomial must span."""
        uncertain = self.variables > self.states and any(any(powers[self.states :]) for powers in polynomial)
        return self.variables if uncertain else self.states

    def sum(self, terms: Iterable[Node]) -> Node:
        merged = self.ring.zero.copy()
        others = []
        for term in terms:
            if term.kind == "polynomial":
                for powers, coefficient in term.payload.items():
                    merged[powers] = merged.get(powers, 0) + coefficient
            else:
                others.append(term)
        merged.strip_zero()
        if merged or not others:
            others += map(self.leaf, self._separated(merged))
        return others[0] if len(others) == 1 else Node("sum", tuple(others))

    def _separated(self, polynomial: PolyElement) -> list[PolyElement]:
        """Set apart the terms that hold parameters, if one table for all of them would be large."""
        width = self.width(polynomial)
        top = degree(polynomial)
        if width == self.states or math.comb(width + top, top) <= _MAX_MERGED:
            return [polynomial]
        certain = self.ring.from_dict({powers: c for powers, c in polynomial.items() if not any(powers[self.states :])})
        return [part for part in (certain, polynomial - certain) if part]

    def product(self, *factors: Node) -> Node:
        return reduce(self._times, sorted(factors, key=lambda factor: factor.kind not in ("polynomial", "interval")))

    def _times(self, a: Node, b: Node) -> Node:
        p = a.polynomial
        q = b.polynomial
        if p is not None and q is not None and (len(p) * len(q) <= _MAX_PAIRS or min(len(p), len(q)) == 1):
            total = degree(p) + degree(q)
            most = MAX_MONOMIALS if min(len(p), len(q)) == 1 else _MAX_MERGED
            if total <= MAX_DEGREE and math.comb(max(self.width(p), self.width(q)) + total, total) <= most:
                return self.leaf(p * q)
        if p is not None and (not p or p == 1):
            return b if p else a
        if q is not None and not q:
            return b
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
        return self.product(half, half, base) if exponent % 2 else self.product(half, half)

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
        leaves = [node for node in walk([root], _value_arguments) if node.kind == "polynomial"]
        gradient = []
        for variable in self.ring.gens[: self.states]:
            slopes = {leaf: self.leaf(leaf.payload.diff(variable)) for leaf in leaves}
            gradient += self.derivatives([root], slopes)
        return gradient

    def derivatives(self, roots: Sequence[Node], slopes: dict[Node, Node]) -> list[Node]:
        """The chain rule, from the nodes whose `slopes` are given. Other leaves are constant. `slopes` is filled in."""
        for node in walk(roots, lambda node: () if node in slopes else _value_arguments(node)):
            if node not in slopes:
                slopes[node] = self._slope(node, [slopes[argument] for argument in _value_arguments(node)])
        return [slopes[root] for root in roots]

    def _slope(self, node: Node, slopes: list[Node]) -> Node:
        match node.kind:
            case "function":
                return self.product(Node("function", node.arguments, node.payload.derivative()), *slopes)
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
            case "operation":
                raise NotImplementedError("An operation has no derivative.")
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
        # Multiplying out is cheap for a linear function of anything, and for a quadratic of polynomials.
        cheap_degree = 2 if all(state.kind == "polynomial" for state in states) else 1
        if not merge and degree(polynomial) > cheap_degree:
            return Node("compose", tuple(states), polynomial)
        terms = []
        for powers, coefficient in polynomial.items():
            factors = [state for state, count in zip(states, powers) for _ in range(count)]
            terms.append(self.product(self.leaf(self.ring.ground_new(coefficient)), *factors))
        return self.sum(terms)
