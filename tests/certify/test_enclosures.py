"""Every enclosure against python-flint's arb, which shares no code with the prover."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from flint import arb, arb_series, ctx, fmpq
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.certify.enclose import elementary
from workbench.certify.enclose.cells import Balls, Boxes
from workbench.certify.enclose.forms import least_on_sphere, negative
from workbench.certify.enclose.graph import Algebra
from workbench.certify.enclose.interval import Interval
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.reader import Reader
from workbench.numerics.monomials import monomials

x, y = sp.symbols("x y", real=True)
numbers = st.one_of(st.floats(-4, 4), st.floats(-1e3, 1e3), st.floats(allow_nan=False, allow_infinity=False))
members = st.tuples(numbers, numbers, numbers).map(sorted) | numbers.map(lambda v: [v, v, v])
seeds = st.integers(0, 2**32)


@pytest.fixture(autouse=True)
def precise_and_quiet():
    with ctx.workprec(1500), np.errstate(all="ignore"):
        yield


def around(member):
    return Interval(np.array(member[0]), np.array(member[2]))


def holds(interval, truth):
    """Unknown is always allowed, and it is required where there is no value."""
    low, high = float(interval.low), float(interval.high)
    return math.isnan(low) or math.isnan(high) or (truth.is_finite() and not (truth < low or truth > high))


@settings(max_examples=200)
@given(members, members)
def test_arithmetic(a, b):
    for operation in (operator.add, operator.sub, operator.mul):
        for i, j in np.ndindex(3, 3):
            assert holds(operation(around(a), around(b)), operation(arb(a[i]), arb(b[j])))
            assert holds(operation(around(a), b[j]), operation(arb(a[i]), arb(b[j])))
    for point in map(arb, a):
        assert holds(around(a) / 3, point / 3)
        assert holds(around(a).square(), point * point)
        assert holds(around(a).reciprocal(), 1 / point)
        assert not abs(point - float(around(a).middle)) > float(around(a).radius)


def sinc(s):
    if abs(s[0]) > 1e-3:
        return s.sin() / s
    return sum((-s * s) ** k / math.factorial(2 * k + 1) for k in range(1, 30)) + 1


SERIES = {
    **{name: (elementary.NAMED[name], operator.methodcaller(name)) for name in "exp log sin cos tan atan erf".split()},  # noqa: SIM905
    "tanh": (elementary.NAMED["tanh"], lambda s: 1 - 2 / ((2 * s).exp() + 1)),
    "sinc": (elementary.NAMED["sinc"], sinc),
    "reciprocal": (elementary.RECIPROCAL, lambda s: 1 / s),
    "root": (elementary.power(Fraction(1, 2)), lambda s: s.sqrt()),
    "power": (elementary.power(Fraction(-7, 3)), lambda s: (s.log() * -7 / 3).exp()),
    "slope": (elementary.NAMED["atan"].derivative(), lambda s: 1 / (1 + s * s)),
}


@pytest.mark.parametrize("name", SERIES)
@settings(max_examples=60)
@given(st.floats(-30, 30) | st.floats(-1.5, 1.5) | st.floats(-1e18, 1e18), st.sampled_from([0, 1e-12, 1e-3, 0.3, 4]))
def test_taylor_coefficients(name, centre, radius):
    function, oracle = SERIES[name]
    terms = function.series(Interval(np.array(centre - radius), np.array(centre + radius)), 8)
    for point in np.linspace(centre - radius, centre + radius, 5):
        if point or name not in ("log", "reciprocal", "root", "power"):
            truth = oracle(arb_series([point, 1], prec=8))
            assert all(holds(term, truth[j]) for j, term in enumerate(terms))


@pytest.mark.parametrize("name", SERIES)
def test_taylor_coefficients_at_a_point_are_narrow(name):
    assert all(term.radius < 1e-10 for term in SERIES[name][0].series(Interval.of(0.7), 5))


def exactly(expression, point):
    """Evaluate sympy's tree in ball arithmetic."""
    if expression in point:
        return point[expression]
    if expression.is_Rational:
        return arb(fmpq(expression.p, expression.q))
    if expression == sp.pi:
        return arb.pi()
    if isinstance(expression, sp.Piecewise):
        return next(
            exactly(e, point) for e, test in expression.args if test.subs({s: float(v) for s, v in point.items()})
        )
    parts = [exactly(argument, point) for argument in expression.args]
    folds = {sp.Add: sum, sp.Mul: math.prod, sp.Max: max, sp.Min: min, sp.Abs: lambda p: abs(p[0])}
    if type(expression) in folds:
        return folds[type(expression)](parts)
    if expression.is_Pow:
        return parts[0] ** (int(expression.exp) if expression.exp.is_Integer else parts[1])
    return getattr(arb, {"sign": "sgn"}.get(type(expression).__name__, type(expression).__name__))(*parts)


