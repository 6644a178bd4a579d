"""Run a step function that gets back what it sent some steps ago, as a sampled controller's plant does."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from workbench.codegen import native, threads
from workbench.codegen.emit import Source, lane_sizes, offsets
from workbench.codegen.kernel import Kernel

_BRIEF = 1e8  # operations in one lane, which end too soon for anybody to want to interrupt them


class DelayedRecurrence:
    """carry, sent[k], going, *records = step(carry, row[k], sent[k - lags[0]], sent[k - lags[1]], shared).

    What was sent before the first step is zero, and what a lag of zero gives is not defined. Once a lane is not
    `going`, its later steps may be skipped, and their records are then those of the last that was taken.
    """

    def __init__(self, step: ca.Function, operations: int, compiled: bool) -> None:
        self._step = step
        self._operations = operations
        self._native = native.build(self._loop) if compiled else None

    def __call__(
        self, carry: np.ndarray, rows: np.ndarray, lags: Sequence[int], kept: np.ndarray, shared: np.ndarray
    ) -> list[np.ndarray]:
        """Advance the carry in place. `rows` has shape (lanes or 1, steps, size), and `kept` has rising steps.

        The records of those steps are returned, each of shape (lanes, kept, size).
        """
        step = self._step
        records = [np.empty((len(carry), len(kept), step.nnz_out(k))) for k in range(3, step.n_out())]
        if not (code := self._native):
            self._interpret(carry, rows, lags, kept, shared, records)
            return records
        steps = rows.shape[1]
        halt = np.zeros(1)
        counts = (steps, len(rows) > 1, *lags, len(kept))
        arrays = (carry, np.ascontiguousarray(rows, float), np.append(kept, -1.0), shared, halt, *records)
        brief = steps * self._operations < _BRIEF
        threads.spread(lambda first, end: code((first, end, *counts), arrays), len(carry), halt, brief)
        return records

    def _loop(self, source: Source) -> str:
        step = self._step
        carry, row, sent, _ = lane_sizes(step)
        sizes = [step.nnz_out(k) for k in range(step.n_out())]
        records = [
            native.scatter(f"out+{at}", f"arrays[{5 + k}]+next*{size}", size, f"kept*{size}")
            for k, (at, size) in enumerate(zip(offsets(sizes)[3:], sizes[3:]))
        ]
        own_rows = native.gather(f"in+{carry}", f"arrays[1]+k*{row}", row, f"steps*{row}")
        head = f"""const long long steps=counts[2], older=counts[4], newer=counts[5], kept=counts[6];
            const volatile double *const halt=arrays[4];
            V in[{carry + row + 2 * sent}], out[{sum(sizes)}], line[older+1][{sent + 1}];
            const long long bytes=sizeof(V[{sent}]);"""
        # `line` is a ring. The oldest entry is the one after the place that is written next.
        return head + native.blocks(
            native.gather("in", "arrays[0]", carry),
            f"""__builtin_memset(line,0,sizeof line); out[{carry + sent}]=ALL(1);
            for (long long k=0, next=0, place=0;k<steps;k++) {{
                if (*halt) return;
                if (ANY(out[{carry + sent}]!=0.0)) {{
                    if (counts[3]) {own_rows}
                    else for (int i=0;i<{row};i++) in[{carry}+i]=ALL(arrays[1][k*{row}+i]);
                    const long long oldest=place<older?place+1:0, later=place<newer?place+older+1-newer:place-newer;
                    __builtin_memcpy(in+{carry + row},line[oldest],bytes);
                    __builtin_memcpy(in+{carry + row + sent},line[later],bytes);
                    {source.define(step)}(in,out,arrays[3]);
                    for (int i=0;i<{carry};i++) in[i]=out[i];
                    __builtin_memcpy(line[place],out+{carry},bytes);
                    place=oldest; }}
                if (k==arrays[2][next]) {{ {" ".join(records)} next++; }} }}""",
            native.scatter("in", "arrays[0]", carry),
        )

    def _interpret(
        self,
        carry: np.ndarray,
        rows: np.ndarray,
        lags: Sequence[int],
        kept: np.ndarray,
        shared: np.ndarray,
        records: list[np.ndarray],
    ) -> None:
        step = Kernel(self._step, compiled=False)
        rows = np.broadcast_to(rows, (len(carry), *rows.shape[1:]))
        line = np.zeros((lags[0] + 1, len(carry), self._step.nnz_out(1)))
        done = 0
        for k in range(rows.shape[1]):
            earlier = (line[(k - lag) % len(line)] for lag in lags)
            carry[:], line[k % len(line)], going, *values = step(carry, rows[:, k], *earlier, shared)
            due = done + (k in kept[done : done + 1]) if going.any() else len(kept)
            for record, value in zip(records, values):
                record[:, done:due] = value[:, None]
            done = due
            if not going.any():
                return
