"""A problem cut into intervals and solved by IPOPT: Radau collocation, or one interval a step in discrete time."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from workbench.experiment.motion import motion_law
from workbench.interrupt import interruptible
from workbench.model import Problem

_NODES = 3  # Radau's method of order 5, which damps the fast modes of a stiff plant
_FLAT_COST = 1e-6  # of the value at a unit state: a state cost that is flatter at rest counts as this much
_IPOPT = {
    "print_level": 0,
    "sb": "yes",
    "tol": 1e-6,
    "mu_init": 1e-4,  # a small first barrier keeps the solver near its guess, and so in the guess's basin
    "max_iter": 120,  # a rough guess of a swing-up needs about half as many
    "bound_relax_factor": 0,  # a barrier cost is undefined past an input's limit
    "mumps_pivot_order": 0,  # the quickest ordering for a banded system
}
_OPTIONS = {"print_time": False, "show_eval_warnings": False, "calc_lam_p": False, "no_nlp_grad": True, "ipopt": _IPOPT}


@dataclass(frozen=True)
class Path:
    """States and inputs in unit coordinates, a row for each time, and their cost."""

    cost: float
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray

    def states_at(self, times: np.ndarray) -> np.ndarray:
        """Interpolated linearly, and constant past the end."""
        return np.stack([np.interp(times, self.times, column) for column in self.states.T], axis=-1)

    def inputs_at(self, times: np.ndarray) -> np.ndarray:
        """Likewise for the inputs."""
        return np.stack([np.interp(times, self.times, column) for column in self.inputs.T], axis=-1)


@dataclass(frozen=True)
class Solution:
    """What IPOPT returned. `states` and `inputs` have shape (intervals, nodes, size), and `cost` is its own estimate.

    An interval's nodes are at the shares `nodes` of its length, and the last is its end. A discrete plant has one node,
    whose input acts from the interval's beginning.
    """

    start: np.ndarray
    edges: np.ndarray
    nodes: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    cost: float
    solved: bool

    @property
    def edge_states(self) -> np.ndarray:
        """The state at each of the edges."""
        return np.vstack([self.start, self.states[:, -1]])


class Collocation:
    """Minimises the running cost up to a horizon, plus z' p z there, within the input limits, in unit coordinates."""

    def __init__(self, problem: Problem, p: np.ndarray) -> None:
        self._problem = problem
        self._p = p
        self._unit = problem.plant.unit
        self.motion = motion_law(problem.plant, extra=[self._unit.to_unit(problem.cost)])
        self.nodes = np.array([1.0] if problem.plant.dt else ca.collocation_points(_NODES, "radau"))
        # IPOPT gets inputs in units that cost about as much as a unit state, even where the state cost is flat at rest.
        state_weight = max(problem.q.max(), _FLAT_COST * p.max(), np.finfo(float).tiny)
        self._input_size = np.sqrt(state_weight / problem.input_cost.r.diagonal())
        self._solvers: dict[int, ca.Function] = {}

    def node_times(self, edges: np.ndarray) -> np.ndarray:
        """The times of the nodes, of shape (intervals, nodes)."""
        return np.asarray(edges[:-1, None] + np.diff(edges)[:, None] * self.nodes)

    @interruptible()
    def solve(self, start: np.ndarray, edges: np.ndarray, guess: Path, low: np.ndarray, high: np.ndarray) -> Solution:
        """The local optimum near a guess, with the states between `low` and `high` at every node."""
        times = self.node_times(edges)

        def unknowns(states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
            parts = states, inputs / self._input_size
            return np.dstack([np.broadcast_to(part, (*times.shape, part.shape[-1])) for part in parts]).ravel()

        solver = self._solver(len(times))
        found = solver(
            x0=unknowns(guess.states_at(times), guess.inputs_at(times - self._problem.plant.time.shortest)),
            p=np.concatenate([start, np.diff(edges), [guess.cost]]),
            lbx=unknowns(low, self._unit.input_low),
            ubx=unknowns(high, self._unit.input_high),
            lbg=0,
            ubg=0,
        )
        states, inputs = np.split(found["x"].full().reshape(*times.shape, -1), [len(start)], axis=2)
        cost = float(found["f"]) * guess.cost
        return Solution(start, edges, self.nodes, states, inputs * self._input_size, cost, solver.stats()["success"])

    @cached_property
    def _interval(self) -> ca.Function:
        """From an interval's first state, unknowns and length, to its defects and cost."""
        problem = self._problem
        n = len(self._unit.z)
        first = ca.SX.sym("first", n)
        length = ca.SX.sym("length")
        unknowns = ca.SX.sym("unknowns", n + len(self._unit.v), len(self.nodes))
        states = unknowns[:n, :]
        inputs = ca.diag(self._input_size) @ unknowns[n:, :]
        values = self.motion.function(ca.vertcat(first if problem.plant.dt else states, inputs), self.motion.weights)
        if problem.plant.dt:
            defects = values[:n] - states
            cost = values[n]
        else:
            slopes, _, weights = ca.collocation_coeff(list(self.nodes))
            defects = length * values[:n, :] - ca.horzcat(first, states) @ slopes
            cost = length * values[n, :] @ weights
        return ca.Function("interval", [first, ca.vec(unknowns), length], [ca.vec(defects), cost])

    def _solver(self, intervals: int) -> ca.Function:
        """Its objective is the cost as a multiple of the guess's, so that the tolerance is relative."""
        if intervals not in self._solvers:
            n = len(self._unit.z)
            width = self._interval.numel_in(1)
            start = ca.MX.sym("start", n)
            lengths = ca.MX.sym("lengths", intervals)
            usual_cost = ca.MX.sym("usual_cost")
            unknowns = ca.MX.sym("unknowns", width, intervals)
            last_node = width - n - len(self._unit.v)
            ends = unknowns[last_node : last_node + n, :]
            defects, costs = self._interval.map(intervals)(ca.horzcat(start, ends[:, :-1]), unknowns, lengths.T)
            program = {
                "x": ca.vec(unknowns),
                "p": ca.vertcat(start, lengths, usual_cost),
                "f": (ca.sum2(costs) + ca.bilin(self._p, ends[:, -1])) / usual_cost,
                "g": ca.vec(defects),
            }
            self._solvers[intervals] = ca.nlpsol("trajectory", "ipopt", program, _OPTIONS)
        return self._solvers[intervals]
