"""What all steppers share: the batch of runs that they advance, and how its arrays reach compiled code."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from workbench.codegen import native, threads

# What follows the states in a run's carry. The tolerance and both radii are squared. FLOOR is the shortest step that
# time can resolve. A switch is expected between the times BEFORE and AFTER, so steps land on both.
CONTROL_NAMES = ("TIME", "STEP", "STATUS", "BUDGET", "BEFORE", "AFTER", "TOLERANCE", "ESCAPE", "REST", "FLOOR")
CONTROLS = len(CONTROL_NAMES)
TIME, STEP, STATUS, BUDGET, BEFORE, AFTER, TOLERANCE, ESCAPE, REST, FLOOR = range(-CONTROLS, 0)
SMALL_STATE = 1e-4  # squared: nearer to rest than this, the error allowed no longer shrinks with the state
_BRIEF = 50_000  # steps, which end too soon for anybody to want to interrupt them

# The C names of what `Batch.run` passes.
PREAMBLE = """\
double *const carries=arrays[0], *const records=arrays[1];
const double *const times=arrays[2], *const helds=arrays[3], *const restrict shared=arrays[4];
const double *const scale=arrays[5], *const offset=arrays[6];
const volatile double *const halt=arrays[7];
const long long outputs=counts[2], held_by_lane=counts[3], held_by_time=counts[4];
"""


class Status(IntEnum):
    """How a run ended."""

    OK = 0
    SETTLED = 1  # came within the resting radius
    ESCAPED = 2
    NAN = 3
    STALLED = 4  # the steps became too short to finish


@dataclass(frozen=True)
class Batch:
    """Runs to advance. `held` has shape (runs or 1, times or 1, inputs), and records are `offset + scale x`."""

    carry: np.ndarray
    times: np.ndarray
    held: np.ndarray
    shared: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    def __getitem__(self, runs: np.ndarray) -> Batch:
        held = self.held[runs] if len(self.held) > 1 else self.held
        return Batch(self.carry[runs], self.times, held, self.shared, self.scale, self.offset)

    def blank_records(self) -> np.ndarray:
        """Room for the states, of shape (runs, times, states)."""
        return np.empty((len(self.carry), len(self.times), len(self.scale)))

    def run(self, code: native.Native, counts: tuple[int, ...] = (), arrays: tuple[np.ndarray, ...] = ()) -> np.ndarray:
        """Run compiled code on all cores, and return its records. `counts` and `arrays` follow those of `PREAMBLE`."""
        records = self.blank_records()
        halt = np.zeros(1)
        (runs, times, inputs) = self.held.shape
        sizes = (len(self.times), times * inputs * (runs > 1), inputs * (times > 1), *counts)
        data = (self.carry, records, np.append(self.times, np.inf), self.held, self.shared, self.scale, self.offset)
        threads.spread(
            lambda first, end: code((first, end, *sizes), (*data, halt, *arrays)),
            len(self.carry),
            halt,
            brief=self.carry[:, BUDGET].max(initial=0) <= _BRIEF,
        )
        return records


class Stepper(Protocol):
    """A way to advance runs."""

    @property
    def compiled(self) -> bool:
        """Whether machine code runs."""

    def __call__(self, batch: Batch) -> np.ndarray:
        """Advance the carry in place, and return the records. Those after a run's end may hold anything."""


def load_held(target: str, size: int, index: str) -> str:
    """C that reads the inputs that are held on the way to an output time."""
    return native.gather(target, f"helds+({index})*held_by_time", size, "held_by_lane")
