"""A controller with memory, as the exact expressions that the C, the simulator and the prover all read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from workbench.model.expressions import substitute


@dataclass(frozen=True)
class Firmware:
    """memory[0] = start(y[0]), and then in each period k, the first included:

        u[k] = output(memory[k], sent[k], y[k], setpoint)
        memory[k+1] = update(memory[k], sent[k], y[k], setpoint)

    The C leaves these equations only for a measurement that is farther outside the domain than its sensor's error, a
    set point outside its range, or a result that is not finite. A proof that keeps the state in the domain, with a
    finite bound on the rounding, therefore shows that the status is always 0.

    Attributes:
        measurements: y, in the user's units and the order of the hardware's sensors.
        setpoints: in the user's units and the order of the hardware's set points.
        memory: scaled so that 0 is rest, and 1 is about as large as the domain.
        sent: `sent[j]` stands for u[k-1-j], or for the resting input before the first period. These are exact copies
            of the outputs that are still on their way to the plant, so a proof needs no second queue.
        definitions: named parts of `output` and `update`, each in terms of the symbols above and of earlier parts.
        start: the first memory, from the measurements alone.
        output: the inputs in the user's units, within their limits.
        update: the next memory.
        design: figures that describe how it was designed, for the report.
    """

    measurements: tuple[sp.Symbol, ...]
    setpoints: tuple[sp.Symbol, ...]
    memory: tuple[sp.Symbol, ...]
    sent: tuple[tuple[sp.Symbol, ...], ...]
    definitions: tuple[tuple[sp.Symbol, sp.Expr], ...]
    start: tuple[sp.Expr, ...]
    output: tuple[sp.Expr, ...]
    update: tuple[sp.Expr, ...]
    design: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def static(cls, states: tuple[sp.Symbol, ...], policy: tuple[sp.Expr, ...]) -> "Firmware":
        """A state feedback as it is, with every state measured and nothing remembered."""
        return cls(states, (), (), (), (), (), policy, ())

    @property
    def is_static(self) -> bool:
        """Whether the output depends on the latest measurements alone."""
        return not (self.memory or self.sent or self.setpoints)

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """What one period reads: the memory, the outputs sent (newest first), the measurements and the set points."""
        return (*self.memory, *(u for outputs in self.sent for u in outputs), *self.measurements, *self.setpoints)

    def inlined(self, expressions: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        """The expressions in terms of `arguments` alone, with the definitions written in."""
        known: dict[sp.Symbol, sp.Expr] = {}
        for symbol, definition in self.definitions:
            known[symbol] = substitute(definition, known)
        return tuple(substitute(expression, known) for expression in expressions)
