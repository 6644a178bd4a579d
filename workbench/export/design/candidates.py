"""The firmware around one gain at rest, for each choice of how fast its estimator, integrator and reference are."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.experiment.deployed_conditions import hardware_of
from workbench.experiment.deployed_linear import HeldModel, selection
from workbench.export.design.equations import FirmwareBuilder, Structure, times
from workbench.export.design.estimator import estimator_model
from workbench.export.design.friction import moving_model
from workbench.export.design.retune import unclipped
from workbench.export.design.setpoints import error_to_come, linear_targets
from workbench.export.design.tuning import Score, Trial, best_choice
from workbench.model import ClosedLoop
from workbench.model.expressions import is_polynomial
from workbench.model.requirements import Requirements

# What is tried. The estimator's speed multiplies its process noise, and a decade of it is about a doubling of its
# bandwidth. The other two are multiples of the rate at which the policy alone brings a tracked state to its set point.
_ESTIMATOR_SPEEDS = tuple(10.0**power for power in range(-5, 5))
_INTEGRAL_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2)
_SMOOTHING_RATES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, np.inf)

# A faster estimator must gain this much score for each decade. It passes on more of whatever was not declared, and
# the errors that it amplifies widen the sets of a proof.
_PRICE_OF_SPEED = 0.06
# On a stable plant, an estimator that ignores the sensors scores best, and does nothing against a load that was not
# declared. So it should keep this share of the fastest one's feedback, and pays up to one whole limit for less.
_LEAST_FEEDBACK = 0.5

# What the design aims for where nothing is required.
_USUAL_SETTLING = 10  # of the slowest time constant, and as much again for an integrator
_SLOWEST_DECAY = 1e-6  # in one period: stands in for the decay of a loop that has none
_SHORTEST_LAG = 2  # periods
_LAG_OF_SLOWEST_MODE = 0.25  # a response that overshoots has a small mean delay, and is not fast for that


class Choice(NamedTuple):
    """Places in the three lists of speeds. The search starts from the defaults: as modelled, and a half."""

    estimator: int = _ESTIMATOR_SPEEDS.index(1)
    integrator: int = _INTEGRAL_RATES.index(1 / 2)
    smoothing: int = _SMOOTHING_RATES.index(1 / 2)


class Candidates:
    """Around the policy of a loop with hardware, corrected to have `gain` at rest.

    Without required starts, they are tried from this `share` of the domain.
    """

    def __init__(self, loop: ClosedLoop, gain: np.ndarray, wanted: Requirements, share: float) -> None:
        plant = loop.plant
        unit = plant.unit
        hardware = hardware_of(loop)
        self._period = float(hardware.period)
        held = HeldModel.of(moving_model(plant).a, unit.linearisation.b, plant.dt, hardware)
        decay = max(1 - abs(np.linalg.eigvals(held.under(gain))).max(), _SLOWEST_DECAY)
        slowest_rate = decay / self._period

        targets = linear_targets(plant, hardware)
        to_come = error_to_come(held, gain, selection(plant, list(hardware.setpoints)))
        # After a unit step of a set point the errors sum to this, which is the response's mean delay in periods.
        lag = abs(to_come[:, : len(plant.x)] @ targets.states).max(initial=0)
        self._tracking_rate = 1 / max(lag, _SHORTEST_LAG, _LAG_OF_SLOWEST_MODE / decay)

        usual_starts = unit.states(share * np.array([unit.low, unit.high])).T
        settling_time = _USUAL_SETTLING / slowest_rate * (1 + bool(hardware.setpoints))
        starts = np.array(wanted.box(plant) or usual_starts, float)
        self._trial = Trial.of(loop, starts, wanted.settling_time or settling_time, wanted.distances(plant))
        self._scores: dict[Choice, Score] = {}

        visited = unit.points(self._trial.starts)
        estimator = estimator_model(plant, hardware, gain, visited.min(0), visited.max(0), slowest_rate)
        self._estimator_gains = estimator.gains(_ESTIMATOR_SPEEDS)

        own_gain = np.nan_to_num(loop.gain)
        self._retuning = float(np.linalg.norm(gain - own_gain) / (np.linalg.norm(own_gain) or 1))
        feedback = tuple(map(sp.Add, unit.policy(unclipped(loop)), times(own_gain - gain, unit.z)))
        self._structure = Structure(loop, hardware, feedback, held, estimator, targets, to_come)
        self._linear_feedback = tuple(times(-gain, unit.z))

    @property
    def is_linear(self) -> bool:
        """Whether the policy is no more than its gain at rest."""
        return all(is_polynomial(law, self._structure.loop.plant.unit.z, 1) for law in self._structure.feedback)

    @cached_property
    def best(self) -> Choice:
        """The choice that leaves the most room."""
        sizes = [len(self._estimator_gains), 1, 1]
        if self._structure.hardware.setpoints:
            sizes[1:] = len(_INTEGRAL_RATES), len(_SMOOTHING_RATES)
        first = [min(index, size - 1) for index, size in zip(Choice(), sizes)]
        return Choice(*best_choice(sizes, first, lambda choice: self._priced(Choice(*choice))))

    @property
    def best_score(self) -> Score:
        return self.score(self.best)

    def neighbours(self) -> list[Choice]:
        """The best choice with a slower and with a faster estimator, where those work too."""
        places = (self.best.estimator - 1, self.best.estimator + 1)
        choices = [self.best._replace(estimator=place) for place in places if 0 <= place < len(self._estimator_gains)]
        return [choice for choice in choices if self.score(choice).works]

    def score(self, choice: Choice) -> Score:
        if choice not in self._scores:
            self._scores[choice] = self._trial.score(self.loop(choice))
        return self._scores[choice]

    def _priced(self, choice: Choice) -> float:
        has_filter = self._estimator_gains[choice.estimator] is not None
        return self.score(choice).value + _PRICE_OF_SPEED * choice.estimator * has_filter + self._deafness(choice)

    def _deafness(self, choice: Choice) -> float:
        """From 0 with enough feedback, to 1 with none."""
        feedback = self.score(choice).feedback
        if feedback >= _LEAST_FEEDBACK:
            return 0.0
        enough = _LEAST_FEEDBACK * self.score(choice._replace(estimator=len(self._estimator_gains) - 1)).feedback
        return 1 - feedback / enough if feedback < enough else 0.0

    def loop(self, choice: Choice, linear: bool = False) -> ClosedLoop:
        """The deployed loop. With `linear`, its firmware has only the policy's gain at rest."""
        structure = replace(self._structure, feedback=self._linear_feedback) if linear else self._structure
        gain = self._estimator_gains[choice.estimator]
        rates = self._tracking_rate * np.array([_INTEGRAL_RATES[choice.integrator], _SMOOTHING_RATES[choice.smoothing]])
        design = {"retuning": self._retuning, "linearised": linear}
        if gain is not None:
            design["estimator_time"] = structure.estimator.time_constant(gain)
        if structure.hardware.setpoints:
            design["integral_time"], design["smoothing_time"] = (self._period / rates).tolist()
        firmware = FirmwareBuilder(structure, gain, *-np.expm1(-rates)).build()
        return replace(structure.loop, firmware=replace(firmware, design=design))
