"""The forms' linear parts over sets, as polynomials in the shares, and the products of those that operations make."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from workbench.certify.flow.basis import Basis
from workbench.certify.flow.expansion import Expansion, Linearisation, Remainders
from workbench.certify.flow.sets import FLOOR, row_sums, times, transposed

_ENDS = np.array([-1.0, 1.0])[:, None, None]


class Products(NamedTuple):
    """What is known of gains w: level(s) + t tilt(1, s) + t^2 bend."""

    level: np.ndarray
    tilt: np.ndarray
    bend: np.ndarray


class Factors:
    """For each form, polynomial(s) + sweep(s) t +- rest, where t is the time in a step, from -1 to 1.

    Attributes:
        rest: a bound on the terms of the form that products do not keep.
        still_reach: a bound on what the polynomial varies by.
        reach: a bound on polynomial + sweep t.
    """

    def __init__(self, expansion: Expansion, basis: Basis, terms: np.ndarray, sweeps: np.ndarray | None = None) -> None:
        self._expansion = expansion
        self._basis = basis
        self._terms = terms
        self._sweep_terms = np.zeros_like(terms) if sweeps is None else sweeps
        self._middles = terms @ basis.mean
        self._sweeps = self._sweep_terms @ basis.mean
        self._sweep_spreads = abs(self._sweep_terms) @ basis.spread
        sizes = abs(terms)
        self._sizes = sizes
        self._kept_size = sizes[..., basis.kept] @ basis.spread[basis.kept]
        self.rest = sizes @ basis.rest_spread
        self.still_reach = row_sums(sizes[..., basis.linear]) + self._kept_size
        self.reach = self.still_reach + abs(self._middles) + abs(self._sweeps) + self._sweep_spreads
        # The linear part over (1, s) holds the mean of all the terms, and `whole` adds the kept ones less their mean.
        self._whole = terms[..., : basis.kept.stop].copy()
        self._whole[..., 0] = self._middles - terms[..., basis.kept] @ basis.mean[basis.kept]
        self._linear = terms[..., : basis.shares + 1].copy()
        self._linear[..., 0] = self._middles

    def radii(self, remainders: Remainders, is_moving: bool = True) -> np.ndarray:
        """Each operation's error, with the terms that `products` leaves out, but for those that are odd in t."""
        dropped = self._paired(self._kept_size, self._kept_size) / 2
        if is_moving:
            dropped += self._paired(self._sweep_spreads, abs(self._sweeps) + self._sweep_spreads / 2)
        return np.asarray(remainders.radii + abs(remainders.curvatures) * dropped)

    def odd_radii(self, remainders: Remainders) -> np.ndarray:
        """The rest of each operation's error is t times a constant of at most this size, so it nearly cancels."""
        varying = self._paired(self._sweep_spreads, self.still_reach + abs(self._middles))
        return np.asarray(abs(remainders.curvatures) * (varying + self._paired(abs(self._sweeps), self._kept_size)))

    def _paired(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        left = self._expansion.left
        right = self._expansion.right
        return np.asarray(first[:, left] * second[:, right] + second[:, left] * first[:, right])

    def products(self, linear: Linearisation, remainders: Remainders) -> Products:
        """With l the linear part and q the kept one: l_left (l + q)_right + l_right q_left, and the terms in t."""
        left = self._expansion.left
        right = self._expansion.right
        weights = linear.gains * remainders.curvatures[:, None]
        table = _contracted(weights, self._linear[:, left], self._whole[:, right])
        if self._whole.shape[2] > self._linear.shape[2]:
            kept = self._whole[:, left]
            kept[..., : self._linear.shape[2]] -= self._linear[:, left]
            table += _contracted(weights, self._linear[:, right], kept)
        level = self._basis.collect(table)
        level[..., 0] += times(linear.gains, remainders.offsets)
        sweeps = self._sweeps[..., None]
        tilt = weights @ (sweeps[:, left] * self._linear[:, right] + sweeps[:, right] * self._linear[:, left])
        return Products(level, tilt, times(weights, self._sweeps[:, left] * self._sweeps[:, right]))

    def bounds(self, linear: Linearisation, remainders: Remainders, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On the watched quantities at t = -1 and 1, given all of the rest of each form. Straight lines join them."""
        rows = self._expansion.watched
        ends = self._terms[:, None, rows] + _ENDS * self._sweep_terms[:, None, rows]
        middle = linear.form_values[:, None, rows] + ends @ self._basis.mean
        radius = abs(ends) @ self._basis.spread + (rest - self.rest + remainders.form_extras)[:, None, rows]
        return middle - radius, middle + radius

    def blame(self, harms: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Each operation's harm is put down to the shares, by how much of its arguments' ranges each one makes."""
        by_form = harms @ self._expansion.arguments / (self.reach + rest + FLOOR)
        return np.asarray((by_form[:, None] @ self._sizes)[:, 0] @ self._basis.relief)


def _contracted(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each output, the sum over the operations of weight times the outer product of two rows."""
    count, outputs, operations = weights.shape
    scaled = weights[:, :, None] * np.ascontiguousarray(transposed(first))[:, None]
    rows = outputs * first.shape[2]
    return np.asarray(scaled.reshape(count, rows, operations) @ second).reshape(count, outputs, first.shape[2], -1)
