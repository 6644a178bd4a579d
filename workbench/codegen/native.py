"""The calling convention of generated code: a loop over blocks of lanes, which reads and writes numpy arrays.

Every library has one entry, `void run(long long *counts, double **arrays)`. It works on the lanes from `counts[0]`
up to `counts[1]`.
"""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from workbench.codegen import toolchain
from workbench.codegen.emit import Source

Native = Callable[[Sequence[int], Sequence[np.ndarray]], None]


def build(write: Callable[[Source], str], exact: bool = False) -> Native | None:
    """Compile the entry whose body is `write(source)`. None, said once, if that cannot be done."""
    compiler = toolchain.compiler()
    if compiler is None:
        return None
    source = Source(compiler, exact)
    entry = f"void run(const long long *counts, double *const *arrays) {{\n{write(source)}\n}}\n"
    flags = ("-ffp-contract=off",) if exact else ("-ffp-contract=fast", "-fexpensive-optimizations")
    try:
        run = compiler.load(source.text(entry), flags).run
    except toolchain.CompileError as error:
        toolchain.report_failure(compiler, error)
        return None

    def call(counts: Sequence[int], arrays: Sequence[np.ndarray]) -> None:
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        run((ctypes.c_longlong * len(counts))(*counts), pointers)

    return call


def blocks(*body: str) -> str:
    """C that runs `body` for each block. It starts at lane `b`, and `live` of its W lanes are in use."""
    head = "for (long long b=counts[0];b<counts[1];b+=W) { int live=counts[1]-b<W?counts[1]-b:W;"
    return "\n".join([head, *body, "}"])


def gather(target: str, array: str, size: int, stride: str = "") -> str:
    """C that fills `size` vectors from rows of an array. Spare lanes of the last block repeat its last row."""
    return (
        f"for (int l=0;l<W;l++) {{ const double *row={array}+(b+(l<live?l:live-1))*({stride or size}); "
        f"for (int i=0;i<{size};i++) ((double*)({target}))[i*W+l]=row[i]; }}"
    )


def scatter(source: str, array: str, size: int, stride: str = "") -> str:
    """C that writes `size` vectors to rows of an array."""
    return (
        f"for (int l=0;l<live;l++) {{ double *row={array}+(b+l)*({stride or size}); "
        f"for (int i=0;i<{size};i++) row[i]=((double*)({source}))[i*W+l]; }}"
    )
