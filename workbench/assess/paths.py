"""Runs in the user's units, whatever made them, and the first place where one breaks a promise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import sympy as sp

from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions, Constant
from workbench.model import ClosedLoop, Plant

# Of a state's scale. A run must pass a limit by this much, which is far above the error of its integration.
ALLOWANCE = 1e-6
# States are recorded this many times for each radian of the plant's own motion, so that a long hold shows its swing.
_POINTS_IN_A_RADIAN = 4
_MOST_POINTS = 16  # in a period

Kind = Literal["domain", "accuracy", "rest point", "cycle", "rise", "cost"]


@dataclass(frozen=True, repr=False, eq=False)
class Witness:
    """A run that contradicts a claim.

    Attributes:
        kind: what it does. It leaves the `domain`, misses the `accuracy`, is caught by another `rest point` or a
            `cycle`, makes a Lyapunov function `rise`, or has too high a `cost`.
        parameters: the values of the parameters that have a range.
        figures: plain values that say where and by how much.
        cheaper: for a `cost`, the times and states of a run from the same start that costs too much less.
    """

    plant: Plant
    kind: Kind
    times: np.ndarray
    states: np.ndarray
    parameters: Mapping[sp.Symbol, float]
    figures: Mapping[str, Any]
    cheaper: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def start(self) -> np.ndarray:
        """The state at time zero."""
        return np.asarray(self.states[0])

    def record(self) -> dict[str, Any]:
        """As plain values, for a claim's figures and result.json."""
        start = by_name(self.plant.x, self.start)
        parameters = by_name(self.parameters, self.parameters.values())
        return {"kind": self.kind, "start": start, "parameters": parameters, **self.figures}

    def __repr__(self) -> str:
        return f"Witness({self.record()})"


@dataclass(frozen=True, eq=False)
class Paths:
    """`states` has shape (runs, times, states), and each entry of `parameters` has one value for each run.

    `goals`, of shape (runs, states), is where each run should settle: at its set points, and otherwise at rest.
    """

    loop: ClosedLoop
    times: np.ndarray
    states: np.ndarray
    goals: np.ndarray
    parameters: Mapping[sp.Symbol, np.ndarray] = field(default_factory=dict)

    def witness(self, run: int, kind: Kind, until: float = np.inf, **figures: Any) -> Witness:
        """One of the runs, up to a time."""
        kept = self.times <= until
        values = {p: float(each[run]) for p, each in self.parameters.items()}
        if hardware := self.loop.hardware:
            goals = by_name(self.loop.plant.x, self.goals[run])
            figures["setpoints"] = {x.name: goals[x.name] for x in hardware.setpoints}
            figures["disturbed"] = bool(hardware.disturbances or any(hardware.sensors.values()))
        return Witness(self.loop.plant, kind, self.times[kept], self.states[run, kept], values, figures)

    def leaving_domain(self) -> Witness | None:
        """The run that is first to be outside the domain, or to have no value."""
        plant = self.loop.plant
        low, high = np.array(plant.domain, float).T
        beyond = np.maximum(low - self.states, self.states - high) / plant.unit.scale
        outside = ~(beyond <= ALLOWANCE)
        if not outside.any():
            return None
        moment, run, state = np.argwhere(outside.swapaxes(0, 1))[0]
        time = float(self.times[moment])
        return self.witness(run, "domain", 1.2 * time, state=plant.x[state].name, time=time)

    def missing_accuracy(self, accuracy: Mapping[sp.Symbol, float], after: float) -> Witness | None:
        """The run that is farthest beyond an accuracy from the time `after` on, if any is."""
        plant = self.loop.plant
        allowed = np.array([accuracy.get(x, np.inf) for x in plant.x])
        goals = np.where(self.goals == plant.unit.x_rest, declared_rest(plant), self.goals)
        errors = abs(self.states - goals[:, None])
        errors[:, self.times < after] = 0
        excess = np.nan_to_num((errors - allowed) / plant.unit.scale, nan=0)
        run, moment, state = np.unravel_index(excess.argmax(), excess.shape)
        if excess[run, moment, state] <= ALLOWANCE:
            return None
        return self.witness(
            int(run),
            "accuracy",
            state=plant.x[state].name,
            time=float(self.times[moment]),
            error=float(errors[run, moment, state]),
            allowed=float(allowed[state]),
            goal=float(goals[run, state]),
        )


def declared_rest(plant: Plant) -> np.ndarray:
    """The resting values as the user typed them, from which accuracy is measured."""
    return np.array(plant.typed_rest[: len(plant.x)], float)


def holds_its_input(loop: ClosedLoop) -> bool:
    """Whether the loop has hardware or a sampled plant, so that the state also moves between the controller's steps."""
    return bool(loop.hardware or loop.plant.source)


def held_paths(loop: ClosedLoop, starts: np.ndarray, duration: float, pushes: np.ndarray | float = 0.0) -> Paths:
    """Runs of a loop that holds its input, under extreme parameters, set points, sensor errors and disturbances."""
    added = Constant(np.broadcast_to(pushes, (len(starts), len(loop.plant.u))))
    conditions = replace(Conditions.extreme(loop, len(starts), duration), pushes=added)
    plant = loop.plant.source or loop.plant
    radians = abs(np.linalg.eigvals(plant.unit.linearisation.a)).max() * (loop.period or 0)
    points = int(np.clip(np.ceil(_POINTS_IN_A_RADIAN * radians), 2, _MOST_POINTS))
    runs = run_deployed(loop, starts, duration, conditions, points=points)
    return Paths(loop, runs.times, runs.states, runs.goals, conditions.parameters)


def parameter_corners(plant: Plant, most: int) -> list[dict[sp.Symbol, float]]:
    """`Plant.range_corners` as floats."""
    return [{p: float(value) for p, value in corner.items()} for corner in plant.range_corners(most)]


def by_name(symbols: Iterable[sp.Symbol], values: Iterable[Any]) -> dict[str, Any]:
    """Name -> float, or a list of floats."""
    return {symbol.name: np.array(value, float).tolist() for symbol, value in zip(symbols, values)}
