"""Which starts settle in simulation. These runs only say what is worth proving."""

from __future__ import annotations

import numpy as np

from workbench.codegen import Law
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions
from workbench.experiment.laws import policy_law
from workbench.experiment.rig import Rig
from workbench.model import ClosedLoop
from workbench.numerics.boxes import corners, spread
from workbench.numerics.rays import first_crossing

_CORNERS = 256
_INSIDE = 16  # further starts, on the faces and inside
_PARAMETER_CORNERS = 8
_TIME_CONSTANTS = 25  # of the slowest mode: time to come out of saturation, and then to settle
_LOOKS = 160  # at each run, closer together at the start, where the fast modes overshoot
_SETTLED = 0.02  # of the domain: how near a run must end to the run from rest
_SHARES = np.array([1e-3, 0.01, 0.04, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0])
_SECTIONS = 5  # two passes then find the widest share to about 2%
_TOLERANCE = 1e-6
_ESCAPE = 6.0  # domains from rest, which is past every corner
_MOST_STEPS = 4000  # a run that needs more is chattering, or far outside the range that its policy was fitted on


class SampleRuns:
    """Runs a loop at the corners of its ranges. `rate` is that of its slowest mode.

    Unless the runs `must_settle`, they need only stay in the domain, as a marginal loop has no time scale to wait for.
    `compiled` is a rig with the policy's law, from a caller that has paid for their compilation already.
    """

    def __init__(self, loop: ClosedLoop, rate: float, must_settle: bool, compiled: tuple[Rig, Law] | None) -> None:
        self._compiled = compiled
        self._settled = _SETTLED if must_settle else np.inf
        self._loop = loop
        self._duration = _TIME_CONSTANTS / rate

    def widest_share(self) -> float:
        """The largest share of the domain, as a box about rest, whose samples all settle inside the domain."""
        unit = self._loop.plant.unit
        starts = samples_of(unit.low, unit.high) * (1 - 1e-9)

        def works(shares: np.ndarray) -> np.ndarray:
            nonlocal starts
            settles = self.settle(shares[:, None, None] * starts)
            # Only a start that fails somewhere in this bracket can narrow it.
            starts = starts[~settles.all(0)] if not settles.all() else starts[:1]
            return np.asarray(settles.all(1))

        return float(first_crossing(works, _SHARES, 2, _SECTIONS).inner)

    def settle(self, starts: np.ndarray) -> np.ndarray:
        """For starts of shape (..., states) in unit coordinates, whether every run stays in the domain and settles."""
        flat = np.vstack([starts.reshape(-1, starts.shape[-1]), np.zeros(starts.shape[-1])])
        holds = self._loop.hardware or self._loop.plant.source
        return (self._held(flat[:-1]) if holds else self._ideal(flat)).reshape(starts.shape[:-1])

    def _ideal(self, starts: np.ndarray) -> np.ndarray:
        plant = self._loop.plant
        rig, law = self._compiled or (Rig(plant), policy_law(plant, self._loop.policy))
        times = rig.on_grid(self._duration * np.linspace(0, 1, _LOOKS) ** 3)
        settles = np.ones(len(starts) - 1, bool)
        declared, *extremes = plant.range_corners(_PARAMETER_CORNERS)
        for values in extremes or [declared]:
            varied = rig.varied(values) if values else rig
            flow = varied.run(law, starts, times, tolerance=_TOLERANCE, escape=_ESCAPE, max_steps=_MOST_STEPS)
            states = flow.states[..., : len(plant.x)]
            stays = (plant.unit.reach(states[:-1]) <= 1).all(1)
            settles &= stays & (abs(states[:-1, -1] - states[-1, -1]).max(1) < self._settled)
        return settles

    def _held(self, starts: np.ndarray) -> np.ndarray:
        """Each start meets several draws of the conditions, and each draw is also run from rest."""
        loop = self._loop
        unit = loop.plant.unit
        draws = max(_PARAMETER_CORNERS * _INSIDE // len(starts), 2)
        conditions = Conditions.extreme(loop, draws * len(starts), self._duration)
        states = unit.states(np.tile(starts, (draws, 1)))
        runs, from_rest = (
            run_deployed(loop, first, self._duration, conditions, points=1, escape=_ESCAPE)
            for first in (states, unit.states(0 * states))
        )
        gaps = abs(runs.states[:, -1] - from_rest.states[:, -1]) / unit.scale
        return np.asarray((~runs.left_domain & (gaps.max(1) < self._settled)).reshape(draws, -1).all(0))


def samples_of(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Corners of a box, and a few other points of it."""
    return np.vstack([corners(low, high, _CORNERS), spread(low, high, _INSIDE)])
