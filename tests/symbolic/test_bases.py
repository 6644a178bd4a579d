import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from examples import model, scalar, u, x, y

import workbench as wb
from workbench.symbolic.bases import BasisFamily

BOX = {x: (-1, 1), y: (-1, 1)}


def test_symmetry_removes_odd_terms_only_where_it_holds():
    assert wb.derive(scalar(sp.sin(x) + u)).value_basis == [x**2, x**4]
    assert wb.derive(scalar(x**2 + u)).value_basis == [x**2, x**3, x**4]
    assert wb.derive(scalar(sp.sin(x) + u, plant={"input_limits": {u: (-1, 2)}})).value_basis == [x**2, x**3, x**4]
    assert wb.derive(scalar(-x + x * u)).value_basis == [x**2, x**4]  # the input keeps its sign


def test_states_that_flip_separately():
    plant = wb.Plant({x: -x + y**2 * x, y: y + u}, [u], domain=BOX)
    assert wb.derive(wb.Problem(plant, x**2 + y**2 + u**2)).value_basis == [x**2, y**2, x**4, x**2 * y**2, y**4]


def test_the_actor_basis_is_the_shape_of_g_times_the_gradient():
    plant = wb.Plant({x: -x + y, y: -x + (7 * sp.cos(2 * x) + 9) * u}, [u], domain=BOX)
    basis = wb.derive(wb.Problem(plant, x**2 + y**2 + u**2), degree=2).policy_basis[u]
    assert set(basis) == {x, y, x * sp.cos(2 * x), y * sp.cos(2 * x)}


def test_no_parameter_value_is_baked_into_the_actor():
    def actor(mass):
        m = sp.Symbol("m")
        plant = wb.Plant({x: y, y: sp.sin(x) + u / (m + sp.sin(x) ** 2) / m}, [u], domain=BOX, parameters={m: mass})
        return wb.derive(wb.Problem(plant, x**2 + y**2 + u**2), degree=2).policy_basis[u]

    assert actor(1.5) == actor(4) == [x, y, x**3, x**2 * y]


def test_terms_that_repeat_others_are_dropped():
    problem = scalar(u * (sp.sin(x) ** 2 + 2 * sp.cos(x) ** 2 + 3))
    assert len(wb.derive(problem, degree=2).policy_basis[u]) == 2


def test_a_basis_past_the_limit_is_refused():
    with pytest.raises(wb.InputError, match="limit"):
        BasisFamily(model("cart_pole").problem)[24]


def test_the_derivation_is_in_the_users_units():
    result = wb.derive(model("pendulum").problem, series=4, starts=[0.3, 0])
    a, b = np.array([[0, 1], [19.62, 0]]), np.array([[0], [4]])
    p = scipy.linalg.solve_continuous_are(a, b, np.eye(2), 1)
    for ours, true in ((result.A, a), (result.B, b), (result.Q, np.eye(2)), (result.P, p), (result.K, b.T @ p)):
        np.testing.assert_allclose(ours, true, rtol=1e-10)
    assert result.gradients == sp.Matrix(result.value_basis).jacobian(result.problem.plant.states)
    assert result.trajectories[0].cost == pytest.approx(1.083230, rel=1e-4)
    assert "9.81*sin(theta)/l" in repr(result) and "<math" in result.page().html()


def test_long_equations_in_functions_of_time_stay_readable():
    shown = repr(wb.derive(model("two_link_arm").problem, degree=2))
    dynamics = shown.partition("\n\n")[0]
    assert "f[1] = w1\n" in dynamics and "g[4, 2] = " in dynamics and "(t)" not in dynamics
    assert max(map(len, dynamics.splitlines())) < 120


def test_the_slopes_of_the_value_take_no_name_of_the_model():
    volts = sp.Symbol("V_x")
    found = wb.derive(wb.Problem(wb.Plant({x: volts}, [volts], domain={x: (-1, 1)}), x**2 + volts**2))
    slope = sp.Symbol("V°_x", real=True)
    assert found.hjb == x**2 + volts**2 + slope * volts
    assert found.greedy_policy == {volts: -slope / 2}
    assert "V°_x is the slope" in repr(found)
