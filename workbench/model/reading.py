"""Read back the text of an expression. It is parsed and never run, so the text may come from anywhere."""

import ast
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from workbench.errors import InputError
from workbench.model.expressions import FUNCTIONS
from workbench.model.limits import MAX_EXPONENT
from workbench.model.names import name_of


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if exponent.is_Number and abs(exponent) > MAX_EXPONENT:
        raise ValueError(f"the exponent {exponent} is above {MAX_EXPONENT}")
    return base**exponent


_CALLS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (*FUNCTIONS, sp.sqrt, sp.Heaviside, sp.ITE)},
    "Eq": sp.Eq,
    "Ne": sp.Ne,
    "Min": lambda *arguments: sp.Min(*arguments, evaluate=False),  # sympy's comparisons of long arguments take minutes
    "Max": lambda *arguments: sp.Max(*arguments, evaluate=False),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.BitAnd: sp.And,
    ast.BitOr: sp.Or,
    ast.Invert: sp.Not,
    ast.Lt: sp.Lt,
    ast.LtE: sp.Le,
    ast.Gt: sp.Gt,
    ast.GtE: sp.Ge,
}


def read_expression(text: str, symbols: Iterable[Any] = ()) -> sp.Expr:
    """The exact expression that a text of result.json stands for: 0.1 is 1/10, and E, I or gamma are symbols.

    Args:
        symbols: those to use for their names, such as `plant.states`. Any other name gives a plain sympy Symbol.
    """
    try:
        return _Reader(text.strip(), symbols).read()
    except (SyntaxError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"The text is not an expression as result.json holds them: {error}.") from None


class _Reader:
    def __init__(self, text: str, symbols: Iterable[Any]) -> None:
        self._source = text.encode()  # which is what the parser's offsets count
        self._symbols = {name_of(symbol): symbol for symbol in symbols}
        self._named: dict[str, sp.Expr] = {"pi": sp.pi}

    def read(self) -> sp.Expr:
        *definitions, last = ast.parse(self._source.replace(b"\n", b" ")).body
        for definition in definitions:
            match definition:
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    self._named[name] = self._value(value)
                case _:
                    raise ValueError("a part before a semicolon is not a definition")
        if not isinstance(last, ast.Expr):
            raise ValueError("it does not end in an expression")
        return self._value(last.value)

    def _symbol(self, name: str) -> sp.Expr:
        return self._symbols.get(name, sp.Symbol(name))

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(bool(truth)):
                return sp.true if truth else sp.false
            case ast.Constant(int() | float()):
                digits, _, exponent = self._source[node.col_offset : node.end_col_offset].decode().partition("e")
                return sp.Rational(digits) * _power(sp.Integer(10), sp.Integer(exponent or 0))
            case ast.Name(name):
                return self._named[name] if name in self._named else self._symbol(name)
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))], []):
                return self._symbol(name)
            case ast.Call(ast.Name(name), arguments, []) if name in _CALLS:
                return _CALLS[name](*map(self._value, arguments))
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return sp.Add(*self._terms(node))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return _OPERATORS[type(operation)](self._value(left), self._value(right))
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](self._value(operand))
        raise ValueError(f"it holds {ast.unparse(node)[:60]}")

    def _terms(self, node: ast.expr) -> list[sp.Expr]:
        """The terms of a sum, in a loop, since a thousand of them nest deeper than Python recurses."""
        terms = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            term = self._value(node.right)
            terms.append(term if isinstance(node.op, ast.Add) else -term)
            node = node.left
        return [*terms, self._value(node)]
