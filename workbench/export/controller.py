"""One closed loop's controller in the forms that other tools take: numpy, sympy, CasADi, python-control and C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.certify.results import Region
from workbench.codegen import Law
from workbench.codegen.firmware import Runtime, runtime_of
from workbench.errors import InputError
from workbench.export.c import c_files
from workbench.export.deploy import deploy
from workbench.export.design.retune import unclipped
from workbench.export.membership import membership
from workbench.files import write_together
from workbench.model import ClosedLoop, Plant
from workbench.model.hardware import Hardware
from workbench.model.names import listing
from workbench.model.text import text
from workbench.numerics.boxes import spread

C_FILES = ("controller.h", "controller.c", "controller_test.c")
_SAMPLES = 30


class Controller:
    """The controller of one closed loop, in the user's units, with the resting input and the limits included.

    Args:
        plant: gives the order of the states and inputs, and the limits.
        policy: input -> expression of the states.
        region: a region that was proved for this plant and this policy, for `in_region`.
        remarks: sentences for the head of the C header.
        hardware: design an estimator, a predictor and integral action around the policy, as far as this needs them.

    Attributes:
        loop: what it exports.
    """

    def __init__(
        self,
        plant: Plant,
        policy: Any,
        region: Region | None = None,
        remarks: Sequence[str] = (),
        *,
        hardware: Hardware | None = None,
    ) -> None:
        if not (isinstance(plant, Plant) and plant.u):
            raise InputError("A Controller needs a Plant with inputs as its first argument. Pass problem.plant.")
        loop = ClosedLoop(plant, plant.adopt_policy(policy, "policy", centred=False))
        if region is not None and hardware is not None:
            raise InputError(
                "A region is about an ideal loop. Leave it out, and prove the hardware with certify_controller."
            )
        if region is not None:
            loop = _proved_loop(loop, region)
        self._export(loop if hardware is None else deploy(loop, None, hardware), region, remarks)

    @classmethod
    def of(cls, loop: ClosedLoop, region: Region | None = None, remarks: Sequence[str] = ()) -> Controller:
        """The controller of a loop as it is. A region must have been proved for that very loop."""
        if region is not None and region.loop != loop:
            raise InputError("The region was proved for another loop. Prove one for this loop, or leave it out.")
        controller = cls.__new__(cls)
        controller._export(loop, region, remarks)
        return controller

    def _export(self, loop: ClosedLoop, region: Region | None, remarks: Sequence[str]) -> None:
        self.loop = loop
        self.plant = loop.plant
        self._remarks = (remarks,) if isinstance(remarks, str) else tuple(remarks)
        self._region = region if region and region.level else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}

    @cached_property
    def _runtime(self) -> Runtime:
        return runtime_of(self.loop)

    @cached_property
    def _membership(self) -> ca.Function | None:
        if not self._region:
            return None
        return membership(self.plant, self.plant.adopt(self._region.lyapunov, "The region"), self._region.level)

    @cached_property
    def _membership_law(self) -> Law:
        if self.loop.hardware:
            raise InputError(
                "With hardware no region is proved, but a box of starts. Use the status that step returns."
            )
        if self._region is None:
            raise InputError("No region is proved for this controller. Prove one with verify or certify_region.")
        if self._membership is None:
            raise InputError(
                "in_region cannot bound this Lyapunov function along a line. Prove a region for a polynomial one."
            )
        x = ca.SX.sym("x", len(self.plant.x))
        return Law.build(x, ca.SX(0, 1), self._membership.expand()(x), np.zeros(0))

    def _require_static(self) -> None:
        if not self._runtime.firmware.is_static:
            raise InputError(
                "This controller has memory, so it is no function of the state alone. Use state = controller.start(y), "
                "and then u, status = controller.step(state, y, setpoint) in each period."
            )

    def __call__(self, states: Any) -> np.ndarray:
        """The inputs, of shape (..., inputs), at states of shape (..., states). A NaN gives the resting input."""
        self._require_static()
        return self._runtime.feedback(_rows(states, self.plant.x))

    def in_region(self, states: Any) -> np.ndarray:
        """True only where a state lies in the proved region, with all of the straight line from rest to it."""
        return np.asarray(self._membership_law(_rows(states, self.plant.x))[..., 0] != 0)

    def start(self, y: Any) -> np.ndarray:
        """The state for the first measurement y, of shape (..., sensors), as `controller_start` sets it."""
        return self._runtime.first_state(_rows(y, self._runtime.measured))

    def step(self, state: np.ndarray, y: Any, setpoint: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """One period, as `controller_step` in doubles: it updates `state` in place, and gives u and a status."""
        runtime = self._runtime
        inputs = len(self.plant.u)
        if not (isinstance(state, np.ndarray) and state.dtype == float and state.shape[-1:] == (runtime.state_size,)):
            raise InputError("The first argument of step must be the array that controller.start(y) returned.")
        missing = np.full(len(runtime.tracked), np.nan)
        arguments = [_rows(y, runtime.measured), missing if setpoint is None else _rows(setpoint, runtime.tracked)]
        try:
            arguments = [np.broadcast_to(rows, (*state.shape[:-1], rows.shape[-1])) for rows in arguments]
        except ValueError:
            raise InputError(
                f"The state is for runs of shape {state.shape[:-1]}. Give y and setpoint for those."
            ) from None
        results = runtime.step(np.concatenate([state, *arguments], axis=-1))
        state[...] = results[..., inputs + 1 :]
        return results[..., :inputs], results[..., inputs].astype(int)[()]

    def to_sympy(self) -> dict[Any, sp.Expr]:
        """Input -> exact expression, in the user's symbols."""
        self._require_static()
        firmware = self._runtime.firmware
        renamed = replace(
            firmware, definitions=(*zip(firmware.measurements, self._runtime.measured), *firmware.definitions)
        )
        return self.plant.present_policy(renamed.inlined(firmware.output))

    def to_casadi(self) -> ca.Function:
        """A function from `x` to `u` or, with memory, from `state`, `y` and `setpoint` to `u`, `status` and `next`."""
        runtime = self._runtime
        inputs = len(self.plant.u)
        if runtime.firmware.is_static:
            x = ca.SX.sym("x", len(self.plant.x))
            return ca.Function(
                "controller", [x], [runtime.feedback.function(x, runtime.feedback.weights)], ["x"], ["u"]
            )
        sizes = {"state": runtime.state_size, "y": len(runtime.measured), "setpoint": len(runtime.tracked)}
        arguments = [ca.SX.sym(name, size) for name, size in sizes.items()]
        stepped = runtime.step.function(ca.vertcat(*arguments), runtime.step.weights)
        results = ca.vertsplit(stepped, [0, inputs, inputs + 1, stepped.numel()])
        return ca.Function("controller", arguments, results, list(sizes), ["u", "status", "next"])

    def to_control(self, name: str = "controller") -> Any:
        """A python-control system, with signals named after the states, their set points and the inputs.

        With memory, its state is that of `start`, and zero is rest. The hardware's delay is not a part of it.
        """
        try:
            import control
        except ImportError:
            raise InputError("to_control needs python-control. Install it with: pip install control") from None
        runtime = self._runtime
        dt = self.loop.period or 0
        common = {"outputs": _labels(self.plant.u), "dt": dt, "name": name}
        if runtime.firmware.is_static:
            return control.nlsys(None, lambda _t, _own, x, _params: self(x), inputs=_labels(self.plant.x), **common)
        inputs = len(self.plant.u)
        return control.nlsys(
            lambda _t, state, signals, _params: runtime.step(np.append(state, signals))[inputs + 1 :],
            lambda _t, state, signals, _params: runtime.step(np.append(state, signals))[:inputs],
            inputs=[*_labels(runtime.measured), *(f"{label}_setpoint" for label in _labels(runtime.tracked))],
            states=runtime.state_size,
            **common,
        )

    def to_c(self, name: str = "controller") -> dict[str, str]:
        """The text of NAME.h, NAME.c and, with hardware, NAME_test.c. Their functions and macros begin with NAME."""
        remarks = list(self._remarks)
        if self._region and not self._membership:
            remarks.append("There is no test of the region, as its function cannot be bounded in C.")
        return c_files(name, self.loop, self._membership, remarks)

    def write_c(self, folder: str | Path, name: str = "controller") -> Path:
        """Write the files of `to_c`, and return the path of NAME.c."""
        files = self.to_c(name)
        write_together(Path(folder), {f"{name}_test.c": None, **files})
        return Path(folder, f"{name}.c")

    def __repr__(self) -> str:
        if hardware := self.loop.hardware:
            period = float(hardware.period)
            return (
                f"Controller(firmware for {listing(self.plant.u)} from {listing(hardware.sensors)}, every {period:g} s)"
            )
        return f"Controller({listing(f'{u} = {text(law, 6)}' for u, law in zip(self.plant.u, self.loop.policy))})"


