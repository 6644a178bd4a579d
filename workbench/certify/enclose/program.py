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

_POINTS = 1024


class Frame:
    """The coordinates y with z = matrix y. The matrix is taken as exact, and never mixes states with parameters."""

    def __init__(self, algebra: Algebra, matrix: np.ndarray | None = None) -> None:
        self.algebra = algebra
        self.matrix = np.eye(algebra.variables) if matrix is None else matrix
        widths = () if matrix is None else (algebra.states, algebra.variables)
        self._changes = {width: Substitution(self.matrix[:width, :width]) for width in widths}

    def table(self, leaves: Sequence[Node], width: int, top: int) -> Polynomials:
        return Polynomials([leaf.payload for leaf in leaves], monomials(width, top), self._changes.get(width))


class Program:
    """Some functions, ready to evaluate."""

    def __init__(self, frame: Frame, outputs: Sequence[Node]) -> None:
        self.frame, self.outputs = frame, shared(outputs)

    @cached_property
    def _anywhere(self) -> "_Plan":
        return _Plan(self.frame, self.outputs, local=False)

    @cached_property
    def _near_rest(self) -> "_Plan":
        flat = any(node.kind == "flat" for node in self._anywhere.steps)
        return _Plan(self.frame, self.outputs, local=True) if flat else self._anywhere

    def at(self, points: np.ndarray) -> np.ndarray:
        """Approximate values of shape (outputs, ...) at points of shape (variables, ...)."""
        flat = points.reshape(len(points), -1)
        parts = [self._anywhere.run(_Points(flat[:, k : k + _POINTS])) for k in range(0, flat.shape[1], _POINTS)]
        return np.hstack(parts).reshape(-1, *points.shape[1:])

    def over(self, cells: Cells) -> list[Model]:
        """A Taylor model of each output."""
        return (self._near_rest if cells.local else self._anywhere).run(cells)

    def cost(self, order: int) -> tuple[float, float]:
        """Roughly how many array elements one box takes, and how many array operations one batch does."""
        plan, variables = self._anywhere, self.frame.algebra.variables
        size, pairs = math.comb(variables + order, order), math.comb(2 * variables + order, order)
        products = sum({"product": 1, "function": order}.get(node.kind, 0) for node in plan.steps)
        products += size * len(plan.composed)
        tables = [table for _, table in plan.tables] + list(plan.composed.values())
        leaves = sum((len(table.coefficients) + 1) * table.basis.size for table in tables)
        steps = sum(len(node.arguments) for node in plan.steps) + 2 * products
        return 3 * products * pairs + 4 * steps * size + 5 * leaves, 15 * steps + 60 * len(tables)


class _Plan:
    """The operations in order, with the polynomial leaves gathered into tables."""

    def __init__(self, frame: Frame, outputs: list[Node], local: bool) -> None:
        self.outputs, self.local = outputs, local
        nodes, algebra = walk(outputs, self._needs), frame.algebra
        self.numbers = {node: _enclosure(node) for node in nodes if _is_number(node)}
        self.steps = [node for node in nodes if node.arguments]
        groups = defaultdict(list)
        for node in nodes:
            if node.kind == "polynomial" and node not in self.numbers:
                top = degree(node.payload)
                groups[algebra.width(node.payload), top].append(node)
        self.tables = [(leaves, frame.table(leaves, *key)) for key, leaves in groups.items()]
        self.composed = {
            node: Polynomials([node.payload], monomials(algebra.states, max(degree(node.payload), 1)))
            for node in self.steps
            if node.kind == "compose"
        }
        self._last_use = {argument: node for node in self.steps for argument in self._needs(node)}

    def _needs(self, node: Node) -> Sequence[Node]:
        return [node.arguments[self.local]] if node.kind == "flat" else node.arguments

    def run(self, cells: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            values = {node: cells.constant(number) for node, number in self.numbers.items()}
            values |= {node: cells.exact(0.0) for node in self.numbers if node.polynomial == 0}
            for leaves, table in self.tables:
                values.update(zip(leaves, cells.polynomials(table)))
            for node in self.steps:
                values[node] = self._step(cells, node, [values[argument] for argument in self._needs(node)])
                for argument in set(self._needs(node)):
                    if self._last_use[argument] is node and argument not in self.outputs:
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
        return getattr(cells, node.kind)(*arguments)


def _is_number(node: Node) -> bool:
    return node.kind == "constant" or (node.kind == "polynomial" and node.payload.is_ground)


def _enclosure(node: Node) -> Interval:
    number = (node.payload if node.kind == "constant" else node.payload.as_expr()).evalf(30, maxn=300)
    value = float(number) if number.is_real else math.nan
    return Interval.outward(value, value)


class _Points:
    """The operations of `Cells` on plain numbers, with no claim about rounding."""

    maximum = staticmethod(np.maximum)

    def __init__(self, points: np.ndarray) -> None:
        self.points = points

    def exact(self, value: np.ndarray | float) -> np.ndarray:
        return np.full(self.points.shape[1], value)

    def constant(self, value: Interval) -> np.ndarray:
        return self.exact(value.middle)

    def polynomials(self, table: Polynomials) -> np.ndarray:
        return table.at(self.points)

    def compose(self, table: Polynomials, arguments: list[np.ndarray]) -> np.ndarray:
        return np.asarray(table.at(np.array(arguments))[0])

    def apply(self, function: Elementary, argument: np.ndarray) -> np.ndarray:
        return function(argument)

    def choose(self, test: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.where(test > 0, above, below)

    def resting(self, value: np.ndarray) -> np.ndarray:
        return value
