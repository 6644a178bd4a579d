"""What every study's result has: claims, a verdict, a record for result.json and a page."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from workbench import progress
from workbench.files import write_together
from workbench.report.page import Page
from workbench.report.record import result_record
from workbench.report.record import versions as versions
from workbench.report.wording import worded
from workbench.stages import Stages as Stages

FORMAT = 1

Status = Literal["proved", "tested", "refuted", "undecided"]


@dataclass(frozen=True)
class Claim:
    """A statement and how far it is established: `proved` is a sound proof, and `tested` is samples.

    The verdict follows the `required` claims. `remedy` says what to try when a claim is not established.
    """

    statement: str
    status: Status
    evidence: str
    required: bool = False
    remedy: str = ""

    @property
    def holds(self) -> bool:
        """Whether it is proved or tested."""
        return self.status in ("proved", "tested")


def verdict_of(claims: Sequence[Claim]) -> str:
    """`refuted` if a required claim is, `verified` if they all hold, and otherwise `undecided`."""
    required = [claim for claim in claims if claim.required]
    if any(claim.status == "refuted" for claim in required):
        return "refuted"
    return "verified" if required and all(claim.holds for claim in required) else "undecided"


class Study(ABC):
    """A result that can be written as report.html and result.json, and shown in a notebook."""

    name: str
    claims: tuple[Claim, ...]

    @property
    def verdict(self) -> str:
        """`verified`, `refuted` or `undecided`."""
        return verdict_of(self.claims)

    @abstractmethod
    def page(self) -> Page:
        """The report's content."""

    @abstractmethod
    def findings(self) -> dict[str, Any]:
        """This study's own keys of result.json."""

    def highlights(self) -> list[str]:
        """Sentences to show wherever the claims are listed."""
        return []

    def attachments(self) -> Mapping[str, Iterable[str] | None]:
        """More files by name. None marks one that an earlier run may have left, and that would now mislead."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """The content of result.json."""
        return result_record(self.name, self.verdict, list(map(worded, self.claims)), self.findings())

    def write(self, folder: str | Path) -> Path:
        """Write the report and its files, replacing earlier ones only once all are ready. Returns the report's path."""
        progress.report("writing the report")
        record = json.dumps(self.to_dict(), indent=1, allow_nan=False, ensure_ascii=False) + "\n"
        write_together(Path(folder), {"report.html": self.page().html(), "result.json": record, **self.attachments()})
        return Path(folder, "report.html")

    def __repr__(self) -> str:
        lines = (f"  {claim.status:9} {claim.statement}" for claim in map(worded, self.claims))
        return "\n".join([f"{type(self).__name__} of {self.name}: {self.verdict}", *lines, *self.highlights()])

    def _repr_html_(self) -> str:
        return self.page().framed()
