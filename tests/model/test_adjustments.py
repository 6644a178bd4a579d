"""Whatever is moved to make a typed model exact is small beside each state's own range, and is reported."""

import math

import pytest
import sympy as sp
from examples import u, x, y
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.model import ClosedLoop
from workbench.model.tangent import without_tangent
from workbench.report.model import model_section
from workbench.studies.records import model_record

FAR = {"domain": {x: (599, 601)}, "equilibrium": {x: 600}}
BOX = {x: (-1, 1), y: (-1, 1)}


@pytest.mark.parametrize(
    ("rate", "options", "law"),
    [
        (x - 600 + u, FAR, -2 * (x - 600.55)),
        (x - 600 + u, FAR, -1.001 * (x - 600.005)),  # a small offset, which the slow loop multiplies by 1000
        (u - 1e6 - x, {"domain": {x: (-1, 1)}, "equilibrium": {u: 1e6}}, 1e6 + 300 - x),
        (u, FAR, 0.5 - sp.tanh(1e4 * (x - 600)) / 10),  # steep at rest, and too weak to cancel the offset
    ],
)
def test_a_policy_that_rests_elsewhere_is_refused(rate, options, law):
    with pytest.raises(wb.InputError, match="resting input"):
        ClosedLoop.declared(wb.Plant({x: rate}, [u], **options), {u: law})


@pytest.mark.parametrize(
    "cost",
    [
        (x - 600.9) ** 2 + y**2 + (u - 600) ** 2,
        1e8 * (x - 600) ** 2 + (y - 0.5) ** 2 + (u - 600) ** 2,
        1e8 * (x - 600) ** 2 + y**2 + 0.5 + (u - 600) ** 2,
        (x - 600) ** 2 + y**2 + (u - 600.9) ** 2,
    ],
)
def test_a_cost_that_is_least_elsewhere_is_refused(cost):
    domain = {x: (599, 601), y: (-1, 1)}
    plant = wb.Plant({x: y, y: u - 600}, [u], domain=domain, equilibrium={x: 600, u: 600})
    with pytest.raises(wb.InputError, match="least at"):
        wb.Problem(plant, cost)


@pytest.mark.parametrize(
    "dynamics",
    [
        {x: -1e8 * (x - 1e6), y: 2 - y},
        {x: 1e6 - x, y: 10**8 * (x - 10**6) + (1 - 2 * y) / 100},
        {x: 1e6 + 0.9 - x, y: -y},
        {x: -1e8 * (x - 1e6), y: sp.Rational(1, 10**9)},
    ],
)
def test_a_point_that_is_not_at_rest_is_refused_beside_a_large_state(dynamics):
    with pytest.raises(wb.InputError, match="not an equilibrium"):
        wb.Plant(dynamics, domain={x: (1e6 - 1, 1e6 + 1), y: (-1, 1)}, equilibrium={x: 1e6})


@given(st.integers(-8, 8), st.integers(-8, 8))
def test_each_state_is_refined_whatever_the_speed_of_the_other(first, second):
    dynamics = {x: 10.0**first * (2 - x**2), y: 10.0**second * (3 - y**2 + (x**2 - 2))}
    plant = wb.Plant(dynamics, domain={x: (1, 2), y: (1, 2)}, equilibrium={x: 1.414, y: 1.732})
    assert plant.unit.x_rest == pytest.approx([math.sqrt(2), math.sqrt(3)], rel=1e-15)


def test_rounding_moves_nothing():
    plant = wb.Plant({x: y, y: u - sp.sin(x)}, [u], domain={x: (2, 4), y: (-1, 1)}, equilibrium={x: math.pi})
    problem = wb.Problem(plant, 1 + sp.cos(x) + y**2 + u**2)
    assert plant.adjustments == problem.adjustments == ()
    assert [plant.at_rest(e) for e in (problem.cost, problem.cost.diff(plant.x[0]))] == [0, 0]


def test_every_move_is_in_the_record_and_the_report():
    plant = wb.Plant({x: sp.sin(x) + u}, [u], domain={x: (0, 2)}, equilibrium={x: 1, u: -0.8415})
    problem = wb.Problem(plant, (x - 1.0001) ** 2 + (u + 0.8415) ** 2, initial_policy={u: -0.8414 - 9 * (x - 1)})
    loop = ClosedLoop.declared(plant, {u: -0.8416 - 5 * (x - 1)})
    rest = pytest.approx(-math.sin(1), rel=1e-15)
    assert [tuple(move.values()) for move in model_record(plant, problem, loop)["adjustments"]] == [
        ("equilibrium", "u", -0.8415, rest),
        ("cost centre", "x", 1.0001, 1),
        ("cost centre", "u", -0.8415, rest),
        ("initial policy", "u", -0.8414, rest),
        ("policy", "u", -0.8416, rest),
    ]
    assert len(model_section(plant, problem, loop=loop).blocks[-1].rows) == 5
    assert plant.at_rest(loop.policy[0]) == plant.u_rest[0]


@pytest.mark.parametrize(
    ("flat", "slope"),
    [
        (x**2 * sp.Abs(sp.log(1 + x)), x),
        (x * sp.sqrt(x**2 + y**2), 3 * y),
        (x**2 * sp.sqrt(sp.Abs(y)), -x),
        (sp.sinc(y) * x - x, x),
    ],
)
def test_a_term_with_no_symbolic_slope_does_not_hide_the_slope_of_another(flat, slope):
    plant = wb.Plant({x: -x, y: -y}, domain={x: (-0.5, 0.5), y: (-1, 1)})
    assert without_tangent(plant, plant.adopt(flat + slope + 2, "V")) == plant.adopt(flat, "V")


@pytest.mark.parametrize("function", [sp.sqrt(sp.Abs(x)), x * (1 + sp.sqrt(x**2 + y**2)), sp.sqrt(x**2 + y**2)])
def test_a_slope_that_cannot_be_found_is_not_taken_as_zero(function):
    plant = wb.Plant({x: -x, y: -y}, domain=BOX)
    with pytest.raises(wb.InputError, match="no slope"):
        without_tangent(plant, plant.adopt(function, "V"))
