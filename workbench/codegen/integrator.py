"""Integrate a batch of starts, each with its own error-controlled steps, and say how each run ended."""

from dataclasses import dataclass
from enum import IntEnum

import casadi as ca
import numpy as np

from workbench.codegen import schemes
from workbench.codegen.kernel import SHARED, Kernel, Scan
from workbench.codegen.schemes import Scheme, System

MAX_STEPS = 5_000_000  # for one start, beyond one for each output time
_FIRST_BUDGET = 20_000
_SLICE = 2048  # lanes in one call, so that an interrupt is soon heard

# What follows the states in the carry.
_TIME, _STEP, _STATUS, _BUDGET, _TOLERANCE, _ESCAPE, _REST, _FLOOR = range(-8, 0)


class Status(IntEnum):
    """How a run ended."""

    OK = 0
    SETTLED = 1  # came within the resting radius
    ESCAPED = 2
    NAN = 3
    STALLED = 4  # the steps became too short to finish


@dataclass(frozen=True)
class Flow:
    """`states` (starts, times, size) are NaN after a run's `stop` time, and `final` is its last good state."""

    states: np.ndarray
    final: np.ndarray
    status: np.ndarray
    stop: np.ndarray


class Integrator:
    """Compiled once for a system, then run with any starts, times, held inputs and shared values."""

    def __init__(self, system: System, dt: float | None = None) -> None:
        self._system, self._dt = system, dt
        self._scans: dict[Scheme, Scan] = {}
        self._first: Scheme = schemes.iterate if dt else schemes.explicit

    @property
    def compiled(self) -> bool:
        """Whether machine code runs."""
        return self._scan(self._first).compiled

    def run(
        self,
        starts: np.ndarray,
        times: np.ndarray,
        shared: np.ndarray,
        held: np.ndarray,
        *,
        tolerance: float,
        escape: float,
        rest: float | np.ndarray = 0.0,
    ) -> Flow:
        """Integrate from `times[0]`, with `held[start, k]` in force on the way to `times[k]`.

        Each step's error is at most `tolerance` times the state's length, or times 0.01 if that is more. A run ends
        early when its length passes `escape` or falls below `rest`.
        """
        size, span = self._system.x.numel(), float(times[-1] - times[0])
        initial = np.zeros((len(starts), size + 8))
        initial[:, : starts.shape[1]] = starts
        initial[:, _TIME], initial[:, _STEP] = times[0], self._dt or max(span, 1e-300)
        initial[:, _BUDGET] = len(times) + (span / self._dt if self._dt else _FIRST_BUDGET)
        initial[:, _TOLERANCE], initial[:, _ESCAPE], initial[:, _REST] = tolerance**2, escape**2, np.square(rest)
        initial[:, _FLOOR] = 4 * np.spacing(abs(times).max())
        held = np.broadcast_to(held, (len(starts), len(times), self._system.held.numel()))
        carry = initial.copy()
        states = self._advance(self._first, carry, times, held, shared)
        scheme, budget = self._first, _FIRST_BUDGET
        spent = np.flatnonzero(carry[:, _BUDGET] <= 0)
        while len(spent) and budget < MAX_STEPS:
            if scheme is schemes.explicit and self._is_stiff(carry[spent], held[spent, -1], shared):
                scheme = schemes.implicit
            else:
                budget = min(8 * budget, MAX_STEPS)
            again = initial[spent]
            again[:, _BUDGET] = budget + len(times)
            states[spent] = self._advance(scheme, again, times, held[spent], shared)
            moving = abs(again[:, _TIME] - carry[spent, _TIME]) > 1e-3 * span
            carry[spent] = again
            spent = spent[moving & (again[:, _BUDGET] <= 0)]
        status = carry[:, _STATUS].astype(int)
        for lane in np.flatnonzero(status):
            states[lane, times > carry[lane, _TIME]] = np.nan
        return Flow(states, carry[:, :size], status, carry[:, _TIME])

    def _advance(
        self, scheme: Scheme, carry: np.ndarray, times: np.ndarray, held: np.ndarray, shared: np.ndarray
    ) -> np.ndarray:
        scan = self._scan(scheme)
        slices = [slice(k, k + _SLICE) for k in range(0, len(carry), _SLICE)] or [slice(0)]
        records = [scan(carry[lanes], times, held[lanes], shared) for lanes in slices]
        return records[0] if len(records) == 1 else np.concatenate(records)

    def _scan(self, scheme: Scheme) -> Scan:
        if scheme not in self._scans:
            self._scans[scheme] = Scan(_step(self._system, scheme, self._dt), self._system.x.numel())
        return self._scans[scheme]

    def _is_stiff(self, carry: np.ndarray, held: np.ndarray, shared: np.ndarray) -> bool:
        """Whether stability, and not accuracy, is what keeps the steps short."""
        system, size = self._system, self._system.x.numel()
        slopes = ca.densify(ca.jacobian(system.rate, system.x))
        inputs, names = [system.t, system.x, system.held, system.shared], ["t", "x", "held", SHARED]
        kernel = Kernel(ca.Function("slopes", inputs, [slopes], names, ["slopes"]), compiled=False)
        (jacobians,) = kernel(carry[:, [_TIME]], carry[:, :size], held, shared)
        decay = -np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0).reshape(-1, size, size)).real.min(1)
        return bool((decay * carry[:, _STEP] > 0.5).any())


