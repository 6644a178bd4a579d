"""How a deployed loop answers a step of a set point, a disturbance or a load, and how it settles from its starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import sympy as sp

from workbench.codegen.firmware import runtime_of
from workbench.experiment.deployed import DeployedRuns, run_deployed
from workbench.experiment.deployed_conditions import Conditions, Constant, corner_points, hardware_of, range_table
from workbench.experiment.deployed_linear import LinearLoop, parameter_slopes
from workbench.model import ClosedLoop

_RUNS = 8  # from the box of starts: more would hide the tube behind them
_POINTS = 400  # that are kept of each run
_MOST_PERIODS = 50_000
_MOST_STEPS = 4  # of each kind
_NEGLIGIBLE = 1e-6  # of what a move across the domain does to the rates
_RISE = (0.1, 0.9)  # of the step
_BAND = 0.02  # of the step
_PUSH = 0.1  # a step at an input moves the linearised loop by this share of the domain, or uses this much of its range

Kind = Literal["starts", "setpoint", "disturbance", "parameter", "input"]


class Bounds(NamedTuple):
    """On the states from each of a response's times to the next, of shape (times - 1, states). They may be infinite."""

    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Response:
    """Runs in the user's units. All but those from the starts begin at rest, with no sensor error.

    Attributes:
        kind, subject, values: what steps at time zero, and to which value in each run.
        states, inputs: of shape (runs, times, size).
        peaks: each state's largest distance from its goal, of shape (runs, states).
        setpoints: of shape (runs, set points).
        steps: for a set point, each run's rise time, overshoot and settling time. A time is NaN if it never came.
        tubes: proved bounds that hold the runs.
    """

    kind: Kind
    subject: sp.Symbol | None
    values: tuple[float, ...]
    times: np.ndarray
    states: np.ndarray
    inputs: np.ndarray
    peaks: np.ndarray
    setpoints: np.ndarray
    steps: tuple[tuple[float, float, float], ...] = ()
    tubes: tuple[Bounds, ...] = ()


def responses(loop: ClosedLoop, starts: Sequence[Sequence[Any]] | None, duration: float) -> tuple[Response, ...]:
    """From the corners of the box of `starts` under extreme conditions, and then each step from rest."""
    plant = loop.plant
    duration = min(duration, _MOST_PERIODS * float(hardware_of(loop).period))
    found = []
    if starts is not None:
        points = corner_points(np.array(starts, float), _RUNS)
        runs = run_deployed(loop, points, duration, Conditions.extreme(loop, len(points), duration), escape=2.0)
        found.append(_thinned("starts", None, (), runs))
    for kind, subject, values, conditions in _steps(loop):
        runs = run_deployed(loop, np.tile(plant.unit.x_rest, (len(values), 1)), duration, conditions, escape=2.0)
        response = _thinned(kind, subject, values, runs)
        if kind == "setpoint":
            paths = runs.states[..., plant.x.index(subject)]
            response = replace(response, steps=tuple(map(_step_figures, [runs.times] * len(paths), paths, values)))
        found.append(response)
    return tuple(found)


def _steps(loop: ClosedLoop) -> Iterator[tuple[Kind, sp.Symbol, tuple[float, ...], Conditions]]:
    """To each end of each declared range. With no disturbance or load declared, a step at each input stands in."""
    plant, hardware = loop.plant, hardware_of(loop)

    def ends(pair: tuple[sp.Expr, sp.Expr], usual: sp.Expr) -> tuple[float, ...]:
        return tuple(dict.fromkeys(float(end) for end in pair if end != usual))

    def with_column(usual: Any, column: int, values: tuple[float, ...]) -> Constant:
        rows = np.tile(np.array(usual, float), (len(values), 1))
        rows[:, column] = values
        return Constant(rows)

    for k, (x, pair) in enumerate(list(hardware.setpoints.items())[:_MOST_STEPS]):
        if values := ends(pair, plant.x_rest[plant.x.index(x)]):
            yield (
                "setpoint",
                x,
                values,
                Conditions(setpoints=with_column(runtime_of(loop).default_setpoints, k, values)),
            )
    calm = [plant.parameters[p] for p in hardware.disturbances]
    for k, (p, pair) in enumerate(list(hardware.disturbances.items())[:_MOST_STEPS]):
        values = ends(pair, plant.parameters[p])
        yield "disturbance", p, values, Conditions(disturbances=with_column(calm, k, values))
    loads = [p for p, moves in zip(plant.parameter_ranges, _moves_rest(loop)) if moves]
    for p in loads[:_MOST_STEPS]:
        values = ends(plant.parameter_ranges[p], plant.parameters[p])
        yield "parameter", p, values, Conditions(parameters={p: np.array(values)})
    if not (loads or hardware.disturbances):
        for k, (u, push) in enumerate(zip(plant.u[:_MOST_STEPS], _pushes(loop))):
            yield "input", u, (push,), Conditions(pushes=with_column(np.zeros(len(plant.u)), k, (push,)))


def _moves_rest(loop: ClosedLoop) -> np.ndarray:
    """Which ranged parameters act at rest, as a load does and a friction coefficient or an input's gain does not."""
    plant = loop.plant
    widths = np.diff(range_table(plant.parameter_ranges))[:, 0]
    pushes = abs(parameter_slopes(plant, tuple(plant.parameter_ranges))).max(0) * widths
    return np.asarray(pushes > _NEGLIGIBLE * abs(plant.time.motion_matrix(loop.matrix)).max())


def _pushes(loop: ClosedLoop) -> list[float]:
    """For each input, a step that the loop can take. None if the loop is unstable at rest, where any step is lost."""
    linear, unit = LinearLoop.of(loop, hardware_of(loop)), loop.plant.unit
    if not linear.is_stable:
        return []
    pushes = []
    for column, limit in zip(linear.b.T, np.minimum(-unit.input_low, unit.input_high)):
        pushed = replace(linear, disturbance=column[:, None])
        moved = pushed.peak_response(np.zeros(linear.noise.shape[1]), np.ones(1))[0][: len(unit.z)].max()
        pushes.append(float(f"{_PUSH * min(limit, 1 / (moved or 1)):.1g}"))
    return pushes


def _thinned(kind: Kind, subject: Any, values: tuple[float, ...], runs: DeployedRuns) -> Response:
    kept = np.unique(np.linspace(0, len(runs.times) - 1, _POINTS).round().astype(int))
    tracked = [runs.loop.plant.x.index(x) for x in hardware_of(runs.loop).setpoints]
    paths = runs.times[kept], runs.states[:, kept], runs.inputs[:, kept]
    return Response(kind, subject, values, *paths, runs.errors_after(0), runs.goals[:, tracked])


def _step_figures(times: np.ndarray, path: np.ndarray, goal: float) -> tuple[float, float, float]:
    """The time from 10% to 90% of the step, the overshoot as a share of it, and the time to settle within 2%."""
    share = (path - path[0]) / (goal - path[0])
    first, last = (times[np.argmax(share >= level)] if (share >= level).any() else np.nan for level in _RISE)
    outside = np.flatnonzero(~(abs(share - 1) <= _BAND))[-1]
    settled = times[outside + 1] if outside + 1 < len(times) else np.nan
    return float(last - first), float(max(np.nanmax(share) - 1, 0)), float(settled)
