import ctypes
import subprocess

import numpy as np
import pytest
import sympy as sp

import workbench as wb
from workbench.model import ClosedLoop

x, y, u = sp.symbols("x y u")
POINTER = np.ctypeslib.ndpointer(float)


def compiled(controller, folder):
    source = controller.write_c(folder)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", folder / "controller.so", "-lm"], check=True)
    library = ctypes.CDLL(str(folder / "controller.so"))
    library.controller_input.argtypes, library.controller_in_region.argtypes = [POINTER] * 2, [POINTER]
    return library


def claimed(plant, lyapunov, level):
    """A region under u = -x that nothing has proved, so that any function can be tried on the test of membership."""
    return wb.Region(lyapunov, level, level, loop=ClosedLoop.declared(plant, {u: -x}))


def test_c_agrees_with_python_whatever_the_names(tmp_path):
    a, b, force = sp.Symbol("θ */ int ??/"), sp.Symbol("double"), sp.Symbol("u[0]\\")
    plant = wb.Plant(
        {a: b, b: sp.sin(a - 1) + force - 2},
        [force],
        domain={a: (0, 2), b: (-3, 3)},
        equilibrium={a: 1, force: 2},
        input_limits={force: (1, 4)},
    )
    result = wb.certify_controller(plant, {force: 2 - 3 * (a - 1) - 2 * sp.tanh(b)}, time_budget=2, name="*/ #error")
    library, states = compiled(result.controller, tmp_path), np.random.default_rng(0).uniform(-1, 2.5, (300, 2))
    inputs = np.zeros((300, 1))
    for state, row in zip(states, inputs):
        library.controller_input(state, row)
    assert inputs[:, 0] == pytest.approx(np.clip(5 - 3 * states[:, 0] - 2 * np.tanh(states[:, 1]), 1, 4), abs=1e-14)
    assert result.controller(states) == pytest.approx(inputs, abs=1e-14)
    inside = np.array([library.controller_in_region(state) for state in states], bool)
    below = np.array([result.region.lyapunov.subs({a: p, b: q}) <= result.region.level for p, q in states], bool)
    assert inside.any()
    assert not (inside & ~below).any()
    assert (inside == result.controller.in_region(states)).all()
    assert not library.controller_in_region(np.array([np.nan, 0]))


@pytest.mark.parametrize("lyapunov", [x**2 * (x - 2) ** 2, sp.sin(sp.pi * x / 2) ** 2])
def test_another_piece_of_the_level_set_is_not_the_region(lyapunov):
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 3)})
    controller = wb.Controller(plant, {u: -x}, wb.certify_region(plant, lyapunov, {u: -x}))
    assert controller.in_region([[0], [-0.3], [0.9], [1.9], [2], [-1.5]]).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    "bowl",
    [
        x**2 + y**2,
        2 - sp.cos(x) - sp.cos(y) + sp.sin(x * y) / 4,
        sp.log(sp.cosh(x)) + sp.sqrt(1 + y**2) - 1 + sp.tan(x / 2) ** 2,
        abs(x) ** 3 + sp.Max(y, 0) ** 2 + y * sp.atan(y) + (2**x - 1) ** 2 / (1 + y**2),
    ],
)
def test_a_thin_ridge_ends_the_region(bowl, tmp_path):
    """Beyond the ridge the function is low again, and sampling the line would step over it."""
    lyapunov = bowl + 50 * x**2 * sp.exp(-1e6 * (x - 0.3) ** 2)
    plant = wb.Plant({x: u, y: -y}, [u], domain={x: (-1, 1), y: (-1, 1)})
    controller = wb.Controller(plant, {u: -x}, claimed(plant, lyapunov, 0.4))
    library, states = compiled(controller, tmp_path), np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    inside, heights = controller.in_region(states), sp.lambdify((x, y), bowl)(*states.T)
    assert not (inside & ((heights > 0.4) | (states[:, 0] > 0.3))).any()
    assert inside[(heights < 0.39) & (states[:, 0] < 0.28)].all()
    assert inside.tolist() == [bool(library.controller_in_region(state)) for state in states]


def test_a_function_that_cannot_be_bounded_gets_no_test_of_its_region():
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)})
    controller = wb.Controller(plant, {u: -x}, claimed(plant, sp.Piecewise((x**2, x > 0), (2 * x**2, True)), 0.5))
    assert "in_region" not in controller.to_c()["controller.h"]
    with pytest.raises(wb.InputError, match="cannot bound"):
        controller.in_region([0])


def test_sample_period_of_an_integrator():
    """Held for h, u = -4 x multiplies x by 1 - 4 h, so 0.5 s is the limit."""
    result = wb.certify_controller(wb.Plant({x: u}, [u], domain={x: (-1, 1)}), {u: -4 * x})
    assert 0.4 <= result.sampling.period < 0.5
    assert result.to_dict()["sample_period"] == result.sampling.period


def test_other_forms():
    control = pytest.importorskip("control")
    system = control.ss([[0, 1], [2, 0]], [[0], [1]], np.eye(2), 0, states=["q", "v"], outputs=["q", "v"], inputs=["f"])
    plant = wb.linear_plant(system, domain=[1, (-2, 3)])
    (q, v), (f,) = plant.states, plant.inputs
    controller = wb.Controller(plant, {f: -4 * q - 3 * v})
    assert controller.to_sympy() == {f: -4 * q - 3 * v}
    assert float(controller.to_casadi()([1, 2])) == controller([1, 2])[0] == -10
    loop = control.interconnect([system, controller.to_control()], inplist=["f"], outlist=["q"])
    assert sorted(control.linearize(loop, [0, 0], [0]).poles().real) == pytest.approx([-2, -1], abs=1e-5)
    with pytest.raises(wb.InputError, match="No region"):
        controller.in_region([0, 0])
    with pytest.raises(wb.InputError, match="name in C"):
        controller.to_c("2 fast")
