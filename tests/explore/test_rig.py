"""Designs for what the ideal loop leaves out: the firmware, and friction."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x, y

import workbench as wb
from workbench.assess.probing.equivalent import for_hardware, for_ideal_loop
from workbench.assess.probing.experiment import plan_experiment
from workbench.assess.probing.noise import clean_log, predict_fit
from workbench.assess.probing.options import Options
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions
from workbench.logs.fit import fit_log

k, c = sp.symbols("k c")
PLANT = wb.Plant({x: y, y: k * u - c * y}, [u], domain=dict.fromkeys((x, y), (-1, 1)), parameters={k: 4, c: 1})
PROBLEM = wb.Problem(PLANT, x**2 + y**2 + u**2)


def test_a_translated_signal_moves_the_hardware_as_the_design_moves_the_ideal_loop():
    hardware = wb.Hardware(0.02, delay=0.03, sensors={x: 0.001})
    experiment = plan_experiment(PROBLEM, None, Options(duration=6, window=0.1, hardware=hardware))
    signal = wb.Signal.binary_noise(0.3, 0.2, 6)
    middles = np.arange(0.01, 6, 0.02)
    ideal = experiment.grid.run(signal(middles)).states[50:] * PLANT.unit.scale

    def deployed(probe):
        conditions = Conditions(pushes=lambda periods: probe(0.02 * periods + 0.01)[:, None])
        return run_deployed(experiment.deployed, np.zeros((1, 2)), 6, conditions).states[0, ::2][50:]

    untranslated = deployed(signal)
    assert np.std(untranslated - ideal) > 0.5 * np.std(ideal)
    assert np.std(deployed(for_hardware(experiment, signal)) - ideal) < 0.1 * np.std(ideal)
    equivalent = experiment.grid.run(for_ideal_loop(experiment, signal)(middles)).states[50:] * PLANT.unit.scale
    assert np.std(equivalent - untranslated) < 0.02 * np.std(untranslated)


def test_a_design_for_a_fit_does_not_count_on_what_friction_would_swamp():
    experiment = plan_experiment(PROBLEM, None, Options(duration=6, window=0.1, fit=True, noise={x: 1e-4}))
    signal = wb.Signal.binary_noise(0.3, 0.2, 6)
    grid = experiment.grid
    with_friction = experiment.errors.predict(grid, grid.run(grid.sampled(signal, 300).mean(1))).total
    assert with_friction > 10 * max(predict_fit(experiment, signal).errors.values())


def test_the_predicted_errors_of_a_fit_are_those_of_simulated_fits():
    options = Options(duration=6, window=0.1, fit=True, noise={x: 0.003, y: 0.003}, sample_time=0.01)
    experiment = plan_experiment(PROBLEM, None, options)
    signal = wb.Signal.binary_noise(0.3, 0.2, 6)
    log = clean_log(experiment, signal)
    noises = 0.003 / PLANT.unit.scale * np.random.default_rng(0).standard_normal((10, *log.states.shape))
    fits = [fit_log(PLANT, replace(log, states=log.states + noise), experiment.fitted) for noise in noises]
    errors = [[each.fitted / each.declared - 1 for each in fit.parameters] for fit in fits]
    predicted = list(predict_fit(experiment, signal).errors.values())
    assert np.sqrt(np.mean(np.square(errors), axis=0)) == pytest.approx(predicted, rel=0.5)


def test_a_pulse_far_narrower_than_the_scan_is_found():
    pulse = sp.Piecewise((1, (wb.t - sp.sqrt(2)) ** 2 < sp.Rational(1, 10**14)), (0, True))
    jumps = wb.Signal.read(scalar(u).plant, {u: pulse}).jumps(0, 10).reshape(-1, 2).mean(1)
    assert jumps - np.sqrt(2) == pytest.approx([-1e-7, 1e-7], rel=1e-3)


def test_an_experiment_holds_the_set_point_at_rest_and_exports_firmware_for_all():
    """A step to either end of the range would clip the input by itself."""
    plant = wb.Plant({x: u - x}, [u], domain={x: (-1, 1)}, input_limits={u: (-0.6, 0.6)})
    problem = wb.Problem(plant, 30 * x**2 + u**2)
    hardware = wb.Hardware(0.05, setpoints={x: (-0.55, 0.55)})
    result = wb.check_signal(problem, wb.Signal.binary_noise(0.1, 0.3, 6), duration=6, hardware=hardware)
    assert result.verdict == "verified" and "at the set point x = 0" in str(result)
    assert "0.55" in result.attachments()["controller.c"]


def test_a_run_that_clips_with_no_signal_does_not_blame_the_signal():
    plant = wb.Plant({x: u - x}, [u], domain={x: (-1, 1)}, input_limits={u: (-0.6, 0.6)})
    result = wb.check_signal(wb.Problem(plant, 30 * x**2 + u**2), wb.Signal.square(0.01, 1), start=[-0.5])
    assert result.verdict == "undecided" and "with no signal too" in result.claims[0].remedy
