"""Proved bounds on each response from rest, for its own set points and all else that is declared uncertain."""

from dataclasses import replace
from functools import cache

import numpy as np
import sympy as sp

from workbench.assess.responses import Bounds, Response
from workbench.certify.budget import Work
from workbench.certify.flow import Settling, Tube, prove_tube
from workbench.experiment.deployed_conditions import hardware_of
from workbench.experiment.signal import Signal
from workbench.model.expressions import decimal

_SECONDS = 16.0  # of counted work for all the responses
_WIDENING = 1.5  # from its middle to its end: such a tube shows the prover's slack, and would be read as divergence


def with_tubes(settling: Settling, responses: tuple[Response, ...]) -> tuple[Response, ...]:
    """Each run is followed by itself, which is tight at first. Where the settling claim covers it, that narrows it."""
    loop = settling.loop
    plant, hardware = loop.plant, hardware_of(loop)
    times = responses[0].times
    budget = Work(_SECONDS / sum(max(len(response.values), 1) for response in responses))
    ranges = zip((settling.starts or {}).values(), plant.unit.x_rest)
    covers_rest = all(low <= rest <= high for (low, high), rest in ranges)

    @cache
    def bounds(setpoints: tuple[float, ...], pushes: tuple[float, ...]) -> Bounds | None:
        fixed = {x: (decimal(value),) * 2 for x, value in zip(hardware.setpoints, setpoints)}
        alone = replace(loop, hardware=replace(hardware, setpoints=fixed))
        signal = Signal.held([0], [pushes]) if pushes else None
        own = _on_grid(prove_tube(alone, tuple((x, x) for x in plant.x_rest), times[-1], signal, budget), times)
        if covers_rest and not pushes:
            claimed = _claimed(settling, dict(zip(hardware.setpoints, setpoints)), times)
            return Bounds(np.maximum(own.low, claimed.low), np.minimum(own.high, claimed.high))
        widths = own.high - own.low
        is_useful = np.isfinite(widths).all() and (widths[-1] <= _WIDENING * widths[: len(widths) // 2].max(0)).all()
        return own if is_useful else None

    def tubes(response: Response) -> tuple[Bounds, ...]:
        if response.kind == "starts":
            return ()
        pushes = [float(u == response.subject) * response.values[0] for u in plant.u if response.kind == "input"]
        wanted = dict.fromkeys(tuple(row) for row in response.setpoints.tolist())
        return tuple(found for setpoints in wanted if (found := bounds(setpoints, tuple(pushes))))

    return tuple(replace(response, tubes=tubes(response)) for response in responses)


def _on_grid(tube: Tube | None, times: np.ndarray) -> Bounds:
    """The hull of the tube's rows from each time to the next. It is infinite where the tube does not reach."""
    assert tube
    low = np.full((len(times) - 1, len(tube.starts)), -np.inf)
    high = -low
    firsts = np.searchsorted(tube.times, times[:-1], "right") - 1
    ends = np.searchsorted(tube.times, times[1:] * (1 - 1e-12))
    for cell in np.flatnonzero(ends < len(tube.times)):
        rows = slice(firsts[cell], ends[cell])
        low[cell] = tube.low[rows].min(0)
        high[cell] = tube.high[rows].max(0)
    return Bounds(low, high)


def _claimed(settling: Settling, setpoints: dict[sp.Symbol, float], times: np.ndarray) -> Bounds:
    """What the settling claim says of a run with these set points: its tube, and from `after` on its accuracy."""
    plant = settling.loop.plant
    low, high = _on_grid(settling.tube, times)
    goals = np.array([setpoints.get(x, rest) for x, rest in zip(plant.x, plant.typed_rest)], float)
    accuracy = np.array(list(settling.accuracy.values()))
    late = times[:-1] >= settling.after
    low[late] = np.maximum(low[late], goals - accuracy)
    high[late] = np.minimum(high[late], goals + accuracy)
    return Bounds(low, high)
