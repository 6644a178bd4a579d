"""What people write at first either works, or is answered with what to write."""

import pytest
import sympy as sp
from examples import ROOT, model, u, x, y

import workbench as wb
from workbench.model.file import load

m, k = sp.symbols("m k")
q = sp.Function("q")(wb.t)
BOX = {x: (-1, 1)}
RANGED = {"parameters": {k: 1}, "parameter_ranges": {k: (0.5, 2)}}


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "models").glob("*.py")))
def test_every_example_model_loads(name):
    assert isinstance(model(name).problem_or_plant, wb.Problem | wb.Plant) and model(name).heading["description"]


def test_parameters_may_stand_in_ranges_limits_and_the_equilibrium():
    plant = wb.Plant(
        {x: u / m - 9.81},
        [u],
        domain={x: (0, 2 * k)},
        parameters={m: 2, "k": 0.5},
        parameter_ranges={m: (0.9 * m, 1.1 * m)},
        equilibrium={x: k, u: 9.81 * m},
        input_limits={u: [None, 80 * k]},
    )
    assert (plant.domain, plant.input_limits) == (((0, 1),), ((-sp.oo, 40),))
    assert plant.x_rest + plant.u_rest == (sp.Rational("0.5"), sp.Rational("19.62"))
    assert list(plant.parameter_ranges.values()) == [(sp.Rational("1.8"), sp.Rational("2.2"))]


def test_a_policy_may_be_a_column_or_one_expression():
    plant = wb.Plant({x: y, y: u}, [u], domain={x: (-1, 1), y: (-1, 1)})
    expected = plant.adopt_policy({u: -2 * x - y})
    assert plant.adopt_policy(-sp.Matrix([[2, 1]]) * sp.Matrix([x, y])) == plant.adopt_policy(-2 * x - y) == expected
    with pytest.raises(wb.InputError, match="must be a dict"):
        plant.adopt_policy(sp.Matrix([x, y]))


@pytest.mark.parametrize(
    ("dynamics", "settings", "words"),
    [
        (sp.Matrix([u]), {}, r"dict\(zip\(states, rates\)\)"),
        ({q.diff(): u - q}, {"domain": {q: (-1, 1)}}, "Each key is a state"),
        ({q.diff(wb.t, 2): u - q}, {"domain": {q: (-1, 1), q.diff(): (-1, 1)}}, "second order"),
        ({x: u}, {"domain": {**BOX, u: (-1, 1)}}, "input_limits"),
        ({x: u + y}, {}, "list it in inputs"),
        ({x: u / m}, {"parameters": {m: 0}}, "1/m, which is not finite and real with m = 0"),
        ({x: u * sp.sqrt(m - k)}, {"parameters": {m: 1, k: 2}}, "with m = 1, k = 2"),
        ({x: u / m}, {"parameters": {m: 2 * k, k: 1}}, r"write m = 2\*k above"),
        ({x: u}, RANGED | {"input_limits": {u: (-k, 2)}}, "k has a range and is used in input_limits"),
        ({x: u}, RANGED | {"domain": {x: (-1, 2 * k)}}, "k has a range and is used in domain"),
        ({x: u}, {"equilibrium": {x: k}}, "undeclared symbol k"),
        (
            {x: u - x**2},
            {"domain": {x: (1, 5)}, "equilibrium": {x: 2}, "input_limits": {u: (0, 9)}},
            "at rest at x = 2, u = 4",
        ),
    ],
)
def test_refusals_say_what_to_write(dynamics, settings, words):
    with pytest.raises(wb.InputError, match=words):
        wb.Plant(dynamics, [u], **{"domain": BOX, **settings})


def test_a_caret_is_explained(tmp_path):
    (tmp_path / "m.py").write_text("import sympy\nsympy.Symbol('x')^2.5\n")
    with pytest.raises(wb.InputError, match=r"x\*\*2"):
        load(tmp_path / "m.py")
