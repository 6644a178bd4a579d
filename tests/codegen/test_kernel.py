"""Graphs and kernels, against mpmath and against plain float arithmetic."""

import math

import casadi as ca
import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

from workbench.codegen import Kernel, Law
from workbench.model.expressions import FUNCTIONS

a, b = sp.symbols("a b", real=True)
SPECIAL = [
    sp.acosh(1 + b),
    sp.atan2(a, b - 1),
    sp.sinc(a / 5),
    sp.log(b),
    sp.Min(a, b - 1, a**2),
    sp.Max(a, b - 1),
    sp.Piecewise((a, (a < 0) & (b >= 1)), (b, (a > b) | sp.Eq(a, 0)), (7, sp.Not((b <= a + 1) & (b > 0))), (2, True)),
    *(b**a, b ** sp.Rational(1, 3), b ** sp.Rational(-3, 2), a**7, b**-2, sp.sqrt(b), sp.pi * sp.sin(1e5 * a)),
]
PLAIN = [f(a) for f in FUNCTIONS if not any(isinstance(e, f) for e in SPECIAL)]
EXPRESSIONS = SPECIAL + PLAIN
LAW = Law.of([a, b], EXPRESSIONS)
POINTS = np.random.default_rng(0).integers([-1000, 50], [1000, 2000], (43, 2)) / 1024
POINTS[0, 0] = 0


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"compiled": False}])
def test_every_function_matches_mpmath(options):
    reference = sp.lambdify([a, b], EXPRESSIONS, "mpmath")
    with mpmath.workdps(40):
        expected = np.array([[float(v) for v in reference(*map(mpmath.mpf, point))] for point in POINTS])
    (values,) = Kernel(LAW.function, **options)(POINTS, LAW.weights)
    np.testing.assert_allclose(values, expected, rtol=4e-15)


def test_points_without_a_value_give_nan_compiled_or_not():
    points = np.array([[2.0, -1.0], [np.inf, 0.0], [np.nan, 1.0], [-1.0, np.inf], [1e-310, 1e-310]])
    (compiled,) = Kernel(LAW.function)(points, LAW.weights)
    np.testing.assert_allclose(compiled, LAW(points), rtol=1e-12)
    assert np.isnan(compiled[0, EXPRESSIONS.index(sp.log(b))])


@given(st.lists(st.tuples(*[st.floats(-1e6, 1e6)] * 3), min_size=1, max_size=20))
def test_exact_kernels_round_each_operation_once(rows):
    x = ca.SX.sym("x", 3)
    function = ca.Function("f", [x], [ca.vertcat(x[0] * x[1] + x[2], (x[0] + x[1]) - x[2], ca.sin(x[0]))])
    (values,) = Kernel(function, exact=True)(np.array(rows))
    assert values.tolist() == [[p * q + r, (p + q) - r, math.sin(p)] for p, q, r in rows]


def test_exact_kernels_do_not_fuse_and_keep_subnormal_numbers():
    x = ca.SX.sym("x", 2)
    kernel = Kernel(ca.Function("f", [x], [x[0] * x[0] - x[1]]), exact=True)
    (values,) = kernel(np.array([[1 + 2.0**-30, 1 + 2.0**-29], [2.0**-530, 0]]))
    assert values[:, 0].tolist() == [0.0, 2.0**-1060]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("lanes", [0, 1, 9, 600])
def test_any_number_of_lanes(lanes, compiled):
    x, y = ca.SX.sym("x", 2), ca.SX.sym("y")
    kernel = Kernel(ca.Function("f", [x, y], [x * y, x[0] + y]), compiled=compiled)
    numbers = np.arange(3.0 * lanes).reshape(lanes, 3)
    product, total = kernel(numbers[:, :2], numbers[:, 2:])
    np.testing.assert_array_equal(product, numbers[:, :2] * numbers[:, 2:])
    np.testing.assert_array_equal(total[:, 0], numbers[:, 0] + numbers[:, 2])


def test_wrong_shapes_never_reach_machine_code():
    with pytest.raises(ValueError, match="takes shapes"):
        Kernel(LAW.function)(POINTS, LAW.weights[:-1])


def test_laws_that_differ_in_numbers_have_one_form():
    first, second = (Law.of([a, b], [p * a + q * b**2 + p * sp.sin(q * a)]) for p, q in ((2, -3), (-0.5, 7)))
    assert first.form == second.form
    assert second(np.array([1.0, 2.0])) == pytest.approx(27.5 - 0.5 * math.sin(7))


def test_jacobian_is_laid_out_value_by_value():
    slopes = Law.of([a, b], [a * b**2, sp.sinc(a)]).jacobian()(np.array([0.0, 3.0]))
    np.testing.assert_allclose(slopes, [9, 0, 0, 0])
