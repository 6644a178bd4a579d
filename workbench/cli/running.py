"""What the commands that write a report share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from workbench import progress
from workbench.cli.folders import claim_model_folder, model_folder
from workbench.cli.limit import limited
from workbench.cli.terminal import summarise, watching
from workbench.errors import InputError, printable
from workbench.files import REPORT_FILES, check_writable
from workbench.interrupt import interruptible

if TYPE_CHECKING:
    from workbench.model.file import ModelFile
    from workbench.report.results import Report


def run_study(
    model: Path,
    out: Path | None,
    study: Callable[[ModelFile], Report],
    inside: str = "",
    writes: Sequence[str] = (),
    time_limit: float | None = None,
    is_ideal: bool = False,
) -> int:
    """Load a model file, run a study on it, write its files, and return the exit status.

    Args:
        inside: the command's own folder within the model's, which is used without `out`.
        writes: the files that the study may write beside the report.
        time_limit: the seconds for loading and the study.
        is_ideal: whether the study leaves out any hardware.
    """
    check_writable(out or model_folder(model) / inside, [*REPORT_FILES, *writes])
    with watching():
        with interruptible(), limited(time_limit):
            from workbench.model.file import load

            file = load(model)
            if is_ideal:
                file.say_hardware_is_unused()
            with file.blamed():
                result = study(file)
        folder = out or _own_folder(model) / inside
        report = result.write(folder)
    return summarise(result, report, ["result.json", *writes])


def _own_folder(model: Path) -> Path:
    folder = claim_model_folder(model)
    if folder.name != model.stem:
        progress.notice(printable(f"Another model file has reports/{model.stem}, so this one has {folder}."))
    return folder


def headings(pairs: list[str] | None) -> dict[str, str]:
    """Name -> heading, from the values of `--column`."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"--column takes NAME=HEADING, such as theta=Angle, and got {pair!r}.")
    return {name.strip(): heading for name, _, heading in (pair.partition("=") for pair in pairs or ())}
