"""The schemes' orders, the Taylor recurrences, and how the integrator moves a run between them."""

import os
import signal
import threading

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from workbench.codegen import Integrator, Status, schemes, threads
from workbench.codegen.schemes import System
from workbench.codegen.series import _DERIVATIVES, Series
from workbench.codegen.stepper import BUDGET, Batch
from workbench.codegen.taylor import Taylor

NONE = np.zeros(0)


def system(rate, size=1, checked=None, held=0):
    t, x, push = ca.SX.sym("t"), ca.SX.sym("x", size), ca.SX.sym("held", held)
    return System(t, x, push, ca.SX(0, 1), ca.vertcat(*rate(t, *x.elements(), *push.elements())), checked or size)


def run(integrator, starts, times, held=0.0, **options):
    options = {"tolerance": 1e-10, "escape": 1e6} | options
    return integrator.run(np.array(starts, float), np.array(times, float), NONE, held, **options)


def used(integrator):
    """The steppers that were built, besides the series."""
    return {name for name in ("_explicit", "_implicit") if name in vars(integrator)}


def reference(model, start, times):
    rate = ca.Function("rate", [model.t, model.x], [model.rate])
    options = {"rtol": 1e-13, "atol": 1e-14}
    return solve_ivp(lambda t, x: rate(t, x).full()[:, 0], times[[0, -1]], start, "DOP853", times, **options).y.T


@pytest.mark.parametrize(("scheme", "order"), [(schemes.explicit, 8), (schemes.implicit, 7)])
def test_convergence_order(scheme, order):
    model, h = system(lambda t, x: [x**2 * ca.cos(t)]), ca.SX.sym("h")
    step = ca.Function("step", [model.t, model.x, h], [scheme(model, h).state])

    def error(count):
        x = 0.6
        for k in range(count):
            x = float(step(k / count, x, 1 / count))
        return abs(x - 1 / (1 / 0.6 - np.sin(1)))

    assert order - 0.5 < np.log2(error(3) / error(6)) < order + 1.5


def test_the_series_of_every_smooth_function(monkeypatch):
    monkeypatch.setattr("workbench.codegen.integrator.MAX_SUMS", 200)

    def rates(t, x, *_):
        inside = 0.4 * x + 0.3
        functions = [getattr(ca, name)(inside + (name == "acosh") * 1.5) for name in _DERIVATIVES]
        in_time = [getattr(ca, name)(0.2 * t + 0.1 + (name == "acosh") * 1.5) for name in _DERIVATIVES]
        others = [x / (2 + x**2), (2 + x) ** 0.3, (2 + x) ** x, 2**x, t * t * x]
        return [ca.cos(3 * t) - x, *(f + g for f, g in zip(functions, in_time)), *others]

    model, times = system(rates, len(_DERIVATIVES) + 6), np.linspace(0, 3, 31)
    integrator, start = Integrator(model), np.zeros(model.x.numel())
    flow = run(integrator, [start], times, tolerance=1e-12)
    np.testing.assert_allclose(flow.states[0], reference(model, start, times), atol=5e-11)
    assert isinstance(integrator._first, Taylor)
    assert not used(integrator)


@pytest.mark.parametrize("no_series", [0, 1])
@pytest.mark.parametrize("tolerance", [1e-5, 1e-8, 1e-12])
def test_the_error_follows_the_tolerance(tolerance, no_series):
    integrator = Integrator(system(lambda t, x, v: [v, -ca.tan(ca.atan2(x, 1)) if no_series else -x], 2))
    times = np.linspace(0, 10, 23)
    error = abs(run(integrator, [[1, 0]], times, tolerance=tolerance).states[0, :, 0] - np.cos(times)).max()
    assert error < 10 * tolerance
    assert used(integrator) == ({"_explicit"} if no_series else set())


