"""Step a Runge-Kutta scheme or a discrete system from each output time to the next, compiled or interpreted."""

import casadi as ca
import numpy as np

from workbench.codegen import native
from workbench.codegen.emit import SHARED, Source
from workbench.codegen.kernel import Kernel
from workbench.codegen.schemes import Scheme, System
from workbench.codegen.stepper import CONTROLS, PREAMBLE, Batch, Status, load_held, record


class Scan:
    """Repeats `carry, busy = step(carry, goal, held, shared)` until no lane is busy, for each output time in turn."""

    def __init__(self, system: System, scheme: Scheme, dt: float | None) -> None:
        self._size, self._held = system.x.numel(), system.held.numel()
        self._step = _step(system, scheme, dt)
        self._native = native.build(self._loop)

    @property
    def compiled(self) -> bool:
        """Whether machine code runs."""
        return self._native is not None

    def _loop(self, source: Source) -> str:
        carry = self._size + CONTROLS
        return PREAMBLE + native.blocks(
            f"V in[{carry + 1 + self._held}], out[{carry + 1}];",
            native.gather("in", "carries", carry),
            f"for (long long k=0;k<outputs;k++) {{ in[{carry}]=ALL(times[k]);",
            f"if (!k || held_by_time) {load_held(f'in+{carry + 1}', self._held, 'k')}",
            f"do {{ if (*halt) return; {source.define(self._step)}(in,out,shared);",
            f"for (int i=0;i<{carry};i++) in[i]=out[i]; }} while (ANY(out[{carry}]!=0.0));",
            record("in", self._size, "k"),
            "}",
            native.scatter("in", "carries", carry),
        )

    def __call__(self, batch: Batch) -> np.ndarray:
        if self._native:
            return batch.run(self._native)
        step, carry, records = Kernel(self._step, compiled=False), batch.carry, batch.blank_records()
        held = np.broadcast_to(batch.held, (*records.shape[:2], self._held))
        for k, goal in enumerate(batch.times):
            active = np.arange(len(carry))
            while len(active):
                carry[active], busy = step(
                    carry[active], np.full((len(active), 1), goal), held[active, k], batch.shared
                )
                active = active[busy[:, 0] != 0]
            records[:, k] = batch.offset + batch.scale * carry[:, : self._size]
        return records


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
