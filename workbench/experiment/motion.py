"""How a plant moves, as a graph: its rates, its next state, or the integral over one step of a sampled plant."""

from collections.abc import Sequence
from functools import lru_cache

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Graph, Law, schemes
from workbench.errors import InputError
from workbench.model import Plant
from workbench.numerics.boxes import spread

_MOST_SUBSTEPS = 128
_ACCURATE, _ROUGH = 1e-10, 1e-5


def formulas(plant: Plant) -> tuple[sp.Expr, ...]:
    """What `motion` takes, in unit coordinates: the plant's own rates or, for a sampled plant, the continuous ones."""
    return (_integrated(plant) or plant).unit.rates


def motion(plant: Plant, rates: ca.SX, z: ca.SX, held: ca.SX, slots: ca.SX) -> ca.SX:
    """z' or the next z, from the graph of `formulas`. Its other symbols are `held` for the step, or are `slots`."""
    if not _integrated(plant):
        return rates
    return _advanced(schemes.System(ca.SX.sym("t"), z, held, slots, rates, z.numel()), plant.dt, substeps(plant))


def motion_law(plant: Plant, free: Sequence[sp.Symbol] = (), extra: Sequence[sp.Expr] = ()) -> Law:
    """From z, v and the `free` parameters to z' or the next z, followed by any `extra` expressions of them."""
    unit, n = plant.unit, len(plant.x)
    symbols = [*unit.z, *unit.v, *free]
    point = ca.SX.sym("point", len(symbols))
    graph = Graph(dict(zip(symbols, ca.vertsplit(point))))
    rates, others = graph.column(formulas(plant)), graph.column(extra)
    moved = motion(plant, rates, point[:n, 0], point[n:, 0], graph.slots)
    return Law.build(point, graph.slots, ca.vertcat(moved, others), graph.values(plant.parameters))


def _integrated(plant: Plant) -> Plant | None:
    """The continuous plant, unless the step model is exact whatever is varied."""
    return plant.source if plant.approximate or plant.parameters else None


def _advanced(system: schemes.System, dt: float | None, count: int) -> ca.SX:
    substep, state = (
        system.subroutine([system.t, system.x], schemes.explicit(system, ca.SX(dt) / count).state),
        system.x,
    )
    for _ in range(count):
        state = substep(0, state)
    return state


@lru_cache(maxsize=16)
def substeps(plant: Plant) -> int:
    """How many steps of the order-8 scheme make one sample, found by doubling them on samples of the domain.

    The error is then below 1e-10 of the domain or, where a kink keeps it from falling that fast, below 1e-5.
    """
    unit, n = plant.unit, len(plant.x)
    law = Law.of(unit.z + unit.v, [plant.nominal(rate) for rate in formulas(plant)])
    point, slots = law.function.sx_in()
    system = schemes.System(ca.SX.sym("t"), point[:n, 0], point[n:, 0], slots, law.function(point, slots), n)
    push = min(0.3, abs(np.linalg.eigvals(unit.linearisation.a) - 1).max() + 0.05)
    strokes = push / np.maximum(np.linalg.norm(unit.linearisation.b, axis=0), 1e-3 * push)
    low, high = np.maximum(-strokes, unit.input_low), np.minimum(strokes, unit.input_high)
    points = spread(np.append(unit.low, low), np.append(unit.high, high), 120)

    def reached(count: int) -> np.ndarray:
        return Law.build(point, slots, _advanced(system, plant.dt, count), law.weights)(points)

    count, coarse, before = 1, reached(1), np.inf
    while count <= _MOST_SUBSTEPS:
        fine = reached(2 * count)
        with np.errstate(all="ignore"):
            kept = unit.reach(fine) <= 2
            error = np.nan_to_num(abs(coarse - fine)[kept], nan=np.inf).max() if kept.mean() > 0.2 else np.inf
        if error < _ACCURATE or before / 30 < error < _ROUGH:
            return count
        count, coarse, before = 2 * count, fine, error
    raise InputError(
        f"The plant is too stiff or too rough to integrate over dt = {plant.dt:g} s in {_MOST_SUBSTEPS} steps. Sample "
        "it faster, replace its fastest states by their steady values, or smooth any jump."
    )
