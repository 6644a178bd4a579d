"""Sampled plants, the paper's examples and online learning, through the public calls."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.integrate
import scipy.signal
import sympy as sp
from examples import ROOT, model, u, x, y

import workbench as wb
from workbench.assess.iterates import Iterate, Iterates, follow_iterates
from workbench.cli import run
from workbench.experiment.deployed import run_deployed
from workbench.learn import learn
from workbench.learn.learner import choose
from workbench.model import ClosedLoop
from workbench.model.time_base import Discrete

k = sp.Symbol("k")
BOX = {x: (-1, 1), y: (-4, 4)}


def test_a_sampled_linear_plant_is_the_zero_order_hold_and_is_proved_outright():
    plant = wb.sample(wb.Plant({x: y, y: 4 * x - y + 2 * u}, [u], domain=BOX), 0.3)
    system = (np.array([[0, 1], [4, -1.0]]), np.array([[0], [2.0]]), np.eye(2), np.zeros((2, 1)))
    a, b, *_ = scipy.signal.cont2discrete(system, 0.3)
    slopes = np.array(sp.Matrix(plant.rates).jacobian(plant.x + plant.u), float)
    assert slopes == pytest.approx(np.hstack([a, b]), abs=1e-13)
    result = wb.verify(wb.Problem(plant, x**2 + y**2 + u**2))
    assert result.verdict == "verified"


@pytest.mark.parametrize(("drag", "error"), [(y**3 / 10, 1e-8), (sp.Abs(y), 1e-3)])
def test_a_sampled_plant_runs_as_scipy_integrates_it(drag, error):
    rates = {x: y, y: k * sp.sin(x - 0.2) - drag + (2 + x) * u}
    source = wb.Plant(rates, [u], domain=BOX, parameters={k: 9}, equilibrium={x: 0.2}, input_limits={u: (-3, 3)})
    law = -8 * (x - 0.2) - y
    states = wb.simulate(wb.sample(source, 0.1), {u: law}, initial_states=[0.7, 1], times=0.1 * np.arange(15)).states[0]
    moving, expected = sp.lambdify([[x, y], u], [rate.subs(k, 9) for rate in rates.values()]), [[0.7, 1]]
    for _ in range(14):
        held = np.clip(sp.lambdify([x, y], law)(*expected[-1]), -3, 3)
        flow = scipy.integrate.solve_ivp(
            lambda _, z, v: moving(z, v), (0, 0.1), expected[-1], args=(held,), rtol=1e-12, atol=1e-13
        )
        expected.append(flow.y[:, -1])
    assert states == pytest.approx(np.array(expected), abs=error)


def test_a_sampled_nonlinear_plant_is_itself_learned_on_and_proved():
    problem = model("sampled_pendulum").problem
    result = wb.verify(problem, wb.LSPI(degree=4))
    assert result.verdict == "verified" and result.region.loop.plant.source is problem.plant.source
    assert result.performance.excess < 1e-3


def test_a_sampled_plants_region_stops_short_of_its_other_rest_point():
    plant = wb.sample(wb.Plant({x: -x + x**3 + u}, [u], domain={x: (-1.1, 1.1)}), 0.5)
    region = wb.certify_controller(plant, {u: 0}).region
    assert region.contains(np.array([[0.5], [1.0]])).tolist() == [True, False]


def test_runs_that_end_on_a_pole_beyond_the_domain_do_not_make_a_plant_too_rough():
    plant = wb.sample(wb.Plant({x: -x - x**2 / (1 + x) + u}, [u], domain={x: (-0.75, 1)}), 0.05)
    starts = np.linspace(-0.75, 0, 400)
    run = run_deployed(ClosedLoop.declared(plant, {u: 0}), starts[:, None], 20, points=1, escape=6)
    assert abs(run.states[starts > -0.49, -1]).max() < 1e-5  # the other rest point is at -0.5


def test_sampling_is_refused_where_it_cannot_work():
    stiff = wb.Plant({x: -1e6 * x + y**2, y: x + u}, [u], domain=BOX)
    with pytest.raises(wb.InputError, match="too stiff"):
        wb.simulate(wb.sample(stiff, 1), initial_states=[0, 1], times=[0, 1])
    with pytest.raises(wb.InputError, match="continuous"):
        wb.sample(wb.sample(stiff, 1), 1)
    with pytest.raises(wb.InputError, match="faster"):
        wb.sample(wb.Plant({x: x + u}, [u], domain={x: (-1, 1)}), 1000)


def test_a_neural_loop_is_proved_and_the_papers_claims_are_tested():
    file = model("zhao_mass_spring")
    result = wb.verify(file.problem, file.get("learner"), time_budget=1)
    assert result.verdict == "verified" and result.policy[u].has(sp.tanh)
    assert [claim.status for claim in result.claims if claim.id.startswith("iterates.")] == ["tested"] * 3
    assert result.iterates.policies[-1].mean < 0.85 and "Policy iteration" in result.page().html()


def test_iterates_that_break_the_theorems_refute_them():
    claims = Iterates(10, (Iterate(0, 1, 0, 2), Iterate(3, 1.2, 0.4, None)), True).claims()
    assert [claim.status for claim in claims] == ["refuted"] * 3 and not any(claim.required for claim in claims)


def test_q_is_not_said_to_fall_when_a_policy_loses_its_starts():
    plant = wb.Plant({x: 1.2 * x + u}, [u], domain={x: (-1, 1)}, dt=1)
    learning = learn(wb.Problem(plant, x**2 + u**2), wb.LSPI(degree=2))
    attempt, step = learning.shown, learning.shown.iterations[-1]
    idle = replace(step, update=replace(step.update, policy=attempt.features.policy(np.zeros(1))))
    spoiled = replace(learning, chosen=replace(attempt, iterations=(*attempt.iterations, idle)))
    for each, status in ((learning, "tested"), (spoiled, "refuted")):
        admissible, falling, _ = follow_iterates(each, np.random.default_rng(0)).claims()
        assert admissible.status == falling.status == status


@pytest.mark.parametrize("name", ["zhao_mass_spring", "zhao_oscillator"])
def test_the_papers_learners_end_at_the_same_controller(name):
    file = model(name)
    result = wb.compare(file.problem, file.get("learners"), shown_state=file.get("shown_state"))
    assert result.verdict == "verified"
    for entry in result.entries.values():
        assert entry.settled == 200 and entry.excess < 0.01 and len(entry.learning.attempts) == 1
    assert len({entry.learning.task.start.express() for entry in result.entries.values()}) == 1 + ("osc" in name)
    assert "From one state" in result.page().html()


@pytest.mark.parametrize("learner", ["lspi", "value-iteration", "adhdp"])
def test_online_learning_follows_a_heavier_pendulum(learner):
    result = wb.track(
        model("sampled_pendulum").problem,
        {"m": 1.6},
        replace(choose(learner, Discrete(1)), supervised=False),
        updates=15,
    )
    a, b, *_ = scipy.signal.cont2discrete(([[0, 1], [19.62, 0]] * np.ones(1), np.array([[0], [2.5]]), 0, 0), 0.02)
    p = scipy.linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
    assert result.verdict == "verified" and result.frozen > 0.5
    assert result.gains[-1] == pytest.approx(b.T @ p @ a / (1 + b.T @ p @ b), rel=0.03)


def test_the_track_command_writes_a_report_and_refuses_what_it_cannot_follow(tmp_path, capsys):
    command = ["track", str(ROOT / "models" / "sampled_pendulum.py"), "--out", str(tmp_path)]
    assert (
        run([*command, "--change", "m=0.9", "--updates", "6"]) == 0
        and "Following" in (tmp_path / "report.html").read_text()
    )
    for extra, words in (["--change", "m"], "NAME=NUMBER"), (["--learner", "time-based-adp"], "handed g"):
        assert run([*command, *extra]) == 2 and words in capsys.readouterr().err
    shifted = wb.Plant({x: x / 2 + k + u}, [u], domain={x: (-1, 1)}, parameters={k: 0}, dt=1)
    with pytest.raises(wb.InputError, match="moves the equilibrium"):
        wb.track(wb.Problem(shifted, x**2 + u**2), {k: 0.1})


def probed(rate, **plant):
    return wb.Problem(
        wb.Plant({x: rate}, [u], domain={x: (-1, 1)}, dt=0.1, **plant), x**2 + u**2, initial_policy={u: 0}
    )


def test_a_held_signal_acts_from_the_first_step_that_begins_after_its_switch():
    signal = wb.Signal.held([0, 0.13, 0.3, 0.48], [1, 2, 3, 4])
    run = wb.simulate(probed(u).plant, initial_states=[0], times=0.1 * np.arange(7), exploration=signal)
    assert run.states[0, 1:, 0] == pytest.approx([1, 1, 2, 3, 3, 4])


def test_the_safe_amplitude_of_a_discrete_plant_is_the_true_limit_and_its_design_keeps_to_it():
    result = wb.design_signal(probed(0.8 * x + u / 2), duration=20)
    assert result.verdict == "verified" and 0.39 < result.amplitude <= 0.4  # x settles at u / 0.4
    run = wb.simulate(
        result.experiment.problem.plant, initial_states=[0], times=0.1 * np.arange(201), exploration=result.signal
    )
    z, e = run.states[0, :, 0], run.inputs[0, :-1, 0]
    rows = np.column_stack([np.diff(z**2), 2 * z[:-1] * e, -(e**2)])
    assert abs(z).max() <= 1 and result.design.richness >= 1
    assert result.assessment.recording.rank.values == pytest.approx(np.linalg.svd(rows)[1][::-1], rel=1e-6)


@pytest.mark.parametrize(
    ("signal", "verdict", "words"),
    [
        ((sp.sin(3 * wb.t) + sp.sin(11 * wb.t)) / 10, "verified", "safe for any signal"),
        (sp.sin(20 * sp.pi * wb.t) / 10, "refuted", "Undetermined"),  # zero at every step
        (sp.sin(wb.t) + sp.sin(7 * wb.t) / 5, "refuted", "x is outside the domain"),
    ],
)
def test_a_discrete_plants_signal_is_checked_for_rank_and_safety(signal, verdict, words):
    result = wb.check_signal(probed(0.8 * x + u / 2), {u: signal}, "adhdp", duration=20)
    assert result.verdict == verdict and any(words in claim.evidence for claim in result.claims)


def test_probing_a_sampled_plant_is_proved_safe():
    result = wb.design_signal(model("sampled_pendulum").problem, duration=4)
    assert result.verdict == "verified" and any(claim.status == "proved" for claim in result.claims)
