"""The closed loop as a value, its time base, and the Riccati equation."""

import pickle

import control
import numpy as np
import pytest
import scipy.signal
import sympy as sp
from examples import u, x, y
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.model import ClosedLoop
from workbench.model.riccati import solve_riccati
from workbench.model.time_base import Continuous, Discrete, time_base
from workbench.symbolic.lqr import lqr

BOX = {x: (-1, 1), y: (-4, 4)}
TIMES = st.sampled_from([None, 0.1])


def pendulum(**changes):
    return wb.Plant({x: y, y: sp.sin(x) + u}, [u], **{"domain": BOX, "input_limits": {u: (-3, 3)}, **changes})


def test_loops_are_equal_just_when_they_were_declared_alike():
    law = {u: -3 * x - 3 * y}
    loop = ClosedLoop.declared(pendulum(), law)
    assert len({loop, ClosedLoop.declared(pendulum(), law), pickle.loads(pickle.dumps(loop))}) == 1
    sampled = wb.sample(pendulum(), 0.1)
    others = [pendulum(input_limits={u: (-3, 4)}), pendulum(domain=BOX | {x: (-1, 2)}), sampled, wb.step_model(sampled)]
    assert len({loop, ClosedLoop.declared(loop.plant, -x), *(ClosedLoop.declared(plant, law) for plant in others)}) == 6
    assert sorted(loop.poles) == pytest.approx([-2, -1])


def test_the_margin_of_stability_does_not_depend_on_units():
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    for units in (np.ones((2, 2)), np.array([[1, 1e15], [1e-15, 1]])):
        for time, undamped, slow in ((Continuous(), turn - 0.6 * np.eye(2), -1e-9), (Discrete(0.1), turn, -1e-9)):
            assert not time.is_stable(units * undamped) and not time.is_unstable(units * undamped)
            assert time.is_stable(units * undamped + slow * np.eye(2))
            assert time.is_unstable(units * undamped - slow * np.eye(2))


@given(st.integers(0, 10_000), TIMES)
def test_the_riccati_solution_with_a_cross_term_matches_python_control(seed, dt):
    rng = np.random.default_rng(seed)
    a, b, root = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), rng.normal(size=(7, 5))
    weights = root.T @ root
    q, r, n = weights[:3, :3], weights[3:, 3:], weights[:3, 3:]
    p, k = solve_riccati(time_base(dt), a, b, q, r, n)
    gain, solution, _ = (control.dlqr if dt else control.lqr)(a, b, q, r, n)
    np.testing.assert_allclose(k, gain, rtol=1e-6, atol=1e-8)
    running = q - n @ k - k.T @ n.T + k.T @ r @ k
    np.testing.assert_allclose(time_base(dt).lyapunov(a - b @ k, running), solution, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(p, solution, rtol=1e-6, atol=1e-8)


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3), TIMES)
def test_the_gain_does_not_depend_on_the_units_of_the_states(powers, dt):
    a, b = np.array([[0.5, 1, 0], [0, 1.2, 1], [0, 0, 0.3]]), np.array([[0.0], [0], [1]])
    units = 10.0 ** np.array(powers)
    plant = wb.linear_plant(a * units / units[:, None], b / units[:, None], domain=1, dt=dt)
    gain = lqr(wb.Problem(plant, wb.quadratic_cost(plant, np.diag(units**2)))).k
    expected = (control.dlqr if dt else control.lqr)(a, b, np.eye(3), 1)[0]
    np.testing.assert_allclose(gain / units, expected, rtol=1e-7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1e3, 1e6, 1e9, 1e12])
def test_a_badly_scaled_shift_register(size):
    plant = wb.linear_plant([[0, size], [0, 0]], [0, 1], domain=1, dt=1)
    regulator = lqr(wb.Problem(plant, wb.quadratic_cost(plant)))
    roots = np.sqrt([1, 1 + size**2])
    np.testing.assert_allclose(regulator.p / np.outer(roots, roots), np.eye(2), atol=1e-9)
    np.testing.assert_allclose(regulator.k * [size, 1], 0, atol=1e-9)  # as x1 is `size` times the last x2
    np.testing.assert_allclose(plant.time.lyapunov(plant.unit.linearisation.a, np.eye(2)), np.diag(roots**2))


@pytest.mark.parametrize("states", range(4, 14))
def test_a_riccati_answer_is_right_or_refused(states):
    """With no state cost, the best feedback mirrors each unstable pole."""
    poles = np.arange(1.0, states + 1)
    try:
        _, k = solve_riccati(Continuous(), np.diag(poles), np.ones((states, 1)), np.zeros((states, states)), np.eye(1))
    except wb.InputError:
        assert states > 7
    else:
        exact = [2 * p * np.prod([(p + other) / (p - other) for other in poles if other != p]) for p in poles]
        np.testing.assert_allclose(k[0], exact, rtol=1e-3)


@pytest.mark.parametrize("make", [scipy.signal.StateSpace, control.ss])
def test_a_state_space_keeps_its_own_time_base(make):
    matrices = ([[0, 1], [2, 0]], [[0], [1]], np.eye(2), [[0], [0]])
    with pytest.raises(wb.InputError, match=r"continuous.*wb\.sample"):
        wb.linear_plant(make(*matrices), domain=1, dt=0.1)
    with pytest.raises(wb.InputError, match=r"every 0\.2 s"):
        wb.linear_plant(make(*matrices, dt=0.2), domain=1, dt=0.1)
    assert wb.linear_plant(make(*matrices, dt=0.2), domain=1, dt=None).dt == 0.2
