"""A polynomial V in doubles, seen as the star-shaped set {V <= 1}."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.certify.search.field import VectorField, directions
from workbench.numerics.monomials import monomials

_STEP = 1e-20  # of complex-step derivatives, which have no cancellation
_FARTHEST = 10.0  # times the frame's ball, where a ray that never leaves the set is cut off
_RADII = np.append(0.0, np.geomspace(0.005, _FARTHEST, 130))  # 6% apart, from where Newton's method needs
_NEWTON_STEPS = 4
_DIGITS = 7  # of V at the edge that a written function keeps


class Basis:
    """The monomials in `size` variables of degree 2 to `degree`, or only the even ones. Lower degrees come first."""

    def __init__(self, size: int, degree: int, even: bool) -> None:
        self.size = size
        self.degree = degree
        self._table = monomials(size, degree)
        self._rows = np.flatnonzero(np.isin(self._table.degrees, range(2, degree + 1, 2 if even else 1)))
        self.factors = [self._table.factors[row] for row in self._rows]
        self.degrees = self._table.degrees[self._rows]

    @staticmethod
    def count(size: int, degree: int, even: bool) -> int:
        """How many monomials such a basis would hold."""
        return sum(math.comb(size + d - 1, d) for d in range(2, degree + 1, 2 if even else 1))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The monomials at points of shape (..., size), with shape (..., monomials)."""
        return self._table.at(np.ascontiguousarray(points.T))[self._rows].T


