"""Settling and tubes, against closed forms, planted faults and independent runs."""

import pickle

import numpy as np
import pytest
import sympy as sp
from flint import arb
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.certify import prove_region
from workbench.certify.budget import Work
from workbench.certify.flow import prove_settling, prove_tube
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions
from workbench.export.deploy import deploy
from workbench.model import ClosedLoop
from workbench.numerics.boxes import corners

x, y, u, p = sp.symbols("x y u p")
SQUARE = {x: (-2, 2), y: (-2, 2)}
BRIEF = Work(0.4)


def scalar(rate, inputs=(), **options):
    return wb.Plant({x: rate}, inputs, domain={x: options.pop("domain", (-1, 1))}, **options)


def assert_inside(tube, times, states):
    """`states` has the shape (runs, times, states)."""
    known = times < tube.times[-1]
    rows = np.searchsorted(tube.times, times[known], "right") - 1
    assert (tube.low[rows] - 1e-8 <= states[:, known]).all() and (states[:, known] <= tube.high[rows] + 1e-8).all()


def test_a_tube_holds_the_closed_form_and_is_tight():
    tube = wb.certify_tube(scalar(-x + x**2), starts={x: (0.1, 0.5)}, duration=3)
    for time in np.linspace(0, 3, 50):
        low, high = tube.at(time)[x]
        least, most = (1 / (1 + (1 / start - 1) * arb(time).exp()) for start in (arb(1) / 10, arb(1) / 2))
        assert low <= least and most <= high < 1.2 * most


def test_a_far_box_settles_in_time_and_not_sooner_than_it_can():
    plant = wb.Plant({x: -x + 2 * x**2 * y, y: -y}, domain=SQUARE)
    wanted = {"starts": {x: (-1.1, -0.9), y: (0.9, 1.1)}, "accuracy": {y: 0.01}}
    settling = wb.certify_settling(plant, **wanted, settling_time=4.8)
    assert np.log(110) <= settling.after <= 4.8 and settling.accuracy[y] <= 0.01 and settling.comes_to_rest
    assert pickle.loads(pickle.dumps(settling)) == settling
    assert (
        "accuracy" in wb.certify_settling(plant, **wanted, settling_time=np.log(110) - 1e-3, time_budget=BRIEF).reason
    )


@pytest.mark.parametrize(
    "rate",
    [
        -x + 3 * x * sp.exp(-1e8 * (x - 0.3137) ** 2),
        sp.Piecewise((x, sp.Abs(x - 0.3137) < 1e-7), (-x, True)),
    ],
    ids=["bump", "notch"],
)
def test_a_narrow_trap_on_the_way_is_not_stepped_over(rate):
    plant = scalar(rate)
    assert not wb.certify_settling(plant, starts={x: (0.5, 0.6)}, time_budget=BRIEF).proved
    assert wb.certify_settling(plant, starts={x: (-0.6, 0.2)}).proved


@pytest.mark.parametrize(("speed", "is_true"), [(0.995, True), (1.0001, False)])
def test_a_peak_between_two_steps_counts(speed, is_true):
    """x = e v t exp(-t) peaks at v."""
    plant = wb.Plant({x: y, y: -x - 2 * y}, domain={x: (-1, 1), y: (-4, 4)})
    assert wb.certify_settling(plant, starts={y: (0, speed * np.e)}, time_budget=BRIEF).proved == is_true


def test_a_sampled_plant_is_held_to_the_domain_between_samples():
    """From y = 1.2, x swings out to 1.2 and is back at zero by the first sample."""
    plant = wb.sample(wb.Plant({x: y, y: -x + u}, [u], domain={x: (-1, 1), y: (-2, 2)}), 3.0)
    policy = {u: 0.4 * x + 0.03 * y}
    assert "x" in wb.certify_tube(plant, policy, starts={y: (1.1, 1.2)}, duration=3, time_budget=BRIEF).reason
    assert 0.9 <= wb.certify_tube(plant, policy, starts={y: (0.8, 0.9)}, duration=3).high[:, 0].max() < 1


@pytest.mark.parametrize(("largest", "is_true"), [(3.6, True), (4.7, False)])
def test_a_sampled_plant_is_proved_over_its_ranges_or_not_at_all(largest, is_true):
    """x+ = (1 - p / 2) x, which is unstable from p = 4."""
    plant = wb.sample(scalar(p * u, [u], parameters={p: 1}, parameter_ranges={p: (0.5, largest)}), 0.5)
    settling = wb.certify_settling(plant, {u: -x}, starts={x: (-0.1, 0.1)}, time_budget=Work(3 if is_true else 0.6))
    assert settling.proved == settling.comes_to_rest == is_true


