"""The criterion of a sweep, where it is left open: one that the declared loop meets with room to spare."""

from dataclasses import replace

import numpy as np

from workbench.assess.simulator import Simulator
from workbench.assess.sweep.criterion import FINAL_SHARE, Criterion
from workbench.assess.sweep.motion import deployed_motion, drawn_conditions
from workbench.experiment.deployed_conditions import Conditions, hardware_of
from workbench.model import ClosedLoop
from workbench.model.limits import check_size
from workbench.model.requirements import Requirements
from workbench.numerics.boxes import spread

_MAX_VALUES = 50_000_000  # states in one run: 400 MB

_TRIAL_STARTS = 300  # that the defaults are found from
_BOX_SHARES = (0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02, 0.01)  # of the domain, tried in turn for the box of starts
_FARTHEST_REACH = 0.8  # of the declared loop from that box, which leaves a varied one some room
_BOX_TO_BAND = 10  # a run has settled once it is this many times nearer to rest than the box's edge
_DURATION_MARGIN = 4  # so that a loop that is about three times slower than declared still passes
_TRIAL_DEPLOYED_STARTS = 32  # fewer, as a deployed loop is stepped period by period
_HALVINGS = 3  # of the box, for a deployed loop that leaves the domain from it
_FIRMWARE_TIME_CONSTANTS = 10  # that its estimator, integrator and set-point filter are given to settle
_JITTER_MARGIN = 2  # on the error that the declared sensors and disturbances cause, since a trial sees only a sample
_WIDEST_BAND = 0.25  # a loop that jitters over more of the domain than this has not settled in any useful sense

# Two samples to the fastest time constant show any peak. They come in hundreds, so that sample times are round.
_SAMPLES_PER_TIME_CONSTANT = 2
_FEWEST_SAMPLES = 200
_MOST_SAMPLES = 4000


def choose_criterion(
    simulator: Simulator,
    deployed: ClosedLoop | None,
    requirements: Requirements,
    starts: int,
    duration: float | None,
    band: float | None,
) -> Criterion:
    """What is given, else what is required, else what the declared loop passes with room to spare.

    `simulator` has the ideal loop, and `deployed` is the same on its hardware, if it has any.
    """
    plant = simulator.plant
    box = requirements.box(plant)
    low, high = plant.unit.points(np.array(box, float).T) if box else _comfortable_box(simulator)
    near_rest = float(plant.unit.reach(np.array([low, high])).max()) / _BOX_TO_BAND
    distances = {} if band else requirements.distances(plant)
    accuracy = tuple(distances.get(x, np.inf) for x in plant.x) if distances else None
    if duration is None and requirements.settling_time:
        duration = requirements.settling_time / (1 - FINAL_SHARE)
    criterion = Criterion(
        low=tuple((low * plant.unit.scale).tolist()),
        high=tuple((high * plant.unit.scale).tolist()),
        starts=starts,
        duration=duration or 0.0,
        samples=0,
        band=band or _two_digits(near_rest or 1 / _BOX_TO_BAND**2),
        accuracy=accuracy,
    )
    if duration is None:
        trial_starts = spread(low, high, _TRIAL_STARTS)
        criterion = replace(criterion, duration=_ample_duration(simulator, trial_starts, criterion, near_rest))
    if deployed:
        criterion = _for_hardware(
            criterion, deployed, keep_box=bool(box), keep_band=bool(band or accuracy), keep_duration=bool(duration)
        )
    return _with_samples(criterion, deployed or simulator.loop)


def _with_samples(criterion: Criterion, loop: ClosedLoop) -> Criterion:
    """Every period of a loop that has one, and otherwise often enough for its fastest mode."""
    if period := float(loop.hardware.period) if loop.hardware else loop.plant.dt:
        samples = max(1, round(criterion.duration / period))
        criterion = replace(criterion, duration=samples * period)
    else:
        wanted = _SAMPLES_PER_TIME_CONSTANT * criterion.duration * abs(loop.poles).max()
        samples = int(np.clip(100 * np.ceil(wanted / 100), _FEWEST_SAMPLES, _MOST_SAMPLES))
    values = criterion.starts * samples * len(criterion.low)
    check_size(values, _MAX_VALUES, "numbers in one run", "Use fewer starts or a shorter duration.")
    return replace(criterion, samples=samples)


