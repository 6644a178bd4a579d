"""A page as HTML."""

import base64
import itertools
from functools import partial
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from workbench.report.mathml import typeset
from workbench.report.page import Page, number
from workbench.report.terms import Sizes


def _cell(value: Any, sizes: Sizes) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer | float):
        return Markup('<span class="number">{}</span>').format(number(value) if isinstance(value, float) else value)
    return typeset(value, sizes)


def render(page: Page) -> str:
    """Fill the one template. Everything but typeset mathematics is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": partial(_cell, sizes=Sizes(page.plant)),
        "base64": lambda text: base64.b64encode(text.encode()).decode(),
        "runs": lambda blocks: [(kind.__name__, list(run)) for kind, run in itertools.groupby(blocks, type)],
    }
    return environment.get_template("page.html").render(page=page)
