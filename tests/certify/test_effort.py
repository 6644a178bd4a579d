"""The rules that save the level-set prover work. Work is counted, and never timed."""

import numpy as np
import sympy as sp

import workbench as wb
from workbench.certify import prove_region
from workbench.certify.budget import Budget, Work
from workbench.certify.candidate import Candidate, checked_candidate
from workbench.certify.dynamics import Dynamics
from workbench.certify.frontier import Frontier
from workbench.model import ClosedLoop

x, y = sp.symbols("x y")
VAN_DER_POL = wb.Plant({x: -y, y: x + (x**2 - 1) * y}, domain={x: (-3, 3), y: (-3, 3)})


def test_boxes_that_gain_nothing_are_given_up_with_most_of_the_budget_left():
    _, candidate = checked_candidate(Dynamics(ClosedLoop(VAN_DER_POL)), VAN_DER_POL.adopt(x**2 + y**2, "V"))
    budget = Budget(Work(0.05))
    frontier = Frontier(np.ones(2), np.ones(2), candidate.height, budget)
    frontier.refine(lambda boxes: np.zeros(boxes.lanes) - boxes.radius.max(0), goal=lambda: 1.0, least=0.5)
    assert not frontier.finished and budget.left > budget.seconds / 2


def test_ridges_are_left_alone_while_they_settle_nothing(monkeypatch):
    boxes = []
    ridge_below = Candidate.ridge_below

    def counted(candidate, centre, *others):
        boxes.append(centre.shape[1])
        return ridge_below(candidate, centre, *others)

    monkeypatch.setattr(Candidate, "ridge_below", counted)
    region = wb.certify_region(VAN_DER_POL, 3 * x**2 / 2 - x * y + y**2 - x**4 / 20 + x**6 / 100, method="intervals")
    assert region.level > 0.99 * region.upper and len(boxes) == 1


def test_in_many_states_no_work_goes_to_a_learned_function_that_an_ellipsoid_beats():
    states = sp.symbols("x:6")
    plant = wb.Plant({s: -s - s**3 for s in states}, domain=dict.fromkeys(states, (-1, 1)))
    learned = sum(s**2 for s in states) + states[0] ** 4 / 2
    region = prove_region(ClosedLoop(plant), candidates=[plant.adopt(learned, "V")])
    assert sp.Poly(region.lyapunov).total_degree() == 2
    assert region.volume > 0.98 * np.pi**3 / 6  # the unit ball's
