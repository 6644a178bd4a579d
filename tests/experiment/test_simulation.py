"""`simulate` and the rig, against closed forms and scipy."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import workbench as wb
from workbench.codegen import Law
from workbench.experiment import Rig

x, v, u = sp.symbols("x v u")
TIMES = np.linspace(0, 5, 41)


def scalar(rate, **options):
    return wb.Plant({x: rate}, [u], **{"domain": {x: (-1, 1)}} | options)


def solved(rate, start, times=TIMES, method="DOP853"):
    return solve_ivp(rate, times[[0, -1]], start, method, times, rtol=1e-12, atol=1e-13).y.T


LAG = scalar(-x + u)
MASS = wb.Plant({x: v, v: u}, [u], domain={x: (-1, 1), v: (-1, 1)})


@pytest.fixture(params=["compiled", "interpreted"])
def either_way(request, monkeypatch):
    if request.param == "interpreted":
        monkeypatch.setenv("CC", "no-such-compiler")


def test_a_probed_pendulum_off_centre_in_the_users_units(either_way):
    plant = wb.Plant(
        {x: v, v: -9 * sp.sin(x) - v + u}, [u], domain={x: (0, 1), v: (-6, 6)}, equilibrium={x: 0.5, u: 4.3148}
    )
    policy, probe = {u: 4 - 2 * (x - 0.5)}, {u: sp.sin(7 * wb.t)}
    starts, times = [[0.9, -3], [0.1, 2]], TIMES - 2
    run = wb.simulate(plant, policy, initial_states=starts, times=times, exploration=probe)
    for start, states in zip(starts, run.states):
        expected = solved(lambda t, s: [s[1], -9 * np.sin(s[0]) - s[1] + 5 - 2 * s[0] + np.sin(7 * t)], start, times)
        np.testing.assert_allclose(states, expected, atol=1e-9, rtol=0)
    np.testing.assert_allclose(run.inputs[..., 0], 5 - 2 * run.states[..., 0] + np.sin(7 * times), atol=1e-12)
    assert repr(run) == "Run(2 starts, 41 times to 3 s: 2 ok)"


@given(st.floats(0.1, 50), st.floats(0.1, 50), st.lists(st.floats(1e-3, 3), min_size=1, max_size=12))
def test_linear_loops_follow_the_matrix_exponential(stiffness, damping, gaps):
    times = np.cumsum(gaps)
    run = wb.simulate(MASS, {u: -stiffness * x - damping * v}, initial_states=[1, -0.5], times=times)
    expected = [expm(np.array([[0, 1], [-stiffness, -damping]]) * (t - times[0])) @ [1, -0.5] for t in times]
    np.testing.assert_allclose(run.states[0], expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e9])
def test_any_unit_of_time(unit):
    run = wb.simulate(scalar(-x / unit + u), initial_states=1, times=TIMES * unit)
    np.testing.assert_allclose(run.states[0, :, 0], np.exp(-TIMES), atol=1e-9)


@pytest.mark.parametrize("times", [TIMES, TIMES[[0, -1]]])
def test_the_actuator_clips_policy_and_probe_together(times):
    plant = scalar(-x + u, input_limits={u: (-0.5, 0.25)})
    run = wb.simulate(plant, {u: -3 * x}, initial_states=1, times=times, exploration={u: sp.sin(3 * wb.t)})
    rate = lambda t, s: np.clip(np.sin(3 * t) - 3 * s, -0.5, 0.25) - s  # noqa: E731
    np.testing.assert_allclose(run.states[0], solved(rate, [1], times), atol=2e-9, rtol=0)
    assert run.inputs.min() == -0.5


def test_accuracy_holds_wherever_in_a_step_the_limit_is_left():
    starts = np.linspace(0.3, 1, 2000)[:, None]
    run = wb.simulate(scalar(u, input_limits={u: (-0.5, 0.5)}), {u: -2 * x}, initial_states=starts, times=TIMES)
    free = 2 * starts - 0.5
    expected = np.where(free > TIMES, starts - TIMES / 2, np.exp(2 * (free - TIMES)) / 4)
    np.testing.assert_allclose(run.states[..., 0], expected, atol=5e-10, rtol=0)


def test_a_stiff_relaxation_oscillator():
    plant = wb.Plant({x: v, v: 1e6 * ((1 - x**2) * v - x)}, domain={x: (-2, 2), v: (-2, 2)})
    run = wb.simulate(plant, initial_states=[2, -0.66], times=[0, 2], escape=1e9)
    expected = solve_ivp(
        lambda t, s: [s[1], 1e6 * ((1 - s[0] ** 2) * s[1] - s[0])], [0, 2], [2, -0.66], "LSODA", rtol=1e-11, atol=1e-11
    )
    np.testing.assert_allclose(run.states[0, 1], expected.y[:, -1], atol=1e-7)


def test_a_blow_up_is_an_escape_and_spares_the_other_starts(either_way):
    run = wb.simulate(scalar(x**3 - x + u), initial_states=[0.5, 2], times=TIMES)
    assert run.status.tolist() == ["ok", "escaped"]
    assert run.stop_time[1] == pytest.approx(np.log(4 / 3) / 2, abs=1e-8)
    assert np.isfinite(run.states[1, :2]).all()
    assert np.isnan(run.states[1, 2:]).all()
    np.testing.assert_allclose(run.states[0, :, 0], (1 + 3 * np.exp(2 * TIMES)) ** -0.5, atol=1e-9)
    assert run.left_domain.tolist() == [False, True]


def test_a_blow_up_too_fast_for_the_clock_is_an_escape():
    run = wb.simulate(scalar(x**9 + u), initial_states=1, times=[0, 1])
    assert (run.status[0], run.stop_time[0]) == ("escaped", pytest.approx(1 / 8))


def test_a_tank_that_runs_dry_has_no_value():
    plant = scalar(1 - sp.sqrt(x) + u, domain={x: (0.5, 2)}, equilibrium={x: 1})
    run = wb.simulate(plant, {u: -2}, initial_states=1, times=TIMES)
    assert (run.status[0], run.stop_time[0]) == ("nan", pytest.approx(2 - 2 * np.log(2), abs=1e-6))


def test_a_sliding_mode_stalls():
    run = wb.simulate(scalar(u), {u: -sp.sign(x)}, initial_states=0.7, times=TIMES)
    assert (run.status[0], run.stop_time[0]) == ("stalled", pytest.approx(0.7, abs=1e-2))
    np.testing.assert_allclose(run.states[0, :6, 0], 0.7 - TIMES[:6], atol=1e-9)


def test_a_held_signal_switches_between_outputs_and_repeats(either_way):
    square = wb.Signal.held([0.0, 0.3], [1.0, -1.0], period=0.7)
    run = wb.simulate(scalar(u), initial_states=[0, 1], times=TIMES, exploration=square)
    cycles, within = np.divmod(TIMES, 0.7)
    expected = -0.1 * cycles + np.minimum(within, 0.6 - within)
    np.testing.assert_allclose(run.states[..., 0], [expected, expected + 1], atol=1e-12)


def test_a_discrete_plant_is_iterated(either_way):
    plant = scalar(0.9 * x + u, dt=0.1, input_limits={u: (-0.2, 0.2)})
    run = wb.simulate(plant, {u: -(x**3)}, initial_states=1, times=[1, 1.1, 1.5, 4], exploration={u: sp.sin(wb.t) / 5})
    states = [1.0]
    for k in range(30):
        states.append(0.9 * states[-1] + np.clip(np.sin(1 + k / 10) / 5 - states[-1] ** 3, -0.2, 0.2))
    np.testing.assert_allclose(run.states[0, :, 0], np.array(states)[[0, 1, 5, 30]], atol=1e-14)


def test_a_discrete_plant_keeps_the_step_on_which_it_escapes():
    run = wb.simulate(scalar(2 * x + u, dt=0.1), initial_states=1, times=np.arange(12) / 10, escape=200)
    np.testing.assert_array_equal(run.states[0, :, 0], [*2.0 ** np.arange(9), *[np.nan] * 3])


def test_the_rig_meters_the_cost_to_rest_under_other_parameters():
    k = sp.Symbol("k")
    problem = wb.Problem(scalar(k * x + u, parameters={k: 1}), x**2 + u**2)
    (z,), (inner,) = problem.plant.unit.z, problem.plant.parameters
    policy, starts = Law.of([z], [-3 * z]), np.array([[1.0], [0.5]])
    np.testing.assert_allclose(Rig(problem).settle(policy, starts, 100).costs, [2.5, 0.625], rtol=1e-6)
    assert np.isinf(Rig(problem, {inner: sp.Integer(4)}).settle(policy, starts, 100).costs).all()


def test_a_policy_that_is_edited_in_place_is_read_again():
    policy = {u: -x}
    wb.simulate(LAG, policy, initial_states=1, times=[0, 1])
    policy[u] = -2 * x
    assert wb.simulate(LAG, policy, initial_states=1, times=[0, 1]).states[0, 1, 0] == pytest.approx(np.exp(-3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial_states": [[1, 2]]}, "shape"),
        ({"initial_states": [np.nan]}, "finite"),
        ({"times": [0, 0]}, "rises strictly"),
        ({"times": 3}, "rises strictly"),
        ({"tolerance": 0}, "tolerance"),
        ({"escape": "far"}, "escape"),
        ({"policy": {u: v}}, "undeclared symbol v"),
        ({"policy": {u: [x]}}, "one sympy expression"),
        ({"exploration": {u: x}}, "may depend only on"),
        ({"initial_states": np.zeros(10**5), "times": np.arange(10**5)}, "limit"),
        ({"plant": scalar(x / 2 + u, dt=0.3)}, "whole steps"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(wb.InputError, match=message):
        wb.simulate(**{"plant": LAG, "initial_states": 1, "times": [0, 1]} | change)
