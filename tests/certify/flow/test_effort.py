"""The rules that save the flow prover work, each on a case that needs it. Work is counted, and never timed."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.certify.budget import Budget, Work
from workbench.certify.flow import prove_settling
from workbench.certify.flow.boxes import scaled_domain
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.system import system_of
from workbench.certify.flow.task import SettlingTask
from workbench.certify.flow.widest import _widened
from workbench.export.deploy import deploy
from workbench.model import ClosedLoop

x, y, z, u, p = sp.symbols("x y z u p")
SQUARE = {x: (-3, 3), y: (-3, 3)}
VAN_DER_POL = wb.Plant({x: -y, y: x + (x**2 - 1) * y}, domain=SQUARE)
UPRIGHT = wb.Plant({x: y, y: 4 * sp.sin(x) + u}, [u], domain={x: (-1.5, 1.5), y: (-4, 4)}, input_limits={u: (-4, 4)})


@pytest.fixture
def work(monkeypatch):
    """Each charge of counted work in a test, in seconds."""
    charges = []
    spend = Budget.spend

    def counted(budget, seconds):
        if budget._whole is None:
            charges.append(seconds)
        spend(budget, seconds)

    monkeypatch.setattr(Budget, "spend", counted)
    return charges


def task_of(plant):
    loop = ClosedLoop(plant)
    return SettlingTask(loop, Stepper(system_of(loop), np.arange(2)), wb.Requirements(), Budget(Work(1)))


def test_a_box_near_the_edge_of_its_basin_takes_few_pieces_and_steps(work):
    """It takes half as much again if a step's error, its blame, the double cut or the anchor's room is left out."""
    settling = wb.certify_settling(VAN_DER_POL, starts={x: (-1, 1), y: (-0.9, 0.9)}, time_budget=Work(1))
    assert settling.comes_to_rest and sum(work) < 0.4
    assert settling.pieces <= 20  # 23 if a piece that was cut took no finer steps


def test_a_tube_from_one_point_takes_long_steps():
    tube = wb.certify_tube(
        UPRIGHT, {u: -9 * x - 4 * y}, starts={}, duration=3, signal=wb.Signal.square(1, 1), time_budget=Work(0.1)
    )
    assert tube.proved


def test_a_point_that_fails_is_followed_again_in_finer_steps():
    """It has no sides to cut. The domain ends 0.01% past the swing that a push gives."""
    run = solve_ivp(lambda _, s: [s[1], 0.6 - np.sin(s[0]) - s[1] / 5], (0, 6), [0, 0], max_step=0.005, rtol=1e-9)
    edge = 1.0001 * run.y[0].max()
    plant = wb.Plant({x: y, y: u - sp.sin(x) - y / 5}, [u], domain={x: (-1, edge), y: (-1, 1)})
    push = wb.Signal.held([0], [0.6])
    assert wb.certify_tube(plant, {u: 0}, starts={}, duration=6, signal=push, time_budget=Work(0.3)).proved


def test_steps_stay_short_enough_to_show_when_a_linear_loop_has_settled():
    """From y = 2, x = 2 t exp(-t) is within 0.01 after 7.3 s."""
    plant = wb.Plant({x: y, y: -x - 2 * y}, domain={x: (-1, 1), y: (-4, 4)})
    assert 7.3 < wb.certify_settling(plant, starts={y: (0, 2)}).after < 7.8


def test_a_set_that_blows_up_is_not_followed_in_ever_shorter_steps():
    plant = wb.Plant({x: -x - y * sp.exp(3 * x), y: -y + x * sp.exp(3 * y)}, domain={x: (-4, 4), y: (-4, 4)})
    budget = Budget(Work(1))
    (outcome,) = task_of(plant).follower([scaled_domain(plant, 0.2)], most_pieces=1).run(budget)
    assert outcome.is_given_up and budget.charged < 0.05


def test_a_proof_that_cannot_finish_stops_with_work_to_spare(work):
    plant = wb.sample(UPRIGHT, 0.002)
    starts = {x: (-0.7, 0.7), y: (-1, 1)}
    tube = wb.certify_tube(plant, {u: -9 * x - 4 * y}, starts=starts, duration=100, time_budget=Work(0.4))
    assert "more work than it is allowed" in tube.reason and sum(work) < 0.1


def test_a_wider_box_starts_from_the_cuts_of_a_proved_one_and_still_covers_itself():
    task = task_of(VAN_DER_POL)
    box = scaled_domain(VAN_DER_POL, 0.28)
    budgets = Budget(Work(1)), Budget(Work(1))
    (first,) = task.follower([box]).run(budgets[0])
    (second,) = task.follower([box], proved=first).run(budgets[1])
    assert second.is_proved and second.pieces == first.pieces > 1 and budgets[1].charged < 0.8 * budgets[0].charged
    for share in np.random.default_rng(0).uniform(-1, 1, (50, 2)):
        assert any((abs(share - seed.centre) <= seed.radius).all() for seed in second.partition)


def test_the_search_widens_the_sides_that_cause_no_errors_and_begins_no_rung_that_may_not_fit(work):
    plant = wb.Plant({x: -y, y: x + (x**2 - 1) * y, z: -z}, domain=SQUARE | {z: (-1, 1)})
    settling = wb.certify_settling(plant, time_budget=Work(1.5))
    shares = {state: settling.starts[state][1] / settling.widest[state][1] for state in (x, y, z)}
    assert shares[z] > 0.95 > shares[x] and sum(work) < 0.5


def test_a_brief_search_does_not_labour_for_a_box_that_the_region_would_replace(work, monkeypatch):
    """Across this friction, following even an eighth of the widest box takes seconds."""
    monkeypatch.setattr("workbench.certify.flow.widest._FIRST_RUNGS", (12,))
    monkeypatch.setattr("workbench.certify.flow.widest._BRIEF_SECONDS", 0.05)
    plant = wb.Plant({x: y, y: -5 * x - y - sp.tanh(50 * y) / 2}, domain={x: (-1, 1), y: (-3, 3)})
    region = wb.certify_region(plant, 5 * x**2 + y**2 + x * y / 100)
    work.clear()
    settling = prove_settling(ClosedLoop(plant), region=region, is_brief=True, time_budget=Work(4))
    assert settling.share > 0.8 and sum(work) < 1


def test_reshaping_keeps_the_mean_and_starves_no_side():
    sides = _widened(np.full(4, 0.2), np.array([1, 1e-9, 1e-9, 1e-9]), 0.3)
    assert sides.prod() == pytest.approx(0.3**4) and sides[0] == pytest.approx(0.15)


def test_a_band_that_swings_is_anchored_at_little_cost():
    load = {"parameters": {p: 0}, "parameter_ranges": {p: (-0.2, 0.2)}}
    plant = wb.Plant({x: y, y: -x - y / 3 + p}, domain={x: (-2, 2), y: (-2, 2)}, **load)
    assert 0.2 <= wb.certify_settling(plant, starts={x: (-0.5, 0.5)}, time_budget=Work(0.3)).band[x] < 0.24


@pytest.fixture(scope="module")
def on_an_encoder():
    plant = wb.Plant({x: y, y: sp.sin(x) + u}, [u], domain={x: (-2, 2), y: (-2, 2)}, input_limits={u: (-4, 4)})
    return deploy(ClosedLoop.declared(plant, {u: -5 * x - 3 * y}), None, wb.Hardware(0.1, 0.1, sensors={x: 0.002}))


def test_an_anchor_is_given_some_laps_to_be_returned_to(on_an_encoder):
    assert prove_settling(on_an_encoder, wb.Requirements(starts={x: (-0.2, 0.2)}), time_budget=Work(0.4)).proved


def test_a_set_that_has_stopped_just_short_of_the_accuracy_says_so(on_an_encoder):
    required = wb.Requirements(starts={x: (-0.2, 0.2)}, accuracy={x: 0.0058})
    settling = prove_settling(on_an_encoder, required, time_budget=Work(1))
    assert not settling.proved and "the band" in settling.reason


def test_an_anchor_has_room_for_a_set_that_is_still_growing():
    """With no widening, it takes half as much work again."""
    rates = {x: 1.1 * u - 0.9 * (x + y) + x * y / 4 + p, y: u / 10 - x / 5 + x * y / 4}
    load = {"parameters": {p: 0}, "parameter_ranges": {p: (-0.01, 0.01)}}
    plant = wb.Plant(rates, [u], domain={x: (-1, 1), y: (-1, 1)}, **load)
    declared = ClosedLoop.declared(plant, {u: 3.98 * y - 1.08 * x})
    loop = deploy(declared, None, wb.Hardware(0.1, 0.1, sensors={x: 0.001}))
    assert prove_settling(loop, wb.Requirements(starts={x: (-0.05, 0.05)}), time_budget=Work(2.6)).proved
