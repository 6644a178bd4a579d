"""Tables of timed numbers, from the files that loggers write and from data frames."""

from workbench.experiment.table.reader import Table, read_table

__all__ = ["Table", "read_table"]
