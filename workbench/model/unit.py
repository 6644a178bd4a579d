"""The plant in unit coordinates, where the equilibrium is the origin and the domain is about the unit box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.evaluate import Precise
from workbench.model.expressions import substitute, substitute_all
from workbench.numerics.boxes import spread

if TYPE_CHECKING:
    from workbench.model.plant import Plant


@dataclass(frozen=True, eq=False)
class Linearisation:
    """z' = a z + b v near the origin, or the next z for a discrete plant."""

    a: np.ndarray
    b: np.ndarray


class Unit:
    """x = x_rest + scale z and u = u_rest + v. Each scale is a power of two, so scaling never rounds.

    `rates` are exact, keep the parameters as symbols, and are zero at the origin for the declared parameter values.
    `substitution` takes each x and u to its expression in z or v.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.z = tuple(sp.Symbol(f"<z{k:02}>", real=True) for k in range(len(plant.x)))
        self.v = tuple(sp.Symbol(f"<v{k:02}>", real=True) for k in range(len(plant.u)))
        self.x_rest = np.array(plant.x_rest, float)
        self.u_rest = np.array(plant.u_rest, float)
        extent = abs(np.array(plant.domain, float) - self.x_rest[:, None]).max(1)
        self.scale: np.ndarray = 2.0 ** np.round(np.log2(extent))
        self._scale = [sp.Rational(s) for s in self.scale]
        ends = zip(plant.domain, plant.x_rest, self._scale)
        self.domain = tuple(((low - rest) / s, (high - rest) / s) for (low, high), rest, s in ends)
        self.low, self.high = np.array(self.domain, float).T
        limits = np.array(plant.input_limits, float).reshape(-1, 2) - self.u_rest[:, None]
        self.input_low, self.input_high = limits.T
        self.substitution = {x: rest + s * z for x, rest, s, z in zip(plant.x, plant.x_rest, self._scale, self.z)}
        self.substitution |= {u: rest + v for u, rest, v in zip(plant.u, plant.u_rest, self.v)}

    @cached_property
    def rates(self) -> tuple[sp.Expr, ...]:
        """z' in terms of z, v and the parameters, or the next z for a discrete plant."""
        plant = self._plant
        rates = plant.time.drift(plant.x_rest, substitute_all(plant.rates, self.substitution))  # x', or x+ - x_rest
        return tuple((rate - residual) / s for rate, residual, s in zip(rates, plant.residual, self._scale))

    @cached_property
    def linearisation(self) -> Linearisation:
        """The Jacobians at the origin, for the declared parameter values."""
        plant = self._plant
        symbols = plant.x + plant.u
        jacobian = Precise(symbols, plant.rates, plant.parameters).jacobian(plant.x_rest + plant.u_rest)
        for row, column in np.argwhere(np.isnan(jacobian)):
            raise InputError(
                f"The equation of {plant.x[row]} has no finite slope in {symbols[column]} at the "
                "equilibrium, so it has no linearisation. Smooth the term there: for sign(v), write tanh(v/width)."
            )
        a, b = np.hsplit(jacobian / self.scale[:, None], [len(self.z)])
        return Linearisation(a * self.scale, b)

    def to_unit(self, expression: sp.Expr) -> sp.Expr:
        """An expression of x and u, written in z and v."""
        return substitute(expression, self.substitution)

    def from_unit(self, expression: sp.Expr) -> sp.Expr:
        """An expression of z and v, written in powers of (x - x_rest) and (u - u_rest)."""
        plant = self._plant
        unscaled = substitute(expression, {z: z / s for z, s in zip(self.z, self._scale)})
        rows = zip(self.z + self.v, plant.x + plant.u, plant.x_rest + plant.u_rest)
        return substitute(unscaled, {inner: outer - rest for inner, outer, rest in rows})

    def policy(self, policy: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        """v in terms of z, from u in terms of x."""
        laws = substitute_all(policy, self.substitution)
        return tuple(law - rest for law, rest in zip(laws, self._plant.u_rest, strict=True))

    def states(self, z: np.ndarray) -> np.ndarray:
        """Points of shape (..., states) in the user's units."""
        return np.asarray(self.x_rest + self.scale * z)

    def samples(self, count: int) -> np.ndarray:
        """Fixed states all over the domain, in the user's units."""
        return self.states(spread(self.low, self.high, count))

    def points(self, x: np.ndarray) -> np.ndarray:
        """States of shape (..., states) in unit coordinates."""
        return np.asarray((x - self.x_rest) / self.scale)

    def reach(self, z: np.ndarray) -> np.ndarray:
        """How far toward the domain's edge each point lies, where 1 is on it."""
        return reach(z, self.low, self.high)


def reach(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The least multiple of a box around the origin that holds each point."""
    shares = (np.maximum(each / top, each / bottom) for each, bottom, top in zip(np.moveaxis(points, -1, 0), low, high))
    return np.asarray(reduce(np.maximum, shares))  # numpy's own max is slow along a short axis
