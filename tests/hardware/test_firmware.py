"""The exported firmware, in C and in the other forms."""

import pickle
import subprocess

import numpy as np
import pytest
import sympy as sp
from rigs_on_hardware import STRICT, Compiled, mass, positioner, u, v, x

import workbench as wb

READINGS = 1 + 0.02 * np.sin(np.arange(40.0))[:, None]


@pytest.fixture(scope="module", params=["double", "float"])
def both(request, tmp_path_factory):
    controller = positioner(request.param)
    return controller, Compiled(controller, tmp_path_factory.mktemp("c"))


def in_step(both, readings, setpoints):
    """The inputs and statuses of the C, which Python must give too."""
    controller, c = both
    state = controller.start(readings[0])
    c.start(readings[0])
    inputs, statuses = [], []
    for y, setpoint in zip(readings, setpoints):
        applied, status = c.step(y, setpoint)
        ours, our_status = controller.step(state, y, setpoint)
        assert status == our_status
        assert applied == pytest.approx(ours, abs=1e-3 if controller.loop.hardware.precision == "float" else 1e-11)
        inputs.append(applied[0])
        statuses.append(status)
    return np.array(inputs), statuses


def test_no_output_passes_a_limit(both):
    inputs, statuses = in_step(both, np.repeat([[1], [2.9], [-0.9]], 10, axis=0), [[1.5]] * 30)
    assert not any(statuses)
    assert -1.1 <= inputs.min() < -1.09999
    assert 1.69999 < inputs.max() <= 1.7


@pytest.mark.parametrize(("reading", "status"), [(np.nan, 1), (-np.inf, 1), (3.002, 2), (-1e30, 2)])
def test_a_bad_measurement_gives_the_resting_input_and_poisons_nothing(both, reading, status):
    readings = READINGS.copy()
    readings[10:14] = reading
    inputs, statuses = in_step(both, readings, [[1.2]] * 40)
    assert statuses == [0] * 10 + [status] * 4 + [0] * 26
    assert inputs[10:14] == pytest.approx(0.3)
    assert inputs[14:] == pytest.approx(in_step(both, readings[14:], [[1.2]] * 26)[0], abs=1e-6)


def test_a_sensor_may_read_outside_the_domain_by_its_error(both):
    assert in_step(both, [[3.001], [-1.001]], [[0], [2]])[1] == [0, 0]


@pytest.mark.parametrize(("given", "held"), [([2.5], [2]), ([-7], [0]), ([np.nan], [1]), (None, [1])])
def test_a_bad_set_point_is_reported_and_the_nearest_is_held(both, given, held):
    inputs, statuses = in_step(both, READINGS, [given] * 40)
    assert set(statuses) == {3}
    assert inputs.tolist() == in_step(both, READINGS, [held] * 40)[0].tolist()


def test_a_policy_with_no_value_does_not_drive_the_actuator(tmp_path):
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)}, input_limits={u: (-3, 3)})
    controller = wb.Controller(plant, {u: -sp.log(1 + 2 * x)})
    c = Compiled(controller, tmp_path)
    c.start([0])
    applied, status = c.step([-0.7])
    assert (applied[0], status) == (0, 4)
    assert c.input([-0.7])[0] == controller([-0.7])[0] == 0


@pytest.mark.parametrize(("precision", "compiler"), [("float", ["cc", "-std=c99"]), ("double", ["c++", "-x", "c++"])])
def test_the_self_test_passes_and_sees_a_changed_coefficient(precision, compiler, tmp_path):
    source = positioner(precision).write_c(tmp_path, "arm")

    def self_test():
        subprocess.run([*compiler, *STRICT, "-O0", "arm.c", "arm_test.c", "-o", "t", "-lm"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "t"], capture_output=True, text=True)

    assert self_test().stdout == "0 of 19 test vectors failed\n"
    assert "malloc" not in source.read_text()
    source.write_text(source.read_text().replace("next[1] = ", "next[1] = 1.001f * "))
    assert self_test().returncode == 1


def test_fast_math_is_refused(tmp_path):
    source = positioner().write_c(tmp_path)
    built = subprocess.run(["cc", "-ffast-math", "-fsyntax-only", source], capture_output=True, text=True)
    assert built.returncode
    assert "without fast-math" in built.stderr


def test_python_control_and_casadi_step_alike():
    control = pytest.importorskip("control")
    controller = pickle.loads(pickle.dumps(positioner()))
    state = controller.start(READINGS[0])
    signals = np.hstack([READINGS, np.full((40, 1), 1.2)]).T
    system = controller.to_control()
    assert (system.input_labels, system.dt) == (["x", "x_setpoint"], 0.04)
    response = control.input_output_response(system, 0.04 * np.arange(40), signals, state.copy())
    first = controller.to_casadi()(state=state, y=READINGS[0], setpoint=1.2)
    inputs = [controller.step(state, y, [1.2])[0][0] for y in READINGS]
    assert response.outputs.ravel() == pytest.approx(inputs, abs=1e-9)
    assert float(first["u"]) == pytest.approx(inputs[0])


def test_memory_is_no_function_of_the_state():
    for call in (lambda: positioner()([1, 0]), positioner().to_sympy):
        with pytest.raises(wb.InputError, match="has memory"):
            call()
    assert "controller_input" not in positioner().to_c()["controller.h"]


def test_firmware_with_no_memory_keeps_the_plain_functions(tmp_path):
    policy = {u: 0.3 - 2 * (x - 1) - v}
    controller = wb.Controller(mass(), policy, hardware=wb.Hardware(0.01, sensors={v: 0, x: 0}))
    c = Compiled(controller, tmp_path)
    c.start([0.2, 1.1])
    expected = pytest.approx(-0.1)
    assert c.step([0.2, 1.1])[0][0] == expected
    assert c.input([1.1, 0.2])[0] == expected
    assert controller([1.1, 0.2])[0] == expected
    assert float(controller.to_sympy()[u].subs({x: 1.1, v: 0.2})) == expected
