"""Proved amplitudes, against closed forms and against an opponent that pushes outward as hard as it may."""

import itertools

import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x, y
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.explore.loop import ProbedLoop
from workbench.explore.peak import peak_bound, staircase
from workbench.explore.safety import safe_set
from workbench.explore.theorem import theorem_bound
from workbench.model import ClosedLoop
from workbench.symbolic.lqr import starting_policy

k = sp.Symbol("k")


def loop_of(problem):
    return ProbedLoop(ClosedLoop(problem.plant, starting_policy(problem)))


def highest_level(plant, safe, amplitude, parameters):
    """The most that W / level reaches under the worst signal, from the boundary points where it rises fastest."""
    slope = sp.Matrix([safe.lyapunov]).jacobian(plant.x)
    parts = [safe.lyapunov, slope, plant.f.subs(parameters), plant.g.subs(parameters), sp.Matrix(safe.loop.policy)]
    evaluate, limits = sp.lambdify([plant.x], parts, cse=True), np.array(plant.input_limits, float)

    def rates(_, state):
        _, normal, f, g, policy = evaluate(state)
        push = (normal @ g)[0]
        asked = policy[:, 0] + amplitude * push / np.hypot(np.linalg.norm(push), 1e-3 * np.linalg.norm(g))
        assert amplitude > safe.amplitude or (np.clip(asked, *limits.T) == asked).all()
        return f[:, 0] + g @ asked

    rays = np.random.default_rng(0).normal(size=(400, len(plant.x))) @ np.linalg.inv(np.linalg.cholesky(safe.form))
    edge = plant.unit.states(rays * np.sqrt(safe.level / (rays @ safe.form * rays).sum(1, keepdims=True)))
    assert plant.unit.reach(plant.unit.points(edge)).max() <= 1
    worst = sorted(edge, key=lambda state: -(evaluate(state)[1] @ rates(0, state))[0])[:2]
    paths = [solve_ivp(rates, (0, 1.5), start, rtol=1e-7, atol=1e-10, first_step=1e-3).y.T for start in worst]
    return max(evaluate(state)[0] for state in np.vstack(paths)) / safe.level


@pytest.mark.parametrize("seed", range(6))
def test_the_worst_signal_stays_inside_on_random_plants(seed):
    problem = wb.random_problem(2 + seed % 3, 1 + seed % 2, seed=seed, linear=seed == 5)
    safe = safe_set(loop_of(problem), 3)
    assert safe.amplitude > 0.5 * safe.sampled
    assert highest_level(problem.plant, safe, safe.amplitude, {}) <= 1 + 1e-6
    assert highest_level(problem.plant, safe, 1.3 * safe.sampled, {}) > 1 + 1e-6


def test_it_holds_over_ranges_that_move_the_equilibrium_and_within_input_limits():
    c = sp.Symbol("c")
    plant = wb.Plant(
        {x: k * u - c * sp.sqrt(x), y: c * sp.sqrt(x) - sp.sqrt(y)},
        [u],
        domain={x: (0.3, 1.5), y: (0.3, 2)},
        parameters={k: 1, c: 1},
        parameter_ranges={k: (0.95, 1.05), c: (0.95, 1.05)},
        equilibrium={x: 1, y: 1, u: 1},
        input_limits={u: (0.6, 2)},
    )
    safe = safe_set(loop_of(wb.Problem(plant, (x - 1) ** 2 + (y - 1) ** 2 + (u - 1) ** 2)), 3)
    assert safe.amplitude > 0.03
    for corner in itertools.product(*plant.parameter_ranges.values()):
        assert highest_level(plant, safe, safe.amplitude, dict(zip(plant.parameter_ranges, corner))) <= 1 + 1e-6


