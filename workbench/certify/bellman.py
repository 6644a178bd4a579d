"""The two inequalities that bracket a policy's cost. Each holds for every factor from zero up to some largest one.

With r = S + v' R v, a policy along which V falls at least as fast as `a` r costs at most V / a.
Where min over v of (r + s V') is never negative, every control that reaches the equilibrium costs at least s V.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from workbench.certify.attraction import Unprovable
from workbench.certify.budget import Budget
from workbench.certify.enclose.graph import Node, degree
from workbench.certify.enclose.program import Program
from workbench.certify.landscape import Landscape
from workbench.certify.levels import Level, largest_level
from workbench.certify.loop import may_jump
from workbench.model import Problem
from workbench.model.expressions import decimal


class Bellman:
    """The terms of both inequalities, for a continuous plant. No level above `top` can be proved."""

    def __init__(self, problem: Problem, landscape: Landscape) -> None:
        self.problem, self.landscape, self.loop = problem, landscape, landscape.loop
        self.algebra = algebra = landscape.loop.algebra
        self.weight = sp.Matrix(problem.input_weight)
        state_cost = self.loop.read(problem.state_cost)
        self.state_cost = state_cost if may_jump([state_cost]) else algebra.flat(state_cost)
        self.cost = algebra.sum([self.state_cost, self.form(self.weight, self.loop.efforts)])
        self.change = self.loop.change(landscape.function, landscape.gradient)
        self.drift, costate = self._linear_change()
        self.pulls = [algebra.dot(costate, column) for column in self.loop.gains]
        self._upper = Program(landscape.frame, [self.change, self.cost])
        self._lower = Program(landscape.frame, [self.state_cost, self.drift, *self.pulls])
        self.top = np.inf

    def _linear_change(self) -> tuple[Node, Sequence[Node]]:
        """The lower function changes by at least the first result plus the second times g v."""
        return self.algebra.dot(self.landscape.gradient, self.loop.drift), self.landscape.gradient

    def claimed(self, factors: np.ndarray) -> float:
        """The level of the value function that each unit of proved level is good for."""
        return 1.0

    def mapped(self, matrix: sp.Matrix, vector: Sequence[Node]) -> list[Node]:
        return [self.algebra.sum(map(self.algebra.times, row, vector)) for row in matrix.tolist()]

    def form(self, matrix: sp.Matrix, vector: Sequence[Node]) -> Node:
        return self.algebra.dot(vector, self.mapped(matrix, vector))

    def conditions(self, a: float, s: float) -> list[Node]:
        """What must be negative for these factors."""
        algebra = self.algebra
        least = algebra.sum([self.state_cost, algebra.times(s, self.drift), self._least_input_term(sp.Rational(s))])
        return [algebra.sum([self.change, algebra.times(a, self.cost)]), algebra.times(-1, least)]

    def _least_input_term(self, s: sp.Rational) -> Node:
        """A lower bound on v' R v + s pulls . v within the limits, exact unless R couples limited inputs."""
        algebra, plant, inverse = self.algebra, self.problem.plant, self.weight.inv()
        free, penalties = self.mapped(-s * inverse / 2, self.pulls), []
        for k, (wanted, limits, rest) in enumerate(zip(free, plant.input_limits, plant.u_rest)):
            excess = algebra.zero
            for sign, limit in zip((-1, 1), limits):
                if limit.is_finite:
                    beyond = algebra.times(sign, algebra.difference(wanted, algebra.number(limit - rest)))
                    excess = Node("maximum", (excess, beyond))
            penalties.append(algebra.times(1 / inverse[k, k], algebra.product(excess, excess)))
        penalty = algebra.sum(penalties) if self.weight.is_diagonal() else algebra.maximum(penalties)
        return algebra.sum([algebra.times(s / 2, algebra.dot(self.pulls, free)), penalty])

    def factors(self, points: np.ndarray) -> list[np.ndarray]:
        """The largest a and s that each point allows, approximately."""
        change, cost = self._upper.at(points)
        return [-change / cost, self._largest_s(points)]

    def level(self, factors: np.ndarray, aim: float, budget: Budget) -> float:
        """The level, up to `aim`, on which the policy is proved to cost at most 1 / product(factors) of the best."""
        return _settled(self.landscape, self.conditions(*factors), aim, budget).level

    def _largest_s(self, points: np.ndarray) -> np.ndarray:
        state_cost, drift, *pulls = self._lower.at(points)
        unit, inverse, pull = self.problem.plant.unit, np.linalg.inv(self.problem.r), np.stack(pulls, -1)
        low, high = np.zeros_like(drift), np.full_like(drift, 4.0)
        for _ in range(22):
            s = (low + high) / 2
            free = -s[..., None] * (pull @ inverse) / 2
            penalties = (free - free.clip(unit.input_low, unit.input_high)) ** 2 / inverse.diagonal()
            penalty = penalties.sum(-1) if self.weight.is_diagonal() else penalties.max(-1)
            holds = state_cost + s * (drift + (pull * free).sum(-1) / 2) + penalty >= 0
            low, high = np.where(holds, s, low), np.where(holds, high, s)
        return low


