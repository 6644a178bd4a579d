"""Run a CasADi step function along sequences, one in each lane, as a filter does."""

import casadi as ca
import numpy as np

from workbench.codegen import native
from workbench.codegen.emit import Source, lane_sizes
from workbench.codegen.kernel import Kernel


class Recurrence:
    """carry, output[k] = step(carry, row[k], shared), from a carry of zeros. It is compiled if it can be."""

    def __init__(self, step: ca.Function) -> None:
        self._step = step
        self._carry, self._row = lane_sizes(step)
        self._output = step.nnz_out(1)
        self._native = native.build(self._loop)

    def _loop(self, source: Source) -> str:
        carry = self._carry
        row = self._row
        output = self._output
        return native.blocks(
            f"V in[{carry + row}], out[{carry + output}];",
            f"for (int i=0;i<{carry};i++) in[i]=ALL(0.0);",
            "for (long long k=0;k<counts[2];k++) {",
            native.gather(f"in+{carry}", f"arrays[0]+k*{row}", row, f"counts[2]*{row}"),
            f"{source.define(self._step)}(in,out,arrays[1]);",
            f"for (int i=0;i<{carry};i++) in[i]=out[i];",
            native.scatter(f"out+{carry}", f"arrays[2]+k*{output}", output, f"counts[2]*{output}"),
            "}",
        )

    def __call__(self, rows: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """From rows of shape (lanes, steps, size) to outputs of the same form."""
        rows = np.ascontiguousarray(rows, float)
        shared = np.ascontiguousarray(shared, float)
        lanes, steps, size = rows.shape
        if (size, len(shared)) != (self._row, self._step.nnz_in(2)):
            raise ValueError(f"The step takes sizes {self._row, self._step.nnz_in(2)}, and got {size, len(shared)}.")
        outputs = np.empty((lanes, steps, self._output))
        if self._native:
            self._native([0, lanes, steps], [rows, shared, outputs])
            return outputs
        step = Kernel(self._step, compiled=False)
        carry = np.zeros((lanes, self._carry))
        for k in range(steps):
            carry, outputs[:, k] = step(carry, rows[:, k], shared)
        return outputs
