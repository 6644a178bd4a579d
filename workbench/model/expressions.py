"""The expressions that a model may use, in one exact form.

A float stands for its shortest decimal, so 0.1 becomes 1/10 and no later step rounds unless it says so.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from workbench.errors import InputError
from workbench.model.limits import MAX_EXPONENT, MAX_OPERATIONS, check_size

t = sp.Symbol("t", real=True)
# An expression with more operations than this, written out, is neither simplified nor printed in one piece.
LONG = 5000
FEW_TERMS = 300  # as many as sympy multiplies out in a fraction of a second
_PLAIN_ROOT = 100  # sympy's own way to take a root of a number is quick up to this degree
_TRIAL_DIVISORS = 2**15  # as far as sympy looks for the prime factors under a root

FUNCTIONS = (
    *(sp.sin, sp.cos, sp.tan, sp.asin, sp.acos, sp.atan, sp.atan2, sp.sinc),
    *(sp.sinh, sp.cosh, sp.tanh, sp.asinh, sp.acosh, sp.atanh, sp.exp, sp.log, sp.erf),
    *(sp.Abs, sp.sign, sp.Min, sp.Max, sp.Piecewise),
)
_STRUCTURE = (
    *(sp.Symbol, sp.Rational, sp.NumberSymbol, sp.Add, sp.Mul, sp.Pow),
    *(sp.Tuple, Relational, sp.And, sp.Or, sp.Not, sp.logic.boolalg.BooleanAtom),
)
_REWRITES: dict[type, Callable[..., sp.Basic]] = {
    sp.sec: lambda a: 1 / sp.cos(a),
    sp.csc: lambda a: 1 / sp.sin(a),
    sp.cot: lambda a: sp.cos(a) / sp.sin(a),
    sp.sech: lambda a: 1 / sp.cosh(a),
    sp.csch: lambda a: 1 / sp.sinh(a),
    sp.coth: lambda a: 1 / sp.tanh(a),
    sp.acot: lambda a: sp.atan(1 / a),
    sp.asec: lambda a: sp.acos(1 / a),
    sp.acsc: lambda a: sp.asin(1 / a),
    sp.acoth: lambda a: sp.atanh(1 / a),
    sp.asech: lambda a: sp.acosh(1 / a),
    sp.acsch: lambda a: sp.asinh(1 / a),
    sp.erfc: lambda a: 1 - sp.erf(a),
    sp.Heaviside: lambda a, at_zero: sp.Piecewise((0, a < 0), (1, a > 0), (at_zero, True)),
    sp.ITE: lambda test, yes, no: (test & yes) | (~test & no),
}
_NOT_FINITE = {sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I}


def decimal(number: float | str) -> sp.Rational:
    """The shortest decimal that rounds to this float, exactly."""
    return sp.Rational(repr(float(number)))


def substitute(expression: sp.Basic, mapping: Mapping[Any, Any]) -> sp.Basic:
    """Like `xreplace`, but visits shared parts once and spares sympy its slowest attempts at simplifying."""
    return substitute_all([expression], mapping)[0]


def substitute_all(expressions: Iterable[sp.Basic], mapping: Mapping[Any, Any]) -> list[sp.Basic]:
    """`substitute` in several expressions, so that the parts that they share stay shared."""
    done = dict(mapping)
    lengths: dict[sp.Basic, int] = {}

    def rebuilt(node: sp.Basic, arguments: tuple[sp.Basic, ...]) -> sp.Basic:
        if isinstance(node, sp.Min | sp.Max) and not all(argument.is_number for argument in arguments):
            return node.func(*arguments, evaluate=False)
        if node.is_Pow and not node.exp.is_Number:
            _check_exponent(arguments[1], "The model")
        if node.is_Pow and arguments[1].is_Rational and arguments[1].q > _PLAIN_ROOT:
            return _high_root(*arguments)
        if node.is_Function and _length(arguments[0], lengths) > LONG and not arguments[0].is_number:
            return node.func(*arguments, evaluate=False)
        return node.func(*arguments)

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            arguments = tuple(visit(argument) for argument in node.args)
            done[node] = node if arguments == node.args else rebuilt(node, arguments)
        return done[node]

    return [visit(expression) for expression in expressions]


def _high_root(base: sp.Expr, exponent: sp.Rational) -> sp.Expr:
    """base**exponent, with the base's coefficient raised prime by prime.

    sympy writes 12**(p/q) as the q-th root of 4**p 3**p, and for an exponent such as 1/1.4 that has 10**15 digits.
    """
    coefficient, rest = base.as_coeff_Mul(rational=True)
    if not coefficient:
        return base**exponent
    primes = sp.factorrat(abs(coefficient), limit=_TRIAL_DIVISORS)
    return sp.Mul((sp.sign(coefficient) * rest) ** exponent, *(sp.Pow(p, k * exponent) for p, k in primes.items()))


def parts(*expressions: sp.Basic) -> list[sp.Basic]:
    """Every distinct sub-expression, each after its own parts."""
    seen: dict[sp.Basic, None] = {}

    def visit(node: sp.Basic) -> None:
        if node not in seen:
            for argument in node.args:
                visit(argument)
            seen[node] = None

    for expression in expressions:
        visit(expression)
    return list(seen)


def dependents(expressions: Iterable[sp.Basic], symbols: Iterable[sp.Basic]) -> set[sp.Basic]:
    """These symbols, and the parts of the expressions that hold any of them."""
    found = set(symbols)
    for part in parts(*expressions):
        if not found.isdisjoint(part.args):
            found.add(part)
    return found


def length(expression: sp.Basic) -> int:
    """How many operations it has with its shared parts written out, which is what most of sympy's methods walk."""
    return _length(expression, {})


