import itertools
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import sympy as sp
from examples import model, scalar, u, x, y

import workbench as wb
from workbench import Signal
from workbench.assess.probing.amplitude import verified_safety
from workbench.cli import run
from workbench.explore.safety import safe_set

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


def test_a_signal_above_the_amplitude_is_proved_by_its_tube_until_it_is_refuted():
    problem = scalar(u, initial_policy={u: -x})  # the true limit is 1, which a quick square wave does not approach
    small, large, too_large = (
        wb.check_signal(problem, Signal.square(size, 1), duration=10) for size in (0.9, 2.4, 2.6)
    )
    assert [result.verdict for result in (small, large, too_large)] == ["verified", "verified", "refuted"]
    highest = 2.4 * (1 - np.exp(-0.5))
    assert large.amplitude < 1 and highest <= large.to_dict()["tube"]["states"]["x"][1] < 1
    assert "x is outside the domain" in failing(too_large) and too_large.tube is None


def test_the_tube_of_a_formula_holds_every_start_and_parameter():
    ranges = {"parameters": {k: 1}, "parameter_ranges": {k: (1, 2)}}
    problem = scalar(k * x + u, plant=ranges, initial_policy={u: -3 * x})
    result = wb.check_signal(problem, {u: 4 * sp.sin(10 * wb.t)}, duration=2, start={x: (-0.1, 0.2)})
    assert result.verdict == "verified" and result.amplitude < 4
    for time, start, rate in itertools.product(np.linspace(0, 2, 41), (-0.1, 0.2), (1, 2)):
        forced = 4 * (rate * np.sin(10 * time) - 10 * np.cos(10 * time) + 10 * np.exp(-rate * time)) / (rate**2 + 100)
        low, high = result.tube.at(time)[x]
        assert low <= start * np.exp(-rate * time) + forced <= high


def test_a_signal_that_saturates_an_input_is_not_called_safe():
    problem = scalar(u, plant={"input_limits": {u: (-1, 1)}}, initial_policy={u: -x})
    result = wb.check_signal(problem, Signal.square(0.95, 1), duration=10)
    assert result.verdict == "undecided" and "is clipped" in failing(result)


def test_a_signal_is_judged_on_the_declared_hardware(tmp_path):
    problem, signal = scalar(x + u, initial_policy={u: -3 * x}), Signal.square(1.5, 4)
    gusty = scalar(x + u + w, plant={"parameters": {w: 0}}, initial_policy={u: -3 * x})
    calm, rough = (wb.Hardware(0.05, 0.05, disturbances={w: (-size, size)}) for size in (0.01, 1.5))
    assert wb.check_signal(problem, signal, duration=8).verdict == "verified"
    assert wb.check_signal(gusty, signal, duration=8, hardware=rough).verdict == "refuted"
    result = wb.check_signal(gusty, signal, duration=8, hardware=calm)
    result.write(tmp_path)
    assert result.verdict == "verified" and result.tube.loop.hardware and (tmp_path / "controller.c").exists()
    assert result.amplitude == 0 and result.to_dict()["exploration"] is None


def test_a_short_pulse_is_not_stepped_over():
    pulse = {u: sp.Piecewise((20_000, (wb.t > 1.00003) & (wb.t < 1.00013)), (0, True))}
    assert wb.check_signal(scalar(u, initial_policy={u: -x}), pulse, duration=100).verdict == "refuted"


@pytest.mark.parametrize("sampled", [False, True])
def test_an_amplitude_that_a_replay_contradicts_is_withheld(monkeypatch, sampled):
    def overstated(*args):
        safe = safe_set(*args)
        return replace(safe, amplitude=3 * safe.amplitude)

    monkeypatch.setattr("workbench.assess.probing.amplitude.safe_set", overstated)
    problem = scalar(u)
    problem = wb.Problem(wb.sample(problem.plant, 0.1), x**2 + u**2) if sampled else problem
    result = wb.check_signal(problem, Signal.square(0.1, 1), duration=5)
    assert result.verdict == "undecided" and result.amplitude == 0 and result.to_dict()["exploration"] is None
    assert "bug in workbench" in failing(result)


def test_a_plant_that_is_not_affine_gets_an_amplitude_and_no_theorem():
    problem = scalar(u + u**3, initial_policy={u: -x})
    safety = verified_safety(problem, None, None)
    assert 0.1 < safety.safe.amplitude <= 1 and "affine" in safety.theorem.reason
    with pytest.raises(wb.InputError, match="affine"):
        wb.design_signal(problem)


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
    assert "proved safe" not in failing(wb.check_signal(problem, Signal.square(5, 1), start=[0.95]))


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
    assert (
        run([*arguments, "--signal", str(signal), "--noise", "x=0.5", "--sample-time", "0.02", "--start", "240:260"])
        == 0
    )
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
        ({"noise": 1}, "For 1%, write 0.01"),
        ({"start": {x: (0, 2)}}, "inside the domain"),
        ({"margin": 1}, "below 1"),
        ({"fit": True}, "no parameter to fit"),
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
