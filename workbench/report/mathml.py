"""Typeset expressions as MathML, which browsers show with no script and no download.

Browsers never break a line inside MathML, so a long expression becomes a run of short formulas that can wrap. sympy's
own printer is not used: it runs factors together, drops the brackets of an unevaluated sum, and does not escape names.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from typing import Any

import sympy as sp
from markupsafe import Markup
from sympy.core.relational import Relational
from sympy.printing.conventions import split_super_sub
from sympy.printing.pretty.pretty_symbology import greek_unicode

from workbench.model.expressions import length
from workbench.report.page import number, percentage
from workbench.report.terms import Sizes, with_plain_symbols

_DIGITS = 5
_OFFSET_DIGITS = 8  # of a sum's constant, such as a resting value far from zero, whose last digits still matter
_PLAIN_DENOMINATORS = (2, 3, 4, 6, 7, 8)  # other fractions read better as decimals
_LONGEST_PIECE = 26  # characters: what fits a phone's screen beside the left side of an equation
_SHOWN_UNITS = 4  # of tanh, in one term
_MOST_PIECES = 300  # about forty lines, beyond which nobody reads a formula
_MOST_OPERATIONS = 20_000  # written out. sympy walks them all, and Kane's method gives billions
_TOO_LONG = "a formula too long to show, which result.json holds in full"

_CONSTANTS = {sp.pi: "π", sp.E: "e", sp.oo: "∞", sp.I: "i", sp.nan: "–", sp.true: "otherwise"}
_RELATIONS = {"<": "&lt;", "<=": "≤", ">": "&gt;", ">=": "≥", "==": "=", "!=": "≠"}
_DOT = '<mo lspace="0.12em" rspace="0.12em">·</mo>'
_GAP = '<mspace width="0.2em"></mspace>'
_MINUS = '<mo form="prefix" lspace="0" rspace="0">−</mo>'
_COMMA = '<mo lspace="0" rspace="0.3em">,</mo>'

Pieces = list[str]  # of MathML, between which a line may break


def typeset(expression: Any, sizes: Sizes | None = None) -> Markup:
    """Sums come largest term first, by `sizes`."""
    printer = _Printer(sizes or Sizes())
    if isinstance(expression, sp.MatrixBase):
        rows = [["".join(printer.pieces(with_plain_symbols(entry))) for entry in row] for row in expression.tolist()]
        pieces = [_table(rows, "matrix")]
    else:
        pieces = printer.pieces(with_plain_symbols(sp.sympify(expression)))
    return Markup("<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces))


class _Printer:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.pieces = cache(self._pieces)  # a model from Kane's method shares most of its parts

    def _pieces(self, node: sp.Basic) -> Pieces:
        if length(node) > _MOST_OPERATIONS:
            return _remark(_TOO_LONG)
        pieces = self._unjoined(node)
        if len(pieces) > _MOST_PIECES:
            return _remark(_TOO_LONG)
        return ["".join(pieces)] if _is_short(pieces) else pieces

    def _unjoined(self, node: sp.Basic) -> Pieces:
        if node in _CONSTANTS:
            return [f"<mi>{_CONSTANTS[node]}</mi>"]
        if node.is_Symbol:
            return [_symbol(node.name)]
        if node.is_Number or node.is_Mul or (node.is_Pow and node.exp.is_Number and node.exp < 0):
            is_negative, pieces = self._product(node)
            return _prefixed(_MINUS, pieces) if is_negative else pieces
        if node.is_Add:
            return self._sum(node)
        if node.is_Pow:
            return self._power(node.base, node.exp)
        if isinstance(node, Relational):
            return self._joined(node.args, _infix(_RELATIONS[node.rel_op]))
        if isinstance(node, sp.And | sp.Or):
            word = _infix(type(node).__name__.lower())
            clauses = [self.pieces(a) if isinstance(a, Relational) else _bracketed(self.pieces(a)) for a in node.args]
            return [*clauses[0], *(piece for clause in clauses[1:] for piece in _prefixed(word, clause))]
        if isinstance(node, sp.Piecewise):
            return self._cases(node)
        if isinstance(node, sp.Abs):
            return _bracketed(self.pieces(node.args[0]), "||")
        name = type(node).__name__.lower() if isinstance(node, sp.Min | sp.Max | sp.Not) else type(node).__name__
        arguments = [self.pieces(argument) for argument in node.args]
        listed = [piece for pieces in arguments[:-1] for piece in (*pieces[:-1], pieces[-1] + _COMMA)]
        return _prefixed(_upright(name), _bracketed(listed + arguments[-1])) if arguments else [_upright(str(node))]

    def _joined(self, nodes: Sequence[sp.Basic], operator: str) -> Pieces:
        return [*self.pieces(nodes[0]), *_prefixed(operator, self.pieces(nodes[1]))]

    def _sum(self, total: sp.Add) -> Pieces:
        if (
            sum(isinstance(term.as_coeff_Mul()[1], sp.tanh) and not term.is_number for term in total.args)
            > _SHOWN_UNITS
        ):
            return _remark("a network of tanh units, which result.json holds in full")
        terms = self._sizes.terms(total)
        pieces: Pieces = []
        for term in terms.shown:
            is_negative, body = self._product(term, _OFFSET_DIGITS if term.is_Number else _DIGITS)
            if pieces:
                pieces += _prefixed(_infix("−" if is_negative else "+"), body)
            else:
                pieces += _prefixed(_MINUS, body) if is_negative else body
        if terms.omitted:
            words = f"{terms.omitted} smaller terms, together about {percentage(terms.share, 2)} of the largest"
            pieces += _prefixed(_infix("+"), _remark(words))
        return pieces

    def _product(self, node: sp.Expr, digits: int = _DIGITS) -> tuple[bool, Pieces]:
        """Whether it has a minus sign, and the rest. Nothing is multiplied out."""
        factors = list(sp.Mul.make_args(node))
        coefficient = factors.pop(0) if factors[0].is_Number else sp.S.One
        factors.sort(key=lambda factor: (not factor.is_number, not factor.as_base_exp()[0].is_Symbol))
        is_below = [factor.is_Pow and factor.exp.is_Number and factor.exp < 0 for factor in factors]
        above = [self._factor(factor) for factor, below in zip(factors, is_below) if not below]
        below = [self._power(factor.base, -factor.exp) for factor, below in zip(factors, is_below) if below]
        size = abs(coefficient)
        if size.is_Rational and size.q in _PLAIN_DENOMINATORS and size.p < 10**_DIGITS:
            below.insert(0, [_number(size.q)])
            size = sp.Integer(size.p)
        if float(size) != 1 or not above:
            above.insert(0, [_number(size, digits)])
        numerator, denominator = _multiplied(above), _multiplied(below)
        if not below:
            pieces = numerator
        elif _is_short(numerator) and _is_short(denominator):
            pieces = [f"<mfrac>{_row(_unbracketed(numerator, above))}{_row(_unbracketed(denominator, below))}</mfrac>"]
        else:
            pieces = numerator + _prefixed(_infix("/"), _bracketed(denominator) if len(below) > 1 else denominator)
        return bool(coefficient.is_extended_negative), pieces

    def _factor(self, node: sp.Expr) -> Pieces:
        needs_brackets = node.is_Add or node.is_Mul or (node.is_Number and node < 0)
        return _bracketed(self.pieces(node)) if needs_brackets else self.pieces(node)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Pieces:
        if exponent == 1:
            return self._factor(base)
        pieces = self.pieces(base)
        if exponent == sp.S.Half:
            return (
                [f"<msqrt>{pieces[0]}</msqrt>"] if len(pieces) == 1 else _prefixed(_upright("sqrt"), _bracketed(pieces))
            )
        is_whole = base.is_Integer and 0 <= base < 10**_DIGITS
        if not (is_whole or base.is_Symbol or base.is_NumberSymbol or isinstance(base, sp.Abs)):
            pieces = _bracketed(pieces) if not base.is_Function or isinstance(base, sp.Piecewise) else pieces
        return [*pieces[:-1], f"<msup>{_row(pieces[-1:])}{_row(self.pieces(exponent))}</msup>"]

    def _cases(self, node: sp.Piecewise) -> Pieces:
        cases = []
        for value, condition in node.args:
            test = self.pieces(condition)
            cases.append((self.pieces(value), _prefixed(_GAP * 2 if condition == sp.true else _infix("if"), test)))
        if all(_is_short(value + test) for value, test in cases):
            return [_table([list(map("".join, case)) for case in cases], "cases")]
        listed = [piece for value, test in cases for piece in (*value, *test[:-1], test[-1] + _infix(";"))]
        listed[-1] = listed[-1].removesuffix(_infix(";"))
        return _bracketed(listed, "{}")


def _multiplied(factors: list[Pieces]) -> Pieces:
    """A dot stands between factors, except after a leading number where what follows cannot be taken for more of it."""
    pieces = list(factors[0]) if factors else []
    for k, factor in enumerate(factors[1:]):
        follows_number = k == 0 and re.fullmatch("<mn>[^<]*</mn>", pieces[0]) and not _text(factor[0])[0].isdigit()
        first, *rest = _prefixed(_GAP if follows_number else _DOT, factor)
        pieces[-1:] = [pieces[-1] + first, *rest] if _is_short([pieces[-1], first]) else [pieces[-1], first, *rest]
    return pieces


def _bracketed(pieces: Pieces, marks: str = "()") -> Pieces:
    if len(pieces) == 1:
        stretchy = str("<mfrac>" in pieces[0] or "<mtable" in pieces[0]).lower()
        opening, closing = (f'<mo stretchy="{stretchy}" lspace="0" rspace="0">{mark}</mo>' for mark in marks)
        return [f"<mrow>{opening}{pieces[0]}{closing}</mrow>"]
    opening, closing = (f'<mo stretchy="false" lspace="0" rspace="0">{mark}</mo>' for mark in marks)
    return [opening + pieces[0], *pieces[1:-1], pieces[-1] + closing]


def _unbracketed(pieces: Pieces, factors: list[Pieces]) -> Pieces:
    """A fraction's bar already groups a lone factor."""
    whole = (
        re.fullmatch(r"<mrow><mo [^>]*>\(</mo>(.*)<mo [^>]*>\)</mo></mrow>", pieces[0]) if len(factors) == 1 else None
    )
    return [whole[1]] if whole and len(pieces) == 1 else pieces


