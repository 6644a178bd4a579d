"""Least-squares policy iteration, on a Q-function that is linear in a derived basis and quadratic in the input.

With V = w . phi, pull = W . psi, a symmetric matrix H(z) of polynomials, and the policy mu under evaluation:

    Q(z, v) = V(z) + (v' (R + H) v - 2 pull' v) - (mu' (R + H) mu - 2 pull' mu)

So Q(z, mu) = V(z), and the Bellman equation Q(z, v) = r(z, v) + V(z+) is linear in the weights of all three.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.learn.discrete.greedy import convex_solve
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.discrete.transitions import Transitions, Triples, take_steps
from workbench.learn.equations import Equations
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Trial, Update
from workbench.learn.loop import MAX_ITERATIONS
from workbench.learn.off_policy import lengthen_horizon
from workbench.learn.regression import solve
from workbench.learn.task import Task
from workbench.learn.windows import Windows
from workbench.numerics.monomials import monomials

_PUSH = 0.2  # small, because Q is quadratic in the input only nearby


@dataclass(frozen=True, eq=False)
class QuadraticQ:
    """The Q-function above. H(z) is the sum over k of the monomial z ** powers[k] times `curvatures[k]`."""

    r: np.ndarray
    features: Features
    value: Function
    policy: Function
    pulls: np.ndarray
    powers: np.ndarray
    curvatures: np.ndarray

    def pull(self, states: np.ndarray) -> np.ndarray:
        """Of shape (states, inputs)."""
        owned = np.equal.outer(self.features.owner, range(len(self.r)))
        return np.asarray(self.features.psi(states) @ (self.pulls[:, None] * owned))

    def curvature(self, states: np.ndarray) -> np.ndarray:
        """R + H, of shape (states, inputs, inputs)."""
        return np.asarray(self.r + np.tensordot(_monomials(states, self.powers), self.curvatures, 1))

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        mu = self.policy(states)
        mean_slope = (self.curvature(states) @ (inputs + mu)[..., None])[..., 0] - 2 * self.pull(states)
        return np.asarray(self.value(states)[:, 0] + (mean_slope * (inputs - mu)).sum(1))


def curvature_powers(task: Task, features: Features) -> np.ndarray:
    """The exponents of H's monomials: two degrees below the value's, and fewer where H would outgrow the rest."""
    states, order = len(task.low), min((features.bases.degree or 4) - 2, 4)
    while order and math.comb(len(task.r) + 1, 2) * math.comb(states + order, order) > 2 * features.size:
        order -= 1
    return monomials(states, order).exponents


def _monomials(states: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return np.asarray((states[:, None, :] ** powers).prod(2))


class Bellman(Equations):
    """The Bellman equation on one batch. It is the integral equation with a sum of one term, and columns for H."""

    def __init__(self, task: Task, features: Features, data: Transitions) -> None:
        mixing = data.mixing
        super().__init__(task, features, Windows(data.states, data.inputs, mixing, -mixing))
        self.data, self._pairs = data, np.triu_indices(len(task.r))
        self._powers = curvature_powers(task, features)
        self._shapes = _monomials(data.states, self._powers)

    @cached_property
    def value_columns(self) -> np.ndarray:
        phi = self.features.phi
        return np.asarray(self.windows.integral @ (phi(self.data.following) - phi(self.data.states)))

    def solve_jointly(self, policy: Function, leak: np.ndarray | float = 0.0, gain: np.ndarray | float = 0.0) -> Update:
        features, states, inputs, (i, j) = self.features, self.data.states, self.data.inputs, self._pairs
        mu = policy(states)
        squares = (mu[:, i] * mu[:, j] - inputs[:, i] * inputs[:, j]) * np.where(i == j, 1, 2)
        bends = self.windows.integral @ (self._shapes[:, :, None] * squares[:, None, :]).reshape(len(mu), -1)
        regressor = np.hstack([self.value_columns - leak, self.actor_columns(mu), bends])
        fit = solve(regressor, -self.cost(mu) - gain, lambda: [*features.labels(), "Q's curvature in the inputs"])
        value, pulls, upper = np.split(fit.weights, [features.phi.size, features.size])
        curvatures = np.zeros((len(self._powers), *self.task.r.shape))
        curvatures[:, i, j] = curvatures[:, j, i] = upper.reshape(len(self._powers), -1)
        q = QuadraticQ(self.task.r, features, features.value(value), policy, pulls, self._powers, curvatures)
        return Update(q.value, self._greedy(q), fit, states, q=q)

    def _greedy(self, q: QuadraticQ) -> Function:
        """The actor basis fitted to (R + H)^-1 pull. Where Q is hardly convex, its curvature is raised."""
        states, owner = self.data.states, self.features.owner
        target = convex_solve(q.curvature(states), q.pull(states), self.task.r) @ self.task.r
        rows, weights = np.sqrt(self.data.weights)[:, None], np.zeros(len(owner))
        for column in np.unique(owner):
            regressor = rows * self._psi[:, owner == column]
            weights[owner == column] = solve(regressor, (rows * target)[:, column], self.features.actor_labels).weights
        return self.features.policy(weights)


class LSPI(DiscreteLearner):
    """Model-free: solve the Bellman equation for Q by least squares, then fit the actor to Q's least inputs.

    On a linear plant its iterates are exactly Hewer's.
    """

    name = "lspi"

    def site_count(self, features: Features) -> int:
        return -(-self.transitions // 3) if self.transitions and not self.is_online else super().site_count(features)

    def gather(self, trial: Trial, policy: Function) -> Transitions:
        task, sites = trial.task, trial.sites
        mu, pushes = policy(sites.points), _PUSH * sites.pushes(task, trial.rng)
        data = take_steps(task, sites.points, np.stack([mu, mu + pushes, mu - pushes]), sites.weights)
        return Triples(data.states, data.inputs, data.following, data.weights)

    def equations(self, trial: Trial, policy: Function) -> Bellman:
        """On this step's transitions."""
        data, kept = self.data(trial, policy), trial.memory.get("equations")
        if kept is None or kept.data is not data:
            kept = trial.memory["equations"] = Bellman(trial.task, trial.features, data)
        return kept

    def step(self, trial: Trial, policy: Function) -> Update:
        return self.equations(trial, policy).solve_jointly(policy)


class DiscreteValueIteration(LSPI):
    """Dynamic programming from V = 0, which needs no stabilising start. See `lengthen_horizon`."""

    name = "value-iteration"
    needs_stable_start = False

    def step(self, trial: Trial, policy: Function) -> Update:
        equations = self.equations(trial, policy)
        if self.renew:  # each policy is put to work, so the horizon must grow all the way in every step
            trial = replace(trial, value=None, memory={})
        for _ in range(MAX_ITERATIONS if self.renew else 1):
            update = lengthen_horizon(trial, equations, policy)
            policy = update.policy
            if update.final:
                break
        return update