EXPRESSIONS = [
    sp.expand((x - y / 3) ** 9 * (1 - x) ** 4) + x / 10,
    sp.sin(3 * x) * sp.cos(x * y) / (2 + sp.sin(y) ** 2) + sp.pi * y,
    sp.tanh(2 * x - y) ** 3 + sp.erf(y) * sp.atan(5 * x) + sp.tan(x / 2),
    sp.exp(-20 * (x - y) ** 2) * x + sp.log(3 + x) * sp.sinc(4 * y) * y,
    sp.sqrt(x**2 + y**2) * x + abs(y) ** sp.Rational(5, 2) + (3 + x) ** y * x,
    sp.sinh(x) * sp.cosh(y) + sp.asinh(x * y) + sp.asin(x / 3) * sp.acos(y / 4) + sp.atanh(y / 3) * sp.acosh(4 + x),
    sp.atan2(y, x + 3) + x / (y - sp.Rational(1, 3)) ** 2,
    sp.Max(sp.Rational(-1, 5), sp.Min(sp.Rational(1, 7), x - 2 * sp.sin(y))) + abs(x) * y + sp.Max(x, 2 * y),
    sp.sign(x - y) * x**2 + sp.Piecewise((x, (x > 0) & (y < x**2)), (sp.sin(y), (y > x) | (x < -1)), (x * y, True)),
    sp.sign(x + y / 7) / 100 + x,
]


def prepared(expression, rng):
    algebra = Algebra(2)
    return algebra, Reader(algebra, dict(zip((x, y), algebra.coordinates)))(expression), rng.uniform(-0.8, 0.8, (2, 2))


def check(model, expression, matrix, offsets):
    """The model's error covers the truth at centre + radius * offsets, in each lane where it claims anything."""
    cells, known = model.cells, np.flatnonzero(np.isfinite(model.error).all(0))
    for k in known:
        at = [arb(offset) for offset in offsets[:, k]]
        moved = [arb(c) + arb(r) * offset for c, r, offset in zip(cells.centre[:, k], cells.radius[:, k], at)]
        truth = exactly(expression, {s: arb(a) * moved[0] + arb(b) * moved[1] for s, (a, b) in zip((x, y), matrix)})
        rows = zip(model.coefficients[:, k], cells.basis.exponents.tolist())
        polynomial = sum(arb(c) * at[0] ** i * at[1] ** j for c, (i, j) in rows)
        norm = (at[0] ** 2 + at[1] ** 2).sqrt()
        assert abs(truth - polynomial) <= sum(arb(e) * norm**g for g, e in enumerate(model.error[:, k]))
    assert len(known) >= cells.lanes // 3


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
@settings(max_examples=8)
@given(seeds, st.integers(2, 4))
def test_taylor_models_on_boxes(expression, seed, order):
    rng = np.random.default_rng(seed)
    algebra, node, matrix = prepared(expression, rng)
    sizes = np.geomspace(1e-9, 1, 30) ** rng.uniform(0.2, 1)
    boxes = Boxes(
        rng.uniform(-1, 1, (2, 30)) * sizes ** rng.integers(0, 2, 30), sizes * rng.uniform(0.3, 1, (2, 30)), order
    )
    model = Program(Frame(algebra, matrix), [node]).over(boxes)[0]
    check(model, expression, matrix, rng.uniform(-2, 2, (2, 30)).clip(-1, 1))


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
@settings(max_examples=8)
@given(seeds, st.integers(2, 8))
def test_taylor_models_on_balls_that_vanish_at_rest(expression, seed, order):
    rng = np.random.default_rng(seed)
    algebra, node, matrix = prepared(expression, rng)
    balls = Balls(np.zeros((2, 30)), np.tile(np.geomspace(1e-5, 1.2, 30), (2, 1)), order, 2)
    offsets = rng.normal(size=(2, 30))
    offsets *= rng.choice([0.999999, 0.5, 1e-4, 1e-20], 30) / np.linalg.norm(offsets, axis=0)
    check(Program(Frame(algebra, matrix), [algebra.resting(node)]).over(balls)[0], expression, matrix, offsets)


