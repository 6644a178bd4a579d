"""The conditions that Lee, Park and Choi put on the signal itself, over one whole recording as in their examples.

With the signal held at c[j] on equal pieces of length h, each bounds a matrix between two multiples of the identity:

    3a: sum of (c[j] - c[j+1]) (c[j] - c[j+1])'      (29): integral of (e(t) - e(t + h)) (e(t) - e(t + h))'
    3b: sum of c[j] c[j]'                            (28): integral of e e'
"""

from dataclasses import dataclass

import numpy as np

from workbench.experiment import Signal
from workbench.explore.limits import LONGEST_JUMP, bandwidth_of

_FLAT = 1e-12  # an eigenvalue this far below the largest, with each input scaled, is rounding
_TAKES_PART = 0.01  # an input's share in such a direction, from which it is named
_FEWEST_SAMPLES = 20_000  # of a signal, which are cheap and resolve its bandwidth
_MOST_SAMPLES = 1_000_000  # this bounds the memory
_SAMPLES_A_WINDOW = 20  # a quicker wave averages out in a window
_SAMPLES_A_ROW = 4  # so that the spectrum shows a table's jumps
OFF_GRID = 0.382  # of a step: no round frequency has a zero both there and on the grid


@dataclass(frozen=True)
class Bounds:
    """The least and greatest eigenvalue. `missing` marks the inputs that take part in a direction with none."""

    low: float
    high: float
    missing: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, sizes: np.ndarray) -> "Bounds":
        """Of rows' rows, where each input is judged against its own size."""
        matrix = rows.T @ rows
        sizes = np.where(sizes > 0, sizes, 1)
        scaled, directions = np.linalg.eigh(matrix / np.outer(sizes, sizes))
        missing = np.linalg.norm(directions[:, scaled <= _FLAT * max(scaled[-1], _FLAT)], axis=1) > _TAKES_PART
        low = 0.0 if missing.any() else 1 / np.linalg.eigvalsh(np.linalg.inv(matrix))[-1]
        return cls(float(low), float(np.linalg.eigvalsh(matrix)[-1]), missing)

    @property
    def holds(self) -> bool:
        """Whether the matrix is positive definite."""
        return not self.missing.any()


@dataclass(frozen=True)
class Excitation:
    """The four conditions by name, the piece length `shift` that they use, and the signal's sampled size and speed."""

    conditions: dict[str, Bounds]
    shift: float
    silent: np.ndarray
    peak: float
    rate: float
    bandwidth: float


def excitation(signal: Signal, duration: float, window: float, period: float | None = None) -> Excitation:
    """A held signal keeps its own pieces. One with formulas is sampled, and for the sums held for half a window.

    In a loop that holds its input for a `period`, each jump takes that long.
    """
    edges = np.concatenate([[0], signal.breaks(0, duration * (1 - 1e-12)), [duration]])
    count = int(
        np.clip(_SAMPLES_A_WINDOW * duration / window, max(_FEWEST_SAMPLES, _SAMPLES_A_ROW * len(edges)), _MOST_SAMPLES)
    )
    step = duration / count
    fine = step * (np.arange(count) + 0.5)
    samples = signal(fine)
    if signal.is_held:
        pieces = signal((edges[:-1] + edges[1:]) / 2)
        lengths = np.diff(edges)
        shift = float(np.median(lengths))
        allowed = period or np.minimum(np.append(lengths[0], lengths[:-1]), LONGEST_JUMP * window)
        speeds = np.linalg.norm(np.diff(pieces, axis=0, prepend=0), axis=1) / allowed
        energy = pieces * np.sqrt(lengths)[:, None]
    else:
        shift = window / 2
        pieces = signal(np.arange(OFF_GRID * shift, duration, shift))
        speeds = np.linalg.norm(np.diff(samples, axis=0), axis=1) / step
        energy = samples * np.sqrt(step)
    early = fine + shift < duration
    rows = {
        "3a": np.diff(pieces, axis=0),
        "3b": pieces,
        "28": energy,
        "29": (samples[early] - signal(fine[early] + shift)) * np.sqrt(step),
    }
    seen = np.vstack([samples, pieces])
    sizes = abs(seen).max(0)
    conditions = {name: Bounds.of(table, sizes) for name, table in rows.items()}
    peak = float(np.linalg.norm(seen, axis=1).max())
    return Excitation(conditions, shift, sizes == 0, peak, float(speeds.max(initial=0)), bandwidth_of(samples, step))
