"""From a state feedback and the hardware to the whole controller, as one closed loop."""

from dataclasses import replace

import numpy as np
import sympy as sp

from workbench import progress
from workbench.errors import InputError
from workbench.experiment.deployed_linear import HeldModel, selection
from workbench.export.design.equations import FirmwareBuilder, Structure, times
from workbench.export.design.estimator import check_detectable, estimator_model
from workbench.export.design.retune import retuned_gain, unclipped
from workbench.export.design.setpoints import error_to_come, linear_targets, steady_states
from workbench.export.design.tuning import Trial, best_choice
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.hardware import CheckedHardware, Hardware, check_hardware
from workbench.model.requirements import Requirements

# What is tried. The estimator's speed multiplies its process noise, and a decade of it is about a doubling of its
# bandwidth. The other two are multiples of the rate at which the policy alone brings a tracked state to its set point.
_ESTIMATOR_SPEEDS = tuple(10.0**power for power in range(-5, 5))
_INTEGRAL_RATES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2)
_SMOOTHING_RATES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, np.inf)
_FIRST_CHOICE = (5, 2, 3)  # the estimator as modelled, and a quarter of the policy's rate for the other two
# A faster estimator must gain this much score for each decade. It passes on more of whatever was not declared, and
# the errors that it amplifies widen the sets of a proof.
_PRICE_OF_SPEED = 0.06

# What the design aims for where nothing is required.
_USUAL_STARTS = 0.2  # of the domain
_USUAL_SETTLING = 10  # of the slowest time constant, and as much again for an integrator
_SLOWEST_DECAY = 1e-6  # in one period: stands in for the decay of a loop that has none
_SHORTEST_LAG = 2  # periods
_LAG_OF_SLOWEST_MODE = 0.25  # a response that overshoots has a small mean delay, and is not fast for that

_MOST_GROWTH = 1e8  # over a period and a delay. Beyond it, the prediction would be all rounding


def check_deployable(plant: Plant, hardware: Hardware | CheckedHardware) -> CheckedHardware:
    """Refuse hardware that no design could work with, naming the state. It needs no policy, so it can come first."""
    checked = check_hardware(hardware, plant)
    plant = plant.source or plant
    growth = plant.time.growth(np.linalg.eigvals(plant.unit.linearisation.a)).max()
    if growth * float(checked.period + checked.delay) > np.log(_MOST_GROWTH):
        raise InputError(
            f"The plant grows more than {_MOST_GROWTH:g} times before a measurement can take effect. Check that the "
            "period and the delay are in seconds, and shorten them."
        )
    check_detectable(plant, checked)
    steady_states(plant, checked)
    return checked


def deploy(
    loop: ClosedLoop,
    problem: Problem | None,
    hardware: Hardware | CheckedHardware,
    requirements: Requirements | None = None,
) -> ClosedLoop:
    """The loop with its hardware, and with the firmware that is designed around its policy.

    With the `problem` that the policy is optimal for, its gain at rest is retuned for the period. A sampled plant
    is replaced by the continuous one that it stands for.
    """
    progress.report("designing the firmware")
    hardware = check_deployable(loop.plant, hardware)
    gain = retuned_gain(problem, np.nan_to_num(loop.gain), float(hardware.period))
    loop = ClosedLoop(loop.plant.source or loop.plant, loop.policy, hardware)
    candidates = _Candidates(loop, hardware, gain, requirements or Requirements())
    sizes = [len(candidates.estimator_gains), 1, 1]
    if hardware.setpoints:
        sizes[1:] = len(_INTEGRAL_RATES), len(_SMOOTHING_RATES)
    first = tuple(min(index, size - 1) for index, size in zip(_FIRST_CHOICE, sizes))
    return candidates[best_choice(sizes, first, candidates.score)]


class _Candidates:
    """The deployed loop for each choice of speeds, around a policy that is to have `gain` at rest."""

    def __init__(self, loop: ClosedLoop, hardware: CheckedHardware, gain: np.ndarray, wanted: Requirements) -> None:
        plant, unit = loop.plant, loop.plant.unit
        self._period = float(hardware.period)
        held = HeldModel.of(unit.linearisation.a, unit.linearisation.b, plant.dt, hardware)
        decay = max(1 - abs(np.linalg.eigvals(held.under(gain))).max(), _SLOWEST_DECAY)
        slowest_rate = decay / self._period

        targets = linear_targets(plant, hardware)
        to_come = error_to_come(held, gain, selection(plant, list(hardware.setpoints)))
        # After a unit step of a set point the errors sum to this, which is the response's mean delay in periods.
        lag = abs(to_come[:, : len(plant.x)] @ targets.states).max(initial=0)
        self._tracking_rate = 1 / max(lag, _SHORTEST_LAG, _LAG_OF_SLOWEST_MODE / decay)

        usual_starts = unit.states(_USUAL_STARTS * np.array([unit.low, unit.high])).T
        settling_time = _USUAL_SETTLING / slowest_rate * (1 + bool(hardware.setpoints))
        starts = np.array(wanted.box(plant) or usual_starts, float)
        self._trial = Trial.of(loop, starts, wanted.settling_time or settling_time, wanted.distances(plant))

        visited = unit.points(self._trial.starts)
        estimator = estimator_model(plant, hardware, gain, visited.min(0), visited.max(0), slowest_rate)
        self.estimator_gains = estimator.gains(_ESTIMATOR_SPEEDS)

        own_gain = np.nan_to_num(loop.gain)
        self._retuning = float(np.linalg.norm(gain - own_gain) / (np.linalg.norm(own_gain) or 1))
        feedback = tuple(map(sp.Add, unit.policy(unclipped(loop)), times(own_gain - gain, unit.z)))
        self._structure = Structure(loop, hardware, feedback, held, estimator, targets, to_come)

    def score(self, choice: tuple[int, ...]) -> float:
        """The lower, the more room the candidate leaves."""
        has_filter = self.estimator_gains[choice[0]] is not None
        return self._trial.score(self[choice]) + _PRICE_OF_SPEED * choice[0] * has_filter

    def __getitem__(self, choice: tuple[int, ...]) -> ClosedLoop:
        structure = self._structure
        estimator, integrator, smoothing = choice
        gain = self.estimator_gains[estimator]
        rates = self._tracking_rate * np.array([_INTEGRAL_RATES[integrator], _SMOOTHING_RATES[smoothing]])
        design = {"retuning": self._retuning}
        if gain is not None:
            design["estimator_time"] = structure.estimator.time_constant(gain)
        if structure.hardware.setpoints:
            design["integral_time"], design["smoothing_time"] = (self._period / rates).tolist()
        firmware = FirmwareBuilder(structure, gain, *-np.expm1(-rates)).build()
        return replace(structure.loop, firmware=replace(firmware, design=design))
