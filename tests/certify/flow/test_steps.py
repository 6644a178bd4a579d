"""One step of the flow prover, against ball arithmetic and against runs."""

import os

import casadi as ca
import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from flint import arb, arb_mat, ctx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from workbench.certify.flow.basis import basis_of
from workbench.certify.flow.bundles import Bundles
from workbench.certify.flow.elementary import NAMED, TAILS
from workbench.certify.flow.expansion import Expansion
from workbench.certify.flow.exponential import Exponential
from workbench.certify.flow.functions import Clip, Parabola, Root, power
from workbench.certify.flow.graph import Graph
from workbench.certify.flow.reader import Reader
from workbench.certify.flow.sets import Errors, Sets
from workbench.certify.flow.steps import Ready, Tolerance, flow, jump
from workbench.certify.flow.system import Stage

EXAMPLES = int(os.environ.get("WORKBENCH_TEST_EXAMPLES", "30"))
x, y = sp.symbols("x y", real=True)
FUNCTIONS = [
    *((NAMED[name], getattr(arb, name)) for name in NAMED),
    *(
        (power(p), lambda a, p=p: a ** (int(p) if p.is_integer() else p))
        for p in (2.0, 3.0, 7.0, -1.0, -2.0, 0.5, -1.5)
    ),
    (Root(power(1.5)), lambda a: a**1.5 if a > 0 else arb(0)),
    (Clip(-0.5, 1.0), lambda a: a.max(-0.5).min(1)),
    (Clip(0.0, np.inf), lambda a: a.max(0)),
    (TAILS["sin"], lambda a: a.sin() - a + a**3 / 6),
    (TAILS["cos"], lambda a: a.cos() - 1 + a**2 / 2 - a**4 / 24),
]
FITTED = sum((-2) ** i * 3**j * x**i * y**j * (1 + i * sp.cos(x)) for i in range(4) for j in range(3))
FORMULAS = [
    x * y * sp.sin(x + y) / (3 + sp.cos(y)),
    sp.Abs(x - y) * sp.Max(x, y**2, 0.25) + sp.Min(1, sp.Max(-1, 3 * x)),
    sp.Piecewise((x**2, (x > 0) & (y < 1)), (sp.exp(y), sp.Or(x < -1, y > 0)), (sp.sign(y), True)),
    sp.asinh(x) * sp.tanh(2 * y + sp.pi) + 2**x + sp.Abs(y) ** sp.Rational(13, 10),
    sp.expand((x - 3 * y) ** 5 + (x + 1) ** 3 * y),
    sp.expand(FITTED),
]


@pytest.fixture(autouse=True)
def _precise():
    with ctx.workprec(200), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(("function", "exact"), FUNCTIONS)
def test_a_misfit_holds_for_any_parabola(function, exact):
    centre, guess, radius = (ca.SX.sym(name) for name in "cgr")
    parabola = function.fit(centre, guess)
    bounds = ca.Function("bounds", [centre, guess, radius], [*parabola[1:], *function.misfit(parabola, radius)])
    rng = np.random.default_rng(0)
    finite = 0
    for _ in range(60):
        c = rng.normal() * 2
        r = 10 ** rng.uniform(-7, 1.5)
        level, slope, curvature, low, high = map(float, bounds(c, r * 2 ** rng.normal(), r))
        if np.isfinite(high - low):
            finite += 1
            for d in map(arb, r * np.append(rng.uniform(-1, 1, 12), [-1, 1])):
                assert low <= exact(c + d) - (level + slope * d + curvature * d * d) <= high
    assert finite > 15


def _assert_misfit_holds(function, exact, parabola, radius):
    """At the ends, at random points, and where the gap is largest among many floats."""
    low, high = (float(bound) for bound in function.misfit(Parabola(*map(ca.DM, parabola)), ca.DM(radius)))
    centre, level, slope, curvature = parabola
    distances = np.concatenate(
        [radius * np.linspace(-1, 1, 401), (np.linspace(-6, 6, 601) - centre).clip(-radius, radius)]
    )
    gaps = function.value(ca.DM(centre + distances)).full().ravel() - (slope + curvature * distances) * distances
    for d in map(arb, distances[[0, 133, 400, gaps.argmin(), gaps.argmax()]]):
        assert low <= exact(centre + d) - (level + slope * d + curvature * d * d) <= high
    return (high - low) / (np.ptp(gaps) + 1e-9)


