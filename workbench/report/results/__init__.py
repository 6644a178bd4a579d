"""Results as users get them: a study's data, with its claims in words, its page and its files.

Each module of this package has the public result and the public call of one study. It loads the layout of its page
only when that is shown, so that a script that shows none never imports matplotlib.
"""

import functools
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from workbench import progress
from workbench.files import write_together
from workbench.report.page import Page
from workbench.report.record import result_record
from workbench.report.wording import WordedClaim, worded
from workbench.studies.result import Result


class Report(Result):
    """A result that can be written as report.html and result.json, and shown in a notebook."""

    claims: tuple[WordedClaim, ...]

    @classmethod
    def of(cls, result: Result) -> Self:
        """The same data, with its claims in words."""
        data = {field.name: getattr(result, field.name) for field in fields(result)}
        data["claims"] = tuple(map(worded, result.claims))
        return cls(**data)

    @abstractmethod
    def page(self) -> Page:
        """The report's content."""

    def highlights(self) -> list[str]:
        """Sentences to show wherever the claims are listed."""
        return []

    def attachments(self) -> Mapping[str, Iterable[str] | None]:
        """More files by name. None marks one that an earlier run may have left, and that would now mislead."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """The content of result.json."""
        return result_record(self.name, self.verdict, self.claims, self.findings())

    def write(self, folder: str | Path) -> Path:
        """Write the report and its files, replacing earlier ones only once all are ready. Returns the report's path."""
        progress.report("writing the report")
        record = json.dumps(self.to_dict(), indent=1, allow_nan=False, ensure_ascii=False) + "\n"
        beside = {"result.json": record, **self.attachments()}
        page = replace(self.page(), files=[name for name, text in beside.items() if text is not None])
        write_together(Path(folder), {"report.html": page.html(), **beside})
        return Path(folder, "report.html")

    def __repr__(self) -> str:
        lines = (f"  {claim.status:9} {claim.statement}" for claim in self.claims)
        return "\n".join([f"{type(self).__name__} of {self.name}: {self.verdict}", *lines, *self.highlights()])

    def _repr_html_(self) -> str:
        return self.page().framed()


Arguments = ParamSpec("Arguments")
Reported = TypeVar("Reported", bound=Report)


def reporting(kind: type[Reported], study: Callable[Arguments, Result]) -> Callable[Arguments, Reported]:
    """The public form of a study's call, which returns a report of this kind."""

    @functools.wraps(study)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Reported:
        return kind.of(study(*args, **kwargs))

    call.__module__ = kind.__module__  # where pickle will look for it, when it is sent to a worker
    return call
