"""Transitions (z, v, z+), the data of every discrete learner, and the ways to gather them on the rig."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy.sparse as sparse

from workbench.errors import InputError
from workbench.experiment.arrays import read_rows
from workbench.learn.regression import LearningError
from workbench.learn.task import Task
from workbench.model import Plant


@dataclass(frozen=True, repr=False, eq=False)
class Transitions:
    """In unit coordinates, one row each: a state, the input that was applied, the next state, and the row's weight."""

    states: np.ndarray
    inputs: np.ndarray
    following: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, plant: Plant, states: Any, inputs: Any, following: Any) -> Transitions:
        """From arrays in the user's units, whose columns are ordered like the plant's states and inputs."""
        x, after = read_rows(states, plant.x, "states"), read_rows(following, plant.x, "following")
        u, unit = read_rows(inputs, plant.u, "inputs"), plant.unit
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
        return cls(states, inputs, following, 1 / (squares + 0.1 * squares.mean() + 1e-300))

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: slice | np.ndarray) -> Transitions:
        return Transitions(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __repr__(self) -> str:
        return f"Transitions({len(self)} rows)"

    @property
    def mixing(self) -> sparse.csr_array:
        """Turns a column with a value for each transition into the rows of a least squares."""
        return sparse.csr_array(sparse.diags_array(self.weights))

    def foretell(self, newer: Transitions) -> bool:
        """Whether a linear fit of these next states fits the newer ones nearly as well, so that one plant made both."""
        old, new = (np.hstack([each.states, each.inputs]) for each in (self, newer))
        fit = np.linalg.lstsq(old, self.following)[0]
        own, other = (abs(rows @ fit - each.following).max(0) for rows, each in ((old, self), (new, newer)))
        return bool((other <= 4 * own + 1e-6 * abs(self.following - self.states).max(0)).all())

    def renewed(self, newer: Transitions, count: int) -> Transitions:
        """The latest `count` of these and the newer ones."""
        parts = ((getattr(self, name), getattr(newer, name)) for name in ("states", "inputs", "following"))
        return Transitions.relative(*(np.vstack(pair)[-count:] for pair in parts))


class Triples(Transitions):
    """Three blocks of rows from the same states: under the policy, under a push, and under the opposite push.

    Their first and second differences hold the input's effect alone, so what the value basis cannot fit does not leak
    into it.
    """

    @property
    def mixing(self) -> sparse.csr_array:
        differences = [[1.5, 0, 0], [0, 5, -5], [-50, 25, 25]]
        return sparse.csr_array(sparse.kron(differences, sparse.diags_array(self.weights[: len(self) // 3])))


def next_states(task: Task, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Where one step on the rig leads, or NaN."""
    rig, pushes = task.rig, inputs - task.start(states)  # that policy's loop is already compiled
    return rig.run(task.start.law, states, np.array([0, rig.dt]), pushes=pushes[:, None]).states[:, 1, : rig.states]


def take_steps(task: Task, states: np.ndarray, inputs: np.ndarray, weights: np.ndarray) -> Transitions:
    """One step from each state under each block of `inputs`, of shape (blocks, states, inputs).

    A state is left out if any of its steps is not finite.
    """
    rig, starts = task.rig, np.tile(states, (len(inputs), 1))
    applied = rig.clip(inputs).reshape(-1, rig.inputs)
    following = next_states(task, starts, applied)
    good = np.isfinite(following).reshape(len(inputs), len(states), -1).all((0, 2))
    if good.mean() < 0.5:
        raise LearningError("The state ran away within one step. Use a smaller domain or a better starting policy.")
    whole = Transitions(starts, applied, following, np.tile(weights, len(inputs)))
    return whole[np.tile(good, len(inputs))]
