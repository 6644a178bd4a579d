"""Regressors, gradients and designs, against the learners' own equations and plain scipy."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import sympy as sp
from examples import model, u, x, y

import workbench as wb
from workbench.assess.probing.experiment import plan_experiment
from workbench.assess.probing.options import Options
from workbench.explore.excitation import excitation
from workbench.explore.limits import Constraints, Limits
from workbench.explore.regressor import Spectrum
from workbench.learn.equations import Equations
from workbench.learn.recorders import Continuing

A = np.array([[0, 1, 0, 0], [0, 0, -0.981, 0], [0, 0, 0, 1], [0, 0, 21.582, 0]])
B = np.array([[0], [1], [0], [-2.0]])
STEP = 0.005
k, c = sp.symbols("k c")


@pytest.fixture
def fewer_logs(monkeypatch):
    monkeypatch.setattr("workbench.assess.probing.noise._LOGS", 12)


def lqr_gain():
    return B.T @ scipy.linalg.solve_continuous_are(A, B, np.eye(4), np.eye(1))


@cache
def cart_pole(limit=None):
    states = sp.symbols("p v th w")
    rates = dict(zip(states, sp.Matrix(A) @ sp.Matrix(states) + sp.Matrix(B) * u))
    plant = wb.Plant(rates, [u], domain=dict.fromkeys(states, (-1, 1)), input_limits=limit and {u: (-limit, limit)})
    return wb.Problem(plant, sum(s**2 for s in states) + u**2)


@cache
def bent(dt=None):
    rates = {x: y, y: k * sp.sin(x) - c * y + (2 + sp.cos(x)) * u}
    rates = {state: state + dt * rate for state, rate in rates.items()} if dt else rates
    limits = {"domain": {x: (-2, 2), y: (-1, 1)}, "input_limits": {u: (-1, 2)}}
    return wb.Problem(wb.Plant(rates, [u], parameters={k: 1, c: 0.2}, dt=dt, **limits), x**2 + y**2 + 2 * u**2)


def response(probe):
    """Of the cart-pole under LQR, with the probing held for each STEP."""
    loop = (A - B @ lqr_gain(), B, np.eye(4), 0 * B)
    return scipy.signal.dlsim(scipy.signal.cont2discrete(loop, STEP), np.append(probe, 0))[1]


def smallest_singular_value(probe):
    """Of integral Q-learning I on that run."""
    z = response(probe)
    i, j = np.triu_indices(4)
    pushes = ((z[1:] + z[:-1]) * probe[:, None] * STEP).reshape(-1, 20, 4).sum(1)
    return scipy.linalg.svdvals(np.hstack([np.diff((z[:, i] * z[:, j])[::20], axis=0), pushes]))[-1]


def usual_probes(times):
    rng = np.random.default_rng(0)
    noises = [np.repeat(rng.choice([-1, 1], len(times) // hold), hold) for hold in (10, 20, 50, 100, 200)]
    return [*noises, np.sin(np.outer(times, [1, 3, 7, 11, 15])).sum(1)]


def test_with_no_limits_the_design_beats_noise_and_sines_at_the_safe_amplitude():
    result = wb.design_signal(cart_pole(), duration=15, window=0.1)
    times = np.arange(STEP / 2, 15, STEP)
    probe = result.signal(times)[:, 0]
    best = max(smallest_singular_value(each * result.amplitude / abs(each).max()) for each in usual_probes(times))
    assert result.verdict == "verified" and abs(probe).max() <= result.amplitude
    assert smallest_singular_value(probe) > 1.5 * best
    reported = result.to_dict()["excitation"]["smallest_singular_value"]
    assert reported == pytest.approx(smallest_singular_value(probe), rel=0.02)


def test_with_input_limits_the_design_takes_the_room_less_its_margin():
    def use(probe):
        z = response(probe)[:-1]
        return max(abs(z).max(), abs(probe - z @ lqr_gain()[0]).max() / 10)

    result = wb.design_signal(cart_pole(10), duration=15, window=0.1, margin=0.2)
    times = np.arange(STEP / 2, 15, STEP)
    probe = result.signal(times)[:, 0]
    best = max(smallest_singular_value(each * use(probe) / use(each)) for each in usual_probes(times))
    assert result.verdict == "verified" and abs(probe).max() > 5 * result.amplitude
    assert abs(response(probe) @ lqr_gain()[0]).max() < 10  # so the policy itself was never clipped
    assert 0.75 < use(probe) <= 0.8 and result.to_dict()["design"]["margin"] == 0.2
    assert smallest_singular_value(probe) > 3 * best


def test_for_declared_sensors_the_gain_is_better_than_the_usual_signals_and_as_predicted(fewer_logs):
    result = wb.design_signal(
        model("f8_stall").problem, degree=2, duration=15, window=0.1, noise=0.01, sample_time=0.01
    )
    effect = result.assessment.noise
    assert 1 / 1.5 < effect.total / effect.predicted < 1.5 and result.design.noise_ratio < 0.6


def test_the_prediction_holds_what_the_basis_cannot_fit(fewer_logs):
    options = {"degree": 2, "duration": 15, "window": 0.1, "noise": 0.01, "sample_time": 0.01}
    effect = wb.check_signal(model("pendulum").problem, wb.Signal.binary_noise(1, 0.3, 15), **options).assessment.noise
    assert effect.predicted_bias > 5 * effect.predicted_noise
    assert effect.total == pytest.approx(effect.predicted, rel=0.2)


def test_a_discrete_log_has_the_predicted_error_and_a_longer_one_the_wanted_error(fewer_logs):
    def checked(duration, **options):
        signal = wb.Signal.binary_noise(0.1, 0.2, 20)
        return wb.check_signal(bent(0.1), signal, duration=duration, **options)

    result = checked(20, noise={x: 0.002, y: 0.002})
    effect = result.assessment.noise
    assert 1 / 1.5 < effect.total / effect.predicted < 1.5
    wanted = np.hypot(effect.predicted_noise / 2, effect.predicted_bias)
    assert result.duration_for(wanted) == pytest.approx(80) and result.duration_for(effect.predicted_bias / 2) == np.inf
    sensors = wb.Hardware(0.1, sensors=dict.fromkeys((x, y), 0.002 * np.sqrt(3)))
    assert checked(80, hardware=sensors).assessment.noise.predicted == pytest.approx(wanted, rel=0.25)


def test_a_design_for_a_fit_gains_by_the_fits_own_information():
    options = {"duration": 10, "window": 0.1, "fit": True, "noise": {x: 0.01}, "sample_time": 0.02}
    ours = wb.design_signal(bent(), amplitude=0.5, **options)
    rival = min(ours.design.usual, key=lambda row: row.error.total).levels
    theirs = wb.check_signal(bent(), wb.Signal.held(0.02 * np.arange(len(rival)), rival), **options)
    errors = [each.to_dict()["fit"]["errors"] for each in (ours, theirs)]
    assert ours.verdict == "verified" and list(errors[0]) == ["k", "c"]
    assert np.prod(list(errors[0].values())) < 0.8 * np.prod(list(errors[1].values()))


def test_a_design_for_a_fit_allows_for_the_values_being_wrong():
    plant = wb.Plant({x: k * u - x}, [u], domain={x: (-1, 1)}, parameters={k: 1}, input_limits={u: (-9, 9)})
    problem = wb.Problem(plant, x**2 + u**2, initial_policy={u: 0})
    result = wb.design_signal(problem, duration=5, window=0.1, fit=True, noise={x: 0.01})
    assert 0.9 < 1.2 * abs(result.assessment.containment.excursion.states).max() < 1
    assert {claim.id: claim.status for claim in result.claims}["signal.tolerant"] == "tested"


def test_a_state_that_a_range_amplifies_does_not_scale_the_whole_design_down():
    ranges = {"parameters": {k: 1}, "parameter_ranges": {k: (1, 6)}, "input_limits": {u: (-5, 5)}}
    plant = wb.Plant({x: k * y - x, y: u - y}, [u], domain={x: (-1, 1), y: (-2, 2)}, **ranges)
    result = wb.design_signal(wb.Problem(plant, x**2 + y**2 + u**2, initial_policy={u: 0}), duration=8, window=0.1)
    assert result.verdict == "verified" and result.design.limits.tighter[0] < 0.2
    assert result.assessment.containment.excursion.input_reach > 0.6


def test_a_design_keeps_to_its_rate_and_bandwidth():
    result = wb.design_signal(bent(), duration=10, window=0.1, rate=2, bandwidth=1, amplitude=0.4)
    times, levels = np.loadtxt(result.attachments()["signal.csv"].splitlines()[1:], delimiter=",").T
    energy = abs(np.fft.rfft(levels)) ** 2
    assert 0.3 < abs(levels).max() <= 0.4
    assert abs(np.diff(levels, prepend=0)).max() <= 2 * times[1] * (1 + 1e-9)
    assert energy[np.fft.rfftfreq(len(levels), times[1]) > 1].sum() < 0.01 * energy.sum()
    assert result.verdict == "verified"


def test_a_discrete_design_keeps_to_its_rate_from_step_to_step():
    result = wb.design_signal(bent(0.1), duration=10, rate=2)
    assert 0.15 < abs(np.diff(result.signal.levels[:, 0], prepend=0, append=0)).max() <= 0.2
    assert result.verdict == "verified"


@pytest.mark.parametrize("learner", [wb.OffPolicy(), wb.IntegralQ2(), wb.ExplorizedPI()])
def test_the_regressor_is_the_learners_own(learner):
    experiment, signal = (
        plan_experiment(bent(), learner, Options(duration=4, window=0.1)),
        wb.Signal.binary_noise(0.3, 0.3, 4),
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
    path = experiment.grid.run(signal(experiment.grid.step * np.arange(0.5, 200)))
    assert np.allclose(experiment.grid.rows(experiment.regressor, path), own, atol=1e-3 * abs(own).max())


@pytest.mark.parametrize(
    "options", [{}, {"noise": {x: 0.01, y: 0.002}}, {"fit": True}, {"fit": True, "noise": {x: 0.01}}]
)
@pytest.mark.parametrize("dt", [None, 0.02])
def test_the_adjoint_gives_the_gradients_of_the_error_and_of_the_penalty(options, dt):
    experiment = plan_experiment(bent(dt), None, Options(duration=6, window=0.1, **options))
    grid = experiment.grid
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.uniform(-0.6, 0.6, (20, 1)), 15, 0)
    move = rng.normal(size=(300, 1))
    here, more, less = (grid.run(levels + step * move) for step in (0, 1e-5, -1e-5))
    penalty = Constraints(grid, Limits(0.4, 20, None, 0.2), 300, True).penalty
    for measure in (experiment.errors.near(grid, here), penalty):
        slope = (measure(more)[0] - measure(less)[0]) / 2e-5
        assert np.vdot(grid.gradient(here, measure(here)[1]), move) == pytest.approx(slope, rel=0.03)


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
