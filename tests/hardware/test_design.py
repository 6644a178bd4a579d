"""What each designed part is for, each against an answer that does not come from the design."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs_on_hardware import load, positioner, u, v, x

import workbench as wb
from workbench.certify.budget import Work
from workbench.certify.flow import Settling, prove_settling
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions, Constant
from workbench.experiment.deployed_linear import LinearLoop
from workbench.export import deploy as deploying
from workbench.export.deploy import deploy
from workbench.export.design.friction import moving_model, while_moving
from workbench.export.design.retune import retuned_gain
from workbench.model import ClosedLoop
from workbench.symbolic.lqr import lqr

BOX = {x: (-1, 1), v: (-4, 4)}
UPRIGHT = wb.Plant({x: v, v: 4 * x + u}, [u], domain=BOX)
INTEGRATOR = wb.Plant({x: u}, [u], domain={x: (-1, 1)})


def deployed_lqr(problem, hardware, requirements=None):
    return deploy(ClosedLoop(problem.plant, lqr(problem).policy), problem, hardware, requirements)


@settings(max_examples=6)
@given(st.integers(0, 45))
def test_the_predictor_takes_any_delay_out_of_the_poles(hundredths):
    loop = wb.Controller(UPRIGHT, {u: -9 * x - 4 * v}, hardware=wb.Hardware(0.1, hundredths / 100)).loop
    step = scipy.linalg.expm(0.1 * np.array([[0, 1, 0], [4, 0, 1], [0, 0, 0]]))
    undelayed = np.linalg.eigvals(step[:2, :2] - step[:2, 2:] @ [[9, 4]])
    poles = np.linalg.eigvals(LinearLoop.of(loop, loop.hardware).closed)
    assert np.sort_complex(poles[abs(poles) > 0.1]) == pytest.approx(np.sort_complex(undelayed), abs=1e-6)


def test_the_retuned_gain_of_an_integrator():
    """Held for h, x^2 + u^2 costs h x^2 + h^2 x u + (h + h^3/3) u^2, and the Riccati root is sqrt(1 + h^2/12)."""
    h, problem = 0.5, wb.Problem(INTEGRATOR, x**2 + u**2)
    root = np.sqrt(1 + h**2 / 12)
    assert retuned_gain(problem, np.eye(1), h).item() == pytest.approx((h / 2 + root) / (1 + h**2 / 3 + h * root))
    assert retuned_gain(problem, np.eye(1), 0.001).item() == 1
    assert retuned_gain(problem, 3 * np.eye(1), h) is None


def test_a_users_policy_is_deployed_as_it_is():
    controller = wb.Controller(INTEGRATOR, {u: -x - x**3}, hardware=wb.Hardware(0.5))
    assert controller([0.5]) == -0.625


def final_errors(loop, setpoints, loads, duration):
    conditions = Conditions({sp.Symbol("load", real=True): np.array(loads)}, Constant(np.array(setpoints)[:, None]))
    runs = run_deployed(loop, np.tile(loop.plant.unit.x_rest, (len(loads), 1)), duration, conditions)
    return runs.errors_after(duration - 1)


def test_no_offset_under_a_load():
    assert final_errors(positioner().loop, [0.0, 2, 2], [0.2, 0.2, -0.2], 40).max() < 1e-7


def test_no_offset_in_a_state_that_no_sensor_reads():
    """The load acts between the sensor and the state, so only an estimate of it can tell where that state is."""
    options = {"parameters": {load: 0}, "parameter_ranges": {load: (-0.2, 0.2)}}
    plant = wb.Plant({x: u - 2 * x + v, v: x - v - load}, [u], domain={x: (-1, 1), v: (-1, 1)}, **options)
    hardware = wb.Hardware(0.05, sensors={x: 0.001}, setpoints={v: (-0.3, 0.3)})
    loop = wb.Controller(plant, {u: -x - v}, hardware=hardware).loop
    assert final_errors(loop, [0.3, -0.3], [0.2, 0.2], 60)[:, 1].max() < 1e-6


def test_the_integrator_does_not_wind_up():
    """The input is at its limit for 7 s. A plain integrator would then overshoot by most of the step."""
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)}, input_limits={u: (-0.1, 0.1)})
    controller = wb.Controller(plant, {u: -4 * x}, hardware=wb.Hardware(0.05, 0.05, setpoints={x: (-0.7, 0.7)}))
    run = wb.simulate(plant, controller, initial_states=[0], times=np.arange(0, 12, 0.05), setpoints={x: 0.7})
    assert (run.inputs > 0.0999).mean() > 0.5
    assert run.states.max() == pytest.approx(0.7, abs=1e-3)


def test_a_change_of_set_point_is_slowed_where_the_domain_needs_it():
    """Both poles are at -10, so a plain step of 1.6 would reach a speed of 16 / e = 5.9."""
    plant = wb.Plant({x: v, v: u}, [u], domain={x: (-1, 1), v: (-2, 2)})
    controller = wb.Controller(plant, {u: -100 * x - 20 * v}, hardware=wb.Hardware(0.01, setpoints={x: (-0.8, 0.8)}))
    run = wb.simulate(plant, controller, initial_states=[-0.8, 0], times=np.arange(0, 6, 0.01), setpoints={x: 0.8})
    assert not run.left_domain
    assert run.states[0, -1, 0] == pytest.approx(0.8, abs=0.01)


def test_the_gain_is_reweighted_only_for_a_requirement_that_it_misses():
    """LQR's rate is 1, which leaves 0.5 exp(-2) = 0.068. A weight of 4 doubles the rate."""
    problem, hardware = wb.Problem(INTEGRATOR, x**2 + u**2), wb.Hardware(0.01)

    def gain(accuracy):
        wanted = wb.Requirements(starts={x: (-0.5, 0.5)}, accuracy={x: accuracy}, settling_time=2)
        return wb.Controller.of(deployed_lqr(problem, hardware, wanted))([-1]).item()

    assert gain(0.1) == pytest.approx(1)
    assert gain(0.02) == pytest.approx(2, rel=0.02)


