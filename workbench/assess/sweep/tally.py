"""What the runs of a sweep add up to."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import nan
from typing import Any

from workbench.assess.sweep.design import SweepDesign
from workbench.assess.sweep.runner import LEFT, NOT_LEARNED, OK, OUTCOMES, UNSETTLED, Record
from workbench.assess.sweep.store import Store

CONFIDENCE = 0.95
NOISE = "sensor noise"  # the name of its slices
_BINS = 5  # along each range: a hundred runs then leave twenty to each


@dataclass(frozen=True)
class Rate:
    """A share of successes, with Clopper and Pearson's exact two-sided interval from `low` to `high`."""

    successes: int
    runs: int
    share: float
    low: float
    high: float

    @classmethod
    def of(cls, successes: int, runs: int) -> "Rate":
        """From the counts."""
        from scipy.stats import binomtest

        interval = binomtest(successes, runs).proportion_ci(CONFIDENCE, method="exact")
        return cls(successes, runs, successes / runs, float(interval.low), float(interval.high))


@dataclass(frozen=True)
class Spread:
    """Order statistics over the runs that succeeded: `low` is the 5th percentile and `high` the 95th."""

    least: float
    low: float
    median: float
    high: float
    most: float

    @classmethod
    def of(cls, store: Store, column: str) -> "Spread | None":
        """None if no run has the figure."""
        values = store.quantiles(column, (0, 0.05, 0.5, 0.95, 1))
        return cls(*values) if values else None


@dataclass(frozen=True)
class Slice:
    """The success of the runs where a parameter, or the noise, lay from `low` to `high`."""

    name: str
    low: float
    high: float
    success: Rate


def count_outcomes(store: Store) -> dict[str, int]:
    """How many runs ended in each way."""
    return dict.fromkeys(OUTCOMES, 0) | dict(store.query("SELECT outcome, COUNT(*) FROM runs GROUP BY 1"))


def slices(design: SweepDesign, store: Store) -> list[Slice]:
    """Each fifth of each range, and each noise level, where there are several."""
    counts = f"SUM(outcome = '{OK}'), COUNT(*) FROM runs GROUP BY 1 ORDER BY 1"
    found = []
    for k, (p, (low, high)) in enumerate(design.ranges.items()):
        if width := (high - low) / _BINS:
            rows = store.query(f"SELECT MIN(CAST((p{k} - ?) / ? AS INTEGER), {_BINS - 1}), {counts}", low, width)
            found += [Slice(p.name, low + j * width, low + (j + 1) * width, Rate.of(*rest)) for j, *rest in rows]
    if len(design.noise) > 1:
        rows = store.query(f"SELECT noise, {counts}")
        found += [Slice(NOISE, level, level, Rate.of(*rest)) for level, *rest in rows]
    return found


def worst_run(store: Store) -> Record:
    """The worst kind of outcome, then the most lost starts and the farthest from passing, or the dearest success."""
    return next(
        store.records(
            f"ORDER BY outcome = '{OK}', CASE outcome WHEN '{LEFT}' THEN 0 WHEN '{NOT_LEARNED}' THEN 1 "
            f"WHEN '{UNSETTLED}' THEN 2 ELSE 3 END, lost DESC, ratio DESC, "
            f"CASE outcome WHEN '{LEFT}' THEN reach ELSE miss END DESC, number LIMIT 1"
        )
    )


def table(design: SweepDesign, store: Store) -> Iterator[list[Any]]:
    """A header and a row for each run. The user's names follow a word, so none repeats a column or is a formula."""
    states = design.plant.x
    measures = ["lost", "reach", "miss", "cost", "ratio"]
    names = [*(f"parameter {p}" for p in design.ranges), *(f"start {x}" for x in states)]
    yield ["run", "outcome", "noise", *measures, *names, "message"]
    for run in store.records():
        figures = [*(getattr(run, name) for name in measures), *run.parameters, *(run.start or [nan] * len(states))]
        yield [run.number, run.outcome, run.noise, *figures, run.message and f"{run.outcome}: {run.message}"]
