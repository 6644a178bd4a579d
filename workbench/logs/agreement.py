"""Hold a declared model against a log, and find the parameter values that fit the log best."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.experiment.motion import motion_law
from workbench.learn.logged.evidence import Evidence
from workbench.learn.logged.pieces import Piece, Rates
from workbench.learn.logged.sketch import Balance, noise_level
from workbench.model import Plant

TOLERANCE = 0.01  # the share of a state's motion that a model may get systematically wrong
_IRREGULAR = 0.15  # the share that may be left to disturbances, which no model explains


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

    @property
    def needs_moving_inputs(self) -> bool:
        """Whether the model is wrong if the inputs were held, and may be right if they moved between rows."""
        return bool(self.systematic.max() > 1) and not self.contradicts


@dataclass(frozen=True)
class Parameter:
    """A declared value, the value that fits the log best, and the half-width of its 95% error bar."""

    name: str
    declared: float
    fitted: float
    error: float

    @property
    def determined(self) -> bool:
        """Whether the log tells this parameter's effect from the others'."""
        return self.error < 0.5 * max(abs(self.fitted), abs(self.declared))


@dataclass(frozen=True)
class Agreement:
    """The declared model's misfit. Unless it explains the log, the fitted parameters and their misfit."""

    declared: Misfit
    parameters: tuple[Parameter, ...] = ()
    refitted: Misfit | None = None
    slip: str | None = None  # a change to the log after which the model explains it

    def record(self) -> dict[str, Any]:
        """As plain values, for result.json."""
        return asdict(self) | {"explains": self.declared.explains, "contradicted": self.declared.contradicts}


def compare_model(plant: Plant, evidence: Evidence) -> Agreement:
    """Integrate the model's rates along the log, less its offsets, and compare with how the states changed."""
    progress.report("comparing the model with the log")
    model, values = _Model(plant), np.array(list(plant.parameters.values()), float)
    declared = _misfit(evidence, model.rates(values))
    if declared.explains or not (len(values) and np.isfinite(declared.left).all()):
        return Agreement(declared)
    fitted, errors, bias = _fit(evidence, model, values)
    names = (symbol.name for symbol in plant.parameters)
    parameters = tuple(map(Parameter, names, values.tolist(), fitted.tolist(), errors.tolist()))
    return Agreement(declared, parameters, _misfit(evidence, model.rates(fitted, bias)))


class _Model:
    def __init__(self, plant: Plant) -> None:
        law = motion_law(plant, list(plant.parameters))
        self._law = law.derived(lambda moved, point: moved - point[: len(plant.x)]) if plant.dt else law

    def rates(self, values: np.ndarray, bias: np.ndarray | float = 0.0) -> Rates:
        """z', or the change of z in one step, for these parameter values."""
        return lambda z, v: self._law(np.hstack([z, v, np.broadcast_to(values, (len(z), len(values)))])) + bias


def _size(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(np.sqrt(np.mean(values**2, axis=0)), nan=np.inf, posinf=np.inf))


def _misfit(evidence: Evidence, rates: Rates) -> Misfit:
    """An error is systematic where the log's own sketch does clearly better. Both tests allow for sampling error."""
    sketch, n = evidence.sketch, len(evidence.sketch.noise)
    with np.errstate(all="ignore"):
        both = Balance.of(evidence.pieces, lambda z, v: np.hstack([rates(z, v), sketch.rates(z, v)]))
        noise = np.nan_to_num(noise_level(evidence.survey, rates, sketch.noise))
    left, best = _size(both.change - both.integrals[:, :n]), _size(both.change - both.integrals[:, n:])
    motion, windows = _size(both.change) + 1e-300, len(both.change)
    slack = 1.2 + 6 / np.sqrt(windows) + 2 * len(sketch.terms) / windows

    def beyond(size: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(np.maximum(size**2 - slack * expected**2, 0)) / motion)

    certain = systematic = beyond(left, np.maximum(best, noise)) / TOLERANCE
    if systematic.max() > 1:  # the offsets are only estimates, so the log as it stands must be against the model too
        recorded = [piece.moved(evidence.offsets[:n], evidence.offsets[n:]) for piece in evidence.pieces]
        for pieces in (evidence.pieces, recorded)[: 1 + int(evidence.offsets.any())]:
            with np.errstate(all="ignore"):
                least = _size(np.vstack([_least_residual(piece, rates) for piece in pieces]))
            certain = np.minimum(certain, beyond(least, np.maximum(best, noise)) / TOLERANCE)
    return Misfit(
        left / motion, noise / motion, np.maximum(systematic, beyond(left, noise) / _IRREGULAR), systematic, certain
    )


def _least_residual(piece: Piece, rates: Rates) -> np.ndarray:
    """The windows' residuals, if within each step the input may have moved in any way from its row's to the next's.

    That changes the states' rates directly, and also bends the path between the rows. An input that usually
    moves by a good part of its spread in one step may overshoot in between as well.
    """
    log, residual = piece.log, Balance.of([replace(piece, lead=0)], rates).residual
    if log.discrete:
        return residual
    middles, inputs, lengths = (log.states[1:] + log.states[:-1]) / 2, log.inputs[:-1], log.lengths[:-1, None]
    held = rates(middles, inputs)
    direct = lengths * (rates(middles, inputs + log.switches) - held)
    pace = np.max(np.median(abs(log.switches), axis=0) / (inputs.std(0) + 1e-300))
    bent = lengths * abs(rates(middles + direct / 8, inputs) - held) + 2 * pace * abs(direct[lengths[:, 0] > 0]).mean(0)
    low, high = (
        piece.weights * (piece.hats @ end) for end in (np.minimum(direct, 0) - bent, np.maximum(direct, 0) + bent)
    )
    return np.asarray(residual - np.clip(residual, low, high))


def _fit(evidence: Evidence, model: _Model, declared: np.ndarray) -> Sequence[np.ndarray]:
    """Values, error bars, and a constant rate in place of offsets. What the log cannot tell stays as declared."""
    from scipy.optimize import least_squares

    progress.report("fitting the parameters to the log")
    sketch, sizes = evidence.sketch, np.where(declared, abs(declared), 1.0)
    windows, doubt = [piece.windows() for piece in evidence.survey], np.maximum(sketch.misfit, 1e-5 * sketch.motion)
    weights = np.concatenate([piece.weights for piece in evidence.survey])
    change = weights * np.vstack([piece.change @ piece.log.states for piece in evidence.survey])
    spans = weights * np.concatenate([each.integral.sum(1) for each in windows])[:, None]

    def left(moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates = model.rates(declared + sizes * moves)
        residual = change - weights * np.vstack([each.integral @ rates(each.states, each.inputs) for each in windows])
        bias = (spans * residual).sum(0) / (spans**2).sum()
        return np.nan_to_num((residual - spans * bias) / doubt, nan=1e12, posinf=1e12, neginf=-1e12), bias

    with np.errstate(all="ignore"):
        found = least_squares(lambda moves: np.append(left(moves)[0], moves), 0 * declared, "3-point", max_nfev=40)
    spread = max(1.0, np.sqrt(np.mean(found.fun**2))) * np.linalg.norm(np.linalg.pinv(found.jac), axis=1)
    return declared + sizes * found.x, 1.96 * sizes * spread, left(found.x)[1]
