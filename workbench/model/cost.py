"""Split a running cost into S(x) + (u - u_rest)' R (u - u_rest), centred exactly on the equilibrium."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.equilibrium import typing_error
from workbench.model.evaluate import Precise, vectorised
from workbench.model.expressions import decimal, parts, substitute
from workbench.model.plant import Plant
from workbench.model.text import assignment, text
from workbench.numerics.boxes import spread

_FORM = "Write the cost as S(x) + (u - u_rest)' R (u - u_rest), with R constant and positive definite."


@dataclass(frozen=True)
class SplitCost:
    """The exact S and R, and Q with S = z' Q z near the equilibrium in unit coordinates."""

    state_cost: sp.Expr
    input_weight: sp.ImmutableMatrix
    q: np.ndarray


def split_cost(plant: Plant, cost: sp.Expr) -> SplitCost:
    """Check and split an inner expression that has no parameters left."""
    weight, centre = _input_part(plant, cost)
    state_cost = _centred(plant, substitute(cost, dict(zip(plant.u, centre))))
    unit = plant.unit
    q = Precise(plant.x, [state_cost]).hessian(plant.x_rest) * np.outer(unit.scale, unit.scale) / 2
    if np.isnan(q).any():
        raise InputError("The cost has a kink at the equilibrium. Make it smooth there: for Abs(x), write x**2.")
    _check_nonnegative(plant, state_cost, q)
    return SplitCost(state_cost, weight, q)


def without_tangent(plant: Plant, function: sp.Expr) -> sp.Expr:
    """A function of the states, less its value and slope at the equilibrium. Proofs rely on this being exact."""
    # The derivative of sinc has no value at zero, where sinc agrees with 1 to first order.
    flat = {p: sp.S.One for p in parts(function) if isinstance(p, sp.sinc) and plant.at_rest(p.args[0]) == 0}
    slopes = (plant.at_rest(substitute(function, flat).diff(x)) for x in plant.x)
    tangent = (s * (x - rest) for x, rest, s in zip(plant.x, plant.x_rest, slopes) if not s.has(sp.nan))
    return function - plant.at_rest(function) - sp.Add(*tangent)


def _input_part(plant: Plant, cost: sp.Expr) -> tuple[sp.ImmutableMatrix, list[sp.Expr]]:
    """R, and the input at which the cost is least."""
    terms = sp.Add(*(term for term in sp.Add.make_args(cost) if term.has(*plant.u)))
    polynomial = sp.expand(terms).as_poly(*plant.u) if terms.is_polynomial(*plant.u) else None
    if polynomial is None or polynomial.total_degree() > 2:
        raise InputError(f"The cost is not quadratic in the inputs, because of {text(terms, 6)}. {_FORM}")
    for powers, coefficient in polynomial.terms():
        if any(powers) and coefficient.free_symbols and sp.simplify(coefficient).free_symbols:
            term = coefficient * sp.prod(u**k for u, k in zip(plant.u, powers))
            raise InputError(f"The cost has the state-input cross term {text(term, 6)}. Remove it. {_FORM}")
    terms = sp.Add(*(sp.simplify(c) * sp.prod(map(pow, plant.u, k)) for k, c in polynomial.terms() if any(k)))
    weight = sp.ImmutableMatrix(sp.hessian(terms, plant.u) / 2)
    r = np.array(weight, float)
    for u, entry in zip(plant.u, r.diagonal()):
        if entry <= 0:
            raise InputError(f"The cost does not rise with {u}. Add a term such as {u}**2. {_FORM}")
    if np.linalg.eigvalsh(r / np.sqrt(np.outer(r.diagonal(), r.diagonal())))[0] < 1e-12:
        raise InputError(f"The cost is indefinite or singular in the inputs: R = {r.tolist()}. {_FORM}")
    slope = sp.Matrix([substitute(terms.diff(u), dict.fromkeys(plant.u, sp.S.Zero)) for u in plant.u])
    centre = list(weight.LUsolve(-slope / 2))
    for u, least, rest, typed in zip(plant.u, centre, plant.u_rest, plant.typed_rest[len(plant.x) :]):
        if min(abs(float(least - rest)), abs(float(least - typed))) > 2e-3 * abs(float(rest)):
            raise InputError(
                f"The cost is least at {u} = {float(least):.6g}, but holding the equilibrium takes {u} = "
                f"{float(rest):.6g}, so the total cost would be infinite. Charge for ({text(u - rest, 6)})**2 instead."
            )
    return weight, centre


def _centred(plant: Plant, state_cost: sp.Expr) -> sp.Expr:
    """Move the minimum of S onto the equilibrium, if it is only a typing error away."""
    plant.check_finite(state_cost, "The cost")
    function, scale = Precise(plant.x, [state_cost]), plant.unit.scale
    slack = 10 * typing_error(plant.x_rest, scale)
    centre = next((p for p in (plant.x_rest, plant.typed_rest[: len(scale)]) if not function.jacobian(p).any()), None)
    if centre is None:
        curvature = np.nan_to_num(function.hessian(plant.x_rest)) * np.outer(scale, scale)
        move = scale * (np.linalg.pinv(curvature, 1e-12) @ (np.nan_to_num(function.jacobian(plant.x_rest)[0]) * scale))
        moved = tuple(rest - decimal(step) for rest, step in zip(plant.x_rest, move))
        centre = moved if (abs(move) <= slack / 5).all() else plant.x_rest
    size = abs(vectorised(plant.x, [state_cost])(plant.unit.states(spread(plant.unit.low, plant.unit.high, 200)))).max()
    value, slope = function.value(centre)[0], np.nan_to_num(function.jacobian(centre)[0]) * scale
    if abs(value) > 1e-6 * size or abs(slope).max() > 1e-5 * size:
        fault = f"is {value:.6g}" if abs(value) > 1e-6 * size else f"has a slope in {plant.x[abs(slope).argmax()]}"
        raise InputError(
            f"The cost must be zero and least at the equilibrium, {assignment(plant.x, plant.x_rest)}, and it {fault} "
            "there. Charge for each state's distance from its resting value, as in (x - x_rest)**2."
        )
    shift = {x: x - rest + least for x, rest, least in zip(plant.x, plant.x_rest, centre)}
    return without_tangent(plant, substitute(state_cost, shift))


def _check_nonnegative(plant: Plant, state_cost: sp.Expr, q: np.ndarray) -> None:
    unit = plant.unit
    sizes, directions = np.linalg.eigh(q)
    points = spread(unit.low, unit.high, 3000)
    weakest = directions[:, 0] / unit.reach(directions[:, 0])
    points = unit.states(np.vstack([points, points / 4, np.outer(np.geomspace(1e-3, 1, 20), weakest)]))
    values = vectorised(plant.x, [state_cost])(points)[:, 0]
    if values.min() < -1e-12 * abs(values).max() or sizes[0] < -1e-12 * abs(sizes).max():
        raise InputError(
            f"The cost is indefinite: its state part is {values.min():.4g} at "
            f"{assignment(plant.x, points[values.argmin()])}. Make it zero or more everywhere in the domain."
        )
