"""The optimal gain at rest, measured from a log of a plant that need not be linear.

That gain is LQR's on the linearisation. So it solves the equation of `learn.equations` for a quadratic value, the
cost's quadratic part and an unclipped linear policy, once some more columns have taken up the plant's curvature.
A rich basis must also follow the value far from rest, and leaves the gain several times less certain.
"""

from dataclasses import dataclass, replace

import numpy as np

from workbench.learn.logged.estimator import compensated, hint_rows, noisier_segments, solve_noisy, step_noises
from workbench.learn.regression import LearningError
from workbench.logs.curvature import Choice, Curvature, Selection
from workbench.logs.polynomial import PolynomialModel
from workbench.logs.prepared import PreparedLog
from workbench.logs.whitening import Whitener
from workbench.logs.windows import MIDPOINT, Segment, most_excited
from workbench.model import Problem
from workbench.model.riccati import solve_riccati
from workbench.model.unit import Linearisation

_MODEL_ERROR = 0.05  # the share by which the gain of a polynomial model that fits its log is off at most, as a rule
_NEWTON_STEPS = 3  # each squares that error
_SELECTION_WINDOWS = 3000  # of a long log, on which the columns are chosen
_NUDGE = 1e-6  # of the largest entry of its row, by which an entry of a matrix is moved for a slope


@dataclass(frozen=True)
class RestGain:
    """k in v = -k z, and the standard error of each entry."""

    k: np.ndarray
    error: np.ndarray


def optimum(problem: Problem, linear: Linearisation) -> tuple[np.ndarray, np.ndarray]:
    """LQR's p and k, for this problem's cost on another linearisation."""
    cost = problem.input_cost
    return solve_riccati(problem.plant.time, linear.a, linear.b, problem.q, cost.r, cost.n)


def measure_rest_gain(problem: Problem, prepared: PreparedLog, seed: int) -> RestGain | None:
    """None if the log does not determine it this way. Of the problem, only the cost and the time base are used."""
    linear = prepared.linearisation()
    p, modelled = optimum(problem, linear)
    k = modelled
    # An offset that the curvature could feign would move the point at which the slopes are taken.
    feigned = np.split(prepared.offsets - prepared.clear_offsets, [len(p)])
    prepared = replace(prepared, segments=[segment.shifted(*feigned) for segment in prepared.segments])
    # The curvature's columns are only as exact as p, and the polynomial model's p is often off by percents.
    _, better = _Equations(problem, prepared, p).choose(k)
    equations = _Equations(problem, prepared, better)
    choice, _ = equations.choose(k)
    segments = prepared.segments
    whiteners = [noise.forgetting(choice.memory) for noise in step_noises(segments, prepared.model, p)]
    noisier = {
        index: [equations.moments(each, choice.columns) for each in variants]
        for index, variants in noisier_segments(segments, prepared.model.noise, np.random.default_rng(seed)).items()
    }
    moments, noise = compensated(whiteners, [equations.moments(each, choice.columns) for each in segments], noisier)
    try:
        for _ in range(_NEWTON_STEPS):
            gain = equations.improved(k, moments, noise)
            k = gain.k
    except (LearningError, np.linalg.LinAlgError):
        return None
    is_stable = problem.plant.time.is_stable(linear.a - linear.b @ k)
    return gain if is_stable and not _is_contradicted(k, modelled, prepared.model) else None


def _is_contradicted(k: np.ndarray, modelled: np.ndarray, model: PolynomialModel) -> bool:
    """Whether a model that leaves only the sensors' noise has a clearly different gain.

    Under a slow two-level signal, one equation can take a column for another that looks like it. The model has an
    equation for each state, and is not misled.
    """
    is_far = np.linalg.norm(k - modelled) > _MODEL_ERROR * np.linalg.norm(modelled)
    return bool(is_far and not model.noise.disturbance.any())


