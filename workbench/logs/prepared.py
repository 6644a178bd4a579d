"""A log made ready to learn from: freed of delay, glitches and offsets, cut into windows, and modelled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench import progress
from workbench.errors import InputError
from workbench.logs.delay import Delay, measure_delay
from workbench.logs.glitches import without_glitches
from workbench.logs.log import Log, long_step
from workbench.logs.offsets import OffsetSearch
from workbench.logs.polynomial import PolynomialModel, fit_polynomial
from workbench.logs.unusable import UnusableLog
from workbench.logs.windows import GAUSS, MIDPOINT, Segment, cut, most_excited, window_width
from workbench.model import Plant
from workbench.model.names import listing
from workbench.model.unit import Linearisation

_STEPS_PER_UNKNOWN = 3
_LEAST_WINDOWS = 150  # and `_WINDOWS_PER_UNKNOWN`, from which error bars can be estimated
_WINDOWS_PER_UNKNOWN = 12
_WIDER = 8  # times as wide, for a second try
_COARSEST = 1.0  # the longest step, in units of the plant's quickest time constant
_ROUGH = 0.6  # of an input's spread: a larger change from row to row says nothing of what lay between
_ROUGH_UNEXPLAINED = 0.15  # of a state's motion: such inputs, had they been held, would leave less
_LONG = 100_000  # steps, from which the midpoint rule saves time, provided that they are `_FINE`
_FINE = 0.03
_OFFSET_ROUNDS = 2  # the second mends the first's error, as the plant is curved
_SLIGHT = 0.01  # of a column's spread: an offset that the curvature of the plant could feign
_ROWS = 4000  # that stand for the log, and give a spread to about 1%
_COLLINEAR = 1e-4  # of an input's spread: with less motion of its own, nothing can be fitted


@dataclass(frozen=True, eq=False)
class PreparedLog:
    """`segments` hold the inputs as they acted, less the `offsets`. Those are of each state and then each input.

    Attributes:
        names: of the states and the inputs.
        width: the steps from one window to the next, and `wider` is another that is worth trying, if any.
        lookalikes: the states on which an offset would explain the log as well as one that was put on an input.
    """

    log: Log
    names: list[str]
    delay: Delay
    width: int
    wider: int | None
    segments: list[Segment]
    model: PolynomialModel
    offsets: np.ndarray
    lookalikes: list[int]

    @cached_property
    def sample(self) -> list[Segment]:
        """All of a short log, and the most telling segments of a long one."""
        return most_excited(self.segments)

    @cached_property
    def rows(self) -> np.ndarray:
        """A few thousand rows of (z, v)."""
        return _rows(self.sample)

    @property
    def lead(self) -> float:
        """How far a step's mean input lies toward the next row's. It is 0 for inputs that were held."""
        return _lead(self.log, self.delay)

    @property
    def clear_offsets(self) -> np.ndarray:
        """`offsets`, with zero for those too slight to be sure of."""
        return np.asarray(self.offsets * (abs(self.offsets) > _SLIGHT * self.rows.std(0)))

    @property
    def coarseness(self) -> float:
        """The step over the quickest time constant. It is zero in discrete time, where nothing is interpolated."""
        return 0.0 if self.log.discrete else _long_step(self.sample) * abs(np.linalg.eigvals(self.model.a)).max()

    def linearisation(self, model: PolynomialModel | None = None) -> Linearisation:
        """At rest, of its own polynomial model or of another."""
        model = model or self.model
        return Linearisation(model.a + np.eye(len(model.a)) * self.log.discrete, model.b)

    def named(self, offsets: np.ndarray, plant: Plant) -> dict[str, float]:
        """Those of these offsets that are not zero, by column and in the user's units."""
        sizes = offsets * np.append(plant.unit.scale, np.ones(len(plant.u)))
        return {name: float(f"{size:.6g}") for name, size in zip(self.names, sizes) if size}

    def widened(self, width: int) -> PreparedLog:
        """On other windows, with none left to try."""
        return _on_windows(self.log, self.names, self.delay, width, None)


def prepare(plant: Plant, log: Log, window: float | None = None) -> PreparedLog:
    """Of the plant, only the names and the kind of time are used. `window` fixes a window's length in seconds."""
    progress.report("measuring the delay and the noise in the log")
    names = [symbol.name for symbol in plant.x + plant.u]
    check_length(log, names)
    cleaned = without_glitches(log)
    untimed = log if cleaned is log else without_glitches(log, timed=False)
    width, wider = _widths(plant, untimed, names, window)
    check_probed(_rows(most_excited(cut(untimed, width))), names, len(plant.x), _COLLINEAR)
    delay = measure_delay(untimed, width, whole=plant.continuous is None)
    if delay.value > 0:
        cleaned = without_glitches(log.delayed(delay.value))
    elif delay.value < 0:  # the log does not say when in its step a jump came, so that step is left out
        large = abs(cleaned.switches) > cleaned.inputs.std(0) / 2
        cleaned = cleaned.keeping(np.append(~(cleaned.jumps & large).any(1), False))
    check_length(cleaned, names)
    try:
        return _on_windows(cleaned, names, delay, width, wider)
    except UnusableLog:
        if wider is None:
            raise
        return _on_windows(cleaned, names, delay, wider, None)


