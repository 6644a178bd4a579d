import json
from functools import cache

import numpy as np
import pytest
import sympy as sp
from examples import model, scalar, u, x, y

import workbench as wb
from workbench import Signal
from workbench.cli import run

k, w = sp.symbols("k w")
MODEL = """\
import sympy as sp
import workbench as wb
x, u = sp.symbols("x u")
plant = wb.Plant({x: 2 - x + u}, [u], domain={x: (100, 500)}, equilibrium={x: 300, u: 298})
problem = wb.Problem(plant, (x - 300)**2 + (u - 298)**2)
"""


@cache
def two_inputs():
    plant = wb.Plant({x: y + u, y: -x + w}, [u, w], domain={x: (-1, 1), y: (-1, 1)})
    return wb.Problem(plant, x**2 + y**2 + u**2 + w**2)


def failing(result):
    return " ".join(f"{c.statement} {c.evidence} {c.remedy}" for c in result.claims if not c.holds)


def test_a_signal_is_verified_then_only_tested_then_refuted_as_it_grows():
    problem = scalar(u, initial_policy={u: -x})  # the true limit is 1, which a quick square wave does not approach
    results = [wb.check_signal(problem, Signal.square(size, 1), duration=10) for size in (0.9, 1.5, 9)]
    assert [result.verdict for result in results] == ["verified", "undecided", "refuted"]
    assert "tested only" in failing(results[1]) and "x leaves the domain" in failing(results[2])


def test_a_corner_of_the_ranges_can_refute():
    ranges = {"parameters": {k: 1}, "parameter_ranges": {k: (1, 2)}}
    result = wb.check_signal(scalar(k * x + u, plant=ranges, initial_policy={u: -3 * x}), Signal.square(1.5, 10))
    assert result.verdict == "refuted" and "k = 2" in failing(result)


def test_the_unprobed_input_and_its_weights_are_named():
    result = wb.check_signal(two_inputs(), {u: sp.sign(sp.sin(wb.t)) / 4 + sp.sin(5 * wb.t) / 4})
    found = result.to_dict()["excitation"]
    assert result.verdict == "refuted" and found["undetermined_inputs"] == ["w"]
    assert found["undetermined_weights"] == ["x in w", "y in w"]
    assert "y in w" in result.page().html()


def test_each_learner_is_held_to_its_own_condition():
    problem, constant = scalar(u, initial_policy={u: -x}), Signal.constant(0.5)
    assert "Assumption 3a" in failing(wb.check_signal(problem, constant, "integral-q1"))
    assert wb.check_signal(problem, constant, "integral-q2").verdict == "verified"


def test_probing_that_fades_with_the_state_is_warned_of():
    problem = model("lee_example_1").problem
    assert "start elsewhere" in failing(wb.design_signal(problem, duration=5))
    result = wb.check_signal(problem, Signal.square(1, 2), start=[0.5, -0.5], duration=20)
    assert "fades with the state" in failing(result) and result.verdict == "verified"


def test_a_start_outside_the_proved_set_is_never_called_safe():
    problem = scalar(4 * x**3 + u, initial_policy={u: -3 * x})
    assert wb.check_signal(problem, Signal.square(0.01, 1), start=[0.95]).verdict == "refuted"
    advice = failing(wb.check_signal(problem, Signal.square(5, 1), start=[0.95]))
    assert "Start nearer to rest" in advice and "proved safe" not in advice


def test_with_no_proved_amplitude_nothing_is_designed(tmp_path):
    ranges = {"parameters": {k: 1}, "parameter_ranges": {k: (1, 4)}}
    result = wb.design_signal(scalar(k * x + u, plant=ranges, initial_policy={u: -3 * x}))
    wb.design_signal(scalar(u), duration=2, window=0.1).write(tmp_path)
    result.write(tmp_path)
    assert result.verdict == "undecided" and result.signal is None and result.to_dict()["exploration"] is None
    assert not (tmp_path / "signal.csv").exists()


def test_the_command_designs_a_file_that_it_then_accepts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tank.py").write_text(MODEL)
    signal, arguments = tmp_path / "reports/tank/explore/signal.csv", ["explore", "tank.py", "--window", "0.2"]
    assert run([*arguments, "--duration", "10"]) == 0
    first = signal.read_text()
    assert run([*arguments, "--duration", "10"]) == 0
    assert run([*arguments, "--signal", str(signal), "--noise", "x=0.5", "--start", "250"]) == 0
    result = json.loads((tmp_path / "reports/tank/explore/result.json").read_text())
    assert signal.read_text() == first and first.startswith("t,u\n")
    assert result["exploration"]["amplitude"] == pytest.approx(200 * np.sqrt(2), rel=0.01)
    assert result["settings"]["duration"] == 10 and result["noise"]["levels"] == {"x": 0.5}
    assert run([*arguments, "--noise", "lots"]) == run([*arguments, "--signal", "missing.csv"]) == 2


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"learner": "integral-pi"}, "applies no probing"),
        ({"duration": 0.1, "window": 0.1}, "cannot determine"),
        ({"duration": 1e9, "window": 0.1}, "limit"),
        ({"start": [2]}, "inside the domain"),
        ({"noise": {x: -1}}, "negative"),
        ({"rate": 0}, "above zero"),
        ({"durations": 3}, "no option"),
    ],
)
def test_bad_settings_are_refused(options, word):
    with pytest.raises(wb.InputError, match=word):
        wb.design_signal(scalar(u), **options)


def test_an_unstable_policy_is_refused():
    with pytest.raises(wb.InputError, match="does not stabilise"):
        wb.design_signal(scalar(x + u, initial_policy={u: -x / 2}))


def test_a_verification_carries_the_amplitude_without_requiring_it():
    result = wb.verify(scalar(x + u, initial_policy={u: -1.1 * x}))
    claim = result.to_dict()["exploration"]
    assert 0.099 < claim["amplitude"] <= 0.1 and claim["theorem_bound"] is None
    assert not any(c.required for c in result.claims if "Probing" in c.statement)
