import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import casadi as ca
import numpy as np
import pytest

from workbench.interrupt import interruptible
from workbench.numerics.convex import solve_convex


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ipopt_cannot_swallow_it():
    class Pressing(ca.Callback):
        def eval(self, arguments):
            signal.raise_signal(signal.SIGINT)

    pressing, x = Pressing(), ca.MX.sym("x")
    pressing.construct("pressing", {"enable_fd": True})
    solver = ca.nlpsol("solver", "ipopt", {"x": x, "f": pressing(x)}, {"ipopt.hessian_approximation": "limited-memory"})
    with pytest.raises(KeyboardInterrupt), interruptible():
        solver(x0=1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_disguised_one_comes_out_of_nested_guards():
    with pytest.raises(KeyboardInterrupt), interruptible(), suppress(KeyboardInterrupt), interruptible():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError from None


def test_a_programs_own_handler_decides():
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append("pressed"))
    with interruptible():
        signal.raise_signal(signal.SIGINT)
    assert heard == ["pressed"]


def test_it_can_be_used_in_any_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(interruptible()(lambda: 42)).result() == 42


def test_scs_cannot_swallow_it(monkeypatch):
    import cvxpy as cp
    import scs

    weights = np.random.default_rng(0).normal(size=(30, 30))
    gram = cp.Variable((30, 30), PSD=True)
    problem = cp.Problem(cp.Maximize(cp.trace(weights @ gram)), [cp.diag(gram) == 1])
    solve = scs.SCS.solve

    def pressed_meanwhile(*arguments, **options):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        return solve(*arguments, **options)

    monkeypatch.setattr(scs.SCS, "solve", pressed_meanwhile)
    with pytest.raises(KeyboardInterrupt):
        solve_convex(problem, "SCS", eps=0, max_iters=10**6)


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_an_undisturbed_solve_gives_the_answer(solver):
    import cvxpy as cp

    least = cp.Variable()
    problem = cp.Problem(cp.Maximize(least), [np.array([[2.0, 1], [1, 2]]) >> least * np.eye(2)])
    assert solve_convex(problem, solver)
    assert least.value == pytest.approx(1, abs=1e-3) and problem.solver_stats.num_iters > 0
