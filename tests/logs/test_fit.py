import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from recordings import (
    PENDULUM_GAIN,
    START,
    binary,
    cart_pole,
    cart_pole_matrices,
    claims_of,
    examined,
    linear_log,
    noisy,
    pendulum,
    pendulum_log,
    rig_log,
)

import workbench as wb
from workbench.logs.fit import Estimate, fit_log, information
from workbench.logs.gain import check_vague
from workbench.logs.reading import read_log
from workbench.logs.unusable import UnusableLog

x, v, u, a, b = sp.symbols("x v u a b")
SHEET = pendulum(10, 3.5)  # the rig has 12 and 3


def fitted(problem, data):
    plant = problem.plant
    return fit_log(plant, read_log(plant, data, every_state=False), tuple(plant.parameters))


def misses(fit, truth):
    """Each parameter's error over its error bar."""
    return np.array([abs(each.fitted - value) / each.error for each, value in zip(fit.parameters, truth)])


def encoder(log, tick=0.003):
    return log.drop(columns="v").assign(x=(log.x / tick).round() * tick)


def test_from_an_encoder_to_a_proof_and_back_to_declarations(tmp_path):
    result = wb.verify(SHEET, data=encoder(pendulum_log(delay=1, load=0.3)), fit=True)
    assert result.verdict == "verified"
    assert pytest.approx(PENDULUM_GAIN, rel=0.01) == result.K
    assert (abs(result.K - PENDULUM_GAIN) <= result.log.K_error).all()
    assert result.log.loads == pytest.approx({"u": 0.3}, abs=0.003)
    assert float(result.plant.u_rest[0]) == pytest.approx(-0.3, abs=0.003)
    pasted = {"sp": sp, "wb": wb}
    exec(result.log.declarations, pasted)
    assert pasted["parameter_ranges"] == {
        p.name: tuple(map(float, r)) for p, r in result.plant.parameter_ranges.items()
    }
    hardware = pasted["hardware"]
    assert (hardware.period, hardware.delay, list(hardware.sensors)) == (0.01, 0.01, ["x"])
    assert 0.0015 + 3e-4 < hardware.sensors["x"] < 0.004
    assert float(result.loop.hardware.delay) == 0.01
    assert "held out" in result.write(tmp_path).read_text()
    assert json.loads((tmp_path / "result.json").read_text())["log"]["fit"]["undetermined"] == []


@pytest.mark.parametrize(("halves", "sheet"), [(0, SHEET), (5, SHEET), (8, pendulum(2, 15))])
def test_parameters_and_delay_under_feedback_of_the_noise(halves, sheet):
    fit = fitted(sheet, pendulum_log(halves, substeps=2))
    assert [each.fitted for each in fit.parameters] == pytest.approx([12, 3], rel=2e-3)
    assert fit.delay.value == pytest.approx(halves * 0.005, abs=1e-4)
    assert fit.noise == pytest.approx({"x": 3e-4, "v": 2e-3}, rel=0.1)
    assert not fit.loads and fit.unseen.unexplained.max() < 0.01


def test_a_delay_far_longer_than_the_signal_holds():
    plant = wb.Plant({x: b * u - a * x}, [u], domain={x: (-1, 1)}, parameters={a: 1, b: 1})
    data = rig_log(lambda x, u: 2 * u - 3 * x, lambda x: 0, binary(1500, 1, 3), 0.02, [1e-3], delay=40)
    fit = fitted(wb.Problem(plant, x**2 + u**2), data)
    assert fit.delay.value == pytest.approx(0.8) and misses(fit, [3, 2]).max() < 1.5


@pytest.mark.parametrize(("friction", "least", "most"), [(0, 0.25, 0.75), (0.1, 0.05, 0.75)])
def test_error_bars_cover_the_truth_also_under_friction_that_the_model_lacks(friction, least, most):
    logs = (pendulum_log(friction=friction, rows=800, seed=seed) for seed in range(12))
    found = np.array([misses(fitted(SHEET, log if k % 2 else encoder(log)), [12, 3]) for k, log in enumerate(logs)])
    assert np.mean(found <= 1) >= 0.9
    assert least < np.sqrt(np.mean(found**2)) < most  # an exact 95% bar gives 0.51


