"""The finished runs, in SQLite: saved as they come, and summarised there so that memory stays flat."""

import itertools
import math
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench import progress
from workbench.assess.sweep.design import SweepDesign
from workbench.assess.sweep.key import design_key
from workbench.assess.sweep.runner import Record
from workbench.errors import InputError, printable
from workbench.files import explained

FILE = "runs.sqlite"
_MEASURES = ("message", "lost", "reach", "miss", "cost", "ratio")
_LOCK_SECONDS = 0.25  # for each try, as SQLite does not hear Ctrl-C while it waits
_LOCK_TRIES = 80  # a rival sweep's lock lasts milliseconds, so 20 s of it is a program that will not let go


class Store:
    """The runs of one sweep, as the table `runs` of a temporary database that nobody else can change.

    Its columns are a Record's fields, with the parameters as p0, p1, ... and the worst start as x0, x1, ...
    """

    def __init__(self, design: SweepDesign, count: int) -> None:
        self.count = count
        self._design = design
        self._path: Path | None = None
        self._tables = ["runs"]
        self._database = sqlite3.connect("", timeout=_LOCK_SECONDS, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._change(self._creation("runs"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._design, self.count), list(self.records())

    def __setstate__(self, records: list[Record]) -> None:
        self.add(records)

    def _creation(self, table: str) -> str:
        parameters = [f"p{k}" for k in range(len(self._design.ranges))]
        states = [f"x{k}" for k in range(len(self._design.plant.x))]
        columns = ", ".join(["outcome", "noise", *parameters, *_MEASURES, *states])
        return f"CREATE TABLE IF NOT EXISTS {table} (number INTEGER PRIMARY KEY, {columns})"

    @contextmanager
    def saved_in(self, folder: Path, fresh: bool) -> Iterator[None]:
        """Take over the runs that the folder has of this design, and meanwhile save new ones there too.

        The file has a table for each design. With `fresh`, that of this one is emptied first.
        """
        with explained(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / FILE
        name = f"sweep_{design_key(self._design)}"
        table = f"saved.{name}"
        self._change("ATTACH ? AS saved", [[str(self._path.absolute())]])
        try:
            self._check_tables(name)
            self._change(self._creation(table))
            if fresh:
                self._change(f"DELETE FROM {table}")
            self._change(f"INSERT INTO runs SELECT * FROM {table} WHERE number < {self.count}")
            self._tables = [table, "runs"]
            yield
        finally:
            self._tables = ["runs"]
            self._path = None
            self._change("DETACH saved")

    def _check_tables(self, own: str) -> None:
        names = [name for (name,) in self._change("SELECT name FROM saved.sqlite_master")]
        if names and not any(name.startswith("sweep_") for name in names):
            raise self._refusal("it is a database that workbench did not write. Move it, or choose another folder")
        if names and own not in names:
            progress.notice("The saved runs are of another model, controller or test, so none is reused.")

    def _change(self, statement: str, rows: Sequence[Sequence[Any]] = ((),)) -> list[tuple[Any, ...]]:
        """Run a statement for each row of values, in one transaction. Wait while the file is locked."""
        for attempt in range(_LOCK_TRIES):
            try:
                with self._database:
                    return [found for row in rows for found in self._database.execute(statement, row)]
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                    raise self._refusal(f"{error}. Move or delete that file, or choose another folder") from None
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise self._refusal(f"{error}. Check the disk, or choose another folder") from None
                if attempt:
                    progress.report(f"waiting for another program to release {FILE}")
        raise self._refusal("another program has it locked. Close that program and run again: the saved runs are kept")

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Cannot keep the runs in {printable(str(self._path or 'a temporary file'))}: {cause}.")

    def add(self, records: Sequence[Record]) -> None:
        """Save all of these or none."""
        no_start = [None] * len(self._design.plant.x)
        rows = []
        for run in records:
            measures = [getattr(run, name) for name in _MEASURES]
            rows.append((run.number, run.outcome, run.noise, *run.parameters, *measures, *(run.start or no_start)))
        marks = ",".join("?" * len(rows[0]))
        for table in self._tables:
            self._change(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)

    def query(self, sql: str, *values: Any) -> Iterator[tuple[Any, ...]]:
        """The rows of a query on `runs`, one at a time."""
        return self._database.execute(sql, values)

    def records(self, clause: str = "ORDER BY number") -> Iterator[Record]:
        """The runs that an SQL clause selects."""
        varied = len(self._design.ranges)
        for number, outcome, noise, *row in self.query(f"SELECT * FROM runs {clause}"):
            message, lost, *figures = row[varied:]
            reach, miss, cost, ratio, *start = (math.nan if figure is None else figure for figure in figures)
            known = () if math.isnan(start[0]) else tuple(start)
            yield Record(number, outcome, noise, tuple(row[:varied]), message, lost, reach, miss, cost, ratio, known)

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
