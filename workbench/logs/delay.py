"""Measure when a log's inputs acted, with no model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from workbench.logs.log import Log
from workbench.logs.polynomial import SIGNIFICANT, WINDOWS_PER_TERM, affine_terms, term_values
from workbench.logs.windows import MIDPOINT, Balance, count_windows, cut, most_excited

LONGEST_SHARE = 0.2  # of the log: a longer delay leaves too little of it to tell
_SAMPLE_STEPS = 16_000
_MOST_TERMS = 60
_CANDIDATES = 40  # half a window's width apart, so they reach 20 times the time in which the state moves by its spread
_LEAST_SHIFT = 0.1  # of a step: the rule of integration alone can feign less
_WHOLE = 0.02  # of a step: a delay this near a whole number of steps is taken as that
_OVERLAP = 2  # windows overlap, so each tells about half as much as an independent one
_MEMORIES = (2, 5, 16)  # steps over which a prediction averages the past
_WARM_UP = 50  # steps after a gap in which those averages still hold what came before it
_CLOSE = 0.005  # of the motion: where a model leaves less, feedback has nothing to feign a delay with
_LEAST_GAIN = 0.02  # in log misfit, for predictions to overrule the windows
_LEAST_LEAD_GAIN = 0.1  # in log misfit: feedback passes noise to the next row's input, which feigns a small gain


@dataclass(frozen=True)
class Delay:
    """How long after its row an input acts, and the half-width of its 95% error bar, in the log's `lengths`.

    It is negative where inputs moved toward the next row's during a step, as under a controller faster than the logger.
    """

    value: float = 0.0
    error: float = 0.0

    def rounded(self, period: float, whole: bool = False) -> "Delay":
        """As a number of periods if it must be `whole`, or may well be. Then only other whole numbers are in doubt."""
        nearest = period * round(self.value / period)
        moved = abs(nearest - self.value)
        if whole:
            return Delay(nearest, period * np.floor((self.error + moved) / period))
        return Delay(nearest, self.error + moved) if moved <= max(self.error, _WHOLE * period) else self


class _Misfit:
    """The sum over states of the logarithm of what a regression leaves of their changes, as a function of the delay.

    Of its columns, the `fixed` ones are taken out once, and `driven(inputs)` gives those of the inputs that acted.
    """

    def __init__(
        self,
        log: Log,
        steps: np.ndarray,
        changes: np.ndarray,
        fixed: np.ndarray,
        driven: Callable[[np.ndarray], np.ndarray],
        independent: float,
    ) -> None:
        self.independent = independent
        self.chance = SIGNIFICANT**2 / independent
        self._log = log
        self._begins = log.clock[steps]
        self._lengths = log.lengths[steps]
        self._driven = driven
        self._frame = scipy.linalg.orth(fixed / (np.linalg.norm(fixed, axis=0) + 1e-300))
        self._motion = np.sum(changes**2, axis=0) + 1e-300
        self._changes = self._beyond_fixed(changes)

    def _beyond_fixed(self, columns: np.ndarray) -> np.ndarray:
        return np.asarray(columns - self._frame @ (self._frame.T @ columns))

    def shares(self, delay: float) -> np.ndarray:
        """Of each state's change, that are left."""
        acting = self._log.mean_inputs(self._begins - delay, self._lengths)
        frame = np.linalg.qr(self._beyond_fixed(self._driven(acting)))[0]
        left = self._changes - frame @ (frame.T @ self._changes)
        return np.asarray(np.sqrt(np.sum(left**2, axis=0) / self._motion + 1e-14))

    def __call__(self, delay: float) -> float:
        return float(2 * np.log(self.shares(delay)).sum())

    def first_best(self, candidates: np.ndarray) -> float:
        """The shortest that is as good as any, since a periodic signal fits as well a period later."""
        misfits = np.array([self(candidate) for candidate in candidates])
        return float(candidates[np.argmax(misfits <= misfits.min() + self.chance)])


