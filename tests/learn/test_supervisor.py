from dataclasses import dataclass, replace

import numpy as np
import pytest
import sympy as sp
from examples import model, scalar, u, x

import workbench as wb
from workbench.learn import learn
from workbench.learn.recorders import Stretch
from workbench.learn.supervisor import Supervised, certifier
from workbench.learn.task import make_task


def farthest(attempt):
    return abs(Stretch.joined(attempt.trace).states).max()


def supervised(problem, start):
    task, state = make_task(problem), np.array([start])
    recorder = Supervised(task, state, wb.Signal.constant(1e-3), 0.1, 100, certifier(problem.plant, state))
    return task, recorder, lambda gain: task.features(2).policy(np.array([-gain]))


def test_a_signal_that_would_leave_the_domain_is_rescaled():
    problem, learner = (
        scalar(x + u, initial_policy={u: -5 * x}),
        wb.IntegralQ1(signal=wb.Signal.square(20, 3), degree=2),
    )
    safe, free = learn(problem, learner).shown, learn(problem, replace(learner, supervised=False)).shown
    assert 0.8 < farthest(safe) <= 1 < farthest(free) and not free.decisions
    gains = [5, *(-step.update.policy.weights[0] for step in safe.iterations)]
    assert gains[-1] == pytest.approx(1 + np.sqrt(2))
    assert [d.safe.amplitude for d in safe.decisions] == pytest.approx(np.array(gains[:-1]) - 1, rel=0.06)


def test_the_old_policy_is_held_without_probing_until_the_state_is_inside():
    task, recorder, policy = supervised(scalar(4 * x**3 + u, initial_policy={u: -12 * x}), 0.0)
    recorder.record(task.start, 2)
    before = recorder.state[0]
    windows = recorder.record(policy(0.75), 2)  # which loses every start beyond 0.44
    decision = recorder.decisions[-1]
    assert before > 0.7 and decision.applied and decision.held > 0
    assert abs(windows.states).max() <= 0.26 and decision.safe.holds(windows.states).all()
    assert np.allclose(windows.inputs + 0.75 * windows.states, decision.safe.amplitude)


def test_an_update_that_cannot_be_certified_is_not_applied():
    task, recorder, policy = supervised(scalar(x + u, initial_policy={u: -3 * x}), 0.5)
    recorder.record(task.start, 2)
    unstable = policy(0.5)
    windows = recorder.record(unstable, 2)
    assert [decision.applied for decision in recorder.decisions] == [True, False]
    assert np.allclose(windows.inputs + 3 * windows.states, recorder.decisions[0].safe.amplitude)
    with pytest.raises(wb.LearningError, match="did not apply"):
        recorder.record(unstable, 2, probing=False)


def test_a_policy_is_not_certified_by_an_expression_that_is_not_its_own():
    task, recorder, policy = supervised(scalar(x + u, initial_policy={u: -3 * x}), 0.5)
    recorder.record(replace(policy(0.5), express=task.start.express), 2)
    assert not recorder.decisions[0].applied


def test_a_reckless_learner_cannot_drive_the_plant_away():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Reckless(wb.IntegralQ1):
        def step(self, trial, policy):
            return replace(super().step(trial, policy), policy=trial.features.policy(np.array([2.0])))

    result = wb.verify(scalar(x + u), Reckless(initial_state=[0.5], degree=2, iterations=3))
    assert farthest(result.learning.shown) <= 1 and result.learning.kept_start
    assert [step["applied"] for step in result.to_dict()["supervision"]] == [True, False, False]
    assert "The linearised loop is not stable" in result.page().html()


def test_a_discrete_run_is_supervised_too():
    problem = scalar(1.1 * x + u, plant={"dt": 0.1}, initial_policy={u: -0.3 * x})
    learner = wb.LSPI(signal=wb.Signal.binary_noise(0.9, 0.5, 100), degree=2, renew=50, transitions=50)
    safe, free = learn(problem, learner).shown, learn(problem, replace(learner, supervised=False)).shown
    assert farthest(safe) <= 1 < farthest(free) and not free.decisions
    assert safe.decisions[0].safe.amplitude == pytest.approx(0.2, rel=0.02)  # 1 - |1.1 - 0.3|


def test_a_tracked_run_is_supervised_over_the_range_of_the_change():
    k = sp.Symbol("k")
    problem = scalar(k * x + u, plant={"dt": 0.1, "parameters": {k: 1}}, initial_policy={u: -0.5 * x})
    result = wb.track(problem, {k: 1.3}, wb.LSPI(transitions=40), updates=9)
    assert [(claim.id, claim.status) for claim in result.claims] == [("tracking", "tested"), ("supervision", "proved")]
    assert result.decisions[0].safe.amplitude == pytest.approx(0.2, rel=0.02) and farthest(result) <= 1
    beyond = wb.track(problem, {k: 1.6}, wb.LSPI(transitions=40), updates=9)
    assert beyond.claims[1].status == "undecided" and "no supervisor" in beyond.claims[1].evidence


def test_an_unstable_start_needs_the_supervisor_turned_off():
    with pytest.raises(wb.InputError, match="supervised=False"):
        learn(scalar(x + u, initial_policy={u: 0}), wb.ValueIteration(initial_state=[0.1]))


@pytest.mark.parametrize("name", ["lee_example_1", "lee_example_2_case_1", "lee_example_2_case_2"])
def test_the_papers_runs_have_no_supervisor(name):
    assert not model(name).learner(None).supervised


def test_a_supervised_run_goes_far_enough_to_beat_lqr_on_the_cart_pole():
    learning = learn(model("cart_pole").problem, wb.IntegralQ1(initial_state=[0.1, 0, 0.05, 0], degree=6))
    assert learning.converged and not learning.kept_start and all(d.applied for d in learning.chosen.decisions)
    assert learning.comparison.no_worse and learning.comparison.score.ratio < 1
