"""What the result of every study has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from workbench.claims import Claim, verdict_of


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(ABC):
    """Claims and the data behind them. `report.results` adds the words, the page and the files."""

    name: str
    claims: tuple[Claim, ...]

    @property
    def verdict(self) -> str:
        """`verified`, `refuted` or `undecided`."""
        return verdict_of(self.claims)

    @abstractmethod
    def findings(self) -> dict[str, Any]:
        """This study's own keys of result.json."""
