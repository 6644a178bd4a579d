"""Check a running cost, centre it exactly on the equilibrium, and split it into S(x) + W(x, u - u_rest)."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.adjustments import ALLOWANCE, Adjustment, moves, typing_error
from workbench.model.evaluate import Precise, Vectorised
from workbench.model.expressions import decimal, dependents, substitute
from workbench.model.input_cost import InputCost
from workbench.model.plant import Plant
from workbench.model.tangent import without_tangent
from workbench.model.text import assignment, text
from workbench.numerics.boxes import spread

_ROUNDING = 1e-12  # of the size of what is compared
_SAMPLES = 3000  # at which the cost must not be negative: milliseconds, even for a long formula
_SIZE_SAMPLES = 300  # its size only scales tolerances, so a rough one will do
# Higher powers can hide a negative square, so the samples are repeated nearer to rest and along the weakest direction.
_NEAR = 1 / 4
_RAY = np.geomspace(1e-3, 1, 20)
_AXIS = np.linspace(0, 1, 9)  # where each state's own share of the cost is sampled, from edge to edge of its range
# What is left at the centre and removed, as shares of the cost along one state's own axis.
_MOST_OFFSET = 1e-6
_MOST_SLOPE = 1e-5
_TWO_TYPED = 2  # typing errors between the cost's centre and the equilibrium, as both were typed

Point = tuple[sp.Expr, ...]


@dataclass(frozen=True)
class SplitCost:
    """The exact S and W, and Q with S = z' Q z near the equilibrium in unit coordinates."""

    state_cost: sp.Expr
    input_cost: InputCost
    q: np.ndarray
    adjustments: tuple[Adjustment, ...]


def split_cost(plant: Plant, cost: sp.Expr) -> SplitCost:
    """Check and split an inner expression that has no parameters left."""
    idle = dict(zip(plant.u, plant.u_rest))
    plant.check_finite(substitute(cost, idle), "The cost")
    cost, adjustments = _centred(plant, cost)
    driven = dependents([cost], plant.u)
    terms = sp.Add.make_args(cost)
    input_terms = sp.Add(*(term for term in terms if term in driven))
    state_terms = sp.Add(*(term for term in terms if term not in driven))
    while_idle = substitute(input_terms, idle)
    state_cost = without_tangent(plant, state_terms + while_idle)

    units = np.append(plant.unit.scale, np.ones(len(plant.u)))
    form = Precise(plant.x + plant.u, [cost]).hessian(plant.x_rest + plant.u_rest) * np.outer(units, units) / 2
    if np.isnan(form).any():
        raise InputError("The cost has a kink at the equilibrium. Make it smooth there: for Abs(x), write x**2.")
    states = len(plant.x)
    _check_input_weight(plant, form[states:, states:])
    input_cost = InputCost(plant, without_tangent(plant, input_terms - while_idle), form, _size(plant, state_cost))
    _check_nonnegative(plant, state_cost, input_cost, form)
    return SplitCost(state_cost, input_cost, form[:states, :states], adjustments)


def _size(plant: Plant, state_cost: sp.Expr) -> float:
    return float(abs(Vectorised(plant.x, [state_cost])(plant.unit.samples(_SIZE_SAMPLES))).max())


def _check_input_weight(plant: Plant, r: np.ndarray) -> None:
    for u, rest, weight in zip(plant.u, plant.u_rest, r.diagonal()):
        if weight <= 0:
            raise InputError(
                f"The cost does not rise with {u} as a square does near rest, so the best gain would be infinite. "
                f"Add a term such as {text((u - rest) ** 2, 6)}, however small its weight."
            )
    if _least_eigenvalue(r) < _ROUNDING:
        raise InputError(
            f"The cost is indefinite or singular in the inputs: R = {r.tolist()}. Make R positive definite."
        )


