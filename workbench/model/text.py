"""Expressions as text: exact for sympy to read back, or rounded for people."""

import keyword
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Context, Inexact
from typing import SupportsFloat

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from workbench.model.expressions import LONG, length, parts, substitute

_PLAIN_INTEGER = 10**6  # a larger one is plainer with an exponent
_WRITTEN_OUT = 10 * LONG  # operations, which take seconds to print
_WORTH_NAMING = 8  # operations in a shared part


class _Printer(StrPrinter):
    def __init__(self, digits: int | None, names: set[str]) -> None:
        super().__init__()
        self.digits = digits
        self.names = names

    def _decimal(self, number: sp.Expr) -> str | None:
        """A rational in decimals, unless it has no end or is plainer as it stands."""
        if not number.is_Rational or (abs(number.p) < _PLAIN_INTEGER and number.q == 1):
            return None
        if self.digits:
            return f"{float(number):.{self.digits}g}"
        try:
            return f"{Context(prec=80, traps=[Inexact]).divide(number.p, number.q):g}"
        except Inexact:
            return None

    def _print_Rational(self, number: sp.Rational) -> str:
        return self._decimal(number) or str(super()._print_Rational(number))

    def _print_Mul(self, product: sp.Mul) -> str:
        coefficient, rest = product.as_coeff_Mul()
        digits = self._decimal(coefficient)
        if digits is None:
            return str(super()._print_Mul(product))
        factors = self.parenthesize(rest, PRECEDENCE["Mul"], strict=True)
        return digits + (factors[1:] if factors.startswith("1/") else "*" + factors)

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        name = str(symbol.name)
        # Python would read µ, the micro sign, as the Greek letter.
        is_plain = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
        is_taken = keyword.iskeyword(name) or name == "pi"
        return name if self.digits or (is_plain and not is_taken) else f"Symbol({name!r})"

    def _print_Exp1(self, _: sp.Expr) -> str:
        return "exp(1)"

    def _print_Pi(self, _: sp.Expr) -> str:
        return "acos(-1)" if "pi" in self.names else "pi"


def text(expression: sp.Expr, digits: int | None = None) -> str:
    """The expression exactly, or rounded to `digits` significant figures."""
    if digits and length(expression) > _WRITTEN_OUT:
        return f"(an expression of {len(parts(expression))} parts)"
    names = {part.name for part in parts(expression) if part.is_Symbol}
    return str(_Printer(digits, names).doprint(expression))


def shared_text(expression: sp.Expr) -> str:
    """The expression exactly. A very long one first names the parts that it repeats, as in `_0 = x + y; _0*sin(_0)`."""
    if length(expression) <= _WRITTEN_OUT:
        return text(expression)
    distinct = parts(expression)
    uses = Counter(argument for part in distinct for argument in part.args)
    prefix = "_" * (1 + max(len(part.name) - len(part.name.lstrip("_")) for part in distinct if part.is_Symbol))
    names: dict[sp.Basic, sp.Symbol] = {}
    lines = []
    for part in distinct:
        if uses[part] > 1 and isinstance(part, sp.Expr) and length(short := substitute(part, names)) >= _WORTH_NAMING:
            names[part] = sp.Symbol(f"{prefix}{len(names)}")
            lines.append(f"{names[part]} = {text(short)}")
    return "; ".join([*lines, text(substitute(expression, names))])


def assignment(symbols: Iterable[sp.Symbol], values: Iterable[SupportsFloat], digits: int = 8) -> str:
    """Such as `x = 1, y = 0.25`."""
    return ", ".join(f"{symbol} = {float(value) + 0.0:.{digits}g}" for symbol, value in zip(symbols, values))
