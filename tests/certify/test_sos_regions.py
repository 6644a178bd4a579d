"""Sums of squares behind `certify_region`, against levels that are known another way."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.certify.budget import Work

x, y, u, a, m = sp.symbols("x y u a m")
SQUARES = "sums-of-squares"


def boxed(rates, reach=3, **settings):
    return wb.Plant(rates, domain=dict.fromkeys(rates, (-reach, reach)), **settings)


@pytest.mark.parametrize(
    ("plant", "lyapunov", "truth"),
    [
        (lambda: boxed({x: -y, y: x + (x**2 - 1) * y}), 1.5 * x**2 - x * y + y**2, 2.3044776),
        (lambda: boxed({x: -x + x**3}), 1e-8 * x**2, 1e-8),
        (lambda: boxed({x: -sp.pi * x + sp.sqrt(2) * x**3}), x**2, np.pi / np.sqrt(2)),
        (lambda: boxed({x: -x}, sp.pi), x**2, np.pi**2),
        (lambda: boxed({x: x / 2 + x**2, y: y / 2}, dt=1), x**2 + y**2, 0.25),
        (lambda: boxed({x: 2 - x + (x - 2) ** 3}, 5, equilibrium={x: 2}), (x - 2) ** 2, 1),
        (
            lambda: boxed({x: -a * x + x**3 / m}, parameters={a: 2, m: 1}, parameter_ranges={a: (1.5, 3), m: (0.5, 2)}),
            x**2,
            0.75,
        ),
    ],
    ids=["van der pol", "tiny function", "irrational", "irrational domain", "discrete", "off centre", "ranges"],
)
def test_the_level_is_true_and_tight(plant, lyapunov, truth):
    region = wb.certify_region(plant(), lyapunov, method=SQUARES)
    assert 0.998 * truth < region.level <= truth <= region.upper * (1 + 1e-7)
    assert (region.method, region.reason) == (SQUARES, "")


@pytest.mark.parametrize(("rate", "truth"), [(-(x**3), 9), (x**5 - x**3, 1), (x**4 - x**3, 1)])
def test_a_marginal_linearisation_goes_to_sums_of_squares(rate, truth):
    region = wb.certify_region(boxed({x: rate, y: -y}), x**2 + y**2)
    assert 0.99 * truth < region.level <= truth


@pytest.mark.parametrize("rates", [{x: 1e-12 * x - x**3, y: -y}, {x: -x, y: 0}, {x: y, y: -x}, {x: -(x**2), y: -y}])
def test_a_loop_that_does_not_settle_gets_no_region(rates):
    region = wb.certify_region(boxed(rates), x**2 + y**2, method=SQUARES)
    assert region.level == 0
    assert region.reason


def test_a_limited_input_is_proved_where_it_does_not_clip():
    plant = boxed({x: x + u}, inputs=[u], input_limits={u: (-2, 1)})
    assert 0.995 / 16 < wb.certify_region(plant, x**2, {u: -4 * x}, method=SQUARES).level <= 1 / 16
    assert 0.995 < wb.certify_region(plant, x**2, {u: -4 * x}).level <= 1


@given(st.lists(st.integers(-4, 4), min_size=6, max_size=6))
def test_the_two_provers_agree(c):
    plant = boxed(
        {x: -x + c[0] * x * y + c[1] * y**2 + c[2] * x**3, y: -y + c[3] * x**2 + c[4] * x * y**2 + c[5] * y**3}
    )
    squares, intervals = (wb.certify_region(plant, x**2 + y**2, method=method) for method in (SQUARES, "intervals"))
    assert 0.99 * intervals.level <= squares.level <= intervals.upper


def test_a_ring_of_twelve_states():
    q, v, inputs = (sp.symbols(f"{name}:6") for name in "qvu")
    rates = dict(zip(q, v))
    rates |= {v[k]: q[k - 1] - 3 * q[k] + q[k - 5] + (1 + q[k] ** 2) * v[k] + inputs[k] for k in range(6)}
    state = sp.Matrix(list(rates))
    rest = dict.fromkeys(rates, 0)
    drift, gain = (np.array(sp.Matrix(list(rates.values())).jacobian(s).subs(rest), float) for s in (state, inputs))
    p = scipy.linalg.solve_continuous_are(drift, gain, np.eye(12), np.eye(6))
    policy = dict(zip(inputs, -gain.T @ p @ state))
    region = wb.certify_region(boxed(rates, 30, inputs=inputs), (state.T @ p @ state)[0], policy, time_budget=Work(60))
    assert 0.999 * 13.429322 < region.level < 13.429322 < region.upper < 1.001 * 13.429322


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ({x: -sp.sin(x)}, "not a polynomial"),
        ({s: s**9 - s for s in sp.symbols("s:12")}, "too large"),
        ({x: sp.Max(-x, -2 * x)}, "switches at the equilibrium"),
    ],
)
def test_forcing_the_method_where_it_does_not_apply_is_refused(rates, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.certify_region(boxed(rates), sum(s**2 for s in rates), method=SQUARES)


def test_an_unknown_method_is_refused():
    with pytest.raises(wb.InputError, match="sums-of-squares"):
        wb.certify_region(boxed({x: -x}), x**2, method="sdp")


def test_a_small_problem_does_not_load_the_solver():
    script = (
        "import sys, sympy, workbench as wb; x = sympy.Symbol('x');"
        "assert wb.certify_region(wb.Plant({x: x**3 - x}, domain={x: (-3, 3)}), x**2).level > 0.99;"
        "assert 'cvxpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
