"""Show that a Taylor model on a ball is negative everywhere but at the equilibrium."""

from functools import cache

import numpy as np

from workbench.certify.enclose.cells import FLOOR, Balls, forms
from workbench.certify.enclose.taylor import SLACK, Model
from workbench.numerics.monomials import Monomials, monomials, multinomial


def negative(model: Model, balls: Balls) -> np.ndarray:
    """In which lanes the function is below zero for every 0 < |y| <= 1.

    One that vanishes at the equilibrium is at most
    y' (A + sum of m(y) B_m) y, with the error put into A. Where W' A W = -I, that is negative if the norms of
    W' B_m W add up to less than one. W is only a guess: the proof is the test on the products.
    """
    states = balls.states
    total = model.size + model.error
    usable = (total[:2].sum(0) == 0) & np.isfinite(total.sum(0))
    plainly = model.range.high < 0
    if not usable.any():
        return np.asarray(plainly)
    rows, shares, groups = _unfolding(balls.basis, states)
    scale = np.where(usable, 2.0 ** -np.ceil(np.log2(total.sum(0) + FLOOR)), 0)
    matrices = np.nan_to_num(model.coefficients * scale).T[:, rows] * shares
    leading = matrices[:, 0] + np.nan_to_num(model.error.sum(0) * scale * (1 + SLACK))[:, None, None] * np.eye(states)
    curvatures, axes = np.linalg.eigh(leading)
    usable &= curvatures[:, -1] < 0
    whiten = axes / np.sqrt(np.maximum(-curvatures, 1e-14))[:, None]
    excess = _norm(whiten.mT @ leading @ whiten + np.eye(states))
    for group in groups:
        turned = whiten.mT[:, None] @ matrices[:, group] @ whiten[:, None]
        stacked = turned.reshape(balls.lanes, -1, states)
        excess += np.sqrt(_norm(stacked.mT @ stacked))
    rounding = SLACK * (whiten**2).sum((1, 2))
    return np.asarray(plainly | (usable & (excess * (1 + 1e-9) + rounding < 1)))


def quadratic_part(model: Model, balls: Balls) -> np.ndarray:
    """The symmetric matrix of the terms of degree 2 in the states alone, for each lane."""
    rows, shares, _ = _unfolding(balls.basis, balls.states)
    return np.asarray(model.coefficients.T[:, rows[0]] * shares[0])


def least_on_sphere(model: Model, balls: Balls) -> np.ndarray:
    """A lower bound where |y| = 1 on a function of the states whose quadratic part is nearly diagonal."""
    matrix = quadratic_part(model, balls)
    diagonal = np.einsum("lii->li", matrix)
    least = (diagonal + abs(diagonal) - abs(matrix).sum(-1)).min(-1)
    others = np.delete(model.sizes, 2, 0).sum((0, 1)) + model.sizes[2, :2].sum(0) + model.error.sum(0)
    return np.asarray(least - others * (1 + SLACK) - 8 * SLACK * model.size.sum(0))


def _norm(matrices: np.ndarray) -> np.ndarray:
    """An upper bound on spectral norms, to within rounding: |M|^2 = |M'M|, and the Frobenius norm is no less."""
    bound = np.ones(len(matrices))
    for k in range(7):  # squarings, after which the bound is within n^(1/128) of the norm
        size = np.sqrt((matrices**2).sum((1, 2))) + FLOOR
        bound *= size ** (0.5**k)
        matrices = matrices / size[:, None, None]
        matrices = matrices.mT @ matrices
    return bound


@cache
def _unfolding(basis: Monomials, states: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Write a polynomial as the sum of m(y) y' B_m y, where the m(y)^2 of each group add up to at most one.

    Gives the coefficient behind each entry of each B_m, its share of that coefficient, and the groups after B_1.
    """
    rest = monomials(basis.variables, basis.degree - 2)
    unit = np.eye(basis.variables, dtype=np.int64)[:states]
    exponents = rest.exponents[:, None, None] + unit[:, None] + unit
    shares = np.sqrt(multinomial(rest.exponents[:, :states]))[:, None, None] / multinomial(exponents[..., :states])
    members, groups = forms(rest, states)
    return basis.index(exponents), shares, [np.flatnonzero(groups == k) for k in range(1, len(members))]
