"""A deployed loop near rest, as matrices from one sampling instant to the next.

States, measurements and set points are in unit coordinates, and inputs and parameters are offsets from rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from workbench.codegen.firmware import runtime_of
from workbench.model import ClosedLoop, Plant
from workbench.model.evaluate import Precise
from workbench.model.expressions import substitute_all
from workbench.model.hardware import CheckedHardware
from workbench.model.time_base import Discrete, flow_and_integral

_NUDGE = 1e-9  # of the domain: slopes are averaged from either side of rest, where a policy may have a kink
_BELOW_SLOWEST = 0.03  # a response is flat, or a straight line, this far below its slowest pole
_NARROWEST_BAND = 100  # the ratio of the last frequency to the first: a plot has two decades at least
_BLOCK = 256  # periods of an impulse response that are summed at once
_MOST_BLOCKS = 400  # 100,000 periods, which bounds the work on a loop that hardly decays
_DIED_OUT = 1e-3  # of the sum so far


@lru_cache(maxsize=16)
def parameter_slopes(plant: Plant, parameters: tuple[sp.Symbol, ...]) -> np.ndarray:
    """The Jacobian of z', or of the next z, in these parameters at rest."""
    unit = plant.unit
    if not parameters:
        return np.zeros((len(unit.z), 0))
    symbols = (*parameters, *(p for p in plant.parameters if p not in parameters))
    at_rest = dict.fromkeys(unit.z + unit.v, sp.S.Zero)
    rates = Precise(symbols, substitute_all(unit.rates, at_rest))
    return np.nan_to_num(rates.jacobian([plant.parameters[p] for p in symbols])[:, : len(parameters)])


def selection(plant: Plant, states: Sequence[sp.Symbol]) -> np.ndarray:
    """The matrix that picks these states out of z."""
    return np.eye(len(plant.x))[[plant.x.index(x) for x in states]]


def transition(a: np.ndarray, dt: float | None, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """(F, G) such that z' = a z + c takes z to F z + G c in this time, for a constant c. With `dt`, in one step."""
    return (a, np.eye(len(a))) if dt else flow_and_integral(a, seconds)


@dataclass(frozen=True, eq=False)
class HeldModel:
    """X+ = a X + b v, where X = (z, v[k-1], ..., v[k-q]) holds the inputs that are still on their way.

    Attributes:
        prediction: the matrix from X to z at the time when the input v[k] begins to act.
        push: the matrix from a constant that is added to the rates, to its share of the next z.
    """

    a: np.ndarray
    b: np.ndarray
    prediction: np.ndarray
    push: np.ndarray

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray, dt: float | None, hardware: CheckedHardware) -> "HeldModel":
        """From z' = a z + b v, or the next z."""
        n, m = b.shape
        size = n + m * hardware.queue_length

        def columns(age: int) -> slice:
            """Where the input of this age stands in (X, v)."""
            return slice(n + m * (age - 1), n + m * age) if age else slice(size, size + m)

        after_holds = [np.eye(n, size + m)]
        for duration, age in hardware.holds:
            flow, integral = transition(a, dt, float(duration))
            moved = flow @ after_holds[-1]
            moved[:, columns(age)] += integral @ b
            after_holds.append(moved)
        queue = [np.eye(size + m)[columns(age)] for age in range(hardware.queue_length)]
        step = np.vstack([after_holds[-1], *queue])
        # v[k] begins to act with the last hold, as many periods from now as that hold's age.
        whole_periods = np.linalg.matrix_power(step[:, :size], hardware.holds[-1].age)
        prediction = after_holds[-2][:, :size] @ whole_periods
        return cls(step[:, :size], step[:, size:], prediction, transition(a, dt, float(hardware.period))[1])

    def under(self, gain: np.ndarray) -> np.ndarray:
        """The matrix of the loop under v = -gain (predicted z)."""
        return np.asarray(self.a - self.b @ gain @ self.prediction)


