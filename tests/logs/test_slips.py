import numpy as np
import pytest
import sympy as sp
from recordings import binary, linear_log, noisy, nonlinear_log

import workbench as wb
from workbench.learn.learner import choose
from workbench.learn.logged.evidence import gather
from workbench.logs.log import read_log
from workbench.studies.logs import study_log
from workbench.studies.study import Stages

i, v, duty = sp.symbols("i v duty")
REST = np.array([0, 4, 24, 0.5])


def boost(x, u):
    return [(12 - (1 - u[0]) * x[1]) / 1e-4, ((1 - u[0]) * x[0] - x[1] / 12) / 2.2e-4]


PROBLEM = wb.Problem(
    wb.Plant(
        dict(zip([i, v], boost([i, v], [duty]))),
        [duty],
        domain={i: (0, 8), v: (18, 30)},
        equilibrium={i: 4, v: 24, duty: 0.5},
    ),
    (i - 4) ** 2 + (v - 24) ** 2 + 100 * (duty - 0.5) ** 2,
    initial_policy={duty: 0.5 - 0.05 * (i - 4)},
)
PROBE = 0.08 * binary(1500, 1, 40)
CLEAN = nonlinear_log(
    lambda x, u: boost(x + REST[1:3], u + 0.5), lambda x: -0.05 * x[:1], PROBE, 5e-6 * np.arange(1501), 2
)
LOG = noisy(CLEAN + REST, 0.01, 2)


def studied(problem, log):
    return study_log(problem, log, None, choose(None, False), 0, "test", Stages())


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (LOG * [1, 1000, 1, 1], "i is divided by 1000"),
        (LOG * [1, 1, 1, 100], "duty is divided by 100"),
        (LOG * [1000, 1, 1, 1], "t is divided by 1000"),
        (LOG[:, [0, 2, 1, 3]], "i and v are swapped"),
        (LOG - REST, "i, v, duty are read as the distance from rest"),
        (np.hstack([LOG[:, :3], PROBE]), "the initial policy is added to the inputs, as a log holds their total"),
    ],
)
def test_a_slip_is_named_and_the_verdict_stands(log, words):
    study = studied(PROBLEM, log)
    assert study.verdict == "refuted" and not study.offsets
    assert study.blame == (None if study.policy else "format")
    assert f"explains the log if {words}." in study.claims[-1].remedy


def test_a_wrong_model_is_no_slip():
    study = studied(PROBLEM, LOG * [1.7, 1, 1, 1])
    assert study.verdict == "refuted" and study.agreement.slip is None


def test_sensor_noise_under_a_quick_signal_is_not_blamed_on_the_sample_rate():
    a, b = np.array([[0.0, 1], [0, 0]]), np.array([[0.0], [1]])
    plant = wb.linear_plant(a, b, domain=1)
    log = linear_log(a, b, np.array([[1, 1.5]]), binary(6000, 1, 2), 0.01)
    sketch = gather(plant, read_log(plant, noisy(log, 0.06, 2)), 5).sketch
    assert (sketch.misfit / sketch.motion).max() > 0.15
    assert sketch.b == pytest.approx(b, abs=0.05)
