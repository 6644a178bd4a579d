"""The deployed simulation, the margins and the responses, against scipy, python-control and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from rigs_on_hardware import POLICY, Compiled, encoder, gust, mass, positioner, u, v, x
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.assess.deployment import assess_deployment
from workbench.assess.margins import assess_margins
from workbench.assess.responses import responses
from workbench.experiment.deployed_linear import LinearLoop
from workbench.export.deploy import deploy
from workbench.model import ClosedLoop
from workbench.model.hardware import CheckedHardware, check_hardware
from workbench.report.wording import worded

INTEGRATOR = wb.Plant({x: u}, [u], domain={x: (-1, 1)})


def test_simulation_is_the_c_on_the_plant(tmp_path):
    """The delay is two and a half periods, and the output times fall between the samples."""
    c, state, waiting = Compiled(positioner(), tmp_path), np.array([1.2, -0.1]), [0.3] * 3
    times, expected = 0.04 * np.arange(30) + 0.03, []
    c.start([1.2 + 0.001])
    for k in range(30):
        waiting.append(c.step([state[0] + 0.001 * np.cos(k)], [1.5])[0][0])
        for held, seconds in ((waiting[k], 0.02), (waiting[k + 1], 0.01), (waiting[k + 1], 0.01)):
            push = held + 0.02 * np.sin(0.04 * k)
            state = solve_ivp(lambda _, s, f=push: [s[1], f - 0.3 * s[0]], (0, seconds), state, rtol=1e-11).y[:, -1]
            expected.append(state)
    signals = {"sensor_errors": {x: sp.cos(25 * wb.t) / 1000}, "disturbances": {gust: sp.sin(wb.t) / 50}}
    run = wb.simulate(
        mass(), POLICY, hardware=encoder(), initial_states=[1.2, -0.1], times=[0, *times], setpoints={x: 1.5}, **signals
    )
    assert run.states[0, 1:] == pytest.approx(np.array(expected[1::3]), abs=1e-7)
    assert run.inputs[0, 1:, 0] == pytest.approx(waiting[1:31], abs=1e-6)
    assert not run.controller_status.any()


def test_errors_are_at_their_bounds_by_default():
    hardware = check_hardware(wb.Hardware(0.1, sensors={x: 0.01}), INTEGRATOR)
    controller = wb.Controller.of(replace(ClosedLoop.declared(INTEGRATOR, {u: -x}), hardware=hardware))
    run = wb.simulate(INTEGRATOR, controller, initial_states=np.zeros(20), times=np.arange(50) / 10)
    assert set(np.round(run.inputs + run.states, 9).flat) == {-0.01, 0.01}


def test_a_stiff_plant_and_one_that_escapes():
    plant = wb.Plant({x: x + x**3 + v, v: 2000 * (u - v)}, [u], domain={x: (-1, 1), v: (-9, 9)})
    run = wb.simulate(plant, {u: -4 * x}, hardware=wb.Hardware(0.02), initial_states=[[0.5, 0], [2, 0]], times=[0, 6])
    assert abs(run.states[0, -1]).max() < 1e-6
    assert run.left_domain.tolist() == [False, True]
    assert run.controller_status[:, 0].tolist() == [0, 2]


def test_signals_need_hardware():
    with pytest.raises(wb.InputError, match="setpoints needs hardware"):
        wb.simulate(INTEGRATOR, initial_states=[0], times=[0, 1], setpoints={x: 0.5})


@pytest.mark.parametrize(("gain", "is_idle"), [(0.01, True), (1, False)])
def test_wide_margins_from_a_lack_of_feedback_are_named_as_such(gain, is_idle):
    plant = wb.Plant({x: u - x}, [u], domain={x: (-1, 1)})
    loop = replace(ClosedLoop.declared(plant, {u: -gain * x}), hardware=CheckedHardware.ideal(plant, 0.1))
    (claim,) = assess_margins(loop).claims()
    assert claim.figures["loop_gain"] == pytest.approx(gain, rel=0.01)
    assert ("hardly reacts" in worded(claim).statement) == is_idle


def test_margins_of_a_held_integrator():
    """L = a / (z - 1) with a = 0.4: it takes a gain of 2 / a, and crosses over where 2 sin(w h / 2) = a."""
    loop = replace(ClosedLoop.declared(INTEGRATOR, {u: -4 * x}), hardware=CheckedHardware.ideal(INTEGRATOR, 0.1))
    margins = assess_margins(loop, [(-0.1, 0.1)], after=3)
    found, half_angle = margins.inputs["u"], np.arcsin(0.2)
    assert (found.least_gain, found.most_gain) == (None, pytest.approx(5))
    assert found.crossover == pytest.approx(20 * half_angle)
    assert found.phase == pytest.approx(90 - np.degrees(half_angle))
    assert found.delay == pytest.approx((np.pi / 2 - half_angle) / found.crossover)
    assert 0.4 < margins.longest_period < 0.5
    assert 0.25 < margins.longest_delay < found.delay * 1.01


def test_margins_agree_with_python_control():
    control = pytest.importorskip("control")
    plant = wb.Plant({x: v, v: 4 * x + u}, [u], domain={x: (-1, 1), v: (-4, 4)})
    controller = wb.Controller(plant, {u: -9 * x - 4 * v}, hardware=wb.Hardware(0.05, 0.1, {x: 0.001}))
    system = controller.to_control()
    held = control.c2d(control.ss([[0, 1], [4, 0]], [[0], [1]], [[1, 0]], 0), 0.05)
    loop_gain = -control.linearize(system, np.zeros(system.nstates), [0]) * held * control.tf(1, [1, 0, 0], 0.05)
    margins = assess_margins(controller.loop)
    assert margins.response[:, 0] == pytest.approx(loop_gain(np.exp(0.05j * margins.frequencies)), rel=1e-5)
    found = margins.inputs["u"]
    for limit in (found.least_gain, found.most_gain):
        assert abs(control.feedback(limit * loop_gain).poles()).max() == pytest.approx(1, abs=1e-5)


def test_the_most_that_a_sensor_error_can_do():
    """Under u = -k (x + e) a steady error moves x by as much, and no other does more."""
    loop = replace(ClosedLoop.declared(INTEGRATOR, {u: -2 * x}), hardware=CheckedHardware.ideal(INTEGRATOR, 0.01))
    states, inputs = LinearLoop.of(loop, loop.hardware).peak_response(np.array([0.1]), np.zeros(0))
    assert (states[0], inputs[0]) == pytest.approx((0.1, 0.4), rel=1e-3)


def test_figures_of_a_first_order_step():
    """With the load estimate decoupled and no slowing, the response is the policy's own: a time constant of 0.5 s."""
    loop = wb.Controller(INTEGRATOR, {u: -2 * x}, hardware=wb.Hardware(0.005, setpoints={x: (0, 0.5)})).loop
    (step,) = (response for response in responses(loop, None, 4) if response.kind == "setpoint")
    assert loop.firmware.design["smoothing_time"] == 0
    assert step.steps[0] == pytest.approx((np.log(9) / 2, 0, np.log(50) / 2), abs=0.02)


