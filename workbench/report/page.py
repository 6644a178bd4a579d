"""The blocks of a report. All text in them is plain, and is escaped when it is shown."""

from __future__ import annotations

import decimal
import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from workbench.studies.study import Claim


@dataclass(frozen=True)
class Table:
    """A cell is text, a number or a sympy expression."""

    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Equations:
    """Rows of (left, right), each side an expression or a matrix. The left may also be a plain name."""

    rows: Sequence[tuple[Any, Any]]
    relation: str = "="


@dataclass(frozen=True)
class Figure:
    """A chart as an SVG document."""

    svg: str
    caption: str


Block = str | Table | Equations | Figure


@dataclass(frozen=True)
class Section:
    """A heading and its blocks, where a string is a paragraph. Neighbouring figures are laid out side by side."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """A whole report. It opens with the verdict, the claims, what they assume, and what to do next."""

    title: str
    kind: str
    sections: Sequence[Section]
    verdict: str | None = None
    summary: str = ""
    claims: Sequence[Claim] = ()
    assumptions: Sequence[str] = ()
    highlights: Sequence[str] = ()
    next_steps: Sequence[str] = ()

    @property
    def remedies(self) -> list[str]:
        """What to do next: about the claims that fail, and then in any case."""
        failing = [claim.remedy for claim in self.claims if claim.remedy and not claim.holds]
        return list(dict.fromkeys([*failing, *self.next_steps]))

    def html(self) -> str:
        """One self-contained document."""
        from workbench.report.markup import render

        return render(self)

    def framed(self) -> str:
        """The document inside a frame, so that its styles leave a notebook's alone."""
        return f'<iframe sandbox srcdoc="{html.escape(self.html())}" style="width:100%;height:42em;border:0"></iframe>'


def number(value: float, digits: int = 4) -> str:
    """A number for people. NaN is a dash."""
    if np.isnan(value):
        return "–"
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("inf", "∞")


def rounded(bound: float, up: bool, digits: int = 5) -> str:
    """A bound for people, rounded in the direction that keeps it true."""
    context = decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return number(float(context.create_decimal(repr(float(bound)))), max(digits, 5))


def percentage(share: float, digits: int = 3) -> str:
    """A share for people. NaN is a dash."""
    return number(100 * share, digits) + ("" if np.isnan(share) else "%")


def percent_at_most(share: float) -> str:
    """A share as a percentage of two significant digits, rounded up so that `at most` stays true."""
    return f"{rounded(max(100 * share, 0.001), up=True, digits=2)}%"
