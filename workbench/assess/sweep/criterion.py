"""What a run of a sweep must achieve, and the default that the declared loop meets with room to spare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.assess.simulator import Simulator
from workbench.errors import InputError, positive, whole
from workbench.model.limits import check_size
from workbench.model.requirements import Requirements
from workbench.numerics.boxes import spread

FINAL_SHARE = 0.2  # of the duration, for which a run must stay in the band
_MAX_STARTS = 100_000
_MAX_VALUES = 50_000_000  # states in one run: 400 MB

_TRIAL_STARTS = 300  # that the defaults are found from
_BOX_SHARES = (0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02, 0.01)  # of the domain, tried in turn for the box of starts
_FARTHEST_REACH = 0.8  # of the declared loop from that box, which leaves a varied one some room
_BOX_TO_BAND = 10  # a run has settled once it is this many times nearer to rest than the box's edge
_DURATION_MARGIN = 4  # so that a loop that is about three times slower than declared still passes

# Two samples to the fastest time constant show any peak. They come in hundreds, so that sample times are round.
_SAMPLES_PER_TIME_CONSTANT = 2
_FEWEST_SAMPLES = 200
_MOST_SAMPLES = 4000


@dataclass(frozen=True)
class Criterion:
    """Each run draws `starts` starts from a box, and samples each at `samples` even times up to `duration`.

    `low` and `high` are offsets from rest in the user's units. `band` is a share of the way to the domain's edge.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    starts: int
    duration: float
    samples: int
    band: float

    @cached_property
    def times(self) -> np.ndarray:
        """The sample times, from zero."""
        return np.linspace(0, self.duration, self.samples + 1)


def check_criterion(starts: int, duration: float | None, band: float | None) -> None:
    """Refuse bad settings before any long work."""
    whole(starts, "starts", 1, _MAX_STARTS)
    if duration is not None:
        positive(duration, "duration")
    if band is not None and positive(band, "band") >= 1:
        raise InputError(f"band is a share of the way to the domain's edge, such as 0.05, and it is {band}.")


def choose_criterion(
    simulator: Simulator, requirements: Requirements, starts: int, duration: float | None, band: float | None
) -> Criterion:
    """Fill in what was left open, so that the loop passes with room to spare on the declared plant without noise."""
    plant = simulator.plant
    required = requirements.box(plant)
    low, high = plant.unit.points(np.array(required, float).T) if required else _comfortable_box(simulator)
    near_rest = float(plant.unit.reach(np.array([low, high])).max()) / _BOX_TO_BAND
    band = band or _two_digits(near_rest)
    if duration is None:
        duration = _ample_duration(simulator, spread(low, high, _TRIAL_STARTS), band, min(band, near_rest))
    if plant.dt:
        samples = max(1, round(duration / plant.dt))
        duration = samples * plant.dt
    else:
        wanted = _SAMPLES_PER_TIME_CONSTANT * duration * abs(simulator.loop.poles).max()
        samples = int(np.clip(100 * np.ceil(wanted / 100), _FEWEST_SAMPLES, _MOST_SAMPLES))
    remedy = "Use fewer starts or a shorter duration."
    check_size(starts * samples * len(low), _MAX_VALUES, "numbers in one run", remedy)
    low, high = (tuple((end * plant.unit.scale).tolist()) for end in (low, high))
    return Criterion(low, high, starts, duration, samples, band)


def _comfortable_box(simulator: Simulator) -> tuple[np.ndarray, np.ndarray]:
    """The largest share of the domain from which the loop settles well inside it. Half, if there is none."""
    unit = simulator.plant.unit
    for share in _BOX_SHARES:
        runs = simulator.run(share * spread(unit.low, unit.high, _TRIAL_STARTS))
        final_reach = unit.reach(runs.final)
        if runs.reach.max() <= _FARTHEST_REACH and final_reach.max() <= share / _BOX_TO_BAND:
            return share * unit.low, share * unit.high
    return unit.low / 2, unit.high / 2


def _ample_duration(simulator: Simulator, starts: np.ndarray, band: float, near_rest: float) -> float:
    """A multiple of the time after which every start that ends in the band stays `near_rest`."""
    unit = simulator.plant.unit
    runs = simulator.run(starts)
    settles = unit.reach(runs.final) <= band
    any_away = (np.nan_to_num(unit.reach(runs.states[settles])) > near_rest).any(0)
    if not any_away.any():
        return _two_digits(runs.times[-1] / 10)  # none settles, so ten of the slowest time constants
    settled = min(np.flatnonzero(any_away).max() + 1, len(any_away) - 1)
    return _two_digits(_DURATION_MARGIN * runs.times[settled])


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
