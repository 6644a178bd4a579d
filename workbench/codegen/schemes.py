"""One trial step of each integration scheme, as a CasADi graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from workbench.codegen.kernel import SHARED

# For each operation with a kink or a jump, the g whose sign tells its two sides apart.
SURFACES: dict[int, Callable[..., ca.SX]] = {
    **dict.fromkeys([ca.OP_LT, ca.OP_FMIN, ca.OP_FMAX], lambda a, b: b - a),
    ca.OP_LE: lambda a, b: a - b,
    ca.OP_ATAN2: lambda y, x: y,
    ca.OP_FABS: lambda a: a,
    ca.OP_SIGN: lambda a: a,
}
_THIRD_ORDER_SHARE = 0.01  # of Hairer's blend of the two error estimates
_PATH_STAGES = (4, 8)  # at 0.28 and 0.65 of the step: well apart, and at no simple fraction that could alias
_SUBSTEPS = np.arange(2, 9)  # of each row of the extrapolation
_PATH_SUBSTEPS = (2, 5)  # of the row of seven, which are about where `_PATH_STAGES` are


@dataclass(frozen=True)
class System:
    """x' = rate(t, x, held, shared), or the next x. The first `checked` states are controlled for error and escape.

    The others are running integrals, on which nothing depends.
    """

    t: ca.SX
    x: ca.SX
    held: ca.SX
    shared: ca.SX
    rate: ca.SX
    checked: int

    def subroutine(self, inputs: list[ca.SX], output: ca.SX) -> Callable[..., ca.SX]:
        """A function of `inputs` and the held and shared values, compiled once however often it is called."""
        names = [*(f"in{k}" for k in range(len(inputs))), "held", SHARED]
        arguments = [*inputs, self.held, self.shared]
        function = ca.Function("part", arguments, [ca.densify(output)], names, ["out"], {"never_inline": True})
        return lambda *values: function(*values, self.held, self.shared)

    @cached_property
    def surfaces(self) -> list[ca.SX]:
        """Each g(t, x) at whose zeros the rate has a kink or a jump."""
        function = ca.Function("rate", [self.t, self.x, self.held, self.shared], [self.rate], {"cse": True})
        found = []
        for k, node in enumerate(function.instructions_sx().elements()):
            if surface := SURFACES.get(function.instruction_id(k)):
                found.append(surface(*(node.dep(j) for j in range(node.n_dep()))))
        return [g for g in found if ca.depends_on(g, ca.vertcat(self.t, self.x))]

    def branch(self) -> ca.SX:
        """A number that tells apart the smooth pieces of the rate. No two sums of its weights are equal."""
        return sum(((g > 0) * float(np.sqrt(k + np.pi)) for k, g in enumerate(self.surfaces)), ca.SX(0))

    def size(self, vector: ca.SX) -> ca.SX:
        """The squared length of the checked part."""
        return ca.sumsqr(vector[: self.checked])


@dataclass(frozen=True)
class Trial:
    """The state after a step of length h, and its squared error, which shrinks about as h to the 16th.

    `path` has (share of the step, state) at some points on the way, less accurately.
    """

    state: ca.SX
    error: ca.SX
    path: tuple[tuple[float, ca.SX], ...] = ()


Scheme = Callable[[System, ca.SX], Trial]


def explicit(system: System, h: ca.SX) -> Trial:
    """Dormand and Prince's Runge-Kutta method of order 8, with its blend of two error estimates.

    The blend assumes smoothness, so a step across a kink is held to both estimates in full.
    """
    from scipy.integrate import DOP853 as table

    branch = system.branch()
    rate = system.subroutine([system.t, system.x], ca.vertcat(system.rate, branch))
    stages: list[ca.SX] = []
    slopes: list[ca.SX] = []
    branches: list[ca.SX] = []

    def blend(weights: np.ndarray) -> ca.SX:
        return sum((float(w) * slope for w, slope in zip(weights, slopes) if w), ca.SX.zeros(system.x.shape))

    integrals = ca.SX.zeros(system.x.numel() - system.checked)
    for row, node in zip(table.A, table.C):
        stages.append(ca.vertcat((system.x + h * blend(row))[: system.checked], integrals))
        found = rate(system.t + float(node) * h, stages[-1])
        slopes.append(found[:-1])
        branches.append(found[-1])
    fifth = system.size(blend(table.E5))
    third = system.size(blend(table.E3))
    error = fifth * (fifth / (fifth + _THIRD_ORDER_SHARE * third + np.finfo(float).tiny))
    if not branch.is_zero():
        error = ca.if_else(ca.sumsqr(ca.vertcat(*branches) - branches[0]) > 0, fifth + third, error)
    path = tuple((float(table.C[k]), stages[k]) for k in _PATH_STAGES)
    return Trial(system.x + h * blend(table.B), h**2 * error, path)


def implicit(system: System, h: ca.SX) -> Trial:
    """For stiff systems: the linearly implicit Euler method, extrapolated to order 7."""
    from scipy.interpolate import BarycentricInterpolator

    count = system.x.numel()
    jacobian = system.subroutine([system.t, system.x], ca.jacobian(system.rate, ca.vertcat(system.x, system.t)))
    slopes = ca.SX.sym("slopes", count, count + 1)  # time counts as one more state, which adds the last column
    step = ca.SX.sym("step")
    push = ca.SX.sym("push", count)
    inverse = ca.solve(ca.SX.eye(count) - step * slopes[:, :count], ca.SX.eye(count))
    factor = system.subroutine([slopes, step], step * ca.horzcat(inverse, step * inverse @ slopes[:, count]))
    advance = system.subroutine([slopes, push], slopes @ ca.vertcat(push, 1))
    rate = system.subroutine([system.t, system.x], system.rate)
    local = jacobian(system.t, system.x)
    rows = []
    for parts in map(int, _SUBSTEPS):
        matrix = factor(local, h / parts)
        moves = [ca.SX.zeros(count)]
        for k in range(parts):
            moves.append(moves[-1] + advance(matrix, rate(system.t + h * (k / parts), system.x + moves[-1])))
        rows.append(moves)

    def limit(first: int) -> ca.SX:
        """The polynomial through the rows' results as a function of the substep, at a substep of zero."""
        used = _SUBSTEPS[first:]
        weights = BarycentricInterpolator(1 / used, np.eye(len(used)), rng=0)(0)
        return sum(float(weight) * moves[-1] for weight, moves in zip(weights, rows[first:]))

    move = limit(0)
    moves = rows[-2]
    shares = {k: k / float(_SUBSTEPS[-2]) for k in _PATH_SUBSTEPS}
    path = tuple((share, system.x + moves[k] + share * (move - moves[-1])) for k, share in shares.items())
    return Trial(system.x + move, system.size(move - limit(1)), path)


def iterate(system: System, h: ca.SX) -> Trial:
    """One step of a discrete system."""
    return Trial(system.rate, ca.SX(0))