def _fitted(function, centre, radius):
    return [float(part) for part in function.fit(ca.SX(centre), ca.SX(radius))]


@pytest.mark.parametrize("name", ["tanh", "atan", "erf"])
@settings(max_examples=EXAMPLES, derandomize=True, deadline=None)
@given(place=st.floats(-2, 2), size=st.floats(-6, 5), errors=st.tuples(*[st.floats(-3, 3)] * 3))
def test_a_sigmoids_misfit_holds_for_any_parabola_and_is_tight_for_its_line(name, place, size, errors):
    function = NAMED[name]
    radius = 10**size
    parabola = _fitted(function, place * radius, radius)
    excess = _assert_misfit_holds(function, getattr(arb, name), parabola, radius)
    assert radius < 2.1 or excess < 1.05 or abs(place) > 1
    parabola[1:] += np.array(errors) / (1 + radius) ** np.arange(3)
    _assert_misfit_holds(function, getattr(arb, name), parabola, radius)


@pytest.mark.parametrize(("function", "exact"), FUNCTIONS[-2:], ids=["sin", "cos"])
@settings(max_examples=EXAMPLES, derandomize=True, deadline=None)
@given(side=st.sampled_from([-1, 0, 1]), place=st.floats(-9, 3), size=st.floats(-9, 2), guess=st.floats(-2, 2))
def test_the_tails_of_sine_and_cosine_hold_from_rounding_to_many_turns(function, exact, side, place, size, guess):
    _assert_misfit_holds(function, exact, _fitted(function, side * 10**place, 10 ** (size + guess)), 10**size)


@settings(max_examples=EXAMPLES // 10, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_a_long_sum_of_sines_and_cosines_is_read_as_the_same_function(seed):
    """Such sums are rewritten as series and tails, whatever multiplies or shifts the angle."""
    rng = np.random.default_rng(seed)
    angles = [x, -y, 3 * x / 2, y / 3, x + 1, x - y]
    waves = [1, *(wave(angles[k]) ** int(rng.integers(1, 3)) for wave in (sp.sin, sp.cos) for k in rng.choice(6, 2))]
    terms = (x**i * y**j * wave for i, j in [(0, 0), (1, 0), (0, 1), (1, 1)] for wave in waves)
    formula = sum(sp.Rational(int(rng.integers(-99, 99)), 10) * term for term in terms)
    ready = _ready([formula, y], 2, False)
    exact = sp.lambdify([x, y], formula, [{"sin": arb.sin, "cos": arb.cos, "mpf": arb}, "mpmath"])
    for size in 10 ** rng.uniform(-6, 0.3, 4):
        sets, root = _random_sets(rng, 2, size)
        following = jump(ready, sets).sets
        points, monomials = _members(rng, sets, root, 20)
        for point, fitted in zip(points, monomials @ following.terms[0, 0]):
            assert abs(exact(*map(arb, point)) - fitted) <= following.errors.extents()[0, 0]


@pytest.mark.parametrize("function", [NAMED["log"], NAMED["tan"], power(-1.0), power(0.5)])
def test_a_range_over_a_pole_or_past_the_domain_has_no_bound(function):
    centre, radius = (ca.SX(1.0), ca.SX(1.1))
    low, high = function.misfit(function.fit(centre, ca.SX(0.1)), radius)
    assert not np.isfinite([float(low), float(high)]).any()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.floats(-3, 3))
def test_the_exponential_is_within_its_error_of_ball_arithmetic(seed, exponent):
    rng = np.random.default_rng(seed)
    basis = rng.normal(size=(3, 3)) / 3 + np.eye(3)
    matrix = basis @ np.diag(-(10 ** rng.uniform(-2, 0, 3))) @ np.linalg.inv(basis)
    step = 10**exponent
    exponential = Exponential(matrix[None], np.array([step]), 2.0 ** rng.integers(-1, 2, 3))
    # The forcings 1, t and t^2 are the states of a chain of integrators, in the step's own time s = (t + 1) / 2.
    chain = np.kron(np.diag([0.0, 1, 2], 1), np.eye(3)).tolist()
    for i in range(3):
        chain[i][:3] = [arb(entry) * step for entry in matrix[i]]
        chain[i][3 + i] = step
    moved = arb_mat(chain).exp()
    for k, weights in enumerate([(1, 0, 0), (-1, 2, 0), (1, -4, 4)]):
        for i, j in np.ndindex(3, 3):
            exact = sum(weight * moved[i, 3 + 3 * power + j] for power, weight in enumerate(weights))
            assert abs(exact - exponential.moments[k, 0, i, j]) <= exponential.rounding(np.eye(3)[[j]])[0, i]
    times = np.linspace(0, step, 401)
    sizes = abs(scipy.linalg.expm(matrix * times[:, None, None]))
    assert (np.minimum(sizes[1:], sizes[:-1]).mean(0) * step <= exponential.gain[0]).all()


