"""The running cost in the form that the cost bound needs, proved never to be negative."""

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.nonnegative import is_nonnegative
from workbench.certify.obstacles import Unprovable
from workbench.model import Problem
from workbench.model.expressions import gradient, substitute

_DEFINITE = 1e-12  # the ratio of eigenvalues below which a cost is taken to vanish along some direction


class RunningCost:
    """r = state_cost + couplings . v + v' weight v, in inner expressions of the states.

    Attributes:
        least: the minimum of r over all v.
        is_definite: whether that is positive definite at the equilibrium, to second order.
    """

    def __init__(self, problem: Problem, budget: Budget) -> None:
        plant = problem.plant
        self.input_cost = input_cost = problem.input_cost
        self.state_cost = problem.state_cost
        self.weight = sp.Matrix(input_cost.weight)
        couplings = sp.zeros(len(plant.u), 1) if input_cost.is_quadratic else self._couplings(problem)
        self.couplings = list(couplings)
        self.least = self.state_cost - sp.expand(couplings.dot(self.weight.inv() @ couplings) / 4)
        curvatures = np.linalg.eigvalsh(problem.q - input_cost.n @ np.linalg.solve(input_cost.r, input_cost.n.T))
        self.is_definite = bool(curvatures[0] > _DEFINITE * abs(curvatures).max())
        if not is_nonnegative(plant.unit.to_unit(self.least), budget):
            raise Unprovable(
                "The cost is not proved to be zero or more at every state, outside the domain too. A control that goes "
                "where it is negative could cost arbitrarily little. Write the cost as a sum of squares."
            )

    def _couplings(self, problem: Problem) -> sp.Matrix:
        plant = problem.plant
        expression = self.input_cost.expression
        if expression.is_polynomial(*plant.u):
            at_rest = dict(zip(plant.u, plant.u_rest))
            couplings = sp.Matrix([substitute(slope, at_rest) for slope in gradient(expression, plant.u)])
            v = sp.Matrix(plant.u) - sp.Matrix(plant.u_rest)
            if sp.expand(expression - couplings.dot(v) - v.dot(self.weight @ v)) == 0:
                return couplings
        raise Unprovable("The bound needs a cost that is quadratic in the inputs, with a constant weight R.")
