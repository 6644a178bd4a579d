"""A learned controller is no worse than the one that it replaces, and says what it is."""

import pickle
from functools import cache

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from examples import model, scalar, u, x, y
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.assess.learning import learning_claims, learning_record
from workbench.assess.simulator import Simulator
from workbench.experiment import Rig
from workbench.learn import Function, learn
from workbench.learn.blend import Blend, Ellipsoid, Trusted
from workbench.learn.handover import safeguard
from workbench.learn.task import make_task
from workbench.model import ClosedLoop
from workbench.report.wording import worded

BOX = {x: (-1, 1), y: (-1, 1)}
COST = x**2 + y**2 + u**2


def claims(learning, problem):
    return {claim.id: worded(claim) for claim in learning_claims(learning, problem)}


def written(plant, policy):
    """The exact expressions of a policy, as a function of rows of states."""
    function = sp.lambdify(plant.x, list(policy.express()), [{"Max": np.maximum, "Min": np.minimum}, "numpy"])
    return lambda states: np.column_stack(function(*states.T))


@cache
def levitator():
    problem = model("magnetic_levitator").problem
    return problem, learn(problem, wb.OffPolicy(degree=10))


def test_the_levitator_loses_none_of_the_starts_that_lqr_brings_to_rest():
    problem, learning = levitator()
    task = learning.task
    starts = np.random.default_rng(5).uniform(task.low, task.high, (2000, 3))

    def settles(policy):
        return np.isfinite(task.rig.settle(policy.law, starts, task.scales.horizon).costs)

    by_lqr = settles(task.start)
    assert (by_lqr & ~settles(learning.chosen.last.policy)).mean() > 0.01  # the polynomial alone would
    assert not (by_lqr & ~settles(learning.policy)).any() and not learning.kept_start
    claim = claims(learning, problem)["learning.no_worse"]
    assert claim.status == "tested" and claim.figures["cost_ratio"] < 1 and "hands over" in claim.evidence


def test_a_learning_crosses_processes_with_its_hand_over():
    _, learning = levitator()
    copy = pickle.loads(pickle.dumps(learning))
    assert copy.policy.express() == learning.policy.express() and copy.chosen in copy.attempts
    assert learning_record(copy, None) == learning_record(learning, None)


@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_the_blend_is_one_policy_inside_the_other_beyond_and_the_same_in_sympy(seed):
    rng = np.random.default_rng(seed)
    domain = {x: (1, 7), y: (-0.3, 0.1)}
    plant = wb.Plant({x: y, y: u - 1}, [u], domain=domain, equilibrium={x: 2, u: 1}, input_limits={u: (-4, 3)})
    task = make_task(wb.Problem(plant, (x - 2) ** 2 + y**2 + (u - 1) ** 2))
    law = 1 + sp.sin(plant.x[0] - 2) * plant.x[1]
    learned = Function.written(task.policy_law([law]), [law])
    root = rng.normal(size=(2, 2))
    trusted = Trusted(task.low, task.high, (Ellipsoid(rng.normal(size=2) / 9, root @ root.T),) * (seed % 3))
    controller = Blend(task, learned).on(trusted)
    points = np.vstack([task.low, task.high, rng.uniform(task.low - 1, task.high + 1, (400, 2))])
    inside = trusted.holds(points)
    beyond = (abs(2 * points - task.low - task.high) > 1.1 * (task.high - task.low)).any(1)
    assert controller(points)[inside] == pytest.approx(learned(points)[inside], abs=1e-14)
    assert controller(points)[beyond] == pytest.approx(task.start(points)[beyond], abs=1e-14)
    assert written(plant, controller)(plant.unit.states(points)) == pytest.approx(1 + controller(points), abs=1e-11)


def test_a_policy_that_fails_inside_the_domain_is_trusted_only_near_rest():
    problem = scalar(x + u, initial_policy={u: -9 * x})
    task = make_task(problem)
    (state,) = problem.plant.x
    law = [-24 * state / 10 + 3 * state**7]  # it has another rest point at 0.88
    controller, comparison = safeguard(task, Function.written(task.policy_law(law), law), np.random.default_rng(0))
    states = np.linspace(0.01, 1, 200)[:, None]
    assert (states + controller(states) < 0).all()
    assert comparison.no_worse and 0.3 < comparison.share < 0.88 and comparison.score.ratio < 0.8


def test_an_exact_solution_is_left_as_it_is():
    problem = wb.converse_cost(x**2 + x**4, wb.Plant({x: u - x}, [u], domain={x: (-1, 1)}))
    learning = learn(problem, wb.OffPolicy())
    assert sp.expand(learning.policy.express()[0]) == -problem.plant.x[0] - 2 * problem.plant.x[0] ** 3
    assert not claims(learning, problem)["learning.no_worse"].figures["hands_over"]


