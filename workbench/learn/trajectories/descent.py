"""Improve a network in closed loop: Gauss-Newton steps on the geometric mean of its runs' costs.

A run's cost J includes a penalty for nearing the domain's edge. Its gradient in the weights w comes from the costate,

    -lambda' = dl/dz + (df/dz)' lambda along the closed loop,    dJ/dw = integral of (dl/dv + (df/dv)' lambda) . dv/dw.

The Gauss-Newton matrix is the integral of s' H s, with s = d(z, v)/dw and H the running cost's curvature. The same
costate equation, driven by random signs whose covariance is H, gives a row whose expected square is that matrix. So it
costs a few more columns of one backward pass. It is large wherever the loop is sensitive, as before a swing-up's catch,
and that keeps the steps short where the gradient is wild.
"""

from functools import cached_property

import casadi as ca
import numpy as np

from workbench import progress
from workbench.codegen import Law
from workbench.learn.marquardt import Model, descend
from workbench.learn.trajectories.network import Activations, Network
from workbench.learn.trajectories.rollout import Rollouts, Simulation
from workbench.learn.trajectories.starts import ROOM, Starts

LOST = 10.0  # the most that a run is charged, as a multiple of its usual cost; beyond it no gradient is of use

_STEPS = 30  # in one round, by when a wider network gains more than further steps do
_PROGRESS = 2e-4  # a fiftieth of the goal of 1%, in ten steps
_WEIGHT_PENALTY = 1e-6  # keeps gains mild where no run cares
_ROWS_PER_WEIGHT = 4  # of random rows; with fewer, the estimated matrix is nearly singular
_FEWEST_PROBES = 2  # for each run, so that none is left to the luck of one
_OFF_LIMIT = 0.999  # slopes are taken this share of the way to an input's limit, where a barrier's are finite