@pytest.mark.parametrize("step", [0.01, 0.5, 20.0])
def test_the_worst_forcing_stays_in_the_driven_set_and_nearly_fills_it(step):
    rng = np.random.default_rng(1)
    matrix = np.array([[0, 1, 0], [-4, -1, 2], [0, 0, -30.0]])
    generators = rng.normal(size=(3, 2))
    driven = Exponential(matrix[None], np.array([step]), np.ones(3)).driven(
        generators[None], np.zeros((1, 3)), np.eye(3)
    )
    directions = rng.normal(size=(30, 3))
    times = step * np.linspace(0, 1, 2001) ** 2
    pushes = abs(directions @ scipy.linalg.expm(matrix * times[:, None, None]) @ generators).sum(2)
    worst = np.trapezoid(pushes, times, axis=0)
    bound = Errors(driven.generators, driven.ellipsoids).support(directions)[0] + abs(directions) @ driven.box[0]
    assert (worst <= bound * (1 + 1e-5)).all()
    assert step > 0.01 or (bound < 1.3 * worst).all()


def _random_sets(rng, shares, size):
    basis = basis_of(shares)
    terms = rng.normal(size=(1, 2, basis.size)) * size ** basis.exponents.sum(1) / 2
    root = rng.normal(size=(2, 2)) * size / 20
    return Sets(basis, terms, Errors(rng.normal(size=(1, 2, 3)) * size / 20, (root @ root.T)[None])), root


def _members(rng, sets, root, count):
    """Points of a set, mostly on its edge, with the values of the monomials that give them."""
    shares = rng.uniform(-3, 3, (count, 1, sets.basis.shares)).clip(-1, 1)
    monomials = (shares**sets.basis.exponents).prod(2)
    angles = rng.uniform(0, 2 * np.pi, count)
    errors = rng.choice([-1, 1], (count, 3)) @ sets.errors.generators[0].T
    return monomials @ sets.terms[0].T + errors + np.column_stack([np.cos(angles), np.sin(angles)]) @ root.T, monomials


def _assert_holds(sets, monomials, points):
    angles = np.linspace(0, 2 * np.pi, 64)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    assert ((points - monomials @ sets.terms[0].T) @ directions.T <= sets.errors.support(directions) + 1e-11).all()


def _ready(formulas, shares, is_flow):
    graph = Graph(2)
    outputs = list(map(Reader(graph, dict(zip((x, y), graph.variables))), formulas))
    expansion = Expansion(graph, outputs, graph.variables + outputs[:1], shares)
    return Ready(Stage(outputs, is_flow, 1.0), expansion, np.eye(2), np.ones(2))


@pytest.mark.parametrize("formula", FORMULAS, ids=range(len(FORMULAS)))
def test_a_jump_holds_the_image_of_each_point(formula):
    rng = np.random.default_rng(2)
    formulas = [sp.nsimplify(formula, rational=True), x * y - x]
    exact = sp.lambdify([x, y], formulas)
    valid = 0
    for shares in (2, 9):  # third and second order
        ready = _ready(formulas, shares, False)
        for size in 10 ** rng.uniform(-3, -0.5, 12):
            sets, root = _random_sets(rng, shares, size)
            step = jump(ready, sets)
            if step.valid[0]:
                valid += 1
                points, monomials = _members(rng, sets, root, 200)
                images = np.array(exact(*points.T)).T
                _assert_holds(step.sets, monomials, images)
                watched = np.column_stack([points, images[:, 0]])
                assert (step.low[0, 0] <= watched).all() and (watched <= step.high[0, 0]).all()
    assert valid >= 12