@pytest.mark.parametrize(
    "learner", [wb.OffPolicy(degree=4), wb.IAPI(degree=4), wb.IntegralQ2(degree=4), wb.LSPI(degree=4), wb.ADHDP()]
)
def test_a_basis_that_fits_poorly_still_has_the_optimal_gain_at_rest(learner):
    force = sp.sin(2 * x) + u
    a, b = np.array([[0, 1], [2, 0.0]]), np.array([[0], [1.0]])
    if learner.discrete:
        plant = wb.Plant({x: x + y / 10, y: y + force / 10}, [u], domain=BOX, dt=0.1)
        a, b = np.eye(2) + a / 10, b / 10
        p = scipy.linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
        gain = b.T @ p @ a / (1 + b.T @ p @ b)
    else:
        plant = wb.Plant({x: y, y: force}, [u], domain=BOX)
        gain = b.T @ scipy.linalg.solve_continuous_are(a, b, np.eye(2), np.eye(1))
    problem = wb.Problem(plant, COST, initial_policy={u: -8 * x - 5 * y})
    learning = pickle.loads(pickle.dumps(learn(problem, learner)))
    step = 1e-6 * np.eye(2)
    slopes = (written(plant, learning.policy)(step) - written(plant, learning.policy)(-step)).T / 2e-6
    assert -slopes == pytest.approx(gain, rel=1e-5) and learning.chosen.residual > 1e-4
    assert claims(learning, problem)["learning.gain_at_rest"].status == "tested"


def test_a_gain_that_is_not_optimal_is_not_said_to_be():
    problem = scalar(x + u, initial_policy={u: -9 * x})
    claim = claims(learn(problem, wb.OffPolicy(degree=2, iterations=1)), problem)["learning.gain_at_rest"]
    assert claim.status == "refuted" and claim.figures["error"] == pytest.approx(82 / 16 / (1 + 2**0.5) - 1)


@pytest.mark.parametrize(("rate", "optimal"), [(x + u, True), (sp.sin(2 * x) + u, False)])
def test_recovering_lqr_is_said_and_only_called_optimal_where_it_is(rate, optimal):
    problem = scalar(rate)
    claim = claims(learn(problem, wb.OffPolicy(degree=2)), problem)["learning.recovered_lqr"]
    assert claim.figures == {"optimal": optimal} and ("optimal" in claim.statement) == optimal


def test_a_fit_that_only_converged_near_rest_is_called_a_fallback():
    class Nearsighted(wb.OffPolicy):
        def step(self, trial, policy):
            if abs(trial.sites.points).max() > 0.5:
                raise wb.LearningError("Too far.")
            return super().step(trial, policy)

    problem = scalar(sp.sin(x) + u, initial_policy={u: -9 * x})
    learning = learn(problem, Nearsighted())
    assert learning.converged and "5 times nearer" in claims(learning, problem)["learning.fallback"].evidence


def test_a_value_that_misses_the_simulated_cost_is_reported():
    problem = scalar(x - 9 * x**3 + u)
    poor, good = (claims(learn(problem, wb.OffPolicy(degree=d)), problem)["learning.value"] for d in (2, 16))
    assert (poor.status, good.status) == ("refuted", "tested") and not poor.required


def test_all_the_plant_time_is_counted():
    problem = scalar(sp.sin(2 * x) + u)
    rig = make_task(problem).rig
    learning = learn(problem, wb.OffPolicy(degree=4), rig=rig)
    figures = claims(learning, problem)["learning.converged"].figures
    assert (
        figures["total_plant_seconds"] == pytest.approx(rig.seconds) and 0 < figures["plant_seconds"] < rig.seconds / 10
    )


@pytest.mark.parametrize(
    ("rates", "dt", "value"),
    [
        ({x: 1e6 * y, y: u}, 1, x**2 + (1e12 + 1) * y**2),
        ({x: 1e6 * y, y: u}, None, np.sqrt(2e6 + 1) * (1e-6 * x**2 + y**2) + 2 * x * y),
    ],
)
def test_a_badly_scaled_linear_problem_is_solved(rates, dt, value):
    plant = wb.Plant(rates, [u], domain=BOX, dt=dt)
    learning = learn(wb.Problem(plant, COST), wb.LSPI() if dt else wb.OffPolicy())
    points = np.array([[1, 0], [0, 1], [0.5, -1e-6], [1, 1e-3]])
    assert learning.converged and learning.chosen.exact
    assert written(plant, learning.value)(points)[:, 0] == pytest.approx(
        sp.lambdify([x, y], value)(*points.T), rel=1e-7
    )


def test_a_badly_scaled_loop_is_not_said_to_run_away():
    problem = wb.Problem(wb.Plant({x: 1e6 * y, y: u}, [u], domain=BOX, dt=1), COST)
    simulator = Simulator.of(ClosedLoop.declared(problem.plant, {u: 0}), Rig(problem))
    assert simulator.run(np.array([[0.0, 1.0]])).costs == pytest.approx(1e12 + 1)


def test_the_hand_over_finds_a_basin_that_is_a_speck_of_the_domain():
    problem = scalar(x + u, plant={"input_limits": {u: (-0.03, 0.03)}})
    task = make_task(problem)
    (state,) = problem.plant.x
    law = problem.plant.clipped([-3 * state + 2e4 * state**3])  # it has another rest point at 0.01
    controller, comparison = safeguard(task, Function.written(task.policy_law(law), law), np.random.default_rng(0))
    states = np.linspace(0.001, 0.029, 200)[:, None]
    assert (states + controller(states) < 0).all() and not comparison.losses
