"""The public result of `compare`."""

from workbench.report.page import Page
from workbench.report.results import Report, reporting
from workbench.studies import compare as study


class Comparison(Report, study.Comparison):
    """`entries` by label. The verdict is `verified` when every learner converged. No policy is proved here."""

    def page(self) -> Page:
        from workbench.report.comparison import comparison_page

        return comparison_page(self)


compare = reporting(Comparison, study.compare)
