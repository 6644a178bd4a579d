"""A numerical search for a certificate, through cvxpy. What it returns is only a guess, for `check` to judge."""

from __future__ import annotations

import numpy as np
import scipy  # which loads scipy.sparse when it is first used

from workbench.certify.budget import Budget
from workbench.certify.sos.polynomials import Polynomial
from workbench.certify.sos.template import Block, Template
from workbench.numerics.convex import solve_convex

# An interior-point step costs the sixth power of a block's size, and a first-order step the third.
_LARGEST_INTERIOR_POINT_BLOCK = 30
# The steps of an easy solve, and the most that are allowed.
_INTERIOR_POINT_STEPS = (15, 60)
_FIRST_ORDER_STEPS = (200, 1500)


def _least_cost(template: Template) -> float:
    """The seconds of counted work that an easy solve takes."""
    return _setup_cost(template) + _step_cost(template) * _steps(template)[0]


def find_factors(template: Template, budget: Budget) -> list[np.ndarray] | None:
    """For each block a factor L with `G = LL'`, leaving a multiple of the identity over in each of the squares.

    None if no Gram matrices with such a margin were found within the budget.
    """
    if budget.spent or budget.left < _least_cost(template):
        return None
    target, maps = _coefficient_maps(template)
    grams = _widest_margin(template, target, maps, budget)
    if grams is None:
        return None
    count = len(template.squares)
    multipliers = [_factor(gram, 0.0) for gram in grams[count:]]
    grams[count:] = [factor @ factor.T for factor in multipliers]
    # The solver meets the identity only to its tolerance, so spread what it missed over the entries of the squares.
    residual = target - sum(a @ gram.ravel() for a, gram in zip(maps, grams))
    share = residual / np.maximum(sum(a.sum(axis=1) for a in maps[:count]), 1)
    squares = [gram + (a.T @ share).reshape(gram.shape) for a, gram in zip(maps, grams[:count])]
    margin = min(np.linalg.eigvalsh(gram)[0] for gram in squares)
    return [_factor(gram, margin / 2) for gram in squares] + multipliers if margin > 0 else None


def _is_small(template: Template) -> bool:
    return max(template.sizes) <= _LARGEST_INTERIOR_POINT_BLOCK


def _steps(template: Template) -> tuple[int, int]:
    return _INTERIOR_POINT_STEPS if _is_small(template) else _FIRST_ORDER_STEPS


def _setup_cost(template: Template) -> float:
    """Seconds of counted work for cvxpy to compile the problem and for the exact check, fitted to timings."""
    return sum(3e-3 + len(block.monomials) ** 2 * (2e-5 + 1e-6 * len(block.weight)) for block in template.blocks)


def _step_cost(template: Template) -> float:
    """Seconds of counted work for one step of the solver, fitted to timings."""
    if _is_small(template):
        return sum(5e-5 + 5e-8 * size**4 for size in template.sizes)
    return sum(len(block.monomials) ** 2 * (2e-7 + 4e-9 * len(block.weight)) for block in template.blocks)


def _factor(gram: np.ndarray, shift: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(np.maximum(values - shift, 0))


def _coefficient_maps(template: Template) -> tuple[np.ndarray, list[scipy.sparse.csr_array]]:
    """The target's coefficients, and for each block the matrix from its flattened G to those of its term."""
    base = 2 * max(int(block.monomials.max()) for block in template.squares) + 1
    digits = base ** np.arange(template.target.ring.ngens)

    def terms(polynomial: Polynomial) -> tuple[np.ndarray, np.ndarray]:
        return np.array(list(polynomial)) @ digits, np.array([float(c) for c in polynomial.values()])

    def products(block: Block) -> np.ndarray:
        keys = block.monomials @ digits
        return np.add.outer(keys, keys).ravel()

    target_keys, coefficients = terms(template.target)
    keys = [np.add.outer(products(block), terms(block.weight)[0]) for block in template.blocks]
    rows = np.unique(np.concatenate([target_keys, *(k.ravel() for k in keys)]))
    target = np.zeros(len(rows))
    target[np.searchsorted(rows, target_keys)] = coefficients
    maps = []
    for block, key in zip(template.blocks, keys):
        entries, width = key.shape
        places = np.searchsorted(rows, key.ravel()), np.repeat(np.arange(entries), width)
        maps.append(scipy.sparse.csr_array((np.tile(terms(block.weight)[1], entries), places), (len(rows), entries)))
    return target, maps


def _widest_margin(
    template: Template, target: np.ndarray, maps: list[scipy.sparse.csr_array], budget: Budget
) -> list[np.ndarray] | None:
    """Maximise t subject to the identity, with `G >= t I` in the squares and `G >= 0` in the multipliers."""
    import cvxpy as cp

    margin = cp.Variable()
    grams = [cp.Variable((size, size), PSD=True) for size in template.sizes]
    for i in range(len(template.squares)):
        grams[i] = grams[i] + margin * np.eye(template.sizes[i])
    identity = sum(a @ cp.vec(gram, order="C") for a, gram in zip(maps, grams)) == target
    problem = cp.Problem(cp.Maximize(margin), [identity, margin <= 1])
    budget.spend(_setup_cost(template))
    seconds = max(budget.clock_left, 1e-3)
    steps = int(np.clip(budget.left / _step_cost(template), 1, _steps(template)[1]))
    if _is_small(template):
        options = {"solver": cp.CLARABEL, "time_limit": seconds, "max_iter": steps}
    else:
        options = {"solver": cp.SCS, "max_iters": steps, "eps": 1e-6}
        options |= {"time_limit_secs": seconds} if np.isfinite(seconds) else {}
    if not solve_convex(problem, **options):
        budget.spend(_least_cost(template))
        return None
    budget.spend(problem.solver_stats.num_iters * _step_cost(template))
    if margin.value is None or not all(np.isfinite(gram.value).all() for gram in grams):
        return None
    return [gram.value for gram in grams]
