"""Run a graph in the prover's coordinates: approximately at points, or as Taylor models over cells."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from workbench.certify.enclose.cells import FLOOR, Cells
from workbench.certify.enclose.elementary import Elementary
from workbench.certify.enclose.graph import Algebra, Node, degree, shared, walk
from workbench.certify.enclose.interval import Interval
from workbench.certify.enclose.polynomials import Polynomials
from workbench.certify.enclose.taylor import Model
from workbench.numerics.monomials import Substitution, monomials

_POINTS = 1024  # evaluated at a time, so that the table of monomials stays in the cache
_FUSED_TERMS = 4  # a sum of at least this many multiples, as in a network's layer, is one matrix product


class Frame:
    """The coordinates y with z = matrix y. The matrix is taken as exact, and never mixes states with parameters."""

    def __init__(self, algebra: Algebra, matrix: np.ndarray | None = None) -> None:
        self.algebra = algebra
        self.matrix = np.eye(algebra.variables) if matrix is None else matrix
        widths = () if matrix is None else (algebra.states, algebra.variables)
        self._changes = {width: Substitution(self.matrix[:width, :width]) for width in widths}

    def table(self, leaves: Sequence[Node], width: int, top: int) -> Polynomials:
        """Polynomial leaves in the first `width` variables, up to the degree `top`."""
        return Polynomials([leaf.payload for leaf in leaves], monomials(width, top), self._changes.get(width))


class Program:
    """Some functions, ready to evaluate."""

    def __init__(self, frame: Frame, outputs: Sequence[Node]) -> None:
        self.frame = frame
        self.outputs = shared(outputs)

    @cached_property
    def _anywhere(self) -> "_Schedule":
        return _Schedule(self.frame, self.outputs, local=False)

    @cached_property
    def _near_rest(self) -> "_Schedule":
        flat = any(node.kind == "flat" for node in self._anywhere.steps)
        return _Schedule(self.frame, self.outputs, local=True) if flat else self._anywhere

    def at(self, points: np.ndarray) -> np.ndarray:
        """Approximate values of shape (outputs, ...) at points of shape (variables, ...)."""
        flat = points.reshape(len(points), -1)
        parts = [self._anywhere.run(_Points(flat[:, k : k + _POINTS])) for k in range(0, flat.shape[1], _POINTS)]
        return np.hstack(parts).reshape(-1, *points.shape[1:])

    def over(self, cells: Cells, arguments: Sequence[Model] = ()) -> list[Model]:
        """A Taylor model of each output, given those of any arguments."""
        return (self._near_rest if cells.local else self._anywhere).run(cells, arguments)

    def cost(self, order: int) -> tuple[float, float]:
        """Roughly how many array elements one box takes, and how many array operations one batch does.

        The factors count the numpy calls in a product, a sum and a table of `Model`.
        """
        schedule = self._anywhere
        variables = self.frame.algebra.variables
        size = math.comb(variables + order, order)
        pairs = math.comb(2 * variables + order, order)
        products = sum({"product": 1, "function": order}.get(node.kind, 0) for node in schedule.steps)
        products += size * len(schedule.composed)
        tables = [table for _, table in schedule.tables] + list(schedule.composed.values())
        leaves = sum((len(table.coefficients) + 1) * table.basis.size for table in tables)
        steps = sum(len(node.arguments) for node in schedule.steps) + 2 * products
        elements = 3 * products * pairs + 4 * steps * size + 5 * leaves
        operations = 15 * steps + 60 * len(tables)
        inner = [node.payload.cost(order) for node in schedule.steps if node.kind == "operation"]
        return elements + sum(cost[0] for cost in inner), operations + sum(cost[1] for cost in inner)


class _Layer:
    """An operation: several sums of constant multiples of the same values."""

    def __init__(self, rows: Sequence[Sequence[Node]]) -> None:
        weights = [list(map(_enclosure, row)) for row in rows]
        low = np.array([[weight.low for weight in row] for row in weights])
        high = np.array([[weight.high for weight in row] for row in weights])
        self._weights = Interval(low, high)

    def __call__(self, cells: Any, values: Sequence[Any]) -> Any:
        return cells.combine(self._weights, values)

    def cost(self, order: int) -> tuple[float, float]:
        """Nothing beyond what is counted for its arguments and results."""
        return 0, 0


def _fused(algebra: Algebra, outputs: Sequence[Node]) -> list[Node]:
    """The same functions, with the long sums of multiples of the same values gathered into layers."""
    nodes = walk(outputs)
    places = {node: k for k, node in enumerate(nodes)}
    layers: dict[tuple[Node, ...], dict[Node, list[Node]]] = defaultdict(dict)
    for node in nodes:
        multiples = [term.arguments for term in node.arguments if _is_multiple(term)] if node.kind == "sum" else []
        if len(multiples) >= _FUSED_TERMS:
            multiples.sort(key=lambda pair: places[pair[1]])
            layers[tuple(value for _, value in multiples)][node] = [weight for weight, _ in multiples]
    if not layers:
        return list(outputs)
    layer_of = {node: values for values, rows in layers.items() for node in rows}
    entries: dict[Node, Node] = {}
    done: dict[Node, Node] = {}
    for node in nodes:
        arguments = [done[argument] for argument in node.arguments]
        if node in layer_of:
            if node not in entries:
                rows = layers[layer_of[node]]
                values = [done[value] for value in layer_of[node]]
                entries.update(zip(rows, algebra.apply(_Layer(list(rows.values())), values, len(rows))))
            arguments = [entries[node], *(done[term] for term in node.arguments if not _is_multiple(term))]
        done[node] = Node(node.kind, tuple(arguments), node.payload)
    return [done[output] for output in outputs]


class _Schedule:
    """The operations in order, with the polynomial leaves gathered into tables.

    Near the equilibrium, which `local` asks for, a flat function is the integral of its radial slope.
    """

    def __init__(self, frame: Frame, outputs: list[Node], local: bool) -> None:
        algebra = frame.algebra
        self.outputs = _fused(algebra, outputs)
        self.local = local
        nodes = walk(self.outputs, self._needs)
        self.numbers = {node: _enclosure(node) for node in nodes if _is_number(node)}
        self.arguments = [node for node in nodes if node.kind == "argument"]
        self.steps = [node for node in nodes if node.arguments]
        groups = defaultdict(list)
        for node in nodes:
            if node.kind == "polynomial" and node not in self.numbers:
                groups[algebra.width(node.payload), degree(node.payload)].append(node)
        self.tables = [(leaves, frame.table(leaves, *key)) for key, leaves in groups.items()]
        self.composed = {
            node: Polynomials([node.payload], monomials(algebra.states, max(degree(node.payload), 1)))
            for node in self.steps
            if node.kind == "compose"
        }
        last_use = {argument: node for node in self.steps for argument in self._needs(node)}
        self._freed_by = defaultdict(list)
        for argument in last_use.keys() - set(self.outputs):
            self._freed_by[last_use[argument]].append(argument)

    def _needs(self, node: Node) -> Sequence[Node]:
        return [node.arguments[self.local]] if node.kind == "flat" else node.arguments

    def run(self, cells: Any, arguments: Sequence[Any] = ()) -> list[Any]:
        with np.errstate(all="ignore"):
            values = {node: cells.constant(number) for node, number in self.numbers.items()}
            values |= {node: cells.exact(0.0) for node in self.numbers if node.polynomial == 0}
            values |= {node: arguments[node.payload] for node in self.arguments}
            for leaves, table in self.tables:
                values.update(zip(leaves, cells.polynomials(table)))
            for node in self.steps:
                values[node] = self._step(cells, node, [values[argument] for argument in self._needs(node)])
                for argument in self._freed_by[node]:
                    del values[argument]
        return [values[node] for node in self.outputs]

    def _step(self, cells: Any, node: Node, arguments: list[Any]) -> Any:
        match node.kind:
            case "sum":
                return reduce(operator.add, arguments)
            case "product" if isinstance(cells, Cells) and node.arguments[0] in self.numbers:
                number = self.numbers[node.arguments[0]]
                return arguments[1].scaled(number.middle, number.radius + FLOOR)
            case "product":
                return arguments[0] * arguments[1]
            case "function":
                return cells.apply(node.payload, *arguments)
            case "compose":
                return cells.compose(self.composed[node], arguments)
            case "flat":
                return cells.integral(*arguments) if self.local else arguments[0]
            case "operation":
                return node.payload(cells, arguments)
            case "entry":
                return arguments[0][node.payload]
        return getattr(cells, node.kind)(*arguments)


def _is_number(node: Node) -> bool:
    return node.kind in ("constant", "interval") or (node.kind == "polynomial" and node.payload.is_ground)


def _is_multiple(node: Node) -> bool:
    return node.kind == "product" and _is_number(node.arguments[0])


def _enclosure(node: Node) -> Interval:
    if node.kind == "interval":
        return Interval(*np.array(node.payload))
    number = (node.payload if node.kind == "constant" else node.payload.as_expr()).evalf(30, maxn=300)
    value = float(number) if number.is_real else math.nan
    return Interval.outward(value, value)


class _Points:
    """The operations of `Cells` on plain numbers, with no claim about rounding."""

    local = False
    maximum = staticmethod(np.maximum)

    def __init__(self, points: np.ndarray) -> None:
        self.points = points

    def exact(self, value: np.ndarray | float) -> np.ndarray:
        return np.full(self.points.shape[1], value)

    def constant(self, value: Interval) -> np.ndarray:
        return self.exact(value.middle)

    def polynomials(self, table: Polynomials) -> np.ndarray:
        return table.at(self.points)

    def combine(self, weights: Interval, values: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(weights.middle @ np.array(values))

    def compose(self, table: Polynomials, arguments: list[np.ndarray]) -> np.ndarray:
        return np.asarray(table.at(np.array(arguments))[0])

    def apply(self, function: Elementary, argument: np.ndarray) -> np.ndarray:
        return function(argument)

    def choose(self, test: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.where(test > 0, above, below)

    def resting(self, value: np.ndarray) -> np.ndarray:
        return value
