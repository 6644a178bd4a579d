"""Prove that a box of starting states lies in a proved set."""

import decimal
from collections.abc import Mapping
from typing import Any

import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.results import Containment, Region, Suboptimality, level_sets
from workbench.errors import InputError
from workbench.model import Plant
from workbench.model.expressions import exact_number
from workbench.model.names import interval
from workbench.model.requirements import Box

_DEFAULT_SECONDS = 5.0  # a backstop: most boxes take milliseconds
_DIGITS = 3  # of a side's length, in the ends of a box that a prover chooses


def certify_starts(
    plant: Plant, region: Region, starts: Mapping[Any, Any], *, time_budget: float | None = None
) -> Containment:
    """Prove that every state in a box lies in a region that was proved for this plant.

    `starts` maps a state to (low, high) or to one value. A state that is left out is at rest.
    """
    if not (isinstance(plant, Plant) and isinstance(region, Region)):
        raise InputError("certify_starts needs a Plant, and then the Region that certify_region proved for it.")
    if plant.declaration != region.loop.plant.declaration:
        raise InputError("This region was proved for another plant. Call certify_region for this one.")
    return prove_starts(region, read_box(plant, starts), time_budget)


def prove_starts(proof: Region | Suboptimality, box: Box, time_budget: float | None = None) -> Containment:
    """As `certify_starts`, for the set of either kind of proof and the exact (low, high) of every state."""
    plant = proof.loop.plant
    function = proof.lyapunov if isinstance(proof, Region) else proof.value
    level, farthest = level_sets(plant, function).enclosing_level(box, Budget.of(time_budget, _DEFAULT_SECONDS))
    return Containment(proof.level > 0 and level <= proof.level, level, dict(zip(plant.states, map(float, farthest))))


def read_box(plant: Plant, starts: Mapping[Any, Any]) -> Box:
    """A user's state -> (low, high) or one value. It may reach outside the domain."""
    table = plant.names.table(starts, "starts", plant.x)
    box = []
    for x, rest in zip(plant.x, plant.x_rest):
        given = table.get(x, rest)
        what = f"The starting range of {x}"
        box.append(interval(given, what) if hasattr(given, "__len__") else (exact_number(given, what),) * 2)
    return tuple(box)


def rounded_inward(low: float, high: float) -> tuple[sp.Expr, sp.Expr]:
    """To a few digits of the range's width, however far from zero it lies."""
    place = sp.Rational(10) ** (decimal.Decimal(high - low).adjusted() + 1 - _DIGITS)
    hair = sp.Rational(1, 10**6)  # of a place, so that an end that was round before it became a float stays so
    return sp.ceiling(sp.Rational(low) / place - hair) * place, sp.floor(sp.Rational(high) / place + hair) * place
