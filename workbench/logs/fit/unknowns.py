"""What a fit estimates: the chosen parameters, the delay, a load on each input and one on each state's rate."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.logs.delay import LONGEST_SHARE
from workbench.logs.log import Log
from workbench.model import Plant
from workbench.model.names import listing, name_of

_PRIOR = 3.0  # sizes: a standard deviation so wide that it only holds what the log leaves open
_UNKNOWN_SIZE = 1e3  # times wider, for a parameter that is declared as zero and so shows no size
_LEAST_SHARE = 1e-6  # of its declared value, below which a parameter may not fall, so that it keeps its sign


def chosen_parameters(plant: Plant, fit: Any, varying: Collection[sp.Symbol] = ()) -> tuple[sp.Symbol, ...]:
    """Those that `fit` names, in the order declared. True takes all but the `varying` ones, which have no one value."""
    if fit is True:
        return tuple(p for p in plant.parameters if p not in varying)
    if isinstance(fit, str) or name_of(fit):
        fit = [fit]
    if not isinstance(fit, Collection):
        raise InputError(f"fit must be True or a list of the parameters to fit, and it is {fit!r}.")
    names = {name_of(item) or str(item).strip() for item in fit}
    for name in sorted(names - {p.name for p in plant.parameters}):
        raise InputError(
            f"{name} cannot be fitted, as it is not among the plant's parameters: {listing(plant.parameters)}. "
            f"Write it as a symbol in the equations, with its value in parameters={{{name}: ...}}."
        )
    return tuple(p for p in plant.parameters if p.name in names)


@dataclass(frozen=True, eq=False)
class Unknowns:
    """In the order of `Filter`, which is also that of preference: of two with the same effect, the first is fitted.

    Attributes:
        declared: the values without a log.
        sizes: how large each might plausibly be.
        low, high: its bounds.
        prior: the standard deviation of a weak pull toward `declared`.
    """

    parameters: tuple[sp.Symbol, ...]
    declared: np.ndarray
    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    prior: np.ndarray

    @classmethod
    def of(cls, plant: Plant, parameters: tuple[sp.Symbol, ...], log: Log, rate_sizes: np.ndarray) -> Unknowns:
        """`rate_sizes` say how fast each state usually moves."""
        values = np.array([plant.parameters[p] for p in parameters], float)
        longest = LONGEST_SHARE * log.clock[-1]
        load_sizes = np.append(np.sqrt(np.mean(log.inputs**2, axis=0)), rate_sizes)
        free = np.full(len(load_sizes), np.inf)
        sizes = np.concatenate([np.where(values, abs(values), 1), [log.period], load_sizes])
        widths = np.concatenate([np.where(values, abs(values), _UNKNOWN_SIZE), [longest], load_sizes])
        return cls(
            parameters,
            declared=np.append(values, np.zeros(1 + len(free))),
            sizes=sizes,
            low=np.concatenate([np.where(values > 0, _LEAST_SHARE * values, -np.inf), [-log.period], -free]),
            high=np.concatenate([np.where(values < 0, _LEAST_SHARE * values, np.inf), [longest], free]),
            prior=_PRIOR * widths,
        )

    @property
    def delay_index(self) -> int:
        """The parameters come before it, and the loads after."""
        return len(self.parameters)
