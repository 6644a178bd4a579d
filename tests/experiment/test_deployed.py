"""The deployed loop, compiled and interpreted, against its difference equation."""

from dataclasses import replace

import casadi as ca
import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import workbench as wb
from workbench.codegen.short_step import short_step
from workbench.experiment import deployed_period
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions
from workbench.model import ClosedLoop
from workbench.model.hardware import check_hardware

x, u = sp.symbols("x u", real=True)
INTEGRATOR = wb.Plant({x: u - 1}, [u], domain={x: (-1, 1)}, equilibrium={u: 1})
PERIOD = 0.1
STARTS = np.linspace(-0.5, 0.5, 11)[:, None]


@pytest.fixture(params=[0, np.inf], ids=["compiled", "interpreted"], autouse=True)
def _either_way(request, monkeypatch):
    monkeypatch.setattr(deployed_period, "_WORTH_COMPILING", request.param)


def loop_with(delay):
    hardware = check_hardware(wb.Hardware(PERIOD, delay, {x: 0.01}), INTEGRATOR)
    return replace(ClosedLoop.declared(INTEGRATOR, {u: 1 - x}), hardware=hardware)


@pytest.mark.parametrize(("whole", "part"), [(0, 0), (0, 0.25), (3, 0), (3, 0.25)])
def test_delays_waves_and_pushes(whole, part):
    def pushes(periods):
        return np.sin(periods[:, None, None] * STARTS) / 10

    loop = loop_with(round((whole + part) * PERIOD, 9))
    conditions = replace(Conditions.extreme(loop, len(STARTS), 3), pushes=pushes)
    periods = np.arange(30)
    states = [STARTS]
    sent = [0] * (whole + 1)
    for error, push in zip(conditions.sensor_errors(periods), pushes(periods)):
        sent.append(push - states[-1] - error)
        states.append(states[-1] + PERIOD * (part * sent[-whole - 2] + (1 - part) * sent[-whole - 1]))
    runs = run_deployed(loop, STARTS, 3, conditions, kept=np.array([0, 7, 8]))
    assert runs.times[::2] == pytest.approx([0, 0.7, 0.8, 3])
    assert runs.states[:, ::2] == pytest.approx(np.stack(states, axis=1)[:, [0, 7, 8, 30]], abs=1e-12)
    assert runs.inputs[:, 3] == pytest.approx(1 + sent[8])


@pytest.mark.parametrize("starts", [[[0.0], [1.5]], [[1.5]]], ids=["one of two", "all"])
def test_a_run_ends_where_it_escapes(starts):
    """Outside the domain the firmware gives up, and the push then moves x at a rate of 0.4."""
    conditions = Conditions(pushes=lambda periods: np.full((len(periods), len(starts), 1), 0.4))
    runs = run_deployed(loop_with(0), starts, 3, conditions, escape=1.99)
    assert runs.escaped.tolist() == [start > 1 for (start,) in starts]
    assert runs.stop_times[-1] == pytest.approx(1.2)
    assert runs.states[-1, :25, 0] == pytest.approx(1.5 + 0.4 * runs.times[:25])
    assert np.isnan(runs.states[-1, 25:]).all() and np.isnan(runs.inputs[-1, 25:]).all()
    assert (runs.statuses[-1] == 2).all()


v = sp.Symbol("v", real=True)


@pytest.mark.parametrize(
    "force",
    [
        sp.sin(x) * sp.cos(v) / (20 + x * v) - sp.tan(x / 2),
        -x - 4000 * x**5,  # far faster away from rest than its linearisation says
        -x - sp.tanh(300 * (v - 0.1)) / 5 - sp.tanh(30) / 5,  # a series from either flat side sees no step
        -x - (v - 0.1) * sp.sqrt((v - 0.1) ** 2 + 1e-12) - 0.1 * sp.sqrt(0.01 + 1e-12),  # all but a kink
    ],
    ids=["smooth", "stiffening", "steep", "root"],
)
def test_short_periods_agree_with_scipy(force):
    plant = wb.Plant({x: v, v: force + u}, [u], domain={x: (-1, 1), v: (-9, 9)})
    hardware = check_hardware(wb.Hardware(0.05, 0, {x: 0, v: 0}), plant)
    loop = replace(ClosedLoop.declared(plant, {u: -x - v}), hardware=hardware)
    rate = sp.lambdify([x, v], force)
    path = [np.array([-0.5, 0.0])]
    for _ in range(20):
        held = -path[-1].sum()
        step = solve_ivp(lambda _, s, held=held: [s[1], rate(*s) + held], (0, 0.05), path[-1], rtol=1e-11, atol=1e-13)
        path.append(step.y[:, -1])
    runs = run_deployed(loop, np.array(path[:1]), 1, points=1)
    assert runs.states[0] == pytest.approx(np.array(path), abs=2e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_short_series_has_its_order(seed):
    """Halving the step divides the error of a series of order 7 by 2^8."""
    force = sp.sin(2 * x) * v / (3 + x) + x**2 * sp.cos(v)
    plant = wb.Plant({x: v, v: force - x + u}, [u], domain={x: (-1, 1), v: (-1, 1)})
    motion, constants = deployed_period.held_motion(plant, ())
    h = ca.SX.sym("h")
    trial = short_step(motion, h)
    step = ca.Function("step", [motion.x, motion.held, motion.shared, h], [trial.state, ca.sqrt(trial.error)])
    start = np.random.default_rng(seed).uniform(-1, 1, 2)
    rates = sp.lambdify([x, v], [v, force - x + 0.3])
    errors = []
    for length in (0.1, 0.05):
        exact = solve_ivp(lambda _, s: rates(*s), (0, length), start, "DOP853", rtol=3e-14, atol=1e-16).y[:, -1]
        state, estimate = step(start, 0.3, constants, length)
        errors.append(np.linalg.norm(state.full()[:, 0] - exact))
        assert errors[-1] < float(estimate)
    assert errors[0] / errors[1] == pytest.approx(2**8, rel=0.3)
