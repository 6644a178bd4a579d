import json
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from examples import scalar

import workbench as wb
from workbench.assess.escalation import learn_and_measure
from workbench.report.wording import worded
from workbench.stages import Stages

x, y, u = sp.symbols("x y u")
SPEED_LIMIT = wb.Problem(wb.Plant({x: y, y: u}, [u], domain={x: (-6, 6), y: (-1, 1)}), x**2 + y**2 + u**2)
FAR = wb.Requirements(starts={x: (-5, 5)})


def chosen(problem, learner=None, requirements=None):
    return learn_and_measure(problem, learner, 0, requirements or wb.Requirements(), Stages(), is_ideal=True)


def test_an_easy_plant_runs_one_learner_and_claims_no_optimality():
    choice = chosen(SPEED_LIMIT)
    assert choice.runner_up is None
    assert "off-policy, which saw simulated runs and no equations" in worded(choice.claims[0]).statement
    (claim,) = map(worded, choice.winner.performance.claims())
    assert claim.figures["excess"] < 1e-4
    assert "From 3 sample starts" in claim.statement
    assert "local search" in claim.statement
    assert "does not show optimality" in claim.evidence


def test_missed_required_starts_bring_in_the_network():
    choice = chosen(SPEED_LIMIT, requirements=FAR)
    performance = choice.winner.performance
    assert choice.claims[0].figures["went_on_because"] == "missed"
    assert "trajectories, which used the declared model" in worded(choice.claims[0]).statement
    assert performance.missed == 0
    assert [path.cost for path in performance.best] == pytest.approx([53.2355] * 2, rel=2e-4)
    assert 0 < performance.excess < 0.03
    assert np.isinf(performance.costs["LQR"]).all()


def test_a_named_learner_runs_alone():
    choice = chosen(SPEED_LIMIT, wb.OffPolicy(degree=2), FAR)
    assert (choice.runner_up, choice.claims) == (None, ())
    assert choice.winner.performance.missed > 0.4
    assert choice.winner.performance.claims()[0].status == "undecided"


def test_a_network_is_reported_by_its_layers_and_exported(tmp_path):
    result = wb.verify(scalar(u + u**3, x**2 + x**4 / 2 + u**2 + 3 * u**4 / 2))
    assert result.verdict == "verified"
    result.write(tmp_path)
    record = json.loads((tmp_path / "result.json").read_text())
    layers = {name: np.array(layer) for name, layer in record["learning"]["network"]["layers"].items()}
    hidden = np.tanh(layers["gates"] @ [0.7] + layers["biases"]) * (layers["lines"] @ [0.7])
    expected = (hidden @ layers["outer"] - layers["gain"] @ [0.7])[0]
    assert float(sp.sympify(record["policy"]["u"]).subs(x, 0.7)) == pytest.approx(expected, abs=1e-9)
    assert "The output layer" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "tanh" in (tmp_path / "controller.c").read_text()


def test_a_badly_scaled_plant_is_not_taken_for_one_that_runs_away():
    plant = wb.Plant({x: 1e6 * y, y: u}, [u], domain={x: (-1, 1), y: (-1, 1)}, dt=1)
    problem = wb.Problem(plant, x**2 + y**2 + u**2)
    choice = chosen(problem)
    assert choice.runner_up is None
    assert choice.winner.performance.excess < 1e-6
    assert "too few starts" in chosen(problem, wb.FromTrajectories()).winner.learning.failure


def test_a_required_start_that_nothing_can_save_is_not_left_out_of_the_comparison():
    problem = scalar(x + u, plant={"input_limits": {u: (-0.5, 0.5)}})
    performance = chosen(problem, wb.OffPolicy(degree=2), wb.Requirements(starts={x: (0, 0.9)})).winner.performance
    assert [np.isfinite(path.cost) for path in performance.best] == [False, True]
    assert "did not come to rest inside the domain" in worded(performance.claims()[0]).evidence


def test_the_cheapest_trajectory_that_either_search_found_is_the_standard():
    performance = chosen(SPEED_LIMIT).winner.performance
    luckier = replace(performance, best=tuple(replace(path, cost=path.cost / 2) for path in performance.best))
    assert performance.knowing(luckier).excess == pytest.approx(1, abs=1e-3)
