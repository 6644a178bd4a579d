"""Sweeps, against failure boundaries and costs that are known in closed form."""

import csv
import json
import os
import pickle
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from examples import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import workbench as wb
from workbench import cli
from workbench.assess.sweep.tally import Rate
from workbench.model.vary import varied

x, u, a = sp.symbols("x u a")
PLANT = wb.Plant({x: a * x + u}, [u], domain={x: (-1, 1)}, parameters={a: 1})
PROBLEM = wb.Problem(PLANT, x**2 + u**2)
POLICY = {u: -3 * x}
MODEL = """
import sympy as sp
import workbench as wb
x, u, a = sp.symbols("x u a")
problem = wb.Problem(wb.Plant({x: a * x + u}, [u], domain={x: (-1, 1)}, parameters={a: 1}), x**2 + u**2)
policy = {u: -3 * x}
"""


def fixed(**options):
    return wb.sweep(PROBLEM, POLICY, **{"parameters": {a: (0, 4)}, "runs": 150} | options)


def test_failures_lie_where_the_closed_form_puts_them():
    result = fixed(duration=5, band=0.05)
    runs = result.runs()
    start, rate = abs(runs["start x"]), runs["parameter a"] - 3
    left = start * np.exp(5 * rate) > 1
    unsettled = start * np.exp(np.maximum(4 * rate, 5 * rate)) > 0.05
    assert runs.outcome.tolist() == np.select([left, unsettled], ["left the domain", "did not settle"], "ok").tolist()
    good = runs.outcome == "ok"
    assert (result.success.successes, result.verdict) == (good.sum(), "refuted")
    np.testing.assert_allclose(runs.ratio[good], (2 * np.expm1(10 * rate) / rate)[good], rtol=1e-6)
    assert result.cost.most == runs.cost.max()
    assert result.cost.median == pytest.approx(runs.cost.median(), rel=0.05)
    assert [part.success.share for part in result.slices][::4] == [1, 0]
    assert (result.worst.outcome, result.worst.lost) == ("left the domain", runs.lost.max())


@given(st.integers(0, 500), st.integers(0, 500))
def test_the_interval_is_the_exact_binomial_one(successes, failures):
    runs = successes + failures + 2
    rate = Rate.of(successes + 1, runs)
    tails = binom.sf(successes, runs, rate.low), binom.cdf(successes + 1, runs, rate.high)
    assert tails == pytest.approx((0.025, 0.025), abs=1e-6)


@pytest.mark.parametrize(("share", "verdict"), [(0.3, "verified"), (0.6, "undecided"), (0.9, "refuted")])
def test_a_required_rate_is_judged_by_the_interval(share, verdict):
    assert fixed(success=share, duration=5).verdict == verdict


def test_sensor_noise_has_the_stated_size():
    plant = wb.Plant({x: a * x + u}, [u], domain={x: (-5, 5)}, parameters={a: 1}, dt=0.5)
    run = wb.sweep(plant, {u: -x}, noise=0.01, duration=500, replay=0)
    assert run.states[:, 1:].std() == pytest.approx(0.05, rel=0.02)  # each state is the last step's noise


def test_noise_levels_take_turns_and_loud_noise_fails():
    result = fixed(parameters={}, noise=[0.6, 0], runs=20)
    assert [(part.low, part.success.successes, part.success.runs) for part in result.slices] == [
        (0, 10, 10),
        (0.6, 0, 10),
    ]


def test_required_starts_and_declared_ranges_are_the_defaults():
    plant = wb.Plant(
        {x: a * (x - 2)}, domain={x: (1, 3)}, parameters={a: -1}, parameter_ranges={a: (-2, -1)}, equilibrium={x: 2}
    )
    result = wb.sweep(plant, requirements=wb.Requirements(starts={x: (2.7, 2.9)}), runs=10)
    assert (result.verdict, result.cost) == ("verified", None)
    assert result.runs()["start x"].between(2.7, 2.9).all()
    assert result.runs()["parameter a"].between(-2, -1).all()


def test_a_loop_that_cannot_be_simulated_is_not_called_a_failure():
    result = wb.sweep(PLANT, {u: -sp.sign(x)}, runs=1, starts=1, duration=5)
    assert (result.verdict, result.outcomes["error"]) == ("undecided", 1)


def test_relearning_finds_each_plants_own_optimum():
    problem = wb.Problem(PLANT, x**2 + u**2, initial_policy=POLICY)
    runs = wb.sweep(problem, relearn=True, parameters={a: (0, 4)}, runs=8, workers=1, duration=60).runs()
    rate = runs["parameter a"]
    assert runs.outcome.tolist() == np.where(rate < 3, "ok", "not learned").tolist()
    assert set(runs.outcome) == {"ok", "not learned"}
    optimal, starting = rate + np.sqrt(rate**2 + 1), 5 / (3 - rate)
    np.testing.assert_allclose(runs.ratio[rate < 2.8], (optimal / starting)[rate < 2.8], rtol=1e-5)


