"""Run a CasADi function over many lanes: as compiled SIMD code, or in CasADi's interpreter when nothing compiles."""

import ctypes
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from workbench.codegen import toolchain
from workbench.codegen.emit import SHARED, Source, lane_sizes, offsets

__all__ = ["SHARED", "Kernel", "Scan"]

_CHUNK = 256  # lanes in one call of the interpreter


def _native(function: ca.Function, loop: Callable[[str], str], exact: bool) -> Any:
    """The compiled `void run(long long *counts, double **arrays)`, whose body is `loop(name of function)`, or None."""
    compiler = toolchain.compiler()
    if compiler is None:
        return None
    source = Source(compiler, exact)
    entry = f"void run(const long long *counts, double *const *arrays) {{\n{loop(source.define(function))}\n}}\n"
    flags = ("-ffp-contract=off",) if exact else ("-ffp-contract=fast", "-fexpensive-optimizations")
    try:
        return compiler.load(source.text(entry), flags).run
    except toolchain.CompileError:
        toolchain.use_interpreter(f"The C compiler {compiler.command[0]!r} could not build the generated code")
        return None


def _call(native: Any, counts: list[int], arrays: list[np.ndarray]) -> None:
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    native((ctypes.c_longlong * len(counts))(*counts), pointers)


def _gather(target: str, array: int, size: int, index: str = "lane") -> str:
    """C that fills `size` vectors from rows of an array. Spare lanes of the last block repeat its last row."""
    return (
        f"for (int l=0;l<W;l++) {{ long long lane=b+(l<live?l:live-1); "
        f"for (int i=0;i<{size};i++) ({target})[i][l]=arrays[{array}][({index})*{size}+i]; }}"
    )


def _scatter(source: str, array: int, size: int, index: str = "lane") -> str:
    return (
        f"for (int l=0;l<live;l++) {{ long long lane=b+l; "
        f"for (int i=0;i<{size};i++) arrays[{array}][({index})*{size}+i]=({source})[i][l]; }}"
    )


def _blocks(inputs: int, outputs: int, body: list[str]) -> str:
    head = "for (long long b=0;b<counts[0];b+=W) { int live=counts[0]-b<W?counts[0]-b:W;"
    return "\n".join([f"V in[{inputs + 1}], out[{outputs + 1}];", head, *body, "}"])


class Kernel:
    """Evaluates an SX function with dense arguments for many lanes at once.

    Arguments and results have shape (lanes, size). A last input named `SHARED` is one vector for all lanes.
    With `exact`, each operation rounds once as written, and functions come from the scalar C library.
    """

    def __init__(self, function: ca.Function, *, exact: bool = False, compiled: bool = True) -> None:
        self._function = function
        self._inputs = lane_sizes(function)
        self._outputs = [function.nnz_out(k) for k in range(function.n_out())]
        self._native = _native(function, self._loop, exact) if compiled else None
        self._maps: dict[int, Any] = {}

    def _loop(self, name: str) -> str:
        first = self._function.n_in()
        body = [_gather(f"in+{at}", k, size) for k, (at, size) in enumerate(zip(offsets(self._inputs), self._inputs))]
        body.append(f"{name}(in,out,arrays[{first - 1}]);")
        outputs = enumerate(zip(offsets(self._outputs), self._outputs), first)
        body += [_scatter(f"out+{at}", k, size) for k, (at, size) in outputs]
        return _blocks(sum(self._inputs), sum(self._outputs), body)

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        arrays = [np.ascontiguousarray(argument, float) for argument in arguments]
        lanes = len(arrays[0])
        expected: list[tuple[int, ...]] = [(lanes, size) for size in self._inputs]
        expected += [(self._function.nnz_in(k),) for k in range(len(expected), self._function.n_in())]
        if [array.shape for array in arrays] != expected:
            raise ValueError(f"The kernel takes shapes {expected}, and got {[array.shape for array in arrays]}.")
        results = [np.empty((lanes, size)) for size in self._outputs]
        if self._native:
            _call(self._native, [lanes], arrays + results)
        else:
            self._interpret(arrays, results)
        return results

    def _interpret(self, arrays: list[np.ndarray], results: list[np.ndarray]) -> None:
        lanes, varying = len(arrays[0]), len(self._inputs)
        shared = [np.tile(array, min(lanes, _CHUNK)) for array in arrays[varying:]]
        for start in range(0, lanes, _CHUNK):
            count = min(_CHUNK, lanes - start)
            if count not in self._maps:
                self._maps[count] = self._function.map(count).buffer()
            buffer, evaluate = self._maps[count]
            views = [array[start : start + count].data for array in arrays[:varying]]
            for k, view in enumerate(views + [array.data for array in shared]):
                buffer.set_arg(k, view)
            for k, result in enumerate(results):
                buffer.set_res(k, result[start : start + count].data)
            evaluate()


class Scan:
    """Repeats `carry, busy = step(carry, goal, held, shared)` until no lane is busy, for each goal in turn.

    A step must not change the carry of a lane that is not busy. Its first `kept` entries are recorded at each goal.
    """

    def __init__(self, step: ca.Function, kept: int) -> None:
        self._carry, _, self._held = lane_sizes(step)
        self._kept = kept
        self._native = _native(step, self._loop, exact=False)
        self._interpreted = Kernel(step, compiled=False)

    @property
    def compiled(self) -> bool:
        """Whether machine code runs."""
        return self._native is not None

    def _loop(self, name: str) -> str:
        carry, cell = self._carry, "lane*counts[1]+k"
        body = [
            _gather("in", 0, carry),
            f"for (long long k=0;k<counts[1];k++) {{ in[{carry}]=ALL(arrays[1][k]);",
            _gather(f"in+{carry + 1}", 2, self._held, cell),
            f"for (int busy=1;busy;) {{ {name}(in,out,arrays[3]);",
            f"for (int i=0;i<{carry};i++) in[i]=out[i];",
            f"busy=0; for (int l=0;l<W;l++) busy|=out[{carry}][l]!=0; }}",
            _scatter("in", 4, self._kept, cell),
            "}",
            _scatter("in", 0, carry),
        ]
        return _blocks(carry + 1 + self._held, carry + 1, body)

    def __call__(self, carry: np.ndarray, goals: np.ndarray, held: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Advance `carry` (lanes, size) in place under `held` (lanes, goals, size), and return (lanes, goals, kept)."""
        lanes = len(carry)
        held = np.broadcast_to(held, (lanes, len(goals), self._held))
        records = np.empty((lanes, len(goals), self._kept))
        if self._native:
            arrays = [np.ascontiguousarray(array, float) for array in (goals, held, shared)]
            _call(self._native, [lanes, len(goals)], [carry, *arrays, records])
            return records
        for k, goal in enumerate(goals):
            active = np.arange(lanes)
            while len(active):
                targets = np.full((len(active), 1), goal)
                carry[active], busy = self._interpreted(carry[active], targets, held[active, k], shared)
                active = active[busy[:, 0] != 0]
            records[:, k] = carry[:, : self._kept]
        return records
