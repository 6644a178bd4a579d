"""Integrate a batch of starts, each with its own error-controlled steps, and say how each run ended."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from workbench.codegen import schemes, toolchain
from workbench.codegen.kernel import SHARED, Kernel
from workbench.codegen.scan import Scan
from workbench.codegen.schemes import System
from workbench.codegen.series import NotSmooth, Series
from workbench.codegen.stepper import (
    AFTER,
    BEFORE,
    BUDGET,
    CONTROLS,
    ESCAPE,
    FLOOR,
    REST,
    STATUS,
    STEP,
    TIME,
    TOLERANCE,
    Batch,
    Status,
    Stepper,
)
from workbench.codegen.taylor import MAX_SUMS, Taylor

MAX_STEPS = 5_000_000  # for one start, beyond one for each output time
# A run first gets a share of its steps that is enough to tell whether it is stiff, and is soon spent. It is repeated
# with several times as many, for as long as that takes it some share of the span further.
_FIRST_SHARE = 1 / 250
_FEWEST_STEPS = 1000
_MORE_STEPS = 8
_LEAST_PROGRESS = 1e-3
_STIFF = 0.5  # the fastest decay rate times the step. Accuracy alone would keep it far smaller
_FIRST_STEP = 1e-3 / np.pi  # of the span. Steps grow from here, so that none can span whole periods of a switch unseen
_FARTHEST = 1e150  # whose square is a double


@dataclass(frozen=True)
class Flow:
    """`states` (starts, times, size) are NaN after a run's `stop` time, and `final` is its last good state."""

    states: np.ndarray
    final: np.ndarray
    status: np.ndarray
    stop: np.ndarray