def test_the_report_shows_responses_inside_their_tubes():
    wanted = wb.Requirements(starts={x: (0.9, 1.1)}, accuracy={x: 0.1}, settling_time=8)
    result = wb.certify_controller(mass(), POLICY, hardware=encoder("float"), requirements=wanted)
    assert result.verdict == "verified"
    assert result.to_dict()["hardware"]["margins"]["inputs"]["u"]["phase"] > 20
    steps = [response for response in result.deployment.responses if response.kind != "starts"]
    assert [(response.kind, len(response.tubes)) for response in steps] == [
        ("setpoint", 2),
        ("disturbance", 1),
        ("parameter", 1),
    ]
    for response in steps:
        (low, high), path = response.tubes[0], response.states[0]
        assert ((low <= path[:-1]) & (path[:-1] <= high) & (low <= path[1:]) & (path[1:] <= high)).all()
        assert high[-1, 0] - low[-1, 0] <= 0.2
    page = result.page().html()
    for words in ("Bode plot", "The tube holds", "Kalman filter", "anti-windup"):
        assert words in page


def test_a_retuned_gain_is_announced_and_no_timing_is_claimed_without_a_proof():
    """LQR's gain is 10, which is unstable when it is held for 0.25 s."""
    problem = wb.Problem(INTEGRATOR, 100 * x**2 + u**2)
    loop = deploy(ClosedLoop.declared(INTEGRATOR, {u: -10 * x}), problem, wb.Hardware(0.25))
    claims = assess_deployment(loop, None, wb.Requirements(starts={x: (-0.5, 0.5)})).claims()
    assert [claim.id for claim in claims] == ["hardware.retuned", "hardware.margins"]
    assert claims[0].figures["change"] == pytest.approx(1 - wb.Controller.of(loop)([-0.1]).item())
    assert "changed by 60%" in worded(claims[0]).statement