def test_a_parameter_that_moves_the_rest_gives_a_band():
    settling = wb.certify_settling(scalar(-2 * x - x**3 + p, parameters={p: 0}, parameter_ranges={p: (-0.1, 0.201)}))
    assert 0.1 <= settling.band[x] < 0.13 and not settling.comes_to_rest and settling.share > 0.9


def test_a_band_around_another_rest_point_is_not_settling():
    plant = scalar(-x * (x - 1) * (x - 2) + p, domain=(-1, 3), parameters={p: 0}, parameter_ranges={p: (-1e-3, 1e-3)})
    assert not wb.certify_settling(plant, starts={x: (1.8, 2.2)}, time_budget=BRIEF).proved


def test_a_band_around_a_cycle_is_not_settling():
    """The state flips between about 1 and -1 for ever."""
    load = {"parameters": {p: 0}, "parameter_ranges": {p: (-1e-3, 1e-3)}}
    plant = scalar(-sp.tanh(4 * x**3 + x / 3) + p, domain=(-2, 2), dt=0.1, **load)
    assert "not seen to settle" in wb.certify_settling(plant, starts={x: (0.8, 1.1)}).reason


def test_a_policy_is_followed_as_it_was_given():
    plant = scalar(x - 600 + u, [u], domain=(599, 601), equilibrium={x: 600})
    settling = wb.certify_settling(plant, {u: -2 * (x - 600.004)}, starts={x: (599.9, 600.1)})
    assert settling.band[x] >= 0.008 and not settling.comes_to_rest


def test_accuracy_is_measured_from_the_typed_equilibrium():
    plant = scalar(1 - 3 * x, domain=(0, 1), equilibrium={x: 0.3333})
    assert wb.certify_settling(plant, starts={x: (0.3333, 0.3334)}).band[x] >= 1 / 3 - 0.3333
    assert "rests at 0.333333" in wb.certify_settling(plant, accuracy={x: 1e-5}).reason


def test_a_discrete_state_holds_until_its_next_step():
    plant = scalar(x + u, [u], dt=1)
    assert wb.certify_settling(plant, {u: -x / 2}, starts={x: (-0.5, 0.5)}, accuracy={x: 0.1}).after == 3
    assert not wb.certify_settling(plant, {u: -x}, starts={x: (0.4, 0.5)}, settling_time=0.9, time_budget=BRIEF).proved


def test_a_discrete_tube_ends_with_its_duration():
    tube = wb.certify_tube(scalar(2 * x, dt=0.1), starts={x: (0.1, 0.13)}, duration=0.25)
    assert tube.times[-1] == 0.25 and tube.at(0.25)[x][1] >= 0.52 and tube.at(0.3)[x][1] == np.inf


def test_a_claim_that_no_cutting_can_prove_is_given_up_early():
    plant = wb.Plant({x: -x, y: -y}, domain=SQUARE)
    settling = wb.certify_settling(plant, starts={x: (1, 1.5), y: (1, 1.5)}, accuracy={x: 0.01}, settling_time=1)
    assert not (settling.proved or settling.out_of_work) and settling.pieces < 100


def test_a_stiff_loop_takes_long_steps():
    plant = wb.Plant({x: -x / 10 + y / 20, y: 1000 * (x - y) - y**3}, domain=SQUARE)
    assert wb.certify_settling(plant, starts={x: (-1, 1), y: (-1, 1)}, time_budget=Work(0.8)).comes_to_rest


def test_the_slowest_corner_sets_the_time_scale():
    settling = wb.certify_settling(scalar((p - 1) * x, parameters={p: 0}, parameter_ranges={p: (0, 0.9)}))
    assert 0.9 < settling.share <= 1 and settling.after >= 10 * np.log(50)


def test_a_marginal_loop_gets_its_regions_box():
    loop = ClosedLoop(scalar(-(x**3)))
    assert "not stable" in prove_settling(loop).reason
    settling = prove_settling(loop, region=prove_region(loop, loop.plant.x[0] ** 2))
    assert settling.comes_to_rest and settling.after == 0 and 0.9 < settling.share <= 1 and settling.tube is None


def test_the_widest_box_nearly_reaches_the_edge_of_the_basin():
    """The basin is x y < 1, so the widest square that works is the unit one."""
    settling = wb.certify_settling(wb.Plant({x: -x + 2 * x**2 * y, y: -y}, domain=SQUARE), time_budget=Work(8))
    assert 0.94 < settling.widest[x][1] <= 1
    assert 0.6 < settling.starts[x][1] * settling.starts[y][1] < 1


