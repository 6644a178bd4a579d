"""The networks' exact derivatives against differences, and their training against scipy."""

import numpy as np
import pytest
import scipy.optimize
from examples import u, x, y
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Symbol

import workbench as wb
from workbench.learn.discrete.actor import Actor
from workbench.learn.discrete.adhdp import Greedy
from workbench.learn.discrete.critic import Critic, NeuralQ
from workbench.learn.discrete.greedy import least_inputs
from workbench.learn.discrete.neural import Pilot
from workbench.learn.marquardt import Objective, minimise
from workbench.learn.sites import Sites
from workbench.learn.task import make_task

w = Symbol("w")
PLANT = wb.Plant({x: x + u, y: y + w}, [u, w], domain={x: (-1, 2), y: (-3, 3)}, dt=1, input_limits={u: (-0.4, 0.6)})
TASK = make_task(wb.Problem(PLANT, x**2 + y**2 + u**2 + w**2))


def assert_exact_jacobians(objective, weights):
    for term in objective.terms:
        steps = 1e-6 * np.eye(len(weights))
        differences = [(term(weights + step)[0] - term(weights - step)[0]) / 2e-6 for step in steps]
        assert term(weights)[1]() == pytest.approx(np.array(differences), abs=1e-6)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_both_objectives_have_exact_jacobians_and_the_actor_is_bounded_and_at_rest(seed):
    rng = np.random.default_rng(seed)
    states, inputs, following, onward = rng.uniform(-1, 1, (4, 15, 2))
    data, actor = wb.Transitions.relative(states, inputs, following), Actor(TASK, 3, np.array([2.0, 3.0]))
    critic, weights = Critic(TASK, 4, data), rng.normal(size=actor.size)
    q = NeuralQ(critic, rng.normal(size=critic.size))
    assert_exact_jacobians(critic.objective(data, onward, 10, 0), q.weights)

    targets = TASK.rig.clip(inputs)
    assert_exact_jacobians(actor.objective(states, targets, actor.distance, 0, gain=np.eye(2)), weights)
    free, sums = np.array([0.3, 3.0]), q.sums(states)
    by_slope = Actor(TASK, 3, free).objective(
        states, targets, lambda *_: (lambda _, v: q.derivatives(sums, v), free), 0
    )
    assert_exact_jacobians(by_slope, weights)

    slopes = [(q(states, inputs + step) - q(states, inputs - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert q.derivatives(sums, inputs.T)[0] == pytest.approx(np.array(slopes), abs=1e-6)
    policy = actor.policy(weights)
    assert not policy(np.zeros(2)).any() and [PLANT.at_rest(law) for law in policy.express()] == [0, 0]
    assert (policy(100 * states) >= actor.low).all() and (policy(100 * states) <= actor.high).all()


def test_marquardt_finds_the_penalised_minimum_that_scipy_finds():
    def valley(p):
        return np.array([10 * (p[1] - p[0] ** 2), 1 - p[0]]), lambda: np.array([[-20 * p[0], -1], [10, 0]])

    found = minimise(Objective([valley], 0.01), np.array([-1.2, 1.0]), 200, 0)
    expected = scipy.optimize.least_squares(lambda p: [*valley(p)[0], *(0.1 * p)], [-1.2, 1.0], ftol=1e-14).x
    assert found.weights == pytest.approx(expected, abs=1e-6)


def test_least_inputs_solve_a_coupled_problem_within_bounds():
    h, pulls = np.array([[2.0, 1.2], [1.2, 1.0]]), np.random.default_rng(0).normal(size=(30, 2))
    bounds, root = (np.array([-0.5, -1.0]), np.array([1.0, 0.7])), np.linalg.cholesky(h)
    found = least_inputs(
        lambda v: ((v @ h - 2 * pulls) * v).sum(1),
        lambda v: (2 * (v @ h - pulls), np.tile(2 * h, (30, 1, 1))),
        0 * pulls,
        bounds,
        0.1 * np.eye(2),
    )
    expected = [scipy.optimize.lsq_linear(root.T, np.linalg.solve(root, p), bounds, "bvls").x for p in pulls]
    assert found == pytest.approx(np.array(expected), abs=1e-3)


def test_a_maximum_of_q_is_caught_and_the_actor_goes_downhill():
    task = make_task(wb.Problem(wb.Plant({x: x / 2 + u}, [u], domain={x: (-1, 1)}, dt=1), x**2 + u**2))
    states = np.linspace(-1, 1, 200)[:, None]
    # Q has a maximum at v = x / 5, close to the actor, and minima on either side of it.
    units = [[-0.4, 2, 0.5], [-0.4, 2, -0.5], [-0.2, 1, 2.5], [-0.2, 1, -2.5]]
    critic = Critic(task, 4, wb.Transitions.relative(states, states, states / 2))
    q = NeuralQ(critic, np.concatenate([np.ravel(units), [1, -1, -5, 5, 0]]))
    learner, rng = wb.ADHDP(action_range=2), np.random.default_rng(0)
    pilot = Pilot(learner, wb.Trial(task, None, Sites.at(states), None, rng), task.start, states)
    greedy = Greedy(q, pilot, states)
    policy = pilot.actor.policy(next(greedy.proposals()))
    assert greedy.caught > 0
    assert q(states, policy(states)).mean() < q(states, task.start(states)).mean()