def hanging(rows, seed, halves, noise, friction=0.0):
    """The fit of a damped pendulum with a sensor on its angle, whose inputs act some half rows late."""
    c = sp.Symbol("c")
    plant = wb.Plant(
        {x: v, v: b * u - a * sp.sin(x) - c * v},
        [u],
        domain={x: (-2, 2), v: (-8, 8)},
        parameters={a: 11, b: 3.4, c: 0.6},
    )

    def rates(x, u):
        return x[1], 3 * u - 12 * math.sin(x[0]) - 0.8 * x[1] - friction * math.tanh(x[1] / 0.02)

    log = rig_log(rates, lambda x: 0, binary(rows, 1, 30, seed), 0.01, [noise, 0], halves, 2, seed)
    return fitted(wb.Problem(plant, x**2 + u**2), {"t": log[:, 0], "x": log[:, 1], "u": log[:, 3]})


def test_error_bars_cover_a_damping_term_that_mimics_slight_friction():
    assert max(misses(hanging(1500, seed, 5, 2e-3, friction=0.1), [12, 3, 0.8]).max() for seed in range(4)) < 1


def test_error_bars_cover_the_truth_where_friction_feigns_a_faster_controller():
    fit = fitted(SHEET, encoder(pendulum_log(2, friction=0.05, substeps=2, seed=19)))
    assert fit.continuous_feedback and misses(fit, [12, 3]).max() < 1 and abs(fit.delay.value - 0.01) < fit.delay.error


@pytest.mark.parametrize("seed", [0, 1])
def test_an_exact_log_with_a_delay_between_rows(seed):
    fit = hanging(1500, seed, 5, 0)
    assert [each.fitted for each in fit.parameters] == pytest.approx([12, 3, 0.8], rel=1e-5)
    assert abs(fit.delay.value - 0.025) < fit.delay.error < 1e-4


def test_heavy_friction_widens_a_range_and_pins_nothing():
    for seed in range(4):
        fit = fitted(SHEET, encoder(pendulum_log(friction=0.5, seed=seed, substeps=2)))
        assert not fit.undetermined
        assert fit.parameters[0].error > 2


def test_the_information_matrix_foretells_the_error_bars():
    log = pendulum_log()
    plant = pendulum().plant
    names, matrix = information(plant, read_log(plant, log), {"x": 3e-4, "v": 2e-3})
    bars = [each.error for each in fitted(SHEET, log).parameters]
    assert names == ["a", "b"]
    assert 1.96 * np.sqrt(np.linalg.inv(matrix).diagonal()) == pytest.approx(bars, rel=0.5)


def test_what_the_log_cannot_tell_keeps_its_declared_value_and_is_named():
    m, l, g, drag = sp.symbols("m l g drag")
    rates = {x: v, v: g / l * sp.sin(x) + u / (m * l**2) - drag * v**3}
    sheet = {m: 0.4, l: 0.7, g: 9.81, drag: 1e-5}
    plant = wb.Plant(rates, [u], domain={x: (-1, 1), v: (-2, 2)}, parameters=sheet, parameter_ranges={m: (0.3, 0.45)})
    problem = wb.Problem(plant, x**2 + v**2 + u**2)
    log = examined(problem, pendulum_log(), fit=True)
    length = 9.81 / 12
    assert log.fitted_parameters == pytest.approx(
        {"m": 1 / (3 * length**2), "l": length, "g": 9.81, "drag": 1e-5}, 3e-3
    )
    assert claims_of(log)["log.undetermined"].figures["parameters"] == ["g", "drag"]
    ranges = {p.name: tuple(map(float, ends)) for p, ends in log.problem.plant.parameter_ranges.items()}
    assert ranges.keys() == {"m", "l"} and ranges["m"] == pytest.approx((0.3, 0.499), abs=0.003)
    assert list(examined(problem, pendulum_log(), fit=[l, "m"]).fitted_parameters) == ["m", "l"]


