"""The results of a sweep, and of one run that is replayed."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from workbench.model.text import assignment
from workbench.report.page import Page, number
from workbench.studies.records import model_record, policy_record
from workbench.studies.study import Claim, Study
from workbench.studies.sweep.plan import Plan
from workbench.studies.sweep.runner import ERROR, OK, OUTCOMES, UNSETTLED, Record
from workbench.studies.sweep.store import Store
from workbench.studies.sweep.tally import CONFIDENCE, Rate, Slice, Spread, slices, worst_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _Planned(Study):
    """`controller` holds the inner expressions of a fixed controller, and `origin` the claims of its learning."""

    name: str
    description: str
    plan: Plan
    controller: tuple[sp.Expr, ...] | None
    origin: tuple[Claim, ...]
    settings: dict[str, Any]
    seconds: dict[str, float]

    def conditions(self, record: Record) -> str:
        """A run's number, parameters and noise, in words."""
        parts = [assignment(self.plan.ranges, record.parameters, 4), f"noise {record.noise:g}" * (record.noise > 0)]
        return f"{record.number} ({', '.join(filter(None, parts))})" if any(parts) else str(record.number)

    def _record(self, record: Record) -> dict[str, Any]:
        parameters = {p.name: value for p, value in zip(self.plan.ranges, record.parameters)}
        start = {x.name: value for x, value in zip(self.plan.plant.x, record.start)}
        return asdict(record) | {"parameters": parameters, "start": start or None}

    def findings(self) -> dict[str, Any]:
        plan, plant = self.plan, self.plan.plant
        laws = None if self.controller is None else policy_record(plant, self.controller)
        return {
            "policy": laws,
            **dict.fromkeys(["value", "region", "suboptimality", "exploration"]),
            "ranges": {p.name: ends for p, ends in plan.ranges.items()},
            "noise": plan.noise,
            "test": asdict(plan.exam),
            "model": model_record(plant, plan.problem),
            "settings": self.settings,
            "seconds": self.seconds,
        }


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Replay(_Planned):
    """One run of a sweep. `states` has shape (starts, times, states), or is None if the run had nothing to test."""

    record: Record
    states: np.ndarray | None

    @property
    def times(self) -> np.ndarray:
        """The sample times."""
        return self.plan.exam.times

    @cached_property
    def claims(self) -> tuple[Claim, ...]:  # type: ignore[override]
        record, statement = self.record, f"Run {self.conditions(self.record)} succeeds"
        if record.outcome == ERROR:
            return (*self.origin, Claim(statement, "undecided", record.message, True))
        if record.outcome == OK:
            return (*self.origin, Claim(statement, "tested", f"All {self.plan.exam.starts} starts passed.", True))
        evidence = record.message or f"It {record.outcome}: {record.lost} of {self.plan.exam.starts} starts failed."
        return (*self.origin, Claim(statement, "refuted", evidence, True))

    def page(self) -> Page:
        from workbench.report.sweep import replay_page

        return replay_page(self)

    def findings(self) -> dict[str, Any]:
        return {"run": self._record(self.record), **super().findings()}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Sweep(_Planned):
    """Many runs. Everything here is tested on samples, and nothing is proved.

    Attributes:
        required: the share of runs that must succeed, or None if all must.
        resumed: how many runs were already saved.
        command: the command line that ran the sweep, if one did.
    """

    store: Store
    required: float | None
    resumed: int
    command: str | None

    @cached_property
    def outcomes(self) -> dict[str, int]:
        """How many runs ended in each way."""
        return dict.fromkeys(OUTCOMES, 0) | dict(self.store.query("SELECT outcome, COUNT(*) FROM runs GROUP BY 1"))

    @cached_property
    def success(self) -> Rate:
        """The success rate and its 95% confidence interval. A run that ended in an error is no success."""
        return Rate.of(self.outcomes[OK], self.store.count)

    @cached_property
    def cost(self) -> Spread | None:
        """The spread of the runs' mean cost."""
        return Spread.of(self.store, "cost")

    @cached_property
    def ratio(self) -> Spread | None:
        """The same over a reference's: a fixed controller as designed, or a relearned one's starting policy."""
        return Spread.of(self.store, "ratio")

    @cached_property
    def slices(self) -> list[Slice]:
        """The success rate along each parameter and the noise."""
        return slices(self.plan, self.store)

    @cached_property
    def worst(self) -> Record:
        """The worst failure or, if there is none, the run with the highest cost ratio."""
        return worst_run(self.store)

    @property
    def replay(self) -> str:
        """How to run the worst case again."""
        run = self.worst.number
        return f"{self.command} --replay {run}" if self.command else f"wb.sweep(..., replay={run})"

    def runs(self) -> pd.DataFrame:
        """Every run, as one row of a data frame."""
        import pandas as pd

        header, *rows = self._rows()
        return pd.DataFrame(rows, columns=header)

    def _rows(self) -> Iterator[list[Any]]:
        """Each name of the user's follows a word, so it neither repeats a column nor reads as a formula."""
        plant, measures = self.plan.plant, ["lost", "reach", "miss", "cost", "ratio"]
        names = [*(f"parameter {p}" for p in self.plan.ranges), *(f"start {x}" for x in plant.x)]
        yield ["run", "outcome", "noise", *measures, *names, "message"]
        for run in self.store.records():
            figures = [*(getattr(run, name) for name in measures), *run.parameters]
            message = run.message and f"{run.outcome}: {run.message}"
            yield [run.number, run.outcome, run.noise, *figures, *(run.start or [np.nan] * len(plant.x)), message]

    def attachments(self) -> dict[str, Any]:
        return {"runs.csv": map(csv.writer(_Echo()).writerow, self._rows())}

    @cached_property
    def claims(self) -> tuple[Claim, ...]:  # type: ignore[override]
        rate, errors = self.success, self.outcomes[ERROR]
        counted = f"{rate.successes} of {rate.runs} runs succeeded"
        statement = f"The success rate is {rate.interval}, with {CONFIDENCE:.0%} confidence"
        claims = [*self.origin, self._requirement(), Claim(statement, "tested", f"{counted}.")]
        if errors:
            (first,) = self.store.records(f"WHERE outcome = '{ERROR}' ORDER BY number LIMIT 1")
            evidence = f"{errors} ended in an error, and count as no success. Run {first.number}: {first.message}"
            claims.append(Claim("Every run could be judged", "undecided", evidence))
        if cost := self.cost:
            statement = f"The middle 90% of successful runs cost {number(cost.low)} to {number(cost.high)}"
            claims.append(Claim(statement, "tested", f"The median is {number(cost.median)}."))
        return tuple(claims)

    def _requirement(self) -> Claim:
        """Errors count against the claim when it is to hold, and for it when it is to be refuted."""
        rate, required = self.success, self.required
        hopeful = Rate.of(rate.successes + self.outcomes[ERROR], rate.runs)
        statement = f"At least {100 * required:g}% of runs succeed" if required else "Every run succeeded"
        evidence = f"{rate.runs - rate.successes} of {rate.runs} did not."
        if rate.low >= required if required else rate.share == 1:
            return Claim(statement, "tested", f"{rate.successes} of {rate.runs} did.", True)
        if hopeful.high < required if required else hopeful.share < 1:
            evidence += f" The worst is run {self.conditions(self.worst)}: {self.worst.outcome}."
            slow = "If it is only slow or jittery, set a longer duration or a wider band. "
            advice = slow * (self.worst.outcome == UNSETTLED)
            return Claim(statement, "refuted", evidence, True, f"{advice}Replay it with: {self.replay}")
        remedy = "Do more runs: those that are saved are reused."
        return Claim(statement, "undecided", evidence, True, remedy if rate == hopeful else "Look into the errors.")

    def page(self) -> Page:
        from workbench.report.sweep import sweep_page

        return sweep_page(self)

    def findings(self) -> dict[str, Any]:
        return {
            "success": asdict(self.success) | {"confidence": CONFIDENCE, "required": self.required},
            "outcomes": self.outcomes,
            "cost": asdict(self.cost) if self.cost else None,
            "ratio": asdict(self.ratio) if self.ratio else None,
            "slices": [asdict(part) for part in self.slices],
            "worst": self._record(self.worst),
            "replay": self.replay,
            "resumed": self.resumed,
            **super().findings(),
        }


class _Echo:
    """Makes a CSV writer return each line."""

    def write(self, line: str) -> str:
        return line
