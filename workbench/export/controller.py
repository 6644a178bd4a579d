"""A policy in the forms that other tools take: numpy, sympy, CasADi, python-control and C."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.certify import Region
from workbench.codegen import Law
from workbench.errors import InputError
from workbench.export.c import c_files, casadi_function
from workbench.export.membership import membership
from workbench.files import write_together
from workbench.model import Plant
from workbench.model.names import listing
from workbench.model.text import text

C_FILES = ("controller.h", "controller.c")


class Controller:
    """u = policy(x) in the user's units, with the resting input and the limits included.

    Args:
        plant: gives the order of the states and inputs, and the limits.
        policy: input -> expression of the states.
        region: a region that was proved for this policy, for `in_region`.
        remarks: sentences for the head of the C header.
    """

    def __init__(self, plant: Plant, policy: Any, region: Region | None = None, remarks: Sequence[str] = ()) -> None:
        if not (isinstance(plant, Plant) and plant.u):
            raise InputError("A Controller needs a Plant with inputs as its first argument. Pass problem.plant.")
        self.plant, self._laws, self._remarks = plant, plant.adopt_policy(policy, "policy", centred=False), remarks
        self._region = (plant.adopt(region.lyapunov, "The region"), region.level) if region and region.level else None

    @cached_property
    def _law(self) -> Law:
        return Law.of(self.plant.x, self._laws)

    @cached_property
    def _membership(self) -> Law:
        if self._region is None:
            raise InputError("No region is proved for this controller. Prove one with verify or certify_region.")
        x, test = ca.SX.sym("x", len(self.plant.x)), membership("inside", self.plant, *self._region)
        if test is None:
            raise InputError(
                "in_region cannot bound this Lyapunov function along a line. Prove a region for a polynomial one."
            )
        return Law.build(x, ca.SX(0, 1), test.expand()(x), np.zeros(0))

    def _states(self, states: Any) -> np.ndarray:
        array = np.atleast_1d(np.asarray(states, float))
        if array.shape[-1] != len(self.plant.x):
            raise InputError(f"The last axis must hold {listing(self.plant.x)}, and the shape is {array.shape}.")
        return array

    def __call__(self, states: Any) -> np.ndarray:
        """The inputs, of shape (..., inputs), at states of shape (..., states)."""
        return self._law(self._states(states))

    def in_region(self, states: Any) -> np.ndarray:
        """True only where a state lies in the proved region, with all of the straight line from rest to it."""
        return np.asarray(self._membership(self._states(states))[..., 0] != 0)

    def to_sympy(self) -> dict[Any, sp.Expr]:
        """Input -> exact expression, in the user's symbols."""
        return self.plant.present_policy(self._laws)

    def to_casadi(self) -> ca.Function:
        """A function from the state vector `x` to the input vector `u`."""
        return casadi_function("controller", self.plant, self._laws)

    def to_control(self, name: str = "controller") -> Any:
        """A static python-control system, whose signals are named after the plant's states and inputs."""
        try:
            import control
        except ImportError:
            raise InputError("to_control needs python-control. Install it with: pip install control") from None
        states, inputs = ([s.name.replace(".", "_") for s in group] for group in (self.plant.x, self.plant.u))
        return control.nlsys(
            None, lambda _t, _own, x, _params: self(x), inputs=states, outputs=inputs, dt=self.plant.dt or 0, name=name
        )

    def to_c(self, name: str = "controller") -> dict[str, str]:
        """The text of NAME.h and NAME.c, whose functions and macros all begin with NAME."""
        timing = [f"Call it every {self.plant.dt:g} s."] if self.plant.dt else []
        return c_files(name, self.plant, self._laws, self._region, [*timing, *self._remarks])

    def write_c(self, folder: str | Path, name: str = "controller") -> Path:
        """Write NAME.h and NAME.c, and return the path of the second."""
        write_together(Path(folder), self.to_c(name))
        return Path(folder, f"{name}.c")

    def __repr__(self) -> str:
        return f"Controller({listing(f'{u} = {text(law, 6)}' for u, law in zip(self.plant.u, self._laws))})"
