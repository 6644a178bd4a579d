"""Linear plants and quadratic costs from matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.expressions import exact_matrix
from workbench.model.limits import MAX_STATES, check_size
from workbench.model.plant import Plant


def linear_plant(
    a: Any,
    b: Any = None,
    *,
    domain: Any,
    states: Sequence[Any] | None = None,
    inputs: Sequence[Any] | None = None,
    **options: Any,
) -> Plant:
    """x' = A x + B u, or the next x when there is a `dt`. Other options are those of Plant.

    Args:
        a, b: the matrices, or in place of both a StateSpace, whose `dt` and names are used. Its outputs are not.
        domain: as for Plant, or a list with (low, high) or a half-width for each state, or one half-width for all.
        states, inputs: symbols or names. Default: those of the StateSpace, or x1, x2, ... and u1, u2, ...
    """
    if b is None:
        if not (hasattr(a, "A") and hasattr(a, "B")):
            raise InputError(
                "linear_plant needs A and B, or a StateSpace. Convert a transfer function with control.ss."
            )
        options["dt"] = _step_of(a.dt, options.get("dt"))
        states = states or getattr(a, "state_labels", None)
        inputs = inputs or getattr(a, "input_labels", None)
        b = a.B
        a = a.A
    n = len(np.atleast_1d(np.array(a, object)))
    shape = np.array(b, object).shape
    check_size(n, MAX_STATES, "states", "Reduce the model, or design for its parts separately.")
    m = shape[1] if len(shape) == 2 else 1
    x = _symbols(states, "states", "x", n)
    u = _symbols(inputs, "inputs", "u", m)
    rates = exact_matrix(a, "A", n, n) @ sp.Matrix(x) + exact_matrix(b, "B", n, m) @ sp.Matrix(m, 1, u)
    return Plant(dict(zip(x, rates)), u, domain=_box(domain, x), **options)


def _step_of(own: float | bool | None, given: float | None) -> float | None:
    """The plant's dt, from a StateSpace's `own`, which is True if it is discrete with no sample time."""
    if own is True:
        if given is None:
            raise InputError("The StateSpace is discrete and has no sample time. Give one with dt=...")
        return given
    if given is None or given == own:
        return own or None
    if own:
        raise InputError(f"The StateSpace steps every {own:g} s, and dt is {given}. Leave dt out.")
    raise InputError(
        "The StateSpace is continuous, and with dt its matrices would be read as a step. "
        f"To sample it, write wb.sample(wb.linear_plant(system, ...), {given})."
    )


def quadratic_cost(plant: Plant, q: Any = None, r: Any = None) -> sp.Expr:
    """d' Q d + e' R e, where d and e are the distances of the states and inputs from rest. Q and R default to I."""
    total = sp.S.Zero
    for what, weight, symbols, rest in (("Q", q, plant.states, plant.x_rest), ("R", r, plant.inputs, plant.u_rest)):
        size = len(symbols)
        offsets = [symbol - value for symbol, value in zip(symbols, rest)]
        matrix = exact_matrix(sp.eye(size) if weight is None else weight, what, size, size)
        total += sp.Add(*(sp.Mul(matrix[i, j], offsets[i], offsets[j]) for i, j in np.ndindex(size, size)))
    return total


def _symbols(given: Sequence[Any] | None, what: str, letter: str, count: int) -> list[Any]:
    names = [f"{letter}{k + 1}" for k in range(count)] if given is None else list(given)
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"The matrices have {count} {what}, so {what} must list {count} different names: {given!r}.")
    return [sp.Symbol(name) if isinstance(name, str) else name for name in names]


def _box(domain: Any, states: Sequence[Any]) -> Mapping[Any, Any]:
    if isinstance(domain, Mapping):
        return domain
    ranges = list(domain) if np.iterable(domain) else [domain] * len(states)
    if len(ranges) != len(states):
        raise InputError(f"domain has {len(ranges)} entries, and there are {len(states)} states. Give one for each.")
    return {x: ends if np.iterable(ends) or ends is None else (-ends, ends) for x, ends in zip(states, ranges)}