@pytest.mark.parametrize("outer", [sp.expand((x + y / 3) ** 6) + x * y, 1 - sp.cos(x - y) + sp.tanh(x * y)])
@settings(max_examples=8)
@given(seeds)
def test_a_function_of_the_next_state(outer, seed):
    rng, inner = np.random.default_rng(seed), (sp.sin(x) + y / 5, sp.tanh(y) - x * abs(x))
    algebra, node, matrix = prepared(outer, rng)
    steps = [algebra.resting(Reader(algebra, dict(zip((x, y), algebra.coordinates)))(step)) for step in inner]
    program = Program(Frame(algebra, matrix), [algebra.substitute(algebra.flat(node), steps)])
    radius = np.tile(np.geomspace(1e-6, 1, 20), (2, 1))
    for cells in (Boxes(rng.uniform(-1, 1, (2, 20)), radius, 3), Balls(0 * radius, radius, 3, 2)):
        offsets = rng.uniform(-0.7, 0.7, (2, 20)) * rng.choice([1, 1e-20], 20)
        check(program.over(cells)[0], outer.xreplace(dict(zip((x, y), inner))), matrix, offsets)


@given(seeds, st.integers(1, 6))
def test_bounds_on_quadratics(seed, variables):
    rng, basis = np.random.default_rng(seed), monomials(variables, 2)
    f, g = (rng.normal(size=(basis.size, 40)) * (10 ** rng.uniform(-2, 1, (3, 40)))[basis.degrees] for _ in "fg")
    points = basis.at(rng.uniform(-2, 2, (variables, 3000)).clip(-1, 1)).T
    first, second = (Quadric(variables, c, np.full(40, 1e-12)) for c in (f, g))
    assert (first.maximum() >= (points @ f).max(0)).all()
    assert (first.rough_maximum() >= (points @ f).max(0)).all()
    assert (first.minimum_where(second) <= np.where(points @ g >= 0, points @ f, np.inf).min(0)).all()


@given(seeds, st.integers(1, 5))
def test_a_ball_that_passes_holds_no_counterexample(seed, states):
    rng, algebra = np.random.default_rng(seed), Algebra(states, 1)
    basis = monomials(states + 1, 5)
    degrees = basis.exponents[:, :states].sum(1)
    square = (basis.degrees == 2) & (basis.exponents[:, :states].max(1) == 2)
    weights = np.where(degrees >= 2, rng.normal(size=basis.size) * np.where(degrees == 2, 0.03, 1), 0) - square
    node = algebra.leaf(algebra.ring({tuple(e): sp.Rational(w) for e, w in zip(basis.exponents.tolist(), weights)}))
    radii = np.geomspace(1e-3, 2, 60)
    balls = Balls(np.zeros((states + 1, 60)), np.vstack([np.tile(radii, (states, 1)), np.ones(60)]), 4, states)
    model = Program(Frame(algebra), [node]).over(balls)[0]
    last = np.flatnonzero(negative(model, balls))[-1]
    sphere = rng.normal(size=(states, 2000))
    points = np.vstack([sphere * radii[last] / np.linalg.norm(sphere, axis=0), rng.uniform(-2, 2, 2000).clip(-1, 1)])
    assert (weights @ basis.at(points)).max() < 0
    assert least_on_sphere(-model, balls)[last] <= (-weights @ basis.at(points)).min()
