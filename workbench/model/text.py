"""Expressions as text: exact for sympy to read back, or rounded for people."""

import keyword
from collections.abc import Iterable
from decimal import Context, Inexact
from typing import SupportsFloat

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from workbench.model.expressions import parts


class _Printer(StrPrinter):
    def __init__(self, digits: int | None, names: set[str]) -> None:
        super().__init__()
        self.digits, self.names = digits, names

    def _decimal(self, number: sp.Expr) -> str | None:
        """A rational in decimals, unless it has no end or is plainer as it stands."""
        if not number.is_Rational or (abs(number.p) < 10**6 and number.q == 1):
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
        plain = self.digits or (symbol.name.isidentifier() and not keyword.iskeyword(symbol.name))
        return str(symbol.name) if plain else f"Symbol({symbol.name!r})"

    def _print_Exp1(self, _: sp.Expr) -> str:
        return "exp(1)"

    def _print_Pi(self, _: sp.Expr) -> str:
        return "acos(-1)" if "pi" in self.names else "pi"


def text(expression: sp.Expr, digits: int | None = None) -> str:
    """The expression exactly, or rounded to `digits` significant figures."""
    names = {part.name for part in parts(expression) if part.is_Symbol}
    return str(_Printer(digits, names).doprint(expression))


def assignment(symbols: Iterable[sp.Symbol], values: Iterable[SupportsFloat], digits: int = 8) -> str:
    """Such as `x = 1, y = 0.25`."""
    return ", ".join(f"{symbol} = {float(value) + 0.0:.{digits}g}" for symbol, value in zip(symbols, values))
