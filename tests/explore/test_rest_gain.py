"""The gain at rest from a log of a curved plant, and its prediction, against scipy's Riccati solutions."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sparse
import sympy as sp
from examples import u, x, y
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.assess.probing.experiment import plan_experiment
from workbench.assess.probing.noise import clean_log, predict
from workbench.assess.probing.options import Options
from workbench.learn.logged.call import learn_from_data, measured_gain
from workbench.logs.curvature import MEMORIES, Selection
from workbench.logs.whitening import StepNoise, Whitener

NOISE = 0.002
A = np.array([[0, 1], [4, -0.5]])
B = np.array([[0], [2.0]])
CROSS = np.array([[0.3], [0]])


@cache
def curved(dt=None):
    """The experiment, a signal that takes it far from rest, its clean log and the optimal gain."""
    rates = {x: y, y: 4 * sp.sin(x) - y / 2 + (2 + x) * u}
    rates = {state: state + dt * rate for state, rate in rates.items()} if dt else rates
    plant = wb.Plant(rates, [u], domain=dict.fromkeys(rates, (-1, 1)), dt=dt)
    problem = wb.Problem(plant, x**2 + y**2 + u**2 + (0 if dt else 0.6 * x * u))  # a discrete log takes no cross term
    options = Options(duration=30, window=0.1, noise={x: NOISE, y: NOISE}, sample_time=dt or 0.01)
    experiment = plan_experiment(problem, None, options)
    signal = wb.Signal.held(0.3 * np.arange(100), np.random.default_rng(0).uniform(-2, 2, 100))
    if dt:
        a, b = np.eye(2) + dt * A, dt * B
        p = scipy.linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
        gain = np.linalg.solve(1 + b.T @ p @ b, b.T @ p @ a)
    else:
        gain = B.T @ scipy.linalg.solve_continuous_are(A, B, np.eye(2), np.eye(1), s=CROSS) + CROSS.T
    return experiment, signal, clean_log(experiment, signal), gain


def noisy(log, seed, noise=NOISE):
    return replace(log, states=log.states + noise * np.random.default_rng(seed).standard_normal(log.states.shape))


def error(found, gain):
    return np.linalg.norm(found - gain) / np.linalg.norm(gain)


@pytest.mark.parametrize("dt", [None, 0.02])
def test_the_gain_is_as_predicted_and_far_better_than_degree_two_gives(dt):
    experiment, signal, log, gain = curved(dt)
    problem = experiment.problem
    total = np.sqrt(np.mean([error(measured_gain(problem, noisy(log, k), 0), gain) ** 2 for k in range(12)]))
    assert 1 / 1.5 < total / predict(experiment, signal).predicted < 1.5
    plain = learn_from_data(problem, noisy(log, 0), (wb.LSPI if dt else wb.OffPolicy)(degree=2), 0)
    assert not plain.is_measured and error(plain.K, gain) > 5 * total


def test_the_learned_policy_has_the_measured_gain():
    experiment, _, log, gain = curved()
    learned = learn_from_data(experiment.problem, noisy(log, 0), wb.OffPolicy(), 0)
    slopes = -learned.learning.policy(1e-6 * np.eye(2)).T / 1e-6 / experiment.problem.plant.unit.scale
    assert learned.is_measured and error(slopes, measured_gain(experiment.problem, noisy(log, 0), 0)) < 1e-4
    assert (abs(learned.K - gain) <= learned.K_error).all()


@pytest.mark.parametrize(("hold", "least_measured"), [(0.5, 4), (2.5, 3)])
def test_a_two_level_signal_does_not_mislead_the_choice_of_columns(hold, least_measured):
    """A heated room, whose air all but follows the valve, so that many columns look alike."""
    rates = {x: 6 * u * (30 - x) - 18 * x + 14 * y, y: 0.6 * x - 0.8 * y}
    plant = wb.Plant(rates, [u], domain={x: (-5, 5), y: (-3, 3)}, input_limits={u: (-0.5, 0.5)})
    problem = wb.Problem(plant, x**2 + y**2 + 50 * u**2)
    experiment = plan_experiment(problem, None, Options(duration=50, sample_time=0.002))
    levels = np.random.default_rng(0).choice([-1, 1], round(50 / hold)) / 2
    log = clean_log(experiment, wb.Signal.held(hold * np.arange(len(levels)), levels))
    a, b = np.array([[-18, 14], [0.6, -0.8]]), np.array([[180.0], [0]])
    gain = b.T @ scipy.linalg.solve_continuous_are(a, b, np.eye(2), 50) / 50
    noise = np.array([0.015, 0.009]) / plant.unit.scale
    found = [measured_gain(problem, noisy(log, seed, noise), 0) for seed in range(4)]
    errors = [error(each, gain) for each in found if each is not None]
    assert len(errors) >= least_measured and max(errors) < 0.002


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(0, 4))
def test_the_columns_that_are_there_are_chosen_and_no_others(seed, count):
    rng = np.random.default_rng(seed)
    regressor = rng.normal(size=(200, 5))
    candidates = rng.normal(size=(200, 300))
    present = rng.choice(300, count, replace=False)
    target = regressor.sum(1) + candidates[:, present].sum(1) + rng.normal(size=200)
    selection = Selection(lambda _: Whitener(np.ones((1, 200))), regressor, candidates, np.full(300, 24.0))
    assert sorted(selection.choose(target).columns) == sorted(present)


@pytest.mark.parametrize(("disturbance", "memories"), [(0, MEMORIES[:2]), (1, MEMORIES[-2:])])
def test_a_disturbance_shortens_the_memory(disturbance, memories):
    rng = np.random.default_rng(0)
    ones = np.ones((500, 1))
    noise = StepNoise(sparse.eye_array(500, format="csr"), ones, ones, np.ones(1), np.ones(1))
    target = noise.drawn(rng) + disturbance * rng.normal(size=500)
    selection = Selection(noise.forgetting, rng.normal(size=(500, 2)), np.zeros((500, 0)), np.zeros(0))
    assert selection.choose(target).memory in memories
