"""The recurrences that give a system's Taylor coefficients in time, order by order.

Write y[k] for the k-th coefficient of a node y of the graph, and <a, b> for the sum of a[j] b[k-j] over 0 < j < k.

    y = a b     y[k] = a[0] b[k] + a[k] b[0] + <a, b>
    y = a / b   y[k] = (a[k] - y[0] b[k] - <y, b>) / b[0]
    y = f(a)    y[k] = d[0] a[k] + <j a[j], d> / k,  where d = f'(a) is one more node

The sums need only lower orders, so they all run side by side in one loop, and what is left is linear. A sine or an
exponential of a straight line in time needs no sum: it is a `Wave`, if the line is the same in every run.

At a kink or a jump, the series is that of the branch in use at its start. It holds until one of the `surfaces` is zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import casadi as ca

from workbench.codegen.emit import instructions
from workbench.codegen.nodes import ZERO, Node, Wave
from workbench.codegen.schemes import System


class NotSmooth(Exception):
    """The system has an operation with no recurrence."""


_WAVE_SIGNS = {"sin": -1, "cos": -1, "exp": 1, "sinh": 1, "cosh": 1}


class Series:
    """The nodes of a system's rates, whose terms are written in symbols that stand for stored coefficients.

    Attributes:
        order, inverse, is_first: symbols for k, for 1/k, and for 1 at k = 1 and 0 after it.
        firsts: (symbol, y), where the symbol is y[0].
        sums: (symbol, a, b, weighted), where the symbol is <a, b>, or if weighted <j a[j], b>.
        waves: the functions of time alone that need no sum.
        surfaces: the nodes whose signs choose the branches.
        watched: arguments of functions with flat tails. From out there, a series cannot see the steep part coming.
    """

    def __init__(self, system: System) -> None:
        self.order = ca.SX.sym("order")
        self.inverse = ca.SX.sym("inverse")
        self.is_first = ca.SX.sym("is_first")
        self.firsts: list[tuple[ca.SX, Node]] = []
        self.sums: list[tuple[ca.SX, Node, Node, bool]] = []
        self.waves: list[Wave] = []
        self.watched: list[Node] = []
        self.surfaces: list[Node] = []
        self._held = system.held
        self._known: dict[tuple[object, Node], Node] = {}
        self.states = [Node(x, ca.SX.sym("term")) for x in system.x.elements()]
        for x in self.states:
            x.multiple = (ca.SX(1), x)
        self.rates = self._trace(system)
        self._drop_unused_sums()

    def _drop_unused_sums(self) -> None:
        """Such as that of an inverse which serves only in quotients."""
        unused = {hash(entry[0]): entry for entry in self.sums}
        nodes = [*self.rates, *self.surfaces, *self.watched]
        while nodes:
            symbols = ca.symvar(ca.vertcat(*(node.term for node in nodes)))
            used = [unused.pop(hash(symbol)) for symbol in symbols if hash(symbol) in unused]
            nodes = [node for _, a, b, _ in used for node in (a, b)]
        self.sums = [entry for entry in self.sums if hash(entry[0]) not in unused]

    def _trace(self, system: System) -> list[Node]:
        function = ca.Function(
            "rate", [system.t, system.x, system.held, system.shared], [ca.densify(system.rate)], {"cse": True}
        )
        fixed = [[Node.constant(entry) for entry in part.elements()] for part in (system.held, system.shared)]
        inputs = [[Node(system.t, self.is_first, ca.SX(1))], self.states, *fixed]
        slots: dict[int, Node] = {}
        rates: dict[int, Node] = {}
        for k, (code, reads, writes) in enumerate(instructions(function)):
            if code == ca.OP_OUTPUT:
                rates[writes[1]] = slots[reads[0]]
            elif code == ca.OP_INPUT:
                slots[writes[0]] = inputs[reads[0]][reads[1]]
            elif code == ca.OP_CONST:
                slots[writes[0]] = Node.constant(function.instruction_constant(k))
            elif code in _RULES:
                slots[writes[0]] = _RULES[code](self, *(slots[slot] for slot in reads))
            else:
                raise NotSmooth
        return [rates[k] for k in sorted(rates)]

    def add(self, a: Node, b: Node, sign: int = 1) -> Node:
        """a + sign b."""
        if a.is_constant and b.is_constant:
            return Node.constant(a.value + sign * b.value)
        slope = None if a.slope is None or b.slope is None else a.slope + sign * b.slope
        multiple = a.multiple if b.is_constant else _scaled(b, sign) if a.is_constant else None
        return Node(a.value + sign * b.value, a.term + sign * b.term, slope, multiple)

    def multiply(self, a: Node, b: Node) -> Node:
        """a b."""
        if b.is_constant:
            a, b = b, a
        if b.is_constant:
            return Node.constant(a.value * b.value)
        if a.is_constant:
            slope = None if b.slope is None else a.value * b.slope
            return Node(a.value * b.value, a.value * b.term, slope, _scaled(b, a.value))
        if a is b:
            return Node(a.value * a.value, self._sum(a, a) + 2 * self._first(a) * a.term)
        if a.divisor or b.divisor:
            return self._quotient(b, a) if a.divisor else self._quotient(a, b)
        return Node(a.value * b.value, self._sum(a, b) + self._first(a) * b.term + self._first(b) * a.term)

    def invert(self, a: Node) -> Node:
        """1/a."""
        if a.is_constant:
            return Node.constant(1 / a.value)
        y = Node(1 / a.value, ZERO, divisor=a)
        first = self._first(y)
        y.term = -first * (self._sum(y, a) + first * a.term)
        return y

    def _quotient(self, a: Node, inverse: Node) -> Node:
        assert inverse.divisor
        y = Node(a.value * inverse.value, ZERO)
        y.term = self._first(inverse) * (
            a.term - (self._sum(y, inverse.divisor) + self._first(y) * inverse.divisor.term)
        )
        return y

    def apply(self, name: str, a: Node) -> Node:
        """The function of this name, at a."""
        if a.is_constant:
            return Node.constant(getattr(ca, name)(a.value))
        if (name, a) in self._known:
            return self._known[name, a]
        y = self._known[name, a] = Node(getattr(ca, name)(a.value), ZERO)
        if name in ("exp", "tanh", "erf"):
            self.watched.append(a)
        if a.slope is not None and name in _WAVE_SIGNS and not ca.depends_on(a.slope, self._held):
            starts = (y.value, _slope_at(name, a.value))
            wave = Wave(ca.SX.sym("power"), ca.SX.sym("start"), _WAVE_SIGNS[name], a.slope, starts)
            self.waves.append(wave)
            y.term = wave.power * wave.start
            return y
        factor, derivative = _DERIVATIVES[name]
        scale, base = a.multiple or (1, a)
        # The derivative may be built from y, so y's term is written first, in symbols that are bound afterwards.
        lower = ca.SX.sym("lower")
        total = ca.SX.sym("sum")
        y.term = factor * scale * self.inverse * total + factor * (lower * a.term)
        d = derivative(self, a, y)
        self.firsts.append((lower, d))
        if not a.multiple:  # it must be stored anyway, so it is stored with its weights
            base = self._known.setdefault((None, a), Node(ZERO, self.order * a.term))
        self.sums.append((total, base, d, bool(a.multiple)))
        return y

    def decide(self, operation: Callable[..., ca.SX], *operands: Node, surface: Node | None = None) -> Node:
        """A truth value or a sign, which stays as it is until the `surface`, or one of the operands, changes sign."""
        value = operation(*(operand.value for operand in operands))
        if all(operand.is_constant for operand in operands):
            return Node.constant(value)
        if surface and surface not in self.surfaces:
            self.surfaces.append(surface)
        return Node(value, ZERO)

    def masked(self, condition: Node, a: Node) -> Node:
        """a where the condition holds, and otherwise zero, even if a has no value there."""
        value = ca.if_else(condition.value, a.value, 0)
        if a.is_constant:
            return Node.constant(value) if condition.is_constant else Node(value, ZERO)
        return Node(value, ca.if_else(condition.value if condition.is_constant else self._first(condition), a.term, 0))

    def choose(self, condition: Node, a: Node, b: Node) -> Node:
        """a where the condition holds, and otherwise b."""
        return self.add(self.masked(condition, a), self.masked(self.decide(ca.logic_not, condition), b))

    def compare(self, operation: Callable[..., ca.SX], a: Node, b: Node) -> Node:
        """a < b or the like."""
        return self.decide(operation, a, b, surface=self.add(a, b, -1))

    def _first(self, a: Node) -> ca.SX:
        self.firsts.append((ca.SX.sym("first"), a))
        return self.firsts[-1][0]

    def _sum(self, a: Node, b: Node) -> ca.SX:
        self.sums.append((ca.SX.sym("sum"), a, b, False))
        return self.sums[-1][0]


def _scaled(a: Node, factor: ca.SX | int) -> tuple[ca.SX, Node] | None:
    """The `multiple` of factor a."""
    return a.multiple and (factor * a.multiple[0], a.multiple[1])


def _slope_at(name: str, point: ca.SX) -> ca.SX:
    symbol = ca.SX.sym("point")
    return ca.substitute(ca.gradient(getattr(ca, name)(symbol), symbol), symbol, point)


def _square(s: Series, a: Node, offset: int, sign: int) -> Node:
    """offset + sign a^2."""
    return s.add(Node.constant(offset), s.multiply(a, a), sign)


def _over_root(offset: int, sign: int) -> Callable[[Series, Node, Node], Node]:
    return lambda s, a, y: s.invert(s.apply("sqrt", _square(s, a, offset, sign)))


def _power(s: Series, base: Node, exponent: Node) -> Node:
    return s.apply("exp", s.multiply(exponent, s.apply("log", base)))


def _is_least(a: ca.SX, b: ca.SX) -> ca.SX:
    """Whether fmin gives a, which it also does if b has no value."""
    return ca.fmin(a, b) == a


def _named(name: str) -> Callable[[Series, Node], Node]:
    return lambda s, a: s.apply(name, a)


# The derivative of y = f(a), as a constant factor and a node.
_DERIVATIVES: dict[str, tuple[float, Callable[[Series, Node, Node], Node]]] = {
    "sin": (1, lambda s, a, y: s.apply("cos", a)),
    "cos": (-1, lambda s, a, y: s.apply("sin", a)),
    "tan": (1, lambda s, a, y: _square(s, y, 1, 1)),
    "sinh": (1, lambda s, a, y: s.apply("cosh", a)),
    "cosh": (1, lambda s, a, y: s.apply("sinh", a)),
    "tanh": (1, lambda s, a, y: _square(s, y, 1, -1)),
    "exp": (1, lambda s, a, y: y),
    "log": (1, lambda s, a, y: s.invert(a)),
    "sqrt": (0.5, lambda s, a, y: s.invert(y)),
    "asin": (1, _over_root(1, -1)),
    "acos": (-1, _over_root(1, -1)),
    "atan": (1, lambda s, a, y: s.invert(_square(s, a, 1, 1))),
    "asinh": (1, _over_root(1, 1)),
    "acosh": (1, _over_root(-1, 1)),
    "atanh": (1, lambda s, a, y: s.invert(_square(s, a, 1, -1))),
    "erf": (2 / math.sqrt(math.pi), lambda s, a, y: s.apply("exp", _square(s, a, 0, -1))),
}
_RULES: dict[int, Callable[..., Node]] = {
    ca.OP_ADD: Series.add,
    ca.OP_SUB: lambda s, a, b: s.add(a, b, -1),
    ca.OP_NEG: lambda s, a: s.add(Node.constant(0), a, -1),
    ca.OP_TWICE: lambda s, a: s.add(a, a),
    ca.OP_MUL: Series.multiply,
    ca.OP_SQ: lambda s, a: s.multiply(a, a),
    ca.OP_INV: Series.invert,
    ca.OP_DIV: lambda s, a, b: s.multiply(a, s.invert(b)),
    ca.OP_POW: _power,
    ca.OP_CONSTPOW: _power,
    ca.OP_LT: lambda s, a, b: s.compare(ca.lt, a, b),
    ca.OP_LE: lambda s, a, b: s.compare(ca.le, a, b),
    ca.OP_NOT: lambda s, a: s.decide(ca.logic_not, a),
    ca.OP_AND: lambda s, a, b: s.decide(ca.logic_and, a, b),
    ca.OP_OR: lambda s, a, b: s.decide(ca.logic_or, a, b),
    ca.OP_SIGN: lambda s, a: s.decide(ca.sign, a, surface=a),
    ca.OP_IF_ELSE_ZERO: Series.masked,
    ca.OP_FABS: lambda s, a: s.choose(
        s.decide(lambda value: value < 0, a, surface=a), s.add(Node.constant(0), a, -1), a
    ),
    ca.OP_FMIN: lambda s, a, b: s.choose(s.compare(_is_least, a, b), a, b),
    ca.OP_FMAX: lambda s, a, b: s.choose(s.compare(lambda a, b: _is_least(-a, -b), a, b), a, b),
    **{getattr(ca, f"OP_{name.upper()}"): _named(name) for name in _DERIVATIVES},
}
