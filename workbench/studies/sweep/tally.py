"""What the runs of a sweep add up to."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from workbench.studies.sweep.plan import Plan
from workbench.studies.sweep.runner import LEFT, NOT_LEARNED, OK, UNSETTLED, Record
from workbench.studies.sweep.store import Store

CONFIDENCE = 0.95
_BINS = 5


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
        failures, tail = runs - successes, (1 - CONFIDENCE) / 2
        low = float(betaincinv(successes, failures + 1, tail)) if successes else 0.0
        high = float(betaincinv(successes + 1, failures, 1 - tail)) if failures else 1.0
        return cls(successes, runs, successes / runs, low, high)

    @property
    def interval(self) -> str:
        """Rounded outward."""
        return f"{np.floor(1e4 * self.low) / 100:g}% to {np.ceil(1e4 * self.high) / 100:g}%"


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


def slices(plan: Plan, store: Store) -> list[Slice]:
    """Each fifth of each range, and each noise level, where there are several."""
    counts, found = f"SUM(outcome = '{OK}'), COUNT(*) FROM runs GROUP BY 1 ORDER BY 1", []
    for k, (p, (low, high)) in enumerate(plan.ranges.items()):
        if width := (high - low) / _BINS:
            rows = store.query(f"SELECT MIN(CAST((p{k} - ?) / ? AS INTEGER), {_BINS - 1}), {counts}", low, width)
            found += [Slice(p.name, low + j * width, low + (j + 1) * width, Rate.of(*rest)) for j, *rest in rows]
    if len(plan.noise) > 1:
        rows = store.query(f"SELECT noise, {counts}")
        found += [Slice("sensor noise", level, level, Rate.of(*rest)) for level, *rest in rows]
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
