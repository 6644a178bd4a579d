import json

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from recordings import (
    START,
    binary,
    cart_pole,
    cart_pole_log,
    cart_pole_matrices,
    examined,
    linear_log,
    noisy,
    nonlinear_log,
    riccati,
    said,
)

import workbench as wb
from workbench.cli import run
from workbench.logs.glitches import without_glitches
from workbench.logs.reading import read_log

PROBLEM, LOG, (P, K) = cart_pole(), cart_pole_log(), riccati(*cart_pole_matrices())
NAMES = ["t", "p", "v", "th", "w", "u"]
x, y, u = sp.symbols("x y u")
BOX = {x: (-1, 1), y: (-1, 1)}


def studied(data, problem=PROBLEM):
    return examined(problem, data)


def gain_error(study, gain=K):
    return np.linalg.norm(study.K - gain) / np.linalg.norm(gain)


@pytest.mark.parametrize(("share", "bound"), [(0, 1e-7), (0.01, 2e-3), (0.05, 1e-2)])
def test_gain_and_noise(share, bound):
    study = studied(noisy(LOG, share, 4))
    assert gain_error(study) < bound
    assert list(study.noise.values()) == pytest.approx(share * LOG[:, 1:5].std(0), rel=0.1, abs=1e-6)
    assert not study.offsets
    assert study.misfit.explains


@pytest.mark.parametrize(("column", "offset"), [("u", 0.2), ("th", 0.01), ("v", -0.05)])
def test_offsets_are_found_and_do_no_harm(column, offset):
    study = studied(noisy(LOG, 0.01, 4) + offset * (np.array(NAMES) == column))
    assert study.offsets == pytest.approx({column: offset}, rel=0.03)
    assert gain_error(study) < 2e-3


def test_a_quiet_start_and_coarse_sensors_do_no_harm():
    probe = binary(16000, 1, 100) * (np.arange(16000) > 9000)[:, None]
    assert gain_error(studied(noisy(linear_log(*cart_pole_matrices(), START, probe, 0.005), 0.01, 4))) < 5e-3
    log = cart_pole_log(15000, 0.002)
    steps = log[:, 1:5].std(0) / 30
    log[:, 1:5] = (log[:, 1:5] / steps).round() * steps
    assert gain_error(studied(log)) < 5e-3


def test_noise_that_the_running_controller_fed_back_is_seen():
    noise = 0.03 * LOG[:, 1:5].std(0) * np.random.default_rng(0).normal(size=(15000, 4))
    log = linear_log(*cart_pole_matrices(), START, binary(15000, 1, 250) - noise @ START.T, 0.002)
    log[:, 1:5] += noise
    study = studied(log)
    assert study.prepared.model.noise.fed_back[2] == pytest.approx(-START[:, 2], rel=0.2)
    assert gain_error(study) < 5e-3


def misses(rows, step, noise, seeds):
    """Each weight's error over its error bar."""
    squares = sp.symbols(NAMES[1:5])
    truth = {f"{squares[i] * squares[j]} in V": P[i, j] * (2 - (i == j)) for i, j in zip(*np.triu_indices(4))}
    truth |= {f"{name} in u": -gain for name, gain in zip(NAMES[1:], K[0])}
    logs = (noisy(cart_pole_log(rows, step, seed), noise, 4, seed) for seed in range(seeds))
    return np.array([[abs(w.value - truth[w.name]) / w.error for w in studied(log).weights] for log in logs])


def test_error_bars_cover_the_truth_as_often_as_they_claim():
    found = misses(3000, 0.01, 0.02, 40)
    assert 0.9 <= np.mean(found <= 1) <= 0.99
    assert 0.58 <= np.mean(found <= 1 / 1.96) <= 0.8


@pytest.mark.parametrize(
    ("rows", "step", "noise"), [(3000, 0.05, 0), (40_000, 0.05, 0.01), (100_000, 0.02, 0.03), (120_000, 0.002, 1e-4)]
)
def test_error_bars_hold_where_a_small_bias_would_outweigh_the_scatter(rows, step, noise):
    assert np.mean(misses(rows, step, noise, 4) <= 1) >= 0.9


@pytest.mark.parametrize(("column", "rows", "size"), [(3, 1, 20), (4, 1, 0.5), (5, 1, 50), (3, 12, 20), (5, 8, 30)])
def test_glitches_are_left_out_and_reported(column, rows, size):
    log = noisy(LOG, 0.01, 4)
    for start in (700, 2345, 5000):
        log[start : start + rows, column] += size * LOG[:, column].std()
    study = studied(log)
    assert gain_error(study) < 2e-3
    assert study.misfit.explains
    assert "in 3 places, from near t = 3." in study.notes[0]