class _Equations:
    """Any linear policy's equations are linear in each window's moments, so those are taken from the log only once.

    With y = (z, v), the moments are the change of z z', and the integrals of y y', of z and of the curvature's columns.
    The unknowns are V's weights, the pull's, in discrete time Q's curvature H, and one for each moment after y y'.
    """

    def __init__(self, problem: Problem, prepared: PreparedLog, p: np.ndarray) -> None:
        self._problem = problem
        self._prepared = prepared
        self._p = p
        self._curvature = Curvature.of(problem.plant.time, prepared.linearisation(), p)
        self._states, self._inputs = prepared.model.b.shape
        self._value_pairs = np.triu_indices(self._states)
        self._pairs = np.triu_indices(self._states + self._inputs)
        self._input_pairs = np.triu_indices(self._inputs if prepared.log.discrete else 0)

    def choose(self, k: np.ndarray) -> tuple[Choice, np.ndarray]:
        """The columns and the memory, and the matrix of this policy's value that they give."""
        prepared = self._prepared
        sample = most_excited(prepared.sample, _SELECTION_WINDOWS * prepared.width)
        noises = step_noises(sample, prepared.model, self._p)
        table, candidates = self._corrections(k, sample)

        def whitener(memory: float) -> Whitener:
            return Whitener.joined([noise.forgetting(memory) for noise in noises])

        choice = Selection(whitener, table[:, :-1], candidates, self._curvature.prices).choose(table[:, -1])
        chosen = candidates[:, list(choice.columns)]
        whitened = whitener(choice.memory)(np.hstack([table[:, :-1], chosen, table[:, -1:]]))
        sizes = np.linalg.norm(whitened[:, :-1], axis=0) + np.finfo(float).tiny
        weights = np.linalg.lstsq(whitened[:, :-1] / sizes, whitened[:, -1])[0] / sizes
        upper = np.zeros_like(self._p)
        upper[self._value_pairs] = weights[: len(self._value_pairs[0])]
        return choice, self._p + (upper + upper.T) / 2

    def _corrections(self, k: np.ndarray, sample: list[Segment]) -> tuple[np.ndarray, np.ndarray]:
        """The table with corrections to p as its first unknowns, and the candidates.

        The noise grows with V, so columns that let a fit shrink V would seem to explain it. The corrections' columns
        are therefore the changes that the model predicts, and not those that were measured.
        """
        table = self._table(k, np.vstack([self.moments(segment) for segment in sample]))
        rough = [replace(segment, nodes=MIDPOINT).quadrature() for segment in sample]
        candidates = np.vstack([self._curvature.candidates(integral, z, v) for z, v, integral in rough])
        first, second = self._value_pairs
        count = len(first)
        repeats = np.where(first == second, 1, 2)  # of an entry of p in z' p z
        table[:, -1] -= table[:, :count] @ (repeats * self._p[first, second])
        table[:, :count] = np.vstack([integral @ self._predicted_changes(z, v) for z, v, integral in rough])
        return table, candidates

    def _predicted_changes(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Of z z' under the polynomial model: its rate, or its change in one step."""
        moves = self._prepared.model.rates(states, inputs)
        halfway = states + moves / 2 * self._prepared.log.discrete
        first, second = self._value_pairs
        return np.asarray(halfway[:, first] * moves[:, second] + moves[:, first] * halfway[:, second])

    def moments(self, segment: Segment, columns: tuple[int, ...] = ()) -> np.ndarray:
        states, inputs, integral = segment.quadrature()
        curved = self._curvature.values(columns, states, inputs)
        integrands = np.hstack([_products(np.hstack([states, inputs]), self._pairs), states, curved])
        return np.hstack([segment.change @ _products(segment.log.states, self._value_pairs), integral @ integrands])

    def _table(self, k: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """For the policy mu = -k z, with the right side last. Each integrand is a form y' M y, listed by its M."""
        cost = self._problem.input_cost
        z, v = np.vsplit(np.eye(self._states + self._inputs), [self._states])
        mu = -k @ z
        forms = [2 * np.outer(push, state) for push in v - mu for state in z]
        for i, j in zip(*self._input_pairs):
            forms.append((np.outer(mu[i], mu[j]) - np.outer(v[i], v[j])) * (1 if i == j else 2))
        forms.append(-(z.T @ self._problem.q @ z + 2 * z.T @ cost.n @ mu + mu.T @ cost.r @ mu))
        weights = np.array([(form + np.tril(form, -1).T)[self._pairs] for form in forms])
        changes, products, others = np.hsplit(moments, np.cumsum([len(self._value_pairs[0]), weights.shape[1]]))
        integrals = products @ weights.T
        return np.hstack([changes, integrals[:, :-1], others, integrals[:, -1:]])

    def improved(self, k: np.ndarray, moments: np.ndarray, noise: np.ndarray) -> RestGain:
        """One step of policy iteration: (R + H) k = N' - pull's weights."""
        table = self._table(k, moments)
        pulls = len(self._value_pairs[0]) + np.arange(k.size)
        curvatures = pulls[-1] + 1 + np.arange(len(self._input_pairs[0]))
        if len(curvatures) > 1:
            first, second = np.eye(self._states)[list(self._value_pairs)]
            halves = first[:, :, None] * second[:, None, :]
            hessians = halves + halves.transpose(0, 2, 1)
            table = np.vstack([table, hint_rows(table, hessians, self._prepared.model.b, curvatures)])
        fit = solve_noisy(table, self._table(k, noise), list)
        cost = self._problem.input_cost

        def gain(weights: np.ndarray) -> np.ndarray:
            h = np.zeros_like(cost.r)
            h[self._input_pairs] = h[self._input_pairs[::-1]] = weights[curvatures]
            return np.asarray(np.linalg.solve(cost.r + h, cost.n.T - weights[pulls].reshape(k.shape)))

        used = np.append(pulls, curvatures)
        variances, axes = np.linalg.eigh(fit.covariance[np.ix_(used, used)])
        moves = np.zeros((len(used), len(fit.weights)))
        moves[:, used] = (axes * np.sqrt(abs(variances))).T
        best = gain(fit.weights)
        return RestGain(best, np.linalg.norm([gain(fit.weights + move) - best for move in moves], axis=0))


def _products(points: np.ndarray, pairs: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.asarray(points[:, pairs[0]] * points[:, pairs[1]])


def with_gain(problem: Problem, prepared: PreparedLog, k: np.ndarray) -> PolynomialModel:
    """The likeliest polynomial model whose LQR has this gain, to first order in the change."""
    model = prepared.model
    linear = slice(1, 1 + sum(model.b.shape))

    def gain(weights: np.ndarray) -> np.ndarray:
        return optimum(problem, prepared.linearisation(replace(model, weights=weights)))[1].ravel()

    present = gain(model.weights)
    slopes = np.zeros((k.size, *model.weights.shape))
    for term, state in np.ndindex(model.weights[linear].shape):
        nudge = np.zeros_like(model.weights)
        nudge[linear][term, state] = size = _NUDGE * abs(model.weights[linear, state]).max()
        slopes[:, 1 + term, state] = (gain(model.weights + nudge) - present) / size
    # The weights are model.weights + roots @ x for a standard normal x, and the shortest x is the likeliest.
    by_x = np.einsum("gts,txs->gxs", slopes, model.roots)
    x = np.linalg.lstsq(by_x.reshape(k.size, -1), k.ravel() - present)[0].reshape(by_x.shape[1:])
    return replace(model, weights=model.weights + np.einsum("txs,xs->ts", model.roots, x))
