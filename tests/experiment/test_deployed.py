"""The deployed loop, compiled and interpreted, against its difference equation."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp

import workbench as wb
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
