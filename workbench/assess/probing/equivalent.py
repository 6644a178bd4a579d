"""Signals that move the plant alike in the ideal loop, on which they are designed and judged, and on the hardware.

Firmware with an estimator, a delay or integral action answers a signal in its own way. If it applies the inputs v to a
plant that then follows z, the ideal loop follows the same path under the probing v - policy(z).
"""

import numpy as np
import scipy

from workbench.assess.probing.experiment import Experiment
from workbench.experiment import Signal
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions, hardware_of

_PULSE = 0.01  # of a signal's peak: small enough for a linear answer
_CORRECTIONS = 3  # the later ones mend the start and the plant's curvature
_LEAST_RESPONSE = 0.1  # waves that the firmware cancels to less, as integral action does slow ones, are given up


def for_ideal_loop(experiment: Experiment, signal: Signal) -> Signal:
    """What stands for this signal on the hardware, with nominal parameters and exact sensors."""
    if not experiment.deployed.hardware:
        return signal
    times, levels = _by_period(experiment, signal)
    (ideal,) = _ideal_levels(experiment, levels[None], experiment.start)
    return Signal.held(times, ideal) if np.isfinite(ideal).all() else signal


def for_hardware(experiment: Experiment, signal: Signal) -> Signal:
    """The inverse of `for_ideal_loop`, by iterative learning control on the frequency response between the two."""
    times, wanted = _by_period(experiment, signal)
    count, inputs = wanted.shape
    size = _PULSE * abs(wanted).max()
    pulses = np.zeros((1 + inputs, count, inputs))
    pulses[1:, 0] = size * np.eye(inputs)
    answers = _ideal_levels(experiment, pulses, 0 * experiment.start)
    padded = scipy.fft.next_fast_len(2 * count)  # so that the end does not wrap round to the start
    response = scipy.fft.rfft((answers[1:] - answers[0]) / size, padded, axis=1).transpose(1, 2, 0)
    adjoint = response.conj().transpose(0, 2, 1)
    inverse = np.linalg.solve(adjoint @ response + _LEAST_RESPONSE**2 * np.eye(inputs), adjoint)
    levels = np.zeros_like(wanted)
    for _ in range(_CORRECTIONS):
        missing = wanted - _ideal_levels(experiment, levels[None], experiment.start)[0]
        waves = inverse @ scipy.fft.rfft(missing, padded, axis=0)[..., None]
        levels = levels + scipy.fft.irfft(waves[..., 0], padded, axis=0)[:count]
    return Signal.held(times, levels) if np.isfinite(levels).all() else signal


def _by_period(experiment: Experiment, signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    period = float(hardware_of(experiment.deployed).period)
    times = experiment.step_times(period)[:-1]
    return times, signal.at_steps(times, period)


def _ideal_levels(experiment: Experiment, levels: np.ndarray, start: np.ndarray) -> np.ndarray:
    """From levels of shape (runs, periods, inputs) on the hardware, to the mean of v - policy(z) in each period."""
    plant = experiment.problem.plant
    runs, count, _ = levels.shape

    def pushes(periods: np.ndarray) -> np.ndarray:
        return levels[:, np.minimum(periods, count - 1)].transpose(1, 0, 2)

    starts = np.tile(plant.unit.states(start), (runs, 1))
    found = run_deployed(experiment.deployed, starts, experiment.played, Conditions(pushes=pushes), points=1)
    efforts = experiment.task.start.law(plant.unit.points(found.states))
    lengths = np.diff(found.times)[:, None]
    probing = found.inputs[:, :-1] - plant.unit.u_rest
    impulses = plant.time.total(probing - efforts[:, :-1], probing - efforts[:, 1:], lengths)
    length = found.times[-1] / count / plant.time.tick
    return np.asarray(impulses.reshape(runs, count, -1, impulses.shape[2]).sum(2) / length)