def test_a_learned_policy_gives_way_to_its_gain_only_if_that_alone_is_proved(monkeypatch):
    problem, wanted = wb.Problem(INTEGRATOR, x**2 + u**2), wb.Requirements(starts={x: (-0.5, 0.5)})
    loop = ClosedLoop.declared(INTEGRATOR, {u: -x - x**3})

    def input_at_one(problem):
        return wb.Controller.of(deploy(loop, problem, wb.Hardware(0.01), wanted))([1]).item()

    assert input_at_one(problem) == -2

    def proves_only_linear(design, *_, **__):
        return Settling(design, {}, share=1.0) if design.firmware.design["linearised"] else Settling(design)

    monkeypatch.setattr(deploying, "prove_settling", proves_only_linear)
    assert input_at_one(problem) == pytest.approx(-1)
    assert input_at_one(None) == -2
    assert deploying.design_firmware(loop, problem, wb.Hardware(0.01)).loop.firmware.design["linearised"]


def test_a_gain_that_works_but_is_not_proved_gives_way_to_one_with_room(monkeypatch):
    def proves_only_retuned(design, *_, **__):
        return Settling(design, {} if design.firmware.design["retuning"] else None)

    monkeypatch.setattr(deploying, "prove_settling", proves_only_retuned)
    wanted = wb.Requirements(starts={x: (-0.5, 0.5)}, accuracy={x: 0.1}, settling_time=2)
    loop = deployed_lqr(wb.Problem(INTEGRATOR, x**2 + u**2), wb.Hardware(0.01), wanted)
    assert wb.Controller.of(loop)([-1]).item() == pytest.approx(2, rel=0.02)


def test_a_loop_with_a_small_basin_is_tuned_on_starts_inside_it():
    """The basin ends near x = 0.05. From outside it every estimator fails alike, and one of 3 s would be taken."""
    plant = wb.Plant({x: v, v: x + 60 * x**2 + u}, [u], domain=BOX)
    loop = wb.Controller(plant, {u: -4 * x - 3 * v}, hardware=wb.Hardware(0.05, sensors={x: 1e-4})).loop
    assert loop.firmware.design["estimator_time"] < 0.5


def test_the_proof_that_chose_a_design_comes_with_it():
    problem = wb.Problem(INTEGRATOR, x**2 + u**2)
    loop = ClosedLoop.declared(INTEGRATOR, {u: -x - x**3})
    design = deploying.design_firmware(loop, problem, wb.Hardware(0.1), wb.Requirements(starts={x: (-0.5, 0.5)}))
    assert design.settling.loop is design.loop and design.settling.starts == {x: (-0.5, 0.5)}
    design = deploying.design_firmware(loop, problem, wb.Hardware(0.1))
    assert design.settling.share > 0.5 and not design.loop.firmware.design["linearised"]


