"""What the provers return."""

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
        reason = f", reason={self.reason!r}" if self.reason else ""
        return f"Region(level={self.level:.6g}, upper={self.upper:.6g}, method={self.method!r}{reason})"

    def _repr_latex_(self) -> str:
        if not self.level:
            return r"$\text{No region is proved.}$"
        return rf"$${sp.latex(sp.N(self.lyapunov, 4))} \le {self.level:.6g}$$"
