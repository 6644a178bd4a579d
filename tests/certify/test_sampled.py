"""Proofs about sampled plants, against closed forms and scipy's integration of the continuous equations."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import workbench as wb
from workbench.certify.budget import Work
from workbench.certify.dynamics import Dynamics
from workbench.certify.enclose.cells import Balls, Boxes
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.sampled.linear import LinearStep
from workbench.model import ClosedLoop

x, v, u, c = sp.symbols("x v u c")
BOX = {x: (-1, 1), v: (-1, 1)}


def scalar(rate, dt, size=2, **options):
    return wb.sample(wb.Plant({x: rate}, [u], domain={x: (-size, size)}, **options), dt)


@pytest.mark.parametrize("dt", [0.02, 0.1, 0.2, 0.7])
def test_an_undamped_oscillator_gets_no_region(dt):
    plant = wb.sample(wb.Plant({x: v, v: -x}, domain=BOX), dt)
    assert wb.certify_region(plant, x**2 + v**2).level == 0
    assert wb.certify_region(plant).level == 0


@pytest.mark.parametrize("nonlinear", [0, v**3 / 10**6])
def test_the_level_is_cut_back_until_the_path_between_samples_stays_in_the_domain(nonlinear):
    """Half a turn later v is near zero again, and on the way it is as large as x was."""
    source = wb.Plant({x: v, v: -x - v / 50 - nonlinear}, domain={x: (-1, 1), v: (-0.1, 0.1)})
    region = wb.certify_region(wb.sample(source, np.pi), x**2 + 100 * v**2)
    best = (0.1 * np.exp(np.pi / 200)) ** 2
    assert 0.9 * best < region.level < best
    assert "between samples" in region.reason


def test_a_stiff_linear_plant_keeps_its_whole_set():
    plant = wb.sample(wb.Plant({x: -x + v, v: 1e5 * (u - v)}, [u], domain=BOX), 0.1)
    region = wb.certify_region(plant, x**2 + v**2, {u: -x / 2})
    assert region.level > 0.99
    assert region.converges_everywhere


def test_a_nonlinear_region_ends_where_the_true_step_stops_contracting():
    """Under u = -5 x, x' = x^2 + u from -a follows a tangent, and a large a is thrown beyond +a."""
    region = wb.certify_region(scalar(x**2 + u, 0.38, 4), x**2, {u: -5 * x})

    def step(a):
        return np.sqrt(5 * a) * np.tan(0.38 * np.sqrt(5 * a) - np.arctan(np.sqrt(a / 5)))

    best = brentq(lambda a: step(a) - a, 0.1, 4) ** 2
    assert 0.97 * best < region.level < best


@pytest.mark.parametrize(("highest", "stable"), [(1.9, True), (2.001, False)])
def test_a_range_is_held_to_the_true_step(highest, stable):
    plant = scalar(c * x + u, 0.2, parameters={c: 0}, parameter_ranges={c: (-1, highest)})
    assert (wb.certify_region(plant, x**2, {u: -2 * x}).level > 0) == stable


def test_the_search_serves_a_sampled_pendulum_at_an_irrational_rest():
    source = wb.Plant({x: v, v: -sp.sin(x) + u}, [u], domain={x: (2, 4), v: (-2, 2)}, equilibrium={x: 3.1416})
    region = wb.certify_region(wb.sample(source, 0.1), policy={u: -3 * (x - sp.pi) - 2 * v}, time_budget=Work(1))
    assert region.volume > 3


@pytest.mark.parametrize("cubic", [0, 1])
def test_the_amplitude_is_about_the_held_signal(cubic):
    """At x = 1 the held input is e - 2, and the state rests there when that balances the drift."""
    claim = wb.certify_amplitude(scalar(x - cubic * x**3 / 2 + u, 0.1), x**2, 1, {u: -2 * x})
    best = 1 + cubic / 2
    assert 0.9 * best < claim.amplitude <= best
    assert claim.level == 1


def test_probing_must_not_leave_the_domain_between_samples():
    """A held e swings v to about e and back, which no sample sees."""
    source = wb.Plant({x: v, v: -x - v / 5 + u}, [u], domain={x: (-10, 10), v: (-0.1, 0.1)})
    claim = wb.certify_amplitude(wb.sample(source, np.pi), x**2 + 100 * v**2, 1, {u: 0})
    assert claim.amplitude > 0
    assert 0.86 * (np.sqrt(claim.level) + claim.amplitude) < 0.1


def test_a_linear_plant_gets_a_tight_cost_bound():
    best = 0.5 + np.sqrt(4.25)  # the Riccati solution of x+ = x + u / 2 with unit weights
    value, policy = best * x**2, {u: -best / 2 / (1 + best / 4) * x}
    claim = wb.certify_suboptimality(wb.Problem(scalar(u, 0.5), x**2 + u**2), value, policy)
    assert claim.bound < 1e-3
    assert claim.level > 0.99 * 4 * best


