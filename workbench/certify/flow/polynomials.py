"""A polynomial of some forms, in coordinates in which the sizes of its terms say how large it is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from workbench.certify.flow.forms import Form, nearest_float

Terms = Mapping[tuple[int, ...], sp.Expr]

_SAMPLES = 64
_SAMPLED_SHARE = 0.3  # of each argument's range: where most of a proof's time is spent
_LEAST_CORRELATION = 0.5  # of two slopes: below it, mixing their arguments would only add terms
_SHEAR_BITS = 12  # enough to cancel terms a thousandfold, and few enough to keep exact coefficients short


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Exponents -> exact coefficient, of some forms that each occur in it."""

    arguments: tuple[Form, ...]
    terms: Terms

    @cached_property
    def monomials(self) -> list[tuple[int, ...]]:
        """Every monomial that divides one of the terms, by degree."""
        found: set[tuple[int, ...]] = set()
        newest = set(self.terms)
        while newest:
            found |= newest
            newest = {_moved(powers, axis, -1) for powers in newest for axis, k in enumerate(powers) if k} - found
        return sorted(found, key=lambda powers: (sum(powers), powers))

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The two factors of each quadratic monomial."""
        axes = (np.flatnonzero(powers) for powers in self.monomials if sum(powers) == 2)
        return [(int(used[0]), int(used[-1])) for used in axes]

    def derivative(self, axis: int) -> Terms:
        return {_moved(powers, axis, -1): c * powers[axis] for powers, c in self.terms.items() if powers[axis]}

    def decorrelated(self, axes: list[int]) -> Polynomial:
        """The same function, of exact mixtures of the arguments on `axes`. The others are taken to be near zero.

        A learned policy is often nearly a function of one mixture, such as the linear feedback. In the states
        themselves its terms are then huge and cancel, which a bound cannot see. Gram and Schmidt's process on samples
        of its gradient finds such mixtures.
        """
        slopes, scales = self._sampled_slopes(axes)
        result = self
        waiting = list(axes)
        while waiting:
            lead = max(waiting, key=lambda axis: np.linalg.norm(slopes[axis]) * scales[axis])
            waiting.remove(lead)
            for axis in waiting:
                overlap = slopes[lead] @ slopes[axis]
                if abs(overlap) > _LEAST_CORRELATION * np.linalg.norm(slopes[lead]) * np.linalg.norm(slopes[axis]):
                    mantissa, exponent = math.frexp(overlap / (slopes[lead] @ slopes[lead]))
                    factor = round(mantissa * 2**_SHEAR_BITS) * sp.Integer(2) ** (exponent - _SHEAR_BITS)
                    slopes[axis] -= float(factor) * slopes[lead]
                    result = result._sheared(lead, axis, factor)
        return result

    def _sampled_slopes(self, axes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """How the slope in each argument varies, a row of samples each, and each argument's range."""
        exponents = np.array(list(self.terms))
        coefficients = np.array([nearest_float(c) for c in self.terms.values()])
        middles = np.zeros(len(self.arguments))
        scales = np.zeros(len(self.arguments))
        for axis in axes:
            numbers = {node: nearest_float(c) for node, c in self.arguments[axis].terms}
            middles[axis] = numbers.pop(0, 0.0)
            scales[axis] = sum(map(abs, numbers.values()))
        shares = np.random.default_rng(0).uniform(-1, 1, (_SAMPLES, 1, len(scales)))
        points = middles + _SAMPLED_SHARE * scales * shares
        lowered = (np.maximum(exponents - axis, 0) for axis in np.eye(len(scales), dtype=int))
        slopes = np.array([(points**low).prod(2) @ (coefficients * power) for low, power in zip(lowered, exponents.T)])
        return np.nan_to_num(slopes - slopes.mean(1, keepdims=True), posinf=0, neginf=0), scales

    def _sheared(self, lead: int, axis: int, factor: sp.Expr) -> Polynomial:
        """With y = x[lead] + factor x[axis] in place of x[lead]."""
        terms: dict[tuple[int, ...], sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for powers, coefficient in self.terms.items():
            for k in range(powers[lead] + 1):
                moved = _moved(_moved(powers, lead, -k), axis, k)
                terms[moved] += coefficient * (math.comb(powers[lead], k) * (-factor) ** k)
        arguments = list(self.arguments)
        arguments[lead] += arguments[axis] * factor
        return Polynomial(tuple(arguments), dict(terms))


def _moved(powers: tuple[int, ...], axis: int, change: int) -> tuple[int, ...]:
    return (*powers[:axis], powers[axis] + change, *powers[axis + 1 :])
