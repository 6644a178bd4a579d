"""A sound upper bound on a signal's Euclidean norm."""

import numpy as np

from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Algebra
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.reader import Reader
from workbench.experiment import Signal
from workbench.model import t

_PIECES = 2**15


def peak_bound(signal: Signal, end: float, start: float = 0.0) -> float:
    """Over times from `start` to `end`, with formulas bounded by intervals. It is infinite where they fail."""
    edges = np.concatenate([[start], signal.breaks(start, end), [end]])
    if signal.is_held:
        values = signal(np.append((edges[:-1] + edges[1:]) / 2, end))
        return float(np.linalg.norm(values, axis=1).max() * (1 + 1e-14))
    edges = np.union1d(edges, np.linspace(start, end, _PIECES + 1))
    middles, algebra = (edges[:-1] + edges[1:]) / 2, Algebra(1, 0)
    read = Reader(algebra, {t: algebra.coordinates[0]})
    boxes = Boxes(middles[None], (np.diff(edges) / 2 + 4 * np.spacing(edges[1:]))[None], 2)
    with np.errstate(all="ignore"):
        ranges = [model.range for model in Program(Frame(algebra), list(map(read, signal.formulas))).over(boxes)]
        sizes = [np.maximum(abs(r.low + held), abs(r.high + held)) for r, held in zip(ranges, signal.level(middles).T)]
        return float(np.nan_to_num(np.linalg.norm(sizes, axis=0).max() * (1 + 1e-14), nan=np.inf, posinf=np.inf))
