"""Step a Runge-Kutta scheme or a discrete system from each output time to the next, compiled or interpreted."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from workbench.codegen import native
from workbench.codegen.emit import SHARED, Source
from workbench.codegen.kernel import Kernel
from workbench.codegen.schemes import Scheme, System
from workbench.codegen.stepper import CONTROL_NAMES, CONTROLS, PREAMBLE, SMALL_STATE, Batch, Status, load_held
from workbench.codegen.switches import encounter

# The usual step control: aim a little short of the longest step that the error allows, and change by bounded factors.
_SAFETY = 0.9
_LEAST_GROWTH = 0.2
_MOST_GROWTH = 5
_ERROR_ORDER = 16  # of the squared error
_STRETCH = 1.01  # a step may be this much longer, rather than leave a sliver before the time that it must land on
_OUTSIDE = 2  # domains from rest
# Around a switch:
_BRACKET = 0.01  # of the distance to it, by which its estimate is taken to be off
_BLUR = 30  # times the error allowed in a step, which is how far the states of a stiff run jitter
_RESOLVED = 16  # times the shortest step, so that the times on both sides of a switch differ
_TALL_JUMP = 1e-6  # the error that is put up with across a jump, once time can resolve no shorter step

Controls = dict[str, ca.SX]


class _Attempt(NamedTuple):
    """The state after a trial step, whether it is finite, whether to keep it, and the controls that change."""

    state: ca.SX
    finite: ca.SX
    accept: ca.SX
    changes: Controls


class Scan:
    """Repeats `carry, busy = step(carry, goal, held, shared)` until no lane is busy, for each output time in turn."""

    def __init__(self, system: System, scheme: Scheme, dt: float | None) -> None:
        self._size = system.x.numel()
        self._held = system.held.numel()
        self._step = _step(system, scheme, dt)
        self._native = native.build(self._loop)

    @property
    def compiled(self) -> bool:
        """Whether machine code runs."""
        return self._native is not None

    def _loop(self, source: Source) -> str:
        size = self._size
        carry = size + CONTROLS
        return PREAMBLE + native.blocks(
            f"V in[{carry + 1 + self._held}], out[{carry + 1}];",
            native.gather("in", "carries", carry),
            f"for (long long k=0;k<outputs;k++) {{ in[{carry}]=ALL(times[k]);",
            f"if (!k || held_by_time) {load_held(f'in+{carry + 1}', self._held, 'k')}",
            f"do {{ if (*halt) return; {source.define(self._step)}(in,out,shared);",
            f"for (int i=0;i<{carry};i++) in[i]=out[i]; }} while (ANY(out[{carry}]!=0.0));",
            f"V shown[{size}]; for (int i=0;i<{size};i++) shown[i]=offset[i]+scale[i]*in[i];",
            native.scatter("shown", f"records+k*{size}", size, f"outputs*{size}"),
            "}",
            native.scatter("in", "carries", carry),
        )

    def __call__(self, batch: Batch) -> np.ndarray:
        if self._native:
            return batch.run(self._native)
        step = Kernel(self._step, compiled=False)
        carry = batch.carry
        records = batch.blank_records()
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
    goal = ca.SX.sym("goal")
    old = {name: system.t if name == "TIME" else ca.SX.sym(name) for name in CONTROL_NAMES}

    def is_busy(controls: Controls) -> ca.SX:
        return ca.logic_and(controls["STATUS"] == 0, controls["TIME"] + (dt or 0) / 2 < goal)

    state, finite, accept, changes = _fixed(system, scheme, old) if dt else _adaptive(system, scheme, old, goal)
    size = system.size(state)
    stuck = ca.logic_and(1 - accept, ca.SX(1) if dt else changes["STEP"] < old["FLOOR"])
    outside = system.size(system.x) > _OUTSIDE**2 * system.checked
    endings = [
        (ca.logic_and(accept, size > old["ESCAPE"]), Status.ESCAPED),
        (ca.logic_and(accept, size < old["REST"]), Status.SETTLED),
        (ca.logic_and(stuck, 1 - finite), Status.NAN),
        (ca.logic_and(stuck, outside), Status.ESCAPED),  # it blows up faster than time can be resolved
        (ca.logic_or(stuck, old["BUDGET"] <= 1), Status.STALLED),
    ]
    status = ca.SX(0)
    for condition, outcome in reversed(endings):
        status = ca.if_else(condition, int(outcome), status)
    changes |= {"STATUS": status, "BUDGET": old["BUDGET"] - 1}
    busy = is_busy(old)
    new = old | {name: ca.if_else(busy, value, old[name]) for name, value in changes.items()}
    carry = ca.vertcat(ca.if_else(ca.logic_and(busy, accept), state, system.x), *new.values())
    inputs = [ca.vertcat(system.x, *old.values()), goal, system.held, system.shared]
    outputs = [ca.densify(carry), is_busy(new)]
    return ca.Function("step", inputs, outputs, ["carry", "goal", "held", SHARED], ["next", "busy"])


def _fixed(system: System, scheme: Scheme, old: Controls) -> _Attempt:
    state = scheme(system, old["STEP"]).state
    finite = system.size(state) < np.inf
    return _Attempt(state, finite, finite, {"TIME": ca.if_else(finite, system.t + old["STEP"], system.t)})


def _adaptive(system: System, scheme: Scheme, old: Controls, goal: ca.SX) -> _Attempt:
    """A step that is cut short to land on an output time or beside a switch leaves the next one its full length.

    A step across a switch is rejected, and the next two land just before and just after the estimated crossing. That
    repeats on the second of them, until it is too short for the crossing to be told from noise.
    """
    t = system.t
    h = old["STEP"]
    stop = goal
    if system.surfaces:
        stop = ca.fmin(
            goal, ca.if_else(t < old["BEFORE"], old["BEFORE"], ca.if_else(t < old["AFTER"], old["AFTER"], goal))
        )
    lands = stop - t <= _STRETCH * h
    length = ca.if_else(lands, stop - t, h)
    trial = scheme(system, length)
    allowed = old["TOLERANCE"] * (SMALL_STATE + system.size(system.x))
    ratio = trial.error / allowed
    finite = ca.logic_and(system.size(trial.state) < np.inf, ratio < np.inf)
    accept = ca.logic_and(finite, ratio <= 1)
    factor = _SAFETY * ca.exp(ca.log(ratio + np.finfo(float).tiny) / -_ERROR_ORDER)
    crosses = after_crossing = ca.SX(0)
    changes = {}
    if system.surfaces:
        instant = ca.sqrt(old["TOLERANCE"]) * h + _RESOLVED * old["FLOOR"]
        found = encounter(system, length, [*trial.path, (1.0, trial.state)], _BLUR * ca.sqrt(allowed), instant)
        resolved = ca.logic_and(finite, length > instant)
        crosses = ca.logic_and(resolved, found.crossing <= 1)
        closeness = ca.if_else(ca.logic_and(resolved, 1 - crosses), found.closeness, 0)
        unavoidable = ca.logic_and(length <= _RESOLVED * old["FLOOR"], ratio * old["TOLERANCE"] <= _TALL_JUMP**2)
        accept = ca.logic_or(unavoidable, ca.logic_and(accept, ca.logic_and(1 - crosses, closeness <= 1)))
        factor = ca.if_else(unavoidable, _MOST_GROWTH, ca.fmin(factor, _SAFETY / closeness))
        distance = found.crossing * length
        margin = ca.fmax(_BRACKET * distance, instant / 4)
        changes["BEFORE"] = ca.if_else(crosses, t + distance - margin, old["BEFORE"])
        changes["AFTER"] = ca.if_else(crosses, t + distance + margin, old["AFTER"])
        # A full step that crosses at once gives a poor estimate, and one that is wild gives none, so both must shrink.
        least = _LEAST_GROWTH * h
        shorter = ca.if_else(ratio > 1, least, ca.fmin(ca.fmax(distance / _BRACKET, least), h))
        after_crossing = ca.if_else(length < least, h, shorter)
    factor = ca.if_else(finite, ca.fmin(_MOST_GROWTH, ca.fmax(_LEAST_GROWTH, factor)), _LEAST_GROWTH)
    proposal = ca.if_else(ca.logic_and(accept, lands), ca.fmax(h, length * factor), length * factor)
    changes["STEP"] = ca.if_else(crosses, after_crossing, proposal)
    changes["TIME"] = ca.if_else(accept, ca.if_else(lands, stop, t + length), t)
    return _Attempt(trial.state, finite, accept, changes)
