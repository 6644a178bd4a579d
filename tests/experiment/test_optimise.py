import numpy as np
import pytest
import sympy as sp

import workbench as wb

x, y, u = sp.symbols("x y u")
BOX = {x: (-1.2, 1.2), y: (-1.2, 1.2)}


def test_matches_a_known_value_and_prints_nothing(capfd):
    problem = wb.random_problem(3, 2, seed=1, degree=4)
    start = [0.8, -0.5, 0.6]
    (found,) = wb.optimise_trajectories(problem, start)
    exact = float(problem.exact_value.subs(dict(zip(problem.plant.x, start))))
    assert exact * (1 - 1e-7) <= found.cost <= exact * (1 + 1e-4)
    assert found.converged
    assert found.excess > 0.01
    assert capfd.readouterr() == ("", "")


def test_honours_limits():
    plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)}, input_limits={u: (-0.5, 0.5)})
    far, resting = wb.optimise_trajectories(wb.Problem(plant, x**2 + u**2), [1, 0], {u: -x / 4})
    assert far.cost == pytest.approx(2 / 3 + 1 / 2 - 1 / 12, rel=1e-4)
    assert abs(far.inputs).max() == 0.5
    assert (resting.cost, resting.excess) == (0, 0)


def test_discrete_run_is_the_plants_own_and_costs_what_is_said():
    plant = wb.Plant({x: x + 0.05 * y, y: -0.0005 * x - 0.0335 * x**3 + y + 0.05 * u}, [u], domain=BOX, dt=0.05)
    (found,) = wb.optimise_trajectories(wb.Problem(plant, x**2 + y**2 + u**2), [1, -1], {u: -x / 2 - 2.5 * y})
    assert found.cost == pytest.approx(36.706785, rel=1e-6)
    steps = round(10 / plant.dt)
    (a, b), push = found.states[:steps].T, found.inputs[:steps, 0]
    assert b[1:] == pytest.approx((-0.0005 * a - 0.0335 * a**3 + b + 0.05 * push)[:-1], abs=1e-12)
    assert np.sum(a**2 + b**2 + push**2) == pytest.approx(found.cost, rel=1e-5)


def test_a_failing_policy_still_gets_a_reference_and_a_hopeless_start_gets_none(capfd):
    free = wb.Problem(wb.Plant({x: x + u}, [u], domain={x: (-1, 1)}), x**2 + u**2)
    (found,) = wb.optimise_trajectories(free, [1], {u: 3 * x})
    assert found.policy_cost == np.inf
    assert found.cost == pytest.approx(1 + np.sqrt(2), rel=1e-4)
    weak = wb.Problem(wb.Plant({x: x + u}, [u], domain={x: (-1, 1)}, input_limits={u: (-0.5, 0.5)}), x**2 + u**2)
    (lost,) = wb.optimise_trajectories(weak, [1])
    assert (lost.cost, lost.converged) == (np.inf, False)
    assert capfd.readouterr() == ("", "")
