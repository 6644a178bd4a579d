"""The closed loop: the one value that provers, simulators and exporters take, and that every proof carries."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.model.adjustments import Adjustment
from workbench.model.evaluate import Precise
from workbench.model.expressions import substitute_all
from workbench.model.firmware import Firmware
from workbench.model.hardware import CheckedHardware
from workbench.model.plant import Plant
from workbench.model.policy import centre_policy, read_policy
from workbench.model.time_base import TimeBase


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """A plant under state feedback. Two loops are equal when they were declared alike, also in different processes.

    Attributes:
        plant: what is controlled, with its domain, limits and parameter ranges.
        policy: for each input, what its actuator applies, as an exact inner expression of the states. It is clipped to
            the input limits here, if it was not already.
        hardware: the clock, delay, sensors, disturbances and set points, if the controller is deployed.
        firmware: the deployed controller with its memory, which is built around `policy`.
        adjustments: how far a user's policy was shifted to give `policy`.

    The matrices are in unit coordinates, for the declared parameter values, under the state feedback alone.
    """

    plant: Plant
    policy: tuple[sp.Expr, ...] = ()
    hardware: CheckedHardware | None = None
    firmware: Firmware | None = None
    adjustments: tuple[Adjustment, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if len(self.policy) != len(self.plant.u):
            raise ValueError(f"The plant has {len(self.plant.u)} inputs, and the policy has {len(self.policy)}.")
        object.__setattr__(self, "policy", self.plant.clipped(self.policy))

    @classmethod
    def declared(cls, plant: Plant, policy: Any, what: str = "The policy") -> "ClosedLoop":
        """The loop under a user's policy, in any form that `read_policy` takes, centred on the equilibrium."""
        laws, adjustments = centre_policy(plant, read_policy(plant, policy, what), what)
        return cls(plant, tuple(laws), adjustments=adjustments)

    @property
    def time(self) -> TimeBase:
        """The plant's time base."""
        return self.plant.time

    @property
    def period(self) -> float | None:
        """The seconds between the controller's steps, or None if it acts continuously."""
        return float(self.hardware.period) if self.hardware else self.plant.dt

    @cached_property
    def gain(self) -> np.ndarray:
        """k such that v = -k z near the equilibrium. It holds NaN where the policy jumps there."""
        plant = self.plant
        gain: np.ndarray = -Precise(plant.x, self.policy).jacobian(plant.x_rest) * plant.unit.scale
        gain.flags.writeable = False
        return gain

    @property
    def matrix(self) -> np.ndarray:
        """a - b k, the Jacobian at the equilibrium. It holds NaN where the gain does."""
        linear = self.plant.unit.linearisation
        return np.asarray(linear.a - linear.b @ self.gain)

    @property
    def poles(self) -> np.ndarray:
        """The eigenvalues of `matrix`, with zero for its undefined entries, so that they always give time scales."""
        return np.linalg.eigvals(np.nan_to_num(self.matrix))

    @property
    def is_stable(self) -> bool:
        """Whether there is a linearisation, and every mode of it decays."""
        return self.time.is_stable(self.matrix)

    @property
    def is_unstable(self) -> bool:
        """Whether there is a linearisation, and a mode of it grows."""
        return self.time.is_unstable(self.matrix)

    def rates(self, ranged: bool = False) -> tuple[sp.Expr, ...]:
        """z' in terms of z, or the next z. With `ranged`, the parameters that have a range stay as symbols."""
        plant = self.plant
        fixed = {p: value for p, value in plant.parameters.items() if not (ranged and p in plant.parameter_ranges)}
        inputs = dict(zip(plant.unit.v, plant.unit.policy(self.policy)))
        return tuple(substitute_all(plant.unit.rates, fixed | inputs))

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.plant.declaration, self.policy, self.hardware, self.firmware

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClosedLoop) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)
