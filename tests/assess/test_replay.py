"""Plant a false proof of each kind. The replay must catch it, and the report must own up to it."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x, y

import workbench as wb
from workbench.assess.declared import declared_paths
from workbench.assess.replay import replay_amplitude, replay_region
from workbench.model import ClosedLoop
from workbench.studies import guarantees

k = sp.Symbol("k")


def planted(monkeypatch, prover, **changes):
    """Make a prover overstate what it proves."""
    honest = getattr(guarantees, prover)
    monkeypatch.setattr(guarantees, prover, lambda *args, **kwargs: replace(honest(*args, **kwargs), **changes))


def withheld(result, claim_id):
    (claim,) = [each for each in result.claims if each.id == claim_id]
    assert (result.verdict, claim.status) == ("undecided", "undecided")
    assert "withheld" in claim.evidence and "bug in workbench" in result.page().html()
    assert not any(result.attachments().values())
    return claim.figures["failed_replay"]


def test_runs_follow_the_declared_equations_in_the_users_units():
    options = {"equilibrium": {x: 600}, "parameters": {k: 1}, "parameter_ranges": {k: (0.5, 3)}}
    plant = wb.Plant({x: -k * (x - 600) + u}, [u], domain={x: (599, 601)}, **options)
    paths = declared_paths(ClosedLoop.declared(plant, 600 - x), np.full((6, 1), 600.8), 2.0)
    (values,) = paths.parameters.values()
    assert set(values) == {0.5, 1, 3} and paths.times[-1] == 2
    np.testing.assert_allclose(paths.states[..., 0] - 600, 0.8 * np.exp(-np.outer(values + 1, paths.times)), atol=1e-7)


@pytest.mark.parametrize("dt", [None, 0.1])
def test_a_region_that_fails_only_at_a_corner_of_the_ranges_is_caught(dt):
    rate = -x + k * x**3
    options = {"domain": {x: (-2, 2)}, "parameters": {k: 0.3}, "parameter_ranges": {k: (0.2, 1)}, "dt": dt}
    region = wb.certify_region(wb.Plant({x: x + dt * rate if dt else rate}, **options), x**2)
    assert replay_region(region) is None
    assert list(replay_region(replace(region, level=1.05)).parameters.values()) == [1]


def test_a_function_that_rises_inside_the_domain_is_caught():
    plant = wb.Plant({x: -x + 4 * y, y: -y}, domain={x: (-9, 9), y: (-9, 9)})
    region = wb.certify_region(plant, x**2 + 9 * y**2)
    assert replay_region(replace(region, lyapunov=x**2 + y**2, level=1.0)).kind == "rise"


@pytest.mark.parametrize(("amplitude", "is_safe"), [(0.99, True), (1.02, False)])
def test_an_amplitude_is_held_to_its_true_limit(amplitude, is_safe):
    """x' = -2 x + e stays in |x| <= 1/2 while |e| <= 1."""
    loop = ClosedLoop.declared(scalar(x + u).plant, -3 * x)
    assert (replay_amplitude(loop, x**2, 0.25, amplitude) is None) == is_safe


def test_a_false_region_is_withheld(monkeypatch):
    planted(monkeypatch, "prove_region", lyapunov=x**2, level=2.0)
    result = wb.certify_controller(wb.Plant({x: -x + x**3 + u}, [u], domain={x: (-2, 2)}), {u: 0})
    assert abs(withheld(result, "region")["start"]["x"]) > 1
    assert result.to_dict()["region"] is None and result.region.level == 0


def test_a_false_settling_time_is_withheld(monkeypatch):
    planted(monkeypatch, "prove_settling", after=1.0, accuracy={x: 0.01})
    result = wb.certify_controller(scalar(u).plant, -x)
    assert withheld(result, "settling")["kind"] == "accuracy"
    assert result.to_dict()["settling"] is None


def test_a_false_cost_bound_is_withheld(monkeypatch):
    """Under u = -3 x the cost is 5/3 of the optimum."""
    planted(monkeypatch, "prove_suboptimality", bound=0.5, level=0.25)
    result = wb.certify_controller(scalar(u, exact_value=x**2), -3 * x)
    failure = withheld(result, "suboptimality")
    assert failure["cost"] / failure["cheaper_cost"] == pytest.approx(5 / 3, rel=1e-3)
    assert result.suboptimality is None