class _Sample:
    """The part of a log on which the delay is measured, and the terms of a polynomial model that it can carry."""

    def __init__(self, log: Log, width: int, input_degree: int = 2) -> None:
        self._log = log
        self._segments = segments = most_excited(cut(log, width), _SAMPLE_STEPS)
        self._steps = np.concatenate([each.start + np.arange(len(each.log.times) - 1) for each in segments])
        most = min(_MOST_TERMS, count_windows(segments) // WINDOWS_PER_TERM)
        richer = (affine_terms(segments[0], degree) for degree in (5, 3, 2))
        terms = next((terms for terms in richer if len(terms) <= most), affine_terms(segments[0], 1))
        n = log.states.shape[1]
        self._state_terms = [term for term in terms if not term or term[-1] < n]
        self._input_terms = [term for term in terms if term and term[-1] >= n and len(term) <= input_degree]
        self._balance = Balance.of(segments, partial(term_values, self._state_terms))
        self._ages = log.ages[self._steps]

    def window_misfit(self, settled: float) -> _Misfit:
        """Of the model's equation, under the windows that begin at least `settled` after a gap."""
        segments = self._segments
        triangles = scipy.sparse.block_diag([each.triangles.multiply(each.weights) for each in segments], "csr")
        kept = triangles @ (self._ages < settled) == 0
        kept |= kept.sum() < WINDOWS_PER_TERM * len(self._state_terms + self._input_terms)
        triangles = triangles[kept]
        middles = np.vstack([replace(segment, nodes=MIDPOINT).points() for segment in segments])
        factors = term_values([term[:-1] for term in self._input_terms], middles, middles[:, :0])
        factors = np.ascontiguousarray(factors * self._log.lengths[self._steps, None])
        inputs = [term[-1] - middles.shape[1] for term in self._input_terms]
        return _Misfit(
            self._log,
            self._steps,
            self._balance.change[kept],
            self._balance.integrals[kept],
            lambda acting: triangles @ (factors * acting.take(inputs, axis=1)),
            kept.sum() / _OVERLAP,
        )

    def prediction_misfit(self) -> _Misfit:
        """Of a prediction of each step from the past alone. It is blunter, but feedback cannot mislead it."""
        log = self._log
        usable = log.lengths[self._steps] > 0
        warm = usable & (self._ages >= _WARM_UP * log.period)
        kept = warm if warm.sum() > usable.sum() / 2 else usable
        states = log.states[self._steps]
        lengths = log.lengths[self._steps, None]

        def with_past(present: np.ndarray, signals: np.ndarray) -> np.ndarray:
            past = (scipy.signal.lfilter([0, 1 / size], [1, 1 / size - 1], signals, axis=0) for size in _MEMORIES)
            return np.asarray(np.hstack([present * lengths, *past])[kept])

        fixed = with_past(term_values(self._state_terms, states, states[:, :0]), states)
        changes = (log.states[self._steps + 1] - states)[kept]
        return _Misfit(log, self._steps, changes, fixed, lambda acting: with_past(acting, acting), kept.sum())


def measure_delay(log: Log, width: int, whole: bool) -> Delay:
    """The delay under which a polynomial model fits best, or zero unless that is clearly better.

    Under feedback an earlier input gives away the earlier state, and so how the state is moving. Where disturbances
    make much of that motion, a false delay then fits better. Predictions from the past decide in that case.
    """
    sample = _Sample(log, width)
    period = log.period
    spacing = period * max(1, width // 2)
    candidates = np.arange(0, min(_CANDIDATES * spacing, LONGEST_SHARE * log.clock[-1]), spacing)
    misfit = sample.window_misfit(0)
    near = misfit.first_best(candidates)
    shortest = 0 if log.discrete else -period
    delay = _refined(sample, period, max(near - spacing, shortest), near + spacing)
    if 0 < delay.value < period:
        # A term such as z^2 v can feign part of a step. It is not always taken, as it also blurs an input's lead.
        delay = _refined(_Sample(log, width, input_degree=3), period, 0, near + spacing)
    if delay.value > 0 and misfit.shares(delay.value).max() > _CLOSE:
        predictions = sample.prediction_misfit()
        steps = delay.value / period
        predicted = predictions.first_best(period * np.unique(np.linspace(0, steps, _CANDIDATES).astype(int)))
        is_clear = predictions(delay.value) - predictions(predicted) > max(predictions.chance, _LEAST_GAIN)
        if is_clear and predicted <= delay.value - period / 2:
            delay = Delay(predicted, period) if predicted else _refined(sample, period, shortest, 0)
    return delay.rounded(period, whole) if delay.value >= 0 else delay


def _refined(sample: _Sample, period: float, low: float, high: float) -> Delay:
    """The best delay between these, with its error bar."""
    if low == high:
        return Delay()
    misfit = sample.window_misfit(high)
    best = scipy.optimize.minimize_scalar(misfit, bounds=(low, high), options={"xatol": _WHOLE * period / 10})
    # Near its least the misfit is log(1 + ((delay - best) / w)^2), and a standard error is w / sqrt(windows).
    rise = np.expm1((misfit(best.x + period) + misfit(best.x - period)) / 2 - best.fun)
    error = min(2 * period / np.sqrt(max(rise, 1e-300) * misfit.independent), max(high, period))
    gain = misfit(0) - best.fun
    if abs(best.x) < _LEAST_SHIFT * period or gain < max(misfit.chance, _LEAST_LEAD_GAIN * (best.x < 0)):
        return Delay(0.0, max(best.x + error, 0))
    return Delay(best.x, error)