def test_the_unit_of_a_state_that_is_not_measured_is_not_fitted():
    plant = wb.Plant({x: a * v - x, v: b * u - 2 * v}, [u], domain={x: (-1, 1), v: (-1, 1)}, parameters={a: 1, b: 1})
    log = rig_log(lambda x, u: [1.5 * x[1] - x[0], u - 2 * x[1]], lambda x: 0, binary(1000, 1, 20), 0.05, [0.01, 0])
    fit = fitted(wb.Problem(plant, x**2 + u**2), {"t": log[:, 0], "x": log[:, 1], "u": log[:, 3]})
    assert fit.undetermined == ["b"] and fit.parameters[0].fitted == pytest.approx(1.5, rel=0.01)


def test_noise_does_not_hide_what_one_sensor_determines():
    for seed in range(8):
        fit = hanging(3000, seed, 0, 2e-3)
        assert [each.fitted for each in fit.parameters] == pytest.approx([12, 3, 0.8], rel=2e-3)


def test_a_parameter_keeps_its_sign_and_then_the_fit_fails():
    log = examined(pendulum(12, -3), pendulum_log(), fit=True)
    assert log.fitted_parameters["b"] < 0
    assert log.blame


def test_glitches_gaps_and_several_runs():
    first, second = encoder(pendulum_log(delay=2)), encoder(pendulum_log(delay=2, seed=1))
    first.loc[[300, 900, 901], "x"] += 0.3
    first.loc[500, "u"] = 40
    second.loc[100:400:50, "x"] = np.nan
    fit = fitted(SHEET, [first, second.drop(range(700, 800))])
    assert [each.fitted for each in fit.parameters] == pytest.approx([12, 3], rel=0.01)
    assert fit.delay.value == pytest.approx(0.02, abs=1e-3)


def test_a_load_that_no_input_cancels_moves_the_equilibrium():
    plant = wb.Plant({x: v - a * x, v: u - v}, [u], domain={x: (-1, 1), v: (-2, 2)}, parameters={a: 1})
    data = rig_log(lambda x, u: [x[1] - 2 * x[0] + 0.2, u - x[1]], lambda x: 0, binary(1000, 1, 30), 0.03, [1e-3, 1e-3])
    log = examined(wb.Problem(plant, x**2 + v**2 + u**2), data, fit=True)
    assert log.loads == pytest.approx({"x": 0.2}, abs=1e-3)
    assert np.array(log.problem.plant.x_rest, float) == pytest.approx([0.1, 0], abs=1e-3)  # v costs more
    log = examined(wb.Problem(plant, x**2 + v**2 + u**2), data, fit=True, regulated=plant.x[:1])
    assert np.array(log.problem.plant.x_rest, float) == pytest.approx([0, -0.2], abs=1e-3)


@pytest.mark.parametrize("sampled", [False, True])
def test_discrete_plants(sampled):
    decay = math.exp(-0.3)
    data = noisy(
        linear_log(np.array([[decay]]), np.array([[(1 - decay) / 3]]), np.zeros((1, 1)), binary(600, 1, 4), 0.1, True),
        0.01,
        1,
    )
    data[:, 2] = np.roll(data[:, 2], -2)
    options = {"domain": {x: (-1, 1)}, "parameters": {a: 0.5, b: 0.5}}
    plant = (
        wb.sample(wb.Plant({x: b * u - a * x}, [u], **options), 0.1)
        if sampled
        else wb.Plant({x: a * x + b * u}, [u], dt=0.1, **options)
    )
    log = examined(wb.Problem(plant, x**2 + u**2), data[:-2], fit=True)
    assert list(log.fitted_parameters.values()) == pytest.approx([3, 1] if sampled else [decay, (1 - decay) / 3], 0.01)
    assert (log.delay, log.hardware.period, log.problem.plant.dt) == (0.2, 0.1, 0.1)


