"""Read the arrays of numbers that users pass, and refuse bad ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model import Plant
from workbench.model.names import listing


def finite(value: Any, what: str) -> np.ndarray:
    """Read an array of at least one number, all finite."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of numbers, with rows of equal length.") from None
    if not (array.size and np.isfinite(array).all()):
        raise InputError(f"{what} must hold at least one number, and only finite ones.")
    return array


def read_states(plant: Plant, states: Any, what: str) -> np.ndarray:
    """One state or several, as an array of shape (starts, states)."""
    return read_rows(states, plant.x, what)


def read_rows(rows: Any, symbols: Sequence[sp.Symbol], what: str) -> np.ndarray:
    """One row of values for these symbols, or several, as an array of shape (rows, symbols)."""
    array = finite(rows, what)
    n = len(symbols)
    if array.ndim < 2:
        array = array.reshape(-1, 1) if n == 1 else array.reshape(1, -1)
    if array.shape[1:] != (n,):
        raise InputError(f"{what} must have shape (rows, {n}), for {listing(symbols)}, and has shape {np.shape(rows)}.")
    return array
