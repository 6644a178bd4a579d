"""How slowly a continuous controller may be sampled, with one period of delay, before it fails in simulation."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from workbench.assess.replay import edge_points
from workbench.certify.results import Region
from workbench.claims import Claim
from workbench.errors import InputError
from workbench.experiment.deployed import run_deployed
from workbench.experiment.laws import state_law
from workbench.model import ClosedLoop
from workbench.model.hardware import CheckedHardware

_STARTS = 12
_DEPTH = 0.8  # of the way to the region's edge, where the ideal loop itself has little to spare
_SAMPLES = 120
_LONGEST = 32  # time constants of the plant, or twice as many of the loop: no advice beyond that is of use
_RATIO = 0.9  # from one period to the next
_PERIODS = 100
_TRIALS = 20
_DIED_AWAY = 1e-3  # of the Lyapunov function's first value
_LAST_SAMPLES = 4  # a slow oscillation can pass through rest at one sample, but not at several


@dataclass(frozen=True)
class Sampling:
    """The longest `period` in seconds that worked, and the longest that was `tried`. Each is None if there is none."""

    period: float | None = None
    tried: float | None = None

    def claims(self) -> list[Claim]:
        """A tested claim if there was a test. The verdict does not depend on it."""
        if self.tried is None:
            return []
        figures = {"period": self.period, "longest_tried": self.tried, "starts": _STARTS, "depth": _DEPTH}
        return [Claim("sample_period", "tested" if self.period else "undecided", figures)]


def sample_and_hold(loop: ClosedLoop, region: Region) -> Sampling:
    """A period works if the loop is stable at rest with it, and its runs stay in the domain and die away.

    They must do so at a quarter of the ideal loop's slowest rate, or else take the function down a thousandfold.
    """
    plant, unit = loop.plant, loop.plant.unit
    if plant.dt or not (plant.u and region.level):
        return Sampling()
    rate = max(abs(np.linalg.eigvals(unit.linearisation.a)).max(), (abs(loop.poles).max() or 1.0) / 2)
    periods = np.array([float(f"{period:.2g}") for period in _LONGEST / rate * _RATIO ** np.arange(_PERIODS)])
    longest = np.flatnonzero(~_stable_at_rest(loop, periods)).max(initial=-1) + 1
    lyapunov = state_law(plant, [plant.adopt(region.lyapunov, "The region")])
    starts = _DEPTH * edge_points(plant, lyapunov, region.level, _STARTS)
    for period in _thinned(periods[longest:]).tolist():
        sampled = replace(loop, hardware=CheckedHardware.ideal(plant, period, delay_periods=1))
        try:
            runs = run_deployed(sampled, unit.states(starts), _SAMPLES * period, points=1, escape=1.0)
        except InputError:  # too rough to integrate over so long a period
            continue
        allowed = max(_DIED_AWAY, np.exp(loop.poles.real.max() * _SAMPLES * period / 2))
        last = lyapunov(unit.points(runs.states[:, -_LAST_SAMPLES:])).max(1)
        if not runs.left_domain.any() and (last <= allowed * lyapunov(starts)).all():
            return Sampling(period, float(periods[0]))
    return Sampling(None, float(periods[0]))


def _stable_at_rest(loop: ClosedLoop, periods: np.ndarray) -> np.ndarray:
    """For each period, whether z+ = F z + G v and v+ = -k z decay."""
    linear = loop.plant.unit.linearisation
    n, m = linear.b.shape
    steps = scipy.linalg.expm(np.block([[linear.a, linear.b], [np.zeros((m, n + m))]]) * periods[:, None, None])
    steps[:, n:] = np.hstack([-np.nan_to_num(loop.gain), np.zeros((m, m))])
    return np.asarray(abs(np.linalg.eigvals(steps)).max(1) < 1)


def _thinned(periods: np.ndarray) -> np.ndarray:
    """The first few, and then ever fewer."""
    places = np.cumsum(np.arange(_TRIALS) // 4 + 1) - 1
    return periods[places[places < len(periods)]]
