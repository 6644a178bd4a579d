"""What a log showed about the sensors, the weights and the declared model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.performance import Performance
from workbench.assess.sample_period import Sampling
from workbench.certify import Region
from workbench.export.controller import C_FILES, Controller
from workbench.learn import Learning
from workbench.learn.logged.evidence import Evidence, Unusable
from workbench.logs.agreement import TOLERANCE, Agreement
from workbench.logs.log import Log
from workbench.model import Plant, Problem
from workbench.model.names import listing
from workbench.model.text import text
from workbench.report.page import Page, number
from workbench.studies.records import policy_record
from workbench.studies.study import Claim, Study

_SLIGHT = 0.01  # of a column's spread: an offset that the curvature of the plant could feign


@dataclass(frozen=True)
class Weight:
    """A learned weight, and the half-width of its 95% error bar, or None if it was learned on the fitted model."""

    name: str
    value: float
    error: float | None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LogStudy(Study):
    """What a log gave. It is the whole result if there is no model or no controller, and otherwise `result.log`.

    It proves nothing, and has the same names for what it lacks as a Verification, so a script can treat both alike.

    Attributes:
        problem: the declared problem or, without a model, the same on dynamics fitted to the log.
        unusable: why there is no controller, if there is none.
        weights: of the value and the actor.
        K, K_error: u - u_rest = -K (x - x_rest) near rest, and the half-width of each entry's 95% error bar.
        relearned: whether the policy was learned again on a model fitted to the log, as that did clearly better.
        agreement: how well the declared model explains the log.
        performance: without a model, how the controller does on the fitted dynamics.
    """

    name: str
    problem: Problem
    record: Log
    evidence: Evidence | None = None
    unusable: Unusable | None = None
    learning: Learning | None = None
    weights: tuple[Weight, ...] = ()
    K: np.ndarray | None = None
    K_error: np.ndarray | None = None
    relearned: bool = False
    agreement: Agreement | None = None
    performance: Performance | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    region = Region(sp.S.Zero, 0.0, np.inf, reason="A log alone proves nothing.")
    suboptimality = None
    sampling = Sampling()

    @property
    def log(self) -> LogStudy:
        """Itself."""
        return self

    @property
    def verdict(self) -> str:
        """`refuted` if the log contradicts the declared model, and otherwise `undecided`, as nothing is proved."""
        return "refuted" if super().verdict == "refuted" else "undecided"

    @property
    def plant(self) -> Plant:
        """Gives the names and the units."""
        return self.problem.plant

    @property
    def blame(self) -> str | None:
        """`excitation`, `noise`, `offset`, `sample rate`, `basis` or `format` if there is no controller, else None."""
        return self.unusable.blame if self.unusable else None

    @cached_property
    def policy(self) -> dict[Any, sp.Expr] | None:
        """Input -> expression, or None."""
        laws = self.learning.policy.express() if self.learning else None
        return self.plant.present_policy(laws) if laws else None

    @cached_property
    def value(self) -> sp.Expr | None:
        """The learned value function, or None."""
        return self.plant.present(self.learning.value.express()[0]) if self.learning and self.learning.value else None

    @cached_property
    def controller(self) -> Controller | None:
        """The policy for other tools, or None."""
        return Controller(self.plant, self.policy, remarks=["Nothing is proved about it."]) if self.policy else None

    @property
    def offsets(self) -> dict[str, float]:
        """By column, what the log reads too high, for those where that is clear."""
        if not (evidence := self.evidence) or (self.agreement and self.agreement.slip):
            return {}
        scale = np.append(self.plant.unit.scale, np.ones(len(self.plant.u)))
        found = zip(evidence.names, evidence.offsets * scale, _SLIGHT * evidence.samples.std(0) * scale)
        return {name: float(offset) for name, offset, least in found if abs(offset) > least}

    @property
    def noise(self) -> dict[str, float]:
        """By state, the standard deviation of its sensor's noise."""
        evidence = self.evidence
        return dict(zip(evidence.names, (evidence.sketch.noise * self.plant.unit.scale).tolist())) if evidence else {}

    @property
    def fitted_parameters(self) -> dict[str, float]:
        """The parameter values that fit the log best, unless the declared ones explain it."""
        return {each.name: each.fitted for each in self.agreement.parameters} if self.agreement else {}

    @property
    def notes(self) -> tuple[str, ...]:
        """On gaps, glitches, units and inputs that were not held."""
        if not (self.evidence and self.evidence.lead):
            return self.record.notes
        moved = (
            f"The inputs were not held between rows: each step's was taken as {self.evidence.lead:.0%} of the way to "
            "the next row's, which fits best. For more accuracy, raise the sample rate to the controller's."
        )
        return (*self.record.notes, moved)

    @cached_property
    def claims(self) -> tuple[Claim, ...]:  # type: ignore[override]
        """On the log's use, its offsets, the declared model and, without one, the tests."""
        claims = [self._support_claim()]
        if self.offsets:
            found = listing(f"{name} by {number(offset, 3)}" for name, offset in self.offsets.items())
            evidence = (
                "They were taken out for learning. The controller expects true values, so correct them on the rig."
            )
            claims.append(Claim(f"The log has constant offsets: it overstates {found}", "tested", evidence))
        if self.agreement:
            claims.append(_agreement_claim(self.plant, self.agreement))
        if self.performance:
            own, count = self.performance.standings[0], len(self.performance.starts)
            evidence = "Simulated on a polynomial model fitted to the log, which is a guess beyond the log's range."
            claims.append(Claim(f"The controller brings {own.settled} of {count} starts to rest", "tested", evidence))
            statement, remedy = (
                "The controller has a proved region",
                "Declare a wb.Plant to prove a region.",
            )
            claims.append(Claim(statement, "undecided", "A proof needs a model, and none is declared.", True, remedy))
        return tuple(claims)

    def beside(self, modelled: Sequence[Claim]) -> list[Claim]:
        """The log's claims, then these about the declared model, which say so unless it explains the log."""
        if self.agreement and not self.agreement.declared.explains:
            modelled = [replace(c, statement=f"{c.statement}, on the declared model only", remedy="") for c in modelled]
        return [*self.claims, *modelled]

    def _support_claim(self) -> Claim:
        statement = "The log supports a controller"
        if self.K is None or self.K_error is None:
            return Claim(statement, "undecided", str(self.unusable), True)
        share = number(100 * np.linalg.norm(self.K_error) / (np.linalg.norm(self.K) + 1e-300), 2)
        evidence = f"From {self.record.steps} steps, the error bars of the gain at rest are {share}% of its size."
        return Claim(statement, "tested", " ".join([evidence, *self.notes]), True)

    def summary(self) -> dict[str, Any]:
        """The key `log` of result.json."""
        agreement = self.agreement
        return {
            "sources": self.record.sources,
            "steps": self.record.steps,
            "notes": self.notes,
            "relearned": self.relearned,
            "blame": self.blame,
            "noise": self.noise,
            "offsets": self.offsets,
            "weights": [asdict(weight) for weight in self.weights],
            "K_error": self.K_error,
            "model": agreement.record() if agreement else None,
        }

    def findings(self) -> dict[str, Any]:
        learning, plant = self.learning, self.plant
        return {
            "policy": policy_record(plant, learning.policy.express()) if learning else None,
            "value": text(learning.value.express()[0]) if learning and learning.value else None,
            **dict.fromkeys(("region", "suboptimality", "exploration")),
            "K": self.K,
            "log": self.summary(),
            "settings": self.settings,
            "seconds": self.seconds,
        }

    def attachments(self) -> dict[str, str | None]:
        return dict.fromkeys(C_FILES)

    def page(self) -> Page:
        from workbench.report.logs import log_page

        return log_page(self)