def test_a_shaft_that_rings_does_not_take_over_the_fit():
    def rates(x, u):  # the sensor of the speed sits on a light mode at 20 Hz
        return x[1], -12 * math.sin(x[0]) + 3 * u, x[3], -16000 * x[2] - 10 * x[3] + 60 * u

    log = rig_log(rates, lambda x: -x[1] - x[3], binary(2000, 1, 30), 0.005, [1e-4, 1e-3, 0, 0])
    fit = fitted(pendulum(-10, 3.5), {"t": log[:, 0], "v": log[:, 2] + log[:, 4], "u": log[:, 5]})
    assert [each.fitted for each in fit.parameters] == pytest.approx([-12, 3], rel=0.1)


def test_a_poor_fit_gives_no_gain_that_rests_on_a_value_it_leaves_open():
    problem = pendulum()
    fit = fitted(problem, pendulum_log(rows=300))
    check_vague(problem, replace(fit, vague=(Estimate("b", 3, 3, 1.4),)), PENDULUM_GAIN * problem.plant.unit.scale)
    with pytest.raises(UnusableLog):  # it falls below b = 12 / 8.12
        check_vague(problem, replace(fit, vague=(Estimate("b", 3, 3, 1.6),)), PENDULUM_GAIN * problem.plant.unit.scale)


def test_a_controller_faster_than_the_logger():
    data = noisy(linear_log(*cart_pole_matrices(1.3, 0.4), START, binary(60_000, 1, 2000), 2.5e-4)[::20], 0.003, 4)
    fit = fitted(cart_pole(), pd.DataFrame(data, columns=["t", "p", "v", "th", "w", "u"]))
    assert fit.continuous_feedback
    assert [each.fitted for each in fit.parameters] == pytest.approx([1.3, 0.4], rel=3e-3)


def test_refusals():
    log = pendulum_log(rows=200)
    for options, words in [
        ({"data": log, "fit": ["mass"]}, "mass cannot be fitted"),
        ({"data": log, "fit": 3}, "must be True or a list"),
        ({"fit": True}, "there is no log"),
        ({"data": log[:50], "fit": True}, "too little data"),
        ({"data": log.drop(columns="v")}, "no column v.*--fit needs only"),
        ({"data": [log, log.drop(columns="v")], "fit": True}, "other states"),
    ]:
        with pytest.raises(wb.InputError, match=words):
            wb.verify(SHEET, **options)
    with pytest.raises(wb.InputError, match="nothing to fit"):
        wb.verify(wb.UnmodelledProblem(domain={x: (-1, 1), v: (-2, 2)}, inputs=[u]), data=log, fit=True)
    assert wb.verify(SHEET, data=log.assign(u=0.0), fit=True).log.blame == "excitation"


def test_a_hidden_level_that_the_model_drains_below_zero_is_found_again():
    """Within the pump's dead zone the model has it suck, so that the upper level's root has no value."""
    upper, lower, pump, gain = sp.symbols("upper lower pump gain")
    rates = {upper: gain * (pump - 1.5) - sp.sqrt(upper) / 2, lower: (sp.sqrt(upper) - sp.sqrt(lower)) / 2}
    rest = {upper: 16, lower: 16, pump: 1.5 + 2 / gain}
    domain = dict.fromkeys(rates, (2, 30))
    plant = wb.Plant(rates, [pump], domain=domain, parameters={gain: 0.2}, equilibrium=rest)
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.uniform(7, 16, 60), 20)
    inputs[np.arange(1200) % 100 >= 66] = 0
    levels = [np.array([16.0, 16.0])]
    for asked in np.repeat(inputs, 50):
        first, second = np.sqrt(np.maximum(levels[-1], 0)) / 2
        levels.append(levels[-1] + 0.01 * np.array([0.24 * max(asked - 1.5, 0) - first, first - second]))
    readings = np.array(levels)[:-1:50, 1] + 0.01 * rng.standard_normal(len(inputs))
    data = {"t": np.arange(len(inputs)) / 2, "lower": readings, "pump": inputs}
    fit = fit_log(plant, read_log(plant, data, every_state=False), tuple(plant.parameters))
    assert fit.explains
    assert fit.parameters[0].fitted == pytest.approx(0.24, rel=0.02)
