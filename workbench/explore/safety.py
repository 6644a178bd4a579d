"""The largest probing amplitude that can be proved safe: choose an ellipsoid, and have the prover check it."""

import math
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from workbench import progress
from workbench.certify.amplitude import prove_amplitude
from workbench.explore.boundary import Boundary
from workbench.explore.ellipsoid import Ellipsoids
from workbench.explore.loop import ProbedLoop
from workbench.model import ClosedLoop
from workbench.model.expressions import decimal

_RESHAPED_STATES = 6  # with more, the prover cannot follow a set that is fitted closely to nonlinear terms
_ROUNDING = 1e-12  # of the size of a form's terms
# Pushes in every direction, as shares of the inputs' own, that round an ellipsoid. A linear loop needs only enough to
# keep it from being flat. Nonlinear terms do best on anything from that to nearly a ball.
_LINEAR_PADDING = 1e-6
_SLIGHT_PADDING = 1e-4
_MIDDLE_PADDING = 0.1
_ROUND_PADDING = 10.0
_ATTEMPTS = 5  # at a proof. The first gets half the budget, and the others share the rest
_GOOD_ENOUGH = 0.85  # of what the next ellipsoid promises, which is then not worth its proof
_SHRINK_IF_PROVED = 0.7  # the next set to try, when a proof fell short of the samples
_SHRINK_IF_NOT = 0.4
_LINEAR_TOLERANCE = 2e-3  # how near to the samples a proof is taken. The last percent is dear on nonlinear terms
_TOLERANCE = 1e-2


@dataclass(frozen=True, repr=False, eq=False)
class SafeSet:
    """In `loop`, no signal of Euclidean norm up to `amplitude` drives the state out of {lyapunov <= level}.

    The set lies in the domain, no input reaches past its limits in it, and this holds over the parameter ranges.

    Attributes:
        lyapunov: an exact inner expression.
        form: the matrix of `lyapunov` in unit coordinates.
        amplitude: what is proved, or 0.0 when nothing is.
        sampled: the largest amplitude that samples allowed on any set that was tried. It is tested, not proved.
        reason: why the amplitude is zero or well short of `sampled`. Empty otherwise.
    """

    loop: ClosedLoop
    lyapunov: sp.Expr = sp.S.Zero
    form: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    level: float = 0.0
    amplitude: float = 0.0
    sampled: float = 0.0
    reason: str = ""

    def holds(self, z: np.ndarray) -> np.ndarray:
        """Which points in unit coordinates lie inside, with room for rounding."""
        if not self.amplitude:
            return np.zeros(z.shape[:-1], bool)
        return np.asarray(_with_rounding(self.form, z) < self.level)

    def holds_box(self, low: np.ndarray, high: np.ndarray) -> bool:
        """Whether a box lies inside, by the triangle inequality in the set's own norm."""
        if not self.amplitude:
            return False
        middle = (low + high) / 2
        half = (high - low) / 2
        farthest = np.sqrt(_with_rounding(self.form, middle)) + np.sqrt(_with_rounding(abs(self.form), half))
        return bool(farthest**2 < self.level)

    @property
    def share(self) -> float:
        """The set's volume over the domain's."""
        n = len(self.form)
        unit = self.loop.plant.unit
        ball = (np.pi * self.level) ** (n / 2) / math.gamma(n / 2 + 1)
        return float(ball / np.sqrt(np.linalg.det(self.form)) / np.prod(unit.high - unit.low))

    def __repr__(self) -> str:
        return f"SafeSet(amplitude={self.amplitude:.6g}{f', reason={self.reason!r}' if self.reason else ''})"


def _with_rounding(form: np.ndarray, z: np.ndarray) -> np.ndarray:
    """An upper bound on z' form z."""
    return np.asarray((z @ form * z).sum(-1) + _ROUNDING * (abs(z) @ abs(form) * abs(z)).sum(-1))


