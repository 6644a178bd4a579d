"""Sound bounds on a signal: on its Euclidean norm, and on how far it is from a few held levels."""

import numpy as np

from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Algebra
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.reader import Reader
from workbench.experiment import Signal
from workbench.model import t

_PIECES = 2**15  # on which formulas are bounded, at least. A sum of sines then comes within 1% of its true peak
_ROUNDING = 1e-14  # covers the few operations on doubles that follow the enclosures


def peak_bound(signal: Signal, end: float, start: float = 0.0) -> float:
    """Over times from `start` to `end`, with formulas bounded by intervals. It is infinite where they fail."""
    _, low, high = _ranges(signal, np.array([start, end]))
    sizes = np.vstack([np.maximum(-low, high), abs(signal(np.array([end]))) if signal.is_held else 0 * low[:1]])
    return float(np.nan_to_num(np.linalg.norm(sizes, axis=1).max() * (1 + _ROUNDING), nan=np.inf, posinf=np.inf))


def staircase(signal: Signal, end: float, rows: int) -> tuple[Signal, np.ndarray]:
    """Levels held for equal times from 0 to `end`, and a bound on the signal's distance from each."""
    switches = np.linspace(0, end, rows + 1)
    edges, low, high = _ranges(signal, switches)
    firsts = np.searchsorted(edges, switches[:-1])
    low = np.minimum.reduceat(low, firsts)
    high = np.maximum.reduceat(high, firsts)
    with np.errstate(invalid="ignore"):
        slack = (high - low) / 2 + _ROUNDING * (abs(low) + abs(high))
        levels = np.nan_to_num((low + high) / 2, posinf=0, neginf=0)
    return Signal.held(switches[:-1], levels), np.nan_to_num(slack, nan=np.inf, posinf=np.inf)


def _ranges(signal: Signal, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These edges and more between them, and the signal's least and greatest values from each to the next."""
    start = edges[0]
    end = edges[-1]
    edges = np.union1d(edges, signal.breaks(start, end))
    if signal.is_held:
        values = signal((edges[:-1] + edges[1:]) / 2)
        return edges, values, values
    edges = np.union1d(edges, np.linspace(start, end, _PIECES + 1))
    middles = (edges[:-1] + edges[1:]) / 2
    algebra = Algebra(1, 0)
    read = Reader(algebra, {t: algebra.coordinates[0]})
    boxes = Boxes(middles[None], (np.diff(edges) / 2 + 4 * np.spacing(edges[1:]))[None], 2)
    held = signal.level(middles)
    with np.errstate(all="ignore"):
        ranges = [model.range for model in Program(Frame(algebra), list(map(read, signal.formulas))).over(boxes)]
        low = np.column_stack([each.low + level for each, level in zip(ranges, held.T)])
        high = np.column_stack([each.high + level for each, level in zip(ranges, held.T)])
    return edges, low, high