def _for_hardware(
    criterion: Criterion, loop: ClosedLoop, *, keep_box: bool, keep_band: bool, keep_duration: bool
) -> Criterion:
    """Adapt the defaults of the ideal loop: the firmware adds its own lag, and the sensors and disturbances jitter."""
    assert loop.firmware
    plant, unit = loop.plant, loop.plant.unit
    lags = [loop.firmware.design.get(name, 0) for name in ("estimator_time", "integral_time", "smoothing_time")]
    horizon = criterion.duration + (0 if keep_duration else _FIRMWARE_TIME_CONSTANTS * sum(lags))
    _with_samples(replace(criterion, duration=horizon, starts=_TRIAL_DEPLOYED_STARTS), loop)  # refuses a huge trial
    conditions = drawn_conditions(loop, _TRIAL_DEPLOYED_STARTS, horizon, np.random.default_rng(0))
    starts = spread(np.array(criterion.low), np.array(criterion.high), _TRIAL_DEPLOYED_STARTS) / unit.scale
    shares = [1.0] if keep_box else [0.5**k for k in range(_HALVINGS + 1)]
    share = next(
        (
            s
            for s in shares
            if keep_box or deployed_motion(loop, None, s * starts, horizon, conditions).reach.max() <= 1
        ),
        1.0,
    )
    criterion = replace(
        criterion, low=tuple(share * x for x in criterion.low), high=tuple(share * x for x in criterion.high)
    )
    criterion = _about_setpoints(criterion, loop)
    calm = deployed_motion(loop, None, share * starts, horizon, Conditions(setpoints=conditions.setpoints))
    excess = np.nan_to_num(criterion.excess(plant, calm.errors), nan=np.inf)
    late = calm.times >= (1 - FINAL_SHARE) * horizon
    settles = excess[:, late].max(1) <= 1
    if not settles.any():
        return criterion
    if not keep_duration:
        settling_time = calm.times[(excess[settles] > 1).any(0)].max(initial=0)
        criterion = replace(criterion, duration=max(criterion.duration, _two_digits(_DURATION_MARGIN * settling_time)))
    if keep_band:
        return criterion
    rough = deployed_motion(loop, None, share * starts, horizon, conditions)
    jitter = criterion.excess(plant, rough.errors[settles & (rough.reach <= 1)][:, late])
    wanted = _JITTER_MARGIN * criterion.band * np.nan_to_num(jitter).max(initial=0)
    band = max(criterion.band, _two_digits(min(wanted, _WIDEST_BAND)))
    return _about_setpoints(replace(criterion, band=band, accuracy=None), loop)


def _about_setpoints(criterion: Criterion, loop: ClosedLoop) -> Criterion:
    """With set points, the band is about those alone: the other states rest wherever the set points put them."""
    tracked = hardware_of(loop).setpoints
    if criterion.accuracy or not tracked:
        return criterion
    half_widths = {x: float(high - low) / 2 for x, (low, high) in zip(loop.plant.x, loop.plant.domain)}
    return replace(
        criterion, accuracy=tuple(criterion.band * half_widths[x] if x in tracked else np.inf for x in loop.plant.x)
    )


def _comfortable_box(simulator: Simulator) -> tuple[np.ndarray, np.ndarray]:
    """The largest share of the domain from which the loop settles well inside it. Half, if there is none."""
    unit = simulator.plant.unit
    for share in _BOX_SHARES:
        runs = simulator.run(share * spread(unit.low, unit.high, _TRIAL_STARTS))
        final_reach = unit.reach(runs.final)
        if runs.reach.max() <= _FARTHEST_REACH and final_reach.max() <= share / _BOX_TO_BAND:
            return share * unit.low, share * unit.high
    return unit.low / 2, unit.high / 2


def _ample_duration(simulator: Simulator, starts: np.ndarray, criterion: Criterion, near_rest: float) -> float:
    """A multiple of the time after which every start that settles stays as near as is asked, and `near_rest`."""
    plant = simulator.plant
    runs = simulator.run(starts)
    settles = criterion.excess(plant, runs.final) <= 1
    paths = np.nan_to_num(runs.states[settles])
    any_away = ((criterion.excess(plant, paths) > 1) | (plant.unit.reach(paths) > near_rest)).any(0)
    if not any_away.any():
        return _two_digits(runs.times[-1] / 10)  # none settles, so ten of the slowest time constants
    settled = min(np.flatnonzero(any_away).max() + 1, len(any_away) - 1)
    return _two_digits(_DURATION_MARGIN * runs.times[settled])


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