def test_a_far_excursion_is_no_glitch():
    def following(x, y, u):
        return [x + (x + y - x * (x**2 + y**2)) / 10, y + (-x + y - y * (x**2 + y**2) + u) / 10]

    state, rows = [0, 0], []
    for k, push in enumerate(binary(3000, 3, 4).sum(1) * np.where(np.arange(3000) % 500 < 12, 3, 0.5)):
        rows.append([k / 10, *state, push - 5 * state[0] - 3 * state[1]])
        state = following(*rows[-1][1:])
    plant = wb.Plant(dict(zip(BOX, following(x, y, u))), [u], domain=BOX, dt=0.1)
    assert not without_glitches(
        read_log(wb.Plant(**plant.arguments(domain={x: (-9, 9), y: (-9, 9)})), noisy(np.array(rows), 0.003, 2))
    ).notes


def slowly_logged(probe, every=20, **parameters):
    """The controller runs every quarter of a millisecond."""
    return linear_log(*cart_pole_matrices(**parameters), START, probe, 2.5e-4)[::every]


SINES = np.sin(np.outer(2.5e-4 * np.arange(120_000), [0.7, 1.9, 4.3, 9.1, 13.7])).sum(1, keepdims=True) / 2


@pytest.mark.parametrize("probe", [SINES, binary(120_000, 1, 2000), binary(120_000, 1, 1777)])
def test_a_controller_faster_than_the_logger(probe):
    study = studied(noisy(slowly_logged(probe), 0.003, 4))
    assert study.misfit.explains
    assert gain_error(study) < 5e-3
    assert "sample rate" in said(study)
    assert studied(noisy(slowly_logged(probe, cart=1.3), 0.003, 4)).misfit.contradicts


@pytest.mark.parametrize(("hold", "every"), [(13, 100), (2000, 200), (1777, 300), (173, 100)])
def test_a_logger_that_is_far_too_slow_refutes_nothing(hold, every):
    study = studied(slowly_logged(binary(400_000, 1, hold), every))
    assert study.blame or not study.misfit.explains
    assert not (study.misfit and study.misfit.contradicts)
    assert "sample rate" in said(study)


def test_disturbances_refute_nothing():
    pushes = binary(6000, 1, 7, 5)
    log = linear_log(*cart_pole_matrices(), START, binary(6000, 1, 100) + pushes, 0.005)
    log[:, 5:] -= pushes
    misfit = studied(log).misfit
    assert not (misfit.explains or misfit.contradicts)


def test_the_learner_ignores_the_model_and_the_log_corrects_it():
    log = noisy(cart_pole_log(cart=1.3, length=0.4), 0.01, 4)
    wrong, right = studied(log), studied(log, cart_pole(1.3, 0.4))
    assert pytest.approx(right.K, rel=1e-9) == wrong.K
    assert wrong.fitted_parameters == pytest.approx({"M": 1.3, "l": 0.4}, rel=3e-3)
    assert wrong.refitted.explains
    assert (wrong.misfit.contradicts, right.misfit.contradicts) == (True, False)
    assert studied(noisy(cart_pole_log(cart=1.03), 0.01, 4)).misfit.contradicts


def test_gaps_uneven_times_and_several_runs():
    rng = np.random.default_rng(0)
    first, second = noisy(LOG, 0.003, 4), noisy(cart_pole_log(seed=1), 0.003, 4, 1)
    first[:, 1:5][rng.random((len(first), 4)) < 0.01] = np.nan
    first[[700, 2000], [5, 0]] = np.nan
    a, b = cart_pole_matrices()
    times = np.cumsum(rng.uniform(0.002, 0.01, 3000))
    uneven = nonlinear_log(lambda x, u: a @ x + b @ u, lambda x: -START @ x, binary(3000, 1, 80), times, 4)
    study = studied([pd.DataFrame(first, columns=NAMES), np.delete(second, slice(1000, 1450), 0), uneven])
    assert gain_error(study) < 1e-3
    assert [note.split()[0] for note in study.recording.notes] == ["Empty", "Jumps"]
    assert "data[1], row 1001" in study.recording.notes[1]
    assert gain_error(studied(uneven)) < 1e-6


@pytest.mark.parametrize("discrete", [False, True])
def test_two_inputs(discrete):
    a, b = np.array([[0.9, 0.3, 0], [0, 1.1, 0.2], [0.1, 0, 0.5]]), np.array([[1, 0], [0.5, 1], [0, -1.0]])
    plant, gain = wb.linear_plant(a, b, domain=10, dt=0.1 if discrete else None), riccati(a, b, discrete)[1]
    log = linear_log(a, b, 1.2 * gain, binary(4000, 2, 1 if discrete else 30), 0.1 if discrete else 0.02, discrete)
    problem = wb.Problem(plant, wb.quadratic_cost(plant))
    assert gain_error(studied(log, problem), gain) < 1e-6
    assert gain_error(studied(noisy(log, 0.01, 3), problem), gain) < 1e-2


def quartic(x, y, u):
    """A plant whose optimal value is x^2/2 + y^2 + y^4."""
    return [-x + y + 2 * y**3, -(x + y) / 2 + y * (1 + 2 * y**2) / 2 + u]


