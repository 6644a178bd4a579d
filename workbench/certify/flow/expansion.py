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
import math
from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np
import scipy.sparse

from workbench.certify.flow.functions import Function, Parabola
from workbench.certify.flow.graph import NOISE, PRODUCT, Form, Graph
from workbench.certify.flow.sets import FLOOR, SLACK, row_sums
from workbench.codegen import Kernel

# A function is fitted as if each variable were uncertain by this much more, so that rounding cannot spoil its slope.
_LEAST_RANGE = 1e-5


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


class _Layer(NamedTuple):
    """Operations of one kind that do not read each other, and the forms that are their first and last arguments."""

    kind: Function | str
    operations: slice
    left: list[int]
    right: list[int]


class Expansion:
    """The two passes for some outputs. The `watched` forms are bounded along the way.

    Attributes:
        left, right: for each operation, which forms are its arguments.
        arguments: the same as a matrix that counts how often each operation reads each form.
        watched: which forms are the watched ones.
        work: the operations that both passes take for one set.
    """

    def __init__(self, graph: Graph, outputs: Sequence[Form], watched: Sequence[Form], shares: int) -> None:
        self.variables = len(graph.variables)
        self.outputs = len(outputs)
        self._shares = shares
        groups = _layers(graph, [*outputs, *watched])
        nodes = [node for group in groups for node in group]
        arguments = [graph.operations[node].arguments or (Form(),) for node in nodes]
        forms = dict.fromkeys(itertools.chain([Form()], *arguments, watched))
        row = {form: index for index, form in enumerate(forms)}
        self.left = np.array([row[pair[0]] for pair in arguments], int)
        self.right = np.array([row[pair[-1]] for pair in arguments], int)
        self.arguments = (self.left[:, None] == np.arange(len(forms))) + 1.0 * (
            self.right[:, None] == np.arange(len(forms))
        )
        self.watched = np.array([row[form] for form in watched], int)

        self._layers = []
        for group, end in zip(groups, itertools.accumulate(map(len, groups))):
            span = slice(end - len(group), end)
            kind = graph.operations[group[0]].kind
            self._layers.append(_Layer(kind, span, self.left[span].tolist(), self.right[span].tolist()))
        column = {node: index for index, node in enumerate([*range(1 + self.variables), *nodes])}
        self._forms = _matrix(list(forms), column)
        self.forms = len(forms)
        self._outputs = _matrix(outputs, column)
        # Each coefficient is one more rounding on some path from a variable to an output.
        self._slack = SLACK * (1 + (self._forms.nnz + self._outputs.nnz) / 2000)

        self._functions = (self._first_pass(), self._second_pass())
        self._first, self._second = (Kernel(function, exact=True, compiled=False) for function in self._functions)
        self.work = tuple(function.n_instructions() for function in self._functions)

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
        return Remainders(*self._second(linear.form_values, linear.fits, reach, rest, sizes))

    def generators(self, linear: Linearisation, radii: np.ndarray) -> np.ndarray:
        """Columns whose sums, with factors in [-1, 1], hold the unknown part of gains w.

        Errors that reach only one output are parallel, so they share a column.
        """
        columns = linear.gains * radii[:, None]
        return np.concatenate(
            [columns[..., self._mixed], row_sums(abs(columns) * self._alone)[..., None] * self._axes], 2
        )

    def _first_pass(self) -> ca.Function:
        count = self.variables
        point = ca.SX.sym("point", count)
        spread = ca.SX.sym("spread", count + self._shares + 1, count)
        ellipsoid, generators = ca.horzsplit(spread.T, [0, count, spread.size1()])
        own = ca.SX.sym("w", len(self.left))
        values = ca.vertcat(1, point)
        gradients = ca.vertcat(ca.SX(1, count), ca.SX.eye(count))
        blurs = ca.vertcat(0, _LEAST_RANGE * ca.SX.ones(count))  # estimates of what the gradients leave out
        responses = ca.SX(1 + count, 1)  # to w
        fits = []
        for layer in self._layers:
            left, right = (_columns(self._forms[rows], values.numel()) for rows in (layer.left, layer.right))
            zeros = ca.SX(len(layer.left), 1)
            curvature = own_blur = right_slope = zeros
            if layer.kind == NOISE:
                level = left_slope = zeros
                own_blur = zeros + 1
            elif layer.kind == PRODUCT:
                left_slope = right @ values
                right_slope = left @ values
                level = left_slope * right_slope
            else:
                assert isinstance(layer.kind, Function)
                gradient = left @ gradients
                radius = ca.sqrt(ca.fabs(ca.sum2((gradient @ ellipsoid) * gradient)))
                radius += ca.sum2(ca.fabs(gradient @ generators)) + ca.fabs(left) @ blurs
                radius += _LEAST_RANGE**1.5 * ca.fabs(left @ values) + FLOOR
                _, level, left_slope, curvature = layer.kind.fit(left @ values, radius)
                own_blur = ca.fabs(curvature) * radius**2 / 2
            chain = ca.diag(left_slope) @ left + ca.diag(right_slope) @ right
            direct = ca.diag(left_slope) @ (left @ gradients) + ca.diag(right_slope) @ (right @ gradients)
            values = ca.vertcat(values, level)
            gradients = ca.vertcat(gradients, direct)
            blurs = ca.vertcat(blurs, ca.fabs(chain) @ blurs + own_blur)
            moved = left_slope * (left @ responses) + right_slope * (right @ responses)
            responses = ca.vertcat(responses, moved + own[layer.operations])
            fits.append(ca.horzcat(level, left_slope, curvature))
        forms, outputs = (_columns(matrix, values.numel()) for matrix in (self._forms, self._outputs))
        gains = ca.jacobian(outputs @ responses, own)
        reaches = np.array(ca.DM(gains.sparsity(), 1).full(), bool).reshape(self.outputs, -1)
        self._mixed = np.flatnonzero(reaches.sum(0) > 1)
        self._alone = reaches & (reaches.sum(0) == 1)
        self._axes = np.eye(self.outputs)[:, self._alone.any(1)]
        self.columns = len(self._mixed) + self._axes.shape[1]
        results = [outputs @ values, outputs @ gradients, gains, forms @ values, forms @ gradients]
        return _function([point, ca.vec(spread)], [*results, ca.vertcat(ca.SX(0, 3), *fits)])

    def _second_pass(self) -> ca.Function:
        centres, reach, rest = (ca.SX.sym(name, self._forms.shape[0]) for name in ("centre", "reach", "rest"))
        fits = ca.SX.sym("fits", 3, len(self.left))
        sizes = ca.SX.sym("sizes", self.variables)
        # For each node, bounds on: what its gradient leaves out, its rounding, and all the terms that were summed.
        nodes = ca.horzcat(ca.SX(1 + self.variables, 2), ca.vertcat(1, sizes))
        parts = [ca.SX(0, 3)]
        for layer in self._layers:
            level, slope, curvature = ca.horzsplit(fits[:, layer.operations].T)
            sides = []
            for rows in (layer.left, layer.right):
                bounds = self._bounds(self._forms[rows], nodes)
                sides.append(_Argument(centres[rows], reach[rows], rest[rows] + bounds[:, 0] + bounds[:, 1], bounds))
            if layer.kind == NOISE:
                part, own, passed = _noise(len(layer.left))
            elif layer.kind == PRODUCT:
                part, own, passed = _product(*sides)
            else:
                assert isinstance(layer.kind, Function)
                part, own, passed = _applied(layer.kind, Parabola(sides[0].centre, level, slope, curvature), sides[0])
            nodes = ca.vertcat(nodes, passed + ca.horzcat(own, ca.SX(*own.shape), own + ca.fabs(level)))
            parts.append(part)
        outputs, forms = (self._bounds(matrix, nodes) for matrix in (self._outputs, self._forms))
        results = [outputs[:, 0] + outputs[:, 1], outputs[:, 1], forms[:, 0] + forms[:, 1]]
        return _function([centres, ca.vec(fits), reach, rest, sizes], [*ca.horzsplit(ca.vertcat(*parts)), *results])

    def _bounds(self, forms: scipy.sparse.csr_array, nodes: ca.SX) -> ca.SX:
        """The three bounds of some forms, from those of the nodes. Summing them is where rounding is charged."""
        bounds = ca.fabs(_columns(forms, nodes.size1())) @ nodes
        return ca.horzcat(bounds[:, 0], bounds[:, 1] + self._slack * bounds[:, 2] + FLOOR, bounds[:, 2])


