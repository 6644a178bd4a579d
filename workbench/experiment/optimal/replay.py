"""Run a plan on the rig, with feedback that holds the plant to it, and meter what it really costs."""

from functools import cached_property

import casadi as ca
import numpy as np
from scipy.interpolate import BarycentricInterpolator
from scipy.linalg import expm

from workbench.codegen import Law, Status
from workbench.experiment.motion import motion_law
from workbench.experiment.optimal.collocation import Path, Solution
from workbench.experiment.optimal.planner import Planner
from workbench.experiment.rig import Rig
from workbench.model import Problem
from workbench.symbolic.lqr import lqr

_HOLDS = 48  # held corrections in one interval: enough that holding adds under 1e-5 to the cost
_TOLERANCE = 1e-9
_AT_REST = 1e-6  # as a share of the start's distance
# A run is recorded at growing times, from within the fastest time constant until policies far slower than LQR have
# settled, and at as many even ones over LQR's own motion. The last two count LQR's slowest time constant.
_TIMES = 400
_FIRST_TIME = 0.05
_PATIENCE = 1000
_MAIN_MOTION = 10
_RUNAWAY = 100  # times as far as LQR's linear response gets


class Replay:
    """The planner gives the scales of time and distance. A cost is infinite unless its run settles."""

    def __init__(self, problem: Problem, rig: Rig, planner: Planner) -> None:
        self._escape = _RUNAWAY * planner.overshoot
        self._problem = problem
        self._rig = rig
        whole = np.geomspace(_FIRST_TIME * planner.fastest, _PATIENCE * planner.slowest, _TIMES)
        self._tail = rig.on_grid(np.union1d(whole, np.linspace(0, _MAIN_MOTION * planner.slowest, _TIMES)))

    def alone(self, policy: Law, start: np.ndarray) -> Path:
        """The policy's own run."""
        return self._run(policy, start, np.zeros(1), np.zeros((0, self._rig.inputs)), np.linalg.norm(start))

    def under_policy(self, policy: Law, plan: Solution) -> Path:
        """Follow the plan by u = policy(z) + u_plan - policy(z_plan), and then by the policy alone."""
        times, states, inputs = self._sampled(plan)
        pushes = (inputs - policy(states)).reshape(-1, self._rig.inputs)
        times = np.append(times[:, :-1], times[-1, -1])
        return self._run(policy, plan.start, times, pushes, np.linalg.norm(plan.start))

    def under_tracking(self, plan: Solution) -> Path:
        """Follow the plan by u = u_plan - K(t) (z - z_plan), and then by LQR. This holds where no fixed gain does."""
        state = plan.start
        pieces = []
        for gain, times, states, inputs in zip(self._tracking_gains(plan), *self._sampled(plan)):
            pushes = inputs + states @ gain.T
            law = Law(self._linear_form, gain.ravel("F"))
            flow = self._rig.run(
                law, state[None], times, pushes=np.vstack([pushes[:1], pushes])[None], tolerance=_TOLERANCE
            )
            visited = flow.states[0, :-1, :-1]
            pieces.append(Path(flow.final[0, -1], times[:-1], visited, self._rig.clip(law(visited) + pushes)))
            state = flow.final[0, :-1]
            if flow.status[0]:
                return Path(np.inf, times[:1], plan.start[None], inputs[:1])
        regulator = Law(self._linear_form, lqr(self._problem).k.ravel("F"))
        pieces.append(self._run(regulator, state, plan.edges[-1:], pushes[:0], np.linalg.norm(plan.start)))
        return Path(
            sum(piece.cost for piece in pieces),
            np.concatenate([piece.times for piece in pieces]),
            np.vstack([piece.states for piece in pieces]),
            np.vstack([piece.inputs for piece in pieces]),
        )

    def _sampled(self, plan: Solution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each interval: the times between which inputs are held, and the planned state and input of each hold."""
        firsts = plan.edge_states[:-1, None]
        shares = np.linspace(0, 1, 2 if self._rig.dt else _HOLDS + 1)
        times = plan.edges[:-1, None] + np.diff(plan.edges)[:, None] * shares
        if self._rig.dt:
            return times, firsts, plan.inputs
        middles = (shares[:-1] + shares[1:]) / 2
        known_states = np.concatenate([firsts, plan.states], axis=1)
        states = BarycentricInterpolator(np.append(0, plan.nodes), known_states, axis=1, rng=0)(middles)
        inputs = BarycentricInterpolator(plan.nodes, plan.inputs, axis=1, rng=0)(middles)
        return times, states, self._rig.clip(inputs)

    def _tracking_gains(self, plan: Solution) -> list[np.ndarray]:
        """K for each interval, from the Riccati recursion of the plant linearised along the plan."""
        problem = self._problem
        n = self._rig.states
        points = np.hstack([plan.edge_states[:-1], plan.inputs[:, 0]])
        slopes = np.nan_to_num(self._slopes(points)).reshape(len(points), n, -1)
        p = lqr(problem).p
        gains = []
        for slope, length in zip(slopes[::-1], np.diff(plan.edges)[::-1]):
            if self._rig.dt:
                length = 1.0
            else:
                slope = expm(length * np.pad(slope, ((0, self._rig.inputs), (0, 0))))[:n]
            a, b = np.hsplit(slope, [n])
            gain = np.linalg.solve(length * problem.input_cost.r + b.T @ p @ b, b.T @ p @ a)
            p = length * (problem.q + gain.T @ problem.input_cost.r @ gain) + (a - b @ gain).T @ p @ (a - b @ gain)
            gains.append(gain)
        return gains[::-1]

    @cached_property
    def _slopes(self) -> Law:
        return motion_law(self._problem.plant).jacobian()

    @cached_property
    def _linear_form(self) -> ca.Function:
        """v = -K z, with K column by column as the weights."""
        point = ca.SX.sym("point", self._rig.states)
        gain = ca.SX.sym("gain", self._rig.inputs, self._rig.states)
        return Law.build(point, ca.vec(gain), -gain @ point, np.zeros(0)).function

    def _run(self, policy: Law, start: np.ndarray, times: np.ndarray, pushes: np.ndarray, size: np.floating) -> Path:
        """Run the policy with `pushes[k]` added from `times[k]` on, and then alone until the state is at rest."""
        rig = self._rig
        times = np.append(times, times[-1] + self._tail[1:])
        held = np.zeros((len(times), rig.inputs))
        held[: len(pushes)] = np.nan_to_num(pushes)
        if not start.any():
            return Path(0.0, times[:1], start[None], held[:1])
        flow = rig.run(
            policy,
            start[None],
            times,
            pushes=np.roll(held, 1, axis=0)[None],  # the rig wants what is held up to each time
            tolerance=_TOLERANCE,
            escape=float(self._escape * (1 + size)),
            rest=float(_AT_REST * size),
        )
        kept = times <= flow.stop[0] + rig.time.shortest / 2
        states = np.nan_to_num(flow.states[0, kept, :-1])
        cost = float(flow.final[0, -1]) if flow.status[0] == Status.SETTLED else np.inf
        return Path(cost, times[kept], states, rig.clip(policy(states) + held[kept]))
