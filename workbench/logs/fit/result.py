"""What a fit found, in the user's units."""

from dataclasses import dataclass

import numpy as np

from workbench.logs.agreement import IRREGULAR
from workbench.logs.delay import Delay
from workbench.logs.fit.validation import Simulated
from workbench.logs.log import Log

_KEPT_SHARE = 0.01  # of a parameter: where its bar would cross zero, its range ends here


@dataclass(frozen=True)
class Estimate:
    """A parameter, or the load on the input or state of this name. `error` is the half-width of its 95% error bar.

    A parameter that the log does not determine has no error bar, and `fitted` is its declared value.
    """

    name: str
    declared: float
    fitted: float
    error: float | None

    @property
    def range(self) -> tuple[float, float]:
        """The error bar, which for a parameter stays on its own side of zero."""
        ends = (self.fitted - (self.error or 0), self.fitted + (self.error or 0), _KEPT_SHARE * self.fitted)
        low, high, nearest = (float(f"{end:.13g}") for end in ends)
        return max(low, nearest) if self.declared > 0 else low, min(high, nearest) if self.declared < 0 else high


@dataclass(frozen=True, eq=False)
class ParameterFit:
    """The values come from the whole `log`. `unseen` tests a fit that was made without those samples, on `seen` ones.

    Attributes:
        loads: only those that the log clearly shows.
        correlation: of the parameters that were determined and then the loads, which together are `estimates`.
        delay: in the log's time.
        noise, sensor_errors: by measured state, the standard deviation and the largest size of its sensor's error.
        horizon: the rows for which the model ran without readings in the tests.
        vague: what the log says of the parameters that it bounds too loosely to determine.
        continuous_feedback: whether the inputs in `log` were taken to move steadily between their jumps.
    """

    log: Log
    parameters: tuple[Estimate, ...]
    loads: tuple[Estimate, ...]
    correlation: np.ndarray
    delay: Delay
    noise: dict[str, float]
    sensor_errors: dict[str, float]
    horizon: int
    seen: Simulated
    unseen: Simulated
    vague: tuple[Estimate, ...] = ()
    continuous_feedback: bool = False

    @property
    def explains(self) -> bool:
        """Whether the fitted model accounts for the log, where it was fitted and where it was not."""
        return bool(np.maximum(self.seen.unexplained, self.unseen.unexplained).max() <= IRREGULAR)

    @property
    def estimates(self) -> list[Estimate]:
        """All that were fitted, other than the delay."""
        return [each for each in self.parameters + self.loads if each.error is not None]

    @property
    def undetermined(self) -> list[str]:
        """The parameters that keep their declared values."""
        return [each.name for each in self.parameters if each.error is None]
