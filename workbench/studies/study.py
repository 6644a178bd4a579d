"""What every study's result has: claims, a verdict, a record for result.json and a page."""

from __future__ import annotations

import json
import math
import platform
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from workbench import __version__, progress
from workbench.files import write_together
from workbench.report.page import Page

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


class Stages:
    """Times the stages of a study. They run on one BLAS thread, so that results do not depend on the core count."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        progress.report(activity)
        began = perf_counter()
        with threadpool_limits(1, "blas"):
            yield
        self.seconds[activity] = self.seconds.get(activity, 0) + perf_counter() - began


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
        claims = [
            {"statement": c.statement, "status": c.status, "evidence": c.evidence, "required": c.required}
            for c in self.claims
        ]
        head = {"format": FORMAT, "verdict": self.verdict, "name": self.name, "claims": claims}
        record: dict[str, Any] = _plain(head | self.findings() | {"versions": versions()})
        return record

    def write(self, folder: str | Path) -> Path:
        """Write the report and its files, replacing earlier ones only once all are ready. Returns the report's path."""
        progress.report("writing the report")
        record = json.dumps(self.to_dict(), indent=1, allow_nan=False, ensure_ascii=False) + "\n"
        write_together(Path(folder), {"report.html": self.page().html(), "result.json": record, **self.attachments()})
        return Path(folder, "report.html")

    def __repr__(self) -> str:
        lines = (f"  {claim.status:9} {claim.statement}" for claim in self.claims)
        return "\n".join([f"{type(self).__name__} of {self.name}: {self.verdict}", *lines, *self.highlights()])

    def _repr_html_(self) -> str:
        return self.page().framed()


def versions() -> dict[str, str]:
    """Of what computed the result."""
    libraries = {name: import_module(name).__version__ for name in ("sympy", "casadi", "numpy", "scipy")}
    return {"workbench": __version__, "python": platform.python_version(), **libraries}


def _plain(item: Any) -> Any:
    """As JSON's own types, with null for a number that is not finite."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, dict):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
