import gc
from dataclasses import dataclass, fields

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from examples import largest, model, scalar, u, x, y
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.learn import LearningError, learn, solve
from workbench.learn.learner import choose
from workbench.learn.task import make_task
from workbench.model.time_base import Continuous, Discrete

POLICY_ITERATION = ["off-policy", "ia-pi", "integral-pi", "explorized-pi", "integral-q1", "integral-q2"]


def learned(problem, name=None, seed=0):
    return learn(problem, choose(name, Continuous()), seed)


def excess(learning, problem, optima):
    starts, best = np.array(optima)[:, :-1], np.array(optima)[:, -1]
    task = learning.task
    return (
        task.rig.settle(learning.policy.law, problem.plant.unit.points(starts), task.scales.horizon).costs / best - 1
    ).max()


@settings(max_examples=4)
@given(st.integers(0, 10_000))
def test_policy_iteration_gives_kleinmans_iterates(seed):
    rng, states, inputs = np.random.default_rng(seed), sp.Matrix(sp.symbols("x:3")), sp.Matrix(sp.symbols("u:2"))
    a, b, r = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), np.array([[2, 0.5], [0.5, 1]])
    start = b.T @ scipy.linalg.solve_continuous_are(a + np.eye(3) / 2, b, 5 * np.eye(3), np.eye(2))
    plant = wb.Plant(dict(zip(states, a @ states + b @ inputs)), list(inputs), domain=dict.fromkeys(states, (-1, 1)))
    problem = wb.Problem(
        plant, states.dot(states) + inputs.dot(r @ inputs), initial_policy=dict(zip(inputs, -start @ states))
    )
    points = rng.normal(size=(20, 3))
    for name in [*POLICY_ITERATION, "integral-lqr"]:
        gain, steps = start, learned(problem, name).attempts[0].iterations
        assert len(steps) >= 3
        for step in steps:
            p = scipy.linalg.solve_continuous_lyapunov((a - b @ gain).T, -np.eye(3) - gain.T @ r @ gain)
            gain = np.linalg.solve(r, b.T @ p)
            np.testing.assert_allclose(step.update.value(points)[:, 0], ((points @ p) * points).sum(1), rtol=1e-7)
            np.testing.assert_allclose(step.update.policy(points), -points @ gain.T, atol=1e-7 * abs(gain).max())


@pytest.mark.parametrize(("states", "inputs", "degree", "seed"), [(2, 2, 4, 1), (3, 2, 2, 2)])
def test_every_learner_recovers_a_converse_solution(states, inputs, degree, seed):
    problem = wb.random_problem(states, inputs, seed=seed, degree=degree)
    plant = problem.plant
    optimal = [plant.adopt(law, "") for law in wb.improved_policy(problem, problem.exact_value).values()]
    for name in [*POLICY_ITERATION, "value-iteration"]:
        learning = learned(problem, name)
        assert learning.converged, name
        assert largest(learning.value.express()[0] - problem.exact_value, plant.x) < 1e-7, name
        assert max(largest(a - b, plant.x) for a, b in zip(learning.policy.express(), optimal)) < 1e-6, name


@pytest.mark.parametrize("name", ["off-policy", "explorized-pi", "integral-q1", "integral-q2"])
def test_learning_along_one_trajectory_with_no_signal_given(name):
    learner = type(choose(name, Continuous()))(initial_state=[0.3])
    learning = learn(scalar(x + u, initial_policy={u: -4 * x}), learner)
    assert learning.value(np.array([1.0])) == pytest.approx(1 + np.sqrt(2))
    assert (np.diff(np.concatenate([stretch.times for stretch in learning.chosen.trace])) >= 0).all()


def test_an_unstable_start_is_refused_but_value_iteration_needs_none():
    plant = wb.Plant({x: y, y: 3 * sp.sin(x) + u}, [u], domain={x: (-1, 1), y: (-1, 1)})
    problem = wb.Problem(plant, x**2 + y**2 + u**2, initial_policy={u: 0})
    with pytest.raises(wb.InputError, match=r"does not stabilise.*eigenvalue 1\.732"):
        learned(problem)
    learning = learned(problem, "value-iteration")
    best = wb.optimise_trajectories(wb.Problem(plant, x**2 + y**2 + u**2), [0.8, -0.3])[0].cost
    assert learning.converged and abs(excess(learning, problem, [[0.8, -0.3, best]])) < 1e-3


def test_the_f8_comes_close_to_its_known_optimum():
    stall = model("f8_stall").problem
    assert excess(learned(stall), stall, [[0.4363323130, 0, 0, 0.038988]]) < 0.02