def _agreement_claim(plant: Plant, agreement: Agreement) -> Claim:
    misfit, statement = agreement.declared, "The declared model explains the log"
    k = int(np.argmax(misfit.certain if misfit.contradicts else misfit.left if misfit.explains else misfit.excess))
    left, noise = (number(100 * share[k], 2) for share in (np.minimum(misfit.left, 1e6), misfit.noise))
    evidence = f"It leaves {left}% of the motion of {plant.x[k]} unexplained, where sensor noise would leave {noise}%."
    if misfit.explains:
        return Claim(statement, "tested", f"{evidence} No systematic error is above {TOLERANCE:.0%}.", True)
    if misfit.contradicts:
        evidence += " So proofs about the model say nothing of the rig."
        return Claim(statement, "refuted", evidence, True, _way_forward(agreement))
    if misfit.needs_moving_inputs:
        evidence += (
            " Either the model is wrong, or the sample rate is too low and the inputs moved between rows, which the "
            "error bars do not allow for."
        )
        remedy = (
            "Log every update of the controller, or log more often. If every update is logged, the model is wrong. "
        )
        return Claim(statement, "undecided", evidence, True, remedy + _way_forward(agreement))
    evidence += " A model fitted to the log does no better."
    remedy = (
        "Look for disturbances, states that are not logged"
        f"{'' if plant.dt else ', and a sample rate at which the inputs move between rows'}. Probing harder helps too."
    )
    return Claim(statement, "undecided", evidence, True, remedy)


def _way_forward(agreement: Agreement) -> str:
    values = ", ".join(f"{each.name}: {each.fitted:.5g}" for each in agreement.parameters)
    if agreement.slip:
        repair = f"The model explains the log if {agreement.slip}. Correct the log or the model, and verify again."
        also = agreement.refitted and agreement.refitted.explains
        return repair + (f" It also explains the log as it stands with parameters={{{values}}}." if also else "")
    if agreement.refitted is None:
        return "Check the log's units. Then declare the doubtful numbers as parameters, and they will be fitted."
    if agreement.refitted.explains:
        return f"The model explains the log with parameters={{{values}}}. Declare those, and verify again."
    return f"The best parameters, {{{values}}}, do not explain the log. Check the units, and look for a missing term."