def _equilibrated(form: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The form in the units that make its diagonal 1 where it is not 0, and the sizes that it was divided by."""
    sizes = np.sqrt(abs(form.diagonal()))
    sizes[sizes == 0] = 1
    return form / np.outer(sizes, sizes), sizes


def _least_eigenvalue(form: np.ndarray) -> float:
    return float(np.linalg.eigvalsh(_equilibrated(form)[0])[0])


def _centred(plant: Plant, cost: sp.Expr) -> tuple[sp.Expr, tuple[Adjustment, ...]]:
    """Move the cost's minimum onto the equilibrium, if it is only a typing error away in each state and input."""
    symbols = plant.x + plant.u
    rest = plant.x_rest + plant.u_rest
    function = Precise(symbols, [cost])
    centre = _centre(plant, cost, function)
    shifted = substitute(cost, {s: s - here + there for s, here, there in zip(symbols, rest, centre) if here != there})

    offset = function.value(centre)[0]
    slopes = np.nan_to_num(function.jacobian(centre)[0])
    along = _along_axes(plant, substitute(shifted, dict(zip(plant.u, plant.u_rest))) - plant.at_rest(shifted))
    sloping = abs(slopes[: len(along)]) * plant.half_widths > _MOST_SLOPE * along
    weakest = along[along > 0].min() if along.any() else 0
    too_high = not abs(offset) <= _MOST_OFFSET * weakest
    if too_high or sloping.any():
        fault = f"is {offset:.6g}" if too_high else f"has a slope in {plant.x[sloping.argmax()]}"
        raise InputError(
            f"The cost must be zero and least at the equilibrium, {assignment(plant.x, plant.x_rest)}, and it {fault} "
            "there. Charge for each state's distance from its resting value, as in (x - x_rest)**2."
        )
    # Rounding is no adjustment.
    slopes[: len(along)] *= abs(slopes[: len(along)]) * plant.half_widths > _ROUNDING * along
    adjustments = [*moves("cost centre", symbols, centre, rest), *moves("cost slope", symbols, slopes, 0 * slopes)]
    if abs(offset) > _ROUNDING * weakest:
        adjustments.append(Adjustment("cost offset", "", float(offset), 0.0))
    return shifted, tuple(adjustments)


def _along_axes(plant: Plant, state_cost: sp.Expr) -> np.ndarray:
    """For each state, the cost's largest size while that state alone is away from rest."""
    low, high = np.array(plant.domain, float).T
    alone = np.eye(len(low), dtype=bool)
    points = np.where(alone, low + _AXIS[:, None, None] * (high - low), plant.unit.x_rest)
    return np.asarray(abs(Vectorised(plant.x, [state_cost])(points)[..., 0]).max(0))


def _centre(plant: Plant, cost: sp.Expr, function: Precise) -> Point:
    """Where the cost is least, if that is within reach of the equilibrium. States that are not stay at rest."""
    states = len(plant.x)
    rest = plant.x_rest + plant.u_rest
    typed_states = plant.typed_rest[:states]
    typed_inputs = plant.typed_rest[states:]
    for x, u in product((plant.x_rest, typed_states), (plant.u_rest, typed_inputs)):
        if not function.jacobian(x + u).any():
            return x + u
    curvature = np.nan_to_num(function.hessian(rest))
    form, sizes = _equilibrated(curvature)
    move = np.linalg.pinv(form, _ROUNDING) @ (np.nan_to_num(function.jacobian(rest)[0]) / sizes) / sizes
    least = np.array(rest, float) - move
    slack = typing_error(rest, plant.half_widths, _TWO_TYPED)
    if (abs(move) > slack)[:states].any():
        return rest
    # An input has no domain, so its allowance is what costs as much as the allowance of the states.
    affordable = ALLOWANCE**2 * _size(plant, substitute(cost, dict(zip(plant.u, map(decimal, least[states:])))))
    for k, u in enumerate(plant.u, states):
        miss = min(abs(move[k]), abs(least[k] - float(plant.typed_rest[k])))
        if miss > slack[k] + _ROUNDING * abs(move[k]) or curvature[k, k] * miss**2 / 2 > affordable:
            raise InputError(
                f"The cost is least at {u} = {least[k]:.8g}, but holding the equilibrium takes {u} = "
                f"{float(rest[k]):.8g}, so the total cost would be infinite. "
                f"Charge for ({text(u - rest[k], 12)})**2 instead."
            )
    # Fifteen digits find a typed number again, and a move that they do not show is left to the tangent.
    return tuple(
        old if f"{new:.15g}" == f"{float(old):.15g}" else decimal(f"{new:.15g}") for old, new in zip(rest, least)
    )


def _check_nonnegative(plant: Plant, state_cost: sp.Expr, input_cost: InputCost, form: np.ndarray) -> None:
    """Refuse a cost that samples, or its Hessian at rest, show to be negative. No proof relies on this."""
    unit = plant.unit
    states = len(plant.x)
    coupling = np.linalg.solve(input_cost.r, input_cost.n.T)
    weakest = np.linalg.eigh(form[:states, :states] - input_cost.n @ coupling)[1][:, 0]
    z = spread(unit.low, unit.high, _SAMPLES)
    z = np.vstack([z, _NEAR * z, np.outer(_RAY, weakest / unit.reach(weakest))])
    v = np.zeros((len(z), len(plant.u)))
    if input_cost.has_cross_terms:
        v = input_cost.feedback_at(z, v)
    state_part = Vectorised(plant.x, [state_cost])(unit.states(z))[:, 0]
    values = state_part + np.minimum(input_cost(z, v), 0)
    if values.min() < -_ROUNDING * abs(state_part).max() or _least_eigenvalue(form) < -_ROUNDING:
        worst = values.argmin()
        place = assignment(plant.x + plant.u, np.append(unit.states(z[worst]), unit.u_rest + v[worst]))
        fault = (
            f"it is {values[worst]:.4g} at {place}" if values[worst] < 0 else "it is negative next to the equilibrium"
        )
        raise InputError(f"The cost is indefinite: {fault}. Make it zero or more for every input, all over the domain.")
