"""Each integrator, set up for one closed loop. `setup(loop, tolerance, variant)` gives `run(starts, times)`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp
from _loops import Loop
from scipy.integrate import solve_ivp

import workbench as wb

Runner = Callable[[np.ndarray, np.ndarray], np.ndarray]


def workbench(loop: Loop, _tolerance: float, _variant: int) -> Runner:
    """The public call, with its default tolerance."""
    plant, policy, probing = loop.plant, loop.policy, loop.probing
    return lambda starts, times: (
        wb.simulate(plant, policy, initial_states=starts, times=times, exploration=probing).states
    )


def heyoka(loop: Loop, tolerance: float, vectors: int) -> Runner:
    """Batch mode with fast maths, `vectors` SIMD vectors wide."""
    import heyoka as hy

    width = vectors * hy.recommended_simd_size()
    system = [(hy.expression(x.name), hy.from_sympy(rate, {wb.t: hy.time})) for x, rate in zip(loop.x, loop.closed)]
    stepper = hy.taylor_adaptive_batch(system, np.zeros((len(system), width)), tol=tolerance, fast_math=True)

    def run(starts: np.ndarray, times: np.ndarray) -> np.ndarray:
        grid = np.repeat(times, width).reshape(-1, width)
        blocks = np.resize(starts, (-(-len(starts) // width), width, len(system)))
        states = np.empty((len(blocks), width, len(times), len(system)))
        for block, result in zip(blocks, states):
            stepper.set_time(0.0)
            stepper.state[:] = block.T
            result[:] = stepper.propagate_grid(grid)[1].transpose(2, 0, 1)
        return states.reshape(-1, len(times), len(system))[: len(starts)]

    return run


def scipy_stacked(loop: Loop, tolerance: float, _variant: int = 0) -> Runner:
    """DOP853 on all starts as one system."""
    rates, n = sp.lambdify([wb.t, loop.x], loop.closed, "numpy", cse=True), len(loop.x)

    def stacked(time: float, flat: np.ndarray) -> np.ndarray:
        return np.concatenate(rates(time, flat.reshape(n, -1)))

    def run(starts: np.ndarray, times: np.ndarray) -> np.ndarray:
        found = solve_ivp(stacked, times[[0, -1]], starts.T.ravel(), "DOP853", times, rtol=tolerance, atol=tolerance)
        return found.y.reshape(n, len(starts), -1).transpose(1, 2, 0)

    return run


def _each(one: Runner) -> Runner:
    return lambda starts, times: np.array([one(start, times).T for start in starts])


def scipy_looped(loop: Loop, tolerance: float, _variant: int) -> Runner:
    """DOP853, a call for each start."""
    rates, limits = sp.lambdify([wb.t, loop.x], loop.closed, "math", cse=True), {"rtol": tolerance, "atol": tolerance}
    return _each(lambda start, times: solve_ivp(rates, times[[0, -1]], start, "DOP853", times, **limits).y)


def cvodes(loop: Loop, tolerance: float, _variant: int) -> Runner:
    """CasADi's CVODES with the Adams method, which suits loops that are not stiff."""
    import casadi as ca

    time, x = ca.SX.sym("t"), ca.SX.sym("x", len(loop.x))
    functions = {name: getattr(ca, name) for name in ("sin", "cos", "tan", "tanh")}
    rates = ca.vertcat(*sp.lambdify([wb.t, loop.x], loop.closed, [functions], cse=True)(time, x.elements()))
    options = {"reltol": tolerance, "abstol": tolerance, "linear_multistep_method": "adams"}
    options |= {"nonlinear_solver_iteration": "functional", "max_num_steps": 10**6}

    def run(starts: np.ndarray, times: np.ndarray) -> np.ndarray:
        solver = ca.integrator("flow", "cvodes", {"t": time, "x": x, "ode": rates}, times[0], times, options)
        return _each(lambda start, _: solver(x0=start)["xf"].full())(starts, times)

    return run


def python_control(loop: Loop, tolerance: float, _variant: int) -> Runner:
    """`input_output_response` with DOP853."""
    import control

    rates = sp.lambdify([wb.t, loop.x], loop.closed, "math", cse=True)
    system = control.nlsys(lambda time, x, _u, _parameters: rates(time, x), states=len(loop.x), inputs=0)
    options = {"solve_ivp_method": "DOP853", "solve_ivp_kwargs": {"rtol": tolerance, "atol": tolerance}}
    return _each(lambda start, times: control.input_output_response(system, times, 0, start, **options).states)


@dataclass(frozen=True)
class Peer:
    """`timed` starts are run, and the time is scaled to the whole batch. The fastest of the `variants` counts."""

    setup: Callable[[Loop, float, int], Runner]
    module: str
    timed: int
    variants: tuple[int, ...] = (0,)


PEERS = {
    "workbench": Peer(workbench, "workbench", 1000),
    "heyoka": Peer(heyoka, "heyoka", 1000, (1, 2, 4)),
    "scipy, stacked": Peer(scipy_stacked, "scipy", 1000),
    "scipy, looped": Peer(scipy_looped, "scipy", 4),
    "CVODES": Peer(cvodes, "casadi", 16),
    "python-control": Peer(python_control, "control", 4),
}
