"""A log made ready to learn from: cut into windows, sketched, and freed of its constant offsets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench import progress
from workbench.errors import InputError
from workbench.learn.logged.faults import find_lead, find_offsets
from workbench.learn.logged.pieces import GAUSS, Piece, cut, liveliest, window_width
from workbench.learn.logged.sketch import Sketch, fit_sketch, noise_level
from workbench.learn.regression import LearningError
from workbench.logs.log import Log
from workbench.model import Plant
from workbench.model.names import listing

_COARSEST = 1.0  # the longest step, in units of the plant's quickest time constant
_ROUGH, _UNEXPLAINED = 0.6, 0.15
_LONG = 100_000


class Unusable(LearningError):
    """A log cannot support a controller. `blame` names the likeliest cause, such as `excitation` or `noise`."""

    def __init__(self, blame: str, message: str) -> None:
        super().__init__(f"The log cannot support a controller, and the {blame} is to blame. {message}")
        self.blame = blame


@dataclass(frozen=True, eq=False)
class Evidence:
    """`pieces` are the log less its `offsets`, which are in unit coordinates, for each state and then each input."""

    log: Log
    names: list[str]
    pieces: list[Piece]
    sketch: Sketch
    offsets: np.ndarray

    @cached_property
    def survey(self) -> list[Piece]:
        """All of a short log, and the most telling pieces of a long one."""
        return liveliest(self.pieces)

    @cached_property
    def samples(self) -> np.ndarray:
        """A few thousand rows of (z, v)."""
        return _samples(self.survey)

    @property
    def lead(self) -> float:
        """How far a step's mean input lies toward the next row's. It is 0 for inputs that were held."""
        return self.pieces[0].lead

    @property
    def coarseness(self) -> float:
        """The step over the quickest time constant. It is zero in discrete time, where nothing is interpolated."""
        return 0.0 if self.log.discrete else _step(self.survey) * abs(np.linalg.eigvals(self.sketch.a)).max()


def widths(plant: Plant, log: Log, window: float | None = None) -> list[int]:
    """The steps from one window to the next that are worth trying. `window` fixes a window's length in seconds."""
    names, n = [symbol.name for symbol in plant.x + plant.u], len(plant.x)
    unknowns = len(names) * (len(names) + 1) // 2 + n
    if log.steps < 3 * unknowns:
        raise InputError(
            f"{listing(log.sources)}: too little data. In {len(log.times)} rows, the columns {listing(names)} "
            f"hold {log.steps} complete steps, and learning takes at least {3 * unknowns}. Record a longer run."
        )
    if window:
        width = round(window / (plant.dt or np.median(log.lengths[log.lengths > 0])) / 2)
        if width > log.steps // (2 * unknowns):
            raise InputError(f"The log is too short for {2 * unknowns} windows of {window:g} s. Use a shorter window.")
        return [max(1, width)]
    usual = window_width(log, max(150, 12 * unknowns))
    return list(dict.fromkeys([usual, max(usual, min(8 * usual, log.steps // (4 * unknowns)))]))


def gather(plant: Plant, log: Log, width: int, known_lead: float = 0.0) -> Evidence:
    """Of the plant, only the names are used. The lead of the inputs is estimated unless it is known."""
    progress.report("measuring the noise in the log")
    names, n, pieces = [symbol.name for symbol in plant.x + plant.u], len(plant.x), cut(log, width)
    survey, offsets = liveliest(pieces), np.zeros(len(names))
    samples = _samples(survey)
    check_probed(samples, names, n, 1e-4)
    sketch, lead = _sketch(survey, names), known_lead
    for _ in range(0 if log.discrete or known_lead else 2):
        if not (lead := find_lead([replace(piece, rates=sketch.rates) for piece in survey], sketch)):
            break
        sketch = _sketch([replace(piece, rates=sketch.rates, lead=lead) for piece in survey], names)
    for last in (False, False, True):
        survey = [replace(piece, rates=sketch.rates, lead=lead) for piece in survey]
        sketch = _sketch(
            [piece.moved(-offsets[:n], -offsets[n:]) for piece in survey] if offsets.any() else survey, names
        )
        if last or not (more := find_offsets(sketch, samples[:, n:].std(0))).any():
            break
        offsets += more
    evidence = Evidence(log, names, pieces, sketch, offsets)
    _check_sample_rate(evidence, lead)
    if lead and not known_lead:  # the log does not say when in its step a jump came, so that step is left out
        untimed = (log.jumps & (abs(log.switches) > samples[:, n:].std(0) / 2)).any(1)
        return gather(plant, replace(log, lengths=log.lengths * np.append(~untimed, False)), width, lead)
    shares = (0.5,) if log.steps > _LONG and evidence.coarseness < 0.03 else GAUSS
    pieces = [piece.moved(-offsets[:n], -offsets[n:]) if offsets.any() else piece for piece in pieces]
    return replace(evidence, pieces=[replace(piece, shares=shares, rates=sketch.rates, lead=lead) for piece in pieces])


def _check_sample_rate(evidence: Evidence, lead: float) -> None:
    """Rows must follow the plant. Inputs that jump at most rows must be held, or the log says little of them."""
    step, sketch, survey = _step(evidence.survey), evidence.sketch, evidence.survey
    if evidence.coarseness > _COARSEST:
        raise Unusable(
            "sample rate",
            f"Rows are {step:.3g} s apart, and the plant has a time constant of {step / evidence.coarseness:.3g} s "
            f"or less. Log at least {5 * evidence.coarseness:.0f} times as often, or declare a discrete plant with dt.",
        )
    beyond_noise = np.sqrt(np.maximum(sketch.misfit**2 - noise_level(survey, sketch.rates, sketch.noise) ** 2, 0))
    n, unexplained = len(sketch.noise), (beyond_noise / (sketch.motion + 1e-300)).max()
    roughness = np.vstack([piece.log.switches for piece in survey]).std(0) / evidence.samples[:, n:].std(0)
    if not evidence.log.discrete and roughness.max() > _ROUGH and (lead or unexplained > _UNEXPLAINED):
        raise Unusable(
            "sample rate",
            f"{evidence.names[n + roughness.argmax()]} changes by {roughness.max():.0%} of its spread from row to row, "
            "and the states do not move as if it were held in between. Log every update of the controller. If that "
            "is so already, noise hides the signal's effect: hold each of its values for longer.",
        )


def _sketch(pieces: list[Piece], names: list[str]) -> Sketch:
    try:
        return fit_sketch(pieces, names)
    except LearningError:
        raise Unusable(
            "excitation", "Some states or inputs only ever move together. Probe each input with a signal of its own."
        ) from None


def _samples(pieces: list[Piece]) -> np.ndarray:
    rows = np.vstack([np.hstack([piece.log.states, piece.log.inputs])[piece.log.lengths > 0] for piece in pieces])
    return rows[np.random.default_rng(0).permutation(len(rows))[:4000]]


def _step(pieces: list[Piece]) -> float:
    lengths = np.concatenate([piece.log.lengths for piece in pieces])
    return float(np.quantile(lengths[lengths > 0], 0.9))


def check_probed(samples: np.ndarray, names: list[str], n: int, least: float) -> None:
    """Each input must move by at least this share of its spread in a way that the other columns do not predict."""
    centred = samples - samples.mean(0)
    sizes = np.linalg.norm(centred, axis=0)
    remedy = "Add a probing signal, such as the one that `workbench explore` designs, and log the total input."
    if still := [name for name, width in zip(names, np.ptp(samples, axis=0)) if not width]:
        raise Unusable("excitation", f"These columns never change: {listing(still)}. {remedy}")
    for k in range(n, len(names)):
        others = np.delete(centred / sizes, k, axis=1)
        own = np.linalg.norm(centred[:, k] - others @ np.linalg.lstsq(others, centred[:, k])[0]) / sizes[k]
        if own < least:
            raise Unusable(
                "excitation",
                f"{names[k]} follows the other columns, and only {own:.2%} of its motion is its own, so its effect "
                f"cannot be told from theirs. {remedy}",
            )
