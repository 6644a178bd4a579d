"""The orders of magnitude that an engineer would know of a rig, from which experiments take their sizes."""

from dataclasses import dataclass

import numpy as np

from workbench.codegen import Law
from workbench.model import ClosedLoop, Problem
from workbench.numerics.boxes import spread
from workbench.symbolic.lqr import lqr

_SAMPLES = 200
_HIGH_QUANTILE = 0.9  # stands for the most, and ignores a corner where the equations blow up
_SLOWEST_SHARE = 0.1  # of the quickest pole: a typical speed is no less, so that probing still moves a stiff plant
_USUAL_OVERSHOOT = 20.0  # up to this, runs can be kept near the domain by starting them nearer to rest
_ALLOWED_OVERSHOOT = 4.0  # up to this, a run stays within the usual distance at which it counts as running away
_TRANSIENT_TIMES = 30


@dataclass(frozen=True)
class Scales:
    """In unit coordinates.

    Attributes:
        rate: how fast the quickest motion is, per second.
        horizon: a time by which any good controller has brought the plant to rest.
        push: for each input, the size that moves the plant about as fast as it moves by itself at the domain's edge.
        stroke: for each input, about the most that a good controller asks for.
        extent: for each state, the share of its domain to start experiments from. It is 1 unless the states are badly
            scaled, so that a small move of this one swings another far beyond the domain.
        room: how many times farther than usual a run from anywhere in the domain may then stray. It is at least 1.
    """

    rate: float
    horizon: float
    push: np.ndarray
    stroke: np.ndarray
    extent: np.ndarray
    room: float


def scales_of(problem: Problem, start: ClosedLoop, policy: Law) -> Scales:
    """From the linearisation, and from the plant's speed over the domain under the starting loop's `policy`."""
    plant = problem.plant
    unit = plant.unit
    regulator = lqr(problem)
    optimal = unit.linearisation.a - unit.linearisation.b @ regulator.k
    poles = np.append(start.poles, np.linalg.eigvals(optimal))
    quickest = abs(plant.time.motion(poles, np.ones(1))).max()

    points = spread(unit.low, unit.high, 3 * _SAMPLES // 2)[-_SAMPLES:]
    rates = Law.of(unit.z + unit.v, [plant.nominal(rate) for rate in unit.rates])
    motion = plant.time.motion(rates(np.hstack([points, policy(points)])), points)
    speeds = np.linalg.norm(motion, axis=1) / np.linalg.norm(points, axis=1)
    typical = max(np.median(speeds), _SLOWEST_SHARE * quickest)

    slopes = rates.jacobian()(np.hstack([points, np.zeros((len(points), len(unit.v)))]))
    gains = slopes.reshape(len(points), len(unit.z), -1)[..., len(unit.z) :]
    strength = np.linalg.norm(gains, axis=1).mean(0)
    push = np.minimum(typical / np.where(strength > 0, strength, typical), unit.input_high - unit.input_low)

    time = plant.time
    rate = time.fastest_rate(np.array([quickest, np.quantile(speeds, _HIGH_QUANTILE)]))
    horizon = time.whole_steps(time.horizon(poles, rate), up=True)
    stroke = np.quantile(abs(points @ regulator.k.T), _HIGH_QUANTILE, axis=0)

    times = np.geomspace(1 / rate, horizon, _TRANSIENT_TIMES)
    flows = time.transition(start.matrix if start.is_stable else optimal, times)
    kicks = unit.linearisation.b * push / (rate * time.tick)
    return Scales(float(rate), float(horizon), push / _excess(flows @ kicks), stroke, 1 / _excess(flows), _room(flows))


def room_of(loop: ClosedLoop, times: np.ndarray) -> float:
    """`Scales.room` for any loop, from its linearisation at these times. One that is not stable gets no more."""
    return _room(loop.time.transition(loop.matrix, times)) if loop.is_stable else 1.0


def _room(flows: np.ndarray) -> float:
    return float(max(1.0, np.nanmax(abs(flows).sum(2)) / _ALLOWED_OVERSHOOT))


def _excess(responses: np.ndarray) -> np.ndarray:
    """For each column, how many times more than usual the farthest state swings out at any time. It is at least 1."""
    return np.asarray(np.fmax(np.nanmax(abs(responses), axis=(0, 1)) / _USUAL_OVERSHOOT, 1))
