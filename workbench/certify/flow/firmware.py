"""How far the C code can be from the firmware's exact equations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.codegen.rounding import firmware_rounding
from workbench.model import ClosedLoop

# The bound is found once, for a memory and inputs of up to so many times their scale, and the proof checks that they
# stay there. A polynomial's rounding grows fast with the room, so the largest is taken that leaves it harmless.
_ROOMS = (16.0, 4.0, 2.0)
_HARMLESS = 1e-6


class CodeErrors(NamedTuple):
    """Bounds for the first memory, the next memory and the outputs, in units of their scales."""

    start: np.ndarray
    update: np.ndarray
    output: np.ndarray
    room: float


def code_errors(loop: ClosedLoop, input_scales: np.ndarray) -> CodeErrors:
    """For any measurement of a state in the domain, and any set point in its range."""
    plant = loop.plant
    firmware = loop.firmware
    hardware = loop.hardware
    assert firmware and hardware
    rounding = firmware_rounding(firmware, hardware.precision)
    domain = dict(zip(plant.x, plant.domain))
    measured = [(domain[x][0] - error, domain[x][1] + error) for x, error in hardware.sensors.items()]
    for room in _ROOMS:
        memory = [(-room, room)] * len(firmware.memory)
        outputs = [(rest - room * scale, rest + room * scale) for rest, scale in zip(plant.unit.u_rest, input_scales)]
        arguments = [*memory, *outputs * hardware.queue_length, *measured, *hardware.setpoints.values()]
        output, update = np.split(rounding.step(*_outward(arguments)), [len(outputs)])
        output = output / input_scales
        if np.append(output, update).max() < _HARMLESS:
            break
    return CodeErrors(rounding.start(*_outward(measured)), update, output, room)


def _outward(ranges: Sequence[tuple[Any, Any]]) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(ranges, float).T
    margin = 2.0**-50 * np.maximum(-low, high)
    return low - margin, high + margin
