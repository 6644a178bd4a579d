"""The sensors' noise in a log, and what is asked of a model of the error that it leaves."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from workbench.explore.grid import GridModel, Path, Slopes
from workbench.logs.whitening import LEAST_VARIANCE

USUAL_SHARE = 0.01  # of a state's spread: the noise of a fair sensor, where none is declared


@dataclass(frozen=True)
class Sensors:
    """White noise on samples `sample_time` apart. `levels` are its standard deviations in unit coordinates.

    Without `levels`, each is `share` of that state's own standard deviation over the experiment. `measured` marks the
    states that have a sensor. Noise that is not declared is a guess.
    """

    sample_time: float
    measured: np.ndarray
    levels: np.ndarray | None = None
    share: float = USUAL_SHARE
    is_declared: bool = False

    def deviations(self, states: np.ndarray) -> np.ndarray:
        """For each state, given the trajectory."""
        return self.share * states.std(0) if self.levels is None else self.levels

    def on_grid(self, states: np.ndarray, step: float) -> np.ndarray:
        """The variances of samples `step` apart that would tell as much."""
        return np.asarray(self.deviations(states) ** 2 * self.sample_time / step + LEAST_VARIANCE)

    def pulled_back(self, states: np.ndarray, by_logarithms: np.ndarray) -> np.ndarray:
        """A gradient by the logarithms of the variances, as one by the states."""
        if self.levels is not None:
            return np.zeros_like(states)
        centred = states - states.mean(0)
        return np.asarray(2 * by_logarithms * centred / ((centred**2).sum(0) + 1e-300))


@dataclass(frozen=True)
class Prediction:
    """Relative errors: the root mean square that `noise` causes, and the `bias` that the plant's curvature leaves.

    `excess_cost` is the mean share by which they raise the cost near rest, or NaN where they are not of a gain.
    """

    noise: float
    bias: float = 0.0
    excess_cost: float = np.nan

    @property
    def total(self) -> float:
        """Both together."""
        return float(np.hypot(self.noise, self.bias))


class Measure(Protocol):
    """Something that a design makes small."""

    def __call__(self, path: Path) -> tuple[float, Slopes]:
        """Its logarithm, and the gradient of that."""


class ErrorModel(Protocol):
    """How wrong what is estimated from a log of a path will be."""

    def predict(self, grid: GridModel, path: Path) -> Prediction:
        """For one path."""

    def screen(self, grid: GridModel, path: Path) -> Prediction:
        """More quickly, and well enough to pick the few best of many paths."""

    def near(self, grid: GridModel, path: Path) -> Measure:
        """The error as a smooth function of paths near this one."""