def test_a_servo_with_dry_friction_is_designed_for_as_it_moves_and_is_proved():
    """At rest the friction looks like a damping of 600, beside the motor's 8. Its secant over 3 rad/s adds 1."""
    rates = {x: v, v: -8 * v + 20 * (u - 0.15 * sp.tanh(v / 0.005))}
    plant = wb.Plant(rates, [u], domain={x: (-2, 2), v: (-15, 15)}, input_limits={u: (-10, 10)})
    assert moving_model(plant).a[1, 1] == pytest.approx(-8 - 3 / 3)
    assert moving_model(plant).friction.ravel() * plant.unit.scale == pytest.approx([0, -3], rel=0.02)
    assert (moving_model(UPRIGHT).a == UPRIGHT.unit.linearisation.a).all()
    wanted = wb.Requirements(starts={x: (-0.5, 0.5), v: (-1, 1)}, accuracy={x: 0.03}, settling_time=2)
    hardware = wb.Hardware(0.02, sensors={x: 0.0008})
    loop = deploy(ClosedLoop.declared(plant, {u: -18 * x - 1.1 * v}), None, hardware, replace(wanted, starts=None))
    assert prove_settling(loop, wanted, time_budget=Work(0.5)).proved
    # A constant push of 0.15 V would hold x at 0.15 / 18 or farther, and a changing one does more.
    moving = while_moving(LinearLoop.of(loop, loop.hardware), plant, loop.hardware)
    assert 0.15 / 18 < moving.peak_response(np.zeros(1), np.ones(1))[0][0] * plant.unit.scale[0] < 0.03


def test_the_estimator_is_no_faster_than_it_must_be():
    """With so fine a sensor, a filter of two periods would leave a little more room. The loop's own time is 0.5 s."""
    loop = deployed_lqr(wb.Problem(UPRIGHT, x**2 + v**2 + u**2), wb.Hardware(0.02, sensors={x: 1e-4}))
    assert 0.06 < loop.firmware.design["estimator_time"] < 0.3


def test_firmware_on_a_stable_plant_still_answers_a_load_that_was_not_declared():
    """With exact states, this policy leaves a quarter of a steady push. A filter that trusts its model leaves all."""
    plant = wb.Plant({x: v, v: -4 * x - 4 * v + u}, [u], domain=BOX)
    loop = wb.Controller(plant, {u: -12 * x - 2 * v}, hardware=wb.Hardware(0.02, 0.02, sensors={x: 0.001})).loop
    left = LinearLoop.of(loop, loop.hardware).sensitivity(np.zeros(1)).real.item()
    assert 1 / 4 <= left < 0.75


def test_an_integrator_with_no_load_to_remove_still_settles_in_time():
    wanted = wb.Requirements(accuracy={x: 0.05}, settling_time=2)
    hardware = wb.Hardware(0.02, sensors={x: 0.001}, setpoints={x: (-0.5, 0.5)})
    loop = deploy(ClosedLoop.declared(INTEGRATOR, {u: -4 * x}), None, hardware, wanted)
    assert LinearLoop.of(loop, loop.hardware).slowest_time < 0.6


@pytest.mark.parametrize("is_sampled", [False, True])
def test_discrete_and_sampled_plants_are_proved_on_hardware(is_sampled):
    plant = wb.sample(UPRIGHT, 0.1) if is_sampled else wb.Plant({x: x + v / 10, v: v + u / 10}, [u], domain=BOX, dt=0.1)
    hardware = wb.Hardware(0.1, 0.15 if is_sampled else 0.2, sensors={x: 1e-4})
    wanted = wb.Requirements(starts={x: (-0.1, 0.1)}, accuracy={x: 0.02})
    result = wb.certify_controller(plant, {u: -7 * x - 4 * v}, hardware=hardware, requirements=wanted)
    assert result.verdict == "verified"
    run = wb.simulate(plant, result.controller, initial_states=[0.1, 0], times=[0, 20])
    assert abs(run.states[0, -1, 0]) < 0.02
