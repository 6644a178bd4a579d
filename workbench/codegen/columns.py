"""Evaluate plain arithmetic on a long batch one operation at a time, a whole column each, with nothing compiled.

Only operations that IEEE 754 rounds in one way are taken, so the values are those of CasADi's own interpreter.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import casadi as ca
import numpy as np

from workbench.codegen.emit import instructions

LONG_BATCH = 4096  # rows, from which numpy's overhead for each operation is repaid
_BLOCK = 16384  # rows at a time, so that the columns stay in the processor's cache
_OPERATIONS: dict[int, Callable[..., Any]] = {
    ca.OP_ADD: np.add,
    ca.OP_SUB: np.subtract,
    ca.OP_MUL: np.multiply,
    ca.OP_DIV: np.divide,
    ca.OP_NEG: np.negative,
    ca.OP_SQ: np.square,
    ca.OP_TWICE: lambda a: a + a,
    ca.OP_INV: np.reciprocal,
    ca.OP_SQRT: np.sqrt,
    ca.OP_FABS: np.abs,
    ca.OP_FMIN: np.fmin,
    ca.OP_FMAX: np.fmax,
}


@lru_cache(maxsize=64)
def by_columns(function: ca.Function) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
    """A law's function of (points, weights) in numpy, or None if it has any other operation."""
    program = list(instructions(function))
    if not {code for code, _, _ in program} <= {ca.OP_INPUT, ca.OP_OUTPUT, ca.OP_CONST, *_OPERATIONS}:
        return None
    constants = {k: function.instruction_constant(k) for k, step in enumerate(program) if step[0] == ca.OP_CONST}
    size = function.numel_out(0)

    def block(arguments: tuple[np.ndarray, np.ndarray], values: np.ndarray) -> None:
        slots: dict[int, Any] = {}
        for k, (code, reads, writes) in enumerate(program):
            if code == ca.OP_OUTPUT:
                values[:, writes[1]] = slots[reads[0]]
            elif code == ca.OP_INPUT:
                slots[writes[0]] = arguments[reads[0]][reads[1]]
            else:
                slots[writes[0]] = constants[k] if k in constants else _OPERATIONS[code](*map(slots.get, reads))

    def evaluate(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = np.empty((len(points), size))
        with np.errstate(all="ignore"):
            for start in range(0, len(points), _BLOCK):
                block((points[start : start + _BLOCK].T.copy(), weights), values[start : start + _BLOCK])
        return values

    return evaluate
