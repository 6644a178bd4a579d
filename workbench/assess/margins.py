"""The stability margins of a deployed loop near rest, and how much slower or later the same firmware could run."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
import scipy.optimize
import sympy as sp

from workbench.claims import Claim
from workbench.errors import InputError
from workbench.experiment.deployed import run_deployed
from workbench.experiment.deployed_conditions import Conditions, corner_points, hardware_of
from workbench.experiment.deployed_linear import LinearLoop
from workbench.model import ClosedLoop
from workbench.model.expressions import decimal
from workbench.model.hardware import CheckedHardware

_FREQUENCIES = 600
_GAINS = 1.1 ** np.arange(1, 73)  # up to a thousandfold, beyond which a margin counts as unlimited
_SLOWER = 1.2 ** np.arange(1, 17)  # up to 18 times the period
_MOST_QUEUED = 200  # inputs on their way: the eigenvalues of more take too long
_DELAYS = 32  # tried, from a quarter of a period upward
_RUNS = 32
_MOST_PERIODS = 10_000  # of one run


@dataclass(frozen=True)
class InputMargins:
    """Of the loop cut at one actuator, with the others closed. None stands for no limit.

    Attributes:
        least_gain, most_gain: the factors on this input between which the loop is stable.
        phase: the least change of phase that makes it unstable, in degrees, at `crossover` rad/s.
        delay: the least added delay that does, in seconds.
        sensitivity_peak: the largest |1 / (1 + L)|.
    """

    least_gain: float | None
    most_gain: float | None
    phase: float | None
    crossover: float | None
    delay: float | None
    sensitivity_peak: float


@dataclass(frozen=True, eq=False)
class Margins:
    """Everything but the timing is empty if the linearised loop is not stable.

    Attributes:
        inputs: input's name -> its margins.
        response: L at the `frequencies` in rad/s, of shape (frequencies, inputs), with the sign of negative feedback.
        longest_period, longest_delay: in seconds, with the other as declared. None if they were not or cannot be tried.
    """

    hardware: CheckedHardware
    inputs: Mapping[str, InputMargins]
    frequencies: np.ndarray
    response: np.ndarray
    longest_period: float | None = None
    longest_delay: float | None = None

    def findings(self) -> dict[str, Any]:
        """For result.json."""
        inputs = {name: asdict(margins) for name, margins in self.inputs.items()}
        return {"inputs": inputs, "longest_period": self.longest_period, "longest_delay": self.longest_delay}

    def claims(self) -> list[Claim]:
        """The verdict depends on neither."""
        if not self.inputs:
            return [Claim("hardware.margins", "undecided")]

        def worst(name: str, choose: Callable[..., Any]) -> Any:
            values = [getattr(margins, name) for margins in self.inputs.values()]
            return choose((value for value in values if value is not None), default=None)

        figures = {name: worst(name, min) for name in ("most_gain", "phase", "delay")}
        figures |= {"least_gain": worst("least_gain", max), "inputs": len(self.inputs)}
        figures["loop_gain"] = float(abs(self.response).max())
        claims = [Claim("hardware.margins", "tested", figures)]
        if self.longest_delay is not None:
            timing: dict[str, Any] = {
                "period": float(self.hardware.period),
                "delay": float(self.hardware.delay),
                "runs": _RUNS,
            }
            timing |= {"longest_period": self.longest_period, "longest_delay": self.longest_delay}
            claims.append(Claim("hardware.timing", "tested", timing))
        return claims


def assess_margins(
    loop: ClosedLoop,
    starts: Sequence[Sequence[Any]] | None = None,
    after: float = 0.0,
    accuracy: Mapping[sp.Symbol, float] | None = None,
) -> Margins:
    """The margins near rest and, from a box of `starts` that settles in `after` seconds, those of the timing.

    A timing works if the loop is stable at rest, and its runs keep to the domain and, from then on, to the `accuracy`.
    """
    hardware = hardware_of(loop)
    linear = LinearLoop.of(loop, hardware)
    if not linear.is_stable:
        return Margins(hardware, {}, np.zeros(0), np.zeros((0, len(loop.plant.u))))
    frequencies = linear.frequencies(_FREQUENCIES)
    response = _loop_gains(linear, frequencies)
    inputs = {u.name: _input_margins(linear, k, frequencies, response[:, k]) for k, u in enumerate(loop.plant.u)}
    margins = Margins(hardware, inputs, frequencies, response)
    if starts is None:
        return margins
    works = _TimingTest(loop, np.array(starts, float), after, accuracy or {})
    if not works(hardware):
        return margins
    return replace(margins, longest_period=_longest_period(loop, works), longest_delay=_longest_delay(loop, works))


def _loop_gains(linear: LinearLoop, frequencies: np.ndarray) -> np.ndarray:
    """With the other loops closed, the diagonal of the sensitivity is 1 / (1 + L)."""
    return np.asarray(1 / np.diagonal(linear.sensitivity(frequencies), axis1=1, axis2=2) - 1)


def _input_margins(linear: LinearLoop, index: int, frequencies: np.ndarray, response: np.ndarray) -> InputMargins:
    def loop_gain(frequency: float) -> complex:
        return complex(_loop_gains(linear, np.array([frequency]))[0, index])

    def growth(factor: float) -> float:
        changed = linear.closed + (factor - 1) * np.outer(linear.b[:, index], linear.c[index])
        return float(abs(np.linalg.eigvals(changed)).max() - 1)

    def gain_limit(factors: np.ndarray) -> float | None:
        for stable, factor in zip([1, *factors], factors):
            if growth(factor) >= 0:
                return float(scipy.optimize.brentq(growth, stable, factor))
        return None

    crossings = np.flatnonzero(np.diff(abs(response) > 1))
    crossovers = [scipy.optimize.brentq(lambda w: abs(loop_gain(w)) - 1, *frequencies[k : k + 2]) for k in crossings]
    lags = np.angle([-loop_gain(crossover) for crossover in crossovers])
    phase = crossover = delay = None
    if crossovers:
        phase = float(np.degrees(abs(lags).min()))
        crossover = float(crossovers[abs(lags).argmin()])
        delay = float((lags % (2 * np.pi) / crossovers).min())
    peak = float(abs(1 / (1 + response)).max())
    return InputMargins(gain_limit(1 / _GAINS), gain_limit(_GAINS), phase, crossover, delay, peak)


class _TimingTest:
    """Whether the unchanged firmware still works on hardware with other timing."""

    def __init__(self, loop: ClosedLoop, box: np.ndarray, after: float, accuracy: Mapping[sp.Symbol, float]) -> None:
        self._loop = loop
        self._starts = corner_points(box, _RUNS)
        self._after = after
        self._accuracy = np.array([accuracy.get(x, np.inf) for x in loop.plant.x])

    def __call__(self, hardware: CheckedHardware) -> bool:
        if not LinearLoop.of(self._loop, hardware).is_stable:
            return False
        loop = replace(self._loop, hardware=hardware)
        duration = min(1.5 * self._after, _MOST_PERIODS * float(hardware.period))
        try:
            runs = run_deployed(loop, self._starts, duration, Conditions.extreme(loop, _RUNS, duration), escape=1.0)
        except InputError:  # too rough to integrate over so long a period
            return False
        accurate = duration < self._after or (runs.errors_after(self._after) <= self._accuracy).all()
        return bool(accurate and not runs.left_domain.any())


def _longest_period(loop: ClosedLoop, works: _TimingTest) -> float | None:
    hardware = hardware_of(loop)
    if loop.plant.dt:
        return None
    periods = [hardware.period * sp.Rational(f"{factor:.2g}") for factor in _SLOWER]
    return float(_last_working(loop, hardware, [replace(hardware, period=period) for period in periods], works).period)


def _longest_delay(loop: ClosedLoop, works: _TimingTest) -> float:
    hardware = hardware_of(loop)
    most = max(_MOST_QUEUED // len(loop.plant.u) - hardware.queue_length, 1)
    added = np.geomspace(0.25, most, _DELAYS)
    rounded = {round(periods) if loop.plant.dt else decimal(float(f"{periods:.2g}")) for periods in added}
    later = [replace(hardware, delay=hardware.delay + periods * hardware.period) for periods in sorted(rounded - {0})]
    return float(_last_working(loop, hardware, later, works).delay)


def _last_working(
    loop: ClosedLoop, declared: CheckedHardware, worse: Sequence[CheckedHardware], works: _TimingTest
) -> CheckedHardware:
    """By bisection among the timings before the first that is unstable at rest. The answer was itself run."""
    stable = list(takewhile(lambda hardware: LinearLoop.of(loop, hardware).is_stable, worse))
    return [declared, *stable][bisect_left(stable, True, key=lambda hardware: not works(hardware))]
