"""Typeset expressions as MathML, which browsers show with no script and no download."""

import html
from typing import Any

import sympy as sp
from markupsafe import Markup
from sympy.printing.mathml import MathMLPresentationPrinter

from workbench.model.expressions import parts, substitute

_SHOWN_TERMS = 14
_DIGITS = 5
_SHOWN_UNITS = 4  # of tanh, in one term


class _Printer(MathMLPresentationPrinter):
    def _print_Piecewise(self, expression: sp.Piecewise) -> Any:
        cases = sp.ImmutableMatrix([[0, 0]] * len(expression.args))
        table = self._print(cases).getElementsByTagName("mtable")[0]
        for row, (branch, condition) in zip(table.childNodes, expression.args):
            shown = sp.Symbol("otherwise") if condition == sp.true else condition
            for cell, content in zip(row.childNodes, (branch, shown)):
                cell.replaceChild(self._print(content), cell.firstChild)
        whole, brace = self.dom.createElement("mrow"), self.dom.createElement("mo")
        brace.appendChild(self.dom.createTextNode("{"))
        whole.appendChild(brace)
        whole.appendChild(table)
        return whole


def _readable(expression: sp.Basic) -> sp.Basic:
    """With decimals rounded, and with names escaped, which sympy's printer does not do."""
    exponents = {part.exp for part in parts(expression) if part.is_Pow}
    rounded: dict[sp.Basic, sp.Basic] = {}
    for part in parts(expression):
        if part.is_Symbol:
            rounded[part] = sp.Symbol(html.escape(part.name, quote=False))
        elif part.is_Float or (
            part.is_Rational and part not in exponents and (part.q > 8 or part.q == 5 or abs(part.p) > 1e6)
        ):
            rounded[part] = sp.Float(f"{float(part):.{_DIGITS}g}", _DIGITS + 1)
    return substitute(expression, rounded)


def _math(expression: sp.Basic, before: str = "") -> Markup:
    sign = f'<mo form="infix" lspace="0.22em" rspace="0.22em">{before}</mo>' if before else ""
    body = _Printer().doprint(expression).replace(">-", ">−")
    return Markup(f'<math displaystyle="true">{sign}{body}</math>')


def typeset(expression: Any) -> Markup:
    """A sum comes term by term so that it can wrap, and a very long one is cut after its lowest-order terms."""
    if isinstance(expression, sp.MatrixBase):
        return _math(_readable(sp.ImmutableMatrix(expression)))
    expression = sp.sympify(expression)
    if isinstance(expression, sp.Min | sp.Max) and len(expression.args) == 2:
        limit, inner = sorted(expression.args, key=lambda argument: not argument.is_number)
        return Markup("{}({}, {})").format(type(expression).__name__.lower(), typeset(limit), typeset(inner))
    terms = sp.Add.make_args(expression)
    if any(len(term.atoms(sp.tanh)) > _SHOWN_UNITS for term in terms):
        return Markup('<span class="more">a network of tanh units, which result.json holds in full</span>')
    constants = [term for term in terms if term.is_number]
    if len(constants) > 2:  # such as a network's resting units
        expression += sp.N(sp.Add(*constants)) - sp.Add(*constants)
    terms = [_readable(term) for term in sorted(sp.Add.make_args(expression), key=_order)[: _SHOWN_TERMS + 2]]
    count = len(sp.Add.make_args(expression))
    shown = _SHOWN_TERMS if count > len(terms) else count
    pieces = [_math(terms[0])]
    for term in terms[1:shown]:
        negative = term.as_coeff_Mul()[0] < 0
        pieces.append(_math(-term if negative else term, "−" if negative else "+"))
    if count > shown:
        pieces.append(Markup('<span class="more"> + {} more terms</span>').format(count - shown))
    return Markup("<wbr>").join(pieces)


def _order(term: sp.Expr) -> Any:
    powers = (float(power) for base, power in term.as_powers_dict().items() if base.free_symbols and power.is_number)
    return sum(powers), term.as_coeff_Mul()[1].sort_key()
