"""How slowly a continuous controller may be sampled and held before it stops working in simulation."""

from dataclasses import dataclass

import casadi as ca
import numpy as np
import scipy.linalg

from workbench.assess.runs import ClosedLoop
from workbench.certify import Region
from workbench.codegen import Law
from workbench.experiment.laws import state_law
from workbench.experiment.motion import motion_law
from workbench.numerics.rays import piece_crossing
from workbench.report.page import number
from workbench.studies.study import Claim
from workbench.symbolic.lqr import local_gain

_STARTS, _HOLDS, _DEPTH = 12, 120, 0.8
_MOST_SUBSTEPS = 64


@dataclass(frozen=True)
class Sampling:
    """The longest `period` in seconds that worked, and the longest that was `tried`. Each is None if there is none."""

    period: float | None = None
    tried: float | None = None

    def claims(self) -> list[Claim]:
        """A tested claim if there was a test. The verdict does not depend on it."""
        if self.tried is None:
            return []
        if self.period is None:
            return [
                Claim("The controller works when sampled and held", "undecided", "No period that was tried worked.")
            ]
        beyond = "No longer period was tried" if self.period == self.tried else "A longer period failed"
        evidence = (
            f"In simulation with no delay, from {_STARTS} starts {_DEPTH:.0%} of the way to the region's edge. "
            f"{beyond}. Sample several times faster."
        )
        statement = f"The controller still works when sampled and held every {number(self.period)} s"
        return [Claim(statement, "tested", evidence)]


def sample_and_hold(loop: ClosedLoop, region: Region) -> Sampling:
    """A period works if the sampled loop is stable at rest, and its runs stay in the domain and die away.

    They must do so at a quarter of the continuous loop's slowest rate, or else take the function down a thousandfold.
    """
    plant, unit = loop.plant, loop.plant.unit
    if plant.dt or not (plant.u and region.level):
        return Sampling()
    size, linear = state_law(plant, [plant.adopt(region.lyapunov, "The region")]), unit.linearisation
    closed, gain = abs(loop.poles).max() or 1.0, np.nan_to_num(local_gain(plant, loop.policy))
    rate = max(abs(np.linalg.eigvals(linear.a)).max(), closed / 2)
    periods = np.array([float(f"{h:.2g}") for h in _MOST_SUBSTEPS / 2 / rate * 0.9 ** np.arange(100)])
    n, joined = len(unit.z), np.block([[linear.a, linear.b], [np.zeros((len(unit.v), len(unit.z + unit.v)))]])
    moves = scipy.linalg.expm(joined * periods[:, None, None])[:, :n]
    stable = abs(np.linalg.eigvals(moves[..., :n] - moves[..., n:] @ gain)).max(1) < 1
    starts, hold = _DEPTH * edge_points(loop, size, region.level, _STARTS), _Hold(loop)
    longest = np.flatnonzero(~stable).max(initial=-1) + 1
    for period in _thinned(periods[longest:]):
        paths = hold.run(starts, period, int(np.ceil(2 * period * rate)) + 2)
        allowed = max(1e-3, np.exp(loop.poles.real.max() * _HOLDS * period / 2))
        with np.errstate(all="ignore"):
            if (unit.reach(paths) <= 1).all() and (size(paths[:, -4:]).max(1) <= allowed * size(starts)).all():
                return Sampling(float(period), float(periods[0]))
    return Sampling(None, float(periods[0]))


def _thinned(periods: np.ndarray) -> np.ndarray:
    """The first few, and then ever fewer."""
    places = np.cumsum(np.arange(20) // 4 + 1) - 1
    return periods[places[places < len(periods)]]


def edge_points(loop: ClosedLoop, size: Law, level: float, count: int) -> np.ndarray:
    """On rays that are spread evenly once the function is made round, each where it first meets the level."""
    unit, n = loop.plant.unit, len(loop.plant.x)
    sizes, axes = np.linalg.eigh(size.hessians_at_origin()[0])
    stiffness = abs(sizes) + 1e-9 * abs(sizes).max() + 1e-300
    rays = np.random.default_rng(0).normal(size=(count // 2, n)) / np.sqrt(stiffness)
    rays = np.vstack([rays, -rays]) @ axes.T
    ends = rays / unit.reach(rays)[:, None]
    return np.asarray(ends * piece_crossing(size, ends, level)[:, None])


class _Hold:
    """Classical Runge-Kutta steps under a held input, interpreted, as these runs are too few to compile for."""

    def __init__(self, loop: ClosedLoop) -> None:
        unit = loop.plant.unit
        law = motion_law(loop.plant)
        z, v, h = ca.SX.sym("z", len(unit.z)), ca.SX.sym("v", len(unit.v)), ca.SX.sym("h")
        slopes = [ca.SX.zeros(z.shape)]
        for share in (0, 0.5, 0.5, 1):
            slopes.append(law.function(ca.vertcat(z + share * h * slopes[-1], v), law.weights))
        self._step = ca.Function("step", [z, v, h], [z + h * ca.horzcat(*slopes[1:]) @ ca.DM([1, 2, 2, 1]) / 6])
        asked = loop.law.function(z, loop.law.weights)
        self._policy = ca.Function("policy", [z], [ca.fmax(unit.input_low, ca.fmin(unit.input_high, asked))])

    def run(self, starts: np.ndarray, period: float, substeps: int) -> np.ndarray:
        """The states at the sampling times, of shape (starts, holds, states)."""
        z = ca.MX.sym("z", starts.shape[1])
        hold = ca.Function("hold", [z], [self._step.fold(substeps)(z, self._policy(z), period / substeps)])
        paths = hold.mapaccum(_HOLDS).map(len(starts))(starts.T).full()
        return np.asarray(paths.T.reshape(len(starts), _HOLDS, -1))
