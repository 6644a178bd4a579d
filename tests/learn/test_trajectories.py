import pathlib
import pickle

import numpy as np
import pytest
import sympy as sp
from examples import scalar
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law
from workbench.experiment.optimal.collocation import Path
from workbench.learn import learn
from workbench.learn.trajectories.demonstrations import Demonstrator
from workbench.learn.trajectories.descent import Descent
from workbench.learn.trajectories.learner import FromTrajectories
from workbench.learn.trajectories.network import Activations, Network
from workbench.learn.trajectories.rollout import Simulation
from workbench.learn.trajectories.starts import domain_starts
from workbench.learn.trajectories.training import Training, best_round
from workbench.model import ClosedLoop
from workbench.model.file import load
from workbench.symbolic.lqr import lqr

x, y, u, w, g = sp.symbols("x y u w g")
OFF_CENTRE = wb.Plant(
    {x: y + w, y: sp.sin(x - 2) + u - 1},
    [u, w],
    domain={x: (1, 5), y: (-0.3, 0.2)},
    equilibrium={x: 2, u: 1},
    input_limits={u: (0, 3)},
)


def pendulum(torque, top):
    rates = {x: y, y: 9.81 * sp.sin(x) - y / 10 + u}
    plant = wb.Plant(rates, [u], domain={x: (-1, top), y: (-8, 8)}, input_limits={u: (-torque, torque)})
    return wb.Problem(plant, x**2 + y**2 / 10 + u**2 / 10)


def simulated(problem, policy, start, seconds=20, parameters=None):
    """The cost and the states of a run by scipy, from the exact expressions."""
    plant = problem.plant
    rates = [e.xreplace(dict(zip(plant.u, policy))) for e in (*plant.rates, problem.cost)]
    rates = sp.lambdify([plant.x], [e.xreplace(parameters or plant.parameters) for e in rates], "math", cse=True)
    run = solve_ivp(lambda _, state: rates(state[:-1]), (0, seconds), [*start, 0], "LSODA", rtol=1e-8, atol=1e-10).y
    assert abs(run[:-1, -1]).max() < 1e-3
    return run[-1, -1], run[:-1]


def random_network(plant, gain, rng, size):
    network = Network.regulator(plant, gain, rng.uniform(0.5, 2, len(plant.u))).widened(3, rng)
    return network.with_weights(network.weights + size * rng.normal(size=network.weights.shape))


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_any_network_rests_at_rest_with_the_given_gain_and_is_its_expression(seed):
    rng = np.random.default_rng(seed)
    gain = rng.normal(size=(2, 2))
    network = random_network(OFF_CENTRE, gain, rng, 1)
    policy = pickle.loads(pickle.dumps(network.policy()))
    loop = ClosedLoop(OFF_CENTRE, policy.express())
    assert [OFF_CENTRE.at_rest(law) for law in loop.policy] == [1, 0]
    assert loop.gain == pytest.approx(gain, abs=1e-9)
    points = rng.uniform(-1, 1, (50, 2))
    assert policy_law(OFF_CENTRE, loop.policy)(points) == pytest.approx(policy(points), abs=1e-9)
    activations = Activations(network, points[None])
    free = (activations.inputs[0, :, 0] > -1) & (activations.inputs[0, :, 0] < 2)
    assert activations.inputs[0, free] == pytest.approx(policy(points[free]))
    assert activations.state_slopes()[0, free].reshape(-1, 4) == pytest.approx(policy.law.jacobian()(points[free]))


@pytest.mark.parametrize("dt", [None, 0.01, 0.3])
def test_the_costate_gives_the_closed_loop_gradient(dt):
    rates = {x: y, y: sp.sin(x) + u + u**3 / 10}
    rates = {state: state + dt * rate for state, rate in rates.items()} if dt else rates
    problem = wb.Problem(wb.Plant(rates, [u], domain={x: (-1, 1), y: (-1, 1)}, dt=dt), x**2 + y**2 + x * u / 2 + u**2)
    rng = np.random.default_rng(0)
    network = random_network(problem.plant, lqr(problem).k, rng, 0.15)
    simulation = Simulation(problem, Rig(problem), 0.3, 1, 4)
    descent = Descent(simulation, domain_starts(simulation, network.law(), 16, False, rng), 0, rng)
    normal, half_gradient = descent.model(network)[1]()
    step = 1e-3 * half_gradient / np.linalg.norm(half_gradient)
    above, below = (descent.model(network.with_weights(network.weights.ravel() + move))[0] for move in (step, -step))
    assert above - below == pytest.approx(4 * half_gradient @ step, rel=0.03)
    assert np.linalg.eigvalsh(normal)[0] > -1e-12


def test_finds_the_known_optimum_of_a_plant_that_is_not_affine():
    problem = scalar(u + u**3, x**2 + x**4 / 2 + u**2 + 3 * u**4 / 2)  # V = x**2
    learning = learn(problem, FromTrajectories())
    assert simulated(problem, learning.policy.express(), [1])[0] == pytest.approx(1, rel=3e-3)
    assert learning.comparison.no_worse


def test_swings_a_pendulum_up_and_keeps_the_starts_of_lqr():
    problem = pendulum(5, 5.5)
    learning = learn(problem, FromTrajectories(), requirements=wb.Requirements(starts={x: (3.1, 3.2), y: (-0.1, 0.1)}))
    assert simulated(problem, learning.policy.express(), [np.pi, 0])[0] == pytest.approx(24.0087, rel=5e-3)
    assert learning.comparison.losses == 0