def test_a_nonlinear_cost_bound_covers_the_excess_over_dynamic_programming():
    claim = wb.certify_suboptimality(wb.Problem(scalar(u + x**2 / 20, 0.5), x**2 + u**2), 2.56 * x**2, {u: -0.9 * x})
    grid = np.linspace(-1, 1, 401)

    def step(states, inputs):
        run = solve_ivp(lambda _, z: z**2 / 20 + inputs.ravel(), (0, 0.5), states.ravel(), rtol=1e-9)
        return run.y[:, -1].reshape(states.shape)

    states, inputs = np.meshgrid(grid, grid)
    reached, followed = step(states, inputs), step(grid, -0.9 * grid)
    best = paid = 0 * grid
    for _ in range(25):
        best = (states**2 + inputs**2 + np.interp(reached, grid, best)).min(0)
        paid = 1.81 * grid**2 + np.interp(followed, grid, paid)
    inside = (2.56 * grid**2 <= claim.level) & (abs(grid) > 0.2)
    assert (paid[inside] / best[inside]).max() - 1 < claim.bound < 0.5


def test_a_held_input_does_not_cancel_the_plant():
    """From x = 10 the held input gives x' = x^3 - 1010, which runs away within the period."""
    region = wb.certify_region(scalar(x**3 + u, 0.1), x**2, {u: -(x**3) - x})
    assert region.level > 0
    assert not region.converges_everywhere
    ranged = scalar(c * x + u, 0.1, parameters={c: 0}, parameter_ranges={c: (-1, 1)})
    assert wb.certify_region(ranged, x**2, {u: -2 * x}).converges_everywhere
    assert Dynamics(ClosedLoop.declared(scalar(sp.sign(x - 1) * (x + u) - x, 0.1), {u: -x})).may_jump


def test_a_plant_too_stiff_to_follow_gets_the_reason():
    assert "time constant" in wb.certify_region(scalar(-1e4 * sp.sin(x) + u, 0.1), x**2, {u: 0}).reason


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.5, 4]))
def test_the_enclosed_exponential_holds_the_true_one(seed, dt):
    generator = np.vstack([np.random.default_rng(seed).integers(-9, 10, (2, 3)) - 9 * np.eye(2, 3), np.zeros(3)]) / 8
    rates = sp.Matrix(generator[:2]) * sp.Matrix([x, v, u])
    step = LinearStep(wb.Plant(dict(zip((x, v), rates)), [u], domain=BOX), dt)
    with mpmath.workdps(40):
        exact = np.array(mpmath.expm(mpmath.matrix(generator) * mpmath.mpf(str(dt))).tolist())[:2]
        assert ((step.matrix.low <= exact) & (exact <= step.matrix.high)).all()
    assert step.matrix.radius.max() < 1e-10


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([sp.sin(3 * x), x * abs(v), v**2 * sp.sign(x - 0.01)]))
def test_the_validated_step_and_its_path_hold_the_integrated_ones(seed, on_ball, term):
    rng = np.random.default_rng(seed)
    a, b, k = (int(n) for n in rng.integers(-3, 4, 3))
    rates = [v + a * x * v / 2, b * x + term + u * sp.cos(x)]
    plant = wb.sample(wb.Plant(dict(zip((x, v), rates)), [u], domain=BOX), 0.2)
    dynamics = Dynamics(ClosedLoop.declared(plant, {u: k * x - v}))
    centre = rng.uniform(-0.5, 0.5, (2, 1)) * (not on_ball)
    radius = np.full((2, 1), 0.1)
    cells = Balls(centre, radius, 3, 2) if on_ball else Boxes(centre, radius, 3)
    models = Program(Frame(dynamics.algebra), sp.flatten(dynamics.path())).over(cells)
    y = rng.uniform(-0.7, 0.7, (2, 1)) * rng.choice([1, 1e-3])
    start = (centre + radius * y)[:, 0]
    field = sp.lambdify([x, v, u], rates)
    run = solve_ivp(lambda _, z: field(*z, k * start[0] - start[1]), (0, 0.2), start, rtol=1e-11, atol=1e-16)
    values = np.array([model.coefficients[:, 0] @ cells.basis.at(y)[:, 0] for model in models]).reshape(-1, 2)
    errors = np.array([np.polyval(model.error[::-1, 0], np.linalg.norm(y)) for model in models]).reshape(-1, 2)
    assert (abs(run.y[:, -1] - values[-1]) <= errors[-1] + 1e-9 * abs(start).max()).all()
    assert (errors[-1] < 0.1 * (np.linalg.norm(y) if on_ball else 1)).all()
    assert (np.maximum(start, (values + errors).max(0)) + 1e-9 >= run.y.T).all()
    assert (np.minimum(start, (values - errors).min(0)) - 1e-9 <= run.y.T).all()
