"""A graph expanded about a point, for many sets at once: its linear part, and what each operation adds to that.

    outputs = values + slopes (z - point) + gains w,   up to a bound on the rounding

w_k is how far operation k is from its own linear part. Given a polynomial l in the shares for each argument, and a
bound on the rest of that argument,

    w_k = curvature_k l_left l_right + offset_k +- radius_k.

The numbers chosen as values and slopes only propose: the bounds on w hold for whatever they are. The two passes are
CasADi functions, and between them numpy finds the arguments' ranges over the sets.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np
import scipy.sparse

from workbench.certify.flow.bundles import Bundles
from workbench.certify.flow.forms import ZERO, Form, nearest_float
from workbench.certify.flow.graph import Graph
from workbench.certify.flow.layers import Ranges, layer_of
from workbench.certify.flow.sets import FLOOR, SLACK
from workbench.codegen import Kernel

# A function is fitted as if each variable were uncertain by this much more, so that rounding cannot spoil its slope.
_LEAST_RANGE = 1e-5
_LEAST_SHARE = 1e-7  # of the argument itself, likewise
_SAMPLES = 3  # of the gains, to see which are parallel
_NEAR_REST = 1e-3  # where no input saturates, which would make its gains zero


class Linearisation(NamedTuple):
    """The first pass. The forms are the operations' arguments and the watched quantities."""

    values: np.ndarray
    slopes: np.ndarray
    gains: np.ndarray
    form_values: np.ndarray
    form_slopes: np.ndarray
    fits: np.ndarray


class Remainders(NamedTuple):
    """The second pass. `nonlinear` bounds |gains w| and `rounding` together, as `form_extras` does for forms."""

    curvatures: np.ndarray
    offsets: np.ndarray
    radii: np.ndarray
    nonlinear: np.ndarray
    rounding: np.ndarray
    form_extras: np.ndarray


