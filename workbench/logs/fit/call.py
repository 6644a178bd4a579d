"""The steps of a fit: on most of the log, a test on the rest, and then on all of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from workbench import deadline, progress
from workbench.errors import InputError
from workbench.logs.delay import Delay
from workbench.logs.fit.filter import Variances, filter_for
from workbench.logs.fit.result import Estimate, ParameterFit
from workbench.logs.fit.search import Search
from workbench.logs.fit.steps import Steps
from workbench.logs.fit.unknowns import Unknowns, chosen_parameters
from workbench.logs.fit.validation import Simulated, simulate
from workbench.logs.fit.variances import first_guess
from workbench.logs.log import Log, long_step
from workbench.logs.unusable import UnusableLog
from workbench.logs.windows import largest, window_width
from workbench.model import Plant
from workbench.model.names import listing

_LEAST_STEPS = 100  # which leaves the test a few of its horizons
_PARTS = 8  # of the log, of which these are left for the test. They are apart, as logs often end at rest
_UNSEEN = (2, 5)
_TUNING_ROWS = 4000  # on which the variances and the delay are searched for, in chunks of `_CHUNK_ROWS` or more
_CHUNK_ROWS = 500
_MOST_CHUNKS = 32  # as the filter starts afresh in each
_ROWS_FOR_SPREAD = 100  # of a chunk, which give its spread to 7%
_TESTED_ROWS = 20_000
_MOST_SLOPES = 50_000_000  # that are held at once, which is 400 MB. A longer log is fitted where its inputs move most
_HORIZONS = 3  # in one part, at least
_FINE_STEP = 0.25  # of the quickest time constant: Runge-Kutta's rule then errs by 3e-5
_STABLE_STEP = 2.0  # and it is stable up to here, which does for a quick mode that only decays
_MOST_SUBSTEPS = 32
_SLOWNESSES = (1, 1e3, 1e6, 1e10)  # a filter's bandwidth falls only as the fourth root, for a mechanical plant
_CLOSE = 0.05  # of the motion: a fit that leaves less is not worth doing again
_PEAK = 4.0  # standard deviations that normal noise passes once in 16,000 readings
_FINEST_DELAY = 1e-3  # of a row, for the error of integrating across a switch of the inputs
_DIGITS = 2  # of an error bar


def fit_log(plant: Plant, log: Log, parameters: tuple[sp.Symbol, ...]) -> ParameterFit:
    """Fit these parameters, the delay and the loads. It raises UnusableLog if the log says nothing of the plant."""
    progress.report("fitting the model to the log")
    _check_log(plant, log)
    variances = first_guess(log)
    width = window_width(log, _PARTS * _HORIZONS)
    model = filter_for(plant, parameters, tuple(log.measured.tolist()))
    unknowns = Unknowns.of(plant, parameters, log, np.sqrt(variances.spread) / (width * log.period * model.pace))
    everything = np.ones(len(log.times), bool)
    unseen = np.isin(np.arange(len(log.times)) * _PARTS // len(log.times), _UNSEEN)
    tuning = _most_excited(log, ~unseen, _TUNING_ROWS)
    search = Search(model, unknowns, log, _substeps(plant, log), tuning, unknowns.declared, variances)
    with np.errstate(all="ignore"):
        horizon = _horizon(plant, log, width)
        search = _best_start(search, horizon)
        linearised = search.linearised(tuning)
        tested = replace(search)
        kept, _ = tested.refit(tuning, linearised)
        tests = [simulate(tested, chosen, horizon) for chosen in (tuning, _most_excited(log, unseen, _TESTED_ROWS))]
        values, bars = linearised.bars(search.candidates)
        if (kept == search.candidates)[: len(parameters)].all():
            search = tested  # which is nearer to the answer, being rid of the loads that the log does not show
        most_rows = _MOST_SLOPES // (search.substeps * len(log.measured) * (model.size + 1))
        chosen = _most_excited(log, everything, most_rows)
        free, covariance = search.refit(chosen, search.linearised(chosen))
        covariance += np.diag((free * search.doubt) ** 2)
    vague = tuple(
        Estimate(p.name, float(unknowns.declared[k]), float(values[k]), float(bars[k]))
        for k, p in enumerate(parameters)
        if search.candidates[k] and not free[k]
    )
    result = _result(plant, search, free, covariance, horizon, tests)
    return replace(result, vague=vague, continuous_feedback=search.log is not log)


def information(plant: Plant, log: Log, noise: Mapping[str, float], fit: Any = True) -> tuple[list[str], np.ndarray]:
    """The names of the parameters, and Fisher's matrix for them: the inverse of the covariance that a fit would have.

    `log` is an experiment simulated on the declared plant. `noise` gives each measured state's standard deviation.
    """
    parameters = chosen_parameters(plant, fit)
    measured = [k for k, x in enumerate(plant.x) if x.name in noise]
    states = np.where(np.isin(np.arange(len(plant.x)), measured), log.states, np.nan)
    sensed = Log(log.sources, log.times, states, log.inputs, log.lengths, log.discrete)
    model = filter_for(plant, parameters, tuple(measured))
    values = np.zeros(model.size)
    values[: len(parameters)] = [plant.parameters[p] for p in parameters]
    sensors = np.array([noise[plant.x[k].name] / plant.unit.scale[k] for k in measured]) ** 2
    steps = Steps.of(sensed, np.ones(len(log.times), bool), _substeps(plant, log))
    filtered = model.run(steps, values, Variances(sensors, np.zeros(len(plant.x)), np.ones(len(plant.x))))
    slopes = model.sensitivities(steps, values, filtered).reshape(-1, model.size + 1)[:, : len(parameters)]
    return [p.name for p in parameters], slopes.T @ slopes


def _best_start(blank: Search, horizon: int) -> Search:
    """The likeliest fit or, if that simulates poorly, the one under a slower filter whose error bars are narrowest.

    Quick dynamics that the model lacks, such as a shaft's ringing, can take over the errors of one-step predictions.
    In closed loop such a fit finds the controller's inverse, and not the plant.
    """
    fits = [replace(blank, slowness=slowness) for slowness in _SLOWNESSES]
    fits[0].start()
    if not simulate(fits[0], blank.tuning, horizon).unexplained.max() > _CLOSE:
        return fits[0]
    for search in fits[1:]:
        if deadline.passed():
            return fits[0]
        search.start()

    def vagueness(search: Search) -> float:
        fitted = search.linearised(search.tuning).bars(search.candidates)[1]
        bars = np.where(search.candidates, fitted, blank.unknowns.prior)
        return float(np.log(bars[: max(blank.unknowns.delay_index, 1)]).sum())

    return min(fits, key=vagueness)


def _check_log(plant: Plant, log: Log) -> None:
    if log.steps < _LEAST_STEPS:
        raise InputError(
            f"{listing(log.sources)}: too little data. It holds {log.steps} complete steps, and a fit takes at least "
            f"{_LEAST_STEPS}. Record a longer run."
        )
    widths = np.append(np.ptp(log.states, axis=0), np.ptp(log.inputs[log.lengths > 0], axis=0))
    if still := [symbol.name for symbol, width in zip(plant.x + plant.u, widths) if width == 0]:
        raise UnusableLog("excitation", "still", {"columns": still})


def _most_excited(log: Log, allowed: np.ndarray, rows: int) -> np.ndarray:
    """About this many of the allowed samples, in chunks where the inputs or the readings move most."""
    samples = np.flatnonzero(allowed)
    if len(samples) <= rows + _CHUNK_ROWS:
        return allowed
    size = max(_CHUNK_ROWS, rows // _MOST_CHUNKS)
    chunks = samples[: len(samples) // size * size].reshape(-1, size)
    signals = np.hstack([log.inputs, log.states[:, log.measured]])
    chosen = np.zeros(len(allowed), bool)
    chosen[chunks[largest(signals[chunks[:, :: size // _ROWS_FOR_SPREAD]].std(1), rows // size)]] = True
    return chosen


def _poles(plant: Plant) -> np.ndarray:
    """The declared plant's at rest, as rates in a unit of the log's time."""
    declared = plant.source or plant
    return declared.time.exponents(np.linalg.eigvals(declared.unit.linearisation.a)) * plant.time.tick


def _substeps(plant: Plant, log: Log) -> int:
    if plant.continuous is None:
        return 1
    step = long_step(log.lengths)
    quickest = abs(_poles(plant)).max()
    if step * quickest > _MOST_SUBSTEPS * _STABLE_STEP:
        seconds = plant.time.tick
        raise UnusableLog("sample rate", "slow rows", {"step": step * seconds, "time_constant": seconds / quickest})
    return int(np.clip(np.ceil(step * quickest / _FINE_STEP), 1, _MOST_SUBSTEPS))


def _horizon(plant: Plant, log: Log, width: int) -> int:
    """Rows in which the states move by about their spread, but an unstable mode grows only by e, and stretches fit."""
    growth = max(_poles(plant).real.max() * log.period, 1e-300)
    stretch = min(log.steps / _PARTS, 2 * np.median(log.ages) / log.period)
    return max(1, int(min(2 * width, 1 / growth, stretch / _HORIZONS)))


def _result(
    plant: Plant,
    search: Search,
    free: np.ndarray,
    covariance: np.ndarray,
    horizon: int,
    tests: list[Simulated],
) -> ParameterFit:
    unknowns = search.unknowns
    log = search.log
    count = unknowns.delay_index
    bars = np.sqrt(covariance.diagonal())
    delay = Delay(search.delay, float(bars[count]) + _FINEST_DELAY * log.period)
    delay = delay.rounded(log.period, whole=plant.continuous is None)
    # The others follow the delay to its whole number of rows, which it most likely is, and their bars grow by as much.
    shifts = covariance[count] * (delay.value - search.delay) / (covariance[count, count] + 1e-300)
    values = np.clip(search.values + shifts, unknowns.low, unknowns.high)
    names = [*(p.name for p in unknowns.parameters), "", *(symbol.name for symbol in plant.u + plant.x)]
    scales = np.append(np.ones(len(free) - len(plant.x)), plant.unit.scale)
    rows = zip(names, unknowns.declared.tolist(), values * scales, (bars + abs(shifts)) * scales, free)
    found = [
        Estimate(name, was, *(_tidy(value, bar) if fitted else (was, None))) for name, was, value, bar, fitted in rows
    ]
    fitted = np.flatnonzero(free & (np.arange(len(free)) != count))
    sensors = [plant.x[k].name for k in log.measured]
    scale = plant.unit.scale[log.measured]
    tick = log.ticks
    beyond_ticks = np.sqrt(np.maximum(search.variances.sensors - tick**2 / 12, 0))
    return ParameterFit(
        log=log,
        parameters=tuple(found[:count]),
        loads=tuple(each for each in found[count + 1 :] if each.error is not None),
        correlation=covariance[np.ix_(fitted, fitted)] / np.outer(bars[fitted], bars[fitted]),
        delay=delay,
        noise=dict(zip(sensors, (scale * np.sqrt(search.variances.sensors)).tolist())),
        sensor_errors=dict(zip(sensors, map(_rounded_up, scale * (tick / 2 + _PEAK * beyond_ticks)))),
        horizon=horizon,
        seen=tests[0],
        unseen=tests[1],
    )


def _tidy(value: float, bar: float) -> tuple[float, float]:
    """Without the digits that mean nothing, so that what is proved is short enough to paste. The sign is kept."""
    places = _DIGITS - 1 - int(np.floor(np.log10(min(bar, abs(value) or bar))))
    short = round(float(value), places + 1)
    return short, _rounded_up(bar + abs(short - value))


def _rounded_up(size: float) -> float:
    places = _DIGITS - 1 - int(np.floor(np.log10(size)))
    return round(float(np.ceil(size * 10.0**places)) / 10.0**places, places)