@pytest.mark.parametrize("weight", [1e-9, 1.0, 1e9])
def test_running_integrals_are_accurate_at_any_size(weight):
    integrator = Integrator(system(lambda t, x, _, w: [-x, w * x**6], 2, checked=1, held=1))
    flow = run(integrator, [[1], [0]], [0, 1, 5], weight)
    np.testing.assert_allclose(flow.states[0, :, 1], weight * (1 - np.exp([0, -6, -30])) / 6, rtol=1e-9)
    assert not flow.states[1].any()
    assert not used(integrator)


@pytest.mark.parametrize("gap", [1e-3, 1e-9])
@pytest.mark.parametrize("tolerance", [1e-7, 1e-10])
def test_a_running_integral_that_starts_next_to_a_singularity(gap, tolerance):
    integrator = Integrator(system(lambda t, x, _, gap: [1, (x + gap) * ca.log(x + gap)], 2, checked=1, held=1))
    total = run(integrator, [[0]], [0, 1], gap, tolerance=tolerance).final[0, 1]
    ends = np.array([gap, 1 + gap])
    assert total == pytest.approx(np.diff(ends**2 * (np.log(ends) / 2 - 1 / 4))[0], rel=10 * tolerance)


@pytest.mark.parametrize(
    ("rate", "final"),
    [
        (lambda t, x: [ca.exp(-(((t - 7) / 0.01) ** 2))], 0.01 * np.sqrt(np.pi)),
        (lambda t, x: [ca.tanh(1000 * (t - 7))], -4),
        (lambda t, x: [(t / 10) ** 40], 10 / 41),
        (lambda t, x: [ca.sqrt(t)], 10**1.5 / 1.5),
        (lambda t, x: [ca.sqrt((t - 4) ** 2 + x**2 * 1e-60)], 26),
    ],
    ids=["narrow pulse", "sharp turn", "flat start", "no series at the start", "hidden kink"],
)
def test_what_a_series_cannot_see_from_afar(rate, final):
    assert run(Integrator(system(rate)), [[0]], [0, 10]).final[0, 0] == pytest.approx(final, abs=1e-7)


@pytest.mark.parametrize("no_series", [0, 1])
def test_held_inputs_differ_by_start_and_time(no_series):
    integrator = Integrator(system(lambda t, x, push: [(ca.tan(ca.atan2(push, 1)) if no_series else push) - x], held=1))
    times, held = np.linspace(0, 2, 9), np.random.default_rng(0).normal(size=(11, 9, 1))
    held[:, 3:6] = held[:, 3:4]
    expected = np.ones((11, 9, 1))
    for k in range(1, 9):
        expected[:, k] = held[:, k] + (expected[:, k - 1] - held[:, k]) * np.exp(-0.25)
    np.testing.assert_allclose(run(integrator, np.ones((11, 1)), times, held).states, expected, atol=1e-10)


def test_only_the_stiff_runs_move_to_the_implicit_scheme():
    integrator = Integrator(system(lambda t, x, k: [-k * (x - ca.cos(t)) - ca.sin(t)], held=1))
    times = np.linspace(0, 10, 6)
    alone = run(integrator, [[1]], times, 1.0)
    assert not used(integrator)
    mixed = run(integrator, [[1], [1], [1]], times, np.array([1, 1e6, 1e9]).reshape(3, 1, 1))
    np.testing.assert_allclose(mixed.states[..., 0], np.tile(np.cos(times), (3, 1)), atol=1e-8)
    np.testing.assert_array_equal(mixed.states[0], alone.states[0])
    assert "_implicit" in used(integrator)


def test_a_long_run_gets_more_steps():
    flow = run(Integrator(system(lambda t, x, v: [v, -x], 2)), [[1, 0]], [0, 3e5], tolerance=1e-13)
    assert flow.final[0, 0] == pytest.approx(np.cos(3e5), abs=1e-7)


def test_each_way_for_a_run_to_end():
    integrator = Integrator(system(lambda t, x: [x * (x - 1) * ca.sqrt(x + 2)]))
    flow = run(integrator, [[1], [0.5], [2], [-3]], np.linspace(0, 20, 5), rest=1e-3)
    assert flow.status.tolist() == [Status.OK, Status.SETTLED, Status.ESCAPED, Status.NAN]
    assert np.isfinite(flow.states[..., 0]).sum(1).tolist() == [5, 1 + (flow.stop[1] >= 5), 1, 1]
    assert 0 < flow.final[1, 0] < 1e-3


