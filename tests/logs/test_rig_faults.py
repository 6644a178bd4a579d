"""Learning with no model from logs with delay, loads, wrapped angles and rows that do not belong."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from recordings import (
    PENDULUM_GAIN,
    binary,
    claims_of,
    examined,
    linear_log,
    noisy,
    pendulum,
    pendulum_log,
    riccati,
    rig_log,
    said,
)

import workbench as wb
from workbench.logs.gain import tolerates
from workbench.logs.log import Log
from workbench.model.hardware import check_hardware
from workbench.model.time_base import Continuous, Discrete
from workbench.model.unit import Linearisation
from workbench.studies.logs import examine_log

x, v, u = sp.symbols("x v u")
PENDULUM, LOG = pendulum(), pendulum_log()


def first_order(rate, weight=1, **options):
    return wb.Problem(wb.Plant({x: rate}, [u], domain={x: (-1, 1)}, **options), weight * x**2 + u**2)


def assert_optimal(log):
    assert pytest.approx(PENDULUM_GAIN, rel=0.02) == log.K
    assert (abs(log.K - PENDULUM_GAIN) <= log.K_error).all()


@pytest.mark.parametrize("halves", [0, 2, 5, 8])
def test_the_delay_is_measured_and_allowed_for(halves):
    log = examined(PENDULUM, pendulum_log(halves, substeps=2))
    assert log.delay == pytest.approx(halves * 0.005, abs=3e-4)
    assert log.misfit.explains and not log.notes
    assert_optimal(log)


def test_a_gain_that_the_delay_makes_unstable_is_withheld():
    data = rig_log(lambda x, u: u - x, lambda x: 0, binary(4000, 1, 200), 0.005, [2e-4], delay=2)
    assert examined(first_order(u - x, 150**2), data).K.item() == pytest.approx(149, rel=0.01)  # 157.7 is the limit
    problem = first_order(u - x, 165**2)
    result = wb.verify(problem, data=data)
    assert (result.verdict, result.policy, result.log.blame, result.log.delay) == ("undecided", None, "delay", 0.01)
    log = examined(problem, data, hardware=check_hardware(wb.Hardware(0.005), problem.plant))
    for delay, status in ((0.005, "refuted"), (0.01, "tested")):
        assert claims_of(log, check_hardware(wb.Hardware(0.005, delay), problem.plant))["log.hardware"].status == status


def test_the_delay_of_a_discrete_plant_is_whole():
    a, b = np.array([[0.9]]), np.array([[0.5]])
    data = noisy(linear_log(a, b, 0 * b, binary(1000, 1, 2), 0.1, discrete=True) / [1, 5, 5], 0.01, 1)
    data[:, 2] = np.roll(data[:, 2], -1)
    log = examined(first_order(0.9 * x + u / 2, dt=0.1), data[:-1, 1:])  # with no time column
    assert (log.delay, log.delay_error) == (0.1, 0)
    assert pytest.approx(riccati(a, b, True)[1], rel=0.01) == log.K


@given(st.floats(0.2, 50), st.floats(0.3, 3).filter(lambda share: abs(share - 1) > 0.01))
def test_an_integrator_is_stable_up_to_its_delay_margin(gain, share):
    integrator = Linearisation(np.zeros((1, 1)), np.ones((1, 1)))
    delay = share * np.pi / (2 * gain)
    assert tolerates(Continuous(), integrator, np.array([[gain]]), np.zeros((1, 1)), delay) == (share < 1)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_summer_is_stable_up_to_the_known_gain_and_bars_count(steps):
    summer = Linearisation(np.ones((1, 1)), np.ones((1, 1)))
    limit = np.full((1, 1), 2 * np.sin(np.pi / (4 * steps + 2)))
    assert tolerates(Discrete(1), summer, 0.9 * limit, 0.09 * limit, steps)
    assert not tolerates(Discrete(1), summer, 0.9 * limit, 0.11 * limit, steps)


@given(st.floats(0, 2.5))
def test_a_delayed_input_keeps_its_integral(delay):
    times = np.array([0, 1, 1.5, 3, 4, 6, 7, 9, 12.0])
    inputs = np.array([[0, 0, 0, 2, -1, 3, 0, 0, 0.0]]).T
    log = Log(("data",), times, 0 * inputs, inputs, np.diff(times, append=12), False).delayed(delay)
    assert log.lengths @ log.inputs == pytest.approx([3])
    assert log.times[0] >= delay - 1e-5


def test_a_load_is_cancelled_and_said_to_look_like_an_offset():
    data = rig_log(lambda x, u: x + u - 5, lambda x: 5 - 3 * x[0], binary(1000, 1, 20), 0.01, [1e-4])
    result = wb.verify(first_order(x + u), data=data)
    assert result.controller([0.0]) == pytest.approx([5], abs=0.01)
    assert result.log.loads == pytest.approx({"u": -5}, abs=0.01)
    assert "cannot tell it from an offset of the sensor of x" in said(result.log)


@pytest.mark.parametrize("load", [-0.05, 0.004])
def test_a_slight_load_is_found_too(load):
    data = rig_log(lambda x, u: x + u + load, lambda x: -3 * x[0], binary(1000, 1, 20), 0.01, [1e-5])
    assert float(examined(first_order(x + u), data).problem.plant.u_rest[0]) == pytest.approx(-load, rel=0.02)


def test_with_no_model_a_load_is_cancelled_unless_the_limits_forbid_it():
    data = rig_log(lambda x, u: x + u - 3, lambda x: 3 - 3 * x[0], binary(1000, 1, 20), 0.01, [1e-4])
    result = wb.verify(wb.UnmodelledProblem(domain={x: (-1, 1)}, inputs=[u]), data=data)
    assert result.controller([0.0]) == pytest.approx([3], abs=0.01)
    limited = wb.UnmodelledProblem(domain={x: (-1, 1)}, inputs=[u], input_limits={u: (-2, 2)})
    assert wb.verify(limited, data=data).log.blame == "offset"


def test_an_offset_that_no_input_cancels_is_not_passed():
    claim = claims_of(examined(PENDULUM, LOG.assign(v=LOG.v + 0.1)))["log.offset"]
    assert (claim.status, claim.required) == ("undecided", True)
    assert claim.figures["offsets"] == pytest.approx({"v": 0.1}, abs=0.002)


@pytest.mark.parametrize(("centre", "low"), [(np.pi, -np.pi), (0, 0)])
def test_an_angle_that_wraps_at_rest(centre, low):
    assert_optimal(examined(pendulum(centre=centre), LOG.assign(x=(LOG.x + centre - low) % (2 * np.pi) + low)))


def test_whole_turns_are_taken_off_only_where_the_model_repeats():
    runs = [LOG[:700], LOG[700:].assign(x=LOG.x + 2 * np.pi)]
    assert examined(PENDULUM, runs).recording.steps == 1498
    frame = wb.UnmodelledProblem(domain={x: (-0.6, 0.6), v: (-2, 2)}, inputs=[u], cost=x**2 + v**2 + u**2).frame
    log = examined(frame, runs, modelled=False)
    assert log.recording.steps == 699
    assert_optimal(log)


def test_rows_against_an_end_stop_outside_the_domain():
    stuck = pd.DataFrame({"t": 15 + LOG.t[:400], "x": 0.66, "v": 0.0, "u": LOG.u[:400]})
    assert_optimal(examined(PENDULUM, pd.concat([LOG, stuck])))


def test_signals_on_rows_of_their_own():
    parts = [LOG[["t", name]].assign(t=LOG.t + lag) for name, lag in (("x", 0), ("v", 1e-5), ("u", 2e-5))]
    log = examined(PENDULUM, pd.concat(parts).sort_values("t"))
    assert pytest.approx(PENDULUM_GAIN, rel=0.02) == log.K and log.misfit.explains


def test_a_log_that_no_model_explains_gives_no_controller():
    pushes = 4 * binary(3000, 1, 30, 1)
    data = linear_log(-np.eye(1), np.eye(1), np.eye(1), binary(3000, 1, 30) + pushes, 0.01)
    data[:, 2:] -= pushes
    log = examined(first_order(u - x), data / [1, 5, 5])
    assert (log.blame, log.K) == ("noise", None)
    assert log.unusable.figures["share"] > 0.5


def test_a_wrong_unit_is_blamed():
    log = examined(PENDULUM, LOG.assign(v=1000 * LOG.v))
    assert log.blame == "format" and "v ranges over ten times its domain" in said(log)


def test_the_gain_has_one_bar_and_owes_nothing_to_declared_values():
    log = examined(PENDULUM, LOG)
    assert np.array_equal(examined(pendulum(-5, 1), LOG).K, log.K)
    bars = {weight.name: weight.error for weight in log.weights}
    assert [bars["x in u"], bars["v in u"]] == pytest.approx(log.K_error[0])


def test_a_linear_log_within_the_limits_stays_at_degree_two():
    data = rig_log(lambda x, u: u - x, lambda x: 0, binary(1000, 1, 20), 0.01, [1e-3])
    attempts = examined(first_order(u - x, input_limits={u: (-2, 2)}), data).learning.attempts
    assert [attempt.features.bases.degree for attempt in attempts] == [2]


def test_a_learner_of_ones_own_is_used_or_refused():
    class Counting(wb.OffPolicy):
        def step(self, trial, policy):
            steps.append(policy)
            return super().step(trial, policy)

    class Replacing(wb.OffPolicy):
        def step(self, trial, policy):
            raise wb.LearningError("It never converges.")

    steps = []
    log = examine_log(PENDULUM, LOG, Counting())
    assert len(steps) == len(log.learning.shown.iterations) > 0
    with pytest.raises(wb.InputError, match="cannot learn from a log"):
        examine_log(PENDULUM, LOG, Replacing())


def test_a_coarse_sensor_s_noise_is_not_lost_beside_a_large_disturbance():
    gusts = 0.3 * binary(3000, 1, 3, 1)
    log = rig_log(lambda x, u: u - x, lambda x: 0, binary(3000, 1, 40) + gusts, 0.05, [0])
    log[:, 1] = (log[:, 1] / 0.01).round() * 0.01
    log[:, 2] -= gusts[:, 0]
    assert examined(first_order(u - x), log).noise["x"] == pytest.approx(0.01 / 12**0.5, rel=0.01)
