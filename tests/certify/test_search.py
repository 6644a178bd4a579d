"""The search for a Lyapunov function. Each region is audited with plain sympy and numpy."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.certify import prove_region
from workbench.certify.budget import Work
from workbench.certify.search.field import VectorField
from workbench.certify.search.shape import Basis, Shape
from workbench.model import ClosedLoop
from workbench.model.text import text

x, y, a = sp.symbols("x y a")
VAN_DER_POL = {x: -y, y: x + (x**2 - 1) * y}


def boxed(rates, reach=3, **options):
    return wb.Plant(rates, domain=dict.fromkeys(rates, (-reach, reach)), **options)


def audited_area(region, rates, reach=3, centre=(0, 0), discrete=False):
    """Check the claim on a polar grid, after a round trip through text, and return the region's area."""
    lyapunov = sp.sympify(text(region.lyapunov))
    change = lyapunov.xreplace(rates) - lyapunov if discrete else sum(lyapunov.diff(s) * f for s, f in rates.items())
    angles, radii = np.linspace(0, 2 * np.pi, 120, endpoint=False)[:, None], np.linspace(0, 1.5 * reach, 601)[1:]
    points = centre[0] + radii * np.cos(angles), centre[1] + radii * np.sin(angles)
    values, changes = sp.lambdify([x, y], [lyapunov, change], cse=True)(*points)
    inside = np.maximum.accumulate(values, axis=1) <= region.level
    assert (values[inside] > 0).all() and (changes[inside] < 0).all()
    assert abs(np.array(points))[:, inside].max() <= reach
    return np.pi * np.mean(((inside.sum(1) + 0.5) * radii[0]) ** 2)


def test_van_der_pol_nearly_fills_its_basin():
    region = wb.certify_region(boxed(VAN_DER_POL), time_budget=Work(60))
    area = audited_area(region, VAN_DER_POL)
    assert 0.98 * 13.72 < area < 13.72
    assert region.volume == pytest.approx(area, rel=0.01)
    assert len(text(region.lyapunov)) < 2000


def test_the_default_search_goes_on_while_it_gains():
    """At mu = 3 the limit cycle encloses 20.49."""
    rates = {x: -y, y: x + 3 * (x**2 - 1) * y}
    region = prove_region(ClosedLoop(boxed(rates, 6)))
    assert audited_area(region, rates, 6) > 0.95 * 20.49
    assert not region.budget_ended
    assert prove_region(region.loop, time_budget=Work(0.5)).budget_ended


@pytest.mark.parametrize(("spring", "is_easy"), [(x, True), (x - x**3 / 4, False)])
def test_a_wide_ellipse_ends_the_default_search_only_if_nothing_but_the_domain_limits_it(spring, is_easy):
    region = prove_region(ClosedLoop(boxed({x: y, y: -spring - y})))
    assert (sp.total_degree(region.lyapunov) == 2) == is_easy


def test_more_time_proves_more():
    short, long = (wb.certify_region(boxed(VAN_DER_POL), time_budget=Work(seconds)) for seconds in (1e-3, 3))
    assert 0 < audited_area(short, VAN_DER_POL) < short.volume * 1.01 < long.volume


def test_a_loop_with_sines_off_centre():
    rates = {x: y, y: -sp.sin(x - 1) - y}
    region = wb.certify_region(boxed(rates, 4, equilibrium={x: 1}), time_budget=Work(4))
    assert audited_area(region, rates, 4, centre=(1, 0)) > 30


def test_a_discrete_loop():
    rates = {s: s + rate / 10 for s, rate in VAN_DER_POL.items()}
    region = wb.certify_region(boxed(rates, dt=0.1), time_budget=Work(4))
    assert audited_area(region, rates, discrete=True) > 10


def test_a_parameter_range_is_covered_throughout():
    rates = {x: -y, y: x + a * (x**2 - 1) * y}
    region = wb.certify_region(boxed(rates, parameters={a: 1}, parameter_ranges={a: (0.7, 1.3)}), time_budget=Work(4))
    for value in (0.7, 0.9, 1.3):
        assert audited_area(region, {s: rate.subs(a, value) for s, rate in rates.items()}) > 9


def test_a_parameter_that_moves_the_equilibrium_gives_no_region():
    region = wb.certify_region(boxed({x: a - x}, parameters={a: 0}, parameter_ranges={a: (-0.1, 0.1)}))
    assert region.level == 0
    assert "moves the equilibrium" in region.reason


@pytest.mark.parametrize("rates", [{x: -(x**3), y: -y}, {x: y - x**3, y: -3 * x - y**3}])
def test_a_marginal_loop_gets_a_region(rates):
    assert audited_area(wb.certify_region(boxed(rates)), rates) > 16


def test_an_unstable_loop_gets_none_and_a_reason():
    region = wb.certify_region(boxed({x: y, y: x}), candidates=[x**2 - y**2])
    assert region.level == 0
    assert "not exponentially stable" in region.reason


