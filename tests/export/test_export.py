import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from rigs_on_hardware import STRICT, Compiled

import workbench as wb
from workbench.model import ClosedLoop

x, y, u = sp.symbols("x y u")
BOX = {x: (-1, 1), y: (-1, 1)}
POINTER = np.ctypeslib.ndpointer(float)


def compiled(controller, folder):
    library = Compiled(controller, folder).library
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
    """Held for h and one period late, u = -4 x has the poles z^2 - z + 4 h = 0, so 0.25 s is the limit."""
    result = wb.certify_controller(wb.Plant({x: u}, [u], domain={x: (-1, 1)}), {u: -4 * x})
    assert 0.18 <= result.sampling.period < 0.25
    assert result.to_dict()["sample_period"] == result.sampling.period


def test_a_region_belongs_to_its_own_loop():
    plant = wb.Plant({x: x + u}, [u], domain={x: (-1, 1)})
    region = wb.certify_region(plant, x**2, {u: -x * (2 + x**2)})
    assert wb.Controller(plant, {u: -2 * x - x**3}, region).in_region([0.5])
    with pytest.raises(wb.InputError, match="another policy"):
        wb.Controller(plant, {u: x}, region)
    with pytest.raises(wb.InputError, match="another plant"):
        wb.Controller(wb.Plant({x: 5 * x + u}, [u], domain={x: (-1, 1)}), {u: -x * (2 + x**2)}, region)
    with pytest.raises(wb.InputError, match="ideal loop"):
        wb.Controller(plant, {u: -x * (2 + x**2)}, region, hardware=wb.Hardware(0.1))


def test_a_policy_that_was_moved_to_rest_is_exported_as_it_was_proved():
    plant = wb.Plant({x: u - 1}, [u], domain={x: (-1, 1)}, equilibrium={u: 1})
    policy = {u: 1.00001 - x}
    assert wb.Controller(plant, policy, wb.certify_region(plant, x**2, policy))([0]) == 1


def test_a_state_that_is_not_finite_gives_the_resting_input(tmp_path):
    """Also where the policy does not use that state, or where clipping would hide it."""
    plant = wb.Plant({x: u - 1, y: -y}, [u], domain=BOX, equilibrium={u: 1}, input_limits={u: (-3, 3)})
    controller = wb.Controller(plant, {u: 1 - 2 * x})
    c, states = Compiled(controller, tmp_path), [[np.nan, 0], [np.inf, 0], [0.5, np.nan], [9, 0]]
    expected = [1, 1, 1, -3]
    assert [c.input(state)[0] for state in states] == controller(states)[:, 0].tolist() == expected
    assert [float(controller.to_casadi()(state)) for state in states] == expected


def test_casadis_types_cannot_be_changed_from_outside(tmp_path):
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)})
    controller = wb.Controller(plant, {u: -x}, claimed(plant, 1 - sp.cos(x), 1 - np.cos(0.5)))
    c = Compiled(controller, tmp_path, "-Dcasadi_real=float", "-Dcasadi_int=int")
    c.library.controller_in_region.argtypes = [POINTER]
    assert c.input([0.1]) == -0.1
    assert [c.library.controller_in_region(np.array([state])) for state in (0.49, 0.5000001)] == [1, 0]
    subprocess.run(["c++", "-x", "c++", *STRICT, "-fsyntax-only", tmp_path / "controller.c"], check=True)


@pytest.mark.parametrize("extra", [0, sp.sin(x) ** 2 / 10**6])
def test_terms_that_cancel_add_nothing_to_the_region(extra):
    """Along the valley, terms of 1e14 leave a value near 0.25, and their rounding is a tenth of that."""
    lyapunov = sp.expand(10**14 * (3 * x - y) ** 2 / 7) + y**2 + extra
    plant = wb.Plant({x: u, y: -y}, [u], domain=BOX)
    controller = wb.Controller(plant, {u: -x}, claimed(plant, lyapunov, 0.25))
    beyond = np.linspace(0.5000001, 0.55, 2000)
    assert not controller.in_region(np.column_stack([beyond / 3, beyond])).any()
    assert controller.in_region([0, 0])


def test_threads_and_processes_share_a_controller():
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)})
    controller = wb.Controller(plant, {u: -x}, claimed(plant, x**2, 0.25))
    assert controller.in_region([0.4])
    with ThreadPoolExecutor(2) as pool:
        assert not any(pool.map(lambda s: any(controller([s])[0] != -s for _ in range(3000)), (0.25, -0.5)))
    assert pickle.loads(pickle.dumps(controller)).in_region([[0.4], [0.6]]).tolist() == [True, False]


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
