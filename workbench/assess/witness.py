"""Look for a run that refutes a claim about a box of starts. A run that is only slow refutes nothing."""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from workbench.assess.attractor import TOLERANCE, attractor_at
from workbench.assess.paths import (
    ALLOWANCE,
    Paths,
    Witness,
    by_name,
    declared_rest,
    held_paths,
    holds_its_input,
    parameter_corners,
)
from workbench.assess.simulator import Simulator
from workbench.model import ClosedLoop, Plant
from workbench.model.requirements import Box
from workbench.numerics.boxes import corners, spread

_CORNERS = 256
_INNER_STARTS = 256
_PARAMETER_CORNERS = 32
_SUSPECTS = 3  # runs that are replayed for each set of parameter values
_REPLAY_TIMES = 2000
_PATIENCE = 4  # horizons for which a suspect is followed, so that it has closed in on whatever attracts it
_SHOWN_PERIODS = 20
# A held loop is stepped and stored period by period, and a run that fails does so early.
_MOST_HELD_PERIODS = 4000
_HELD_SHARE = 0.2  # of the simulator's horizon


def box_points(box: Box, corner_count: int, inner_count: int) -> np.ndarray:
    """Corners of a box, and then other points of it, in the user's units."""
    low, high = np.array(box, float).T
    return np.vstack([corners(low, high, corner_count), spread(low, high, inner_count)])


def near_rest(plant: Plant, share: float) -> Box:
    """The domain, shrunk toward the equilibrium to this share of its size."""
    ends = zip(plant.x_rest, plant.domain)
    return tuple((rest + share * (low - rest), rest + share * (high - rest)) for rest, (low, high) in ends)


def failing_run(
    simulator: Simulator, box: Box, accuracy: Mapping[sp.Symbol, float], settling_time: float | None
) -> Witness | None:
    """A run from the box that leaves the domain, is not within the accuracy in time, or is caught away from rest."""
    loop = simulator.loop
    starts = box_points(box, _CORNERS, _INNER_STARTS)
    if holds_its_input(loop):
        paths = held_paths(loop, starts, _held_horizon(simulator, settling_time))
        witness = _breach(paths, accuracy, settling_time)
        if witness or loop.hardware:  # under errors that never end, no run shows where the state stays for good
            return witness
    for parameters in parameter_corners(loop.plant, _PARAMETER_CORNERS):
        search = _Search(simulator.varied(parameters), parameters, accuracy, settling_time)
        if witness := search.among(loop.plant.unit.points(starts)):
            return witness
    return None


def _held_horizon(simulator: Simulator, settling_time: float | None) -> float:
    period = simulator.loop.period or 0.0
    return max(min(_HELD_SHARE * float(simulator.times[-1]), _MOST_HELD_PERIODS * period), 1.5 * (settling_time or 0))


def _breach(paths: Paths, accuracy: Mapping[sp.Symbol, float], settling_time: float | None) -> Witness | None:
    return paths.leaving_domain() or paths.missing_accuracy(accuracy, settling_time or np.inf)


class _Search:
    """For one set of parameter values: run every start, and replay the worst at a far tighter tolerance."""

    def __init__(
        self,
        simulator: Simulator,
        parameters: Mapping[sp.Symbol, float],
        accuracy: Mapping[sp.Symbol, float],
        settling_time: float | None,
    ) -> None:
        self.simulator = simulator
        self.loop: ClosedLoop = simulator.loop
        self.parameters = parameters
        self.accuracy = accuracy
        self.settling_time = settling_time
        self.times = simulator.rig.on_grid(np.union1d(simulator.times, [settling_time or 0]))

    def among(self, starts: np.ndarray) -> Witness | None:
        """The starts are in unit coordinates."""
        unit = self.loop.plant.unit
        runs = self.simulator.run(starts, self.times)
        allowed = np.array([self.accuracy.get(x, np.inf) for x in self.loop.plant.x]) / unit.scale
        late = runs.states[:, self.times >= (self.settling_time or np.inf)]
        lateness = np.nan_to_num(abs(late) / allowed).max((1, 2), initial=0)
        badness = np.maximum(runs.reach, lateness)
        suspects = np.flatnonzero(~runs.settled | (badness > 1))
        worst = suspects[np.argsort(-badness[suspects], kind="stable")]
        return next(filter(None, map(self._replayed, starts[worst[:_SUSPECTS]])), None)

    def _paths(self, start: np.ndarray, end: float) -> Paths:
        """One run. After it has come to rest or run away, it stays at its last state."""
        unit = self.loop.plant.unit
        even = self.simulator.rig.on_grid(np.linspace(0, end, _REPLAY_TIMES))
        times = np.union1d(even, self.times[self.times <= end])
        runs = self.simulator.run(start[None], times, TOLERANCE)
        points = np.where(np.isnan(runs.states), runs.final[:, None], runs.states)
        values = {p: np.array([value]) for p, value in self.parameters.items()}
        return Paths(self.loop, times, unit.states(points), unit.x_rest[None], values)

    def _replayed(self, start: np.ndarray) -> Witness | None:
        paths = self._paths(start, _PATIENCE * self.times[-1])
        if rough := _breach(paths, self.accuracy, self.settling_time):
            closer = self._paths(start, 1.2 * rough.figures["time"])
            return _breach(closer, self.accuracy, self.settling_time) or rough
        return self._caught(start, paths)

    def _caught(self, start: np.ndarray, paths: Paths) -> Witness | None:
        plant = self.loop.plant
        end = plant.unit.points(paths.states[0, -1])
        if not (self._is_astray(end) and (attractor := attractor_at(self.simulator, end))):
            return None
        shown = self._paths(start, _SHOWN_PERIODS * attractor.period if attractor.period else self.times[-1] / 2)
        point = by_name(plant.x, plant.unit.states(attractor.point))
        return shown.witness(0, "cycle" if attractor.period else "rest point", point=point, period=attractor.period)

    def _is_astray(self, point: np.ndarray) -> bool:
        """Where parameters move the equilibrium, the state need only settle within the required accuracy."""
        plant = self.loop.plant
        if not plant.moving_parameters:
            return bool(point.any())
        allowed = np.array([self.accuracy.get(x, np.inf) for x in plant.x]) / plant.unit.scale
        return bool((abs(point - plant.unit.points(declared_rest(plant))) > allowed + ALLOWANCE).any())
