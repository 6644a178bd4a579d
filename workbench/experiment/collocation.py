"""A problem cut into intervals and solved by IPOPT: Radau collocation, or one interval a step in discrete time."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from workbench.experiment.motion import motion_law
from workbench.model import Problem

_QUIET = {
    "print_time": False,
    "show_eval_warnings": False,
    "calc_lam_p": False,
    "no_nlp_grad": True,
    "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-6, "mu_init": 1e-4, "max_iter": 60, "mumps_pivot_order": 0},
}


@dataclass(frozen=True)
class Plan:
    """A solution: `states` and `inputs` at each interval's nodes, and the cost that the solver believes it has."""

    states: np.ndarray
    inputs: np.ndarray
    cost: float


class Collocation:
    """Minimises the running cost up to a horizon, plus z' p z there, in unit coordinates.

    `nodes` are the shares of an interval at which the states and inputs are unknowns.
    """

    def __init__(self, problem: Problem, p: np.ndarray) -> None:
        self._problem, self._p, self._unit = problem, p, problem.plant.unit
        self.nodes = np.array([1.0] if problem.plant.dt else ca.collocation_points(3, "radau"))
        self._input_size = np.sqrt(max(problem.q.max(), 1e-6 * p.max(), 1e-300) / problem.r.diagonal())
        self._solvers: dict[int, ca.Function] = {}

    @cached_property
    def _interval(self) -> ca.Function:
        """From an interval's first state, unknowns and length, to its defects and cost."""
        problem, unit, n = self._problem, self._unit, len(self._unit.z)
        law = motion_law(problem.plant, extra=[unit.to_unit(problem.cost)])
        first, length = ca.SX.sym("first", n), ca.SX.sym("length")
        unknowns = ca.SX.sym("unknowns", n + len(unit.v), len(self.nodes))
        states, inputs = unknowns[:n, :], ca.diag(self._input_size) @ unknowns[n:, :]
        values = law.function(ca.vertcat(first if problem.plant.dt else states, inputs), law.weights)
        if problem.plant.dt:
            defects, cost = values[:n] - states, values[n]
        else:
            slopes, _, weights = ca.collocation_coeff(list(self.nodes))
            defects, cost = length * values[:n, :] - ca.horzcat(first, states) @ slopes, length * values[n, :] @ weights
        return ca.Function("interval", [first, ca.vec(unknowns), length], [ca.vec(defects), cost])

    def _solver(self, count: int) -> ca.Function:
        if count not in self._solvers:
            n, width = len(self._unit.z), self._interval.numel_in(1)
            start, lengths, size = ca.MX.sym("start", n), ca.MX.sym("lengths", count), ca.MX.sym("size")
            unknowns = ca.MX.sym("unknowns", width, count)
            ends = unknowns[width - n - len(self._unit.v) : width - len(self._unit.v), :]
            defects, costs = self._interval.map(count)(ca.horzcat(start, ends[:, :-1]), unknowns, lengths.T)
            total = (ca.sum2(costs) + ca.bilin(self._p, ends[:, -1])) / size
            program = {"x": ca.vec(unknowns), "p": ca.vertcat(start, lengths, size), "f": total, "g": ca.vec(defects)}
            self._solvers[count] = ca.nlpsol("trajectory", "ipopt", program, _QUIET)
        return self._solvers[count]

    def solve(self, start: np.ndarray, edges: np.ndarray, states: np.ndarray, inputs: np.ndarray, size: float) -> Plan:
        """Improve a guess of shape (intervals, nodes, ...), whose cost is about `size`. It may not converge."""
        n, guess = len(start), np.concatenate([states, inputs / self._input_size], axis=2)
        low, high = (
            np.broadcast_to(np.append(np.full(n, far), limit / self._input_size), guess.shape).ravel()
            for far, limit in ((-np.inf, self._unit.input_low), (np.inf, self._unit.input_high))
        )
        given = np.concatenate([start, np.diff(edges), [size]])
        found = self._solver(len(states))(x0=guess.ravel(), p=given, lbx=low, ubx=high, lbg=0, ubg=0)
        best = found["x"].full().reshape(guess.shape)
        return Plan(best[..., :n], best[..., n:] * self._input_size, float(found["f"]) * size)
