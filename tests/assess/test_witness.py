"""A witness leaves the domain, misses an accuracy, or is caught away from rest. A slow run is none."""

import numpy as np
import pytest
import sympy as sp
from examples import u, x, y
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.assess.excess import costlier_than
from workbench.assess.simulator import Simulator
from workbench.assess.witness import failing_run
from workbench.experiment import Rig
from workbench.model import ClosedLoop

k = sp.Symbol("k")


def witness(plant, policy=None, **required):
    wanted = wb.Requirements(**required)
    simulator = Simulator.of(ClosedLoop.declared(plant, policy))
    return failing_run(simulator, wanted.box(plant), wanted.distances(plant), wanted.settling_time)


def test_a_slow_saturated_loop_has_none():
    """It swings for thousands of seconds, and then comes to rest."""
    plant = wb.Plant({x: y, y: u}, [u], domain={x: (-10, 10), y: (-1, 1)}, input_limits={u: (-0.01, 0.01)})
    assert witness(plant, {u: -100 * x - 17.3 * y}, starts={x: (-1, 1), y: (-0.3, 0.3)}) is None


@settings(max_examples=4)
@given(st.integers(3, 12))
def test_a_loop_that_is_all_but_undamped_far_from_rest_has_none(decades):
    damping = sp.exp(-100 * (x**2 + y**2)) + 10.0**-decades
    plant = wb.Plant({x: y - damping * x, y: -x - damping * y}, domain={x: (-1, 1), y: (-1, 1)})
    assert witness(plant, starts={x: (0.8, 0.9)}) is None


def test_a_cycle_is_found_with_its_radius_and_period():
    """In polar coordinates, r' = -r (r^2 - 1/4) (r^2 - 1) and the angle turns at 2 rad/s."""
    radial = -(x**2 + y**2 - 0.25) * (x**2 + y**2 - 1)
    plant = wb.Plant({x: radial * x - 2 * y, y: radial * y + 2 * x}, domain={x: (-2, 2), y: (-2, 2)})
    found = witness(plant, starts={x: (0, 0.7)})
    assert found.kind == "cycle" and found.start[0] > 0.5
    assert found.figures["period"] == pytest.approx(np.pi)
    assert np.hypot(*found.figures["point"].values()) == pytest.approx(1)


def test_a_discrete_cycle_is_found():
    plant = wb.Plant({x: -sp.tanh(x / 2 + 4 * x**3)}, domain={x: (-2, 2)}, dt=0.5)
    found = witness(plant, starts={x: (0, 1)})
    point = found.figures["point"]["x"]
    assert (found.kind, found.figures["period"]) == ("cycle", 1.0)
    assert point == pytest.approx(np.tanh(point / 2 + 4 * point**3))


def test_a_failure_that_needs_the_seventh_parameter_is_found():
    names = sp.symbols("p:7")
    rate = -x + sum(names[:6]) * x / 100 + names[6] * x
    ranges = dict.fromkeys(names, (0, 2))
    plant = wb.Plant({x: rate}, domain={x: (-1, 1)}, parameters=dict.fromkeys(names, 0), parameter_ranges=ranges)
    found = witness(plant, starts={x: (0.1, 0.2)})
    assert found.kind == "domain" and found.record()["parameters"]["p6"] == 2


@pytest.mark.parametrize(("settling_time", "is_late"), [(4.5, True), (4.7, False)])
def test_a_run_that_settles_late_is_one(settling_time, is_late):
    """From 1, exp(-t) is within 0.01 after 4.605 s."""
    plant = wb.Plant({x: -x}, domain={x: (-2, 2)})
    found = witness(plant, starts={x: (0.5, 1)}, accuracy={x: 0.01}, settling_time=settling_time)
    assert (found is not None) == is_late
    assert not is_late or found.figures["error"] == pytest.approx(np.exp(-4.5))


@pytest.mark.parametrize(("accuracy", "is_astray"), [(None, False), ({x: 0.25}, False), ({x: 0.15}, True)])
def test_an_equilibrium_that_a_load_moves_is_one_only_beyond_the_accuracy(accuracy, is_astray):
    plant = wb.Plant({x: k - x}, domain={x: (-1, 1)}, parameters={k: 0}, parameter_ranges={k: (-0.1, 0.2)})
    found = witness(plant, starts={x: (0.4, 0.5)}, accuracy=accuracy)
    assert (found is not None) == is_astray
    assert not is_astray or found.figures["point"]["x"] == pytest.approx(0.2)


def test_a_sampled_plant_that_leaves_between_its_samples_has_one():
    source = wb.Plant({x: y, y: -x - y / 50 + u}, [u], domain={x: (-1, 1), y: (-0.1, 0.1)})
    found = witness(wb.sample(source, np.pi), {u: 0}, starts={x: (-0.5, 0.5)})
    time = found.figures["time"]
    replay = solve_ivp(lambda _, s: [s[1], -s[0] - s[1] / 50], (0, time), found.start, rtol=1e-9)
    assert found.kind == "domain" and time < np.pi and abs(replay.y[1, -1]) > 0.1


def test_a_cost_bound_is_refuted_at_the_end_of_a_range():
    """Under u = -x, x' = k x + u costs x^2 / (1 - k), and the optimum is (k + sqrt(k^2 + 1)) x^2."""
    plant = wb.Plant({x: k * x + u}, [u], domain={x: (-1, 1)}, parameters={k: 0}, parameter_ranges={k: (0, 0.9)})
    problem = wb.Problem(plant, x**2 + u**2)
    found = costlier_than(Simulator.of(ClosedLoop.declared(plant, -x), Rig(problem)), problem, None, 0.01)
    ratio = found.figures["cost"] / found.figures["cheaper_cost"]
    assert list(found.parameters.values()) == [0.9]
    assert ratio == pytest.approx(10 / (0.9 + np.sqrt(1.81)), rel=1e-3)
