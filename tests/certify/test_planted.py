"""Random loops with a very small violation planted in them, which must never be proved away."""

import numpy as np
import scipy.ndimage
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.certify.budget import Work

u = sp.Symbol("u")
loops = given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([1e-2, 1e-5, 1e-9]))


def decimals(array):
    return sp.Matrix(np.round(array * 100).astype(int)) / 100


def random_loop(seed, states):
    """x' = (J - I) grad V with J skew, so V' = -|grad V|^2, and a point where V is well inside the domain."""
    rng, x = np.random.default_rng(seed), sp.Matrix(sp.symbols(f"x:{states}"))
    mixed = (sp.eye(states) + decimals(rng.uniform(-0.25, 0.25, (states, states)))) * x
    lyapunov = mixed.dot(mixed) + mixed[0] ** 4 * int(rng.integers(2))
    gradient, spin = sp.Matrix([lyapunov]).jacobian(x).T, decimals(rng.normal(size=(states, states)))
    point = decimals(rng.uniform(0.1, 0.25, states) * rng.choice([-1, 1], states))
    return x, lyapunov, gradient, (spin - spin.T) * sp.cos(x[0]) - sp.eye(states), point


def plant_of(x, rates, **settings):
    return wb.Plant(dict(zip(x, rates)), domain=dict.fromkeys(x, (-2, 2)), **settings)


def bump(x, point, width):
    """1 at the point, and exactly 0 further than `width` from it."""
    return sp.Max(0, 1 - (x - point).dot(x - point) / sp.Rational(str(width)) ** 2)


def prove(plant, lyapunov):
    return wb.certify_region(plant, lyapunov, method="intervals", time_budget=Work(1))


@settings(max_examples=12)
@loops
def test_a_narrow_bump_that_just_stops_the_decrease(seed, states, width):
    x, lyapunov, gradient, flow, point = random_loop(seed, states)
    region = prove(plant_of(x, flow * gradient + bump(x, point, width) * gradient), lyapunov)
    assert 0 < region.level < lyapunov.subs(dict(zip(x, point))) <= region.upper * (1 + 1e-12)


@settings(max_examples=12)
@loops
def test_a_violation_close_to_the_equilibrium(seed, states, distance):
    x, lyapunov, gradient, flow, point = random_loop(seed, states)
    point *= sp.Rational(str(distance))
    region = prove(plant_of(x, flow * gradient + 2 * bump(x, point, distance / 100) * gradient), lyapunov)
    assert region.level < lyapunov.subs(dict(zip(x, point)))


@settings(max_examples=12)
@loops
def test_a_mode_that_grows_very_slowly(seed, states, rate):
    x, lyapunov, gradient, flow, _ = random_loop(seed, states)
    flow[0, 0] = rate**2 - x[0] ** 2
    assert prove(plant_of(x, flow * gradient), lyapunov).level == 0


@settings(max_examples=8)
@loops
def test_a_bump_in_a_discrete_step(seed, states, width):
    x, lyapunov, gradient, flow, point = random_loop(seed, states)
    region = prove(plant_of(x, x + (1 - bump(x, point, width)) * flow * gradient / 100, dt=0.01), lyapunov)
    assert 0 < region.level < lyapunov.subs(dict(zip(x, point)))


@settings(max_examples=8)
@loops
def test_a_bump_on_the_boundary_of_an_invariant_set(seed, states, width):
    x, lyapunov, gradient, flow, point = random_loop(seed, states)
    rates = flow * gradient + bump(x, point, width) * gradient + sp.ones(states, 1) * u
    level = float(lyapunov.subs(dict(zip(x, point))))
    claim = wb.certify_amplitude(plant_of(x, rates, inputs=[u]), lyapunov, level, {u: 0}, time_budget=Work(1))
    assert claim.amplitude < 1e-6
    assert claim.level == level


@settings(max_examples=8)
@loops
def test_a_dip_in_the_cost_that_another_control_could_use(seed, states, width):
    x, _, _, _, point = random_loop(seed, states)
    inputs = sp.Matrix(sp.symbols(f"u:{states}"))
    cost = x.dot(x) * (1 - bump(x, point, width) / 2) + inputs.dot(inputs)
    problem = wb.Problem(plant_of(x, inputs, inputs=list(inputs)), cost)
    claim = wb.certify_suboptimality(problem, x.dot(x), dict(zip(inputs, -x)), time_budget=Work(1))
    assert claim.level < point.dot(point) or claim.bound > 0.4


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([None, 0.1]))
def test_a_flood_fill_of_the_piece_meets_no_failure(seed, dt):
    """Wavy functions, whose level sets have many pieces of any shape."""
    rng, (x, y) = np.random.default_rng(seed), sp.symbols("x y")
    waves = [x**3, x * x * y, y**3, x**4, x * x * y * y, y**4, y * x**4, y * y * sp.sin(4 * x), x * x * abs(y)]
    lyapunov = x * x + y * y + decimals(rng.normal(size=9) * rng.integers(0, 2, 9) / 2).dot(waves)
    terms = sp.Matrix([x * y, x**3, y * sp.sin(x), sp.tanh(y) ** 2, sp.Max(x - 0.3, 0)])
    rates = sp.Matrix([y / 2 - x, -x / 2 - y]) + decimals(rng.normal(size=(2, 5)) * rng.choice([0, 0.1, 0.5])) * terms
    steps = sp.Matrix([x, y]) + (dt or 1e-6) * rates
    region = prove(plant_of([x, y], steps if dt else rates, dt=dt), lyapunov)
    grid, height = np.meshgrid(*[np.linspace(-2, 2, 600)] * 2), sp.lambdify([x, y], lyapunov)
    pieces, _ = scipy.ndimage.label(height(*grid) <= region.level * 0.9999)
    piece = pieces == pieces[300, 300]
    change = height(*sp.lambdify([x, y], list(steps))(*grid)) - height(*grid)
    assert 0 < region.level <= region.upper
    assert (change[piece] < 0).all()
    assert not piece[[0, -1]].any()
    assert not piece[:, [0, -1]].any()
