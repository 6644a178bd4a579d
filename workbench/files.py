"""Write a study's files so that nothing of the user's is lost, and an interrupted run leaves the earlier ones whole."""

import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from workbench import progress
from workbench.errors import InputError, printable
from workbench.ownership import BOOKKEEPING, Ledger, Owner

REPORT_FILES = ("report.html", "result.json")
_LOCK_SECONDS = 60  # a rival holds the lock only to check and move its files, so one that takes this long is stuck


def check_writable(folder: Path, names: Collection[str]) -> None:
    """Refuse, before any long work, a folder that these files could not be written to. Nothing is left behind."""
    with explained(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
        if Owner.USER in _owners(folder, names).values():  # or a rival run was just then moving its files
            with locked(folder) if (folder / BOOKKEEPING).exists() else nullcontext():
                _refuse_the_users(folder, _owners(folder, names))


def write_together(folder: Path, files: Mapping[str, Iterable[str] | None]) -> None:
    """Stage every file, then move them all into place, unless one would replace a file of the user's.

    A text may come line by line. None removes its file, if that is ours.
    """
    texts = {name: text for name, text in files.items() if text is not None}
    check_writable(folder, texts)
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".staging-") as staging:
            for name, text in texts.items():
                with Path(staging, name).open("w", encoding="utf-8", errors="replace", newline="") as file:
                    file.writelines([text] if isinstance(text, str) else text)
            with locked(folder):
                _install(Path(staging), folder, written=list(texts), stale=[n for n in files if n not in texts])


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn a failure of the file system into advice."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or "another run does not release it"
        raise InputError(f"Cannot write to {folder}: {cause}. Choose another folder, as with --out.") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep rival runs out of a folder."""
    from filelock import FileLock

    with FileLock(folder / BOOKKEEPING / "lock", timeout=_LOCK_SECONDS):
        yield


def _owners(folder: Path, names: Iterable[str]) -> dict[str, Owner]:
    ledger = Ledger(folder)
    return {name: ledger.owner(name) for name in names}


def _refuse_the_users(folder: Path, owners: Mapping[str, Owner]) -> None:
    theirs = [printable(str(folder / name)) for name, owner in owners.items() if owner is Owner.USER]
    if theirs:
        raise InputError(
            f"This would replace {' and '.join(theirs)}, which workbench did not write, or which has changed since. "
            "Move or delete what is there, or choose another folder, as with --out."
        )


def _install(staging: Path, folder: Path, written: list[str], stale: list[str]) -> None:
    owners = _owners(folder, written)
    _refuse_the_users(folder, owners)
    owners |= {name: owner for name, owner in _owners(folder, stale).items() if owner is not Owner.USER}
    _keep_copies(folder, [name for name, owner in owners.items() if owner is Owner.PROBABLY_WORKBENCH])
    Ledger(folder).enter({name: staging / name for name in written})

    def move() -> None:
        for name in owners:
            if name in stale:
                (folder / name).unlink(missing_ok=True)
            elif (staging / name).exists():
                (staging / name).replace(folder / name)

    try:
        move()
    except KeyboardInterrupt:  # the moves take microseconds, and half of them would mix two runs
        move()
        raise


def _keep_copies(folder: Path, names: list[str]) -> None:
    """Without a checksum, an edit cannot be ruled out."""
    if names:
        candidates = (folder / f"earlier-{number}" for number in itertools.count(1))
        copies = next(candidate for candidate in candidates if not candidate.exists())
        copies.mkdir()
        for name in names:
            shutil.copy2(folder / name, copies)
        progress.notice(f"The earlier files had no checksums, so copies are kept in {printable(str(copies))}.")
