"""What the provers return."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import sympy as sp


@dataclass(frozen=True, repr=False)
class Region:
    """The piece of {lyapunov <= level} around the equilibrium.

    It lies in the domain, and on it `lyapunov` is positive and strictly decreases away from the equilibrium, for every
    value of the parameters that have a range. So every start in it comes to rest without leaving it.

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
    """

    lyapunov: sp.Expr
    level: float
    upper: float
    counterexample: Mapping[sp.Symbol, float] | None = None
    method: str = "intervals"
    reason: str = ""
    volume: float | None = None
    seconds: float = field(default=0.0, compare=False)

    def __repr__(self) -> str:
        return f"Region(level={self.level:.6g}, upper={self.upper:.6g}, method={self.method!r}{_because(self.reason)})"

    def _repr_latex_(self) -> str:
        if not self.level:
            return r"$\text{No region is proved.}$"
        return rf"$${sp.latex(sp.N(self.lyapunov, 4))} \le {self.level:.6g}$$"


@dataclass(frozen=True, repr=False)
class Suboptimality:
    """How much more than the best possible a policy can cost, for the declared parameter values.

    From every start in the piece of {value <= level} around the equilibrium, which lies in the domain, the policy costs
    at most 1 + `bound` times as much as any control within the input limits that reaches the equilibrium.

    Attributes:
        value: the function that the claim is about, exact and in the user's symbols.
        bound: what is proved, or infinity when nothing is.
        level: the set, or 0.0 when nothing is proved.
        reason: in plain words, why nothing or less than was asked for is proved. Empty otherwise.
        seconds: how long the proof took.
    """

    value: sp.Expr
    bound: float = math.inf
    level: float = 0.0
    reason: str = ""
    seconds: float = field(default=0.0, compare=False)

    def __repr__(self) -> str:
        return f"Suboptimality(bound={self.bound:.4g}, level={self.level:.6g}{_because(self.reason)})"


@dataclass(frozen=True, repr=False)
class Amplitude:
    """How hard a loop can be probed, for every value of the parameters that have a range.

    No signal of Euclidean norm up to `amplitude`, added to the policy, drives the state out of the piece of
    {lyapunov <= level} around the equilibrium or takes an input past its limits. That piece lies in the domain.

    Attributes:
        lyapunov: the function that the claim is about, exact and in the user's symbols.
        level: the level asked for, or a lower one where that set was not shown to lie in the domain.
        amplitude: what is proved, or 0.0 when nothing is.
        sampled: the largest amplitude that samples of this set allow. It is tested, not proved.
        reason: in plain words, why the amplitude is 0 or well short of `sampled`. Empty otherwise.
        seconds: how long the proof took.
    """

    lyapunov: sp.Expr
    level: float
    amplitude: float = 0.0
    sampled: float = 0.0
    reason: str = ""
    seconds: float = field(default=0.0, compare=False)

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


def _because(reason: str) -> str:
    return f", reason={reason!r}" if reason else ""
