"""Columns that take up a plant's curvature in the equations of a quadratic value, and the choice among them.

Let the plant be its linearisation plus h(z, v). Then h adds 2 s . h to the change of z' P z, where s = P z, or P z+ in
discrete time. So a monomial in entry i of h needs the column s[i] times that monomial. A plant has few such terms.
They are chosen one at a time, by the likelihood less a price for each: forward selection under the extended BIC.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.sparse as sparse

from workbench.logs.polynomial import Term, term_values
from workbench.logs.whitening import Whitener
from workbench.model.time_base import TimeBase
from workbench.model.unit import Linearisation
from workbench.numerics.monomials import monomials

# In windows, for `StepNoise.forgetting`: from about one segment of a log down to errors that do not cancel at all.
MEMORIES = (128.0, 32.0, 8.0, 2.0, 0.5)
_MOST_DEGREE = 5
_MOST_LISTED = 5000  # monomials, before the simplest are picked
_MOST_CANDIDATES = 600
# Prices are in twice the log-likelihood. The best of many false columns gains 2 log(their number) by chance, and this
# much more in one log of a thousand. That must be rare, as one such column can multiply the gain's error by thirty.
_PRICE = 10.0
_DEGREE_PRICE = 3.0  # for each degree above two: a Taylor series decays, so x^5 should not stand in for x^3
_MEMORY_PRICE = 2.0  # for each step to a shorter memory, which costs accuracy where nothing calls for it
_PATIENCE = 3  # columns that are tried after the last that paid, as two may help only together
_WINDOWS_A_COLUMN = 4
_INDEPENDENT = 1e-12  # of a candidate's square, which the other columns must leave


@cache
def _simplest_terms(states: int, inputs: int) -> tuple[tuple[Term, ...], np.ndarray]:
    """Nonlinear monomials that are affine in the inputs, and the price of each. Simple is few factors, of few kinds."""

    def complexity(term: Term) -> int:
        return len(term) + len(set(term))

    degrees = range(_MOST_DEGREE, 1, -1)
    degree = next((d for d in degrees if math.comb(states + inputs + d, d) <= _MOST_LISTED), 2)
    every = [term for term in monomials(states + inputs, degree).factors if len(term) > 1 and term[-2] < states]
    terms = tuple(sorted(every, key=complexity)[: _MOST_CANDIDATES // states])
    complexities = [complexity(term) for term in terms]
    rivals = states * np.searchsorted(complexities, complexities, "right")
    return terms, _PRICE + 2 * np.log(rivals) + _DEGREE_PRICE * (np.array([len(term) for term in terms]) - 2)


@dataclass(frozen=True)
class Curvature:
    """With y = (z, v), s is y @ `slopes`. Candidate i * len(terms) + k is s[i] times term k."""

    slopes: np.ndarray
    terms: tuple[Term, ...]
    prices: np.ndarray

    @classmethod
    def of(cls, time: TimeBase, linear: Linearisation, p: np.ndarray) -> "Curvature":
        """For the value z' p z."""
        states, inputs = linear.b.shape
        arrival = time.arrival(np.eye(states, states + inputs), np.hstack([linear.a, linear.b]))
        terms, prices = _simplest_terms(states, inputs)
        return cls(arrival.T @ p, terms, np.tile(prices, states))

    def without_candidates(self) -> "Curvature":
        """For a learner that is held to its basis."""
        return Curvature(self.slopes, (), self.prices[:0])

    def candidates(self, integral: sparse.csr_array, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Every candidate under each window."""
        values = np.ascontiguousarray(term_values(self.terms, states, inputs))
        slopes = np.hstack([states, inputs]) @ self.slopes
        return np.hstack([integral @ sparse.diags_array(slope) @ values for slope in slopes.T])

    def values(self, chosen: Sequence[int], states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Some candidates at points."""
        points = np.hstack([states, inputs])
        return term_values(self._factors(chosen), points, points @ self.slopes)

    def gradient(
        self, chosen: Sequence[int], states: np.ndarray, inputs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Of the sum of `weights` times those `values`, by each point's y."""
        points = np.hstack([states, inputs])
        variables = np.vstack([points.T, (points @ self.slopes).T])
        by_variables = np.zeros_like(variables)
        for factors, weight in zip(self._factors(chosen), weights.T):
            for place, factor in enumerate(factors):
                by_variables[factor] += weight * variables[list(factors[:place] + factors[place + 1 :])].prod(0)
        by_points, by_slopes = np.vsplit(by_variables, [len(self.slopes)])
        return np.asarray((by_points + self.slopes @ by_slopes).T)

    def _factors(self, chosen: Sequence[int]) -> list[Term]:
        """As terms in (y, s)."""
        places = (divmod(candidate, len(self.terms)) for candidate in chosen)
        return [(*self.terms[k], len(self.slopes) + i) for i, k in places]


@dataclass(frozen=True)
class Choice:
    """One of the `MEMORIES`, and the candidates that are taken."""

    memory: float = MEMORIES[0]
    columns: tuple[int, ...] = ()


class Selection:
    """Chooses for equations regressor @ weights + candidates @ more = target, with any number of targets.

    What the columns leave, as do disturbances, does not cancel from step to step, and so calls for a shorter memory.
    """

    def __init__(
        self, whitener: Callable[[float], Whitener], regressor: np.ndarray, candidates: np.ndarray, prices: np.ndarray
    ) -> None:
        self._searches = cache(lambda memory: _Search(whitener(memory), regressor, candidates, prices))

    def choose(self, target: np.ndarray) -> Choice:
        """The likeliest. The memory is shortened for as long as that helps."""
        least = np.inf
        best = Choice()
        for memory in MEMORIES:
            score, columns = self._searches(memory).forward(target)
            if not score < least - _MEMORY_PRICE:
                break
            least = score
            best = Choice(memory, columns)
        return best


class _Search:
    """Under one whitener, in the space that the regressor leaves."""

    def __init__(self, whiten: Whitener, regressor: np.ndarray, candidates: np.ndarray, prices: np.ndarray) -> None:
        self._whiten = whiten
        self._prices = prices
        self._frame, triangle = np.linalg.qr(whiten(regressor))
        # The restricted likelihood: that of the residuals, which does not favour a memory for what the fit absorbs.
        self._volume = whiten.log_determinant + 2 * np.log(abs(triangle.diagonal()) + np.finfo(float).tiny).sum()
        self._freedom = len(regressor) - len(triangle)
        whitened = whiten(candidates) if candidates.size else candidates
        self._candidates = self._left(whitened / (np.linalg.norm(whitened, axis=0) + np.finfo(float).tiny))
        self._squares = (self._candidates**2).sum(0)

    def _left(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(table - self._frame @ (self._frame.T @ table))

    def forward(self, target: np.ndarray) -> tuple[float, tuple[int, ...]]:
        """The least of -2 log(likelihood) plus prices along the greedy path, and the columns that give it."""
        residual = self._left(self._whiten(target[:, None]))[:, 0]
        squares = self._squares
        products = residual @ self._candidates
        directions = np.zeros((len(residual), 0))
        path: list[int] = []
        scores = [self._deviance(residual @ residual)]
        most = min(self._freedom // _WINDOWS_A_COLUMN, len(squares))
        while len(path) < min(most, int(np.argmin(scores)) + _PATIENCE):
            gains = products**2 / np.where(squares > _INDEPENDENT, squares, np.inf)
            best = int(np.argmin(self._deviance(residual @ residual - gains) + self._prices))
            if not gains[best] > 0:
                break
            direction = self._candidates[:, best] - directions @ (self._candidates[:, best] @ directions)
            direction /= np.linalg.norm(direction)
            directions = np.column_stack([directions, direction])
            overlaps = direction @ self._candidates
            explained = direction @ residual
            residual = residual - explained * direction
            products = products - explained * overlaps
            squares = squares - overlaps**2
            path.append(best)
            scores.append(self._deviance(residual @ residual) + self._prices[path].sum())
        return float(min(scores) + self._volume), tuple(path[: int(np.argmin(scores))])

    def _deviance(self, square: np.ndarray) -> np.ndarray:
        return np.asarray(self._freedom * np.log(np.maximum(square, np.finfo(float).tiny)))