@dataclass(frozen=True, eq=False)
class LinearLoop:
    """The plant and the firmware as one system S+ = a S + b w, with the loop cut at the actuators: v = c S + d e.

    S holds the `HeldModel`'s X and then the firmware's memory and queue. w is the input that reaches the plant.

    Attributes:
        noise, noise_through: how sensor errors e enter the next S, and v.
        disturbance: how the disturbances enter the next S.
    """

    time: Discrete
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    noise: np.ndarray
    noise_through: np.ndarray
    disturbance: np.ndarray

    @classmethod
    def of(cls, loop: ClosedLoop, hardware: CheckedHardware) -> "LinearLoop":
        """The loop's firmware as it is, on hardware that may have other timing than it was designed for."""
        plant = loop.plant.source or loop.plant
        linear = plant.unit.linearisation
        model = HeldModel.of(linear.a, linear.b, plant.dt, hardware)
        n, m = linear.b.shape
        sensing = selection(plant, list(hardware.sensors)) @ np.eye(n, len(model.a))
        slopes = _firmware_slopes(loop)
        own = len(slopes) - m
        c, d = np.hsplit(slopes[:m], [own])
        a, b = np.hsplit(slopes[m:], [own])
        pushes = model.push @ parameter_slopes(plant, tuple(hardware.disturbances))
        return cls(
            Discrete(float(hardware.period)),
            np.block([[model.a, np.zeros((len(model.a), own))], [b @ sensing, a]]),
            np.vstack([model.b, np.zeros((own, m))]),
            np.hstack([d @ sensing, c]),
            np.vstack([np.zeros((len(model.a), len(sensing))), b]),
            d,
            np.pad(pushes, ((0, len(model.a) + own - n), (0, 0))),
        )

    @property
    def closed(self) -> np.ndarray:
        """The matrix of the closed loop."""
        return np.asarray(self.a + self.b @ self.c)

    @property
    def is_stable(self) -> bool:
        return self.time.is_stable(self.closed)

    @property
    def slowest_time(self) -> float:
        """The time constant of the slowest mode of a stable loop, in seconds."""
        return float(-1 / self.time.growth(np.linalg.eigvals(self.closed)).max())

    def sensitivity(self, frequencies: np.ndarray) -> np.ndarray:
        """(I + L)^-1 at the actuators, of shape (frequencies, inputs, inputs). Frequencies are in rad/s."""
        points = np.exp(1j * frequencies * self.time.dt)[:, None, None]
        response = self.c @ np.linalg.solve(points * np.eye(len(self.a)) - self.closed, self.b[None])
        return np.asarray(np.eye(len(self.c)) + response)

    def frequencies(self, count: int) -> np.ndarray:
        """From well below the slowest closed-loop pole up to the Nyquist frequency."""
        nyquist = np.pi / self.time.dt
        return np.geomspace(min(_BELOW_SLOWEST / self.slowest_time, nyquist / _NARROWEST_BAND), nyquist, count)

    def peak_response(self, sensor_errors: np.ndarray, disturbances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most that errors and disturbances of these sizes can move S and v: sums of |impulse responses|."""
        entry = self.noise + self.b @ self.noise_through
        responses = np.hstack([entry * sensor_errors, self.disturbance * disturbances])
        leap = self.closed
        for _ in range(_BLOCK.bit_length() - 1):
            responses = np.hstack([responses, leap @ responses])
            leap = leap @ leap
        states = np.zeros(len(self.a))
        inputs = abs(self.noise_through) @ sensor_errors
        for _ in range(_MOST_BLOCKS):
            added = abs(responses).sum(1)
            states += added
            inputs += abs(self.c @ responses).sum(1)
            if (added <= _DIED_OUT * states).all():
                break
            responses = leap @ responses
        return states, inputs


@lru_cache(maxsize=8)
def _firmware_slopes(loop: ClosedLoop) -> np.ndarray:
    """The Jacobian of (v, next memory, next queue) in (memory, queue, measurements), at rest."""
    runtime = runtime_of(loop)
    unit = loop.plant.unit
    firmware = runtime.firmware
    sensing = selection(loop.plant, runtime.measured)
    own = np.append(np.zeros(len(firmware.memory)), runtime.resting_queue)
    rest = np.concatenate([own, sensing @ unit.x_rest, selection(loop.plant, runtime.tracked) @ unit.x_rest])
    scale = np.append(np.ones(len(own)), sensing @ unit.scale)
    nudge = np.zeros(len(rest))
    nudge[: len(scale)] = _NUDGE * scale * np.random.default_rng(0).uniform(0.5, 1, len(scale))
    nudge[len(firmware.memory) : len(own)] = 0
    jacobians = runtime.equations.jacobian()(np.array([rest - nudge, rest + nudge]))
    slopes = np.nan_to_num(jacobians.mean(0)).reshape(-1, len(rest))[:, : len(scale)] * scale
    earlier = np.eye(len(scale))[len(firmware.memory) : len(own)]
    queue = np.vstack([slopes[: len(firmware.output)], earlier])[: len(earlier)]
    return np.vstack([slopes, queue])
