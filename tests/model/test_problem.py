import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x, y
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.model.file import load

BOX = {x: (-1, 1), y: (-1, 1)}


@pytest.mark.parametrize(
    ("cost", "words"),
    [
        (x**2 + 4 * x * u + u**2, "indefinite: it is -3 at x = .*1, u = .*2"),
        (x**2 + 4 * x**3 * u + u**2, "indefinite"),
        (x**2 + (1 - 2 * x**2) * u**2, "not convex"),
        (x**2 + u**2 / (1 + u**2), "not convex"),
        (x**2 - sp.log(1 - u**2), "no value at .*input_limits"),
        (x**2 + u**4, "does not rise with u"),
        (x**2 + sp.Abs(u), "kink"),
        ((x - u) ** 2 + (2 * x - 2 * u) ** 2 / 3, "cannot see the mode in x"),
        (x**2, "does not rise with u"),
        (x**2 - u**2, "does not rise with u"),
        (u**2 - x**2, "indefinite"),
        (u**2 + x**2 - 2 * x**4, "indefinite"),
        (u**2 + x**2 + 1, "zero and least"),
        (u**2 + (x - 0.5) ** 2, "zero and least"),
        (u**2 + x**2 + x, "slope in x"),
        (u**2 + sp.Abs(x), "kink"),
        ((u - 1) ** 2 + x**2, "least at u = 1"),
        (u**2, "cannot see the mode in x"),
        (u**2 + y**2, "undeclared symbol y"),
    ],
)
def test_bad_costs_are_refused(cost, words):
    with pytest.raises(wb.InputError, match=words):
        scalar(x + u, cost)


def test_a_full_weight_is_read_and_a_singular_one_refused():
    v = sp.Symbol("v")
    plant = wb.Plant({x: u, y: v}, [u, v], domain=BOX)
    assert wb.Problem(plant, x**2 + y**2 + 2 * u**2 + u * v + v**2).input_cost.r.tolist() == [[2, 0.5], [0.5, 1]]
    with pytest.raises(wb.InputError, match="singular"):
        wb.Problem(plant, x**2 + y**2 + (u + v) ** 2)


def test_a_semidefinite_cost_may_see_a_mode_through_another():
    plant = wb.Plant({x: y, y: u}, [u], domain=BOX)
    assert wb.Problem(plant, x**2 + u**2).q.tolist() == [[1, 0], [0, 0]]
    with pytest.raises(wb.InputError, match="cannot see the mode in x,"):
        wb.Problem(plant, y**2 + u**2)


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([None, 0.1]))
def test_a_hidden_mode_is_refused_just_when_it_is_unstable(seed, unstable, dt):
    rng, states = np.random.default_rng(seed), sp.Matrix(sp.symbols("s:3"))
    a, b = sp.Matrix(rng.integers(-3, 4, (3, 3))), sp.Matrix([0, 1, 0])
    a[0, 1], a[2, :] = 1, sp.Matrix([[0, 0, 2 if unstable else sp.Rational(-1, 2)]])
    turn = sp.eye(3) + sp.Matrix(np.tril(rng.integers(-2, 3, (3, 3)), -1))
    turn = turn @ turn.T
    rates = turn @ a @ turn.inv() @ states + turn @ b * u
    plant = wb.Plant(dict(zip(states, rates)), [u], domain=dict.fromkeys(states, (-1, 1)), dt=dt)
    if unstable:
        with pytest.raises(wb.InputError, match=r"not stabilisable.*eigenvalue 2,"):
            wb.Problem(plant, states.dot(states) + u**2)
    else:
        assert wb.Problem(plant, states.dot(states) + u**2).q.trace() == 3


def test_the_cost_is_centred_on_the_refined_equilibrium():
    plant = wb.Plant(
        {x: 2 - x**2, y: u - y - 0.33333333}, [u], domain={x: (1, 2), y: (-1, 1)}, equilibrium={x: 1.414, u: 0.3333}
    )
    problem = wb.Problem(plant, (x - 1.414) ** 2 + y**2 + (u - 0.3333) ** 2)
    assert [plant.at_rest(e) for e in (problem.cost, *(problem.cost.diff(s) for s in plant.x + plant.u))] == [0] * 4


def test_declared_bases_are_centred_and_limited():
    problem = scalar(u, value_basis=[1, x, sp.cos(x), sp.exp(x)], policy_basis=[sp.exp(x)])
    assert list(map(problem.plant.present, problem.value_basis)) == [sp.cos(x) - 1, sp.exp(x) - 1 - x]
    assert list(map(problem.plant.present, problem.policy_basis)) == [sp.exp(x) - 1]
    with pytest.raises(wb.InputError, match="limit is 1000"):
        scalar(u, value_basis=[x**2] * 1001)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rate = math.sin(x)", "Use sympy's functions"),
        ("rate = max(x, 0)", "Piecewise"),
        ("rate = z", "sympy.symbols"),
        ("rate = (x", "not valid Python"),
        ("wb.Plant({x: 1}, domain={x: (-1, 1)})", "not an equilibrium"),
        ("wb.Plant({x: -x}, domian={})", "domian"),
    ],
)
def test_an_error_in_a_model_file_shows_the_line(tmp_path, line, words):
    path = tmp_path / "model.py"
    path.write_text(f"import math, sympy, workbench as wb\nx = sympy.Symbol('x')\n{line}\n")
    with pytest.raises(wb.InputError, match=words) as caught:
        load(path)
    assert f"line 3:\n    {line}\n" in str(caught.value)


def test_a_model_file_can_import_its_neighbour_and_must_define_a_problem(tmp_path):
    (tmp_path / "neighbour_of_the_model.py").write_text("mass = 3\n")
    (tmp_path / "model.py").write_text("from neighbour_of_the_model import mass\n")
    file = load(tmp_path / "model.py")
    assert file.get("mass") == 3
    assert len(list(tmp_path.iterdir())) == 2
    with pytest.raises(wb.InputError, match="does not define `problem`"):
        _ = file.problem
