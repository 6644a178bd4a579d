"""The public result of `verify` and `certify_controller`."""

from functools import cached_property

from workbench.certify.extent import Extent
from workbench.export.controller import C_FILES, Controller
from workbench.report.page import Page
from workbench.report.results import Report
from workbench.studies import verification
from workbench.studies import verify as study


class Verification(Report, verification.Verification):
    """A controller and what is known about it. `policy`, `value` and `region` are in the user's symbols and units."""

    def highlights(self) -> list[str]:
        model = " of the step model" if self.plant.approximate else ""
        boxes = {f"The proved region{model}": self.proved_starts, "The cost bound's set": self.bounded_starts}
        lines = [f"{name} includes every start with {box}." for name, box in boxes.items() if box]
        if required := self.guarantees.box:
            ranges = {x: (float(low), float(high)) for x, (low, high) in zip(self.plant.x, required)}
            lines.insert(0, f"The required starts have {Extent(ranges)}.")
        return lines

    @cached_property
    def controller(self) -> Controller:
        """The policy and its region as a numpy callable, and for sympy, CasADi, python-control and C."""
        remarks = [
            f"The verdict on {self.name} is: {self.verdict}.",
            *(f"{claim.statement}." for claim in self.claims if "sampled and held" in claim.statement),
        ]
        if self.plant.approximate:
            remarks.append("The region is proved for the plant's step model, and only tested on the sampled plant.")
        return Controller(self.plant, self.policy, self.region, remarks)

    def attachments(self) -> dict[str, str | None]:
        exported = self.controller.to_c() if self.verdict == "verified" and self.plant.u else {}
        return {name: exported.get(name) for name in C_FILES}

    def page(self) -> Page:
        from workbench.report.verification import verification_page

        return verification_page(self)


def verify(*args, **kwargs):  # TRANSITION
    """Learn, prove and test."""
    found = study.verify(*args, **kwargs)
    return Verification.of(found) if isinstance(found, verification.Verification) else found


from workbench.report.results import reporting  # noqa: E402

certify_controller = reporting(Verification, study.certify_controller)
