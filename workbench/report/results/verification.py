"""The public result of `verify` and `certify_controller`."""

from functools import cached_property
from typing import Any

from workbench.export.controller import C_FILES, Controller
from workbench.report.opening import adjustment_notes, conditions_note, highlights, ideal_note, settling_notes
from workbench.report.page import Page
from workbench.report.results import Report, reporting
from workbench.report.wording.witness import witness_sentence
from workbench.studies import verification
from workbench.studies import verify as study

_IN_THE_C_HEADER = ("settling", "sample_period")


class Verification(Report, verification.Verification):
    """A controller and what is known about it. `policy`, `value` and `region` are in the user's symbols and units."""

    def highlights(self) -> list[str]:
        declarations = self.log.declarations.splitlines() if self.log else []
        return [*settling_notes(self), *highlights(self, self.claims), *declarations]

    @cached_property
    def controller(self) -> Controller | None:
        """The controller as a Python callable, and for sympy, CasADi, python-control and C."""
        if self.simulator is None:
            return None
        shown = [claim for claim in self.claims if claim.id in _IN_THE_C_HEADER and claim.holds]
        remarks = [f"The verdict on {self.name} is: {self.verdict}.", *settling_notes(self)]
        remarks += [f"{claim.status.capitalize()}: {claim.statement}. {claim.evidence}" for claim in shown]
        remarks += [*conditions_note(self.loop), *adjustment_notes(self)]
        remarks += ["No other period or delay is proved." if self.loop.hardware else ideal_note(self.loop)]
        plain = [remark.replace("±", "+-") for remark in remarks]  # C source is kept to ASCII
        return Controller.of(self.loop, self.region if self.region.level else None, plain)

    def findings(self) -> dict[str, Any]:
        records = [witness.record() for witness in self.guarantees.witnesses]
        return super().findings() | {"witnesses": [record | {"reason": witness_sentence(record)} for record in records]}

    def attachments(self) -> dict[str, str | None]:
        exported = self.controller.to_c() if self.verdict == "verified" and self.plant.u and self.controller else {}
        return {name: exported.get(name) for name in C_FILES}

    def page(self) -> Page:
        from workbench.report.verification import verification_page

        return verification_page(self)


verify = reporting(Verification, study.verify)
certify_controller = reporting(Verification, study.certify_controller)
