import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.model import ClosedLoop

x, y, u, f = sp.symbols("x y u f")
BOX = {x: (-1, 1), y: (-1, 1)}


@settings(max_examples=6)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 99), st.sampled_from([2, 4]))
def test_random_problems_have_their_value_and_a_poor_stable_start(states, inputs, seed, degree):
    problem = wb.random_problem(states, inputs, seed=seed, degree=degree)
    plant, linear = problem.plant, problem.plant.unit.linearisation
    assert wb.check_solution(problem).status == "proved"
    p = scipy.linalg.solve_continuous_are(linear.a, linear.b, problem.q, problem.input_cost.r)
    assert np.array(plant.at_rest(sp.hessian(problem.exact_value, plant.x).as_immutable()), float) == pytest.approx(
        2 * p
    )
    loop = ClosedLoop(plant, problem.initial_policy).matrix
    assert np.linalg.eigvals(loop).real.max() < 0
    assert not np.allclose(loop, linear.a - linear.b @ np.linalg.solve(problem.input_cost.r, linear.b.T @ p), atol=1e-3)
    assert problem.input_cost.r.all()


def test_the_seed_fixes_the_plant():
    first, again, other = (wb.random_problem(2, seed=seed, linear=True).plant for seed in (1, 1, 2))
    assert first.rates == again.rates != other.rates
    assert all(sp.Poly(rate).total_degree() == 1 for rate in first.rates)


def test_the_missing_entry_is_the_papers():
    given = {"inputs": [u], "domain": BOX, "cost": x**2 + y**2 + u**2}
    problem = wb.converse_entry(x**2 / 2 + y**2, {x: y - x, y: f + sp.sin(x) * u}, f, **given)
    assert sp.expand(problem.plant.present(problem.plant.f[1]) + (x + y) / 2 - y * sp.sin(x) ** 2 / 2) == 0
    with pytest.raises(wb.InputError, match="division by 2\\*y"):
        wb.converse_entry(x**2 + y**2, {x: y - x, y: f + u}, f, **given)


def test_the_cost_follows_from_the_value():
    problem = wb.converse_cost(2 * x**2, wb.Plant({x: x / 2 - x**3 + u}, [u], domain={x: (-1, 1)}))
    assert sp.expand(problem.plant.present(problem.state_cost)) == 2 * x**2 + 4 * x**4
    with pytest.raises(wb.InputError, match="indefinite"):
        wb.converse_cost(x**2, wb.Plant({x: x**3 + u}, [u], domain={x: (-1, 1)}))


@pytest.mark.parametrize(
    ("value", "options", "word"),
    [(x**2 - y**2, {}, "not optimal"), (x**2 + y**2, {"skew": sp.eye(2)}, "transpose"), (x**2, {"damping": 1}, "rows")],
)
def test_bad_ingredients_are_refused(value, options, word):
    with pytest.raises(wb.InputError, match=word):
        wb.converse_plant(value, [1, 1], inputs=[u], domain=BOX, **options)