@pytest.mark.parametrize("seed", range(6))
def test_runs_of_a_random_loop_stay_in_its_tube_and_settle(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.uniform(-1, 1, 4).round(2)
    term = [sp.sin(2 * x), x * y, y * sp.Abs(y), sp.tanh(3 * x - y), x**3, sp.Max(x, 0)][seed]
    rates = {x: y + a * x * y / 2, y: b * term + c * x**2 + p * u}
    ranged = {"parameters": {p: 1}, "parameter_ranges": {p: (0.9, 1.2)}}
    plant = wb.Plant(rates, [u], domain=SQUARE, input_limits={u: (-1.5, 2)}, **ranged)
    law = -(3 + d) * x - 3 * y
    settling = wb.certify_settling(plant, {u: law}, starts={x: (-0.1, 0.3), y: (0.1, 0.4)})
    first = np.vstack(
        [corners([-0.1, 0.1, 0.9], [0.3, 0.4, 1.2], 8), rng.uniform([-0.1, 0.1, 0.9], [0.3, 0.4, 1.2], (8, 3))]
    )
    closed = sp.lambdify([x, y, p], [*(rate.subs(u, sp.Min(2, sp.Max(-1.5, law))) for rate in rates.values()), 0])
    times = np.linspace(0, 2 * settling.tube.times[-1], 400)
    runs = solve_ivp(
        lambda _, z: np.ravel(np.broadcast_arrays(*closed(*z.reshape(3, -1)))),
        times[[0, -1]],
        first.T.ravel(),
        t_eval=times,
        rtol=1e-9,
        atol=1e-11,
    )
    states = runs.y.reshape(3, -1, len(times)).transpose(1, 2, 0)[..., :2]
    assert_inside(settling.tube, times, states)
    assert (abs(states[:, times >= settling.after]) <= list(settling.accuracy.values())).all()


def test_deployed_runs_stay_in_the_tube_and_fill_much_of_the_band():
    plant = wb.Plant({x: y, y: sp.sin(x) + u + p}, [u], domain=SQUARE, parameters={p: 0}, input_limits={u: (-4, 4)})
    errors = {"sensors": {x: 0.002}, "disturbances": {p: (-0.05, 0.05)}}
    hardware = wb.Hardware(0.05, 0.07, **errors, setpoints={x: (-0.2, 0.3)}, precision="float")
    requirements = wb.Requirements(starts={x: (-0.2, 0.2), y: (-0.2, 0.2)})
    loop = deploy(ClosedLoop.declared(plant, {u: -7 * x - 5 * y}), None, hardware, requirements)
    settling = prove_settling(loop, requirements)
    duration = 2 * settling.tube.times[-1]
    starts = np.tile(corners([-0.2, -0.2], [0.2, 0.2], 4), (25, 1))
    runs = run_deployed(loop, starts, duration, Conditions.extreme(loop, len(starts), duration), points=3)
    assert_inside(settling.tube, runs.times, runs.states)
    late = runs.errors_after(settling.after).max(0)
    assert (late <= list(settling.accuracy.values())).all() and settling.band[x] < 4 * late[0]


def test_a_signal_is_followed_from_rest_and_held_to_the_input_limits():
    """x' = -x + e from rest, under a square wave e."""
    plant = scalar(u + x**3 / 10**6, [u], input_limits={u: (-1, 1)})
    tube = wb.certify_tube(plant, {u: -x}, starts={}, duration=2, signal=wb.Signal.square(0.6, 2))
    peak = 0.6 * (1 - np.exp(-1))
    assert peak <= tube.high.max() < 1.1 * peak and -1 <= tube.input_low.min() <= -0.6 - peak
    too_large = wb.certify_tube(plant, {u: -x}, starts={}, duration=2, signal=wb.Signal.square(0.62, 2))
    assert "u passed its limits" in too_large.reason


def test_slack_covers_any_signal_within_it():
    loop = ClosedLoop.declared(scalar(u, [u]), {u: -x})
    signal = wb.Signal.held([0, 1], [0, 0])
    tube = prove_tube(loop, ((sp.S.Zero,) * 2,), 2, signal, slack=np.array([[0.0], [0.5]]))
    (before,), (after,) = (tube.at(time).values() for time in (0.5, 2))
    assert before[1] < 1e-9 and 0.5 * (1 - np.exp(-1)) <= after[1] < 0.42


def test_bad_input_is_refused_by_name():
    plant = scalar(u, [u])
    with pytest.raises(wb.InputError, match="needs a Plant"):
        wb.certify_settling({x: -x})
    with pytest.raises(wb.InputError, match="piecewise constant"):
        wb.certify_tube(plant, {u: -x}, starts={}, duration=1, signal={u: sp.sin(wb.t)})
    with pytest.raises(wb.InputError, match="duration"):
        wb.certify_tube(plant, {u: -x}, starts={}, duration=-1)
