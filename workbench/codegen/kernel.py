"""Run a CasADi function over many lanes: as compiled SIMD code, or in CasADi's interpreter when nothing compiles."""

import threading
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from workbench.codegen import native
from workbench.codegen.emit import SHARED, Source, lane_sizes, offsets

__all__ = ["SHARED", "Kernel"]

_CHUNK = 256  # lanes in one call of the interpreter


class Kernel:
    """Evaluates an SX function with dense arguments for many lanes at once.

    Arguments and results have shape (lanes, size). A last input named `SHARED` is one vector for all lanes.
    With `exact`, each operation rounds once as written, and functions come from the scalar C library.
    """

    def __init__(self, function: ca.Function, *, exact: bool = False, compiled: bool = True) -> None:
        self._function = function
        self._options = {"exact": exact, "compiled": compiled}
        self._inputs = lane_sizes(function)
        self._shared = [(function.nnz_in(k),) for k in range(len(self._inputs), function.n_in())]
        self._outputs = [function.nnz_out(k) for k in range(function.n_out())]
        self._native = native.build(self._loop, exact) if compiled else None
        self._local = threading.local()  # a buffer points at one call's arrays, so each thread needs its own

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code belongs to one process, so a copy is built again, as a rule from the cache."""
        return partial(Kernel, **self._options), (self._function,)

    def _loop(self, source: Source) -> str:
        first = self._function.n_in()
        inputs = enumerate(zip(offsets(self._inputs), self._inputs))
        outputs = enumerate(zip(offsets(self._outputs), self._outputs), first)
        return native.blocks(
            f"V in[{sum(self._inputs) + 1}], out[{sum(self._outputs) + 1}];",
            *(native.gather(f"in+{at}", f"arrays[{k}]", size) for k, (at, size) in inputs),
            f"{source.define(self._function)}(in,out,arrays[{first - 1}]);",
            *(native.scatter(f"out+{at}", f"arrays[{k}]", size) for k, (at, size) in outputs),
        )

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        arrays = [np.ascontiguousarray(argument, float) for argument in arguments]
        lanes = len(arrays[0])
        expected: list[tuple[int, ...]] = [(lanes, size) for size in self._inputs]
        expected += self._shared
        if [array.shape for array in arrays] != expected:
            raise ValueError(f"The kernel takes shapes {expected}, and got {[array.shape for array in arrays]}.")
        results = [np.empty((lanes, size)) for size in self._outputs]
        if self._native:
            self._native([0, lanes], arrays + results)
        else:
            self._interpret(arrays, results)
        return results

    def _interpret(self, arrays: list[np.ndarray], results: list[np.ndarray]) -> None:
        lanes = len(arrays[0])
        varying = len(self._inputs)
        buffers = vars(self._local).setdefault("buffers", {})
        shared = [array[None].repeat(min(lanes, _CHUNK), axis=0).data for array in arrays[varying:]]
        for start in range(0, lanes, _CHUNK):
            count = min(_CHUNK, lanes - start)
            if count not in buffers:
                buffers[count] = self._function.map(count).buffer()
            buffer, evaluate = buffers[count]
            views = [array[start : start + count].data for array in arrays[:varying]]
            for k, view in enumerate(views + shared):
                buffer.set_arg(k, view)
            for k, result in enumerate(results):
                buffer.set_res(k, result[start : start + count].data)
            evaluate()
