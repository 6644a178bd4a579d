"""The finished runs, in an SQLite file: saved as they come, and summarised there so that memory stays flat."""

import itertools
import math
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.studies.sweep.plan import Plan
from workbench.studies.sweep.runner import Record

FILE = "runs.sqlite"
_MEASURES = ("message", "lost", "reach", "miss", "cost", "ratio")


class Store:
    """Each plan has a table of its own. Queries see its runs below `count` as `runs`.

    The columns are a Record's fields, with the parameters as p0, p1, ... and the worst start as x0, x1, ...
    Without a folder, the file is a temporary one.
    """

    def __init__(self, folder: Path | None, plan: Plan, count: int, fresh: bool) -> None:
        self.count, self._table, self._path = count, f"sweep_{plan.key}", folder / FILE if folder else ""
        self._parameters = [f"p{k}" for k in range(len(plan.ranges))]
        self._states = [f"x{k}" for k in range(len(plan.plant.x))]
        columns = ", ".join(["outcome", "noise", *self._parameters, *_MEASURES, *self._states])
        with self._explained():
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            weakref.finalize(self, self._database.close)
            self._database.executescript(
                f"DROP TABLE IF EXISTS {self._table};" * fresh
                + f"CREATE TABLE IF NOT EXISTS {self._table} (number INTEGER PRIMARY KEY, {columns});"
                + f"CREATE TEMP VIEW runs AS SELECT * FROM {self._table} WHERE number < {count};"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise InputError(
                f"Cannot keep the runs in {self._path or 'a temporary file'}: {error}. "
                "Choose another folder, or delete that file if it is damaged."
            ) from None

    def add(self, records: Sequence[Record]) -> None:
        """Save all of these or none."""
        rows = []
        for record in records:
            number, outcome, noise, parameters, *measures, start = vars(record).values()
            rows.append((number, outcome, noise, *parameters, *measures, *(start or [None] * len(self._states))))
        with self._explained(), self._database:
            marks = ",".join("?" * len(rows[0]))
            self._database.executemany(f"INSERT OR REPLACE INTO {self._table} VALUES ({marks})", rows)

    def query(self, sql: str, *values: Any) -> Iterator[tuple[Any, ...]]:
        """The rows of a query on `runs`, one at a time."""
        with self._explained():
            yield from self._database.execute(sql, values)

    def records(self, clause: str = "ORDER BY number") -> Iterator[Record]:
        """The runs that an SQL clause selects."""
        count = len(self._parameters)
        for number, outcome, noise, *row in self.query(f"SELECT * FROM runs {clause}"):
            message, lost, *figures = row[count:]
            reach, miss, cost, ratio, *start = (math.nan if figure is None else figure for figure in figures)
            known = () if math.isnan(start[0]) else tuple(start)
            yield Record(number, outcome, noise, tuple(row[:count]), message, lost, reach, miss, cost, ratio, known)

    def gaps(self) -> list[range]:
        """The runs that are still to do."""
        done = (number for (number,) in self.query("SELECT number FROM runs ORDER BY number"))
        pairs = itertools.pairwise(itertools.chain([-1], done, [self.count]))
        return [range(last + 1, following) for last, following in pairs if following > last + 1]

    def quantiles(self, column: str, shares: Sequence[float]) -> list[float] | None:
        """Order statistics of a column over the runs that have it, if any do."""
        ((count,),) = self.query(f"SELECT COUNT({column}) FROM runs")
        if not count:
            return None
        ranks = [round(share * (count - 1)) for share in shares]
        wanted = set(ranks)
        ordered = self.query(f"SELECT {column} FROM runs WHERE {column} IS NOT NULL ORDER BY {column}")
        found = {rank: value for rank, (value,) in enumerate(ordered) if rank in wanted}
        return [found[rank] for rank in ranks]
