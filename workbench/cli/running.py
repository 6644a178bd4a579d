"""What the commands that write a report share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.cli.terminal import summarise, watching
from workbench.errors import InputError
from workbench.files import check_writable

if TYPE_CHECKING:
    from workbench.model.file import ModelFile
    from workbench.studies.study import Study


def run_study(model: Path, out: Path | None, study: Callable[[ModelFile], Study]) -> int:
    """Load a model file, run a study on it, write its files, and return the exit status."""
    folder = out or Path("reports", model.stem)
    check_writable(folder)
    with watching():
        from workbench.model.file import load

        file = load(model)
        with file.blamed():
            result = study(file)
        report = result.write(folder)
    return summarise(result, report)


def headings(pairs: list[str] | None) -> dict[str, str]:
    """Name -> heading, from the values of `--column`."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"--column takes NAME=HEADING, such as theta=Angle, and got {pair!r}.")
    return {name.strip(): heading for name, _, heading in (pair.partition("=") for pair in pairs or ())}
