"""Numbers, comments and lists of operations as C. No name of the user's reaches the code outside a comment."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from workbench.codegen.operations import Operation, Operations
from workbench.codegen.rounding import TYPES, stored

_LONGEST_INLINED = 70  # characters: a longer part gets a line of its own
_INFIX = {"add": "+", "sub": "-", "mul": "*", "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&&", "or": "||"}
_TESTS = {"lt", "le", "eq", "ne", "and", "or", "not"}

# Each passes on a NaN. fmin and fmax would return the other operand, and so send an actuator to its limit.
_HELPERS = {
    "min": "{real} {name}({real} a, {real} b) {{ return a <= b ? a : b <= a ? b : a + b; }}",
    "max": "{real} {name}({real} a, {real} b) {{ return b <= a ? a : a <= b ? b : a + b; }}",
    "sign": "{real} {name}({real} a) {{ return a > 0 ? 1 : a < 0 ? -1 : a; }}",
    "square": "{real} {name}({real} a) {{ return a * a; }}",
    "sinc": "{real} {name}({real} a) {{ return a == 0 ? 1 : sin{f}(a) / a; }}",
    "finite": "int {name}({real} a) {{ return fabs{f}(a) <= {largest}; }}",
}


def comment(text: str) -> str:
    """Only characters that can neither end a comment nor join lines. Others are written as their code points."""
    safe = re.sub(r"[^\w .,:;=+()\[\]{}%^'-]", lambda mark: f"<U+{ord(mark[0]):04X}>", text, flags=re.ASCII)
    return f"/* {safe} */"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def function(signature: str, body: Iterable[str]) -> str:
    return "\n".join([f"{signature} {{", *indented(body), "}", ""])


class Dialect:
    """The C of one file: its prefix, its floating-point type, and the helper functions that it has used so far."""

    def __init__(self, prefix: str, precision: str) -> None:
        self.prefix = prefix
        self.macro = prefix.upper()
        self.real = f"{prefix}_real"
        self.precision = precision
        self._suffix = "f" if precision == "float" else ""
        self._used: set[str] = set()

    def number(self, value: float) -> str:
        """The shortest literal that gives this value, rounded to the type."""
        if math.isnan(value):
            return "NAN"
        if math.isinf(value):
            return "INFINITY" if value > 0 else "-INFINITY"
        return f"{TYPES[self.precision](value)!s}{self._suffix}"

    def array(self, values: Iterable[float]) -> str:
        return "{" + ", ".join(map(self.number, values)) + "}"

    def call(self, name: str, *operands: str) -> str:
        """Of one of our helpers, or of the maths library."""
        if name in _HELPERS:
            self._used.add(name)
            return f"{self.prefix}_{name}({', '.join(operands)})"
        return f"{name}{self._suffix}({', '.join(operands)})"

    def helpers(self) -> list[str]:
        """The definitions of those that were called."""
        words = {"real": self.real, "f": self._suffix, "largest": "FLT_MAX" if self._suffix else "DBL_MAX"}
        return [f"static {_HELPERS[name].format(name=f'{self.prefix}_{name}', **words)}" for name in sorted(self._used)]

    def statements(self, operations: Operations, arguments: Sequence[str], targets: Sequence[str]) -> list[str]:
        """Assign the results to `targets`. Every operation is bracketed, so C performs them just as they are listed."""
        uses = Counter([*operations.results, *(place for step in operations.steps for place in step.operands)])
        texts: list[str] = []
        lines: list[str] = []
        for place, step in enumerate(operations.steps):
            if step.name == "argument":
                texts.append(arguments[step.value])
                continue
            text = self._expression(step, [texts[operand] for operand in step.operands])
            symbol = operations.symbols.get(place)
            if step.operands and (symbol is not None or uses[place] > 1 or len(text) > _LONGEST_INLINED):
                role, _, subject = ("part", "", "") if symbol is None else symbol.name.lstrip("=").partition(" ")
                kind = "int" if step.name in _TESTS else self.real
                lines.append(f"const {kind} {role}_{len(lines)} = {text};" + f" {comment(subject)}" * bool(subject))
                text = f"{role}_{len(lines) - 1}"
            texts.append(text)
        return [*lines, *(f"{target} = {texts[place]};" for target, place in zip(targets, operations.results))]

    def _expression(self, step: Operation, operands: list[str]) -> str:
        match step.name, operands:
            case "constant", []:
                text = self.number(stored(step.value, self.precision))
                return f"({text})" if text.startswith("-") else text
            case name, [left, right] if name in _INFIX:
                return f"({left} {_INFIX[name]} {right})"
            case "neg", [operand]:
                return f"(-{operand})"
            case "not", [operand]:
                return f"(!{operand})"
            case "reciprocal", [operand]:
                return f"(1 / {operand})"
            case "select", [test, yes, no]:
                return f"({test} ? {yes} : {no})"
        return self.call(step.name, *operands)