def _length(node: sp.Basic, known: dict[sp.Basic, int]) -> int:
    if node not in known:
        known[node] = bool(node.args) + sum(_length(argument, known) for argument in node.args)
    return known[node]


def is_polynomial(expression: sp.Expr, symbols: Sequence[sp.Symbol], most: float = math.inf) -> bool:
    """Whether it is a polynomial in these symbols, of total degree `most` or less."""
    written = _degree(expression, symbols)
    if most < written < math.inf and expanded_terms(expression) <= FEW_TERMS:  # the higher powers may cancel
        written = _degree(sp.expand(expression), symbols)
    return written < math.inf and written <= most


def _degree(expression: sp.Expr, symbols: Iterable[sp.Symbol]) -> float:
    """The total degree in these symbols as written, and infinity unless it is a polynomial in them."""
    degrees: dict[sp.Basic, float] = dict.fromkeys(symbols, 1)
    for part in parts(expression):
        inner = [degrees[argument] for argument in part.args]
        if not any(inner):
            degrees.setdefault(part, 0)
        elif part.is_Add or part.is_Mul:
            degrees[part] = max(inner) if part.is_Add else sum(inner)
        else:
            is_power = part.is_Pow and part.exp.is_Integer and part.exp > 0
            degrees[part] = inner[0] * int(part.exp) if is_power else math.inf
    return degrees[expression]


def expanded_terms(expression: sp.Expr) -> int:
    """A bound on the terms in any one sum that `sympy.expand` would make of it, up to the limit on operations."""
    terms: dict[sp.Basic, int] = {}
    for part in parts(expression):
        inner = [terms[argument] for argument in part.args]
        if part.is_Pow and part.exp.is_Integer:
            count = math.comb(inner[0] + abs(part.exp.p) - 1, abs(part.exp.p))
        else:
            count = sum(inner) if part.is_Add else math.prod(inner) if part.is_Mul else 1
        terms[part] = min(count, MAX_OPERATIONS)
    return max(terms.values())


def gradient(function: sp.Expr, states: Sequence[sp.Symbol]) -> sp.Matrix:
    """The column of slopes, away from any jump."""
    return sp.Matrix([function.diff(x).replace(sp.DiracDelta, lambda *_: sp.S.Zero) for x in states])


def exact(value: Any, what: str) -> sp.Expr:
    """Read a number or a scalar expression, with every float made a rational."""
    expression = checked(value, what)
    return substitute(expression, decimals(expression))


def decimals(*expressions: sp.Basic) -> dict[sp.Basic, sp.Rational]:
    """Each float in the expressions -> the decimal that it stands for."""
    return {part: decimal(part) for part in parts(*expressions) if part.is_Float}


