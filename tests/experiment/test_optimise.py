import signal
import threading

import numpy as np
import pytest
import sympy as sp
from examples import model

import workbench as wb
from workbench.experiment.optimal.planner import Planner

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


def test_keeps_inside_the_domain_when_asked():
    plant = wb.Plant({x: y, y: u}, [u], domain={x: (-6, 6), y: (-1, 1)})
    problem = wb.Problem(plant, x**2 + y**2 + u**2)
    (free,) = wb.optimise_trajectories(problem, [5, 0])
    (confined,) = wb.optimise_trajectories(problem, [5, 0], inside_domain=True)
    assert free.cost == pytest.approx(25 * np.sqrt(3), rel=1e-4)
    assert confined.cost == pytest.approx(53.2355, rel=2e-4)
    assert abs(confined.states[:, 1]).max() == pytest.approx(1, abs=1e-3)
    assert confined.policy_cost == np.inf


def test_random_guesses_find_a_swing_up_that_no_fixed_gain_can_replay():
    (found,) = wb.optimise_trajectories(model("cart_pole_swing_up").problem, [0, 0, np.pi, 0])
    assert found.converged
    assert found.cost == pytest.approx(18.235, rel=5e-4)
    assert found.policy_cost == np.inf


def test_a_guess_that_coasts_escapes_the_local_optimum_of_lorenz():
    z = sp.Symbol("z")
    rates = {x: 10 * (y - x) + u, y: x * (28 - z) - y, z: x * y - 8 * z / 3}
    plant = wb.Plant(rates, [u], domain={x: (-30, 30), y: (-30, 30), z: (-50, 50)})
    found = Planner(wb.Problem(plant, x**2 + y**2 + z**2 + u**2)).search(plant.unit.points(np.full(3, 10.0)), None)
    assert found.best.cost < 885  # of coasting for 0.3228 s and then LQR; the series solution tends to 6908


def test_ctrl_c_is_not_swallowed():
    problem = wb.random_problem(3, 2, seed=1, degree=4)
    planner = Planner(problem)
    start = np.array([0.8, -0.5, 0.6])
    guess = planner.path(planner.search(start, None).best)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        [planner.improve(start, guess) for _ in range(500)]
