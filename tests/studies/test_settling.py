"""How `settling` and the requirements on it decide a verdict."""

import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import sympy as sp
from examples import u, x, y

import workbench as wb
from workbench.studies import guarantees

k = sp.Symbol("k")
DECAY = wb.Plant({x: -x}, domain={x: (-2, 2)})


def statuses(result):
    return {claim.id: claim.status for claim in result.claims}


@cache
def far_box():
    """The basin is x y < 1, and no level set of a quadratic holds this box."""
    plant = wb.Plant({x: -x + 2 * x**2 * y, y: -y}, domain={x: (-2, 2), y: (-2, 2)})
    wanted = wb.Requirements(starts={x: (-1.1, -0.9), y: (0.9, 1.1)}, accuracy={y: 0.01}, settling_time=5.5)
    return wb.certify_controller(plant, requirements=wanted, time_budget=1)


def test_a_box_far_from_rest_is_proved_and_recorded():
    record = json.loads(json.dumps(far_box().to_dict()))
    settling = record["settling"]
    assert record["verdict"] == "verified"
    assert settling["starts"] == {"x": [-1.1, -0.9], "y": [0.9, 1.1]}
    assert 1.1 * np.exp(-settling["after"]) <= settling["accuracy"]["y"] <= 0.01 and settling["after"] <= 5.5
    assert [claim["id"] for claim in record["claims"]][:2] == ["settling", "settling.accuracy"]
    assert record["claims"][1]["figures"]["required"] == {"y": 0.01}


def test_the_page_opens_with_the_box_and_draws_the_tube():
    page = far_box().page()
    assert page.opening[0].rows[0][1] == "-1.1 to -0.9"
    assert page.sections[0].title == "Settling" and "proved tube" in page.sections[0].blocks[1].svg


def test_a_result_survives_pickling():
    assert pickle.loads(pickle.dumps(far_box())).to_dict() == far_box().to_dict()


@pytest.mark.parametrize(("settling_time", "verdict"), [(4.5, "refuted"), (4.9, "verified")])
def test_a_settling_time_is_held_to_the_truth(settling_time, verdict):
    """From 1, exp(-t) is within 0.01 after 4.605 s."""
    wanted = wb.Requirements(starts={x: (0.5, 1)}, accuracy={x: 0.01}, settling_time=settling_time)
    result = wb.certify_controller(DECAY, requirements=wanted)
    assert result.verdict == verdict and statuses(result)["settling"] == "proved"


def test_a_settling_time_alone_asks_for_two_percent_of_the_domain():
    assert list(wb.Requirements(settling_time=3).distances(DECAY).values()) == [0.04]


def test_with_a_set_point_it_asks_that_of_the_set_point_alone():
    plant = wb.Plant({x: y - x, y: u}, [u], domain={x: (-2, 2), y: (-2, 2)})
    wanted = wb.Requirements(settling_time=3).tracking(plant, plant.x[:1])
    assert wanted.distances(plant) == {plant.x[0]: 0.04}


def test_a_load_in_a_range_gives_a_band():
    plant = wb.Plant({x: k + u}, [u], domain={x: (-1, 1)}, parameters={k: 0}, parameter_ranges={k: (-0.1, 0.2)})
    result = wb.certify_controller(plant, -2 * x)
    assert result.verdict == "verified" and not result.settling.comes_to_rest
    assert 0.1 <= result.settling.band[x] < 0.15 and result.settling.band[x] <= result.settling.accuracy[x]
    assert "settles in a band" in result.claims[0].statement


def test_a_load_that_spoils_the_accuracy_refutes_that_alone():
    plant = wb.Plant({x: k + u}, [u], domain={x: (-1, 1)}, parameters={k: 0}, parameter_ranges={k: (-0.1, 0.1)})
    wanted = wb.Requirements(starts={x: (-0.5, 0.5)}, accuracy={x: 0.05})
    found = statuses(wb.certify_controller(plant, -x, requirements=wanted))
    assert (found["settling"], found["settling.accuracy"]) == ("proved", "refuted")


