import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from examples import ROOT

from workbench.cli import run
from workbench.report.page import Page

SCALAR = """\
import sympy as sp
import workbench as wb
x, u = sp.symbols("x u")
plant = wb.Plant({x: x + u}, [u], domain={x: (-1, 1)})
problem = wb.Problem(plant, x**2 + u**2)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def python(*arguments, **environment):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=variables)


def test_a_new_model_verifies_as_it_stands_and_with_its_comments_switched_on(capsys):
    assert run(["new", "my plant"]) == 0
    assert run(["verify", "my plant.py"]) == 0
    assert "my plant: verified" in capsys.readouterr().out
    assert {path for path in written() if not path.startswith("reports/my plant/")} == {"my plant.py"}
    text = Path("my plant.py").read_text()
    for option in ("input_limits=", "parameter_ranges=", "requirements =", "hardware ="):
        text = text.replace(f"# {option}", option)
    Path("my plant.py").write_text(text)
    assert run(["verify", "my plant.py"]) == 0
    assert "Under the exported code, every required start" in capsys.readouterr().out


def test_new_never_overwrites(capsys):
    Path("mine.py").write_text("my work")
    assert run(["new", "mine"]) == 2
    assert Path("mine.py").read_text() == "my work" and "exists" in capsys.readouterr().err


def test_with_no_compiler_it_says_so_once_and_still_verifies():
    Path("model.py").write_text(SCALAR)
    done = python("-m", "workbench", "verify", "model.py", "--out", "out", CC="no-such-compiler")
    assert done.returncode == 0 and done.stderr.count("interpreter") == 1
    assert not json.loads(Path("out/result.json").read_text())["learning"]["compiled"]


def test_help_imports_no_heavy_library():
    script = "import sys; from workbench.cli import run; run(['--help']); print(*sys.modules)"
    assert not {"numpy", "sympy", "casadi", "scipy", "matplotlib", "cvxpy"} & set(python("-c", script).stdout.split())


@pytest.mark.parametrize(
    ("extra", "arguments", "words"),
    [
        ("", ["verify", "missing.py"], "no model file"),
        ("", ["verify", "model"], "Did you mean model.py?"),
        ("", ["verify", "model.py", "run.csv"], "--data"),
        ("", ["export", "model.py"], "exports the controller"),
        ("", ["verify", "model.py", "--degree", "1"], "degree"),
        ("", ["verify", "model.py", "--learner", "best"], "no learner named"),
        ("", ["verify", "model.py", "--seed", "many"], "seed"),
        ("", ["verify", "model.py", "--out", "model.py/report"], "Cannot write"),
        ("", ["derive", "model.py", "--start", "1,2,3"], "shape"),
        ("1 / 0", ["derive", "model.py"], "line 6:\n    1 / 0"),
        (
            "class Mine(wb.Learner):\n name = 'faulty'\n def step(self, trial, policy):\n  trial.oops",
            ["verify", "model.py", "--learner", "faulty"],
            "line 9:\n    trial.oops",
        ),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(extra, arguments, words, capsys, monkeypatch):

    Path("model.py").write_text(SCALAR + extra)
    assert run(arguments) == 2
    assert words in capsys.readouterr().err
    assert list(written()) == ["model.py"]


def test_the_summary_says_what_was_written_and_how_to_use_a_signal(capsys):
    Path("model.py").write_text(SCALAR)
    assert run(["explore", "model.py", "--duration", "5"]) == 0
    summary = capsys.readouterr().out
    assert "Beside it: result.json, signal.csv\n" in summary and "running_policy of result.json, for 5 s" in summary


def test_a_log_in_place_of_the_model(capsys):
    Path("run.csv").write_text("t,x,u\n")
    assert run(["verify", "run.csv"]) == 2 and "--data" in capsys.readouterr().err


def test_the_degree_replaces_that_of_the_files_learner_and_keeps_its_other_settings():
    Path("model.py").write_text(SCALAR + "learner = wb.OffPolicy(degree=2, window=0.05)\n")
    assert run(["verify", "model.py", "--degree", "4"]) == 0
    settings = json.loads(Path("reports/model/result.json").read_text())["settings"]
    assert (settings["degree"], settings["window"]) == (4, 0.05)


def test_the_exit_status_follows_the_verdict():
    Path("model.py").write_text(SCALAR + "policy = {u: -x / 2}\n")
    assert run(["certify", "model.py"]) == 1
    record = json.loads(Path("reports/model/certify/result.json").read_text())
    assert record["verdict"] == "refuted" and record["region"] is None and record["witnesses"]


def test_a_named_learner_takes_the_files_settings():
    assert (
        run(["compare", str(ROOT / "models/lee_example_1.py"), "--learner", "integral-q2", "off-policy", "--out", "o"])
        == 0
    )
    learners = json.loads(Path("o/result.json").read_text())["learners"]
    assert [row["settings"]["window"] for row in learners.values()] == [0.1, None]


def test_an_interrupted_run_leaves_the_previous_report_whole(monkeypatch):
    Path("model.py").write_text(SCALAR)
    run(["verify", "model.py"])
    before = written()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def half_written(_):
        yield "<html>"
        raise KeyboardInterrupt

    for html in (interrupt, half_written):
        with monkeypatch.context() as patch:
            patch.setattr(Page, "html", html)
            assert run(["verify", "model.py", "--seed", "1"]) == 130
        assert written() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("verify", "controller.c"),
        ("certify", "controller.h"),
        ("explore", "signal.csv"),
        ("sweep", "runs.csv"),
        ("compare", "result.json"),
        ("track", "report.html"),
    ],
)
def test_a_file_of_the_users_is_refused_before_the_model_is_run(command, name, capsys):
    Path("model.py").write_text("open('started', 'w').close()")
    Path(name).write_text("my own work")
    before = written()
    assert run([command, "model.py", "--out", "."]) == 2
    assert name in capsys.readouterr().err and written() == before


def test_commands_and_models_of_one_name_keep_each_others_files(capsys):
    for place in ("a", "b"):
        Path(place).mkdir()
        Path(place, "model.py").write_text(SCALAR + "policy = {u: -2 * x}\n")
    for command, model in [("certify", "a"), ("certify", "b"), ("verify", "b"), ("certify", "b/../a")]:
        assert run([command, f"{model}/model.py"]) == 0
    reports = {path.parent.as_posix() for path in Path().rglob("report.html")}
    assert reports == {"reports/model/certify", "reports/model-2/certify", "reports/model-2"}
    assert "reports/model-2" in capsys.readouterr().err


def test_hardware_in_the_model_file_is_used_or_said_to_be_left_out(capsys):
    Path("model.py").write_text(SCALAR + "policy = {u: -2 * x}\nhardware = wb.Hardware(period=0.05, delay=0.05)\n")
    assert run(["certify", "model.py", "--out", "o"]) == 0 and "controller_step" in Path("o/controller.h").read_text()
    assert "hardware is not used" not in capsys.readouterr().err
    assert run(["compare", "model.py", "--learner", "off-policy"]) == 0
    assert "hardware is not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "fit"), [([], False), (["--fit"], True), (["--fit", "m,l", "g"], ["m", "l", "g"]), (["--fit", ""], [])]
)
def test_the_forms_of_fit(words, fit, monkeypatch):
    def verify(*_, fit=False, **__):
        asked.append(fit)
        raise KeyboardInterrupt

    asked = []
    monkeypatch.setattr("workbench.verify", verify)
    Path("model.py").write_text(SCALAR)
    run(["verify", "model.py", *words, "--data", "log.csv"])
    assert asked == [fit]
