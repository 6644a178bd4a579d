"""The public form of a derivation, which prints as text and shows as a page in a notebook."""

import functools
from dataclasses import fields
from typing import Any

from workbench.report.page import Page
from workbench.studies import derive as study


class Derivation(study.Derivation):
    """The derived parts of a problem."""

    def page(self) -> Page:
        """The derivation, laid out."""
        from workbench.report.derivation import derivation_page

        return derivation_page(self)

    def __repr__(self) -> str:
        from workbench.report.plain import as_text

        return as_text(self.page())

    def _repr_html_(self) -> str:
        return self.page().framed()


@functools.wraps(study.derive, assigned=("__doc__", "__annotations__"))
def derive(*args: Any, **kwargs: Any) -> Derivation:
    found = study.derive(*args, **kwargs)
    return Derivation(**{field.name: getattr(found, field.name) for field in fields(found)})
