"""Claims in words. Each module of this package words the claims of one topic, from their figures alone."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from workbench.claims import Claim
from workbench.report.wording.witness import witness_sentence

_OUR_BUG = "This is a bug in workbench, not in your model. Please report it, with the model file and result.json."


@dataclass(frozen=True)
class Wording:
    """A statement with no full stop, sentences of evidence, and what to try if the claim does not hold."""

    statement: str
    evidence: str
    remedy: str = ""


@dataclass(frozen=True, kw_only=True)
class WordedClaim(Claim):
    """A claim with its wording, as results show it."""

    statement: str
    evidence: str
    remedy: str


Writer = Callable[[Claim], Wording]
_WRITERS: dict[str, Writer] = {}


def words(claim_id: str) -> Callable[[Writer], Writer]:
    """Register a function as the wording of the claims with this id."""
    return lambda writer: _WRITERS.setdefault(claim_id, writer)


def worded(claim: Claim) -> WordedClaim:
    """The claim with its statement, evidence and remedy."""
    _load_topics()
    write = _WRITERS[claim.id]
    if failure := claim.figures.get("failed_replay"):
        statement = write(replace(claim, status="proved")).statement
        evidence = f"Its proof is withheld, because a replay contradicts it. {witness_sentence(failure)}"
        wording = Wording(statement, evidence, _OUR_BUG)
    else:
        wording = write(claim)
    if claim.figures.get("ideal_feedback_only"):
        wording = replace(wording, statement=f"{wording.statement} (ideal feedback, not the firmware)")
    if (model := claim.figures.get("only_on_model")) and not failure:
        wording = Wording(f"{wording.statement}, on the {model} model only", wording.evidence)
    return WordedClaim(claim.id, claim.status, claim.figures, claim.required, **vars(wording))


@cache
def _load_topics() -> None:
    for topic in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(topic.name)
