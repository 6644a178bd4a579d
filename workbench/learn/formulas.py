"""The parts of a network's formula. Each takes CasADi's symbols, for the rig, or sympy's, for the exact expression."""

from collections.abc import Iterable, Sequence
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from workbench.learn.functions import rounded

MAX_UNITS = 64  # in a hidden layer: a training step's work grows with the square of the weights


def tanh(argument: Any) -> Any:
    """Of either kind of symbol."""
    return ca.tanh(argument) if isinstance(argument, ca.SX) else sp.tanh(argument)


def weighted(weights: Iterable[Any], signals: Iterable[Any]) -> Any:
    """The sum of their products."""
    terms = [weight * signal for weight, signal in zip(weights, signals)]
    return sum(terms) if isinstance(terms[0], ca.SX) else sp.Add(*terms)


def resting_layer(inner: np.ndarray, signals: Sequence[Any]) -> list[Any]:
    """tanh(a . signals + b) - tanh(b) for each row (a, b) of `inner`, which is exactly zero where the signals are."""
    return [tanh(weighted(row, [*signals, 1])) - tanh(row[-1]) for row in inner]


def entries(column: ca.SX) -> np.ndarray:
    """A column of symbols as an array, to be cut into layers as the weights are."""
    return np.fromiter(column.elements(), object)


def decimals(weights: np.ndarray) -> np.ndarray:
    """An array of weights as exact decimals."""
    return np.asarray(np.frompyfunc(rounded, 1, 1)(weights))


def limited(inputs: Iterable[ca.SX], low: Iterable[float], high: Iterable[float]) -> ca.SX:
    """A column of the inputs within their limits. One that has none gets no kink."""
    rows = zip(inputs, low, high)
    return ca.vertcat(*(ca.fmax(a, ca.fmin(b, v)) if np.isfinite([a, b]).any() else v for v, a, b in rows))
