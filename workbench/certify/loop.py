"""A plant under a policy, as graphs over the unit states and the uncertain parameters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Algebra, Node, walk
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.reader import Reader
from workbench.model import Plant
from workbench.model.expressions import substitute


class Loop:
    """The policy comes from `Plant.adopt_policy`. With `ranged`, each parameter range becomes a variable on [-1, 1]."""

    def __init__(self, plant: Plant, policy: Sequence[sp.Expr], ranged: bool = True) -> None:
        plant.check_exact()
        self.plant, self.policy, unit = plant, tuple(policy), plant.unit
        self.ranges = plant.parameter_ranges if ranged else {}
        self.algebra = algebra = Algebra(len(plant.x), len(self.ranges))
        self._symbols = {p: algebra.number(value) for p, value in plant.parameters.items()}
        for (p, (low, high)), share in zip(self.ranges.items(), algebra.coordinates[algebra.states :]):
            self._symbols[p] = algebra.sum([algebra.number((low + high) / 2), algebra.times((high - low) / 2, share)])
        for x, z, rest, scale, node in zip(plant.x, unit.z, plant.x_rest, unit.scale, algebra.coordinates):
            self._symbols[z] = node
            self._symbols[x] = algebra.sum([algebra.number(rest), algebra.times(scale, node)])
        self._reader = Reader(algebra, self._symbols)

    def read(self, expression: sp.Expr) -> Node:
        """An inner expression of the states."""
        rational = all(rest.is_Rational for rest in self.plant.x_rest)
        return self._reader(expression if rational else self.plant.unit.to_unit(expression))

    @cached_property
    def efforts(self) -> list[Node]:
        """What each actuator applies, less its resting value."""
        return [self.algebra.resting(self.read(law - rest)) for law, rest in zip(self.policy, self.plant.u_rest)]

    @cached_property
    def rates(self) -> list[Node]:
        """z' under the policy, or the next z."""
        return self._rates(self.efforts)

    @cached_property
    def drift(self) -> list[Node]:
        """The rates when every input is at its resting value."""
        return self._rates([self.algebra.zero] * len(self.policy))

    @cached_property
    def gains(self) -> list[list[Node]]:
        """For each input, what one unit of it adds to the rates."""
        columns = self.plant.g.T.tolist()
        return [[self.read(g / sp.Rational(s)) for g, s in zip(column, self.plant.unit.scale)] for column in columns]

    def _rates(self, efforts: Sequence[Node]) -> list[Node]:
        reader = Reader(self.algebra, self._symbols | dict(zip(self.plant.unit.v, efforts)))
        rates = [reader(rate) for rate in self.plant.unit.rates]
        return rates if self.moving_parameters else list(map(self.algebra.resting, rates))

    @cached_property
    def moving_parameters(self) -> list[sp.Symbol]:
        """The uncertain parameters that the rates at the equilibrium are not shown to be free of."""
        if not self.ranges:
            return []
        plant, unit = self.plant, self.plant.unit
        fixed = {p: value for p, value in plant.parameters.items() if p not in self.ranges}
        left = [substitute(rate, fixed | dict.fromkeys(unit.z + unit.v, sp.S.Zero)) for rate in unit.rates]
        moving = set().union(*(sp.simplify(rate).free_symbols for rate in left if rate != 0))
        return [p for p in self.ranges if p in moving]

    def change(self, function: Node, gradient: Sequence[Node]) -> Node:
        """The rate of a function along the loop, or its change over one step."""
        algebra = self.algebra
        if self.plant.dt:
            return algebra.difference(algebra.substitute(function, self.rates), function)
        return algebra.dot(gradient, self.rates)

    def jacobian(self, functions: Sequence[Node]) -> np.ndarray:
        """Approximate slopes at the equilibrium, for the middle of the parameter ranges. At a kink they are means."""
        radius = np.full((self.algebra.variables, 1), 2.0**-30)
        models = Program(Frame(self.algebra), functions).over(Boxes(0 * radius, radius, 2))
        return np.array([model.coefficients[1 : self.algebra.states + 1, 0] for model in models]) * 2.0**30

    def parameters(self, shares: np.ndarray) -> dict[sp.Symbol, float]:
        """The values that the parameter variables stand for, under the user's own symbols."""
        rows = zip(self.ranges.items(), shares)
        return {self.plant.present(p): float((low + high + (high - low) * s) / 2) for (p, (low, high)), s in rows}


def may_jump(functions: Sequence[Node]) -> bool:
    """Whether any of them holds a sign or a Piecewise, and so may be discontinuous."""
    values = walk(functions, lambda node: node.arguments[:1] if node.kind == "flat" else node.arguments)
    return any(node.kind == "choose" for node in values)