class _Argument(NamedTuple):
    """centre + l +- rest, where |l| <= reach. `bounds` are its three bounds as a form."""

    centre: ca.SX
    reach: ca.SX
    rest: ca.SX
    bounds: ca.SX

    @property
    def radius(self) -> ca.SX:
        return self.reach + self.rest


_Bounded = tuple[ca.SX, ca.SX, ca.SX]  # (curvature, offset, radius) of w, a bound on |w|, and the arguments' bounds


def _noise(count: int) -> _Bounded:
    ones = ca.SX.ones(count)
    return ca.horzcat(ca.SX(count, 2), ones), ones, ca.SX(count, 3)


def _product(left: _Argument, right: _Argument) -> _Bounded:
    """w = (l_left + rest)(l_right + rest)."""
    ones = ca.SX.ones(left.centre.numel())
    radius = left.reach * right.rest + left.rest * right.radius
    passed = ca.diag(ca.fabs(right.centre)) @ left.bounds + ca.diag(ca.fabs(left.centre)) @ right.bounds
    return ca.horzcat(ones, ca.SX(*ones.shape), radius), left.radius * right.radius, passed


def _applied(function: Function, parabola: Parabola, argument: _Argument) -> _Bounded:
    """w = curvature d^2 + misfit, with d = l + rest. Where the rest is large, d^2 is bounded whole."""
    low, high = function.misfit(parabola, argument.radius)
    misfit = (high - low) / 2 + SLACK * (ca.fabs(low) + ca.fabs(high))
    middle = (low + high) / 2 + FLOOR * argument.radius  # the last term carries a NaN, which comparisons would drop
    misfit += 2 * FLOOR * argument.radius
    curvature = parabola.curvature
    half_square = argument.radius**2 / 2
    keeps_square = 2 * argument.rest < argument.reach
    square_middle = ca.if_else(keeps_square, argument.rest**2 / 2, half_square)
    square_radius = square_middle + ca.if_else(keeps_square, 2 * argument.reach * argument.rest, 0)
    radius = misfit + ca.fabs(curvature) * square_radius
    part = ca.horzcat(curvature * keeps_square, middle + curvature * square_middle, radius)
    own = ca.fabs(middle + curvature * half_square) + ca.fabs(curvature) * half_square + misfit
    return part, own, ca.diag(ca.fabs(parabola.slope)) @ argument.bounds


