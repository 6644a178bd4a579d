"""The public results of `sweep`."""

import csv
import functools
from collections.abc import Iterable
from typing import Any

from workbench.assess.sweep.tally import table
from workbench.report.page import Page
from workbench.report.results import Report
from workbench.studies import sweep as study
from workbench.studies.sweep import sweep as run_sweep


class Sweep(Report, study.Sweep):
    """Many runs: their `success` rate, `outcomes`, `cost` and `worst` case. All is tested, and nothing is proved."""

    def attachments(self) -> dict[str, Iterable[str]]:
        return {"runs.csv": map(csv.writer(_Echo()).writerow, table(self.design, self.store))}

    def page(self) -> Page:
        from workbench.report.sweep import sweep_page

        return sweep_page(self)


class Replay(Report, study.Replay):
    """One run of a sweep, with its `times` and `states`."""

    def page(self) -> Page:
        from workbench.report.sweep import replay_page

        return replay_page(self)


@functools.wraps(run_sweep, assigned=("__doc__", "__annotations__"))
def sweep(*args: Any, **kwargs: Any) -> Sweep | Replay:
    result = run_sweep(*args, **kwargs)
    return Replay.of(result) if isinstance(result, study.Replay) else Sweep.of(result)


class _Echo:
    """Makes a CSV writer return each line."""

    def write(self, line: str) -> str:
        return line
