"""A page as plain text, without its figures."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from workbench.model.text import text
from workbench.report.page import Block, Equations, Page, Table, number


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
        yield from textwrap.wrap(block, 110, break_on_hyphens=False, break_long_words=False)
    elif isinstance(block, Table):
        yield from filter(None, [block.caption])
        yield from _aligned([block.header, *block.rows] if block.header else block.rows)
    elif isinstance(block, Equations):
        for left, right in block.rows:
            head = f"{_cell(left)} {block.relation} "
            lines = (
                [f"[ {line} ]" for line in _aligned(right.tolist())]
                if isinstance(right, sp.MatrixBase)
                else [_cell(right)]
            )
            yield from ((" " * len(head) if k else head) + line for k, line in enumerate(lines))


def _cell(value: Any) -> str:
    if isinstance(value, float | sp.Float):
        return number(float(value), 6)
    return text(value, 6) if isinstance(value, sp.Basic) else str(value)


def _aligned(rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["   ".join(cell.ljust(width) for cell, width in zip(row, widths)) for row in cells]