def checked(value: Any, what: str) -> sp.Expr:
    """A number or a scalar expression as sympy holds it, refused if it is past the limits."""
    try:
        expression = sp.sympify(value, strict=True)
    except sp.SympifyError:
        expression = None
    if isinstance(expression, sp.MatrixBase) and expression.shape == (1, 1):
        expression = expression[0]
    if not isinstance(expression, sp.Expr) or expression.is_Matrix:
        raise InputError(
            f"{what} must be a number or one sympy expression, and it is {value!r}. "
            "Write it with sympy symbols, without quotes."
        )
    _check_limits(expression, what)
    return expression


def _check_limits(expression: sp.Expr, what: str) -> None:
    distinct = parts(expression)
    for part in distinct:
        if part.is_Pow:
            _check_exponent(part.exp, what)
        elif (part.is_Rational or part.is_Float) and abs(part) > sys.float_info.max:
            raise InputError(f"{what} holds a number above 1e308, which no float can. Check its powers and units.")
    remedy = f"{what} is too long: simplify it, or drop its smallest terms."
    check_size(sum(bool(part.args) for part in distinct), MAX_OPERATIONS, "operations in one expression", remedy)


def _check_exponent(exponent: sp.Basic, what: str) -> None:
    """Powers of numbers are worked out exactly, at a cost that grows with the exponent."""
    if exponent.is_Number and exponent.is_finite and abs(exponent) > MAX_EXPONENT:
        raise InputError(
            f"{what} has the exponent {float(exponent):g}, and the limit is {MAX_EXPONENT}. "
            "If that is meant, write a**b as exp(b*log(a))."
        )


def exact_number(value: Any, what: str) -> sp.Expr:
    """Read a finite real constant, such as 0.3 or pi/2."""
    number = exact(value, what)
    if not (number.is_number and number.is_real):
        raise InputError(f"{what} must be a finite real number, and it is {value}.")
    return number


def exact_matrix(entries: Any, what: str, rows: int, columns: int) -> sp.Matrix:
    """Read a matrix of this shape. One with a single row or column may come as a flat list, or as one entry."""
    table = np.array(entries, object)
    flat = table.ndim < 2 and table.size == rows * columns and 1 in (rows, columns)
    if table.shape != (rows, columns) and not flat:
        raise InputError(f"{what} must have {rows} rows and {columns} columns, and has shape {table.shape}.")
    return sp.Matrix(rows, columns, [exact(entry, f"Each entry of {what}") for entry in table.flat])


def undefined(expression: sp.Basic) -> bool:
    """Whether any constant in an expression is infinite, complex or not a number."""
    return any(p is sp.nan or (p.is_number and p.is_real is False) for p in parts(expression))


def compilable(expression: sp.Expr, what: str) -> sp.Expr:
    """Rewrite an expression in terms of `FUNCTIONS`, or refuse it."""
    while rewrites := {p: _REWRITES[type(p)](*p.args) for p in parts(expression) if type(p) in _REWRITES}:
        expression = substitute(expression, rewrites)
    for part in parts(expression):
        if part in _NOT_FINITE:
            raise InputError(
                f"{what} is not finite and real: it contains {part}. Look for a division by zero, or for a name such "
                "as I that is sympy's constant and not your symbol."
            )
        if not isinstance(part, FUNCTIONS + _STRUCTURE):
            raise InputError(
                f"{what} uses {part}, and {type(part).__name__} cannot be compiled. "
                f"Write it with arithmetic, powers, roots and {', '.join(f.__name__ for f in FUNCTIONS)}."
            )
    return expression


def unclip(expression: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """What `clip` was given: the expression without these limits around it."""
    for function, limit in ((sp.Max, low), (sp.Min, high)):
        if isinstance(expression, function) and limit in expression.args and len(expression.args) == 2:
            expression = next(argument for argument in expression.args if argument != limit)
    return expression


def clip(expression: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """Max(low, Min(high, expression)), leaving out infinite limits and limits that are already applied."""
    expression = unclip(expression, low, high)
    for function, limit in ((sp.Min, high), (sp.Max, low)):
        if limit.is_finite:
            expression = function(limit, expression, evaluate=expression.is_number)
    return expression