QUARTIC_COST = x**2 + y**2 + 2 * y**4 + u**2
QUARTIC = nonlinear_log(
    lambda x, u: quartic(*x, *u),
    lambda x: -2 * x[1:] - 4 * x[1:] ** 3,
    binary(8000, 1, 60) + binary(8000, 1, 170, 1) + binary(8000, 1, 23, 2),
    0.01 * np.arange(8000),
    2,
)


def test_a_nonlinear_basis_under_noise():
    plant = wb.Plant(dict(zip(BOX, quartic(x, y, u))), [u], domain=BOX)
    study = studied(noisy(QUARTIC, 0.01, 2), wb.Problem(plant, QUARTIC_COST))
    assert study.learning.chosen.features.bases.degree == 4
    visited = QUARTIC[:, 2:3]
    assert study.learning.policy(QUARTIC[:, 1:3]) == pytest.approx(-visited - 2 * visited**3, abs=0.03)


def test_a_strongly_nonlinear_log_gives_the_optimal_gain():
    def rates(x, y, u):
        return [x + y - x * (x**2 + y**2), -x + y - y * (x**2 + y**2) + u]

    probe, times = binary(8000, 1, 50) + binary(8000, 1, 135, 1), 0.01 * np.arange(8000)
    log = nonlinear_log(lambda x, u: rates(*x, *u), lambda x: -x[None] @ [5, 3], probe, times, 2)
    plant = wb.Plant(dict(zip(BOX, rates(x, y, u))), [u], domain=BOX)
    study = studied(noisy(log, 0.01, 2), wb.Problem(plant, x**2 + y**2 + u**2))
    gain = riccati(np.array([[1, 1], [-1, 1]]), np.array([[0], [1]]))[1]
    assert study.relearned
    assert gain_error(study, gain) < 0.01
    assert (abs(study.K - gain) <= study.K_error).all()


def test_no_model_gives_a_tested_controller(tmp_path):
    problem = wb.UnmodelledProblem(domain=BOX, inputs=[u], cost=QUARTIC_COST)
    result = wb.verify(problem, data=noisy(QUARTIC, 0.003, 2))
    assert result.controller([0.2, 0.5]) == pytest.approx([-0.75], abs=0.02)
    assert (result.verdict, result.region.level, result.log.blame) == ("undecided", 0, None)
    assert "proved" not in {claim.status for claim in result.claims}
    result.write(tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["region"] is None
    with pytest.raises(wb.InputError, match="no equations"):
        wb.verify(problem)


def unprobed():
    probe = np.zeros((6000, 1))
    probe[0] = 100
    return linear_log(*cart_pole_matrices(), START, probe, 0.005)[1:]


@pytest.mark.parametrize(
    ("blame", "log"),
    [
        ("excitation", unprobed()),
        ("excitation", noisy(unprobed(), 0.01, 4)),
        ("noise", noisy(LOG[:1500], 0.6, 4)),
        ("sample rate", linear_log(*cart_pole_matrices(), K / 1.7, binary(900, 1, 2), 0.25)),
        ("offset", noisy(LOG[:1500], 0.6, 4) + np.array([0, 5, 0, 0, 0, 0])),
    ],
)
def test_a_poor_log_gives_no_controller_and_names_the_cause(blame, log, tmp_path):
    result = wb.verify(PROBLEM, data=log)
    assert (result.log.blame, result.policy, result.controller) == (blame, None, None)
    assert result.verdict != "verified"
    assert blame in result.write(tmp_path).read_text()


def test_a_poor_basis_is_blamed():
    p, v = PROBLEM.plant.states[:2]
    problem = wb.Problem(PROBLEM.plant, PROBLEM.cost, value_basis=[p**2, v**2], policy_basis=[p, v])
    assert studied(LOG, problem).blame == "basis"


def test_refusals():
    with pytest.raises(wb.InputError, match=r"too little data.*19 complete steps"):
        wb.verify(PROBLEM, data=LOG[:20])
    with pytest.raises(wb.InputError, match="cannot learn from a log"):
        wb.verify(PROBLEM, "integral-pi", data=LOG)
    with pytest.raises(wb.InputError, match=r"row 3, column p: 1e\+30"):
        wb.verify(PROBLEM, data=np.vstack([LOG[:2], [0.01, 1e30, 0, 0, 0, 0], LOG[3:]]))


def test_the_command_exports_only_what_is_verified(tmp_path, capsys):
    model, out = tmp_path / "model.py", tmp_path / "out"
    model.write_text("from recordings import cart_pole\nproblem = cart_pole()\n")
    for cart, status in ((1.0, 0), (1.3, 1)):
        pd.DataFrame(cart_pole_log(cart=cart), columns=[*NAMES[:5], "Force"]).to_csv(tmp_path / "log.csv")
        arguments = ["--data", str(tmp_path / "log.csv"), "--column", "u=force", "--out", str(out)]
        assert run(["verify", str(model), *arguments, "--time-budget", "2"]) == status
        assert (out / "controller.c").exists() == (status == 0)
        assert json.loads((out / "result.json").read_text())["log"]["model"]["contradicted"] == bool(status)
    assert "parameters={M: 1.3, l: 0.5}" in capsys.readouterr().out
