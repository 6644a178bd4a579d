"""Least-squares policy iteration, on a Q-function that is linear in a derived basis.

With V = w . phi, pull = W . psi, a symmetric matrix H(z) of polynomials, and the policy mu under evaluation:

    Q(z, v) = V(z) + (r(z, v) + v' H v - 2 pull' v) - (r(z, mu) + mu' H mu - 2 pull' mu)

So Q(z, mu) = V(z), and the Bellman equation Q(z, v) = r(z, v) + V(z+) is linear in the weights of all three.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from workbench.learn.discrete.greedy import convex_solve
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.discrete.transitions import Transitions, Triples, take_steps
from workbench.learn.equations import Equations, curvature_order
from workbench.learn.functions import Features, Function
from workbench.learn.loop import MAX_ITERATIONS
from workbench.learn.off_policy import lengthen_horizon
from workbench.learn.regression import Fit, LearningError, solve
from workbench.learn.sites import Sites
from workbench.learn.task import Task
from workbench.learn.trial import Trial, Update
from workbench.model.input_cost import InputCost
from workbench.numerics.monomials import Monomials, monomials
from workbench.symbolic.bases import LINEAR

_HEWER_STEPS = 15  # each halves a gain that is far off, and then doubles its digits
_PUSH = 0.2  # small, because V(z+) is quadratic in the input only nearby
_CORRECTIONS = 30  # steps toward the least input where its cost is not quadratic, each with the curvature at rest


@dataclass(frozen=True, eq=False)
class QuadraticQ:
    """The Q-function above. H(z) is the sum over k of monomial k of `shapes` times `curvatures[k]`."""

    input_cost: InputCost
    features: Features
    value: Function
    policy: Function
    pulls: np.ndarray
    shapes: Monomials
    curvatures: np.ndarray

    def pull(self, states: np.ndarray) -> np.ndarray:
        """Of shape (states, inputs)."""
        owned = np.equal.outer(self.features.owner, range(len(self.features.inputs)))
        return np.asarray(self.features.psi(states) @ (self.pulls[:, None] * owned))

    def curvature(self, states: np.ndarray) -> np.ndarray:
        """H, of shape (states, inputs, inputs)."""
        return np.tensordot(self.shapes.at(states.T).T, self.curvatures, 1)

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        mu = self.policy(states)
        mean_slope = _times(self.curvature(states), inputs + mu) - 2 * self.pull(states)
        own_cost = self.input_cost(states, inputs) - self.input_cost(states, mu)
        return np.asarray(self.value(states)[:, 0] + own_cost + (mean_slope * (inputs - mu)).sum(1))

    def greedy_pull(self, states: np.ndarray) -> np.ndarray:
        """The p = pull - H v whose feedback v is Q's least input. For a cost v' R v it is R (R + H)^-1 pull.

        Where Q is hardly convex, its curvature is raised.
        """
        cost = self.input_cost
        pull = self.pull(states)
        curvature = self.curvature(states)
        found = convex_solve(cost.r + curvature, pull, cost.r) @ cost.r
        for _ in range(0 if cost.is_quadratic else _CORRECTIONS):
            mismatch = pull - _times(curvature, cost.feedback_at(states, -2 * found)) - found
            found += convex_solve(cost.r + curvature, mismatch, cost.r) @ cost.r
        return np.asarray(found)


class Bellman(Equations):
    """The equation on one batch of transitions, where each window is a single step."""

    def __init__(self, task: Task, features: Features, data: Transitions) -> None:
        order = curvature_order(task, features)
        super().__init__(task, features, data.windows(), order)
        self.data = data
        self._shapes = monomials(task.rig.states, order)

    def update(self, policy: Function, fit: Fit) -> Update:
        features = self.features
        value, pulls, upper = np.split(fit.weights, [features.phi.size, features.size])
        i, j = np.triu_indices(self.task.rig.inputs)
        curvatures = np.zeros((self._shapes.size, *self.task.r.shape))
        curvatures[:, i, j] = curvatures[:, j, i] = upper.reshape(self._shapes.size, -1)
        q = QuadraticQ(self.task.input_cost, features, features.value(value), policy, pulls, self._shapes, curvatures)
        return Update(q.value, self._fitted_actor(q.greedy_pull(self.data.states)), fit, self.data.states, q=q)

    def _fitted_actor(self, pull: np.ndarray) -> Function:
        owner = self.features.owner
        rows = np.sqrt(self.data.weights)[:, None]
        weights = np.zeros(len(owner))
        for column in np.unique(owner):
            regressor = rows * self.psi[:, owner == column]
            fit = solve(regressor, (rows * pull)[:, column], self.features.actor_labels, self.data.emphasis)
            weights[owner == column] = fit.weights
        return self.features.policy(weights)


@dataclass(frozen=True, kw_only=True, eq=False)
class LSPI(DiscreteLearner):
    """Model-free: solve the Bellman equation for Q by least squares, then fit the actor to Q's least inputs.

    On a linear plant its iterates are exactly Hewer's.

    Args:
        degree: of the polynomial value basis. Default: the problem's own basis, or the degree that does best.
    """

    name = "lspi"
    reads_logs = True
    grows_region = True

    degree: int | None = None

    def site_count(self, features: Features) -> int:
        if self.transitions and not self.is_online:
            return math.ceil(self.transitions / Triples.BLOCKS)
        return super().site_count(features)

    def gather(self, trial: Trial, policy: Function) -> Transitions:
        return _triples(trial, trial.sites, policy)

    def equations(self, trial: Trial, policy: Function) -> Bellman:
        """On this step's transitions."""
        data = self.data(trial, policy)
        kept: Bellman | None = trial.memory.get("equations")
        if kept is None or kept.data is not data:
            kept = trial.memory["equations"] = Bellman(trial.task, trial.features, data)
        return kept

    def step(self, trial: Trial, policy: Function) -> Update:
        equations = trial.recorder.equations or self.equations(trial, policy)
        return equations.solve_jointly(policy)


class DiscreteValueIteration(LSPI):
    """Dynamic programming from V = 0, which needs no stabilising start. See `lengthen_horizon`."""

    name = "value-iteration"
    needs_stable_start = False
    reads_logs = False
    grows_region = False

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


def gain_at_rest(trial: Trial, policy: Function) -> np.ndarray | None:
    """LQR's k in v = -k z, by Hewer's iteration on steps from the trial's anchors. None if they do not tell it."""
    task = trial.task
    if not trial.sites.anchors:
        return None
    try:
        anchors = Sites.at(trial.sites.points[-trial.sites.anchors :])
        equations = Bellman(task, task.features(LINEAR), _triples(trial, anchors, policy))
        for _ in range(_HEWER_STEPS):
            policy = equations.solve_jointly(policy).policy
    except LearningError:
        return None
    return -policy.law.jacobian()(0 * task.low).reshape(task.rig.inputs, -1)


def _triples(trial: Trial, sites: Sites, policy: Function) -> Triples:
    mu = policy(sites.points)
    pushes = _PUSH * sites.pushes(trial.task, trial.rng)
    return Triples(**vars(take_steps(trial.task, sites, np.stack([mu, mu + pushes, mu - pushes]))))


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("pij,pj->pi", matrices, vectors))
