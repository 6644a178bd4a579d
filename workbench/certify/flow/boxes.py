"""Boxes of starts, between the user's exact numbers and the prover's unit coordinates."""

import decimal

import numpy as np
import sympy as sp

from workbench.certify.starts import rounded_inward
from workbench.model import Plant
from workbench.model.requirements import Box

_DIGITS = 3  # of a bound that is reported


def in_unit(plant: Plant, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The middle and the half-widths, each rounded once."""
    sides = [((low + high) / 2 - rest, (high - low) / 2) for (low, high), rest in zip(box, plant.x_rest)]
    middle, half = np.array([[float(sp.N(length, 25)) for length in side] for side in sides]).T
    return middle / plant.unit.scale, half / plant.unit.scale


def scaled_domain(plant: Plant, share: float | np.ndarray) -> Box:
    """The domain shrunk about rest, with its ends rounded inward to a few digits."""
    unit = plant.unit
    ends = unit.states(share * np.array([unit.low, unit.high])).T
    return tuple(rounded_inward(low, high) for low, high in ends)


def ranges_of(plant: Plant, box: Box) -> dict[sp.Symbol, tuple[float, float]]:
    return {x: (float(low), float(high)) for x, (low, high) in zip(plant.states, box)}


def width_share(box: Box, other: Box) -> float:
    """How wide one box is beside another, by the geometric mean of the sides."""
    ratios = [float((high - low) / (top - bottom)) for (low, high), (bottom, top) in zip(box, other)]
    return float(np.prod(np.power(ratios, 1 / len(ratios))))


def rounded_up(value: float) -> float:
    """To three digits, so that a bound stays a bound."""
    return float(decimal.Context(_DIGITS, decimal.ROUND_CEILING).create_decimal(value * (1 + 2.0**-50)))
