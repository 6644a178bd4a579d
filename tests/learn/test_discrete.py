"""The discrete learners, against Riccati's and Hewer's answers and against known optimal costs."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from examples import model, u, x, y
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.learn import learn
from workbench.learn.discrete.neural import Pilot
from workbench.model import ClosedLoop

w = sp.Symbol("w")
A, B, R = np.array([[1.1, 0.2], [-0.3, 0.8]]), np.array([[0.5, 0.1], [0.2, 1.0]]), np.array([[1.0, 0.3], [0.3, 2.0]])
OPTIMA = {(1, -1): 36.706785, (0.5, 0.5): 24.797510}  # of the mass-spring, by direct optimisation


def linear(a=A, b=B, start=None, **plant):
    states, inputs = sp.Matrix([x, y]), sp.Matrix([u, w])
    following = a * states + b * inputs
    plant = wb.Plant(dict(zip(states, following)), [u, w], domain={x: (-1, 1), y: (-1, 1)}, dt=0.1, **plant)
    policy = None if start is None else dict(zip(inputs, -start * states))
    return wb.Problem(plant, x**2 + y**2 + (inputs.T * R * inputs)[0], initial_policy=policy)


def riccati_gain(a=A, b=B):
    p = scipy.linalg.solve_discrete_are(a, b, np.eye(2), R)
    return np.linalg.solve(R + b.T @ p @ b, b.T @ p @ a)


def gain(problem, policy):
    return ClosedLoop(problem.plant, policy.express()).gain / problem.plant.unit.scale


def excess(learning):
    starts, best = np.array(list(OPTIMA), float), np.array(list(OPTIMA.values()))
    return (learning.task.rig.settle(learning.policy.law, starts, 200).costs / best - 1).max()


def test_lspi_makes_hewers_iterates_and_their_q_functions():
    k = np.array([[1.5, 0.0], [0.0, 0.1]])
    problem, rng = linear(start=k), np.random.default_rng(0)
    states, inputs = rng.uniform(-1, 1, (2, 20, 2))
    for step in learn(problem, wb.LSPI()).attempts[0].iterations[:4]:
        p = scipy.linalg.solve_discrete_lyapunov((A - B @ k).T, np.eye(2) + k.T @ R @ k)
        after = states @ A.T + inputs @ B.T
        q = (states**2 + inputs @ R * inputs + after @ p * after).sum(1)
        k = np.linalg.solve(R + B.T @ p @ B, B.T @ p @ A)
        assert step.update.q(states, inputs) == pytest.approx(q, rel=1e-9)
        assert gain(problem, step.update.policy) == pytest.approx(k, abs=1e-9)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_value_iteration_finds_the_riccati_gain_with_no_stabilising_start(seed):
    a, b = np.random.default_rng(seed).uniform(0.1, 0.9, (2, 2, 2)) + np.eye(2)
    problem = linear(a, b, start=np.zeros((2, 2)))
    learning = learn(problem, wb.DiscreteValueIteration())
    assert learning.converged and gain(problem, learning.policy) == pytest.approx(riccati_gain(a, b), abs=1e-7)


@pytest.mark.parametrize("kind", [wb.LSPI, wb.ADHDP, wb.TimeBasedADP])
def test_a_batch_from_another_plant_gives_that_plants_gain(kind):
    states, inputs = np.random.default_rng(0).uniform(-1, 1, (2, 600, 2))
    real = A + np.diag([0.1, 0.0])
    problem = linear(start=np.array([[1.5, 0.0], [0.0, 0.1]]))
    batch = wb.Transitions.of(problem.plant, states, inputs, states @ real.T + inputs @ B.T)
    learning = learn(problem, kind(batch=batch))
    error = abs(gain(problem, learning.policy) - riccati_gain(real)).max()
    assert learning.plant_seconds == pytest.approx(0, abs=1e-6)
    assert error < (1e-8 if kind is wb.LSPI else abs(riccati_gain(real) - riccati_gain()).max() / 2)


@pytest.mark.parametrize(("learner", "allowed"), [(wb.LSPI(), 1e-3), (wb.TimeBasedADP(), 2e-3), (wb.ADHDP(), 5e-3)])
def test_default_learners_come_near_the_optimum_of_the_mass_spring(learner, allowed):
    learning = learn(model("zhao_mass_spring").problem, learner)
    assert learning.converged and -1e-6 < excess(learning) < allowed


@pytest.mark.parametrize("seed", range(20))
def test_the_papers_networks_work_from_every_seed_and_never_get_worse(seed):
    file = model("zhao_mass_spring")
    learning = learn(file.problem, replace(file.get("learner"), iterations=None), seed)
    ratios = [step.update.notes["cost ratio"] for step in learning.shown.iterations]
    assert learning.converged and len(learning.attempts) == 1 and excess(learning) < 0.01
    assert ratios == sorted(ratios, reverse=True)


def test_an_update_that_makes_the_loop_worse_is_not_kept(monkeypatch):
    consider = Pilot.consider
    monkeypatch.setattr(Pilot, "consider", lambda pilot, proposals: consider(pilot, [0 * next(iter(proposals))]))
    learning = learn(model("zhao_mass_spring").problem, wb.ADHDP(transitions=200, critic_units=6))
    assert learning.kept_start and "made the closed loop worse" in learning.failure


@pytest.mark.parametrize("kind", [wb.LSPI, wb.ADHDP, wb.TimeBasedADP])
def test_two_limited_inputs_away_from_the_origin_in_natural_units(kind):
    level, flow = x - 300, (u - 0.002) * 1e4
    plant = wb.Plant(
        {x: x + 0.05 * level + 0.001 * level**2 + y / 2 + 0.2 * flow, y: 0.9 * y + 0.5 * w + 0.02 * flow},
        [u, w],
        domain={x: (280, 325), y: (-8, 8)},
        dt=5,
        equilibrium={x: 300, u: 0.002},
        input_limits={u: (0, 0.0031), w: (-3, 5)},
    )
    start = {u: 0.002 - 2e-4 * level, w: -y}
    problem = wb.Problem(plant, level**2 + y**2 + flow**2 + 10 * w**2, initial_policy=start)
    learning = learn(problem, kind())
    laws, points = learning.policy.express(), learning.starts
    inputs = np.array(sp.lambdify(plant.x, laws)(*plant.unit.states(points).T)).T
    assert [plant.at_rest(law) for law in laws] == list(plant.u_rest)
    assert (inputs >= [0, -3]).all() and (inputs <= [0.0031, 5]).all()
    assert inputs - plant.unit.u_rest == pytest.approx(learning.policy(points), rel=1e-6, abs=1e-10)
    value = sp.lambdify(plant.x, learning.value.express()[0])(*plant.unit.states(points).T)
    assert value == pytest.approx(learning.value(points)[:, 0], rel=1e-5)
    paths = wb.optimise_trajectories(problem, [[310, 2], [290, -3]], dict(zip(plant.u, laws)))
    assert learning.converged and max(path.excess for path in paths) < 0.02


def test_one_probed_trajectory_is_enough_for_lspi():
    problem = linear()
    signal = {u: sp.sin(7 * wb.t) + sp.sin(19 * wb.t), w: sp.sin(11 * wb.t) + sp.cos(23 * wb.t)}
    learning = learn(problem, wb.LSPI(signal=signal, transitions=60))
    assert learning.plant_seconds == pytest.approx(6)
    assert gain(problem, learning.shown.last.policy) == pytest.approx(riccati_gain(), abs=1e-8)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: wb.LSPI(window=0.1), "lspi has no setting window"),
        (lambda: wb.LSPI(transitions=10**7), "transitions must be"),
        (lambda: wb.LSPI(batch=[1, 2]), "Transitions.of"),
        (lambda: wb.ADHDP(degree=4), "critic_units"),
        (lambda: wb.ADHDP(action_range=[1, -1]), "action_range"),
        (lambda: learn(linear(), wb.ADHDP(action_range=[1, 2, 3])), "each of the 2 inputs"),
        (lambda: learn(linear(start=np.zeros((2, 2)), a=2 * A), wb.ADHDP()), "value-iteration"),
        (lambda: wb.Transitions.of(linear().plant, np.ones((3, 2)), np.ones((2, 2)), np.ones((3, 2))), "one row"),
    ],
)
def test_unusable_settings_are_refused(make, words):
    with pytest.raises(wb.InputError, match=words):
        make()
