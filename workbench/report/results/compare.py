"""The public result of `compare`."""

from workbench.report.page import Page, percentage
from workbench.report.results import Report, reporting
from workbench.studies import compare as study


class Comparison(Report, study.Comparison):
    """`entries` by label. The verdict is `verified` when every learner converged. No policy is proved here."""

    def highlights(self) -> list[str]:
        winners = self.winners
        if not winners:
            return ["No learner wins, as none brings any of the starts to rest."]
        settled = f"{self.entries[winners[0]].settled} of {len(self.starts)} starts to rest"
        if len(winners) == 1:
            return [f"{winners[0]} wins: it brings {settled}, and no other brings as many at so low a cost."]
        tie = f"each brings {settled}, at costs within {percentage(study.TIE)} of each other"
        return [f"{', '.join(winners[:-1])} and {winners[-1]} tie for first place: {tie}."]

    def page(self) -> Page:
        from workbench.report.comparison import comparison_page

        return comparison_page(self)


compare = reporting(Comparison, study.compare)