class Descent:
    """`firmness` scales the penalty: 1% beyond `ROOM` for the main motion adds firmness / 10,000 to the cost."""

    def __init__(self, simulation: Simulation, starts: Starts, firmness: float, rng: np.random.Generator) -> None:
        self._simulation = simulation
        self._starts = starts.weighing(1)
        self._rng = rng
        self._problem = simulation.problem
        self._unit = simulation.problem.plant.unit
        self._penalties = (firmness * starts.confined * starts.usual_costs / simulation.span)[:, None, None]

    def improved(self, network: Network) -> Network:
        """Never worse than `network` on these starts."""

        def model(weights: np.ndarray) -> Model:
            progress.report(f"improving a network of {network.units} units in closed loop")
            return self.model(network.with_weights(weights))

        weights, _ = descend(model, _WEIGHT_PENALTY, network.weights.ravel(), _STEPS, _PROGRESS)
        return network.with_weights(weights)

    def model(self, network: Network) -> Model:
        """The weighted geometric mean of cost over usual cost, and its derivatives."""
        starts = self._starts
        runs = self._simulation.run(network.law(), starts.points, starts.variants)
        costs = runs.costs + (self._penalties * self._trespass(runs.states) ** 2).sum(2) @ self._simulation.quadrature
        ratios = costs / starts.usual_costs
        mean = float(np.exp(starts.weights @ np.log(np.minimum(ratios, LOST))))

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            counted = ratios < LOST
            shares = np.where(counted, mean * starts.weights / costs, 0)
            gradients, *probes = self._weight_slopes(network, runs, counted)
            rows = np.vstack([np.sqrt(shares / len(probes))[:, None] * probe for probe in probes])
            return rows.T @ rows, shares @ gradients / 2

        return mean, derivatives

    def _edges(self, states: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(states > 0, self._unit.high, self._unit.low))

    def _trespass(self, states: np.ndarray) -> np.ndarray:
        """How far each state is beyond `ROOM`, as a share of the way to the domain's edge."""
        return np.asarray(np.maximum(states / self._edges(states) - ROOM, 0))

    def _weight_slopes(self, network: Network, runs: Rollouts, counted: np.ndarray) -> list[np.ndarray]:
        """Each run's gradient, and then its random rows, all of shape (runs, weights)."""
        unit = self._unit
        n = len(unit.z)
        states = np.where(counted[:, None, None], runs.states, 0)
        activations = Activations(network, states)
        is_free = (unit.input_low < activations.inputs) & (activations.inputs < unit.input_high)
        gains = activations.state_slopes() * is_free[..., None]
        inputs = np.clip(activations.inputs, _OFF_LIMIT * unit.input_low, _OFF_LIMIT * unit.input_high)
        slopes, curvatures = self._linearised(states, inputs)
        probes = max(_FEWEST_PROBES, _ROWS_PER_WEIGHT * network.weights.size // len(states))
        forcing = self._forcing(states, slopes[:, :, n], curvatures, probes)
        by_input = slopes[:, :, :n, n:]
        loop = slopes[:, :, :n, :n] + by_input @ gains
        costates = self._costates(loop, forcing[:, :, :n] + gains.swapaxes(2, 3) @ forcing[:, :, n:])
        pulls = forcing[:, :, n:] + by_input.swapaxes(2, 3) @ costates
        pulls *= (is_free * self._simulation.quadrature[:, None])[..., None]
        return [activations.weight_slopes(pull) for pull in np.ascontiguousarray(np.moveaxis(pulls, -1, 0))]

    def _linearised(self, states: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian of (f, l) in (z, v), and the diagonal of half the Hessian of l, at every sample."""
        parameters = self._simulation.parameters[self._starts.variants][:, None].repeat(states.shape[1], axis=1)
        points = np.concatenate([states, inputs, parameters], axis=2)
        found = np.nan_to_num(self._slopes(points), copy=False, posinf=0, neginf=0)
        table = found.reshape(*states.shape[:2], states.shape[2] + 2, -1)
        return table[:, :, :-1], table[:, :, -1]

    @cached_property
    def _slopes(self) -> Law:
        size = len(self._unit.z + self._unit.v)

        def table(value: ca.SX, point: ca.SX) -> ca.SX:
            curvature = ca.diag(ca.hessian(value[-1], point[:size])[0]) / 2
            return ca.vertcat(ca.jacobian(value, point[:size]), curvature.T)

        return self._simulation.motion.derived(table)

    def _forcing(self, states: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray, probes: int) -> np.ndarray:
        """Columns over (z, v): the running cost's gradient, then random signs with its curvature as their covariance.

        That curvature is the one at rest, plus whatever the diagonal and the penalty add to it away from rest.
        """
        problem = self._problem
        n = states.shape[2]
        at_rest = np.block([[problem.q, problem.input_cost.n], [problem.input_cost.n.T, problem.input_cost.r]])
        sizes, directions = np.linalg.eigh(at_rest)
        added = np.maximum(curvatures - at_rest.diagonal(), 0)
        trespass = self._trespass(states)
        edges = self._edges(states)
        added[..., :n] += self._penalties * (trespass > 0) / edges**2
        signs = 2 * self._rng.integers(2, size=(2, *added.shape, probes), dtype=np.int8) - 1
        noise = directions * np.sqrt(sizes.clip(0)) @ signs[0] + np.sqrt(added)[..., None] * signs[1]
        forcing = np.concatenate([gradients[..., None], noise / np.sqrt(self._simulation.quadrature)[:, None, None]], 3)
        forcing[:, :, :n, 0] += 2 * self._penalties * trespass / edges
        return forcing

    def _costates(self, loop: np.ndarray, forcing: np.ndarray) -> np.ndarray:
        """Backward by the trapezoidal rule, which is stable on a stiff loop, from zero long after the runs have ended.

        For a discrete plant each is the costate of the next step, and it is exact where the times are consecutive.
        """
        identity = np.eye(loop.shape[-1])
        rates = self._problem.plant.time.motion(loop.swapaxes(2, 3), identity)
        opening = self._simulation.opening
        closing = np.append(self._simulation.closing, 0)
        costates = np.empty_like(forcing)
        carried = np.zeros_like(forcing[:, 0])
        for k in reversed(range(len(closing))):
            known = carried + closing[k] * forcing[:, k]
            costates[:, k] = np.linalg.solve(identity - closing[k] * rates[:, k], known)
            carried = costates[:, k] + opening[k - 1] * (forcing[:, k] + rates[:, k] @ costates[:, k])
        return costates
