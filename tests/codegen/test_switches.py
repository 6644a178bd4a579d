"""No pulse is stepped over, however short it is beside the steps."""

import casadi as ca
import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x

import workbench as wb
from workbench.codegen import Integrator, schemes
from workbench.codegen.scan import Scan

WIDTH = 1e-5
# Each has an area of 1, next to s = c.
PULSES = [
    lambda s, c: ca.logic_and(s > c, s <= c + WIDTH) / WIDTH,
    lambda s, c: (ca.fabs(s - c) < WIDTH / 2) / WIDTH,
    lambda s, c: ((s - c) ** 2 < WIDTH**2 / 4) / WIDTH,
    lambda s, c: ca.fmax(0, 1 - ca.fabs(s - c) / WIDTH) / WIDTH,
    lambda s, c: (ca.sign(s - c) - ca.sign(s - c - WIDTH)) / WIDTH / 2,
    lambda s, c: ca.if_else(s > c, ca.exp((c - s) / WIDTH), 0) / WIDTH,
]


@pytest.fixture(params=["default", "explicit", "implicit"])
def integrator(request):
    def build(system):
        result = Integrator(system)
        if request.param != "default":
            result._first = Scan(system, getattr(schemes, request.param), None)
        return result

    return build


def test_pulses_in_time_and_in_the_state(integrator):
    """One state counts time, so that the second half of the pulses lie in the dynamics."""
    t, states, centre = ca.SX.sym("t"), ca.SX.sym("x", 2), ca.SX.sym("centre")
    pulses = [pulse(s, centre + k + half) for k, pulse in enumerate(PULSES) for s, half in ((t, 0), (states[0], 0.5))]
    system = schemes.System(t, states, centre, ca.SX(0, 1), ca.vertcat(1, sum(pulses)), 2)
    centres = np.append(np.random.default_rng(0).uniform(0, 14, 14), [1, 10]).reshape(-1, 1, 1)
    options = {"tolerance": 1e-10, "escape": 1e6}
    flow = integrator(system).run(np.zeros((16, 2)), np.array([0, 10, 20]), np.zeros(0), centres, **options)
    assert not flow.status.any()
    np.testing.assert_allclose(flow.final[:, 1], len(pulses), atol=1e-3)


def test_every_pulse_of_a_train(integrator):
    t, state, speed = ca.SX.sym("t"), ca.SX.sym("x"), ca.SX.sym("speed")
    system = schemes.System(t, state, speed, ca.SX(0, 1), ca.cos(speed * t) < -np.cos(1e-3), 1)
    speeds = 2 * np.pi * np.arange(1, 9).reshape(-1, 1, 1)
    flow = integrator(system).run(
        np.zeros((8, 1)), np.arange(0, 41, 10), np.zeros(0), speeds, tolerance=1e-10, escape=9
    )
    np.testing.assert_allclose(flow.final[:, 0], 40 * 1e-3 / np.pi, rtol=1e-5)


def test_a_state_that_rests_on_a_surface_does_not_hold_the_steps_back(integrator):
    t, states = ca.SX.sym("t"), ca.SX.sym("x", 2)
    rates = ca.vertcat(-states[0] / 50, -20 * states[1] - ca.sign(states[1]) * states[1] ** 2)
    system = schemes.System(t, states, ca.SX(0, 1), ca.SX(0, 1), rates, 2)
    options = {"tolerance": 1e-10, "escape": 9, "max_steps": 1000}
    flow = integrator(system).run(np.ones((1, 2)), np.array([0, 100]), np.zeros(0), 0.0, **options)
    np.testing.assert_allclose(flow.final[0], [np.exp(-2), 0], atol=1e-9)


def test_the_series_follows_a_loop_in_and_out_of_its_limits():
    """Under a force of constant size toward rest, each quarter of a swing from x lasts sqrt(2 x)."""
    t, states = ca.SX.sym("t"), ca.SX.sym("x", 2)
    rates = ca.vertcat(states[1], ca.fmax(-1, ca.fmin(1, -2 * ca.sign(states[0]))))
    integrator = Integrator(schemes.System(t, states, ca.SX(0, 1), ca.SX(0, 1), rates, 2))
    starts = np.array([[2, 0], [0.5, 0], [0, 1], [0, -2]])
    flow = integrator.run(starts, np.array([0, 80]), np.zeros(0), 0.0, tolerance=1e-10, escape=9)
    np.testing.assert_allclose(flow.final, starts, atol=1e-8)  # after 80 jumps
    assert "_explicit" not in vars(integrator)


def test_a_short_pulse_in_a_signal():
    pulse = sp.Piecewise((1000, (wb.t > 7) & (wb.t < 7.001)), (0, True))
    run = wb.simulate(scalar(u - x).plant, initial_states=[0], times=[0, 10], exploration={u: pulse})
    assert run.states[0, -1, 0] == pytest.approx(1000 * (np.exp(-2.999) - np.exp(-3)), rel=1e-6)
