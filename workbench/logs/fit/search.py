"""Minimise the prediction errors, in turn over the variances that set the filter's gains and over the unknowns."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from workbench.logs.fit.errors import HUBER, Linearised
from workbench.logs.fit.filter import Filter, Filtered, Variances
from workbench.logs.fit.identifiability import identifiable, independent
from workbench.logs.fit.steps import Steps
from workbench.logs.fit.unknowns import Unknowns
from workbench.logs.fit.variances import likeliest_variances
from workbench.logs.log import Log

_ROUNDS = 12  # an exact log takes the most, as its variances fall by many decades
_SETTLED = 0.02  # a round that lowers the cost by a smaller share would hardly change the gains
_LEAST_FALL = 0.1  # of the squared errors, which a third of a standard error makes
_EVALUATIONS = 12  # in one round
_EVERY_DELAY = 16  # candidates that are evenly spaced. Longer ones are `_DELAY_RATIO` apart
_DELAY_RATIO = 1.2
_INPUT_CHANGE = 0.3  # of an input's variance: descent bridges a shift that changes it by less, in mean square
_DELAY_ROUNDS = 2  # the first may be misled by parameters that are far off
_MOST_DOUBT = 0.1  # of a state's variance: with more noise than this, the filter would never find its first state
_FAR_OFF = 0.5  # of a parameter's size
_CLEARLY_BETTER = 25  # a fall of the squared errors by five standard errors
_NEAR = 3e-3  # of its size: after a shorter Gauss-Newton step, an unknown is off by only about the square of that
_LEAST_KNOWN = 0.25  # of the samples: where a delay leaves fewer, a guess at the early inputs does less harm
_BEYOND_RIVAL = 1.5  # times the way to a rival fit, which has an error of its own
_NEAR_DELAY = 0.05  # of a step


@dataclass
class Search:
    """The state of a fit. The variances are always estimated on the `tuning` samples, which are few enough for that.

    With a `slowness` above 1, the filter that weighs the errors doubts the sensors that many times more than they
    deserve. It then corrects its state slowly, and the fit heeds slow motion more than quick.
    """

    model: Filter
    unknowns: Unknowns
    log: Log
    substeps: int
    tuning: np.ndarray
    values: np.ndarray
    variances: Variances
    slowness: float = 1.0
    candidates: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # the unknowns that can be told apart
    doubt: np.ndarray | float = 0.0  # a shift of the values, which their error bars must span
    _last: tuple[Steps, np.ndarray] | None = None

    @property
    def delay(self) -> float:
        """In the log's time."""
        return float(self.values[self.unknowns.delay_index])

    def steps(self, chosen: np.ndarray) -> Steps:
        """These samples, without those so soon after a gap that the delayed input is not known."""
        known = chosen & (self.log.ages >= self.delay - self.log.period / 4)
        return self._laid_out(known if known.sum() > _LEAST_KNOWN * chosen.sum() else chosen)

    def _laid_out(self, chosen: np.ndarray) -> Steps:
        """The last are kept with their tables, since most calls ask for the same again."""
        if not (self._last and self._last[0].log is self.log and np.array_equal(self._last[1], chosen)):
            self._last = Steps.of(self.log, chosen, self.substeps), chosen
        return self._last[0]

    def start(self) -> None:
        """From the declared values to a fit of all candidates on the `tuning` samples, at the best of all delays."""
        first = self.values, self.variances
        steps = self.steps(self.tuning)
        table = self.model.sensitivities(steps, self.values, self._filtered(steps))
        self.candidates = independent(table.reshape(-1, table.shape[-1])[:, :-1])
        self._fit_candidates()
        chosen = np.flatnonzero(self.candidates[: self.unknowns.delay_index])
        if len(chosen) and len(self.log.measured) < self.log.states.shape[1]:
            kept = identifiable(self.model, self.steps(self.tuning), self.values, self.variances, chosen)
            if not kept.all():  # the fit may have drifted far along what it cannot tell
                self.values, self.variances = first
                self.candidates[chosen] = kept
                self._fit_candidates()
        self._try_continuous_feedback(self.candidates)

    def _fit_candidates(self) -> None:
        for _ in range(_DELAY_ROUNDS):
            self.tune()
            self._scan_delays(self.candidates)
            before = self.values
            self._descend(self.steps(self.tuning), self.candidates)
            if self._moved(before) < _FAR_OFF:
                break
        self.converge(self.tuning, self.candidates)

    def tune(self) -> None:
        """Estimate the variances for the present values."""
        self.variances = likeliest_variances(self.model, self.steps(self.tuning), self.values, self.variances)

    def converge(self, chosen: np.ndarray, free: np.ndarray) -> None:
        """Fit the `free` unknowns to these samples."""
        for _ in range(_ROUNDS):
            self.tune()
            if self._descend(self.steps(chosen), free) < _SETTLED:
                return

    def refit(self, chosen: np.ndarray, linearised: Linearised) -> tuple[np.ndarray, np.ndarray]:
        """Fit only what these samples determine. It gives that choice, and the covariance from `Linearised.solve`."""
        free = linearised.determined(self.candidates)
        values, covariance = linearised.solve(free)
        values = np.clip(values, self.unknowns.low, self.unknowns.high)
        retimed = abs(values[self.unknowns.delay_index] - self.delay)
        if self._moved(values) < _NEAR and retimed < _NEAR_DELAY * self.log.period:
            self.values = values
            return free, covariance
        self.values = np.where(free, self.values, self.unknowns.declared)
        self.converge(chosen, free)
        return free, self.linearised(chosen).solve(free)[1]

    def _moved(self, values: np.ndarray) -> float:
        """The largest distance of a parameter or a load from these values, in units of its size."""
        return float(np.delete(abs(values - self.values) / self.unknowns.sizes, self.unknowns.delay_index).max())

    def linearised(self, chosen: np.ndarray) -> Linearised:
        """The fit to these samples, about the present values."""
        steps = self.steps(chosen)
        filtered = self._filtered(steps)
        table = self.model.sensitivities(steps, self.values, filtered)
        return Linearised(self.unknowns, self.values, table, steps, filtered)

    def _filtered(self, steps: Steps) -> Filtered:
        variances = self.variances
        if self.slowness == 1:
            return self.model.run(steps, self.values, variances)
        # Doubting the sensors and trusting the model give the same gains, but the first keeps errors from seeming wild.
        most = np.maximum(_MOST_DOUBT * variances.spread[self.log.measured], variances.sensors)
        sensors = np.minimum(self.slowness * variances.sensors, most)
        disturbances = variances.disturbances * np.min(sensors / variances.sensors) / self.slowness
        filtered = self.model.run(steps, self.values, replace(variances, sensors=sensors, disturbances=disturbances))
        sizes = np.mean((filtered.errors**2 / filtered.variances)[steps.seen], axis=0)
        return filtered._replace(variances=filtered.variances * (sizes + 1e-300))

    def _descend(self, steps: Steps, free: np.ndarray) -> float:
        """Robust least squares under the present gains. It gives the share by which the cost fell."""
        if not free.any():
            return 0.0
        unknowns = self.unknowns
        filtered = self._filtered(steps)
        sizes = unknowns.sizes[free]
        prior = np.diag(1 / unknowns.prior[free])
        evaluated: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        costs = []

        def evaluate(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if scaled.tobytes() not in evaluated:
                values = self.values.copy()
                values[free] = sizes * (scaled - 1) + self.values[free]
                table = self.model.sensitivities(steps, values, filtered).reshape(-1, len(values) + 1)
                errors = np.append(table[:, -1], prior @ (values - unknowns.declared)[free])
                evaluated.clear()
                evaluated[scaled.tobytes()] = errors, np.vstack([table[:, np.flatnonzero(free)], prior]) * sizes
                costs.append(scipy.special.huber(HUBER, errors).sum())
            return evaluated[scaled.tobytes()]

        # Each unknown starts at 1, which makes the first trust region about its own size.
        found = scipy.optimize.least_squares(
            lambda scaled: evaluate(scaled)[0],
            np.ones(len(sizes)),
            lambda scaled: evaluate(scaled)[1].copy(),
            bounds=[1 + (end - self.values)[free] / sizes for end in (unknowns.low, unknowns.high)],
            loss="huber",
            f_scale=HUBER,
            ftol=_LEAST_FALL / steps.seen.sum(),
            max_nfev=_EVALUATIONS,
        )
        self.values = self.values.copy()
        self.values[free] += sizes * (found.x - 1)
        self.values = np.clip(self.values, unknowns.low, unknowns.high)
        return float(1 - found.cost / (costs[0] + 1e-300))

    def _least_errors(self, steps: Steps, values: np.ndarray, filtered: Filtered, free: np.ndarray) -> float:
        """The sum of the squared errors that would be left after one Gauss-Newton step."""
        timed = bool(free[self.unknowns.delay_index])
        table = self.model.sensitivities(steps, values, filtered, timed).reshape(-1, len(values) + 1)
        columns = np.append(np.flatnonzero(free), -1)
        sums = (table.T @ table)[np.ix_(columns, columns)]
        curvature = sums[:-1, :-1] + np.diag(self.unknowns.prior[free] ** -2.0)
        scale = curvature.diagonal() ** -0.5
        pull = scale * sums[:-1, -1]
        return float(sums[-1, -1] - pull @ np.linalg.lstsq(curvature * np.outer(scale, scale), pull)[0])

    def _scan_delays(self, free: np.ndarray) -> None:
        """Descent alone would miss a delay that is longer than the inputs take to change."""
        index = self.unknowns.delay_index
        delays = np.append(self.delay, _candidate_delays(self.log, self.unknowns.high[index]))
        steps = self._laid_out(self.tuning)
        filtered = self._filtered(steps)
        is_delay = np.arange(len(free)) == index
        errors = np.array(
            [
                self._least_errors(steps, np.where(is_delay, delay, self.values), filtered, free & ~is_delay)
                for delay in delays
            ]
        )
        # The first that is as good as any, since a periodic signal fits as well a period later.
        best = delays[np.argmax(errors <= errors.min() + _CLEARLY_BETTER)]
        self.values = np.where(is_delay, min(best, self.unknowns.high[index]), self.values)

    def _try_continuous_feedback(self, free: np.ndarray) -> None:
        """Take the inputs to move steadily between their jumps, if the equations then fit clearly better.

        Under feedback that also mimics a part of any slow disturbance, so the fit with held inputs stays in `doubt`.
        """
        if self.log.discrete or self.slowness > 1:
            return
        index = self.unknowns.delay_index
        steady = self.log.under_continuous_feedback()
        steps = self.steps(self.tuning)
        filtered = self._filtered(steps)
        as_held = self._least_errors(steps, self.values, filtered, free)
        values = self.values.copy()
        values[index] = max(values[index], 0)
        gain = as_held - self._least_errors(replace(steps, log=steady), values, filtered, free)
        if gain > _CLEARLY_BETTER:
            self.log = steady
            self.values = values
            self.converge(self.tuning, free)
            self.doubt = _BEYOND_RIVAL * (self.values - values)


def _candidate_delays(log: Log, longest: float) -> np.ndarray:
    """Whole numbers of rows, as near each other as the inputs' quickest changes call for."""
    pace = np.max(np.mean(log.switches**2, axis=0) / log.inputs.var(0))
    spacing = max(1, int(_INPUT_CHANGE / pace))
    growing = _EVERY_DELAY * _DELAY_RATIO ** np.arange(_EVERY_DELAY * 2)
    delays = log.period * np.round(spacing * np.append(np.arange(_EVERY_DELAY), growing))
    return np.asarray(delays[delays < longest])
