"""A page as plain text, without its figures."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import sympy as sp

from workbench.model.text import text
from workbench.report.page import Block, Equations, Page, Table, number
from workbench.report.terms import with_plain_symbols

_WIDTH = 110
_WHOLE_WORDS: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}


def as_text(page: Page) -> str:
    """Each section under its title."""
    sections = (
        "\n".join([section.title, *(f"  {line}".rstrip() for block in section.blocks for line in block_lines(block))])
        for section in page.sections
    )
    return "\n\n".join(sections)


def block_lines(block: Block) -> Iterator[str]:
    """The lines of one block."""
    if isinstance(block, str):
        yield from textwrap.wrap(block, _WIDTH, **_WHOLE_WORDS)
    elif isinstance(block, Table):
        yield from filter(None, [block.caption])
        yield from _aligned([block.header, *block.rows] if block.header else block.rows)
    elif isinstance(block, Equations):
        for left, right in block.rows:
            yield from _equation(_cell(left), block.relation, right)


def _equation(left: str, relation: str, right: Any) -> Iterator[str]:
    """A matrix of long formulas is given an entry at a time, counted from 1."""
    head = f"{left} {relation} "
    if not isinstance(right, sp.MatrixBase):
        yield from textwrap.wrap(head + _cell(right), _WIDTH, subsequent_indent="    ", **_WHOLE_WORDS)
        return
    lines = _aligned(right.tolist())
    if right.free_symbols and len(lines[0]) > _WIDTH:
        for (row, column), entry in zip(product(range(1, right.rows + 1), range(1, right.cols + 1)), right):
            yield from _equation(f"{left}[{row}, {column}]" if right.cols > 1 else f"{left}[{row}]", relation, entry)
    else:
        yield from (f"{' ' * len(head) if k else head}[ {line} ]" for k, line in enumerate(lines))


def _cell(value: Any) -> str:
    if isinstance(value, float | sp.Float):
        return number(float(value), 6)
    if not isinstance(value, sp.Basic):
        return str(value)
    return text(with_plain_symbols(value), 6)


def _aligned(rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["   ".join(cell.ljust(width) for cell, width in zip(row, widths)) for row in cells]
