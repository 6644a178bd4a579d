"""Costs that are not u' R u: their minimisers, what the rig meters, and the reference solutions."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x, y
from scipy.integrate import quad
from scipy.optimize import minimize_scalar

import workbench as wb
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law
from workbench.symbolic.lqr import starting_policy

BARRIER = 2 * u * sp.atanh(u) + sp.log(1 - u**2)


def limited(input_part, limit=1):
    return scalar(u, x**2 + input_part, {"input_limits": {u: (-limit, limit)}})


@pytest.mark.parametrize(
    ("input_part", "limit"),
    [
        (BARRIER, 1),
        (2 * 0.3 * u * sp.atanh(u / 0.3) + 0.3**2 * sp.log(1 - u**2 / 0.3**2), 0.3),
        ((1 + u) * sp.log(1 + u) + (1 - u) * sp.log(1 - u), 1),
        (-3 * sp.log(1 - u**2 / 4), 2),
        (-sp.log(sp.cos(u)), 1.5),
        (sp.cosh(2 * u) - 1, 1),
        (u**2 + 1.5 * u**4, 5),
        (u**2 + x * u, 1),
        ((1 + x**2) * u**2 + sp.sin(x) * u / 2, 1),
        (BARRIER + x * u / 2, 1),
    ],
)
def test_the_minimiser_matches_a_search(input_part, limit):
    cost = pickle.loads(pickle.dumps(limited(input_part, limit).input_cost))
    written = sp.lambdify([x, u], input_part)
    assert cost.has_minimiser and not cost.is_quadratic
    for state, slope in np.random.default_rng(0).uniform(-1, 1, (8, 2)) * [1, 4]:
        best = minimize_scalar(
            lambda v, s=state, p=slope: written(s, v) + p * v, bounds=(-limit, limit), options={"xatol": 1e-9}
        )
        found = cost.feedback_at(np.array([state]), np.array([slope]))
        assert found[0] == pytest.approx(best.x, abs=1e-6)
        assert cost(np.array([state]), found) + slope * found[0] == pytest.approx(best.fun, abs=1e-6)


@pytest.mark.parametrize("input_part", [u**2 + u**6, u**2 + u**4 + u**6, u**2 + sp.Max(0, u - 0.5) ** 2])
def test_a_cost_of_no_known_form_says_so(input_part):
    problem = limited(input_part)
    assert not problem.input_cost.has_minimiser
    with pytest.raises(wb.InputError, match="no closed form"):
        wb.improved_policy(problem, x**2)


def metered(problem, policy):
    return Rig(problem).settle(policy_law(problem.plant, policy), np.array([[1.0]]), 100, 1e-10).costs[0]


def test_the_rig_meters_a_barrier_on_its_limit():
    problem = limited(BARRIER)
    rate = sp.lambdify(x, x**2 + BARRIER.subs(u, 2 * x))
    expected = 7 / 24 + math.log(2) + quad(lambda s: rate(s) / (2 * s), 0, 0.5)[0]  # on the limit down to x = 1/2
    assert metered(problem, problem.plant.adopt_policy(-2 * x)) == pytest.approx(expected, rel=1e-6)


def test_an_input_of_infinite_cost_is_charged_and_the_starting_policy_avoids_it():
    problem = limited(-sp.log(1 - u**2) / 100)
    assert metered(problem, problem.plant.adopt_policy(-2 * x)) == np.inf
    assert metered(problem, starting_policy(problem)) < 1


def test_a_cross_term_enters_the_gain_and_the_solution():
    problem = scalar(x + u, 3 * x**2 + 2 * x * u + u**2)  # (p + 1)^2 = 2 p + 3
    derived = wb.derive(problem)
    assert (derived.N[0, 0], derived.K[0, 0]) == pytest.approx((1, 1 + math.sqrt(2)))
    assert wb.check_solution(problem, sp.sqrt(2) * x**2).status == "proved"
    assert not wb.check_solution(problem, -sp.sqrt(2) * x**2)


def test_dynamics_that_are_not_affine():
    problem = scalar(u + u**3, x**2 + x**4 / 2 + u**2 + 3 * u**4 / 2)  # V = x^2 and u = -x
    assert wb.check_solution(problem, x**2).status == "tested"
    assert not wb.check_solution(problem, x**2 + x**4 / 10)
    assert metered(problem, problem.plant.adopt_policy(-x)) == pytest.approx(1, rel=1e-6)
    series = wb.series_solution(problem, 6)
    for found, expected in ((series.value, x**2), (series.policy[u], -x)):
        assert float(found.subs(x, 0.9)) == pytest.approx(float(expected.subs(x, 0.9)), abs=1e-12)
    assert "not affine" in repr(wb.derive(problem))


@pytest.mark.parametrize("dt", [None, 0.5])
def test_the_series_leaves_a_residual_of_its_next_degree(dt):
    rates = {x: y, y: sp.sin(x) / 2 + x * y + u + u**2 * x}
    plant = wb.Plant(rates, [u], domain={x: (-1, 1), y: (-1, 1)}, dt=dt)
    cost = x**2 + y**2 + x * u / 2 + sp.cosh(u) - 1
    series = wb.series_solution(wb.Problem(plant, cost), 5)
    value = series.value
    change = value.subs(rates, simultaneous=True) - value if dt else sum(value.diff(s) * rates[s] for s in rates)
    for expression, order in ((cost + change, 6), ((cost + change).diff(u), 5)):
        residual = sp.lambdify([x, y], expression.subs(series.policy))
        assert math.log2(residual(0.02, 0.01) / residual(0.01, 0.005)) == pytest.approx(order, abs=0.3)
