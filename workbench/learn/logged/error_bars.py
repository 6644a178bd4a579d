"""The 95% error bars of the weights and of the gain that were learned from a log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.errors import InputError
from workbench.learn.logged.rest_gain import optimum
from workbench.learn.logged.source import slopes_at_rest
from workbench.learn.loop import Attempt
from workbench.logs.polynomial import unpruned_polynomial
from workbench.logs.prepared import PreparedLog
from workbench.model import Problem

BAR = 1.96  # standard errors in the half-width of a 95% error bar
_MODELS = 30  # that are drawn for the spread of LQR's gain


@dataclass(frozen=True)
class Weight:
    """A learned weight, and the half-width of its 95% error bar, or None if it was learned on the fitted model."""

    name: str
    value: float
    error: float | None


@dataclass(frozen=True)
class ModelGains:
    """LQR's gains on fuller polynomial models that the log makes likely, as the optimal gain at rest is LQR's."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, problem: Problem, prepared: PreparedLog, seed: int) -> "ModelGains":
        """The deviation is infinite if one of those models cannot be stabilised."""
        rng = np.random.default_rng(seed)
        fuller = unpruned_polynomial(prepared.sample, prepared.model)
        try:
            gains = [optimum(problem, prepared.linearisation(fuller.drawn(rng)))[1] for _ in range(_MODELS)]
        except InputError:
            return cls(np.zeros(fuller.b.T.shape), np.full(fuller.b.T.shape, np.inf))
        return cls(np.mean(gains, axis=0), np.std(gains, axis=0))

    def bars(self, gain: np.ndarray) -> np.ndarray:
        """Error bars around another gain that span theirs."""
        return np.asarray(abs(gain - self.mean) + BAR * self.deviation)


def listed_weights(
    best: Attempt, attempts: Sequence[Attempt], r: np.ndarray, gain_error: np.ndarray
) -> tuple[Weight, ...]:
    """Each bar also spans that of the neighbouring basis, to allow for a basis that is too poor.

    An actor weight that alone sets an entry of R K is that entry, so it has the gain's bar.
    """
    others = [each for each in attempts if each.evidence and each.features is not best.features]
    richer = (each for each in others if each.features.size > best.features.size)
    neighbour = _with_bars(next(richer, others[-1] if others else best))
    weights = _with_bars(best)
    for label, (value, error) in weights.items():
        other, other_error = neighbour.get(label, (value, error))
        weights[label] = value, None if error is None else max(error, abs(value - other) + (other_error or 0))
    features = best.features
    slopes = slopes_at_rest(features)
    for row, (label, j) in enumerate(zip(features.actor_labels(), features.owner)):
        states = np.flatnonzero(slopes[row])
        if len(states) == 1 and np.count_nonzero(slopes[features.owner == j, states[0]]) == 1:
            weights[label] = (
                weights[label][0],
                float(abs(r[j]) @ gain_error[:, states[0]] / abs(slopes[row, states[0]])),
            )
    return tuple(Weight(label, *pair) for label, pair in weights.items())


def _with_bars(attempt: Attempt) -> dict[str, tuple[float, float | None]]:
    values = np.append(attempt.last.value.weights, attempt.last.policy.weights).tolist()
    draws = attempt.evidence
    errors = (BAR * np.hstack([draws.value, draws.actor]).std(0)).tolist() if draws else [None] * len(values)
    return dict(zip(attempt.features.labels(), zip(values, errors)))
