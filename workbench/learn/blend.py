"""A learned policy that hands over to the starting one, as one exact and continuous expression:

    u = clip(s mu + (1 - s) u0),     s = max(0, 1 - sum of max(0, (q(z) - 1) / fade))

Each q is a quadratic that is at most 1 where the learned policy mu is trusted: one for each side pair of a box, and
one for a union of ellipsoids. Where all hold, s is exactly 1 and has no kink, so provers meet mu alone. The limits
apply once, to the blend, so that firmware can tell how far beyond them the policy asks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import casadi as ca
import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.learn.formulas import limited
from workbench.learn.functions import Function, rounded
from workbench.learn.task import Task
from workbench.model.expressions import clip, unclip

# Widths of the blend, as shares of q. A polynomial of high degree is wild just beyond its data, so a box's is narrow.
_BOX_FADE = sp.Rational(1, 10)
_ELLIPSOID_FADE = sp.Rational(1, 2)
_CLEARANCE = 1.02  # keeps the blend's kink off the faces of the box, however its numbers are rounded
_BOX_DIGITS = 4
_ELLIPSOID_DIGITS = 8  # a thin ellipsoid must stay one


@dataclass(frozen=True)
class Ellipsoid:
    """(z - centre)' matrix (z - centre) <= 1, in unit coordinates."""

    centre: np.ndarray
    matrix: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre
        return np.asarray(((offsets @ self.matrix) * offsets).sum(-1))

    def expression(self, z: Sequence[sp.Expr]) -> sp.Expr:
        """The left side."""
        offsets = [entry - rounded(centre, _ELLIPSOID_DIGITS) for entry, centre in zip(z, self.centre)]
        doubled = self.matrix * (2 - np.eye(len(z)))
        pairs = zip(*np.triu_indices(len(z)))
        return sp.Add(*(sp.Mul(rounded(doubled[i, j], _ELLIPSOID_DIGITS), offsets[i], offsets[j]) for i, j in pairs))


@dataclass(frozen=True)
class Trusted:
    """Where a learned policy acts alone: in a box and, if there are any, in one of some ellipsoids."""

    low: np.ndarray
    high: np.ndarray
    ellipsoids: tuple[Ellipsoid, ...] = ()

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is in it."""
        inside = ((points >= self.low) & (points <= self.high)).all(-1)
        if self.ellipsoids:
            inside &= np.min([ellipsoid(points) for ellipsoid in self.ellipsoids], axis=0) <= 1
        return np.asarray(inside)

    def share(self, z: Sequence[sp.Expr]) -> sp.Expr:
        """s, in terms of these expressions for the unit coordinates."""
        excesses = []
        for entry, low, high in zip(z, self.low, self.high):
            middle = rounded((low + high) / 2, _BOX_DIGITS)
            steepness = rounded((_CLEARANCE * (high - low) / 2) ** -2, _BOX_DIGITS)
            excesses.append(steepness / _BOX_FADE * (entry - middle) ** 2 - 1 / _BOX_FADE)
        if self.ellipsoids:
            nearest = reduce(partial(sp.Min, evaluate=False), (each.expression(z) for each in self.ellipsoids))
            excesses.append((nearest - 1) / _ELLIPSOID_FADE)
        return _positive_part(1 - sp.Add(*map(_positive_part, excesses)))


class Blend:
    """A policy and the task's starting one, to be joined on any trusted set."""

    def __init__(self, task: Task, policy: Function) -> None:
        self._task = task
        self._weights = policy.weights
        self._learned = self._before_limits(policy)
        self._start = self._before_limits(task.start)

    def _before_limits(self, policy: Function) -> Function:
        if not any(end.is_finite for ends in self._task.limits for end in ends):
            return policy  # whose expression may take far longer to write than the policy took to learn
        asked = [unclip(law, *limits) for law, limits in zip(policy.express(), self._task.limits)]
        return Function.written(self._task.policy_law(asked), asked)

    def on(self, trusted: Trusted) -> Function:
        """Exactly the policy where it is trusted, and the starting policy from a little beyond."""
        rig = self._task.rig
        z = sp.symbols(f"z:{rig.states}", real=True)
        laws = Law.of(z, [trusted.share(z)]), self._learned.law, self._start.law
        point = ca.SX.sym("point", rig.states)
        slots = [ca.SX.sym("constants", len(law.weights)) for law in laws]
        share, learned, start = (law.function(point, own) for law, own in zip(laws, slots))
        inputs = limited((share * learned + (1 - share) * start).elements(), rig.input_low, rig.input_high)
        law = Law.build(point, ca.vertcat(*slots), inputs, np.concatenate([law.weights for law in laws]))
        return Function(law, partial(self._exact, trusted), self._weights)

    @cached_property
    def _learned_expressions(self) -> tuple[sp.Expr, ...]:
        return self._learned.express()

    def _exact(self, trusted: Trusted) -> tuple[sp.Expr, ...]:
        share = trusted.share(self._task.coordinates)
        rows = zip(self._learned_expressions, self._start.express(), self._task.limits)
        return tuple(clip(share * learned + (1 - share) * start, *limits) for learned, start, limits in rows)


def _positive_part(expression: sp.Expr) -> sp.Expr:
    return sp.Max(0, expression, evaluate=False)