@pytest.mark.parametrize("formula", [FORMULAS[0], FORMULAS[1], FORMULAS[4] / 20], ids=range(3))
def test_a_flow_holds_each_run_at_its_end_and_on_the_way(formula):
    rng = np.random.default_rng(3)
    formulas = [y - 2 * x**3, sp.nsimplify(formula, rational=True) - 5 * y]
    rates = sp.lambdify([x, y], formulas)
    ready = _ready(formulas, 2, True)
    valid = 0
    for size, seconds in 10 ** rng.uniform([-4, -2.5], [-0.8, -0.7], (14, 2)):
        sets, root = _random_sets(rng, 2, size)
        step = flow(ready, sets, np.array([seconds]), rng.normal(size=(1, 2)), Tolerance(np.ones(1), np.ones(1), 1.0))
        if step.valid[0]:
            valid += 1
            points, monomials = _members(rng, sets, root, 40)
            runs = (
                solve_ivp(
                    lambda _, z: np.ravel(rates(*z.reshape(2, -1))),
                    (0, seconds),
                    points.T.ravel(),
                    "DOP853",
                    np.linspace(0, seconds, 9),
                    rtol=1e-12,
                    atol=1e-13,
                )
                .y.reshape(2, -1, 9)
                .T
            )
            _assert_holds(step.sets, monomials, runs[-1])
            low, high = (np.linspace(*bounds[0, :, None, :2], 9) for bounds in (step.low, step.high))
            assert (low <= runs).all() and (runs <= high).all()
    assert valid >= 9


def test_rounding_is_counted_where_it_is_all_of_the_error():
    """10^8 (x + 1/3) - 10^8 y + x y at x = y loses half of a double's digits."""
    ready = _ready([10**8 * (x + sp.Rational(1, 3)) - 10**8 * y + x * y, y], 0, False)
    sets = Sets(basis_of(0), np.full((1, 2, 1), 0.1), Errors(np.zeros((1, 2, 1)), np.zeros((1, 2, 2))))
    following = jump(ready, sets).sets
    error = abs(arb(10**8) / 3 + arb(0.1) ** 2 - following.terms[0, 0, 0])
    assert 0 < error <= following.errors.extents()[0, 0] < 1e-3


@pytest.mark.parametrize(
    "formula", [FORMULAS[0], FORMULAS[3], FORMULAS[5], sp.erf(x) * sp.tan(y) / sp.log(2 + x)], ids=range(4)
)
def test_tangents_are_the_derivatives(formula):
    graph = Graph(2)
    form = Reader(graph, dict(zip((x, y), graph.variables)))(formula)
    tangents = graph.tangents([form], {graph.variables[0]: graph.variables[1], graph.variables[1]: graph.variables[0]})
    values = Expansion(graph, tangents, [], 0).linearise(np.array([[0.3, 0.7]]), np.zeros((1, 2, 3))).values
    exact = (formula.diff(x) * y + formula.diff(y) * x).subs({x: 0.3, y: 0.7})
    assert values[0, 0] == pytest.approx(float(exact), rel=1e-6)


def _error(formula, size):
    basis = basis_of(1)
    terms = np.zeros((1, 2, basis.size))
    terms[0, :, 1] = [3 * size, size]
    sets = Sets(basis, terms, Errors(np.zeros((1, 2, 4)), np.zeros((1, 2, 2))))
    return jump(_ready([formula, y], 1, False), sets).sets.errors.extents()[0, 0]


def test_a_steep_sigmoid_costs_less_than_its_height():
    """The best line misses tanh by 0.32 on [-3, 3]."""
    assert _error(sp.tanh(1000 * x), 0.1) < 1
    assert _error(sp.tanh(10 * x), 0.1) < 0.33


def test_terms_that_cancel_leave_no_error():
    """The set lies on x = 3 y, where the first formula is zero. The second is of sixth order in x."""
    assert _error(sp.expand((x - 3 * y) ** 3), 0.1) < 1e-8
    assert _error(sp.expand((sp.cos(x) - 1 + x**2 / 2 - x**4 / 24) * (1 + y + y**2)), 0.1) < 1e-5


def test_parallel_errors_share_a_column_and_others_are_not_lost():
    columns = np.array([[[1.0, -2, 0, 3], [2, -4, 1, 6]]])
    bundles = Bundles(columns)
    assert abs(bundles(columns)[0][0]) == pytest.approx(np.array([[6, 0], [12, 1]]))
    columns[0, 0, 3] = -3
    bundled, box = bundles(columns)
    directions = np.random.default_rng(0).normal(size=(50, 2))
    assert (abs(directions @ columns).sum(2) <= abs(directions @ bundled).sum(2) + abs(directions) @ box[0]).all()
