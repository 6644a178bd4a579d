"""The surfaces on which a system's rate has a kink or a jump, and what a trial step did about them.

Each surface is g(t, x) = 0. A scheme sees the rate only at its stages, so a pulse between two of them leaves no trace
in its error estimate. But g is smooth, and a few of its values along the step show where it changes sign, or could
have changed sign twice.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import casadi as ca
import numpy as np

from workbench.codegen.schemes import System

_CURVATURE_SAFETY = 8  # times the curvature of g that its samples show, since a long step aliases an oscillation
_NO_CROSSING = 2.0  # as a share of the step


class Encounter(NamedTuple):
    """`crossing` is the share of the step before its first surface, and above 1 if it meets none.

    `closeness` grows in proportion to the step, and is below 1 if no g can have dipped to zero between its samples.
    """

    crossing: ca.SX
    closeness: ca.SX


def encounter(system: System, h: ca.SX, path: Sequence[tuple[float, ca.SX]], blur: ca.SX, instant: ca.SX) -> Encounter:
    """For a step of length h whose `path` has (share, state) up to its end.

    Changes of g that `blur` in the states or an `instant` of time could make are noise. They are left to the error
    control, or a state that rests on a surface would cross it at every step.
    """
    surfaces = ca.vertcat(*system.surfaces)
    g = system.subroutine([system.t, system.x], surfaces)
    shares = [0.0, *(share for share, _ in path)]
    samples = ca.horzcat(g(system.t, system.x), *(g(system.t + share * h, state) for share, state in path))
    direction = ca.DM(np.sqrt(np.arange(system.x.numel()) / 7 + 1))  # in which no simple g is constant
    noise = ca.fabs(g(system.t + instant, system.x + blur * direction) - samples[:, 0])
    judge = _judge(system, shares)
    found = ca.horzcat(*(judge(samples[k, :].T, noise[k]) for k in range(surfaces.numel())))
    return Encounter(reduce(ca.fmin, found[0, :].elements()), ca.sqrt(reduce(ca.fmax, found[1, :].elements())))


def _judge(system: System, shares: list[float]) -> Callable[..., ca.SX]:
    """From one g's samples and its noise to the share of its first crossing, and the square of its closeness."""
    g = ca.SX.sym("g", len(shares))
    noise = ca.SX.sym("noise")
    gaps = np.diff(shares).tolist()
    crossing = ca.SX(_NO_CROSSING)
    for k in reversed(range(len(gaps))):
        changes = ca.logic_and((g[k] > 0) != (g[k + 1] > 0), ca.fabs(g[k + 1] - g[k]) > noise)
        crossing = ca.if_else(changes, shares[k] + gaps[k] * g[k] / (g[k] - g[k + 1]), crossing)
    slopes = [(g[k + 1] - g[k]) / gap for k, gap in enumerate(gaps)]
    bends = [
        ca.fabs(after - before) / (shares[k + 2] - shares[k]) for k, (before, after) in enumerate(pairwise(slopes))
    ]
    # With |g''| / 2 <= bend, g can reach zero within a gap only if sqrt|g0| + sqrt|g1| <= gap sqrt(bend).
    bend = _CURVATURE_SAFETY * reduce(ca.fmax, bends)
    room = reduce(ca.fmin, ((ca.fabs(g[k]) + ca.fabs(g[k + 1]) + noise) / gap**2 for k, gap in enumerate(gaps)))
    closeness = ca.if_else(ca.logic_and(room > 0, bend < np.inf), bend / room, 0)
    return system.subroutine([g, noise], ca.vertcat(crossing, closeness))
