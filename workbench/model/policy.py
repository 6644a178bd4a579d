"""Read a user's policy, and make it give exactly the resting input at the equilibrium."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.adjustments import ALLOWANCE, Adjustment, Kind, moves, typing_error
from workbench.model.equilibrium import Drift
from workbench.model.evaluate import Precise, Vectorised
from workbench.model.expressions import substitute_all
from workbench.model.names import listing

if TYPE_CHECKING:
    from workbench.model.plant import Plant

_NEGLIGIBLE = 1e-4  # of the policy's range over the domain, as for a constant that was typed as zero
_ROUNDING = 4 * np.finfo(float).eps  # a shift this small cannot move the point of rest
_SAMPLES = 50  # the range only scales a tolerance, so a rough one will do
_CORNERS = 16  # all those of four ranges. Each takes a search for the point of rest


def read_policy(plant: Plant, policy: Any, what: str) -> list[sp.Expr]:
    """A user's input -> expression, as one inner expression for each input.

    A column of expressions in the order of the inputs, such as -K x, or one expression for one input, also does.
    """
    if isinstance(policy, sp.Expr | sp.MatrixBase) and len(column := sp.flatten([policy])) == len(plant.u):
        policy = dict(zip(plant.u, column))
    table = plant.names.table(policy, what, plant.u)
    if missing := [u for u in plant.u if u not in table]:
        raise InputError(f"{what} gives nothing for {listing(missing)}. Give a dict with an entry for every input.")
    return [plant.adopt(table[u], f"{what} for {u}") for u in plant.u]


def centre_policy(
    plant: Plant, laws: Sequence[sp.Expr], what: str, kind: Kind = "policy"
) -> tuple[list[sp.Expr], tuple[Adjustment, ...]]:
    """The laws shifted to give the resting input at the equilibrium, and the shifts.

    A shift must be a typing error, and the loop under the laws as given must rest within the allowance.
    """
    given = [plant.at_rest(law) for law in laws]
    for u, law, value, rest in zip(plant.u, laws, given, plant.u_rest):
        if value != rest and not (value.is_real and abs(float(value - rest)) <= _slack(plant, law, rest)):
            raise InputError(
                f"{what} for {u} gives {sp.N(value, 6)} at the equilibrium, where the resting input is "
                f"{float(rest):.6g}, so the plant would not stay there. Write it as the resting input plus feedback."
            )
    if not np.allclose(np.array(given, float), plant.unit.u_rest, rtol=_ROUNDING, atol=0):
        for corner in plant.range_corners(_CORNERS):
            keeping_rest = {p: value for p, value in corner.items() if p not in plant.moving_parameters}
            _check_resting_point(plant, laws, plant.parameters | keeping_rest, what)
    centred = [law if value == rest else law - value + rest for law, value, rest in zip(laws, given, plant.u_rest)]
    return centred, tuple(moves(kind, plant.u, given, plant.u_rest))


def _slack(plant: Plant, law: sp.Expr, rest: sp.Expr) -> float:
    """How far the law may be off at the equilibrium, if the numbers in it were typed to four digits."""
    slopes = np.nan_to_num(Precise(plant.x, [law]).jacobian(plant.x_rest)[0])
    size = np.nanmax(abs(Vectorised(plant.x, [law - rest])(plant.unit.samples(_SAMPLES))))
    error = typing_error([*plant.x_rest, rest], plant.half_widths)
    return float(np.append(abs(slopes), 1) @ error + _NEGLIGIBLE * size)


def _check_resting_point(
    plant: Plant, laws: Sequence[sp.Expr], parameters: dict[sp.Symbol, sp.Expr], what: str
) -> None:
    rates = substitute_all(plant.rates, dict(zip(plant.u, laws)))
    drift = [entry - residual for entry, residual in zip(plant.time.drift(plant.x, rates), plant.residual)]
    point = Drift(drift, plant.x, parameters, plant.half_widths).complete(plant.x_rest)
    if point is None:
        fault = "has no point at rest near the equilibrium"
    else:
        shares = abs(np.array(point, float) - plant.unit.x_rest) / plant.half_widths
        if shares.max() <= ALLOWANCE:
            return
        worst = shares.argmax()
        fault = f"rests at {plant.x[worst]} = {float(point[worst]):.8g}, and not at {float(plant.x_rest[worst]):.8g}"
    resting = listing(f"{u} = {float(rest):.15g}" for u, rest in zip(plant.u, plant.u_rest))
    raise InputError(
        f"{what} does not give the resting input at the equilibrium, and under it the plant {fault}. "
        f"Write it as {resting} plus feedback that is zero there."
    )