def test_limits_hold_in_the_policy_and_couple_through_a_full_weight():
    v = sp.Symbol("v")
    plant = wb.Plant(
        {x: u - x / 4, y: v - y / 4}, [u, v], domain={x: (-2, 2), y: (-2, 2)}, input_limits={u: (-0.4, 0.4)}
    )
    problem = wb.Problem(plant, x**2 + y**2 + u**2 + 1.4 * u * v + v**2)
    learning = learn(problem, wb.OffPolicy(degree=6))
    points = np.random.default_rng(0).uniform(-2, 2, (50, 2))
    written = np.array([[float(law.subs(dict(zip(plant.x, p)))) for law in learning.policy.express()] for p in points])
    np.testing.assert_allclose(written, learning.policy(plant.unit.points(points)), atol=1e-9)
    assert abs(written[:, 0]).max() == 0.4
    assert excess(learning, problem, [[1.8, -1, wb.optimise_trajectories(problem, [1.8, -1])[0].cost]]) < 0.005


def test_any_expressions_serve_as_bases():
    value = sp.log(sp.cosh(x)) + x**2
    problem = wb.converse_cost(value, wb.Plant({x: -sp.sin(x) + u}, [u], domain={x: (-1, 1)}))
    own = wb.Problem(problem.plant, problem.cost, value_basis=[x**2, sp.log(sp.cosh(x)), sp.cos(x)])
    np.testing.assert_allclose(learned(own).value.weights, [1, 1, 0], atol=1e-6)


def test_a_worse_policy_is_never_returned():
    problem = scalar(x + u, policy_basis=[x**3])
    learning = learned(problem)
    assert not learning.converged and learning.kept_start and learning.value is None


def test_the_same_seed_gives_the_same_weights():
    first, again, other = (learned(model("pendulum").problem, seed=seed).policy.weights for seed in (3, 3, 4))
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_rank_check_names_an_input_that_was_never_probed():
    v = sp.Symbol("v")
    plant = wb.Plant({x: u - x, y: v + x - y}, [u, v], domain={x: (-1, 1), y: (-1, 1)})
    learner = wb.IntegralQ1(signal={u: (sp.sin(wb.t) + sp.sin(3.3 * wb.t)) / 20}, degree=2)
    failure = learn(wb.Problem(plant, x**2 + y**2 + u**2 + v**2), learner).failure
    assert "x in v, y in v." in failure and " in u" not in failure and " in V" not in failure


@given(st.integers(0, 10_000))
def test_least_squares_ignores_the_scale_of_columns(seed):
    rng = np.random.default_rng(seed)
    columns, weights, sizes = rng.normal(size=(30, 5)), rng.normal(size=5), 10.0 ** rng.integers(-12, 12, 5)
    fit = solve(columns * sizes, columns @ weights, list)
    np.testing.assert_allclose(fit.weights * sizes, weights, atol=1e-12)
    assert fit.condition < 5 and fit.residual < 1e-14
    columns[:, 3] = columns[:, 0] - columns[:, 1]
    with pytest.raises(LearningError, match=r"weights of a, b, d\."):
        solve(columns * sizes, columns @ weights, lambda: "abcde")


def test_a_learner_gets_only_what_it_declares():
    problem = model("pendulum").problem
    task = make_task(problem)
    assert (task.f, task.g) == (None, None)
    assert make_task(problem, ["g"]).f is None
    held = [getattr(task, field.name) for field in fields(task)] + [
        *vars(task.rig).values(),
        *vars(task.features(2)).values(),
    ]
    assert not any(isinstance(item, wb.Plant | wb.Problem) for item in held + gc.get_referents(*held))

    class Peeking(wb.Learner):
        def step(self, trial, policy):
            trial.task.drift(trial.sites.points)

    with pytest.raises(wb.InputError, match="uses f without declaring it"):
        learn(problem, Peeking())


def test_a_learner_of_ones_own_runs_on_the_loop():
    @dataclass(frozen=True, kw_only=True)
    class Collocation(wb.Learner):
        needs = ("f", "g")

        def step(self, trial, policy):
            task, z = trial.task, trial.sites.points
            rates = trial.features.slopes(z, task.drift(z) + task.driven(z, policy(z)))
            return trial.improved(solve(rates, -task.running_cost(z, policy(z)), trial.features.value_labels), z)

    assert learn(scalar(x + u), Collocation()).value(np.array([1.0])) == pytest.approx(1 + np.sqrt(2))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: choose("of-policy", Continuous()), "Did you mean off-policy"),
        (lambda: choose("ia-pi", Discrete(1)), "for continuous plants"),
        (lambda: wb.OffPolicy(degree=99), "from 2 to 24"),
        (lambda: wb.OffPolicy(window=0), "above zero"),
        (lambda: learned(model("pendulum").problem, "integral-lqr"), "linear plant"),
        (lambda: learn(scalar(u), wb.IntegralQ1(window=1e7)), "limit is"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(wb.InputError, match=words):
        make()
