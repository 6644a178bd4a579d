"""The bound on the C's rounding, against compiled C and exact values."""

import ctypes
import subprocess

import mpmath
import numpy as np
import pytest
import sympy as sp

from workbench.codegen.operations import Operations
from workbench.codegen.rounding import TYPES, ErrorBound
from workbench.export.c_text import Dialect

a, b = sp.symbols("a b", real=True)
SMOOTH = [
    sp.expand((a - b) ** 9) / 7,
    sp.sin(40 * a) / (2 + sp.cos(a * b)) + sp.tan(a),
    sp.exp(9 * a) * sp.log(3 + b) - sp.sqrt(a**2 + b**2),
    sp.tanh(30 * a - b) + sp.atan(a / 3) * sp.erf(b) + sp.sinc(5 * a),
    sp.asin(a) + sp.acos(b) + sp.atanh(a * b) + sp.acosh(2 + a) + sp.asinh(b) + sp.sinh(a) * sp.cosh(3 * b),
    sp.Max(sp.Rational(-1, 3), sp.Min(sp.pi, 11 * a - b)) + abs(a) ** sp.Rational(7, 3) + (2 + a) ** b,
    sp.atan2(b, 2 + a) + sp.Piecewise((a / 3, (a < 5) & (b > -5)), (b, True)),
]


@pytest.mark.parametrize("precision", ["float", "double"])
def test_the_bound_holds_and_is_of_use(precision, tmp_path):
    operations, c = Operations([a, b], SMOOTH), Dialect("t", precision)
    body = c.statements(operations, ["x[0]", "x[1]"], [f"out[{k}]" for k in range(len(SMOOTH))])
    head = ["#include <math.h>", f"typedef {precision} t_real;", *c.helpers(), "void f(const t_real *x, t_real *out) {"]
    (tmp_path / "t.c").write_text("\n".join([*head, *body, "}"]))
    build = ["cc", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "t.c", "-o", "t.so", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    compiled = ctypes.CDLL(str(tmp_path / "t.so")).f
    compiled.argtypes = [np.ctypeslib.ndpointer(TYPES[precision])] * 2

    points = np.random.default_rng(0).uniform(-0.9, 0.9, (200, 2))
    exact, errors = sp.lambdify((a, b), SMOOTH, "mpmath"), []
    with mpmath.workdps(40):
        for point in points:
            found = np.zeros(len(SMOOTH), TYPES[precision])
            compiled(point.astype(found.dtype), found)
            errors.append([float(abs(true - float(ours))) for true, ours in zip(exact(*map(mpmath.mpf, point)), found)])
    bound = ErrorBound(operations, precision)
    on_the_box = bound(np.full(2, -0.9), np.full(2, 0.9))
    assert (errors <= bound(points, points)).all()
    assert (errors <= on_the_box).all()
    assert (bound(points, points).max(0) < 1000 * np.max(errors, axis=0)).all()
    assert np.isfinite(on_the_box).all()


@pytest.mark.parametrize("expression", [1 / a, sp.log(a), sp.sqrt(a), sp.tan(2 * a), sp.exp(100 * a), sp.atan2(b, a)])
def test_no_bound_where_a_float_may_not_be_finite_or_near(expression):
    assert ErrorBound(Operations([a, b], [expression]), "float")(-np.ones(2), np.ones(2)) == np.inf


@pytest.mark.parametrize("jump", [sp.sign(3 * a - b), sp.Piecewise((1, 3 * a < b), (-1, True))])
def test_rounding_can_choose_the_other_side_of_a_jump(jump):
    bound = ErrorBound(Operations([a, b], [jump]), "double")
    assert bound(-np.ones(2), np.ones(2)) >= 2
    assert bound(np.array([0.5, 0]), np.ones(2)) == 0