class Integrator:
    """Compiled once for a system, then run with any starts, times, held inputs and shared values.

    A system starts on Taylor series, or on the explicit scheme if it is too large. A run that the series cannot follow
    is repeated with the explicit scheme, and one that turns out stiff with the implicit one. Each is compiled when a
    run first needs it.
    """

    def __init__(self, system: System, dt: float | None = None) -> None:
        self._system = system
        self._dt = dt

    @property
    def compiled(self) -> bool:
        """Whether machine code runs."""
        return self._first.compiled

    @cached_property
    def _first(self) -> Stepper:
        if self._dt:
            return Scan(self._system, schemes.iterate, self._dt)
        with suppress(NotSmooth):
            if toolchain.compiler() and len((series := Series(self._system)).sums) <= MAX_SUMS:
                taylor = Taylor(self._system, series)
                return taylor if taylor.compiled else self._explicit
        return self._explicit

    @cached_property
    def _explicit(self) -> Stepper:
        return Scan(self._system, schemes.explicit, None)

    @cached_property
    def _implicit(self) -> Stepper:
        return Scan(self._system, schemes.implicit, None)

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
        scale: float | np.ndarray = 1.0,
        offset: float | np.ndarray = 0.0,
        max_steps: int = MAX_STEPS,
    ) -> Flow:
        """Integrate from `times[0]`, with `held[start, k]` in force on the way to `times[k]`.

        Each step's error is at most `tolerance` times the state's length, or times 0.01 if that is more. A run ends
        early when its length passes `escape` or falls below `rest`. The result's `states` are `offset + scale x`.
        A continuous run stalls after `max_steps` beyond one for each output time.
        """
        system = self._system
        times = np.asarray(times, float)
        size = system.x.numel()
        span = float(times[-1] - times[0])
        carry = np.zeros((len(starts), size + CONTROLS))
        carry[:, :size][:, : starts.shape[1]] = starts
        carry[:, [TIME, BEFORE, AFTER]] = times[0]
        carry[:, STEP] = self._dt or (span * _FIRST_STEP if system.surfaces else span) or 1
        carry[:, TOLERANCE] = tolerance**2
        carry[:, ESCAPE] = min(escape, _FARTHEST) ** 2
        carry[:, REST] = np.square(rest)
        carry[:, FLOOR] = 4 * np.spacing(max(-times[0], times[-1]))
        shared = np.ascontiguousarray(shared, float)
        if shared.shape != (system.shared.numel(),):
            raise ValueError(f"The system has {system.shared.numel()} shared values, and got {shared.shape}.")
        held = _compact(np.broadcast_to(held, (len(starts), len(times), system.held.numel())))
        batch = Batch(carry, times, held, shared, np.full(size, scale, float), np.full(size, offset, float))
        first = min(max(round(max_steps * _FIRST_SHARE), _FEWEST_STEPS), max_steps)
        states = self._finish(batch, self._first, round(span / self._dt) if self._dt else first, max_steps)
        status = carry[:, STATUS].astype(int)
        if status.any():
            kept = np.where(status, self._outputs_reached(times, carry[:, TIME]), len(times))
            states[np.arange(len(times)) >= kept[:, None]] = np.nan
        return Flow(states, carry[:, :size], status, carry[:, TIME])

    def _outputs_reached(self, times: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return np.searchsorted(times, stops + (self._dt or 0) / 2, side="right")

    def _finish(
        self, batch: Batch, stepper: Stepper, budget: int, most: int, reached: np.ndarray | None = None
    ) -> np.ndarray:
        """Advance the batch, and repeat the runs that need another stepper or more steps.

        A run gets more steps only while they take it beyond the time that it `reached` with fewer.
        """
        carry = batch.carry
        carry[:, BUDGET] = budget + len(batch.times)
        initial = carry.copy()
        states = stepper(batch)
        if self._dt or not carry[:, STATUS].any():
            return states

        def repeat(runs: np.ndarray, stepper: Stepper, budget: int, reached: np.ndarray | None = None) -> None:
            again = batch[runs]
            again.carry[:] = initial[runs]
            states[runs] = self._finish(again, stepper, budget, most, reached)
            carry[runs] = again.carry

        spent = (carry[:, STATUS] == Status.STALLED) & (carry[:, BUDGET] <= 0)
        if isinstance(stepper, Taylor) and (doubted := carry[:, STATUS] == Status.NAN).any():
            repeat(doubted, self._explicit, budget)
        if spent.any() and stepper is not vars(self).get("_implicit") and (stiff := self._stiff(batch, spent)).any():
            repeat(stiff, self._implicit, budget)
            spent &= ~stiff
        if reached is not None:
            spent &= carry[:, TIME] - reached > _LEAST_PROGRESS * (batch.times[-1] - batch.times[0])
        if spent.any() and budget < most:
            repeat(spent, stepper, min(_MORE_STEPS * budget, most), carry[spent, TIME])
        return states

    def _stiff(self, batch: Batch, among: np.ndarray) -> np.ndarray:
        """The runs whose steps are kept short by stability, and not by accuracy."""
        system = self._system
        size = self._system.x.numel()
        runs = batch[among]
        slopes = ca.densify(ca.jacobian(system.rate, system.x))
        inputs = [system.t, system.x, system.held, system.shared]
        names = ["t", "x", "held", SHARED]
        kernel = Kernel(ca.Function("slopes", inputs, [slopes], names, ["slopes"]), compiled=False)
        count = len(runs.carry)
        time = runs.carry[:, TIME]
        held = np.broadcast_to(runs.held, (count, len(runs.times), system.held.numel()))
        held = held[np.arange(count), np.searchsorted(runs.times[:-1], time)]
        (jacobians,) = kernel(time[:, None], runs.carry[:, :size], held, runs.shared)
        decay = -np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0).reshape(-1, size, size)).real.min(1)
        stiff = among.copy()
        stiff[among] = decay * runs.carry[:, STEP] > _STIFF
        return stiff


def _compact(held: np.ndarray) -> np.ndarray:
    """Without the copies that broadcasting stands for, along the starts and the times."""
    lanes, times = (slice(None if stride else 1) for stride in held.strides[:2])
    return np.ascontiguousarray(held[lanes, times], float)
