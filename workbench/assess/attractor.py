"""Whether a run has been caught by another rest point or by a cycle, and so will never come to rest.

Let F take a state T seconds on. If F moves a point p by r and contracts near it by the factor m < 1, it has a fixed
point within r / (1 - m) of p. That is a rest point or lies on a cycle. A run that is only slow fails this test: either
it still moves, or nothing contracts. All of it is simulation, so it can refute a claim and never prove one.
"""

from dataclasses import dataclass

import numpy as np

from workbench.assess.simulator import Simulator

TOLERANCE = 1e-12  # of the integrator, far below every figure that is compared here
_RETURN = 1e-7  # the largest r, as a share of the distance from rest
_CONTRACTION = 0.999  # the largest m. With _RETURN, it puts the fixed point 1e-4 of the way from p to rest at most.
_NUDGE = 1e-6  # of the distance from rest: the step of the differences that give F's Jacobian
_SAMPLES = 2000  # in which a run is searched for its first return
_SPANS = (1e-2, 1e-1, 1, 10)  # of the simulator's horizon, as a cycle's period owes nothing to the poles at rest
_NEAR = 0.05  # of the run's largest excursion: a sample this near to p may be a return
_NEWTON_STEPS = 4  # each squares the error of the period, which starts at one sample


@dataclass(frozen=True)
class Attractor:
    """A rest point, or a point of a cycle that takes `period` seconds."""

    point: np.ndarray
    period: float | None = None


def attractor_at(simulator: Simulator, point: np.ndarray) -> Attractor | None:
    """The attracting rest point or cycle that a point in unit coordinates has all but reached, if there is one."""
    horizon = float(simulator.times[-1])
    if _is_fixed(simulator, point, simulator.plant.dt or horizon, on_cycle=False):
        return Attractor(point)
    for span in _SPANS:
        period = _first_return(simulator, point, span * horizon)
        if period and _is_fixed(simulator, point, period, on_cycle=not simulator.plant.dt):
            return Attractor(point, period)
    return None


def _after(simulator: Simulator, points: np.ndarray, seconds: float) -> np.ndarray:
    """F, or NaN for a run that ends sooner."""
    return simulator.run(points, np.array([0, seconds]), TOLERANCE).states[:, -1]


def _is_fixed(simulator: Simulator, point: np.ndarray, seconds: float, on_cycle: bool) -> bool:
    """A continuous cycle always has one multiplier of 1, along itself, which is left out."""
    size = np.linalg.norm(point)
    nudges = _NUDGE * size * np.eye(len(point))
    images = _after(simulator, np.vstack([point, point + nudges, point - nudges]), seconds)
    if not (np.isfinite(images).all() and np.linalg.norm(images[0] - point) <= _RETURN * size):
        return False
    ahead, behind = np.split(images[1:], 2)
    multipliers = np.linalg.eigvals((ahead - behind) / (2 * _NUDGE * size))
    if on_cycle:
        multipliers = np.delete(multipliers, abs(multipliers - 1).argmin())
    return bool((abs(multipliers) <= _CONTRACTION).all())


def _first_return(simulator: Simulator, point: np.ndarray, span: float) -> float | None:
    """When the run from a point is first back there within `span` seconds, if it is."""
    dt = simulator.plant.dt
    times = dt * np.arange(_SAMPLES) if dt else np.linspace(0, span, _SAMPLES)
    offsets = simulator.run(point[None], times, TOLERANCE).states[0] - point
    distances = np.linalg.norm(offsets, axis=1)
    if dt:
        returns = 1 + np.flatnonzero(distances[1:] <= _RETURN * np.linalg.norm(point))
        return float(times[returns[0]]) if len(returns) else None
    ahead = offsets @ _velocity(simulator, point)
    near = distances[1:] <= _NEAR * np.nanmax(distances)
    returns = 1 + np.flatnonzero((ahead[:-1] < 0) & (ahead[1:] >= 0) & near)
    return _refined_period(simulator, point, float(times[returns[0]])) if len(returns) else None


def _refined_period(simulator: Simulator, point: np.ndarray, period: float) -> float | None:
    """Newton's method on (F(p) - p) . f(p) = 0, where f is the velocity."""
    velocity = _velocity(simulator, point)
    for _ in range(_NEWTON_STEPS):
        period -= float((_after(simulator, point[None], period)[0] - point) @ velocity / (velocity @ velocity))
        if not period > 0:
            return None
    return period


def _velocity(simulator: Simulator, point: np.ndarray) -> np.ndarray:
    """By a difference along the run, because the rig's parameters may not be the declared ones."""
    instant = _NUDGE * float(simulator.times[1])
    return np.asarray((_after(simulator, point[None], instant)[0] - point) / instant)