@pytest.mark.parametrize("dt", [None, 0.1])
def test_relearning_from_noisy_logs_beats_a_poor_start(dt):
    plant = wb.Plant({x: x + dt * (a * x + u) if dt else a * x + u}, [u], domain={x: (-1, 1)}, parameters={a: 1}, dt=dt)
    problem = wb.Problem(plant, x**2 + u**2, initial_policy={u: -8 * x})
    clean, noisy = (wb.sweep(problem, relearn=True, noise=level, runs=1) for level in (0, 0.002))
    assert noisy.verdict == "verified"
    assert noisy.ratio.median == pytest.approx(clean.ratio.median, rel=0.03)
    assert noisy.ratio.median < 0.6
    with pytest.raises(wb.InputError, match="cannot learn from a log"):
        wb.sweep(problem, relearn=True, noise=0.01, learner="value-iteration")


def test_a_varied_problem_follows_its_equilibrium():
    plant = wb.Plant({x: u - a * x}, [u], domain={x: (1, 3)}, parameters={a: 1}, equilibrium={x: 2, u: 2})
    problem = wb.Problem(plant, (x - 2) ** 2 + (u - 2) ** 2, initial_policy={u: 4 - x})
    heavier = varied(problem, dict.fromkeys(plant.parameters, sp.Integer(3)))
    assert (heavier.plant.x_rest, heavier.plant.u_rest) == ((2,), (6,))
    assert plant.present(heavier.initial_policy[0]) == 8 - x
    assert sp.expand(plant.present(heavier.cost) - (x - 2) ** 2 - (u - 6) ** 2) == 0


def test_saved_runs_are_reused_only_for_the_same_sweep(tmp_path):
    fixed(runs=40, folder=tmp_path)
    longer = fixed(runs=60, folder=tmp_path)
    assert longer.resumed == 40
    assert longer.runs().equals(fixed(runs=60).runs())
    assert fixed(runs=10, folder=tmp_path).success.runs == 10
    assert wb.sweep(PROBLEM, {u: -3.0000001 * x}, parameters={a: (0, 4)}, runs=5, folder=tmp_path).resumed == 0
    for change in ({"seed": 1}, {"noise": 0.01}, {"starts": 3}, {"fresh": True}):
        assert fixed(runs=5, folder=tmp_path, **change).resumed == 0


def test_a_damaged_store_is_refused(tmp_path):
    (tmp_path / "runs.sqlite").write_text("not a database, but long enough to be read as one")
    with pytest.raises(wb.InputError, match="delete that file"):
        fixed(folder=tmp_path)


def test_a_database_of_the_users_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as database:
        database.execute("CREATE TABLE runs (mine)")
    before = (tmp_path / "runs.sqlite").read_bytes()
    with pytest.raises(wb.InputError, match="did not write"):
        fixed(folder=tmp_path, fresh=True)
    assert (tmp_path / "runs.sqlite").read_bytes() == before


def test_a_locked_store_is_waited_for_and_never_called_damaged(tmp_path, monkeypatch):
    fixed(runs=3, folder=tmp_path)
    with closing(sqlite3.connect(tmp_path / "runs.sqlite", check_same_thread=False)) as rival:
        rival.execute("BEGIN EXCLUSIVE")
        with monkeypatch.context() as patch, pytest.raises(wb.InputError, match="has it locked") as refusal:
            patch.setattr("workbench.assess.sweep.store._LOCK_TRIES", 1)
            fixed(runs=5, folder=tmp_path)
        assert "delete" not in str(refusal.value)
        threading.Timer(0.6, rival.rollback).start()
        assert fixed(runs=5, folder=tmp_path).resumed == 3


def test_a_result_outlives_its_file_and_its_process(tmp_path):
    result = fixed(runs=20, folder=tmp_path)
    fixed(runs=2, folder=tmp_path, fresh=True)
    copy = pickle.loads(pickle.dumps(result))
    assert len(copy.runs()) == 20 and copy.runs().equals(result.runs()) and copy.to_dict() == result.to_dict()