def test_a_range_that_reaches_instability_is_named():
    region = wb.certify_region(boxed({x: a * x}, parameters={a: -2}, parameter_ranges={a: (-3, 0.5)}))
    assert (region.level, region.reason) == (0, "The linearised loop is unstable at a = 0.5.")


def test_poor_candidates_are_passed_over():
    region = wb.certify_region(boxed(VAN_DER_POL), candidates=[x**2, x + 1, 0, x**2 + y**2], time_budget=Work(4))
    assert audited_area(region, VAN_DER_POL) > 12


def test_a_wide_candidate_ends_a_short_search(monkeypatch):
    monkeypatch.delattr(VectorField, "__init__")
    region = wb.certify_region(boxed({x: -x, y: -y}), candidates=[x**2 + 9 * y**2, x**2 + y**2], time_budget=Work(2))
    assert region.lyapunov == x**2 + y**2
    assert region.volume == pytest.approx(9 * np.pi, rel=1e-3)


def test_a_candidate_beats_a_smaller_region_of_the_search():
    candidate = x**2 + y**2 + x**30 + y**30
    region = wb.certify_region(boxed({x: -x, y: -y}), candidates=[candidate])
    assert region.lyapunov == candidate


def test_the_search_aims_at_the_starts():
    states = sp.symbols("s:7")
    plant = boxed({s: -s for s in states}, 1)
    corner = dict.fromkeys(states, 0) | dict.fromkeys(states[:2], 0.9)
    plain, aimed = (wb.certify_region(plant, starts=s) for s in (None, dict.fromkeys(states[:2], (0.8, 0.9))))
    assert plain.lyapunov.subs(corner) > plain.level
    assert aimed.lyapunov.subs(corner) < aimed.level


def test_starts_out_of_reach_leave_the_largest_region():
    region = wb.certify_region(boxed(VAN_DER_POL), starts={x: (-2.5, 2.5)}, time_budget=Work(5))
    assert audited_area(region, VAN_DER_POL) > 12


def test_a_box_far_from_rest_that_alone_binds_the_search():
    rates = {x: -x + 2 * x**2 * y, y: -y}
    region = wb.certify_region(boxed(rates, 2), starts={x: (-1.1, -0.9), y: (0.9, 1.1)}, time_budget=Work(2))
    assert region.contains([-1.1, 1.1])


def test_the_plain_ellipsoid_is_proved_when_time_is_too_short_for_the_grown_one():
    angles, speeds = sp.symbols("a:2"), sp.symbols("w:2")
    rates = [-sp.sin(angles[k]) - speeds[k] + sp.sin(angles[k - 1] - angles[k]) / 4 for k in range(2)]
    plant = boxed(dict(zip(angles + speeds, [*speeds, *rates])))
    assert wb.certify_region(plant, time_budget=Work(0.1)).volume > 25


def test_the_search_grows_from_an_offered_ellipsoid():
    z = sp.Symbol("z")
    plant = boxed({x: -x / 100, y: -y, z: -100 * z}, 1)
    region = wb.certify_region(plant, candidates=[x**2 + 2 * y**2 + 3 * z**2], time_budget=Work(0.05))
    assert region.volume > 1.2 * 4 / 3 * np.pi / np.sqrt(6)


def test_with_time_to_spare_five_states_get_a_region_in_which_the_input_clips():
    states, u = sp.symbols("s:5"), sp.Symbol("u")
    rates = {s: -s for s in states} | {states[0]: u - states[0]}
    plant = boxed(rates, 1, inputs=[u], input_limits={u: (-0.1, 0.1)})
    assert wb.certify_region(plant, policy={u: -states[0]}, time_budget=Work(4)).contains({states[0]: 0.8})


def test_a_stiff_loop_gets_close_to_the_best_ellipse():
    rates = {x: -x / 100, y: 50 * x - 100 * y}
    assert audited_area(wb.certify_region(boxed(rates), time_budget=Work(1.5)), rates) > 0.8 * 9 * np.pi


def test_twelve_states_with_sines_get_a_region():
    q, v = sp.symbols("q:6"), sp.symbols("v:6")
    rates = dict(zip(q, v)) | {v[k]: -sp.sin(q[k]) - v[k] + (q[k - 1] - q[k]) / 4 for k in range(6)}
    assert wb.certify_region(boxed(rates), time_budget=Work(0.5)).level > 0


def test_the_result_repeats():
    first, second = (wb.certify_region(boxed({x: -x + x**2}), time_budget=Work(60)) for _ in range(2))
    assert first == second
    assert first.volume == pytest.approx(4, rel=0.03)