@pytest.mark.parametrize(
    ("rate", "gain", "plant", "truth"),
    [
        (x + u, 1.1, {}, 0.1),
        (x + u, 3, {"input_limits": {u: (-1, 2)}}, 0.4),  # 3 x + a = 1 where x = a / 2
        (k * x + u, 3, {"parameters": {k: 1}, "parameter_ranges": {k: (0, 2.5)}}, 0.5),
        (4 * x**3 + u, 3, {}, 1.0),  # the most of 3 x - 4 x^3
        (k - 1 + u, 2, {"parameters": {k: 1}, "parameter_ranges": {k: (0.5, 1.2)}}, 1.5),
    ],
)
def test_scalar_amplitudes_are_nearly_the_true_limit(rate, gain, plant, truth):
    safe = safe_set(loop_of(scalar(rate, plant=plant, initial_policy={u: -gain * x})), 3)
    assert 0.97 * truth < safe.amplitude <= truth


def test_nothing_is_proved_when_a_parameter_can_destabilise():
    ranges = {"parameters": {k: 1}, "parameter_ranges": {k: (0, 3.1)}}
    safe = safe_set(loop_of(scalar(k * x + u, plant=ranges, initial_policy={u: -3 * x})), 1)
    assert safe.amplitude == 0 and "every parameter value" in safe.reason
    assert not safe.holds(np.zeros(1))


def test_the_set_grows_to_hold_a_start():
    problem = wb.Problem(wb.Plant({x: y, y: u}, [u], domain={x: (-1, 1), y: (-1, 1)}), x**2 + y**2 + u**2)
    start = np.array([0.85, -0.85])
    assert not safe_set(loop_of(problem), 1).holds(start)
    assert safe_set(loop_of(problem), 1, start).holds(start)


def test_theorem_2_is_given_only_where_it_covers_the_policy():
    def bound(problem):
        return theorem_bound(problem, loop_of(problem)).value

    assert bound(scalar(x + u, 9 * x**2 + 4 * u**2)) == pytest.approx(1.5)
    assert bound(scalar(x + u, initial_policy={u: -1.1 * x})) is None
    assert bound(scalar(x + x**3 + u)) is None
    assert bound(scalar(x + u, plant={"input_limits": {u: (-3, 3)}})) is None
    assert bound(scalar(x + u, plant={"input_limits": {u: (-4, 4)}})) == pytest.approx(1)
    quartic = scalar(u, (x + x**3) ** 2 + u**2, initial_policy={u: -x - x**3}, exact_value=x**2 + x**4 / 2)
    assert bound(quartic) == pytest.approx(2, rel=0.03)


def test_theorem_2_on_the_papers_second_example():
    h = sp.cos(2 * x) + 2
    plant = wb.Plant({x: -x + y, y: -(x + y) / 2 + y * h**2 / 2 + h * u}, [u], domain={x: (-1, 1), y: (-1, 1)})
    problem = wb.Problem(plant, x**2 + y**2 + u**2, initial_policy={u: -h * y})
    assert theorem_bound(problem, loop_of(problem)).value == pytest.approx(0.5**0.5)


@given(st.lists(st.floats(0.01, 20), min_size=2, max_size=6))
def test_the_peak_bound_is_sound_and_close(frequencies):
    signal = wb.Signal.sines([1, 2], frequencies)
    sampled = np.linalg.norm(signal(np.linspace(0, 3, 30_001)), axis=1).max()
    assert sampled <= peak_bound(signal, 3) <= 1.01 * sampled


def test_states_of_very_different_sizes_get_a_set():
    plant = wb.Plant({x: 1e6 * y, y: u}, [u], domain={x: (-1, 1), y: (-1, 1)}, dt=1)
    safe = safe_set(ProbedLoop(ClosedLoop(plant, (sp.S.Zero,))), 2)
    assert 0.3e-6 < safe.sampled <= 1e-6 and safe.amplitude <= 1e-6


def test_a_staircase_holds_the_signal_within_its_slack():
    signal = wb.Signal((sp.sign(sp.sin(3 * wb.t)) + sp.sin(20 * wb.t),))
    held, slack = staircase(signal, 4, 400)
    times = np.random.default_rng(0).uniform(0, 4, 20_000)
    assert (abs(signal(times) - held(times)) <= slack[(100 * times).astype(int)]).all()
    assert np.median(slack) < 0.11


def test_the_peak_bound_sees_a_spike_that_samples_miss():
    spike = wb.Signal.read(scalar(u).plant, {u: 5 * sp.exp(-1e16 * (wb.t - 1.2345678) ** 2)})
    assert peak_bound(spike, 10) >= 5
