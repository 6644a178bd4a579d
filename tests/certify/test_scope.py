"""What a proof is about, and what it rests on: its loop, its parameter values, its cost and its function at rest."""

import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.certify.budget import Budget, Work
from workbench.certify.nonnegative import is_nonnegative
from workbench.model import ClosedLoop

x, y, u, c = sp.symbols("x y u c", real=True)
BOX = {x: (-1, 1), y: (-1, 1)}


def scalar(rate, size=1, **options):
    return wb.Plant({x: rate}, [u], domain={x: (-size, size)}, **options)


def test_every_proof_carries_its_loop_and_serves_no_other():
    plant, policy = scalar(u), {u: -x}
    region = wb.certify_region(plant, x**2, policy)
    gap = wb.certify_suboptimality(wb.Problem(plant, x**2 + u**2), x**2, policy)
    probing = wb.certify_amplitude(plant, x**2, 0.5, policy)
    assert region.loop == gap.loop == probing.loop == ClosedLoop.declared(plant, policy)
    assert wb.certify_starts(scalar(u), pickle.loads(pickle.dumps(region)), {x: 0.5}).proved
    with pytest.raises(wb.InputError, match="another plant"):
        wb.certify_starts(scalar(2 * x + u), region, {x: 0.5})


@pytest.mark.parametrize("function", [1e12 * x**2 + y**2 + y, 1e12 * x**2 + y**2 + 1])
def test_a_steep_state_does_not_excuse_an_offset_in_another(function):
    region = wb.certify_region(wb.Plant({x: -x, y: -y}, domain=BOX), function)
    assert region.level == 0
    assert "not zero and least" in region.reason


@pytest.mark.parametrize("bump", [abs(sp.log(1 + x)), sp.sqrt(x**2 + y**2), sp.sqrt(1 - sp.cos(x))])
def test_an_undefined_slope_is_not_taken_as_zero(bump):
    plant = wb.Plant({x: -x, y: -y}, domain={x: (-0.5, 0.5), y: (-0.5, 0.5)})
    assert wb.certify_region(plant, x**2 + y**2 + x + x**2 * bump / 100).level == 0


@pytest.mark.parametrize(
    "cost",
    [
        (x - y) ** 2 + x**4,
        x**2 - 2 * x * y + y**2 + x**4,
        2 - sp.cos(x) - sp.cos(y) + x**2 + x * y + y**2,
        sp.expand((1 - sp.cos(x)) ** 2),
        sp.sin(x) ** 2 + y * sp.sin(x) + y**2,
        sp.sqrt(1 + x**2) - 1 + sp.log(sp.cosh(y)),
        sp.exp(x**2 + x * y + y**2) - 1,
        x**2 / (1 + x**2) - sp.log(1 - y**2),
        x**2 - x**3 + x**4,
        sp.expand((x - y**2) ** 2),
        x**2 + y**2 - x * y**2 + y**4 + x**4,
        sp.Max(abs(x) - 1, 0) ** 3 + sp.Piecewise((1, y > 1), (y**2, True)),
    ],
)
def test_costs_that_are_never_negative_are_proved_so(cost):
    assert is_nonnegative(cost, Budget(Work(5)))


@pytest.mark.parametrize(
    "cost",
    [
        x**2 * (x - 12) * (x - 28),
        x**2 - x**4 / 10**30,
        x**2 + y**2 - (2 + sp.Rational(1, 10**30)) * x * y,
        x**2 * (1 - 2 * sp.exp(-(10**12) * (x - 50) ** 2)),
        x * sp.sin(x),
        x**2 + y**2 + x**2 * y / 1000,
        x**2 * sp.Min(1, 1000 - y),
        x**2 + x**2 / (x - 100),
    ],
)
def test_costs_that_are_negative_somewhere_are_not(cost):
    assert not is_nonnegative(cost, Budget(Work(5)))


def terms(inner):
    functions = st.sampled_from([sp.cos, sp.tanh, abs, lambda a: a**2, lambda a: a**3, lambda a: 1 / (1 + a**2)])
    joins = st.sampled_from([sp.Add, sp.Mul, sp.Max, sp.Min])
    return st.builds(lambda f, a: f(a), functions, inner) | st.builds(lambda f, a, b: f(a, b), joins, inner, inner)


@settings(max_examples=60)
@given(st.recursive(st.sampled_from([x, y, -x, sp.S.One, -sp.S.Half]), terms, max_leaves=5))
def test_no_random_expression_is_proved_nonnegative_against_its_samples(expression):
    points = np.random.default_rng(0).standard_cauchy((2, 500))
    if is_nonnegative(expression, Budget(Work(1e-6))):
        assert np.min(sp.lambdify([x, y], expression)(*points)) > -1e-9


def test_a_cost_that_is_negative_only_far_away_gets_no_bound():
    claim = wb.certify_suboptimality(wb.Problem(scalar(u), x**2 * (x - 12) * (x - 28) / 336 + u**2), x**2, {u: -x})
    assert claim.level == 0
    assert "outside the domain" in claim.reason


