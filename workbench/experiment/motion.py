"""How a plant moves, as a graph: its rates, its next state, or the integral over one step of a sampled plant."""

from collections.abc import Sequence
from functools import lru_cache

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Graph, Law, schemes
from workbench.errors import InputError
from workbench.model import Plant
from workbench.model.expressions import substitute_all
from workbench.numerics.boxes import spread

_MOST_SUBSTEPS = 128  # each is a call in the graph of a step, which learners differentiate
# The error of one sample, in domains: that aimed at, and that put up with where a kink keeps it from falling fast.
_ACCURATE = 1e-10
_ROUGH = 1e-5
_SMOOTH_GAIN = 30  # halving a smooth step of order 8 gains 256, and one across a kink gains 4
_SAMPLES = 120
# Inputs are sampled as large as move the state this far in one step: as far as it moves by itself, within these ends.
_LEAST_PUSH = 0.05
_MOST_PUSH = 0.3
_LARGEST_INPUT = 1000  # for one that hardly acts at rest
_COUNTED = 2  # domains from rest. A step that ends farther out is not judged
_FEWEST_COUNTED = 0.2  # of the samples. With fewer, the integration has blown up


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
    unit = plant.unit
    n = len(plant.x)
    symbols = [*unit.z, *unit.v, *free]
    point = ca.SX.sym("point", len(symbols))
    graph = Graph(dict(zip(symbols, ca.vertsplit(point))))
    rates = graph.column(formulas(plant))
    others = graph.column(extra)
    moved = motion(plant, rates, point[:n, 0], point[n:, 0], graph.slots)
    return Law.build(point, graph.slots, ca.vertcat(moved, others), graph.values(plant.parameters))


def _integrated(plant: Plant) -> Plant | None:
    """The continuous plant, unless the step model is exact whatever is varied."""
    return plant.source if plant.approximate or plant.parameters else None


def _advanced(system: schemes.System, dt: float | None, count: int) -> ca.SX:
    """The state after dt, by `count` equal steps of the explicit scheme."""
    substep = system.subroutine([system.t, system.x], schemes.explicit(system, ca.SX(dt) / count).state)
    state = system.x
    for _ in range(count):
        state = substep(0, state)
    return state


def _samples(plant: Plant) -> np.ndarray:
    """Rows of (z, v) over the domain and the inputs that a controller would use there."""
    unit = plant.unit
    linear = unit.linearisation
    push = min(_MOST_PUSH, abs(np.linalg.eigvals(linear.a) - 1).max() + _LEAST_PUSH)
    strokes = push / np.maximum(np.linalg.norm(linear.b, axis=0), push / _LARGEST_INPUT)
    low = np.append(unit.low, np.maximum(-strokes, unit.input_low))
    high = np.append(unit.high, np.minimum(strokes, unit.input_high))
    return spread(low, high, _SAMPLES)


@lru_cache(maxsize=16)
def substeps(plant: Plant) -> int:
    """How many steps of the order-8 scheme make one sample, found by doubling them on samples of the domain."""
    unit = plant.unit
    n = len(plant.x)
    law = Law.of(unit.z + unit.v, substitute_all(formulas(plant), plant.parameters))
    point, slots = law.function.sx_in()
    system = schemes.System(ca.SX.sym("t"), point[:n, 0], point[n:, 0], slots, law.function(point, slots), n)
    points = _samples(plant)

    def reached(count: int) -> np.ndarray:
        return Law.build(point, slots, _advanced(system, plant.dt, count), law.weights)(points)

    count = 1
    coarse = reached(count)
    last_error = np.inf
    while count <= _MOST_SUBSTEPS:
        fine = reached(2 * count)
        with np.errstate(all="ignore"):
            counted = unit.reach(fine) <= _COUNTED
            errors = np.nan_to_num(abs(coarse - fine)[counted], nan=np.inf)
        error = errors.max() if counted.mean() > _FEWEST_COUNTED else np.inf
        if error < _ACCURATE or last_error / _SMOOTH_GAIN < error < _ROUGH:
            return count
        count *= 2
        coarse = fine
        last_error = error
    raise InputError(
        f"The plant is too stiff or too rough to integrate over dt = {plant.dt:g} s in {_MOST_SUBSTEPS} steps. Sample "
        "it faster, replace its fastest states by their steady values, or smooth any jump."
    )