def test_an_escape_is_seen_when_the_series_is_exact():
    flow = run(Integrator(system(lambda t, x, v: [v, -1e-3], 2)), [[0, 1]], [0, 2000], escape=100)
    assert flow.status[0] == Status.ESCAPED


@pytest.mark.parametrize("kink", [lambda x: x, lambda x: ca.fmin(x, 0.5), lambda x: ca.fmin(ca.atan2(x, 1), 0.5)])
def test_results_depend_on_neither_threads_nor_neighbours(kink, monkeypatch):
    integrator = Integrator(system(lambda t, x, v: [v, ca.sin(t) - kink(x) - x**3], 2))
    starts, times = np.random.default_rng(1).normal(size=(1003, 2)), np.linspace(0, 30, 50)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "cores", lambda count=count: count)
        results.append(run(integrator, starts, times).states)
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(run(integrator, starts[[700, 5]], times).states, results[0][[700, 5]])


def test_the_thread_limit_is_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.cores() == 1


def test_ctrl_c_stops_work_that_would_take_hours():
    integrator = Integrator(system(lambda t, x: [ca.sin(x + t)]), dt=1.0)
    assert integrator.compiled
    timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            run(integrator, np.zeros((20, 1)), [0, 1e12])
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("tolerance", [1e-7, 1e-8, 1e-12])
def test_waves_with_fixed_and_held_frequencies(tolerance):
    """The tolerances give odd and even orders, and each run has its own frequency."""
    model = system(lambda t, x, y, w: [ca.cos(w * t + 1), ca.exp(-w * t) + ca.sinh(t / 2) + ca.cos(3 * t)], 2, held=1)
    w, times = np.arange(1.0, 10)[:, None], np.linspace(0, 3, 7)
    integrator = Integrator(model)
    flow = run(integrator, np.zeros((9, 2)), times, w[:, None], tolerance=tolerance)
    exact = [(np.sin(w * times + 1) - np.sin(1)) / w, -np.expm1(-w * times) / w + 2 * np.cosh(times / 2) - 2]
    exact[1] += np.sin(3 * times) / 3
    assert flow.states == pytest.approx(np.stack(exact, axis=2), abs=10 * tolerance)
    assert not used(integrator)


def test_quotients_need_no_inverse():
    model = system(lambda t, x, y: [-y * (1 / (2 + x**2)), x * (1 / (2 + x**2))], 2)
    assert len(Series(model).sums) == 3
    flow = run(Integrator(model), [[1, 0.5]], np.arange(5))
    assert flow.states[0] == pytest.approx(reference(model, [1, 0.5], np.arange(5)), abs=1e-9)


def test_an_integral_is_as_accurate_as_the_tolerance():
    model = system(lambda t, x, total: [-x, x**2 / (1 + x**2)], 2, checked=1)
    assert run(Integrator(model), [[3]], [0, 20]).final[0, 1] == pytest.approx(np.log(10) / 2, rel=2e-10)


def test_a_sliding_mode_is_given_up_early(monkeypatch):
    """The series hands it over at once, and it gets no more steps once they take it no further."""
    steps, advance = [], Batch.run

    def counted(batch, *arguments):
        budget = batch.carry[0, BUDGET]
        records = advance(batch, *arguments)
        steps.append(budget - batch.carry[0, BUDGET])
        return records

    monkeypatch.setattr(Batch, "run", counted)
    flow = run(Integrator(system(lambda t, x: [0.3 - ca.sign(x)])), [[1]], [0, 5], max_steps=250_000)
    assert (flow.status[0], flow.stop[0]) == (Status.STALLED, pytest.approx(1 / 0.7))
    assert steps[0] < 100 and sum(steps) < 10_000