def _layers(graph: Graph, roots: Sequence[Form]) -> list[list[int]]:
    """The operations that the roots need, in groups of one kind, each after the groups that it reads."""
    needed = {node for form in roots for node, _ in form.terms}
    for node, operation in reversed(graph.operations.items()):
        if node in needed:
            needed.update(read for form in operation.arguments for read, _ in form.terms)
    depths: dict[int, int] = {}
    groups: dict[tuple[int, Function | str], list[int]] = {}
    for node, (kind, arguments) in graph.operations.items():
        if node in needed:
            depths[node] = 1 + max((depths.get(read, 0) for form in arguments for read, _ in form.terms), default=0)
            groups.setdefault((depths[node], kind), []).append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _matrix(forms: Sequence[Form], column: dict[int, int]) -> scipy.sparse.csr_array:
    """The forms' coefficients as the nearest floats, a row for each."""
    entries = [(row, column[node], c) for row, form in enumerate(forms) for node, c in form.terms]
    numbers = [c.p / c.q if c.is_Rational else float(c.evalf(25)) if c.is_real else math.nan for *_, c in entries]
    places = np.array([entry[:2] for entry in entries], int).reshape(-1, 2)
    return scipy.sparse.csr_array((np.array(numbers, float), tuple(places.T)), (len(forms), len(column)))


def _columns(matrix: scipy.sparse.csr_array, count: int) -> ca.DM:
    return ca.DM(scipy.sparse.csc_matrix(matrix[:, :count]))


def _function(arguments: list[ca.SX], results: list[ca.SX]) -> ca.Function:
    """Matrices come out row by row."""
    return ca.Function(
        "expansion", arguments, [ca.vec(ca.densify(ca.SX(result).T)) for result in results], {"cse": True}
    )
