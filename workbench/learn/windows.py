"""Windows of recorded trajectory: the data of every integral learner."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sparse

from workbench.codegen import Law
from workbench.learn.functions import Function

# Lobatto's five-point rule on [0, 1], exact to degree 7.
NODES = (1 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])) / 2
_WEIGHTS = np.array([9, 49, 64, 49, 9]) / 180


@dataclass(frozen=True)
class Windows:
    """Samples of z and the applied v, and two matrices that turn a column of values at the samples into one a window.

    `integral @ y` integrates y over each window and `change @ y` gives how much y changed over it. Any weighting
    or mixing of the windows is applied to both, so every identity between them still holds.

    Attributes:
        ends: the states that `change` acts on. If None, it acts on `states`, which are then whole pieces.
        emphasis: for `solve`, how much more each window counts than the others, if any does.
        recorded_under: the policy that ran, and its inputs at the samples.
    """

    states: np.ndarray
    inputs: np.ndarray
    integral: sparse.csr_array
    change: sparse.csr_array
    ends: np.ndarray | None = None
    emphasis: np.ndarray | None = None
    recorded_under: tuple[Function, np.ndarray] | None = None

    @classmethod
    def of_pieces(cls, states: np.ndarray, inputs: np.ndarray, lengths: np.ndarray, window: np.ndarray) -> Windows:
        """From smooth pieces at `NODES`, of shape (pieces, nodes, ...). Piece k is part of `window[k]`, which rises."""
        samples = np.arange(len(window) * len(NODES)).reshape(len(window), -1)
        firsts = np.searchsorted(window, np.arange(window[-1] + 2))
        integral = sparse.csr_array((np.outer(lengths, _WEIGHTS).ravel(), samples.ravel(), len(NODES) * firsts))
        change = sparse.csr_array((np.tile([-1.0, 1], len(window)), samples[:, [0, -1]].ravel(), 2 * firsts))
        return cls(states.reshape(samples.size, -1), inputs.reshape(samples.size, -1), integral, change)

    def under(self, policy: Function, mu: np.ndarray) -> Windows:
        """With a note of the policy that ran, and of what it asked for, in the pieces' shape."""
        return replace(self, recorded_under=(policy, mu.reshape(self.inputs.shape)))

    def asked_by(self, policy: Function) -> np.ndarray:
        """A policy's inputs at the samples."""
        ran, mu = self.recorded_under or (None, self.inputs)
        return mu if policy is ran else policy(self.states)

    def change_of(self, law: Law) -> np.ndarray:
        """Over each window. The samples inside the pieces do not count, so the law is not evaluated there."""
        if self.ends is not None:
            return self.change @ law(self.ends)
        pieces = self.states.reshape(-1, len(NODES), self.states.shape[1])
        values = np.zeros((len(pieces), len(NODES), law.size))
        values[:, :: len(NODES) - 1] = law(pieces[:, :: len(NODES) - 1])
        return self.change @ values.reshape(-1, law.size)

    def mixed(self, mixing: sparse.sparray, emphasis: np.ndarray | None = None) -> Windows:
        """The windows' equations combined by the rows of `mixing`."""
        integral = sparse.csr_array(mixing @ self.integral)
        change = sparse.csr_array(mixing @ self.change)
        return replace(self, integral=integral, change=change, emphasis=emphasis)


def sample_times(edges: np.ndarray) -> np.ndarray:
    """The times at which to sample the pieces between rising `edges`. Neighbouring pieces share a sample."""
    return np.append((edges[:-1, None] + np.outer(np.diff(edges), NODES[:-1])).ravel(), edges[-1])


def by_piece(samples: np.ndarray) -> np.ndarray:
    """From values at `sample_times`, of shape (runs, times, size), to shape (runs, pieces, nodes, size)."""
    starts = np.arange(0, samples.shape[1] - 1, len(NODES) - 1)
    return samples[:, starts[:, None] + np.arange(len(NODES))]
