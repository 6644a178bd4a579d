"""The public result of `track`."""

from workbench.report.page import Page
from workbench.report.results import Report, reporting
from workbench.studies import track as study


class Tracking(Report, study.Tracking):
    """One run of online learning, with its `times`, `gains`, `riccati` gains and `excess` cost for each update."""

    def page(self) -> Page:
        from workbench.report.track import tracking_page

        return tracking_page(self)


track = reporting(Tracking, study.track)
