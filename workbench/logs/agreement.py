"""Hold a declared model against a log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from workbench import progress
from workbench.experiment.motion import motion_law
from workbench.logs.noise import noise_misfit
from workbench.logs.prepared import PreparedLog
from workbench.logs.windows import Balance, Rates, Segment
from workbench.model import Plant

TOLERANCE = 0.01  # the share of a state's motion that a model may get systematically wrong
IRREGULAR = 0.15  # the share that may be left to disturbances, which no model explains
_TRIFLE = 1e-3  # of a state's motion, which integrating between rows can account for
_NOISE_DOUBT = 1.2  # the measured noise variance may be this far too low
_CHANCE = 6  # two mean squares over w windows may differ by this over sqrt(w): three standard errors


@dataclass(frozen=True)
class Misfit:
    """For each state, shares of its change over the log's windows.

    Attributes:
        left: what the model leaves unexplained.
        noise: what sensor noise alone would leave.
        excess: what is wrong beyond that, as a multiple of what is tolerated.
        systematic: the same, without what no model explains.
        certain: the same again, without what inputs that moved between rows, or offsets could explain.
    """

    left: np.ndarray
    noise: np.ndarray
    excess: np.ndarray
    systematic: np.ndarray
    certain: np.ndarray

    @property
    def explains(self) -> bool:
        """Whether the model accounts for the log."""
        return bool(self.excess.max() <= 1)

    @property
    def contradicts(self) -> bool:
        """Whether the log shows the model to be wrong. A log may do neither."""
        return not self.certain.max() <= 1

    def fits_as_well_as(self, other: "Misfit") -> bool:
        """Whether it leaves no more than the other does, but for a trifle."""
        return bool((self.left**2 <= other.left**2 + _TRIFLE**2).all())

    @property
    def needs_moving_inputs(self) -> bool:
        """Whether the model is wrong if the inputs were held, and may be right if they moved between rows."""
        return bool(self.systematic.max() > 1) and not self.contradicts


def compare_model(
    plant: Plant, prepared: PreparedLog, values: Mapping[str, float] | None = None, as_recorded: bool = False
) -> Misfit:
    """Integrate the model's rates along the log, less its offsets, and compare with how the states changed.

    An error is systematic where the log's own polynomial model does clearly better. `values` replace declared ones.
    With `as_recorded`, the declared model must explain the offsets too.
    """
    progress.report("comparing the model with the log")
    less_offsets = _rates(plant, values or {})
    model = prepared.model
    n = len(plant.x)

    def with_offsets(z: np.ndarray, v: np.ndarray) -> np.ndarray:
        return less_offsets(z + prepared.offsets[:n], v + prepared.offsets[n:])

    rates = with_offsets if as_recorded else less_offsets
    with np.errstate(all="ignore"):
        both = Balance.of(prepared.segments, lambda z, v: np.hstack([rates(z, v), model.rates(z, v)]))
        noise = np.nan_to_num(noise_misfit(prepared.sample, rates, model.noise.sensors))
    left = _size(both.change - both.integrals[:, :n])
    unavoidable = np.maximum(_size(both.change - both.integrals[:, n:]), noise)
    motion = _size(both.change) + 1e-300
    windows = len(both.change)
    overfit = 2 * len(model.terms) / windows  # the polynomial was fitted to these very windows
    slack = _NOISE_DOUBT + _CHANCE / np.sqrt(windows) + overfit

    def beyond(size: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(np.maximum(size**2 - slack * expected**2, 0)) / motion)

    certain = systematic = beyond(left, unavoidable) / TOLERANCE
    if systematic.max() > 1:  # the offsets are only estimates, so the log as it stands must be against the model too
        for reading in [less_offsets, with_offsets] if prepared.offsets.any() else [rates]:
            with np.errstate(all="ignore"):
                least = _size(np.vstack([_least_residual(segment, reading) for segment in prepared.segments]))
            certain = np.minimum(certain, beyond(least, unavoidable) / TOLERANCE)
    excess = np.maximum(systematic, beyond(left, noise) / IRREGULAR)
    return Misfit(left / motion, noise / motion, excess, systematic, certain)


def _rates(plant: Plant, values: Mapping[str, float]) -> Rates:
    """z', or the change of z in one step."""
    law = motion_law(plant, list(plant.parameters))
    law = law.derived(lambda rates, point: plant.time.motion(rates, point[: len(plant.x)]))
    numbers = np.array([values.get(p.name, declared) for p, declared in plant.parameters.items()], float)
    return lambda z, v: law(np.hstack([z, v, np.broadcast_to(numbers, (len(z), len(numbers)))]))


def _size(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(np.sqrt(np.mean(values**2, axis=0)), nan=np.inf, posinf=np.inf))


def _least_residual(segment: Segment, rates: Rates) -> np.ndarray:
    """The windows' residuals, if within each step the input may have moved in any way from its row's to the next's.

    That changes the states' rates directly, and also bends the path between the rows. An input that usually
    moves by a good part of its spread in one step may overshoot in between as well.
    """
    log = segment.log
    residual = Balance.of([replace(segment, lead=0)], rates).residual
    if log.discrete:
        return residual
    middles = (log.states[1:] + log.states[:-1]) / 2
    inputs = log.inputs[:-1]
    lengths = log.lengths[:-1, None]
    unmoved = rates(middles, inputs)
    direct = lengths * (rates(middles, inputs + log.switches) - unmoved)
    bent = lengths * abs(rates(middles + direct / 8, inputs) - unmoved)  # a switch at mid-step bends it most: by 1/8
    pace = np.max(np.median(abs(log.switches), axis=0) / (inputs.std(0) + 1e-300))
    either_way = bent + 2 * pace * abs(direct[lengths[:, 0] > 0]).mean(0)
    low = segment.weights * (segment.triangles @ (np.minimum(direct, 0) - either_way))
    high = segment.weights * (segment.triangles @ (np.maximum(direct, 0) + either_way))
    return np.asarray(residual - np.clip(residual, low, high))
