"""Transitions (z, v, z+), the data of every discrete learner, and the ways to gather them on the rig."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sparse

from workbench.errors import InputError
from workbench.experiment.arrays import read_rows
from workbench.learn.regression import LearningError
from workbench.learn.sites import Sites
from workbench.learn.task import Task
from workbench.learn.windows import Windows
from workbench.model import Plant

_NEAR_REST = 0.1  # of the mean square of the states: rows nearer to rest than this all count alike
_SAME_PLANT = 4.0  # a fit that misses new rows by no more than this times its own error still describes them
_ROUNDING = 1e-6  # of a step's size: an error that an exact linear fit may leave

# How the three blocks of `Triples` are mixed: the policy's own step, the first difference and the second. The
# differences are small beside the step, by the size of the push and by its square, and are scaled up to count.
_DIFFERENCES = [[1.5, 0, 0], [0, 5, -5], [-50, 25, 25]]


@dataclass(frozen=True, repr=False, eq=False)
class Transitions:
    """In unit coordinates, one row each: a state, the input that was applied, and the next state.

    `weights` and `emphasis` are those of `Sites`.
    """

    states: np.ndarray
    inputs: np.ndarray
    following: np.ndarray
    weights: np.ndarray
    emphasis: np.ndarray

    @classmethod
    def of(cls, plant: Plant, states: Any, inputs: Any, following: Any) -> Transitions:
        """From arrays in the user's units, whose columns are ordered like the plant's states and inputs."""
        unit = plant.unit
        x = read_rows(states, plant.x, "states")
        after = read_rows(following, plant.x, "following")
        u = read_rows(inputs, plant.u, "inputs")
        if not len(x) == len(u) == len(after):
            raise InputError(
                f"states, inputs and following need one row for each transition, and have {len(x)}, {len(u)} and "
                f"{len(after)}."
            )
        return cls.relative(unit.points(x), u - unit.u_rest, unit.points(after))

    @classmethod
    def relative(cls, states: np.ndarray, inputs: np.ndarray, following: np.ndarray) -> Transitions:
        """Weighted so that transitions near rest count about as much as those far from it."""
        squares = (states**2).sum(1) + (following**2).sum(1)
        weights = 1 / (squares + _NEAR_REST * squares.mean() + np.finfo(float).tiny)
        return cls(states, inputs, following, weights, np.ones(len(states)))

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: slice | np.ndarray) -> Transitions:
        return Transitions(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __repr__(self) -> str:
        return f"Transitions({len(self)} rows)"

    def thinned(self, rows: int) -> Transitions:
        """About this many, from all over the batch. The stride is odd, since experiments alternate between kinds."""
        return self[:: len(self) // rows | 1]

    @property
    def mixing(self) -> sparse.csr_array:
        """Turns a column with a value for each transition into the rows of a least squares."""
        return sparse.csr_array(sparse.diags_array(self.weights))

    def windows(self) -> Windows:
        """Each transition as a window of one step."""
        mixing = self.mixing
        change = sparse.csr_array(sparse.hstack([-mixing, mixing]))
        return Windows(
            self.states, self.inputs, mixing, change, np.vstack([self.states, self.following]), self.emphasis
        )

    def foretell(self, newer: Transitions) -> bool:
        """Whether a linear fit of these next states fits the newer ones nearly as well, so that one plant made both."""
        old, new = (np.hstack([each.states, each.inputs]) for each in (self, newer))
        fit = np.linalg.lstsq(old, self.following)[0]
        own, other = (abs(rows @ fit - each.following).max(0) for rows, each in ((old, self), (new, newer)))
        return bool((other <= _SAME_PLANT * own + _ROUNDING * abs(self.following - self.states).max(0)).all())

    def renewed(self, newer: Transitions, count: int) -> Transitions:
        """The latest `count` of these and the newer ones."""
        parts = ((getattr(self, name), getattr(newer, name)) for name in ("states", "inputs", "following"))
        return Transitions.relative(*(np.vstack(pair)[-count:] for pair in parts))


class Triples(Transitions):
    """Three blocks of rows from the same states: under the policy, under a push, and under the opposite push.

    Their first and second differences hold the input's effect alone, so what the value basis cannot fit does not leak
    into it.
    """

    BLOCKS: ClassVar[int] = len(_DIFFERENCES)

    @property
    def mixing(self) -> sparse.csr_array:
        weights = sparse.diags_array(self.weights[: len(self) // self.BLOCKS])
        return sparse.csr_array(sparse.kron(_DIFFERENCES, weights))


def next_states(task: Task, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Where one step on the rig leads, or NaN."""
    rig = task.rig
    pushes = (inputs - task.start(states))[:, None]  # that policy's loop is already compiled
    flow = rig.run(task.start.law, states, np.array([0, rig.dt]), pushes=pushes)
    return flow.states[:, 1, : rig.states]


def take_steps(task: Task, sites: Sites, inputs: np.ndarray) -> Transitions:
    """One step from each site under each block of `inputs`, of shape (blocks, sites, inputs).

    A site is left out if any of its steps is not finite.
    """
    blocks = len(inputs)
    starts = np.tile(sites.points, (blocks, 1))
    applied = task.rig.clip(inputs).reshape(len(starts), -1)
    following = next_states(task, starts, applied)
    good = np.isfinite(following).reshape(blocks, len(sites.points), -1).all((0, 2))
    if good.mean() < 0.5:
        raise LearningError("The state ran away within one step. Use a smaller domain or a better starting policy.")
    whole = Transitions(starts, applied, following, np.tile(sites.weights, blocks), np.tile(sites.emphasis, blocks))
    return whole[np.tile(good, blocks)]
