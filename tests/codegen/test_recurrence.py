import casadi as ca
import numpy as np
import pytest
import scipy.signal

from workbench.codegen.kernel import SHARED
from workbench.codegen.recurrence import Recurrence


@pytest.mark.parametrize("compiled", [True, False])
def test_a_filter_runs_along_each_lane(compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr("workbench.codegen.toolchain.compiler", lambda: None)
    carry, row, pole = ca.SX.sym("carry"), ca.SX.sym("row", 2), ca.SX.sym("pole")
    following = pole * carry + row[0] - row[1]
    step = ca.Function("step", [carry, row, pole], [following, following], ["carry", "row", SHARED], ["next", "output"])
    rows = np.random.default_rng(0).normal(size=(11, 7, 2))
    expected = scipy.signal.lfilter([1], [1, -0.5], rows @ [1, -1])
    assert Recurrence(step)(rows, np.array([0.5]))[..., 0] == pytest.approx(expected)