class Expansion:
    """The two passes for some outputs. The `watched` forms are bounded along the way.

    Attributes:
        left, right: for each operation, which forms are its arguments.
        arguments: the same as a matrix that counts how often each operation reads each form.
        watched: which forms are the watched ones.
        bundles: joins the errors whose gains are parallel.
        work: the operations that both passes take for one set.
    """

    def __init__(self, graph: Graph, outputs: Sequence[Form], watched: Sequence[Form], shares: int) -> None:
        self.variables = len(graph.variables)
        self.outputs = len(outputs)
        self._shares = shares
        groups = _groups(graph, [*outputs, *watched])
        nodes = [node for group in groups for node in group]
        arguments = [graph.operations[node].arguments or (ZERO,) for node in nodes]
        forms = list(dict.fromkeys(itertools.chain([ZERO], *arguments, watched)))
        row = {form: index for index, form in enumerate(forms)}
        self.forms = len(forms)
        self.left = np.array([row[read[0]] for read in arguments], int)
        self.right = np.array([row[read[-1]] for read in arguments], int)
        self.arguments = sum(1.0 * (side[:, None] == np.arange(self.forms)) for side in (self.left, self.right))
        self.watched = np.array([row[form] for form in watched], int)

        self._layers = [layer_of([graph.operations[node] for node in group]) for group in groups]
        self._rows = [[row[form] for form in layer.arguments] for layer in self._layers]
        column = {node: index for index, node in enumerate([*range(1 + self.variables), *nodes])}
        self._forms = _matrix(forms, column)
        self._outputs = _matrix(outputs, column)
        first = self._first_pass()
        # No path from a variable to an output holds more roundings than the first pass has operations.
        self._slack = max(SLACK, first.n_instructions() * 2.0**-51)
        second = self._second_pass()
        self._first = Kernel(first, exact=True, compiled=False)
        self._second = Kernel(second, exact=True, compiled=False)
        self.work = (first.n_instructions(), second.n_instructions())
        near_rest = np.random.default_rng(0).normal(scale=_NEAR_REST, size=(_SAMPLES, self.variables))
        self.bundles = Bundles(
            self.linearise(near_rest, np.zeros((*near_rest.shape, self.variables + shares + 1))).gains
        )

    def linearise(self, points: np.ndarray, spreads: np.ndarray) -> Linearisation:
        """Fit each operation over its range, estimated from `spreads`: an ellipsoid's matrix beside generators."""
        lanes = len(points)
        values, slopes, gains, form_values, form_slopes, fits = self._first(points, spreads.reshape(lanes, -1))
        return Linearisation(
            values,
            slopes.reshape(lanes, self.outputs, self.variables),
            gains.reshape(lanes, self.outputs, len(self.left)),
            form_values,
            form_slopes.reshape(lanes, -1, self.variables),
            fits,
        )

    def remainders(self, linear: Linearisation, reach: np.ndarray, rest: np.ndarray, sizes: np.ndarray) -> Remainders:
        """Where each form's linear part is l +- `rest` with |l| <= `reach`, and `sizes` bounds |z| + |z - point|."""
        return Remainders(*self._second(linear.form_values, reach, rest, linear.fits, sizes))

    def _first_pass(self) -> ca.Function:
        count = self.variables
        point = ca.SX.sym("point", count)
        spread = ca.SX.sym("spread", count + self._shares + 1, count)
        ellipsoid, generators = ca.horzsplit(spread.T, [0, count, spread.size1()])
        own = ca.SX.sym("w", len(self.left))
        # For each node: its value, its gradient, a guess at what that leaves out, and its response to w.
        values = ca.vertcat(1, point)
        gradients = ca.vertcat(ca.SX(1, count), ca.SX.eye(count))
        blurs = ca.vertcat(0, _LEAST_RANGE * ca.SX.ones(count))
        responses = ca.SX(1 + count, 1)
        numbers = [ca.SX(0, 1)]
        for layer, rows in zip(self._layers, self._rows):
            read = _columns(self._forms[rows], values.numel())
            centres = read @ values
            gradient = read @ gradients
            blur = ca.fabs(read) @ blurs
            radii = ca.sqrt(ca.fabs(ca.sum2((gradient @ ellipsoid) * gradient))) + ca.sum2(
                ca.fabs(gradient @ generators)
            )
            fit = layer.fit(centres, radii + blur + _LEAST_SHARE * ca.fabs(centres) + FLOOR)
            first = values.numel() - 1 - count
            responses = ca.vertcat(responses, fit.slopes @ (read @ responses) + own[first : first + layer.count])
            values = ca.vertcat(values, fit.levels)
            gradients = ca.vertcat(gradients, fit.slopes @ gradient)
            blurs = ca.vertcat(blurs, ca.fabs(fit.slopes) @ blur + fit.blur)
            numbers.append(fit.numbers)
        self._ends = np.cumsum([part.numel() for part in numbers]).tolist()
        forms, outputs = (_columns(matrix, values.numel()) for matrix in (self._forms, self._outputs))
        gains = ca.jacobian(outputs @ responses, own)
        results = [outputs @ values, outputs @ gradients, gains, forms @ values, forms @ gradients]
        return _function([point, ca.vec(spread)], [*results, ca.vertcat(*numbers)])

    def _second_pass(self) -> ca.Function:
        given = Ranges(*(ca.SX.sym(name, self.forms) for name in Ranges._fields))
        numbers = ca.SX.sym("numbers", self._ends[-1])
        sizes = ca.SX.sym("sizes", self.variables)
        # For each node, bounds on: what its gradient leaves out, its rounding, and all the terms that were summed.
        nodes = ca.horzcat(ca.SX(1 + self.variables, 2), ca.vertcat(1, sizes))
        parts = [ca.SX(0, 3)]
        for layer, rows, span in zip(self._layers, self._rows, itertools.pairwise(self._ends)):
            read = self._bounds(self._forms[rows], nodes)
            centre, reach, rest = given.rows(rows)
            bound = layer.bound(Ranges(centre, reach, rest + read[:, 0] + read[:, 1]), numbers[slice(*span)])
            own = ca.horzcat(bound.size, ca.SX(layer.count, 1), bound.size + bound.summed)
            nodes = ca.vertcat(nodes, ca.fabs(bound.slopes) @ read + own)
            parts.append(ca.horzcat(bound.curvature, bound.offset, bound.radius))
        outputs, forms = (self._bounds(matrix, nodes) for matrix in (self._outputs, self._forms))
        results = [outputs[:, 0] + outputs[:, 1], outputs[:, 1], forms[:, 0] + forms[:, 1]]
        return _function([*given, numbers, sizes], [*ca.horzsplit(ca.vertcat(*parts)), *results])

    def _bounds(self, forms: scipy.sparse.csr_array, nodes: ca.SX) -> ca.SX:
        """The three bounds of some forms, from those of the nodes. Summing them is where rounding is charged."""
        bounds = ca.fabs(_columns(forms, nodes.size1())) @ nodes
        return ca.horzcat(bounds[:, 0], bounds[:, 1] + self._slack * bounds[:, 2] + FLOOR, bounds[:, 2])


def _groups(graph: Graph, roots: Sequence[Form]) -> list[list[int]]:
    """The operations that the roots need, in groups of one kind, each after the groups that it reads."""
    needed = {node for form in roots for node, _ in form.terms}
    for node, operation in reversed(graph.operations.items()):
        if node in needed:
            needed.update(read for form in operation.arguments for read, _ in form.terms)
    depths: dict[int, int] = {}
    groups: dict[tuple[int, object], list[int]] = {}
    for node, (kind, arguments) in graph.operations.items():
        if node in needed:
            depths[node] = 1 + max((depths.get(read, 0) for form in arguments for read, _ in form.terms), default=0)
            groups.setdefault((depths[node], kind), []).append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _matrix(forms: Sequence[Form], column: dict[int, int]) -> scipy.sparse.csr_array:
    """The forms' coefficients as the nearest floats, a row for each."""
    entries = [(row, column[node], c) for row, form in enumerate(forms) for node, c in form.terms]
    numbers = [nearest_float(coefficient) for *_, coefficient in entries]
    places = np.array([entry[:2] for entry in entries], int).reshape(-1, 2)
    return scipy.sparse.csr_array((np.array(numbers, float), tuple(places.T)), (len(forms), len(column)))


def _columns(matrix: scipy.sparse.csr_array, count: int) -> ca.DM:
    return ca.DM(scipy.sparse.csc_matrix(matrix[:, :count]))


def _function(arguments: list[ca.SX], results: list[ca.SX]) -> ca.Function:
    """Matrices come out row by row."""
    return ca.Function(
        "expansion", arguments, [ca.vec(ca.densify(ca.SX(result).T)) for result in results], {"cse": True}
    )
