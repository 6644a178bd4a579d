import os
import subprocess
import sys

import pytest
from examples import ROOT

from workbench.cli import run

MODEL = """\
import sympy as sp
import workbench as wb
x, u = sp.symbols("θ u")
problem = wb.Problem(wb.Plant({x: x + u}, [u], domain={x: (-1, 1)}), x**2 + u**2)
"""
INTERRUPTED_IMPORT = """\
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

class Finder:
    def find_spec(self, name, *_):
        if name == "{library}":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed") from None

sys.meta_path.insert(0, Finder())
from workbench.__main__ import main
main()
"""


def start(folder, *arguments, **environment):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=variables, **pipes)


def test_any_name_survives_an_ascii_locale(tmp_path):
    (tmp_path / "mö \x1b[2J.py").write_text(MODEL, encoding="utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start(tmp_path, "-m", "workbench", "verify", "mö \x1b[2J.py", **locale)
    out, _ = process.communicate()
    assert process.returncode == 0 and b"\x1b[2J" not in out
    assert "<h1>mö " in next(tmp_path.rglob("report.html")).read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["derive", "verify"])
def test_a_closed_pipe_leaves_the_exit_status_alone(tmp_path, command):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    with start(tmp_path, "-m", "workbench", command, "model.py") as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read() and process.wait() == 0


@pytest.mark.parametrize("library", ["cyclopts", "sympy"])
def test_an_interrupt_that_a_library_disguises_ends_quietly(tmp_path, library):
    process = start(tmp_path, "-c", INTERRUPTED_IMPORT.format(library=library), "verify", "model.py")
    _, errors = process.communicate()
    assert process.returncode == 130 and b"Traceback" not in errors


def test_running_out_of_memory_is_explained(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    monkeypatch.setattr("workbench.verify", lambda *_, **__: bytearray(2**60))
    assert run(["verify", str(tmp_path / "model.py"), "--out", str(tmp_path)]) == 2
    assert "Memory ran out" in capsys.readouterr().err


@pytest.mark.parametrize("error", ["ZeroDivisionError()", "SystemExit(1)", "BaseException('panic')"])
def test_a_crash_is_not_a_verdict(tmp_path, error):
    script = f"""
import workbench.__main__, workbench.cli.commands
def crash(*_, **__):
    raise {error}
workbench.cli.commands.Path = crash
workbench.__main__.main()
"""
    process = start(tmp_path, "-c", script, "new", "model")
    _, errors = process.communicate()
    assert process.returncode == 3 and b"no verdict" in errors and error.partition("(")[0].encode() in errors
