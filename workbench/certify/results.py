"""What the provers return. Each proof carries the closed loop that it is about."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from workbench.certify.containment import LevelSets
from workbench.errors import InputError
from workbench.model import ClosedLoop, Plant


@dataclass(frozen=True, repr=False)
class Region:
    """The piece of {lyapunov <= level} around the equilibrium.

    It lies in the domain, and on it `lyapunov` is positive and strictly decreases away from the equilibrium, for every
    value of the parameters that have a range. So every start in it comes to rest without leaving it. A sampled plant is
    in it at every sample, and in the domain at all times.

    Attributes:
        lyapunov: the function that the claim is about, exact and in the user's symbols.
        level: what is proved, or 0.0 when nothing is.
        upper: no level above this can be true for this function.
        counterexample: the state that shows `upper`, with any uncertain parameters. There the function fails to
            decrease, or the domain ends.
        method: which prover gave the level.
        reason: in plain words, why the level is 0 or well short of `upper`. Empty otherwise.
        volume: an estimate of the region's volume in the user's units, if the function came from a search.
        seconds: how long the proof took.
        loop: the plant and the policy that the claim is about.
        converges_everywhere: the loop is linear, so by its equations every start comes to rest, however far away. One
            outside the region may leave the domain on the way.
        budget_ended: the time budget stopped the proof or the search, so a larger one may prove more.
    """

    lyapunov: sp.Expr
    level: float
    upper: float
    counterexample: Mapping[sp.Symbol, float] | None = None
    method: str = "intervals"
    reason: str = ""
    volume: float | None = None
    seconds: float = field(default=0.0, compare=False)
    _: KW_ONLY
    loop: ClosedLoop
    converges_everywhere: bool = False
    budget_ended: bool = False

    def contains(self, state: Any) -> Any:
        """Whether a state is proved to lie in the region: a bool, or an array of them for states along the last axis.

        A state lists its values in the plant's order, or is a dict in which those left out are at rest. The answer is
        False on a thin rim, and wherever the straight line from the equilibrium leaves the region.
        """
        plant = self.loop.plant
        states = _read_states(plant, state)
        rows = states.reshape(-1, len(plant.x))
        inside = np.zeros(len(rows), bool)
        if self.level and len(rows):
            inside = level_sets(plant, self.lyapunov).hold(rows, self.level)
        return inside.reshape(states.shape[:-1]) if states.ndim > 1 else bool(inside[0])

    def __repr__(self) -> str:
        return f"Region(level={self.level:.6g}, upper={self.upper:.6g}, method={self.method!r}{_because(self.reason)})"

    def _repr_latex_(self) -> str:
        if not self.level:
            return r"$\text{No region is proved.}$"
        return rf"$${sp.latex(sp.N(self.lyapunov, 4))} \le {self.level:.6g}$$"


@dataclass(frozen=True, repr=False)
class Suboptimality:
    """How much more than the best possible a policy can cost.

    From every start in the piece of {value <= level} around the equilibrium, which lies in the domain, the policy costs
    at most 1 + `bound` times as much as any control within the input limits that reaches the equilibrium.

    Attributes:
        value: the function that the claim is about, exact and in the user's symbols.
        bound: what is proved, or infinity when nothing is.
        level: the set, or 0.0 when nothing is proved.
        reason: in plain words, why nothing or less than was asked for is proved. Empty otherwise.
        seconds: how long the proof took.
        loop: the plant and the policy that the claim is about.
        ranged: whether the claim holds for every parameter value in range, against the best control for that value.
            If not, it is for the declared values only. It is True if no parameter has a range.
    """

    value: sp.Expr
    bound: float = math.inf
    level: float = 0.0
    reason: str = ""
    seconds: float = field(default=0.0, compare=False)
    _: KW_ONLY
    loop: ClosedLoop
    ranged: bool = False

    def __repr__(self) -> str:
        scope = "" if self.ranged else ", for the declared parameter values only"
        return f"Suboptimality(bound={self.bound:.4g}, level={self.level:.6g}{scope}{_because(self.reason)})"


@dataclass(frozen=True, repr=False)
class Amplitude:
    """How hard a loop can be probed, for every value of the parameters that have a range.

    No signal of Euclidean norm up to `amplitude`, added to the policy, drives the state out of the piece of
    {lyapunov <= level} around the equilibrium or takes an input past its limits. That piece lies in the domain.
    A sampled plant holds the signal with its input. It is in the piece at every sample, and in the domain at all times.

    Attributes:
        lyapunov: the function that the claim is about, exact and in the user's symbols.
        level: the level asked for, or a lower one where the state was not shown to stay in the domain.
        amplitude: what is proved, or 0.0 when nothing is.
        sampled: the largest amplitude that samples of this set allow. It is tested, not proved.
        reason: in plain words, why the amplitude is 0 or well short of `sampled`. Empty otherwise.
        seconds: how long the proof took.
        loop: the plant and the policy that the claim is about.
    """

    lyapunov: sp.Expr
    level: float
    amplitude: float = 0.0
    sampled: float = 0.0
    reason: str = ""
    seconds: float = field(default=0.0, compare=False)
    _: KW_ONLY
    loop: ClosedLoop

    def __repr__(self) -> str:
        figures = f"amplitude={self.amplitude:.6g}, sampled={self.sampled:.6g}, level={self.level:.6g}"
        return f"Amplitude({figures}{_because(self.reason)})"


@dataclass(frozen=True)
class Containment:
    """Whether a box of starting states lies in a region.

    Attributes:
        proved: whether it is proved to. If not, the loop may still come to rest from all of it.
        level: the box lies in the piece of the region's function at this level.
        farthest: the state of the box with the highest value of that function that was found.
    """

    proved: bool
    level: float
    farthest: Mapping[sp.Symbol, float]


@lru_cache(maxsize=8)
def level_sets(plant: Plant, function: sp.Expr) -> LevelSets:
    """For a function in the user's symbols. The last few are kept, since a region is asked about state after state."""
    return LevelSets(plant, plant.adopt(function, "The region's function"))


def _read_states(plant: Plant, state: Any) -> np.ndarray:
    if isinstance(state, Mapping):
        table = plant.names.table(state, "The state", plant.x)
        state = [table.get(x, rest) for x, rest in zip(plant.x, plant.x_rest)]
    try:
        states = np.atleast_1d(np.asarray(state, float))
    except (TypeError, ValueError):
        states = np.zeros(0)
    if states.shape[-1] != len(plant.x):
        raise InputError(f"A state is {len(plant.x)} numbers, in the order of the plant's states, or a dict of them.")
    return states


def _because(reason: str) -> str:
    return f", reason={reason!r}" if reason else ""
