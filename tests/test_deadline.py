import math
import time
from pathlib import Path

import pytest

from workbench import deadline
from workbench.cli import run


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_each_stage_gets_half_of_what_is_left(clock):
    with deadline.time_limit(8):
        with deadline.stage_deadline() as first:
            assert (deadline.allowed(3), deadline.passed(), first.has_cut_work) == (3, False, False)
            clock[0] = 4
            assert deadline.passed() and first.has_cut_work
        with deadline.stage_deadline() as second:
            assert (deadline.allowed(3), second.has_cut_work) == (2, True)
        with deadline.time_limit(100):
            assert deadline.seconds_left() == 4
        with deadline.lifted(), deadline.stage_deadline():
            assert deadline.seconds_left() == math.inf
    clock[0] = 1e9
    assert not deadline.passed()


def test_work_that_cannot_stop_is_ended_even_if_it_swallows_the_first_alarm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text("import time\ntry:\n time.sleep(60)\nexcept BaseException:\n time.sleep(60)\n")
    assert run(["verify", "model.py", "--time-limit", "0.2"]) == 124
    assert "time limit" in capsys.readouterr().err and not Path("reports").exists()
    assert run(["verify", "model.py", "--time-limit", "-1"]) == 2
