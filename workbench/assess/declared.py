"""Run the exported controller on the plant as it was declared.

The provers and the rig share one shifted and scaled form of the loop, so a mistake in that form would fool both. These
runs use the declared equations, the user's units and scipy's integrator, and so share none of it.
"""

from collections.abc import Callable

import numpy as np

from workbench.assess.paths import Paths, held_paths, holds_its_input, parameter_corners
from workbench.codegen import Law
from workbench.export.controller import Controller
from workbench.model import ClosedLoop

_PARAMETER_CORNERS = 32
_TOLERANCE = 1e-9  # of a state's scale, and a thousandth of what a run may pass a limit by
# A loop that slides along a jump takes endless tiny steps. Its runs are cut short, which can only miss a failure.
_MOST_STEPS = 3000

Rates = Callable[[np.ndarray], np.ndarray]


def declared_paths(loop: ClosedLoop, starts: np.ndarray, duration: float, pushes: np.ndarray | float = 0.0) -> Paths:
    """Runs from starts in the user's units, each at a corner of the ranges, with `pushes` added to its inputs."""
    plant = loop.plant
    if holds_its_input(loop):
        return held_paths(loop, starts, min(duration, _MOST_STEPS * (plant.dt or np.inf)), pushes)
    cases = parameter_corners(plant, _PARAMETER_CORNERS)
    picks = np.random.default_rng(0).permutation(len(starts)) % len(cases)
    parameters = {p: np.array([cases[k][p] for k in picks]) for p in plant.parameter_ranges}
    values = np.empty((len(starts), len(plant.parameters)))
    for column, (p, value) in enumerate(plant.parameters.items()):
        values[:, column] = parameters.get(p, float(value))

    equations = Law.of([*plant.x, *plant.u, *plant.parameters], plant.rates)
    controller = Controller.of(loop) if plant.u else lambda states: states[:, :0]
    low, high = np.array(plant.input_limits, float).reshape(-1, 2).T

    def rates(states: np.ndarray) -> np.ndarray:
        inputs = np.clip(controller(states) + pushes, low, high)
        return equations(np.hstack([states, inputs, values]))

    with np.errstate(all="ignore"):
        if plant.dt:
            times, states = _iterated(rates, starts, plant.dt, duration)
        else:
            times, states = _integrated(rates, starts, plant.unit.scale, duration)
    goals = np.broadcast_to(plant.unit.x_rest, starts.shape)
    return Paths(loop, times, states.swapaxes(0, 1), goals, parameters)


def _iterated(following: Rates, starts: np.ndarray, dt: float, duration: float) -> tuple[np.ndarray, np.ndarray]:
    states = [starts]
    for _ in range(int(min(np.ceil(duration / dt), _MOST_STEPS))):
        states.append(following(states[-1]))
    return dt * np.arange(len(states)), np.array(states)


def _integrated(rates: Rates, starts: np.ndarray, scale: np.ndarray, duration: float) -> tuple[np.ndarray, np.ndarray]:
    """All runs as one system, whose Jacobian is banded. The unknowns are the offsets from the starts."""
    from scipy.integrate import LSODA

    def stacked(_: float, offsets: np.ndarray) -> np.ndarray:
        return rates(starts + offsets.reshape(starts.shape)).ravel()

    band = len(scale) - 1
    errors = np.tile(_TOLERANCE * scale, len(starts))
    solver = LSODA(stacked, 0, np.zeros(starts.size), duration, rtol=_TOLERANCE, atol=errors, lband=band, uband=band)
    times = [0.0]
    states = [starts]
    while solver.status == "running" and len(times) < _MOST_STEPS and np.isfinite(states[-1]).all():
        if solver.step() is None:
            times.append(solver.t)
            states.append(starts + solver.y.reshape(starts.shape))
    return np.array(times), np.array(states)
