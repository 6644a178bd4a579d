import numpy as np
import pytest
import sympy as sp

import workbench as wb
from workbench.symbolic.taylor import Taylor

x, y, z, u = sp.symbols("x y z u")


@pytest.mark.parametrize(("degree", "cost"), [(2, 7533.4908), (3, 7062.1465), (4, 6957.1875), (5, 6924.2655)])
def test_lorenz(degree, cost):
    dynamics = {x: 10 * (y - x) + u, y: 28 * x - y - x * z, z: x * y - 8 * z / 3}
    plant = wb.Plant(dynamics, [u], domain={x: (-10, 10), y: (-20, 20), z: (-40, 40)})
    series = wb.series_solution(wb.Problem(plant, x**2 + y**2 + z**2 + u**2), degree)
    assert float(series.value.subs({x: 10, y: 10, z: 10})) == pytest.approx(cost, abs=1e-4)


@pytest.mark.parametrize(("states", "inputs"), [(1, 1), (3, 2)])
def test_recovers_a_known_quartic_value(states, inputs):
    problem = wb.random_problem(states, inputs, seed=3, degree=4)
    error = wb.series_solution(problem, 5).value - problem.plant.present(problem.exact_value)
    assert max(map(abs, sp.Poly(error, *problem.plant.states).coeffs())) < 1e-10


@pytest.mark.parametrize("dt", [None, 1])
def test_residual_falls_with_the_next_degree_about_a_shifted_equilibrium(dt):
    rate = sp.exp(x - 1) - 3 + x**2 * u
    plant = wb.Plant({x: rate + (x if dt else 0)}, [u], domain={x: (0.5, 1.5)}, equilibrium={x: 1, u: 2}, dt=dt)
    series = wb.series_solution(wb.Problem(plant, (x - 1) ** 2 + (u - 2) ** 2), 5)
    change = series.value.subs(x, x + rate) - series.value if dt else series.value.diff(x) * rate
    equation = (x - 1) ** 2 + (u - 2) ** 2 + change
    for function, order in ((equation, 6), (equation.diff(u), 5)):
        far, near = (function.subs(series.policy).subs(x, 1 + sp.Rational(1, k)).evalf(30) for k in (200, 400))
        assert np.log2(float(far / near)) == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize(
    ("term", "smooth"),
    [
        (sp.sqrt(2 + x) / sp.cos(x), None),
        ((2 + x) ** x + sp.atan2(1 + x, x - 2), None),
        (sp.sinc(x), 1 - x**2 / 6 + x**4 / 120),
        (sp.Abs(x - 1) * sp.sign(x - 2) + sp.Min(x, 1) + sp.Piecewise((0, x > 1), (x**2, True)), 2 * x - 1 + x**2),
    ],
)
def test_taylor_coefficients(term, smooth):
    expected = [float((smooth or term).diff(x, k).subs(x, 0) / sp.factorial(k)) for k in range(5)]
    assert Taylor([x], 4).expand(term) == pytest.approx(expected, abs=1e-13)


def test_refuses_a_kink_and_too_many_terms():
    problem = wb.Problem(wb.Plant({x: u - x * sp.Abs(x)}, [u], domain={x: (-1, 1)}), x**2 + u**2)
    with pytest.raises(wb.InputError, match=r"Abs.*not smooth"):
        wb.series_solution(problem, 3)
    with pytest.raises(wb.InputError, match="Lower the degree"):
        wb.series_solution(wb.random_problem(4, linear=True), 30)
