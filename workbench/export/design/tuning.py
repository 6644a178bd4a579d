"""Choose how fast the estimator, the integrator and a change of set point are, by the room that each choice leaves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp

from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import (
    Conditions,
    Constant,
    corner_points,
    hardware_of,
    mostly_corners,
    range_table,
)
from workbench.experiment.deployed_linear import LinearLoop
from workbench.export.design.estimator import sensor_errors
from workbench.export.design.friction import moving_model, while_moving
from workbench.export.design.setpoints import steady_states
from workbench.model import ClosedLoop

_RUNS = 48
_MOST_PERIODS = 10_000  # of one trial. If that is too short to settle, it still ranks the candidates
_EARLY = 0.8  # a trial must be settled by this share of the settling time, since a proof is slower than a run
_PROOF_SLACK = 1.5  # a proof overstates what errors and disturbances do by about this factor
_SENSITIVITY_PEAK = 3.0  # an unstable plant with a delay seldom allows much less. More means thin margins
_MEMORY_PRICE = 0.003  # each entry is a state of the proof, so a filter that gains less than this is left out
_FAILED = 1e6  # above any score of a candidate whose runs all stay in the domain
_USUAL_ACCURACY = 0.05  # of the domain, where none is required
_LOOSE_ACCURACY = 0.5  # for the other states, where some have an accuracy or a set point
_CRAMPED = 2.0  # a score that takes some share above 1
_TIME_CONSTANTS = 3  # of the slowest mode should fit in the settling time
_FREQUENCIES = 60
_ROUNDS = 3


class Score(NamedTuple):
    """The lower the `value`, the more room. A design `works` if no run or response is seen to miss a requirement.

    `feedback` is the largest share of a push at an input that the firmware answers: the peak of |1 - S|, up to 1.
    """

    value: float
    works: bool = False
    feedback: float = 1.0

    @property
    def keeps_domain(self) -> bool:
        return self.value < _FAILED

    @property
    def has_room(self) -> bool:
        """Whether it works, with every share below 1, so that a proof is likely to show it."""
        return self.works and self.value < 1


@dataclass(frozen=True, eq=False)
class Trial:
    """What every candidate is tried on, and held to.

    Attributes:
        accuracy: for each state, in unit coordinates.
        is_required: which of those are requirements. The others are only the design's own aims.
    """

    starts: np.ndarray
    conditions: Conditions
    settling_time: float
    accuracy: np.ndarray
    is_required: np.ndarray

    @classmethod
    def of(
        cls, loop: ClosedLoop, box: np.ndarray, settling_time: float, required: Mapping[sp.Symbol, float]
    ) -> "Trial":
        """From the corners of the box of starts, and from each steady state to the opposite set points."""
        plant = loop.plant
        hardware = hardware_of(loop)
        ranges = {**hardware.setpoints, **plant.parameter_ranges}
        cases, states = steady_states(plant, hardware)
        constants = np.vstack([mostly_corners(range_table(ranges), _RUNS, np.random.default_rng(0)), cases])
        setpoints, values = np.hsplit(constants, [len(hardware.setpoints)])
        setpoints[_RUNS:] = range_table(hardware.setpoints).sum(1) - setpoints[_RUNS:]
        starts = np.vstack([corner_points(box, _RUNS), plant.unit.states(states)])
        conditions = Conditions(dict(zip(plant.parameter_ranges, values.T)), Constant(setpoints))

        important = {*required, *hardware.setpoints} or set(plant.x)
        half_widths = np.diff(np.array(plant.domain, float))[:, 0] / 2
        aims = half_widths * [_USUAL_ACCURACY if x in important else _LOOSE_ACCURACY for x in plant.x]
        accuracy = np.array([required.get(x, aim) for x, aim in zip(plant.x, aims)]) / plant.unit.scale
        return cls(starts, conditions, settling_time, accuracy, np.array([x in required for x in plant.x]))

    def score(self, loop: ClosedLoop) -> Score:
        """A sum of powers of the shares that are used of the domain, the accuracy, the inputs, margin and time.

        The runs show the nonlinear transients. The linearisation adds the most that errors and disturbances can do.
        """
        plant = loop.plant
        hardware = hardware_of(loop)
        unit = plant.unit
        at_rest = LinearLoop.of(loop, hardware)
        linear = while_moving(at_rest, plant, hardware)
        if not (at_rest.is_stable and linear.is_stable):
            return Score(np.inf)
        nominal = np.array([plant.parameters[p] for p in hardware.disturbances], float)
        swings = abs(range_table(hardware.disturbances) - nominal[:, None]).max(1)
        noise = sensor_errors(plant, hardware)
        friction = np.ones(moving_model(plant).friction.shape[1])
        wander, jitter = linear.peak_response(noise, np.append(swings, 0 * friction))
        wander = wander[: len(plant.x)]
        # The runs show what friction does. A proof may have to take it as any push of its size.
        pushed = linear.peak_response(0 * noise, np.append(0 * swings, friction))[0] if len(friction) else 0 * wander

        duration = min(self.settling_time, _MOST_PERIODS * float(hardware.period))
        runs = run_deployed(loop, self.starts, duration, self.conditions, points=1, escape=1.0)
        if runs.left_domain.any():
            return Score(_FAILED * (1 + np.isinf(runs.reach).mean()))
        z = unit.points(runs.states)
        # A state with no set point and no requirement may rest wherever a load or another's set point puts it.
        has_goal = self.is_required | [x in hardware.setpoints for x in plant.x]
        errors = abs(z - np.where(has_goal, unit.points(runs.goals), z[:, -1])[:, None]).max(0)
        is_accurate = (errors[-1] + wander <= self.accuracy)[self.is_required].all() or duration < self.settling_time

        slack = _PROOF_SLACK * (wander + pushed[: len(plant.x)])
        domain = np.maximum((z.max((0, 1)) + slack) / unit.high, (z.min((0, 1)) - slack) / unit.low)
        accuracy = (errors[runs.times >= _EARLY * duration].max(0) + slack) / self.accuracy
        # An aim of our own may be out of reach, and must not then outweigh the limits and the margins.
        accuracy = np.where(self.is_required, accuracy, accuracy / np.hypot(1, accuracy))
        inputs = _PROOF_SLACK * jitter / np.minimum(-unit.input_low, unit.input_high)
        sensitivity = np.diagonal(linear.sensitivity(linear.frequencies(_FREQUENCIES)), axis1=1, axis2=2)
        # A mode that no run excites, such as an integrator with no load, must still die out for a proof to end.
        slowness = _TIME_CONSTANTS * linear.slowest_time / self.settling_time
        shares = np.concatenate([domain, accuracy, inputs, [abs(sensitivity).max() / _SENSITIVITY_PEAK, slowness]])
        assert loop.firmware
        value = min((shares**4).sum() + _MEMORY_PRICE * len(loop.firmware.memory), _FAILED)
        return Score(value, bool(is_accurate), min(abs(1 - sensitivity).max(), 1))


def best_choice(
    sizes: Sequence[int], first: Sequence[int], score: Callable[[tuple[int, ...]], float]
) -> tuple[int, ...]:
    """Coordinate descent over a grid with these sizes: each whole axis, then only neighbours if they will do."""
    if max(sizes) == 1:
        return tuple(first)
    scores = {tuple(first): score(tuple(first))}
    best = tuple(first)
    for done in range(_ROUNDS):
        for axis, size in reversed(list(enumerate(sizes))):
            whole_axis = done == 0 or scores[best] >= _CRAMPED
            for index in range(size):
                choice = (*best[:axis], index, *best[axis + 1 :])
                if choice not in scores and (whole_axis or abs(index - best[axis]) == 1):
                    scores[choice] = score(choice)
            best = min(scores, key=scores.__getitem__)
    return best