def _unknowns(log: Log) -> int:
    """The weights of a quadratic Q-function, and a constant for each state."""
    n = log.states.shape[1]
    size = n + log.inputs.shape[1]
    return size * (size + 1) // 2 + n


def check_length(log: Log, names: list[str]) -> None:
    """Refuse a log with too few steps."""
    least = _STEPS_PER_UNKNOWN * _unknowns(log)
    if log.steps < least:
        raise InputError(
            f"{listing(log.sources)}: too little data. In {len(log.times)} rows, the columns {listing(names)} "
            f"hold {log.steps} complete steps, and learning takes at least {least}. Record a longer run."
        )


def usual_width(log: Log) -> int:
    """The steps from one window to the next, where the learner sets no window."""
    return window_width(log, max(_LEAST_WINDOWS, _WINDOWS_PER_UNKNOWN * _unknowns(log)))


def _widths(plant: Plant, log: Log, names: list[str], window: float | None) -> tuple[int, int | None]:
    check_length(log, names)
    unknowns = _unknowns(log)
    if window:
        width = round(window / (log.period * plant.time.tick) / 2)
        if width > log.steps // (2 * unknowns):
            raise InputError(f"The log is too short for {2 * unknowns} windows of {window:g} s. Use a shorter window.")
        return max(1, width), None
    usual = usual_width(log)
    wider = min(_WIDER * usual, log.steps // (4 * unknowns))
    return usual, wider if wider > usual else None


def _on_windows(log: Log, names: list[str], delay: Delay, width: int, wider: int | None) -> PreparedLog:
    n = log.states.shape[1]
    segments = [replace(segment, lead=_lead(log, delay)) for segment in cut(log, width)]
    sample = most_excited(segments)
    input_spread = _rows(sample)[:, n:].std(0)
    offsets = np.zeros(len(names))
    lookalikes: list[int] = []
    model = _polynomial(sample)
    for remaining in range(_OFFSET_ROUNDS, -1, -1):
        model = _polynomial([replace(segment, rates=model.rates) for segment in _shifted(sample, -offsets)])
        search = OffsetSearch.of(model, input_spread)
        if not remaining or not (more := search.fewest()).any():
            break
        lookalikes = lookalikes if offsets.any() else search.lookalikes(more)
        offsets += more
    prepared = PreparedLog(log, names, delay, width, wider, segments, model, offsets, lookalikes)
    _check_sample_rate(prepared)
    nodes = MIDPOINT if log.steps > _LONG and prepared.coarseness < _FINE else GAUSS
    return replace(
        prepared, segments=[replace(each, nodes=nodes, rates=model.rates) for each in _shifted(segments, -offsets)]
    )


def _lead(log: Log, delay: Delay) -> float:
    return max(-delay.value / log.period, 0) if delay.value else 0.0


def _shifted(segments: list[Segment], amounts: np.ndarray) -> list[Segment]:
    n = segments[0].log.states.shape[1]
    return [segment.shifted(amounts[:n], amounts[n:]) for segment in segments] if amounts.any() else segments


def _polynomial(segments: list[Segment]) -> PolynomialModel:
    try:
        return fit_polynomial(segments)
    except np.linalg.LinAlgError:
        raise UnusableLog("excitation", "moves together") from None


def _check_sample_rate(prepared: PreparedLog) -> None:
    """Rows must follow the plant. Inputs that jump at most rows must be held, or the log says little of them."""
    if prepared.coarseness > _COARSEST:
        step = _long_step(prepared.sample)
        raise UnusableLog("sample rate", "slow rows", {"step": step, "time_constant": step / prepared.coarseness})
    n = len(prepared.model.misfit)
    roughness = np.vstack([each.log.switches for each in prepared.sample]).std(0) / prepared.rows[:, n:].std(0)
    not_held = prepared.lead or prepared.model.unexplained.max() > _ROUGH_UNEXPLAINED
    if not prepared.log.discrete and roughness.max() > _ROUGH and not_held:
        figures = {"column": prepared.names[n + roughness.argmax()], "share": float(roughness.max())}
        raise UnusableLog("sample rate", "rough input", figures)


def _rows(segments: list[Segment]) -> np.ndarray:
    rows = np.vstack([np.hstack([each.log.states, each.log.inputs])[each.log.lengths > 0] for each in segments])
    return rows[np.random.default_rng(0).permutation(len(rows))[:_ROWS]]


def _long_step(segments: list[Segment]) -> float:
    return long_step(np.concatenate([segment.log.lengths for segment in segments]))


def check_probed(rows: np.ndarray, names: list[str], n: int, least: float) -> None:
    """Each input must move by at least this share of its spread in a way that the other columns do not predict."""
    if still := [name for name, width in zip(names, np.ptp(rows, axis=0)) if not width]:
        raise UnusableLog("excitation", "still", {"columns": still})
    centred = rows - rows.mean(0)
    centred /= np.linalg.norm(centred, axis=0)
    for k in range(n, len(names)):
        others = np.delete(centred, k, axis=1)
        own = float(np.linalg.norm(centred[:, k] - others @ np.linalg.lstsq(others, centred[:, k])[0]))
        if own < least:
            raise UnusableLog("excitation", "follows", {"column": names[k], "share": own})
