import numpy as np
import pytest
import scipy.optimize
import sympy as sp

import workbench as wb
from workbench.symbolic.identity import is_zero

x, y, u, w = sp.symbols("x y u w")
BOX = {x: (-1, 1), y: (-1, 1)}


def scalar(rate, state_cost=x**2, **options):
    return wb.Problem(wb.Plant({x: rate}, [u], domain={x: (-1, 1)}, **options), state_cost + u**2)


def test_proves_the_papers_solution_and_refutes_a_near_miss():
    gain = sp.cos(2 * x) + 2
    plant = wb.Plant({x: y - x, y: -(x + y) / 2 + y * gain**2 / 2 + gain * u}, [u], domain=BOX)
    problem = wb.Problem(plant, x**2 + y**2 + u**2, exact_value=x**2 / 2 + y**2)
    assert wb.check_solution(problem).status == "proved"
    assert sp.expand(wb.improved_policy(problem, x**2 / 2 + y**2)[u] + gain * y) == 0
    miss = wb.check_solution(problem, 0.5001 * x**2 + y**2)
    assert not miss
    assert abs(wb.hjb_residual(problem, 0.5001 * x**2 + y**2).subs(miss.state)) > 1e-5


@pytest.mark.parametrize(
    ("value", "status", "word"),
    [
        ((1 + sp.sqrt(2)) * x**2, "proved", "identically"),
        (2.414213562373095 * x**2, "tested", "states"),
        ((1 - sp.sqrt(2)) * x**2, "refuted", "stabilising"),
        ((1 + sp.sqrt(2)) * x**2 + 1, "refuted", "at rest"),
    ],
)
def test_only_the_stabilising_root_passes(value, status, word):
    check = wb.check_solution(scalar(x + u), value)
    assert check.status == status
    assert word in check.reason


def test_discrete_solutions():
    golden = (1 + sp.sqrt(5)) / 2
    assert wb.check_solution(scalar(x + u, dt=1), golden * x**2).status == "proved"
    assert not wb.check_solution(scalar(x + u, dt=1), (1 - golden) * x**2)
    idle = wb.Plant({x: x + u, y: y / 2}, [u], domain=BOX, dt=1)
    problem = wb.Problem(idle, x**2 + 15 * y**4 / 16 + u**2)
    assert wb.check_solution(problem, golden * x**2 + y**4).status == "tested"
    assert not wb.check_solution(problem, golden * x**2 + 2 * y**4)


def test_limits_change_the_solution():
    problem = scalar(u, input_limits={u: (-0.5, 0.5)})
    assert not wb.check_solution(problem, x**2)
    beyond = 2 * sp.Abs(x) ** 3 / 3 + sp.Abs(x) / 2 - sp.Rational(1, 12)
    assert wb.check_solution(problem, sp.Piecewise((x**2, x**2 < 0.25), (beyond, True))).status == "tested"


def test_coupled_limits_give_the_constrained_minimiser():
    plant = wb.Plant({x: u, y: w}, [u, w], domain=BOX, input_limits={u: (-0.5, 0.3), w: (-1, 0.6)})
    policy = wb.improved_policy(wb.Problem(plant, x**2 + y**2 + 2 * u**2 + 2 * u * w + w**2), x**2 + y**2)
    law, root = sp.lambdify([x, y], [policy[u], policy[w]]), np.linalg.cholesky([[2, 1], [1, 1]])
    for point in np.random.default_rng(0).uniform(-2, 2, (60, 2)):
        best = scipy.optimize.lsq_linear(root.T, -np.linalg.solve(root, point), ([-0.5, -1], [0.3, 0.6]), "bvls")
        assert law(*point) == pytest.approx(best.x, abs=1e-9)


@pytest.mark.parametrize(
    "zero",
    [
        sp.cos(2 * x) - 1 + 2 * sp.sin(x) ** 2,
        sp.tan(x) ** 2 + 1 - 1 / sp.cos(x) ** 2,
        (sp.sqrt(1 + x**2) - x) * (sp.sqrt(1 + x**2) + x) - 1,
        (sp.exp(x) + sp.exp(-x)) ** 2 - sp.exp(2 * x) - sp.exp(-2 * x) - 2,
        1 / (1 + x**2) + x**2 / (1 + x**2) - 1,
    ],
)
def test_identities(zero):
    assert is_zero(zero)
    assert not is_zero(zero + x / 10**30)


def test_no_false_or_runaway_proof():
    assert not is_zero(sp.sqrt(x**2) - x)
    assert not is_zero(sum(sp.symbols("a:30")) ** 40 - 1)
