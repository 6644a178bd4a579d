"""The blocks of a report. All text in them is plain, and is escaped when it is shown."""

from __future__ import annotations

import decimal
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from workbench.claims import Claim
    from workbench.model import Plant
    from workbench.report.wording import WordedClaim

_ROUNDING = 1e-12
_POSITIONAL_DIGITS = 6  # so 270 is never 2.7e2, however few digits are asked for


@dataclass(frozen=True)
class Table:
    """A cell is text, a number or a sympy expression."""

    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    caption: str = ""

    @classmethod
    def of_matrix(cls, name: str, matrix: Any, rows: Sequence[Any], columns: Sequence[Any], caption: str = "") -> Table:
        """A matrix of numbers, with its name in the corner and a label on each row and column."""
        entries = np.array(matrix, float)
        # What is left of a zero after rounding would fill the table with exponents.
        entries[abs(entries) < _ROUNDING * np.sqrt(np.outer(abs(entries).max(1), abs(entries).max(0)))] = 0
        return cls([name, *columns], [[label, *row] for label, row in zip(rows, entries.tolist())], caption)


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
    """A whole report. It opens with the verdict, the claims, what they assume, and what to do next.

    Attributes:
        opening: blocks for the first screen, below the highlights.
        plant: gives each symbol its range, by which the terms of a sum are ordered.
        files: the names of the files beside the page, to link. `Report.write` fills them in.
    """

    title: str
    kind: str
    sections: Sequence[Section]
    verdict: str | None = None
    summary: str = ""
    claims: Sequence[WordedClaim] = ()
    assumptions: Sequence[str] = ()
    highlights: Sequence[str] = ()
    next_steps: Sequence[str] = ()
    opening: Sequence[Block] = ()
    plant: Plant | None = None
    files: Sequence[str] = ()

    @property
    def badge(self) -> str | None:
        """The verdict as the page shows it."""
        return shown_verdict(self.verdict, self.claims) if self.verdict else None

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


def shown_verdict(verdict: str, claims: Sequence[Claim]) -> str:
    """Readers take "verified" for proved, so a verdict that no proof supports is shown as "tested"."""
    return "tested" if verdict == "verified" and not any(claim.status == "proved" for claim in claims) else verdict


def number(value: float, digits: int = 4) -> str:
    """A number for people. NaN is a dash."""
    if np.isnan(value):
        return "–"
    shown = f"{float(f'{value:.{digits}g}') + 0.0:.{max(digits, _POSITIONAL_DIGITS)}g}"
    return re.sub(r"e\+?(-?)0?", r"e\1", shown).replace("inf", "∞")


def unused_name(letter: str, plant: Plant) -> str:
    """A name for a function or matrix of ours: this letter or, if the model has it, the letter with a ring."""
    return unused_name(f"{letter}°", plant) if letter in plant.names.symbols else letter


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
