"""The public result of `check_signal` and `design_signal`."""

from workbench.report.page import Page, number
from workbench.report.results import Report, reporting
from workbench.studies import explore as study


class Exploration(Report, study.Exploration):
    """A probing signal, and whether it is safe and rich enough under the model's initial policy."""

    def highlights(self) -> list[str]:
        if self.verdict != "verified" or not self.amplitude:
            return []
        return [f"Add the signal to exploration.policy of result.json, for {number(self.experiment.duration)} s."]

    def page(self) -> Page:
        from workbench.report.exploration import exploration_page

        return exploration_page(self)

    def attachments(self) -> dict[str, str | None]:
        """A check leaves any signal.csv alone, since that may be the file that it checked."""
        if self.design:
            return {"signal.csv": self.design.signal.csv(self.experiment.problem.plant.u, self.experiment.duration)}
        return {} if self.assessment else {"signal.csv": None}


check_signal = reporting(Exploration, study.check_signal)
design_signal = reporting(Exploration, study.design_signal)