def test_a_sweep_of_the_first_release_resumes_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/released/model.py", ".")
    shutil.copytree(ROOT / "tests/released/sweep", "reports/model", copy_function=shutil.copy)
    words = ["sweep", "model.py", "--vary", "k=0.5:3", "--noise", "0", "0.001", "--runs", "12"]
    assert cli.run(words) == 1
    old, new = (
        json.loads(Path(folder, "result.json").read_text()) for folder in ("reports/model", "reports/model/sweep")
    )
    assert new["resumed"] == 12 and old.keys() <= new.keys()
    for key in ("verdict", "policy", "outcomes", "cost", "ratio", "worst", "replay", "ranges", "noise", "test"):
        assert new[key] == old[key]
    assert new["success"] == pytest.approx(old["success"])
    assert Path("reports/model/sweep/runs.csv").read_text() == Path("reports/model/runs.csv").read_text()
    cli.run([*words, "--out", "again"])  # the saved runs are those that would be done today
    saved, redone = (pd.read_csv(f"{folder}/runs.csv") for folder in ("reports/model", "again"))
    for runs in (saved, redone):  # how far an escape gets before it is stopped depends on the integrator's steps
        runs.loc[runs.reach > 10, ["reach", "start x"]] = np.nan
    pd.testing.assert_frame_equal(saved, redone, rtol=1e-4, atol=1e-6)


def test_results_do_not_depend_on_the_workers():
    for options in ({"policy": POLICY, "noise": [0, 0.02], "runs": 200}, {"relearn": True, "runs": 4}):
        one, two = (wb.sweep(PROBLEM, parameters={a: (0, 4)}, workers=count, **options) for count in (1, 2))
        assert one.runs().equals(two.runs())


def test_a_run_that_raises_or_kills_its_worker_spares_the_rest():
    rates = fixed(runs=3).runs()["parameter a"].tolist()

    @dataclass(frozen=True, kw_only=True, eq=False)
    class Faulty(wb.IAPI):
        def step(self, trial, policy):
            rate = trial.task.drift(np.ones(1))[0]
            if np.isclose(rate, rates[0]):
                raise ZeroDivisionError("by design")
            if np.isclose(rate, rates[1]):
                os._exit(1)
            return super().step(trial, policy)

    result = wb.sweep(PROBLEM, relearn=True, learner=Faulty, parameters={a: (0, 4)}, runs=3, workers=2)
    assert result.runs().message.tolist() == [
        "error: ZeroDivisionError: by design",
        "error: The worker process died.",
        "",
    ]
    assert result.verdict == "undecided"


def saved(folder):
    with suppress(sqlite3.Error, TypeError), closing(sqlite3.connect(folder / "runs.sqlite")) as database:
        (table,) = database.execute("SELECT name FROM sqlite_master").fetchone()
        return database.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]
    return 0


def wait_for_runs(folder):
    for _ in range(12_000):
        if saved(folder):
            return
        time.sleep(0.01)


def test_a_cluster_outlives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        victim, at_death = cluster.workers[0].pid, []

        def kill():
            wait_for_runs(tmp_path)
            os.kill(victim, signal.SIGKILL)
            at_death.append(saved(tmp_path))

        killer = threading.Thread(target=kill)
        killer.start()
        result = fixed(runs=1000, scheduler=cluster.scheduler_address, folder=tmp_path)
        killer.join()
    assert 0 < at_death[0] < 1000
    assert result.runs().equals(fixed(runs=1000, workers=1).runs())