def test_a_shifted_policy_is_named_at_the_top_and_in_the_header():
    plant = wb.Plant({x: u}, [u], domain={x: (599, 601)}, equilibrium={x: 600})
    result = wb.certify_controller(plant, 600.005 - x)
    note = "All claims are for your policy shifted to give u = 0 at rest, not 0.005."
    assert note in result.page().highlights and "policy shifted" in " ".join(
        result.attachments()["controller.h"].split()
    )


def test_a_policy_that_rests_far_away_at_the_end_of_a_range_is_refused():
    options = {"equilibrium": {x: 600}, "parameters": {k: 0}, "parameter_ranges": {k: (0, 0.998)}}
    plant = wb.Plant({x: k * (x - 600) + u}, [u], domain={x: (599, 601)}, **options)
    with pytest.raises(wb.InputError, match=r"rests at x = 604\.5"):
        wb.certify_controller(plant, 600.009 - x)


def test_a_required_bound_is_refused_for_a_cost_with_a_ranged_weight():
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)}, parameters={k: 1}, parameter_ranges={k: (0.01, 100)})
    problem = wb.Problem(plant, k * x**2 + u**2)
    with pytest.raises(wb.InputError, match="The cost uses k"):
        wb.verify(problem, requirements=wb.Requirements(suboptimality=0.01))
    with pytest.raises(wb.InputError, match="The cost uses k"):
        wb.certify_suboptimality(problem, x**2, {u: -x}, bound=0.01)


def test_a_box_that_is_a_speck_beside_what_works_is_undecided(monkeypatch):
    honest = guarantees.prove_settling
    monkeypatch.setattr(guarantees, "prove_settling", lambda *a, **k: replace(honest(*a, **k), share=0.09))
    result = wb.certify_controller(DECAY)
    assert result.verdict == "undecided" and statuses(result)["settling"] == "proved"
    assert "requirements" in result.page().remedies[0]


def test_a_linear_loop_with_no_limits_converges_from_every_start():
    assert statuses(wb.certify_controller(DECAY))["region.global"] == "proved"
    limited = wb.Plant({x: x + u}, [u], domain={x: (-1, 1)}, input_limits={u: (-2, 2)})
    assert "region.global" not in statuses(wb.certify_controller(limited, -2 * x))


def test_with_hardware_nothing_is_claimed_of_the_ideal_loop():
    problem = wb.Problem(wb.Plant({x: x + u}, [u], domain={x: (-1, 1)}), x**2 + u**2)
    result = wb.verify(problem, hardware=wb.Hardware(period=0.05, delay=0.02, sensors={x: 0.001}))
    record = result.to_dict()
    assert result.verdict == "verified" and record["settling"]["accuracy"]["x"] > 0.001
    assert record["region"] is record["suboptimality"] is record["exploration"] is None
    assert "controller.c" in result.page().summary and "controller_step" in result.attachments()["controller.h"]


def test_an_input_that_comes_too_late_is_refuted_with_a_run():
    """For the half second before any input acts, x grows by 65%."""
    plant = wb.Plant({x: x + u}, [u], domain={x: (-1, 1)})
    options = {"hardware": wb.Hardware(period=0.1, delay=0.5), "requirements": wb.Requirements(starts={x: (0, 0.7)})}
    result = wb.certify_controller(plant, -2 * x, **options)
    (witness,) = result.to_dict()["witnesses"]
    assert result.verdict == "refuted" and witness["start"]["x"] * np.exp(witness["time"]) > 1
    assert not any(result.attachments().values())


@pytest.mark.parametrize(
    ("required", "words"),
    [({"accuracy": {y: 0.1}}, "must be among"), ({"accuracy": {x: 0}}, "above zero"), ({"accuracy": 0.1}, "a dict")],
)
def test_a_bad_accuracy_is_refused(required, words):
    with pytest.raises(wb.InputError, match=words):
        wb.certify_controller(DECAY, requirements=wb.Requirements(**required))