def _number(value: Any, digits: int = _DIGITS) -> str:
    """A short decimal is shown in full, as it was declared."""
    exact = number(float(value), _OFFSET_DIGITS)
    shown = exact if exact == number(float(value), 15) else number(float(value), digits)
    mantissa, _, exponent = shown.partition("e")
    if not exponent:
        return f"<mn>{shown}</mn>"
    times = '<mo lspace="0.05em" rspace="0.05em">×</mo>'
    return f"<mn>{mantissa}</mn>{times}<msup><mn>10</mn><mn>{exponent.replace('-', '−')}</mn></msup>"


def _symbol(name: str) -> str:
    stem, above, below = split_super_sub(name) if re.match(r"[^\W_]", name) else (name, [], [])

    def letters(words: Iterable[str]) -> str:
        return _row([_COMMA.join(f"<mi>{escape(greek_unicode.get(word, word))}</mi>" for word in words)])

    if not (stem and all(above + below)):
        return f"<mi>{escape(name)}</mi>"
    shown = f"<msub>{letters([stem])}{letters(below)}</msub>" if below else letters([stem])
    if above == ["′"]:  # a prime is raised already
        return f"{shown}<mi>′</mi>"
    return f"<msup>{shown}{letters(above)}</msup>" if above else shown


def _table(rows: Sequence[Sequence[str]], kind: str) -> str:
    """The style sheet draws its brackets, as only some fonts can stretch one."""
    lines = ("".join(f"<mtd>{cell}</mtd>" for cell in row) for row in rows)
    return f"<mtable class={kind!r}>{''.join(f'<mtr>{line}</mtr>' for line in lines)}</mtable>"


def _remark(words: str) -> Pieces:
    return [f'<mtext class="more">{word}&nbsp;</mtext>' for word in words.split()]


def _upright(name: str) -> str:
    return f'<mi mathvariant="normal">{escape(name)}</mi>'


def _infix(operator: str) -> str:
    return f'<mo form="infix" lspace="0.25em" rspace="0.25em">{operator}</mo>'


def _prefixed(prefix: str, pieces: Pieces) -> Pieces:
    return [prefix + pieces[0], *pieces[1:]]


def _row(pieces: Pieces) -> str:
    return f"<mrow>{''.join(pieces)}</mrow>"


def _text(markup: str) -> str:
    return re.sub("<[^>]*>", "", markup)


def _is_short(pieces: Pieces) -> bool:
    return len(pieces) <= _LONGEST_PIECE and sum(len(_text(piece)) for piece in pieces) <= _LONGEST_PIECE
