"""Where a command's files go by default: `reports/<model>`, which belongs to one model file."""

import itertools
import os
from pathlib import Path

from workbench.files import explained, locked
from workbench.ownership import BOOKKEEPING


def model_folder(model: Path) -> Path:
    """`reports/NAME` or, if another model file of that name has it, `reports/NAME-2` and so on."""
    names = itertools.chain([model.stem], (f"{model.stem}-{number}" for number in itertools.count(2)))
    folders = (Path("reports", name) for name in names)
    with explained(Path("reports")):
        return next(folder for folder in folders if _is_open_to(model, folder))


def claim_model_folder(model: Path) -> Path:
    """The same, and from now on no other model file gets it."""
    while True:
        folder = model_folder(model)
        with explained(folder), locked(folder):
            if _is_open_to(model, folder):  # a rival may have come first
                _mark(folder).write_bytes(_address(model, folder))
                return folder


def _is_open_to(model: Path, folder: Path) -> bool:
    return not _mark(folder).exists() or _mark(folder).read_bytes() in (b"", _address(model, folder))


def _mark(folder: Path) -> Path:
    return folder / BOOKKEEPING / "model"


def _address(model: Path, folder: Path) -> bytes:
    """Relative, so that a project can be moved or cloned with its reports."""
    return os.fsencode(Path(os.path.relpath(model.resolve(), folder.absolute())).as_posix())