class PaddedBellman(Bellman):
    """For a cost that is zero at some states, where V alone leaves the inequalities no margin.

    With W a quadratic Lyapunov function no larger than V, the upper function and the landscape are U = V + padding W,
    the lower one is L = V - padding W, and a third factor k has k U < L. Then {V <= k d} lies in {U <= d}.
    """

    def __init__(self, problem: Problem, plain: Landscape, padding: float) -> None:
        from scipy import linalg

        loop, algebra = plain.loop, plain.loop.algebra
        whiten = np.linalg.inv(plain.frame.matrix)
        slopes = whiten @ loop.jacobian(loop.rates) @ plain.frame.matrix
        if not (np.isfinite(slopes).all() and np.linalg.eigvals(slopes).real.max() < -1e-9 * abs(slopes).max()):
            raise Unprovable("The linearised loop is not exponentially stable, which this proof needs.")
        rates, axes = np.linalg.eigh(linalg.solve_continuous_lyapunov(slopes.T, -np.eye(len(slopes))))
        root = np.sqrt(padding * plain.curvature * abs(rates) / rates[-1])[:, None] * axes.T @ whiten
        self.algebra = algebra
        sides = self.mapped(sp.Matrix(root).applyfunc(decimal), algebra.coordinates)
        value, pad = plain.function, algebra.dot(sides, sides)
        self.lower = algebra.flat(algebra.difference(value, pad))
        super().__init__(problem, Landscape(loop, algebra.sum([value, pad])))
        self._heights = Program(self.landscape.frame, [self.landscape.function, self.lower])

    def _linear_change(self) -> tuple[Node, Sequence[Node]]:
        gradient = [self.algebra.resting(slope) for slope in self.algebra.gradient(self.lower)]
        return self.algebra.dot(gradient, self.loop.drift), gradient

    def claimed(self, factors: np.ndarray) -> float:
        return float(factors[2]) * (1 - 1e-12)

    def factors(self, points: np.ndarray) -> list[np.ndarray]:
        upper, lower = self._heights.at(points)
        return [*super().factors(points), lower / upper]

    def level(self, factors: np.ndarray, aim: float, budget: Budget) -> float:
        (a, s, k), algebra = factors, self.algebra
        below = algebra.difference(algebra.times(k, self.landscape.function), self.lower)
        return _settled(self.landscape, [*self.conditions(a, s), below], aim, budget).level


class DiscreteBellman(Bellman):
    """A discrete plant can jump out of a set and back, so its lower function must hold everywhere.

    That function is min(s L, c), where L is V's quadratic part and S >= c outside the set where the inequality is
    proved. As L is convex, it lies above its tangent at the next state of the best linear feedback. A third factor k
    has k V <= L.
    """

    def __init__(self, problem: Problem, landscape: Landscape) -> None:
        loop = landscape.loop
        hessian = loop.jacobian(landscape.gradient)
        self.matrix = sp.Matrix((hessian + hessian.T) / 4).applyfunc(decimal)
        super().__init__(problem, landscape)
        self.lower = self.form(self.matrix, self.algebra.coordinates)
        self.outside = self._least_cost_ratio()
        self._heights = Program(landscape.frame, [landscape.function, self.lower])
        inequality = self.conditions(1, 1)[1].polynomial
        if inequality is None or degree(inequality) > 2:
            self.top = 0.98 * landscape.curvature * landscape.room**2 * self.outside

    def _linear_change(self) -> tuple[Node, Sequence[Node]]:
        algebra, loop = self.algebra, self.loop
        linear, form = loop.plant.unit.linearisation, np.array(self.matrix, float)
        gain = np.linalg.solve(self.problem.r + linear.b.T @ form @ linear.b, linear.b.T @ form @ linear.a)
        feedback = self.mapped(sp.Matrix(-gain).applyfunc(decimal), algebra.coordinates)
        following = [algebra.sum([f, algebra.dot(row, feedback)]) for f, row in zip(loop.drift, zip(*loop.gains))]
        costate = self.mapped(2 * self.matrix, following)
        spent = algebra.sum([self.form(self.matrix, following), self.form(self.matrix, algebra.coordinates)])
        return algebra.difference(algebra.dot(costate, loop.drift), spent), costate

    def _least_cost_ratio(self) -> float:
        """A proved k with S >= k L at every state, in the domain or not."""
        cost = self.state_cost.polynomial
        if cost is not None and degree(cost) == 2 and self.matrix.is_positive_definite:
            exact = sp.hessian(cost.as_expr(), self.algebra.ring.symbols) / 2
            ratios = np.linalg.eigvals(np.linalg.solve(np.array(self.matrix, float), np.array(exact, float)))
            ratio = 0.999 * float(ratios.real.min())
            if ratio > 0 and (exact - sp.Rational(ratio) * self.matrix).is_positive_definite:
                return ratio
        raise Unprovable("In discrete time the bound needs a cost that is a positive definite quadratic in the states.")

    def factors(self, points: np.ndarray) -> list[np.ndarray]:
        """A claim about a point needs s to hold out to where S is as large as L is there."""
        height, lower = self._heights.at(points)
        change, cost = self._upper.at(points)
        return [-change / cost, self._largest_s(points / np.sqrt(self.outside)), lower / height]

    def level(self, factors: np.ndarray, aim: float, budget: Budget) -> float:
        (a, s, k), algebra, landscape = factors, self.algebra, self.landscape
        upper, lower = self.conditions(a, s)
        stretch = s * k / self.outside * (1 + 1e-12)
        wide = _settled(Landscape(self.loop, self.lower), [lower], aim * stretch, budget.part(budget.left / 2))
        everywhere = lower.polynomial is not None and degree(lower.polynomial) == 2 and wide.core.radius > 0
        if not everywhere and wide.level < aim * stretch:
            aim = wide.level / stretch
        below = algebra.difference(algebra.times(k, landscape.function), self.lower)
        return _settled(landscape, [upper, below], aim, budget).level if aim > 0 else 0.0


def _settled(landscape: Landscape, conditions: Sequence[Node], aim: float, budget: Budget) -> Level:
    return largest_level(landscape, conditions, budget, 1e-4, aim, thin=True)
