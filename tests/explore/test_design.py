"""Regressors, gradients and designs, against the learners' own equations and plain scipy."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import sympy as sp
from examples import u, x, y

import workbench as wb
from workbench.assess.probing.experiment import Options, plan_experiment
from workbench.explore.excitation import excitation
from workbench.explore.noise import GainError, Triangles
from workbench.explore.regressor import Spectrum
from workbench.learn.equations import Equations
from workbench.learn.recorders import Continuing

A = np.array([[0, 1, 0, 0], [0, 0, -0.981, 0], [0, 0, 0, 1], [0, 0, 21.582, 0]])
B = np.array([[0], [1], [0], [-2.0]])
STEP = 0.005


@cache
def cart_pole():
    states = sp.symbols("p v th w")
    rates = sp.Matrix(A) @ sp.Matrix(states) + sp.Matrix(B) * u
    plant = wb.Plant(dict(zip(states, rates)), [u], domain=dict.fromkeys(states, (-1, 1)))
    return wb.Problem(plant, sum(s**2 for s in states) + u**2)


@cache
def designed():
    return wb.design_signal(cart_pole(), duration=20, window=0.1, noise=0.01)


@cache
def bent():
    plant = wb.Plant({x: y, y: sp.sin(x) + (2 + sp.cos(x)) * u}, [u], domain={x: (-2, 2), y: (-1, 1)})
    return wb.Problem(plant, x**2 + y**2 + 2 * u**2)


def smallest_singular_value(probe):
    """Of integral Q-learning I on the cart-pole under LQR, with the probing held for each STEP."""
    loop = A - B @ B.T @ scipy.linalg.solve_continuous_are(A, B, np.eye(4), np.eye(1))
    z = scipy.signal.dlsim(scipy.signal.cont2discrete((loop, B, np.eye(4), 0 * B), STEP), np.append(probe, 0))[1]
    i, j = np.triu_indices(4)
    pushes = ((z[1:] + z[:-1]) * probe[:, None] * STEP).reshape(-1, 20, 4).sum(1)
    return scipy.linalg.svdvals(np.hstack([np.diff((z[:, i] * z[:, j])[::20], axis=0), pushes]))[-1]


def test_the_design_beats_noise_and_sines_of_the_same_peak():
    result, times = designed(), np.arange(STEP / 2, 20, STEP)
    probe, rng = result.signal(times)[:, 0], np.random.default_rng(0)
    usual = [np.repeat(rng.choice([-1, 1], len(times) // hold), hold) for hold in (20, 50, 100, 200)]
    usual.append(np.sin(np.outer(times, [1, 3, 7, 11, 15])).sum(1))
    best = max(smallest_singular_value(each * result.amplitude / abs(each).max()) for each in usual)
    assert result.verdict == "verified" and abs(probe).max() <= result.amplitude
    assert smallest_singular_value(probe) > 1.5 * best
    assert result.to_dict()["excitation"]["smallest_singular_value"] == pytest.approx(
        smallest_singular_value(probe), rel=0.02
    )


def test_the_predicted_gain_error_is_near_the_simulated_and_below_that_of_noise():
    ours, binary = designed().assessment.noise, wb.Signal.binary_noise(designed().amplitude * 0.999, 0.25, 20)
    theirs = wb.check_signal(cart_pole(), binary, duration=20, window=0.1, noise=0.01).assessment.noise
    for effect in (ours, theirs):
        assert 0.5 < effect.scatter / effect.predicted < 2
    assert ours.total < theirs.total
    assert designed().design.noise_ratio < 1


def test_a_design_keeps_to_its_rate_and_bandwidth():
    result = wb.design_signal(bent(), duration=10, window=0.1, rate=2, bandwidth=1, amplitude=0.4)
    times, levels = np.loadtxt(result.attachments()["signal.csv"].splitlines()[1:], delimiter=",").T
    energy = abs(np.fft.rfft(levels)) ** 2
    assert 0.3 < abs(levels).max() <= 0.4
    assert abs(np.diff(levels, prepend=0)).max() <= 2 * times[1] * (1 + 1e-9)
    assert energy[np.fft.rfftfreq(len(levels), times[1]) > 1].sum() < 0.01 * energy.sum()
    assert result.verdict == "verified"


@pytest.mark.parametrize("learner", [wb.OffPolicy(), wb.IntegralQ2(), wb.ExplorizedPI()])
def test_the_regressor_is_the_learners_own(learner):
    experiment, signal = (
        plan_experiment(bent(), learner, Options(duration=4, window=0.1)),
        wb.Signal.binary_noise(0.5, 0.3, 4),
    )
    task, windows = (
        experiment.task,
        Continuing(experiment.task, experiment.start, signal, 0.1, 40).record(experiment.task.start, 0),
    )
    equations, mu = Equations(task, experiment.features, windows), task.start(windows.states)
    if isinstance(learner, wb.ExplorizedPI):
        slopes = experiment.features.slopes(windows.states, task.driven(windows.states, windows.inputs - mu))
        own = equations.value_columns - windows.integral @ slopes
    else:
        own = np.hstack([equations.value_columns, equations.actor_columns(mu)])[:, -experiment.regressor.size :]
    (path,) = experiment.grid.run(signal(experiment.grid.step * np.arange(0.5, 200))[None])
    assert np.allclose(experiment.grid.rows(experiment.regressor, path), own, atol=1e-3 * abs(own).max())


@pytest.mark.parametrize("noise", [None, {x: 0.01, y: 0.002}])
def test_the_adjoint_gives_the_gradient_of_the_gain_error(noise):
    experiment, rng = (
        plan_experiment(bent(), wb.OffPolicy(), Options(duration=6, window=0.1, noise=noise)),
        np.random.default_rng(0),
    )
    grid, levels, move = experiment.grid, np.repeat(rng.uniform(-1, 1, (20, 1)), 15, 0), rng.normal(size=(300, 1))
    paths = grid.run(np.array([levels, levels + 1e-4 * move, levels - 1e-4 * move]))
    here, more, less = (GainError(grid, experiment.gain, Triangles(300, 5, grid.step), path) for path in paths)
    slope = np.log(more.value / less.value) / 2e-4
    assert np.vdot(grid.gradient(paths[0], here.slopes()), move) == pytest.approx(slope, rel=0.03)


def test_small_singular_values_survive_wild_units():
    frame = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 3)))[0]
    spectrum = Spectrum(frame * [1e10, 1e-15, 1])
    assert spectrum.values[0] == pytest.approx(1e-15, rel=1e-6, abs=0) and spectrum.condition == pytest.approx(1)


def test_the_papers_conditions_have_their_closed_forms():
    square, constant = (
        excitation(signal, 4, 0.1).conditions for signal in (wb.Signal.square(2, 2), wb.Signal.constant(3))
    )
    assert {name: bounds.low for name, bounds in square.items()} == pytest.approx(
        {"3a": 48, "3b": 16, "28": 16, "29": 48}
    )
    assert {name: bounds.low for name, bounds in constant.items()} == pytest.approx(
        {"3a": 0, "3b": 9, "28": 36, "29": 0}
    )
    assert excitation(wb.Signal.sines([1, 1e-9], [1, 2]), 4, 0.1).conditions["28"].high == pytest.approx(2)
    assert excitation(wb.Signal.sines([1, 1e-9], [1, 2]), 4, 0.1).conditions["3a"].holds
    assert excitation(wb.Signal.square([1, 2], 1), 4, 0.1).conditions["3b"].missing.all()