@dataclass(frozen=True)
class Shape:
    """`V(z) = weights . basis(z @ frame)`. The frame makes the set roughly the unit ball."""

    basis: Basis
    frame: np.ndarray
    weights: np.ndarray

    @classmethod
    def ellipsoid(cls, form: np.ndarray) -> Shape:
        """`z' form z`, for a positive definite form."""
        basis = Basis(len(form), 2, even=True)
        return cls(basis, np.linalg.cholesky(form), np.array([float(i == j) for i, j in basis.factors]))

    def in_basis(self, basis: Basis) -> Shape:
        """The same function, with room for more terms."""
        known = dict(zip(self.basis.factors, self.weights))
        return Shape(basis, self.frame, np.array([known.get(factors, 0.0) for factors in basis.factors]))

    def at_level(self, level: float) -> Shape:
        """The shape of {V <= level}."""
        return replace(self, weights=self.weights / level)

    def reframed(self) -> Shape:
        """The same function, in a new frame if its set is no longer close to the unit ball."""
        if self.basis.degree == 2:
            return Shape.ellipsoid(self.form)
        framed = self.edge(self.rays) @ self.frame
        moments = self.basis.size * framed.T @ framed / len(framed)
        if abs(np.log(np.linalg.eigvalsh(moments))).max() < 1:  # no axis is off by more than a factor of 1.65
            return self
        other = replace(self, frame=self.frame @ np.linalg.cholesky(np.linalg.inv(moments)))
        # A linear change of frame keeps the span of the basis, so this fit is exact.
        points = np.random.default_rng(0).uniform(-1, 1, (4 * len(self.weights), self.basis.size)) @ other.unframe
        return replace(other, weights=np.linalg.lstsq(other.features(points), self.features(points) @ self.weights)[0])

    @cached_property
    def form(self) -> np.ndarray:
        """The matrix of the quadratic terms, in z."""
        upper = np.zeros_like(self.frame)
        upper[np.triu_indices(len(upper))] = self.weights[self.basis.degrees == 2]
        return np.asarray(self.frame @ (upper + upper.T) @ self.frame.T / 2)

    @cached_property
    def unframe(self) -> np.ndarray:
        """The inverse of the frame."""
        return np.linalg.inv(self.frame)

    @cached_property
    def rays(self) -> np.ndarray:
        """Directions in z that are evenly spread in the frame."""
        return np.asarray(directions(self.basis.size) @ self.unframe)

    def features(self, points: np.ndarray) -> np.ndarray:
        """The derivative of V in its weights."""
        return self.basis(points @ self.frame)

    def changes(self, field: VectorField, points: np.ndarray) -> np.ndarray:
        """The change of each feature along the field, with shape (settings, points, features)."""
        if field.time.dt:
            return self.features(field(points)) - self.features(points)
        return np.asarray(self.features(points + 1j * _STEP * field(points)).imag / _STEP)

    def steepness(self, points: np.ndarray) -> np.ndarray:
        """The derivative of log V in log(radius), which is positive wherever V rises along the ray."""
        features = self.features(points)
        return np.asarray(features @ (self.weights * self.basis.degrees) / abs(features @ self.weights))

    def radii(self, rays: np.ndarray) -> np.ndarray:
        """The least multiple of each ray at which V reaches 1, capped at a few times the frame's ball."""
        lengths = np.linalg.norm(rays @ self.frame, axis=-1)
        powers = np.arange(self.basis.degree + 1)
        by_degree = self.weights[:, None] * (self.basis.degrees[:, None] == powers)
        along = self.features(rays / lengths[:, None]) @ by_degree  # V on each ray, as a polynomial in the radius
        if self.basis.degree == 2:
            return np.asarray(np.maximum(along[:, 2], _FARTHEST**-2) ** -0.5 / lengths)
        # The limits are differenced, so the root must be smooth in the weights, which a bracket alone is not.
        outside = along @ _RADII ** powers[:, None] > 1
        outside[:, -1] = True
        first = outside.argmax(1)
        low = _RADII[first - 1]
        radii = high = _RADII[first]
        slopes = along[:, 1:] * powers[1:]
        for _ in range(_NEWTON_STEPS):
            table = np.vander(radii, len(powers), increasing=True)
            step = ((along * table).sum(1) - 1) / np.maximum((slopes * table[:, :-1]).sum(1), 1e-9)
            radii = np.clip(radii - step, low, high)
        return np.asarray(radii / lengths)

    def edge(self, rays: np.ndarray) -> np.ndarray:
        """Where each ray leaves the set."""
        return np.asarray(rays * self.radii(rays)[:, None])

    def swelling(self, edge: np.ndarray) -> np.ndarray:
        """The derivative of log(radius) in the weights, at points of the edge."""
        features = self.features(edge)
        return np.asarray(-features / np.maximum(features @ (self.weights * self.basis.degrees), 1e-3)[:, None])

    def log_volume(self) -> float:
        """The logarithm of the set's volume over the unit ball's."""
        return float(np.log(np.mean(self.radii(self.rays) ** self.basis.size)) - np.linalg.slogdet(self.frame)[1])

    def expression(self, z: Sequence[sp.Symbol]) -> sp.Expr:
        """V multiplied out in z, with coefficients cut to as few decimal digits as keep its shape."""
        ring, *variables = sp.ring(z, sp.RR)
        axes = [sum((float(c) * x for c, x in zip(column, variables)), ring.zero) for column in self.frame.T]
        products: dict[tuple[int, ...], Any] = {(): ring.one}
        for factors in self.basis.factors:
            for k in range(len(factors)):
                if factors[: k + 1] not in products:
                    products[factors[: k + 1]] = products[factors[:k]] * axes[factors[k]]
        total: Any = sum((float(w) * products[f] for w, f in zip(self.weights, self.basis.factors)), ring.zero)
        powers = np.array(list(total))
        coefficients = np.array(list(total.values()), float)
        sizes = abs(coefficients * (self.edge(self.rays[::4])[:, None] ** powers).prod(-1)).max(0)
        digits = np.ceil(np.log10(np.maximum(sizes, 1e-300))).astype(int) + _DIGITS
        terms = zip(coefficients, digits, powers.tolist())
        return sp.Add(*(sp.Rational(f"{c:.{d - 1}e}") * sp.Mul(*map(sp.Pow, z, p)) for c, d, p in terms if d > 0))
