"""The criterion of a sweep, where it is left open: one that the declared loop meets with room to spare."""

from dataclasses import replace

import numpy as np

from workbench.assess.simulator import Simulator
from workbench.assess.sweep.criterion import FINAL_SHARE, Criterion
from workbench.assess.sweep.motion import Motion, deployed_motion, drawn_conditions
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
        criterion = _about_setpoints(criterion, deployed)
        trial = _DeployedTrial(deployed, criterion, is_duration_given=bool(duration))
        if not box:
            criterion = trial.with_safe_box(criterion)
        if not duration:
            criterion = trial.with_ample_duration(criterion)
        if not (band or accuracy):
            criterion = trial.with_band_for_jitter(criterion)
    return _with_samples(criterion, deployed or simulator.loop)


def _with_samples(criterion: Criterion, loop: ClosedLoop) -> Criterion:
    """Every period of a loop that has one, and otherwise often enough for its fastest mode."""
    if period := loop.period:
        samples = max(1, round(criterion.duration / period))
        criterion = replace(criterion, duration=samples * period)
    else:
        wanted = _SAMPLES_PER_TIME_CONSTANT * criterion.duration * abs(loop.poles).max()
        samples = int(np.clip(100 * np.ceil(wanted / 100), _FEWEST_SAMPLES, _MOST_SAMPLES))
    _check_values(criterion.starts * samples, loop)
    return replace(criterion, samples=samples)


def _check_values(points: int, loop: ClosedLoop) -> None:
    check_size(points * len(loop.plant.x), _MAX_VALUES, "numbers in one run", "Use fewer starts or a shorter duration.")


class _DeployedTrial:
    """Adapts the ideal loop's defaults. The firmware adds lags of its own, and sensors and disturbances add jitter."""

    def __init__(self, loop: ClosedLoop, criterion: Criterion, is_duration_given: bool) -> None:
        assert loop.firmware
        lags = [loop.firmware.design.get(name, 0) for name in ("estimator_time", "integral_time", "smoothing_time")]
        self._loop = loop
        self._horizon = criterion.duration + (0 if is_duration_given else _FIRMWARE_TIME_CONSTANTS * sum(lags))
        _check_values(_TRIAL_DEPLOYED_STARTS * round(self._horizon / float(hardware_of(loop).period)), loop)
        self._rough = drawn_conditions(loop, _TRIAL_DEPLOYED_STARTS, self._horizon, np.random.default_rng(0))
        self._calm = Conditions(setpoints=self._rough.setpoints)

    def _motion(self, criterion: Criterion, conditions: Conditions) -> Motion:
        offsets = spread(np.array(criterion.low), np.array(criterion.high), _TRIAL_DEPLOYED_STARTS)
        return deployed_motion(self._loop, None, offsets / self._loop.plant.unit.scale, self._horizon, conditions)

    def _excess(self, criterion: Criterion, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        """The error as a multiple of what is allowed: at each time, and its largest in the last fifth."""
        excess = np.nan_to_num(criterion.excess(self._loop.plant, motion.errors()), nan=np.inf)
        return excess, excess[:, motion.times >= (1 - FINAL_SHARE) * self._horizon].max(1)

    def with_safe_box(self, criterion: Criterion) -> Criterion:
        """Halve the box until no start leaves the domain. If that does not help, the loop is at fault and it stays."""
        for share in 0.5 ** np.arange(_HALVINGS + 1):
            low, high = (tuple((share * np.array(end)).tolist()) for end in (criterion.low, criterion.high))
            smaller = replace(criterion, low=low, high=high)
            if self._motion(smaller, self._rough).reach.max() <= 1:
                return smaller
        return criterion

    def with_ample_duration(self, criterion: Criterion) -> Criterion:
        """At least a multiple of the time that the undisturbed starts take to settle."""
        motion = self._motion(criterion, self._calm)
        excess, final = self._excess(criterion, motion)
        settling_time = motion.times[(excess[final <= 1] > 1).any(0)].max(initial=0)
        return replace(criterion, duration=max(criterion.duration, _two_digits(_DURATION_MARGIN * settling_time)))

    def with_band_for_jitter(self, criterion: Criterion) -> Criterion:
        """Only starts that settle when undisturbed count, so that the band never grows to fit a limit cycle."""
        _, calm = self._excess(criterion, self._motion(criterion, self._calm))
        motion = self._motion(criterion, self._rough)
        _, rough = self._excess(criterion, motion)
        jitter = criterion.band * rough[(calm <= 1) & (motion.reach <= 1)].max(initial=0)
        band = max(criterion.band, _two_digits(min(_JITTER_MARGIN * jitter, _WIDEST_BAND)))
        return _about_setpoints(replace(criterion, band=band, accuracy=None), self._loop)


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
    settled = min(np.flatnonzero(any_away).max() + 1, len(runs.times) - 1)
    return _two_digits(_DURATION_MARGIN * runs.times[settled])


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