def _proved_loop(loop: ClosedLoop, region: Region) -> ClosedLoop:
    """The loop with the policy exactly as it was proved, which may be this one moved to rest. Any other is refused."""
    if not isinstance(region, Region):
        raise InputError(f"The region must come from certify_region or verify, and it is a {type(region).__name__}.")
    proved = region.loop
    if proved.plant.declaration != loop.plant.declaration:
        raise InputError("The region was proved for another plant. Prove one for this plant with certify_region.")
    if not (proved.policy == loop.policy or _centres_to(loop, proved.policy)):
        raise InputError("The region was proved for another policy. Prove one for this policy with certify_region.")
    return replace(loop, policy=proved.policy)


def _centres_to(loop: ClosedLoop, policy: tuple[sp.Expr, ...]) -> bool:
    """Whether the loop's policy becomes this one when it is read as the provers read it, however it is bracketed."""
    try:
        centred = loop.plant.adopt_policy(loop.plant.present_policy(unclipped(loop)))
    except InputError:
        return False
    # Multiplying out can take long, so it is only for policies that agree on samples.
    unit = loop.plant.unit
    points = unit.states(spread(unit.low, unit.high, _SAMPLES))
    if not np.allclose(Law.of(loop.plant.x, centred)(points), Law.of(loop.plant.x, policy)(points), equal_nan=True):
        return False
    return all(ours == theirs or sp.expand(ours) == sp.expand(theirs) for ours, theirs in zip(centred, policy))


def _rows(values: Any, symbols: Sequence[sp.Symbol]) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        raise InputError(f"Give numbers for {listing(symbols)}, as a list or an array.") from None
    if array.shape[-1] != len(symbols):
        raise InputError(f"The last axis must hold {listing(symbols)}, and the shape is {array.shape}.")
    return array


def _labels(symbols: Sequence[sp.Symbol]) -> list[str]:
    """python-control reads a dot as the end of a system's name."""
    return [symbol.name.replace(".", "_") for symbol in symbols]
