"""The problems that a log gives rise to: on its polynomial model, and on the declared plant with what was measured."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.logs.fit import ParameterFit
from workbench.logs.polynomial import PolynomialModel
from workbench.logs.unusable import UnusableLog
from workbench.model import Plant, Problem
from workbench.model.expressions import decimal, substitute
from workbench.model.hardware import MAX_DELAY_PERIODS, Hardware
from workbench.model.vary import varied


def polynomial_problem(problem: Problem, model: PolynomialModel) -> Problem:
    """The same cost, limits and bases with the polynomial model as the dynamics, at rest at the same equilibrium."""
    plant = problem.plant
    unit = plant.unit
    variables = unit.z + unit.v
    terms = [unit.from_unit(sp.Mul(*(variables[k] for k in term))) for term in model.terms[1:]]
    rates = [
        sp.Add(plant.time.still(x), *(decimal(float(f"{weight:.9g}")) * term for weight, term in zip(weights, terms)))
        for x, weights in zip(plant.x, (model.weights[1:] * unit.scale).T)
    ]
    fitted = Plant(
        dict(zip(plant.states, rates)),
        plant.inputs,
        domain=dict(zip(plant.x, plant.domain)),
        dt=plant.dt,
        equilibrium=dict(zip(plant.x + plant.u, plant.x_rest + plant.u_rest)),
        input_limits=dict(zip(plant.u, plant.input_limits)),
    )
    return Problem(fitted, problem.written_cost, value_basis=problem.value_basis, policy_basis=problem.policy_basis)


def measured_problem(
    problem: Problem,
    values: Mapping[str, float],
    ranges: Mapping[str, tuple[float, float]] | None = None,
    keep: Sequence[sp.Symbol] = (),
) -> Problem:
    """The declared problem at other values. Each is a parameter's, or the load on the input or the state of that name.

    A load becomes a parameter, which is added to its input or to its state's rate. The equilibrium moves to suit,
    inputs first and the states to `keep` last. A range that was declared is only ever widened.
    """
    plant = problem.plant.source or problem.plant
    loads = {symbol: load_symbol(plant, symbol.name) for symbol in plant.x + plant.u if symbol.name in values}
    symbols = {p.name: p for p in plant.parameters} | {symbol.name: load for symbol, load in loads.items()}
    loaded_inputs = {u: u + loads[u] for u in plant.u if u in loads}
    rates = [substitute(rate, loaded_inputs) + loads.get(x, 0) for x, rate in zip(plant.x, plant.rates)]
    spans = dict(plant.parameter_ranges)
    for name, pair in (ranges or {}).items():
        ends = [*map(decimal, pair), *spans.get(symbols[name], ())]
        spans[symbols[name]] = (min(ends), max(ends))
    try:
        return varied(
            problem,
            {symbols[name]: decimal(value) for name, value in values.items()},
            ranges=spans,
            rates=rates,
            keep=keep,
        )
    except InputError as error:
        raise UnusableLog("offset" if loads else "model", "refused", {"reason": str(error)}) from None


def loaded_frame(problem: Problem, loads: Mapping[str, float]) -> Problem:
    """A problem with no model, whose resting inputs and cost are moved so as to cancel these loads on the inputs."""
    plant = problem.plant
    shifts = {u: decimal(loads.get(u.name, 0.0)) for u in plant.u}
    rest = dict(zip(plant.x, plant.x_rest)) | {u: at - shifts[u] for u, at in zip(plant.u, plant.u_rest)}
    cost = substitute(problem.written_cost, {u: u + shift for u, shift in shifts.items()})
    try:
        moved = Plant(**plant.arguments(equilibrium=rest))
        return Problem(moved, cost, value_basis=problem.value_basis, policy_basis=problem.policy_basis)
    except InputError as error:
        raise UnusableLog("offset", "refused", {"reason": str(error)}) from None


def states_to_keep(problem: Problem, regulated: Sequence[sp.Symbol]) -> list[sp.Symbol]:
    """All states, by how much their resting values matter: the regulated ones, and then those that cost most."""
    plant = problem.plant
    costs = problem.q.diagonal() * (plant.half_widths / plant.unit.scale) ** 2
    return list(dict.fromkeys([*regulated, *(plant.x[k] for k in np.argsort(-costs, kind="stable"))]))


def fitted_problem(problem: Problem, fit: ParameterFit, keep: Sequence[sp.Symbol]) -> Problem:
    """The declared problem at the fitted values, with their error bars as ranges."""
    values = {each.name: each.fitted for each in fit.estimates}
    return measured_problem(problem, values, {each.name: each.range for each in fit.estimates}, keep)


def measured_hardware(plant: Plant, fit: ParameterFit) -> Hardware:
    """A controller that runs once a row, with the log's delay and sensors. Under a long delay it runs slower."""
    rows = max(fit.delay.value / fit.log.period, 0)
    row = plant.time.whole_steps(float(f"{fit.log.period * plant.time.tick:.4g}"))
    period = row if plant.dt else row * max(1, math.ceil(rows / MAX_DELAY_PERIODS))
    return Hardware(float(f"{period:.9g}"), float(f"{round(rows, 2) * row:.9g}"), fit.sensor_errors)


def load_symbol(plant: Plant, name: str) -> sp.Symbol:
    """The parameter for the load on an input or a state, with a name that the plant does not use."""
    label = f"load_{name}"
    while label in plant.names.symbols:
        label += "_"
    return sp.Symbol(label, real=True)