def _step(system: System, scheme: Scheme, dt: float | None) -> ca.Function:
    """Try one step toward the goal, keep it if it is accurate, and choose the next step's length."""
    x, t, goal = system.x, system.t, ca.SX.sym("goal")
    h, status, budget, tolerance, escape, rest, floor = controls = [ca.SX.sym("control") for _ in range(7)]

    def is_busy(time: ca.SX, ending: ca.SX) -> ca.SX:
        return ca.logic_and(ending == 0, time + (dt or 0) / 2 < goal)

    busy = is_busy(t, status)
    last = ca.SX(0) if dt else goal - t <= 1.01 * h
    length = ca.if_else(last, goal - t, h)
    trial = scheme(system, length)
    size = system.size(trial.state)
    ratio = trial.error / (tolerance * (1e-4 + system.size(x)))
    finite = ca.logic_and(size < np.inf, ratio < np.inf)
    accept = ca.logic_and(busy, ca.logic_and(finite, ratio <= 1))
    change = ca.if_else(finite, ca.fmin(5, ca.fmax(0.2, 0.9 * ca.exp(ca.log(ratio + 1e-30) / -16))), 0.2)
    proposal = ca.if_else(ca.logic_and(accept, last), ca.fmax(h, length * change), length * change)
    new_h = h if dt else ca.if_else(busy, proposal, h)
    new_t = ca.if_else(accept, ca.if_else(last, goal, t + length), t)
    stuck = ca.logic_and(1 - accept, ca.SX(1) if dt else new_h < floor)
    outside = system.size(x) > 4 * system.checked
    endings = [
        (ca.logic_and(accept, size > escape), Status.ESCAPED),
        (ca.logic_and(accept, size < rest), Status.SETTLED),
        (ca.logic_and(stuck, 1 - finite), Status.NAN),
        (ca.logic_and(stuck, outside), Status.ESCAPED),  # it blows up faster than time can be resolved
        (ca.logic_or(stuck, budget <= 1), Status.STALLED),
    ]
    ending = ca.SX(0)
    for condition, outcome in reversed(endings):
        ending = ca.if_else(condition, int(outcome), ending)
    new_status = ca.if_else(busy, ending, status)
    carry = ca.vertcat(ca.if_else(accept, trial.state, x), new_t, new_h, new_status, budget - busy, *controls[3:])
    inputs = [ca.vertcat(x, t, *controls), goal, system.held, system.shared]
    outputs = [ca.densify(carry), is_busy(new_t, new_status)]
    return ca.Function("step", inputs, outputs, ["carry", "goal", "held", SHARED], ["next", "busy"])