def training(problem, low, high, seed=0):
    box = tuple(problem.plant.unit.points(np.array([low, high], float)))
    start = policy_law(problem.plant, lqr(problem).policy)
    return Training(problem, Rig(problem), start, box, np.random.default_rng(seed))


@np.errstate(all="ignore")
def test_a_fit_that_loses_runs_is_repeated_from_scratch(monkeypatch):
    monkeypatch.setattr("workbench.learn.trajectories.training.imitate", lambda network, *_: network)  # a stuck fit
    trainer = training(scalar(x + u), [0.8], [0.9])
    plant = trainer.simulation.problem.plant
    wild = Network(plant, lqr(trainer.simulation.problem).k, np.ones(1), np.array([[-1e4, 1e3, 1e3, -1e3]]))
    fits = list(trainer._fits(wild, 1, is_too_smooth=False))
    costs = [trainer.simulation.run(fit.law(), np.array([[0.9]])).costs[0] for fit in (fits[0], fits[-1])]
    assert costs == pytest.approx([np.inf, (1 + 2**0.5) * 0.81], rel=0.01)


@np.errstate(all="ignore")
def test_the_edge_penalty_grows_until_dear_inputs_keep_clear_of_the_edge():
    plant = wb.Plant({x: y, y: u}, [u], domain={x: (-1, 1), y: (-1, 1)}, input_limits={u: (-1, 1)})
    first, second = training(wb.Problem(plant, x**2 + y**2 + 100 * u**2), [0, 0.8], [0.5, 0.9]).rounds([6, 9])
    assert first.grazes and not second.missed


def test_training_starts_reach_the_corners_of_many_states():
    states = sp.symbols("x:8")
    plant = wb.Plant({each: u - each for each in states}, [u], domain=dict.fromkeys(states, (-1, 1)))
    problem = wb.Problem(plant, sum(each**2 for each in states) + u**2)
    simulation = Simulation(problem, Rig(problem), 0.3, 1, 4)
    starts = domain_starts(simulation, policy_law(plant, lqr(problem).policy), 200, False, np.random.default_rng(0))
    assert np.mean((starts.points**2).mean(1) > 0.9) > 0.05  # of uniform ones, one in a billion would


@np.errstate(all="ignore")
def test_sharp_gates_follow_the_switches_of_a_weak_actuator():
    rounds = training(pendulum(3, 6.5), [3.1, -0.1], [3.2, 0.1], seed=1).rounds([6, 9])
    assert rounds[0].excess > 0.2
    assert best_round(rounds).excess < 0.05


def test_keeps_inside_the_domain_at_the_ends_of_a_range():
    domain = {x: (-6, 6), y: (-1, 1)}
    plant = wb.Plant({x: y, y: u - g * y}, [u], domain=domain, parameters={g: 0.5}, parameter_ranges={g: (0, 1)})
    problem = wb.Problem(plant, x**2 + y**2 + u**2)
    policy = learn(problem, FromTrajectories(), requirements=wb.Requirements(starts={x: (4, 5)})).policy.express()
    (drag,) = plant.parameters
    assert 0.95 < abs(simulated(problem, policy, [5, 0], 30, {drag: 0})[1][1]).max() < 1


def test_a_neighbour_in_another_local_optimum_is_not_imitated():
    demonstrator = Demonstrator(scalar(u), confined=False)
    times = np.linspace(0, 10, 100)
    states = np.exp(-times)[:, None]
    assert len(demonstrator.alike(np.array([0.98]), Path(1, times, states, -states))) == 1
    jump = np.where(states > 0.9, states, 0)  # the same start, but no point of it is near the middle of the way
    assert demonstrator.alike(np.array([0.98]), Path(1, times, jump, -jump)) == []


def test_an_impulse_at_a_state_limit_is_not_imitated():
    plant = wb.Plant({x: y, y: w, w: u}, [u], domain={x: (-6, 6), y: (-1, 1), w: (-1, 1)})
    demonstrator = Demonstrator(wb.Problem(plant, x**2 + y**2 + w**2 / 10 + u**2 / 10), confined=True)
    anchors = demonstrator.required_anchors((plant.unit.points(np.array([5.0, 0, 0])),) * 2)
    heading_out = plant.unit.points(np.array([[5, -0.968, -0.7]]))
    tube = demonstrator.tube(anchors, heading_out, np.random.default_rng(0))
    assert len(tube) > 20
    assert max(abs(path.inputs).max() for path in tube) <= 2 * abs(anchors[0].inputs).max()


def test_refuses_a_width_past_the_limit():
    with pytest.raises(wb.InputError, match="units"):
        FromTrajectories(units=65)


def test_the_hand_over_leaves_room_for_a_quadrotors_wide_recoveries(monkeypatch):
    """Around the judged runs alone it loses ten starts, and the network is then trusted on 1% of the domain."""
    monkeypatch.setattr("workbench.learn.handover._LEVELS", 0)
    problem = load(pathlib.Path(__file__).parents[2] / "benchmarks" / "_quadrotor.py").problem
    assert learn(problem, wb.FromTrajectories()).comparison.lost <= 3
