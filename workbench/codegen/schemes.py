"""One trial step of each integration scheme, as a CasADi graph."""

from collections.abc import Callable
from dataclasses import dataclass

import casadi as ca
import numpy as np

from workbench.codegen.kernel import SHARED

_SIDES: dict[int, Callable[[ca.SX], ca.SX]] = {
    **dict.fromkeys([ca.OP_LT, ca.OP_LE], lambda node: node),
    **dict.fromkeys([ca.OP_FMIN, ca.OP_FMAX], lambda node: node.dep(0) < node.dep(1)),
    **dict.fromkeys([ca.OP_FABS, ca.OP_SIGN, ca.OP_ATAN2], lambda node: node.dep(0) < 0),
}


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

    def branch(self) -> ca.SX:
        """A number that tells apart the smooth pieces of the rate, on either side of its kinks and jumps."""
        function = ca.Function("rate", [self.t, self.x, self.held, self.shared], [self.rate])
        nodes = enumerate(function.instructions_sx().elements())
        sides = [side(node) for k, node in nodes if (side := _SIDES.get(function.instruction_id(k)))]
        return sum((side * float(np.sqrt(k + np.pi)) for k, side in enumerate(sides)), ca.SX(0))

    def size(self, vector: ca.SX) -> ca.SX:
        """The squared length of the checked part."""
        return ca.sumsqr(vector[: self.checked])


@dataclass(frozen=True)
class Trial:
    """The state after a step of length h, and its squared error, which shrinks about as h to the 16th."""

    state: ca.SX
    error: ca.SX


Scheme = Callable[[System, ca.SX], Trial]


def explicit(system: System, h: ca.SX) -> Trial:
    """Dormand and Prince's Runge-Kutta method of order 8, with its blend of two error estimates.

    The blend assumes smoothness, so a step across a kink is held to both estimates in full.
    """
    from scipy.integrate import DOP853 as table

    branch = system.branch()
    rate = system.subroutine([system.t, system.x], ca.vertcat(system.rate, branch))
    slopes: list[ca.SX] = []
    branches: list[ca.SX] = []

    def blend(weights: np.ndarray) -> ca.SX:
        return sum((float(w) * slope for w, slope in zip(weights, slopes) if w), ca.SX.zeros(system.x.shape))

    integrals = ca.SX.zeros(system.x.numel() - system.checked)
    for row, node in zip(table.A, table.C):
        stage = (system.x + h * blend(row))[: system.checked]
        found = rate(system.t + float(node) * h, ca.vertcat(stage, integrals))
        slopes.append(found[:-1])
        branches.append(found[-1])
    fifth, third = system.size(blend(table.E5)), system.size(blend(table.E3))
    error = fifth * (fifth / (fifth + 0.01 * third + 1e-300))
    if not branch.is_zero():
        error = ca.if_else(ca.sumsqr(ca.vertcat(*branches) - branches[0]) > 0, fifth + third, error)
    return Trial(system.x + h * blend(table.B), h**2 * error)


def implicit(system: System, h: ca.SX) -> Trial:
    """For stiff systems: the linearly implicit Euler method, extrapolated to order 7."""
    count = system.x.numel()
    jacobian = system.subroutine([system.t, system.x], ca.jacobian(system.rate, ca.vertcat(system.x, system.t)))
    slopes, step, substeps = ca.SX.sym("slopes", count, count + 1), ca.SX.sym("step"), np.arange(2, 9)
    # Time counts as one more state, which adds the last column.
    inverse = ca.solve(ca.SX.eye(count) - step * slopes[:, :count], ca.SX.eye(count))
    factor = system.subroutine([slopes, step], step * ca.horzcat(inverse, step * inverse @ slopes[:, count]))
    rate = system.subroutine([system.t, system.x], system.rate)
    local, table = jacobian(system.t, system.x), []
    push = ca.SX.sym("push", count)
    advance = system.subroutine([slopes, push], slopes @ ca.vertcat(push, 1))
    for parts in map(int, substeps):
        matrix, move = factor(local, h / parts), ca.SX.zeros(count)
        for k in range(parts):
            move += advance(matrix, rate(system.t + h * (k / parts), system.x + move))
        table.append(move)

    def limit(first: int) -> ca.SX:
        used = substeps[first:]
        weights = [np.prod([a / (a - b) for b in used if b != a]) for a in used]
        return sum(float(weight) * move for weight, move in zip(weights, table[first:]))

    return Trial(system.x + limit(0), system.size(limit(0) - limit(1)))


def iterate(system: System, h: ca.SX) -> Trial:
    """One step of a discrete system."""
    return Trial(system.rate, ca.SX(0))
