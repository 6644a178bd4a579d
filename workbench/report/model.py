"""Sections that describe the declared model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.adjustments import Adjustment
from workbench.model.expressions import LONG, length, parts
from workbench.model.names import listing
from workbench.report.page import Block, Equations, Section, Table, number
from workbench.report.record import versions
from workbench.studies.records import adjustments

_ARITHMETIC = "Proofs assume IEEE 754 arithmetic, and a maths library as accurate as the manual states."
_ADJUSTED = {
    "equilibrium": "The resting value of {}",
    "cost centre": "The {} at which the cost is least",
    "cost slope": "The cost's slope in {} at rest",
    "cost offset": "The cost at rest",
    "policy": "The policy's {} at rest",
    "initial policy": "The initial policy's {} at rest",
}


def span(low: Any, high: Any) -> str:
    """Such as `-1 to 1`."""
    return f"{number(float(low))} to {number(float(high))}"


def model_section(
    plant: Plant, problem: Problem | None, description: str = "", loop: ClosedLoop | None = None
) -> Section:
    """The equations, the cost, the domain, the parameters, and whatever was moved in them or in the loop's policy."""
    blocks: list[Block] = [" ".join(part.split()) for part in description.split("\n\n") if part.strip()]
    blocks.append(
        Equations(dynamics_rows(plant.source or plant) + ([("running cost", problem.written_cost)] if problem else []))
    )
    if plant.source and plant.dt:
        quality = "has its linearisation" if plant.approximate else "is its step"
        blocks.append(
            f"The plant is sampled every {number(plant.dt)} s with its input held, and each step is charged the "
            f"running cost at its start. To rounding, this step model {quality}:"
        )
        blocks.append(Equations(dynamics_rows(plant)))
    elif plant.dt:
        blocks.append(f"The plant is discrete, with a step of {number(plant.dt)} s.")
    table: list[list[Any]] = [
        [x, "state", number(float(rest), 8), span(*ends)] for x, rest, ends in zip(plant.x, plant.x_rest, plant.domain)
    ]
    for u, rest, ends in zip(plant.u, plant.u_rest, plant.input_limits):
        table.append(
            [u, "input", number(float(rest), 8), span(*ends) if any(e.is_finite for e in ends) else "no limit"]
        )
    for p, value in plant.parameters.items():
        known = plant.parameter_ranges.get(p)
        table.append([p, "parameter", number(float(value), 8), span(*known) if known else "fixed"])
    return Section(
        "Model",
        [
            *blocks,
            Table(["Symbol", "Role", "At rest, or value", "Range"], table),
            *adjustment_blocks(plant, problem, loop),
        ],
    )


def dynamics_rows(plant: Plant) -> list[tuple[Any, Any]]:
    """Each state's equation."""
    return [(sp.Symbol(f"{x}^+" if plant.dt else f"{x}^′"), shown(rate)) for x, rate in zip(plant.x, plant.rates)]


def shown(expression: Any) -> Any:
    """An expression or a matrix, with a note in place of each entry that is too long to read."""
    if isinstance(expression, sp.MatrixBase):
        return expression.applyfunc(shown)
    return expression if length(expression) <= LONG else sp.Symbol(f"({len(parts(expression))} parts, not shown)")


def adjustment_blocks(plant: Plant, problem: Problem | None, loop: ClosedLoop | None = None) -> list[Block]:
    """A table of each number that is not used as it was declared, if there is any."""

    def row(move: Adjustment) -> list[Any]:
        what = _ADJUSTED[move.kind].format(move.symbol)
        return [what, number(move.declared, 10), number(move.used, 10), number(move.used - move.declared, 2)]

    rows = list(map(row, adjustments(plant, problem, loop)))
    caption = "Moved so that everything rests at one point. All claims and exported code use the new values."
    return [Table(["Adjusted", "Declared", "Used", "Change"], rows, caption)] if rows else []


def model_assumptions(plant: Plant, proofs: bool = True, ideal: bool = True) -> list[str]:
    """What every claim about this plant takes for granted, with or without proofs, and with an `ideal` loop or not."""
    items = ["The plant follows the declared equations inside the domain."]
    if plant.parameter_ranges and proofs:
        items.append(
            f"Proofs hold for every constant {listing(plant.parameter_ranges)} in range, unless a claim says "
            "otherwise. Tests use the values under Model."
        )
    elif plant.parameters:
        items.append("The parameters have exactly their declared values.")
    if plant.u and ideal:
        pace = "holds its input for each step" if plant.dt else "acts continuously"
        items.append(f"The controller sees the whole state exactly, and {pace}, with no delay.")
    if residual := abs(np.array(plant.residual, float)).max():
        items.append(f"A rounding residual of {number(residual, 2)} at the equilibrium is removed from the equations.")
    return items + [_ARITHMETIC] * proofs


def run_section(settings: Mapping[str, Any], seconds: Mapping[str, float]) -> Section:
    """What is needed to repeat the run."""
    rows = [
        ["Settings", listing(f"{name} = {value}" for name, value in settings.items() if value is not None)],
        ["Seconds", listing(f"{stage} {number(time, 2)}" for stage, time in seconds.items())],
        ["Versions", listing(f"{name} {version}" for name, version in versions().items())],
    ]
    return Section(
        "This run", [Table([], rows), "result.json holds every expression in full, as text for wb.read_expression."]
    )
