"""Write a study's files so that an interrupted run leaves the earlier ones whole."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from workbench.errors import InputError


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder, as with --out.") from None


def check_writable(folder: Path) -> None:
    """Refuse a folder that could not be made or written to, before any long work is spent. Nothing is left behind."""
    with _explained(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()


def write_together(folder: Path, files: Mapping[str, Iterable[str] | None]) -> None:
    """Stage every file, then move them all into place. A text may come line by line, and None removes its file."""
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".staging-") as staging:
            for name, text in files.items():
                if text is not None:
                    with Path(staging, name).open("w", encoding="utf-8", errors="replace", newline="") as file:
                        file.writelines([text] if isinstance(text, str) else text)
            with _locked(folder):
                try:
                    _move(Path(staging), folder, files)
                except KeyboardInterrupt:  # the moves take microseconds, and half of them would mix two runs
                    _move(Path(staging), folder, files)
                    raise


def _locked(folder: Path) -> ExitStack:
    """Keep two runs from moving their files at once, on file systems that can lock a folder."""
    held = ExitStack()
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return held


def _move(staging: Path, folder: Path, files: Mapping[str, Iterable[str] | None]) -> None:
    for name, text in files.items():
        if text is None:
            (folder / name).unlink(missing_ok=True)
        elif (staging / name).exists():
            (staging / name).replace(folder / name)