@pytest.mark.parametrize(("reach", "dt"), [(0.9, None), (0.02, None), (0.02, 1)])
def test_a_required_bound_covers_the_ranges(reach, dt):
    ranges = {"parameters": {c: 0}, "parameter_ranges": {c: (-reach, reach)}}
    problem = wb.Problem(scalar(c * x + u, dt=dt, **ranges), x**2 + u**2)
    gain = 0 if dt else 1
    a = np.linspace(-reach, reach, 9)
    if dt:
        excess = 1 / (1 - a**2) / ((a**2 + np.sqrt(a**4 + 4)) / 2) - 1
    else:
        excess = 1 / (1 - a) / (a + np.sqrt(1 + a**2)) - 1
    nominal = wb.certify_suboptimality(problem, x**2, {u: -gain * x})
    assert nominal.bound < 1e-3
    assert not nominal.ranged
    assert "declared" in repr(nominal)
    required = wb.certify_suboptimality(problem, x**2, {u: -gain * x}, bound=0.1)
    assert required.ranged
    assert excess.max() <= required.bound
    assert (required.bound <= 0.1) == (reach < 0.9)


def test_a_required_bound_is_refused_when_the_cost_itself_has_a_range():
    plant = scalar(u, parameters={c: 1}, parameter_ranges={c: (0.1, 9)})
    with pytest.raises(wb.InputError, match="one cost only"):
        wb.certify_suboptimality(wb.Problem(plant, c * x**2 + u**2), x**2, {u: -x}, bound=0.01)


@pytest.mark.parametrize("angle", [0.1, 0.2, 0.3])
@pytest.mark.parametrize("cubic", [0, 1])
def test_the_rounding_of_a_typed_rotation_is_not_damping(angle, cubic):
    cos, sin = np.cos(angle), np.sin(angle)
    plant = wb.Plant({x: cos * x + sin * y + cubic * x**3, y: cos * y - sin * x}, domain=BOX, dt=1)
    region = wb.certify_region(plant, x**2 + y**2)
    assert region.level == 0
    assert "not exponentially stable" in region.reason


def test_a_linear_loop_converges_from_everywhere_unless_it_is_limited():
    ranges = {"parameters": {c: 1}, "parameter_ranges": {c: (1, 1.5)}}
    assert wb.certify_region(scalar(x / c + u, **ranges), x**2, {u: -2 * x}).converges_everywhere
    assert not wb.certify_region(scalar(x + u), x**2, {u: -x / 2}).converges_everywhere
    assert not wb.certify_region(scalar(x + u, input_limits={u: (-9, 9)}), x**2, {u: -2 * x}).converges_everywhere
    assert not wb.certify_region(scalar(x**3 / 99 + u), x**2, {u: -x}).converges_everywhere


def test_a_region_contains_only_its_own_piece():
    region = wb.certify_region(wb.Plant({x: -sp.sin(x), y: -y}, domain={x: (-9, 9), y: (-9, 9)}), 1 - sp.cos(x) + y**2)
    assert region.contains([3, 0]) is True
    assert region.contains({y: 1.4}) is True
    states = [[[0, 0], [0, 1.42]], [[2 * np.pi, 0], [np.nan, 0]]]
    assert region.contains(states).tolist() == [[True, False], [False, False]]
    with pytest.raises(wb.InputError, match="2 numbers"):
        region.contains([1, 2, 3])


def test_a_plant_that_is_not_affine_gets_a_region_and_an_amplitude():
    """Under u = -2 x + e, x = 1 is held back while tanh(2 - e) > 1/2."""
    plant = scalar(x / 2 + sp.tanh(u), 3)
    region = wb.certify_region(plant, x**2, {u: -2 * x})
    assert 0.99 < region.level / float(sp.nsolve(x / 2 - sp.tanh(2 * x), x, 2)) ** 2 < 1
    best = 2 - np.arctanh(0.5)
    assert 0.3 * best < wb.certify_amplitude(plant, x**2, 1, {u: -2 * x}).amplitude < best
    assert "affine" in wb.certify_suboptimality(wb.Problem(plant, x**2 + u**2), x**2, {u: -2 * x}).reason


@pytest.mark.parametrize("dt", [None, 1])
@pytest.mark.parametrize("error", [0, 0.2])
def test_a_cross_term_counts_in_the_bound(dt, error):
    """With w = u + x / 2 the cost is x^2 + w^2, and the plant x' = w or x+ = w."""
    problem = wb.Problem(scalar(x / 2 + u, dt=dt), 1.25 * x**2 + x * u + u**2)
    gain = error if dt else 1 + error
    claim = wb.certify_suboptimality(problem, x**2, {u: -(gain + 0.5) * x})
    excess = (1 + gain**2) / (1 - gain**2 if dt else 2 * gain) - 1
    assert excess <= claim.bound <= (1.4 if dt else 1.3) * excess + 1e-3


def test_a_cost_that_is_not_quadratic_in_the_input_gets_the_reason():
    claim = wb.certify_suboptimality(wb.Problem(scalar(u), x**2 + u**2 + u**4), x**2, {u: -x})
    assert claim.level == 0
    assert "quadratic in the inputs" in claim.reason


def test_a_region_under_a_network_of_two_layers_ends_at_its_first_other_rest_point():
    rng = np.random.default_rng(0)
    first, second, outer = (sp.Matrix(rng.integers(1, 9, shape)) / 16 for shape in [(6, 1), (6, 6), (1, 6)])
    law = -(outer @ (second @ (first * x).applyfunc(sp.tanh)).applyfunc(sp.tanh))[0]
    region = wb.certify_region(scalar(x / 4 + u, 9), x**2, {u: law})
    assert 0.998 < region.level / float(sp.nsolve(x / 4 + law, x, 9)) ** 2 < 1