@settings(max_examples=8)
@given(st.lists(st.integers(-3, 3), min_size=5, max_size=5))
def test_random_loops_get_true_regions(c):
    rates = {x: -x + c[0] * y + c[1] * x * y + c[2] * y**2, y: -y + c[3] * x**2 + c[4] * y * sp.sin(x)}
    assert audited_area(wb.certify_region(boxed(rates), time_budget=Work(1.2)), rates) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": x**2}, "must be a list"),
        ({"candidates": [a**2]}, "candidate"),
        ({"lyapunov": x**2, "candidates": [x**2]}, "Move lyapunov"),
        ({"starts": {x: (1, -1)}}, "starts"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.certify_region(boxed({x: -x}), **options)


def test_a_shape_matches_its_expression_and_its_slopes():
    rng = np.random.default_rng(0)
    start = Shape.ellipsoid(np.array([[2.0, 0.5], [0.5, 1.0]])).in_basis(Basis(2, 4, even=False))
    shape = Shape(start.basis, start.frame, start.weights + 0.02 * rng.normal(size=len(start.weights)))
    edge, nudge = shape.edge(shape.rays), 1e-6 * rng.normal(size=len(shape.weights))
    assert sp.lambdify([x, y], shape.expression([x, y]))(*edge.T) == pytest.approx(1, abs=1e-5)
    moved = Shape(shape.basis, shape.frame, shape.weights + nudge)
    assert np.log(moved.radii(edge)) == pytest.approx(shape.swelling(edge) @ nudge, abs=1e-9)


def test_a_tiny_budget_gives_a_region_over_parameter_ranges():
    """The nominal Lyapunov equation's quadratic rises at a corner of these ranges."""
    p, v, th, w, u, cart, rod = sp.symbols("p v th w u cart rod")
    dynamics = {p: v, v: (u - th) / cart, th: w, w: (9.81 * sp.sin(th) - (u - th) / cart) / rod}
    ranges = {cart: (0.8, 1.2), rod: (0.4, 0.6)}
    domain = {p: (-2, 2), v: (-3, 3), th: (-0.6, 0.6), w: (-3, 3)}
    plant = wb.Plant(dynamics, [u], domain=domain, parameters={cart: 1, rod: 0.5}, parameter_ranges=ranges)
    law = p + 2.2 * v + 30 * th + 6.7 * w
    region = wb.certify_region(plant, policy={u: law}, time_budget=Work(0.01))
    assert region.level > 0
    form = np.array(sp.hessian(region.lyapunov, plant.states), float)
    slopes = sp.Matrix(list(dynamics.values())).subs(u, law).jacobian(plant.states).subs(th, 0)
    for mass in ranges[cart]:
        for length in ranges[rod]:
            change = form @ np.array(slopes.subs({cart: mass, rod: length}), float)
            assert np.linalg.eigvalsh(change + change.T).max() < 0


def test_ranges_that_no_quadratic_serves_are_named_as_the_cause():
    x, y, k = sp.symbols("x y k")
    ranges = {"parameters": {k: 1}, "parameter_ranges": {k: (0.3, 4)}}
    plant = wb.Plant({x: y, y: -k * sp.sin(x) - y / 4}, domain={x: (-1, 1), y: (-1, 1)}, **ranges)
    region = wb.certify_region(plant, time_budget=Work(0.1))
    assert region.level == 0
    assert "Narrow the ranges" in region.reason


def test_eight_states_with_sines_get_a_wide_region():
    angles, speeds = sp.symbols("a:4"), sp.symbols("w:4")
    rates = [-sp.sin(angles[k]) - speeds[k] + sp.sin(angles[k - 1] - angles[k]) / 4 for k in range(4)]
    plant = wb.Plant(dict(zip(angles + speeds, [*speeds, *rates])), domain=dict.fromkeys(angles + speeds, (-1, 1)))
    assert wb.certify_region(plant, time_budget=Work(2)).volume > 0.3 * np.pi**4 / 24


def test_a_quartic_that_stalls_under_a_network_does_not_end_the_search():
    x1, x2, u = sp.symbols("x1 x2 u")
    policy = sp.sympify(
        "2.45*x1 - 5.17*x2 - 5.02*(-1.70*x1 - 1.33*x2)*tanh(2.73*x1 + 0.03*x2 - 0.27)"
        "+ 2.44*(-1.51*x1 + 0.31*x2)*tanh(0.69*x1 + 1.54*x2 + 1.95)"
        "+ 2.75*(-1.23*x1 + 0.33*x2)*tanh(1.44*x1 + 1.06*x2 + 0.88)"
        "- 2.93*(-0.72*x1 - 1.39*x2)*tanh(1.51*x1 - 0.55*x2 + 1.05)"
        "+ 2.59*(0.99*x1 - 0.73*x2)*tanh(0.72*x1 - 1.02*x2 + 0.52)"
        "- 4.63*(1.85*x1 + 1.03*x2)*tanh(2.67*x1 + 0.28*x2 + 0.24)"
    )
    rates = {x1: x1 + x2 - x1 * (x1**2 + x2**2), x2: x2 - x1 - x2 * (x1**2 + x2**2) + u}
    plant = wb.Plant(rates, [u], domain=dict.fromkeys(rates, (-1.2, 1.2)), input_limits={u: (-1, 1)})
    assert prove_region(ClosedLoop.declared(plant, {u: policy})).volume > 2  # the quartic has 0.87
