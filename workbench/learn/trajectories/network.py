"""The policy: LQR, with gains that one hidden layer of tanh gates schedules over the states.

    v = clip(-K z + sum over the units of o (tanh(a . z + b) - tanh(b)) (c . z))

Both factors of a unit vanish at rest, so whatever the weights, the policy rests there and has LQR's gain. Products are
also what optimal feedback is made of, such as thrust times tilt, so a dozen units do the work of two plain layers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.learn.formulas import decimals, entries, limited, tanh, weighted
from workbench.learn.functions import Function
from workbench.model import Plant

_GATE_SPREAD = 1.4  # of a new gate's argument at a corner of the domain: curved, and not yet flat
_BIAS_SPREAD = 0.7
_SHARPER = 6  # training seldom makes a gate as sharp as the switch of a bang-bang input needs


class Layers(NamedTuple):
    """u = clip(u_rest - gain d + outer' (tanh(gates d + biases) * (lines d))), where d is the distance from rest."""

    gain: np.ndarray
    gates: np.ndarray
    biases: np.ndarray
    lines: np.ndarray
    outer: np.ndarray


@dataclass(frozen=True, eq=False)
class Network:
    """`weights` has a row (a, b, c, o) for each unit, for states over `extent` and inputs over `stroke`."""

    plant: Plant
    lqr_gain: np.ndarray
    stroke: np.ndarray
    weights: np.ndarray

    @classmethod
    def regulator(cls, plant: Plant, lqr_gain: np.ndarray, stroke: np.ndarray) -> Self:
        """LQR itself, with no unit yet."""
        return cls(plant, lqr_gain, stroke, np.zeros((0, 2 * len(plant.x) + 1 + len(plant.u))))

    @property
    def units(self) -> int:
        """The width of the hidden layer."""
        return len(self.weights)

    @property
    def extent(self) -> np.ndarray:
        """The farthest that each state gets from rest in the domain."""
        return np.asarray(np.maximum(self.plant.unit.high, -self.plant.unit.low))

    def with_weights(self, weights: np.ndarray) -> Self:
        """The same shape with other weights, which may come as one vector."""
        return replace(self, weights=weights.reshape(self.weights.shape))

    def widened(self, units: int, rng: np.random.Generator, switches: np.ndarray | None = None) -> Self:
        """The same policy with more units. The new ones are random, and do not reach the inputs yet.

        With `switches`, their gates are sharp, and each turns over at one of those points.
        """
        inputs, states = self.lqr_gain.shape
        spreads = np.repeat([_GATE_SPREAD / states**0.5, _BIAS_SPREAD, states**-0.5, 0], [states, 1, states, inputs])
        added = spreads * rng.normal(size=(units - self.units, len(spreads)))
        if switches is not None:
            added[:, :states] *= _SHARPER
            added[:, states] = -(added[:, :states] * rng.choice(switches, len(added)) / self.extent).sum(1)
        return replace(self, weights=np.vstack([self.weights, added]))

    def unit_layers(self) -> Layers:
        """In unit coordinates, with the terms in tanh(b) moved into the gain."""
        states = len(self.extent)
        gates, biases, lines, outer = np.hsplit(self.weights, [states, states + 1, 2 * states + 1])
        lines = lines / self.extent
        outer = outer * self.stroke
        gain = self.lqr_gain + (outer * np.tanh(biases)).T @ lines
        return Layers(gain, gates / self.extent, biases[:, 0], lines, outer)

    def layers(self) -> Layers:
        """In the user's units."""
        unit = self.unit_layers()
        scale = self.plant.unit.scale
        return unit._replace(gain=unit.gain / scale, gates=unit.gates / scale, lines=unit.lines / scale)

    def law(self) -> Law:
        """As the rig runs it. Networks of one width share their compiled code."""
        unit = self.plant.unit
        form = _form(len(self.extent), self.units, tuple(unit.input_low), tuple(unit.input_high))
        return Law(form, np.concatenate([layer.ravel() for layer in self.unit_layers()]))

    def policy(self) -> Function:
        """With its exact expressions."""
        return Function(self.law(), partial(_expressions, self.plant, self.layers()), self.weights.ravel())


class Activations:
    """A network at points of shape (runs, times, states), with its derivatives there. `inputs` are not clipped."""

    def __init__(self, network: Network, points: np.ndarray) -> None:
        self._network = network
        self._layers = layers = network.unit_layers()
        self._scaled = points / network.extent
        self._gates = np.tanh(points @ layers.gates.T + layers.biases)
        self._lines = points @ layers.lines.T
        self._by_argument = (1 - self._gates**2) * self._lines
        self.inputs: np.ndarray = (self._gates * self._lines) @ layers.outer - points @ layers.gain.T

    def state_slopes(self) -> np.ndarray:
        """dv/dz, of shape (runs, times, inputs, states)."""
        layers = self._layers
        through_gates, through_lines = (
            np.einsum("ui,us->uis", layers.outer, inner).reshape(len(inner), -1)
            for inner in (layers.gates, layers.lines)
        )
        slopes = self._by_argument @ through_gates + self._gates @ through_lines
        return np.asarray(slopes.reshape(*self.inputs.shape, -1) - layers.gain)

    def weight_slopes(self, pulls: np.ndarray) -> np.ndarray:
        """For each run, the gradient in the weights of the sum over its times of pull . v. `pulls` is shaped like v."""
        resting = np.tanh(self._layers.biases)
        opened = self._gates - resting
        by_unit = pulls @ self._layers.outer.T
        by_argument = by_unit * self._by_argument
        by_bias = by_argument.sum(1) - np.einsum("rtu,rtu->ru", by_unit, self._lines) * (1 - resting**2)
        slopes = [
            by_argument.swapaxes(1, 2) @ self._scaled,
            by_bias[..., None],
            (by_unit * opened).swapaxes(1, 2) @ self._scaled,
            (opened * self._lines).swapaxes(1, 2) @ (pulls * self._network.stroke),
        ]
        return np.concatenate(slopes, axis=2).reshape(len(pulls), -1)


def _formula(layers: Layers, distances: Sequence[Any]) -> list[Any]:
    """The inputs before their limits and relative to rest, for symbols of either kind."""
    units = [
        tanh(weighted(gate, distances) + bias) * weighted(line, distances)
        for gate, bias, line in zip(layers.gates, layers.biases, layers.lines)
    ]
    return [weighted(outer, units) - weighted(gain, distances) for gain, outer in zip(layers.gain, layers.outer.T)]


@lru_cache(maxsize=16)
def _form(states: int, units: int, low: tuple[float, ...], high: tuple[float, ...]) -> ca.Function:
    point = ca.SX.sym("point", states)
    shapes = [(len(low), states), (units, states), (units,), (units, states), (units, len(low))]
    slots = [ca.SX.sym("weight", math.prod(shape)) for shape in shapes]
    layers = Layers(*(entries(own).reshape(shape) for own, shape in zip(slots, shapes)))
    inputs = limited(_formula(layers, point.elements()), low, high)
    return Law.build(point, ca.vertcat(*slots), inputs, np.zeros(0)).function


def _expressions(plant: Plant, layers: Layers) -> tuple[sp.Expr, ...]:
    inputs = _formula(Layers(*map(decimals, layers)), [x - rest for x, rest in zip(plant.x, plant.x_rest)])
    return plant.clipped([rest + v for rest, v in zip(plant.u_rest, inputs)])