def safe_set(loop: ProbedLoop, time_budget: float, start: np.ndarray | None = None) -> SafeSet:
    """The proofs share `time_budget` seconds. The set holds `start`, in unit coordinates, if one that does is found."""
    if not loop.decay:
        within = " for every parameter value in range" if len(loop.cases) > 1 else ""
        return SafeSet(loop.closed, reason=f"The linearised loop is not stable{within}.")
    progress.report("choosing an invariant set")
    start = np.zeros(loop.states) if start is None else start
    boundary = Boundary(loop, start)
    with np.errstate(all="ignore"):
        candidates = _candidates(loop, boundary, start)
        found = _proved(loop, boundary, candidates, time_budget)
    return safe_set(loop, time_budget) if not found.amplitude and start.any() else found


def reproved(loop: ProbedLoop, earlier: SafeSet, time_budget: float) -> SafeSet:
    """What another policy's set bears under this loop."""
    if not loop.decay:
        return safe_set(loop, time_budget)
    return _prove(loop, np.linalg.cholesky(np.linalg.inv(earlier.form / earlier.level)), time_budget, earlier.sampled)


def _candidates(loop: ProbedLoop, boundary: Boundary, start: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Ellipsoids and the amplitudes that samples allow on them, the most promising first."""
    ellipsoids = Ellipsoids(loop)
    exact = loop.is_linear
    shapes = [ellipsoids.best(_LINEAR_PADDING if exact else _SLIGHT_PADDING, start), ellipsoids.padded(_SLIGHT_PADDING)]
    if not exact:
        needs_solver = len(loop.cases) > 1 or start.any()
        shapes.append(ellipsoids.best(_MIDDLE_PADDING, start) if needs_solver else ellipsoids.padded(_MIDDLE_PADDING))
        shapes.append(ellipsoids.padded(_ROUND_PADDING))
    sized = sorted((boundary.sized(shape) for shape in shapes if shape is not None), key=lambda pair: -pair[1])
    sized = [pair for pair in sized if pair[1] > 0]
    if sized and not exact and loop.states <= _RESHAPED_STATES:
        sized.insert(0, boundary.refined(*sized[0]))
    return sized


def _proved(loop: ProbedLoop, boundary: Boundary, queue: list[tuple[np.ndarray, float]], seconds: float) -> SafeSet:
    """Where the proof falls short of the samples, a smaller set is tried, on which the nonlinear terms count less."""
    best = SafeSet(loop.closed, reason="No ellipsoid was found that the loop stays in, even with no probing.")
    sampled = queue[0][1] if queue else 0.0
    for attempt in range(_ATTEMPTS):
        if not queue or best.amplitude > _GOOD_ENOUGH * queue[0][1]:
            break
        factor, _ = queue.pop(0)
        found = _prove(loop, factor, seconds / (2 if attempt == 0 else 2 * (_ATTEMPTS - 1)), sampled)
        best = found if found.amplitude >= best.amplitude else best
        smaller = factor * (_SHRINK_IF_PROVED if found.amplitude else _SHRINK_IF_NOT)
        if attempt != 1 or found.amplitude:  # after two failures in a row, another shape gets a turn
            queue.insert(0, (smaller, boundary.amplitude(smaller)))
    return best


def _prove(loop: ProbedLoop, factor: np.ndarray, seconds: float, sampled: float) -> SafeSet:
    plant = loop.plant
    z = plant.unit.z
    inverse = np.linalg.inv(factor)
    form = np.triu(inverse.T @ inverse)
    form += np.triu(form, 1).T
    terms = (decimal(form[i, j]) * (1 + int(i < j)) * z[i] * z[j] for i, j in zip(*np.triu_indices(len(z))))
    lyapunov = plant.unit.from_unit(sp.Add(*terms))
    tolerance = _LINEAR_TOLERANCE if loop.is_linear else _TOLERANCE
    proof = prove_amplitude(loop.closed, lyapunov, 1.0, time_budget=seconds, tolerance=tolerance)
    return SafeSet(loop.closed, lyapunov, form, proof.level, proof.amplitude, sampled, proof.reason)