def test_a_lost_scheduler_is_explained_and_its_runs_are_kept(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(processes=False, protocol="tcp", **options) as cluster:
        closer = threading.Thread(target=lambda: (wait_for_runs(tmp_path), cluster.close()))
        closer.start()
        with pytest.raises(wb.InputError, match="scheduler was lost"):
            fixed(runs=100_000, scheduler=cluster.scheduler_address, folder=tmp_path)
        closer.join()
    assert fixed(runs=5, folder=tmp_path).resumed == 5


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my model.py").write_text(MODEL)
    return "my model.py"


def test_a_killed_sweep_resumes(model):
    words, folder = (
        ["sweep", model, "--vary", "a=0:4", "--runs", "1500", "--workers", "1"],
        Path("reports/my model/sweep"),
    )
    environment = os.environ | {"PYTHONPATH": str(Path(wb.__file__).parents[1])}
    with subprocess.Popen([sys.executable, "-m", "workbench", *words], env=environment) as process:
        wait_for_runs(folder)
        process.kill()
    assert cli.run(words) == 1
    record = json.loads((folder / "result.json").read_text())
    assert 0 < record["resumed"] < record["success"]["runs"] == 1500


def test_the_printed_command_replays_the_worst_run(model, capsys):
    assert (
        cli.run(["sweep", model, "--vary", "a=0:4", "--noise", "0", "1%", "--runs", "30", "--seed", "4", "--out", "o"])
        == 1
    )
    record = json.loads(Path("o/result.json").read_text())
    assert record["replay"] in capsys.readouterr().out
    assert "Where it fails" in Path("o/report.html").read_text()
    assert len(list(csv.DictReader(Path("o/runs.csv").read_text().splitlines()))) == 30
    assert cli.run(shlex.split(record["replay"])[1:]) == 1
    assert json.loads(Path(f"o/run-{record['worst']['number']}/result.json").read_text())["run"] == record["worst"]


@pytest.mark.parametrize("words", [["--vary", "a"], ["--vary", "b=1:2"], ["--vary", "a=2:1"], ["--noise", "loud"]])
def test_bad_options_exit_with_2(model, words):
    assert cli.run(["sweep", model, *words]) == 2
    assert not Path("reports").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs"),
        ({"noise": -0.1}, "noise"),
        ({"noise": []}, "noise"),
        ({"success": 95}, "share below 1"),
        ({"band": 2}, "band"),
        ({"relearn": True}, "not both"),
        ({"workers": 2, "scheduler": "unused"}, "its own workers"),
        ({"parameters": {a: (1, 2, 3)}}, "pair"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(wb.InputError, match=message):
        fixed(**options)


def test_a_delay_fails_the_runs_whose_delayed_loop_is_unstable():
    b = sp.Symbol("b")
    plant = wb.Plant({x: b * u}, [u], domain={x: (-1, 1)}, parameters={b: 1})
    options = {"parameters": {b: (0.5, 8)}, "runs": 12, "duration": 20, "workers": 1}
    assert wb.sweep(plant, POLICY, **options).verdict == "verified"
    runs = wb.sweep(plant, POLICY, hardware=wb.Hardware(period=0.1, delay=0.1), **options).runs()
    # The firmware predicts with b = 1: u[k] = -3 (x[k] + u[k-1] / 10), and x[k+1] = x[k] + b u[k-1] / 10.
    radius = np.array([abs(np.linalg.eigvals([[1, gain / 10], [-3, -0.3]])).max() for gain in runs["parameter b"]])
    assert set(runs.outcome[radius < 0.95]) == {"ok"} and set(runs.outcome[radius > 1.02]) == {"left the domain"}


def test_the_cost_of_a_deployed_loop_is_that_of_its_held_input():
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)})
    run = wb.sweep(wb.Problem(plant, u**2 + x**2), POLICY, hardware=wb.Hardware(0.02), duration=4, replay=0)
    each_period = 0.02 * (9 + 1 - 0.06 + 0.06**2 / 3)
    assert run.record.cost == pytest.approx((run.states[:, 0] ** 2).mean() * each_period / (1 - 0.94**2), rel=1e-4)


def test_set_points_are_held_under_an_unknown_load_and_a_required_accuracy_is_judged(model):
    Path(model).write_text(
        MODEL.replace("a * x + u", "a - 1 - x + u")
        + "hardware = wb.Hardware(0.05, sensors={x: 0.01}, setpoints={x: (0.3, 0.5)})\n"
    )
    words = ["sweep", model, "--vary", "a=0.8:1.2", "--runs", "4", "--out", "o"]
    assert cli.run(words) == 0 and "set point" in Path("o/report.html").read_text()
    with Path(model).open("a") as file:
        file.write("requirements = wb.Requirements(accuracy={x: 1e-4}, settling_time=8)\n")
    assert cli.run(words) == 1
    record = json.loads(Path("o/result.json").read_text())
    assert (record["resumed"], record["outcomes"]["did not settle"], record["test"]["duration"]) == (0, 4, 10)


def test_a_relearned_controller_is_deployed_too():
    hardware = wb.Hardware(0.05, delay=0.05)
    run = wb.sweep(PROBLEM, relearn=True, hardware=hardware, parameters={a: 0.5}, replay=0)
    assert run.verdict == "verified"
    np.testing.assert_allclose(run.states[:, 2], run.states[:, 0] * np.exp(0.5 * 0.05))  # no input has arrived yet


@pytest.mark.parametrize(
    "hardware",
    [
        wb.Hardware(0.05, disturbances={a: (0.8, 1.2)}),  # holds x at 0.1, outside the ideal band
        wb.Hardware(0.05, delay=1),  # meanwhile x grows e times, from half the domain to outside it
        wb.Hardware(0.05, setpoints={x: (0.3, 0.4)}, delay=0.4),
    ],
    ids=["band", "box", "duration"],
)
def test_the_default_test_allows_for_the_hardware(hardware):
    plant = wb.Plant({x: x + a - 1 + u}, [u], domain={x: (-1, 1)}, parameters={a: 1})
    assert wb.sweep(plant, POLICY, hardware=hardware, runs=3).verdict == "verified"
