"""A claim as data, and the verdict that claims add up to. `report.wording` puts them into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

Status = Literal["proved", "tested", "refuted", "undecided"]


@dataclass(frozen=True)
class Claim:
    """What is claimed, and how far it is established: `proved` is a sound proof, and `tested` is samples.

    Attributes:
        id: what the claim is about, such as `region`. It stays the same from release to release.
        figures: name -> a plain value that result.json can hold. The wording is made from these alone.
        required: whether the verdict follows it.
    """

    id: str
    status: Status
    figures: Mapping[str, Any] = field(default_factory=dict)
    required: bool = False

    @property
    def holds(self) -> bool:
        """Whether it is proved or tested."""
        return self.status in ("proved", "tested")

    def with_figures(self, **figures: Any) -> Self:
        """The same claim with more figures."""
        return replace(self, figures={**self.figures, **figures})

    def withheld(self, witness: Mapping[str, Any]) -> Self:
        """The claim once a replay has contradicted its proof, with the record of that run."""
        return replace(self.with_figures(failed_replay=witness), status="undecided", required=True)

    def under_ideal_feedback_only(self) -> Self:
        """A claim about the policy, in a study whose controller is the firmware around that policy."""
        return self.with_figures(ideal_feedback_only=True)

    def on_model_only(self, model: Literal["declared", "fitted"]) -> Self:
        """The claim when a log does not bear out the model that it is about. Its failure then refutes no rig."""
        return replace(self.with_figures(only_on_model=model), required=self.required and self.status != "refuted")


def verdict_of(claims: Sequence[Claim]) -> str:
    """`refuted` if a required claim is, `verified` if they all hold, and otherwise `undecided`."""
    required = [claim for claim in claims if claim.required]
    if any(claim.status == "refuted" for claim in required):
        return "refuted"
    return "verified" if required and all(claim.holds for claim in required) else "undecided"
