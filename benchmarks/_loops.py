"""The closed loops that the simulation benchmark runs: each a plant under LQR, probed by two sines on every input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import sympy as sp
from sympy import cos, sin, tan, tanh

import workbench as wb


@dataclass(frozen=True)
class Loop:
    """`rates` in the states x0, x1, ... and the inputs u0, u1, ..., started anywhere within `radius` of rest."""

    rates: list[sp.Expr]
    inputs: int
    radius: float
    tuned: bool = False  # whether the integrator was developed on it

    @property
    def x(self) -> list[sp.Symbol]:
        return list(x[: len(self.rates)])

    @cached_property
    def plant(self) -> wb.Plant:
        return wb.Plant(dict(zip(self.x, self.rates)), u[: self.inputs], domain=dict.fromkeys(self.x, (-1, 1)))

    @cached_property
    def policy(self) -> dict[sp.Symbol, sp.Expr]:
        a, b = self.plant.unit.linearisation.a, self.plant.unit.linearisation.b
        gain = b.T @ scipy.linalg.solve_continuous_are(a, b, np.eye(len(a)), np.eye(self.inputs))
        return dict(zip(u, -sp.Matrix(gain.round(3)) * sp.Matrix(self.x)))

    @cached_property
    def probing(self) -> dict[sp.Symbol, sp.Expr]:
        return {u[k]: 0.3 * sin((7 - k) * wb.t) + 0.2 * sin((1.3 + 0.4 * k) * wb.t) for k in range(self.inputs)}

    @cached_property
    def closed(self) -> list[sp.Expr]:
        """The rates in the states and the time alone."""
        applied = {v: self.policy[v] + self.probing[v] for v in self.policy}
        return [sp.sympify(rate).xreplace(applied) for rate in self.rates]

    def starts(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).uniform(-self.radius, self.radius, (count, len(self.rates)))


x, u = sp.symbols("x:12", real=True), sp.symbols("u:4", real=True)


def _cosine_gain() -> list[sp.Expr]:
    gain = cos(2 * x[0]) + 2
    return [-x[0] + x[1], -(x[0] + x[1]) / 2 + x[1] * gain**2 / 2 + gain * u[0]]


def _cart_pole() -> list[sp.Expr]:
    push = (u[0] + 0.1 * sin(x[2]) * (0.5 * x[3] ** 2 - 9.81 * cos(x[2]))) / (1 + 0.1 * sin(x[2]) ** 2)
    return [x[1], push, x[3], 2 * (9.81 * sin(x[2]) - cos(x[2]) * push)]


def _ring(count: int) -> list[sp.Expr]:
    """Damped Duffing oscillators, each tied to the next."""
    rates = []
    for k in range(count):
        p, v, beside = x[2 * k], x[2 * k + 1], x[2 * ((k + 1) % count)]
        rates += [v, -p - p**3 - (1 + k / 10) * v + 0.3 * (beside - p) + (u[0] if k == 0 else 0)]
    return rates


def _aircraft() -> list[sp.Expr]:
    """The pitch dynamics of the F-8, with the terms that are affine in the input."""
    a, pitch, q = x[:3]
    lift = -0.877 * a + q - 0.088 * a * q + 0.47 * a**2 - 0.019 * pitch**2 - a**2 * q + 3.846 * a**3
    return [lift - 0.215 * u[0], q, -4.208 * a - 0.396 * q - 0.47 * a**2 - 3.564 * a**3 - 20.967 * u[0]]


def _planar_rotor() -> list[sp.Expr]:
    thrust = 9.81 + u[0] + u[1]
    return [*x[3:6], -thrust * sin(x[2]), thrust * cos(x[2]) - 9.81, 5 * (u[0] - u[1])]


def _pendulums() -> list[sp.Expr]:
    """Four hanging pendulums with smooth friction, joined by springs."""
    springs = [sum(sin(x[j] - x[k]) for j in (k - 1, k + 1) if 0 <= j < 4) for k in range(4)]
    drives = [u[0], 0, 0, u[1]]
    return [*x[4:8], *(-4 * sin(x[k]) - 0.4 * tanh(2 * x[4 + k]) + springs[k] + drives[k] for k in range(4))]


def _quadrotor() -> list[sp.Expr]:
    (roll, pitch, yaw), (p, q, r), thrust = x[6:9], x[9:12], 9.81 + u[0]
    turn = q * sin(roll) + r * cos(roll)
    return [
        *x[3:6],
        thrust * (cos(roll) * sin(pitch) * cos(yaw) + sin(roll) * sin(yaw)),
        thrust * (cos(roll) * sin(pitch) * sin(yaw) - sin(roll) * cos(yaw)),
        thrust * cos(roll) * cos(pitch) - 9.81,
        *(p + turn * tan(pitch), q * cos(roll) - r * sin(roll), turn / cos(pitch)),
        *(-0.8 * q * r + 4 * u[1], 0.8 * p * r + 4 * u[2], 2 * u[3]),
    ]


LOOPS = {
    "cosine gain": Loop(_cosine_gain(), 1, 1.0, tuned=True),
    "cart-pole": Loop(_cart_pole(), 1, 0.3, tuned=True),
    "ring of 6": Loop(_ring(6), 1, 1.0, tuned=True),
    "pendulum": Loop([x[1], 19.62 * sin(x[0]) + 4 * u[0]], 1, 1.0, tuned=True),
    "aircraft": Loop(_aircraft(), 1, 0.25),
    "planar rotor": Loop(_planar_rotor(), 2, 0.5),
    "ring of 4": Loop(_ring(4), 1, 1.0),
    "4 pendulums": Loop(_pendulums(), 2, 0.8, tuned=True),
    "quadrotor": Loop(_quadrotor(), 4, 0.3, tuned=True),
}
